"""Finding one-hot groups among columns of bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from boltz.data.arrays import as_rows

_MIN_ROWS = 20  # in fewer, columns complement each other by chance
_PATIENCE = 64  # sets tried for each column, in the search for a scattered group


def detect_groups(rows: Any, *, scattered: bool = True) -> list[list[int]]:
    """The sets of 0/1 columns of which exactly one is on in every row, for a model's `groups`.

    Give it the training rows alone. Runs of adjacent columns are found first, and then, if
    `scattered`, other sets. An unknown entry may be the one that is on. Fewer than 20 rows
    give no groups.

    >>> detect_groups(np.tile([[1, 0, 1], [0, 1, 1]], (10, 1)))
    [[0, 1]]
    """
    rows = as_rows(rows, "rows")
    if len(rows) < _MIN_ROWS:
        return []
    columns = _Columns(rows)
    groups, start = [], 0
    while start < rows.shape[1]:
        group = columns.run_from(start)
        groups += [group] if group else []
        start = group[-1] + 1 if group else start + 1
    taken = {column for group in groups for column in group}
    left = [column for column, on in columns.on.items() if on and column not in taken]
    for column in left.copy() if scattered else ():
        if column in left and (group := columns.scattered_from(column, left)):
            groups.append(group)
            left = [other for other in left if other not in group]
    return sorted(groups)


class _Columns:
    """The binary columns that are not always on. A set of rows is the bits of an int."""

    def __init__(self, rows: np.ndarray) -> None:
        self.on: dict[int, int] = {}
        self._unknown: dict[int, int] = {}
        self._all = _bits(np.ones(len(rows), bool))
        for index, column in enumerate(rows.T):
            on, unknown = column == 1, np.isnan(column)
            if (column == 0).any() and (on | unknown | (column == 0)).all():
                self.on[index], self._unknown[index] = _bits(on), _bits(unknown)

    def run_from(self, start: int) -> list[int]:
        group: list[int] = []
        covered = 0
        while (column := start + len(group)) in self.on and not covered & self.on[column]:
            group.append(column)
            covered |= self.on[column]
            if covered == self._all:
                break
        # With unknown entries a part of a group can pass for whole, so the longest run is taken.
        while group and not self._is_whole(group):
            group.pop()
        return group

    def scattered_from(self, column: int, others: list[int]) -> list[int]:
        tries = zip(range(_PATIENCE), self._covers([column], others), strict=False)
        return next((sorted(group) for _, group in tries if self._is_whole(group)), [])

    def _covers(self, group: list[int], others: list[int]) -> Iterator[list[int]]:
        """Grows `group` by columns that are never on with it. Yields it wherever it is stuck."""
        others = [other for other in others if not self.on[other] & self.on[group[-1]]]
        missed = self._missed(group)
        # Some column must cover the first row that is missed, and few can.
        row = missed & -missed
        choices = [x for x in others if not missed or row & (self.on[x] | self._unknown[x])]
        choices.sort(key=lambda other: -self.on[other].bit_count())
        if not choices or len(group) > 256:
            yield group
            return
        for choice in choices:
            yield from self._covers([*group, choice], others)

    def _missed(self, group: list[int]) -> int:
        missed = self._all
        for column in group:
            missed &= ~(self.on[column] | self._unknown[column])
        return missed

    def _is_whole(self, group: list[int]) -> bool:
        counts = [self.on[column].bit_count() for column in group]
        seen = 2 * sum(counts) >= self._all.bit_count()
        return seen and sum(map(bool, counts)) > 1 and not self._missed(group)


def _bits(mask: np.ndarray) -> int:
    return int.from_bytes(np.packbits(mask).tobytes())
