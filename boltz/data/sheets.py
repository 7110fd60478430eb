"""A sheet of an Excel workbook as a grid of cells."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from boltz.core.errors import InputError
from boltz.core.extras import need
from boltz.data import grid, limits
from boltz.data.grid import Record
from boltz.data.opening import damage
from boltz.data.options import Options
from boltz.data.table import Dialect, Table
from boltz.data.tabulate import HEAD_ROWS, from_records, report_gaps

_MAX_ROWS = 2**20  # Excel's own limit


def read_sheet(path: Path, options: Options) -> Table:
    with records_of(path, options) as (source, records):
        head = list(itertools.islice(records, None if options.transpose else HEAD_ROWS))
        width = max((len(row) for _, row in head), default=0)
        padded = (
            (n, row + [None] * (width - len(row))) for n, row in itertools.chain(head, records)
        )
        return report_gaps(from_records(padded, source, options, Dialect(marked=True)))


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
        f"{path}: found {problem}. Choose with --variable among {', '.join(map(repr, names))}."
    )


def _is_empty(sheet: Any) -> bool:
    sheet.reset_dimensions()  # some programs state them wrongly
    return all(map(grid.is_blank, itertools.islice(sheet.iter_rows(values_only=True), _MAX_ROWS)))


def _records(sheet: Any, formulas: Any, source: str) -> Iterator[Record]:
    """The rows that hold anything, without the empty cells at their ends. `formulas` is the sheet
    as it was typed: one that has not been worked out would pass for an unknown entry."""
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
            if not grid.is_blank(row):
                yield line, row
