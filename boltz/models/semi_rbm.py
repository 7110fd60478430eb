"""The semi-restricted Boltzmann machine (Osindero and Hinton 2008)."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.structures import Dense, product
from boltz.models import Config
from boltz.models.base import dot
from boltz.models.machine import BoltzmannMachine


class SemiRBM(BoltzmannMachine, family="semi_rbm"):
    """An RBM whose visible units are also coupled (Osindero and Hinton 2008).

        G(v, h) = vᵀLv/2 + vᵀWh + aᵀv + bᵀh

    The hidden units are independent given a row, and so are summed out exactly. Its arrays are
    those of a `BoltzmannMachine`, with zeros between hidden units.

    Args:
        num_visible: How many columns a row has.
        num_hidden: How many hidden units there are.
        **options: `rngs`, and any `units`, `hidden_units`, `groups`, `label` and `inputs`, as for a
            `BoltzmannMachine`.
    """

    def __init__(self, num_visible: int, num_hidden: int, **options: Any) -> None:
        super().__init__(num_visible, checks.whole("num_hidden", num_hidden, 1), **options)

    def _used(self, weights: jax.Array) -> jax.Array:
        visible = jnp.arange(len(weights)) < self.columns.space.num_visible
        return jnp.where(visible[:, None], super()._used(weights), 0)

    def goodness(self, states: Any) -> jax.Array:
        x, n = self.as_units(states), self.columns.space.num_visible
        v, rows = x[..., :n], self._used(self.couplings[...])[:n]  # L above its diagonal, then W
        return dot(product(v, rows), x) + dot(self.bias[...], x) - self.z_squared(v) / 2

    def structure(self) -> Dense:
        return dataclasses.replace(super().structure(), hidden_coupled=False)

    triangle = BoltzmannMachine.triangle

    @classmethod
    def from_arrays(cls, **arrays: Any) -> Self:
        """As `BoltzmannMachine.from_arrays`. It needs `num_visible`, or a list of `units`."""
        model = super().from_arrays(**arrays)
        n = model.columns.space.num_visible
        for i, j in n + np.argwhere(model.couplings[n:, n:])[:1]:
            raise InputError(
                f"weights[{i}, {j}] is {model.couplings[i, j]:g}, but a SemiRBM has no coupling "
                "between hidden units. Set it to zero, or use a BoltzmannMachine."
            )
        return model


@SemiRBM.recipe("num_hidden", "hidden_units")
def _recipe(n: int, config: Config, **options: Any) -> SemiRBM:
    return SemiRBM(n, config.get("num_hidden", min(max(n // 2, 16), 128)), **options)
