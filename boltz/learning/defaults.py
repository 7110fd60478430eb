"""Settings that suit a model and the amount of its data, and the checks that they go together."""

import difflib
import math
from collections.abc import Mapping, Set
from typing import Any

import jax
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.protocols import is_linear
from boltz.core.structures import Structure
from boltz.inference import effort
from boltz.learning.batches import unknown_share
from boltz.learning.settings import DAY_METHODS, TYPES, Settings, needing
from boltz.learning.start import Start

_FAR_PRECISION = 800  # of the prior on couplings between bits, outside a receptive field
_PSEUDO = "pseudolikelihood"
_MOST_DREAMED = 2**20  # couplings of a Potts model: those of 69 protein sites
# Under the likelihood, chosen on PF00014's contacts, and the pseudolikelihood, on β-lactamase.
_POTTS_PRECISIONS = 0.02, 0.05
_MOST_STEPS, _FEW_UNKNOWN = 50, 0.05  # for L-BFGS
_OF_DREAMS = ("dream", *needing("dreams"))
_OF_SMALL_STEPS = (
    *("batch_size", "learning_rate", "schedule", "averaging", "decay_knee", "receptive_field"),
    *("l1", "group_l1", "weight_range", "bias_range", "frozen", "absent", "folds", "refit"),
)
_LEAST_BATCHES = 64  # in a network's epoch, before its batch grows with the devices


