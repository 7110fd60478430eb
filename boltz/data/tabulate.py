"""From a grid of cells to a table of numbers, a block at a time."""

import dataclasses
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from boltz.core.errors import InputError
from boltz.data import cells, coders, footers, header, limits, stored
from boltz.data.grid import Block, Grid, Record, blocks_of, report_blanks, transposed
from boltz.data.layout import Layout
from boltz.data.options import Options
from boltz.data.schema import Schema
from boltz.data.selection import some
from boltz.data.table import Carried, Dialect, Table

HEAD = 1 << 21  # cells by which the columns are judged
HEAD_ROWS = 300  # among which a header is looked for

_log = logging.getLogger("boltz")


def tabulate(grid: Grid, options: Options, index: Iterable[int] = ()) -> Table:
    """`index` are the columns that the source declares to be its index."""
    first: list[Block] = []
    for block in grid.blocks:
        first.append(block)
        if sum(x.cells.size for x in first) >= HEAD and sum(len(x.cells) for x in first) > 2:
            break
    if not first:
        raise InputError(f"{grid.source}: found no rows. Give at least one.")
    if grid.lined and any(block.cells.dtype == object for block in first):
        head = np.concatenate([_as_text(block.cells) for block in first])
    else:
        head = np.concatenate([block.cells for block in first])
    layout = Layout(grid, Block(head, np.concatenate([x.lines for x in first])), options, index)
    reading = _Reading(grid, layout, options.verbatim)
    values = stored.gather(reading.coded(itertools.chain(first, grid.blocks)))
    if grid.lined:
        footers.check_sums(grid.source, reading.lines[-1][-1], values, reading.columns)
    carried = [
        Carried(
            _name(grid, position, role), np.concatenate(reading.carried[position]), role, position
        )
        for position, role in sorted(layout.roles.items())
    ]
    return Table(
        values,
        grid.source,
        _schema(grid, layout, options.like),
        np.concatenate(reading.lines) if grid.lined else None,
        carried=tuple(carried),
        header=grid.names,
        positions=tuple(layout.positions),
        dialect=dataclasses.replace(grid.dialect, decimal=layout.spelling.decimal),
        verbatim=tuple(reading.verbatim),
        numbered=grid.numbered,
    )


def from_records(
    records: Iterable[Record], source: str, options: Options, dialect: Dialect
) -> Table:
    """Of the rows of a file that are not blank, among which the header is yet to be found."""
    if options.transpose:
        records, source = transposed(_upright(records, source), source), f"{source}, transposed"
    head = list(itertools.islice(rest := iter(records), HEAD_ROWS))
    found = header.find(head, source, options)
    blocks = blocks_of(itertools.chain(head[found.start :], rest), source, found.width, found.line)
    grid = Grid(source, found.width, found.names, blocks, lined=True, dialect=dialect)
    return tabulate(grid, options)


def _upright(records: Iterable[Record], source: str) -> list[Record]:
    """A table that is yet to be turned, with no title above it and with its corner."""
    if not (rows := list(records)):
        return rows
    top, first = header.top_of(rows[:HEAD_ROWS], source, Options())
    return [(rows[top][0], first), *rows[top + 1 :]]


def report_gaps(table: Table) -> Table:
    """For a source in which a row of unknown entries is a blank line."""
    if table.lines is not None:
        lines = table.lines.astype(np.int64)
        steps = np.diff(lines)
        gaps = [x for i in np.flatnonzero(steps > 1) for x in range(lines[i] + 1, lines[i + 1])]
        report_blanks(table.source, gaps)
    return table


def _as_text(block: np.ndarray) -> np.ndarray:
    """A file's block that is not of objects holds single digits."""
    return block if block.dtype == object else np.array([*"0123456789"], object)[block]


def _name(grid: Grid, position: int, role: str) -> str:
    return (grid.names and grid.names[position]) or (role if role != "other" else str(position))


