"""`fit`, which runs the loop with every hook, and `init`, which leaves the loop to the caller."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import optax
from flax import nnx

from boltz.core.buckets import BucketError
from boltz.core.errors import DivergenceError, InputError
from boltz.core.files import Name
from boltz.core.labels import schema_for
from boltz.core.protocols import Sampler
from boltz.data.dataset import Dataset
from boltz.data.load import as_dataset
from boltz.data.weights import weighted
from boltz.learning import bootstrap, hosts, phases
from boltz.learning.batches import Batch
from boltz.learning.loop import Hook, loop
from boltz.learning.optimizer import for_any_loop
from boltz.learning.state import TrainState
from boltz.runs import board, following, hooks, parts
from boltz.runs.job import Job
from boltz.runs.plan import Plan, Run
from boltz.runs.signals import Signals, Terminated
from boltz.runs.workdir import Workdir
from boltz.samplers.external import SamplerError

_OF_HOOKS = (
    "metrics",
    "minutes",
    "bootstrap",
    "gap_tolerance",
    "log_errors",
    "tensorboard",
    "checkpoint_every",
)


def fit(
    model: Any,
    data: Any,
    *,
    weights: Any = None,
    counts: Any = None,
    seed: int = 0,
    optimizer: optax.GradientTransformation | None = None,
    dream: Sampler | None = None,
    objective: Callable[..., jax.Array] | str | None = None,
    transform: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
    metrics: Callable[[Any], Mapping[str, Any]] | None = None,
    trainable: nnx.filterlib.Filter = None,
    callback: hooks.Function | None = None,
    workdir: Name | None = None,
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
        objective: A loss, `objective(model, day, dream)`, of two arrays of states, in place of
            `contrast`. It also gets any of `key`, `weights` and `dream_weights` that it names. Or
            "pseudolikelihood", or "nce".
        transform: `transform(key, rows)` changes each training batch, in the compiled step.
        metrics: `metrics(model)` gives a dict of numbers for the record of each validation.
        trainable: An NNX filter. The parameters that it does not match stay exactly as they are.
        callback: Called as `callback(model, record)` with the present model and each new record.
        workdir: A folder for the run's files, or an address such as "gs://bucket/run". The same
            call resumes the run that is there.
        progress: Whether to show a progress bar. By default, on a terminal.
        **settings: `steps` or `minutes`, and any other setting of `config.train`. With
            `bootstrap=20`, the model has twenty `replicas`, for `boltz.interval`.

    Returns:
        A Run, whose `model` has the best validation log-likelihood, or under an objective of your
        own is the last. After Ctrl-C, divergence or a failed upload, the exception carries it as
        `.run`. After `jax.distributed.initialize`, every process makes the same call and gets the
        same Run, but only process 0 writes files and calls `callback`.
    """
    started = time.monotonic()
    with hosts.together():
        plan = _plan(
            *(model, data, weights, counts, settings, seed, optimizer, dream),
            objective=objective,
            transform=transform,
            metrics=metrics,
            trainable=trainable,
        )
        return carry_out(plan, started, callback=callback, workdir=workdir, progress=progress)


def init(
    model: Any,
    data: Any,
    *,
    weights: Any = None,
    counts: Any = None,
    seed: int = 0,
    optimizer: optax.GradientTransformation | None = None,
    dream: Sampler | None = None,
    objective: Callable[..., jax.Array] | str | None = None,
    transform: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
    trainable: nnx.filterlib.Filter = None,
    **settings: Any,
) -> tuple[TrainState, Iterator[Batch]]:
    """The state from which `fit` starts with these arguments, and the batch of each of its steps.

    After `boltz.step` has taken them all, `state.average` is the model of `fit(validations=0)`.
    """
    for name in (name for name in _OF_HOOKS if settings.get(name)):
        raise InputError(f"{name} is for fit, which sees to it between steps. Leave it unset.")
    if phases.is_external(dream):
        raise InputError("A dimod sampler is called between steps, which only fit does.")
    settings.pop("metrics", None)
    plan = _plan(
        *(model, data, weights, counts, settings, seed, optimizer, dream),
        objective=objective,
        transform=transform,
        trainable=trainable,
    )
    job = Job(plan, plan.settings, time.monotonic())
    training = job.chosen(job.first)
    return training.state, map(job.batches.__getitem__, range(training.steps))