def resolve(
    given: Mapping[str, Any],
    start: Start,
    *,
    own_optimizer: bool = False,
    own_dream: bool = False,
    few_rows: bool = False,
    own_aim: bool = False,
    rows: Any = None,
) -> Settings:
    """Completes the `given` settings.

    `own_aim` is for an objective or a transform of the user's. Without the training `rows`,
    L-BFGS is no default.
    """
    for name in given.keys() - TYPES.keys():
        close = difflib.get_close_matches(name, TYPES, 1)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(TYPES)}."
        raise InputError(f"There is no training setting {name!r}. {hint}")
    model, asked = start.model, given.keys() | ({"dream"} if own_dream else set())
    structure = model.structure()
    for name in sorted(asked & inapplicable(structure)):
        raise InputError(
            f"{name} is for the day/dream rule, but {type(model).__name__} is a directed model, "
            "which learns from its exact likelihood. Leave it unset."
        )
    chosen = {
        "steps": None if "minutes" in given else int(np.clip(start.num_rows // 4, 4000, 10_000)),
        # An optimiser of the user's own is applied as it stands.
        "schedule": "constant" if own_optimizer else "cosine",
        **_of_the_rule(given, start, structure),
        "catch_up": _runs_free(given.get("persistent", True), model)
        and not (own_optimizer or own_dream),
    }
    chosen = {name: x for name, x in chosen.items() if name not in inapplicable(structure)}
    # A few rows are fitted as they are, or cross-validated by fits too short for small steps.
    if _is_network(model) and not (few_rows or given.get("folds")):
        chosen |= _of_a_network(given, start, chosen["sampler"], own_optimizer)
    chosen |= model.training_defaults(start.num_rows, float(start.variances.sum()))
    large, own_parts = is_large_potts(structure), own_aim or own_optimizer
    if (obstacle := _against_lbfgs(given, start, own_parts)) and given.get("lbfgs"):
        raise InputError(f"lbfgs does not go with {obstacle}. Leave one of them out.")
    dreamless = given.get("lbfgs") or (large and not (own_parts or asked & {*_OF_DREAMS}))
    if given.get("objective", _PSEUDO if dreamless else None) == _PSEUDO:
        # Small steps serve a small model better where they can be cross-validated, or must draw
        # many entries again and again.
        unknown = None if rows is None or obstacle else unknown_share(rows)
        suits = unknown is not None and (large or (unknown <= _FEW_UNKNOWN and not few_rows))
        chosen |= _of_the_pseudolikelihood(given, start, suits)
    chosen |= _for_the_devices(chosen, start, structure)
    settings = Settings(**{**chosen, **given})
    _check_structure(settings, model, structure)
    _check_together(settings, model, asked)
    return settings


def inapplicable(structure: Structure) -> set[str]:
    """With log Z = 0 there are no dreams, nor anything else that only the rule has."""
    return (
        {"dream", *needing("dreams", "undirected", "pairwise")} if structure.normalised else set()
    )


def _of_the_rule(given: Mapping[str, Any], start: Start, structure: Structure) -> dict[str, Any]:
    scale = start.model.columns.coupling_scale
    sampler = given.get("sampler", "langevin" if effort.wants_gradients(structure) else "gibbs")
    local = "receptive_field" in given
    decay = _FAR_PRECISION / start.num_rows if local else _weight_decay(start, structure)
    return {
        "sampler": sampler,
        "dream_sweeps": _dream_sweeps(start, structure, sampler),
        "learning_rate": _learning_rate(start, structure),
        "weight_decay": scale**2 * decay,
        "centring": is_linear(start.model) and "bias_range" not in given,
        # An earlier model may have a higher likelihood, but not the zeros that were asked for.
        "keep": "last" if given.get("l1") or given.get("group_l1") else "best",
    }


def is_large_potts(structure: Any) -> bool:
    """Whether its likelihood would take many minutes to climb."""
    return structure.blocked and structure.num_couplings > _MOST_DREAMED


def _against_lbfgs(given: Mapping[str, Any], start: Start, own_parts: bool) -> str | None:
    """What would make the loss rough or noisy, or asks for many small steps."""
    columns, named = start.model.columns, [x for x in _OF_SMALL_STEPS if given.get(x)]
    obstacles = {
        f"the objective {given.get('objective')}": given.get("objective", _PSEUDO) != _PSEUDO,
        "a model that is not pairwise": not is_linear(start.model),
        "real-valued columns": columns.real.any() or columns.binned,
        "an optimiser, an objective or a transform of your own": own_parts,
        "trainable": start.fixed,
        "".join(named[:1]): named,
    }
    return next((name for name, holds in obstacles.items() if holds), None)


def _of_the_pseudolikelihood(given: Mapping[str, Any], start: Start, exact: bool) -> dict[str, Any]:
    chosen: dict[str, Any] = {"objective": _PSEUDO, "catch_up": False}
    if (structure := start.model.structure()).blocked and "receptive_field" not in given:
        chosen["weight_decay"] = _potts_decay(start, structure, _POTTS_PRECISIONS[1])
    if given.get("lbfgs", exact):
        chosen |= {
            "lbfgs": True,
            "steps": None if "minutes" in given else _MOST_STEPS,
            "keep": "last",
        }
    return chosen


def _for_the_devices(
    chosen: Mapping[str, Any], start: Start, structure: Structure
) -> dict[str, int]:
    """The sizes in `chosen` are a CPU's."""
    factor = effort.scale(structure, local=False).training
    rows, chains = (chosen.get(x, getattr(Settings, x)) for x in ("batch_size", "num_chains"))
    # The noise of small batches holds a network back, so on few rows a large batch overfits.
    most = math.inf if structure.pairwise else max(rows, start.num_rows // _LEAST_BATCHES)
    sizes = {"batch_size": int(min(factor * rows, most)), "num_chains": factor * chains}
    return {name: x for name, x in sizes.items() if name not in inapplicable(structure)}


def _is_network(model: Any) -> bool:
    return getattr(model, "FAMILY", None) == "undirected"


def _of_a_network(
    given: Mapping[str, Any], start: Start, sampler: str, own_optimizer: bool
) -> dict[str, Any]:
    """Many small steps, and a decay that holds every layer back alike.

    The constants were chosen on the validation splits of the digits and some density benchmarks.
    """
    model, rows = start.model, start.num_rows
    steps = None if "minutes" in given else int(np.clip(rows, 16_000, 40_000))
    chosen: dict[str, Any] = {"steps": steps, "batch_size": 64, "num_chains": 64}
    if sampler == "langevin" and _runs_free(given.get("persistent", True), model):
        chosen["dream_sweeps"] = 4
    if not (own_optimizer or "weight_decay" in given):
        count = _num_parameters(model)
        # No weight can stay far above 1 / decay, and a small network needs large ones.
        decay = min(3 * model.num_visible**0.5 * count**0.25 / rows, count / 50_000)
        # On a wide table, all of a pairwise model's penalty would hold every weight at zero.
        penalty = model.columns.coupling_scale**2 * min(len(start.variances) / rows, 1.25) / 100
        chosen |= {
            "decoupled_decay": float(f"{decay:.3g}"),
            "weight_decay": float(f"{penalty:.3g}"),
        }
    return chosen


def _num_parameters(model: Any) -> int:
    return sum(np.size(x) for x in jax.tree.leaves(nnx.state(model, nnx.Param)))


def _dream_sweeps(start: Start, structure: Structure, sampler: str) -> int:
    columns = start.model.columns
    if sampler == "regrowth":
        return 1
    if columns.inputs or sampler == "gradients":
        return 16
    if sampler in ("langevin", "tempering"):
        return 8 if sampler == "langevin" else 2
    if not structure.pairwise:
        return min(max(64 // columns.size, 2), 8)
    # Small machines can afford more sweeps, and need them: their rate is the highest.
    return min(max(512 // columns.space.size, 8 if len(structure.layers) > 1 else 4), 32)


def _learning_rate(start: Start, structure: Structure) -> float:
    """Each parameter moves by about the rate, so it falls with how many of them add up."""
    columns = start.model.columns
    if not structure.pairwise:
        return min(0.05, 0.4 / max(_num_parameters(start.model), 1) ** 0.5 / columns.coupling_scale)
    width = columns.size if structure.degree is None else max(64, structure.degree)
    return min(0.05, 0.3 / width**0.5) / columns.coupling_scale


def _weight_decay(start: Start, structure: Structure) -> float:
    """A Gaussian prior on couplings between bits, which fades as the rows grow.

    The constants were chosen on the validation splits of the density benchmarks. The second term
    counts only for wide tables with few rows, and less where their columns seldom vary.
    """
    if structure.blocked:
        return _potts_decay(start, structure, _POTTS_PRECISIONS[0])
    variance, width = float(start.variances.mean()), len(start.variances)
    if structure.degree is not None:  # a node is as crowded as it has neighbours
        width = min(width, 1 + int(structure.degree))
    crowding = min(width / start.num_rows, 1.25)
    return float(f"{crowding / 100 + (crowding * variance) ** 2 * width / 300:.3g}")


def _potts_decay(start: Start, structure: Any, precision: float) -> float:
    """In proportion to the number of weights onto a unit (Hopf et al. 2017)."""
    degree = 2 * len(structure.pairs) / structure.pairs.num_sites
    return float(f"{precision * degree * (structure.weights.shape[-1] - 1) / start.num_rows:.3g}")


def _runs_free(persistent: Any, model: Any) -> bool:
    return bool(persistent) and not model.columns.inputs


def check_day(name: str, method: str, structure: Structure) -> None:
    checks.one_of(name, method, DAY_METHODS)
    if method == "mean_field" and len(structure.layers) == 1:
        raise InputError(f'{name} is "mean_field", which is for a DBM or an RBM. Use "gibbs".')


def _check_structure(settings: Settings, model: Any, structure: Structure) -> None:
    check_day("day", settings.day, structure)
    for name in () if is_linear(model) else needing("pairwise"):
        if getattr(settings, name):
            raise InputError(
                f"{name} is for pairwise models, which one with a network, triplets, gains or a "
                "potential is not. Leave it unset."
            )
    if settings.objective == "bound" and not structure.bounded:
        raise InputError(
            f'The objective "bound" is for a product of experts, whose Z is at most 1, as that of '
            f"this {type(model).__name__} need not be. Use the likelihood."
        )
    if settings.decoupled_decay and not (_is_network(model) or structure.bounded):
        raise InputError(
            "decoupled_decay is for the network of an Undirected, or for a directed model, but not "
            f"for a {type(model).__name__}. Use weight_decay."
        )
    if settings.receptive_field and not (
        is_linear(model) and len(structure.layers) <= 2 and structure.degree is None
    ):
        raise InputError(
            "receptive_field is for an RBM, a ConvMachine, or a fully connected machine with no "
            f"network, triplets or potential, which this {type(model).__name__} is not. Unset it."
        )
    if settings.pseudocount and structure.space.has_reals:
        raise InputError("pseudocount is for discrete columns, and some are Gaussian. Unset it.")


def _check_together(settings: Settings, model: Any, given: Set[str]) -> None:
    if settings.receptive_field and not settings.weight_decay:
        raise InputError("receptive_field shapes weight_decay, which is 0. Raise it, or unset it.")
    if settings.centring and settings.bias_range:
        raise InputError(
            "With centring, a bias that is held at its limit would mislead the couplings. Leave "
            "centring unset beside bias_range."
        )
    alone = settings.objective == _PSEUDO
    if (alone or settings.pseudolikelihood_start) and model.columns.num_hidden:
        raise InputError(
            f"The pseudolikelihood needs every unit to be seen, but the model has "
            f"{model.columns.num_hidden} hidden ones. Set num_hidden to 0, or use the likelihood."
        )
    dreamless = alone or settings.objective == "bound"
    for name in sorted(given & {*_OF_DREAMS}) if dreamless else ():
        raise InputError(
            f"{name} does not apply to the {settings.objective} alone, which has no dreams."
        )
    free = _runs_free(settings.persistent, model)
    if settings.catch_up and not free:
        raise InputError("catch_up is for persistent chains, in a model with no inputs.")
    if settings.sampler == "tempering" and not free:
        raise InputError(
            "Tempering needs persistent chains, so it cannot go with persistent=False or inputs."
        )
    if "num_rungs" in given and settings.sampler != "tempering" and "dream" not in given:
        raise InputError(
            'num_rungs has no effect unless sampler is "tempering". Set both or neither.'
        )
    for name in ("gap_tolerance", "log_errors") if settings.validations == 0 else ():
        if getattr(settings, name):
            raise InputError(f"{name} is measured at each validation, but validations is 0.")
