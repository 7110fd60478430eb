"""A Boltzmann machine on any graph: an Ising model, perhaps with hidden nodes."""

import math
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.columns import Columns, Roles, Units
from boltz.core.errors import InputError, need
from boltz.core.graph import Graph, edge_goodness
from boltz.core.labels import Labels, visible_first
from boltz.core.protocols import Parameters
from boltz.core.structures import Sparse
from boltz.models import Config, links, written
from boltz.models.base import Source, dot
from boltz.models.pairwise import Pairwise, small_weights

WEIGHT, BIAS = "weight", "bias"  # the attributes that are read unless others are named


class GraphMachine(Pairwise, family="graph"):
    """A Boltzmann machine on any graph: an Ising model, perhaps with hidden nodes.

        G(x) = Σₑ wₑ xᵢ xⱼ + bᵀx,    over the edges e = (i, j)

    A positive weight makes two nodes agree. The graph is coloured when it is built, and a sweep
    draws nodes of one colour together. Memory grows with the nodes and edges, whatever the largest
    degree is. See also `lattice`, `from_edges` and `from_networkx`.

    Args:
        num_visible: How many of the first nodes are the data's columns.
        num_hidden: How many hidden nodes follow them.
        edges: Pairs of nodes, counted from 0, each pair once: [edges, 2].
        units: "spin" or "binary", or a list with the type of each visible node.
        hidden_units: "binary" or "spin". By default spins only if all the columns are.
        labels: What each node is called: any distinct hashable values. A model file holds only
            numbers, strings and bytes, and tuples and frozensets of those.
        rngs: For the first weights.
        **roles: Any `label` column, and `inputs` that are always given, by number. See `Roles`.

    Attributes:
        weights: w, in the order of `edges`: [edges].
        bias: b: [nodes].
        offset: The constant of the energy offset − G, which only `to_bqm` reads.
    """

    def __init__(
        self,
        num_visible: int,
        num_hidden: int = 0,
        *,
        edges: Any,
        units: Units = "spin",
        hidden_units: str | None = None,
        labels: Iterable[Hashable] | None = None,
        rngs: nnx.Rngs,
        **roles: Unpack[Roles],
    ) -> None:
        num_hidden = checks.whole("num_hidden", num_hidden, 0)
        super().__init__(Columns.of(num_visible, num_hidden, units, hidden_units, **roles))
        if not self.columns.space.two_valued.all():
            raise InputError(
                "An edge has one weight, so a graph's units are binary or spin, and in no group. "
                "For other units, use a BoltzmannMachine, an RBM or a Potts model."
            )
        # The graph is no leaf of the module, so that jax.grad sees only parameters.
        self.graph = Graph(links.checked("edges", edges, self.columns.size), self.columns.size)
        self.hidden_coupled = bool((self.edges >= self.num_visible).all(1).any())
        named = None if labels is None else Labels(labels, self.columns.size)
        self._labels = None if named is None or named.are_numbers() else named
        self.offset = 0.0
        self.weights = nnx.Param(small_weights(rngs, len(self.edges)))
        self.bias = nnx.Param(jnp.zeros(self.columns.size, jnp.float32))

    @property
    def edges(self) -> np.ndarray:
        """The two nodes of each: [edges, 2]."""
        return self.graph.wiring.ends

    @property
    def labels(self) -> tuple[Hashable, ...]:
        """What each node is called, in the order of a state. By default, its number."""
        return tuple(range(self.columns.size)) if self._labels is None else self._labels.values

    def goodness(self, states: Any) -> jax.Array:
        x = self.as_units(states)
        return edge_goodness(self.edges, self.weights[...], x) + dot(self.bias[...], x)

    def structure(self) -> Sparse:
        arrays = (self.weights[...], self.bias[...], self.graph.wiring)
        return Sparse(*arrays, self.columns.space, self.hidden_coupled)

    def _parameters_of(self, structure: Sparse) -> Parameters:
        return {"weights": structure.weights, "bias": structure.bias}

    def particulars(self) -> dict[str, Any]:
        return {"graph": self.graph.digest}

    @classmethod
    def from_file(cls, arguments: dict[str, Any], source: Source) -> Self:
        return cls.from_edges(**arguments)

    @classmethod
    def from_edges(
        cls,
        *,
        edges: Any,
        weights: Any,
        bias: Any,
        num_visible: int | None = None,
        units: Units = "spin",
        hidden_units: str | None = None,
        labels: Iterable[Hashable] | None = None,
        offset: float = 0.0,
        **roles: Unpack[Roles],
    ) -> Self:
        """The machine with these parameters.

        Args:
            edges: Pairs of nodes, counted from 0, each pair once: [edges, 2].
            weights: One for each edge, or one for all.
            bias: One for each node: [nodes].
            num_visible: How many of the first nodes are visible. By default all are.
            units: "spin" or "binary", or a list with the type of each visible node.
            hidden_units: By default spins only if all the visible nodes are.
            labels: What each node is called: any distinct hashable values.
            offset: A constant in the energy, which changes no probability.
        """
        bias = checks.parameter("bias", bias, (None,))
        visible = checks.whole("num_visible", len(bias) if num_visible is None else num_visible, 1)
        if visible > len(bias):
            raise InputError(f"num_visible is {visible}, but bias has only {len(bias)} nodes.")
        model = cls._outline(
            visible,
            len(bias) - visible,
            edges=edges,
            units=units,
            hidden_units=hidden_units,
            labels=labels,
            **roles,
        )
        checks.parameter("offset", offset, ())
        model.offset = float(offset)
        model.weights = nnx.Param(jnp.asarray(_for_each("weights", weights, len(model.edges))))
        model.bias = nnx.Param(jnp.asarray(bias))
        return model

    @classmethod
    def lattice(
        cls,
        shape: Sequence[int],
        *,
        weights: Any = 0.0,
        bias: Any = 0.0,
        periodic: bool = True,
        units: Units = "spin",
        **roles: Unpack[Roles],
    ) -> Self:
        """A grid of any dimension, each node joined to its nearest neighbours.

        Args:
            shape: The nodes along each axis. They are numbered row by row.
            weights: One for all the edges, or one for each in the order of `model.edges`.
            bias: One for all the nodes, or one for each.
            periodic: Whether the axes wrap round. One shorter than three never does, since that
                would repeat an edge.
            units: "spin" or "binary".
            **roles: Any `label` and `inputs`.
        """
        shape = checks.sizes("shape", shape)
        checks.memory(f"A lattice of {shape}", 400 * math.prod(shape), "Use a smaller one.")
        nodes, edges = np.arange(math.prod(shape)).reshape(shape), []
        for axis, length in enumerate(shape):
            pairs = np.stack([nodes, np.roll(nodes, -1, axis)], -1)
            count = length if periodic and length > 2 else length - 1
            edges.append(pairs.take(range(count), axis).reshape(-1, 2))
        bias = np.ravel(bias) if np.shape(bias) == shape else bias
        return cls.from_edges(
            edges=np.concatenate(edges),
            weights=weights,
            bias=_for_each("bias", bias, nodes.size),
            units=units,
            **roles,
        )

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        *,
        visible: Iterable[Hashable] | None = None,
        weights: Any = WEIGHT,
        bias: Any = BIAS,
        units: Units | None = None,
        hidden_units: str | None = None,
        rngs: nnx.Rngs | None = None,
        **roles: Unpack[Roles],
    ) -> Self:
        """The machine on a networkx graph. A positive weight makes two nodes agree.

        Args:
            graph: Undirected, with no self-loops or parallel edges. Its nodes become `labels`.
            visible: The nodes that are the data's columns, in that order; a set takes the graph's.
                The hidden ones follow in the graph's order. By default, all whose attribute
                "visible" is not False.
            weights: The name of an edge attribute, a mapping from pairs, one number for each of
                `graph.edges`, or one for all. With None, or if no edge has a "weight", they are
                small and random, ready to train. Pass None for a graph whose "weight" is no
                coupling, such as networkx's karate club.
            bias: Likewise, for `graph.nodes`. A node that has none gets 0.
            units: As in `from_edges`. By default the nodes' attribute "units", or else "spin".
            hidden_units: Likewise, for the hidden nodes, which are of one type.
            rngs: For random weights. By default `nnx.Rngs(0)`.
            **roles: Any `label` and `inputs`, which count columns as in any model.
        """
        found = _from_networkx(graph, visible, weights, bias, units, hidden_units)
        if found["weights"] is None:
            rngs = nnx.Rngs(0) if rngs is None else rngs
            found["weights"] = small_weights(rngs, len(found["edges"]))
        return cls.from_edges(**found, **roles)

    def to_networkx(self) -> Any:
        """A graph whose edges have a "weight", and its nodes "bias", "visible" and "units"."""
        written.require_family_form(self, "its graph")
        return _to_networkx(self)

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of `from_edges`."""
        return {
            "edges": self.edges.copy(),
            "weights": np.array(self.weights[...]),
            "bias": np.array(self.bias[...]),
            "num_visible": self.num_visible,
            **self._options(),
            **({} if self._labels is None else {"labels": self._labels.to_json()}),
            **({"offset": self.offset} if self.offset else {}),
        }


@GraphMachine.recipe("num_hidden", "hidden_units", "edges", "shape", "periodic", grouped=False)
def _recipe(n: int, config: Config, *, rngs: nnx.Rngs, **options: Any) -> GraphMachine:
    if "edges" not in config:
        if config.get("num_hidden") or options.pop("hidden_units", None) is not None:
            raise InputError("A lattice has no hidden nodes. Give a graph with model.edges.")
        shape = config.shape("or give model.edges")
        return GraphMachine.lattice(shape, periodic=config.get("periodic", True), **options)
    for name in filter(config.__contains__, ("shape", "periodic")):
        raise InputError(f"model.{name} describes a lattice, but model.edges is set. Give one.")
    edges, num_hidden = config.get("edges"), config.get("num_hidden", 0)
    if isinstance(edges, str | os.PathLike):
        edges = links.read("edges", config, n + num_hidden)
    return GraphMachine(n, num_hidden, edges=edges, rngs=rngs, **options)


def _for_each(name: str, value: Any, count: int) -> np.ndarray:
    """`count` numbers, of which one may stand for all."""
    array = checks.numeric(name, value)
    return checks.parameter(name, np.full(count, array) if array.ndim == 0 else array, (count,))


def _from_networkx(
    graph: Any, visible: Any, weights: Any, bias: Any, units: Any, hidden_units: str | None
) -> dict[str, Any]:
    """The arguments of `from_edges`, in which `weights` is None if the graph gives none."""
    _check_networkx(graph, reads_bias=isinstance(bias, str))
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


def _to_networkx(model: Any) -> Any:
    graph, labels = need("networkx", "to_networkx").Graph(), model.labels
    for i, bias in enumerate(np.asarray(model.bias[...]).tolist()):
        kind = model.columns.type_of(i)
        graph.add_node(labels[i], bias=bias, visible=i < model.num_visible, units=kind)
    weights = np.asarray(model.weights[...]).tolist()
    for (i, j), weight in zip(model.edges.tolist(), weights, strict=True):
        graph.add_edge(labels[i], labels[j], weight=weight)
    return graph


def _check_networkx(graph: Any, *, reads_bias: bool) -> None:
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
        found = dict(zip(view, _for_each(name, given, len(view)), strict=True))
    for item, value in found.items():
        number = np.asarray(value)
        if number.ndim or number.dtype.kind not in "biuf" or not np.isfinite(number):
            raise InputError(
                f"The {usual} of the {kind} {item!r} is {value!r}, but must be a finite number."
            )
    return found
