"""The masked autoencoder for distribution estimation (Germain, Gregor, Murray, Larochelle 2015)."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from boltz.core import checks, compat
from boltz.core.columns import Units
from boltz.core.structures import product
from boltz.models import Config
from boltz.models.base import check_room
from boltz.models.directed import SMALL, Autoregressive, Masks, Options, before, uniform


class MADE(Autoregressive, family="made"):
    """A directed model from a masked network (Germain, Gregor, Murray and Larochelle 2015).

        h₀ = x − centre,    hₖ = relu(cₖ + hₖ₋₁Wₖ),    fields = b + (the last h) V + h₀W

    The masks keep each field from its own site and the later ones. A hidden unit of degree d sees
    the sites of rank up to d, and serves those after d. The degrees of each layer rise evenly, so a
    sample computes each hidden unit once, when it has all it sees.

    Its likelihood and its samples are exact, and only a prefix of its order can be clamped.
    `Autoregressive` has its methods and its training defaults.

    Args:
        num_visible: How many columns a row has.
        layers: The width of each hidden layer.
        units: The type of the columns, or a list with that of each: any but `Gaussian`.
        rngs: For the first weights.
        **options: The `order` in which the columns are drawn, and any `groups`, `label` and
            `inputs`. See `Roles`.

    Attributes:
        hidden_weights: Each Wₖ: [the layer before, this one].
        hidden_biases: Each cₖ.
        output_weights: V: [the last layer, units].
        weights: W, the direct connections, which alone are an FVSBN: [units, units].
    """

    UNIT_AXES: ClassVar = {"weights": (0, 1), "hidden_weights/0": (0,), "output_weights": (1,)}

    def __init__(
        self,
        num_visible: int,
        layers: Sequence[int] | int,
        *,
        units: Units = "binary",
        rngs: nnx.Rngs,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(num_visible, units, **options)
        self.layers = checks.sizes("layers", layers)
        size = len(self.turns.ranks)
        shapes = list(itertools.pairwise((size, *self.layers)))
        for shape in (*shapes, (size, size)):
            check_room(*shape)
        masks = self.masks()
        self.hidden_weights = compat.List(
            uniform(rngs, shape, shape[0] ** -0.5, masks[f"hidden_weights/{i}"])
            for i, shape in enumerate(shapes)
        )
        self.hidden_biases = compat.List(nnx.Param(jnp.zeros(x, jnp.float32)) for x in self.layers)
        self.output_weights = uniform(rngs, (self.layers[-1], size), SMALL, masks["output_weights"])
        self.weights = uniform(rngs, (size, size), SMALL, masks["weights"])

    def degrees(self) -> list[np.ndarray]:
        """Of each hidden layer. Every hidden unit sees all the inputs."""
        first = max(self.turns.num_given - 1, 0)
        count = max(len(self.turns.sites) - 1 - first, 1)
        return [first + (2 * np.arange(x) + 1) * count // (2 * x) for x in self.layers]

    def masks(self) -> Masks:
        ranks, degrees = self.turns.ranks, self.degrees()
        pairs = enumerate(itertools.pairwise([ranks, *degrees]))
        return {
            **{f"hidden_weights/{i}": before(below, above + 1) for i, (below, above) in pairs},
            "output_weights": before(degrees[-1], ranks),
            "weights": before(ranks, ranks),
        }

    def fields(self, centred: jax.Array) -> jax.Array:
        hidden = centred
        for i, bias in enumerate(self.hidden_biases):
            hidden = jax.nn.relu(bias[...] + product(hidden, self.masked(f"hidden_weights/{i}")))
        direct = product(centred, self.masked("weights"))
        return direct + product(hidden, self.masked("output_weights"))

    def first_memory(self, count: int) -> list[jax.Array]:
        """Each layer, as [hidden, batch], with zero for the units that are not yet known."""
        return [jnp.zeros((width, count), jnp.float32) for width in self.layers]

    def field_at(
        self, memory: Any, drawn: jax.Array, rank: jax.Array, units: jax.Array
    ) -> jax.Array:
        direct = product(self.weights[:, units].T, drawn)
        return direct + product(self.output_weights[:, units].T, memory[-1])

    def remember(
        self, memory: Any, drawn: jax.Array, rank: jax.Array, units: jax.Array, new: jax.Array
    ) -> list[jax.Array]:
        layers = [drawn]
        for i, each in enumerate(self.degrees()):
            # A window that is wide enough for the units of any one degree.
            width, degrees = int(np.bincount(each).max()), jnp.asarray(each)
            start = jnp.minimum((degrees < rank).sum(), len(degrees) - width)
            arrays = (self.hidden_weights[i][...].T, self.hidden_biases[i][...], degrees, memory[i])
            weights, bias, degree, old = (lax.dynamic_slice_in_dim(x, start, width) for x in arrays)
            hidden = jax.nn.relu(bias[:, None] + product(weights, layers[-1]))
            hidden = jnp.where(degree[:, None] == rank, hidden, old)
            layers.append(lax.dynamic_update_slice_in_dim(memory[i], hidden, start, 0))
        return layers[1:]

    def particulars(self) -> dict[str, Any]:
        return super().particulars() | {"layers": list(self.layers)}

    @classmethod
    def from_arrays(
        cls,
        *,
        hidden_weights: Sequence[Any],
        hidden_biases: Sequence[Any],
        output_weights: Any,
        weights: Any,
        bias: Any,
        centre: Any = None,
        units: Units = "binary",
        **options: Unpack[Options],
    ) -> Self:
        """The model with these parameters, which must be zero where `masks` is false."""
        arrays: dict[str, Any] = {"hidden_weights": hidden_weights, "hidden_biases": hidden_biases}
        arrays |= {"output_weights": output_weights, "weights": weights}
        arrays |= {"bias": bias, "centre": centre}
        layers = [np.size(bias) for bias in hidden_biases]
        return cls._holding(arrays, layers, units=units, **options)


@MADE.recipe("num_hidden", "layers", "order")
def _recipe(n: int, config: Config, **options: Any) -> MADE:
    layers = config.sizes("layers", [config.get("num_hidden", 500)])
    return MADE(n, layers, order=config.columns("order"), **options)
