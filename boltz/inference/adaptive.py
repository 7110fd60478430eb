"""How much annealing an estimate needs, and whether to believe it.

No one path suits every model, and no one length. So `anneal` makes pilot runs along each route that
it is given, in rounds that grow fourfold, until the best has fairly even weights. More chains then
help as much as longer ones, and it adds runs until the error is small. Bidirectional AIS (Grosse,
Ghahramani and Adams 2015) judges the result, and an objection sends it back to longer rounds.

log Z, the sums over hidden units and unknown entries, validation and fresh dreams differ only in
their routes.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import numpy as np
from scipy import special

from boltz.core.ladder import Rung
from boltz.core.path import FromBase, Path
from boltz.core.structures import Structure
from boltz.core.weights import resampled
from boltz.inference import annealing, overdispersed
from boltz.inference.annealing import BLOCK, Annealed
from boltz.inference.effort import Meter
from boltz.kernels.random import stream

MATCHED, MIXTURE = "from independent units", "from a mixture"
TRAJECTORY, BASE = "along the training trajectory", "from the base"

MOST_ERROR = 0.25  # of an estimate that is reliable, in nats
STRAY = 1 / 8  # of all the forward weight: what a reverse chain must have to object

_EVEN = 0.45  # the share of effective chains from which more chains help as much as longer ones
_GROWTH = 4
_FIRST_SWEEPS = 64  # that the first routes get, before the costlier ones enter
_PILOTS = 0.1  # of the effort may go to one round along all the routes
_BEFORE = 0.25  # and to all the pilot runs, where many effective chains are wanted
_MUCH, _SLACK = 0.04, 1.4  # with that share of it spent, added runs stop this far from the aim
_NUM_REVERSE, _NUM_OWN = 128, 56  # reverse chains, and those that start where forward ones ended
_MOST_GAP = 0.3  # nats between the two directions


class Verdict(NamedTuple):
    """What reverse chains say of a forward estimate."""

    reverse: np.ndarray  # [sums]
    upper: float  # of the interval
    doubt: str  # empty if they bear it out
    missed: np.ndarray | None = None  # the index of a start that lies in a missed mode


class Route:
    """A way to estimate a sum Σ exp G by annealing, or the mean of the logs of several."""

    name: str
    shares: np.ndarray | None = None  # of the sums, in that mean

    @property
    def cost(self) -> float:
        """Of one sweep of a forward run, in updates."""
        raise NotImplementedError

    def reverse_cost(self, num_sweeps: float) -> float:
        raise NotImplementedError

    def forward(self, key: jax.Array, betas: np.ndarray, meter: Meter) -> Annealed:
        raise NotImplementedError

    def judged(self, key: jax.Array, attempt: "Attempt", meter: Meter) -> Verdict:
        raise NotImplementedError

    def log_weights(self, run: Annealed) -> np.ndarray:
        """Those that are to become even: [sums, chains]."""
        return np.atleast_2d(run.log_weights)

    def refined(self, attempt: "Attempt") -> Self:
        """With what a pilot run along it has shown."""
        return self


@dataclasses.dataclass(frozen=True)
class Attempt:
    route: Route
    betas: np.ndarray
    run: Annealed  # or several, joined
    verdict: Verdict | None = None

    @functools.cached_property
    def log_weights(self) -> np.ndarray:
        return self.route.log_weights(self.run)

    @functools.cached_property
    def result(self) -> annealing.LogMean:
        return annealing.log_mean(self.log_weights, self.route.shares)

    @property
    def num_chains(self) -> int:
        return self.run.log_weights.shape[-1]

    @property
    def num_sweeps(self) -> int:
        return len(self.betas) - 1

    @property
    def efficiency(self) -> float:
        return self.result.effective_chains / self.num_chains

    def __str__(self) -> str:
        return (
            f"{self.route.name}, {self.num_chains} chains "
            f"({self.result.effective_chains:.0f} effective) of {self.num_sweeps} sweeps"
        )


Others = Callable[[np.ndarray | None], Sequence[Route]] | None


def anneal(
    routes: Sequence[Route],
    key: jax.Array,
    meter: Meter,
    *,
    tolerance: float,
    others: Others = None,
    bidirectional: bool = False,
    most_chains: float = math.inf,
    wanted: int = 0,
) -> Attempt:
    """Anneals until the interval is within `tolerance` nats, or the meter's effort is spent.

    However small that is, each route gets one run of BLOCK sweeps.

    Args:
        others: Gives costlier routes, if the first do not soon serve. It is asked again, with
            `Verdict.missed`, when reverse chains object.
        bidirectional: Whether the result is to have a verdict.
        most_chains: With so many, only longer runs can lower the error.
        wanted: How many chains should be effective.
    """
    pilots = _Pilots(routes, others, key, meter.part(_BEFORE) if wanted else meter, bidirectional)

    def is_precise(x: Attempt, slack: float = 1) -> bool:
        return x.result.error <= slack * tolerance and x.result.effective_chains >= wanted

    while True:
        best = pilots.best
        meter.say(f"{best.result.value:.2f} ± {best.result.error:.2f}")
        even = best.efficiency >= _EVEN
        if not even and pilots.improve():
            continue
        if even and best.num_chains >= most_chains and not is_precise(best) and pilots.lengthen():
            continue
        cost, heavy_tailed = best.num_sweeps * best.route.cost, False
        needed = cost + bidirectional * best.route.reverse_cost(best.num_sweeps)
        while best.num_chains < most_chains and needed <= meter.left and not heavy_tailed:
            if is_precise(best, _SLACK if meter.spent > _MUCH * meter.effort else 1):
                break
            more = best.route.forward(next(pilots.keys), best.betas, meter)
            best = dataclasses.replace(best, run=best.run.joined(more))
            # One run can look even only because it met none of the rare, large weights.
            heavy_tailed = even and best.efficiency < _EVEN / 2
        if heavy_tailed and pilots.improve():
            continue
        if not bidirectional:
            return best
        verdict = best.route.judged(next(pilots.keys), best, meter)
        if verdict.doubt and meter.left >= _GROWTH * cost:
            pilots.widen(verdict.missed)
            if pilots.lengthen(everyone=True):
                continue
        return dataclasses.replace(best, verdict=verdict)


class _Pilots:
    """The latest run along each route."""

    def __init__(
        self, routes: Sequence[Route], others: Others, key: jax.Array, meter: Meter, back: bool
    ) -> None:
        self.keys, self._others, self._meter, self._back = stream(key), others, meter, back
        self._runs: dict[str, Attempt] = {}
        self._narrow = others is not None
        for route in routes:
            self._run(route, BLOCK)

    @property
    def best(self) -> Attempt:
        """The median log weight falls short of log Z by what a route loses, and is far less noisy
        than the estimate. But annealing errs low, so a clearly higher estimate wins."""
        best = max(self._runs.values(), key=lambda x: float(np.median(x.log_weights)))
        highest = max(self._runs.values(), key=lambda x: x.result.lower)
        return highest if highest.result.lower > best.result.upper else best

    def improve(self) -> bool:
        """Runs longer, or along more routes, and says whether it could."""
        short = self._meter.left < 4 * _FIRST_SWEEPS * self.best.route.cost
        if self._narrow and (short or self.best.num_sweeps >= _FIRST_SWEEPS):
            return self.widen()
        return self.lengthen() or self.widen()

    def widen(self, missed: np.ndarray | None = None) -> bool:
        if self._others is None or (missed is None and not self._narrow):
            return False
        self._narrow, num_sweeps = False, self.best.num_sweeps
        for route in self._others(missed):
            self._run(route, min(num_sweeps, self._meter.left / (8 * route.cost)))
        return True

    def lengthen(self, *, everyone: bool = False) -> bool:
        best, pilots = self.best, list(self._runs.values())
        length = float(_GROWTH * best.num_sweeps)
        cost = sum(x.route.cost for x in pilots)
        if not everyone and length * cost > _PILOTS * self._meter.effort:
            pilots, cost = [best], best.route.cost
        fixed, each = (self._back * best.route.reverse_cost(x) for x in (0, 1))
        most = (self._meter.left - fixed) / (cost + each - fixed)
        if most < max(1.5 * best.num_sweeps, best.num_sweeps + BLOCK):
            return False
        # A round that would leave too little for a longer one takes all, unless it should do: the
        # variance of the log weights falls as 1 / sweeps.
        should_do = best.efficiency ** (1 / _GROWTH) >= _EVEN
        if length > most or (3.5 * length > most and not should_do and not self._narrow):
            length = most
        for pilot in pilots:
            self._run(pilot.route.refined(pilot), length)
        return True

    def _run(self, route: Route, num_sweeps: float) -> None:
        betas = annealing.even_schedule(num_sweeps)
        run = route.forward(next(self.keys), betas, self._meter)
        self._runs[route.name] = Attempt(route, betas, run)


@dataclasses.dataclass(frozen=True)
class Free(Route):
    """To log Z, with `num_batches` calls of `batch` chains in each run."""

    name: str
    path: Path
    batch: int
    num_batches: int = 1
    modes: overdispersed.Modes | None = None  # where reverse chains start

    @property
    def cost(self) -> float:
        return self.num_batches * self.batch * self.path.structure.space.size * self.path.cost

    def reverse_cost(self, num_sweeps: float) -> float:
        return num_sweeps * _NUM_REVERSE * self.path.structure.space.size * self.path.cost

    def forward(self, key: jax.Array, betas: np.ndarray, meter: Meter) -> Annealed:
        keys = (jax.random.fold_in(key, index) for index in range(self.num_batches))
        runs = (annealing.forward(self.path, x, self.batch, betas, tick=meter.spend) for x in keys)
        return functools.reduce(Annealed.joined, runs)

    def refined(self, attempt: Attempt) -> Self:
        run, path = attempt.run._replace(log_weights=attempt.log_weights[0]), self.path
        base = overdispersed.reweighed(path.structure.space, path.base, attempt.betas, run)
        return dataclasses.replace(self, path=path._replace(base=base))

    def judged(self, key: jax.Array, attempt: Attempt, meter: Meter) -> Verdict:
        """Reverse chains from the forward ends test only that the schedule is slow enough. Those
        from `modes` test for a missed one: each ends with about the weight that a forward chain
        would have had there. If that would have stood out, a mode that matters may be too rare for
        the forward chains to have met. A lower weight marks a minor mode, and is no objection."""
        assert self.modes is not None
        modes, forward, weights = self.modes, attempt.result, attempt.run.log_weights
        sources = np.unique(modes.sources)
        count = (_NUM_REVERSE - _NUM_OWN) // len(sources)
        chosen = np.concatenate([modes.representatives(count, source) for source in sources])
        ends = attempt.run.states[resampled(annealing.shares_of(weights), _NUM_OWN, 0.5)]
        states = np.concatenate([ends, modes.states[chosen]])
        logs = annealing.reverse(self.path, key, states, attempt.betas, tick=meter.spend)
        own, others = np.split(logs, [_NUM_OWN])

        back, highest = annealing.log_mean(-own[None]), float(others.max())
        missed = chosen[others > forward.value + math.log(STRAY * len(weights))]
        gap = abs(back.value + forward.value)
        allowed = max(_MOST_GAP, 0 if back.collapsed else forward.error + back.error)
        if forward.collapsed:
            doubt = "a few chains carry all the weight"
        elif len(missed):
            doubt = (
                f"reverse chains from {' and '.join(np.unique(modes.sources[missed]))} end up to "
                f"{highest - forward.value:.1f} nats higher, so a mode may have been missed"
            )
        elif gap > allowed or not _balanced(weights, own, forward):
            doubt = f"forward and reverse annealing are {gap:.2f} nats apart"
        elif forward.error > MOST_ERROR:
            doubt = "the weights are too uneven"
        else:
            # A weight that only a reverse chain had could still turn up about once going forward.
            unseen = math.exp(highest - forward.value) / len(weights) * (highest > weights.max())
            return Verdict(-back.values, forward.upper + math.log1p(unseen), "")
        worst = chosen[[others.argmax()]] if len(missed) else None
        return Verdict(-back.values, max(forward.upper, -back.lower, highest), doubt, worst)


def _balanced(forward: np.ndarray, reverse: np.ndarray, result: annealing.LogMean) -> bool:
    """Bennett's (1976) identity, E_forward[w / (w + Z)] = E_reverse[Z / (w + Z)].

    Its terms are bounded, so unlike the mean of 1 / w it does not hang on rare chains.
    """
    ahead, back = special.expit(forward - result.value), special.expit(result.value - reverse)
    variance = sum(x.var(ddof=1) / len(x) / max(x.mean(), 1e-9) ** 2 for x in (ahead, back))
    gap = abs(math.log(ahead.mean() / max(back.mean(), 1e-9)))
    return gap <= result.error + annealing.Z_99 * math.sqrt(variance) + 1e-3  # for rounding


def routes_to(
    structure: Structure, modes: overdispersed.Modes, earlier: Rung, num_chains: int
) -> tuple[list[Free], Callable[[np.ndarray | None], list[Free]]]:
    """The `routes` and the `others` of `anneal`, for log Z.

    A network's own base suits a small correction to a good directed model. Independent units that
    match the model's means suit one broad mode, sparse data and glasses, but lean towards one of
    two opposite modes, and can lose the other. A mixture suits separate modes, even narrow ones,
    but holds only a few. The trajectory through a run's `earlier` models (Béreux et al. 2024) suits
    modes that training split off little by little, but those models may have wandered.
    """
    space, route = structure.space, functools.partial(Free, batch=num_chains, modes=modes)

    matched = route(MATCHED, Path(structure, overdispersed.matched(space, modes.typical)))

    def others(missed: np.ndarray | None) -> list[Free]:
        found = [matched] if structure.anchored else []
        if earlier and not structure.anchored:  # whose earlier models lie between it and its base
            found.append(route(TRAJECTORY, Path.along(structure, earlier)))
        if space.size <= overdispersed.MOST_MIXED:
            found.append(route(MIXTURE, Path(structure, modes.mixture(space, missed))))
        return found

    return [route(BASE, FromBase.of(structure)) if structure.anchored else matched], others
