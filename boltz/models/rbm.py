"""The restricted Boltzmann machine (Smolensky 1986)."""

from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.columns import Columns, Roles, Units, columns_in
from boltz.core.protocols import Parameters
from boltz.core.structures import Layered, product
from boltz.models import Config
from boltz.models.base import dot
from boltz.models.pairwise import Options, Pairwise, flattened, small_weights


class RBM(Pairwise, family="rbm"):
    """A restricted Boltzmann machine: given either layer, the units of the other are independent.

        G(v, h) = vᵀWh + aᵀv + bᵀh

    So a sweep draws a layer at a time, and the hidden units are summed out exactly. A Gaussian
    column enters as its standardised value z, and adds −z²/2.

    Args:
        num_visible: How many columns a row has.
        num_hidden: How many hidden units there are.
        units: The type of the columns, or a list with that of each: "binary", "spin",
            `Categorical`, `Gaussian`, `Levels` or `Bins`.
        hidden_units: "binary" or "spin". By default spins only if all the columns are.
        rngs: For the first weights.
        **roles: Any one-hot `groups`, `label` column and `inputs` that are always given. See
            `Roles`.

    Attributes:
        weights: W: [visible, hidden], where a categorical column has a row for each of its states.
        visible_bias: a: [visible].
        hidden_bias: b: [hidden].
    """

    def __init__(
        self,
        num_visible: int,
        num_hidden: int,
        *,
        units: Units = "binary",
        hidden_units: str | None = None,
        rngs: nnx.Rngs,
        **roles: Unpack[Roles],
    ) -> None:
        num_hidden = checks.whole("num_hidden", num_hidden, 1)
        super().__init__(Columns.of(num_visible, num_hidden, units, hidden_units, **roles))
        visible = len(self.columns.owner) - num_hidden
        self.weights = nnx.Param(small_weights(rngs, visible, num_hidden))
        self.visible_bias = nnx.Param(jnp.zeros(visible, jnp.float32))
        self.hidden_bias = nnx.Param(jnp.zeros(num_hidden, jnp.float32))

    def goodness(self, states: Any) -> jax.Array:
        w, a, b = self.weights[...], self.visible_bias[...], self.hidden_bias[...]
        v, h = jnp.split(self.as_units(states), [len(a)], -1)
        return dot(product(v, w), h) + dot(a, v) + dot(b, h) - self.z_squared(v) / 2

    def structure(self) -> Layered:
        bias = jnp.concatenate([self.visible_bias[...], self.hidden_bias[...]])
        return Layered((self.weights[...],), bias, self.columns.space)

    def _parameters_of(self, structure: Layered) -> Parameters:
        visible, hidden = structure.split(structure.bias)
        return {"weights": structure.weights[0], "visible_bias": visible, "hidden_bias": hidden}

    @classmethod
    def from_arrays(
        cls,
        *,
        weights: Any,
        visible_bias: Any,
        hidden_bias: Any,
        units: Units = "binary",
        hidden_units: str | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """The RBM with these parameters.

        Args:
            weights: [visible, hidden], or [columns, states, hidden] if all are categories.
            visible_bias: [visible], or likewise [columns, states].
            hidden_bias: [hidden].
            units: The type of the columns, or a list with that of each.
            hidden_units: "binary" or "spin". By default spins only if all the columns are.
            **options: `centre` and `log_scale`, each with an entry for every Gaussian column and 0
                by default; and any `groups`, `label` and `inputs`.
        """
        weights = flattened("weights", weights, 2, units)
        visible_bias = flattened("visible_bias", visible_bias, 1, units)
        sizes = columns_in("weights", len(weights), units), weights.shape[1]
        model = cls._outline(*sizes, units=units, hidden_units=hidden_units, **options)
        model._assign(
            {"weights": weights, "visible_bias": visible_bias, "hidden_bias": hidden_bias}
        )
        model.check()
        return model

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of `from_arrays`."""
        return {
            "weights": np.array(self.weights[...]),
            "visible_bias": np.array(self.visible_bias[...]),
            "hidden_bias": np.array(self.hidden_bias[...]),
            **self._options(),
        }


@RBM.recipe("num_hidden", "hidden_units")
def _recipe(n: int, config: Config, **options: Any) -> RBM:
    return RBM(n, config.get("num_hidden", min(max(2 * n, 16), 500)), **options)
