"""The devices that share a job's chains, the way of arrays onto them and back, and their memory."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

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


def host_processor() -> jax.Device | None:
    """The CPU, unless JAX_PLATFORMS leaves it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def num_hosts() -> int:
    return len({device.process_index for device in visible()})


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


def packed(tree: Any) -> list[np.ndarray]:
    """A pytree as plain NumPy arrays. A random key travels as its bits."""
    return list(map(plain, jax.tree.leaves(tree)))


def unpacked(arrays: Sequence[np.ndarray], like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    restored = (
        key_like(leaf, array) if is_key(leaf) else jnp.array(array)
        for array, leaf in zip(arrays, leaves, strict=True)
    )
    return jax.tree.unflatten(structure, restored)


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def plain(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def key_like(key: jax.Array, bits: np.ndarray) -> jax.Array:
    """The inverse of `plain`, for a key of the same implementation as `key`."""
    return jax.random.wrap_key_data(jnp.array(bits), impl=jax.random.key_impl(key))


class Capacity(NamedTuple):
    num_bytes: int
    holder: str  # such as "this machine has", for a message


@functools.cache
def host_memory(root: Path = Path("/")) -> Capacity:
    """The machine's memory, or what a container or a batch job may use of it."""
    physical = Capacity(
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), "this machine has"
    )
    allowed = (Capacity(x, "this process's cgroup allows") for x in _cgroup_limits(root))
    return min([physical, *allowed], key=lambda capacity: capacity.num_bytes)


def device_memory(*, pooled: bool = False) -> Capacity:
    """What JAX may allocate on the default device, or on all of them. A CPU uses the host's."""
    found = visible(local=True)[0]
    limit = (found.memory_stats() or {}).get("bytes_limit")
    if found.platform == "cpu" or not limit:
        return host_memory()
    if pooled and (count := jax.device_count(found.platform)) > 1:
        return Capacity(count * limit, f"the {count} devices ({found.device_kind}) have")
    return Capacity(limit, f"the device ({found.device_kind}) has")


def _cgroup_limits(root: Path) -> Iterator[int]:
    """A limit can be set at any level above the process, in either version of cgroups.

    In a container, the top of the mount is the container's own group.
    """
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, name = "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for level in (own, *own.parents):
            if (text := _read(root / mount / level / name).strip()).isdecimal():
                yield int(text)


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
