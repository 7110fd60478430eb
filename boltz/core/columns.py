"""What a model's columns are: their types, and the part that each plays."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from boltz.core import checks, units
from boltz.core.bins import Bins, Celled
from boltz.core.errors import InputError
from boltz.core.space import Space, backend
from boltz.core.units import OFF, Categorical, Characters, Gaussian, Unit

Units = Unit | Sequence[Unit]

_UNIT_BYTES = 64  # in the tables that describe it


class Roles(TypedDict, total=False):
    """Options of a model's constructor, which give some columns a part to play. They count from 0.

    Attributes:
        groups: Sets of binary columns of which exactly one is on. Chains can hardly move between
            such bits one at a time, so each set is sampled as one unit. Training rows must keep to
            them. Other rows are scored as if a group were, once in a million, replaced by a pattern
            that is not one-hot: a broken group of k bits counts as unknown, and costs log(10⁶ (2ᵏ −
            k)) nats more.
        label: The column that holds the class, which is neither Gaussian nor in bins. A row whose
            label is NaN still teaches its other columns.
        inputs: Columns that are always given, and never NaN. The model is then p(the rest |
            inputs), and has no one log Z. Its dreams start from noise at each step, and so are
            right only if `dream_sweeps` reaches equilibrium.
    """

    groups: Iterable[Iterable[int]] | None
    label: int | None
    inputs: Iterable[int] | None


@dataclasses.dataclass(frozen=True)
class Columns:
    """A user's state has the visible columns, and then one for each hidden unit."""

    num_visible: int
    num_hidden: int
    units: Unit | tuple[Unit, ...]  # one type for all, or one for each column
    hidden_units: str
    groups: tuple[tuple[int, ...], ...] = ()
    label: int | None = None
    inputs: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        num_visible: int,
        num_hidden: int,
        visible: Units,
        hidden: str | None,
        **roles: Unpack[Roles],
    ) -> Self:
        """From a constructor's arguments."""
        for name in roles.keys() - Roles.__annotations__.keys():
            raise TypeError(f"A model takes no argument {name!r}.")
        n = checks.whole("num_visible", num_visible, 1)
        kinds = parse_units(visible)
        if isinstance(kinds, tuple) and len(kinds) != n:
            raise InputError(f"units lists {len(kinds)} types, but there are {n} visible columns.")
        kinds = kinds[0] if isinstance(kinds, tuple) and len(set(kinds)) == 1 else kinds
        hidden = ("spin" if kinds == "spin" else "binary") if hidden is None else hidden
        if not isinstance(hidden, str) or hidden not in OFF:
            raise InputError(
                f'hidden_units is {hidden!r}. Use "binary" (0 or 1) or "spin" (-1 or 1). Real '
                "hidden units are not offered, since such a model often cannot be normalised."
            )
        count = units_in(n, kinds) + num_hidden
        checks.memory(f"{count:,} units", _UNIT_BYTES * count, "Use fewer units.", on="host")
        groups, label, inputs = (roles.get(name) for name in ("groups", "label", "inputs"))
        columns = cls(
            n,
            num_hidden,
            kinds,
            hidden,
            () if groups is None else checks.disjoint("groups", groups, n),
            None if label is None else checks.indices("label", [label], n)[0],
            () if inputs is None else tuple(sorted(set(checks.indices("inputs", inputs, n)))),
        )
        columns._check_roles()
        return columns

    def _check_roles(self) -> None:
        if isinstance(self.units, tuple) and any(isinstance(x, Characters) for x in self.units):
            raise InputError("units lists Characters beside other types, but a row is one string.")
        if self.text and self.roles():
            raise InputError(f"A row of text is one string, so it takes no {min(self.roles())}.")
        for group in self.groups:
            if len(group) < 2 or any(self.type_of(column) != "binary" for column in group):
                raise InputError(
                    f"groups holds {list(group)}, but a one-hot group needs two or more columns, "
                    "all of them binary."
                )
            if 0 < len(set(group) & set(self.inputs)) < len(group):
                raise InputError(f"inputs holds part of the group {list(group)}. Give all or none.")
        if self.label is not None and self.type_of(self.label) == Gaussian():
            raise InputError(f"label is the Gaussian column {self.label}. Make it categorical.")
        if self.label in self.binned:
            raise InputError(
                f"label is the column {self.label}, which is in bins. Make it categorical, or give "
                "it levels."
            )
        if len(self.inputs) == self.num_visible:
            raise InputError("Every column is an input, so there is nothing left to model.")

    @property
    def size(self) -> int:
        return self.num_visible + self.num_hidden

    @property
    def text(self) -> bool:
        return isinstance(self.units, Characters)

    def type_of(self, column: int) -> Unit:
        if column >= self.num_visible:
            return self.hidden_units
        return self.units[column] if isinstance(self.units, tuple) else self.units

    def _each(self, function: Any, dtype: type) -> np.ndarray:
        """`function` of the type of each column, visible and hidden."""
        kinds = self.units if isinstance(self.units, tuple) else (self.units,)
        each: np.ndarray = np.array([function(kind) for kind in kinds], dtype)
        visible = np.broadcast_to(each, self.num_visible)
        return np.append(visible, np.full(self.num_hidden, function(self.hidden_units), dtype))

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """How many units each column becomes: one for each category, level or bin. Two levels
        or bins share one."""
        return self._each(width_of, int)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """The first unit of each column."""
        return self.widths.cumsum() - self.widths

    @functools.cached_property
    def owner(self) -> np.ndarray:
        """The column of each unit."""
        return np.repeat(np.arange(self.size), self.widths)

    @functools.cached_property
    def real(self) -> np.ndarray:
        return self._each(lambda kind: kind == Gaussian(), bool)

    @functools.cached_property
    def one_hot(self) -> np.ndarray:
        """Whether exactly one of each column's units is on. A constant has one, always on."""
        return self._each(_is_one_hot, bool)

    @functools.cached_property
    def coded(self) -> np.ndarray:
        """Whether each column's units are a code for its value, and not that value itself."""
        return self._each(lambda kind: isinstance(kind, Categorical | Celled), bool)

    @functools.cached_property
    def celled(self) -> dict[int, Celled]:
        """The type of each `Levels` or `Bins` column."""
        kinds = ((i, self.type_of(i)) for i in np.flatnonzero(self.coded).tolist())
        return {column: kind for column, kind in kinds if isinstance(kind, Celled)}

    @functools.cached_property
    def binned(self) -> dict[int, Bins]:
        return {column: kind for column, kind in self.celled.items() if isinstance(kind, Bins)}

    @functools.cached_property
    def cell_tables(self) -> "CellTables":
        return CellTables(self.celled, self.widths)

    @functools.cached_property
    def dtype(self) -> np.dtype:
        """A small type that holds every value of every column."""
        if self.real.any() or self.binned:
            return np.dtype(np.float32)
        levels = np.array([x for kind in set(self.celled.values()) for x in kind.means])
        if ((levels % 1 != 0) | (np.abs(levels) > 2**24)).any():
            return np.dtype(np.float32)
        small = self.widths.max() <= 128 and (np.abs(levels) < 128).all()
        return np.dtype(np.int8 if small else np.int32)

    def state_of(self, unit: int, words: Sequence[str] | None = None) -> str | None:
        """The value for which a unit is on, if its column is coded. `words` name the categories."""
        column = int(self.owner[unit])
        code = int(unit - self.starts[column]) if self.one_hot[column] else 1
        if column in self.celled:
            return self.celled[column].name_of(code)
        if not self.coded[column]:
            return None
        return words[code] if words and code < len(words) else str(code)

    @functools.cached_property
    def off(self) -> np.ndarray:
        return self._each(lambda kind: OFF.get(kind, 0), np.float32)

    @functools.cached_property
    def space(self) -> Space:
        group = np.where(self.one_hot, np.arange(self.size), -1)
        for members in self.groups:
            group[list(members)] = min(members)
        num_visible = len(self.owner) - self.num_hidden
        return Space(self.off[self.owner], self.real[self.owner], group[self.owner], num_visible)

    def sites(self, listed: Iterable[int]) -> tuple[tuple[int, ...], ...]:
        """The site of each of the `listed` columns, once: its one-hot group, or else itself."""
        group_of = {column: group for group in self.groups for column in group}
        return tuple(dict.fromkeys(group_of.get(i, (i,)) for i in listed))

    @property
    def coupling_scale(self) -> int:
        """A coupling between spins acts like one four times as large between bits."""
        return (1 - int(self.off[: self.num_visible].min())) * (1 - OFF[self.hidden_units])

    def roles(self) -> dict[str, Any]:
        """The roles that are set, as lists and numbers."""
        roles = {
            "groups": [list(group) for group in self.groups] or None,
            "label": self.label,
            "inputs": list(self.inputs) or None,
        }
        return {name: value for name, value in roles.items() if value is not None}


