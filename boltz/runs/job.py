"""A `Plan` is what was asked for, checked. A `Job` puts together the parts that carry it out."""

import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax

import boltz
from boltz.core import checks, devices
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.packing import packed
from boltz.core.protocols import check_model, ladder_of
from boltz.data.dataset import Dataset
from boltz.learning import bootstrap as replicas
from boltz.learning import defaults, hosts, phases, priors, step
from boltz.learning.batches import Batches
from boltz.learning.cross_validation import Chooser, CrossValidation, Trials
from boltz.learning.hooks import Clock, Recorder, Schedule
from boltz.learning.loop import Hook, Stepper
from boltz.learning.settings import TYPES, Settings
from boltz.learning.start import Start, prepare
from boltz.learning.state import TrainState
from boltz.learning.training import Best, Choice, Record, Training, Trajectory
from boltz.learning.validation import Errors, Incumbent, PseudoValidation, Validation, entries
from boltz.runs import (
    board,
    bootstrap,
    families,
    folds,
    masks,
    model_file,
    origin,
    preflight,
    sources,
)
from boltz.runs.identity import Identity
from boltz.runs.lock import Lock
from boltz.runs.signals import Signals
from boltz.runs.workdir import Workdir

_FIRST_FORECAST = 1000  # steps, until the pace of a run in minutes is known

_log = logging.getLogger("boltz")


@dataclasses.dataclass(frozen=True)
class Run:
    """What `fit` returns.

    Attributes:
        model: The model with the best validation log-likelihood; after cross-validation, the last.
        history: The records, as in metrics.jsonl.
        validation: That log-likelihood; None if the run has had no validation. If no rows
            were held out it is cross-validated, or else of the training rows, as its `detail` says.
        best_step: The step at which `model` was taken; 0 for the model of a search's trial.
        step: How many steps were made.
    """

    model: Any = dataclasses.field(repr=False)
    history: list[Record] = dataclasses.field(repr=False)
    validation: Estimate | None
    best_step: int
    step: int


