"""Rows that count for more or less than one."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.core.weights import are_counts, checked
from boltz.data.arrays import compact
from boltz.data.dataset import MIN_ROWS_TO_SPLIT, SPLIT_SEED, SPLITS, Dataset, Table, held_out


def weighted(data: Dataset, weights: Any) -> Dataset:
    """`data` with `weights`: an array for the training rows, or a mapping with one for each split.

    Where validation rows were held out of one table, the array may cover that whole table.
    """
    given = dict(weights) if isinstance(weights, Mapping) else {"train": weights}
    for split in given.keys() - set(SPLITS):
        raise InputError(f"weights has the key {split!r}, but the splits are {', '.join(SPLITS)}.")
    rows, found = {split: getattr(data, split) for split in SPLITS}, {}
    whole = data.tables[0].values
    resplit = data.held_out and "train" in given and np.shape(given["train"]) != (len(data.train),)
    if resplit or (data.held_out and not len(data.valid) and "train" in given):
        resplit, rows["train"] = True, whole
    for split, values in given.items():
        name = f'weights["{split}"]' if isinstance(weights, Mapping) else "weights"
        found[split] = checked(values, len(rows[split]), name)
    if resplit:
        rows["train"] = rows["valid"] = whole[found["train"] > 0]
        found["train"], found["valid"] = _hold_out(found["train"][found["train"] > 0])
    for split, values in found.items():
        rows[split], found[split] = rows[split][values > 0], values[values > 0]
    found = {split: values for split, values in found.items() if len(values)}
    return dataclasses.replace(data, **rows, weights=found)


def split_off(data: Dataset, column: str | int) -> tuple[Dataset, dict[str, np.ndarray]]:
    """`data` without that column, and the weights that it held for each split of the source."""
    index, tables, weights = data.column(column, "weights"), [], {}
    if data.train.shape[1] == 1:
        raise InputError(f"{data.name} has only the column of weights. Give some data beside it.")
    for table in data.tables:
        weights[table.split] = _column_of(table, index)
        values = compact(np.delete(table.values, index, 1))
        tables.append(dataclasses.replace(table, values=values, dropped=index))
    rows: dict[str, Any] = {x: compact(np.delete(getattr(data, x), index, 1)) for x in SPLITS}
    return dataclasses.replace(data, **rows, tables=tuple(tables)), weights


def _column_of(table: Table, index: int) -> np.ndarray:
    column = table.values[:, index]
    return checked(column, len(column), table.source, lambda row: table.place(row, index))


def _hold_out(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight in training and in validation.

    Whole numbers count repeats, and a tenth of the repeats is held out. Holding out whole rows of
    a table of counts would hide common patterns from training.
    """
    if are_counts(weights) and weights.sum() >= MIN_ROWS_TO_SPLIT:
        held = (
            np.random.RandomState(SPLIT_SEED).binomial(weights.astype(np.int64), 0.1).astype(float)
        )
    else:
        held = weights * held_out(len(weights))
    return weights - held, held
