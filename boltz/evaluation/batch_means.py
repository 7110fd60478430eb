"""The mean of draws that depend on each other, with its error, by batch means.

Draws that share a chain, or an ancestor, go to the same batch. The batches are then independent,
however slowly a chain moves, and the spread of their means gives the error.
"""

from typing import NamedTuple

import numpy as np

from boltz.inference.importance import Z_99

NUM_BATCHES = 32


class Interval(NamedTuple):
    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class BatchMeans:
    """Running sums, whose size does not grow with the draws.

    Attributes:
        least, most: The extremes of each entry so far.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._sums, self._counts = np.zeros((NUM_BATCHES, *shape)), np.zeros(NUM_BATCHES)
        self.least, self.most = np.full(shape, np.inf), np.full(shape, -np.inf)

    @property
    def count(self) -> int:
        return int(self._counts.sum())

    def add(self, values: np.ndarray, lines: np.ndarray) -> None:
        """`values` is [draws, *shape]. Those with different `lines` ([draws]) are independent."""
        for batch in np.unique(lines % NUM_BATCHES):
            some = values[lines % NUM_BATCHES == batch]
            self._sums[batch] += some.sum(0, dtype=np.float64)
            self._counts[batch] += len(some)
        self.least = np.minimum(self.least, values.min(0))
        self.most = np.maximum(self.most, values.max(0))

    def interval(self, effective: float, least: np.ndarray, most: np.ndarray) -> Interval:
        """The mean and its 99% interval, for values that lie between `least` and `most`.

        A rare value that was drawn too seldom also lowers the spread. So, as Wilson (1927) did for
        a proportion, each bound μ is judged by the variance that there would be if the extreme on
        its side were common enough to put the mean at μ:

            (μ − mean)² = t² variance + z² |μ − mean| |extreme − mean| / effective draws.
        """
        from scipy.special import stdtrit  # slow to import

        mean, used = self._sums.sum(0) / self.count, max(2, int((self._counts > 0).sum()))
        residuals = self._sums - np.multiply.outer(self._counts, mean)
        variance = (residuals**2).sum(0) * used / (used - 1) / self.count**2
        error = stdtrit(used - 1, 0.995) * np.sqrt(variance)

        def reach(extreme: np.ndarray) -> np.ndarray:
            room = np.abs(extreme - mean)
            half = Z_99**2 * room / (2 * effective)
            return np.minimum(room, half + np.hypot(half, error))

        return Interval(mean, mean - reach(least), mean + reach(most))
