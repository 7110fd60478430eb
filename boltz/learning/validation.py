"""Validations: they score the averaged model, and decide which model is kept.

They also react when the chains fall behind: by rebalancing the copy that is validated, or by a
rollback. The model that learns is not rebalanced. Its chains would push it away again, so that each
correction piled on the last and distorted the modes.

Chains that cannot cross between clusters keep their shares of them, whatever the model's own
become, so the clusters' weights drift by many nats. Rebalancing matches means, and so mends the
shares of a few large clusters. Tempering attacks the cause instead.
"""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from boltz.core import devices
from boltz.core.errors import DivergenceError, Overflow
from boltz.core.estimate import Estimate
from boltz.core.protocols import is_linear, ladder_of
from boltz.evaluation.gap import day_dream_gap
from boltz.evaluation.prediction import MOST_ROWS, MaskedPrediction
from boltz.inference import effort as efforts
from boltz.inference import validation
from boltz.inference.validation import Validated, Weighted, least_effort
from boltz.kernels.random import key_of
from boltz.learning import objectives, phases
from boltz.learning.batches import Batches
from boltz.learning.hooks import Clock, validation_marks
from boltz.learning.parts import OwnObjective
from boltz.learning.settings import Settings
from boltz.learning.state import Metrics, TrainState, parameters_of
from boltz.learning.training import Best, Record, Training, kept_step

SHARE = 0.15  # of a run's work, spent on all its validations together
SLOW = 0.8  # the autocorrelation across one step from which chains may fall behind

_RETRY = 4  # the factor by which the effort grows when a promising estimate has collapsed
_TYPICAL_ROWS, _TYPICAL_ENTRIES = 8192, 2**23
_FINAL_CHAINS = 4096  # effective ones, for the last rebalancing
_LEAST_FINAL = 2**19  # sweeps of a chain that it may always spend, in a run of steps
_GAP_SWEEPS = 2**20  # likewise, for the fresh dreams of `gap_tolerance`
_FALL, _LEAST_FALL = 0.03, 0.5  # that calls for a rollback: a share of the gain so far, and nats
_LEAST_CHAINS = 8  # fewer look slow by chance
_LOGGED = ("lower", "upper", "method", "collapsed")


class Incumbent(NamedTuple):
    """A model from before a run, which is kept if the run does no better.

    A longer run can overfit where a short one did not, and its earlier models are no substitute,
    since their learning rate had not yet fallen.
    """

    model: Any  # of the run's own family and size
    claim: float  # its validation log-likelihood, which being chosen for it has flattered


