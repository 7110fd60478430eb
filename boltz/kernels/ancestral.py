"""Exact draws of a directed model."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core import independent, text
from boltz.core.units import END
from boltz.kernels import random


@jax.jit
def draw(model: Any, key: jax.Array, chains: jax.Array, given: jax.Array) -> jax.Array:
    """Ancestral sampling: each site in turn, given those before it. Returns [chains, units].

    Args:
        model: It is asked for one field at a time, so the whole costs about one forward pass.
        key: A JAX random key.
        chains: The number of each chain, on which its draws depend: uint32 [chains].
        given: [chains, units]: a prefix of the order, and NaN for the rest.
    """
    if model.turns.whole:  # the user's own sampler
        rows = model.draw(jax.random.fold_in(key, chains[0]), len(chains))
        return jnp.where(jnp.isnan(given), model.coding().encode(rows), given)
    return site_by_site(model, random.words_of(key), chains, given)


def site_by_site(model: Any, words: random.Words, chains: jax.Array, given: jax.Array) -> jax.Array:
    """`draw`, for any `given` units. They are kept, but only later sites heed them."""
    space, given = model.columns.space, given.T
    off, grouped = jnp.asarray(space.off), jnp.asarray(space.grouped)

    def step(carry: tuple, site: tuple) -> tuple[tuple, jax.Array]:
        (drawn, memory), (rank, units, own) = carry, site
        field = model.bias[units][:, None] + model.field_at(memory, drawn, rank, units)
        if model.columns.text:
            last = units[END] - len(units)
            ended = (rank > 0) * (drawn[last] + model.centre[last])
            field = field.at[END].add(text.BAR * ended)
        bits, own, low = random.bits_of(words, chains, units[:, None]), own[:, None], off[units[0]]
        values = jnp.where(independent.logit(field, low) > random.logistic(bits), 1, low)
        if space.has_groups:  # a constant is a group of one
            scores = jnp.where(own & (given[units] != 0), field + random.gumbel(bits), -jnp.inf)
            chosen = random.winner(jnp.where(given[units] == 1, jnp.inf, scores), 0)
            values = jnp.where(grouped[units[0]], chosen, values)
        values = jnp.where(jnp.isnan(given[units]), values, given[units])
        new = jnp.where(own, values - model.centre[units][:, None], 0)
        drawn = drawn.at[units].add(new)
        return (drawn, model.remember(memory, drawn, rank, units, new)), values

    carry: Any = (jnp.zeros_like(given), model.first_memory(len(chains)))
    states = given
    for stretch in model.turns.stretches:
        carry, values = lax.scan(step, carry, tuple(stretch))
        states = states.at[stretch.units[stretch.own]].set(values[stretch.own])
    return states.T
