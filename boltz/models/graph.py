"""A Boltzmann machine on any graph: an Ising model, perhaps with hidden nodes."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self, Unpack

import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.columns import Columns, Roles, Units
from boltz.core.errors import InputError
from boltz.core.graph import Graph
from boltz.core.labels import Labels
from boltz.core.protocols import Parameters
from boltz.core.structures import Sparse
from boltz.models import networkx_graphs, written
from boltz.models.edges import checked_edges, for_each
from boltz.models.pairwise import Pairwise, small_weights


class GraphMachine(Pairwise):
    """G(x) = Σₑ wₑ xᵢ xⱼ + bᵀx, over the edges e = (i, j). The first nodes are the visible ones.

    Attributes:
        weights: [edges].
        bias: [nodes].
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
        self.graph = Graph(checked_edges(edges, self.columns.size), self.columns.size)
        self.hidden_coupled = bool((self.edges >= self.num_visible).all(1).any())
        named = None if labels is None else Labels(labels, self.columns.size)
        self._labels = None if named is None or named.are_numbers() else named
        self.offset = 0.0
        self.weights = nnx.Param(small_weights(rngs, len(self.edges)))
        self.bias = nnx.Param(jnp.zeros(self.columns.size, jnp.float32))

    @property
    def edges(self) -> np.ndarray:
        return self.graph.wiring.ends

    @property
    def labels(self) -> tuple[Hashable, ...]:
        """What each node is called, in the order of a state. By default, its number."""
        return tuple(range(self.columns.size)) if self._labels is None else self._labels.values

    def structure(self) -> Sparse:
        arrays = (self.weights[...], self.bias[...], self.graph.wiring)
        return Sparse(*arrays, self.columns.space, self.hidden_coupled)

    def _parameters_of(self, structure: Sparse) -> Parameters:
        return {"weights": structure.weights, "bias": structure.bias}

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
            hidden_units: By default spin beside spins, and else binary.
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
        model.weights = nnx.Param(jnp.asarray(for_each("weights", weights, len(model.edges))))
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

        The nodes are numbered row by row, and `model.edges` gives the order of `weights`. An axis
        shorter than three does not wrap round, since that would repeat an edge.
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
            bias=for_each("bias", bias, nodes.size),
            units=units,
            **roles,
        )

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        *,
        visible: Iterable[Hashable] | None = None,
        weights: Any = networkx_graphs.WEIGHT,
        bias: Any = networkx_graphs.BIAS,
        units: Units | None = None,
        hidden_units: str | None = None,
        rngs: nnx.Rngs | None = None,
        **roles: Unpack[Roles],
    ) -> Self:
        """The machine on a networkx graph. A positive weight makes two nodes agree.

        Args:
            graph: Undirected, with no self-loops. Its nodes become `labels`.
            visible: The nodes that are the data's columns, in that order. The hidden ones follow
                in the graph's order. By default, all whose attribute "visible" is not False.
            weights: The name of an edge attribute, a mapping from pairs, one number for each of
                `graph.edges`, or one for all. With None, or if no edge has a "weight", they are
                small and random, ready to train.
            bias: Likewise, for `graph.nodes`. A node that has none gets 0.
            units: As in `from_edges`. By default the nodes' attribute "units", or else "spin".
            rngs: For random weights. By default `nnx.Rngs(0)`.
        """
        found = networkx_graphs.read(graph, visible, weights, bias, units, hidden_units)
        if found["weights"] is None:
            rngs = nnx.Rngs(0) if rngs is None else rngs
            found["weights"] = small_weights(rngs, len(found["edges"]))
        return cls.from_edges(**found, **roles)

    def to_networkx(self) -> Any:
        """A graph whose edges have a "weight", and its nodes "bias", "visible" and "units"."""
        written.require_family_form(self, "its graph")
        return networkx_graphs.write(self)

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
