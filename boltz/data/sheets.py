"""Workbooks (`.xlsx`, with the extra `excel`) and Parquet (with the extra `parquet`).

A workbook's one filled, visible sheet is read, or that named by `--variable`. Its titles, header
and unknown entries are found as in delimited text. A merged cell fills only its first place. A
formula counts as its stored value, and one that no spreadsheet has worked out is refused.

Parquet is read as a pandas frame is. A column of type `category` has the levels that it declares,
in their order. A frame's index is not read, and one that is stored in Parquet is an ID.
"""

import contextlib
import dataclasses
import itertools
import logging
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boltz.core.errors import InputError, need
from boltz.data import layout, limits
from boltz.data.cells import BLOCK, Cells, Dialect, gathered, of_frames, with_decimal
from boltz.data.files import damage
from boltz.data.layout import HEAD_ROWS, Layout, Record
from boltz.data.options import Options
from boltz.data.spelling import text_of

_MAX_ROWS = 2**20  # Excel's own limit

_log = logging.getLogger("boltz")


def is_blank(row: Iterable[Any]) -> bool:
    return not any(map(text_of, row))


def lines_between(lines: Any) -> list[int]:
    """Those that the rising numbers of a table's rows pass over."""
    return np.setdiff1d(np.arange(lines[0], lines[-1]), lines).tolist()


def report_blanks(source: str, lines: list[int]) -> None:
    if lines:
        _log.warning(
            "%s: skipped %d row(s) of empty cells, from row %d on. To keep one, write NA in it.",
            *(source, len(lines), lines[0]),
        )


def check_width(source: str, line: int, row: list[Any], found: Layout) -> None:
    """A row must be as wide as the table, but for empty cells at its end."""
    if len(row) < found.width or not is_blank(row[found.width :]):
        raise InputError(
            f"{source}, row {line}, column {min(found.width, len(row)) + 1}: the row has "
            f"{len(row)} cell(s), but row {found.line} has {found.width}. Give every row the same "
            "number, with NA for an unknown entry. If this is the last, remove a note, or check "
            "that the file is whole."
        )


