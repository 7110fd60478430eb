"""A sparse graph, coloured and cut into tiles of nodes that can be drawn together.

Sums over its edges go a chunk at a time, so that no array has the size states × edges.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core.space import Constant

_TILE_ENTRIES = 2**12  # nodes × neighbours in a tile, so that its fields stay in cache
_MAX_PADDING = 1.25

_EDGES_PER_NODE = 4  # in a chunk


class Tiles(NamedTuple):
    """Nodes of about one degree. No two in a tile share an edge.

    A node's *place* is its position when all the tiles' nodes are laid end to end.
    """

    nodes: np.ndarray  # [tiles, nodes], filled out with the number of nodes
    neighbours: np.ndarray  # [tiles, nodes, degree]: their places
    edges: np.ndarray  # [tiles, nodes, degree], filled out with the number of edges


class Wiring(NamedTuple):
    ends: np.ndarray  # [edges, 2]
    colours: np.ndarray  # [nodes]
    places: np.ndarray  # [nodes]
    tiles: tuple[Tiles, ...]


class Graph(Constant):
    """Each band of degrees has tables of its own, so a hub does not widen those of other nodes."""

    def __init__(self, ends: np.ndarray, num_nodes: int) -> None:
        """`ends` is int32 [edges, 2], with no loops and no repeats."""
        super().__init__(ends, num_nodes)
        order = np.argsort(ends.ravel(), kind="stable").astype(np.int32)
        degrees = np.bincount(ends.ravel(), minlength=num_nodes)
        starts = np.append(0, degrees.cumsum())
        # One more entry, with no edge, for the tables' padding to point at.
        others = np.append(ends.ravel()[order ^ 1], np.int32(0))
        edges = np.append(order // 2, np.int32(len(ends)))
        colours = _colour(starts, others, degrees)

        bands = np.ceil(np.log2(np.maximum(degrees, 2))).astype(int)
        tables = [_cut(np.flatnonzero(bands == b), colours, degrees) for b in np.unique(bands)]
        laid = np.concatenate([table.ravel() for table in tables])
        places = np.zeros(num_nodes + 1, np.int32)
        places[laid] = np.arange(len(laid))
        degrees, tiles = np.append(degrees, 0), []
        for nodes in tables:
            slots = np.arange(max(1, degrees[nodes].max()))
            entries = np.where(slots < degrees[nodes, None], starts[nodes, None] + slots, -1)
            tiles.append(Tiles(nodes, places[others[entries]], edges[entries]))
        self.wiring = Wiring(ends, colours, places[:-1], tuple(tiles))


def _colour(starts: np.ndarray, others: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Greedy, from the largest degree down (Welsh and Powell 1967)."""
    colours, bounds, neighbours = [-1] * len(degrees), starts.data, others.data
    for node in np.argsort(-degrees, kind="stable").data:
        taken = {colours[other] for other in neighbours[bounds[node] : bounds[node + 1]]}
        colour = 0
        while colour in taken:
            colour += 1
        colours[node] = colour
    return np.array(colours, np.int32)


def _cut(nodes: np.ndarray, colours: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Deals `nodes` into tiles of one size and one colour each: [tiles, size]."""
    nodes = nodes[np.argsort(colours[nodes], kind="stable")]
    counts = np.unique(colours[nodes], return_counts=True)[1]
    most = max(1, _TILE_ENTRIES // max(1, degrees[nodes].max()))
    size = -(-counts.max() // -(-counts.max() // most))
    while (-(-counts // size) * size).sum() > _MAX_PADDING * len(nodes) + 8:
        size = -(-size // 2)
    padded = [
        np.pad(part, (0, -len(part) % size), constant_values=len(colours))
        for part in np.split(nodes, counts.cumsum()[:-1])
    ]
    return np.concatenate(padded).reshape(-1, size).astype(np.int32)


def edge_goodness(ends: Any, weights: Any, states: Any) -> Any:
    """Σₑ wₑ xᵢ xⱼ: [..., nodes] -> [...]."""
    if isinstance(states, np.ndarray) and isinstance(weights, np.ndarray):
        return (states * edge_fields(ends, weights, states)).sum(-1) / 2
    x = jnp.moveaxis(states, -1, 0)

    @jax.checkpoint  # or the gradient would keep every chunk's products
    def part(chunk: tuple[jax.Array, jax.Array]) -> jax.Array:
        (i, j), w = chunk[0].T, chunk[1]
        return jnp.tensordot(w, x[i] * x[j], 1, precision="highest")

    return lax.map(part, _chunks(ends, weights, len(x))).sum(0)


def edge_fields(ends: Any, weights: Any, states: Any) -> Any:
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
