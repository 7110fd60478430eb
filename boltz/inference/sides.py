"""Whether reverse annealing bears out the forward estimate.

Reverse chains that start where the forward ones ended test only that the schedule is slow enough.
Chains from elsewhere test for a missed mode. Such a chain ends with about the weight that a forward
chain would have had in its mode. If that weight would have stood out among the forward ones, a mode
that matters may be too rare for them to have met. A lower weight marks a minor mode, and is no
objection.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from boltz.inference import annealing, importance
from boltz.inference.meter import Meter
from boltz.inference.probes import Probes
from boltz.inference.race import Attempt

NUM_CHAINS = 128
_OWN = 56  # of them start where forward chains ended
MOST_ERROR = 0.25
_MOST_GAP = 0.3
STRAY = 1 / 8  # of all the forward weight
_ROUNDING = 1e-3


class Reverse(NamedTuple):
    own: np.ndarray  # the log weights of the chains from the forward ends
    others: np.ndarray  # and of those from the probes
    probes: np.ndarray  # their indices


class Verdict(NamedTuple):
    reverse: float
    upper: float
    doubt: str  # empty if the sides agree
    missed: np.ndarray  # the probes that disagree, the worst first


def run(attempt: Attempt, probes: Probes, key: jax.Array, meter: Meter) -> Reverse:
    sources = np.unique(probes.sources)
    chosen = np.concatenate(
        [probes.telling((NUM_CHAINS - _OWN) // len(sources), x) for x in sources]
    )
    shares = importance.shares_of(attempt.run.log_weights)
    ends = attempt.run.states[importance.resampled(shares, _OWN, 0.5)]
    states = np.concatenate([ends, probes.states[chosen]])
    weights = annealing.reverse(attempt.path, key, states, attempt.places, tick=meter.spend)
    return Reverse(weights[:_OWN], weights[_OWN:], chosen)


def judge(attempt: Attempt, reverse: Reverse, probes: Probes) -> Verdict:
    forward, weights = attempt.result, attempt.run.log_weights
    back = importance.log_mean(-reverse.own[None])
    value, highest = -back.value, float(reverse.others.max())
    excess = reverse.others - (forward.value + math.log(STRAY * len(weights)))
    missed = reverse.probes[np.argsort(-excess, kind="stable")[: (excess > 0).sum()]]

    doubt, allowed = "", max(_MOST_GAP, 0 if back.collapsed else forward.error + back.error)
    if forward.collapsed:
        doubt = "a few chains carry all the weight"
    elif len(missed):
        doubt = (
            f"reverse chains from {' and '.join(np.unique(probes.sources[missed]))} end up to "
            f"{highest - forward.value:.1f} nats higher, so a mode may have been missed"
        )
    elif not _balanced(weights, reverse.own, forward) or abs(value - forward.value) > allowed:
        doubt = f"the two sides are {abs(value - forward.value):.2f} nats apart"
    elif forward.error > MOST_ERROR:
        doubt = "the weights are too uneven"
    if doubt:
        return Verdict(value, max(forward.upper, -back.lower, highest), doubt, missed)
    # A weight that only a reverse chain had could still turn up about once among the forward ones.
    unseen = (math.exp(highest - forward.value) / len(weights)) * (highest > weights.max())
    return Verdict(value, forward.upper + math.log1p(unseen), "", missed)


def _balanced(forward: np.ndarray, reverse: np.ndarray, result: importance.LogMean) -> bool:
    """Bennett's (1976) identity, E_forward[w / (w + Z)] = E_reverse[Z / (w + Z)].

    Its terms are bounded, so unlike the mean of 1 / w it does not hang on rare chains.
    """
    ahead, back = special.expit(forward - result.value), special.expit(result.value - reverse)
    variance = sum(x.var(ddof=1) / len(x) / max(x.mean(), 1e-9) ** 2 for x in (ahead, back))
    gap = abs(math.log(ahead.mean() / max(back.mean(), 1e-9)))
    return gap <= result.error + importance.Z_99 * math.sqrt(variance) + _ROUNDING
