"""The devices that share a job's chains, and the way of arrays onto them and back."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

CHAINS = "chains"  # the one axis of our meshes

Axes = Any  # a prefix of a pytree: where each array has its chains, or None if they share it


def visible(*, local: bool = False) -> tuple[jax.Device, ...]:
    """Every device, or this host's. A user who has chosen a device or a mesh keeps that choice."""
    chosen = jax.default_device.value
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
    return (np if isinstance(array, np.ndarray) else jnp).pad(array, widths)


def with_axes(tree: Any, axes: Axes) -> list[tuple[Any, int | None]]:
    prefix: Any
    leaves, prefix = jax.tree.flatten(axes, is_leaf=lambda axis: axis is None)
    parts = zip(prefix.flatten_up_to(tree), leaves, strict=True)
    return [(array, axis) for part, axis in parts for array in jax.tree.leaves(part)]


def map_chains(function: Callable, tree: Any, axes: Axes, shared: Callable = lambda x: x) -> Any:
    """`function(array, axis)` of the arrays that have chains, and `shared` of the others."""
    leaves = [shared(x) if axis is None else function(x, axis) for x, axis in with_axes(tree, axes)]
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def first(count: int, tree: Any, axes: Axes) -> Any:
    """The first `count` chains."""
    return map_chains(lambda x, axis: x[(*[slice(None)] * axis, slice(count))], tree, axes)


class Spread:
    """`count` chains, dealt out over this host's devices. With one device it does nothing.

    An array must divide evenly, so copies of the last chain fill it out until it is gathered.
    """

    def __init__(self, count: int) -> None:
        found = visible(local=True)
        self.count, self.num_devices = count, len(found)
        self._mesh = mesh_of(found) if len(found) > 1 else None

    def place(self, tree: Any, axes: Axes) -> Any:
        if (mesh := self._mesh) is None:
            return tree

        def deal(array: Any, axis: int) -> jax.Array:
            if extra := -self.count % mesh.size:
                array = array.take(np.arange(self.count + extra).clip(max=self.count - 1), axis)
            return put(array, mesh, axis)

        return map_chains(deal, tree, axes, lambda array: put(array, mesh))

    def gather(self, tree: Any, axes: Axes = 0) -> Any:
        """The inverse of `place`. From several devices, the arrays come back as NumPy's."""
        return tree if self._mesh is None else first(self.count, jax.device_get(tree), axes)