@dataclasses.dataclass
class Plan:
    """Making one writes nothing, and refuses whatever would stop the run later.

    Attributes:
        given: The settings that the user chose.
        may_refit: Whether the model may learn from the validation rows. Not if the caller has them.
        defaulted: Those of the model's config keys that the user did not choose.
        fresh: Whether the model has just been constructed.
        read: The other files that the run was made from.
    """

    model: Any
    data: Dataset
    given: Mapping[str, Any]
    seed: int = 0
    optimizer: Any = None
    dream: Any = None
    may_refit: bool = True
    defaulted: Collection[str] = ()
    fresh: bool = False
    incumbent: Incumbent | None = None
    read: Collection[Any] = ()

    def __post_init__(self) -> None:
        model, data, optimizer, dream = self.model, self.data, self.optimizer, self.dream
        check_model(model)
        self.seed, self.read = (
            checks.whole("seed", self.seed, 0),
            [*self.read, *self.given.values()],
        )
        preflight.check_data(data, model, training=True)
        self.given = {key: x for key, x in self.given.items() if x is not None or key not in TYPES}
        self.start, given = self.begun(data.train, data.weights.get("train"))
        settings = defaults.resolve(
            given, self.start, own_optimizer=optimizer is not None, own_dream=dream is not None
        )
        self.table = origin.of_data(data)
        self.past = origin.past(model, self.table["table"])
        settings = folds.settled(
            settings, given, self.start.model, data, dream, may_refit=self.may_refit, past=self.past
        )
        self.settings = bootstrap.settled(settings, data)
        preflight.check_parts(given, self.settings, optimizer, dream)
        preflight.check_learning(self.start.model, self.settings, data, optimizer, dream)
        bootstrap.check_memory(self.start.model, self.settings, data, dream)

    def begun(self, rows: Any, weights: Any) -> tuple[Start, dict[str, Any]]:
        """For these rows. In the settings, each mask has become its checksum."""
        return masks.applied(prepare(self.model, rows, weights), self.given, self.data.schema.names)

    def finished_in(self, folder: Workdir) -> Run | None:
        """The run in `folder`, if it has spent this budget and its results are all in place.
        Refuses a folder that holds another run."""
        sources.check(folder, self.data, self.read)
        settings, summary = self._identity(folder).settings, folder.read_summary()
        model_file.check_code(self.model, folder.model)
        budget = {"steps": settings.steps, "minutes": settings.minutes}
        if summary.get("status") != "finished" or summary.get("budget") != budget:
            return None
        try:
            model, history = model_file.load_like(self.model, folder.model), folder.read_metrics()
            score = summary["valid_log_likelihood"] and Estimate(**summary["valid_log_likelihood"])
            run = Run(model, history, score, summary["best_step"], summary["step"])
            lacking = settings.bootstrap and run.step and model.replicas is None
            whole = history[-1]["step"] == run.step and (
                (_has_outputs(folder, settings) and not lacking) or not folder.checkpoints.exists()
            )
        except (InputError, FileNotFoundError, LookupError, TypeError, ValueError):
            return None  # the last checkpoint gives them back
        if whole:
            _log.info("%s has already finished. Raise steps or minutes to extend it.", folder.path)
        return run if whole else None

    @contextlib.contextmanager
    def claimed(self, folder: Workdir) -> Iterator[tuple[Identity, Lock]]:
        folder.path.mkdir(parents=True, exist_ok=True)
        with Lock(folder.path) as lock:
            yield self._identity(folder), lock

    def begin(self, folder: Workdir, identity: Identity) -> None:
        folder.begin(identity)
        sources.record(folder, self.data, self.read)

    def _identity(self, folder: Workdir) -> Identity:
        """As the continuation of the run in `folder`, if there is one."""
        data, dream, stored = self.data, self.dream, folder.identity()
        values = {
            "seed": self.seed,
            "data.name": data.name,
            "data.sha256": data.fingerprint(),
            **{f"model.{name}": x for name, x in families.describe(self.model).items()},
            "optimizer": None if self.optimizer is None else "custom",
            "dream": None if dream is None else repr(dream) if phases.is_ours(dream) else "custom",
            **self._beginning(folder, stored),
        }
        chosen = (values.keys() - set(self.defaulted)) | {f"train.{name}" for name in self.given}
        unused, stated = defaults.inapplicable(self.model.structure()), vars(self.settings)
        values |= {f"train.{name}": x for name, x in stated.items() if name not in unused}
        hint = (
            " If that run took the weights as repeats, give them as --counts (counts= in Python)."
        )
        plain = data.counted or data.reweight or not data.weights
        identity = Identity(values, frozenset(chosen), "" if plain else hint)
        return identity if stored is None else identity.continuing(stored, folder.path)

    def _beginning(self, folder: Workdir, stored: Identity | None) -> dict[str, str | None]:
        """The checksums of the model that the run began with, and of its own that it was given
        back. A constructor's model has none, as its weights differ between versions of JAX."""
        model, checksum = self.model, model_file.checksum(self.model)
        if stored is not None:
            own = [stored.values.get("model.handed_back")]
            with contextlib.suppress(InputError):
                own.append(model_file.checksum(model_file.load_like(model, folder.model)))
            if checksum in own:
                return {
                    "model.start": stored.values.get("model.start"),
                    "model.handed_back": checksum,
                }
        untrained = self.fresh or model.is_untrained()
        return {"model.start": None if untrained else checksum, "model.handed_back": None}


def _has_outputs(folder: Workdir, settings: Settings) -> bool:
    """Logs are whole only if the job that ended the run kept them."""
    stored = folder.identity()
    logged = stored and stored.values.get("train.tensorboard") and board.files(folder.board)
    drawn = folder.picture.exists() and folder.report.exists()
    return drawn and (bool(logged) or not settings.tensorboard)


