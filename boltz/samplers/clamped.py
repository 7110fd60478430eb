"""Chains whose visible units are held to rows of data."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core import independent
from boltz.core.space import Space
from boltz.core.structures import Structure
from boltz.kernels import sharding, sweeps

_KEEP = 1e3  # a field that keeps a unit on, unless a clamp forbids it


def widen(rows: jax.Array, num_hidden: int) -> tuple[jax.Array, jax.Array]:
    """Rows with NaN for unknown -> (values, mask of the known), both over all the units."""
    known, padding = ~jnp.isnan(rows), ((0, 0), (0, num_hidden))
    return jnp.pad(jnp.where(known, rows, 0), padding), jnp.pad(known, padding)


@functools.partial(jax.jit, static_argnums=3)
def fill(
    structure: Structure,
    key: jax.Array,
    rows: jax.Array,
    num_sweeps: int,
    beta: Any = 1.0,
    starts: jax.Array | None = None,
) -> jax.Array:
    """`fill_unknown`, or the faster `fill_hidden` if no entry is NaN."""
    rows = sharding.varying_alike(rows, structure, key)
    return lax.cond(
        jnp.isnan(rows).any(),
        lambda: fill_unknown(structure, key, rows, num_sweeps, beta, starts),
        lambda: fill_hidden(structure, key, rows, num_sweeps, beta),
    )


def fill_hidden(
    structure: Structure, key: jax.Array, visible: jax.Array, num_sweeps: int, beta: Any = 1.0
) -> jax.Array:
    """Draws the hidden units given every visible one: [rows, visible] -> [rows, units]."""
    space = structure.space.hidden
    if not space.size:
        return visible
    if (fields := structure.hidden_fields(visible)) is not None:
        hidden = sweeps.independent(space, key, beta * fields)
    elif not structure.foldable:
        if not structure.pairwise:
            structure = dataclasses.replace(structure, visible_held=True)
        return fill_unknown(structure, key, visible, num_sweeps, beta)
    else:
        # Only the hidden units are swept, with the visible ones folded into their biases.
        hidden = _settle(structure.given_visible(visible), key, len(visible), num_sweeps, beta)
    return jnp.concatenate([visible, hidden], -1)


def mean_field(structure: Any, visible: jax.Array, num_sweeps: int) -> jax.Array:
    """Hidden means that solve μ = mean(Wμ + b), layer by layer: [rows, visible] -> [rows, units].

    They are the nearest independent units to p(h | v), so the rule then climbs a lower bound on the
    likelihood (Salakhutdinov and Hinton 2009). The first pass goes upward from zeros.
    """
    if (fields := structure.hidden_fields(visible)) is not None:
        return jnp.concatenate([visible, independent.mean(structure.space.hidden, fields)], -1)
    hidden = structure.given_visible(visible)

    def update(_: int, layers: list[jax.Array]) -> list[jax.Array]:
        for k, (layer, bias) in enumerate(
            zip(hidden.layers, hidden.split(hidden.bias), strict=True)
        ):
            layers[k] = independent.mean(hidden.space[layer], hidden.couple_layer(layers, k) + bias)
        return layers

    layers = lax.fori_loop(0, num_sweeps, update, hidden.split(jnp.zeros_like(hidden.bias)))
    return jnp.concatenate([visible, *layers], -1)


def fill_unknown(
    structure: Structure,
    key: jax.Array,
    rows: jax.Array,
    num_sweeps: int,
    beta: Any = 1.0,
    starts: jax.Array | None = None,
) -> jax.Array:
    """Draws the hidden units and the NaN entries together: [rows, visible] -> [rows, units].

    They are cooled from noise, or else go on from `starts`: [rows, units].
    """
    values, clamp = widen(rows, structure.space.num_hidden)
    return _settle(structure, key, len(rows), num_sweeps, beta, values, clamp, starts)


def hold(
    space: Space,
    key: jax.Array,
    states: jax.Array,
    values: jax.Array,
    clamp: jax.Array,
    first_chain: jax.Array | None = None,
) -> jax.Array:
    """`states`, with `values` where clamped. A group that this breaks is drawn afresh."""
    states = jnp.where(clamp, values, states)
    if not space.has_groups:
        return states
    fields = independent.holding(_KEEP * states, states, clamp)
    drawn = sweeps.independent(space, key, fields, first_chain=first_chain)
    return jnp.where(space.grouped & ~clamp, drawn, states)


def _settle(
    structure: Structure,
    key: jax.Array,
    num_chains: int,
    num_sweeps: int,
    beta: Any,
    values: jax.Array | None = None,
    clamp: jax.Array | None = None,
    starts: jax.Array | None = None,
) -> jax.Array:
    """Cools from noise over the first half of the sweeps, as Ackley, Hinton and Sejnowski (1985)
    did. A sudden start would leave strongly coupled units in whichever mode lay nearest.
    Chains that have `starts` are not heated, which would undo those."""
    start_key, sweep_key = jax.random.split(key)
    states = sweeps.noise(start_key, num_chains, structure.space) if starts is None else starts
    if values is not None and clamp is not None:
        states = hold(structure.space, start_key, states, values, clamp)
    betas = jnp.minimum(1, 2 * jnp.arange(1, num_sweeps + 1, dtype=jnp.float32) / num_sweeps)
    betas = betas if starts is None else jnp.ones_like(betas)
    return sweeps.along(structure, sweep_key, states, beta * betas, clamp=clamp, with_gaps=False)[0]
