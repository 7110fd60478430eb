"""Trials, which are short fits that are scored once, and k-fold cross-validation (Stone 1974),
which uses them to choose how far to hold back a small table's fit.

Each fold is the run's own fit, made without one part of the rows and scored on that part. Short
fits find the weight decay. Fits of the run's full length then give the score that is reported.

That score errs low in that each fold learns from fewer rows, and high in that the same folds chose
the penalty.
"""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from boltz.core.errors import DivergenceError, Overflow
from boltz.core.estimate import Estimate
from boltz.inference.validation import NUM_CHAINS, Weighted, least_effort, needs_dreams, validate
from boltz.learning.batches import Batches
from boltz.learning.loop import Stepper
from boltz.learning.settings import Settings
from boltz.learning.state import Decay, TrainState
from boltz.learning.training import Choice, Trajectory
from boltz.learning.validation import rebalances, work

_TIMED_SECONDS = 0.1
# The best of many noisy scores is flattered, so a trial gets far more chains than a validation
# does: up to so many effective ones, from each of two annealings that take a share of its work.
_CHAINS, _SHARE = 1024, 0.25
_TYPICAL_ROWS = 4096

_SHORT = 250  # the steps of the fits that compare penalties
SHORT_SHARE = 0.04  # of a budget in minutes, that the folds of one such fit learn for

_STRIDE, _MOST_STRIDES = 3, 6
_PRECISION, _KNEE = 3, 0.3  # of the first prior tried, between bits. λ is that over the rows
_WORTHWHILE, _CLEAR = 0.5, 3  # gains in nats, summed over all the rows
_SEARCHING, _FITTING = 0.35, 0.6  # shares of the time: of all, and then of what is left

_log = logging.getLogger("boltz")


class Fit(NamedTuple):
    """All that trials differ in, so they share a program. `rate` is a factor."""

    decay: Decay
    steps: int
    rate: float = 1.0
    decoupled_decay: float | None = None  # or else the first state's

    def __str__(self) -> str:
        slower = "" if self.rate == 1 else f", at {self.rate:.2g} of the learning rate"
        return f"{self.decay}, for {self.steps:,} steps{slower}"


class Trials:
    """They share their first state, and so their random numbers."""

    def __init__(
        self,
        first: TrainState,
        settings: Settings,
        batches: Batches,
        valid: Weighted,
        devices: Sequence[jax.Device] = (),
    ) -> None:
        self.first, self.settings, self._valid = first, settings, valid
        self._stepper = Stepper(batches, devices=devices)
        self._typical = batches.typical(_TYPICAL_ROWS)
        self.size = len(valid[0]) if valid[1] is None else float(valid[1].sum())

    def seconds_per_step(self) -> float:
        state = self.first.tuned(learning_rate=0)
        while self._stepper.seconds < _TIMED_SECONDS and state.step < 100:
            state = self._stepper.advance(state, 1 + int(state.step))
        return self._stepper.seconds_per_step or 0

    def run(self, fit: Fit) -> tuple[Any, Estimate] | None:
        """The model after a whole schedule, and its score. None if it diverged."""
        rate = fit.rate * self.first.hyper.learning_rate
        state = self.first.decayed(fit.decay).tuned(steps=fit.steps or 1, learning_rate=rate)
        if fit.decoupled_decay is not None:
            state = state.tuned(decoupled_decay=fit.decoupled_decay)
        try:
            return self._scored(self._stepper.advance_to(state, fit.steps))
        except (DivergenceError, Overflow):
            return None

    def _scored(self, state: TrainState) -> tuple[Any, Estimate]:
        """By many chains from a mixture where that is easy, which also show any lag to be mended.
        Otherwise by a few, along the best of several paths."""
        model, settings = state.average, dataclasses.replace(self.settings, steps=int(state.step))
        structure, key = model.structure(), jax.random.fold_in(state.key, 2**31)
        effort = max(
            least_effort(structure), int(_SHARE * work(structure, settings, state.rule.sampler))
        )
        scored = functools.partial(validate, model, key, self._valid, self._typical, effort)
        if structure.bounded or not needs_dreams(model, effort):
            return scored()[:2]
        dream, chains = self._stepper.peek(state).dream, None
        if dream is not None:
            chains = np.asarray(model.coding().encode(dream.states))
        rebalance = rebalances(state, settings)
        found = scored(
            chains=chains, day_sweeps=settings.day_sweeps, rebalance=rebalance, wanted=_CHAINS
        )
        effective = found.dreams.result.effective_chains if found.dreams else 0
        if found.estimate.collapsed or effective < NUM_CHAINS:
            found = scored(chains=chains)
        if chains is not None:
            found.model.ladder = Trajectory().with_chains(chains).ladder(0)
        return found[:2]


