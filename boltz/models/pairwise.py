"""What the pairwise models share."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks, structures
from boltz.core.coding import Coding
from boltz.core.columns import Columns, Roles, parse_units
from boltz.core.protocols import Parameters, once
from boltz.models.base import AlongUnits, Machine, check_room, dot

_FIRST_WEIGHTS = 0.01  # their standard deviation
_MOST_TESTED = 10_000  # weights


class Options(Roles, total=False):
    """Options of `from_arrays`: `centre` and `log_scale` have an entry for each Gaussian column."""

    centre: Any
    log_scale: Any


class Pairwise(Machine):
    """G(x) = xᵀWx/2 + bᵀx − Σ z²/2, where a category is one-hot and a Gaussian column v is
    z = (v − centre) / exp(log_scale).

    Attributes:
        centre, log_scale: [Gaussian columns], if there are any. Only the second is learned.
    """

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self._set_scales(None, None)

    def z_squared(self, units: jax.Array) -> jax.Array | float:
        """Σ z² over the Gaussian ones among all the units, or among the visible ones."""
        real = self.columns.space.real[: units.shape[-1]]
        return dot(units, real * units) if real.any() else 0.0

    def _parameters_of(self, structure: Any) -> Parameters:
        raise NotImplementedError

    def parameters_of(self, structure: structures.Pairwise) -> Parameters:
        """The inverse of `structure`: the value of each parameter, by its attribute's name."""
        scale = {"log_scale": self.log_scale[...]} if self.columns.real.any() else {}
        return {**self._parameters_of(structure), **scale}

    def along_units(self, change: AlongUnits) -> Parameters:
        if not (structure := once(self)).pairwise:
            return super().along_units(change)
        arrays, tree = jax.tree.flatten(structure.weights)
        arrays = [
            change(array, [axis for axis, units in enumerate(axes) if not units.start])
            for array, axes in zip(arrays, structure.axes, strict=True)
        ]
        return self.parameters_of(
            dataclasses.replace(structure, weights=jax.tree.unflatten(tree, arrays))
        )

    def normalisable(self, least_log_scale: jax.Array) -> Parameters:
        parameters = super().normalisable(least_log_scale)
        return parameters | {"log_scale": jnp.maximum(self.log_scale[...], least_log_scale)}

    def _is_untrained(self) -> bool:
        largest = max(float(jnp.abs(leaf).max(initial=0)) for leaf in jax.tree.leaves(self))
        return largest < 7 * _FIRST_WEIGHTS and self.is_unstarted() and not self._bias().any()

    def _has_first_weights(self) -> bool:
        """Weights that are merely small, such as one value on every edge, are not."""
        from scipy import stats  # slow to import

        if not len(weights := self._weights()):
            return self.is_untrained()
        if not len(drawn := weights[weights != 0] / _FIRST_WEIGHTS):
            return True
        if np.abs(drawn).max() > 7:
            return False
        return bool(stats.kstest(drawn[:_MOST_TESTED], "norm").pvalue > 1e-12)

    def _weights(self) -> np.ndarray:
        return np.concatenate([*map(np.ravel, jax.tree.leaves(self.structure().weights))])

    def is_unstarted(self) -> bool:
        arrays = (self._bias()[: self.columns.space.num_visible], *jax.tree.leaves(self.coding()))
        return not any(np.any(array) for array in arrays)

    def start(self, coding: Coding, fields: np.ndarray) -> None:
        """Sets the visible biases, and the centre and scale of the Gaussian columns."""
        bias = jnp.asarray(np.append(fields, self._bias()[len(fields) :]), jnp.float32)
        structure = dataclasses.replace(self.family_structure(), bias=bias)
        nnx.update(self, self.parameters_of(structure))
        if self.columns.real.any():
            self.centre[...], self.log_scale[...] = coding.centre, coding.log_scale

    def _bias(self) -> np.ndarray:
        return np.asarray(self.family_structure().bias)

    @classmethod
    def _outline(
        cls, *sizes: Any, centre: Any = None, log_scale: Any = None, **options: Any
    ) -> Self:
        """A constructor's model, whose couplings and biases are yet to be assigned."""
        model = cls._unfilled(*sizes, **options)
        model._set_scales(centre, log_scale)
        return model

    def _options(self) -> dict[str, Any]:
        """The arguments that every `from_arrays` takes."""
        types = {"units": self.units, "hidden_units": self.hidden_units}
        return {**types, **self.columns.roles(), **self._scales()}


def small_weights(rngs: nnx.Rngs, *shape: int) -> jax.Array:
    """Couplings just large enough to tell the hidden units apart."""
    check_room(*shape)
    return _FIRST_WEIGHTS * jax.random.normal(rngs.params(), shape, jnp.float32)


def flattened(name: str, value: Any, ndim: int, units: Any) -> np.ndarray:
    """A parameter whose first axis is the visible units. [columns, states] may stand for that."""
    array = checks.numeric(name, value)
    if array.ndim == ndim + 1 and array.shape[1] == getattr(parse_units(units), "num_states", 0):
        array = array.reshape(-1, *array.shape[2:])
    return checks.parameter(name, array, (None,) * ndim)
