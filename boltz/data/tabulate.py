"""From a source's cells to a table of numbers: through a schema, which a first table is given."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np

from boltz.core.errors import InputError, some
from boltz.data import layout, limits, spelling, stored
from boltz.data.cells import Cells, whole_columns
from boltz.data.columns import columns_at
from boltz.data.encoding import Numbers, coded, encoded
from boltz.data.matching import Choice
from boltz.data.options import Options
from boltz.data.schema import Schema
from boltz.data.spelling import UNKNOWN, text_of
from boltz.data.table import MetadataColumn, Table

_AMOUNTS = ("weights", "counts")
_BY_NAME = ("label", "group", "id", "weights", "counts")  # options that may name a metadata column

_log = logging.getLogger("boltz")


def tabulated(cells: Cells, options: Options, own: Schema | None = None) -> Table:
    """`own` has what the format says of the source's columns, such as an alphabet."""
    choice = Choice(cells, options)
    schema = _first(cells, choice, own) if options.like is None else _later(cells, choice, own)
    if options.binarize is not None:
        schema = replace(schema, threshold=options.binarize)
        if not schema.thresholded().any():
            raise InputError(
                f"{cells.source} has no column of numbers for --binarize. Leave it out."
            )
    values, levels = encoded(cells, choice, schema)
    if schema.threshold is not None:
        _log.info(
            "%s: values above %g are read as 1, the rest as 0.", cells.source, schema.threshold
        )
    columns = whole_columns([cells.values], sorted(choice.roles))
    table = Table(
        values,
        cells.source,
        replace(schema, levels=levels),
        cells.lines,
        metadata=tuple(_metadata(cells, choice, *column) for column in columns),
        header=cells.names,
        positions=tuple(choice.positions),
        dialect=cells.dialect,
        verbatim=cells if options.verbatim else None,
        numbered=cells.numbered,
    )
    if cells.lines is not None and not cells.coded:
        layout.check_foot(cells, table)
    return table


def _first(cells: Cells, choice: Choice, own: Schema | None) -> Schema:
    """All but the units, for which the validation rows are needed too."""
    positions = [position for position in choice.positions if position is not None]
    own = own or Schema(cells.width)

    def by_column(found: Any) -> dict[int, Any]:
        return {column: found[x] for column, x in enumerate(positions) if x in found}

    label, categorical = choice.given("label"), {*choice.given("categorical"), *cells.categories}
    declared, levels = {}, {}
    for position, words in {**cells.categories, **choice.listed_for("levels")}.items():
        how = choice.spellings[position]
        kept = (x for x in words if x and (how.number(x) == how.number(x) or x.lower() in UNKNOWN))
        if words := tuple(x for x in dict.fromkeys(kept) if x not in how.missing):
            declared[position] = words
            plain = all(spelling.is_numeral(x) and not spelling.is_padded(x) for x in words)
            if position in (*categorical, *label) or not plain:
                levels[position] = words
    doubtful = {*np.flatnonzero(cells.textual).tolist(), *categorical, *label} - declared.keys()
    for column in columns_at(cells, [x for x in positions if x in doubtful], choice.spellings):
        at = column.position
        if found := column.levels(categorical=at in categorical, label=at in label):
            levels[at] = found
    if titles := [cells.title(position) for position in positions if position in levels]:
        _log.info("%s: reading %s as words or categories.", cells.source, some(titles))
    bounds = {x: _bounds(items) for x, items in choice.listed_for("bounds").items()}
    for position in bounds.keys() & {*levels, *declared}:
        raise InputError(f"--bounds names column {cells.title(position)}, which has levels.")
    ids = (x for x, role in sorted(choice.roles.items()) if role == "id")
    chosen = label[0] if label else own.label
    return replace(
        own,
        width=len(positions),
        names=cells.names and tuple(cells.names[position] for position in positions),
        levels=by_column(levels),
        shape=own.shape if positions[: own.width] == [*range(own.width)] else None,
        picked=None if positions == [*range(cells.width)] else (cells.width, *positions),
        label=positions.index(chosen) if chosen in positions else None,
        missing=choice.missing.get(None, ()),
        missing_in=by_column(choice.missing),
        declared=by_column(declared),
        bounds=by_column(bounds),
        types=by_column(cells.types),
        names_type=cells.names_type,
        weighing=next(((x, cells.name(at)) for at, x in choice.roles.items() if x in _AMOUNTS), ()),
        decimal="," if cells.dialect.decimal == "," else None,
        ids=None if cells.coded else tuple(map(cells.name, ids)),
    )