class Validation:
    """By the log-likelihood of held-out rows."""

    def __init__(
        self,
        first: TrainState,
        settings: Settings,
        batches: Batches,
        valid: Weighted,
        seed: int,
        clock: Clock,
        incumbent: Incumbent | None = None,
    ) -> None:
        self._settings, self._batches, self._valid = settings, batches, valid
        self._clock, self._incumbent = clock, incumbent
        self._key, structure = jax.random.split(key_of(seed), 3)[2], first.model.structure()
        self._size, self._speed = structure.space.size, efforts.updates_in(1, structure) or 1
        self._rebalances = rebalances(first, settings)
        self._work = work(structure, settings, first.rule.sampler)
        often = first.rule.sampler is not None or isinstance(first.rule.objective, OwnObjective)
        count = len(validation_marks(settings.validations)) - 1 if often else 4
        self._effort = max(least_effort(structure), int(SHARE * self._work / max(count, 2)))
        self._anneals = settings.validations != 0 and validation.needs_dreams(
            first.model, self._effort
        )

    @functools.cached_property
    def _typical(self) -> np.ndarray:
        return self._batches.typical(int(np.clip(_TYPICAL_ENTRIES // self._size, 8, _TYPICAL_ROWS)))

    def __call__(self, training: Training, metrics: Metrics) -> Training:
        state, last, best = training.state, training.finished, training.best
        keys = jax.random.split(jax.random.fold_in(self._key, training.step), 4)
        chains, slow = None, False
        if metrics.dream is not None and not isinstance(state.rule.sampler, phases.Ancestral):
            encode = state.model.coding().encode
            day, chains = (np.asarray(encode(x.states)) for x in (metrics.day, metrics.dream))
            if metrics.dream.weights is None and training.step and len(chains) >= _LEAST_CHAINS:
                before = np.asarray(encode(np.float32(state.dream.states)))
                correlation = validation.autocorrelation(before, chains, day)
                training, slow = training.noted(dream_memory=correlation), correlation >= SLOW

        measured = functools.partial(
            self._validate,
            *(training, state.average, keys[0]),
            chains=chains,
            day_sweeps=self._settings.day_sweeps if slow else None,
            rebalance=self._rebalances,
        )
        found = measured(self._effort)
        promising = best.estimate is None or found.estimate.value > best.estimate.value
        if last and found.estimate.collapsed and promising and self._affords(_RETRY * self._effort):
            found = measured(_RETRY * self._effort)
        training = training.noted(**found.record, **entries(found.estimate))

        latest = self._settings.keep == "last"
        ran_away = (latest or not last) and self._has_run_away(found, training, keys[1])
        if ran_away and not last:
            return self._rolled_back(training, keys[2])
        if chains is not None:
            rung = found.model.structure().arrays
            trajectory = training.trajectory.extended(training.step, rung)
            training = training.replace(trajectory=trajectory)
        if self._settings.gap_tolerance is not None and training.step:
            training = self._matched(training, found.model, keys[1])
        matched = training.history[-1].get("matched")
        if matched or (latest and not ran_away) or displaces(found.estimate, best.estimate):
            training = _keeping(training, found, training.step, chains)
        if last and not matched and self._will_polish(training):
            training = self._polished(training, keys[2])
        return self._against_incumbent(training, keys[3], chains) if last else training

    def reserve(self, training: Training, took: float) -> float:
        """The seconds to keep for the last validation, after one that `took` so many."""
        took = took or self._anneals * self._effort / self._speed
        more = self._will_polish(training) * SHARE / 2 * self._clock.budget
        return took + more + bool(self._incumbent) * took

    def _affords(self, effort: int) -> bool:
        return effort / self._speed <= self._clock.left

    def _validate(
        self, training: Training, model: Any, key: jax.Array, effort: int, **options: Any
    ) -> Validated:
        try:
            return validation.validate(model, key, self._valid, self._typical, effort, **options)
        except Overflow as error:
            raise DivergenceError(f"Training diverged by step {training.step}. {error}") from error

    def _has_run_away(self, found: Validated, training: Training, key: jax.Array) -> bool:
        """Whether even the training rows score far below what they did under the best model.

        Overfitting cannot do that, but a mode that the chains never visit can take all the weight.
        """
        (parameters, step, best), history = training.best, training.history
        if not self._settings.catch_up or best is None or best.collapsed:
            return False
        if kept_step(history, step) is None:
            return False  # the best is no model of this run
        if self._settings.keep == "last" and not step:
            return False  # a penalty may rightly lower the likelihood of the first model
        first = next(x["valid_log_likelihood"] for x in history if "valid_log_likelihood" in x)
        margin = max(_LEAST_FALL, _FALL * (best.value - first))
        if (fall := best.lower - found.estimate.upper) <= margin:
            return False

        def overfit(model: Any) -> float:
            """How much higher the training rows score than the validation rows. Z cancels."""
            splits = (self._typical, None), self._valid
            train, valid = (validation.score(model, key, *rows, self._effort) for rows in splits)
            return train.value - valid.value

        return fall + overfit(training.state.build(parameters)) - overfit(found.model) > margin

    def _rolled_back(self, training: Training, key: jax.Array) -> Training:
        """Returns to the best model, with chains that start at the data. See `Schedule` too."""
        state, dream = training.state.restarted(training.best.parameters), training.state.dream
        rows = self._typical[np.arange(len(dream.states)) % len(self._typical)]
        states = phases.day(state.model, key, rows).astype(dream.states.dtype)
        state = state.replace(dream=dream._replace(states=states))
        return training.replace(state=state).noted(setback=True)

    def _matched(self, training: Training, model: Any, key: jax.Array) -> Training:
        """Finishes the run if fresh dreams are within `gap_tolerance` of the data."""
        model.ladder = training.trajectory.ladder(training.step)
        effort = max(_RETRY * self._effort, _GAP_SWEEPS * self._size)
        effort = int(max(self._effort, min(effort, self._speed * self._clock.left)))
        gap = day_dream_gap(model, self._typical, key, effort=effort)
        matched = gap.mixed and gap.value <= (self._settings.gap_tolerance or 0)
        training = training.noted(fresh_gap=gap.value, fresh_mixed=gap.mixed, matched=matched)
        return training.replace(finished=training.finished or matched)

    def _will_polish(self, training: Training) -> bool:
        return self._rebalances and bool(training.having("behind"))

    def _polished(self, training: Training, key: jax.Array) -> Training:
        """Rebalances the model that is kept, from many more dreams than a validation has."""
        least = _LEAST_FINAL * self._size if self._settings.minutes is None else 0
        effort = int(min(max(least, SHARE * self._work), self._speed * self._clock.left))
        if not (best := training.best).step or (self._settings.minutes and effort < self._effort):
            return training
        found = self._validate(
            *(training, training.state.build(best.parameters), key, max(effort, self._effort)),
            day_sweeps=self._settings.day_sweeps,
            rebalance=True,
            wanted=_FINAL_CHAINS,
        )
        if not found.record.get("rebalanced") or found.estimate.collapsed:
            return training
        return _keeping(training, found, best.step).noted(last_lag=found.record["lag"])

    def _against_incumbent(self, training: Training, key: jax.Array, chains: Any) -> Training:
        """One that claims to be better is measured afresh, as the run's own models are."""
        best = training.best.estimate
        if self._incumbent is None:
            return training
        model, claim = self._incumbent
        if best is not None and not best.collapsed and best.value >= claim:
            return training
        theirs = ladder_of(model).chains  # which know its modes
        chains = chains if theirs is None else theirs
        found = self._validate(training, model, key, self._effort, chains=chains)
        estimate = found.estimate
        training = training.noted(
            trial_log_likelihood=estimate.value, trial_collapsed=estimate.collapsed
        )
        if estimate.collapsed or not displaces(estimate, best):
            return training
        training = training.replace(trajectory=training.trajectory._replace(chains=theirs))
        return _keeping(training, found, 0).noted(trial_kept=True)


class PseudoValidation(Validation):
    """Keeps the model with the highest pseudolikelihood. Its likelihood is estimated once, at the
    end, so that every run's result is the same kind of number."""

    def __call__(self, training: Training, metrics: Metrics) -> Training:
        state, name = training.state, "valid_pseudolikelihood"
        keys = jax.random.split(jax.random.fold_in(self._key, training.step))
        value = objectives.mean_pseudolikelihood(
            state.average, keys[0], *self._valid, self._settings.day_sweeps
        )
        if self._settings.keep == "last" or all(value > x[name] for x in training.having(name)):
            training = training.replace(best=Best.of(state))
        training, best = training.noted(**{name: value}), training.best
        if not training.finished:
            return training
        found = self._validate(training, state.build(best.parameters), keys[1], self._effort)
        training = _keeping(training, found, best.step)
        return training.noted(**entries(found.estimate)) if best.step == training.step else training

    def reserve(self, training: Training, took: float) -> float:
        return took + super().reserve(training, 0)


class Errors:
    """Adds the masked prediction error of each split to a validation."""

    def __init__(self, model: Any, batches: Batches, valid: Weighted) -> None:
        splits = {"train": (batches.typical(MOST_ROWS), None), "valid": valid}
        self._tasks = {
            name: MaskedPrediction(name, model.columns, *x) for name, x in splits.items()
        }

    def __call__(self, training: Training, _: Metrics) -> Training:
        state = training.state
        for name, task in self._tasks.items():
            error, loss = task.errors(state.average, jax.random.fold_in(state.key, state.step))
            training = training.noted(**{f"{name}_error": error, f"{name}_log_loss": loss})
        return training


def work(structure: Any, settings: Settings, sampler: Any = None) -> int:
    """Roughly how many updates this host makes in the whole run."""
    limits = []
    if settings.steps is not None and settings.objective == "bound":  # a row costs half a sweep
        limits.append(settings.steps * settings.batch_size * structure.space.size / 2)
    elif settings.steps is not None:
        moves = settings.sampler in ("gradients", "langevin", "regrowth")
        sweeps = phases.states_per_chain(sampler) * settings.dream_sweeps / (4 if moves else 1)
        chains = settings.num_chains / devices.num_hosts()
        limits.append(settings.steps * chains * (sweeps + 2) * structure.space.size)
    if settings.minutes is not None:
        limits.append(efforts.updates_in(60 * settings.minutes, structure))
    return int(min(limits))


def rebalances(state: TrainState, settings: Settings) -> bool:
    """Whether a validated model's biases may be moved."""
    free = not (settings.bias_range or state.rule.fixed)
    return settings.catch_up and free and is_linear(state.model)


def entries(estimate: Estimate) -> Record:
    """What a record says of a validation likelihood."""
    rest = {f"valid_{name}": getattr(estimate, name) for name in _LOGGED}
    return {"valid_log_likelihood": estimate.value, **rest}


def displaces(new: Estimate, best: Estimate | None) -> bool:
    """Collapsed weights understate Z, and so flatter a model by more than their interval says. But
    a large model's may collapse from early on, so one still counts, for as much less again."""

    def worth(x: Estimate) -> float:
        return x.lower - (x.upper - x.lower) if x.collapsed else x.value

    return best is None or (new.value if best.collapsed else worth(new)) > worth(best)


def _keeping(training: Training, found: Validated, step: int, chains: Any = None) -> Training:
    best = Best(jax.device_get(parameters_of(found.model)), step, found.estimate)
    trajectory = training.trajectory if chains is None else training.trajectory.with_chains(chains)
    return training.replace(best=best, trajectory=trajectory)
