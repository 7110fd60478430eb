"""A source's cells, before it is known what its columns are."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from boltz.core.errors import InputError
from boltz.data import limits
from boltz.data.cells import is_word, text_of
from boltz.data.table import Dialect, place_of

Record = tuple[int, list[Any]]  # a line's number, from 1, and its cells

BLOCK = 1 << 18  # cells at a time

_log = logging.getLogger("boltz")


class Block(NamedTuple):
    cells: np.ndarray  # [rows, columns]: numbers, or else objects
    lines: np.ndarray  # [rows]


@dataclasses.dataclass(frozen=True)
class Grid:
    source: str
    width: int
    names: tuple[str, ...] | None
    blocks: Iterator[Block]
    lined: bool = False  # rows are counted as an editor counts them, and not from 0
    coded: bool = False  # an array: its numbers are final, and no column is an ID
    categorical: tuple[int, ...] = ()  # the columns that the source declares so
    dialect: Dialect = dataclasses.field(default_factory=Dialect)
    numbered: bool = False  # a frame with no names but 0, 1, 2, ..., which may be a model's names

    def __post_init__(self) -> None:
        limits.check_shape(self.source, 1, self.width)

    def place(self, line: int, column: int) -> str:
        return place_of(self.source, line, column, self.names, self.lined)

    def title(self, column: int) -> str:
        """A column in a message, as a flag would name it."""
        return f'"{self.names[column]}"' if self.names and self.names[column] else str(column)


def counted(blocks: Iterable[np.ndarray]) -> Iterator[Block]:
    """With their rows numbered from 0."""
    start = 0
    for cells in blocks:
        yield Block(cells, np.arange(start, start + len(cells)))
        start += len(cells)


def is_blank(cells: list[Any]) -> bool:
    return not any(map(text_of, cells))


def blocks_of(records: Iterable[Record], source: str, width: int, first: int) -> Iterator[Block]:
    """Every record must be as wide as that in the row `first`, but for empty cells at its end."""
    records = iter(records)
    while chunk := list(itertools.islice(records, max(1, BLOCK // width))):
        cells = np.empty((len(chunk), width), object)
        for index, (line, row) in enumerate(chunk):
            if len(row) != width and (len(row) < width or not is_blank(row[width:])):
                raise InputError(
                    f"{place_of(source, line, min(width, len(row)), None, True)}: the row has "
                    f"{len(row)} cell(s), but row {first} has {width}. Give every row the same "
                    "number, with NA for an unknown entry. If this is the last, remove a note, "
                    "or check that the file is whole."
                )
            cells[index] = row[:width]
        yield Block(cells, np.array([line for line, _ in chunk]))


def transposed(records: Iterable[Record], source: str) -> list[Record]:
    """Each column as a record. All the cells are held in the memory."""
    rows = list(records)
    titles = [is_word(text_of(row[0])) and is_blank(row[1:]) for _, row in rows]
    if top := 0 if all(titles) else titles.index(False):
        _log.warning("%s: skipped %d row(s) above row %d, as a title.", source, top, rows[top][0])
    if not rows:
        return []
    line, first = rows[top]
    limits.check_shape(source, len(first), len(rows))
    cells = np.concatenate([x.cells for x in blocks_of(rows[top:], source, len(first), line)])
    return [record for record in enumerate(cells.T.tolist(), 1) if not is_blank(record[1])]


def report_blanks(source: str, lines: list[int]) -> None:
    if lines:
        _log.warning(
            "%s: skipped %d row(s) of empty cells, from row %d on. To keep one, write NA in it.",
            *(source, len(lines), lines[0]),
        )
