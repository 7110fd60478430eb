"""The compiled steps on several devices, behind a call that takes and returns whole arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding

from boltz.core import devices
from boltz.learning.batches import Batch


class Parallel:
    """`advance(state, key, batches, ...)`, with the state donated, on the mesh of `among`.

    Every host of the mesh makes the same calls. The chains are dealt out before the first step and
    gathered after the last, so the loop and its checkpoints never see a sharded array.
    """

    def __init__(self, advance: Callable, among: Sequence[jax.Device]) -> None:
        self._mesh = devices.mesh_of(among)
        whole = NamedSharding(self._mesh, devices.along(None))
        self._advance = jax.jit(advance, donate_argnums=0, out_shardings=whole)

    def __call__(self, *arguments: Any) -> Any:
        return devices.own_copy(self._advance(*self._placed(*arguments)))

    def trace(self, *arguments: Any) -> jax.stages.Traced:
        return self._advance.trace(*self._placed(*arguments))

    def lower(self, *arguments: Any) -> jax.stages.Lowered:
        return self.trace(*arguments).lower()

    def _placed(self, state: Any, key: jax.Array, batches: Batch, *rest: Any) -> tuple:
        state, key, rest = devices.put((state, key, rest), self._mesh)
        axis = batches.weights.ndim - 1  # that of the rows
        even = batches.weights.shape[axis] % self._mesh.size == 0
        return state, key, devices.put(batches, self._mesh, axis if even else None), *rest
