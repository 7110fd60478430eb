"""The weights of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boltz.core.errors import InputError


def checked(weights: Any, num_rows: int, name: str, place: Callable | None = None) -> np.ndarray:
    """`weights` as float64 [rows]. `place(row)` says where one came from."""
    try:
        weights = np.array(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers. Give one for each row.") from error
    if weights.shape != (num_rows,):
        raise InputError(
            f"{name} has the shape {list(weights.shape)}, but there are {num_rows} rows. "
            "Give one weight for each."
        )
    for row in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
        where = place(row) if place else f"{name}[{row}]"
        raise InputError(f"{where}: found the weight {weights[row]}. Give a number of 0 or more.")
    if not weights.any():
        raise InputError(f"{name}: every weight is 0. Give some row a weight above 0.")
    return weights


def shares_of(weights: np.ndarray) -> np.ndarray:
    """Scaled to sum to one."""
    weights = weights / weights.max()
    return weights / weights.sum()
