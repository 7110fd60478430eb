"""Many sweeps in one compiled call, on the kernel that suits the structure and the device."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import lax

from boltz.core import checks
from boltz.core.blocks import Blocks
from boltz.core.convolutional import Convolutional
from boltz.core.devices import Axes
from boltz.core.space import Space
from boltz.core.structures import Dense, Layered, Network, Sparse, Structure
from boltz.core.terms import HigherOrder
from boltz.kernels import (
    ancestral,
    backends,
    blocks,
    convolutional,
    dense,
    higher,
    layered,
    native,
    network,
    random,
    sharding,
    sparse,
)
from boltz.kernels.kernel import Job, Kernel, Setting


@jax.jit
def gibbs(
    structure: Structure,
    key: jax.Array,
    states: jax.Array,
    num_sweeps: int | jax.Array,
    *,
    clamp: jax.Array | None = None,
    beta: jax.Array | None = None,
    first_chain: int | jax.Array = 0,
    first_sweep: int | jax.Array = 0,
) -> jax.Array:
    """Sweeps chains that sample exp(βG): [chains, units] -> [chains, units].

    `first_chain` and `first_sweep` place this call in a larger job, whose draws then do not depend
    on how it is cut into calls.
    """
    setting = setting_of(structure.space, states, clamp, first_chain=first_chain)
    betas = None if beta is None else jnp.reshape(beta, (1, -1))
    job = Job(*_counters(key, first_sweep, num_sweeps), states, setting, betas, with_gaps=False)
    return run(structure, job)[0]


@functools.partial(jax.jit, static_argnames="with_gaps")
def along(
    structure: Structure,
    key: jax.Array,
    states: jax.Array,
    betas: jax.Array,
    *,
    base: jax.Array | None = None,
    precision: jax.Array | float = 0.0,
    clamp: jax.Array | None = None,
    first_sweep: int | jax.Array = 0,
    chains: jax.Array | None = None,
    with_gaps: bool = True,
) -> tuple[jax.Array, jax.Array]:
    """Sweeps once at each of `betas` ([sweeps] or [sweeps, chains]), on the path from G₀.

    `base` holds the fields of G₀, and `precision` that of its real units. `chains` numbers the
    chains, if they are not counted from zero.
    Returns the last states, and `with_gaps`, G − G₀ after each sweep: [sweeps, chains].
    """
    setting = setting_of(structure.space, states, clamp, base, precision)
    setting = setting if chains is None else setting._replace(chains=chains)
    betas = betas[:, None] if betas.ndim == 1 else betas
    job = Job(*_counters(key, first_sweep, len(betas)), states, setting, betas, with_gaps)
    return run(structure, job)


def run(structure: Structure, job: Job) -> tuple[jax.Array, jax.Array]:
    """Returns the last states, and the gaps: [sweeps, chains], or [0, chains] if not wanted."""
    setting = Setting._make((0, 0, _rows(job.setting.base), None))
    betas = None if job.betas is None or job.betas.shape[1] == 1 else 1
    shared: Axes = None
    axes: Axes = {"states": 0, "setting": setting, "betas": betas, "with_gaps": job.with_gaps}
    in_axes = (chain_axes(structure), Job(shared, shared, shared, **axes))
    return sharding.apart(_on_device, (structure, job), in_axes, (0, 1))


def chain_axes(structure: Structure) -> Axes:
    """Each chain may have biases of its own."""
    if isinstance(structure, Network) or _rows(structure.bias) is None:
        return None
    return dataclasses.replace(jax.tree.map(lambda _: None, structure), bias=0)


def _rows(array: jax.Array | None) -> int | None:
    return 0 if array is not None and array.ndim == 2 and len(array) > 1 else None


def _on_device(structure: Structure, job: Job) -> tuple[jax.Array, jax.Array]:
    """The device is known only when the program is lowered, so each one's kernel is traced."""
    sequential: Callable = functools.partial(_loop, parallel=False)
    if backends.asked() == "jax" or not len(job.states):  # a native kernel has no empty grid
        return sequential(structure, job)
    parallel = functools.partial(_loop, parallel=True)
    others = parallel if backends.has_parallel_form(structure, len(job.states)) else sequential
    cpu = others if backends.asked() in ("parallel", "gpu") else sequential
    if vectors := backends.vectors_for(structure):
        cpu = functools.partial(_native, vectors=vectors)
    if cpu is others:
        return cpu(structure, job)
    return lax.platform_dependent(structure, job, cpu=cpu, default=others)


