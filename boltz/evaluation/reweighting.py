"""Averages at a nearby temperature, from states at one (Ferrenberg and Swendsen 1988).

    E_{β + δ}[t] = E_β[t exp δG] / E_β[exp δG]

The likelihood of some samples is greatest where this equals their mean t, for t their goodness.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from boltz.evaluation.moments import Averages

_LEAST_EFFECTIVE = 0.6  # of the states, at a δ that is trusted


class Curve(NamedTuple):
    """The mean of t against δ."""

    goodness: np.ndarray  # [states]
    statistic: np.ndarray  # [states]: t
    time: float  # the states that are worth one

    def shares(self, delta: float) -> np.ndarray:
        return special.softmax(delta * (self.goodness - self.goodness.mean()))

    def size(self, delta: float) -> float:
        """How many independent states the weighted ones are worth, even for the mean of G."""
        loss = len(self.goodness) * np.square(self.shares(delta)).sum()
        return len(self.goodness) / (self.time * loss * (1 + np.log(loss)))

    def at(self, delta: float) -> tuple[float, float]:
        """The mean and the variance of t."""
        shares = self.shares(delta)
        mean = shares @ self.statistic
        return mean, shares @ np.square(self.statistic - mean)

    @property
    def slope(self) -> float:
        return float(np.cov(self.goodness, self.statistic)[0, 1])

    def root(self, mean: float, reach: float) -> float | None:
        """The δ that gives `mean`, if one within ±`reach` does, and the weights are even there."""
        if not self.at(-reach)[0] < mean < self.at(reach)[0]:
            return None
        delta = optimize.brentq(lambda x: self.at(x)[0] - mean, -reach, reach)
        effective = 1 / np.square(self.shares(delta)).sum()
        return delta if effective >= _LEAST_EFFECTIVE * len(self.goodness) else None

    def end(self, samples: Averages, root: float, limit: float, farthest: float) -> float | None:
        """The δ towards `farthest` at which the samples' mean is `limit` standard errors off."""
        noise = 1 / samples.size + 1 / self.size(root)

        def excess(delta: float) -> float:
            mean, variance = self.at(delta)
            error = np.sqrt(max(variance, float(samples.variance)) * noise)
            return abs(mean - samples.mean) - limit * error

        for delta in root + (farthest - root) * 0.5 ** np.arange(16, -1, -1):
            if excess(delta) > 0:
                return root if excess(root) >= 0 else optimize.brentq(excess, root, delta)
        return None
