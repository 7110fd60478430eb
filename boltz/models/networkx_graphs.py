"""A networkx graph as the arguments of `GraphMachine.from_edges`, and back."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.core.extras import need
from boltz.core.labels import visible_first
from boltz.models.edges import for_each

WEIGHT, BIAS = "weight", "bias"  # the attributes that are read unless others are named


def read(
    graph: Any, visible: Any, weights: Any, bias: Any, units: Any, hidden_units: str | None
) -> dict[str, Any]:
    """`weights` is None in the result if the graph gives none."""
    _check(graph, reads_bias=isinstance(bias, str))
    nodes = graph.nodes
    if visible is None:
        visible = [node for node, shown in nodes(data="visible", default=True) if shown]
    labels, count = visible_first(nodes, visible, "the graph")
    if units is None:
        units = [nodes[node].get("units", "spin") for node in labels[:count]]
        kinds = {nodes[node].get("units") for node in labels[count:]}
        if hidden_units is None and len(kinds) > 1:
            raise InputError(
                "The hidden nodes differ in their attribute 'units', but must be of one type. "
                "Choose it with hidden_units."
            )
        hidden_units = hidden_units or next(iter(kinds), None)
    place = {label: i for i, label in enumerate(labels)}
    biases = _values("bias", bias, BIAS, nodes, "node")
    return {
        "edges": [(place[u], place[v]) for u, v in graph.edges],
        "weights": _weights(graph, weights),
        "bias": [biases.get(label, 0) for label in labels],
        "num_visible": count,
        "units": units,
        "hidden_units": hidden_units,
        "labels": labels,
    }


def write(model: Any) -> Any:
    graph, labels = need("networkx", "to_networkx").Graph(), model.labels
    for i, bias in enumerate(np.asarray(model.bias[...]).tolist()):
        kind = model.columns.type_of(i)
        graph.add_node(labels[i], bias=bias, visible=i < model.num_visible, units=kind)
    weights = np.asarray(model.weights[...]).tolist()
    for (i, j), weight in zip(model.edges.tolist(), weights, strict=True):
        graph.add_edge(labels[i], labels[j], weight=weight)
    return graph


def _check(graph: Any, *, reads_bias: bool) -> None:
    networkx = need("networkx", "from_networkx")
    if not isinstance(graph, networkx.Graph):
        raise InputError(
            f"graph is a {type(graph).__name__}, but must be a networkx.Graph. "
            "networkx.Graph(edges) makes one of a list of pairs."
        )
    if graph.is_directed():
        raise InputError(
            "The graph is directed, but a coupling acts both ways. Pass graph.to_undirected()."
        )
    if graph.is_multigraph():
        raise InputError(
            "The graph is a multigraph, but two nodes have one coupling. Add up the weights of "
            "parallel edges, and pass a networkx.Graph."
        )
    for node in networkx.nodes_with_selfloops(graph):
        raise InputError(
            f"The graph has a self-loop at the node {node!r}. Remove it, with "
            "graph.remove_edges_from(networkx.selfloop_edges(graph)). For a binary node, add its "
            "weight to the bias."
        )
    if reads_bias and any("vartype" in found for found in graph.nodes.values()):
        raise InputError(
            "The graph's nodes have a 'vartype', so it is dimod's, and its biases are energies, of "
            "the opposite sign. Use boltz.interop.dimod.from_bqm, or bias=None for the bare graph."
        )


def _weights(graph: Any, given: Any) -> list[float] | None:
    if isinstance(given, Mapping):
        given = _by_edge(graph, given)
    found = _values("weights", given, WEIGHT, graph.edges, "edge")
    if not found:
        return None
    for edge in graph.edges:
        if edge not in found:  # networkx would read that as 1, and dimod as 0
            raise InputError(
                f"The edge {edge!r} has no weight, but others have. Give each edge one, or pass "
                "weights=None to start them all afresh."
            )
    return [found[edge] for edge in graph.edges]


def _by_edge(graph: Any, given: Mapping[Any, Any]) -> dict[Any, Any]:
    """With each pair in the direction that the graph lists it."""
    listed = {pair: edge for edge in graph.edges for pair in (edge, edge[::-1])}
    found = {}
    for pair, weight in given.items():
        if (edge := listed.get(pair, pair)) in found:
            raise InputError(f"weights holds the edge {edge!r} twice. Give it in one direction.")
        found[edge] = weight
    return found


def _values(name: str, given: Any, usual: str, view: Any, kind: str) -> dict[Hashable, float]:
    """The number of each node or edge in `view` that has one."""
    if given is None:
        return {}
    if isinstance(given, str):
        found = {item: known[given] for item, known in view.items() if given in known}
        if not found and len(view) and given != usual:
            raise InputError(
                f"{name} is {given!r}, but no {kind} has that attribute. Check its spelling."
            )
    elif isinstance(given, Mapping):
        found, items = dict(given), set(view)
        for item in found.keys() - items:
            raise InputError(f"{name} holds {item!r}, which is no {kind} of the graph. Remove it.")
    else:
        found = dict(zip(view, for_each(name, given, len(view)), strict=True))
    for item, value in found.items():
        number = np.asarray(value)
        if number.ndim or number.dtype.kind not in "biuf" or not np.isfinite(number):
            raise InputError(
                f"The {usual} of the {kind} {item!r} is {value!r}, but must be a finite number."
            )
    return found