class _Reading:
    def __init__(self, grid: Grid, layout: Layout, verbatim: bool) -> None:
        self._grid, self._layout, self._keeps = grid, layout, verbatim
        plain = [
            (i, x)
            for i, x in enumerate(layout.positions)
            if x is not None and x not in layout.coders
        ]
        self.columns, self._positions = np.array(plain, int).reshape(-1, 2).T
        self._places = {position: column for column, position in enumerate(layout.positions)}
        self.lines: list[np.ndarray] = []
        self.carried: dict[int, list[np.ndarray]] = defaultdict(list)
        self.verbatim: list[np.ndarray] = []

    def coded(self, blocks: Iterator[Block]) -> Iterator[np.ndarray]:
        count, last = 0, list[Block]()
        for block in blocks:
            count, last = count + len(block.cells), [*last[-1:], block]
            limits.check_shape(self._grid.source, count, self._grid.width)
            self.lines += [stored.compact(block.lines)] * self._grid.lined
            self.verbatim += [block.cells] * self._keeps
            for position in self._layout.roles:
                self.carried[position].append(self._carry(block, position))
            yield self._code(block)
            footers.warn_of_names(self._grid, block)
        if self._grid.lined:
            footers.check_labels(self._grid, last, {*self._layout.roles})

    def _carry(self, block: Block, position: int) -> np.ndarray:
        if self._layout.roles[position] in ("weights", "counts"):
            return self._apply(self._layout.numbers, block, [position])[:, 0]
        if not self._grid.lined and block.cells.dtype != object:
            return block.cells[:, position].copy()
        texts = [cells.text_of(cell) for cell in block.cells[:, position].tolist()]
        return np.array(texts, np.dtypes.StringDType())

    def _code(self, block: Block) -> np.ndarray:
        layout = self._layout
        if block.cells.dtype == object:
            numbers = self._apply(layout.numbers, block, self._positions)
        else:
            numbers = block.cells[:, self._positions]
            if missing := layout.spelling.missing_numbers:
                numbers = np.where(np.isin(numbers, missing), np.nan, numbers)
        if len(self.columns) == len(layout.positions) and not layout.coders:
            return numbers
        values = np.full((len(numbers), len(layout.positions)), np.nan)
        values[:, self.columns] = numbers
        for position, coder in layout.coders.items():
            codes = self._apply(coder, block, [position])
            if position in self._places:
                values[:, self._places[position]] = codes[:, 0]
        return values

    def _apply(
        self, coder: coders.Coder, block: Block, positions: list[int] | np.ndarray
    ) -> np.ndarray:
        part = block.cells[:, positions]
        left = iter(flat := part.ravel().tolist())
        try:
            return np.fromiter(map(coder.__getitem__, left), np.float64, part.size).reshape(
                part.shape
            )
        except coders.RefusedError as error:
            index = len(flat) - 1 - sum(1 for _ in left)
            row, column = divmod(index, part.shape[1])
            place = self._grid.place(block.lines[row], positions[column])
            found = cells.text_of(flat[index])[:40]
            raise InputError(f"{place}: found {found!r}, but {error}") from None


def _schema(grid: Grid, layout: Layout, like: Schema | None) -> Schema:
    coded = {i: layout.coders[x] for i, x in enumerate(layout.positions) if x in layout.coders}
    levels = {column: coder.levels for column, coder in coded.items()}
    if like is not None:
        if grid.coded or like.alphabet:
            return like
        absent = {i: x for i, x in like.levels.items() if layout.positions[i] is None}
        names = like.names
        if names is None and grid.names:
            names = tuple("label" if x is None else grid.names[x] for x in layout.positions)
        return dataclasses.replace(like, names=names, levels=absent | levels)
    positions = [position for position in layout.positions if position is not None]
    for kind, told in ((coders.Truths, "as 0 and 1"), (coders.Words, "as categories")):
        if titles := [grid.title(positions[i]) for i, x in coded.items() if isinstance(x, kind)]:
            _log.info("%s: the words of column %s are read %s.", grid.source, some(titles), told)
    whole = positions == [*range(grid.width)]
    return Schema(
        len(positions),
        names=grid.names and tuple(grid.names[position] for position in positions),
        levels=levels,
        picked=None if whole else (grid.width, *positions),
        label=layout.label,
    )
