"""Chains that are sharded over a mesh. Each device sweeps its own, and hears from no other.

The compiler divides ordinary array code by itself, but would run a hand-written kernel whole on
every device, so `apart` divides the sweeps for it. A chain's random numbers depend only on its
global number, so they are the same on any mesh.

An array's type names its mesh. It says which axis is sharded only where the mesh's axes are
Explicit. Where they are Auto, the chains are taken to be sharded over all of them.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding

from boltz.core import compat, devices
from boltz.core.devices import Axes


def apart(function: Callable, arguments: tuple, in_axes: Axes, out_axes: Axes) -> Any:
    """`function(*arguments)`, which treats each chain apart from the others and has no gradient."""
    mesh = mesh_under(arguments)
    if mesh is None or len(mesh.manual_axes) == len(mesh.axis_names):
        return function(*varying_alike(arguments))
    count = next(x.shape[i] for x, i in devices.with_axes(arguments, in_axes) if i is not None)
    size = math.prod(mesh.shape[name] for name in mesh.auto_axes)

    def over_chains(*arguments: Any) -> Any:
        pad = functools.partial(devices.padded, multiple=size)
        filled = devices.map_chains(pad, arguments, in_axes)
        results = _sharded(function, mesh, mesh.auto_axes, in_axes, out_axes)(*filled)
        return devices.first(count, results, out_axes)

    batchable = jax.custom_batching.custom_vmap(over_chains)

    @batchable.def_vmap
    def _(num_batches: int, batched: list, *arguments: Any) -> tuple:
        """The batches are sharded in place of the chains, if they say so or if only they divide."""
        mapped = jax.tree.map(lambda has: 0 if has else None, tuple(batched))
        batches = [x for x, axis in devices.with_axes(arguments, mapped) if axis is not None]
        if (stated := _stated(batches)) is not None and not mesh.auto_axes:
            each = _sharded(jax.vmap(function, mapped), mesh, stated.spec[0], mapped, 0)
        elif count % size and not num_batches % size:
            each = _sharded(jax.vmap(function, mapped), mesh, mesh.auto_axes, mapped, 0)
        else:
            each = jax.vmap(over_chains, mapped)
        results = each(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return batchable(*lax.stop_gradient(arguments))


def spread(tree: Any, mesh: AbstractMesh | None, axis: int | None = 0) -> Any:
    """Tells the compiler to keep arrays sharded along `axis`, which need not divide evenly."""
    if mesh is None or not mesh.auto_axes:
        return tree
    sharding = NamedSharding(mesh, devices.along(axis, mesh.auto_axes))
    return lax.with_sharding_constraint(tree, sharding)


def automatic(function: Callable, like: Any, *arguments: Any, **static: Any) -> Any:
    """`function(*arguments, **static)`, whose first argument holds rows of chains.

    Explicit axes would have every gather and reshape state its sharding, so the chains' are made
    Auto meanwhile. Each result is then sharded as its array in `like`, a prefix of the results.
    """
    if (sharding := _stated(jax.tree.leaves(arguments[0]))) is None:
        return function(*arguments, **static)
    leaves, tree = jax.tree.flatten(like, is_leaf=_is_none)
    specs = (devices.along(None) if x is None else jax.typeof(x).sharding.spec for x in leaves)
    shardings = tuple(NamedSharding(sharding.mesh, spec) for spec in specs)
    return _automatic(
        function, tuple(static.items()), sharding.spec[0], (tree, shardings), arguments
    )


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _automatic(function: Callable, static: tuple, names: Any, like: tuple, arguments: tuple) -> Any:
    bound, shardings = functools.partial(function, **dict(static)), jax.tree.unflatten(*like)
    return jax.sharding.auto_axes(bound, axes=names, out_sharding=shardings)(*arguments)


def mesh_under(tree: Any) -> AbstractMesh | None:
    """The mesh of several devices that is set, or else that one of these arrays lies on."""
    meshes = [jax.sharding.get_abstract_mesh()]
    if meshes[0].empty:
        meshes = [jax.typeof(x).sharding.mesh for x in jax.tree.leaves(tree)]
    return next((mesh for mesh in meshes if mesh.size > 1), None)


def varying_alike(tree: Any, *others: Any) -> Any:
    """Within a user's `shard_map`, a loop's carry must be typed as differing between devices from
    the start, if anything that goes into it does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    names = frozenset().union(*map(compat.varying, jax.tree.leaves((tree, others))))
    return jax.tree.map(lambda x: compat.as_varying(x, tuple(names - compat.varying(x))), tree)


def _stated(arrays: list) -> NamedSharding | None:
    """The sharding of the first array whose type says that its rows are sharded."""
    shardings = (jax.typeof(x).sharding for x in arrays if isinstance(x, jax.Array) and x.ndim)
    return next((sharding for sharding in shardings if sharding.spec[0]), None)


def _sharded(
    function: Callable, mesh: AbstractMesh, names: Any, in_axes: Axes, out_axes: Axes
) -> Callable:
    spec = functools.partial(devices.along, names=names or None)
    in_specs, out_specs = (jax.tree.map(spec, x, is_leaf=_is_none) for x in (in_axes, out_axes))

    def call(*arguments: Any) -> Any:
        # A vmap over sharded batches takes their axes, and then shard_map refuses to have none.
        if compat.mapped_axes() >= set(mesh.axis_names):
            return function(*arguments)
        if not mesh.auto_axes:  # Explicit types must already be as the specs say
            shardings = jax.tree.map(functools.partial(NamedSharding, mesh), in_specs)
            arguments = jax.sharding.reshard(arguments, shardings)
        options = {"in_specs": in_specs, "out_specs": out_specs, "check_vma": False}
        return jax.shard_map(function, mesh=mesh, **options)(*arguments)

    return call


def _is_none(x: Any) -> bool:
    return x is None
