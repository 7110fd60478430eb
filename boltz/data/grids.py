"""Whether rows that came with no shape are images, and how wide."""

from typing import Any

import numpy as np

_ROWS, _LEAST_SIDE = 2000, 4
_ALIKE = 0.2  # the least correlation between neighbours


def grid_of(rows: Any) -> tuple[int, int] | None:
    """(height, width), if a column is much like the next, and like the one a width further on.

    That second likeness must be a peak. In a time series, say, it only falls with the distance.
    """
    x = np.float32(rows[:: max(1, len(rows) // _ROWS)])
    x, count = np.nan_to_num(x - np.nan_to_num(x).mean(0)), x.shape[1]

    def likeness(lag: int) -> float:
        return float((x[:, lag:] * x[:, :-lag]).sum() / max((x * x).sum(), 1e-9))

    widths = [w for w in range(_LEAST_SIDE, count // _LEAST_SIDE + 1) if count % w == 0]
    if not widths or likeness(1) < _ALIKE:
        return None
    width = max(widths, key=lambda w: likeness(w) - max(likeness(w - 1), likeness(w + 1)))
    beside = max(likeness(width - 1), likeness(width + 1), likeness(width // 2) + _ALIKE)
    return (count // width, width) if likeness(width) > max(beside, _ALIKE) else None
