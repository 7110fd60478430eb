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

from boltz.core import checks, compat, devices, text
from boltz.core.affine import is_affine
from boltz.core.attached import bare
from boltz.core.coding import Coding
from boltz.core.columns import Columns, Roles, Units
from boltz.core.corrected import Corrected, log_base
from boltz.core.errors import InputError
from boltz.core.protocols import check_model
from boltz.core.structures import Network
from boltz.models import soundness, written
from boltz.models.base import Machine, Source, Tabular, checksum
from boltz.models.nets import NETS
from boltz.models.own_directed import Directed


@dataclasses.dataclass(frozen=True)
class _Call:
    """The network as a pure function of units. Two are equal if they can share compiled code."""

    graph: Any
    shape: tuple[int, ...]
    columns: Columns

    @property
    def num_hidden(self) -> int:
        return self.columns.num_hidden

    def __call__(self, parameters: Any, rest: Any, states: jax.Array) -> jax.Array:
        visible, hidden = jnp.split(
            states.reshape(-1, states.shape[-1]), [math.prod(self.shape)], 1
        )
        return self.apart(parameters, rest, visible, hidden).reshape(states.shape[:-1])

    def apart(self, parameters: Any, rest: Any, visible: jax.Array, hidden: jax.Array) -> jax.Array:
        net = nnx.merge(self.graph, parameters, rest, copy=True)  # so a call changes nothing
        batch = visible.reshape(-1, *self.shape)
        found = net(batch, hidden) if self.num_hidden else net(batch)
        found = written.one_for_each(found, batch)
        return found + text.log_allowed(self.columns, visible) if self.columns.text else found


class _Fixed(nnx.Module):
    """A model's arrays, none of which is a parameter, so that nothing that learns can reach it."""

    def __init__(self, model: Any) -> None:
        arrays, self.tree = jax.tree.flatten(bare(model))
        self.arrays = compat.List(
            nnx.RngKey(x) if devices.is_key(x) else nnx.Variable(jnp.asarray(x)) for x in arrays
        )

    def model(self) -> Any:
        return bare(jax.tree.unflatten(self.tree, [x[...] for x in self.arrays]))


