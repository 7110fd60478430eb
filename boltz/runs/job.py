"""The first state, the batches and the hooks that carry out a `Plan`, and what they come to."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from boltz.core import devices
from boltz.core.estimate import Estimate
from boltz.core.protocols import ladder_of
from boltz.learning import bootstrap as replicas
from boltz.learning import hosts, priors, step
from boltz.learning.batches import Batches, Whole
from boltz.learning.cross_validation import Chooser, CrossValidation, Trials
from boltz.learning.hooks import NUM_RECORDS, Clock, Convergence, Recorder, Schedule
from boltz.learning.loop import Hook, Stepper
from boltz.learning.settings import Settings
from boltz.learning.start import Start
from boltz.learning.state import TrainState
from boltz.learning.training import SCORES, Best, Choice, Record, Training, Trajectory
from boltz.learning.validation import Errors, PseudoValidation, Validation, entries
from boltz.runs import bootstrap, folds, model_file, parts
from boltz.runs.plan import Plan, Run, terms
from boltz.runs.signals import Signals
from boltz.runs.workdir import Workdir

_FIRST_FORECAST = 1000  # steps, until the pace of a run in minutes is known

_log = logging.getLogger("boltz")


class Job:
    """One process's share of a run.

    Attributes:
        settings: The plan's, or those that a resumed run has stored.
        first: The run before this job's first step.
    """

    def __init__(
        self, plan: Plan, settings: Settings, started: float, team: hosts.Team | None = None
    ) -> None:
        if team is not None and team.leads:  # only it has read the settings that a run stored
            team.order(hosts.BEGIN, terms=terms(plan), settings=vars(settings))
        self.plan, self.settings, self.clock = plan, settings, Clock(settings.minutes, started)
        self._summed: tuple[Best, str] | None = None  # with its checksum
        self.data = data = folds.used(plan.data, settings)
        held, weights = "valid" if len(data.valid) else "train", data.weights.get("train")
        if settings.objective == "pseudolikelihood" and not {"objective", "lbfgs"} & {*plan.given}:
            _log.info(
                "A Potts model this large learns by its pseudolikelihood, which suits contacts and "
                'mutations. For samples, objective="likelihood" is better, and much slower.'
            )
        if settings.folds:
            _log.info(
                "The fit has %d folds, and learns from %d rows.", settings.folds, len(data.train)
            )
        elif held == "train":
            _log.info("No rows are held out, so the model is scored by its training likelihood.")
        raw = None if plan.raw is plan.data else folds.used(plan.raw, settings).train
        self.batches = (Whole if settings.lbfgs else Batches)(
            data.train, plan.model.columns, settings.batch_size, plan.seed, weights, raw
        )
        self._start = plan.start if data is plan.data else plan.begun(data.train, weights)[0]
        if size := settings.receptive_field:
            shares = priors.decay_shares(
                self._start.model, self.batches.typical(priors.FIELD_ROWS), size
            )
            self._start = self._start._replace(decay_shares=shares)

        state = self._init(self._start)
        streams = bootstrap.streams(settings, data, self.batches, plan.seed)
        others = [self._init(self._start, replica) for replica in range(len(streams))]
        steps = _FIRST_FORECAST if settings.steps is None else settings.steps
        interval = -(-(settings.steps or 10 * _FIRST_FORECAST) // NUM_RECORDS)
        self.stepper = Stepper(
            self.batches, *streams, devices=devices.visible(), team=team, interval=interval
        )
        penalty = "weight_decay" not in plan.given and not settings.folds and plan.past.penalty
        self.first = Training(
            state,
            steps,
            Best.of(state),
            trajectory=Trajectory.continuing(ladder_of(plan.model)),
            replicas=replicas.first_set(others) if others else None,
            choice=Choice.from_penalty(penalty) if penalty else None,
        )

        valid = getattr(data, held), data.weights.get(held)
        kind = PseudoValidation if settings.objective == "pseudolikelihood" else Validation
        validation = kind(
            state, settings, self.batches, valid, plan.seed, self.clock, plan.incumbent
        )
        errors = [Errors(plan.model, self.batches, valid)] if settings.log_errors else []
        then = [replicas.Follow()] if others else []
        required = "validations" in plan.given and "train.validations" not in plan.defaulted
        own = [plan.own_metrics] if plan.own_metrics else []  # before a rollback changes the model
        self._recorder = recorder = Recorder(
            settings, self.clock, self.stepper, [*own, validation, *errors], then, required=required
        )

        def reserve(training: Training) -> float:
            return recorder.owed(training) + validation.reserve(
                training, recorder.validation_seconds
            )

        self._schedule = Schedule(state, settings, self.clock, self.stepper, reserve)

    def _init(self, start: Start, replica: int | None = None) -> TrainState:
        plan = self.plan
        return step.init(
            *(start, self.settings, plan.seed),
            optimizer=plan.optimizer,
            dream=plan.dream,
            objective=plan.own_objective,
            transform=plan.transform,
            batch_rows=self.batches.size,
            replica=replica,
        )

    def hooks(self, watching: Sequence[Hook], signals: Signals) -> list[Hook]:
        """In their order, around those that only look on."""
        catch_up = [replicas.CatchUp(self.settings, self.stepper)] if self.first.replicas else []
        if (team := self.stepper.team) is not None:
            team.guard = lambda: signals.deferred(lambda: team.signal)
        ending = [Convergence()] if self.settings.lbfgs else []
        return [*catch_up, *ending, self._recorder, *watching, self._schedule]

    def resume(self, folder: Workdir) -> None:
        """Makes `first` the run as its last checkpoint has it, if there is one."""
        if (found := folder.restore(self.first, self.settings)) is None:
            return
        self.first, self.clock.earlier, self.stepper.seconds = found
        if self.first.step:
            _log.info("Resuming at step %d.", self.first.step)
        if self.first.step and self.settings.minutes is not None:
            forecast = int(self.first.step * self.clock.budget / max(self.clock.earlier, 1e-3))
            self.first = self.first.replace(steps=min(forecast, self.settings.steps or forecast))

    def chosen(self, training: Training) -> Training:
        """Ready for the loop. It cross-validates, if it has not yet done so for this budget."""
        settings, earlier = self.settings, training.choice
        if settings.folds and not (
            earlier and earlier.budget == [settings.steps, settings.minutes]
        ):
            left = settings.minutes and max(self.clock.left, 1e-3)
            chooser = Chooser(self._folds(), left, fair=not self.plan.past.saw_table)
            if earlier is None:
                choice = chooser.choose(
                    own_decay="weight_decay" in self.plan.given,
                    own_aim=parts.has_own_aim(self.plan.own_objective),
                )
            else:
                choice = chooser.extend(earlier, training.step)
            training = training.replace(choice=choice)
        training = self._schedule(training)
        # Under a raised budget or another number of validations, its step says how many lie behind.
        behind = int((self._recorder.marks <= training.progress + 1e-9).sum())
        return training.replace(validated=min(training.validated, behind))

    def _folds(self) -> CrossValidation:
        def trials(batches: Batches, valid: Any, start: Start | None) -> Trials:
            start = (start or self._start)._replace(decay_shares=self._start.decay_shares)
            return Trials(self._init(start), self.settings, batches, valid)

        each = folds.folds_of(
            self.data,
            self.settings.folds,
            self.batches,
            lambda *x: self.plan.begun(*x)[0],
            self.plan.seed,
        )
        return CrossValidation([trials(*fold) for fold in each])

    def scored_on(self, training: Training) -> str:
        if len(self.data.valid):
            return "valid"
        fair = self.settings.folds and not self.plan.past.saw_table
        return "folds" if (training.choice.score if training.choice else fair) else "train"

    def score(self, training: Training) -> Estimate | None:
        """The log-likelihood of the model that is kept, on the rows that `scored_on` names."""
        best, choice, scored_on = training.best.estimate, training.choice, self.scored_on(training)
        if scored_on == "folds":  # which speak only for a fit that has reached its end
            return (
                Estimate(**choice.score) if training.finished and choice and choice.score else None
            )
        if scored_on == "train" and best is not None:
            return dataclasses.replace(best, detail=f"of the training rows; {best.detail}")
        return best

    def history(self, training: Training) -> list[Record]:
        """The records. After cross-validation, what was measured on the way may not be held out."""
        if len(self.data.valid) or training.choice is None:
            return list(training.history)
        names = {f"valid_{name}": f"train_{name}" for name in SCORES}
        records = [
            {names.get(key, key): x for key, x in record.items()} for record in training.history
        ]
        if records and (first := training.choice.first_score):
            records[0] |= entries(Estimate(**first))
        if self.scored_on(training) == "folds" and (score := self.score(training)) is not None:
            records[-1] |= entries(score)
        return records

    def best_model(self, training: Training, *, with_replicas: bool = False) -> Any:
        model, score = training.state.build(training.best.parameters), self.score(training)
        if with_replicas:
            model.replicas = replicas.as_models(training, self.settings)
        if training.state.rule.day is not None:
            model.ladder = training.trajectory.ladder(training.best.step)
        if self._summed is None or self._summed[0] is not training.best:  # which is slow when large
            self._summed = training.best, model_file.checksum(model)
        model.schema = self.data.schema
        model.origin = {
            **self.plan.table,
            "step": training.best.step,
            "scored_on": self.scored_on(training),
            "score": score and score.to_dict(),  # which is of these parameters, and no others
            "model": self._summed[1],
            "chosen": training.choice and training.choice.penalty(),
        }
        return model

    def result(self, training: Training) -> Run:
        model, history = self.best_model(training, with_replicas=True), self.history(training)
        return Run(model, history, self.score(training), training.best.step, training.step)
