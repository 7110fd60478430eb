"""Directed models whose columns share their weights, and so are all of one type."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import nnx

from boltz.core.columns import Units
from boltz.core.errors import InputError
from boltz.models.directed import Autoregressive, Masks


class Shared(Autoregressive):
    """They draw the columns in their own order, and end in a `readout` that starts at zero."""

    UNIT_AXES: ClassVar = {}
    _SIZES: ClassVar[tuple[str, ...]]  # the names of the constructor's first arguments

    def __init__(self, num_visible: int, units: Units) -> None:
        super().__init__(num_visible, units)
        if isinstance(self.units, tuple):
            raise InputError(
                f"A {type(self).__name__} shares its weights among the columns, so they must be of "
                "one type. Use a NADE."
            )

    @property
    def num_states(self) -> int:
        """The units of one column."""
        return int(self.columns.widths[0])

    def turned(self, units: Any, turn: int) -> Any:
        if self.columns.text or not turn % 2:
            return super().turned(units, turn)
        return units.reshape(len(units), self.num_visible, -1)[:, ::-1].reshape(units.shape)

    def masks(self) -> Masks:
        return {name: True for name, x in self._parameters().items() if len(x.shape) > 1}

    def _has_first_weights(self) -> bool:
        return not self._parameters()["readout"][...].any()

    def arguments(self) -> dict[str, Any]:
        """The constructor's sizes."""
        raise NotImplementedError

    def particulars(self) -> dict[str, Any]:
        return {**self.arguments(), "layers": list(self.layers)}

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of `from_arrays`: the constructor's, and each parameter by its name."""
        arrays = super().to_arrays()
        return {name: x for name, x in arrays.items() if name != "order"} | self.arguments()

    @classmethod
    def from_arrays(cls, **arrays: Any) -> Self:
        """The inverse of `to_arrays`."""
        try:
            sizes = (arrays[name] for name in cls._SIZES)
            model = cls._unfilled(*sizes, units=arrays.get("units", "binary"))
            names = (name.partition("/")[0] for name in model._parameters())
            model._assign({name: arrays[name] for name in names})
        except KeyError as error:
            raise InputError(f"from_arrays lacks {error}. Give all that to_arrays does.") from None
        return model


def normal(rngs: nnx.Rngs, shape: tuple[int, ...], gain: float, kind: type = nnx.Param) -> Any:
    """First weights, whose deviation is `gain` over the root of their first axis."""
    return kind(gain / shape[0] ** 0.5 * jax.random.normal(rngs.params(), shape, jnp.float32))