class Undirected(Machine, family="undirected"):
    """Any Flax module as the goodness.

        G(v, h) = net(v, h) + log q(v)

    The base q is a directed model, or else a standard normal distribution over each standardised
    Gaussian column, or else absent. With a directed one, the network has only to learn what that
    gets wrong, and chains and annealing start from its samples.

    The network must be finite for every state, and each state's value must depend on that state
    alone. It is tried on 61 states when it is wrapped, and `fit` refuses a BatchNorm that would
    learn. Over Gaussian columns it must grow more slowly than z²/2, as linear layers with SiLU,
    ReLU or tanh do. Those move by Hamiltonian Monte Carlo, under which features narrower than about
    a hundredth of a column's spread mix slowly. A file holds no code, so load a network of your own
    with `net=`, and a model on a base of your own with `like=`.

    Its training defaults, unless the table is small or `folds` is given, are:

    - `batch_size` and `num_chains` 64, and as many `steps` as rows, from 16,000 to 40,000.
    - `learning_rate` 0.4 / √parameters, less for spins, and at most 0.05.
    - With over 32 discrete units outside any block, 4 Langevin moves a step in place of sweeps.
    - `decoupled_decay` 3 √columns × ∜parameters / rows, at most parameters / 50,000, or 0 if
      `weight_decay` or an optimiser is given. Raise it if the validation likelihood peaks early. It
      acts on parameters with two axes or more, and on any named `readout`. Give the last layer one
      or the other, or it will grow until it undoes the decay of the rest.

    Args:
        net: Any NNX module: float32 [batch, *shape] -> [batch]. Categorical units get a last
            one-hot axis. Beside columns of another type, they instead take up an entry for each of
            their states in [batch, units]. Levels and bins are categories, but two of them are one
            bit. A Gaussian column is standardised. The model holds a copy, with dropout off.
        shape: Of one state. Rows stay flat everywhere else.
        units: The type of the columns, or a list with that of each. By default the base's, or bits.
        blocks: Sets of columns, each a list of flat indices or a mask, such that G is affine in any
            one set while the rest stand still. Each is then drawn at once, from the gradient. G
            must be so as a function of real numbers: x² is not, though it equals x on bits. The
            claim is checked on some states, and each draw has a Metropolis test too.
        num_hidden: With hidden units the call is `net(visible, hidden)`, the second being [batch,
            num_hidden]. If it is affine in them, they are summed out exactly at any width.
            Otherwise each costs an evaluation of G in a sweep, and their sum is enumerated or
            annealed.
        hidden_units: "binary" or "spin". By default spins only if all the columns are.
        base: A directed model, or a module that `Directed` takes. It is held fixed, and the model
            takes its roles and schema. Any entries can be clamped, whatever its order.
        centre: Of the Gaussian columns, which the network sees as z = (v − centre) /
            exp(log_scale).
        log_scale: Likewise. Neither is learned. By default they come from the base's samples, or
            else `fit` sets them from the data.
        **roles: Any one-hot `groups`, `label` column and `inputs` that are always given. See
            `Roles`.

    Attributes:
        net: The model's copy of the network.
        affine: Whether the network is proved to be affine in the hidden units: they are only added,
            sliced, reshaped, and multiplied by what does not depend on them.
    """

    def __init__(
        self,
        net: Any,
        shape: Sequence[int] | int,
        units: Units | None = None,
        blocks: Iterable[Any] | None = None,
        *,
        num_hidden: int = 0,
        hidden_units: str | None = None,
        base: Any = None,
        centre: Any = None,
        log_scale: Any = None,
        **roles: Unpack[Roles],
    ) -> None:
        if not isinstance(net, nnx.Module) or not callable(net):
            raise InputError(
                f"net is {net!r}, but must be an instance of a flax.nnx.Module with a __call__."
            )
        self.shape, options = checks.sizes("shape", shape), dict[str, Any](roles)
        if isinstance(base, Tabular):
            options = base.columns.roles() | {x: y for x, y in options.items() if y is not None}
            units = base.units if units is None else units
        sizes = math.prod(self.shape), checks.whole("num_hidden", num_hidden, 0)
        self.columns = Columns.of(
            *sizes, "binary" if units is None else units, hidden_units, **options
        )
        self.blocks = () if blocks is None else checks.disjoint("blocks", blocks, self.num_visible)
        self.net: Any = written.held(net)
        self._running_layers = soundness.running_layers(net)
        base = None if base is None else _as_base(base, self.columns)
        if base is not None and self.columns.real.any() and centre is None and log_scale is None:
            centre, log_scale = base.scales()
        self._set_scales(centre, log_scale, nnx.Variable)
        self.fixed = nnx.data(None if base is None else _Fixed(base))
        for part in (*(x for _, x in compat.modules(net)), base):
            if isinstance(part, Tabular) and part.origin:  # it has seen what that model has
                self._attach(origin=json.dumps(part.origin | {"score": None, "chosen": None}))
        if base is not None:
            self._attach(schema=base.schema)
        self.flops, self.affine = 0.0, False
        self.flops = soundness.examine(self.family_structure())
        self.affine = bool(num_hidden) and self._is_affine()
        self._check_net()
        # Weights of zero would hide a fault.
        soundness.check_alone(written.nearby(self.family_structure()))

    def goodness(self, states: Any) -> jax.Array:
        units, base = self.as_units(states), self._base_structure()
        return self._network().goodness(units) + log_base(base, self.coding(), units)

    @property
    def base(self) -> Any:
        """A copy of the directed model, or None."""
        return self.fixed and self.fixed.model()

    def structure(self) -> Network:
        if self.fixed is None and not self.columns.real.any():
            return self._network()
        return Corrected(**vars(self._network()), base=self._base_structure(), coding=self.coding())

    def _base_structure(self) -> Any:
        return None if self.fixed is None else self.fixed.model().structure()

    def _network(self) -> Network:
        columns, (graph, variables) = self.columns, written.split(self.net)
        blocks = [np.flatnonzero(np.isin(columns.owner, block)) for block in self.blocks]
        blocks += [np.arange(columns.space.num_visible, columns.space.size)] * self.affine
        return Network(
            variables,
            _Call(graph, self._input_shape(), columns),
            columns.space,
            tuple(tuple(block.tolist()) for block in blocks),
            self.flops,
            affine=self.affine,
        )

    def _input_shape(self) -> tuple[int, ...]:
        columns, size = self.columns, self.columns.space.num_visible
        if not isinstance(columns.units, tuple) and columns.widths[0] > 1:
            return (*self.shape, int(columns.widths[0]))
        return (size,) if size > columns.num_visible else self.shape

    def _is_affine(self) -> bool:
        network: Any = self._network()
        parts = (np.zeros((2, x), np.float32) for x in (network.space.num_visible, self.num_hidden))
        return is_affine(network.function.apart, *network.variables, *parts)

    def check(self) -> None:
        self._check_net()
        super().check()

    def _check_net(self) -> None:
        for number, block in enumerate(map(set, self.blocks)):
            for column in block & set(np.flatnonzero(self.columns.real)):
                raise InputError(
                    f"blocks[{number}] holds the Gaussian column {column}. Leave it out."
                )
            for group in self.groups:
                if 0 < len(block & set(group)) < len(group):
                    raise InputError(
                        f"blocks[{number}] holds part of the group {list(group)}. Give all or none."
                    )
        soundness.check(self.family_structure())

    def check_as_it_learns(self, rows: np.ndarray, *, everywhere: bool) -> None:
        hidden = np.ones((len(rows), self.num_hidden))
        soundness.check_finite(self.structure(), np.hstack([rows, hidden]))
        if everywhere:
            soundness.check_blocks(written.nearby(self.structure()), " once its parameters move")

    def check_batch_statistics(self) -> None:
        soundness.refuse_running_layers(self._running_layers + soundness.running_layers(self))

    def _shipped(self) -> str | None:
        return next((name for name, kind in NETS.items() if type(self.net) is kind), None)

    def _has_first_weights(self) -> bool | None:
        return not np.any(self.net.readout[...]) if self._shipped() and not self.fixed else None

    def _wants_biases(self) -> bool:
        """A base has the columns' means already."""
        return bool(self._shipped()) and not self.fixed and not self.net.bias[...].any()

    def _wants_scales(self) -> bool:
        scales = jax.tree.leaves(self.coding())
        return bool(scales) and not np.any(scales)

    def is_unstarted(self) -> bool:
        return self._wants_biases() or self._wants_scales()

    def start(self, coding: Coding, fields: np.ndarray) -> None:
        if self._wants_biases():
            self.net.bias[...] = self.net.bias[...].at[: len(fields)].set(fields)
        if self._wants_scales():
            self._set_scales(coding.centre, coding.log_scale, nnx.Variable)

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of the constructor, with the network's arrays by name in place of it."""
        arrays = {name: np.array(array) for name, array in written.named_arrays(self.net).items()}
        options = {"shape": list(self.shape), "units": self.units, **self.columns.roles()}
        if self.blocks:
            options["blocks"] = [list(block) for block in self.blocks]
        if self.num_hidden:
            options |= {"num_hidden": self.num_hidden, "hidden_units": self.hidden_units}
        if self.fixed:
            options["base"] = self.base
        return {"net": arrays, **options, **self._scales()}

    def particulars(self) -> dict[str, Any]:
        found: dict[str, Any] = {"net": written.layout(self.net, self.shape, self.blocks)}
        if self._shipped():
            found["layers"] = [x.out_features for x in self.net.layers]
        if self.fixed:
            found["base"] = f"{type(self.base).__name__}:{checksum(self.fixed).hex()[:8]}"
        return found

    def to_file(self) -> tuple[dict[str, Any], dict[str, Any]]:
        net = {"class": type(self.net).__name__}
        if name := self._shipped():
            net |= {"shipped": name, "arguments": self.net.arguments()}
        return self.to_arrays(), {"net": net}

    @classmethod
    def from_file(cls, arguments: dict[str, Any], source: Source) -> Self:
        stored, arrays = source.header["net"], arguments.pop("net", {})
        if "shipped" in stored:
            net = NETS[stored["shipped"]](**stored["arguments"], rngs=nnx.Rngs(0))
        else:
            net = written.given_module(source, math.prod(arguments["shape"]))
        net = net.net if isinstance(net, Undirected) else net
        return cls(written.filled(net, arrays, source.path, stored["class"]), **arguments)


def _as_base(base: Any, columns: Columns) -> Any:
    if not isinstance(base, Tabular):
        return Directed(base, columns.num_visible, columns.units, groups=columns.groups)
    if not base.normalised:
        raise InputError(
            f"base is a {type(base).__name__} with no exact sampler, but must be a directed model, "
            "such as MADE. To add to an undirected one, override its goodness in a subclass."
        )
    check_model(base)
    for name in ("num_visible", "units", "groups"):
        if (theirs := getattr(base.columns, name)) != (ours := getattr(columns, name)):
            raise InputError(f"{name} is {ours} here, but {theirs} in the base. Make them alike.")
    if not set(base.inputs) <= set(columns.inputs):
        raise InputError(f"The base has the inputs {list(base.inputs)}, so the model must too.")
    return base
