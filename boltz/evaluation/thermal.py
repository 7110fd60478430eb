"""The mean and variance of G at several temperatures, by one enumeration, in float64.

As in `exact`, units that are independent given the others are summed in closed form. They add
their own mean and variance to those of the states that are listed.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from boltz.core import independent
from boltz.core.space import Space
from boltz.core.structures import Network, Structure
from boltz.inference import exact


class Moments(NamedTuple):
    """Under p ∝ exp βG."""

    log_sum: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def pooled(self) -> "Moments":
        """Of the mixture of the parts along the first axis."""
        log_sum = independent.log_sum_exp(self.log_sum.T)
        shares = np.exp(self.log_sum - log_sum)
        mean = (shares * self.mean).sum(0)
        return Moments(log_sum, mean, (shares * (self.variance + (self.mean - mean) ** 2)).sum(0))


def is_uncoupled(structure: Structure) -> bool:
    return not isinstance(structure, Network) and not any(
        np.asarray(weights).any() for weights in jax.tree.leaves(structure.weights)
    )


def of_goodness(
    structure: Structure, values: np.ndarray, free: np.ndarray, betas: np.ndarray
) -> Moments:
    """Over the `free` units, with the others held at `values` ([1, units]): each is [betas]."""
    parts = _parts(structure, values, free, betas)
    total = next(parts)
    for part in parts:
        total = Moments(*np.stack([total, part], 1)).pooled()
    return total


def _parts(
    structure: Structure, values: np.ndarray, free: np.ndarray, betas: np.ndarray
) -> Iterator[Moments]:
    space = structure.space

    def part(listed: np.ndarray, summed: Space | None = None, fields: Any = None) -> Moments:
        def at(beta: float) -> Moments:
            own = Moments(*np.zeros((3, 1))) if summed is None else _own(summed, fields, beta)
            return Moments(beta * listed + own.log_sum, listed + own.mean, own.variance).pooled()

        return Moments(*np.transpose(list(map(at, betas))))

    if not isinstance(structure, Network) and is_uncoupled(structure):
        yield part(structure.goodness(values), space[free], structure.bias[None, free])
        return
    for piece in exact.pieces(structure, values, free):
        if piece.summed is None or not len(piece.summed.units):
            yield part(piece.terms.ravel())
            continue
        fields = piece.fields.reshape(piece.terms.size, -1)
        listed = piece.terms.ravel() - piece.summed.log_sum(fields)
        fields, log_stretch = piece.summed.whitened(fields)
        found = part(listed, space[piece.summed.units], fields)
        yield found._replace(log_sum=found.log_sum + log_stretch)


def _own(space: Space, fields: np.ndarray, beta: float) -> Moments:
    """Of G = fields · x − Σ z²/2, for independent units: [cases, units] -> [cases]."""
    means = independent.mean(space, beta * fields)
    terms, off = fields * means, space.off
    centres = space.within_groups(lambda table: table.sum(-1, keepdims=True), terms, 0, terms)
    spreads = np.where(
        space.grouped, means * (fields - centres) ** 2, fields**2 * (1 - means) * (means - off)
    )
    if space.has_reals:  # each is normal, with the mean `fields` and the variance 1 / β
        terms = np.where(space.real, (fields**2 - 1 / beta) / 2, terms)
        spreads = np.where(space.real, 1 / (2 * beta**2), spreads)
    log_sum = independent.log_normaliser(space, beta * fields, beta)
    return Moments(log_sum, terms.sum(-1), spreads.sum(-1))
