"""Rows as points, among which distances and moments mean the same for every type of column.

A two-valued column is 0 or 1, a category is one-hot, and a real column has the standard deviation
of a fair bit, 1/2. The origin is the mean of some real rows, and an unknown entry lies there.
"""

import numpy as np

from boltz.core.coding import Coding
from boltz.core.columns import Columns

_FARTHEST = 100  # of a coordinate, so that the cube of a product of points is a finite float32


class Embedding:
    def __init__(self, columns: Columns, rows: np.ndarray) -> None:
        self._coding = Coding(columns)
        units, space = self._units(rows), columns.space.visible
        counts = np.maximum(np.isfinite(units).sum(0), 1)
        self._centre = np.nansum(units, 0) / counts
        spread = np.sqrt(np.nansum((units - self._centre) ** 2, 0) / counts)
        # Rounding gives a constant column a spread, which must not become its scale.
        spread = np.where(spread > 1e-9 * np.abs(self._centre), spread, 0.5)
        self._scale = np.where(space.real, 2 * spread, 1 - space.off)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """[rows, columns] -> float32 [rows, units]."""
        points = np.nan_to_num((self._units(rows) - self._centre) / self._scale, copy=False)
        return np.clip(points, -_FARTHEST, _FARTHEST, out=points).astype(np.float32)

    def _units(self, rows: np.ndarray) -> np.ndarray:
        return self._coding.encode(rows.astype(np.float64))
