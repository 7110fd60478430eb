"""The fully connected Boltzmann machine (Ackley, Hinton and Sejnowski 1985)."""

from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.columns import Columns, Roles, Units, columns_in, parse_units, units_in
from boltz.core.errors import InputError
from boltz.core.protocols import Parameters
from boltz.core.structures import Dense, Triangle, product
from boltz.models import Config
from boltz.models.base import dot
from boltz.models.pairwise import Options, Pairwise, small_weights

_LARGEST_EIGENVALUE = 0.999


class BoltzmannMachine(Pairwise, family="bm"):
    """A Boltzmann machine in which every pair of units is coupled.

        G(x) = xᵀWx/2 + bᵀx,    over x = (visible, hidden)

    A sweep draws one site after another. A Gaussian column enters as its standardised value z, and
    adds −z²/2. Such a model can be normalised only if every eigenvalue of the couplings among those
    is below 1, so training holds them at or below 0.999.

    Args:
        num_visible: How many columns a row has.
        num_hidden: How many hidden units there are, if any.
        units: The type of the columns, or a list with that of each: "binary", "spin",
            `Categorical`, `Gaussian`, `Levels` or `Bins`.
        hidden_units: "binary" or "spin". By default spins only if all the columns are.
        rngs: For the first weights.
        **roles: Any one-hot `groups`, `label` column and `inputs` that are always given. See
            `Roles`.

    Attributes:
        couplings: [units, units]. Only the part above the diagonal, and outside the one-hot groups,
            is used. Each coupling is thus one parameter, and W stays symmetric under any optimiser.
            `to_arrays` gives the whole of W.
        bias: b: [units].
    """

    def __init__(
        self,
        num_visible: int,
        num_hidden: int = 0,
        *,
        units: Units = "binary",
        hidden_units: str | None = None,
        rngs: nnx.Rngs,
        **roles: Unpack[Roles],
    ) -> None:
        num_hidden = checks.whole("num_hidden", num_hidden, 0)
        super().__init__(Columns.of(num_visible, num_hidden, units, hidden_units, **roles))
        n, real = len(self.columns.owner), self.columns.real[self.columns.owner]
        weights = self._used(small_weights(rngs, n, n))
        if real.any():  # many small couplings between them could add up to too much
            weights = jnp.where(real[:, None] & real, 0, weights)
        self.couplings = nnx.Param(weights)
        self.bias = nnx.Param(jnp.zeros(n, jnp.float32))

    def _used(self, weights: jax.Array) -> jax.Array:
        space, upper = self.columns.space, jnp.triu(weights, 1)
        if not space.has_groups:
            return upper
        group = jnp.asarray(space.group)
        return jnp.where(space.grouped & (group[:, None] == group), 0, upper)

    def goodness(self, states: Any) -> jax.Array:
        # Each pair once: on a large machine, transposing W would be most of a step.
        x, upper, b = self.as_units(states), self._used(self.couplings[...]), self.bias[...]
        return dot(product(x, upper), x) + dot(b, x) - self.z_squared(x) / 2

    def structure(self) -> Dense:
        upper = self._used(self.couplings[...])
        return Dense(upper + upper.T, self.bias[...], self.columns.space)

    def triangle(self) -> Triangle:
        return Triangle(self._used(self.couplings[...]), self.bias[...], self.columns.space)

    def _parameters_of(self, structure: Dense | Triangle) -> Parameters:
        return {"couplings": self._used(structure.weights), "bias": structure.bias}

    def normalisable(self, least_log_scale: jax.Array) -> Parameters:
        """Also shrinks the couplings among Gaussian units, until I − W is positive definite."""
        parameters = super().normalisable(least_log_scale)
        if len(real := np.flatnonzero(self.columns.space.real)) < 2:
            return parameters
        among = self.triangle().weights[np.ix_(real, real)]
        largest = jnp.linalg.eigvalsh(among + among.T)[-1]
        among *= _LARGEST_EIGENVALUE / jnp.maximum(largest, _LARGEST_EIGENVALUE)
        return parameters | {"couplings": self.couplings[...].at[np.ix_(real, real)].set(among)}

    def check(self) -> None:
        super().check()
        real = np.flatnonzero(self.columns.space.real)
        if len(real) > 1:
            among = np.asarray(self.structure().weights, np.float64)[np.ix_(real, real)]
            if (largest := np.linalg.eigvalsh(among)[-1]) >= 1 - 1e-6:
                raise InputError(
                    "The model cannot be normalised: the couplings among its Gaussian units have "
                    f"the eigenvalue {largest:.4g}, so along that direction the goodness grows "
                    "without bound. Scale them until every eigenvalue is below 1."
                )

    @classmethod
    def from_arrays(
        cls,
        *,
        weights: Any,
        bias: Any,
        num_visible: int | None = None,
        units: Units = "binary",
        hidden_units: str | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """The machine with G = xᵀWx/2 + bᵀx, taken literally.

        Args:
            weights: W, symmetric: [units, units], where a categorical column is one unit for each
                of its states. For a binary unit x² = x, so half of its diagonal entry joins its
                bias. Any other diagonal entry must be zero, as must those within a one-hot group.
            bias: b: [units].
            num_visible: How many of the first columns are visible. By default, all that `units`
                can describe.
            units: The type of the visible columns, or a list with that of each.
            hidden_units: By default spins only if all the columns are.
            **options: `centre` and `log_scale`, each with an entry for every Gaussian column and 0
                by default; and any `groups`, `label` and `inputs`.
        """
        weights = checks.parameter("weights", weights, (None, None))
        n, kinds = len(weights), parse_units(units)
        weights, bias = (
            checks.parameter("weights", weights, (n, n)),
            checks.parameter("bias", bias, (n,)),
        )
        if num_visible is None:
            num_visible = (
                len(kinds) if isinstance(kinds, tuple) else columns_in("weights", n, kinds)
            )
        num_visible = checks.whole("num_visible", num_visible, 1)
        used = units_in(num_visible, kinds)
        if used > n:
            raise InputError(
                f"The {num_visible} visible columns need {used} units, but the weights have only "
                f"{n} units."
            )
        _require_symmetric(weights)
        model = cls._outline(
            num_visible, n - used, units=units, hidden_units=hidden_units, **options
        )
        _require_no_own_couplings(weights, model.columns)
        diagonal = np.diag(weights)
        model.couplings = nnx.Param(jnp.asarray(np.triu(weights, 1)))
        model.bias = nnx.Param(jnp.asarray(np.where(diagonal != 0, bias + diagonal / 2, bias)))
        model.check()
        return model

    def to_arrays(self) -> dict[str, Any]:
        """The arguments of `from_arrays`."""
        structure = self.family_structure()
        return {
            "weights": np.array(structure.weights),
            "bias": np.array(structure.bias),
            "num_visible": self.num_visible,
            **self._options(),
        }


@BoltzmannMachine.recipe("num_hidden", "hidden_units")
def _recipe(n: int, config: Config, **options: Any) -> BoltzmannMachine:
    return BoltzmannMachine(n, config.get("num_hidden", min(max(n // 2, 4), 128)), **options)


def _require_no_own_couplings(weights: np.ndarray, columns: Columns) -> None:
    space, diagonal = columns.space, np.diag(weights)
    binary = (space.off == 0) & ~space.real & (columns.widths[columns.owner] == 1)
    for i in np.flatnonzero((diagonal != 0) & ~binary)[:1]:
        raise InputError(
            f"weights[{i}, {i}] is {diagonal[i]:g}, but a {columns.type_of(columns.owner[i])} unit "
            "has no coupling to itself. Set the diagonal to zero: a spin's adds only a constant, "
            "a category's belongs in its bias, and a Gaussian unit's in its log_scale."
        )
    for units in space.members:
        for i, j in units[np.argwhere(np.triu(weights[np.ix_(units, units)], 1))[:1]]:
            raise InputError(
                f"weights[{i}, {j}] is {weights[i, j]:g}, but those two are states of one unit, "
                "and are never on together. Set it to zero."
            )


def _require_symmetric(weights: np.ndarray) -> None:
    difference = np.abs(weights - weights.T)
    # Rounding may leave the two halves of a computed matrix slightly apart.
    if difference.max() > 1e-6 * np.abs(weights).max():
        i, j = np.unravel_index(difference.argmax(), difference.shape)
        raise InputError(
            f"weights is not symmetric: [{i}, {j}] is {weights[i, j]:g}, but [{j}, {i}] is "
            f"{weights[j, i]:g}. If it holds each coupling once, as a triangular J does, pass "
            "J + J.T. If you mean xᵀWx/2 as it stands, pass (W + W.T) / 2."
        )
