"""The product Wx of a Potts model, at its true cost, and the product that gives its gradient.

A row of L sites has L units on, so it touches L rows of W, where a matrix product would touch those
of every state. A CPU runs that natively. The two products are each other's transposes, so as JAX
primitives they have derivatives of every order.

    couple(W, x)[n, i, a] = Σⱼ Σ_b W[i, a, j, b] x[n, j, b]
    outer(r, x)[i, a, j, b] = Σₙ r[n, i, a] x[n, j, b] + x[n, i, a] r[n, j, b]
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from boltz.core.native import library
from boltz.core.pairs import Pairs
from boltz.core.structures import product

_ENTRIES = 2**24  # that a plain product of some of the pairs gathers at once


def couple(pairs: Pairs, blocks: Any, states: Any) -> jax.Array:
    """[..., units] -> [..., units]. `states` may be any numbers, but one-hot is fastest."""
    blocks, states = jnp.asarray(blocks, jnp.float32), jnp.asarray(states, jnp.float32)
    rows, vectors = states.reshape(-1, states.shape[-1]), library.vectors()
    meshes = (
        jax.sharding.get_abstract_mesh(),
        *(jax.typeof(x).sharding.mesh for x in (blocks, rows)),
    )
    if not all(mesh.empty for mesh in meshes):  # only plain code can be divided among devices
        return _plain_couple(blocks, rows, pairs).reshape(states.shape)
    return _couple(blocks, rows, pairs, vectors and library.LANES[vectors]).reshape(states.shape)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _couple(blocks: jax.Array, rows: jax.Array, pairs: Pairs, lanes: int | None) -> jax.Array:
    return _COUPLE.bind(blocks, rows, pairs=pairs, lanes=lanes)


def _plain_couple(blocks: jax.Array, x: jax.Array, pairs: Pairs) -> jax.Array:
    if pairs.complete:
        return product(x, pairs.matrix(blocks))
    sites = x.reshape(len(x), pairs.num_sites, blocks.shape[-1])

    def field(site: jax.Array) -> jax.Array:
        others, weights = pairs.onto(blocks, site)
        return product(sites[:, others].reshape(len(x), len(weights)), weights)

    count = _ENTRIES // max(1, len(x) * pairs.neighbours.shape[1] * blocks.shape[-1]) or 1
    fields = lax.map(field, jnp.arange(pairs.num_sites), batch_size=count)
    return fields.swapaxes(0, 1).reshape(x.shape)


def _plain_outer(r: jax.Array, x: jax.Array, pairs: Pairs) -> jax.Array:
    if pairs.complete:
        return pairs.blocks((matrix := product(r.T, x)) + matrix.T)
    shape = len(x), pairs.num_sites, x.shape[1] // pairs.num_sites
    first, second = (
        jnp.concatenate([a.reshape(shape), b.reshape(shape)]) for a, b in ((r, x), (x, r))
    )

    def block(ends: jax.Array) -> jax.Array:
        return product(first[:, ends[0]].T, second[:, ends[1]])

    count = _ENTRIES // max(1, len(first) * shape[2]) or 1
    return lax.map(block, jnp.asarray(pairs.ends), batch_size=count)


def _primitive(name: str, plain: Callable, shape_of: Callable) -> Primitive:
    """Linear in each of its two arguments. The native kernel needs the second to be sparse, which
    its tangents and cotangents are not."""
    primitive = Primitive(name)

    def anywhere(first: jax.Array, x: jax.Array, *, pairs: Pairs, lanes: Any = None) -> jax.Array:
        return plain(first, x, pairs)

    def on_cpu(first: jax.Array, x: jax.Array, *, pairs: Pairs, lanes: int | None) -> jax.Array:
        if not (lanes and first.size and x.size):
            return plain(first, x, pairs)
        call = jax.ffi.ffi_call(name, jax.ShapeDtypeStruct(shape_of(x, pairs), jnp.float32))
        return call(pairs.ends, first, x, lanes=np.int32(lanes))

    def jvp(primals: tuple, tangents: tuple, *, pairs: Pairs, lanes: int | None) -> tuple:
        (first, x), bind = primals, functools.partial(primitive.bind, pairs=pairs)
        terms = [] if type(tangents[0]) is ad.Zero else [bind(tangents[0], x, lanes=lanes)]
        terms += [] if type(tangents[1]) is ad.Zero else [bind(first, tangents[1], lanes=None)]
        return bind(first, x, lanes=lanes), sum(terms[1:], terms[0])

    def batched(arguments: tuple, axes: tuple, *, pairs: Pairs, lanes: int | None) -> tuple:
        if primitive is not _COUPLE or axes[0] is not None:
            return jax.vmap(functools.partial(plain, pairs=pairs), tuple(axes))(*arguments), 0
        x = jnp.moveaxis(arguments[1], axes[1], 0)
        return _couple(arguments[0], x.reshape(-1, x.shape[-1]), pairs, lanes).reshape(x.shape), 0

    primitive.def_impl(anywhere)
    primitive.def_abstract_eval(
        lambda _, x, *, pairs, lanes: jax.core.ShapedArray(shape_of(x, pairs), jnp.float32)
    )
    mlir.register_lowering(primitive, mlir.lower_fun(anywhere, False))
    mlir.register_lowering(primitive, mlir.lower_fun(on_cpu, False), platform="cpu")
    ad.primitive_jvps[primitive], batching.primitive_batchers[primitive] = jvp, batched
    return primitive


def _couple_transposed(r: Any, blocks: Any, x: Any, *, pairs: Pairs, lanes: int | None) -> tuple:
    r = ad.instantiate_zeros(r)
    if ad.is_undefined_primal(blocks):
        return _OUTER.bind(r, x, pairs=pairs, lanes=lanes), None
    return None, _couple(blocks, r, pairs, None)


def _outer_transposed(blocks: Any, r: Any, x: Any, *, pairs: Pairs, lanes: int | None) -> tuple:
    blocks = ad.instantiate_zeros(blocks)
    if ad.is_undefined_primal(r):
        return _couple(blocks, x, pairs, lanes), None
    return None, _couple(blocks, r, pairs, None)


_COUPLE = _primitive(library.COUPLE, _plain_couple, lambda x, _: x.shape)
_OUTER = _primitive(
    library.OUTER, _plain_outer, lambda x, pairs: (len(pairs), *[x.shape[1] // pairs.num_sites] * 2)
)
ad.primitive_transposes[_COUPLE] = _couple_transposed
ad.primitive_transposes[_OUTER] = _outer_transposed
