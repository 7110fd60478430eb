"""The sequential sweep of a fully connected machine, a tile of sites at a time.

A site is a unit, or a one-hot group. Coupled sites must be drawn one after another. But the sites
outside a tile stand still while it is swept, so one matrix product gives their field on the whole
tile, and each site then adds the field from the tile's own small block of W. That is exactly the
site-by-site chain.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import independent
from boltz.core.space import Space
from boltz.core.structures import Dense, product
from boltz.kernels import random
from boltz.kernels.kernel import Kernel, Setting, interpolate, own_gap, precision

# Smaller tiles make the product inefficient; larger ones make the serial part dominate.
MAX_TILE = 32


class _Tile(NamedTuple):
    """Each is [sites, members, chains], with 1 in place of chains where they share it."""

    units: jax.Array
    absent: jax.Array  # the padding
    off: jax.Array
    bias: jax.Array
    clamp: jax.Array | None
    base: jax.Array | None
    narrowing: jax.Array | None


# (site, the field on it from its own tile) -> its new value: [members, chains]
_Draw = Callable[[Any, Any], jax.Array]


def _two_valued(tile: _Tile, bits: jax.Array, field: jax.Array, x: jax.Array, _: object) -> _Draw:
    threshold = random.logistic(bits) / independent.logit(1, tile.off) - field
    if tile.clamp is not None:
        threshold = jnp.where(tile.clamp, jnp.where(x > 0, -jnp.inf, jnp.inf), threshold)
    return lambda i, inside: jnp.where(inside > threshold[i], 1, tile.off[i])


def _one_hot(tile: _Tile, bits: jax.Array, field: jax.Array, x: jax.Array, _: object) -> _Draw:
    scores = independent.holding(field + random.gumbel(bits), x, tile.clamp)
    scores = jnp.where(tile.absent, -jnp.inf, scores)

    def draw(i: jax.Array, inside: jax.Array) -> jax.Array:
        drawn = random.winner(scores[i] + inside, 0)
        return drawn if tile.clamp is None else jnp.where(tile.clamp[i], x[i], drawn)

    return draw


def _real(
    tile: _Tile, bits: jax.Array, field: jax.Array, x: jax.Array, beta: jax.Array | None
) -> _Draw:
    variance = jnp.broadcast_to(1 / precision(tile.narrowing, beta), x.shape)
    rest = variance * field + jnp.sqrt(variance) * random.normal(bits)
    if tile.clamp is not None:
        rest, variance = jnp.where(tile.clamp, x, rest), jnp.where(tile.clamp, 0, variance)
    return lambda i, inside: rest[i] + variance[i] * inside


def _parts(space: Space) -> list[tuple[Callable[..., _Draw], np.ndarray]]:
    """For each kind of site, its units as [tiles, sites, members], filled out with `size`."""
    kinds = [
        *((_one_hot, table) for table in space.tables),
        (_real, np.flatnonzero(space.real)[:, None]),
        (_two_valued, np.flatnonzero(space.two_valued)[:, None]),
    ]
    parts: list[tuple[Callable[..., _Draw], np.ndarray]] = []
    for kind, table in kinds:
        if len(table):
            num_tiles = -(-len(table) // max(1, MAX_TILE // table.shape[1]))
            padded = np.pad(
                table, ((0, -len(table) % num_tiles), (0, 0)), constant_values=space.size
            )
            parts.append((kind, padded.reshape(num_tiles, -1, table.shape[1])))
    return parts


def kernel(
    structure: Dense, setting: Setting, factor: Callable[[jax.Array], Any] | None = None
) -> Kernel:
    """The layout is [units, chains] in the order of the tiles, padded with uncoupled units.

    `factor` turns weights, once, into a pytree that multiplies states by `@` in its own way.
    """
    prepare, times = (factor, operator.matmul) if factor else (jnp.asarray, product)
    n, parts = structure.space.size, _parts(structure.space)
    order = np.concatenate([table.ravel() for _, table in parts])
    in_order = np.array_equal(order[:n], np.arange(n))

    def pack(array: jax.Array) -> jax.Array:
        padded = jnp.pad(jnp.atleast_2d(array).T, ((0, len(order) - n), (0, 0)))
        return padded if in_order else padded[order]

    def unpack(states: jax.Array) -> jax.Array:
        return (states[:n] if in_order else states[np.argsort(order, kind="stable")[:n]]).T

    weights = pack(pack(structure.weights))
    prepared = prepare(weights)
    own = jax.tree.map(pack, (structure.space.off, structure.bias, *setting[1:]))
    whole = _Tile(jnp.asarray(order, jnp.uint32)[:, None], jnp.asarray(order == n)[:, None], *own)

    def sweeper(kind: Callable[..., _Draw], shape: tuple[int, ...], first: int) -> Callable:
        num_tiles, sites, members = shape
        size, span = sites * members, slice(first, first + num_tiles * sites * members)
        rows, numbers = weights[span].reshape(num_tiles, size, -1), jnp.arange(num_tiles)
        inside = rows[..., span].reshape(num_tiles, size, num_tiles, size)[numbers, :, numbers]
        own_tile = (jnp.arange(len(order)) - first) // size == numbers[:, None, None]
        tiles = jax.tree.map(lambda array: array[span].reshape(*shape, -1), whole)
        arrays = (first + size * numbers, prepare(jnp.where(own_tile, 0, rows)), inside, tiles)

        def sweep_part(key: random.Words, states: jax.Array, beta: jax.Array | None) -> jax.Array:
            def sweep_tile(states: jax.Array, arrays: tuple) -> tuple[jax.Array, None]:
                start, outside, inside, tile = arrays
                x = lax.dynamic_slice_in_dim(states, start, size).reshape(sites, members, -1)
                x, field = x.astype(jnp.float32), tile.bias
                if size < len(order):
                    field = field + times(outside, states).reshape(x.shape)
                # All that does not depend on the tile's own units is done at once.
                bits = random.bits_of(key, setting.chains, tile.units)
                draw = kind(tile, bits, interpolate(field, tile.base, beta), x, beta)
                inside = inside.reshape(sites, members, size)

                def update(i: jax.Array, x: jax.Array) -> jax.Array:
                    row = inside[i] if members > 1 else inside[i, 0]
                    within = product(row, x.reshape(size, -1))
                    return x.at[i].set(draw(i, interpolate(within, None, beta)))

                x = lax.fori_loop(0, sites, update, x) if sites > 1 else draw(0, 0.0)
                x = x.reshape(size, -1).astype(states.dtype)
                return lax.dynamic_update_slice_in_dim(states, x, start, 0), None

            return lax.scan(sweep_tile, states, arrays)[0]

        return sweep_part

    firsts = np.cumsum([0, *(table.size for _, table in parts)]).tolist()
    sweepers = [
        sweeper(kind, x.shape, first) for (kind, x), first in zip(parts, firsts, strict=False)
    ]

    def sweep(
        key: random.Words, states: jax.Array, beta: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        for sweep_part in sweepers:
            states = sweep_part(key, states, beta)
        field = times(prepared, states) / 2 + whole.bias
        gaps = own_gap(states, field, whole.base, whole.narrowing)
        return states, gaps.sum(0)

    return Kernel(pack, unpack, sweep)
