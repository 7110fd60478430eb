"""Where a table begins and ends in a file or a sheet, and whether its first row holds names.

A row is a header if its cells are unlike the columns under them. The table begins at the first row
that is as full as those below. Where the cells do not settle it, the user is asked.
"""

import functools
import itertools
import logging
import re
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from boltz.core import units
from boltz.core.bins import Celled
from boltz.core.errors import InputError, some
from boltz.data import spelling, stored
from boltz.data.cells import Cells
from boltz.data.columns import is_id_name
from boltz.data.options import Options
from boltz.data.spelling import TRUTH, UNKNOWN, Spelling, text_of
from boltz.data.table import Table

Record = tuple[int, list[Any]]  # a line's number, from 1, and its cells
Row = list[str]
Verdict = bool | str  # whether a row is a header, or else what it may be

HEAD_ROWS = 300  # among which a header is looked for
COMMENTS = ("# ", "##", "#\n")
_ENOUGH = 10  # rows, to show what is usual in a column
_NOTE = 4  # cells that a note may fill, however narrow the table
_FOOT = 5  # rows that a footer may take
_SUMS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_DIGITS = re.compile("[0-9]+")
_REMEDY = "Remove it, or move it up if it is data."

_log = logging.getLogger("boltz")


class Layout(NamedTuple):
    names: tuple[str, ...] | None
    width: int
    line: int  # of the row that sets the width
    start: int  # the index of the first record of data


def layout_of(head: list[Record], source: str, options: Options) -> Layout:
    """`head` holds the first records that are not blank."""
    if not head:
        raise InputError(f"{source}: the file is empty. Give at least one row.")
    top, first = top_of(head, source, options)
    line, body = head[top][0], [[*map(text_of, row)] for _, row in head[top + 1 :]]
    if exported := len(body) > 1 and all(text.startswith('{"ImportId"') for text in body[1]):
        _log.info("%s: skipped the two rows that Qualtrics writes under the header.", source)
        body = body[2:]
    named = exported or options.header
    if named is None:
        named = _is_header(first, body, options, f"{source}, row {line}")
        fits = _fits(body[0], body[1:], options) if named and len(body) > _ENOUGH else Counter()
        if fits["alien"] + fits["new"] > 1 and not fits["usual"] + fits["number"]:
            raise InputError(
                f"{source}, row {head[top + 1][0]}: found {_shown(body[0])}, which looks like a "
                f"second header under row {line}. Keep one row of names, and leave a blank row "
                "under a title. If this row is data, say --header."
            )
    if named and not body:
        raise InputError(f"{source}: found a header in row {line}, but no rows. Give at least one.")
    width = len(first)
    while width > 1 and not first[width - 1] and body and len(body[0]) < width:
        width -= 1
    start = len(head) - len(body) if named else top
    return Layout(tuple(first[:width]) if named else None, width, line, start)


def _shown(row: Row) -> str:
    return some([text[:30] for text in row if text], 3)


@functools.lru_cache(1 << 17)
def _kind(text: str) -> str:
    if text.lower() in UNKNOWN:
        return "unknown"
    if spelling.is_numeral(text):
        return "number"
    if spelling.is_date(text):
        return "date"
    return "word" if any(map(str.isalpha, text)) else "sign"


def _columns(row: Row, below: list[Row]) -> list[tuple[str, ...]]:
    """The cells under each cell of the row."""
    return [x[1:] for x in itertools.zip_longest(row, *below, fillvalue="")][: len(row)]


class _Column:
    """What the cells under a row have in common."""

    def __init__(self, cells: tuple[str, ...]) -> None:
        self._cells = {*cells}
        known = {x for x in self._cells if _kind(x) != "unknown"}
        words = {x for x in known if _kind(x) != "number"}
        self._shapes, self._kinds = {_DIGITS.sub("0", x) for x in words}, {*map(_kind, words)}
        self._truths = len("".join(words)) > 1 and spelling.truths_of(words)  # T may be thymine
        self._bits = not words and _values(known) <= {0, 1}
        closed = sum(x in known for x in cells) >= max(_ENOUGH, 4 * len(known))
        typed = known and (self._truths or self._kinds <= {"date"})
        self._unseen = "alien" if typed else "new" if closed else "word"

    def fit(self, text: str) -> str:
        """A word is "usual" here, if perhaps with another number in it; "alien" to the column's
        kind; "new" among a few that recur; or else just a "word". The rest keep their kind."""
        if (kind := _kind(text)) == "number" or not text:
            return kind
        # Above bits, a lone y or t is a name.
        truth = text.lower() in TRUTH and (self._truths or (self._bits and len(text) > 1))
        dated = kind == "date" and kind in self._kinds
        if text in self._cells or _DIGITS.sub("0", text) in self._shapes or truth or dated:
            return "usual"
        return self._unseen if kind in ("word", "date") else kind


