"""A measure of samples, beside the same measure of real rows that stand in for them."""

import dataclasses
import math

import numpy as np


@dataclasses.dataclass(frozen=True)
class Comparison:
    """One measure of sample quality.

    Attributes:
        value, error: For the samples, and its standard error.
        real, real_error: For as many held-out rows, which is what a perfect sampler would get.
        excess: How far `value` lies above `real`, in standard errors of their difference.
    """

    value: float
    error: float
    real: float
    real_error: float
    excess: float


def standardised(difference: float, error: float, count: int) -> float:
    """Of `count` rows. If all differ alike they show no spread, but one more might not have."""
    error = max(error, abs(difference) / count)
    return float(difference / error) if error > 0 else 0.0


def of_means(samples: np.ndarray, real: np.ndarray) -> Comparison:
    """From a number for each row. Row i of both may have something in common, such as inputs."""
    samples, real = np.asarray(samples, np.float64), np.asarray(real, np.float64)
    difference = samples - real
    excess = standardised(difference.mean(), _error(difference), len(difference))
    return Comparison(
        float(samples.mean()), _error(samples), float(real.mean()), _error(real), excess
    )


def _error(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))
