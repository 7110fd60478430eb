"""The sweep of a Potts model that couples only some pairs: each site in turn."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core import independent
from boltz.core.blocks import Blocks
from boltz.core.structures import product
from boltz.kernels import random
from boltz.kernels.kernel import Kernel, Setting, gap, interpolate


def kernel(structure: Blocks, setting: Setting) -> Kernel:
    """The layout is [sites, chains, states]."""
    pairs, num_states = structure.pairs, structure.weights.shape[-1]

    def pack(array: jax.Array) -> jax.Array:
        return array.reshape(-1, pairs.num_sites, num_states).swapaxes(0, 1)

    def unpack(sites: jax.Array) -> jax.Array:
        return sites.swapaxes(0, 1).reshape(sites.shape[1], structure.space.size)

    own = jax.tree.map(pack, (structure.bias, setting.base, setting.clamp))

    def sweep(key: random.Words, sites: jax.Array, beta: Any) -> tuple[jax.Array, jax.Array]:
        beta = None if beta is None else jnp.reshape(beta, (-1, 1))

        def draw(sites: jax.Array, arrays: tuple) -> tuple[jax.Array, None]:
            site, (bias, base, clamp) = arrays
            others, weights = pairs.onto(structure.weights, site)
            near = sites[others].swapaxes(0, 1).reshape(sites.shape[1], len(weights))
            field = interpolate(product(near, weights) + bias, base, beta)
            units = site * num_states + jnp.arange(num_states)
            noise = random.gumbel(random.bits_of(key, setting.chains[:, None], units))
            drawn = random.winner(independent.holding(field + noise, sites[site], clamp))
            drawn = drawn if clamp is None else jnp.where(clamp, sites[site], drawn)
            return sites.at[site].set(drawn), None

        sites = lax.scan(draw, sites, (jnp.arange(pairs.num_sites), own))[0]
        states = unpack(sites)
        return sites, gap(structure.space, setting, states, structure.goodness(states))

    return Kernel(pack, unpack, sweep)
