"""The structure of a Potts model: a block of weights for each pair of sites that is coupled."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.couple import couple
from boltz.core.pairs import Pairs
from boltz.core.space import Space, backend
from boltz.core.structures import Dense, Quadratic, Square, if_one_site

_STATIC = {"static": True}
_MOST_ON_HOST = 4096  # units, up to which NumPy makes the products, in the arrays' own precision


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Blocks(Quadratic):
    """`weights` is [pairs, states, states]. Every site has as many states, and none is hidden."""

    weights: jax.Array
    bias: jax.Array
    space: Space = dataclasses.field(metadata=_STATIC)
    pairs: Pairs = dataclasses.field(metadata=_STATIC)
    blocked = True

    @property
    def num_couplings(self) -> int:
        return self.weights.size

    @property
    def axes(self) -> list[tuple[slice, ...]]:
        return [()]

    @property
    def update_time(self) -> float:
        return 3 + len(self.pairs) / self.space.size

    def couple(self, states: Any) -> Any:
        if backend(self.weights, states) is jnp:
            return couple(self.pairs, self.weights, states)
        if self.space.size <= _MOST_ON_HOST:
            return states @ self._on_host
        found = couple(self.pairs, self._on_device, states)
        return np.asarray(found, np.result_type(self.weights, states))

    @functools.cached_property
    def _on_host(self) -> np.ndarray:
        return self.pairs.matrix(self.weights)

    @functools.cached_property
    def _on_device(self) -> jax.Array:
        return jnp.asarray(self.weights, jnp.float32)

    def dense(self) -> Dense:
        return Dense(self.pairs.matrix(self.weights), self.bias, self.space)

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        return square(self.weights).sum()

    def summable(self, free: np.ndarray) -> np.ndarray:
        return if_one_site(self.space, free)
