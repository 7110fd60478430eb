"""The devices that share a job's chains, and the way of arrays onto them and back."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

CHAINS = "chains"  # the one axis of our meshes


def visible(*, local: bool = False) -> tuple[jax.Device, ...]:
    """Every device, or this host's. A user who has chosen a device or a mesh keeps that choice."""
    chosen = jax.config.jax_default_device
    if isinstance(chosen, jax.Device):
        return (chosen,)
    found = tuple(jax.local_devices(backend=chosen) if local else jax.devices(chosen))
    return found if jax.sharding.get_abstract_mesh().empty else found[:1]


def mesh_of(devices: Sequence[jax.Device]) -> Mesh:
    return Mesh(np.array(devices), (CHAINS,), axis_types=(jax.sharding.AxisType.Auto,))


def along(axis: int | None, names: Any = CHAINS) -> PartitionSpec:
    """An array is cut along `axis`, or if that is None, is whole on every device."""
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, names)


def put(tree: Any, mesh: Mesh, axis: int | None = None) -> Any:
    """Onto the mesh. Where that spans hosts, each must have the same `tree`, and none sends any."""
    sharding = NamedSharding(mesh, along(axis))
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)

    def from_own_copy(leaf: Any) -> jax.Array:
        shape = np.shape(leaf)
        places = sharding.addressable_devices_indices_map(shape).items()
        parts = [jax.device_put(leaf if axis is None else leaf[at], to) for to, at in places]
        return jax.make_array_from_single_device_arrays(shape, sharding, parts)

    return jax.tree.map(from_own_copy, tree)


def own_copy(tree: Any) -> Any:
    """Arrays that are whole on every device, as ordinary ones on this host's first."""
    return jax.tree.map(lambda array: array.addressable_data(0), tree)


def padded(array: Any, axis: int, multiple: int) -> Any:
    """With zeros at the end of `axis`. A kernel takes such a chain as one yet to be drawn."""
    widths = [(0, -size % multiple if i == axis else 0) for i, size in enumerate(array.shape)]
    if not widths[axis][1]:
        return array
    return (np if isinstance(array, np.ndarray) else jax.numpy).pad(array, widths)


class Spread:
    """`count` chains, dealt out over this host's devices. On one device it changes nothing.

    An array must divide evenly, so copies of the last chain fill it out until it is gathered.
    """

    def __init__(self, count: int) -> None:
        found = visible(local=True)
        self.count, self._mesh = count, mesh_of(found) if len(found) > 1 else None
        self._filled = np.minimum(np.arange(count + -count % len(found)), count - 1)

    def chains(self, tree: Any, axis: int = 0) -> Any:
        """Arrays that have an entry for each chain along `axis`."""
        if self._mesh is None:
            return tree
        if len(self._filled) > self.count:
            tree = jax.tree.map(lambda array: array.take(self._filled, axis), tree)
        return put(tree, self._mesh, axis)

    def shared(self, tree: Any) -> Any:
        """Arrays that all the chains use."""
        return jax.device_put(tree) if self._mesh is None else put(tree, self._mesh)

    def gathered(self, tree: Any, axis: int = 0) -> Any:
        """The inverse of `chains`, on the host."""
        kept = (*[slice(None)] * axis, slice(self.count))
        return jax.tree.map(lambda array: np.asarray(array)[kept], tree)
