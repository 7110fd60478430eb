"""Sums over a graph's edges, a chunk at a time, so that no array has the size states × edges."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_EDGES_PER_NODE = 4  # in a chunk


def goodness(ends: Any, weights: Any, states: Any) -> Any:
    """Σₑ wₑ xᵢ xⱼ: [..., nodes] -> [...]."""
    if isinstance(states, np.ndarray) and isinstance(weights, np.ndarray):
        return (states * fields(ends, weights, states)).sum(-1) / 2
    x = jnp.moveaxis(states, -1, 0)

    @jax.checkpoint  # or the gradient would keep every chunk's products
    def part(chunk: tuple[jax.Array, jax.Array]) -> jax.Array:
        (i, j), w = chunk[0].T, chunk[1]
        return jnp.tensordot(w, x[i] * x[j], 1, precision="highest")

    return lax.map(part, _chunks(ends, weights, len(x))).sum(0)


def fields(ends: Any, weights: Any, states: Any) -> Any:
    """Wx: [..., nodes] -> [..., nodes]."""
    if isinstance(states, np.ndarray) and isinstance(weights, np.ndarray):
        from scipy import sparse  # slow to import, and only graphs need it

        half = sparse.coo_array((weights, tuple(ends.T)), (states.shape[-1],) * 2)
        flat = states.reshape(-1, states.shape[-1]).T
        return (half @ flat + half.T @ flat).T.reshape(states.shape)
    x = jnp.moveaxis(states, -1, 0)

    def add(total: jax.Array, chunk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        pairs, w = chunk
        return total.at[pairs].add(w.reshape(-1, *[1] * x.ndim) * x[pairs[:, ::-1]]), None

    total, _ = lax.scan(add, jnp.zeros(x.shape, jnp.float32), _chunks(ends, weights, len(x)))
    return jnp.moveaxis(total, 0, -1)


def _chunks(ends: Any, weights: Any, num_nodes: int) -> tuple[jax.Array, jax.Array]:
    """[chunks, edges, 2] and [chunks, edges], filled out with edges of no weight."""
    count = max(1, -(-len(ends) // (_EDGES_PER_NODE * num_nodes)))
    size = max(1, -(-len(ends) // count))
    padding = (0, count * size - len(ends))
    ends, weights = jnp.pad(ends, (padding, (0, 0))), jnp.pad(weights, padding)
    return ends.reshape(count, size, 2), weights.reshape(count, size)