def _fits(row: Row, below: list[Row], options: Options) -> Counter[str]:
    codes, pairs = options.codes, zip(row, _columns(row, below), strict=True)
    column = functools.cache(_Column)
    return Counter(column(cells).fit(text) for text, cells in pairs if text not in codes)


def _values(texts: Collection[str]) -> set[float]:
    numerals = (text for text in texts if _kind(text) == "number")
    return {Spelling(spelling.marks_for(text)[0]).number(text) or 0.0 for text in numerals}


def _is_header(row: Row, below: list[Row], options: Options, place: str) -> bool:
    verdict, shown = _judged(row, below, options), _shown(row)
    if isinstance(verdict, str):
        remedy = "Say which with --header or --noheader."
        raise InputError(f"{place}: found {shown}, which may be {verdict}. {remedy}")
    few = 0 < len(below) < _ENOUGH and not _is_named(row, options.like)
    if verdict and any(_kind(text) == "number" for text in row):
        _log.info("%s: taking %s as a header.", place, shown)
    elif verdict and few and not _fits(row, below, options)["alien"]:
        doubt = "though so few rows cannot show it. If not, say --noheader"
        _log.warning("%s: taking %s as names, %s.", place, shown, doubt)
    return verdict


def _is_named(row: Row, like: Any) -> bool:
    """Whether most of it is the names of a model's columns; or all, if those are numbers."""
    names = {name.casefold() for name in (like and like.names) or ()}
    found = {text.casefold() for text in {*row}} & names
    if not any(map(spelling.is_word, found)):
        return found == names and len(names) > 2
    return 2 * len(found) > min(len(names), sum(map(bool, row)))


def _judged(row: Row, below: list[Row], options: Options) -> Verdict:
    if _is_named(row, like := options.like):
        return True
    words = [text for text in row if _kind(text) not in ("unknown", "number")]
    levels = {*(like.alphabet or ""), *itertools.chain(*like.levels.values())} if like else ()
    if words and 2 * sum(word in levels for word in words) >= len(words):
        return False
    if numerals := [text for text in row if _kind(text) == "number"]:
        return len({*numerals}) == len(numerals) and _of_numbers(row, numerals, below, options)
    fits, distinct = _fits(row, below, options), len({*words}) == len(words)
    usual, unseen = fits["usual"], fits["new"] + fits["word"]
    if fits["alien"] or not usual:
        return bool(fits["alien"] or (unseen and (distinct or not fits["word"] or not below)))
    if distinct and len(words) > 1 and 0 < below.count(row) < len(below) / _ENOUGH:
        others = _fits(row, [other for other in below if other != row], options)
        if not others["usual"] + others["word"]:
            return "data, or a header that is repeated below"
    if distinct and unseen > usual:
        return len(below) <= 2 * _ENOUGH or "names or data, since some of them recur below"
    return False


def _of_numbers(row: Row, numerals: Row, below: list[Row], options: Options) -> Verdict:
    """Names may be the numbers of the columns, or years, positions or items."""
    fits, columns, count = _fits(row, below, options), _columns(row, below), len(numerals)
    under = [xs for text, xs in zip(row, columns, strict=True) if _kind(text) == "number"]
    seen = {*itertools.chain(*under)}
    numbers, values = [min(_values([text])) for text in numerals], _values(seen)
    from_zero = {*numerals} == {*map(str, range(count))}  # in any order, as a frame's may be
    counted = _counts(numerals)
    index = len({*columns[0]}) == len(below) > 3 - count and (not row[0] or is_id_name(row[0]))
    corner = index and count == len(row) - 1 and (count > 2 or "." not in "".join(columns[0]))
    if fits["usual"] or (corner and (from_zero or (counted and count > 1))):
        return not fits["usual"]
    worded = fits["alien"] + fits["new"] + fits["word"]
    if {*map(_kind, seen)} <= {"unknown"} or not (worded or options.numbered):
        return False

    long, bits = len(below) >= _ENOUGH, values <= {-1, 0, 1}
    low, high = min(values, default=0), max(values, default=0)
    reach, beyond = 0 if bits else 3 * (high - low), max(numbers) > high
    far = long and count > 1 and not any(low - reach <= x <= high + reach for x in numbers)
    rising = all(map(str.isdecimal, numerals)) and numbers == sorted(numbers) and numbers[-1] > 1
    if fits["alien"]:  # one word is not enough, or a slip of the hand would cost the first row
        return far or fits["alien"] > count or (rising and (count > 2 or beyond))
    gaps = any(_kind(x) == "unknown" and any(xs) for x, xs in zip(row, columns, strict=True))
    if (from_zero or counted) and not gaps:
        if max(numbers) > 1 and not worded and _is_row_of(options.like, numbers):
            return from_zero and "column numbers or data"
        unlike = not any(text.lstrip("-").isdecimal() for text in seen)  # as 1.0 and True are
        if max(numbers) < 2:  # "0,1" is a likely row of bits
            whole = not any(value % 1 for value in values)
            return unlike and from_zero and (whole or (long and count > 1))
        above_words = any(not _values(xs) and any(map(spelling.is_word, xs)) for xs in under)
        if unlike or above_words or fits["new"] or (beyond and (long or counted)):
            return True
        rankings = not counted and all({*other} >= {*numerals} for other in below)
        return not rankings and "column numbers or data"
    if bits and rising and count > 1 and len(row) > 2:
        return True
    steps = {round(b - a, 9) for a, b in itertools.pairwise(numbers)}
    even = len(steps) == 1 and (count > 2 or steps <= {-1, 1})
    if far:
        return bits or corner or even or "names, or data far from the numbers below"
    return even and count > 2 and all(1800 < x < 2200 for x in numbers) and "years or data"


