"""The sequential sweep of two-valued units, in one kernel launch.

Each block of chains goes through the tiles in order. A product gives a tile's field from every unit
but the earlier ones of that tile; those add theirs as they are drawn. The arithmetic is here, and
`memory` brings it its operands.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl

from boltz.core import independent
from boltz.core.structures import Dense
from boltz.kernels import random
from boltz.kernels.gpu import memory, split
from boltz.kernels.gpu.memory import BLOCK, TILE, Memory, Operands
from boltz.kernels.kernel import Kernel, Setting, interpolate, own_gap


def kernel(structure: Dense, setting: Setting, interpret: bool) -> Kernel:
    """The layout is [chains, units] in bfloat16, padded to whole blocks and tiles."""
    num_chains, n = len(setting.chains), structure.space.size
    more_chains, more_units = -num_chains % BLOCK, -n % TILE
    num_tiles = (n + more_units) // TILE

    def pack(array: jax.Array) -> jax.Array:
        return jnp.pad(array, ((0, more_chains), (0, more_units)))

    def per_unit(array: Any) -> jax.Array:
        """What all chains share stays one row."""
        array = jnp.asarray(array, jnp.float32)
        return jnp.pad(array.ravel(), (0, more_units)) if array.size == n else pack(array)

    def per_chain(array: jax.Array) -> jax.Array:
        return jnp.pad(jnp.broadcast_to(array, num_chains), (0, more_chains))

    weights = jnp.pad(structure.weights, (0, more_units))
    whole, numbers = split.Factor.of(weights), jnp.arange(num_tiles)
    tiles = weights.reshape(num_tiles, TILE, num_tiles, TILE).transpose(2, 0, 1, 3)  # to, from
    own = tiles[numbers, numbers]
    parts = jnp.concatenate(split.parts_of(tiles.at[numbers, numbers].set(jnp.tril(own))), 2)
    off, bias, base = jax.tree.map(per_unit, (structure.space.off, structure.bias, setting.base))
    clamp = None if setting.clamp is None else pack(setting.clamp).astype(jnp.bfloat16)
    fixed = (parts, jnp.triu(own, 1), per_chain(setting.chains), off, bias, base, clamp)
    body = functools.partial(_sweep_block, num_tiles=num_tiles, num_sites=min(n, TILE))

    def sweep(
        key: random.Words, states: jax.Array, beta: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        beta = None if beta is None else per_chain(jnp.asarray(beta, jnp.float32))
        # Draws have no derivative, and Pallas would fail in looking for one.
        operands = lax.stop_gradient(Operands(states, jnp.stack(key), beta, *fixed))
        with jax.enable_x64(False):  # the kernel's indices have 32 bits
            states = memory.launch(body, operands, interpret)
        # Outside the kernel, where the compiler can drop it. The padding has no field.
        gaps = own_gap(states, whole.of_rows(states) / 2 + bias, base, None)
        return states, gaps.sum(1)[:num_chains]

    return Kernel(pack, lambda states: states[:num_chains, :n], sweep)


def _sweep_block(refs: Operands, block: Memory, *, num_tiles: int, num_sites: int) -> None:
    """Every array is [BLOCK, TILE]: chains down, units across."""
    key = refs.key[0], refs.key[1]

    @pl.loop(0, num_tiles)
    def _(tile: jax.Array) -> None:
        def read(ref: Any) -> Any:
            return None if ref is None else block.of_units(ref, tile)

        field = block.field(tile) + read(refs.bias)
        beta = None if refs.beta is None else block.of_chains(refs.beta)
        field, off, place = (
            interpolate(field, read(refs.base), beta),
            read(refs.off),
            block.places(),
        )
        bits = random.bits_of(key, block.of_chains(refs.chains), tile * TILE + place)
        # A unit is on where its margin is positive.
        margin = field - random.logistic(bits) / independent.logit(1, off)
        if refs.clamp is not None:
            held, x = (read(ref).astype(jnp.float32) for ref in (refs.clamp, refs.states))
            margin = jnp.where(held > 0, (x - 0.5) * jnp.inf, margin)

        def drawn(margin: jax.Array) -> jax.Array:
            return jnp.where(margin > 0, jnp.float32(1), off)

        def update(site: jax.Array, margin: jax.Array) -> jax.Array:
            # Registers cannot be indexed, so a masked sum picks the site's column.
            value = jnp.where(place == site, drawn(margin), jnp.float32(0)).sum(1)
            # The row is zero up to this site, so the margins of drawn units stay as they were.
            return margin + interpolate(block.across(value), None, beta) * block.onward(tile, site)

        margin = lax.fori_loop(0, num_sites - 1, update, margin)
        block.write(tile, drawn(margin).astype(jnp.bfloat16))
