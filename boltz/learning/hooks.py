"""The hooks that plan a run's length and rate, and that keep its records.

Under `minutes`, validations, records and checkpoints each keep to a share of the time, and the
steps get the rest. They get at least a quarter, so a budget that compiling uses up is overrun.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from boltz.evaluation.gap import gap
from boltz.learning import lbfgs, objectives
from boltz.learning.loop import Hook, Stepper
from boltz.learning.parts import OwnObjective
from boltz.learning.settings import Settings
from boltz.learning.state import Metrics, Phase, TrainState
from boltz.learning.training import Best, Record, Training, is_validated

NUM_RECORDS = 100
VALIDATIONS = 14  # unless the settings say

_RENEWAL = 0.02  # of the chains, in each step after a rollback
_LEAST_RATE = 1 / 16  # to which rollbacks halve it
_MOST_FOR_GAP = 2**23  # parameters, of which the gap needs seven more copies
# Shares of the time, under a budget in minutes.
_LEAST_LEARNING, _MOST_VALIDATING, _MOST_RECORDING = 0.25, 0.12, 0.03


class Clock:
    """The seconds of a run, summed over its restarts.

    Attributes:
        closing: The seconds to keep for what follows the last validation.
    """

    def __init__(self, minutes: float | None, started: float) -> None:
        self.budget = math.inf if minutes is None else 60 * minutes
        self.started, self.earlier, self.closing = started, 0.0, 0.0

    @property
    def seconds(self) -> float:
        return self.earlier + time.monotonic() - self.started

    @property
    def left(self) -> float:
        return self.budget - self.seconds - self.closing


class Schedule(Hook):
    """Sets the numbers that the host decides: the length, and what rollbacks and cross-validation
    have made of the rate and the penalty. A run in minutes is one in steps whose number is forecast
    anew after each call, from the time that is left."""

    def __init__(
        self,
        first: TrainState,
        settings: Settings,
        clock: Clock,
        stepper: Stepper,
        reserve: Callable[[Training], float],
    ) -> None:
        """`reserve` gives the seconds that validation will still take."""
        self._usual, self._settings = first.hyper, settings
        self._clock, self._stepper, self._reserve = clock, stepper, reserve

    def __call__(self, training: Training) -> Training:
        steps, rollbacks = self._length(training), training.having("setback")
        rate = self._usual.learning_rate * rate_after_rollbacks(training)
        state = training.state.replace(hyper=self._usual)
        if (choice := training.choice) is not None:
            state, rate = state.decayed(choice.decay), rate * choice.rate
        state = state.tuned(renewal=_RENEWAL) if rollbacks else state
        return training.replace(
            state=state.tuned(steps=steps or 1, learning_rate=rate), steps=steps
        )

    def _length(self, training: Training) -> int:
        most, clock, pace = self._settings.steps, self._clock, self._stepper.seconds_per_step
        if training.choice and training.choice.steps:
            return training.choice.steps  # as the folds' fits, which kept to the clock
        if self._settings.minutes is None or most == 0:
            return most or 0
        if pace is None:
            steps = max(training.steps, training.step + 1)
        else:
            # A budget that compiling has used up still buys some learning.
            least = _LEAST_LEARNING * clock.budget - self._stepper.seconds
            left = max(clock.left - self._reserve(training), least)
            steps = training.step + max(1, round(left / pace))
        return min(steps, most or steps)


class Convergence(Hook):
    """Makes this step the last, once L-BFGS has reached the optimum in every replica too."""

    def __call__(self, training: Training) -> Training:
        done = all(map(lbfgs.has_converged, training.states))
        return training.replace(steps=training.step) if done else training


def rate_after_rollbacks(training: Training) -> float:
    return max(0.5 ** len(training.having("setback")), _LEAST_RATE)


def validation_marks(count: int | None) -> np.ndarray:
    """The shares of a run at which it is validated. The last is its end. Up to four are at and near
    its start, since a model can overfit a few rows at once, and the rest are evenly spaced."""
    count = VALIDATIONS if count is None else count
    early = np.clip((count - 1) // 3, 0, 4)
    marks = np.append(np.sort([0, 1 / 2, 1 / 4, 1 / 8][:early]), np.arange(1, count - early + 1))
    return marks / max(count - early, 1)


Validator = Callable[[Training, Metrics], Training]


class Recorder(Hook):
    """Adds a record for each hundredth of the run, and finishes it after the last.

    Under a budget in minutes it leaves out those that would crowd out learning, and so it does the
    validations too, unless they are `required`.
    """

    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        stepper: Stepper,
        validators: Sequence[Validator],
        then: Sequence[Hook] = (),
        *,
        required: bool,
    ) -> None:
        """The `validators` add to each record that has a validation. `then` see every new one."""
        self._settings, self._clock, self._stepper = settings, clock, stepper
        self._validators, self._then = validators, then
        self._required = required
        self.marks = validation_marks(settings.validations)
        self._took: dict[str, list[float]] = {"record": [], "validation": []}

    @property
    def validation_seconds(self) -> float:
        """Of the latest but the first, whose time is the compiler's."""
        took = self._took["validation"]
        return took[-1] if len(took) > 1 else 0.0

    def __call__(self, training: Training) -> Training:
        history, step, last = training.history, training.step, training.step >= training.steps
        if training.finished:
            return training
        if history and history[-1]["step"] == step:
            # If it is the last, the run had ended here, and a raised budget has bought no step.
            return training.replace(finished=last)
        validating = step >= self._validation_step(training)
        if validating:
            training = training.replace(
                validated=len(self.marks) if last else training.validated + 1
            )
            validating = last or self._required or self._affords("validation")
        recording = not history or step >= _record_step(history[-1]["step"], training.steps)
        if not (last or validating or (recording and self._affords("record"))):
            return training
        started = time.monotonic()
        metrics = self._stepper.peek(training.state)
        training = training.replace(
            history=(*history, _record(training.state, metrics)), finished=last
        )
        if validating or (last and len(self.marks)):
            for validator in self._validators:
                training = validator(training, metrics)
            self._took["validation"].append(time.monotonic() - started)
        else:
            self._took["record"].append(time.monotonic() - started)
            if not (len(self.marks) and any(map(is_validated, history))):
                training = training.replace(best=Best.of(training.state))
        for hook in self._then:
            training = hook(training)
        return training.noted(seconds=round(self._clock.seconds, 3))

    def owed(self, training: Training) -> float:
        """The seconds of the validations before the last that cannot be left out."""
        count = max(0, len(self.marks) - training.validated - 1)
        return self._required * count * self.validation_seconds

    def due(self, training: Training) -> float:
        step, timed = training.step, self._settings.minutes is not None
        mark = min(self._validation_step(training), _record_step(step, training.steps))
        return max(mark, step + (self._stepper.least_steps(training.state) if timed else 1))

    def _validation_step(self, training: Training) -> float:
        if training.validated >= len(self.marks):
            return math.inf
        return math.ceil(self.marks[training.validated] * training.steps - 1e-6)

    def _affords(self, what: str) -> bool:
        """Whether one more like the last keeps to their share. The first one had to compile."""
        took = self._took[what][1:]
        share = _MOST_VALIDATING if what == "validation" else _MOST_RECORDING
        return sum(took + took[-1:]) <= share * (self._stepper.seconds + self._clock.budget / 10)


