"""From a source's cells to a model's numbers, through a schema. Each cell is read by itself, so a
row's numbers do not depend on the other rows of its file."""

import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from boltz.core.errors import InputError, some
from boltz.data import limits, spelling, stored
from boltz.data.cells import Cells, whole_columns
from boltz.data.matching import Choice
from boltz.data.spelling import TRUTH, Spelling, text_of

_MARKS = (Spelling("."), Spelling(","))
_MANY = 50  # rows

_log = logging.getLogger("boltz")


class RefusedError(Exception):
    """A cell does not suit its column. The message continues "found X, but"."""


class Words:
    """The code of each cell of a column of categories. If it `grows`, a new word gets the next."""

    def __init__(
        self,
        levels: tuple[str, ...],
        how: Spelling,
        *,
        grows: bool = False,
        any_truth: bool = False,
        title: str | None = None,
    ) -> None:
        """`title` names a column of a later file, which may hold a word that looks unknown."""
        self.levels, self._how, self._grows, self._title = levels, how, grows, title
        self._codes = {word: code for code, word in enumerate(levels)}
        self._alike: dict[float | str, int] = {}
        pair = spelling.truths_of(levels)
        if (pair or any_truth) and [TRUTH.get(word.lower()) for word in levels] == [0, 1]:
            # Another program may write the same answers as TRUE or as 1. But off may be a third.
            thirds = {"off", "on", "f", "t"} - {*pair, pair[0][0], pair[1][0]} if pair else ()
            self._alike = {x: bit for x, bit in TRUTH.items() if any_truth or x not in thirds}
            self._alike |= {0: 0, 1: 1}
        for loosely in (True, False):
            self._alike |= {self._key(x, loosely): self._codes[x] for x in reversed(levels)}

    def _key(self, cell: Any, loosely: bool) -> float | str:
        """A spreadsheet turns 01 and 1.0 into 1, and files may differ in their decimal mark."""
        for how in (Spelling(self._how.decimal), *_MARKS):
            if (number := how.number(cell)) is not None and number == number:
                return number
        text = spelling.composed(text_of(cell))
        return text.casefold() if loosely else text

    def _is_new_word(self, text: str) -> bool:
        if not (self._title and spelling.may_be_word(text, self.levels)):
            return False
        if not text.istitle():
            told = "a word" if self._grows else "unknown, since the model has no such word"
            _log.warning("%s: %r is read as %s. See --missing.", self._title, text, told)
            self._title = None
        return self._grows or text.istitle()

    def __call__(self, cell: Any) -> float:
        text, number = text_of(cell), self._how.number(cell)
        if text in self._how.missing or self._key(cell, False) in self._how.missing_numbers:
            return math.nan
        if text in self._codes:
            return self._codes[text]
        if number != number and not self._is_new_word(text):
            return math.nan
        for loosely in (False, True):
            if (key := self._key(cell, loosely)) in self._alike:
                return self._alike[key]
        if not self._grows:
            raise RefusedError(
                f"the model knows only {some([*map(repr, self.levels)])} in this column. Mend the "
                "cell, name its text with --missing to read it as unknown, or train with --levels."
            )
        if len(self.levels) == limits.MAX_CATEGORIES:
            raise RefusedError(
                f"the column already has {limits.MAX_CATEGORIES:,} categories, which is the limit. "
                "Merge the rare ones, or give the column to --id or --drop."
            )
        self._alike[key] = self._codes[text] = len(self.levels)
        self.levels += (text,)
        return self._codes[text]


class Numbers:
    """The number in each cell, or with a `threshold`, whether it is above that."""

    def __init__(self, how: Spelling, threshold: float | None = None, truths: bool = False) -> None:
        self._how, self._threshold, self._truths = how, threshold, truths

    def __call__(self, cell: Any) -> float:
        if (value := self._how.number(cell)) is not None:
            known = self._threshold is not None and value == value
            return float(value > (self._threshold or 0)) if known else value
        if self._truths and (text := text_of(cell).lower()) in TRUTH:
            return TRUTH[text]
        if spelling.is_numeral(text_of(cell)):
            raise RefusedError(
                f"the decimal mark is taken to be {self._how.decimal!r}. Use one mark throughout, "
                "or set --decimal to point or comma."
            )
        raise RefusedError(
            "the column holds numbers. Mend the cell, or remove a second header or a note. If the "
            "cell is unknown, name its text with --missing. Or give the column to --categorical or "
            "--drop."
        )


