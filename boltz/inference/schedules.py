"""A temperature for each sweep."""

from typing import Any

import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.space import Space

_COLDEST = 1e9  # the β that stands for a temperature of zero


def is_schedule(temperature: Any) -> bool:
    return callable(temperature) or (np.iterable(temperature) and not isinstance(temperature, str))


def temperatures(schedule: Any, num_sweeps: int | None) -> np.ndarray:
    """From a list of them, or a function of the progress, which runs from 0 at the first sweep to 1
    at the last: float64 [sweeps]."""
    if num_sweeps is not None:
        num_sweeps = checks.whole("num_sweeps", num_sweeps, 0)
    if callable(schedule):
        if num_sweeps is None:
            raise InputError("temperature is a function of the progress, so give num_sweeps too.")
        progress = np.linspace(0, 1, num_sweeps) if num_sweeps != 1 else np.ones(1)
        schedule = [schedule(share) for share in progress.tolist()]
    found = checks.sequence("temperature", schedule).astype(np.float64)
    if found.ndim != 1 or num_sweeps not in (None, len(found)):
        wanted = "sweeps" if num_sweeps is None else num_sweeps
        raise InputError(
            f"temperature has the shape {list(found.shape)}, but a schedule has one number for "
            f"each sweep: [{wanted}]. Give that many, or a function of the progress from 0 to 1."
        )
    for sweep in np.flatnonzero(~(found >= 0))[:1]:
        raise InputError(
            f"temperature is {found[sweep]} at sweep {sweep} (counted from 0), but must be 0 or "
            "more."
        )
    return found


def betas(temperatures: np.ndarray, space: Space) -> np.ndarray:
    """1 / T: float32 [sweeps]."""
    if space.has_reals and np.isinf(temperatures).any():
        raise InputError(
            "temperature is infinite at some sweep, where Gaussian units have no distribution. "
            "Start from a finite one."
        )
    return (1 / np.maximum(temperatures, 1 / _COLDEST)).astype(np.float32)