def _record_step(after: int, steps: int) -> int:
    """The first that lies in a later hundredth of the run."""
    return -(-(after * NUM_RECORDS // max(steps, 1) + 1) * steps // NUM_RECORDS)


def _record(state: TrainState, metrics: Metrics) -> Record:
    if state.rule.lbfgs:
        return {"step": int(state.step), **lbfgs.record(state)}
    numbers = {f"dream_{name}": x for name, x in metrics.diagnostics.items()}
    numbers |= _measured(state, metrics.day, metrics.dream)
    record = {"step": int(state.step), **{name: float(x) for name, x in sorted(numbers.items())}}
    if math.isnan(record.get("gap", 0)):  # one row or one chain has no standard error
        del record["gap"]
    return record


@jax.jit
def _measured(state: TrainState, day: Phase, dream: Phase | None) -> dict[str, Any]:
    """Kept out of the step, which it would slow."""
    model, objective = state.model, state.rule.objective
    numbers = {}
    if isinstance(objective, OwnObjective):
        key = jax.random.fold_in(state.key, state.step)
        numbers["batch_loss"] = objective(model, day, dream, key)
    if objective is objectives.pseudolikelihood:
        numbers["batch_pseudolikelihood"] = -objectives.pseudolikelihood(model, day)
    if state.rule.day is None:
        numbers["batch_log_likelihood"] = -objectives.exact(model, day)
    if dream is None:
        return numbers
    numbers |= {
        f"{name}_goodness": jax.numpy.average(model.goodness(phase.states), weights=phase.weights)
        for name, phase in (("day", day), ("dream", dream))
    }
    if sum(x.size for x in jax.tree.leaves(state.parameters)) <= _MOST_FOR_GAP:
        numbers["gap"] = gap(
            lambda x, states: state.build(x).goodness(states), state.parameters, day[:2], dream[:2]
        )
    return numbers
