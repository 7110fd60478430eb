"""A directed model of images, from causal convolutions (van den Oord et al. 2016)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from boltz.core import checks, compat
from boltz.core.columns import Units
from boltz.core.errors import InputError
from boltz.core.protocols import Matrix
from boltz.core.structures import product
from boltz.models import Config
from boltz.models.base import check_room, refuse_roles
from boltz.models.shared import Shared, normal

_RADIUS = 3  # of the first layer
_DILATIONS = (1, 2, 4, 1)  # of the others, over and over
_CONTEXT, _RANK = 4, 8  # its width, in channels; and the numbers that it hands to each pixel
_BRANCH = 0.5

Offsets = list[tuple[int, int]]  # down, and to the right

_EARLIER = [(i, j) for i in range(-_RADIUS, 1) for j in range(-_RADIUS, _RADIUS + 1)][
    : -_RADIUS - 1
]


class _Memory(NamedTuple):
    """Of the pixel that is next to be drawn. The last axis of each is the batch."""

    rings: list[jax.Array]  # what each layer reads of the latest pixels, by their rank
    sums: jax.Array  # the context's input, from every pixel so far
    context: jax.Array  # from the rows above
    top: jax.Array


class PixelCNN(Shared, family="pixel_cnn"):
    """A directed model of images, from causal convolutions (van den Oord et al. 2016).

        h₀ = F ∗ x + place + context,    hₖ = hₖ₋₁ + (Fₖ ∗ relu(hₖ₋₁) + cₖ) / 2
        field = b + relu(the last h) V

    Pixels are drawn row by row. F sees the 24 earlier pixels within three of each, and each Fₖ five
    places, at dilations of 1, 2, 4 and 1 in turn. Filters are blind to what is far away, and to
    where they are. So the first layer also gets an embedding of the place, and a context: a NADE's
    hidden layer over all the rows above. It takes no groups, label, inputs or order.
    `Autoregressive` has its methods.

    Its training defaults are a `batch_size` of 2,048 / pixels, from 8 to 64, and a `learning_rate`
    of 0.005. In place of `weight_decay` it has a `decoupled_decay` of 500 / rows, at most 1. Its
    filters learn by Muon (Jordan et al. 2024).

    Args:
        shape: (height, width).
        channels: Of each layer.
        depth: How many residual layers there are.
        units: The type of every pixel: any but `Gaussian`.
        rngs: For the first weights.
    """

    _SIZES = ("shape", "channels", "depth")

    def __init__(
        self,
        shape: Sequence[int],
        channels: int = 32,
        depth: int = 4,
        *,
        units: Units = "binary",
        rngs: nnx.Rngs,
    ) -> None:
        if len(sizes := checks.sizes("shape", shape)) != 2:
            raise InputError(f"shape is {shape}, but must be (height, width).")
        super().__init__(math.prod(sizes), units)
        self.shape, (height, width), states = sizes, sizes, self.num_states
        channels = checks.whole("channels", channels, 1)
        self.layers, context = (channels,) * checks.whole("depth", depth, 1), _CONTEXT * channels
        check_room(height * width * states + 2 * channels * depth, context)
        self.first = normal(rngs, (len(_EARLIER) * states, channels), 2, Matrix)
        self.places = nnx.Param(jnp.zeros((height, width, channels), jnp.float32))
        self.to_context = normal(rngs, (height, width * states, context), 0.1 * height**0.5)
        self.context_bias = nnx.Param(jnp.zeros((height, context), jnp.float32))
        self.from_context = normal(rngs, (context, width, _RANK), 0.1)
        self.spread = normal(rngs, (_RANK, channels), 1, Matrix)
        self.filters = compat.List(
            normal(rngs, (5 * channels, channels), 1.4, Matrix) for _ in self.layers
        )
        self.biases = compat.List(nnx.Param(jnp.zeros(channels, jnp.float32)) for _ in self.layers)
        self.readout = nnx.Param(jnp.zeros((channels, states), jnp.float32))

    def _offsets(self, layer: int) -> Offsets:
        d = _DILATIONS[layer % len(_DILATIONS)]
        return [(0, 0), (0, -d), (-d, -d), (-d, 0), (-d, d)]

    @property
    def width(self) -> int:
        return self.num_visible * self.layers[0]

    @property
    def flops(self) -> float:
        shared = sum(x[...].size for x in (self.first, self.spread, self.readout, *self.filters))
        return 2.0 * (self.num_visible * shared + self.to_context[...].size)

    def fields(self, centred: jax.Array) -> jax.Array:
        (height, width), count = self.shape, len(centred)
        x = centred.reshape(count, height, width, -1).transpose(1, 2, 0, 3)
        rows = jnp.einsum("bhu,huc->hbc", centred.reshape(count, height, -1), self.to_context[...])
        above = jnp.tensordot(np.tri(height, k=-1, dtype=np.float32), rows, 1)
        context = jax.nn.relu(above + self.context_bias[...][:, None])
        hidden = jnp.einsum("hbc,cwr->hwbr", context, self.from_context[...]) @ self.spread[...]
        hidden += _around(x, _EARLIER) @ self.first[...] + self.places[...][:, :, None]
        for i, (weights, bias) in enumerate(zip(self.filters, self.biases, strict=True)):
            seen = _around(jax.nn.relu(hidden), self._offsets(i))
            hidden += _BRANCH * (seen @ weights[...] + bias[...])
        fields = jax.nn.relu(hidden) @ self.readout[...]
        return fields.transpose(2, 0, 1, 3).reshape(centred.shape)

    def turned(self, units: Any, turn: int) -> Any:
        """The first pair read the rows, the second the columns if they are as long, and the third
        the rows from the right."""
        images = super().turned(units, turn).reshape(len(units), *self.shape, -1)
        views = [images, images.swapaxes(1, 2), images[:, :, ::-1]]
        views = [x for x in views if x.shape == images.shape]
        return views[turn // 2 % len(views)].reshape(units.shape)

    def first_memory(self, count: int) -> _Memory:
        reach = [max(-i for i, _ in self._offsets(k)) for k in range(len(self.layers))]
        rings = [jnp.zeros((d * (self.shape[1] + 1) + 1, self.layers[0], count)) for d in reach]
        sums = jnp.zeros((self.context_bias.shape[1], count))
        memory = _Memory(rings, sums, sums, jnp.zeros((self.layers[0], count)))
        return self._at(memory, jnp.zeros((self.columns.space.size, count)), jnp.int32(0))

    def field_at(
        self, memory: _Memory, drawn: jax.Array, rank: jax.Array, units: jax.Array
    ) -> jax.Array:
        return product(self.readout[...].T, memory.top)

    def remember(
        self, memory: _Memory, drawn: jax.Array, rank: jax.Array, units: jax.Array, new: jax.Array
    ) -> _Memory:
        inward = self.to_context[...].reshape(len(drawn), -1)[units]
        memory = memory._replace(sums=memory.sums + (inward[..., None] * new[:, None]).sum(0))
        return self._at(memory, drawn, jnp.minimum(rank + 1, self.num_visible - 1))

    def _at(self, memory: _Memory, drawn: jax.Array, rank: jax.Array) -> _Memory:
        """`fields`, for one pixel."""
        width, count = self.shape[1], drawn.shape[1]
        row, column = jnp.divmod(rank, width)

        def around(ring: jax.Array, offsets: Offsets) -> jax.Array:
            down, right = np.transpose(offsets)
            inside = (row + down >= 0) & (column + right >= 0) & (column + right < width)
            found = ring[(rank + down * width + right) % len(ring)]
            return jnp.where(inside[:, None, None], found, 0).reshape(-1, count)

        fresh = jax.nn.relu(memory.sums + self.context_bias[row][:, None])
        context = jnp.where(column == 0, fresh, memory.context)
        hidden = product(self.spread[...].T, product(self.from_context[:, column].T, context))
        seen = around(drawn.reshape(self.num_visible, -1, count), _EARLIER)
        hidden += product(self.first[...].T, seen) + self.places[row, column][:, None]
        rings = []
        for i, (ring, weights) in enumerate(zip(memory.rings, self.filters, strict=True)):
            ring = lax.dynamic_update_index_in_dim(ring, jax.nn.relu(hidden), rank % len(ring), 0)
            seen = around(ring, self._offsets(i))
            hidden += _BRANCH * (product(weights[...].T, seen) + self.biases[i][...][:, None])
            rings.append(ring)
        return _Memory(rings, memory.sums, context, jax.nn.relu(hidden))

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        """The constants were chosen on the validation splits of MNIST and the silhouettes."""
        batch = int(np.clip(2**11 // self.num_visible, 8, 64))
        decay = float(f"{500 / num_rows:.3g}")
        chosen = {"batch_size": batch, "learning_rate": 0.005, "decoupled_decay": min(decay, 1)}
        return chosen | {"weight_decay": 0.0} if self.normalised else {}

    def arguments(self) -> dict[str, Any]:
        return {"shape": list(self.shape), "channels": self.layers[0], "depth": len(self.layers)}


def _around(images: jax.Array, offsets: Offsets) -> jax.Array:
    """[height, width, batch, c] -> [height, width, batch, offsets · c], with zeros outside."""
    (height, width), r = images.shape[:2], int(np.abs(offsets).max())
    padded = jnp.pad(images, ((r, 0), (r, r), (0, 0), (0, 0)))
    shifted = [padded[r + i : r + i + height, r + j : r + j + width] for i, j in offsets]
    return jnp.concatenate(shifted, -1)


@PixelCNN.recipe("layers", "shape", units="two-valued", grouped=False)
def _recipe(n: int, config: Config, *, units: Any, rngs: nnx.Rngs, **roles: Any) -> PixelCNN:
    layers = config.sizes("layers", (32,) * 4)
    if len(set(layers)) > 1:
        raise InputError(f"model.layers is {list(layers)}, but a PixelCNN's are all of one width.")
    refuse_roles(roles)
    return PixelCNN(config.shape("or use nade"), layers[0], len(layers), units=units, rngs=rngs)
