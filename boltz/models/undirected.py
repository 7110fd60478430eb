"""Any Flax module as the goodness."""

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.attached import bare
from boltz.core.coding import Coding
from boltz.core.columns import Columns, Roles, Units
from boltz.core.errors import InputError
from boltz.core.structures import Network
from boltz.models import written
from boltz.models.base import Machine, Source, Tabular
from boltz.models.nets import NETS


@dataclasses.dataclass(frozen=True)
class _Call:
    """The network as a pure function. Two are equal if they can share compiled code."""

    graph: Any
    shape: tuple[int, ...]

    def __call__(self, parameters: Any, rest: Any, states: jax.Array) -> jax.Array:
        return _applied(nnx.merge(self.graph, parameters, rest, copy=True), states, self.shape)


def _applied(net: Any, units: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """[..., units] -> [...], by a network that takes [batch, *shape]."""
    batch = units.reshape(-1, *shape)
    return written.one_for_each(net(batch), batch).reshape(units.shape[:-1])


class Undirected(Machine, family="undirected"):
    """p(x) ∝ exp net(x), over discrete units that are all visible.

    Args:
        net: Any NNX module: float32 [batch, *shape] -> [batch]. Categorical units get a last
            one-hot axis. Beside columns of another type, they instead take up an entry for each
            of their states in [batch, units]. Levels and bins are categories, but
            two of them are one bit. The model holds a copy, with dropout off and batch
            statistics frozen.
        shape: Of one state. Rows stay flat everywhere else.
        units: The type of the columns, or a list with that of each.
        blocks: Sets of columns, each a list of flat indices or a mask, such that G is affine in any
            one set while the rest stand still. Each is then drawn at once, from the gradient.
    """

    def __init__(
        self,
        net: Any,
        shape: Sequence[int] | int,
        units: Units = "binary",
        blocks: Iterable[Any] | None = None,
        **roles: Unpack[Roles],
    ) -> None:
        if not isinstance(net, nnx.Module) or not callable(net):
            raise InputError(
                f"net is {net!r}, but must be an instance of a flax.nnx.Module with a __call__."
            )
        self.shape = checks.sizes("shape", shape)
        self.columns = Columns.of(math.prod(self.shape), 0, units, None, **roles)
        if self.columns.real.any():
            raise InputError(
                "A network of Gaussian units cannot be shown to be normalisable. Use discrete "
                "units, or a Gaussian RBM, DBM or BoltzmannMachine."
            )
        self.blocks = () if blocks is None else checks.disjoint("blocks", blocks, self.num_visible)
        self.net: Any = bare(net)
        for _, part in nnx.iter_modules(net):  # it has seen what a fitted model within it has
            if isinstance(part, Tabular) and part.origin:
                self._attach(origin=json.dumps(part.origin | {"score": None, "chosen": None}))
        self.net.eval()
        nnx.update(self.net, written.stored(self.net))
        self.flops = 0.0
        self.flops = written.examine(self.family_structure())
        self._check_net()
        # Weights of zero would hide a fault.
        written.check_alone(written.nearby(self.family_structure()))

    def goodness(self, states: Any) -> jax.Array:
        net = nnx.clone(self.net)  # so that whatever a call changes in it is forgotten
        with jax.default_matmul_precision("highest"):
            return _applied(net, self.as_units(states), self._input_shape())

    def _input_shape(self) -> tuple[int, ...]:
        columns = self.columns
        if not isinstance(columns.units, tuple) and columns.widths[0] > 1:
            return (*self.shape, int(columns.widths[0]))
        return (len(columns.owner),) if len(columns.owner) > columns.size else self.shape

    def structure(self) -> Network:
        columns, (graph, variables) = self.columns, written.split(self.net)
        blocks = (np.flatnonzero(np.isin(columns.owner, block)) for block in self.blocks)
        return Network(
            variables,
            _Call(graph, self._input_shape()),
            columns.space,
            tuple(tuple(block.tolist()) for block in blocks),
            self.flops,
        )

    def check(self) -> None:
        super().check()
        self._check_net()

    def _check_net(self) -> None:
        for number, block in enumerate(map(set, self.blocks)):
            for group in self.groups:
                if 0 < len(block & set(group)) < len(group):
                    raise InputError(
                        f"blocks[{number}] holds part of the group {list(group)}. Give all or none."
                    )
        written.check(self.family_structure())

    def check_as_it_learns(self, rows: np.ndarray, *, everywhere: bool) -> None:
        written.check_finite(self.structure(), rows)
        if everywhere:
            written.check_blocks(written.nearby(self.structure()), " once its parameters move")

    def _shipped(self) -> str | None:
        return next((name for name, kind in NETS.items() if type(self.net) is kind), None)

    def _has_first_weights(self) -> bool | None:
        return not np.any(self.net.readout[...]) if self._shipped() else None

    def is_unstarted(self) -> bool:
        return bool(self._shipped()) and not self.net.bias[...].any()

    def start(self, _: Coding, fields: np.ndarray) -> None:
        self.net.bias[...] = jnp.asarray(fields)

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of the constructor, with the network's arrays by name in place of it."""
        blocks = {"blocks": [list(block) for block in self.blocks]} if self.blocks else {}
        arrays = {name: np.array(array) for name, array in written.named_arrays(self.net).items()}
        options = {"shape": list(self.shape), "units": self.units, **blocks, **self.columns.roles()}
        return {"net": arrays, **options}

    def particulars(self) -> dict[str, Any]:
        layers = {"layers": [x.out_features for x in self.net.layers]} if self._shipped() else {}
        return {"net": written.layout(self.net, self.shape, self.blocks), **layers}

    def to_file(self) -> tuple[dict[str, Any], dict[str, Any]]:
        net = {"class": type(self.net).__name__}
        if name := self._shipped():
            net |= {"shipped": name, "arguments": self.net.arguments()}
        return self.to_arrays(), {"net": net}

    @classmethod
    def from_file(cls, arguments: dict[str, Any], source: Source) -> Self:
        path, stored, arrays = source.path, source.header["net"], arguments.pop("net", {})
        if "shipped" in stored:
            net = NETS[stored["shipped"]](**stored["arguments"], rngs=nnx.Rngs(0))
        elif source.code_for is None:
            raise InputError(
                f"{path} holds the arrays of a network of your own, {stored['class']!r}, but a "
                "file holds no code. Pass the module as boltz.load(path, net=...), or give a "
                "command the --config that trained it."
            )
        elif not isinstance(net := source.code_for(math.prod(arguments["shape"])), nnx.Module):
            raise InputError(f"net is {net!r}, but must be an instance of a flax.nnx.Module.")
        net = net.net if isinstance(net, Undirected) else net
        return cls(written.filled(net, arrays, path, stored["class"]), **arguments)
