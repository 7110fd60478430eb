"""Rows that count for more or less than one."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.core.weights import checked, either, shares_of
from boltz.data import splits, stored
from boltz.data.clusters import neighbours
from boltz.data.dataset import Dataset
from boltz.data.options import IDENTITY, Options
from boltz.data.splits import SPLITS
from boltz.data.table import Table

_log = logging.getLogger("boltz")


def weighted(data: Dataset, weights: Any = None, counts: Any = None) -> Dataset:
    """`data` with `weights` or `counts`: an array for the training rows, or a mapping by split.

    Where validation rows were held out of one table, the array may cover that whole table. Weights
    are stored so that they sum to the number of rows, and counts as they are.
    """
    amounts, counted = either(weights, counts)
    if amounts is None:
        return data
    word = "counts" if counted else "weights"
    if data.weights and data.reweight is None and (counted or data.counted):
        raise InputError(
            f"{word} is given, but {data.name} was read with "
            f"{'counts' if data.counted else 'weights'} already. Give one or the other."
        )
    given = dict(amounts) if isinstance(amounts, Mapping) else {"train": amounts}
    for split in given.keys() - set(SPLITS):
        raise InputError(f"{word} has the key {split!r}, but the splits are {', '.join(SPLITS)}.")
    rows, found = {split: getattr(data, split) for split in SPLITS}, {}
    clusters, listed, stamp = data.clusters, False, None
    for split, values in given.items():
        resplit = split == "train" and data.held is not None
        if resplit and len(data.valid) and np.shape(values) == (len(data.train),):
            resplit = False
        if resplit:
            rows["train"], clusters = data.tables[0].values, data.tables[0].clusters
        name = f'{word}["{split}"]' if isinstance(amounts, Mapping) else word
        values = checked(values, len(rows[split]), name, counted=counted)
        kept = values > 0
        rows[split], values = stored.take(rows[split], kept), values[kept]
        found[split] = values if counted else _relative(values)
        histogram = split == "train" and not counted and is_histogram(rows[split])
        listed |= histogram and values.min() < values.max()
        if split == "valid":
            stamp = values if _may_count(values) else _relative(values)
        if split == "train" and not counted and _may_count(values, histogram):
            _log.warning(
                "The weights only say how the rows compare. If they are numbers of repeats, give "
                "them as --counts (counts= in Python), so that every repeat is an observation."
            )
        if resplit:
            rows["valid"], held = rows["train"], _held_out(found["train"], counted, histogram)
            if data.held is not None and data.split != "random":
                held = found["train"] * data.held[kept]
            found["train"], found["valid"], stamp = found["train"] - held, held, None
        if split == "train" and clusters is not None:
            clusters = clusters[kept][found["train"] > 0]
    rows |= {split: stored.take(rows[split], values > 0) for split, values in found.items()}
    return dataclasses.replace(
        data,
        **rows,
        weights={split: values[values > 0] for split, values in found.items() if values.any()},
        counted=counted,
        enumerated=data.enumerated or bool(listed),
        stamp=stamp,
        clusters=clusters,
        reweight=None,
    )


def reweighted(data: Dataset, options: Options) -> Dataset:
    """`data`, with each split weighted within itself if `options.reweight` asks for that.

    A crowd of similar sequences then counts as about one (Morcos et al. 2011). The weights of a
    split sum to its effective number of rows, which training takes as they are.
    """
    identity = options.reweight
    if identity == "auto":
        identity = IDENTITY if data.schema.alphabet and not options.weighing else None
    if identity is None:
        return data
    if options.weighing:
        raise InputError(
            f"Both --{options.weighing} and --reweight set the rows' weights. Give one of them."
        )
    filled = {name: rows for name in SPLITS if len(rows := getattr(data, name))}
    weights = {name: 1 / neighbours(rows, identity) for name, rows in filled.items()}
    _log.info(
        "%s: reweighted at %g%% identity, the %d training rows count as %.1f.",
        *(data.name, 100 * identity, len(data.train), weights["train"].sum()),
    )
    return dataclasses.replace(data, weights=weights, reweight=identity)


def of_table(table: Table) -> np.ndarray:
    """The weights or the counts that were read with a table."""
    (column,) = table.having("weights") or table.having("counts")

    def place(row: int) -> str:
        position = column.position
        return f"{table.source}, row {row}" if position is None else table.cell(row, position)

    counted = column.role == "counts"
    return checked(column.cells, len(column.cells), table.source, place, counted=counted)


def _relative(weights: np.ndarray) -> np.ndarray:
    return len(weights) * shares_of(weights)


def _may_count(weights: np.ndarray, histogram: bool = False) -> bool:
    """Whether they look like counts. Nothing that is learned depends on it."""
    whole = np.array_equal(weights, np.round(weights)) and 1 < weights.max() < 2**53
    return bool(whole and (histogram or weights.min() == 1))


def is_histogram(rows: np.ndarray) -> bool:
    """Whether the rows are distinct, and are at least half of all that their values allow."""
    seen = [np.empty(0, rows.dtype)] * rows.shape[1]
    for chunk in stored.chunks(rows):
        seen = [np.union1d(values, column) for values, column in zip(seen, chunk.T, strict=True)]
        if (possible := math.prod(map(len, seen))) > 2 * len(rows):
            return False
    met, count = np.zeros(possible, bool), 0
    for chunk in stored.chunks(rows):
        whole, numbers = chunk[~np.isnan(chunk).any(1)], 0  # a row with a gap equals no other
        for values, column in zip(seen, whole.T, strict=True):
            numbers = numbers * len(values) + np.searchsorted(values, column)
        met[numbers], count = True, count + len(whole)
    return bool(met.sum() == count)


def _held_out(weights: np.ndarray, counted: bool, histogram: bool) -> np.ndarray:
    """Each row's weight in validation.

    Repeats are observations, so a tenth of them is held out. A weighted row is one observation, and
    stays whole. A histogram keeps every row, or training would take its pattern never to occur.
    """
    if counted and weights.sum() >= splits.MIN_ROWS_TO_SPLIT:
        return (
            np.random.RandomState(splits.SPLIT_SEED).binomial(weights.astype(np.int64), 0.1) * 1.0
        )
    return weights * (splits.at_random(len(weights)) & (not histogram))
