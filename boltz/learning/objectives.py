"""The objectives that need no dreams. The day/dream rule itself is in `step`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import independent
from boltz.core.coding import Rows
from boltz.core.protocols import Model, once
from boltz.core.weights import shares_of
from boltz.learning.state import Phase
from boltz.samplers import clamped


def exact(model: Any, day: Phase, dream: Any = None, key: Any = None) -> jax.Array:
    """−G. Where G is log p, Z is 1 for any parameters, so the dream's term is zero. Where Z is at
    most 1, this is a bound."""
    return -(day.weights * model.goodness(day.states)).mean()


def pseudolikelihood(model: Any, day: Phase, dream: Any = None, key: Any = None) -> jax.Array:
    """−Σᵢ log p(xᵢ | all the others), over the known sites (Besag 1975).

    It needs no Z. With endless rows from a model of the family it finds that model; with few, or
    for any other data, its maximum is not the likelihood's, and its samples may be poor.

    Each coupling enters two terms, so a penalty must be about twice as large as under the
    likelihood to have the same effect. A network is evaluated once for each unit of each row.
    """
    coding = model.coding()
    each = log_conditionals(model, coding.encode(day.states), coding.encode_mask(day.known))
    within = coding.log_within(jnp.where(day.known, day.states, jnp.nan)).sum(-1)
    return -(day.weights * (each + within)).mean()


def log_conditionals(
    model: Model, states: jax.Array, known: jax.Array, pseudocount: Any = None
) -> jax.Array:
    """Their sum: [rows, units] -> [rows]. Only the `known` units count, and inputs never do.

    With a `pseudocount`, each is the mean over an entry that is uniformly random so often.
    """
    columns, coding, space = model.columns, model.coding(), model.columns.space
    fields = once(model).fields(states)
    if pseudocount is None:
        terms = independent.log_chances(space, fields, states)
    else:
        means = states + pseudocount * (
            independent.mean(space, np.zeros(space.size, "f4")) - states
        )
        terms = independent.mean_log_chances(space, fields, means)
    if space.has_reals:
        log_scale = jnp.zeros(space.size).at[np.flatnonzero(space.real)].set(coding.log_scale)
        normal = -((states - fields) ** 2 + np.log(2 * np.pi)) / 2 - log_scale
        terms = jnp.where(space.real, normal, terms)
    return jnp.where(known & ~np.isin(columns.owner, columns.inputs), terms, 0).sum(-1)


def mean_pseudolikelihood(
    model: Model, key: jax.Array, rows: np.ndarray, weights: np.ndarray | None, num_sweeps: int
) -> float:
    """Over a user's rows. Unknown entries are drawn, in `num_sweeps`, to condition the rest."""
    encoded, each = Rows(model.coding(), rows), []
    for span in encoded.spans():
        chunk_key = jax.random.fold_in(key, span.start)
        each.append(_of_rows(model, chunk_key, jnp.float32(encoded[span]), num_sweeps))
    shares = None if weights is None else shares_of(weights)
    return float(np.average(np.concatenate(each) + encoded.log_within(), weights=shares))


@functools.partial(jax.jit, static_argnums=3)
def _of_rows(model: Model, key: jax.Array, rows: jax.Array, num_sweeps: int) -> jax.Array:
    return log_conditionals(
        model, clamped.fill(model.structure(), key, rows, num_sweeps), ~jnp.isnan(rows)
    )
