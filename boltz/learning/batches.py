"""Batches, as a pure function of (seed, step)."""

import copy
import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import lazy, platforms
from boltz.core.columns import Columns
from boltz.core.weights import resampled, shares_of

_UNKNOWN = -128
_CHUNK_BYTES, _ACCELERATOR_BYTES = 2**22, 2**26  # sent to the device at once
_MOST_WHOLE = 2**27  # entries


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """With or without a leading axis of steps."""

    values: Any  # [batch, visible]: float32, or int8 with _UNKNOWN for NaN
    weights: Any  # float32 [batch]; zero for the rows that fill out a short batch
    # Whether no row has an unknown entry, which allows a faster day. None leaves it to be seen.
    complete: bool | None = dataclasses.field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, rows: Any) -> Self:
        if isinstance(rows, cls):
            return rows
        rows = jnp.asarray(rows, jnp.float32)
        return cls(rows, jnp.ones(rows.shape[:1], jnp.float32))

    def rows(self) -> jax.Array:
        """float32 [batch, visible], with NaN for unknown."""
        if self.values.dtype != np.int8:
            return jnp.asarray(self.values)
        return jnp.where(self.values == _UNKNOWN, jnp.nan, self.values.astype(jnp.float32))


def epoch(num_rows: int, batch_size: int, weights: Any) -> tuple[int, int, int]:
    """How many rows an epoch has, how many batches, and the most rows in one of them."""
    length = num_rows if weights is None else max(num_rows, batch_size)
    count = -(-length // batch_size)
    return length, count, -(-length // count)


def unknown_share(rows: Any) -> float | None:
    """The largest of any column, or None if the rows are too many for one batch."""
    if math.prod(rows.shape) > _MOST_WHOLE:
        return None
    return float(np.max(sum(np.isnan(x).sum(0) for x in lazy.chunks(rows))) / len(rows))


class Batches:
    """Each epoch shuffles the rows and deals them into batches whose sizes differ by at most one.

    A last batch of a few leftover rows would give those rows a whole step to themselves.

    Weighted rows are repeated or left out of each epoch so that, on average, each appears in
    proportion to its weight. Weighing them within a batch would be biased and noisier.
    """

    def __init__(
        self,
        rows: np.ndarray,
        columns: Columns,
        batch_size: int,
        seed: int,
        weights: np.ndarray | None = None,
        raw: np.ndarray | None = None,
    ) -> None:
        """`raw` are dealt in place of `rows`, if those are only what a transform made of them."""
        self._rows, self._batch_size = rows, batch_size
        self._dealt = rows if raw is None else raw
        self.complete = not lazy.has_gaps(self._dealt)
        self._dtype = np.dtype(np.int8 if columns.dtype == np.int8 and raw is None else np.float32)
        self._deal(weights, seed)

    def reweighted(self, weights: np.ndarray | None, seed: int) -> Self:
        """Batches of the same rows, with other weights."""
        other = copy.copy(self)
        other._deal(weights, seed)
        return other

    def _deal(self, weights: np.ndarray | None, seed: int) -> None:
        (count, width), self._seed = self._rows.shape, seed
        self._shares = None if weights is None else shares_of(weights)
        self._length, self.per_epoch, self.size = epoch(count, self._batch_size, weights)
        step_bytes = self.size * width * self._dtype.itemsize
        most = _ACCELERATOR_BYTES if platforms.is_accelerator() else _CHUNK_BYTES
        self.capacity = int(np.clip(most // step_bytes, 1, 256))  # steps in a call
        self._epoch, self._order = -1, np.empty(0, int)

    def __getitem__(self, step: int) -> Batch:
        return jax.tree.map(lambda x: x[0], self.chunk(step, 1, 1))

    def indices(self, step: int) -> np.ndarray:
        epoch, turn = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            # NumPy keeps a bit generator's stream across versions, but not that of its shuffle.
            bits = np.random.PCG64([self._seed, epoch])
            order = np.argsort(bits.random_raw(self._length), kind="stable")
            if self._shares is not None:
                order = resampled(self._shares, self._length, bits.random_raw() / 2**64)[order]
            self._epoch, self._order = epoch, lazy.narrow(order)
        return self._order[turn :: self.per_epoch]

    def typical(self, most: int) -> np.ndarray:
        """Rows in a random order, each as often as its weight, which stand for all of them."""
        count, bits = min(most, self._length), np.random.PCG64([self._seed, 0, 1])
        draws = bits.random_raw(self._length)
        least = np.flatnonzero(draws <= np.partition(draws, count - 1)[count - 1])
        chosen = least[np.argsort(draws[least], kind="stable")[:count]]  # without sorting them all
        if self._shares is not None:
            order = np.argsort(bits.random_raw(most), kind="stable")
            chosen = resampled(self._shares, most, 0.5)[order]
        return self._rows[chosen]

    def chunk(self, first_step: int, num_steps: int, capacity: int) -> Batch:
        """The batches of `num_steps` steps, padded to `capacity` steps so that one shape serves."""
        values = np.zeros((capacity, self.size, self._rows.shape[1]), self._dtype)
        weights = np.zeros((capacity, self.size), np.float32)
        for i in range(num_steps):
            indices = self.indices(first_step + i)
            rows = self._dealt[np.resize(indices, self.size)]
            coded = not self.complete and self._dtype == np.int8
            values[i] = np.nan_to_num(rows, nan=_UNKNOWN) if coded else rows
            weights[i, : len(indices)] = 1
        return Batch(values, weights, self.complete)


class Whole(Batches):
    """Every batch has all the rows, with their weights. Those with unknown entries lie together."""

    def _deal(self, weights: np.ndarray | None, seed: int) -> None:
        super()._deal(weights, seed)
        self._weights = np.ones(len(self._rows)) if weights is None else weights / weights.mean()
        self.per_epoch, self.size, self.capacity = 1, len(self._rows), 1

    def chunk(self, first_step: int, num_steps: int, capacity: int) -> Batch:
        rows = self._dealt[:]
        order = np.argsort(np.isnan(rows).any(1), kind="stable")
        return Batch(
            np.float32(rows[None, order]), np.float32(self._weights[None, order]), self.complete
        )
