"""A list of mutants, or a table with a column of them."""

import csv
import dataclasses
import itertools
import re
from pathlib import Path

from boltz.core.errors import InputError
from boltz.data import cells, grid, recognition, separators, sheets
from boltz.data.grid import Record
from boltz.data.opening import is_marked, open_lines
from boltz.data.options import Options
from boltz.data.table import Dialect

_NAMES = ("mutant", "mutants", "mutation", "mutations", "variant", "variants")  # by preference
_TITLES = 100  # rows, within which a header is looked for
_MUTANT = re.compile(r"([A-Za-z-][0-9]+[A-Za-z-][:,;/+\s]*)+")  # no title, so no header follows it


@dataclasses.dataclass(frozen=True)
class Mutants:
    """The rows of a source, whose column `column` names a mutant."""

    rows: list[list]
    header: tuple[str, ...] = ("mutant",)
    column: int = 0
    source: str | None = None
    lines: tuple[int, ...] = ()
    dialect: Dialect = dataclasses.field(default_factory=Dialect)

    @property
    def names(self) -> list[str]:
        return [cells.text_of(row[self.column]) for row in self.rows]

    def place(self, row: int) -> str:
        """What a message about a row begins with."""
        return f"{self.source}, row {self.lines[row]}: " if self.source else ""


def read_mutants(path: Path) -> Mutants:
    """Text or a workbook. With no header, each line is one mutant."""
    if recognition.suffix_of(path) in recognition.SUFFIXES["xlsx"]:
        with sheets.records_of(path, Options()) as (source, found):
            return _table(source, list(found), Dialect(marked=True))
    with open_lines(path) as file:
        lines = list(file)
    for delimiter in "\t;,| ":
        if (top := _header_line(lines, delimiter)) is not None:
            records = _records(str(path), lines, top, delimiter)
            texts = (cell for _, row in records[1:] for cell in row)
            commas = delimiter != "," and any(cells.marks_for(x) == "," for x in texts)
            return _table(str(path), records, Dialect(delimiter, ".,"[commas], is_marked(path)))
    texts = (line.partition("#")[0].strip().strip(",;").replace('"', "") for line in lines)
    return _table(str(path), [(n, [x]) for n, x in enumerate(texts, 1) if x.strip()], Dialect())


def _column(row: list) -> int | None:
    texts = [cells.text_of(cell).lower().removeprefix("#").strip() for cell in row]
    return next((texts.index(name) for name in _NAMES if name in texts), None)


def _header_line(lines: list[str], delimiter: str) -> int | None:
    """The index of the line that names several columns, one of them that of the mutants."""
    for index, line in enumerate(lines[:_TITLES]):
        if _MUTANT.fullmatch(line.partition("#")[0].strip()):
            break
        if len(line) < csv.field_size_limit():
            row = next(separators.reader(iter([line]), delimiter, strict=False), [])
            if len(row) > 1 and _column(row) is not None:
                below = next(filter(str.strip, lines[index + 1 : index + _TITLES]), "")
                # The words of a title or a comment do not line up with the row below.
                if delimiter == " ":
                    if row[0] != "#" and len(below.split()) == len(row):
                        return index
                elif not line.startswith("#") or below.count(delimiter) >= len(row) - 1:
                    return index
    return None


def _records(source: str, lines: list[str], top: int, delimiter: str) -> list[Record]:
    reader = separators.reader(itertools.islice(lines, top, None), delimiter)
    records, line = list[Record](), top + 1
    try:
        for row in reader:
            if not grid.is_blank(row) and not (records and row[0].startswith("# ")):
                records.append((line, row))
            line = top + reader.line_num + 1  # type: ignore[attr-defined]
    except csv.Error as error:
        raise InputError(
            f"{source}, row {line}: cannot be split into cells ({error}). Check its quotation "
            "marks, and that the file is whole."
        ) from error
    return records


def _table(source: str, records: list[Record], dialect: Dialect) -> Mutants:
    head = (row for _, row in records[:_TITLES])
    above = itertools.takewhile(lambda x: not _MUTANT.fullmatch(cells.text_of(x[0])), head)
    columns = map(_column, above)
    top, column = next(((i, x) for i, x in enumerate(columns) if x is not None), (-1, 0))
    header = ["mutant"] if top < 0 else [*map(cells.text_of, records[top][1])]
    if not (body := records[top + 1 :]):
        raise InputError(f"{source}: found no mutants. Give one on each line, such as A12G.")
    while not header[-1] and all(grid.is_blank(row[len(header) - 1 :]) for _, row in body):
        header.pop()
    for line, row in body:
        if not grid.is_blank(row[len(header) :]):
            raise InputError(
                f"{source}, row {line}: the row has {len(row)} cells, but the header has "
                f'{len(header)}. Head a table with its names, one of them "mutant", and join the '
                "parts of a multiple mutant with colons."
            )
    rows = [[*row, *[None] * len(header)][: len(header)] for _, row in body]
    return Mutants(rows, tuple(header), column, source, tuple(x for x, _ in body), dialect)
