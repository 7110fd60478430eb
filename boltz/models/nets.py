"""The networks that ship. Each adds a term bᵀx, which `fit` starts from the data."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from boltz.core import checks
from boltz.core.errors import InputError


class MLP(nnx.Module):
    """A goodness from fully connected layers with the SiLU activation.

    Args:
        num_inputs: The entries of a state: the columns, times their states if they are categorical.
        widths: Of the hidden layers.
    """

    def __init__(
        self, num_inputs: int, widths: Sequence[int] = (256, 256), *, rngs: nnx.Rngs
    ) -> None:
        self.num_inputs = checks.whole("num_inputs", num_inputs, 1)
        self.widths = checks.sizes("widths", widths)
        pairs = itertools.pairwise((self.num_inputs, *self.widths))
        # With Flax's usual weights the layers start nearly linear, and stall on a pattern such as
        # parity. These are twice as large, and the first layer is centred on bits that are half on.
        wide = nnx.initializers.variance_scaling(4, "fan_in", "truncated_normal")
        self.layers = nnx.List([nnx.Linear(*pair, kernel_init=wide, rngs=rngs) for pair in pairs])
        first: Any = self.layers[0]
        first.bias[...] = -first.kernel[...].sum(0) / 2
        self.readout = nnx.Param(jnp.zeros(self.widths[-1], jnp.float32))
        self.bias = nnx.Param(jnp.zeros(self.num_inputs, jnp.float32))

    def __call__(self, states: jax.Array) -> jax.Array:
        x = states.reshape(len(states), self.num_inputs)
        hidden = x
        for layer in self.layers:
            hidden = jax.nn.silu(layer(hidden))
        return hidden @ self.readout[...] + x @ self.bias[...]

    def arguments(self) -> dict[str, Any]:
        return {"num_inputs": self.num_inputs, "widths": list(self.widths)}


class ConvNet(nnx.Module):
    """A goodness for images. Each 4 × 4 convolution halves the sides, and every position of the
    last has weights of its own.

    Args:
        shape: (height, width), or (height, width, states) for categorical pixels.
        channels: Of each convolution.
    """

    def __init__(
        self, shape: Sequence[int], channels: Sequence[int] = (16, 32), *, rngs: nnx.Rngs
    ) -> None:
        self.shape, self.channels = checks.sizes("shape", shape), checks.sizes("channels", channels)
        if len(self.shape) not in (2, 3):
            raise InputError(f"shape is {shape}, but must be (height, width) or have a third axis.")
        pairs = itertools.pairwise((math.prod(self.shape[2:]), *self.channels))
        self.layers = nnx.List([nnx.Linear(16 * a, b, rngs=rngs) for a, b in pairs])
        sides = [-(-side // 2 ** len(self.channels)) for side in self.shape[:2]]
        self.readout = nnx.Param(jnp.zeros(math.prod(sides) * self.channels[-1], jnp.float32))
        self.bias = nnx.Param(jnp.zeros(math.prod(self.shape), jnp.float32))

    def __call__(self, states: jax.Array) -> jax.Array:
        hidden = states.reshape(len(states), *self.shape[:2], -1)
        for layer in self.layers:
            hidden = jax.nn.silu(layer(_patches(hidden)))
        x, hidden = (array.reshape(len(states), -1) for array in (states, hidden))
        return hidden @ self.readout[...] + x @ self.bias[...]

    def arguments(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "channels": list(self.channels)}


def _patches(images: jax.Array) -> jax.Array:
    """The 4 × 4 patches at a stride of 2: [batch, h, w, c] -> [batch, ⌈h/2⌉, ⌈w/2⌉, 16c].

    On a CPU, a product with these has a far faster gradient than a strided convolution has.
    """
    batch, height, width, _ = images.shape
    padded = jnp.pad(images, ((0, 0), (1, 1 + height % 2), (1, 1 + width % 2), (0, 0)))
    # Each two neighbours in a row lie side by side, so a patch's row is two slices.
    pairs = padded.reshape(batch, padded.shape[1] // 2, 2, padded.shape[2] // 2, -1)
    rows = (pairs[:, down : down + pairs.shape[1] - 1, odd] for down in (0, 1) for odd in (0, 1))
    return jnp.concatenate([x for row in rows for x in (row[:, :, :-1], row[:, :, 1:])], -1)


NETS: dict[str, Any] = {"mlp": MLP, "conv": ConvNet}