def _is_row_of(like: Any, numbers: list[float]) -> bool:
    """Whether these are levels of a model whose own table had no header."""
    if like is None or like.names or like.types or len(numbers) != like.width or not like.units:
        return False
    kinds = (units.parse("units", like.unit(column)) for column in range(like.width))
    return all(
        number < kind.num_states
        if isinstance(kind, units.Categorical)
        else isinstance(kind, Celled) and kind.possible(number)
        for kind, number in zip(kinds, numbers, strict=True)
    )


def top_of(head: list[Record], source: str, options: Options) -> tuple[int, Row]:
    """The index of the table's first record, and its text, with a cell for every column."""
    start = _Start(head, options)
    if (top := None if options.header is False else start.header()) is None:
        top = next((i for i in range(len(head)) if not start.is_title(i)), 0)
    if top:
        _log.info("%s: skipped %d row(s) above row %d, as a title.", source, top, head[top][0])
    return top, start.mended(top)


class _Start:
    """The first rows, of which the lower half shows the table's shape."""

    def __init__(self, head: list[Record], options: Options) -> None:
        self._lines, self._options = [line for line, _ in head], options
        self._rows = rows = [[*map(text_of, row)] for _, row in head]
        lower = [row for row in rows if not _begins(row, COMMENTS)] or rows
        lower = lower[len(lower) // 2 :]
        self._width = Counter(sorted(map(len, lower), reverse=True)).most_common(1)[0][0]
        self._used = {i for row in lower if len(row) == self._width for i in _filled(row)}
        # Colours and ticket numbers begin as comments do.
        marks = COMMENTS if any(_begins(row, ("#",)) for row in lower) else ("#",)
        self._comments = {i for i, row in enumerate(rows) if _begins(row, marks)}

    def header(self) -> int | None:
        """The first full row, or one above it that is a comment, lacks its corner or is apart."""
        rows, options = self._rows, self._options
        plain = (i for i in range(len(rows)) if i not in self._comments and not self._is_apart(i))
        first = next((i for i in plain if self._is_full(rows[i])), len(rows) - 1)
        if first == 0:
            return 0
        for index in range(first, -1, -1):
            if index + 1 in self._comments or not self._is_full(row := self.mended(index)):
                continue
            below = self._below(index)
            if _judged(row, below, options) is True or (options.header and index < first):
                fits = _fits(row, below, options)
                data = (self._may_be_data(i, below, fits["alien"] > 0) for i in range(index))
                if (fits["alien"] or not fits["usual"]) and not any(data):
                    return index
        return None

    def is_title(self, index: int) -> bool:
        """By itself, where no header shows that it is."""
        row, filled = self.mended(index), _filled(self._rows[index])
        if index in self._comments:  # but a row may begin with #DIV/0!
            fits_table = len(row) == self._width and len(filled) > 1
            return _begins(self._rows[index], COMMENTS) or not fits_table
        if not any(_kind(row[i]) == "word" for i in _filled(row)) or row != self._rows[index]:
            return False
        if len(row) != self._width:  # several words may be a header that does not fit its table
            return len(filled) == 1 or self._is_apart(index)
        if len(filled) > 1 or len(self._used) < 2:
            return False
        fits = _fits(row, self._below(index), self._options)
        apart = self._is_apart(index) or not filled & self._used
        return bool(fits["alien"] or (apart and fits["new"] + fits["word"]))

    def mended(self, index: int) -> Row:
        """NumPy writes a header as a comment, and R writes no name above the names of the rows."""
        row = self._rows[index]
        if index in self._comments:
            row = row[1:] if row[0] == "#" and len(row) > self._width else row
            return [row[0].removeprefix("# "), *row[1:]]
        below = self._below(index) if len(row) == self._width - 1 else []
        if (
            {*map(len, below)} != {self._width}
            or len(row) not in self._used
            or self._is_apart(index)
        ):
            return row
        names, kinds = [other[0] for other in below], {*map(_kind, row)}
        if len(row) == 1:  # more often a title
            index_like = len(names) > 2 and _counts(names)
        else:
            decimals = any(value % 1 for value in _values(names))
            index_like = len({*names}) == len(names) > 1 and not decimals
        worded = "word" in kinds and "number" not in kinds
        return ["", *row] if index_like and (worded or (_counts(row) and row[-1] > "1")) else row

    def _below(self, index: int) -> list[Row]:
        return [x for i, x in enumerate(self._rows) if i > index and i not in self._comments]

    def _is_full(self, row: Row) -> bool:
        """Only the column of an index may go without a name."""
        filled, needed = _filled(row), self._used - {min(self._used)} or self._used
        return needed <= filled and max(filled) < self._width

    def _is_apart(self, index: int) -> bool:
        """Whether it has words and a blank row follows, as one does not after every row."""
        lines = self._lines[index : index + 3]
        spaced = len(lines) == 3 and lines[1] - lines[0] > lines[2] - lines[1]
        return spaced and "word" in map(_kind, self._rows[index])

    def _may_be_data(self, index: int, below: list[Row], sure: bool) -> bool:
        """Under rows with gaps, a row of rare words would pass for a header."""
        row = self._rows[index]
        if index in self._comments or len(row) != self._width:
            return False
        if len(_filled(row)) > max(_NOTE, self._width / 2) and not self._is_apart(index):
            return True
        fits = _fits(row, below, self._options)
        return not sure and (fits["usual"] > 0 or "word" not in map(_kind, row))


def _filled(row: Row) -> set[int]:
    return {*itertools.compress(itertools.count(), row)}


def _begins(row: Row, marks: tuple[str, ...]) -> bool:
    text = next(filter(None, row), "")
    return f"{text} ".startswith(marks) and _kind(text) != "unknown"


def _counts(texts: Row) -> bool:
    """Whether they read 0, 1, 2, ... or 1, 2, ..."""
    return any(texts == [*map(str, range(start, start + len(texts)))] for start in (0, 1))


def check_foot(cells: Cells, table: Table) -> None:
    """Sums and notes at the foot would pass for data, as would the header of a file joined on."""
    lines, names = np.asarray(cells.lines), cells.names or ()
    if cells.textual.any():
        _check_labels(cells, {column.position for column in table.metadata})
    numeric = [x for x in range(table.schema.width) if x not in table.schema.levels]
    near = np.asarray(table.values[-HEAD_ROWS:])[:, numeric]
    if len(near) >= _FOOT and np.count_nonzero(near[-1] > np.fmax.reduce(near[:-1])) > 1:
        sums = sum(np.nansum(x[:, numeric], 0, np.float64) for x in stored.chunks(table.values))
        if (np.isclose(sums / 2, near[-1], rtol=1e-4) | np.isnan(near[-1])).all():
            place = f"{cells.source}, row {lines[-1]}"
            raise InputError(f"{place}: found the sums of the rows above. {_REMEDY}")
    if len(names) > 1 and cells.textual.all() and {*names} <= {*cells.vocabulary}:
        codes = {cell: code for code, cell in enumerate(cells.vocabulary)}
        for line in lines[(cells.values == [codes[name] for name in names]).all(1)][:1]:
            remedy = "Remove it, unless it is data."
            _log.warning("%s, row %d repeats the header. %s", cells.source, line, remedy)


def _check_labels(cells: Cells, metadata: Collection[int | None]) -> None:
    """A footer begins with a word that its column does not have."""
    near, gaps = cells.values[-HEAD_ROWS:], np.diff(np.asarray(cells.lines)[-3:].astype(int))
    for index in range(-min(_FOOT, len(near) - 2), 0):
        row = [*map(text_of, cells.rows([index])[0])]
        text = row[at := min(filled := _filled(row), default=0)]
        above = {*map(text_of, cells.cells(at, near[:index, at]))}
        if text in above or not spelling.is_word(text):
            continue
        marked = {*text} & {*":©*"} - {*"".join(above)}
        wordy = text.count(" ") > 1 + max(other.count(" ") for other in above)
        note = len(row) > len(filled) == 1 and (gaps[1] > gaps[0] or marked or wordy)
        sums = text.lower().rstrip(":") in _SUMS
        if (sums or note) if index == -1 else (sums and at in metadata):
            raise InputError(
                f"{cells.place(index, at)}: found {text[:40]!r}, so the row looks like a note or "
                f"a row of sums. {_REMEDY}"
            )
