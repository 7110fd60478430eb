"""The files that commands write. One appears only when it is whole.

| Suffix | Holds |
|---|---|
| `.csv`, `.tsv` | The data's names, words and letters, with measurements rounded to its decimals |
| `.xlsx` | The same, up to 1,048,575 rows |
| `.fasta` | Sequences, for a model of an alignment |
| `.txt` | Strings, for a model of text |
| `.npy` | Numbers, with codes for words and letters |

`boltz complete` gives back every column in its place and every known cell as it was written, with
the file's own separator, decimal mark and spelling of each word. It leaves out the rows that were
skipped, and writes a row for each case, in UTF-8, with a byte-order mark if the source had one or
another encoding. A gap in a binarised column gets the nearest whole number on its side of the
threshold. But `.npy` and `.fasta` hold only the model's columns, and bits for binarised ones.

Text that a spreadsheet would run as a formula gets a leading apostrophe, which boltz takes off when
it reads the file. In `.xlsx` it is stored as text, as are whole numbers of more than 15 digits,
times with a zone, and a text file's metadata columns.
"""

import codecs
import contextlib
import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from boltz.core.errors import InputError, need
from boltz.core.files import replacing
from boltz.data import spelling
from boltz.data.cells import Dialect
from boltz.data.schema import SHEET_DIGITS

_SHEET_ROWS, _SHEET_COLUMNS = 2**20, 2**14  # Excel's own limits


@contextlib.contextmanager
def _begun(path: Path, blocks: Iterable[Any]) -> Iterator[tuple[BinaryIO, Iterator[Any]]]:
    blocks = iter(blocks)
    first = next(blocks)  # any mistake shows before a folder is made
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        yield file, itertools.chain([first], blocks)


def write_npy(path: Path, count: int, blocks: Iterable[np.ndarray]) -> None:
    """`count` rows in all."""
    with _begun(path, blocks) as (file, blocks):
        for index, block in enumerate(blocks):
            if not index:
                layout = {"descr": block.dtype.str, "shape": (count, *block.shape[1:])}
                np.lib.format.write_array_header_1_0(file, {**layout, "fortran_order": False})
            file.write(block.tobytes())


def write_fasta(
    path: Path, blocks: Iterable[np.ndarray], alphabet: str, names: Iterable[str]
) -> None:
    letters, names = np.frombuffer(alphabet.encode(), np.uint8), iter(names)
    with _begun(path, blocks) as (file, blocks):
        for block in blocks:
            for row in letters[block.astype(np.intp)]:
                name = " ".join(next(names).splitlines())
                file.write(b">%s\n%s\n" % (name.encode(), row.tobytes()))


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """In UTF-8, each as it is."""
    with _begun(path, lines) as (file, lines):
        file.writelines(f"{line}\n".encode() for line in lines)


def write_text(
    path: Path, header: Sequence[str], blocks: Iterable[np.ndarray], dialect: Dialect
) -> None:
    """A block holds numbers, or else objects with None for an empty cell."""
    with _begun(path, blocks) as (file, blocks):
        file.write(codecs.BOM_UTF8 * dialect.marked)
        for block in itertools.chain([np.array([header], object)] * bool(header), blocks):
            file.write(_lines(block, dialect))


def _lines(block: np.ndarray, dialect: Dialect) -> bytes:
    if block.dtype.kind in "iu" and block.min() >= 0 and block.max() < 10:
        text = np.full((len(block), 2 * block.shape[1]), ord(dialect.delimiter), np.uint8)
        text[:, ::2], text[:, -1] = block + ord("0"), ord("\n")
        return text.tobytes()
    if block.dtype == object:
        rows = [[_text(cell, dialect.decimal) for cell in row] for row in block]
    else:
        values, codes = np.unique(block, return_inverse=True)
        texts = np.array([_text(value, dialect.decimal) for value in values], object)
        rows = texts[codes.reshape(block.shape)].tolist()
    # With its usual ending, the csv module quotes a cell that holds either of its characters.
    lines = io.StringIO()
    writer = csv.writer(lines, delimiter=dialect.delimiter)
    for row in rows:
        writer.writerow(row)
        lines.seek(lines.tell() - 2)
        lines.write("\n")
    lines.truncate()
    return lines.getvalue().encode()


def _text(cell: Any, decimal: str) -> str:
    """A number has the fewest digits that read back as the same. Text that a spreadsheet would run
    gets an apostrophe, which the readers take off."""
    if not isinstance(cell, str):
        text = spelling.text_of(cell)
        return text.replace(".", decimal) if spelling.is_typed_number(cell) else text
    bare = cell.strip(" ")
    harmless = (
        bare in ("+", "-") or spelling.is_numeral(bare) or not bare.startswith(spelling.FORMULA)
    )
    return cell if harmless else f"'{bare}"


def write_sheet(
    path: Path, count: int, header: Sequence[str], blocks: Iterable[np.ndarray]
) -> None:
    openpyxl = need("openpyxl", "Writing .xlsx")
    illegal = openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE

    def typed(value: Any) -> Any:
        if isinstance(value, np.floating):
            return float(str(value))
        long = isinstance(value, int | np.integer) and abs(int(value)) >= 10**SHEET_DIGITS
        if long or getattr(value, "tzinfo", None):  # a sheet would round one, and has no zones
            value = str(value)
        if not isinstance(value, str):
            return value
        if illegal.search(value):
            raise InputError(f"{path}: a sheet cannot hold the text {value[:40]!r}. Write .csv.")
        cell = openpyxl.cell.WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # and so no formula
        return cell

    too_large = InputError(
        f"{path}: a sheet holds at most {_SHEET_ROWS - 1:,} rows of {_SHEET_COLUMNS:,} columns. "
        "Write .csv or .npy."
    )
    if count >= _SHEET_ROWS:
        raise too_large
    with _begun(path, blocks) as (file, blocks):
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        try:
            for row in itertools.chain(
                [header] * bool(header), itertools.chain.from_iterable(blocks)
            ):
                if len(row) > _SHEET_COLUMNS:
                    raise too_large
                sheet.append([typed(value) for value in row])
        finally:
            book.save(file)  # which also removes its temporary file
