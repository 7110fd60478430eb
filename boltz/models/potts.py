"""The Potts model: a fully connected machine of categorical units, with none hidden."""

from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.columns import Columns, Roles
from boltz.core.errors import InputError
from boltz.core.structures import product
from boltz.core.units import Categorical
from boltz.models import Config, written
from boltz.models.base import dot
from boltz.models.machine import BoltzmannMachine


class Potts(BoltzmannMachine, family="potts"):
    """G(x) = Σᵢ<ⱼ W[i, xᵢ, j, xⱼ] + Σᵢ b[i, xᵢ], over codes xᵢ from 0 to `num_states` − 1.

    Many (W, b) give one distribution, since a function of xᵢ alone can move between them.
    `to_arrays(gauge="zero_sum")` picks the one to compare or publish.
    """

    def __init__(
        self, num_sites: int, num_states: int, *, rngs: nnx.Rngs, **roles: Unpack[Roles]
    ) -> None:
        num_sites = checks.whole("num_sites", num_sites, 1)
        super().__init__(num_sites, units=Categorical(num_states), rngs=rngs, **roles)
        self.couplings[...] *= 0  # there are no hidden units to tell apart

    def goodness(self, states: Any) -> jax.Array:
        x = self.as_units(states)  # one-hot, so a product picks out W[i, xᵢ, j, xⱼ] and b[i, xᵢ]
        return dot(product(x, self._used(self.couplings[...])), x) + dot(self.bias[...], x)

    structure, triangle = BoltzmannMachine.structure, BoltzmannMachine.triangle

    @property
    def num_sites(self) -> int:
        return self.num_visible

    @property
    def num_states(self) -> int:
        return int(self.columns.widths[0])

    @classmethod
    def from_arrays(cls, *, weights: Any, bias: Any, **roles: Unpack[Roles]) -> Self:  # type: ignore[override]
        """The model with these parameters.

        Args:
            weights: [sites, states, sites, states], with W[i, a, j, b] = W[j, b, i, a], and zero
                where i = j.
            bias: [sites, states].
        """
        bias = checks.parameter("bias", bias, (None, None))
        weights = checks.parameter("weights", weights, bias.shape * 2)
        mirrored = weights.transpose(2, 3, 0, 1)
        uneven = np.abs(weights - mirrored) > 1e-6 * np.abs(weights).max(initial=0)
        for i, a, j, b in np.argwhere(uneven)[:1].tolist():
            raise InputError(
                f"weights is not symmetric: [{i}, {a}, {j}, {b}] is {weights[i, a, j, b]:g}, but "
                f"[{j}, {b}, {i}, {a}] is {weights[j, b, i, a]:g}. If it holds each pair of sites "
                "once, pass J + J.transpose(2, 3, 0, 1). If you mean xᵀWx/2, pass half of that."
            )
        for i, a, b in np.argwhere(np.einsum("iaib->iab", weights))[:1].tolist():
            raise InputError(
                f"weights[{i}, {a}, {i}, {b}] is {weights[i, a, i, b]:g}, but a site has no "
                "coupling to itself. Set the diagonal blocks to zero."
            )
        model = cls._outline(*bias.shape, **roles)
        model.couplings = nnx.Param(jnp.asarray(np.triu(weights.reshape(bias.size, -1), 1)))
        model.bias = nnx.Param(jnp.asarray(bias.ravel()))
        return model

    def to_arrays(self, *, gauge: str | None = None) -> dict[str, Any]:
        """The arguments of `from_arrays`.

        With `gauge="zero_sum"`, each site's biases and each row and column of a pair's couplings
        sum to zero. That shifts G by a constant, and leaves the distribution as it is.
        """
        structure, shape = self.family_structure(), (self.num_sites, self.num_states)
        weights = np.array(structure.weights).reshape(shape * 2)
        bias = np.array(structure.bias).reshape(shape)
        if gauge is not None:
            checks.one_of("gauge", gauge, ("zero_sum",))
            written.require_family_form(self, "its couplings in a gauge")
            bias = bias + weights.mean(3).sum(2)
            weights = weights - weights.mean(1, keepdims=True)
            weights, bias = (x - x.mean(-1, keepdims=True) for x in (weights, bias))
            weights = (weights + weights.transpose(2, 3, 0, 1)) / 2  # against rounding
        return {"weights": weights, "bias": bias, **self.columns.roles()}


@Potts.recipe(units="categorical", grouped=False)
def _recipe(n: int, _: Config, *, units: Any, **options: Any) -> Potts:
    kind = Columns.of(n, 0, units, None).units
    if not isinstance(kind, Categorical):
        raise InputError(
            "A Potts model's columns are all categorical, with one number of states. Leave "
            "model.units unset, or use the family bm."
        )
    return Potts(n, kind.num_states, **options)