def of_records(records: Iterable[Record], source: str, options: Options, dialect: Dialect) -> Cells:
    """Of rows that are already split, among which the header is yet to be found."""
    import pandas

    records = (record for record in records if not is_blank(record[1]))
    if options.transpose:
        records, source = _turned(list(records), source), f"{source}, transposed"
    head = list(itertools.islice(records, HEAD_ROWS))
    found = layout.layout_of(head, source, options)
    rest, lines = itertools.chain(head[found.start :], records), []

    def frames(_: np.ndarray) -> Iterator[Any]:
        while block := list(itertools.islice(rest, max(1, BLOCK // found.width))):
            for line, row in block:
                check_width(source, line, row, found)
                lines.append(line)
            yield pandas.DataFrame([row[: found.width] for _, row in block], dtype=object)

    cells = gathered(source, frames, np.ones(found.width, bool), names=found.names, dialect=dialect)
    report_blanks(source, lines_between(lines))
    return with_decimal(dataclasses.replace(cells, lines=np.array(lines)), options)


def _turned(records: list[Record], source: str) -> Iterator[Record]:
    """Each column under the titles, as a record."""
    if records:
        top, first = layout.top_of(records[:HEAD_ROWS], source, Options())
        limits.check_shape(source, len(first), len(records))
        for line, row in records[top + 1 :]:
            check_width(source, line, row, Layout(None, len(first), records[top][0], 0))
        columns = zip(first, *(row for _, row in records[top + 1 :]), strict=False)
        yield from ((line, [*row]) for line, row in enumerate(columns, 1) if not is_blank(row))


def read_parquet(path: Path, options: Options) -> Cells:
    import pandas

    parquet, arrow = (need(name, "Reading Parquet") for name in ("pyarrow.parquet", "pyarrow"))
    source = str(path)
    with path.open("rb") as content, damage(source):
        file = parquet.ParquetFile(content)
        about, fields = file.metadata, file.schema_arrow
        size = sum(about.row_group(x).total_byte_size for x in range(about.num_row_groups))
        limits.check_shape(source, about.num_rows, len(fields))
        # A constant column takes almost no room even when it is unpacked, so entries count too.
        entries = about.num_rows * len(fields)
        limits.check_growth(source, path.stat().st_size, max(size, entries // 8))

        def batches() -> Iterator[Any]:
            return file.iter_batches(max(1, BLOCK // max(1, len(fields))))

        def nullable(kind: Any) -> Any:  # as floats, long IDs would lose digits
            return pandas.ArrowDtype(kind) if arrow.types.is_integer(kind) else None

        def frames(_: np.ndarray) -> Iterator[Any]:
            return (x.to_pandas(ignore_metadata=True, types_mapper=nullable) for x in batches())

        # The types are those that pandas saved, but its index stays among the columns.
        first = next(batches(), fields.empty_table())
        model, saved = first.to_pandas(ignore_metadata=True), first.to_pandas()
        levels = (fields.pandas_metadata or {}).get("index_columns", [])
        index = tuple(x for x, name in enumerate(fields.names) if name in levels)
        for column, position in enumerate(x for x in range(len(fields)) if x not in index):
            model.isetitem(position, saved.iloc[:, column].array)
        for position, field in enumerate(fields):
            if arrow.types.is_dictionary(field.type):  # each group of rows may have its own
                whole = file.read([field.name]).column(0).to_pandas()
                model.isetitem(position, whole[: len(model)].array)
        return of_frames(model, frames, source, options, index=index)


def read_sheet(path: Path, options: Options) -> Cells:
    with records_of(path, options) as (source, records):
        head = list(itertools.islice(records, None if options.transpose else 2 * HEAD_ROWS))
        width = max((len(row) for _, row in head), default=0)
        rows = ((n, x + [None] * (width - len(x))) for n, x in itertools.chain(head, records))
        return of_records(rows, source, options, Dialect(marked=True))


@contextlib.contextmanager
def records_of(path: Path, options: Options) -> Iterator[tuple[str, Iterator[Record]]]:
    """What messages call the chosen sheet, and its rows."""
    openpyxl = need("openpyxl", "Reading .xlsx")
    with contextlib.ExitStack() as stack:
        # It warns of styles and extensions, which hold no values.
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="openpyxl")
        books = []
        with damage(str(path)):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            limits.check_growth(str(path), path.stat().st_size, size)
            for values in (True, False):
                file = stack.enter_context(path.open("rb"))
                books.append(openpyxl.load_workbook(file, read_only=True, data_only=values))
                stack.callback(books[-1].close)
            name = _choose(books[0], path, options.variable)
        source = str(path) if len(books[0].worksheets) == 1 else f'{path}["{name}"]'
        yield source, _records(books[0][name], books[1][name], source)


def _choose(book: Any, path: Path, wanted: str | None) -> str:
    names = [sheet.title for sheet in book.worksheets]
    if wanted is None:
        filled = [sheet.title for sheet in book.worksheets if not _is_empty(sheet)]
        filled = [name for name in filled if book[name].sheet_state == "visible"] or filled
        if len(filled) <= 1:
            return (filled or names)[0]
        names = filled
    elif wanted in names:
        return wanted
    problem = "several sheets" if wanted is None else f"no sheet {wanted!r}"
    raise InputError(
        f"{path}: found {problem}. Choose with --variable among {', '.join(map(repr, names))}, or "
        "save the one that you want alone."
    )


def _is_empty(sheet: Any) -> bool:
    sheet.reset_dimensions()  # some programs state them wrongly
    return all(map(is_blank, itertools.islice(sheet.iter_rows(values_only=True), _MAX_ROWS)))


def _records(sheet: Any, formulas: Any, source: str) -> Iterator[Record]:
    """The rows, without the empty cells at their ends. `formulas` is the sheet as it was typed:
    one that has not been worked out would pass for an unknown entry."""
    formulas.reset_dimensions()
    sheet.reset_dimensions()
    with damage(source):
        both = zip(sheet.iter_rows(), formulas.iter_rows(values_only=True), strict=True)
        for line, (cells, written) in enumerate(itertools.islice(both, _MAX_ROWS), 1):
            for column, (cell, text) in enumerate(zip(cells, written, strict=True), 1):
                if cell.value is None and text is not None and cell.data_type == "n":
                    raise InputError(
                        f"{source}, row {line}, column {column}: found a formula with no stored "
                        "value. Open the file in a spreadsheet, and save it again."
                    )
            row = [cell.value for cell in cells]
            while row and row[-1] is None:
                row.pop()
            yield line, row
