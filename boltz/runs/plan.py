"""What `fit` was asked for, checked, and how that stands to the run in a work directory."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

import boltz
from boltz.core import checks
from boltz.core.devices import packed
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import check_model
from boltz.data.dataset import Dataset
from boltz.learning import batches, defaults, phases
from boltz.learning.nce import NCE
from boltz.learning.parts import OwnMetrics, OwnObjective
from boltz.learning.settings import TYPES, Settings
from boltz.learning.start import Start, prepare
from boltz.learning.state import moves_any
from boltz.learning.step import contrast
from boltz.learning.training import Record
from boltz.learning.validation import Incumbent
from boltz.runs import (
    board,
    bootstrap,
    families,
    folds,
    masks,
    model_file,
    origin,
    parts,
    preflight,
    sources,
)
from boltz.runs.identity import Identity
from boltz.runs.lock import Lock
from boltz.runs.provenance import Script
from boltz.runs.workdir import Workdir

_log = logging.getLogger("boltz")


@dataclasses.dataclass(frozen=True)
class Run:
    """What `fit` returns.

    `history` has a record, which is a dict, for each hundredth of the run. It has those of these
    keys that apply:

    | Key | Meaning |
    |---|---|
    | `step`, `seconds` | The seconds are summed over restarts |
    | `day_goodness`, `dream_goodness` | Means over the batch and the chains, which should meet |
    | `gap` | Of their statistics, in standard errors. Near 1, the rule has settled |
    | `dream_changed` | The share of units that a step changed. Near 0, the chains are frozen |
    | `dream_acceptance`, `dream_step_size` | Of gradient-informed moves |
    | `dream_acceptance`, `dream_barrier`, `dream_round_trips` | Of tempering |
    | `batch_log_likelihood`, `batch_pseudolikelihood` | Where that is climbed with no dreams |
    | `batch_loss` | Of your own objective or NCE; under L-BFGS, of all rows, with the penalty |
    | `remaining`, `converged` | The gain that L-BFGS foresees. The true one can be far larger |

    A record with a validation also has your own `metrics`, and these:

    | Key | Meaning |
    |---|---|
    | `valid_log_likelihood` | Of the averaged model, in nats a row |
    | `valid_lower`, `valid_upper`, `valid_method`, `valid_collapsed` | As in an `Estimate` |
    | `valid_pseudolikelihood` | Under that objective, which finds the likelihood only at the end |
    | `train_error`, `valid_error`, `train_log_loss`, `valid_log_loss` | With `log_errors` |
    | `dream_memory` | The chains' largest autocorrelation across a step. From 0.8, they are slow |
    | `lag`, `behind` | The nats a row that rebalancing would gain, and if that is beyond chance |
    | `rebalanced`, `last_lag` | Whether the biases were rebalanced, and what the last time gained |
    | `setback` | Present where training was rolled back to the best model |
    | `fresh_gap`, `fresh_mixed`, `matched` | With `gap_tolerance`: the test of fresh dreams |
    | `replica_spread` | The bootstrap replicas' root mean square deviation in a parameter |
    | `trial_log_likelihood`, `trial_collapsed`, `trial_kept` | Of a search's trial, scored afresh |

    Where a cross-validated run learns from every row, `train_` stands in place of `valid_`. Only
    its first and last records then have a `valid_log_likelihood`, which is that of the folds.

    Attributes:
        model: The averaged model with the best validation score, or under `keep="last"` the last.
        history: The records, as in metrics.jsonl.
        validation: That model's log-likelihood, which being chosen for it flatters; None if the run
            has had no validation. If no rows were held out it is cross-validated, or else of the
            training rows, as its `detail` says.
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
        script: The config file, if the run has one.
        may_refit: Whether the model may learn from the validation rows. Not if the caller has them.
        defaulted: Config keys that have a value which the user did not choose.
        fresh: Whether the model has just been constructed.
        read: The other files that the run was made from.
        objective, transform, metrics, trainable: As `fit` takes them.
        raw: The data as they were given. `data` differs if only the transform suits them to the
            model.
    """

    model: Any
    data: Dataset
    given: Mapping[str, Any]
    seed: int = 0
    optimizer: Any = None
    dream: Any = None
    script: Script | None = None
    may_refit: bool = True
    defaulted: Collection[str] = ()
    fresh: bool = False
    incumbent: Incumbent | None = None
    read: Collection[Any] = ()
    objective: Any = None
    transform: Any = None
    metrics: Any = None
    trainable: Any = None

    def __post_init__(self) -> None:
        model, optimizer, dream = self.model, self.optimizer, self.dream
        check_model(model)
        self.seed = checks.whole("seed", self.seed, 0)
        self.read = [*self.read, *self.given.values()]
        self.given = {key: x for key, x in self.given.items() if x is not None or key not in TYPES}
        self._take_parts()
        preflight.check_data(data := self.data, model, training=True)
        self.start, given = self.begun(data.train, data.weights.get("train"))
        settings = defaults.resolve(
            given,
            self.start,
            own_optimizer=optimizer is not None,
            own_dream=dream is not None,
            few_rows=folds.has_few_rows(data),
            own_aim=self.objective is not None or self.transform is not None,
            rows=data.train,
        )
        self.table = origin.of_data(data)
        self.past = origin.past(model, self.table)
        settings = folds.settled(
            settings, given, self.start.model, data, dream, may_refit=self.may_refit, past=self.past
        )
        settings = bootstrap.settled(settings, data)
        preflight.check_parts(given, settings, optimizer, dream)
        preflight.check_learning(self.start.model, settings, data, optimizer, dream, self._fixed)
        bootstrap.check_memory(self.start.model, settings, data, dream)
        self.settings = self._with_parts(settings)

    def _take_parts(self) -> None:
        if self.objective is not None and "objective" in self.given:
            raise InputError("Both objective and train.objective are set. Leave one of them out.")
        if isinstance(self.objective, str):
            self.given, self.objective = {**self.given, "objective": self.objective}, None
        if self.objective is contrast:  # which is the default, but for the hidden units' means
            self.objective = None
        elif self.given.get("objective") == "nce":
            self.objective = NCE()
        parts.check_callable("objective", self.objective, "model, day, dream")
        parts.check_callable("transform", self.transform, "key, rows")
        parts.check_callable("metrics", self.metrics, "model")
        self._fixed, self.raw = parts.fixed(self.model, self.trainable), self.data
        self._transform = None
        if self.transform is not None:
            self._transform = parts.Transform(self.transform, self.model)
            self.data = self._transform.suited(self.raw)
        if self._fixed or self.objective is not None or self._transform:
            self.incumbent = None  # which was trained without them

    def _with_parts(self, settings: Settings) -> Settings:
        """Tries each out, on a batch of the size that it will get."""
        model, data = self.start.model, folds.used(self.data, settings)
        size = batches.epoch(len(data.train), settings.batch_size, data.weights.get("train"))[2]
        self.own_objective: OwnObjective | None = None
        self.own_metrics: OwnMetrics | None = None
        if self._transform is not None:
            rows = jax.ShapeDtypeStruct((size, model.num_visible), np.float32)
            self._transform.apply.eval_shape(jax.random.key(0), rows)
        if self.objective is not None:
            self.own_objective = parts.objective(
                self.objective, self.start, settings, data.train, size
            )
        if self.metrics is not None:
            if settings.validations == 0:
                raise InputError("metrics is called at each validation, but validations is 0.")
            self.own_metrics = OwnMetrics(self.metrics, data.schema)
            self.own_metrics.of(nnx.clone(model))
        plain = self.transform is None
        return parts.settled(settings, self.given, self.own_objective, self.dream, plain=plain)

    def begun(self, rows: Any, weights: Any) -> tuple[Start, dict[str, Any]]:
        """For these rows. In the settings, each mask has become its checksum."""
        count = len(rows) if weights is None else float(weights.sum())
        if self._transform is not None and self.data is self.raw:
            rows, weights = self._transform.sample(rows, weights)
        start = prepare(self.model, rows, weights, self._fixed)._replace(num_rows=count)
        start, given = masks.applied(start, self.given, self.data.schema.names)
        if self._fixed and moves_any(self._fixed, self.model, start.model):
            raise InputError("absent would set couplings to zero that are not trainable. Unset it.")
        return start, given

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
            model, history = model_file.load(folder.model, like=self.model), folder.read_metrics()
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
        sources.record(folder, self.data, self.read, self.script)

    def _identity(self, folder: Workdir) -> Identity:
        """As the continuation of the run in `folder`, if there is one."""
        data, dream, stored = self.raw, self.dream, folder.identity()
        values = {
            "seed": self.seed,
            "data.name": data.name,
            "data.sha256": data.fingerprint(),
            **{f"model.{name}": x for name, x in families.describe(self.model).items()},
            "optimizer": None if self.optimizer is None else "custom",
            "dream": None if dream is None else repr(dream) if phases.is_ours(dream) else "custom",
            **self._beginning(folder, stored),
            **(self.script.identity() if self.script else {}),
        }
        for name, marks in self._marks.items():
            values[name] = parts.as_stored(marks, stored and stored.values.get(name))
        if self._fixed:
            values["fixed"] = sorted(self._fixed)
        chosen = (values.keys() - set(self.defaulted)) | {f"train.{name}" for name in self.given}
        unused, stated = defaults.inapplicable(self.model.structure()), vars(self.settings)
        if self.objective is not None and "objective" not in self.given:
            unused.add("objective")
        values |= {f"train.{name}": x for name, x in stated.items() if name not in unused}
        hint = (
            " If that run took the weights as repeats, give them as --counts (counts= in Python)."
        )
        plain = data.counted or data.reweight or not data.weights
        identity = Identity(values, frozenset(chosen), "" if plain else hint)
        return identity if stored is None else identity.continuing(stored, folder.path)

    @functools.cached_property
    def _marks(self) -> dict[str, list[float]]:
        found = {}
        if self.own_objective is not None:
            found["objective"] = parts.marks(self.own_objective, self.start.model, self.data.train)
        if self._transform is not None:
            found["transform"] = self._transform.marks(self.raw.train)
        return found

    @functools.cached_property
    def _checksum(self) -> str:
        return model_file.checksum(self.model)

    @functools.cached_property
    def _untrained(self) -> bool:
        return self.fresh or self.model.is_untrained()

    def _beginning(self, folder: Workdir, stored: Identity | None) -> dict[str, str | None]:
        """The checksums of the model that the run began with, and of its own that it was given
        back. A constructor's model has none, as its weights differ between versions of JAX."""
        model, checksum = self.model, self._checksum  # which refuses one that no file can hold
        if stored is not None:
            own = [stored.values.get("model.handed_back")]
            with contextlib.suppress(InputError):
                own.append(model_file.checksum(model_file.load(folder.model, like=model)))
            if checksum in own:
                return {
                    "model.start": stored.values.get("model.start"),
                    "model.handed_back": checksum,
                }
        return {
            "model.start": None if self._untrained else checksum,
            "model.handed_back": None,
        }


def _has_outputs(folder: Workdir, settings: Settings) -> bool:
    """Logs are whole only if the job that ended the run kept them."""
    stored = folder.identity()
    logged = stored and stored.values.get("train.tensorboard") and board.files(folder.board)
    drawn = folder.picture.exists() and folder.report.exists()
    return drawn and (bool(logged) or not settings.tensorboard)


def terms(plan: Plan) -> dict[str, Any]:
    """What the processes must share, since each builds the program and the batches for itself."""
    digest = hashlib.sha256(type(plan.model).__name__.encode())
    for array in packed(plan.model):
        digest.update(f"{array.shape}".encode() + array.tobytes())
    return {
        "version of boltz or JAX": [boltz.__version__, jax.__version__],
        "data": plan.raw.fingerprint(),
        "seed": plan.seed,
        "config": plan.script and plan.script.identity(),
        "model": digest.hexdigest(),
        "optimiser or sampler": [type(plan.optimizer).__name__, type(plan.dream).__name__],
        "objective or transform": [type(x).__name__ for x in (plan.objective, plan.transform)],
        "choice of trainable parameters": sorted(plan.start.fixed),
    }
