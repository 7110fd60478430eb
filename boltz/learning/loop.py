"""The host's side of training: it feeds the compiled steps, validates, and keeps the best model."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.errors import DivergenceError
from boltz.core.estimate import Estimate
from boltz.core.ladder import Ladder
from boltz.core.packing import packed, unpacked
from boltz.core.protocols import Parameters, is_directed
from boltz.kernels.random import key_of
from boltz.learning import budget as budgets
from boltz.learning import hosts, replicas, supply
from boltz.learning.batches import Batches
from boltz.learning.cross_validation import Choice, Chooser, CrossValidation
from boltz.learning.mistakes import MOST_ROWS, Quiz
from boltz.learning.resampling import Resampled
from boltz.learning.rival import Rival
from boltz.learning.rule import BaseRule
from boltz.learning.standing import Ledger, Record, Standing
from boltz.learning.state import Caution, Decay, Observed, State
from boltz.learning.trajectory import Trajectory
from boltz.learning.trial import Fold
from boltz.learning.validation import entries, on_host
from boltz.learning.validators import validator_for

_CALL_SECONDS = 2.0  # a signal waits for the compiled call
_MAX_VALIDATING = 0.2  # of a budget in minutes
_CHUNK_BYTES = 2**24  # of batches, sent to the device at once


class Training:
    """A run in progress. Call `choose` once. Then, until `finished`, call `record` when
    `record_due`, and else `advance`."""

    def __init__(
        self,
        rule: BaseRule,
        batches: Batches,
        valid: tuple[np.ndarray, np.ndarray | None],
        seed: int,
        ladder: Ladder,
        team: hosts.Team | None = None,
        resampled: Resampled | None = None,
        rival: Rival | None = None,
        folds: Sequence[Fold] = (),
        *,
        held_out: bool = True,
        fair: bool = True,
        own_decay: bool = False,
        choice: Choice | None = None,
    ) -> None:
        """`valid` holds the validation rows and their weights, which unless `held_out` are the
        training rows. `ladder` is the first model's. `resampled` holds the batches of its bootstrap
        replicas, if it has any. `choice` is one that an earlier run made for these rows. The
        folds are not `fair` if the first model has learned from them."""
        self._folds, self._seed, self._own_decay = folds, seed, own_decay
        self._held_out, self._fair = held_out, fair
        self._clock = time.monotonic()
        self.rule, self.settings, self._batches = rule, rule.settings, batches
        self._validator = validator_for(rule, batches, valid, rival)
        init_key, self._key, self._valid_key = jax.random.split(key_of(seed), 3)
        self.state = rule.init(init_key)
        self._resampled, num_bytes = resampled, batches.num_bytes
        if resampled is not None:
            self.state = self.state._replace(replicas=replicas.join(rule, init_key, len(resampled)))
            num_bytes += resampled.num_bytes
        self.best: Parameters = on_host(self.state.average)
        self._quizzes: dict[str, Quiz] = {}
        if self.settings.log_errors:
            columns = rule.build(self.best).columns
            splits = {"train": (batches.typical(MOST_ROWS), None), "valid": valid}
            self._quizzes = {name: Quiz(name, columns, *x) for name, x in splits.items()}
        self.trajectory, self.ledger = Trajectory.continuing(ladder), Ledger(choice=choice)
        self._capacity = int(np.clip(_CHUNK_BYTES // num_bytes, 1, 256))
        if isinstance(self.state.dream, supply.Reads):  # which are good for one step
            self._capacity = 1
        self._seconds_per_step: float | None = None
        self._calls = 0
        self.team = team
        self._shared: State | None = None  # the state that the followers hold too

    def take(self, standing: Standing) -> None:
        self.state, self.best, self.trajectory, self.ledger = standing

    def restore(self, standing: Standing) -> None:
        self.take(standing)
        self._clock -= standing.ledger.seconds
        self._reschedule()

    def choose(self) -> None:
        """Cross-validates, if the run has folds and has not yet done so for its budget."""
        settings, earlier = self.settings, self.ledger.choice
        if not self._folds or (earlier and earlier.budget == [settings.steps, settings.minutes]):
            return
        left = settings.minutes and max(60 * settings.minutes - self.seconds, 1e-3)
        chooser = Chooser(
            CrossValidation(self.rule, self._folds, self._seed), left, fair=self._fair
        )
        if earlier is None:
            choice = chooser.choose(own_decay=self._own_decay)
        else:
            choice = chooser.extend(earlier, self.step)
        self.ledger = dataclasses.replace(self.ledger, choice=choice)
        self._reschedule()

    def _reschedule(self) -> None:
        """Under a raised budget, the last record lies earlier in the schedule than it did."""
        if (ledger := self.ledger).history and not self.finished:
            last = ledger.history[-1]
            progress = float(self._budget().progress(last["step"], last["seconds"]))
            self.ledger = dataclasses.replace(ledger, recorded=min(ledger.recorded, progress))

    def best_model(self, *, with_replicas: bool = False) -> Any:
        model = self.rule.build(jax.tree.map(jnp.array, self.best))
        if with_replicas and self.state.replicas is not None:
            model.replicas = replicas.as_models(self.rule, self.state.replicas, self.ledger)
        if not is_directed(model):
            model.ladder = self.trajectory.ladder(self.ledger.best_step)
        return model

    @property
    def scored_on(self) -> str:
        if self._held_out:
            return "valid"
        choice = self.ledger.choice
        return "folds" if (choice.score if choice else self._folds and self._fair) else "train"

    @property
    def score(self) -> Estimate | None:
        """The log-likelihood of the model that is kept, on the rows that `scored_on` names."""
        best, choice = self.ledger.best, self.ledger.choice
        if self.scored_on == "folds":  # which speak only for a fit that has reached its end
            return Estimate(**choice.score) if self.finished and choice and choice.score else None
        if self.scored_on == "train" and best is not None:
            return dataclasses.replace(best, detail=f"of the training rows; {best.detail}")
        return best

    @property
    def history(self) -> list[Record]:
        """The records. After cross-validation, what was measured on the way may not be held out."""
        if self._held_out or self.ledger.choice is None:
            return list(self.ledger.history)
        records = [
            {key.replace("valid_", "train_"): x for key, x in record.items()}
            for record in self.ledger.history
        ]
        if records and (first := self.ledger.choice.first_score):
            records[0] |= entries(Estimate(**first))
        if self.scored_on == "folds" and self.score is not None:
            records[-1] |= entries(self.score)
        return records

    @property
    def step(self) -> int:
        return int(self.state.step)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._clock

    @property
    def progress(self) -> float:
        return float(self._budget().progress(self.step, self.seconds))

    @property
    def finished(self) -> bool:
        return self.ledger.ended == (self.settings.steps, self.settings.minutes)

    @property
    def record_due(self) -> bool:
        return self._crossed(budgets.record_marks(self.settings.validations), self.progress)

    def advance(self, limit: int | None = None) -> None:
        """Makes one compiled call: to the next record, but for at most `limit` steps."""
        step, pace, budget = self.step, self._seconds_per_step, self._budget()
        num_steps = 1
        if pace is not None:
            marks = budgets.record_marks(self.settings.validations)
            mark = marks[min(budgets.passed(marks, self.progress), len(marks) - 1)]
            to_mark = budget.steps_until(mark, step, self.seconds, pace)
            num_steps = min(
                to_mark, math.ceil(_CALL_SECONDS / pace), self._capacity, limit or to_mark
            )
        # Each step takes the rate at its middle, so neither the first nor the last is wasted.
        ahead, started = np.arange(self._capacity) + 0.5, self.seconds
        progress = budget.progress(step + ahead, started + ahead * (pace or 0)).astype(np.float32)
        caution = self.ledger.caution
        if progress[0] >= np.float32(self.settings.pseudolikelihood_start or 0):
            self.state = supply.fetched(self.rule, self.state, self._key)
        if self.team is not None:
            # The state travels only when the host has changed it, as a restore or a setback does.
            arrays = [progress, *([] if self.state is self._shared else packed(self.state))]
            self.team.order("advance", arrays, num_steps=int(num_steps), caution=caution)
        if not self._call(progress, num_steps, caution):
            raise DivergenceError(
                f"Training diverged at step {self.step}: a parameter is no longer finite. "
                "Train again with a lower learning rate."
            )
        if self._calls:  # the first call's time is that of the compiler
            self._seconds_per_step = max(1e-7, (self.seconds - started) / num_steps)
        self._calls += 1
        if self.ledger.start is None:
            self.ledger = dataclasses.replace(self.ledger, start=self.seconds)

    def obey(self, order: hosts.Order) -> None:
        """In a follower, makes the call that the leader's `advance` makes."""
        progress, *state = order.arrays
        if state:
            self.state = unpacked(state, self.state)
        rate, renewal, decay, brake = order.fields["caution"]
        caution = Caution(rate, renewal, decay and Decay(*decay), brake)
        self._call(progress, order.fields["num_steps"], caution)

    def _call(self, progress: np.ndarray, num_steps: int, caution: Caution) -> bool:
        """Returns whether the parameters are still finite."""
        with contextlib.nullcontext() if self.team is None else self.team.in_step():
            if self.team is not None and self._shared is None:
                hosts.link_devices()
            span = (self.step, num_steps, self._capacity)
            batches: Any = self._batches.chunk(*span)
            if self._resampled is not None:
                batches = (batches, self._resampled.chunk(*span))
            self.state, finite = self.rule.advance(
                self.state, self._key, batches, progress, num_steps, caution
            )
            self._shared = self.state
            return bool(finite)

    def record(self) -> Standing:
        """Measures the present step, and changes nothing: hand the result to `take`."""
        step, progress = self.step, self.progress
        state, ensemble = self.state._replace(replicas=None), self.state.replicas
        standing = Standing(state, self.best, self.trajectory, self.ledger)
        batch = jax.tree.map(lambda x: x[0], self._batches.chunk(step, 1, 1))
        observed = self.rule.observe(supply.fetched(self.rule, state, self._key), self._key, batch)
        record: Record = {"step": step, **{name: float(x) for name, x in observed.numbers.items()}}
        if math.isnan(record.get("gap", 0)):  # one row or one chain has no standard error
            del record["gap"]
        if self._validation_due(progress):
            standing, found = self._validate(standing, observed, last=progress >= 1)
            record |= found
            if ensemble is not None:
                ensemble, record["replica_spread"] = replicas.follow(
                    ensemble, standing, found, last=progress >= 1
                )
        if ensemble is not None:
            ensemble = replicas.passing(ensemble, step, progress)
        record["seconds"] = round(self.seconds, 3)
        ended = progress >= 1 or record.get("matched")
        ledger = dataclasses.replace(
            standing.ledger,
            history=(*standing.ledger.history, record),
            recorded=self.progress,  # marks that the clock passed meanwhile are skipped
            ended=(self.settings.steps, self.settings.minutes) if ended else None,
        )
        same = standing.state is state and ensemble is self.state.replicas  # as the followers hold
        state = self.state if same else standing.state._replace(replicas=ensemble)
        return standing._replace(state=state, ledger=ledger)

    def _validation_due(self, progress: float) -> bool:
        minutes, ledger = self.settings.minutes, self.ledger
        # Validation has a least cost, which must not crowd learning out of a short run.
        spent = minutes is not None and ledger.validating > _MAX_VALIDATING * 60 * minutes
        marks = budgets.validation_marks(self.settings.validations)
        return progress >= 1 or (self._crossed(marks, progress) and not spent)

    def _validate(
        self, standing: Standing, observed: Observed, *, last: bool
    ) -> tuple[Standing, Record]:
        started, key = self.seconds, jax.random.fold_in(self._valid_key, self.step)
        standing, record = self._validator.run(standing, key, observed, last=last)
        for name, quiz in self._quizzes.items():
            model = self.rule.build(self.state.average)
            record[f"{name}_error"], record[f"{name}_log_loss"] = quiz.marked(model, key)
        if not self.step:  # the first validation's time is that of the compiler
            return standing, record
        ledger, took = standing.ledger, self.seconds - started
        reserve = max(ledger.reserve, self._validator.reserve(ledger, record, took))
        ledger = dataclasses.replace(ledger, reserve=reserve, validating=ledger.validating + took)
        return standing._replace(ledger=ledger), record

    def _budget(self) -> budgets.Budget:
        start = math.inf if self.ledger.start is None else self.ledger.start
        if (choice := self.ledger.choice) and choice.steps:
            return budgets.Budget(choice.steps, None)  # as the folds' fits, which kept to the clock
        return budgets.Budget(
            self.settings.steps, self.settings.minutes, start, self.ledger.reserve
        )

    def _crossed(self, marks: np.ndarray, progress: float) -> bool:
        """Whether a mark lies between the last record and now. The start and end are marks."""
        if not self.ledger.history or progress >= 1:
            return True
        return budgets.passed(marks, progress) > budgets.passed(marks, self.ledger.recorded)