@functools.partial(jax.jit, static_argnums=0)
def independent(
    space: Space,
    key: jax.Array,
    fields: jax.Array,
    precision: jax.Array | float = 1.0,
    first_chain: jax.Array | None = None,
) -> jax.Array:
    """Draws units that feel only their own field: [chains, units] -> [chains, units]."""
    chains, index = (jnp.arange(size, dtype=jnp.uint32) for size in fields.shape)
    chains = chains if first_chain is None else chains + first_chain.astype(jnp.uint32)
    bits = random.bits_of(random.words_of(key), chains[:, None], index)
    return random.draw(space, bits, fields, precision)


def noise(key: jax.Array, num_chains: int, space: Space) -> jax.Array:
    """Uniformly random states, with standard normal real units: [chains, units]."""
    checks.chains(key, num_chains, space.size)
    return independent(space, key, jnp.zeros((num_chains, space.size), jnp.float32))


def starts(structure: Structure, key: jax.Array, num_chains: int) -> jax.Array:
    """Where free chains begin: at draws of the base if there is one, and else at noise."""
    states = noise(key, num_chains, structure.space)
    if not structure.anchored:
        return states
    anchored: Any = structure
    count, chains = structure.space.num_visible, jnp.arange(num_chains, dtype=jnp.uint32)
    unknown = jnp.full((num_chains, count), jnp.nan)
    drawn = ancestral.draw(anchored.base.model, jax.random.fold_in(key, 1), chains, unknown)
    return states.at[:, :count].set(anchored.coding.scaled(drawn))


def setting_of(
    space: Space,
    states: jax.Array,
    clamp: jax.Array | None,
    base: jax.Array | None = None,
    precision: jax.Array | float = 0.0,
    first_chain: int | jax.Array = 0,
) -> Setting:
    chex.assert_shape(states, (None, space.size))
    chex.assert_type(states, jnp.float32)
    chains = jnp.asarray(first_chain, jnp.uint32) + jnp.arange(len(states), dtype=jnp.uint32)
    clamp = None if clamp is None else jnp.broadcast_to(clamp, states.shape)
    narrowing = jnp.where(space.real, jnp.float32(1) - precision, 0) if space.has_reals else None
    return Setting(chains, clamp, base, narrowing)


def _counters(key: jax.Array, first: Any, count: Any) -> tuple[random.Words, jax.Array, jax.Array]:
    return random.words_of(key), jnp.asarray(first).astype(jnp.uint32), jnp.int32(count)


def _native(structure: Structure, job: Job, vectors: Any) -> tuple[jax.Array, jax.Array]:
    return sharding.varying_alike(native.run(structure, job, vectors), job)


def _loop(structure: Structure, job: Job, *, parallel: bool) -> tuple[jax.Array, jax.Array]:
    kernel, betas = _kernel(structure, job.setting, parallel=parallel), job.betas
    if betas is not None and betas.shape[1] == 1:
        betas = betas[:, 0]

    def sweep(packed: chex.ArrayTree, rung: tuple) -> tuple[chex.ArrayTree, jax.Array]:
        index, beta = rung
        key = random.for_sweep(job.key, job.first_sweep + jnp.uint32(index))
        return sharding.varying_alike(kernel.sweep(key, packed, beta), job)

    packed, gaps = kernel.pack(job.states), jnp.zeros((0, len(job.states)), jnp.float32)
    gaps = sharding.varying_alike(gaps, job)
    if betas is not None and job.with_gaps:
        packed, gaps = lax.scan(sweep, packed, (jnp.arange(len(betas)), betas))
    else:

        def plain(index: jax.Array, packed: chex.ArrayTree) -> chex.ArrayTree:
            beta = None if betas is None else betas[index if len(betas) > 1 else 0]
            return sweep(packed, (index, beta))[0]

        # A GPU's host need not test a count that is part of the program.
        count = job.num_sweeps if betas is None or len(betas) == 1 else len(betas)
        packed = lax.fori_loop(0, count, plain, packed)
    return kernel.unpack(packed), gaps.astype(jnp.float32)


def _kernel(structure: Structure, setting: Setting, *, parallel: bool) -> Kernel:
    if isinstance(structure, Blocks):
        if not structure.pairs.complete:
            return blocks.kernel(structure, setting)
        structure = structure.dense()
    matrix_units = parallel and backends.uses_matrix_units(structure, len(setting.chains))
    if isinstance(structure, Dense):
        return dense.kernel(structure, setting, parallel=parallel, matrix_units=matrix_units)
    if isinstance(structure, Layered):
        return layered.kernel(structure, setting, matrix_units=matrix_units)
    if isinstance(structure, Sparse):
        return sparse.kernel(structure, setting)
    if isinstance(structure, Convolutional):
        return convolutional.kernel(structure, setting)
    if structure.driver is not None:
        return structure.driver.kernel(dataclasses.replace(structure, driver=None), setting)
    if isinstance(structure, HigherOrder):
        return (higher.parallel_kernel if parallel else higher.kernel)(structure, setting)
    return network.kernel(structure, setting)
