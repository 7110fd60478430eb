"""Units that feel only a field: G(x) = field · x − Σ precision z²/2, over the real units z.

Every conditional distribution of a block, and the base of annealing, is of this form.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.space import Space, backend

_HOLD = 1e30  # a field that no draw overcomes


def logit(field: Any, off: Any) -> Any:
    """log p(on) / p(off) of a two-valued unit."""
    return (1 - off) * field


def holding(field: Any, states: Any, clamp: Any) -> Any:
    """The field that keeps the clamped discrete units as they are in `states`."""
    if clamp is None:
        return field
    xp = backend(field, states, clamp)
    return xp.where(clamp, xp.where(states > 0, _HOLD, -_HOLD), field)


def mean(space: Space, field: Any) -> Any:
    """[..., units] -> [..., units]. A real unit's precision is taken to be one."""
    xp = backend(field)

    def softmax(table: Any) -> Any:
        weights = xp.exp(table - table.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    odds = logit(field, space.off)
    on = np.exp(-np.logaddexp(0, -odds)) if xp is np else jax.nn.sigmoid(odds)
    means = space.within_groups(softmax, field, -np.inf, space.off + (1 - space.off) * on)
    return xp.where(space.real, field, means) if space.has_reals else means


def log_chances(space: Space, field: jax.Array, states: jax.Array) -> jax.Array:
    """Terms whose sum over the last axis is log p(states), for discrete units."""
    odds = logit(field, space.off)
    alone = jax.nn.log_sigmoid(jnp.where(states > 0, odds, -odds))
    terms = space.within_groups(jax.nn.log_softmax, field, -np.inf, alone)
    return jnp.where(space.grouped & (states <= 0), 0, terms)


def mean_log_chances(space: Space, field: jax.Array, means: jax.Array) -> jax.Array:
    """The mean of `log_chances`, over states that have these `means`."""
    odds, on = logit(field, space.off), (means - space.off) / (1 - space.off)
    alone = on * odds - jax.nn.softplus(odds)
    terms = space.within_groups(jax.nn.log_softmax, field, -np.inf, alone)
    return jnp.where(space.grouped, means, 1) * terms


def log_normaliser(space: Space, field: np.ndarray, precision: Any = 1.0) -> np.ndarray:
    """log Σₓ exp G(x), with an integral over each real unit: [..., units] -> [...]."""
    if space.two_valued.all():
        return _two_valued(field, space.off)
    total = _two_valued(field[..., space.two_valued], space.off[space.two_valued])
    for table in space.by_group(field, -np.inf):
        total = total + log_sum_exp(table).sum(-1)
    precision = np.broadcast_to(precision, space.size)[space.real]
    real = field[..., space.real] ** 2 / precision + np.log(2 * np.pi / precision)
    return total + real.sum(-1) / 2


def _two_valued(field: np.ndarray, off: np.ndarray) -> np.ndarray:
    total = np.maximum(field, off * field).sum(-1)
    factors = 1 + np.exp(-np.abs(logit(field, off)))
    # One logarithm serves many units. A factor is at most 2, so 512 of them cannot overflow.
    for start in range(0, field.shape[-1], 512):
        total = total + np.log(factors[..., start : start + 512].prod(-1))
    return total


def log_sum_exp(terms: np.ndarray) -> np.ndarray:
    """Over the last axis."""
    largest = terms.max(-1)
    return largest + np.log(np.exp(terms - largest[..., None]).sum(-1))


class Fitted(NamedTuple):
    fields: np.ndarray  # [units]
    precision: np.ndarray  # [units]; one where the unit is not real
    means: np.ndarray  # [units]


def fitted(space: Space, chunks: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> Fitted:
    """Independent units fitted to chunks of (states with NaN for unknown, their weights).

    A two-valued unit may be given as its mean. Half a count is added to each value, which keeps the
    field of a constant column finite.
    """
    on, not_on = np.full((2, space.size), 0.5)
    total, squares = np.zeros(space.size), np.ones(space.size)
    for states, weights in chunks:
        weights = np.ones(len(states)) if weights is None else weights
        chances = np.clip((states - space.off) / (1 - space.off), 0, 1)
        filled = np.nan_to_num if np.isnan(chances).any() else np.asarray  # which is much faster
        on += weights @ filled(chances)
        not_on += weights @ filled(1 - chances)
        if space.has_reals:
            known = np.nan_to_num(states.astype(np.float64))
            total, squares = total + weights @ known, squares + weights @ known**2
    means = total / (on + not_on)
    precision = 1 / np.where(space.real, squares / (on + not_on) - means**2, 1)
    alone = np.where(space.real, precision * means, np.log(on / not_on) / (1 - space.off))
    fields = space.within_groups(
        lambda table: table - np.nanmean(table, -1, keepdims=True),
        np.log(on / (on + not_on)),
        np.nan,
        alone,
    )
    means = np.where(space.real, means, mean(space, fields))
    return Fitted(*(x.astype(np.float32) for x in (fields, precision, means)))