def _bounds(items: tuple[str, ...]) -> tuple[float | None, ...]:
    try:
        ends = items[0].split("..") if len(items) == 1 else items
        low, high = (float(x or y) for x, y in zip(ends, ("-inf", "inf"), strict=True))
    except ValueError:
        low = high = math.nan
    if not low < high:
        raise InputError(f"--bounds holds {'+'.join(items)}. Give a range, as in 0..100 or 18..")
    return tuple(None if math.isinf(end) else end for end in (low, high))


def _later(cells: Cells, choice: Choice, own: Schema | None) -> Schema:
    """The schema that was given, with what this source adds to it."""
    like, options = choice.options.like, choice.options
    for flag, kept in (("levels", like.declared), ("bounds", like.bounds)):
        if getattr(options, flag) and not kept:  # to repeat the flags of training does no harm
            raise InputError(f"--{flag} is for training, and the model's are fixed. Leave it out.")
    if own and like.shape and own.shape and like.shape == own.shape[::-1] != own.shape:
        raise InputError(
            f"{cells.source}: found images {own.shape[0]} high and {own.shape[1]} wide, but those "
            f"for training are {like.shape[0]} high and {like.shape[1]} wide. Turn them."
        )
    if own and own.width == like.width:
        like = replace(
            like, **{name: x for name, x in vars(own).items() if vars(like)[name] is None}
        )
    if like.names is None and cells.names:
        names = ("label" if x is None else cells.names[x] for x in choice.positions)
        like = replace(like, names=tuple(names))
    missing = tuple(dict.fromkeys([*like.missing, *choice.missing.get(None, ())]))
    added = {
        i: choice.missing[x]
        for i, x in enumerate(choice.positions)
        if x is not None and x in choice.missing
    }
    return replace(like, missing=missing, missing_in={**added, **like.missing_in})


def _metadata(cells: Cells, choice: Choice, position: int, entries: np.ndarray) -> MetadataColumn:
    role, found = choice.roles[position], entries.copy()
    if role in _AMOUNTS:
        found = coded(cells, position, entries, Numbers(choice.spellings[position]))
    elif cells.textual[position] or not (cells.coded or cells.types):
        texts = [*map(text_of, cells.cells(position, entries))]
        found = np.array(texts, np.dtypes.StringDType())
    name = (cells.names and cells.names[position]) or (role if role != "other" else str(position))
    return MetadataColumn(name, found, role, position)


def arranged(table: Table, options: Options) -> Table:
    """`tabulated`, for a table that was stored as numbers, perhaps with columns beside it."""
    limits.check_shape(table.source, *table.values.shape)
    if not len(table.values):
        return table
    beside, like, label = {x.name: x for x in table.metadata}, options.like, None
    for role in _BY_NAME:  # an option that names one of those gives it that role, and is spent
        if isinstance(name := getattr(options, role), str) and name in beside:
            beside[name] = replace(beside[name], role=role)
            label = beside.pop(name) if role == "label" else label
            options = replace(options, **dict[str, Any]({role: None}))
    width = table.values.shape[1]
    if not label and like and like.label == like.width - 1 == width and table.having("label"):
        label = beside.pop(table.having("label")[0].name)
    if label and like:
        levels = {column: x for column, x in like.levels.items() if column != like.width - 1}
        options = replace(
            options, like=replace(like, width=like.width - 1, label=None, levels=levels)
        )
    cells = Cells(table.source, table.values, np.zeros(width, bool), lines=table.lines, coded=True)
    found = tabulated(cells, options, table.schema)
    found = replace(found, metadata=(*beside.values(), *found.metadata))
    return _labelled(found, label, width, like, options.grows) if label else found


def _labelled(table: Table, label: MetadataColumn, position: int, like: Any, grows: bool) -> Table:
    """With a column from beside it as the last that is modelled."""
    width, words = table.schema.width, like and like.levels.get(table.schema.width)
    distinct, entries = np.unique(label.cells, return_inverse=True)
    cells = Cells(
        table.source, entries[:, None], np.ones(1, bool), distinct.tolist(), (label.name,)
    )
    single = like and Schema(1, levels={0: words} if words else {})
    found = tabulated(
        cells, Options(like=single, grows=grows, later=True, columns=0, categorical=0)
    )
    levels, words = dict(table.schema.levels), found.schema.levels.get(0)
    if words and words != tuple(map(str, range(len(words)))):
        levels[width] = words
    spans = stored.spans(table.values)
    return replace(
        table,
        values=stored.gather(np.hstack([table.values[x], found.values[x]]) for x in spans),
        schema=replace(table.schema, width=width + 1, label=width, levels=levels),
        positions=(*(table.positions or ()), position),
    )
