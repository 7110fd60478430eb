"""Exact samples and log Z of a product of directed experts, from draws of their mixture.

With m(x) the arithmetic mean of the experts' probabilities and exp G(x) their geometric mean,

    w(x) = exp G(x) / m(x) ≤ 1,    Z = E_m[w].

So a draw of m that is kept with the chance w is an exact sample. And since no weight is large, no
mode can hide: Hoeffding's (1963) inequality bounds Z from both sides, whatever the experts are.
A share Z of the draws are kept, so where the experts disagree by many nats, chains do better.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from scipy import optimize, special

from boltz.core.errors import Overflow
from boltz.core.estimate import Estimate
from boltz.core.structures import Structure
from boltz.inference import effort as efforts
from boltz.inference.adaptive import MOST_ERROR
from boltz.inference.chains import generator
from boltz.inference.directed import rows_at_a_time
from boltz.inference.effort import Meter
from boltz.kernels.ancestral import draw

_EXPONENT = math.log(200)  # leaves half a percent on either side
_FINEST, _LITTLE = 0.005, 0.05  # an error that is sought, while at most that share is spent
_PILOT = 0.1  # of the effort, after which it gives up if all of it would not do
_LEAST_EFFECTIVE = 16
_UNIT_TIME = 20  # nanoseconds that a pass takes for each unit, beside its products
_LEAST_RATE = 1 / 200  # of acceptance. A chain costs about that many draws


def serves(structure: Structure) -> bool:
    return structure.bounded and not structure.normalised


def log_partition(model: Any, key: jax.Array, meter: Meter, tolerance: float) -> Estimate:
    """Draws until the error is within `tolerance`. It is `reliable` unless that stayed large."""
    count, logs = 0, np.full(2, -np.inf)  # of Σw and Σw²
    for _, log_weights in _rounds(model, key, meter):
        count += len(log_weights)
        logs = np.logaddexp(logs, special.logsumexp([log_weights, 2 * log_weights], 1))
        value, spent = float(logs[0]) - math.log(count), meter.spent / max(meter.effort, 1)
        lower, upper = _bounds(value, count)
        meter.say(f"{value:.2f} ± {(error := (upper - lower) / 2):.2f}")
        effective = math.exp(2 * logs[0] - logs[1])
        hopeless = spent > _PILOT and effective < _LEAST_EFFECTIVE * spent
        if spent >= 1 or hopeless or error <= (_FINEST if spent < _LITTLE else tolerance):
            break
    value, lower, upper = (x + model.coding().log_volume() for x in (value, lower, upper))
    detail = f"log Z from {count:,} draws of the experts ({effective:.0f} effective)"
    collapsed = effective < _LEAST_EFFECTIVE
    return Estimate(value, lower, upper, "importance", error <= MOST_ERROR, collapsed, detail)


def _bounds(log_mean: float, count: int) -> tuple[float, float]:
    """The logs of the means Z for which count · KL(mean ‖ Z) is the exponent, between coins."""
    log_mean = min(log_mean, -1e-9)
    mean, rest = math.exp(log_mean), -math.expm1(log_mean)

    def excess(log_z: float) -> float:
        divergence = mean * (log_mean - log_z) + rest * math.log(rest / -math.expm1(log_z))
        return count * divergence - _EXPONENT

    ends = log_mean - 100, -1e-12
    lower, upper = (optimize.brentq(excess, x, log_mean) if excess(x) > 0 else x for x in ends)
    return lower - 1e-4, upper + 1e-4  # for the rounding of float32 terms


def samples(model: Any, key: jax.Array) -> Iterator[np.ndarray] | None:
    """An endless stream of units, a round at a time. None if too few draws would be kept."""
    rounds, random = _rounds(model, key, Meter(0)), generator(jax.random.fold_in(key, 2**31))
    if np.exp((first := next(rounds))[1]).mean() < _LEAST_RATE:
        return None
    each = itertools.chain([first], rounds)
    return (states[random.random(len(states)) < np.exp(logs)] for states, logs in each)


def batched(stream: Iterator[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same rows, `size` at a time."""
    rows = itertools.chain.from_iterable(stream)
    return (np.array([*itertools.islice(rows, size)]) for _ in itertools.count())


def _rounds(model: Any, key: jax.Array, meter: Meter) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Independent draws of the mixture, as units, with their log weights."""
    experts, structure, random = model.experts, model.structure(), generator(key)
    size, speed = rows_at_a_time(model.base), efforts.scale(structure).speed
    each = 2 * structure.term_time + _UNIT_TIME * structure.space.size * (1 + len(experts))
    cost = efforts.updates_in(1e-9 * each * size * len(experts) / speed, structure)
    blank = np.full((size, structure.space.size), np.nan, np.float32)
    for index in itertools.count():
        states, logs = [], []
        for turn, expert in enumerate(experts):
            chains = np.arange(turn * size, (turn + 1) * size, dtype=np.uint32)
            drawn = draw(expert, jax.random.fold_in(key, index), chains, blank)
            states.append(expert.turned(np.asarray(drawn), turn))
            logs.append([_log_probs(x, x.turned(states[-1], i)) for i, x in enumerate(experts)])
        # Each draw is of an expert chosen at random, until one of them has none left.
        chosen = random.integers(len(experts), size=size * len(experts))
        counts = (chosen[:, None] == np.arange(len(experts))).cumsum(0)
        ranks = counts[np.arange(len(chosen)), chosen] - 1  # among the draws of the same expert
        used = slice(np.argmax(ranks == size - 1) + 1)
        found = np.array(logs, np.float64)[chosen[used], :, ranks[used]]
        if not np.isfinite(found).all():
            raise Overflow("An expert's log-probability is not finite. Train with a lower rate.")
        meter.spend(max(cost, 1))
        log_mixture = special.logsumexp(found, 1) - math.log(len(experts))
        yield np.array(states)[chosen[used], ranks[used]], found.mean(1) - log_mixture


@jax.jit
def _log_probs(expert: Any, units: jax.Array) -> jax.Array:
    return expert(units)