def coded(cells: Cells, position: int, entries: np.ndarray, coder: Any, start: int = 0) -> Any:
    """`coder` of each cell of a column, from the row `start` on."""
    distinct, rows, inverse = np.unique(entries, return_index=True, return_inverse=True)
    found, values = cells.cells(position, distinct), np.empty(len(distinct))
    for index in np.argsort(rows).tolist():
        try:
            values[index] = coder(found[index])
        except RefusedError as error:
            place, text = cells.place(start + rows[index], position), text_of(found[index])
            raise InputError(f"{place}: found {text[:40]!r}, but {error}") from None
    return values[inverse]


def encoded(cells: Cells, choice: Choice, schema: Any) -> tuple[Any, dict[int, tuple[str, ...]]]:
    """The rows, and the words of each column, to which validation rows may add."""
    thresholded, numerals, options = schema.thresholded(), schema.numerals(), choice.options
    if schema.threshold is not None and options.binarize is None:
        _check_not_bits(cells, [choice.positions[x] for x in np.flatnonzero(thresholded)], schema)
    coders: dict[int, Any] = {}
    for column, position in enumerate(choice.positions):
        if position is None or not (cells.textual[position] or schema.words(column)):
            continue
        words, how = schema.words(column), choice.spellings[position]
        # An array holds codes for words and letters, but other numbers as they are.
        spelled = cells.textual[position] or (column in schema.levels and not cells.coded)
        if words and (spelled or column in numerals):
            said = column in schema.declared and position not in cells.categories
            old, title = schema.ids is None, f"{cells.source}, column {cells.title(position)}"
            coders[column] = Words(
                words,
                how,
                grows=options.grows and not said,
                any_truth=old,
                title=None if old or options.like is None else title,
            )
        elif cells.textual[position]:
            truths = options.like is not None and schema.unit(column) in (None, "binary")
            coders[column] = Numbers(how, schema.threshold if thresholded[column] else None, truths)

    plain = [i for i, x in enumerate(choice.positions) if x is not None and i not in coders]
    positions = [choice.positions[column] or 0 for column in plain]
    codes: dict[float, list[int]] = {}  # for unknown, with their places in `plain`
    for place, column in enumerate(plain):
        for code in choice.spellings[positions[place]].missing_numbers:
            codes.setdefault(code, []).extend([place] * (not schema.words(column)))
    whole = positions == [*range(cells.width)] and len(plain) == schema.width
    if whole and not codes and schema.threshold is None:
        return cells.values, dict(schema.levels)

    def blocks() -> Iterator[np.ndarray]:
        start = 0
        for block in stored.chunks(cells.values):
            numbers = block[:, positions].astype(float)
            for code, places in codes.items():
                same = block.dtype.type(code) if block.dtype.kind == "f" else code
                numbers[:, places] = np.where(
                    numbers[:, places] == same, np.nan, numbers[:, places]
                )
            if schema.threshold is not None:
                wanted = thresholded[plain] & ~np.isnan(numbers)
                numbers = np.where(wanted, numbers > schema.threshold, numbers)
            values = np.full((len(block), schema.width), np.nan)
            values[:, plain] = numbers
            for column, coder in coders.items():
                position = choice.positions[column] or 0
                values[:, column] = coded(cells, position, block[:, position], coder, start)
            start += len(block)
            yield values

    values = stored.gather(blocks())
    return values, {i: getattr(coders.get(i), "levels", x) for i, x in schema.levels.items()}


def _check_not_bits(cells: Cells, positions: list[int | None], schema: Any) -> None:
    """A model's own samples are bits, which its threshold would make all alike."""
    if 0 <= schema.threshold < 1:
        return
    found = set[float | None]()
    for position, entries in whole_columns([cells.values], [x for x in positions if x is not None]):
        numbers = map(
            Spelling(cells.dialect.decimal).number, cells.cells(position, np.unique(entries))
        )
        if not (found := found | {x for x in numbers if x is not None and x == x}) <= {0, 1}:
            return
    told = (
        f"{cells.source} holds only 0 and 1, but the model reads values above "
        f"{schema.threshold:g} as 1. If these are bits already, give --binarize=0.5"
    )
    if found == {0, 1} and len(cells.values) >= _MANY:
        raise InputError(f"{told}; and if not, --binarize={schema.threshold:g}.")
    if found:
        _log.warning("%s.", told)
