"""The settings of training: `config.train` on the command line, keywords of `fit` in Python."""

import dataclasses
import difflib
import typing
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.protocols import is_directed
from boltz.core.structures import Layered, Network, Sparse
from boltz.core.units import OFF
from boltz.inference import effort
from boltz.learning import phases
from boltz.learning.start import Start


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Every setting, with no default left open. docs/training.md describes each."""

    steps: int | None
    minutes: float | None
    batch_size: int
    num_chains: int
    sampler: str
    dream_sweeps: int
    num_rungs: int
    day: str
    day_sweeps: int
    persistent: bool
    learning_rate: float
    schedule: str
    weight_decay: float
    centring: bool
    averaging: float
    validations: int
    log_errors: bool
    tensorboard: bool
    catch_up: bool
    gap_tolerance: float | None
    checkpoint_every: int | None
    bootstrap: int | None = None
    resample: str | None = None
    block_rows: int | None = None

    def __post_init__(self) -> None:
        for name, kind in TYPES.items():
            if getattr(self, name) is not None or name not in _OPTIONAL:
                object.__setattr__(self, name, _checked(name, kind, getattr(self, name)))


_HINTS = typing.get_type_hints(Settings)
TYPES: dict[str, type] = {name: (*typing.get_args(hint), hint)[0] for name, hint in _HINTS.items()}
_OPTIONAL = [name for name, hint in _HINTS.items() if type(None) in typing.get_args(hint)]
_CHOICES = {
    "sampler": ("gibbs", "gradients", "langevin", "tempering"),
    "day": phases.DAY_METHODS,
    "schedule": ("cosine", "constant"),
    "resample": ("row", "block", "cluster"),
}
# The settings that a directed model has no use for, with values that suit any other.
FOR_CHAINS: dict[str, Any] = {
    "num_chains": 256,
    "sampler": "gibbs",
    "dream_sweeps": 1,
    "num_rungs": 8,
    "day": "gibbs",
    "day_sweeps": 12,
    "persistent": True,
    "centring": False,
    "catch_up": False,
    "gap_tolerance": None,
}


def _checked(name: str, kind: type, value: Any) -> Any:
    if kind is int:
        return checks.whole(name, value, {"steps": 0, "num_rungs": 2, "bootstrap": 2}.get(name, 1))
    if kind is float:
        return checks.positive(name, value, or_zero=name in ("weight_decay", "averaging"))
    if kind is str:
        checks.one_of(name, value, _CHOICES[name])
    elif value not in (True, False):
        raise InputError(f"{name} is {value!r}, but must be True or False.")
    return kind(value)


def resolve(
    given: Mapping[str, Any], start: Start, *, own_optimizer: bool = False, own_dream: bool = False
) -> Settings:
    """Completes the `given` settings with defaults that suit the model and the amount of data."""
    for name in given.keys() - TYPES.keys():
        close = difflib.get_close_matches(name, TYPES, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(TYPES)}."
        raise InputError(f"There is no training setting {name!r}. {hint}")
    if is_directed(start.model):
        return _for_directed(given, start, own_optimizer, own_dream)
    structure, columns = start.model.structure(), start.model.columns
    sampler = given.get("sampler", "langevin" if effort.wants_gradients(structure) else "gibbs")
    # A coupling between spins acts like one four times as large between bits.
    scale = (1 - int(columns.off[: columns.num_visible].min())) * (1 - OFF[columns.hidden_units])
    free = bool(given.get("persistent", True)) and not columns.inputs
    defaults = {
        **_shared(given, start, own_optimizer),
        "sampler": sampler,
        "dream_sweeps": _dream_sweeps(start, sampler),
        "learning_rate": _learning_rate(start, scale),
        "weight_decay": scale**2 * _weight_decay(start),
        "centring": not isinstance(structure, Network),
        "catch_up": free and not own_optimizer and not own_dream,
    }
    if hasattr(start.model, "training_defaults"):  # a family may know better
        defaults |= start.model.training_defaults(start.num_rows)
    settings = Settings(**{**defaults, **given})
    phases.check_method("day", settings.day, structure)
    if settings.centring and isinstance(structure, Network):
        raise InputError(
            "centring is for pairwise models, and a network has no couplings to centre."
        )
    if settings.catch_up and not free:
        raise InputError("catch_up is for persistent chains, in a model with no inputs.")
    if settings.sampler == "tempering" and not free:
        raise InputError(
            "Tempering needs persistent chains, so it cannot go with persistent=False or inputs."
        )
    if "num_rungs" in given and settings.sampler != "tempering" and not own_dream:
        raise InputError(
            'num_rungs has no effect unless sampler is "tempering". Set both or neither.'
        )
    return settings


def _shared(given: Mapping[str, Any], start: Start, own_optimizer: bool) -> dict[str, Any]:
    return {
        **FOR_CHAINS,
        "steps": None if "minutes" in given else int(np.clip(start.num_rows // 4, 4000, 10_000)),
        "minutes": None,
        "batch_size": 256,
        # An optimiser of the user's own is applied as it stands.
        "schedule": "constant" if own_optimizer else "cosine",
        "averaging": 0.05,
        "validations": 10,
        "log_errors": False,
        "tensorboard": False,
        "checkpoint_every": None,
    }


def _for_directed(
    given: Mapping[str, Any], start: Start, own_optimizer: bool, own_dream: bool
) -> Settings:
    """The constants were chosen on the validation splits of the density benchmarks."""
    for name in sorted(given.keys() & FOR_CHAINS.keys()) + ["dream"] * own_dream:
        raise InputError(
            f"{name} is for the day/dream rule, but {type(start.model).__name__} is a directed "
            "model, which learns from its exact likelihood. Leave it unset."
        )
    columns = start.model.columns
    scale, rate = 1 - int(columns.off.min()), 0.2 if start.model.layers else 1
    # The more the columns vary, the less each weight can matter. But a path through a hidden unit
    # pays for two weights, and a strong enough prior shuts it altogether.
    precision = min(3 * _variances(start).sum(), 120 if start.model.layers else np.inf)
    defaults = {
        **_shared(given, start, own_optimizer),
        "batch_size": 64,
        "learning_rate": min(0.1, rate / columns.size**0.5) / scale,
        "weight_decay": float(f"{scale**2 * precision / start.num_rows:.3g}"),
        "averaging": 0.2,
        "validations": 25,
    }
    return Settings(**{**defaults, **given})


def _dream_sweeps(start: Start, sampler: str) -> int:
    structure, columns = start.model.structure(), start.model.columns
    if columns.inputs or sampler == "gradients":
        return 16
    if sampler == "langevin":
        return 8
    if sampler == "tempering":
        return 2
    if isinstance(structure, Network):
        return min(max(64 // columns.size, 2), 8)
    # Small machines can afford more sweeps, and need them: their rate is the highest.
    return min(max(512 // columns.space.size, 8 if isinstance(structure, Layered) else 4), 32)


def _learning_rate(start: Start, scale: int) -> float:
    """Each parameter moves by about the rate, so it falls with how many of them add up."""
    structure = start.model.structure()
    if isinstance(structure, Network):
        count = sum(np.size(array) for array in jax.tree.leaves(structure.variables[0]))
        return min(0.05, 0.4 / max(count, 1) ** 0.5 / scale)
    count = start.model.columns.size
    if isinstance(structure, Sparse):
        count = max(64, 2 * structure.num_couplings / count)
    return min(0.05, 0.3 / count**0.5) / scale


def _weight_decay(start: Start) -> float:
    """A Gaussian prior on couplings between bits, which fades as the rows grow.

    The constants were chosen on the validation splits of the density benchmarks. The second term
    counts only for wide tables with few rows, and less where their columns seldom vary.
    """
    structure, space = start.model.structure(), start.model.columns.space.visible
    variance, width = float(_variances(start).mean()), space.size
    if isinstance(structure, Sparse):  # a node is as crowded as it has neighbours
        width = min(width, 1 + 2 * structure.num_couplings // structure.space.size)
    crowding = min(width / start.num_rows, 1.25)
    return float(f"{crowding / 100 + (crowding * variance) ** 2 * width / 300:.3g}")


def _variances(start: Start) -> np.ndarray:
    """Of the visible units, as bits."""
    space = start.model.columns.space.visible
    on = (start.means[: space.size] - space.off) / (1 - space.off)
    return np.where(space.real, 0.25, on * (1 - on))
