"""Which rows of a table are held out for validation."""

import logging

import numpy as np

from boltz.core.errors import InputError
from boltz.data.clusters import clusters
from boltz.data.options import IDENTITY, Options
from boltz.data.spelling import Spelling
from boltz.data.table import Table

SPLITS = ("train", "valid", "test")
SPELLINGS = {split: split for split in SPLITS} | {"val": "valid", "validation": "valid"}
# For subfolders and a file's variables. Among files and attributes, "training" as often names a log
# or a flag.
LONG_SPELLINGS = SPELLINGS | {"training": "train", "testing": "test"}
SPLIT_SEED = 1985
MIN_ROWS_TO_SPLIT = 50
_MAX_HELD_OUT = 10_000

_log = logging.getLogger("boltz")


def shuffled(count: int) -> np.ndarray:
    """One fixed order of range(count). NumPy freezes the stream of RandomState and no other."""
    return np.random.RandomState(SPLIT_SEED).permutation(count)


def _wanted(count: int) -> int:
    return 0 if count < MIN_ROWS_TO_SPLIT else min(count // 10, _MAX_HELD_OUT)


def at_random(count: int) -> np.ndarray:
    return shuffled(count) < _wanted(count)


def method_for(table: Table, options: Options) -> str:
    return options.split or ("cluster" if table.schema.alphabet else "random")


def relatives(table: Table, options: Options) -> np.ndarray | None:
    """A number for each row's group or cluster, if the split keeps those whole."""
    kind, _, detail = method_for(table, options).partition(":")
    if kind == "cluster":
        return clusters(np.asarray(table.values), float(detail or IDENTITY))
    return (
        _groups(table, detail, Spelling(missing=table.schema.missing)) if kind == "group" else None
    )


def held_out(table: Table, options: Options) -> np.ndarray:
    """A mask of the rows to validate on. The table has its `relatives` as its clusters."""
    kind, count = method_for(table, options).partition(":")[0], len(table.values)
    if kind == "none" or not _wanted(count):
        return np.zeros(count, bool)
    if kind == "random":
        return at_random(count)
    if table.clusters is None:  # contiguous
        return np.arange(count) >= count - _wanted(count)
    held = _whole_groups(table.clusters, _wanted(count))
    if held.all():
        if options.split is not None:
            raise InputError(
                f"{table.source}: every row is of one {kind}, so none can be held out. Choose "
                "another --split, such as cluster:0.95, random or none."
            )
        _log.warning(
            "%s: the sequences form one cluster, so none is held out. See --split.", table.source
        )
        return ~held
    _log.info("%s: holding out %d of %d rows, in whole %ss.", table.source, held.sum(), count, kind)
    return held


def _groups(table: Table, name: str, spelling: Spelling) -> np.ndarray:
    """A number for each row's group. 7 and 7.0 are one group, or it could fall on both sides."""
    named = [x for x in table.metadata if name in (x.name, str(x.position))]  # as an ID may be
    if not (columns := table.having("group") or named):
        raise InputError(f"--split names the column {name!r}, as another flag does. Give its name.")
    column, codes = columns[0], dict[float | str, int]()
    distinct, inverse = np.unique(column.cells, return_inverse=True)
    groups = np.zeros(len(distinct), int)
    for index, cell in enumerate(distinct.tolist()):
        if (number := spelling.number(cell)) != number:
            row = int(np.argmax(inverse == index))
            place = table.source if column.position is None else table.cell(row, column.position)
            raise InputError(f"{place}: the row has no group. Give it one.")
        key = cell if number is None or abs(number) >= 2**53 else number
        groups[index] = codes.setdefault(key, len(codes))
    return groups[inverse]


def _whole_groups(labels: np.ndarray, wanted: int) -> np.ndarray:
    """Groups in a fixed random order, passing over any that would overshoot by half."""
    _, first, group, sizes = np.unique(labels, True, True, True)
    # Numbered as they first appear, so that how a group is spelled makes no difference.
    order = np.argsort(first)[shuffled(len(sizes))]
    taken, total = np.zeros(len(sizes), bool), 0
    for index in order:
        if total >= wanted:
            break
        if total + sizes[index] <= 1.5 * wanted:
            taken[index], total = True, total + sizes[index]
    taken[order[sizes[order].argmin()]] |= not total
    return taken[group]
