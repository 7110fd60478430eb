"""Means and pair correlations of two sets of states, and their differences in standard errors.

    error = (mean − reference's mean) / √(variance · (1 / size + 1 / reference's size))

The variance is the larger of the two sets'. A count of rare events is skewed, and either variance
alone would overstate the error on one side: five events where 0.01 are expected are not fifty
standard errors.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from boltz.core.structures import Dense, Layered, Sparse, Structure

MOST_UNITS = 1200  # up to here, every pair is tested
NUM_PAIRS = 2**14  # and beyond, this many

_CHUNK = 2**21  # entries at a time


class Averages(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    size: float  # how many independent states they are worth

    @classmethod
    def of(cls, values: np.ndarray, time: float) -> "Averages":
        return cls(values.mean(0, np.float64), values.var(0, np.float64), len(values) / time)


def errors(ours: Averages, theirs: Averages, rounding: float = 1e-6) -> np.ndarray:
    """`ours` − `theirs`, in standard errors. `rounding` is the least standard error."""
    difference, total = ours.mean - theirs.mean, ours.size + theirs.size
    # Where neither set varies, the spread between them stands in.
    between = difference**2 * ours.size * theirs.size / total**2
    variance = np.maximum(np.maximum(ours.variance, theirs.variance), between)
    return difference / np.maximum(np.sqrt(variance * (1 / ours.size + 1 / theirs.size)), rounding)


def limit(chance: float, count: int = 1) -> float:
    """The error that any of `count` passes, either way, at most with that `chance` (Bonferroni)."""
    return float(-special.ndtri(chance / (2 * max(count, 1))))


def averages(
    states: np.ndarray, pairs: np.ndarray, size: float, shares: np.ndarray | None = None
) -> Averages:
    """Of each unit, and then of the product of each of `pairs` ([pairs, 2]).

    `shares` weighs the states, and sums to one.
    """
    num_units, (i, j) = states.shape[1], pairs.T
    shares = np.full(len(states), 1 / len(states)) if shares is None else shares
    every = num_units <= MOST_UNITS
    sums, step = np.zeros((2, num_units + len(pairs))), _CHUNK // (num_units if every else len(i))
    for start in range(0, len(states), step):
        x, w = states[start : start + step].astype(np.float64), shares[start : start + step]
        for total, y in zip(sums, (x, x * x), strict=True):
            total += np.append(w @ y, ((y.T * w) @ y)[i, j] if every else w @ (y[:, i] * y[:, j]))
    return Averages(sums[0], np.maximum(sums[1] - sums[0] ** 2, 0), size)


def pairs_of(structure: Structure, num_units: int, random: np.random.Generator) -> np.ndarray:
    """The pairs to test among the first `num_units`: [pairs, 2]. A real unit pairs with itself too.

    In a large model, half are the most strongly coupled, and the rest are drawn at random.
    """
    if num_units <= MOST_UNITS:
        pairs = np.column_stack(np.triu_indices(num_units))
    else:
        strong = _strongest(structure, num_units, NUM_PAIRS // 2)
        others = random.integers(num_units, size=(NUM_PAIRS - len(strong), 2))
        pairs = np.unique(np.sort(np.vstack([strong, others]), 1), axis=0)
    space, (i, j) = structure.space, pairs.T
    apart = ~space.grouped[i] | (space.group[i] != space.group[j])
    return pairs[np.where(i == j, space.real[i], apart)]


def _strongest(structure: Structure, num_units: int, count: int) -> np.ndarray:
    def top(weights: np.ndarray) -> np.ndarray:
        kept = min(count, weights.size)
        return np.argpartition(-np.abs(weights), kept - 1, axis=None)[:kept]

    if isinstance(structure, Sparse):
        ends = np.asarray(structure.wiring.ends)
        seen = ends.max(1) < num_units
        return ends[seen][top(np.asarray(structure.weights)[seen])]
    if isinstance(structure, Dense):
        chosen = top(np.triu(np.asarray(structure.weights)[:num_units, :num_units]))
        return np.column_stack(np.divmod(chosen, num_units))
    if isinstance(structure, Layered) and num_units == structure.space.size:
        first = np.asarray(structure.weights[0])
        visible, hidden = np.divmod(top(first), first.shape[1])
        return np.column_stack([visible, len(first) + hidden])
    return np.empty((0, 2), int)
