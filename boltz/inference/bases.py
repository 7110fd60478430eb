"""Bases that resemble a model, fitted to where short chains have settled.

A path from one set of independent units must split into the model's modes on the way. Where a mode
appears far from the rest, no chain finds it in time: a first-order transition. A mixture with a
component in each mode has nothing to split.
"""

import numpy as np

from boltz.core import independent
from boltz.core.independent import log_sum_exp
from boltz.core.path import Base
from boltz.core.space import Space
from boltz.inference import importance
from boltz.inference.annealing import BLOCK, Annealed

COMPONENTS = 12
_COUNTS = 8.0  # a chain's mean over its sweeps is worth about this many draws
_FLOOR = 0.1  # of the chains are shared evenly, so that every component goes on being weighed
_ROUNDS = 8


def matched(space: Space, means: np.ndarray) -> Base:
    """Independent units with the mean of `means`: [chains, units]."""
    fitted = independent.fitted(space, [(means, np.full(len(means), _COUNTS))])
    return Base.single(fitted.fields, fitted.precision)


def mixture(space: Space, means: np.ndarray, seeds: np.ndarray) -> Base:
    """A component for each k-means cluster of `means`, which grow from the rows `seeds`."""
    centres = means[seeds]
    for _ in range(_ROUNDS):
        members = _distances(means, centres).argmin(1)[:, None] == np.arange(len(seeds))
        members[seeds, np.arange(len(seeds))] |= ~members.any(0)
        centres = (members / members.sum(0)).T.astype(means.dtype) @ means
    parts = [independent.fitted(space, [(means, _COUNTS * member)]) for member in members.T]
    shares = members.sum(0) / members.sum()
    precision = 1 / np.maximum(shares @ [1 / part.precision for part in parts], space.real)
    fields = np.stack([np.where(space.real, precision * x.means, x.fields) for x in parts])
    none = np.zeros(len(seeds), np.float32)
    base = Base(np.float32(fields), np.float32(precision), none, none, none)
    return _with_shares(space, base, shares)


def reweighed(space: Space, base: Base, places: np.ndarray, run: Annealed) -> Base:
    """`base`, with each component in the share that the chains from it had at the end of `run`.

    Half way up, a component that is a poor likeness of its mode has lost weight against the others.
    `sags` makes that up, or tempering would hardly ever carry that mode through.
    """
    if base.num_components == 1:
        return base
    half = int(np.abs(places[::BLOCK] - 0.5).argmin())
    beta, early = places[half * BLOCK], run.block_terms[:half].sum(0)
    whole, dips = np.full(base.num_components, -np.inf), np.zeros(base.num_components)
    for component in np.unique(run.origins):
        own = run.origins == component
        whole[component] = log_sum_exp(run.log_weights[own]) - np.log(own.sum())
        dips[component] = np.median(beta * run.block_terms[:, own].sum(0) - early[own])
    seen = np.isfinite(whole)
    dips = np.where(seen, dips - dips[seen].mean(), 0) / max(beta * (1 - beta), 0.1)
    base = base._replace(sags=np.float32(base.sags + dips))
    return _with_shares(space, base, importance.shares_of(whole + base.log_shares))


def _with_shares(space: Space, base: Base, shares: np.ndarray) -> Base:
    log_shares = np.log((1 - _FLOOR) * shares + _FLOOR / len(shares))
    each = independent.log_normaliser(space, base.fields.astype(float), base.precision)
    offsets = np.float32(log_shares - (each - each.mean()))
    return base._replace(log_shares=np.float32(log_shares), offsets=offsets)


def far_apart(points: np.ndarray, count: int, first: np.ndarray) -> np.ndarray:
    """`count` indices: `first`, and then again and again the point farthest from those taken."""
    taken, squares = list(first[:count]), np.square(points).sum(1)
    nearest = _distances(points, points[taken]).min(1)
    while len(taken) < count:
        taken.append(index := int(nearest.argmax()))
        nearest = np.minimum(nearest, squares + squares[index] - 2 * points @ points[index])
    return np.array(taken)


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Squared: [points, others]."""
    return np.square(points).sum(1)[:, None] + np.square(others).sum(1) - 2 * points @ others.T
