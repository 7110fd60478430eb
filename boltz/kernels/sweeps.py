"""Many sweeps in one compiled call, on the kernel that suits the structure."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import lax

from boltz.core.space import Space
from boltz.core.structures import Dense, Layered, Sparse, Structure
from boltz.kernels import dense, layered, network, random, sparse
from boltz.kernels.kernel import Kernel, Setting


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
    kernel, words = _kernel(structure, states, clamp, first_chain=first_chain), random.words_of(key)

    def sweep(index: jax.Array, packed: chex.ArrayTree) -> chex.ArrayTree:
        return kernel.sweep(random.for_sweep(words, first_sweep + index), packed, beta)[0]

    return kernel.unpack(lax.fori_loop(0, num_sweeps, sweep, kernel.pack(states)))


@jax.jit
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
) -> tuple[jax.Array, jax.Array]:
    """Sweeps once at each of `betas` ([sweeps] or [sweeps, chains]), on the path from G₀.

    `base` holds the fields of G₀, and `precision` that of its real units.
    Returns the last states, and G − G₀ after each sweep: [sweeps, chains].
    """
    kernel, words = _kernel(structure, states, clamp, base, precision), random.words_of(key)

    def sweep(packed: chex.ArrayTree, rung: tuple) -> tuple[chex.ArrayTree, jax.Array]:
        index, beta = rung
        return kernel.sweep(random.for_sweep(words, first_sweep + index), packed, beta)

    packed, gaps = lax.scan(sweep, kernel.pack(states), (jnp.arange(len(betas)), betas))
    return kernel.unpack(packed), gaps


@jax.jit(static_argnums=0)
def independent(
    space: Space, key: jax.Array, fields: jax.Array, precision: jax.Array | float = 1.0
) -> jax.Array:
    """Draws units that feel only their own field: [chains, units] -> [chains, units]."""
    chains, index = (jnp.arange(size, dtype=jnp.uint32) for size in fields.shape)
    bits = random.bits_of(random.words_of(key), chains[:, None], index)
    return random.draw(space, bits, fields, precision)


def noise(key: jax.Array, num_chains: int, space: Space) -> jax.Array:
    """Uniformly random states, with standard normal real units: [chains, units]."""
    return independent(space, key, jnp.zeros((num_chains, space.size), jnp.float32))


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


def _kernel(structure: Structure, *arguments: Any, **options: Any) -> Kernel:
    setting = setting_of(structure.space, *arguments, **options)
    if isinstance(structure, Dense):
        return dense.kernel(structure, setting)
    if isinstance(structure, Layered):
        return layered.kernel(structure, setting)
    if isinstance(structure, Sparse):
        return sparse.kernel(structure, setting)
    return network.kernel(structure, setting)
