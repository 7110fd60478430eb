"""The sequential sweep of a fully connected machine, a tile of sites at a time.

A site is a unit, or a one-hot group. Coupled sites must be drawn one after another. But the sites
outside a tile stand still while it is swept, so one matrix product gives their field on the whole
tile. The tile's own block of W then adds the rest: for each site in turn on a CPU, and for all of
them at once on an accelerator (see `fixed_point`). Both are exactly the site-by-site chain.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import linalg

from boltz.core import independent
from boltz.core.space import Space
from boltz.core.structures import Dense, product
from boltz.kernels import fixed_point, random, split
from boltz.kernels.kernel import Kernel, Setting, interpolate, own_gap, precision

# Smaller tiles make the product inefficient; larger ones make the serial part dominate.
_TILE = 32


class _Tile(NamedTuple):
    """Each is [sites, members, chains], with 1 in place of chains where they share it."""

    units: jax.Array
    absent: jax.Array  # the padding
    off: jax.Array
    bias: jax.Array
    clamp: jax.Array | None
    base: jax.Array | None
    narrowing: jax.Array | None


# (a site or a slice of them, the field from their own tile) -> new values: [..., members, chains]
_Draw = Callable[[Any, Any], jax.Array]


@dataclasses.dataclass(frozen=True)
class _Normal:
    """The draw of real units, which is affine in their field."""

    rest: jax.Array
    variance: jax.Array

    def __call__(self, i: Any, inside: Any) -> jax.Array:
        return self.rest[i] + self.variance[i] * inside


def _two_valued(tile: _Tile, bits: jax.Array, field: jax.Array, x: jax.Array, _: object) -> _Draw:
    threshold = random.logistic(bits) / independent.logit(1, tile.off) - field
    if tile.clamp is not None:
        threshold = jnp.where(tile.clamp, jnp.where(x > 0, -jnp.inf, jnp.inf), threshold)
    return lambda i, inside: jnp.where(inside > threshold[i], 1, tile.off[i])


def _one_hot(tile: _Tile, bits: jax.Array, field: jax.Array, x: jax.Array, _: object) -> _Draw:
    scores = independent.holding(field + random.gumbel(bits), x, tile.clamp)
    scores = jnp.where(tile.absent, -jnp.inf, scores)

    def draw(i: jax.Array, inside: jax.Array) -> jax.Array:
        drawn = random.winner(scores[i] + inside, -2)
        return drawn if tile.clamp is None else jnp.where(tile.clamp[i], x[i], drawn)

    return draw


def _real(
    tile: _Tile, bits: jax.Array, field: jax.Array, x: jax.Array, beta: jax.Array | None
) -> _Draw:
    variance = jnp.ones((len(x), 1, 1), jnp.float32) / precision(tile.narrowing, beta)
    rest = variance * field + jnp.sqrt(variance) * random.normal(bits)
    if tile.clamp is not None:
        rest, variance = jnp.where(tile.clamp, x, rest), jnp.where(tile.clamp, 0, variance)
    return _Normal(rest, variance)


def _in_turn(draw: _Draw, block: jax.Array, x: jax.Array, beta: jax.Array | None) -> jax.Array:
    """Draws the sites of a tile, x ([sites, members, chains]), which `block` couples."""
    sites, members, _ = x.shape
    if sites == 1:
        return draw(0, 0.0)[None]
    block = block.reshape(sites, members, -1)

    def update(i: jax.Array, x: jax.Array) -> jax.Array:
        within = product(block[i] if members > 1 else block[i, 0], x.reshape(sites * members, -1))
        return x.at[i].set(draw(i, interpolate(within, None, beta)))

    return lax.fori_loop(0, sites, update, x)


def _at_once(draw: _Draw, lower: Any, x: jax.Array, beta: jax.Array | None) -> jax.Array:
    """The same, where `draw` already holds the field from the old values of the later sites."""
    if isinstance(draw, _Normal):  # x = rest + slope · (lower x) is a triangular system
        slope, rest = interpolate(draw.variance, None, beta)[:, 0], draw.rest[:, 0]
        systems = -slope.T[..., None] * lower  # one for all the chains, or one for each
        sides = rest[None] if len(systems) == 1 else rest.T[..., None]
        solved = linalg.solve_triangular(systems, sides, lower=True, unit_diagonal=True)
        return solved.swapaxes(0, 1).reshape(x.shape)

    def one_pass(guess: jax.Array) -> jax.Array:
        within = _times(lower, guess.reshape(-1, x.shape[-1])).reshape(x.shape)
        return draw(slice(None), interpolate(within, None, beta)).astype(x.dtype)

    return fixed_point.solve(one_pass, x, len(x))


def _times(weights: jax.Array | split.Factor, states: jax.Array) -> jax.Array:
    return weights @ states if isinstance(weights, split.Factor) else product(weights, states)


def _parts(space: Space, tile: int = _TILE) -> list[tuple[Callable[..., _Draw], np.ndarray]]:
    """For each kind of site, its units as [tiles, sites, members], filled out with `size`."""
    kinds = [
        *((_one_hot, table) for table in space.tables),
        (_real, np.flatnonzero(space.real)[:, None]),
        (_two_valued, np.flatnonzero(space.two_valued)[:, None]),
    ]
    parts: list[tuple[Callable[..., _Draw], np.ndarray]] = []
    for kind, table in kinds:
        if len(table):
            most = _TILE if kind is _real else tile  # as each chain may have a system of its own
            num_tiles = -(-len(table) // max(1, most // table.shape[1]))
            padded = np.pad(
                table, ((0, -len(table) % num_tiles), (0, 0)), constant_values=space.size
            )
            parts.append((kind, padded.reshape(num_tiles, -1, table.shape[1])))
    return parts


def kernel(
    structure: Dense, setting: Setting, *, parallel: bool = False, matrix_units: bool = False
) -> Kernel:
    """The layout is [units, chains] in the order of the tiles, padded with uncoupled units. It is
    in bfloat16 for the `matrix_units`, which only a `parallel` sweep can use."""
    prepare: Callable = split.Factor.of if matrix_units else jnp.asarray
    dtype = jnp.bfloat16 if matrix_units else jnp.float32
    most = fixed_point.tile_size(len(setting.chains), matrix_units=matrix_units)
    n, parts = structure.space.size, _parts(structure.space, most if parallel else _TILE)
    order = np.concatenate([table.ravel() for _, table in parts])
    in_order = np.array_equal(order[:n], np.arange(n))

    def pack(array: jax.Array) -> jax.Array:
        padded = jnp.pad(jnp.atleast_2d(array).T, ((0, len(order) - n), (0, 0)))
        return padded if in_order else padded[order]

    def unpack(states: jax.Array) -> jax.Array:
        states = states[:n] if in_order else states[np.argsort(order, kind="stable")[:n]]
        return states.T.astype(jnp.float32)

    weights = pack(pack(structure.weights))
    prepared = prepare(weights)
    own = jax.tree.map(pack, (structure.space.off, structure.bias, *setting[1:]))
    whole = _Tile(jnp.asarray(order, jnp.uint32)[:, None], jnp.asarray(order == n)[:, None], *own)

    def sweeper(kind: Callable[..., _Draw], shape: tuple[int, ...], first: int) -> Callable:
        num_tiles, sites, members = shape
        size, span = sites * members, slice(first, first + num_tiles * sites * members)
        rows, numbers = weights[span].reshape(num_tiles, size, -1), jnp.arange(num_tiles)
        inside = rows[..., span].reshape(num_tiles, size, num_tiles, size)[numbers, :, numbers]
        # What is solved for: the whole tile, or in parallel each unit's earlier ones within it.
        starts, columns = (first + size * numbers)[:, None, None], jnp.arange(len(order))
        ends = starts + (jnp.arange(size)[:, None] if parallel else size)
        outside = jnp.where((starts <= columns) & (columns < ends), 0, rows)
        inside = prepare(jnp.tril(inside, -1)) if parallel else inside
        tiles = jax.tree.map(lambda array: array[span].reshape(*shape, -1), whole)
        arrays = (starts.ravel(), prepare(outside), inside, tiles)

        def sweep_part(key: random.Words, states: jax.Array, beta: jax.Array | None) -> jax.Array:
            def sweep_tile(states: jax.Array, arrays: tuple) -> tuple[jax.Array, None]:
                start, outside, inside, tile = arrays
                x = lax.dynamic_slice_in_dim(states, start, size).reshape(sites, members, -1)
                field = tile.bias
                if parallel or size < len(order):
                    field = field + _times(outside, states).reshape(x.shape)
                # All that does not depend on what is solved for is done at once.
                bits = random.bits_of(key, setting.chains, tile.units)
                draw = kind(tile, bits, interpolate(field, tile.base, beta), x, beta)
                x = (_at_once if parallel else _in_turn)(draw, inside, x, beta).reshape(size, -1)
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
        field = _times(prepared, states) / 2 + whole.bias
        gaps = own_gap(states, field, whole.base, whole.narrowing)
        return states, gaps.sum(0)

    return Kernel(lambda states: pack(states.astype(dtype)), unpack, sweep)
