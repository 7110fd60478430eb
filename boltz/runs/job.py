"""One process's share of a run: it trains, shows progress, and saves, however it ends."""

import contextlib
import dataclasses
import logging
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from tqdm.auto import tqdm

from boltz.core.errors import DivergenceError
from boltz.core.estimate import Estimate
from boltz.data.dataset import Dataset
from boltz.learning import advice, settling
from boltz.learning.loop import Training
from boltz.learning.standing import Record
from boltz.runs import board, model_file, pictures
from boltz.runs.lock import Lock
from boltz.runs.origin import of_run
from boltz.runs.report import dreams, page
from boltz.runs.signals import Signals, Terminated
from boltz.runs.workdir import Workdir
from boltz.samplers.external import SamplerError

Callback = Callable[[Any, Record], object]

CHECKPOINT_SECONDS = 60.0
_PICTURE_SECONDS = 4.0

_log = logging.getLogger("boltz")


@dataclasses.dataclass(frozen=True)
class Run:
    """What `fit` returns.

    Attributes:
        model: The model with the best validation log-likelihood; after cross-validation, the last.
        history: The records, as in metrics.jsonl.
        validation: That log-likelihood; None if the run was stopped before it had one. If no rows
            were held out it is cross-validated, or else of the training rows, as its `detail` says.
        best_step: The step at which `model` was taken; 0 for the model of a search's trial.
        step: How many steps were made.
    """

    model: Any = dataclasses.field(repr=False)
    history: list[Record] = dataclasses.field(repr=False)
    validation: Estimate | None
    best_step: int
    step: int


class Job:
    def __init__(
        self,
        training: Training,
        data: Dataset,
        callback: Callback | None,
        progress: bool | None,
        origin: dict[str, Any],
        home: tuple[Workdir, Lock] | None = None,
    ) -> None:
        self._origin = origin
        self._training, self._data, self._callback, self._home = training, data, callback, home
        self._show = sys.stderr.isatty() if progress is None else progress
        self._signals = Signals(termination=home is not None)
        self._board = board.Board(home[0].board) if home and training.settings.tensorboard else None
        self._saved, self._saved_at = (
            (training.step, len(training.ledger.history)),
            time.monotonic(),
        )
        self._published: tuple[Any, int] | None = None  # the best, and its replicas' step

    def run(self) -> Run:
        training = self._training
        if training.step:
            _log.info("Resuming at step %d.", training.step)
        with self._signals:
            try:
                self._write(lambda folder: folder.write_summary(training, "running"))
                training.choose()
                self._train()
                self._save("running")
                self._write(self._draw)
                self._write(lambda folder: folder.write_summary(training, "finished"))
            except (KeyboardInterrupt, Terminated, DivergenceError, SamplerError) as stop:
                self._signals.ignore()
                stop.run = self._result()  # type: ignore[union-attr]
                status = "diverged" if isinstance(stop, DivergenceError) else "interrupted"
                self._save(status)
                self._write(lambda folder: self._report(folder, status))
                raise
            finally:
                if self._board is not None:
                    self._board.close()
        advice.at_the_end(training.ledger)
        if training.state.replicas is not None:
            settling.advise(training.state.replicas, training.ledger)
        return self._result()

    def _train(self) -> None:
        training, every = self._training, self._training.settings.checkpoint_every
        with tqdm(
            total=1.0,
            initial=training.progress,
            disable=not self._show,
            bar_format="{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
            mininterval=0.2 if sys.stderr.isatty() else 10,
            miniters=0,
            smoothing=0,
        ) as bar:
            compiled = False
            while not training.finished:
                if training.record_due:
                    self._record()
                    bar.set_postfix_str(_describe(training), refresh=False)
                elif self._checkpoint_due():
                    self._save("running")
                else:
                    with self._signals.deferred():
                        training.advance(every and every - training.step % every)
                    if training.team is not None and training.team.signal is not None:
                        self._signals.handle(training.team.signal)
                    if not compiled:  # the time left must not be judged by the compiler's pace
                        bar.reset()
                        compiled, bar.initial = True, training.progress
                if compiled:
                    bar.update(max(0, training.progress - bar.n))

    def _record(self) -> None:
        training = self._training
        standing = training.record()
        with self._signals.deferred():
            training.take(standing)
            self._write(self._log_records)
        if advice.has_news(training.ledger):
            with tqdm.external_write_mode(sys.stderr):
                advice.on_record(training.ledger)
        if self._callback is not None:
            model = training.rule.build(jax.tree.map(jnp.array, training.state.parameters))
            self._callback(model, dict(training.history[-1]))

    def _checkpoint_due(self) -> bool:
        step, every = self._training.step, self._training.settings.checkpoint_every
        if self._home is None or step == self._saved[0]:
            return False
        late = time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS
        return late or (every is not None and step % every == 0)

    def _save(self, status: str) -> None:
        training = self._training
        position = (training.step, len(training.ledger.history))
        with self._signals.deferred():
            if position != self._saved and status != "diverged":
                self._write(lambda folder: folder.checkpoint(training))
            self._saved, self._saved_at = position, time.monotonic()
            self._write(self._publish)
            self._write(self._log_records)
            self._write(lambda folder: folder.write_summary(training, status))

    def _publish(self, folder: Workdir) -> None:
        """The replicas are large, and so are written only when they or their model change."""
        best, ensemble = self._training.best, self._training.state.replicas
        step = 0 if ensemble is None else int(ensemble.kept_step)
        if self._published and self._published[0] is best and self._published[1] == step:
            model_file.save_without_replicas(self._best_model(), folder.model)
        else:
            model_file.save(self._best_model(with_replicas=True), folder.model)
        self._published = (best, step)

    def _write(self, write: Callable[[Workdir], None]) -> None:
        if self._home is not None:
            folder, lock = self._home
            lock.confirm()
            write(folder)

    def _draw(self, folder: Workdir) -> None:
        model, drawn = self._best_model(), None
        with _dispensable(folder.picture):
            drawn = dreams.dream(model, self._data, _PICTURE_SECONDS)
            pictures.write(folder.picture, drawn.beside_data(), model)
        self._report(folder, "finished", drawn)

    def _report(self, folder: Workdir, status: str, drawn: dreams.Dreams | None = None) -> None:
        with _dispensable(folder.report):
            page.write(folder, self._training, self._best_model(), self._data, status, drawn)

    def _log_records(self, folder: Workdir) -> None:
        folder.write_metrics(self._training)
        if self._board is not None:
            self._board.update(self._training.history)

    def _best_model(self, *, with_replicas: bool = False) -> Any:
        model = self._training.best_model(with_replicas=with_replicas)
        model.schema = self._data.schema
        model.origin = of_run(self._origin, self._training, model)
        return model

    def _result(self) -> Run:
        training, ledger = self._training, self._training.ledger
        model, history = self._best_model(with_replicas=True), training.history
        return Run(model, history, training.score, ledger.best_step, training.step)


@contextlib.contextmanager
def _dispensable(path: Path) -> Iterator[None]:
    """A failure to draw must not cost the model, or leave an earlier drawing to pass for this."""
    try:
        yield
    except Exception as error:
        _log.warning("Could not write %s. %s: %s", path, type(error).__name__, error)
        with contextlib.suppress(OSError):
            path.unlink()


def _describe(training: Training) -> str:
    best, rows = training.ledger.best, "validation" if training.scored_on == "valid" else "training"
    return f"step {training.step}" + ("" if best is None else f", best {rows} {best.value:.2f}")
