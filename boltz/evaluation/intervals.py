"""Error bars on any function of a model, from its bootstrap replicas."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate


@dataclasses.dataclass(frozen=True, eq=False)
class Interval:
    """A statistic with its error from the data. Each number is a float or a float64 array.

    Attributes:
        value: The statistic of the model that was fitted to all the training rows.
        lower: The lower bound, for each entry by itself.
        upper: The upper bound.
        error: The standard error: the standard deviation among the replicas.
        level: The share of such intervals that should hold the truth.
        method: In words, such as "bootstrap, 20 replicas by row".
    """

    value: Any
    lower: Any
    upper: Any
    error: Any
    level: float
    method: str

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        level = f"{100 * self.level:g}%"
        if np.ndim(self.value):
            return f"{list(np.shape(self.value))} values ({level} intervals; {self.method})"
        return f"{self.value:.4g} ({level}: {self.lower:.4g} to {self.upper:.4g}; {self.method})"


def interval(model: Any, statistic: Callable[[Any], Any], *, level: float = 0.9) -> Interval:
    """A bootstrap interval (Efron 1979) for any function of a model, from its B replicas.

        value ± t · s

    Here s is the standard deviation of `statistic` among the replicas, and t is Student's quantile
    for B − 1 degrees of freedom; percentiles would need hundreds of replicas. The interval tells
    how the result would vary with other data of the same kind, and with another seed.

    A model that cross-validation or an early stop held back leans towards its start, and its
    replicas are fitted without that. The interval then reaches t · s beyond both the value and
    their mean, and its `method` ends in "widened for shrinkage". It is lopsided, and holds the
    truth more often than its level says.

    - It covers no bias that the replicas share, such as the pull of a penalty that you chose, or a
      model of the wrong family. A norm is biased upwards where the truth is zero.
    - It is for each entry by itself. Of a thousand absent couplings, about a hundred exclude zero
      at 90%.
    - The data must determine the statistic. Compare Potts couplings in the zero-sum gauge, and with
      hidden units, use what the model says of the visible ones.

    Args:
        model: One with `replicas`, such as `fit(..., bootstrap=20)` gives.
        statistic: Takes a model, and returns a number, an `Estimate` or an array of any shape. It
            is called for one replica at a time, and its results are never stacked.
        level: Between 0 and 1.

    Returns:
        The statistic of the model itself, with its bounds and standard error.
    """
    replicas = getattr(model, "replicas", None)
    if replicas is None:
        raise InputError(
            f"This {type(model).__name__} has no bootstrap replicas, so it gives no intervals. Use "
            "the model of a run with --config.train.bootstrap=20, or of fit(..., bootstrap=20)."
        )
    if not callable(statistic):
        raise InputError(f"statistic is {statistic!r}, but must be a function of a model.")
    level, value = checked_level(level), _evaluated(statistic, model)
    mean, squares = np.zeros_like(value), np.zeros_like(value)
    for index, replica in enumerate(replicas):  # Welford's sums
        found = _evaluated(statistic, replica)
        if found.shape != value.shape:
            raise InputError(
                f"statistic gave the shape {list(value.shape)} for the model, but "
                f"{list(found.shape)} for replica {index}. It must give one shape for all."
            )
        with np.errstate(invalid="ignore"):  # an infinite entry has no spread
            step = found - mean
            mean += step / (index + 1)
            squares += step * (found - mean)
    error = np.sqrt(squares / (len(replicas) - 1))
    reach = special.stdtrit(len(replicas) - 1, (1 + level) / 2) * error
    resampled = getattr(replicas, "resampled", None)
    method = f"bootstrap, {len(replicas)} replicas" + (f" by {resampled}" if resampled else "")
    if resampled == "none":
        method = f"{len(replicas)} replicas that differ by their seeds alone, and not by their data"
    low, high = value, value
    if getattr(replicas, "settled", False):
        low, high = np.fmin(value, mean), np.fmax(value, mean)
        method += ", widened for shrinkage"
    numbers = {"value": value, "lower": low - reach, "upper": high + reach, "error": error}
    return Interval(
        **{name: x if x.ndim else float(x) for name, x in numbers.items()},
        level=level,
        method=method,
    )


def checked_level(level: Any) -> float:
    if (level := checks.positive("level", level)) >= 1:
        raise InputError(f"level is {level:g}, but must lie between 0 and 1, such as 0.9.")
    return level


def _evaluated(statistic: Callable[[Any], Any], model: Any) -> np.ndarray:
    found = statistic(model)
    found = found.value if isinstance(found, Estimate) else found
    return checks.numeric("The result of statistic", found).astype(np.float64)
