"""The order in which a directed model takes its columns."""

import dataclasses
import functools
import itertools
from typing import Any, NamedTuple, Self

import numpy as np

from boltz.core import checks
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.values import Place, where

_MOST_STRETCHES = 4  # each is compiled as a loop of its own
_CHUNK = 2**20  # entries at a time


class Stretch(NamedTuple):
    """Consecutive sites, as a table. A narrow site repeats its units to fill its row."""

    ranks: np.ndarray  # [sites]
    units: np.ndarray  # [sites, width]
    own: np.ndarray  # [sites, width]: false for the repeats


@dataclasses.dataclass(frozen=True)
class Order:
    """A site is what is drawn at once: a column, or a one-hot group. Its rank is its turn."""

    columns: Columns
    sites: tuple[tuple[int, ...], ...]  # the columns of each
    whole: bool = False  # whether the model has no conditionals, and so draws whole rows

    @classmethod
    def at_once(cls, columns: Columns) -> Self:
        return cls(columns, (tuple(range(columns.num_visible)),), whole=True)

    @classmethod
    def of(cls, columns: Columns, order: Any) -> Self:
        """By default the inputs come first and the label last. A group takes its first turn."""
        n, inputs = columns.num_visible, set(columns.inputs)
        if order is None:
            order = sorted(range(n), key=lambda i: (i not in inputs, i == columns.label))
        listed = checks.indices("order", order, n)
        counts = np.bincount(np.array(listed, int), minlength=n)
        for column in np.flatnonzero(counts != 1)[:1]:
            raise InputError(
                f"order holds the column {column} {counts[column]} times, but must list each of "
                f"the columns 0 to {n - 1} once."
            )
        if columns.text and list(listed) != sorted(listed):
            raise InputError("A string is drawn from left to right, so text takes no order.")
        if set(listed[: len(inputs)]) != inputs:
            raise InputError(f"order must begin with the inputs, the columns {sorted(inputs)}.")
        return cls(columns, columns.sites(listed))

    @functools.cached_property
    def listed(self) -> tuple[int, ...]:
        return tuple(itertools.chain(*self.sites))

    @functools.cached_property
    def column_ranks(self) -> np.ndarray:
        ranks = np.repeat(np.arange(len(self.sites)), list(map(len, self.sites)))
        return ranks[np.argsort(self.listed)]

    @functools.cached_property
    def ranks(self) -> np.ndarray:
        """Of each unit."""
        return self.column_ranks[self.columns.owner]

    @functools.cached_property
    def num_given(self) -> int:
        """How many sites are inputs."""
        return len(set(self.column_ranks[list(self.columns.inputs)]))

    @functools.cached_property
    def stretches(self) -> list[Stretch]:
        """All the sites, cut where their width changes unless it changes often."""
        units = np.split(np.argsort(self.ranks, kind="stable"), np.bincount(self.ranks).cumsum())
        parts = [list(part) for _, part in itertools.groupby(units[:-1], len)]
        found = []
        for part in parts if len(parts) <= _MOST_STRETCHES else [units[:-1]]:
            widths = np.array(list(map(len, part)))
            table = np.array([np.resize(site, widths.max()) for site in part])
            own = np.arange(widths.max()) < widths[:, None]
            found.append(Stretch(self.ranks[table[:, 0]], table, own))
        return found

    def check_prefixes(self, name: str, rows: np.ndarray, place: Place | None = None) -> None:
        """In each row, the known entries must be all those of the first few sites."""
        ranks, step = self.column_ranks, max(1, _CHUNK // rows.shape[1])
        for start in range(0, len(rows), step):
            unknown = np.isnan(rows[start : start + step])
            known_ranks = np.where(unknown, -1, ranks)
            early = unknown & (ranks <= known_ranks.max(1, keepdims=True))
            for row, column in np.argwhere(early)[:1].tolist():
                fault = self._fault(column, int(known_ranks[row].argmax()))
                raise InputError(
                    f"{where(name, place, start + row, column)}: the entry is unknown, but {fault} "
                    "use an undirected model such as RBM or BoltzmannMachine, which can clamp any "
                    "entries."
                )

    def _fault(self, unknown: int, known: int) -> str:
        found = f"column {known} (counted from 0)"
        if self.whole:
            return (
                f"{found} is known. A directed module of your own gives only the probability of a "
                "whole row. Make it the base or the network of boltz.Undirected, or"
            )
        if self.column_ranks[unknown] == self.column_ranks[known]:
            return (
                f"{found} of the same one-hot group is known. A directed model draws a group at "
                "once, and can clamp only a prefix of its order. Give all of the group or none, or"
            )
        return (
            f"{found}{', the label,' if known == self.columns.label else ''} is known, and comes "
            "later in the model's order. A directed model can clamp only a prefix of its order. "
            "Train one whose order (--config.model.order) has the known columns first, or"
        )
