"""The type of unit that suits each column, judged by all its training values."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from boltz.core.bins import LARGEST, Bins, printed
from boltz.core.errors import InputError
from boltz.core.units import Levels
from boltz.data import limits, stored
from boltz.data.cells import whole_columns
from boltz.data.groups import groups_in
from boltz.data.schema import MAX_DECIMALS, Schema
from boltz.data.spelling import Spelling
from boltz.data.table import Table

_SAMPLED = 1 << 23  # entries, by which measurements are judged
_GLANCE = 2000  # rows, in which one-hot groups must show before all are searched
_SCALE = 11  # values that an answer may have, as from 0 to 10
_FAR = 6  # standard deviations from a bound, beyond which a Gaussian never crosses it
_BINS = 1024  # that the columns of a wide table share, with 4 to 16 for each


class Extent:
    """Of every column, over all the rows of some tables. Each attribute is [columns]."""

    def __init__(self, tables: Sequence[Table]) -> None:
        width = tables[0].values.shape[1]
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)
        self.known, self.zeros = np.zeros((2, width), np.int64)
        self.whole, self.sums = np.ones(width, bool), np.zeros(width)
        for block in (block for table in tables for block in stored.chunks(table.values)):
            self.low = np.fmin(self.low, np.fmin.reduce(block))
            self.high = np.fmax(self.high, np.fmax.reduce(block))
            self.zeros += (block == 0).sum(0, np.int32)
            self.known += len(block)
            if block.dtype.kind == "f":
                self.known -= np.count_nonzero(unknown := np.isnan(block), 0)
                block = np.where(unknown, 0, block)
                self.whole &= (block == np.floor(block)).all(0)
            with np.errstate(invalid="ignore", over="ignore"):
                self.sums += block.sum(0, np.int32 if block.itemsize == 1 else np.float64)
        self.bits = self.whole & (self.low >= 0) & (self.high <= 1)
        self.spins = self.whole & (self.low >= -1) & (self.high <= 1) & (self.zeros == 0)


class Census:
    """Judges the columns of `tables`, which have been read through `schema`."""

    def __init__(self, tables: Sequence[Table], schema: Schema, name: str) -> None:
        self._tables, self._schema, self._name = tables, schema, name
        self._rows = [table.values for table in tables]

    @functools.cached_property
    def extent(self) -> Extent:
        return Extent(self._tables)

    @functools.cached_property
    def _plain(self) -> np.ndarray:
        """A mask of the columns of numbers of which nothing was declared."""
        schema = self._schema
        mask = schema.numeric()
        mask[[*schema.bounds]] = False
        return mask

    def judged(self) -> Schema:
        """The schema, with its units, bounds, decimals and groups."""
        schema, extent, plain = self._schema, self.extent, self._plain
        if schema.characters:
            return dataclasses.replace(schema, units=f"characters:{len(schema.characters) + 1}")
        kinds: dict[int, Any] = {}
        for column in range(schema.width):
            if words := schema.words(column):
                kinds[column] = _of_levels(range(len(words)))
        # A constant is a bit or a spin among its like, as at the edge of an image.
        varies = extent.low < extent.high
        for kind, fits in (("binary", extent.bits), ("spin", extent.spins)):
            mostly = fits[plain].sum() >= 0.8 * plain.sum()
            fits = plain & fits & (varies | (extent.known == 0) | mostly)
            kinds = dict.fromkeys(np.flatnonzero(fits).tolist(), kind) | kinds
        if schema.shape and not (extent.bits[plain].all() or extent.spins[plain].all()):
            kinds |= dict.fromkeys(np.flatnonzero(plain).tolist(), self._of_pixels())
        if schema.label is not None and schema.label not in kinds:
            spin = extent.spins[schema.label] and extent.low[schema.label] < 0
            kind = "spin" if spin else self.categorical([schema.label])
            kinds[schema.label] = "binary" if kind == "categorical:2" else kind

        rest = [column for column in range(schema.width) if column not in kinds]
        bounds, decimals = dict(schema.bounds), dict[int, int]()
        for column, values in self._values(rest):
            kinds[column] = self._discrete(column, values)
            if kinds[column] is None:
                ends = bounds.get(column) or self._natural_bounds(column)
                kinds[column] = self._measured(column, values, ends, len(rest))
                bounds |= {column: ends} if ends != (None, None) else {}
                digits = (x for x in range(MAX_DECIMALS + 1) if (values.round(x) == values).all())
                decimals[column] = next(digits, -1)
        units = tuple(str(kinds[column]) for column in range(schema.width))
        return dataclasses.replace(
            schema,
            units=units[0] if len({*units}) == 1 else units,
            groups=self._groups(
                [i for i, x in enumerate(units) if x == "binary" and i != schema.label]
            ),
            bounds=dict(sorted(bounds.items())),
            decimals={column: x for column, x in sorted(decimals.items()) if x >= 0},
            ids=schema.ids or (),
        )

    def _values(self, columns: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        """The known values of each column: all if few are distinct, and else perhaps a sample."""
        count = sum(map(len, self._rows))
        step = math.ceil(count / max(_GLANCE, _SAMPLED // self._schema.width))
        again, samples = [], [x[::step] if columns and step > 1 else x for x in self._rows]
        for column, values in whole_columns(samples, columns):
            if step > 1 and (
                len(np.unique(values)) <= limits.MAX_CODES + 1 or not self._plain[column]
            ):
                again.append(column)
            else:
                yield column, _known(values)
        yield from ((column, _known(x)) for column, x in whole_columns(self._rows, again))

    def _discrete(self, column: int, values: np.ndarray) -> Any:
        """The unit of a column that takes only a few values, or else None."""
        schema, whole = self._schema, self.extent.whole[column]
        levels, counts = np.unique(values, return_counts=True)
        if column in schema.declared:
            said = np.unique([Spelling().number(x) or 0 for x in schema.declared[column]])
            self._check(column, levels[~np.isin(levels, said)], "--levels")
            return _of_levels(said)
        if column in schema.bounds:
            low, high = _finite(schema.bounds[column])
            self._check(column, levels[(levels < low) | (levels > high)], "--bounds")
            few = whole and high - low < _SCALE and not low % 1 and not high % 1 and high - low > 1
            return _of_levels(np.arange(low, high + 1)) if few else None
        count, size = len(levels), len(values)
        distinct = len(np.unique(levels.astype(np.float32))) if abs(levels).max() < LARGEST else 0
        if count > limits.MAX_CODES or distinct < count:
            return None
        span = levels[-1] - levels[0] + 1
        recur = size >= 4 * count and np.count_nonzero(counts == 1) <= count // 3
        if count == 1 or not whole:
            return _of_levels(levels) if count == 1 or (count <= _SCALE and recur) else None
        if self._highs[levels[-1]] >= max(3, 0.4 * self._highs.total()):  # items with one scale
            return _of_levels(levels)
        # A count has no last value: it starts at 0 or has many, and thins out towards the top.
        thin = counts[-1] <= max(3, 0.02 * size) and values.mean() < (levels[0] + levels[-1]) / 2
        close = count > 2 and np.diff(levels)[: count // 2].max() == 1
        if thin and close and levels[0] >= 0 and levels[-1] >= 3 and (levels[0] == 0 or count > 7):
            return None
        if count <= _SCALE:
            return _of_levels(levels) if recur or span <= _SCALE else None
        codes = span > 3 * count or (levels[0] in (0, 1) and span == count)
        return _of_levels(levels) if codes and counts[[0, -1]].min() >= 4 and recur else None

    @functools.cached_property
    def _highs(self) -> Counter[float]:
        """How many columns of small whole numbers end at each."""
        extent = self.extent
        small = self._plain & extent.whole & (extent.high > 1) & (extent.high < limits.MAX_CODES)
        return Counter(extent.high[small].tolist())

    def _check(self, column: int, outside: np.ndarray, flag: str) -> None:
        for table in self._tables if len(outside) else ():
            values = table.values[:, column]
            for row in np.flatnonzero(np.isin(values, outside.astype(values.dtype)))[:1].tolist():
                raise InputError(
                    f"{table.place(row, column)}: found {values[row]:.10g}, which {flag} does not "
                    "allow. Mend the cell, or give that code to --missing."
                )

    def _natural_bounds(self, column: int) -> tuple[float | None, ...]:
        extent = self.extent
        if extent.low[column] < 0:
            return None, None
        return 0.0, 1.0 if extent.high[column] <= 1 else None

    def _measured(self, column: int, values: np.ndarray, ends: tuple, columns: int) -> Any:
        (low, high), extent = _finite(ends), self.extent
        if not len(values):
            raise InputError(f"{self._tables[0].place(0, column)}: the column is empty. Drop it.")
        largest = max(-extent.low[column], extent.high[column])
        if not largest < LARGEST:  # which training refuses, with its place
            return "gaussian"
        whole = extent.whole[column] and largest < 2**24 and not (low >= 0 and high <= 1)
        if not whole and column not in self._schema.bounds:
            reach = _FAR * values.std()
            if low < values.mean() - reach and values.mean() + reach < high:
                return "gaussian"
        most = min(16, max(4, _BINS // columns))
        return Bins.fitted(values, low=low, high=high, whole=bool(whole), most=most)

    def _of_pixels(self) -> str:
        extent, pixels = self.extent, np.flatnonzero(self._plain)
        coded = extent.whole & (extent.low >= 0) & (extent.high < limits.MAX_CODES)
        return self.categorical(pixels.tolist()) if coded[pixels].all() else "gaussian"

    def _groups(self, bits: list[int]) -> tuple[tuple[int, ...], ...]:
        rows = self._rows[0]
        if len(bits) < 2 or self._schema.shape:
            return ()
        if len(rows) > _GLANCE and not groups_in([rows[:: len(rows) // _GLANCE]], bits):
            return ()
        return tuple(map(tuple, groups_in(self._rows, bits)))

    def categorical(self, columns: list[int]) -> str:
        """With as many states as the codes in those columns need."""
        largest = self.extent.high[columns].max(initial=1)
        if largest >= limits.MAX_CATEGORIES:
            raise InputError(
                f"{self._name}: found {largest:g} in a column of categories or labels. Give the "
                "column to --categorical, which numbers its values from 0. If there really are so "
                'many, set model.units to "categorical:" and their number.'
            )
        words = (self._schema.words(column) or () for column in columns)
        return f"categorical:{max(int(largest) + 1, *map(len, words))}"

    def strays(self) -> dict[int, str]:
        """The columns of bits or spins but for one entry, which is more likely a slip than a
        measurement. A small count is so only in a table of nothing else."""
        extent, found = self.extent, dict[int, str]()
        odd = self._plain & ~extent.bits & ~extent.spins
        alone = odd.sum() == 1 and self._plain.sum() >= max(4, len(odd) - 1)
        near = (extent.known > 10) & ((extent.low >= -1) | (extent.high <= 1))
        for column, values in self._values(np.flatnonzero(odd & near).tolist()):
            for kind, off in (("binary", 0), ("spin", -1)):
                others = values[(values != off) & (values != 1)]
                odd_one = len(others) == 1 and off in values and 1 in values
                if odd_one and (alone or others[0] not in range(limits.MAX_CODES)):
                    found.setdefault(column, kind)
        return found


def _known(values: np.ndarray) -> np.ndarray:
    """As float64. A float32 is taken for the shortest decimal that it can stand for."""
    values = values[~np.isnan(values)]
    if values.dtype == np.float32 and len(distinct := np.unique(values)) <= limits.MAX_CODES:
        return printed(distinct)[np.searchsorted(distinct, values)]
    return values.astype(float)


def _finite(ends: Sequence[float | None]) -> tuple[float, float]:
    return -math.inf if ends[0] is None else ends[0], math.inf if ends[1] is None else ends[1]


def _of_levels(values: Any) -> Any:
    if len(values) > 1 and np.array_equal(values, range(len(values))):
        return "binary" if len(values) == 2 else f"categorical:{len(values)}"
    return "spin" if [*values] == [-1, 1] else Levels(tuple(values))
