"""All that is known of a table's columns, and the way from a model's numbers back to a frame."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from boltz.core.bins import Bins, single
from boltz.core.errors import InputError
from boltz.core.labels import is_reordering
from boltz.core.lazy import is_frame, is_strings
from boltz.core.units import parse
from boltz.data import lines
from boltz.data.cells import of_frame
from boltz.data.encoding import encoded
from boltz.data.matching import Choice
from boltz.data.options import Options
from boltz.data.spelling import Spelling, composed, is_numeral, text_of

MAX_DECIMALS = 6
SHEET_DIGITS = 15  # that a spreadsheet keeps of a number


def _by_column() -> Any:
    return dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Schema:
    """All that was said or found of a table's columns, which count from 0.

    It is judged once, from the training and validation rows, and a fitted model keeps it as
    `model.schema`. Every later table is read through it, a cell at a time, so a row has one score
    whatever else its file holds:

    - Columns are matched by name, ignoring order, case and further columns, or by position if
      either side has no names. Columns without names answer to their numbers, so a frame with the
      columns 2, 0, 1 is put in order. To give rows in the model's order, give an array.
    - An absent column is refused, unless it is the label, which is then unknown. So are a new word
      or level, a value beyond its bounds, and images with height and width swapped.
    - The threshold is always applied. A model's own samples are bits already, so read them with
      `binarize=0.5`. A further `missing` adds to the schema's codes.
    - An array given to `fit`, `score` and the like holds codes. An `.npy`, or an array given to
      `load_data`, holds codes for words, but the numbers themselves where categories are numbers.

    Attributes:
        width: How many columns there are.
        names: Their names, if the source had any.
        levels: For each column of words, the word for each code.
        decimals: For each column of rounded measurements, the digits after the point.
        alphabet: The letter for each code, if rows are aligned sequences.
        characters: That of each code from 1, if rows are strings. The code 0 is the end.
        shape: (height, width), if rows are images.
        threshold: Values above it are read as 1, and the others as 0.
        picked: If the columns were chosen from a source with no names: how many it had, and then
            the number of each that was chosen.
        label: The column that holds the class.
        first_index: The index, 0 or 1, that the first column has in LIBSVM files.
        missing: The codes for an unknown entry in any column, besides the usual spellings.
        missing_in: Those of single columns.
        declared: The values that a column was said to take, whether or not they occur.
        bounds: The least and the greatest value that a column can take, or None for no limit.
        types: Each column's pandas type, if the source had types.
        names_type: That of the names, if they were numbers.
        ids: The source's columns that identify a row. They are not modelled.
        weighing: "weights" or "counts", and the source's column that holds them.
        decimal: The source's decimal mark, if that was a comma.
        units: The type of unit for all the columns, or for each. A model's schema has its own.
        groups: The sets of columns that are one-hot.
    """

    width: int
    names: tuple[str, ...] | None = None
    levels: Mapping[int, tuple[str, ...]] = _by_column()
    decimals: Mapping[int, int] = _by_column()
    alphabet: str | None = None
    shape: tuple[int, ...] | None = None
    threshold: float | None = None
    picked: tuple[int, ...] | None = None
    label: int | None = None
    first_index: int | None = None
    missing: tuple[str, ...] = ()
    missing_in: Mapping[int, tuple[str, ...]] = _by_column()
    declared: Mapping[int, tuple[str, ...]] = _by_column()
    bounds: Mapping[int, tuple[float | None, ...]] = _by_column()
    types: Mapping[int, str] = _by_column()
    names_type: str | None = None
    ids: tuple[str, ...] | None = None  # None if it was never judged, or by version 0.1.0
    weighing: tuple[str, ...] = ()
    decimal: str | None = None
    units: str | tuple[str, ...] | None = dataclasses.field(default=None, compare=False)
    groups: tuple[tuple[int, ...], ...] = dataclasses.field(default=(), compare=False)
    characters: str | None = None

    @property
    def titles(self) -> tuple[str, ...]:
        """The columns' names, or else their numbers in the source."""
        return self.names or tuple(map(str, self.picked[1:] if self.picked else range(self.width)))

    def of(self, columns: Any) -> "Schema":
        """With the units and the groups of a model's `columns`."""
        own = columns.units
        units = tuple(map(str, own)) if isinstance(own, tuple) else str(own)
        same = (units, columns.groups) == (self.units, self.groups)
        return self if same else dataclasses.replace(self, units=units, groups=columns.groups)

    def unit(self, column: int) -> str | None:
        """The type of a column's unit, as text."""
        return self.units[column] if isinstance(self.units, tuple) else self.units

    def missing_numbers(self, column: int) -> list[float]:
        """The numbers that stand for an unknown entry in a column."""
        return Spelling(missing=(*self.missing, *self.missing_in.get(column, ()))).missing_numbers

    def words(self, column: int) -> tuple[str, ...] | None:
        """The text of each code of a column, or None if it is written as numbers."""
        if column in self.levels or column == self.label:
            return self.levels.get(column)
        if self.characters:
            return ("end", *self.characters)
        return tuple(self.alphabet) if self.alphabet else None

    def numerals(self) -> dict[int, list[float]]:
        """For each column whose words are all numbers, the number for each code."""
        numeric = (i for i, words in self.levels.items() if all(map(is_numeral, words)))
        read = {i: [*map(Spelling().number, self.levels[i])] for i in numeric}
        return {i: [x or 0.0 for x in found] for i, found in read.items() if None not in found}

    def numeric(self) -> np.ndarray:
        """A mask of the columns that are not words, letters, declared levels or the label."""
        others, letters = (
            {*self.levels, *self.declared, self.label},
            self.alphabet or self.characters,
        )
        return np.array([not (letters or x in others) for x in range(self.width)])

    def thresholded(self) -> np.ndarray:
        """A mask of the columns to which the threshold applies."""
        return np.zeros(self.width, bool) if self.threshold is None else self.numeric()

    def typed_words(self, column: int) -> dict[str, Any]:
        """Each word as a number or a bool, if all are, and the source's type was not text."""
        words, kind = self.levels[column], self.types.get(column, "").rpartition(" of ")[2]
        typed: list[Any] = [{"False": False, "True": True}.get(word) for word in words]
        if None in typed and max(map(len, words)) <= SHEET_DIGITS:
            typed = [Spelling().number(word) for word in words]
            if "float" not in kind.lower() and all(x is not None and x % 1 == 0 for x in typed):
                typed = [*map(int, typed)]
        exact = tuple(map(text_of, typed)) == words and "str" not in kind and kind != "object"
        return dict(zip(words, typed if exact else words, strict=True))

    def encode(self, frame: Any, *, partial: bool = False) -> np.ndarray:
        """The codes of a frame or of strings: [rows, columns].

        Args:
            frame: A pandas frame, whose columns are matched by name. If the columns are those of
                text, a list of strings that each fit one row.
            partial: Whether a column that it lacks is unknown, and a string may have blanks.
        """
        if self.characters and is_strings(frame):
            strings, options = lines.numbered(frame, "rows"), Options(like=self, blanks=partial)
            for number, string in strings:
                if len(composed(string)) >= self.width:
                    raise InputError(
                        f"rows, row {number}: the string has {len(string)} characters, but a row "
                        f"of the model holds {self.width - 1} and an end. To cut it into windows, "
                        "read it with load_data(strings, like=model)."
                    )
            return lines.encoded(strings, "rows", options, self)[0]
        if not is_frame(frame):
            raise InputError(
                f"encode takes a frame, but got a {type(frame).__name__}. Read anything else with "
                "load_data(source, like=model)."
            )
        options = Options(like=self, partial=partial)
        cells = of_frame(frame, "rows", options)
        return encoded(cells, Choice(cells, options), self)[0]

    def decode(self, rows: Any, *, rounded: bool = False) -> np.ndarray:
        """Rows of codes as an object array of words and numbers, with None for an unknown entry.

        Args:
            rows: [rows, columns].
            rounded: Whether to round measurements to the decimals that the data had.
        """
        rows = self._checked(rows)
        cells = rows.astype(object)
        for column, values in enumerate(rows.T):
            known = ~np.isnan(values)
            if words := self.words(column):
                # A unit may have two states where its column has one word.
                texts = np.array([*words, words[0] if len(words) == 1 else None], object)
                codes = np.where(known & (values >= 0), values.astype(float), len(words))
                cells[:, column] = texts[np.minimum(codes, len(words)).astype(int)]
            elif rows.dtype.kind == "f":
                cells[:, column] = self._numbers(column, values, rounded)
            cells[~known, column] = None
        return cells

    def strings(self, rows: Any) -> list[str]:
        """Rows of codes as strings, each up to its first end, with `_` for an unknown character."""
        if not self.characters:
            raise InputError("The columns are those of a table, and not text. Use frame or decode.")
        return lines.strings_of(self._checked(rows), self.characters)

    def _checked(self, rows: Any) -> np.ndarray:
        if (rows := np.asarray(rows)).ndim != 2 or rows.shape[1] != self.width:
            raise InputError(
                f"rows has the shape {list(rows.shape)}, but must be [rows, {self.width}]."
            )
        return rows

    def _numbers(self, column: int, values: np.ndarray, rounded: bool) -> Any:
        """Free of float32's errors. A number with few digits is the user's own, and stays."""
        kind = _parsed(self.unit(column) or "binary")
        found = kind.exact(values) if hasattr(kind, "exact") else values.astype(float)
        if rounded and column in self.decimals:
            own = (found.round(MAX_DECIMALS) == found) & (single(found) != found)
            near = found.round(self.decimals[column]) + 0.0
            inside = kind.possible(near) if isinstance(kind, Bins) else True
            return np.where(own | ~np.asarray(inside), found, near)
        narrow = values.dtype == np.float32
        return np.where(found == values, np.fromiter(values, object), found) if narrow else found

    def frame(self, rows: Any) -> Any:
        """Rows of codes as a pandas frame, with the data's names, words, decimals and types.

        A binarised column is `bool`, unless the threshold leaves bits as they are.
        """
        import pandas

        if self.characters:
            return pandas.DataFrame({"text": self.strings(rows)})
        cells, bits = self.decode(rows, rounded=True), self.thresholded()
        frame = pandas.DataFrame({i: self._series(i, x, bits[i]) for i, x in enumerate(cells.T)})
        if self.names_type:
            frame.columns = pandas.to_numeric(pandas.Index(self.names)).astype(self.names_type)
        elif self.names:
            frame.columns = [*self.names]
        elif is_reordering(self.titles, range(self.width)):
            frame.columns = [*map(int, self.titles)]
        return frame

    def _series(self, column: int, cells: np.ndarray, binarised: bool) -> Any:
        import pandas

        kind, _, inner = self.types.get(column, "").partition(" of ")
        if binarised:  # as a bool, a bit is not taken for a measurement when it is read again
            codes = self.missing_numbers(column)
            kind = "" if 0 <= (self.threshold or 0) < 1 and not {0, 1} & {*codes} else "bool"
        if column in self.levels:
            typed = self.typed_words(column)
            cells = np.array([*map(typed.get, cells)], object)
            if kind in ("category", "ordered"):
                return pandas.Categorical(cells, [*typed.values()], kind == "ordered")
        plain = pandas.Series(cells, dtype=object)
        series = (
            plain.convert_dtypes() if self.words(column) else plain.astype(float).convert_dtypes()
        )
        if kind == "object":
            series = series.astype("string") if inner == "string" else series
            return series.astype(object).where(series.notna(), None)
        if not kind:  # as pandas would read it from a file
            whole = (
                series.dtype.kind == "i" and not self.decimals.get(column) and not series.hasnans
            )
            kind = "int64" if whole else "" if self.words(column) else "float64"
        with contextlib.suppress(TypeError, ValueError, OverflowError):  # as for a gap among ints
            cast = series.astype(kind) if kind else plain.infer_objects()
            if cast.dtype.kind not in "biu":
                return cast.mask(series.isna())
            if (cast == series).all():  # a sample may be too large for the source's type
                return cast
        return series

    def to_json(self) -> dict[str, Any]:
        """The fields that say anything."""
        empty = vars(Schema(0))
        return {
            name: {str(column): x for column, x in value.items()} if empty[name] == {} else value
            for name, value in vars(self).items()
            if name in empty and value != empty[name]
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Schema":
        """The inverse of `to_json`."""

        def frozen(value: Any) -> Any:
            if isinstance(value, dict):
                return {int(column): frozen(x) for column, x in value.items()}
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        return cls(**{name: frozen(value) for name, value in stored.items()})


_parsed = functools.lru_cache(4096)(functools.partial(parse, "units"))