def parse_units(value: Any) -> Unit | tuple[Unit, ...]:
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(units.parse(f"units[{i}]", kind) for i, kind in enumerate(value))
    return units.parse("units", value)


def width_of(kind: Unit) -> int:
    if isinstance(kind, Celled):
        return 1 if kind.num_cells == 2 else kind.num_cells
    return kind.num_states if isinstance(kind, Categorical) else 1


def _is_one_hot(kind: Unit) -> bool:
    return kind.num_cells != 2 if isinstance(kind, Celled) else isinstance(kind, Categorical)


def units_in(num_columns: int, kinds: Unit | tuple[Unit, ...]) -> int:
    """How many units the columns become. `kinds` is one type for all, or one for each."""
    return sum(map(width_of, kinds)) if isinstance(kinds, tuple) else num_columns * width_of(kinds)


def columns_in(name: str, num_units: int, visible: Units) -> int:
    """How many columns of the type `visible` make up `num_units` units."""
    kinds = parse_units(visible)
    count = len(kinds) if isinstance(kinds, tuple) else num_units // width_of(kinds)
    if units_in(count, kinds) != num_units:
        raise InputError(
            f"{name} covers {num_units} visible units, which does not match units. A categorical "
            "column needs an entry for each of its states, and any other column needs one."
        )
    return count