def default_optimizer(model: Any, data: Any, **options: Any) -> optax.GradientTransformation:
    """The optimiser that `fit` uses for this model and data, with the same keywords as `init`.

    It takes the model itself, an `nnx.State` or a dict. Its `update` needs the parameters, and the
    day's states as `day=` if the centring offsets are to follow them. Its state is a dict, in which
    "average" holds the averaged parameters.
    """
    if options.get("absent") is not None:
        raise InputError("An optimiser cannot start couplings at zero. Do that, and give frozen.")
    return for_any_loop(init(model, data, **{"folds": 0, "lbfgs": False, **options})[0])


def _plan(model: Any, data: Any, weights: Any, counts: Any, *rest: Any, **named: Any) -> Plan:
    rows = weighted(
        as_dataset(data, schema_for(model, getattr(model, "schema", None))), weights, counts
    )
    named["may_refit"] = not isinstance(data, Dataset)
    return Plan(model, rows, *rest, **named)


def carry_out(
    plan: Plan,
    started: float,
    *,
    callback: hooks.Function | None = None,
    workdir: Name | None = None,
    progress: bool | None = None,
) -> Run:
    """Trains, or resumes. `started` is the moment from which `minutes` count."""
    if callback is not None and not callable(callback):
        raise InputError(f"callback is {callback!r}, but must be a function of (model, record).")
    board.check(plan.settings, workdir)

    def run() -> Run:
        if workdir is None:
            return _train(Job(plan, plan.settings, started, team), callback, progress, None)
        folder = Workdir(workdir)
        if (finished := plan.finished_in(folder)) is not None:
            return finished
        with plan.claimed(folder) as (identity, lock):
            job = Job(plan, identity.settings, started, team)
            job.resume(folder)
            lock.confirm()
            plan.begin(folder, identity)
            return _train(job, callback, progress, hooks.Files(job, folder, lock))

    with hosts.together() as team:
        if team is None:
            return run()
        return following.lead(team, run) if team.leads else following.follow(team, plan, workdir)


def _train(
    job: Job, callback: hooks.Function | None, progress: bool | None, files: hooks.Files | None
) -> Run:
    """After a signal, divergence, or a sampler's or a bucket's error, `.run` is the run so far."""
    training = job.first
    with Signals(termination=files is not None) as signals, contextlib.ExitStack() as stack:
        try:
            written = [] if files is None else [stack.enter_context(files.opened(signals))]
            training = job.chosen(training)
            with hooks.Progress(job, training, progress) as bar:
                watching: list[Hook] = [*written, bar, hooks.Callback(job, callback)]
                for latest in loop(training, job.stepper, job.hooks(watching, signals)):
                    training = latest
            if files is not None:
                files.finish(training)
        except (KeyboardInterrupt, Terminated, DivergenceError, SamplerError) as stop:
            signals.ignore()
            stop.run = job.result(training)  # type: ignore[union-attr]
            if files is not None:
                files.stop(
                    training, "diverged" if isinstance(stop, DivergenceError) else "interrupted"
                )
            raise
        except BucketError as error:
            error.run = job.result(training)  # type: ignore[attr-defined]
            raise
    hooks.advise(training)
    if not (job.settings.lbfgs or job.settings.resample == "none"):
        bootstrap.advise(training)
    if parts.has_own_aim(job.plan.own_objective) and "keep" not in job.plan.given:
        parts.advise(job.history(training))
    return job.result(training)
