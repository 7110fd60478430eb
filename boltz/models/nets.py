"""The networks that ship, as goodnesses for `Undirected`. Their files load without code.

Each ends in a `readout` that starts at zero, and adds a term bᵀx, which `fit` starts from the data.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from boltz.core import checks, compat
from boltz.core.errors import InputError

# On a residual branch. At full strength, G grows so rough that its gradient misleads the chains.
_BRANCH = 0.1


class MLP(nnx.Module):
    """A network for `Undirected`, from fully connected layers with the SiLU activation.

        net(x) = readout · layers(x) + bᵀx

    Args:
        num_inputs: The entries of a state: the columns, times their states if they are categorical,
            and then any hidden units.
        widths: Of the hidden layers.
        rngs: For the first weights.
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
        self.layers = compat.List(
            [nnx.Linear(*pair, kernel_init=wide, rngs=rngs) for pair in pairs]
        )
        first: Any = self.layers[0]
        first.bias[...] = -first.kernel[...].sum(0) / 2
        self.readout = nnx.Param(jnp.zeros(self.widths[-1], jnp.float32))
        self.bias = nnx.Param(jnp.zeros(self.num_inputs, jnp.float32))

    def __call__(self, states: jax.Array, hidden: jax.Array | None = None) -> jax.Array:
        x = states.reshape(len(states), math.prod(states.shape[1:]))
        x = x if hidden is None else jnp.concatenate([x, hidden], 1)
        if x.shape[1] != self.num_inputs:
            raise InputError(
                f"A state has {x.shape[1]} entries, with any hidden units, but the MLP has "
                f"num_inputs={self.num_inputs}. Make it {x.shape[1]}."
            )
        features = x
        for layer in self.layers:
            features = jax.nn.silu(layer(features))
        return features @ self.readout[...] + x @ self.bias[...]

    def arguments(self) -> dict[str, Any]:
        return {"num_inputs": self.num_inputs, "widths": list(self.widths)}


class ConvNet(nnx.Module):
    """A network of images for `Undirected`, from 4 × 4 convolutions that each halve the sides.

        net(x) = readout · layers(x) + bᵀx

    Every position of the last layer has weights of its own. The convolutions are products with
    patches, since on a CPU the gradient of `nnx.Conv` is many times slower in a compiled loop.

    Args:
        shape: (height, width), or (height, width, states) for categorical pixels.
        channels: Of each convolution.
        rngs: For the first weights.
    """

    def __init__(
        self, shape: Sequence[int], channels: Sequence[int] = (16, 32), *, rngs: nnx.Rngs
    ) -> None:
        self.shape, self.channels = _image(shape), checks.sizes("channels", channels)
        pairs = itertools.pairwise((math.prod(self.shape[2:]), *self.channels))
        self.layers = compat.List([nnx.Linear(16 * a, b, rngs=rngs) for a, b in pairs])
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


