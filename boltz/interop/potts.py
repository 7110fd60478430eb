"""What the protein tools ask of a model: its couplings, their gauge, its letters, and bounds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.core.pairs import Pairs
from boltz.core.protocols import checked_structure
from boltz.core.units import Categorical
from boltz.data.alignments import stated_alphabet
from boltz.data.options import Options
from boltz.evaluation.intervals import checked_level, interval
from boltz.models import written
from boltz.models.machine import BoltzmannMachine
from boltz.models.potts import Potts


def is_potts(model: Any) -> bool:
    """Whether it couples pairs of sites, with one kind of categorical unit and no other."""
    dense = isinstance(model, Potts | BoltzmannMachine) and not model.num_hidden
    return dense and isinstance(model.units, Categorical) and not written.is_written(model)


def arrays_of(model: Any, purpose: str) -> tuple[Pairs, np.ndarray, np.ndarray]:
    """Its pairs, W [pairs, states, states] and b [sites, states], in float32 and read-only."""
    written.require_family_form(model, "its couplings")
    if not is_potts(model):
        raise InputError(
            f"{purpose} needs a Potts model, which couples categorical sites and has no hidden "
            f"units, but this is a {type(model).__name__} of another kind. Train one with "
            "--config=potts."
        )
    structure: Any = checked_structure(model)
    weights, bias = np.asarray(structure.weights), np.asarray(structure.bias)
    pairs = structure.pairs if structure.blocked else Pairs(model.num_visible)
    blocks = weights if structure.blocked else pairs.blocks(weights)
    return pairs, blocks, bias.reshape(model.num_visible, -1)


def letters_of(alphabet: str | None) -> str | None:
    """From "protein", "rna", "dna" or the letters themselves."""
    return stated_alphabet(Options(alphabet=alphabet))


def alphabet_of(model: Any, given: str | None) -> str | None:
    """The letter of each state: the model's own, or those `given` for a model that has none."""
    if not hasattr(model, "columns"):
        raise InputError(f"model is a {type(model).__name__}. Give a model, as boltz.load returns.")
    own, letters = model.schema and model.schema.alphabet, letters_of(given)
    if own and letters and set(own) != set(letters):
        raise InputError(f"--alphabet is {given!r}, but the model's is {own!r}. Leave it out.")
    letters, widths = own or letters, model.columns.widths[: model.num_visible]
    for width in widths[widths != len(letters)][:1] if letters else ():
        raise InputError(
            f"The alphabet {letters!r} has {len(letters or '')} letters, but a column of the model "
            f"has {max(width, 2)} states. Each must be categorical, with a state for each letter."
        )
    return letters


def with_bounds(
    model: Any, statistic: Callable[[Any], np.ndarray], level: float
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The statistic, and its lower and upper bounds if the model has bootstrap replicas."""
    checked_level(level)
    if getattr(model, "replicas", None) is None:
        return statistic(model), None, None
    found = interval(model, statistic, level=level)
    return found.value, found.lower, found.upper
