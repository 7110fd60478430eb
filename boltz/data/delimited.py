"""Delimited text: `.csv`, `.tsv`, `.txt`, `.tab`, `.dat`, `.data` and `.amat`.

A table as a spreadsheet saves it gives the same rows as a clean one.

- **Encoding** (`--encoding`): UTF-8, UTF-16, or UTF-32 with a byte-order mark; else Windows-1252.
- **Separator** (`--delimiter`): a comma, a semicolon, a tab, `|` or spaces; that of Excel's `sep=`
  line; or none, in lines of six or more bits.
- **Numbers** (`--decimal`): with a decimal point or comma, and any marks between thousands.
- **Above the table**: titles, notes and `#` comments are skipped, but the last comment may be the
  header. If a title is misjudged, leave a blank row under it.
- **Header** (`--header`, `--noheader`): a row of names, or of numbers that cannot be data, such as
  years above bits. It may lack the first column's name, as R writes it. Qualtrics' two further rows
  are skipped. `0,1,2,...` or `1,2,...` is a header if no later value reaches its last number, or
  none is written as a whole number. But `0,1` above whole numbers is data, so save two numbered
  columns with their index.
- **Blank rows** and empty columns with no name are skipped. To keep one, write `NA` in it.
- **Unknown** (`--missing` adds more): an empty cell, `?`, `.`, `NA`, `N/A`, `NaN`, `-NaN`, `null`,
  `<NA>`, `\\N`, `#N/A`, `#NV` and `#NULL!`, in any case.

What is damaged or ambiguous is refused, with its place and a remedy: a row of another width, a
second header, a last row of sums or a note, a few words among numbers, amounts such as `5%`, and
`1,234` where nothing tells thousands from decimals. Two faults cannot be noticed: a file that was
cut at the end of a line, and a last row of other statistics with no label such as `Mean`.
"""

import csv
import dataclasses
import io
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.data import files, layout, limits, sheets, spelling
from boltz.data.cells import BLOCK, Cells, Dialect, gathered, in_use, place_of
from boltz.data.layout import HEAD_ROWS, Layout, Record
from boltz.data.options import DECIMALS, Options
from boltz.data.spelling import is_numeral, is_padded, is_word

_NAMED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SEPARATORS = "\t;|,"  # of two that fit, the comma loses, since it may be a decimal mark
_UNKNOWN = {"", "NA", "NaN", "nan", "?", "#N/A"}  # the commonest; any other makes its column text
_FEW_BITS = 6  # a shorter string of 0s and 1s may be a number
_HEAD = 1 << 19  # characters that show how numbers are written

_log = logging.getLogger("boltz")


def read_text(path: Path, options: Options) -> Cells:
    source, encoding = str(path), options.encoding or files.encoding_of(path)
    with files.open_lines(path, encoding) as lines:
        delimiter, head = _head_of(lines, path, options)
        dialect = Dialect(delimiter, marked=files.is_marked(path, encoding))
        if options.transpose:
            records = records_of([*head, *lines], delimiter, source)
            return sheets.of_records(records, source, options, dialect)
        records = records_of(head, delimiter, source, more=lines)
        filled = [record for record in records if not sheets.is_blank(record[1])]
    comments = sum(line.startswith(layout.COMMENTS) for line in head)
    found = layout.layout_of(filled[: comments + HEAD_ROWS], source, options)
    body = [record for record in filled[found.start :] if len(record[1]) >= found.width]
    seen = [dict.fromkeys(column) for column in zip(*(row for _, row in body), strict=False)]
    seen = seen[: found.width] or [{}] * found.width

    def place(text: str) -> str:
        line, row = next(record for record in body if text in record[1])
        return place_of(source, 0, row.index(text), found.names, [line])

    texts = {text: None for x in in_use(found.names, found.width, options) for text in seen[x]}
    mark = DECIMALS[options.decimal] or spelling.decimal_mark(texts, place, delimiter, options.like)
    dialect = dataclasses.replace(dialect, decimal=mark)
    rows = _Rows(path, encoding, dialect, found, filled[found.start][0])
    textual = np.array([options.verbatim or not rows.are_numbers(column) for column in seen])
    cells = gathered(source, rows.frames, textual, names=found.names, dialect=dialect)
    sheets.report_blanks(source, rows.blanks)
    if rows.comments:
        _log.info("%s: skipped %d comment(s) among the rows.", source, rows.comments)
    return dataclasses.replace(cells, lines=np.concatenate(rows.lines))


