"""Float32 fields from matrix units that multiply bfloat16.

A float32 has 24 significant bits and a bfloat16 has 8, so W is exactly the sum of three bfloat16
parts. States of 0 and ±1 are exact in bfloat16, and so is each of their products with a part. Only
the float32 sum rounds.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core.structures import Layered

NUM_PARTS = 3


def parts_of(weights: jax.Array) -> list[jax.Array]:
    """The smallest comes first, so that it is not added to a large sum and rounded away."""
    parts: list[jax.Array] = []
    for _ in range(NUM_PARTS):
        # A cast would not do: on GPUs XLA may skip a round trip through bfloat16.
        part = lax.reduce_precision(weights, exponent_bits=8, mantissa_bits=7)
        parts.insert(0, part.astype(jnp.bfloat16))
        weights = weights - part
    return parts


def product(a: jax.Array, b: jax.Array) -> jax.Array:
    """a @ b of bfloat16 factors, summed in float32."""
    # Explicit, or a user's default precision could take the product off the bfloat16 units.
    return jnp.matmul(a, b, precision=lax.Precision.DEFAULT, preferred_element_type=jnp.float32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Factor:
    """A matrix with its parts side by side: one product then sums them, and writes one result."""

    parts: jax.Array  # [..., rows, NUM_PARTS × columns]

    @classmethod
    def of(cls, weights: jax.Array) -> "Factor":
        return cls(jnp.concatenate(parts_of(weights), -1))

    def __matmul__(self, states: jax.Array) -> jax.Array:
        """W x: [columns, chains] -> [rows, chains]."""
        return product(self.parts, jnp.tile(states, (NUM_PARTS, 1)))

    def of_rows(self, states: jax.Array) -> jax.Array:
        """x Wᵀ: [chains, columns] -> [chains, rows]."""
        return product(jnp.tile(states, (1, NUM_PARTS)), self.parts.T)


def couple_layer(structure: Layered) -> Callable[[list[jax.Array], int], jax.Array]:
    """`structure.couple_layer`, for layers in bfloat16."""
    up = [Factor.of(weights.T) for weights in structure.weights]
    down = [Factor.of(weights) for weights in structure.weights]

    def couple(layers: list[jax.Array], k: int) -> jax.Array:
        fields = [up[k - 1].of_rows(layers[k - 1])] if k > 0 else []
        if k < len(down):
            fields.append(down[k].of_rows(layers[k + 1]))
        return sum(fields[1:], fields[0])

    return couple
