"""The settings of training: `config.train` on the command line, keywords of `fit` in Python."""

import dataclasses
import difflib
import typing
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.protocols import is_directed
from boltz.core.structures import Dense, Layered, Network
from boltz.learning import defaults, phases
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
    decay_knee: float | None = None
    receptive_field: int | None = None
    keep: str = "best"
    objective: str = "likelihood"
    pseudolikelihood_start: float = 0.0
    pseudocount: float = 0.0
    l1: float = 0.0
    group_l1: float = 0.0
    weight_range: list | None = None  # [low, high], with None for no limit
    bias_range: list | None = None
    frozen: str | None = None  # a checksum of the mask
    absent: str | None = None
    bootstrap: int | None = None
    resample: str | None = None
    block_rows: int | None = None
    folds: int = 0
    refit: bool = False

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
    "keep": ("best", "last"),
    "objective": ("likelihood", "pseudolikelihood"),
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
    "objective": "likelihood",
    **dict.fromkeys(("pseudolikelihood_start", "pseudocount", "l1", "group_l1"), 0.0),
    **dict.fromkeys(("weight_range", "bias_range", "frozen", "absent")),
    **dict.fromkeys(("decay_knee", "receptive_field")),
}
RESTRAINTS = ("l1", "group_l1", "weight_range", "bias_range", "frozen", "absent")
_LEAST = {"steps": 0, "folds": 0, "num_rungs": 2, "bootstrap": 2}
_SHARES = ("pseudolikelihood_start", "pseudocount")
_OR_ZERO = ("weight_decay", "averaging", "l1", "group_l1", *_SHARES)
_FOR_DREAMS = {
    *("dream", "num_chains", "sampler", "dream_sweeps", "num_rungs", "persistent", "catch_up"),
    *("gap_tolerance", "pseudolikelihood_start"),
}


def _checked(name: str, kind: type, value: Any) -> Any:
    if kind is int:
        return checks.whole(name, value, _LEAST.get(name, 1))
    if kind is float:
        value = checks.positive(name, value, or_zero=name in _OR_ZERO)
        if name in _SHARES and value >= 1:
            raise InputError(f"{name} is {value:g}, but it is a share, and must be below 1.")
    elif kind is list:
        return _limits(name, value)
    elif name in _CHOICES:
        checks.one_of(name, value, _CHOICES[name])
    elif kind is bool and value not in (True, False):
        raise InputError(f"{name} is {value!r}, but must be True or False.")
    return kind(value)


def _limits(name: str, value: Any) -> list[float | None]:
    """From two numbers, their text, or one number that stands for ± itself."""
    try:
        ends = list(np.ravel(value.strip("()[] ").split(",") if isinstance(value, str) else value))
        low, high = (-float(ends[0]), ends[0]) if len(ends) == 1 else ends
        low, high = float("-inf" if low is None else low), float("inf" if high is None else high)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high:
        raise InputError(
            f"{name} is {value!r}, but must be a lower and a higher number, as in -1,1."
        )
    return [end if np.isfinite(end) else None for end in (low, high)]


def resolve(
    given: Mapping[str, Any], start: Start, *, own_optimizer: bool = False, own_dream: bool = False
) -> Settings:
    """Completes the `given` settings with defaults that suit the model and the amount of data."""
    for name in given.keys() - TYPES.keys():
        close = difflib.get_close_matches(name, TYPES, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(TYPES)}."
        raise InputError(f"There is no training setting {name!r}. {hint}")
    if is_directed(start.model):
        for name in sorted(given.keys() & FOR_CHAINS.keys()) + ["dream"] * own_dream:
            raise InputError(
                f"{name} is for the day/dream rule, but {type(start.model).__name__} is a directed "
                "model, which learns from its exact likelihood. Leave it unset."
            )
        return Settings(**{**FOR_CHAINS, **defaults.directed(given, start, own_optimizer), **given})
    free = bool(given.get("persistent", True)) and not start.model.columns.inputs
    chosen = {
        **FOR_CHAINS,
        **defaults.undirected(given, start, own_optimizer),
        "catch_up": free and not own_optimizer and not own_dream,
    }
    if hasattr(start.model, "training_defaults"):  # a family may know better
        chosen |= start.model.training_defaults(start.num_rows)
    settings = Settings(**{**chosen, **given})
    _check_structure(settings, start.model)
    _check_objective(settings, start.model, given.keys() | ({"dream"} if own_dream else set()))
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


def _check_structure(settings: Settings, model: Any) -> None:
    structure = model.structure()
    phases.check_method("day", settings.day, structure)
    for name in ("centring", *RESTRAINTS) if isinstance(structure, Network) else ():
        if getattr(settings, name):
            raise InputError(
                f"{name} is for pairwise models, which one with a network, triplets or a "
                "potential is not. Leave it unset."
            )
    restricted = isinstance(structure, Layered) and len(structure.weights) == 1
    if settings.receptive_field and not (restricted or isinstance(structure, Dense)):
        raise InputError(
            "receptive_field is for an RBM, or for a fully connected machine with no network, "
            f"triplets or potential, which this {type(model).__name__} is not. Leave it unset."
        )
    if settings.receptive_field and not settings.weight_decay:
        raise InputError("receptive_field shapes weight_decay, which is 0. Raise it, or unset it.")
    if settings.centring and settings.bias_range:
        raise InputError(
            "With centring, a bias that is held at its limit would mislead the couplings. Leave "
            "centring unset beside bias_range."
        )
    if settings.pseudocount and structure.space.has_reals:
        raise InputError("pseudocount is for discrete columns, and some are Gaussian. Unset it.")


def _check_objective(settings: Settings, model: Any, given: Set[str]) -> None:
    alone = settings.objective == "pseudolikelihood"
    if (alone or settings.pseudolikelihood_start) and model.columns.num_hidden:
        raise InputError(
            f"The pseudolikelihood needs every unit to be seen, but the model has "
            f"{model.columns.num_hidden} hidden ones. Set num_hidden to 0, or use the likelihood."
        )
    for name in sorted(given & _FOR_DREAMS) if alone else ():
        raise InputError(
            f"{name} does not apply to the pseudolikelihood alone, which has no dreams."
        )
