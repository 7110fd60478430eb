"""The fully visible sigmoid belief network (Neal 1992; Frey 1998), and its neural version."""

from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.columns import Units
from boltz.core.structures import product
from boltz.models import Config
from boltz.models.base import check_room
from boltz.models.directed import SMALL, Autoregressive, Masks, Options, before, uniform


class FVSBN(Autoregressive, family="fvsbn"):
    """A directed model: a logistic regression of each column on those before it.

        fieldᵢ = bᵢ + Σ_{j<i} (x − centre)ⱼ Wⱼᵢ

    This is the fully visible sigmoid belief network (Neal 1992; Frey 1998). Its likelihood and its
    samples are exact, and only a prefix of its order can be clamped. `Autoregressive` has its
    methods and its training defaults.

    Args:
        num_visible: How many columns a row has.
        units: The type of the columns, or a list with that of each: any but `Gaussian`.
        rngs: For the first weights.
        **options: The `order` in which the columns are drawn, and any `groups`, `label` and
            `inputs`. See `Roles`.

    Attributes:
        weights: W: [units, units], from the first axis to the second.
    """

    def __init__(
        self,
        num_visible: int,
        *,
        units: Units = "binary",
        rngs: nnx.Rngs,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(num_visible, units, **options)
        ranks = self.turns.ranks
        check_room(len(ranks), len(ranks))
        self.weights = uniform(rngs, (len(ranks),) * 2, SMALL, before(ranks, ranks))

    def masks(self) -> Masks:
        return {"weights": before(self.turns.ranks, self.turns.ranks)}

    def fields(self, centred: jax.Array) -> jax.Array:
        return product(centred, self.masked("weights"))

    def field_at(
        self, memory: Any, drawn: jax.Array, rank: jax.Array, units: jax.Array
    ) -> jax.Array:
        return product(self.weights[:, units].T, drawn)

    @classmethod
    def from_arrays(
        cls,
        *,
        weights: Any,
        bias: Any,
        centre: Any = None,
        units: Units = "binary",
        **options: Unpack[Options],
    ) -> Self:
        """The model with these parameters. In the default order, `weights` is upper triangular."""
        arrays = {"weights": weights, "bias": bias, "centre": centre}
        return cls._holding(arrays, units=units, **options)


class NeuralFVSBN(Autoregressive, family="neural_fvsbn"):
    """A directed model with a small network for each column, sharing no parameters.

        fieldᵢ = bᵢ + Vᵢ · relu(cᵢ + Σ_{j<i} (x − centre)ⱼ Wⱼᵢ)

    Its weights grow as columns² × `num_hidden`. Its likelihood and its samples are exact, and only
    a prefix of its order can be clamped. `Autoregressive` has its methods and its training
    defaults.

    Args:
        num_visible: How many columns a row has.
        num_hidden: The width of each column's network.
        units: The type of the columns, or a list with that of each: any but `Gaussian`.
        rngs: For the first weights.
        **options: The `order` in which the columns are drawn, and any `groups`, `label` and
            `inputs`. See `Roles`.

    Attributes:
        hidden_weights: W: [units, sites, hidden], with the sites in their order.
        hidden_bias: c: [sites, hidden].
        output_weights: V: [units, hidden].
    """

    def __init__(
        self,
        num_visible: int,
        num_hidden: int,
        *,
        units: Units = "binary",
        rngs: nnx.Rngs,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(num_visible, units, **options)
        self.layers = (checks.whole("num_hidden", num_hidden, 1),)
        shape = size, sites, width = len(self.turns.ranks), len(self.turns.sites), *self.layers
        check_room(*shape)
        self.hidden_weights = uniform(rngs, shape, size**-0.5, self.masks()["hidden_weights"])
        self.hidden_bias = nnx.Param(jnp.zeros((sites, width), jnp.float32))
        self.output_weights = uniform(rngs, (size, width), SMALL)

    @property
    def width(self) -> int:
        return self.columns.space.size * self.layers[0]

    def masks(self) -> Masks:
        allowed = before(self.turns.ranks, np.arange(len(self.turns.sites)))
        return {"hidden_weights": allowed[..., None], "output_weights": True}

    def fields(self, centred: jax.Array) -> jax.Array:
        weights = self.masked("hidden_weights")
        sums = product(centred, weights.reshape(len(weights), -1)).reshape(-1, *weights.shape[1:])
        hidden = jax.nn.relu(self.hidden_bias[...] + sums)
        return (hidden[:, self.turns.ranks] * self.output_weights[...]).sum(-1)

    def field_at(
        self, memory: Any, drawn: jax.Array, rank: jax.Array, units: jax.Array
    ) -> jax.Array:
        sums = product(self.hidden_weights[:, rank].T, drawn)
        hidden = jax.nn.relu(self.hidden_bias[rank][:, None] + sums)
        return product(self.output_weights[units], hidden)

    @classmethod
    def from_arrays(
        cls,
        *,
        hidden_weights: Any,
        hidden_bias: Any,
        output_weights: Any,
        bias: Any,
        centre: Any = None,
        units: Units = "binary",
        **options: Unpack[Options],
    ) -> Self:
        """The model with these parameters."""
        width = checks.parameter("hidden_bias", hidden_bias, (None, None)).shape[1]
        arrays = {"hidden_weights": hidden_weights, "hidden_bias": hidden_bias}
        arrays |= {"output_weights": output_weights, "bias": bias, "centre": centre}
        return cls._holding(arrays, width, units=units, **options)


@FVSBN.recipe("order")
def _recipe(n: int, config: Config, **options: Any) -> FVSBN:
    return FVSBN(n, order=config.columns("order"), **options)


@NeuralFVSBN.recipe("num_hidden", "order")
def _neural_recipe(n: int, config: Config, **options: Any) -> NeuralFVSBN:
    return NeuralFVSBN(n, config.get("num_hidden", 16), order=config.columns("order"), **options)
