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

    **Which model is kept.** A running average of the parameters is validated now and then, and the
    best is kept. Validation is exact where that is cheap. Otherwise it is by annealed importance
    sampling (AIS) in one direction, which can flatter a model, so publish the figure of
    `log_likelihood` on test rows. With no validation rows, the training rows serve.

    **Small tables.** One with under 1,000 training rows and under 100 for validation is
    cross-validated: five folds choose the weight decay, and the last model of a fit to all the rows
    is kept. The validation rows of a `Dataset` stay unseen. `folds=0` turns this off.

    **Resuming.** The same call with the same `workdir` resumes the run, or returns it if it has
    finished. A run in steps then ends bit for bit as if it had not stopped, on the same versions
    and devices. Raising `steps` or `minutes` extends it, and `validations`, `checkpoint_every`,
    `log_errors`, `tensorboard` and `metrics` may change. Anything else is another run, and is
    refused. An objective or a transform is known by its results on fixed inputs, and an optimiser
    or a sampler of your own only by the shapes of its state.

    **Several hosts.** After `jax.distributed.initialize`, every process makes the same call, with
    all the data, and gets the same Run. Only process 0 validates, writes and calls `callback`.

    Args:
        model: Where to start. If its visible units are as a constructor leaves them, their biases,
            and the centres and scales of Gaussian columns, are first set from the data.
        data: What `load_data` returns or takes, such as an array of rows, of which a tenth is
            held out for validation. NaN is an unknown entry. If the model has a schema, the
            columns are matched with it.
        weights: One for each row of an array, or for each training row, or a mapping with those of
            each split. They only say how the rows compare, and whole rows are held out.
        counts: In place of `weights`, and given likewise: how often each row was observed. The
            data are then as if every repeat were written out.
        seed: Fixes the batches and every draw.
        optimizer: An optax optimiser that needs only gradients and parameters, in place of RMSProp
            (for a directed model, Adam) with a cosine schedule. It sees a dict of arrays. Centring
            and weight decay still apply, unless `centring=False, weight_decay=0`.
        dream: A sampler in place of Gibbs chains: a dimod sampler, or any object with the pure
            methods `init(key, model, num_chains)` and `step(key, model, state)`. The state is a
            pytree whose `states` are `[chains, units]`. `step` returns it with a dict, whose
            single numbers are recorded as `dream_NAME`.
        objective: "pseudolikelihood", "nce", or a loss `objective(model, day, dream)` in place of
            `contrast`, which runs under `jit` and `grad`. Both arrays are float32
            `[states, units]`, and a plain mean over either is unbiased. It also gets any of `key`,
            `weights` and `dream_weights` that it names. If it never reads `dream`, no chains run.
            Under your own loss the last model is kept, and `catch_up` is off, by default.
        transform: `transform(key, rows)` changes each training batch in the compiled step, and
            keeps its shape. Its values are checked before the run, and not during it. Validation
            scores the rows as they are, or one fixed draw if only the transform suits them to the
            model, as when `jax.random.bernoulli` binarises grey levels. Binarise a test split
            yourself.
        metrics: `metrics(model)` gives a dict of numbers for the record of each validation. It gets
            the averaged model, and is not compiled.
        trainable: An NNX filter, such as `nnx.PathContains("readout")`. The parameters that it does
            not match stay exactly as they are. Use this, and not a mask in the optimiser, past
            which centring would still move a bias.
        callback: Called as `callback(model, record)` with the present model and each new record.
        workdir: A folder for the run's files, or an address such as "gs://bucket/run".
        progress: Whether to show a progress bar. By default, on a terminal.
        **settings: `steps` or `minutes`, and any other NAME that `boltz train --help` lists as
            `--config.train.NAME`. With `bootstrap=20`, the model has twenty `replicas`, for
            `boltz.interval`.

    Returns:
        The model that is kept, its score and the records. After Ctrl-C, divergence or a failed
        upload, the exception carries the run so far as `.run`.

    Raises:
        InputError: If the data, a setting or a part of your own would not work, or `workdir` holds
            another run. All are tried before anything is written.
        DivergenceError: If a parameter is no longer finite.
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
    """Begins a training loop of your own, as `fit` would begin with these arguments.

        state, batches = boltz.init(model, data, steps=1000)
        for batch in batches:
            state, metrics = boltz.step(state, batch)

    `state.average` is then the model of `fit(..., validations=0)`. A small table is cross-validated
    first, as it is there, unless `folds=0`.

    What `fit` sees to between steps is refused: `metrics`, `minutes`, `bootstrap`, `gap_tolerance`,
    `log_errors`, `tensorboard`, `checkpoint_every` and a dimod sampler.

    Returns:
        The first state, and an iterator over the batch of each step.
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
    """The optax optimiser that `fit` uses for this model and data.

    That is centring, weight decay, RMSProp (for a directed model, Adam), the schedule and
    averaging, with any penalty or range that you name. It takes the model itself, an `nnx.State` or
    a dict. Its `update` needs the parameters, and the day's states as `day=` if the centring
    offsets are to follow them. Its state is a dict, whose "average" is the averaged parameters.

    Args:
        model: The model that it will train.
        data: As `fit` takes it. The default rate and penalty depend on it.
        **options: The keywords of `init`, but for `absent`. The rate falls to zero at `steps`.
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
    parts.check_callable("callback", callback, "model, record")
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
    bootstrap.advise(training, job.settings)
    if parts.has_own_aim(job.plan.own_objective) and "keep" not in job.plan.given:
        parts.advise(job.history(training))
    return job.result(training)
