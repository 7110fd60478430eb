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

from boltz.core import devices

Axes = Any  # a prefix of a pytree: where each array has its chains, or None if they share it


def apart(function: Callable, arguments: tuple, in_axes: Axes, out_axes: Axes) -> Any:
    """`function(*arguments)`, which treats each chain apart from the others and has no gradient."""
    mesh = mesh_under(arguments)
    if mesh is None or len(mesh.manual_axes) == len(mesh.axis_names):
        return function(*varying_alike(arguments))
    arguments = lax.stop_gradient(arguments)
    if not mesh.auto_axes:
        return _sharded(function, mesh, arguments, None, None)
    count = next(x.shape[axis] for axis, x in _paired(in_axes, arguments) if axis is not None)

    def over_chains(*arguments: Any) -> Any:
        filled = _each(functools.partial(devices.padded, multiple=_size(mesh)), in_axes, arguments)
        results = _sharded(function, mesh, filled, in_axes, out_axes)
        return _each(lambda x, axis: lax.slice_in_dim(x, 0, count, axis=axis), out_axes, results)

    batchable = jax.custom_batching.custom_vmap(over_chains)

    @batchable.def_vmap
    def _(size: int, batched: list, *arguments: Any) -> tuple:
        mapped = jax.tree.map(lambda has: 0 if has else None, tuple(batched))
        if count % _size(mesh) and not size % _size(mesh):  # then it is the batches that divide
            results = _sharded(jax.vmap(function, mapped), mesh, arguments, mapped, 0)
        else:
            results = jax.vmap(over_chains, mapped)(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return batchable(*arguments)


def spread(tree: Any, mesh: AbstractMesh | None, axis: int | None = 0) -> Any:
    """Tells the compiler to keep arrays sharded along `axis`, which need not divide evenly."""
    if mesh is None or not mesh.auto_axes:
        return tree
    sharding = NamedSharding(mesh, devices.along(axis, mesh.auto_axes))
    return lax.with_sharding_constraint(tree, sharding)


def automatic(function: Callable, like: Any, *arguments: Any, **static: Any) -> Any:
    """`function(*arguments, **static)`, whose first argument has a row for each chain.

    Explicit axes would have every gather and reshape state its sharding, so the chains' are made
    Auto meanwhile. Each result is then sharded as its array in `like`, a prefix of the results.
    """
    sharding = jax.typeof(arguments[0]).sharding
    if not (names := sharding.spec[0]):
        return function(*arguments, **static)
    leaves, tree = jax.tree.flatten(like, is_leaf=_is_none)
    specs = (devices.along(None) if x is None else jax.typeof(x).sharding.spec for x in leaves)
    shardings = tuple(NamedSharding(sharding.mesh, spec) for spec in specs)
    return _automatic(function, tuple(static.items()), names, (tree, shardings), arguments)


@jax.jit(static_argnums=(0, 1, 2, 3))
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
    names = frozenset().union(*map(_varying, jax.tree.leaves((tree, others))))
    return jax.tree.map(lambda x: lax.pcast(x, tuple(names - _varying(x)), to="varying"), tree)


def _varying(array: Any) -> frozenset:
    return jax.typeof(array).manual_axis_type.varying


def _sharded(
    function: Callable, mesh: AbstractMesh, arguments: tuple, in_axes: Axes, out_axes: Axes
) -> Any:
    spec = functools.partial(devices.along, names=mesh.auto_axes)
    in_specs, out_specs = (jax.tree.map(spec, x, is_leaf=_is_none) for x in (in_axes, out_axes))
    options = {"in_specs": in_specs, "out_specs": out_specs, "check_vma": False}
    return jax.shard_map(function, mesh=mesh, **options)(*arguments)


def _size(mesh: AbstractMesh) -> int:
    return math.prod(mesh.shape[name] for name in mesh.auto_axes)


def _is_none(x: Any) -> bool:
    return x is None


def _paired(axes: Axes, tree: Any) -> list[tuple[int | None, Any]]:
    leaves, prefix = jax.tree.flatten(axes, is_leaf=_is_none)
    parts = zip(leaves, prefix.flatten_up_to(tree), strict=True)
    return [(axis, array) for axis, part in parts for array in jax.tree.leaves(part)]


def _each(function: Callable, axes: Axes, tree: Any) -> Any:
    """`function(array, axis)` of the arrays that have chains."""
    leaves = [x if axis is None else function(x, axis) for axis, x in _paired(axes, tree)]
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)
