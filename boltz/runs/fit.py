"""`fit`: checks its arguments, settles which run they describe, and hands it to a job."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import optax

from boltz.core import checks
from boltz.core.column_order import schema_for
from boltz.core.errors import InputError
from boltz.core.protocols import Sampler, check_model, is_directed, ladder_of
from boltz.data.dataset import Dataset
from boltz.data.load import as_dataset
from boltz.data.weights import weighted
from boltz.learning import hosts, locality
from boltz.learning import settings as defaults
from boltz.learning.batches import Batches
from boltz.learning.cross_validation import Choice
from boltz.learning.loop import Training
from boltz.learning.rival import Rival
from boltz.learning.settings import Settings
from boltz.learning.start import Start, prepare
from boltz.runs import (
    board,
    bootstrap,
    families,
    folds,
    following,
    masks,
    model_file,
    origin,
    preflight,
    programs,
    sources,
)
from boltz.runs.finished import finished_run
from boltz.runs.identity import Identity, section
from boltz.runs.job import Callback, Job, Run
from boltz.runs.lock import Lock
from boltz.runs.workdir import Workdir

_log = logging.getLogger("boltz")


def fit(
    model: Any,
    data: Any,
    *,
    weights: Any = None,
    counts: Any = None,
    seed: int = 0,
    optimizer: optax.GradientTransformation | None = None,
    dream: Sampler | None = None,
    callback: Callback | None = None,
    workdir: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Run:
    """Trains a copy of `model` by the day/dream rule, or a directed one by its exact gradient.

    Args:
        model: Where to start. Visible biases that are all zero are first set from the data's means.
        data: What `load_data` returns or takes, such as an array of rows, of which a tenth is
            held out for validation; a small table is cross-validated instead. NaN is an unknown
            entry. If the model has a schema, the columns are matched with it.
        weights: One for each row of an array, or for each training row, or a mapping with those of
            each split. They only say how the rows compare, and whole rows are held out.
        counts: In place of `weights`, and given likewise: how often each row was observed. The
            data are then as if every repeat were written out.
        seed: Fixes the batches and every draw.
        optimizer: Any optax optimiser, in place of RMSProp with a cosine schedule.
        dream: Any sampler with `init` and `step`, or a dimod sampler, in place of Gibbs chains.
        callback: Called as `callback(model, record)` with the present model and each new record.
        workdir: A folder for the run's files. The same call resumes the run that is there.
        progress: Whether to show a progress bar. By default, on a terminal.
        **settings: `steps` or `minutes`, and any other setting of `config.train`. With
            `bootstrap=20`, the model has twenty `replicas`, for `boltz.interval`.

    Returns:
        A Run, whose `model` has the best validation log-likelihood. After Ctrl-C or divergence,
        the exception carries it as `.run`. After `jax.distributed.initialize`, every process makes
        the same call and gets the same Run, but only process 0 writes files and calls `callback`.
    """
    may_refit = not isinstance(data, Dataset)
    data = as_dataset(data, schema_for(model, getattr(model, "schema", None)))
    return fit_dataset(
        model,
        weighted(data, weights, counts),
        settings,
        seed=seed,
        optimizer=optimizer,
        dream=dream,
        callback=callback,
        workdir=workdir,
        progress=progress,
        may_refit=may_refit,
    )


def fit_dataset(
    model: Any,
    data: Dataset,
    given: Mapping[str, Any],
    *,
    seed: int,
    optimizer: optax.GradientTransformation | None = None,
    dream: Sampler | None = None,
    callback: Callback | None = None,
    workdir: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    defaulted: Collection[str] = (),
    fresh: bool = False,
    rival: Rival | None = None,
    may_refit: bool = True,
    read: Collection[Any] = (),
) -> Run:
    """`fit`. `defaulted` names those of the model's settings that the user did not choose, and
    `fresh` says that the model has just been constructed. `read` has the other files
    that the run was made from."""
    read = [*read, *given.values()]
    with hosts.together() as team:
        check_model(model)
        seed = checks.whole("seed", seed, 0)
        preflight.check_data(data, model, training=True)
        asked = {key: x for key, x in given.items() if x is not None or key not in defaults.TYPES}

        def begun(rows: np.ndarray, weights: np.ndarray | None) -> tuple[Start, dict[str, Any]]:
            return masks.applied(prepare(model, rows, weights), asked, data.schema.names)

        start, given = begun(data.train, data.weights.get("train"))
        settings = defaults.resolve(
            given, start, own_optimizer=optimizer is not None, own_dream=dream is not None
        )
        table = origin.of_data(data)
        past = origin.past(model, table["table"])
        settings = folds.settled(
            settings, given, start.model, data, dream, may_refit=may_refit, past=past
        )
        penalty = "weight_decay" not in given and past.penalty
        settings = bootstrap.settled(settings, data)
        preflight.check_parts(given, settings, optimizer, dream, callback)
        board.check(settings, workdir)
        preflight.check_learning(start.model, settings, data, optimizer, dream)
        bootstrap.check_memory(start.model, settings, data, dream)
        terms = following.terms(model, data, seed, optimizer, dream) if team else {}

        def training(settings: Settings) -> Training:
            if team is not None and team.leads:
                following.begin(team, terms, settings)
            used = folds.used(data, settings)
            held, weights = "valid" if len(used.valid) else "train", used.weights.get("train")
            if settings.folds:
                _log.info(
                    "The fit has %d folds, and learns from %d rows.",
                    settings.folds,
                    len(used.train),
                )
            elif held == "train":
                _log.info(
                    "No rows are held out, so the model is scored by its training likelihood."
                )
            first = start if used is data else begun(used.train, weights)[0]
            batches = Batches(used.train, model.columns, settings.batch_size, seed, weights)
            local = locality.applied(first, batches, settings.receptive_field)
            rule = programs.rule_for(local, settings, optimizer, dream, batches.complete)
            return Training(
                *(rule, batches, (getattr(used, held), used.weights.get(held))),
                *(seed, ladder_of(model), team),
                resampled=bootstrap.resampled(settings, used, batches, seed),
                rival=rival,
                folds=folds.folds_of(used, settings.folds, batches, lambda *x: begun(*x)[0], seed),
                held_out=held == "valid",
                fair=not past.saw_table,
                own_decay="weight_decay" in given,
                choice=Choice.from_penalty(penalty) if penalty and not settings.folds else None,
            )

        def carry_out(training: Training, home: tuple[Workdir, Lock] | None = None) -> Run:
            used = folds.used(data, training.settings)
            return Job(training, used, callback, progress, table, home).run()

        def job() -> Run:
            if workdir is None:
                return carry_out(training(settings))
            sources.check(folder := Workdir(workdir), data, read)
            values = _values(model, data, seed, optimizer, dream) | _origin(model, folder, fresh)
            chosen = (values.keys() - set(defaulted)) | {f"train.{name}" for name in given}
            unused = defaults.FOR_CHAINS if is_directed(model) else {}
            stated = dataclasses.asdict(settings).items()
            values |= {f"train.{name}": x for name, x in stated if name not in unused}
            identity = Identity(values, frozenset(chosen), _hint(data))
            # Settled once before the lock, so that a refusal writes nothing, and again under it.
            settled = _settle(identity, folder)[1]
            model_file.check_code(model, folder.model)
            if (run := finished_run(folder, settled, model)) is not None:
                return run
            folder.path.mkdir(parents=True, exist_ok=True)
            with Lock(folder.path) as lock:
                identity, settled = _settle(identity, folder)
                resumed = training(settled)
                folder.resume(resumed)
                folder.begin(identity)
                sources.record(folder, data, read)
                return carry_out(resumed, (folder, lock))

        if team is None:
            return job()
        if team.leads:
            return following.lead(team, job)
        run = following.follow(team, terms, model, training, termination=workdir is not None)
        run.model.schema = data.schema
        return run


def _values(model: Any, data: Dataset, seed: int, optimizer: Any, dream: Any) -> dict[str, Any]:
    sampler = repr(dream) if type(dream) in programs.SAMPLERS else "custom"
    return {
        "seed": seed,
        "data.name": data.name,
        "data.sha256": data.fingerprint(),
        **{f"model.{name}": x for name, x in families.describe(model).items()},
        "optimizer": None if optimizer is None else "custom",
        "dream": None if dream is None else sampler,
    }


def _hint(data: Dataset) -> str:
    """A reason why the same file may be other data than the run's."""
    if data.counted or data.reweight or not data.weights:
        return ""
    return " If that run took the weights as repeats, give them as --counts (counts= in Python)."


def _settle(identity: Identity, folder: Workdir) -> tuple[Identity, Settings]:
    """As the continuation of the run in `folder`, if there is one."""
    if (stored := folder.identity()) is not None:
        identity = identity.continuing(stored, folder.path)
    return identity, Settings(**defaults.FOR_CHAINS | section(identity.values, "train"))


def _origin(model: Any, folder: Workdir, fresh: bool) -> dict[str, str | None]:
    """The checksums of the model that the run began with, and of its own that it was given back.

    A constructor's model has none, since its random weights differ between versions of JAX.
    """
    stored, checksum = folder.identity(), model_file.checksum(model)
    if stored is not None:
        own = [stored.values.get("model.handed_back")]
        with contextlib.suppress(InputError):
            own.append(model_file.checksum(model_file.load_like(model, folder.model)))
        if checksum in own:
            return {"model.start": stored.values.get("model.start"), "model.handed_back": checksum}
    return {
        "model.start": None if fresh or model.is_untrained() else checksum,
        "model.handed_back": None,
    }
