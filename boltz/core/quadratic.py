"""Between a pairwise goodness and dimod's energies and sample sets. There p ∝ exp(−βE)."""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from boltz.core import structures
from boltz.core.errors import InputError, need
from boltz.core.structures import Pairwise, Structure


def checked(structure: Structure) -> Pairwise:
    """Refuses what no binary quadratic model can say."""
    if not structure.pairwise:
        raise InputError(
            "The model's goodness is a network or has terms beyond pairs, but a binary quadratic "
            "model has only pairs. Use a GraphMachine, a BoltzmannMachine, an RBM or a DBM."
        )
    if not structure.space.two_valued.all():
        what = "Gaussian units" if structure.space.has_reals else "categories or one-hot groups"
        raise InputError(
            f"The model has {what}, but every variable of a binary quadratic model is a free bit "
            "or spin. Use binary or spin units, with no groups."
        )
    return structure


def bqm_of(
    structure: Pairwise,
    labels: Sequence[Hashable],
    *,
    beta: float,
    offset: float = 0.0,
    spin: bool | None = None,
) -> Any:
    """E = (offset − G) / β, in spins or in bits. By default in bits only if every unit is one."""
    structure = checked(structures.in_float64(structure))
    i, j, weights = couplings(structure)
    bias, off = np.asarray(structure.bias), structure.space.off
    spin = bool(off.any()) if spin is None else spin
    # A unit is x = scale · y + shift, where y is its variable.
    scale = (1 - off.astype(float)) / (2 if spin else 1)
    shift = 1 - scale
    fields = bias + np.bincount(
        np.r_[i, j], np.r_[weights * shift[j], weights * shift[i]], len(off)
    )
    constant = bias @ shift + weights @ (shift[i] * shift[j])
    return need("dimod", "A binary quadratic model").BinaryQuadraticModel.from_numpy_vectors(
        -scale * fields / beta,
        (i, j, -scale[i] * scale[j] * weights / beta),
        (offset - constant) / beta,
        "SPIN" if spin else "BINARY",
        variable_order=labels,
    )


def couplings(structure: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(i, j, weight): every edge of a graph, and of the others each coupling that is not zero."""
    if structure.tied:  # each has an end among the visible units
        space = structure.space
        weights = np.asarray(structure.couple(np.eye(space.num_visible, space.size, dtype="f4")))
        i, j = np.nonzero(np.triu(weights, 1))
        return i, j, weights[i, j]
    parts, arrays = [], map(np.asarray, jax.tree.leaves(structure.weights))
    for axes, weights in zip(structure.axes, arrays, strict=True):
        if not axes:
            parts.append((*np.asarray(structure.wiring.ends).T, weights))
            continue
        i, j = np.nonzero(np.triu(weights, 1) if structure.lateral else weights)
        parts.append((axes[0].start + i, axes[1].start + j, weights[i, j]))
    i, j, weights = map(np.concatenate, zip(*parts, strict=True))
    return i, j, weights


def rows_of(samples: Any, labels: Sequence[Hashable], off: np.ndarray) -> np.ndarray:
    """One row for each record of a SampleSet: float32 [records, labels], with `off` for off."""
    dimod = need("dimod", "Reading a sample set")
    if not isinstance(samples, dimod.SampleSet):
        raise InputError(f"The samples are a {type(samples).__name__}, but must be a SampleSet.")
    if samples.vartype not in (dimod.SPIN, dimod.BINARY):
        raise InputError(f"The sample set's vartype is {samples.vartype}. Use SPIN or BINARY.")
    place = {variable: i for i, variable in enumerate(samples.variables)}
    for label in labels:
        if label not in place:
            raise InputError(
                f"The sample set has no variable {label!r}, which is a unit of the model. Sample "
                "to_bqm(model), or rename them with its relabel_variables."
            )
    values = samples.record.sample[:, [place[label] for label in labels]]
    for row, column in np.argwhere(~np.isin(values, list(samples.vartype.value)))[:1]:
        raise InputError(
            f"Sample {row} has {values[row, column]} for the variable {labels[column]!r}, but the "
            f"set's vartype is {samples.vartype.name}. Correct the one or the other."
        )
    return np.where(values > 0, np.float32(1), off)
