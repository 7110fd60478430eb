"""Block Gibbs for a convolutional machine: the hidden units, and then the pixels by colour.

Pixels whose rows and columns agree modulo radius + 1 have one colour. No two of those are coupled,
so they are drawn at once.
"""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import independent
from boltz.core.convolutional import Convolutional
from boltz.kernels import random
from boltz.kernels.kernel import Kernel, Setting, interpolate, own_gap

Layout = tuple[jax.Array, ...]  # as `Convolutional.split` gives it


def kernel(structure: Convolutional, setting: Setting) -> Kernel:
    (height, width, _, radius), space = structure.grid, structure.space
    period, off = radius + 1, (space.off[0], space.off[-1], space.off[-1])
    colours = list(itertools.product(range(period), range(period)))
    rows, columns = -(-height // period), -(-width // period)
    count, num_places = len(setting.chains), math.prod(structure.grid.places)

    def pack(array: Any) -> Layout:
        """The local units are as the products take them. Were they reshaped between a draw and a
        product, the compiler would fuse that with the draw, which then takes four times as long."""
        images, local, whole = structure.split(array)
        local = jnp.broadcast_to(local, (*local.shape[:2], count))
        return images, lax.optimization_barrier(local.reshape(len(local), -1)), whole

    def of_chains(array: Any, layer: int) -> Any:
        if layer != 1 or not np.ndim(array) or len(array) == 1:
            return array
        return lax.optimization_barrier(jnp.tile(array, num_places))

    bias, index = pack(structure.bias), pack(jnp.arange(space.size))
    base, clamp = ((None,) * 3 if x is None else pack(x) for x in (setting.base, setting.clamp))

    def by_colour(images: jax.Array, fill: float = 0) -> dict[tuple[int, int], jax.Array]:
        margins = (0, -height % period), (0, -width % period), (0, 0)
        cells = jnp.pad(images, margins, constant_values=fill)
        cells = cells.reshape(rows, period, columns, period, -1)
        return {(i, j): cells[:, i, :, j] for i, j in colours}

    near = {offset: by_colour(x) for offset, x in structure.neighbours().items()}
    inside = by_colour(jnp.ones((height, width, 1)))

    def margin(
        key: random.Words, layer: int, field: jax.Array, x: jax.Array, beta: jax.Array | None
    ) -> jax.Array:
        """A unit is on if this, plus any field from its neighbours, is above zero."""
        felt = interpolate(field, base[layer], of_chains(beta, layer))
        felt = independent.holding(felt, x, clamp[layer])
        noise = random.logistic(random.bits_of(key, of_chains(setting.chains, layer), index[layer]))
        return felt - noise / independent.logit(1, off[layer])

    def pixels(margins: jax.Array, images: jax.Array, beta: jax.Array | None) -> jax.Array:
        def framed(plane: jax.Array) -> jax.Array:
            return jnp.pad(plane, ((1, 1), (1, 1), (0, 0)))

        planes = {colour: framed(x) for colour, x in by_colour(images).items()}
        for (i, j), own in by_colour(margins).items():
            field = jnp.zeros_like(own)
            for (down, right), weights in near.items():
                (top, k), (left, m) = divmod(i + down, period), divmod(j + right, period)
                field += weights[i, j] * planes[k, m][1 + top :, 1 + left :][:rows, :columns]
            drawn = jnp.where(own + interpolate(field, None, beta) > 0, 1.0, off[0]) * inside[i, j]
            # Or the compiler would work a colour out again for each later one that reads it.
            planes[i, j] = lax.optimization_barrier(framed(drawn))
        cells = jnp.stack([planes[x][1:-1, 1:-1] for x in colours])
        cells = cells.reshape(period, period, rows, columns, -1).transpose(2, 0, 3, 1, 4)
        return cells.reshape(rows * period, columns * period, -1)[:height, :width]

    def sweep(key: random.Words, x: Layout, beta: jax.Array | None) -> tuple[Layout, jax.Array]:
        hidden, gap = [], jnp.zeros(len(setting.chains), jnp.float32)
        for k, field in enumerate(structure.upward(x[0]), 1):
            on = margin(key, k, field.reshape(x[k].shape) + bias[k], x[k], beta) > 0
            hidden.append(jnp.where(on, 1, off[k]).astype(jnp.float32))
            gap += own_gap(hidden[-1], bias[k], base[k], None).reshape(-1, len(gap)).sum(0)
        field = structure.downward(*hidden) + bias[0]
        images = pixels(margin(key, 0, field, x[0], beta), x[0], beta).astype(jnp.float32)
        gap += own_gap(images, field, base[0], None).sum((0, 1)) + structure.among_pixels(images)
        return (images, *hidden), gap

    return Kernel(pack, lambda x: structure.joined(*(y.reshape(-1, count) for y in x)), sweep)
