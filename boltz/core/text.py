"""Strings of any lengths, as rows of one width.

A row holds a string's characters, and then `END` to its last column. So each string has one state,
and the states in which a character follows an end are barred. A row with no end is a window: a
piece of a longer string, which goes on in the next row. The probability of such a string is the
product of its rows', and those of all strings still sum to one.

The functions take the arrays of JAX or NumPy.
"""

from typing import Any

import numpy as np

from boltz.core.columns import Columns
from boltz.core.space import backend
from boltz.core.units import END

# What a barred state loses, in nats. A chain takes an infinite loss for a flaw of the goodness, and
# beside a larger one the base of annealing would be far from its first step.
BAR = 64.0


def _ends(columns: Columns, units: Any) -> Any:
    """[..., units] -> [..., columns]."""
    return units[..., END : columns.space.num_visible : columns.widths[0]]


def log_allowed(columns: Columns, units: Any) -> Any:
    """−BAR for each character that follows an end: [..., units] -> [...]."""
    ends = _ends(columns, units)
    return -BAR * (ends[..., :-1] * (1 - ends[..., 1:])).sum(-1)


def ending_fields(columns: Columns, units: Any) -> Any:
    """What makes a directed model follow an end with another: [..., units] -> [..., units]."""
    if not columns.text:
        return 0.0
    xp, width = backend(units), int(columns.widths[0])
    earlier = xp.concatenate([xp.zeros_like(units[..., :width]), units[..., :-width]], -1)
    return BAR * earlier * (np.arange(units.shape[-1]) % width == END)


def with_blanks(columns: Columns, units: Any) -> Any:
    """`units`, in which an unknown entry within a string is a character, and so is no end."""
    xp, ends = backend(units), _ends(columns, units)
    known = xp.cumsum(~xp.isnan(ends), -1)
    within = (known < known[..., -1:]) & (xp.cumsum(ends == 1, -1) == 0)
    unit = np.arange(units.shape[-1])
    is_end = (unit % columns.widths[0] == END) & (unit < columns.space.num_visible)
    return xp.where(is_end & within[..., np.where(is_end, columns.owner[unit], 0)], 0, units)


def lengths(rows: np.ndarray) -> np.ndarray:
    """How many characters each row has, with its end if it has one."""
    return np.minimum(((np.asarray(rows) == END).cumsum(1) == 0).sum(1) + 1, rows.shape[1])


def reversed_strings(units: Any) -> Any:
    """[batch, columns, states], with the characters before the first end in the opposite order."""
    xp, column = backend(units), np.arange(units.shape[1])
    length = (xp.cumsum(units[..., END] > 0.5, 1) == 0).sum(1, keepdims=True)
    source = xp.where(column < length, length - 1 - column, column)
    return xp.take_along_axis(units, source[..., None], 1)
