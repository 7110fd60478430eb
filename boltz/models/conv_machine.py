"""A convolutional Boltzmann machine (after Lee, Grosse, Ranganath and Ng 2009)."""

import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.columns import Columns
from boltz.core.convolutional import Convolutional, Grid, Weights
from boltz.core.errors import InputError
from boltz.core.protocols import Parameters
from boltz.core.units import OFF
from boltz.models import Config
from boltz.models.base import dot, refuse_roles
from boltz.models.pairwise import Pairwise, small_weights

# A hidden unit that is half on acts much as a pair of couplings would. One that is seldom on learns
# a feature, and gains three nats in a short run on MNIST.
_FIRST_BIAS, _FIRST_FILTERS = -3.5, 0.1
_ARRAYS = (*Weights._fields, "bias", "filter_bias")


class ConvMachine(Pairwise, family="conv_machine"):
    """A convolutional Boltzmann machine, for images of bits or spins.

        G(v, h, g) = Σₖ hₖ · (Fₖ ∗ v) + gᵀWv + Σ Lᵢⱼ vᵢvⱼ + bᵀ(v, h, g),    for neighbours i and j

    The filters F learn strokes from every place at once, the global units g whole shapes, and the
    couplings L let an outline drift, so that chains mix. The hidden units are bits, and are summed
    out exactly. It has no native kernel, and takes no masks.

    Its training defaults are a `batch_size` and `num_chains` of 64, 6 `dream_sweeps`, a
    `learning_rate` of 0.03 and a `weight_decay` of 15 / rows, which spares the weights that all
    places share. Spins get half that rate, and four times that decay. With many global units, give
    `fit` a `receptive_field`.

    Args:
        shape: (height, width).
        channels: How many filters there are.
        num_global: How many hidden units see the whole image.
        size: The side of a filter, which is even. Filters overlap by half. By default 8, or 4 if a
            side of the image is under 16.
        radius: How far apart neighbours may be, along each axis.
        units: "binary" or "spin".
        rngs: For the first weights.

    Attributes:
        filters: F: [channels, size²], with the four quarters of a filter one after another.
        wide: W: [global units, pixels].
        near: The part of L that all pairs at one offset share: [offsets].
        near_here: The part that is each pair's own: [offsets, height, width].
        filter_bias: The part of b that all the places of a filter share: [channels].
        bias: The part that is each unit's own: [units].
    """

    def __init__(
        self,
        shape: Sequence[int],
        channels: int = 32,
        num_global: int = 100,
        *,
        size: int | None = None,
        radius: int = 2,
        units: str = "binary",
        rngs: nnx.Rngs,
    ) -> None:
        if len(sides := checks.sizes("shape", shape)) != 2:
            raise InputError(f"shape is {shape}, but must be (height, width).")
        checks.one_of("units", units, tuple(OFF))
        size = checks.whole("size", (8 if min(sides) >= 16 else 4) if size is None else size, 2)
        if size % 2:
            raise InputError(f"size is {size}, but must be even, since filters overlap by half.")
        self.shape, radius = sides, checks.whole("radius", radius, 1)
        self.grid = Grid(sides[0], sides[1], size, radius)
        channels, count = checks.whole("channels", channels, 1), math.prod(sides)
        num_global = checks.whole("num_global", num_global, 1)
        num_hidden = channels * math.prod(self.grid.places) + num_global
        super().__init__(Columns.of(count, num_hidden, units, "binary"))
        noise = jax.random.normal(rngs.params(), (channels, size**2), jnp.float32)
        self.filters = nnx.Param(_FIRST_FILTERS / (1 - OFF[units]) * noise)
        self.wide = nnx.Param(small_weights(rngs, num_global, count))
        self.near = nnx.Param(jnp.zeros(len(self.grid.offsets), jnp.float32))
        self.near_here = nnx.Param(jnp.zeros((len(self.grid.offsets), *sides), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(count + num_hidden).at[-num_global:].set(_FIRST_BIAS))
        self.filter_bias = nnx.Param(jnp.full(channels, _FIRST_BIAS, jnp.float32))

    def goodness(self, states: Any) -> jax.Array:
        x, form = self.as_units(states), ConvMachine.structure(self)
        return form.coupled(x) + dot(form.bias, x)

    def structure(self) -> Convolutional:
        weights = Weights._make(getattr(self, name)[...] for name in Weights._fields)
        bias = self.bias[...] + self._everywhere(self.filter_bias[...])
        return Convolutional(weights, bias, self.columns.space, self.grid)

    def _everywhere(self, each: jax.Array) -> jax.Array:
        """[channels] -> [units]."""
        margins = self.num_visible, self.wide.shape[0]
        return jnp.pad(each.repeat(math.prod(self.grid.places)), margins)

    def _parameters_of(self, structure: Convolutional) -> Parameters:
        local = structure.bias[self.num_visible :][: structure.num_local]
        shared = local.reshape(len(structure.weights.filters), -1).mean(1)
        biases = {"bias": structure.bias - self._everywhere(shared), "filter_bias": shared}
        return structure.weights._asdict() | biases

    def _is_untrained(self) -> bool:
        return self.is_unstarted() and self._has_first_weights()

    def _has_first_weights(self) -> bool:
        return not (self.near[...].any() or self.near_here[...].any())

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        """The constants were chosen on the validation splits of MNIST and the silhouettes."""
        scale = self.columns.coupling_scale
        chosen = {"batch_size": 64, "num_chains": 64, "dream_sweeps": 6}
        decay = float(f"{scale**2 * 15 / num_rows:.3g}")
        return chosen | {"learning_rate": 0.03 / scale, "weight_decay": decay}

    def particulars(self) -> dict[str, Any]:
        return {"layers": [len(self.filters[...]), len(self.wide[...])], "grid": list(self.grid)}

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of `from_arrays`."""
        return {x: np.array(getattr(self, x)[...]) for x in _ARRAYS} | {"units": self.units}

    @classmethod
    def from_arrays(cls, *, units: str = "binary", **arrays: Any) -> Self:
        """The inverse of `to_arrays`."""
        if arrays.keys() != {*_ARRAYS}:
            raise InputError(f"from_arrays takes {', '.join(_ARRAYS)} and units.")
        channels, area = checks.parameter("filters", arrays["filters"], (None, None)).shape
        count, *shape = checks.parameter("near_here", arrays["near_here"], (None,) * 3).shape
        sizes = {"size": math.isqrt(area), "radius": math.isqrt(count // 2)}
        model = cls._unfilled(shape, channels, len(arrays["wide"]), units=units, **sizes)
        model._assign(arrays)
        return model


@ConvMachine.recipe("layers", "shape", units="two-valued", grouped=False)
def _recipe(n: int, config: Config, *, units: Any, rngs: nnx.Rngs, **roles: Any) -> ConvMachine:
    if len(sizes := config.sizes("layers", (32, 100))) != 2:
        raise InputError(
            f"model.layers is {list(sizes)}, but must be the filters and the global units: 32,100."
        )
    refuse_roles(roles)
    return ConvMachine(config.shape("or use semi_rbm"), *sizes, units=units, rngs=rngs)
