"""The weights of rows, which only say how the rows compare, and their counts, which are repeats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boltz.core.errors import InputError

_MOST_REPEATS = 2**53  # beyond which float64 skips whole numbers


def either(weights: Any, counts: Any) -> tuple[Any, bool]:
    """Whichever was given, if any, and whether that is `counts`."""
    if weights is not None and counts is not None:
        raise InputError(
            "Both weights and counts are given. Give counts if each row stands for that many "
            "observed rows, and weights if they only say how the rows compare, as a survey's do."
        )
    return (weights, False) if counts is None else (counts, True)


def of_rows(weights: Any, counts: Any, num_rows: int) -> np.ndarray | None:
    """Whichever was given, `checked`."""
    given, counted = either(weights, counts)
    name = "counts" if counted else "weights"
    return None if given is None else checked(given, num_rows, name, counted=counted)


def checked(
    weights: Any, num_rows: int, name: str, place: Callable | None = None, *, counted: bool = False
) -> np.ndarray:
    """`weights` as float64 [rows]. `place(row)` says where one came from."""
    word = "count" if counted else "weight"
    try:
        weights = np.array(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers. Give one for each row.") from error
    if weights.shape != (num_rows,):
        raise InputError(
            f"{name} has the shape {list(weights.shape)}, but there are {num_rows} rows. "
            f"Give one {word} for each."
        )
    bad, remedy = ~np.isfinite(weights) | (weights < 0), "Give a number of 0 or more."
    if counted and not bad.any():
        bad = (weights != np.round(weights)) | (weights >= _MOST_REPEATS)
        remedy = "Give whole counts, below 2^53. Numbers that only compare the rows are weights."
    for row in np.flatnonzero(bad)[:1]:
        where = place(row) if place else f"{name}[{row}]"
        raise InputError(f"{where}: found the {word} {weights[row]}. {remedy}")
    if not weights.any():
        raise InputError(f"{name}: every {word} is 0. Give some row a {word} above 0.")
    return weights


def shares_of(weights: np.ndarray) -> np.ndarray:
    """Scaled to sum to one."""
    weights = weights / weights.max()
    return weights / weights.sum()


def resampled(shares: np.ndarray, count: int, offset: float) -> np.ndarray:
    """`count` indices, each as often as its share, by systematic resampling. `offset` is uniform
    on [0, 1)."""
    return np.searchsorted(shares.cumsum()[:-1], (np.arange(count) + offset) / count, "right")
