"""Between a user's columns and the units of a `Space`."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from boltz.core import lazy, text
from boltz.core.bins import Bins, Law
from boltz.core.columns import Columns
from boltz.core.space import backend

# A declared group of bits is one-hot in the machine. So that every row of bits has a probability,
# a row is scored as if each group were, this often, replaced by a random pattern that is not.
BREAK_CHANCE = 1e-6

_CHUNK = 2**20  # entries at a time


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Coding:
    """Its methods take whole states or visible rows, from JAX or NumPy, with NaN for unknown."""

    columns: Columns = dataclasses.field(metadata={"static": True})
    centre: Any = None  # [Gaussian columns]; None if there are none
    log_scale: Any = None

    def on_host(self) -> "Coding":
        return jax.tree.map(lambda array: np.asarray(array, np.float64), self)

    def widened(self, factor: float) -> "Coding":
        """With each Gaussian column's scale times `factor`."""
        if self.log_scale is None:
            return self
        return dataclasses.replace(self, log_scale=self.log_scale + np.float32(math.log(factor)))

    def log_volume(self, which: slice | np.ndarray = slice(None)) -> float:
        """What turns a log sum over units into one over columns, if `which` of the Gaussian ones
        are free. Each is integrated as its standardised value z, and dv = scale · dz."""
        return 0.0 if self.log_scale is None else float(self.on_host().log_scale[which].sum())

    def encode(self, values: Any) -> Any:
        """[..., columns] -> [..., units]."""
        columns, count = self.columns, values.shape[-1]
        if self.centre is not None:
            centre, log_scale = self._spread_both(count)
            values = (values - centre) * backend(log_scale).exp(-log_scale)
        if not columns.coded.any():
            return values
        xp, owner = backend(values), self._owner(count)
        values, code = self._by_unit(values), np.arange(len(owner)) - columns.starts[owner]
        one_hot = (columns.widths[owner] > 1) & ~xp.isnan(values)
        units = xp.where(one_hot, values == code, values)
        if columns.text:
            return text.with_blanks(columns, units)
        return columns.cell_tables.units(values, units) if columns.celled else units

    def decode(self, states: Any) -> Any:
        """[..., units] -> [..., columns]. A bin becomes the value that stands for it."""
        columns, xp = self.columns, backend(states)
        count = columns.size if states.shape[-1] == len(columns.owner) else columns.num_visible
        if columns.one_hot.any():
            space = columns.space if count == columns.size else columns.space.visible
            codes = space.within_groups(
                lambda table: table.argmax(-1, keepdims=True).astype(table.dtype),
                states,
                -np.inf,
                states,
            )
            starts = columns.starts[:count]
            states = xp.where(columns.one_hot[:count], codes[..., starts], states[..., starts])
        if columns.celled:
            states = columns.cell_tables.points(states)
        if self.centre is None:
            return states
        centre, log_scale = self._spread_both(count)
        return centre + states * backend(log_scale).exp(log_scale)

    def unscaled(self, units: Any) -> Any:
        """Visible units, with each Gaussian column's own value in place of its z."""
        if self.centre is None:
            return units
        centre, log_scale = self._of_units()
        return centre + units * backend(log_scale).exp(log_scale)

    def scaled(self, units: Any) -> Any:
        """The inverse of `unscaled`."""
        if self.centre is None:
            return units
        centre, log_scale = self._of_units()
        return (units - centre) * backend(log_scale).exp(-log_scale)

    def encode_mask(self, mask: Any) -> Any:
        """[..., columns] -> [..., units]."""
        if mask is None or len(self.columns.owner) == self.columns.size:
            return mask
        return self._by_unit(mask)

    def restore(self, states: Any, values: Any, held: Any) -> Any:
        """`decode`, but where `held`, the very `values` that were encoded, with no rounding."""
        decoded = self.decode(states)
        if held is None or (self.centre is None and not self.columns.celled):
            return decoded
        return backend(decoded, values, held).where(held, values, decoded)

    def log_within(self, rows: Any) -> Any:
        """log p(entry | its bin): [..., columns]. It is 0 for an input, an unknown entry, and a
        column that is not in bins."""
        xp, columns = backend(rows), self.columns
        kinds = {i: kind for i, kind in columns.binned.items() if i not in columns.inputs}
        if not kinds:
            return xp.zeros_like(rows)
        binned = np.isin(np.arange(rows.shape[-1]), list(kinds))
        terms = _log_within(kinds, rows)
        return xp.where(binned, terms[..., np.maximum(binned.cumsum() - 1, 0)], 0)

    def _by_unit(self, values: Any) -> Any:
        """Each column's entry, for each of its units. A repeat is much faster than a gather."""
        widths = self.columns.widths[: values.shape[-1]]
        if (widths == widths[0]).all():
            return backend(values).repeat(values, int(widths[0]), -1)
        return values[..., self._owner(len(widths))]

    def _owner(self, count: int) -> np.ndarray:
        owner = self.columns.owner
        return owner[owner < count]

    @staticmethod
    def _spread(values: Any, real: np.ndarray) -> Any:
        """Puts a value for each Gaussian column where `real` is true, and zero elsewhere."""
        return backend(values).where(real, values[np.maximum(real.cumsum() - 1, 0)], 0)

    def _of_units(self) -> tuple[Any, Any]:
        real = self.columns.space.visible.real
        return self._spread(self.centre, real), self._spread(self.log_scale, real)

    def _spread_both(self, count: int) -> tuple[Any, Any]:
        real = self.columns.real[:count]
        return self._spread(self.centre, real), self._spread(self.log_scale, real)


