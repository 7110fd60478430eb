"""A sparse graph, coloured and cut into tiles of nodes that can be drawn together."""

from typing import NamedTuple

import numpy as np

from boltz.core.space import Constant

_TILE_ENTRIES = 2**12  # nodes × neighbours in a tile, so that its fields stay in cache
_MAX_PADDING = 1.25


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
