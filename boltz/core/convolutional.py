"""The pairwise structure of a convolutional machine.

Inside, an image is [height, width, batch]. With the batch last, a shift is a copy of whole vectors,
and a convolution is one product with the patches.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.space import Space, backend
from boltz.core.structures import Quadratic, Square, own_terms, product


class Grid(NamedTuple):
    """Filters of size × size pixels lie half their size apart. Pixels are coupled up to `radius`
    apart along each axis."""

    height: int
    width: int
    size: int
    radius: int

    @property
    def places(self) -> tuple[int, int]:
        """Of a filter: down, and across."""
        return -(-2 * self.height // self.size), -(-2 * self.width // self.size)

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """From a pixel to each later neighbour."""
        across = range(-self.radius, self.radius + 1)
        return [(i, j) for i in range(self.radius + 1) for j in across if (i, j) > (0, 0)]

    def patches(self, images: Any) -> Any:
        """[height, width, batch] -> [size², places · batch]."""
        xp, (rows, columns), step = backend(images), self.places, self.size // 2
        cells = xp.pad(images, self._margins).reshape(rows + 1, step, columns + 1, step, -1)
        cells = cells.transpose(1, 3, 0, 2, 4)
        quarters = [cells[:, :, i : i + rows, j : j + columns] for i in (0, 1) for j in (0, 1)]
        return xp.concatenate(quarters).reshape(self.size**2, -1)

    def overlaid(self, patches: Any) -> Any:
        """The transpose of `patches`."""
        xp, (rows, columns), step = backend(patches), self.places, self.size // 2
        quarters = patches.reshape(2, 2, step, step, rows, columns, -1)
        cells: Any = sum(
            xp.pad(quarters[i, j], ((0, 0), (0, 0), (i, 1 - i), (j, 1 - j), (0, 0)))
            for i in (0, 1)
            for j in (0, 1)
        )
        images = cells.transpose(2, 0, 3, 1, 4).reshape((rows + 1) * step, (columns + 1) * step, -1)
        return images[step // 2 :, step // 2 :][: self.height, : self.width]

    def as_squares(self, filters: np.ndarray) -> np.ndarray:
        """[channels, size²], in the order of `patches` -> [channels, size, size]."""
        quarters = filters.reshape(-1, 2, 2, self.size // 2, self.size // 2)
        return quarters.transpose(0, 1, 3, 2, 4).reshape(-1, self.size, self.size)

    @property
    def _margins(self) -> tuple[tuple[int, int], ...]:
        step = self.size // 2
        ends = (
            (count + 1) * step - side for count, side in zip(self.places, self[:2], strict=True)
        )
        return (*((step // 2, end - step // 2) for end in ends), (0, 0))

    def shifted(self, images: Any, down: int, right: int) -> Any:
        """What lies so far from each pixel, or zero outside the image."""
        r = self.radius
        padded = backend(images).pad(images, ((r, r), (r, r), (0, 0)))
        return padded[r + down : r + down + self.height, r + right : r + right + self.width]


class Weights(NamedTuple):
    filters: Any  # [channels, size²]
    wide: Any  # [global units, pixels]
    # Between each pixel and its later neighbours: [offsets] for all of them, and for each its own
    # addition to that: [offsets, height, width].
    near: Any
    near_here: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Convolutional(Quadratic):
    """The units are the pixels, then each filter's unit at each place, and then the global ones.
    All are two-valued, and the hidden ones are independent given the pixels."""

    weights: Weights
    bias: jax.Array
    space: Space = dataclasses.field(metadata={"static": True})
    grid: Grid = dataclasses.field(metadata={"static": True})
    tied = True

    @property
    def num_local(self) -> int:
        return len(self.weights.filters) * math.prod(self.grid.places)

    @property
    def num_couplings(self) -> int:
        return self.num_local * self.grid.size**2 + self.weights.wide.size + self.weights[3].size

    @property
    def axes(self) -> list[tuple[slice, ...]]:
        return [()] * len(self.weights)

    @property
    def update_time(self) -> float:
        return 6 + 0.05 * self.num_couplings / self.space.size

    def split(self, states: Any) -> tuple[Any, Any, Any]:
        """[..., units] -> the images, the local units as [channels, places, batch], and the global
        ones as [units, batch]."""
        x, count = states.reshape(-1, self.space.size), self.space.num_visible
        images, local, whole = backend(x).split(x, [count, count + self.num_local], 1)
        local = local.T.reshape(len(self.weights.filters), -1, len(x))
        return images.T.reshape(*self.grid[:2], -1), local, whole.T

    def joined(self, *parts: Any) -> Any:
        """The inverse of `split`: [batch, units]."""
        return backend(*parts).concatenate([x.reshape(-1, x.shape[-1]).T for x in parts], 1)

    def upward(self, images: Any) -> tuple[Any, Any]:
        """The pixels' field on the local units, and on the global ones."""
        (filters, wide, *_), count = self.weights, images.shape[-1]
        local = product(filters, self.grid.patches(images)).reshape(len(filters), -1, count)
        return local, product(wide, images.reshape(-1, count))

    def downward(self, local: Any, whole: Any) -> Any:
        """Their field on the pixels."""
        filters, wide, *_ = self.weights
        shared = self.grid.overlaid(product(filters.T, local.reshape(len(filters), -1)))
        return shared + product(wide.T, whole).reshape(shared.shape)

    def neighbours(self) -> dict[tuple[int, int], Any]:
        """For each offset, each pixel's coupling with what lies there: [height, width, 1]."""
        arrays = (self.weights.near[:, None, None] + self.weights.near_here)[..., None]
        later = dict(zip(self.grid.offsets, arrays, strict=True))
        return later | {(-i, -j): self.grid.shifted(x, -i, -j) for (i, j), x in later.items()}

    def among_pixels(self, images: Any) -> Any:
        """The neighbours' part of G: [batch]."""
        near, shifted = self.neighbours(), functools.partial(self.grid.shifted, images)
        return (images * sum(near[x] * shifted(*x) for x in self.grid.offsets)).sum((0, 1))

    def coupled(self, states: Any) -> Any:
        """xᵀWx/2."""
        images, local, whole = self.split(states)
        on_local, on_whole = self.upward(images)
        total = (local * on_local).sum((0, 1)) + (whole * on_whole).sum(0)
        return (total + self.among_pixels(images)).reshape(states.shape[:-1])

    def goodness(self, states: Any) -> Any:
        return self.coupled(states) + own_terms(self, states)

    def couple(self, states: Any) -> Any:
        if not states.size:
            return states
        images, *hidden = self.split(states)
        lateral = sum(w * self.grid.shifted(images, *x) for x, w in self.neighbours().items())
        fields = self.downward(*hidden) + lateral, *self.upward(images)
        return self.joined(*fields).reshape(states.shape)

    def hidden_fields(self, visible: jax.Array) -> jax.Array:
        fields = self.joined(*self.upward(visible.T.reshape(*self.grid[:2], -1)))
        return fields + self.bias[..., self.space.num_visible :]

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        """Of those that belong to one place. A shared one has every place's data behind it."""
        return square(self.weights.wide).sum() + square(self.weights.near_here).sum()

    def summable(self, free: np.ndarray) -> np.ndarray:
        return free & (np.arange(len(free)) >= self.space.num_visible)
