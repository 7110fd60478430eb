"""The hooks that only look on: a run's files, its progress bar and log, and the user's callback."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
from tqdm.auto import tqdm

from boltz.core.buckets import BucketPath
from boltz.learning import lbfgs
from boltz.learning.hooks import rate_after_rollbacks
from boltz.learning.loop import Hook
from boltz.learning.training import Record, Training, kept_in_words
from boltz.runs import board, model_file, provenance
from boltz.runs.job import Job
from boltz.runs.lock import Lock
from boltz.runs.report import page
from boltz.runs.signals import Signals
from boltz.runs.workdir import Workdir

Function = Callable[[Any, Record], object]  # the user's callback

CHECKPOINT_SECONDS = 60.0
_MOST_SAVING = 0.03  # of the time, where a checkpoint is slow to write
_LATE_SHARE = 0.05  # of the gain, that a converged fit may have made in its second half
_UPLOAD_SECONDS = 15.0  # between uploads of the records, which may come many times a second
_PICTURE_SECONDS = 4.0  # for the closing dreams
_DRAWING_SECONDS = 4.0  # for compiling those, and for the pictures and the report

_log = logging.getLogger("boltz")


class _OnRecord(Hook):
    """Acts once on each new record."""

    def __init__(self, job: Job) -> None:
        self._job, self._seen = job, len(job.first.history)

    def __call__(self, training: Training) -> Training:
        if len(training.history) > self._seen:
            self._seen = len(training.history)
            self.on_record(training)
        return training

    def on_record(self, training: Training) -> None:
        raise NotImplementedError


class Callback(_OnRecord):
    def __init__(self, job: Job, function: Function | None) -> None:
        super().__init__(job)
        self._function = function

    def on_record(self, training: Training) -> None:
        if self._function is not None:
            self._function(training.state.model, dict(self._job.history(training)[-1]))


class Files(_OnRecord):
    """Writes the work directory: the records as they come, and a checkpoint every minute."""

    def __init__(self, job: Job, folder: Workdir, lock: Lock) -> None:
        super().__init__(job)
        self._folder, self._lock = folder, lock
        self._board = board.Board(folder.board) if job.settings.tensorboard else None
        self._saved = job.first.step, len(job.first.history)
        self._next_save = time.monotonic() + CHECKPOINT_SECONDS
        self._next_records = 0.0
        self._published: tuple[Any, int] | None = None  # the best, and its replicas' step
        size = sum(x.nbytes for x in jax.tree.leaves(job.first.state.parameters))
        self._closing = min(_PICTURE_SECONDS + _DRAWING_SECONDS, job.clock.budget / 10)
        job.clock.closing = self._closing + size / 2**24  # until a save has been timed

    @contextlib.contextmanager
    def opened(self, signals: Signals) -> Iterator[Self]:
        self._signals, job = signals, self._job
        self._folder.add_job(job.first.step, provenance.of_job(job.plan.script))
        self._summarise(job.first, "running")
        try:
            yield self
        finally:
            if self._board is not None:
                self._board.close()

    def __call__(self, training: Training) -> Training:
        super().__call__(training)
        every = self._job.settings.checkpoint_every
        due = time.monotonic() >= self._next_save or (every and training.step % every == 0)
        if due and training.step != self._saved[0] and not training.finished:
            self._save(training, "running")
        return training

    def due(self, training: Training) -> float:
        every = self._job.settings.checkpoint_every
        return (training.step // every + 1) * every if every else super().due(training)

    def on_record(self, training: Training) -> None:
        if time.monotonic() >= self._next_records:
            self._write_records(training)

    def finish(self, training: Training) -> None:
        """The closing dreams get what time is left."""
        self._save(training, "running")
        self._report(training, "finished")
        self._summarise(training, "finished")

    def stop(self, training: Training, status: str) -> None:
        self._save(training, status)
        self._report(training, status)

    def _write_records(self, training: Training) -> None:
        with self._signals.deferred():
            self._lock.confirm()
            self._folder.write_metrics(history := self._job.history(training))
            if self._board is not None:
                self._board.update(history)
        if isinstance(self._folder.path, BucketPath):
            self._next_records = time.monotonic() + _UPLOAD_SECONDS

    def _save(self, training: Training, status: str) -> None:
        job, began = self._job, time.monotonic()
        with self._signals.deferred():
            self._lock.confirm()
            position = training.step, len(training.history)
            if position != self._saved and status != "diverged":
                self._folder.checkpoint(
                    training, job.settings, job.clock.seconds, job.stepper.seconds
                )
            self._saved = position
            self._publish(training)
            self._summarise(training, status)
        self._write_records(training)
        took = time.monotonic() - began
        self._next_save = time.monotonic() + max(CHECKPOINT_SECONDS, took / _MOST_SAVING)
        job.clock.closing = self._closing + took

    def _publish(self, training: Training) -> None:
        """The replicas are large, and so are written only when they or their model change."""
        best, step = training.best, training.replicas.kept_step if training.replicas else 0
        same = bool(self._published and self._published[0] is best and self._published[1] == step)
        model = self._job.best_model(training, with_replicas=not same)
        script = self._job.plan.script
        if script and (keys := script.to_rebuild()):
            model.origin = model.origin | {"keys": keys}
        (model_file.save_without_replicas if same else model_file.save)(model, self._folder.model)
        self._published = best, step

    def _summarise(self, training: Training, status: str) -> None:
        job, score = self._job, self._job.score(training)
        summary = {
            "status": status,
            "step": training.step,
            "seconds": round(job.clock.seconds, 1),
            "seconds_in_steps": round(job.stepper.seconds, 1),
            "budget": {"steps": job.settings.steps, "minutes": job.settings.minutes},
            "best_step": training.best.step,
            "valid_log_likelihood": score and score.to_dict(),
            "scored_on": job.scored_on(training),
        }
        self._lock.confirm()
        chosen = {"chosen": training.choice.penalty()} if training.choice else {}
        if status == "finished" and (verdict := convergence(training)) is not None:
            summary["converged"] = verdict[0]
        self._folder.write_summary(summary | chosen)

    def _report(self, training: Training, status: str) -> None:
        job = self._job
        outcome = page.Outcome(
            status=status,
            model=job.best_model(training),
            step=training.step,
            best_step=training.best.step,
            score=job.score(training),
            measured=training.history,
            history=job.history(training),
            scored_on=job.scored_on(training),
            penalty=training.choice and str(training.choice.decay),
        )
        left = job.clock.budget - job.clock.seconds - _DRAWING_SECONDS
        page.write(self._folder, self._lock, outcome, job.data, min(_PICTURE_SECONDS, left))


class Progress(_OnRecord):
    """A bar, and a line of the log when a validation has news."""

    def __init__(self, job: Job, training: Training, show: bool | None) -> None:
        super().__init__(job)
        self._first_step = training.step
        self._bar = tqdm(
            total=1.0,
            initial=training.progress,
            disable=not (sys.stderr.isatty() if show is None else show),
            bar_format="{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
            mininterval=0.2 if sys.stderr.isatty() else 10,
            miniters=0,
            smoothing=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def __call__(self, training: Training) -> Training:
        super().__call__(training)
        if training.step == self._first_step + 1:  # the time left must not be the compiler's
            self._bar.reset()
            self._bar.initial, self._first_step = training.progress, -2
        best = training.best.estimate
        rows = "validation" if len(self._job.data.valid) else "training"
        score = "" if best is None else f", best {rows} {best.value:.2f}"
        self._bar.set_postfix_str(f"step {training.step}{score}", refresh=False)
        self._bar.update(max(0, (1 if training.finished else training.progress) - self._bar.n))
        return training

    def on_record(self, training: Training) -> None:
        for level, message in _news(training):
            with tqdm.external_write_mode(sys.stderr):
                _log.log(level, "%s", message)


def _news(training: Training) -> Iterator[tuple[int, str]]:
    step, record = training.step, training.history[-1]
    if training.having("behind") == [record]:
        mended = " Each validated model has its biases rebalanced." * ("rebalanced" in record)
        yield (
            logging.INFO,
            f"Step {step}: the chains have fallen behind the model. Fresh dreams hold the data's "
            f"clusters in other shares, which costs {record['lag']:.2f} nats a row.{mended}",
        )
    if record.get("setback"):
        yield (
            logging.WARNING,
            f"Step {step}: the model has run away from its chains, to a validation log-likelihood "
            f"of {record['valid_log_likelihood']:.2f}. Going on from the model of step "
            f"{training.best.step}, at {rate_after_rollbacks(training):g} of the learning rate, "
            "and with chains that now and then restart from the data.",
        )
    if record.get("matched"):
        yield (
            logging.INFO,
            f"Step {step}: fresh dreams match the data, with a gap of {record['fresh_gap']:.2f} "
            "standard errors. Stopping.",
        )


def convergence(training: Training) -> tuple[bool, str] | None:
    """Whether a fit with one optimum has reached it, and how that is known."""
    last, name = training.history[-1] if training.history else {}, "valid_log_likelihood"
    if "remaining" in last:
        left = max(lbfgs.record(state)["remaining"] for state in training.states)
        why = f"L-BFGS foresees a further gain of {left:.2g} nats a row"
        return all(map(lbfgs.has_converged, training.states)), why
    scored = [x for x in training.having(name) if not x["valid_collapsed"]]
    early = [x[name] for x in scored if x["step"] <= training.step / 2]
    if not (1 < len(early) < len(scored) and training.state.model.structure().blocked):
        return None
    best = max(scored, key=lambda x: x[name])
    late, whole = best[name] - max(early), best[name] - early[0]
    why = f"of its gain of {whole:.2f} nats a row, {late:.2f} came in the second half of the run"
    return late + (best["valid_upper"] - best[name]) < _LATE_SHARE * whole, why


def advise(training: Training) -> None:
    """What the log says at the end: what was seen of the chains, and what to try."""
    last = training.history[-1]
    if (verdict := convergence(training)) is not None:
        if verdict[0]:
            _log.info("The fit has converged: %s.", verdict[1])
        else:
            _log.warning(
                "The fit has not converged: %s. Raise its steps, or its minutes if it has those, "
                "and run it again.",
                verdict[1],
            )
    if last.get("trial_kept"):
        _log.info("The run did no better than a trial of the search, whose model is kept.")
    if last.get("valid_collapsed") and training.best.estimate is not None:
        _log.warning(
            "The last validation had a low effective sample size, which means that the model "
            "mixes poorly. The model kept is that of %s, at %s. More weight_decay or "
            "dream_sweeps helps it mix, and fewer validations give each more effort.",
            *(kept_in_words(training.history, training.best.step), training.best.estimate),
        )
    for record in training.having("behind"):
        if record["step"] == training.best.step and not record.get("rebalanced"):
            _log.warning(
                "The chains had fallen behind the model that is kept, which costs it %.2f nats a "
                "row. Try more dream_sweeps, a lower learning_rate, or the sampler tempering.",
                record["lag"],
            )
    if "fresh_gap" in last and not last["matched"]:
        _log.warning(
            "The run ended before fresh dreams met gap_tolerance. Their gap was %.2f%s.",
            *(last["fresh_gap"], "" if last["fresh_mixed"] else ", and they may not have mixed"),
        )