class ResNet(nnx.Module):
    """A network of images for `Undirected`, from residual blocks of two 3 × 3 convolutions.

        net(x) = readout · silu(blocks(x)) + bᵀx

    It follows He et al. (2016), but has no BatchNorm, with which a state's goodness would depend on
    its batch. Each branch is scaled by 0.1, which keeps G smooth enough for its gradient to guide
    the chains. So it starts nearly linear, and can stall on a pattern with no pairwise trace, such
    as parity.

    Args:
        shape: (height, width), or (height, width, states) for categorical pixels.
        channels: Of each block. The first halves the sides, and so does each that differs from the
            one before.
        rngs: For the first weights.
    """

    def __init__(
        self, shape: Sequence[int], channels: Sequence[int] = (16, 32), *, rngs: nnx.Rngs
    ) -> None:
        self.shape, self.channels = _image(shape), checks.sizes("channels", channels)
        pairs = list(itertools.pairwise((math.prod(self.shape[2:]), *self.channels)))
        halves = [i == 0 or a != b for i, (a, b) in enumerate(pairs)]
        blocks = zip(pairs, halves, strict=True)
        self.layers = compat.List([_Residual(*pair, halve, rngs) for pair, halve in blocks])
        sides = [-(-side // 2 ** sum(halves)) for side in self.shape[:2]]
        self.readout = nnx.Param(jnp.zeros(math.prod(sides) * self.channels[-1], jnp.float32))
        self.bias = nnx.Param(jnp.zeros(math.prod(self.shape), jnp.float32))

    def __call__(self, states: jax.Array) -> jax.Array:
        hidden = states.reshape(len(states), *self.shape[:2], -1)
        for layer in self.layers:
            hidden = layer(hidden)
        x, hidden = (array.reshape(len(states), -1) for array in (states, jax.nn.silu(hidden)))
        return hidden @ self.readout[...] + x @ self.bias[...]

    def arguments(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "channels": list(self.channels)}


class _Residual(nnx.Module):
    def __init__(self, in_features: int, out_features: int, halve: bool, rngs: nnx.Rngs) -> None:
        self.out_features = out_features
        self.merge = nnx.Linear(4 * in_features, out_features, rngs=rngs) if halve else None
        self.first = nnx.Linear(9 * out_features, out_features, rngs=rngs)
        self.second = nnx.Linear(9 * out_features, out_features, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.merge is not None:  # each 2 × 2 square becomes one position
            x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
            x = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, -1)
            x = self.merge(jnp.concatenate([x[:, :, 0], x[:, :, 1]], -1))
        inner = self.first(_neighbourhoods(jax.nn.silu(x)))
        return x + _BRANCH * self.second(_neighbourhoods(jax.nn.silu(inner)))


def _neighbourhoods(images: jax.Array) -> jax.Array:
    """The 3 × 3 patches: [batch, h, w, c] -> [batch, h, w, 9c].

    In a compiled loop on a CPU, a product with these is many times faster than `nnx.Conv`.
    """
    _, height, width, _ = images.shape
    padded = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    rows = jnp.concatenate([padded[:, :, i : i + width] for i in range(3)], -1)
    return jnp.concatenate([rows[:, i : i + height] for i in range(3)], -1)


def _image(shape: Sequence[int]) -> tuple[int, ...]:
    if len(sizes := checks.sizes("shape", shape)) not in (2, 3):
        raise InputError(f"shape is {shape}, but must be (height, width) or have a third axis.")
    return sizes


class Transformer(nnx.Module):
    """A network of sequences for `Undirected`, in which every position attends to every other.

        net(x) = readout · silu(blocks(embedding(x))) + bᵀx

    The blocks follow Vaswani et al. (2017), and each position has an embedding and a readout of its
    own. The time grows faster than the length. On a very small table, `weight_decay` can shut the
    attention, so that it learns only the columns' means: set that to 0.

    Args:
        shape: (length,) for bits, or (length, states) for categories. The second axis may hold any
            entries of a position, such as a row of an image.
        widths: Of each block.
        num_heads: Of each block's attention. It must divide the widths.
        rngs: For the first weights.
    """

    def __init__(
        self,
        shape: Sequence[int] | int,
        widths: Sequence[int] = (32, 32),
        num_heads: int = 2,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.shape, self.widths = checks.sizes("shape", shape), checks.sizes("widths", widths)
        self.num_heads = checks.whole("num_heads", num_heads, 1)
        if len(self.shape) > 2:
            raise InputError(f"shape is {shape}, but must be (length,) or (length, states).")
        if any(width % self.num_heads for width in self.widths):
            raise InputError(
                f"The widths are {list(self.widths)}, but each must be a multiple of the "
                f"{self.num_heads} heads."
            )
        length, states, width = self.shape[0], math.prod(self.shape[1:]), self.widths[0]
        # The last row of a position is its place, which is there whatever its entries are.
        noise = jax.random.normal(rngs(), (length, states + 1, width), jnp.float32)
        self.embedding = nnx.Param(0.3 * noise)
        pairs = itertools.pairwise((width, *self.widths))
        self.layers = compat.List([_Attending(*pair, self.num_heads, rngs) for pair in pairs])
        self.readout = nnx.Param(jnp.zeros(length * self.widths[-1], jnp.float32))
        self.bias = nnx.Param(jnp.zeros(length * states, jnp.float32))

    def __call__(self, states: jax.Array) -> jax.Array:
        x, embedding = states.reshape(len(states), self.shape[0], -1), self.embedding[...]
        hidden = jnp.einsum("bls,lsw->blw", x, embedding[:, :-1]) + embedding[:, -1]
        for layer in self.layers:
            hidden = layer(hidden)
        x, hidden = (array.reshape(len(states), -1) for array in (x, jax.nn.silu(hidden)))
        return hidden @ self.readout[...] + x @ self.bias[...]

    def arguments(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "widths": list(self.widths), "num_heads": self.num_heads}


class _Attending(nnx.Module):
    def __init__(self, in_features: int, width: int, num_heads: int, rngs: nnx.Rngs) -> None:
        self.out_features = width
        self.resize = nnx.Linear(in_features, width, rngs=rngs) if in_features != width else None
        heads = (width, 3 * num_heads, width // num_heads)  # the queries, keys and values
        self.before = nnx.Param(jax.random.normal(rngs(), heads, jnp.float32) / width**0.5)
        self.after = nnx.Linear(width, width, rngs=rngs)
        self.first = nnx.Linear(width, 2 * width, rngs=rngs)
        self.second = nnx.Linear(2 * width, width, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x if self.resize is None else self.resize(x)
        heads = jnp.split(jnp.tensordot(x, self.before[...], 1), 3, 2)
        x += _BRANCH * self.after(jax.nn.dot_product_attention(*heads).reshape(x.shape))
        return x + _BRANCH * self.second(jax.nn.silu(self.first(x)))


NETS: dict[str, Any] = {"mlp": MLP, "conv": ConvNet, "resnet": ResNet, "transformer": Transformer}
