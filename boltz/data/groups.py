"""Finding one-hot groups among columns of bits."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from boltz.data.cells import whole_columns
from boltz.data.stored import as_rows

_EVIDENCE = 7.0  # nats: a group must be a thousand times less likely than chance would allow
_PATIENCE = 64  # sets tried for each column, in the search for a scattered group
_WIDEST = 512  # columns, among which scattered groups are sought unasked
_LARGEST = 256  # of a scattered group


def detect_groups(rows: Any) -> list[list[int]]:
    """The sets of 0/1 columns of which exactly one is on in every row, for a model's `groups`.

    A set may be adjacent or scattered. It is left out if it is ever all off, or if independent
    columns could have looked like it by chance. Only rows with no gap in a set are evidence for it,
    so among many gaps large groups are missed, and one that is seldom all off can pass for one-hot.
    Declare the groups that you know.

    Args:
        rows: The training rows alone: [rows, columns], with NaN for an unknown entry.

    Returns:
        The columns of each group.

    Examples:
        >>> detect_groups(np.tile([[1, 0, 1], [0, 1, 1]], (10, 1)))
        [[0, 1]]
    """
    return groups_in([as_rows(rows, "rows")])


def groups_in(tables: Sequence[Any], among: Sequence[int] | None = None) -> list[list[int]]:
    """`detect_groups`, for the rows of several tables, and perhaps only some of their columns."""
    columns = _Columns(tables, range(tables[0].shape[1]) if among is None else among)
    groups = columns.runs()
    taken = {column for group in groups for column in group}
    left = [column for column, on in columns.on.items() if on and column not in taken]
    for column in left.copy() if among is None or len(left) <= _WIDEST else ():
        if column in left and (group := columns.scattered_from(column, left)):
            groups.append(group)
            left = [other for other in left if other not in group]
    return sorted(groups)


def spelled_group(group: Sequence[int]) -> str:
    adjacent = group[-1] - group[0] == len(group) - 1
    return f"{group[0]}-{group[-1]}" if adjacent else "+".join(map(str, group))


class _Columns:
    """The binary columns that are not always on. A set of rows is the bits of an int."""

    def __init__(self, tables: Sequence[Any], among: Sequence[int]) -> None:
        self.on: dict[int, int] = {}
        self._unknown: dict[int, int] = {}
        self._width, self._count = tables[0].shape[1], sum(map(len, tables))
        self._all = _bits(np.ones(self._count, bool))
        for index, column in whole_columns(tables, among):
            on, unknown = column == 1, np.isnan(column)
            if (column == 0).any() and (on | unknown | (column == 0)).all():
                self.on[index], self._unknown[index] = _bits(on), _bits(unknown)

    def runs(self) -> list[list[int]]:
        groups, start = [], 0
        while start < self._width:
            group = self._run_from(start)
            groups += [group] if group else []
            start = group[-1] + 1 if group else start + 1
        return groups

    def _run_from(self, start: int) -> list[int]:
        group: list[int] = []
        covered = 0
        while (column := start + len(group)) in self.on and not covered & self.on[column]:
            group.append(column)
            covered |= self.on[column]
            if covered == self._all:
                break
        return self._confirmed(group, 1)

    def scattered_from(self, column: int, others: list[int]) -> list[int]:
        tries = zip(range(_PATIENCE), self._covers([column], others), strict=False)
        confirmed = (self._confirmed(sorted(group), len(group)) for _, group in tries)
        return next(filter(None, confirmed), [])

    def _covers(self, group: list[int], others: list[int]) -> Iterator[list[int]]:
        """Grows `group` by columns that are never on with it. Yields it wherever it is stuck."""
        others = [other for other in others if not self.on[other] & self.on[group[-1]]]
        missed = self._missed(group)
        # Some column must cover the first row that is missed, and few can.
        row = missed & -missed
        choices = [x for x in others if not missed or row & (self.on[x] | self._unknown[x])]
        choices.sort(key=lambda other: -self.on[other].bit_count())
        if not choices or len(group) >= _LARGEST:
            yield group
            return
        for choice in choices:
            yield from self._covers([*group, choice], others)

    def _missed(self, group: list[int]) -> int:
        """The rows in which every column of `group` is known to be off."""
        missed = self._all
        for column in group:
            missed &= ~(self.on[column] | self._unknown[column])
        return missed

    def _confirmed(self, group: list[int], freedom: int) -> list[int]:
        """`group` without its doubtful columns, or [] if it is no group. The search was free to
        choose `freedom` of its columns, which makes a match by chance the likelier."""
        if self._missed(group):
            return []
        for column in group.copy():
            # Among gaps, a rare column can avoid the rest by chance, and not be needed.
            rest = [other for other in group if other != column]
            clashes = self._ones([column]) * self._ones(rest) / self._count
            if 0 < clashes < _EVIDENCE and not self._missed(rest):
                group = rest
        gaps = 0
        for column in group:
            gaps |= self._unknown[column]
        known = np.array([self._count - self._unknown[column].bit_count() for column in group])
        on = np.array([self._ones([column]) for column in group]) / known
        if np.count_nonzero(on) < 2:
            return []
        log_one_hot = np.log1p(-on).sum() + np.log((on / (1 - on)).sum())  # were they independent
        evidence = -log_one_hot * (self._count - gaps.bit_count())
        return group if evidence > _EVIDENCE + freedom * math.log(len(self.on)) else []

    def _ones(self, group: list[int]) -> int:
        return sum(self.on[column].bit_count() for column in group)


def _bits(mask: np.ndarray) -> int:
    return int.from_bytes(np.packbits(mask).tobytes())