class CellTables:
    """The `Levels` and `Bins` columns as arrays, so that one operation codes them all.

    Its methods take whole states or visible rows, from JAX or NumPy. Each cell has a unit, but of
    two cells only the greater does.
    """

    def __init__(self, kinds: Mapping[int, Celled], widths: np.ndarray) -> None:
        """`kinds` are by column, and `widths` are those of every column."""
        self._starts = widths.cumsum() - widths
        self._celled = np.isin(np.arange(len(widths)), list(kinds))
        self._own = np.repeat(self._celled, widths)
        self._lower, self._upper = np.zeros((2, widths.sum()), np.float32)
        counts = np.array([kinds[i].num_cells if i in kinds else 0 for i in range(len(widths))])
        self._firsts = np.where(self._celled, counts.cumsum() - counts, 0)
        self._points = np.concatenate([kind.points for kind in kinds.values()])
        for column, kind in kinds.items():
            width, edges = widths[column], np.array([-np.inf, *kind.cuts, np.inf])
            units = slice(self._starts[column], self._starts[column] + width)
            self._lower[units], self._upper[units] = edges[:-1][-width:], edges[1:][-width:]

    def units(self, values: Any, others: Any) -> Any:
        """From the value of each unit's column: [..., units]. The other units are `others`."""
        xp, count = backend(values), values.shape[-1]
        single = xp.where(self._own[:count], values, 0).astype(np.float32)
        inside = (single >= self._lower[:count]) & (single < self._upper[:count])
        return xp.where(self._own[:count] & ~xp.isnan(values), inside, others)

    def points(self, codes: Any) -> Any:
        """[..., columns], with each cell's number replaced by the value that stands for it."""
        xp, count = backend(codes), codes.shape[-1]
        celled = self._celled[:count] & ~xp.isnan(codes)
        index = self._firsts[:count] + xp.where(celled, codes, 0).round().astype(np.int32)
        return xp.where(celled, xp.asarray(self._points)[index], codes)