class Job:
    """The first state, the batches and the hooks of one process's share of a run.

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
        self.data = data = folds.used(plan.data, settings)
        held, weights = "valid" if len(data.valid) else "train", data.weights.get("train")
        if settings.folds:
            _log.info(
                "The fit has %d folds, and learns from %d rows.", settings.folds, len(data.train)
            )
        elif held == "train":
            _log.info("No rows are held out, so the model is scored by its training likelihood.")
        self.batches = Batches(
            data.train, plan.model.columns, settings.batch_size, plan.seed, weights
        )
        self._start = plan.start if data is plan.data else plan.begun(data.train, weights)[0]
        if size := settings.receptive_field:
            shares = priors.decay_shares(
                self._start.model, self.batches.typical(priors.FIELD_ROWS), size
            )
            self._start = self._start._replace(decay_shares=shares)

        state, streams = (
            self._init(self._start),
            bootstrap.streams(settings, data, self.batches, plan.seed),
        )
        others = [self._init(self._start, replica) for replica in range(len(streams))]
        self.stepper = Stepper(self.batches, *streams, devices=devices.visible(), team=team)
        penalty = "weight_decay" not in plan.given and not settings.folds and plan.past.penalty
        self.first = Training(
            state,
            _FIRST_FORECAST if settings.steps is None else settings.steps,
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
        self._recorder = Recorder(settings, self.clock, self.stepper, [validation, *errors], then)
        self._schedule = Schedule(
            *(state, settings, self.clock, self.stepper),
            lambda training: validation.reserve(training, self._recorder.validation_seconds),
        )

    def _init(self, start: Start, replica: int | None = None) -> TrainState:
        parts = {"optimizer": self.plan.optimizer, "dream": self.plan.dream, "replica": replica}
        return step.init(start, self.settings, self.plan.seed, **parts)

    def hooks(self, watching: Sequence[Hook], signals: Signals) -> list[Hook]:
        """In their order, around those that only look on."""
        catch_up = [replicas.CatchUp(self.settings, self.stepper)] if self.first.replicas else []
        if (team := self.stepper.team) is not None:
            team.guard = lambda: signals.deferred(lambda: team.signal)
        return [*catch_up, self._recorder, *watching, self._schedule]

    def resume(self, folder: Workdir) -> None:
        """Makes `first` the run as its last checkpoint has it, if there is one."""
        if (found := folder.restore(self.first, self.settings)) is None:
            return
        self.first, self.clock.earlier = found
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
                choice = chooser.choose(own_decay="weight_decay" in self.plan.given)
            else:
                choice = chooser.extend(earlier, training.step)
            training = training.replace(choice=choice)
        training = self._schedule(training)
        # Under a raised budget, fewer validations lie behind it than did.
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
        records = [
            {key.replace("valid_", "train_"): x for key, x in record.items()}
            for record in training.history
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
        model.schema = self.data.schema
        model.origin = {
            **self.plan.table,
            "step": training.best.step,
            "scored_on": self.scored_on(training),
            "score": score and score.to_dict(),  # which is of these parameters, and no others
            "model": model_file.checksum(model),
            "chosen": training.choice and training.choice.penalty(),
        }
        return model

    def result(self, training: Training) -> Run:
        model, history = self.best_model(training, with_replicas=True), self.history(training)
        return Run(model, history, self.score(training), training.best.step, training.step)


def terms(plan: Plan) -> dict[str, Any]:
    """What the processes must share, since each builds the program and the batches for itself."""
    digest = hashlib.sha256(type(plan.model).__name__.encode())
    for array in packed(plan.model):
        digest.update(f"{array.shape}".encode() + array.tobytes())
    return {
        "version of boltz or JAX": [boltz.__version__, jax.__version__],
        "data": plan.data.fingerprint(),
        "seed": plan.seed,
        "model": digest.hexdigest(),
        "optimiser or sampler": [type(plan.optimizer).__name__, type(plan.dream).__name__],
    }
