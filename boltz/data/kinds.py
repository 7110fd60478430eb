"""The type of unit that suits each column, judged by its values."""

import numpy as np

from boltz.core.errors import InputError
from boltz.data.dataset import Dataset

MAX_GUESSED_STATES = 32  # whole numbers that reach further are taken as measurements
_MAX_STATES = 4096


def two_valued(rows: np.ndarray) -> str:
    """Spins if -1 is commoner than 0, so that a stray value of either is the one reported."""
    return "spin" if (rows < 0).sum() > (rows == 0).sum() else "binary"


def categorical(data: Dataset, columns: slice | list[int]) -> str:
    """With as many states as the codes in those columns need, in any split."""
    largest = max(np.fmax.reduce(x.values[:, columns], None, initial=1) for x in data.tables)
    if largest >= _MAX_STATES:
        raise InputError(
            f"{data.name}: found {largest:g} in a column of categories or labels. Number them from "
            '0. If there really are so many, set model.units to "categorical:" and their number.'
        )
    return f"categorical:{int(largest) + 1}"


def guess(data: Dataset, column: int) -> str:
    values = np.unique(np.concatenate([table.values[:, column] for table in data.tables]))
    values = values[~np.isnan(values)]
    for kind, possible in (("binary", (0, 1)), ("spin", (-1, 1))):
        if np.isin(values, possible).all():
            return kind
    if np.isin(values, range(MAX_GUESSED_STATES)).all():
        return categorical(data, [column])
    return "gaussian"
