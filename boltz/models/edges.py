"""Checking a graph's edges, and the numbers that go with its edges and nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError


def checked_edges(
    edges: Any, num_nodes: int, name: Callable[[int], str] = "edges[{}]".format
) -> np.ndarray:
    """Returns int32 [edges, 2]. `name(e)` says where an edge came from."""
    edges = checks.sequence("edges", edges)
    edges = edges.reshape(0, 2) if not edges.size else edges
    if edges.ndim != 2 or edges.shape[1] != 2:
        raise InputError(
            f"edges has the shape {list(edges.shape)}, but must be [edges, 2]: a pair of nodes in "
            "each row."
        )
    valid = (edges >= 0) & (edges < num_nodes) & (edges == np.floor(edges))
    for e in np.flatnonzero(~valid.all(1))[:1]:
        raise InputError(
            f"{name(e)} is {edges[e].tolist()}, which is out of range: the {num_nodes} nodes, "
            f"visible and hidden, are the whole numbers from 0 to {num_nodes - 1}."
        )
    edges = edges.astype(np.int32, order="C")
    for e in np.flatnonzero(edges[:, 0] == edges[:, 1])[:1]:
        raise InputError(
            f"{name(e)} is a self-loop: it joins node {edges[e, 0]} to itself. Remove it. For a "
            "binary node, add its weight to the bias."
        )
    pairs = edges.min(1).astype(np.int64) * num_nodes + edges.max(1)
    order = np.argsort(pairs, kind="stable")
    for i in np.flatnonzero(np.diff(pairs[order]) == 0)[:1]:
        raise InputError(
            f"{name(order[i])} and {name(order[i + 1])} both join the nodes "
            f"{edges[order[i]].tolist()}, so that edge is given twice. Give each once, in either "
            "direction."
        )
    edges.flags.writeable = False
    return edges


def for_each(name: str, value: Any, count: int) -> np.ndarray:
    """`count` numbers, of which one may stand for all."""
    array = checks.numeric(name, value)
    return checks.parameter(name, np.full(count, array) if array.ndim == 0 else array, (count,))
