"""Runs the trials of one table. It is handed the training and the validation rows alone."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from boltz.core import devices
from boltz.core.errors import InputError
from boltz.inference import validation
from boltz.inference.effort import evenly_spaced
from boltz.learning import defaults, step
from boltz.learning.batches import Batches
from boltz.learning.cross_validation import CrossValidation, Fit, Trials
from boltz.learning.start import Start, prepare
from boltz.learning.state import Decay
from boltz.runs.search.candidates import Candidate, SearchSpace

Rows = tuple[np.ndarray, np.ndarray | None]  # with their weights

_RBM_SWEEPS = 4
_DEEP_ENTRIES, _DEEP_ROWS = 2**18, 512  # that a deep model is scored on, and the least rows
_LATERAL_SECONDS = 3e-5  # for each squared unit: about 500 steps of a pairwise model on two cores
_UNTIMED_SECONDS = 1200  # what a budget in steps counts as there, which bounds the memory

_log = logging.getLogger("boltz")


class _Best(NamedTuple):
    trial: tuple[Candidate, int]  # with its steps
    value: float
    model: Any


def credited(pair: Any, value: float, rows: np.ndarray, weights: np.ndarray | None) -> float:
    """What four experts should reach, where this pair has the log-likelihood `value` on the rows.

    K of them gain about 1 − 1/K of what any number would, so four gain half as much again. The gain
    is over the better of the two, or a pair would be rewarded for an expert that failed to learn.
    """
    mean = validation.score(pair, jax.random.key(0), rows, weights, 1).value
    each = np.asarray(pair.log_probs(np.float32(rows[evenly_spaced(len(rows), _DEEP_ROWS)])))
    differences = (each[0] - each[1])[np.isfinite(each).all(0)]
    better = mean + (abs(differences.mean()) / 2 if len(differences) else 0)
    return float(value + max(value - better, 0) / 2)


class Search:
    def __init__(
        self,
        build: Callable[[dict[str, Any]], Any],
        families: Sequence[str],
        train: Rows,
        valid: Rows,
        given: Mapping[str, Any],
        seed: int,
        folds_of: Callable[[Batches, Any], list[tuple]] | None = None,
    ) -> None:
        """`build(keys)` makes a model. `families` suit the data, besides the pairwise ones. `given`
        are settings for every trial. With `folds_of(batches, model)`, trials are cross-validated
        on `train`, and leave no model."""
        self._folds_of = folds_of
        self._build, self._train, self._valid = build, train, valid
        self._given, self._seed = {**given, "steps": 1, "validations": 1}, seed
        self._trials: dict[tuple[str, int], Trials | CrossValidation] = {}
        self._paces: dict[tuple[str, int], float] = {}
        self._best: dict[tuple[str, int], _Best] = {}
        self._least = self._start(Candidate("rbm", 1, 0, None))
        self._scale = self._least.model.columns.coupling_scale
        self._others = {x: penalty for x in families if (penalty := self._usual_penalty(x))}
        if self._others.keys() & {"gru", "pixel_cnn"}:
            self._others.pop("nade", None)

    def _usual_penalty(self, family: str) -> float | None:
        """None if the family refuses the columns or the settings."""
        x = Candidate(family, 1, 0, None)
        try:
            settings = defaults.resolve(self._given, self._start(x))
        except InputError as error:
            _log.info("Not trying the family %s. %s", family, error)
            return None
        return settings.decoupled_decay if x.is_deep else settings.weight_decay / self._scale**2

    def space(self, seconds: float | None) -> SearchSpace:
        variances = self._least.variances
        lateral = _LATERAL_SECONDS * len(variances) ** 2 <= (seconds or _UNTIMED_SECONDS)
        return SearchSpace(
            self._least.num_rows, len(variances), float(variances.sum()), lateral, self._others
        )

    def penalty(self, x: Candidate) -> dict[str, Any]:
        """As settings, for the table's own units."""
        if x.is_deep:
            return {"weight_decay": 0.0, "decoupled_decay": x.weight_decay}
        knee = x.decay_knee and x.decay_knee / self._scale
        return {"weight_decay": x.weight_decay * self._scale**2, "decay_knee": knee}

    def _fit(self, x: Candidate, steps: int) -> Fit:
        found = self.penalty(x)
        decay = Decay(found["weight_decay"], found.get("decay_knee"))
        return Fit(decay, steps, x.rate, found.get("decoupled_decay"))

    def overrides(self, x: Candidate) -> dict[str, Any]:
        """Settings in which it departs from the defaults. Against a clock, an RBM gains more from
        further steps than from further sweeps."""
        free = not self._least.model.columns.inputs and self._given.get("persistent", True)
        plain = free and not self._given.keys() & {"sampler", "dream_sweeps"}
        return {"dream_sweeps": _RBM_SWEEPS} if plain and x.family == "rbm" else {}

    def seconds_per_step(self, x: Candidate) -> float:
        if x.shape not in self._paces:
            self._paces[x.shape] = self._of(x).seconds_per_step()
        return self._paces[x.shape]

    def learning_rate(self, x: Candidate) -> float:
        return x.rate * self._of(x).settings.learning_rate

    def run(self, x: Candidate, steps: int) -> float | None:
        """The validation log-likelihood, unless it diverged or collapsed weights may flatter it."""
        if isinstance(trials := self._of(x), CrossValidation):
            each = trials.run(self._fit(x, steps))
            return None if not each or any(x.collapsed for x in each) else trials.typical(each)
        if (tried := trials.run(self._fit(x, steps))) is None:
            return None
        model, estimate = tried
        if estimate.collapsed or not np.isfinite(estimate.value):
            return None
        if x.is_product:
            return credited(model, float(estimate.value), *self._held_out(x))
        if x.shape not in self._best or estimate.value > self._best[x.shape].value:
            self._best[x.shape] = _Best((x, steps), estimate.value, model)
        return float(estimate.value)

    def model(self, x: Candidate, steps: int) -> Any:
        """Of a trial that gave a value. It is made again unless it is in memory."""
        if (best := self._best.get(x.shape)) and best.trial == (x, steps):
            return best.model
        trials = self._of(x)
        assert isinstance(trials, Trials)
        tried = trials.run(self._fit(x, steps))
        return tried and tried[0]

    def _held_out(self, x: Candidate) -> Rows:
        """To score them all could take a deep model longer than its trial."""
        rows, weights = self._valid
        some = evenly_spaced(len(rows), max(_DEEP_ROWS, _DEEP_ENTRIES // rows.shape[1]))
        return (
            (rows[some], None if weights is None else weights[some]) if x.is_deep else self._valid
        )

    def _start(self, x: Candidate) -> Start:
        return prepare(self._build(x.keys()), *self._train)

    def _of(self, x: Candidate) -> Trials | CrossValidation:
        if (shape := x.shape) not in self._trials:
            start, (rows, weights) = self._start(x), self._train
            settings = defaults.resolve(self.overrides(x) | self._given, start)
            batches = Batches(rows, start.model.columns, settings.batch_size, self._seed, weights)

            def trials(batches: Batches, valid: Rows, own: Start | None, among: Any = ()) -> Trials:
                first = step.init(own or start, settings, self._seed)
                return Trials(first, settings, batches, valid, among)

            if self._folds_of is None:
                self._trials[shape] = trials(batches, self._held_out(x), start, devices.visible())
            else:
                folds = self._folds_of(batches, self._build(x.keys()))
                self._trials[shape] = CrossValidation([trials(*fold) for fold in folds])
        return self._trials[shape]