def _head_of(lines: Iterator[str], path: Path, options: Options) -> tuple[str, list[str]]:
    """The separator, which is "" for strings of bits, and the lines that were taken to find it."""
    head, filled, size = [], list[str](), 0
    for line in lines:
        head.append(line)
        if line.strip() and not line.startswith(layout.COMMENTS):
            filled.append(line)
            if (size := size + len(line)) >= _HEAD and len(filled) >= 3:
                break
    stated = options.delimiter
    if head and head[0].startswith("sep=") and len(head[0].rstrip("\n")) == 5:  # Excel's hint
        stated, head[0] = stated or head[0][4], "\n"
    if not options.transpose:
        widest = max((max(map(line.count, "\t;, ")) for line in filled[-3:]), default=0)
        limits.check_shape(str(path), 1, widest)
    if stated is None:
        return _separator(filled[:HEAD_ROWS], path, options) if filled else ",", head
    if len(delimiter := _NAMED.get(stated, stated)) > 1 or delimiter in ('"', "\n", "\r"):
        raise InputError(f"--delimiter is {stated!r}. Give one character, tab or space.")
    return delimiter, head


def _separator(lines: list[str], path: Path, options: Options) -> str:
    # What is quoted is no evidence, and nor are spaces that only pad a cell.
    text = re.sub(" (?=[ \t;|,])|(?<=[\t;|,]) +", "", re.sub('"[^"]*"|\'', "x", "".join(lines)))
    texts = [line.strip(" ") for line in text.split("\n") if line.strip()]
    if len({*map(len, texts)}) == 1 and len(texts[0]) >= _FEW_BITS and not text.strip("01 \n"):
        return ""
    if _is_column_of_decimals(texts, path, options):
        return ";"
    lower = sorted(texts[len(texts) // 2 :], key=lambda x: sum(map(x.count, _SEPARATORS + " ")))
    usual = lower[len(lower) // 2]  # a row of data, since titles are above and notes are few
    offered, words = [x for x in _SEPARATORS if x in usual], usual.split()
    # In a file named .csv, two words to a line are more often one column, of towns or names.
    phrase = ".csv" in path.name.lower() and len(words) == 2 and all(map(is_word, words))
    numbers = " " in usual and all(map(is_numeral, {*words}))
    if numbers or not (offered or (phrase and not spelling.truths_of(words))):
        offered.insert(0, " ")
    both = offered == ["|", ","] and options.decimal is None
    if both and len({(x.count("|"), x.count(",")) for x in texts}) == 1:
        raise InputError(f"{path}: | and the comma cut every line alike. Name the --delimiter.")
    sniffer = csv.Sniffer()
    sniffer.preferred = offered
    # It wants nineteen lines in twenty to agree, which a short table under a title would not do.
    sample = texts + [usual] * min(20 * len(texts), 500, _HEAD // len(usual))
    try:
        return sniffer.sniff("\n".join(sample), "".join(offered)).delimiter
    except csv.Error:  # one column, or uneven rows, of which the first is then named
        return next((x for x in offered if x != " " or numbers), ",")


def _is_column_of_decimals(texts: list[str], path: Path, options: Options) -> bool:
    """A lone column with decimal commas has no semicolon to tell it from two columns."""
    named = is_word(texts[0]) and not {*texts[0]} & {*_SEPARATORS}
    numbers = [text for text in texts[named:] if text.lower() not in spelling.UNKNOWN]
    parted = [text for text in numbers if "," in text]
    if not parted or not all("," in spelling.marks_for(x) and " " not in x for x in numbers):
        return False
    if options.decimal is not None:
        return DECIMALS[options.decimal] == ","
    if not named or all(text[-2:] in (",0", ",1") or text[-1] == "," for text in parted):
        return False
    if all("," in text for text in numbers[:-1]):  # the last may have been cut short
        raise InputError(
            f"{path}: found {parted[0]!r} under {texts[0][:40]!r}, which may be one column with a "
            "decimal comma, or two under a title. Say which with --decimal=comma or point."
        )
    return True


def _spaced(lines: Iterable[str], delimiter: str) -> Iterable[str]:
    """With spaces between bits, and for tabs among spaces."""
    if not delimiter:
        return (" ".join(line.strip()) + "\n" for line in lines)
    return (x.replace("\t", " ").strip() + "\n" for x in lines) if delimiter == " " else lines


def records_of(
    lines: list[str], delimiter: str, source: str, first: int = 1, more: Iterable[str] = ()
) -> Iterator[Record]:
    """A quoted cell may run on into `more`, whose lines are then added to `lines`."""

    def following() -> Iterator[str]:
        yield from lines
        for line in more:
            lines.append(line)
            yield line

    text = _spaced(following(), delimiter)
    reader = csv.reader(text, delimiter=delimiter or " ", skipinitialspace=True, strict=True)
    while (done := reader.line_num) < len(lines):
        try:
            yield first + done, next(reader)
        except csv.Error as error:
            raise InputError(
                f"{source}, row {first + done}: cannot be split into cells ({error}). Check its "
                "quotation marks, and that the file is whole, or name the --delimiter."
            ) from error


def _are_digits(text: str, separator: str) -> bool:
    content = text.encode()
    return content[::2].isdigit() and not content[1::2].translate(None, f"{separator}\n".encode())


class _Rows:
    """The rows of data, from the line `start` on. pandas would pad a short one in silence, and
    does not say which lines it skips, so it is given only whole rows, and those are counted."""

    def __init__(
        self, path: Path, encoding: str, dialect: Dialect, found: Layout, start: int
    ) -> None:
        self._path, self._encoding, self._dialect = path, encoding, dialect
        self._found, self._start = found, start
        fraction = f"([{dialect.decimal}][0-9]*)?([eE][+-]?[0-9]+)?"
        self._plain = re.compile(f"[+-]?(0?[0-9]|[1-9][0-9]{{1,14}}){fraction}")
        self._separator = dialect.delimiter or " "
        self._padded = re.compile(f"0(?<=[\n {re.escape(self._separator)}]0)[0-9][0-9]")

    def are_numbers(self, texts: Iterable[str]) -> bool:
        """Whether pandas would lose nothing by reading such cells as numbers."""
        known = [text for text in texts if text not in _UNKNOWN]
        return bool(known) and all(map(self._plain.fullmatch, known))

    def frames(self, textual: np.ndarray) -> Iterator[Any]:
        width, first = self._found.width, self._start
        step = max(1, min(max(1024, BLOCK // width), 32 * BLOCK // width))  # each column costs
        self.lines, self.blanks, self.comments = list[np.ndarray](), list[int](), 0
        with files.open_lines(self._path, self._encoding) as lines:
            rest = itertools.islice(lines, first - 1, None)
            while block := list(itertools.islice(rest, step)):
                text, padded = self._checked(block, first, rest)
                first += len(block)
                if _are_digits(text, self._separator) and not textual.any():
                    # The largest tables are of bits, which NumPy reads in half the time.
                    yield np.loadtxt(text.split("\n"), np.uint8, None, self._separator, ndmin=2)
                elif text:
                    yield self._frame(text, {*np.flatnonzero(textual).tolist(), *padded})
        if width == 1:  # then a blank line is a row of empty cells
            self.blanks = sheets.lines_between(np.concatenate(self.lines))

    def _frame(self, text: str, textual: set[int]) -> Any:
        import pandas

        columns = range(self._found.width)
        return pandas.read_csv(
            io.BytesIO(text.encode()),
            sep=self._separator,
            decimal=self._dialect.decimal,
            header=None,
            usecols=columns,
            dtype=dict.fromkeys(textual, object),
            na_values={x: _UNKNOWN for x in columns if x not in textual} if textual else _UNKNOWN,
            keep_default_na=False,
            skipinitialspace=True,
            low_memory=False,
        )

    def _checked(self, block: list[str], first: int, more: Iterator[str]) -> tuple[str, set[int]]:
        """The rows that begin in `block`, without blanks and comments, and those of their columns
        that have a number with leading zeros."""
        delimiter, width, source = self._dialect.delimiter, self._found.width, str(self._path)
        text = "".join(spaced := list(_spaced(block, delimiter)))
        counts = {*map(str.count, spaced, itertools.repeat(self._separator))}
        filled = map(str.strip, spaced, itertools.repeat(f"{self._separator} \t\n"))
        marked = '"' in text or "#" in text or (delimiter == " " and "  " in text)
        digits = len(text) == 2 * width * len(block)
        if (
            counts == {width - 1}
            and not marked
            and all(filled)
            and (digits or not self._padded.search(f"\n{text}"))
        ):
            self.lines.append(np.arange(first, first + len(block), dtype=np.uint32))
            return text, set()
        records = list(records_of(block, delimiter, source, first, more))
        kept, texts, padded = [], list[str](), set[int]()
        ends = [line for line, _ in records[1:]] + [first + len(block)]
        for (line, row), end in zip(records, ends, strict=True):
            if sheets.is_blank(row):
                self.blanks += [line] * (len(row) > 1)
            elif row[0] == "#" if delimiter == " " else row[0][:2] == "# " and len(row) != width:
                self.comments += 1  # only what cannot be a row
            else:
                sheets.check_width(source, line, row, self._found)
                kept.append(line)
                texts += block[line - first : end - first]
                padded.update(i for i, x in enumerate(row) if x[:1] == "0" and is_padded(x.strip()))
        self.lines.append(np.array(kept, np.uint32))
        return "".join(_spaced(texts, delimiter)), padded
