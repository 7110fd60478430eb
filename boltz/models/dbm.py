"""The deep Boltzmann machine (Salakhutdinov and Hinton 2009)."""

import itertools
from collections.abc import Sequence
from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks, compat
from boltz.core.columns import Columns, Roles, Units, columns_in
from boltz.core.errors import InputError
from boltz.core.protocols import Parameters
from boltz.core.structures import Layered, product
from boltz.models import Config
from boltz.models.base import dot
from boltz.models.pairwise import Options, Pairwise, flattened, small_weights


class DBM(Pairwise, family="dbm"):
    """A deep Boltzmann machine, in which each layer is coupled to the next.

        G(x₀, x₁, ...) = Σₖ xₖᵀWₖxₖ₊₁ + Σₖ bₖᵀxₖ,    where x₀ is the visible layer

    A sweep draws the odd layers, and then the even. With centring, `fit` trains all the layers
    together, with no pretraining (Montavon and Müller 2012). Its `day="mean_field"` is cheaper and
    has no noise, but climbs a lower bound on the likelihood, and the deeper layers learn less. A
    Gaussian column enters as its standardised value z, and adds −z²/2.

    Args:
        num_visible: How many columns a row has.
        num_hidden: The size of each hidden layer, such as (500, 100).
        units: The type of the columns, or a list with that of each: "binary", "spin",
            `Categorical`, `Gaussian`, `Levels` or `Bins`.
        hidden_units: "binary" or "spin". By default spins only if all the columns are.
        rngs: For the first weights.
        **roles: Any one-hot `groups`, `label` column and `inputs` that are always given. See
            `Roles`.

    Attributes:
        weights: Each Wₖ: [layer k, layer k + 1].
        biases: Each bₖ, the visible layer's first.
    """

    def __init__(
        self,
        num_visible: int,
        num_hidden: Sequence[int],
        *,
        units: Units = "binary",
        hidden_units: str | None = None,
        rngs: nnx.Rngs,
        **roles: Unpack[Roles],
    ) -> None:
        hidden = checks.sizes("num_hidden", num_hidden)
        super().__init__(Columns.of(num_visible, sum(hidden), units, hidden_units, **roles))
        sizes = (len(self.columns.owner) - sum(hidden), *hidden)
        pairs = itertools.pairwise(sizes)
        self.weights = compat.List([nnx.Param(small_weights(rngs, *pair)) for pair in pairs])
        self.biases = compat.List([nnx.Param(jnp.zeros(size, jnp.float32)) for size in sizes])

    @property
    def layers(self) -> tuple[int, ...]:
        """The size of each hidden layer. `num_hidden` is their sum."""
        return tuple(weights.shape[1] for weights in self.weights)

    def goodness(self, states: Any) -> jax.Array:
        x = jnp.split(self.as_units(states), np.cumsum([w.shape[0] for w in self.weights]), -1)
        pairs = sum(dot(product(x[k], w[...]), x[k + 1]) for k, w in enumerate(self.weights))
        singles = sum(dot(b[...], x[k]) for k, b in enumerate(self.biases))
        return jnp.asarray(pairs + singles - self.z_squared(x[0]) / 2)

    def structure(self) -> Layered:
        bias = jnp.concatenate([bias[...] for bias in self.biases])
        return Layered(tuple(w[...] for w in self.weights), bias, self.columns.space)

    def _parameters_of(self, structure: Layered) -> Parameters:
        lists = {"weights": structure.weights, "biases": structure.split(structure.bias)}
        return {name: dict(enumerate(arrays)) for name, arrays in lists.items()}

    def particulars(self) -> dict[str, Any]:
        return {"layers": list(self.layers)}

    @classmethod
    def from_arrays(
        cls,
        *,
        weights: Sequence[Any],
        biases: Sequence[Any],
        units: Units = "binary",
        hidden_units: str | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """The DBM with these parameters: a matrix between each two layers, and a bias for each."""
        if not (
            np.iterable(weights) and np.iterable(biases) and 0 < len(weights) == len(biases) - 1
        ):
            raise InputError(
                "weights must list a matrix for each hidden layer, and biases a vector for every "
                "layer, the visible one first: one more than there are matrices."
            )
        matrices = [flattened("weights[0]", weights[0], 2, units), *weights[1:]]
        vectors = [flattened("biases[0]", biases[0], 1, units), *biases[1:]]
        hidden = [
            checks.parameter(f"weights[{k}]", matrix, (None, None)).shape[1]
            for k, matrix in enumerate(matrices)
        ]
        visible = columns_in("weights[0]", len(matrices[0]), units)
        model = cls._outline(visible, hidden, units=units, hidden_units=hidden_units, **options)
        model._assign({"weights": matrices, "biases": vectors})
        model.check()
        return model

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of `from_arrays`."""
        return {
            "weights": [np.array(weights[...]) for weights in self.weights],
            "biases": [np.array(bias[...]) for bias in self.biases],
            **self._options(),
        }


@DBM.recipe("num_hidden", "hidden_units", "layers")
def _recipe(n: int, config: Config, **options: Any) -> DBM:
    width = config.get("num_hidden", min(max(2 * n, 16), 500))
    return DBM(n, config.sizes("layers", (width, max(1, width // 4))), **options)
