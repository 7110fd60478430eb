"""Block Gibbs: the odd layers given the even ones, then the even given the odd.

The units of layer k are then independent, with the fields bₖ + xₖ₋₁ Wₖ₋₁ + xₖ₊₁ Wₖᵀ.
"""

import jax
import jax.numpy as jnp

from boltz.core import independent
from boltz.core.structures import Layered
from boltz.kernels import random, split
from boltz.kernels.kernel import Kernel, Setting, interpolate, own_gap, precision


def order(depth: int) -> list[int]:
    """Of the layers in a sweep, which every back end keeps."""
    return [*range(1, depth, 2), *range(0, depth, 2)]


def kernel(structure: Layered, setting: Setting, *, matrix_units: bool = False) -> Kernel:
    """The layout is a list of [chains, layer's units]; in bfloat16, for the `matrix_units`."""
    couple = split.couple_layer(structure) if matrix_units else structure.couple_layer
    dtype = jnp.bfloat16 if matrix_units else jnp.float32
    depth, spaces = len(structure.layers), [structure.space[layer] for layer in structure.layers]
    index = structure.split(jnp.arange(structure.space.size, dtype=jnp.uint32))
    bias = structure.split(structure.bias)
    clamp, base, narrowing = (
        [None] * depth if array is None else structure.split(array)
        for array in (setting.clamp, setting.base, setting.narrowing)
    )

    def sweep(
        key: random.Words, layers: list[jax.Array], beta: jax.Array | None
    ) -> tuple[list[jax.Array], jax.Array]:
        layers, beta = list(layers), None if beta is None else beta[..., None]
        gap = jnp.zeros(len(setting.chains), jnp.float32)
        for k in order(depth):
            field = couple(layers, k) + bias[k]
            felt = interpolate(field, base[k], beta)
            if spaces[k].has_groups:  # a clamp on some of a group bears on the rest of it
                felt = independent.holding(felt, layers[k], clamp[k])
            bits = random.bits_of(key, setting.chains[:, None], index[k])
            drawn = random.draw(spaces[k], bits, felt, precision(narrowing[k], beta))
            drawn, held = drawn.astype(dtype), clamp[k]
            layers[k] = drawn if held is None else jnp.where(held, layers[k], drawn)
            # Each coupling has one end in an even layer, and those are drawn last, so their
            # fields give the goodness without another product.
            gap += own_gap(layers[k], bias[k] if k % 2 else field, base[k], narrowing[k]).sum(-1)
        return layers, gap

    return Kernel(
        lambda states: structure.split(states.astype(dtype)),
        lambda layers: jnp.concatenate(layers, -1).astype(jnp.float32),
        sweep,
    )