class CrossValidation:
    """The same trials on each of the folds."""

    def __init__(self, folds: Sequence[Trials]) -> None:
        self.first, self.settings, self._folds = folds[0].first, folds[0].settings, folds
        self._sizes = np.array([fold.size for fold in folds])
        self.num_rows = float(self._sizes.sum())

    def seconds_per_step(self) -> float:
        """Of all the folds."""
        return len(self._folds) * self._folds[0].seconds_per_step()

    def run(self, fit: Fit) -> list[Estimate] | None:
        """The log-likelihood of each fold's held-out rows. None if a fit diverged."""
        found = []
        for trials in self._folds:
            if (tried := trials.run(fit)) is None:
                return None
            found.append(tried[1])
        return found if all(math.isfinite(x.value) for x in found) else None

    def typical(self, each: Sequence[Estimate]) -> float:
        """The mean by which fits are compared. It has a floor, since one wild value in a Gaussian
        column can cost its fold more than all the other rows gain."""
        values = np.array([x.value for x in each])
        floor = np.median(values) - 1 - 3 * (values.max() - np.median(values))
        return float(
            np.average(np.where(values < floor, np.median(values), values), 0, self._sizes)
        )

    def pooled(self, each: Sequence[Estimate]) -> Estimate:
        """The mean over all the rows. The intervals' ends add, which errs on the wide side."""
        bounds = np.average([(x.value, x.lower, x.upper) for x in each], 0, self._sizes)
        value, lower, upper = bounds.tolist()
        return Estimate(
            value=value,
            lower=lower,
            upper=upper,
            method=next((x.method for x in each if x.method != "exact"), "exact"),
            reliable=all(x.reliable for x in each),
            collapsed=any(x.collapsed for x in each),
            detail=f"cross-validated: the rows of each of {len(each)} folds are scored by the same "
            "fit to the other folds",
        )


