"""What the protein tools ask of a model: its couplings, their gauge, its letters, and bounds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.protocols import checked_structure
from boltz.core.units import Categorical
from boltz.data.alignments import stated_alphabet
from boltz.data.options import Options
from boltz.evaluation.intervals import interval
from boltz.models import written
from boltz.models.machine import BoltzmannMachine


def is_potts(model: Any) -> bool:
    """Whether it is fully connected, with one kind of categorical unit and no other."""
    dense = isinstance(model, BoltzmannMachine) and not model.num_hidden
    return dense and isinstance(model.units, Categorical) and not written.is_written(model)


def arrays_of(model: Any, purpose: str) -> tuple[np.ndarray, np.ndarray]:
    """W [sites, states, sites, states] and b [sites, states], in float32 and read-only."""
    written.require_family_form(model, "its couplings")
    if not is_potts(model):
        raise InputError(
            f"{purpose} needs a Potts model, which couples categorical sites and has no hidden "
            f"units, but this is a {type(model).__name__} of another kind. Train one with "
            "--config=potts."
        )
    structure: Any = checked_structure(model)
    shape = (model.num_visible, model.units.num_states)
    weights, bias = np.asarray(structure.weights), np.asarray(structure.bias)
    return weights.reshape(shape * 2), bias.reshape(shape)


def zero_sum_weights(blocks: np.ndarray) -> np.ndarray:
    """Each pair's couplings, less the means of their rows and columns, in float64.

    `blocks` is [pairs, states, states].
    """
    blocks = blocks.astype(np.float64)
    blocks -= blocks.mean(1, keepdims=True)
    blocks -= blocks.mean(2, keepdims=True)
    return blocks


def zero_sum_bias(weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """The biases beside `zero_sum_weights`, which take up the means that those lose."""
    bias = bias + weights.sum((2, 3), dtype=np.float64) / bias.shape[1]
    return bias - bias.mean(1, keepdims=True)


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
    if checks.positive("level", level) >= 1:
        raise InputError(f"level is {level:g}, but must lie between 0 and 1, such as 0.9.")
    if getattr(model, "replicas", None) is None:
        return statistic(model), None, None
    found = interval(model, statistic, level=level)
    return found.value, found.lower, found.upper
