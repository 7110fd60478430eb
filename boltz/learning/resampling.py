"""Other data sets that might have been: the training rows drawn again, with replacement.

A resample is a weight for each row, and a pure function of (seed, replica).
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from boltz.core.weights import shares_of
from boltz.learning.batches import Batch, Batches

_STRETCH, _COLUMNS = 2**15, 64  # on which the autocorrelation is measured
_LEAST_BLOCKS = 10


class Resampling(NamedTuple):
    """Rows are drawn one by one, unless they have `clusters` or come in blocks.

    Attributes:
        weights: [rows], or None.
        block_rows: The blocks start anywhere and wrap around (Politis and Romano 1992).
        clusters: [rows]: numbered from 0, with no number left out.
        counted: Whether the weights count repeats, each of which is then drawn by itself.
    """

    num_rows: int
    weights: np.ndarray | None = None
    block_rows: int | None = None
    clusters: np.ndarray | None = None
    counted: bool = False

    def draw(self, random: np.random.RandomState) -> np.ndarray:
        """The weight of each row in one resample: [rows]."""
        count, weights = self.num_rows, self.weights
        if self.clusters is not None:
            size = self.clusters.max() + 1
            times = np.bincount(random.randint(size, size=size), minlength=size)[self.clusters]
        elif weights is not None and not self.block_rows and (self.counted or all(weights == 1)):
            return random.multinomial(int(weights.sum()), shares_of(weights)) * 1.0
        else:
            length = self.block_rows or 1
            starts = random.randint(count, size=(-(-count // length), 1))
            times = np.bincount((starts + np.arange(length)).ravel()[:count] % count, None, count)
        return times * (1.0 if weights is None else weights)


class Resampled:
    """Each replica's batches, dealt from its own resample as the model's are from the rows.

    To weigh the model's own batches instead would double the noise of a step, and with small
    batches would even out the very weights that make the replicas differ.
    """

    def __init__(self, batches: Batches, resampling: Resampling, size: int, seed: int) -> None:
        self._each = [
            batches.reweighted(resampling.draw(random), int(random.randint(2**62, dtype=np.int64)))
            for random in _streams(seed, size)
        ]
        self.num_bytes = sum(each.num_bytes for each in self._each)

    def __len__(self) -> int:
        return len(self._each)

    def chunk(self, first_step: int, num_steps: int, capacity: int) -> Batch:
        """As `Batches.chunk`, with a leading axis of replicas."""
        chunks = [each.chunk(first_step, num_steps, capacity) for each in self._each]
        return Batch(*map(np.stack, zip(*chunks, strict=True)))


def _streams(seed: int, count: int) -> Iterator[np.random.RandomState]:
    """NumPy freezes the distributions of RandomState, and of no other generator."""
    return (np.random.RandomState(np.random.PCG64([seed, index, 2])) for index in range(count))


def memory_of(rows: Any) -> float:
    """How many neighbouring rows are worth one independent row: τ = 1 + 2 Σ ρₖ.

    It is that of the slowest among some columns and their sum, over a stretch from the middle.
    Each sum stops before the first pair of lags that is not positive (Geyer 1992).
    """
    first = max(0, (len(rows) - _STRETCH) // 2)
    series = rows[first : first + _STRETCH, :: -(-rows.shape[1] // _COLUMNS)].astype(np.float64)
    known = ~np.isnan(series)
    series = np.where(known, series - np.nansum(series, 0) / np.maximum(known.sum(0), 1), 0)
    series = np.column_stack([series, series.sum(1)])
    series, count = series[:, series.std(0) > 1e-9], len(series) // 2 * 2
    covariances = fft.irfft(np.abs(fft.rfft(series, 2 * len(series), 0)) ** 2, axis=0)[:count]
    pairs = (covariances[::2] + covariances[1::2]) / covariances[:1]
    return float(np.max(2 * (pairs * np.logical_and.accumulate(pairs > 0)).sum(0) - 1, initial=1))


def block_length(num_rows: int, memory: float) -> int:
    """The length that gives the variance with the least squared error (Politis and White 2004),
    if correlations decay geometrically: ∛(3n/2 · ((τ − 1/τ)/2)²), but at least ∛n."""
    length = (num_rows * max(1, 1.5 * ((memory - 1 / memory) / 2) ** 2)) ** (1 / 3)
    return max(1, min(math.ceil(length - 1e-9), num_rows // _LEAST_BLOCKS))
