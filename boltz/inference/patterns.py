"""Rows sorted by which of their entries are unknown, since an exact sum serves one such pattern."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from boltz.core.coding import Rows
from boltz.core.structures import Structure, in_float64
from boltz.inference import effort as efforts
from boltz.inference import exact

CHEAP_SECONDS = 10  # of enumeration
LEAST_SWEEPS = 256  # of all a row's chains together, where its sum is estimated

_PART = 2**24  # units, in all the rows that are worked on together


def solve_cheap(
    solve: Callable[[Structure, np.ndarray, np.ndarray], np.ndarray],
    structure: Structure,
    rows: Rows,
    effort: int,
    store: Callable[[np.ndarray, np.ndarray], Any],
) -> np.ndarray:
    """Calls `store(indices, solve(...))` for the rows that are cheap to enumerate.

    Returns the indices of the others, so that a few gaps do not force sampling on every row.
    """
    host, space, left = in_float64(structure), structure.space, np.zeros(len(rows), bool)
    allowance = min(effort, efforts.terms_in(CHEAP_SECONDS, structure)) // len(rows)
    # However many the rows are, a sum is cheap if the shortest run of chains would cost as much.
    pace = min(1, efforts.terms_in(1, structure) / max(1, efforts.updates_in(1, structure)))
    allowance = max(allowance, int(pace * LEAST_SWEEPS * space.size))
    size = efforts.chains_at_a_time(space.size)
    for part in parts(len(rows), space.size):
        some = rows.within(part)
        for indices, unknown in _patterns(some):
            free = np.pad(unknown, (0, space.num_hidden), constant_values=True)
            if exact.log2_enumerated(host, free) > 0 and exact.cost(host, free) > allowance:
                left[part][indices] = True
                continue
            for chunk in np.split(indices, range(size, len(indices), size)):
                solved = solve(host, with_zeros(some[chunk], space.num_hidden), free)
                store(part.start + chunk, solved)
    return np.flatnonzero(left)


def with_zeros(rows: np.ndarray, num_hidden: int) -> np.ndarray:
    """States with zero in place of each unknown entry and hidden unit."""
    return np.pad(np.nan_to_num(rows), ((0, 0), (0, num_hidden)))


def equal_chunks(count: int, most: int) -> Iterator[np.ndarray]:
    """range(count) in chunks of one size, so that a kernel compiles once. The last wraps round."""
    size = -(-count // -(-count // max(1, most)))
    return (np.arange(start, start + size) % count for start in range(0, count, size))


def parts(count: int, num_units: int) -> list[slice]:
    """range(count) in even parts, within which something may be kept for each unit of each row."""
    size = -(-count // -(-count // max(1, _PART // max(num_units, 64))))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most `most` of range(count)."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _patterns(rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (indices of rows, mask of their unknown units) for each such mask."""
    numbers: dict[bytes, int] = {}  # of the masks, in the order that they first appear
    labels = np.empty(len(rows), np.int32)
    for span in rows.spans():
        masks = np.isnan(rows[span])
        distinct = np.packbits(masks if masks.any() else masks[:1], 1)
        labels[span] = [numbers.setdefault(mask.tobytes(), len(numbers)) for mask in distinct]
    order, ends = np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()
    for packed, start, end in zip(numbers, np.append(0, ends), ends, strict=False):
        mask = np.unpackbits(np.frombuffer(packed, np.uint8), count=masks.shape[1])
        yield order[start:end], mask.astype(bool)
