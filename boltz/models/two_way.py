"""A directed base, corrected by a second model that reads the columns the other way."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import text
from boltz.core.attached import bare
from boltz.core.coding import Coding
from boltz.core.columns import Columns
from boltz.core.corrected import Corrected
from boltz.core.errors import InputError
from boltz.core.protocols import Parameters
from boltz.core.structures import Square
from boltz.models import Config, recipes, written
from boltz.models.base import AlongUnits, Machine, Source
from boltz.models.directed import Autoregressive


def _reversed(columns: Columns, units: Any) -> Any:
    """[batch, units], with the last column first. A string keeps its ends last."""
    x = units.reshape(len(units), columns.num_visible, -1)
    return (text.reversed_strings(x) if columns.text else x[:, ::-1]).reshape(units.shape)


@dataclasses.dataclass(frozen=True)
class _Backward:
    """log r / 2, as a pure function of units."""

    graph: Any
    turns: bool  # whether r is of reversed rows

    def model(self, parameters: Any, rest: Any) -> Autoregressive:
        return nnx.merge(self.graph, parameters, rest, copy=True)

    def __call__(self, parameters: Any, rest: Any, states: jax.Array) -> jax.Array:
        model, units = self.model(parameters, rest), states.reshape(-1, states.shape[-1])
        units = _reversed(model.columns, units) if self.turns else units
        return model(units).reshape(states.shape[:-1]) / 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class _Product(Corrected):
    bounded = True
    base_share = 0.5

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        base: Any = self.base
        backward = self.function.model(*self.variables).structure()  # type: ignore[attr-defined]
        return (base.squared_couplings(square) + backward.squared_couplings(square)) / 2


class TwoWay(Machine, family="two_way"):
    """G(x) = (log q(x) + log r(x)) / 2, for directed models q and r with opposite orders.

    Each wastes some probability where the other does not, and their product of experts (Hinton
    2002) takes that back. As a network on the base q, it is net(x) = (log r(x) − log q(x)) / 2.

    By the Cauchy–Schwarz inequality Z ≤ 1, so G is a lower bound on log p. That is what `fit`
    climbs by default, with no dreams. The likelihood is then higher than G by −log Z.

    Args:
        base: q: one of boltz's directed models.
        backward: r. If it has the order of q, as a PixelCNN or a GRU must, it is given each row
            reversed. The model holds copies of both.
    """

    def __init__(self, base: Autoregressive, backward: Autoregressive) -> None:
        for name, model in (("base", base), ("backward", backward)):
            if not (isinstance(model, Autoregressive) and model.normalised) or model.has_own_code():
                raise InputError(
                    f"{name} is a {type(model).__name__}, but must be one of boltz's directed "
                    "models, such as NADE."
                )
        if base.columns != backward.columns:
            raise InputError("base and backward differ in their columns. Build them alike.")
        self.columns, self.turns_rows = base.columns, base.order == backward.order
        if self.columns.inputs:
            raise InputError("A TwoWay takes no inputs. Use one directed model.")
        if self.turns_rows and (isinstance(self.units, tuple) or self.groups):
            raise InputError(
                "The columns differ, so a row cannot be reversed. Give backward the opposite order."
            )
        self.base, self.backward = bare(base), bare(backward)
        self._attach(schema=base.schema)

    def goodness(self, states: Any) -> jax.Array:
        x = self.as_units(states).reshape(-1, self.columns.space.size)
        turned = _reversed(self.columns, x) if self.turns_rows else x
        return ((self.base(x) + self.backward(turned)) / 2).reshape(np.shape(states)[:-1])

    def structure(self) -> Corrected:
        (graph, variables), base = written.split(self.backward), self.base.structure()
        function, flops = _Backward(graph, self.turns_rows), 2 * base.flops
        space = self.columns.space
        return _Product(variables, function, space, (), flops, base=base, coding=self.coding())

    @property
    def layers(self) -> tuple[int, ...]:
        return self.base.layers

    def along_units(self, change: AlongUnits) -> Parameters:
        return {name: getattr(self, name).along_units(change) for name in ("base", "backward")}

    def is_unstarted(self) -> bool:
        return self.base.is_unstarted() and self.backward.is_unstarted()

    def start(self, coding: Coding, fields: np.ndarray) -> None:
        flips = self.turns_rows and not self.columns.text
        self.base.start(coding, fields)
        self.backward.start(coding, _reversed(self.columns, fields[None])[0] if flips else fields)

    def _is_untrained(self) -> bool:
        return self.base.is_untrained() and self.backward.is_untrained()

    def _has_first_weights(self) -> bool | None:
        return self.base.has_first_weights() and self.backward.has_first_weights()

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        return {
            "objective": "bound",
            "validations": 6,
            **self.base.training_defaults(num_rows, variance),
        }

    def particulars(self) -> dict[str, Any]:
        return self.base.particulars() | {"base": self.base.FAMILY}

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of the constructor."""
        return {"base": bare(self.base), "backward": bare(self.backward)}

    @classmethod
    def from_file(cls, arguments: dict[str, Any], source: Source) -> Self:
        return cls(**arguments)


@TwoWay.recipe("base", "num_hidden", "layers", "shape")
def _recipe(n: int, config: Config, *, units: Any, **options: Any) -> TwoWay:
    """By default a GRU reads text, a PixelCNN images, and a NADE anything else."""
    name = config.get("base") or config.usual_base()
    directed = sorted(x for x, recipe in recipes().items() if recipe.is_directed)
    if name not in directed:
        raise InputError(f"model.base is {name!r}, but for two_way it is {', '.join(directed)}.")
    recipe = recipes()[name]
    for key in (x for x in ("num_hidden", "layers", "shape") if x in config):
        if key not in recipe.keys:
            raise InputError(f"model.{key} does not apply to the base {name}. Leave it unset.")
    base = recipe.build(n, config, units=units, **options)
    config = config.with_keys(order=[*base.order][::-1]) if "order" in recipe.keys else config
    return TwoWay(base, recipe.build(n, config, units=units, **options))