class Rows:
    """A user's rows, which become visible units only as they are indexed.

    Whole, a table of categories could be too large. A broken group becomes unknown, and the
    unknown bits beside a group's one become zeros.
    """

    def __init__(self, coding: Coding, values: np.ndarray, *, inputs_only: bool = False) -> None:
        self.coding, self._values, self._inputs_only = coding.on_host(), values, inputs_only
        self._columns = coding.columns

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, which: Any) -> np.ndarray:
        """float64 [rows, visible units]."""
        values = self._selected(which)
        for group in map(list, self._columns.groups):
            bits = values[:, group]
            bits = np.where((bits == 1).any(1, keepdims=True), np.nan_to_num(bits), bits)
            values[:, group] = np.where(broken(values[:, group])[:, None], np.nan, bits)
        return self.coding.encode(values)

    def with_outputs(self) -> "Rows | None":
        """The whole rows, if these show only the inputs."""
        return Rows(self.coding, self._values) if self._inputs_only else None

    def within(self, part: slice) -> "Rows":
        """Those rows, which are read now."""
        return Rows(self.coding, self._values[part], inputs_only=self._inputs_only)

    def spans(self) -> Iterator[slice]:
        """Slices that are small enough to index at once."""
        size = max(1, _CHUNK // self._columns.space.num_visible)
        return (slice(start, start + size) for start in range(0, len(self), size))

    def log_factors(self) -> np.ndarray:
        """What turns a log sum over units into one over columns: [rows].

        An unknown Gaussian entry is integrated as z, and dv = scale · dz. A group has the factor
        1 − BREAK_CHANCE, or if it is broken, BREAK_CHANCE shared among the broken patterns.
        A known entry in bins has its density within its bin.
        """
        factors, real = self.log_within(), self._columns.real[: self._columns.num_visible]
        for span in self.spans() if real.any() or self._columns.groups else ():
            values = self._selected(span)
            if real.any():
                factors[span] += np.isnan(values[:, real]) @ self.coding.log_scale
            for group in self._columns.groups:
                bits, size = values[:, list(group)], len(group)
                unknown = np.isnan(bits).sum(1)
                each = math.log(BREAK_CHANCE) - math.log(2**size - size)
                whole = np.where(unknown < size, math.log1p(-BREAK_CHANCE), 0)
                factors[span] += np.where(broken(bits), each + unknown * math.log(2), whole)
        return factors

    def log_within(self) -> np.ndarray:
        """log p(row | its bins): [rows]."""
        logs = np.zeros(len(self))
        for span in self.spans() if self._columns.binned else ():
            logs[span] = self.coding.log_within(self._selected(span)).sum(1)
        return logs

    def num_broken(self) -> int:
        """How many rows break a group."""
        groups = list(map(list, self._columns.groups))
        chunks = lazy.chunks(self._values) if groups else ()
        return sum(int(np.any([broken(x[:, group]) for group in groups], 0).sum()) for x in chunks)

    def _selected(self, which: Any) -> np.ndarray:
        values = self._values[which].astype(np.float64)
        if self._inputs_only:
            values[:, np.setdiff1d(np.arange(values.shape[1]), self._columns.inputs)] = np.nan
        return values


def _log_within(kinds: Mapping[int, Bins], rows: Any) -> Any:
    """log p(entry | its bin) for the columns of `kinds`, and 0 for NaN: [..., len(kinds)]."""
    xp, most = backend(rows), max(kind.num_cells for kind in kinds.values())
    cuts = np.full((len(kinds), most - 1), np.inf, np.float32)
    laws = np.zeros((len(Law._fields), len(kinds), most))
    for i, kind in enumerate(kinds.values()):
        cuts[i, : len(kind.cuts)], laws[:, i, : kind.num_cells] = kind.cuts, kind.law
    values = rows[..., np.array(list(kinds))]
    cell = (values.astype(np.float32)[..., None] >= cuts).sum(-1)
    law = Law(*xp.asarray(laws)[:, np.arange(len(kinds)), cell])
    return law.log_density(values, xp)


def broken(bits: np.ndarray) -> np.ndarray:
    """Whether no choice of its unknown bits makes a row one-hot: [rows, members] -> [rows]."""
    return ((bits == 1).sum(1) > 1) | (bits == 0).all(1)
