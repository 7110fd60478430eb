"""The native sweeps, which are in `core/native`, as a JAX function. `jax.export` refuses the call.

They share the chains among XLA's threads. What a sweep costs depends on the kernel:

- A fully connected or layered machine pays for each flip. A chain keeps its fields, in strips of 64
  units, and adds only the rows of W whose units have changed, so cold and sparse models are the
  fastest. Hot chains look theirs up in tables, if a call has 64 chains or more.
- Kept fields are summed afresh every 32 sweeps, and more often if a weight exceeds 8. How a run is
  cut into calls can thus change a rounding.
- Each call in strips copies the weights: once those of a fully connected machine, twice a layered
  one's, and up to four times for categories that fill a strip poorly. So one call of ten sweeps is
  cheaper than ten of one, and for one sweep of a few chains the JAX kernels can be the faster.
- A Potts model pays for each neighbour, and makes no copy. With a few dozen chains or fewer,
  reading W is most of a sweep.
- A graph has a chain in each lane of a vector, so fewer than 16 chains leave some of AVX-512 idle.
  Small machines are swept as graphs too (see `strips.is_small`).
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core.blocks import Blocks
from boltz.core.native import library
from boltz.core.structures import Dense, Layered, Network, Sparse, Structure
from boltz.kernels import strips
from boltz.kernels.kernel import Job

_FEW_STATES, _MOST_IN_STRIPS = 12, 4096


class _Chains(NamedTuple):
    """Each has a row for every chain, or one that they share. An absent clamp has none."""

    keys: jax.Array  # two words of key, and the number of the first sweep
    numbers: jax.Array
    states: jax.Array
    clamp: jax.Array
    bias: jax.Array
    base: jax.Array
    betas: jax.Array  # a row holds each sweep's, or one for all


def supports(structure: Structure) -> bool:
    return structure.pairwise and not (structure.tied or structure.space.has_reals)


def run(structure: Structure, job: Job, vectors: str) -> tuple[jax.Array, jax.Array]:
    """The twin of `sweeps.run`."""
    assert not isinstance(structure, Network)
    structure, job = lax.stop_gradient((structure, job))  # a draw has no gradient
    setting, space = job.setting, structure.space
    if isinstance(structure, Blocks) and structure.pairs.complete and _has_small_blocks(structure):
        structure = structure.dense()
    chains = _Chains(
        jnp.stack([*job.key, job.first_sweep])[None],
        setting.chains,
        job.states,
        jnp.zeros((0, space.size), bool) if setting.clamp is None else setting.clamp.astype(bool),
        _table(structure.bias),
        _table(np.zeros(space.size) if setting.base is None else setting.base),
        _table(1 if job.betas is None else job.betas.T),
    )
    weights = [jnp.asarray(x, jnp.float32) for x in jax.tree.leaves(structure.weights)]
    if isinstance(structure, Sparse):
        name, arrays = library.GRAPH, [*weights, *jax.tree.leaves(structure.wiring.tiles)]
    elif isinstance(structure, Blocks):
        name, arrays = library.POTTS, [*weights, structure.pairs.ends]
    elif strips.is_small(space, widths := _widths(structure)):
        flat = jnp.concatenate([x.ravel() for x in weights])
        name, arrays = library.GRAPH, [flat, *jax.tree.leaves(strips.as_graph(widths))]
    else:
        name, arrays = library.MACHINE, [*strips.plan(space, widths), *weights]
    num_gaps = chains.betas.shape[1] if job.with_gaps else 0
    call = _batching(functools.partial(_call, name, library.LANES[vectors], num_gaps))
    return call(chains, (job.num_sweeps, np.asarray(space.off, np.float32), *arrays))


def _has_small_blocks(structure: Blocks) -> bool:
    """They would leave most of a vector idle, so strips are faster, if the whole of W is small."""
    return structure.weights.shape[-1] <= _FEW_STATES and structure.space.size <= _MOST_IN_STRIPS


def _table(array: Any) -> jax.Array:
    return jnp.atleast_2d(jnp.asarray(array, jnp.float32))


def _widths(structure: Dense | Layered) -> tuple[int, ...]:
    if isinstance(structure, Dense):
        return (structure.space.size,)
    return tuple(layer.stop - layer.start for layer in structure.layers)


def _call(name: str, lanes: int, num_gaps: int, chains: _Chains, shared: tuple) -> tuple:
    shapes = (chains.states.shape, (num_gaps, len(chains.states)))
    call = jax.ffi.ffi_call(name, [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes])
    arguments = (shared[0], *chains._replace(betas=chains.betas.T), *shared[1:])
    return tuple(call(*arguments, lanes=np.int32(lanes)))


def _batching(call: Any) -> Any:
    """Under `vmap`, batches that share their weights become more chains of one call."""
    batchable = jax.custom_batching.custom_vmap(call)
    in_turn = jax.custom_batching.sequential_vmap(batchable)

    @batchable.def_vmap
    def _(size: int, batched: list, chains: _Chains, shared: tuple) -> tuple:
        if any(batched[1]):
            axes = jax.tree.map(lambda has: 0 if has else None, tuple(batched))
            return jax.vmap(in_turn, axes)(chains, shared), (True, True)

        shape = chains.states.shape[-2:]

        def merged(array: jax.Array, has: bool) -> jax.Array:
            rows, *rest = array.shape[has:]
            if not rows or (rows == 1 and not has):
                return array
            return jnp.broadcast_to(array, (size, shape[0], *rest)).reshape(size * shape[0], *rest)

        whole = _Chains(*map(merged, chains, batched[0]))
        numbers, states = (jnp.broadcast_to(x, (size * shape[0], *x.shape[1:])) for x in whole[1:3])
        states, gaps = batchable(whole._replace(numbers=numbers, states=states), shared)
        gaps = gaps.reshape(len(gaps), size, shape[0]).swapaxes(0, 1)
        return (states.reshape(size, *shape), gaps), (True, True)

    return batchable
