"""The β at which some samples are likeliest: that where E_β[G] equals their mean goodness.

Reweighting reaches only a little way from the reference's own β. Farther off, Newton's method moves
a small reference until the root is in reach, and a full one is drawn there.
"""

import math
from typing import NamedTuple

import numpy as np

from boltz.evaluation import autocorrelation, moments
from boltz.evaluation.auditing.reference import Draws, Reference
from boltz.evaluation.auditing.results import CHANCE, Temperature
from boltz.evaluation.moments import Averages
from boltz.evaluation.reweighting import Curve

_MOST_STAGES = 16
_PILOT = 1024  # draws
_REACH = 0.25  # of β, by reweighting
_STRIDE = 2  # the most by which a step multiplies or divides β
_COLDEST = 64  # times β: an interval that reaches this far is open
_ROUNDING = 1e-6  # of the goodness
_LIMIT = moments.limit(CHANCE)


class Reading(NamedTuple):
    temperature: Temperature
    draws: Draws | None = None  # near that temperature
    curve: Curve | None = None
    delta: float = 0.0  # from their β to the samples'


def read(
    reference: Reference,
    first: Draws,
    samples: np.ndarray,
    own: np.ndarray,
    time: float,
    effort: int,
) -> Reading:
    """`first` is at β = 1, as is `own`, the samples' statistic. `time` of them are worth one."""
    rounding = _ROUNDING * max(1, np.abs(first.goodness).max())
    draws, curve, bracket = first, _curve(first), [0.0, math.inf]
    error = moments.errors(
        Averages.of(own, time), Averages.of(first.statistic, curve.time), rounding
    )
    means = float(own.mean()), float(first.statistic.mean()), float(error)

    def undefined(cause: str) -> Reading:
        return Reading(Temperature(None, None, None, False, cause, *means))

    for stage in range(_MOST_STAGES):
        beta, target = draws.beta, Averages.of(own, time)
        if cause := _hopeless(reference, draws, own, rounding):
            return undefined(cause)
        delta = curve.root(float(target.mean), _REACH * beta)
        if delta is not None and len(draws.states) == len(first.states):
            return Reading(_interval(draws, curve, target, delta, means), draws, curve, delta)
        if delta is not None:
            draws = reference.draw(beta + delta, len(first.states), effort // 2)
        else:
            gap = float(target.mean - draws.statistic.mean())
            if gap < 0 and (cause := _as_noise(reference, beta, target)):
                return undefined(cause)
            if stage and not draws.reliable:
                break
            bracket[gap < 0] = beta
            beta = np.clip(beta + gap / max(curve.slope, 1e-30), beta / _STRIDE, beta * _STRIDE)
            if not bracket[0] < beta < bracket[1]:
                beta = sum(bracket) / 2
            draws = reference.draw(float(beta), min(_PILOT, len(first.states)), effort // 8)
        curve = _curve(draws)
        own = own if reference.whole else reference.statistic(samples, draws.beta)
    side = "colder" if own.mean() > draws.statistic.mean() else "hotter"
    mixing = "" if draws.reliable else ", where the reference chains did not mix"
    return undefined(f"the search stopped at {1 / draws.beta:.3g}{mixing}; the samples look {side}")


def _curve(draws: Draws) -> Curve:
    time = 1.0
    if draws.method != "exact":
        time = autocorrelation.times(np.column_stack([draws.statistic, draws.goodness]))[0]
    return Curve(draws.goodness, draws.statistic, float(time))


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
    error = moments.errors(target, Averages.of(reference.statistic(reference.noise(), beta), 1))
    if error < -_LIMIT:
        return (
            "the samples have less goodness than uniform noise, which no temperature gives. "
            "Check the sign: energy is minus goodness"
        )
    return "the samples' goodness cannot be told from uniform noise's" if error < _LIMIT else ""


def _interval(
    draws: Draws, curve: Curve, target: Averages, delta: float, means: tuple[float, float, float]
) -> Temperature:
    beta = draws.beta
    cold, hot = (curve.end(target, delta, _LIMIT, x) for x in (_COLDEST * beta, -beta))
    lower = 0.0 if cold is None else 1 / (beta + cold)
    upper = math.inf if hot is None else 1 / (beta + hot)
    detail = f"maximum likelihood, by reweighting {len(draws.states):,} draws at {1 / beta:.3g}"
    if not draws.reliable:
        detail += ", whose chains may not have mixed"
    return Temperature(1 / (beta + delta), lower, upper, draws.reliable, detail, *means)
