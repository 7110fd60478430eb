"""The sweep of a sparse graph: tile after tile of nodes that share no edge.

The field on node i is bᵢ + Σ wₑxⱼ over its edges e = (i, j), so a tile is drawn at once.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core import independent
from boltz.core.structures import Sparse
from boltz.kernels import random
from boltz.kernels.kernel import Kernel, Setting, interpolate, own_gap

_FEW_NEIGHBOURS = 8  # up to here, a written-out sum is faster than a contraction


class _Band(NamedTuple):
    """Tiles of one shape, or one of them. The last four are [tiles, nodes, chains or 1]."""

    start: jax.Array  # the first place of each tile
    nodes: Any
    neighbours: Any
    weights: jax.Array
    off: jax.Array
    bias: jax.Array
    clamp: jax.Array | None
    base: jax.Array | None

    def own(self, states: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(states, self.start, len(self.nodes))

    def couple(self, states: jax.Array) -> jax.Array:
        def rows(places: jax.Array) -> jax.Array:
            return states.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

        if (degree := self.weights.shape[1]) > _FEW_NEIGHBOURS:
            return jnp.einsum(
                "nd,ndc->nc", self.weights, rows(self.neighbours), precision="highest"
            )
        terms = [self.weights[:, d, None] * rows(self.neighbours[:, d]) for d in range(degree)]
        return sum(terms[1:], terms[0])


def kernel(structure: Sparse, setting: Setting) -> Kernel:
    """The layout is [places, chains], so that a neighbour's value in every chain is one row."""
    wiring = structure.wiring

    def laid(array: jax.Array, nodes: Any) -> jax.Array:
        return jnp.atleast_2d(array).T.at[nodes].get(mode="fill", fill_value=0)

    def pack(array: jax.Array) -> jax.Array:
        return laid(array, jnp.concatenate([tiles.nodes.ravel() for tiles in wiring.tiles]))

    weights, bands, first = jnp.append(structure.weights, 0), [], 0
    own = (jnp.asarray(structure.space.off), structure.bias, setting.clamp, setting.base)
    for nodes, neighbours, edges in wiring.tiles:
        starts = first + nodes.shape[1] * jnp.arange(len(nodes))
        laid_out = jax.tree.map(functools.partial(laid, nodes=nodes), own)
        bands.append(_Band(starts, nodes, neighbours, weights[edges], *laid_out))
        first += nodes.size

    def sweep(
        key: random.Words, states: jax.Array, beta: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        def sweep_tile(states: jax.Array, arrays: tuple) -> tuple[jax.Array, None]:
            tile, threshold = arrays
            field = interpolate(tile.couple(states) + tile.bias, tile.base, beta)
            drawn = jnp.where(independent.logit(field, tile.off) > threshold, 1, tile.off)
            if tile.clamp is not None:
                drawn = jnp.where(tile.clamp, tile.own(states), drawn)
            return lax.dynamic_update_slice_in_dim(states, drawn, tile.start, 0), None

        for band in bands:
            # Made for the whole band at once, the random numbers use every core.
            bits = random.bits_of(key, setting.chains, band.nodes[..., None])
            states, _ = lax.scan(sweep_tile, states, (band, random.logistic(bits)))

        def tile_gap(tile: _Band) -> jax.Array:
            field = tile.couple(states) / 2 + tile.bias
            return own_gap(tile.own(states), field, tile.base, None).sum(0)

        return states, jnp.concatenate([lax.map(tile_gap, band) for band in bands]).sum(0)

    return Kernel(pack, lambda states: states[wiring.places].T, sweep)
