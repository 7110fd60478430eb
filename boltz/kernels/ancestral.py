"""Exact draws of a directed model, and of the base that one gives to a network."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core import independent
from boltz.core.structures import Structure
from boltz.kernels import random, sweeps


def starts(structure: Structure, key: jax.Array, num_chains: int) -> jax.Array:
    """Where free chains begin: at draws of the base if there is one, and else at noise."""
    states = sweeps.noise(key, num_chains, structure.space)
    if not structure.anchored:
        return states
    anchored: Any = structure
    count, chains = structure.space.num_visible, jnp.arange(num_chains, dtype=jnp.uint32)
    unknown = jnp.full((num_chains, count), jnp.nan)
    drawn = draw(anchored.base.model, jax.random.fold_in(key, 1), chains, unknown)
    return states.at[:, :count].set(anchored.coding.scaled(drawn))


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
    space, words, given = model.columns.space, random.words_of(key), given.T
    off, grouped = jnp.asarray(space.off), jnp.asarray(space.grouped)

    def step(carry: tuple, site: tuple) -> tuple[tuple, jax.Array]:
        (drawn, memory), (rank, units, own) = carry, site
        field = model.bias[units][:, None] + model.field_at(memory, drawn, rank, units)
        bits, own, low = random.bits_of(words, chains, units[:, None]), own[:, None], off[units[0]]
        values = jnp.where(independent.logit(field, low) > random.logistic(bits), 1, low)
        if space.has_groups:  # a constant is a group of one
            chosen = random.winner(jnp.where(own, field + random.gumbel(bits), -jnp.inf), 0)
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
