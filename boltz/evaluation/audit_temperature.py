"""The effective temperature: samples are likeliest at the β where E_β[G] is their mean goodness.

Reweighting reaches only a little way from the reference's own β. Farther off, Newton's method moves
a small reference until the root is in reach, and a full one is drawn there.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from boltz.evaluation.audit_reference import (
    Averages,
    Draws,
    Reference,
    autocorrelation_times,
    errors,
    limit,
)

_MOST_STAGES = 16
_PILOT = 1024  # draws
_REACH = 0.25  # of β, by reweighting
_STRIDE = 2  # the most by which a step multiplies or divides β
_COLDEST = 64  # times β: an interval that reaches this far is open
_ROUNDING = 1e-6  # of the goodness
_LEAST_EFFECTIVE = 0.6  # of the states, at a δ that is trusted
_LIMIT = limit()


@dataclasses.dataclass(frozen=True)
class Temperature:
    """The T for which the samples are likeliest under exp(G / T). It should be 1.

    Attributes:
        value: None if it is undefined: if the goodness is flat, every sample is a ground state, or
            the samples have no more goodness than uniform noise.
        lower: The lower end of a 99.9% interval, for the noise of the samples and the reference.
        upper: Its upper end, which may be infinite.
        reliable: Whether the reference near that temperature was shown to be at equilibrium.
        detail: The method, or why it is undefined.
        goodness: The samples' mean G, averaged over any hidden units that they lack.
        reference_goodness: That of the reference.
        error: Their difference, in standard errors.
    """

    value: float | None
    lower: float | None
    upper: float | None
    reliable: bool
    detail: str
    goodness: float
    reference_goodness: float
    error: float

    def __float__(self) -> float:
        return math.nan if self.value is None else self.value

    def __str__(self) -> str:
        if self.value is None:
            return f"undefined: {self.detail}"
        caution = "" if self.reliable else "; not reliable"
        return f"{self.value:.3f} (99.9%: {self.lower:.3f} to {self.upper:.3f}{caution})"

    @property
    def is_off(self) -> bool:
        """Whether `error` is too large for chance, at 0.001."""
        return abs(self.error) > _LIMIT

    def reason(self, *, lopsided: bool) -> str:
        """Modes differ in goodness, so a hot sampler stuck in the best one reads as cold."""
        side = "cold" if self.error > 0 else "hot"
        reason = f"The samples are too {side}. Their effective temperature is {self}."
        return reason + " Wrong shares of the modes can move it either way." * lopsided


class Curve:
    """The mean of the draws' statistic t against δ, by reweighting (Ferrenberg and Swendsen 1988).

        E_{β + δ}[t] = E_β[t exp δG] / E_β[exp δG]

    Attributes:
        time: How many of the draws are worth one.
    """

    def __init__(self, draws: Draws) -> None:
        self.draws, self.time = draws, 1.0
        if draws.method != "exact":
            self.time = autocorrelation_times(np.column_stack([draws.statistic, draws.goodness]))[0]

    def shares(self, delta: float) -> np.ndarray:
        return special.softmax(delta * (self.draws.goodness - self.draws.goodness.mean()))

    def loss(self, delta: float) -> float:
        """The number of draws over their effective sample size."""
        return len(self.draws.goodness) * np.square(self.shares(delta)).sum()

    def size(self, delta: float) -> float:
        """How many independent draws the weighted ones are worth, even for the mean of G."""
        loss = self.loss(delta)
        return len(self.draws.goodness) / (self.time * loss * (1 + np.log(loss)))

    def at(self, delta: float) -> tuple[float, float]:
        """The mean and the variance of t."""
        shares = self.shares(delta)
        mean = shares @ self.draws.statistic
        return mean, shares @ np.square(self.draws.statistic - mean)

    def root(self, mean: float) -> float | None:
        """The δ that gives `mean`, if one within reach does, and the weights are even there."""
        reach = _REACH * self.draws.beta
        if not self.at(-reach)[0] < mean < self.at(reach)[0]:
            return None
        delta = optimize.brentq(lambda x: self.at(x)[0] - mean, -reach, reach)
        return delta if self.loss(delta) * _LEAST_EFFECTIVE <= 1 else None

    def bound(self, samples: Averages, root: float, farthest: float) -> float | None:
        """The temperature, from δ = `root` to `farthest`, at which the samples would just fail."""
        noise = 1 / samples.size + 1 / self.size(root)

        def excess(delta: float) -> float:
            mean, variance = self.at(delta)
            error = np.sqrt(max(variance, float(samples.variance)) * noise)
            return abs(mean - samples.mean) - _LIMIT * error

        for delta in root + (farthest - root) * 0.5 ** np.arange(16, -1, -1):
            if excess(delta) > 0:
                end = root if excess(root) >= 0 else optimize.brentq(excess, root, delta)
                return 1 / (self.draws.beta + end)
        return None


class Reading(NamedTuple):
    temperature: Temperature
    curve: Curve | None = None  # of draws near that temperature
    delta: float = 0.0  # from their β to the samples'


def read(reference: Reference, first: Draws, own: np.ndarray, time: float, effort: int) -> Reading:
    """`first` is at β = 1, as is `own`, the samples' statistic. `time` of them are worth one."""
    rounding = _ROUNDING * max(1, np.abs(first.goodness).max())
    draws, curve, bracket = first, Curve(first), [0.0, math.inf]
    error = errors(Averages.of(own, time), Averages.of(first.statistic, curve.time), rounding)
    means = float(own.mean()), float(first.statistic.mean()), float(error)

    def undefined(cause: str) -> Reading:
        return Reading(Temperature(None, None, None, False, cause, *means))

    for stage in range(_MOST_STAGES):
        beta, target = draws.beta, Averages.of(own, time)
        if cause := _hopeless(reference, draws, own, rounding):
            return undefined(cause)
        delta = curve.root(float(target.mean))
        if delta is not None and len(draws.states) == len(first.states):
            lower = curve.bound(target, delta, _COLDEST * beta) or 0.0
            upper = curve.bound(target, delta, -beta) or math.inf
            detail = (
                f"maximum likelihood, by reweighting {len(draws.states):,} draws at {1 / beta:.3g}"
            )
            detail += ", whose chains may not have mixed" * (not draws.reliable)
            found = Temperature(1 / (beta + delta), lower, upper, draws.reliable, detail, *means)
            return Reading(found, curve, delta)
        if delta is not None:
            draws = reference.draw(beta + delta, len(first.states), effort // 2)
        else:
            gap = float(target.mean - draws.statistic.mean())
            if gap < 0 and (cause := _as_noise(reference, beta, target)):
                return undefined(cause)
            if stage and not draws.reliable:
                break
            bracket[gap < 0] = beta
            slope = np.cov(draws.goodness, draws.statistic)[0, 1]
            beta = np.clip(beta + gap / max(slope, 1e-30), beta / _STRIDE, beta * _STRIDE)
            if not bracket[0] < beta < bracket[1]:
                beta = sum(bracket) / 2
            draws = reference.draw(float(beta), min(_PILOT, len(first.states)), effort // 8)
        curve = Curve(draws)
        own = own if reference.whole else reference.statistic(reference.samples, draws.beta)
    side = "colder" if own.mean() > draws.statistic.mean() else "hotter"
    mixing = "" if draws.reliable else ", where the reference chains did not mix"
    return undefined(f"the search stopped at {1 / draws.beta:.3g}{mixing}; the samples look {side}")


def _hopeless(reference: Reference, draws: Draws, own: np.ndarray, rounding: float) -> str:
    """Why no β is likeliest, if that can be seen."""
    theirs = draws.statistic
    if np.ptp(own) <= rounding and own.min() >= theirs.max() - rounding:
        noise = reference.statistic(reference.noise(), draws.beta)
        if np.ptp(np.concatenate([own, theirs, noise])) <= rounding:
            return "the goodness is flat, so every temperature gives the same samples"
        return "every sample has the highest goodness that was seen, so colder always fits better"
    if not reference.whole and min(np.ptp(theirs), np.ptp(draws.goodness)) > rounding:
        correlation = np.corrcoef(theirs, draws.goodness)[0, 1] * np.sqrt(len(theirs))
        if correlation < _LIMIT:
            return "the visible units say too little about the goodness"
    return ""


def _as_noise(reference: Reference, beta: float, target: Averages) -> str:
    """Likewise, for samples that look hotter. Real units have no infinite temperature."""
    if reference.space.has_reals:
        return ""
    error = errors(target, Averages.of(reference.statistic(reference.noise(), beta), 1))
    if error < -_LIMIT:
        return (
            "the samples have less goodness than uniform noise, which no temperature gives. "
            "Check the sign: energy is minus goodness"
        )
    return "the samples' goodness cannot be told from uniform noise's" if error < _LIMIT else ""