class Chooser:
    """Chooses for one run. It fits each setting once, and reads the clock only under `minutes`."""

    def __init__(self, validation: CrossValidation, seconds: float | None, *, fair: bool) -> None:
        """`seconds` are those left of a budget in minutes. Unless `fair`, the first model has seen
        every fold. Their scores then flatter it, and the more so the less it moves."""
        self._fair = fair
        self._validation, self._settings = validation, validation.settings
        self._num_rows, self._seconds = validation.num_rows, seconds or math.inf
        self._budget = [self._settings.steps, self._settings.minutes]
        self._began = time.monotonic()
        self._scores = functools.cache(self._run)
        self._paces: dict[Fit, float] = {}  # seconds a step, with the scoring

    def choose(self, *, own_decay: bool, own_aim: bool = False) -> Choice:
        """With `own_decay` that of the settings stands, since the user has given it. With `own_aim`
        the rate does, or an objective that costs likelihood would hardly be followed at all."""
        settings = self._settings
        decay = Decay(settings.weight_decay, settings.decay_knee)
        fit = Fit(
            decay if own_decay else self._first_decay(), min(_SHORT, settings.steps or _SHORT)
        )
        if settings.minutes is not None:
            affordable = math.ceil(
                SHORT_SHARE * self._seconds / self._validation.seconds_per_step()
            )
            fit = fit._replace(steps=min(fit.steps, affordable))
        for name in () if own_decay else ("strength", "hidden"):
            fit = self._best(fit, name) if getattr(fit.decay, name) else fit
        if not self._fair:
            return Choice(fit.decay, 1.0, budget=self._budget)
        # Where no penalty keeps a model from overfitting, as with many networks or a model that
        # was trained before, an early stop may. A lower rate is one that keeps the run's length.
        brief = fit
        if not own_aim:
            brief = self._climb(fit, lambda x: x._replace(steps=max(1, x.steps // _STRIDE**2)))
        full = fit._replace(steps=max(fit.steps, self._full_length(fit)))
        if not own_aim and self._clearly_better(brief, full):
            full = max(full, full._replace(rate=brief.steps / full.steps), key=self._total)
        return self._choice(full)

    def extend(self, earlier: Choice, step: int) -> Choice:
        """Under a raised budget, from `step`. Only the score is found anew."""
        if not self._fair:
            return Choice(earlier.decay, earlier.rate, budget=self._budget)
        fit = Fit(earlier.decay, earlier.steps or 1, earlier.rate)
        if (steps := self._full_length(fit, step)) > fit.steps:
            return self._choice(fit._replace(steps=max(steps, step)))
        _log.warning("The minutes left cannot pay for the folds of a longer fit. Raise them more.")
        return earlier._replace(budget=self._budget)

    def _choice(self, fit: Fit) -> Choice:
        both = self._scores(fit._replace(steps=0, rate=1.0)), self._scores(fit)
        first, score = (self._validation.pooled(x).to_dict() if x else None for x in both)
        _log.info("Fitting with %s.", fit)
        return Choice(fit.decay, fit.rate, fit.steps, score, self._budget, first)

    def _first_decay(self) -> Decay:
        """Between two columns it has a knee. A square that is strong enough to quiet the many
        absent couplings would halve the few real ones."""
        settings, model = self._settings, self._validation.first.model
        structure, scale = model.structure(), model.columns.coupling_scale
        if structure.bounded:  # a directed model's default is already for its number of rows
            return Decay(settings.weight_decay, settings.decay_knee)
        plain = _rounded(max(settings.weight_decay, _PRECISION * scale**2 / self._num_rows))
        hidden = bool(model.columns.num_hidden)
        lateral = structure.lateral or (structure.pairwise and not hidden)
        if settings.decay_knee or not lateral:
            return Decay(plain, settings.decay_knee)
        return Decay(_rounded(_STRIDE**2 * plain), _KNEE / scale, plain if hidden else None)

    def _best(self, first: Fit, name: str) -> Fit:
        """Along one of the decay's two strengths."""

        def times(factor: float, fit: Fit) -> Fit:
            strength = _rounded(factor * getattr(fit.decay, name))
            return fit._replace(decay=fit.decay._replace(**{name: strength}))

        if (stronger := self._climb(first, functools.partial(times, _STRIDE))) != first:
            return stronger
        return self._climb(first, functools.partial(times, 1 / _STRIDE))

    def _climb(self, fit: Fit, move: Callable[[Fit], Fit]) -> Fit:
        """Moves for as long as that raises the score."""
        for _ in range(_MOST_STRIDES):
            late = self._spent() > _SEARCHING * self._seconds
            if late or self._total(move(fit)) <= self._total(fit) + _WORTHWHILE:
                break
            fit = move(fit)
        return fit

    def _full_length(self, fit: Fit, done: int = 0) -> int:
        """Under `minutes`, as long as the folds, the model and its replicas can all afford."""
        settings = self._settings
        if settings.minutes is None:
            return settings.steps or 0
        models = (1 + (settings.bootstrap or 0)) / settings.folds  # which have `done` some already
        pace = self._paces.get(fit) or self._validation.seconds_per_step()
        steps = int(
            (_FITTING * (self._seconds - self._spent()) / pace + models * done) / (1 + models)
        )
        return min(steps, settings.steps or steps)

    def _clearly_better(self, one: Fit, other: Fit) -> bool:
        """By two standard errors of the difference between the folds' scores."""
        first, second = self._scores(one), self._scores(other)
        if first is None or second is None or self._total(other) == -math.inf:
            return self._total(one) > self._total(other)
        gains = np.array([x.value - y.value for x, y in zip(first, second, strict=True)])
        error = gains.std(ddof=1) / len(gains) ** 0.5
        return gains.mean() > 2 * error and self._total(one) > self._total(other) + _CLEAR

    def _total(self, fit: Fit) -> float:
        """Collapsed weights flatter a model by an amount that nothing bounds."""
        if (scores := self._scores(fit)) is None or any(x.collapsed for x in scores):
            return -math.inf
        return self._num_rows * self._validation.typical(scores)

    def _run(self, fit: Fit) -> list[Estimate] | None:
        began = time.monotonic()
        scores = self._validation.run(fit)
        self._paces[fit] = (time.monotonic() - began) / max(fit.steps, 1)
        outcome = "a fold diverged" if scores is None else self._validation.pooled(scores)
        _log.info("Cross-validating %s: %s", fit, outcome)
        return scores

    def _spent(self) -> float:
        return time.monotonic() - self._began


def _rounded(decay: float) -> float:
    return float(f"{decay:.3g}")
