"""What a set of importance weights says: their mean, its error, and draws by them.

Of n weights, as many as n_eff = (Σw)² / Σw² are effective, and to first order

    var(log mean w) = (n / n_eff − 1) / (n − 1).

Where mean w is unbiased, its logarithm is too low on average, by about half of that variance.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from boltz.core.independent import log_sum_exp

Z_99 = 2.576


class LogMean(NamedTuple):
    """The mean over groups of log mean w, with its 99% interval."""

    values: np.ndarray  # [groups]
    value: float
    lower: float
    upper: float
    effective_chains: float  # (Σw)² / Σw², averaged over the groups
    collapsed: bool

    @property
    def error(self) -> float:
        return (self.upper - self.lower) / 2


class Tally(NamedTuple):
    """All that `log_mean` needs of each group's weights: [groups]."""

    values: np.ndarray  # log mean w
    effective: np.ndarray  # (Σw)² / Σw²
    log_normal: np.ndarray  # what log mean w would be, were w log-normal

    @classmethod
    def of(cls, log_weights: np.ndarray) -> Self:
        log_totals = log_sum_exp(log_weights)
        effective = np.exp(2 * log_totals - log_sum_exp(2 * log_weights))
        with np.errstate(invalid="ignore", over="ignore"):  # it is used only after a collapse
            log_normal = log_weights.mean(-1) + log_weights.var(-1, ddof=1) / 2
        return cls(log_totals - math.log(log_weights.shape[1]), effective, log_normal)


def log_mean(log_weights: np.ndarray, shares: np.ndarray | None = None) -> LogMean:
    """Summarises independent runs of as many chains each: [groups, chains].

    `shares` weighs the groups in their mean, and sums to one: [groups].
    """
    num_groups, num_chains = log_weights.shape
    shares = np.full(num_groups, 1 / num_groups) if shares is None else shares
    return summarised(Tally.of(log_weights), num_chains, shares)


def summarised(tally: Tally, num_chains: int, shares: np.ndarray) -> LogMean:
    """`log_mean`, for groups that are too many for all their weights to be kept."""
    values, effective, log_normal = tally
    # By the delta method the log of a mean has this variance, and falls short by half of it.
    variance = np.maximum(num_chains / effective - 1, 0) / (num_chains - 1)
    # Student's t to first order, since few effective chains also make the variance uncertain.
    quantile = Z_99 * (1 + (Z_99**2 + 1) * (shares**2 @ (1 / effective)) / 4)
    error = quantile * math.sqrt(shares**2 @ variance)
    below, above = error, error + shares @ variance
    collapsed = bool(shares @ effective < max(4, num_chains / 16))
    if collapsed:
        # The weights that matter were hardly seen, so their spread says nothing. Markov's
        # inequality still holds below; above, take the mean of log-normal weights.
        below = max(below, math.log(200) * shares.max())
        above = max(above, shares @ (log_normal - values) + error)
    value = float(shares @ values)
    lower, upper = float(value - below), float(value + above)
    return LogMean(values, value, lower, upper, float(shares @ effective), collapsed)


def shares_of(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one over the last axis."""
    return np.exp(log_weights - log_sum_exp(log_weights)[..., None])


def resampled(shares: np.ndarray, count: int, offset: float) -> np.ndarray:
    """`count` indices, each as often as its share, by systematic resampling. `offset` is uniform
    on [0, 1)."""
    return np.searchsorted(shares.cumsum()[:-1], (np.arange(count) + offset) / count, "right")
