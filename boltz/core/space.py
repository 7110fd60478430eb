"""The units as the algorithms see them: each is one number, and G is quadratic in those numbers.

A categorical column is here a group of bits of which exactly one is on, and a Gaussian column is
its standardised value. `coding` translates to and from a user's rows.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np


def backend(*arrays: Any) -> Any:
    """NumPy if every array is NumPy's, and else jax.numpy."""
    return np if all(isinstance(array, np.ndarray) for array in arrays) else jnp


class Constant:
    """Arrays that compiled code treats as fixed. Two are equal if their contents are."""

    def __init__(self, *contents: Any) -> None:
        digest = hashlib.sha256()
        for content in contents:
            digest.update(np.ascontiguousarray(content).tobytes())
        self.digest = digest.hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.digest == other.digest


class Space(Constant):
    """A state lists the visible units first, then the hidden ones, which are two-valued.

    Attributes:
        off: Each unit's value when it is off: [units].
        real: A mask of the Gaussian units.
        group: The number of each unit's one-hot group, or -1.
    """

    def __init__(
        self, off: np.ndarray, real: np.ndarray, group: np.ndarray, num_visible: int
    ) -> None:
        super().__init__(off, real, group, num_visible)
        self.off, self.real, self.group, self.num_visible = off, real, group, num_visible
        self.size, self.num_hidden = len(off), len(off) - num_visible
        self.grouped = group >= 0
        self.two_valued = ~self.grouped & ~real
        self.has_groups, self.has_reals = bool(self.grouped.any()), bool(real.any())

    def __getitem__(self, which: Any) -> "Space":
        """Some of the units, chosen by a slice, a mask or rising indices."""
        num_visible = int((np.arange(self.size)[which] < self.num_visible).sum())
        return Space(self.off[which], self.real[which], self.group[which], num_visible)

    @functools.cached_property
    def visible(self) -> "Space":
        return self[: self.num_visible]

    @functools.cached_property
    def hidden(self) -> "Space":
        return self[self.num_visible :]

    @functools.cached_property
    def sites(self) -> np.ndarray:
        """A number for each unit, which only the members of a group share."""
        return np.where(self.grouped, self.size + self.group, np.arange(self.size))

    @functools.cached_property
    def members(self) -> list[np.ndarray]:
        """The units of each group."""
        units = np.flatnonzero(self.grouped)
        units = units[np.argsort(self.group[units], kind="stable")]
        return np.split(units, np.flatnonzero(np.diff(self.group[units])) + 1) if len(units) else []

    @functools.cached_property
    def tables(self) -> list[np.ndarray]:
        """`members` as a few tables of [groups, largest group], filled out with `size`."""
        left, tables = sorted(self.members, key=len, reverse=True), []
        while left:
            widest = len(left[0])
            alike = [units for units in left if 4 * len(units) > widest]
            tables.append(np.full((len(alike), widest), self.size))
            for row, units in zip(tables[-1], alike, strict=True):
                row[: len(units)] = units
            left = left[len(alike) :]
        return tables

    def by_group(self, values: Any, fill: float) -> list[Any]:
        """[..., units] -> a [..., groups, members] for each of `tables`."""
        if (shape := self._regular) is not None:
            return [values[..., : shape[0] * shape[1]].reshape(*values.shape[:-1], *shape)]
        xp = backend(values)
        padded = xp.concatenate([values, xp.full_like(values[..., :1], fill)], -1)
        return [padded[..., table] for table in self.tables]

    def within_groups(self, function: Callable, values: Any, fill: float, others: Any) -> Any:
        """`function` of each group's `values`, along the last axis; `others` outside the groups."""
        if not self.has_groups:
            return others
        xp, tables = backend(values), self.by_group(values, fill)
        return self.from_groups([xp.broadcast_to(function(x), x.shape) for x in tables], others)

    def largest_in_groups(self, scores: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Each group one-hot at its first largest score, on the host."""

        def largest(table: np.ndarray) -> np.ndarray:
            return np.arange(table.shape[-1]) == table.argmax(-1, keepdims=True)

        return self.within_groups(largest, scores, -np.inf, others)

    def from_groups(self, tables: list[Any], others: Any) -> Any:
        """The inverse of `by_group`, with `others` outside the groups."""
        parts = [x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1]) for x in tables]
        xp = backend(others, *parts)
        if self._regular is not None:
            return xp.concatenate([*parts, others[..., parts[0].shape[-1] :]], -1)
        return xp.concatenate([others, *parts], -1)[..., self._places]

    @functools.cached_property
    def _regular(self) -> tuple[int, ...] | None:
        """The shape of the only table, if it lists the first units in order."""
        if len(self.tables) != 1 or (table := self.tables[0]).size > self.size:
            return None
        in_order = (table.ravel() == np.arange(table.size)).all() and table.max() < self.size
        return table.shape if in_order else None

    @functools.cached_property
    def _places(self) -> np.ndarray:
        listed = np.concatenate([table.ravel() for table in self.tables])
        places = np.arange(self.size + 1)
        places[listed] = self.size + np.arange(len(listed))
        return places[:-1]
