"""From a model's codes back to the cells of a user's table."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from boltz.data import stored
from boltz.data.cells import Cells, objects, whole_columns
from boltz.data.schema import Schema
from boltz.data.spelling import Spelling, text_of
from boltz.data.table import MetadataColumn, Table

Written = tuple[Sequence[str], Iterator[np.ndarray]]  # a header, which may be empty, and blocks


def spelled(schema: Schema, rows: np.ndarray, *, typed: bool = False) -> np.ndarray:
    """With words for codes, and measurements rounded as the source's were."""
    if not (schema.levels or schema.alphabet) and (rows := stored.compact(rows)).dtype.kind != "f":
        return rows
    cells = schema.decode(rows, rounded=True)
    return _typed(schema, cells) if typed and schema.levels else cells


def as_given(schema: Schema, blocks: Iterable[np.ndarray], given: Any) -> Iterator[np.ndarray]:
    """Spelled samples, with the numbers that were given in full. One row may stand for all."""
    start, numeric = 0, [not schema.words(column) for column in range(schema.width)]
    for block in blocks:
        rows = np.asarray(given[start : start + len(block)] if len(given) > 1 else given)
        start += len(block)
        yield np.where(~np.isnan(rows) & numeric, objects(rows), objects(block))


def numbered(schema: Schema, rows: np.ndarray) -> np.ndarray:
    """For a file of numbers, which holds codes for words, but not for other numbers."""
    numerals = {i: stored.compact(np.array(x)) for i, x in schema.numerals().items()}
    rows = rows.astype(np.result_type(rows, *numerals.values()), copy=bool(numerals))
    for column, values in numerals.items():
        rows[:, column] = values.take(rows[:, column].astype(int), mode="clip")
    return rows


def beside(
    metadata: Sequence[MetadataColumn],
    names: Sequence[str],
    blocks: Iterable[np.ndarray],
    headed: bool,
) -> Written:
    """The `metadata` columns, and then those of `blocks`."""

    def joined() -> Iterator[np.ndarray]:
        start = 0
        for block in blocks:
            first = [x.cells[start : start + len(block)].astype(object)[:, None] for x in metadata]
            yield np.hstack([*first, objects(block)]) if first else block
            start += len(block)

    return [*(x.name for x in metadata), *names] if headed else [], joined()


def completed(table: Table, filled: np.ndarray, gaps: np.ndarray, *, typed: bool) -> Written:
    """The source's own cells, with those that `gaps` marks taken from `filled`.

    With `typed`, no number in the model's columns is left as text.
    """
    schema, cells, positions = table.schema, table.verbatim, table.positions or ()
    assert cells is not None
    # A column that the source lacks comes before the model's next, or else last.
    absent = [i for i, x in enumerate(positions) if x is None or x >= cells.width]
    nexts = [next((x for x in positions[i:] if x is not None), math.inf) - 0.5 for i in absent]
    order = np.argsort([*range(cells.width), *nexts], kind="stable")
    places = [
        cells.width + absent.index(i) if i in absent else x or 0 for i, x in enumerate(positions)
    ]
    worded = np.array([bool(schema.words(column)) for column in range(schema.width)])
    anew = np.isin(range(schema.width), absent) | (worded & cells.coded)
    own = {x: _either_side(schema, x) for x in np.flatnonzero(schema.thresholded()).tolist()}
    own |= {} if cells.coded else _own_words(table, cells, absent)

    def blocks() -> Iterator[np.ndarray]:
        for span in stored.spans(cells.values):
            new = objects(spelled(schema, codes := filled[span]))
            for column, words in own.items():
                new[:, column] = [*map(words.get, codes[:, column].tolist(), new[:, column])]
            block = np.hstack([cells.rows(span), np.empty((len(new), len(absent)), object)])
            merged = np.where(gaps[span] | anew, new, block[:, places])
            block[:, places] = _typed(schema, merged, cells.dialect.decimal) if typed else merged
            yield block[:, order]

    stored_apart = [x for x in table.metadata if x.position is None]
    named: dict[Any, str] = dict(
        zip(places, schema.names or map(str, range(schema.width)), strict=True)
    )
    named = (
        {x.position: x.name for x in table.metadata} | named | dict(enumerate(cells.names or ()))
    )
    texts = any(x.cells.dtype.kind in "OT" for x in stored_apart)
    headed = bool(cells.names or (cells.coded and (schema.names or texts)))
    return beside(stored_apart, [named.get(x, "") for x in order], blocks(), headed)


def _own_words(table: Table, cells: Cells, absent: list[int]) -> dict[int, dict[float, Any]]:
    """How this source spells each code, which may be TRUE where the model's data had yes."""
    schema, positions, found = table.schema, table.positions or (), {}
    wanted = [x for x in range(schema.width) if x in schema.levels or schema.unit(x) == "binary"]
    wanted = [x for x in wanted if x not in absent]
    sources = whole_columns([cells.values], [positions[column] or 0 for column in wanted])
    for (column, codes), (position, entries) in zip(
        whole_columns([table.values], wanted), sources, strict=True
    ):
        distinct, rows = np.unique(codes, return_index=True)
        words = cells.cells(position, entries[rows])
        if column in schema.levels or any(text_of(x).isalpha() for x in words[distinct >= 0]):
            found[column] = dict(zip(distinct.tolist(), words, strict=True))
    return found


def _either_side(schema: Schema, column: int) -> dict[float, Any]:
    """For each bit, the nearest whole number that reads back as it."""
    codes, low = schema.missing_numbers(column), math.floor(schema.threshold or 0)
    sides = itertools.count(low, -1), itertools.count(low + 1)
    return {bit: next(x for x in side if x not in codes) for bit, side in enumerate(sides)}


def _typed(schema: Schema, cells: np.ndarray, decimal: str = ".") -> np.ndarray:
    """For a sheet, in which the text 1 is not the number 1. A column that has 007 stays text."""
    how = Spelling(decimal)
    for column, own in enumerate(cells.T):
        texts = {cell for cell in own if isinstance(cell, str)}
        if column in schema.levels:
            typed = schema.typed_words(column)
        else:
            typed = {text: x for text in texts if (x := how.number(text)) is not None}
        own[:] = [typed.get(cell, cell) if cell in texts else cell for cell in own]
    return cells
