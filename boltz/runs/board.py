"""A run's records as TensorBoard scalars."""

import contextlib
import logging
import time
from collections.abc import Sequence
from typing import Any

from boltz.core.errors import InputError, need
from boltz.core.files import AnyPath, copy, staged
from boltz.learning.settings import Settings
from boltz.learning.training import Record

_SUFFIX = ".boltz"  # tells these event files from any of the user's

_log = logging.getLogger("boltz")


def check(settings: Settings, workdir: Any) -> None:
    """Before training, so that a mistake costs no time."""
    if settings.tensorboard:
        if workdir is None:
            raise InputError("tensorboard needs a workdir, in which it writes its logs.")
        _library("event_file_writer")


def files(path: AnyPath) -> list[AnyPath]:
    return list(path.glob(f"events.out.tfevents.*{_SUFFIX}"))


class Board:
    """Writes the whole history to a new file, in place of any earlier, and then adds to that.

    So nothing is left from after the checkpoint at which a run resumes. It writes on this thread,
    since `SummaryWriter` would wait for ever if a full disk ended its own.
    """

    def __init__(self, path: AnyPath) -> None:
        self._path, self._failed, self._stack = path, False, contextlib.ExitStack()
        self._writer: Any = None
        self._done = 0  # records

    def update(self, history: Sequence[Record]) -> None:
        if self._failed:
            return
        try:
            self._writer = self._writer or self._begin()
            for record in history[self._done :]:
                self._add(record, time.time() - history[-1]["seconds"] + record["seconds"])
            self._done = len(history)
            self._writer.flush()
            copy(self._local, self._path)
        except OSError as error:
            self._failed = True
            _log.warning("Going on without TensorBoard logs, which cannot be written: %s", error)

    def close(self) -> None:
        with contextlib.suppress(OSError), self._stack:  # `update` has met it, and warned
            if self._writer is not None:
                self._writer.close()

    def _begin(self) -> Any:
        self._local = self._stack.enter_context(staged(self._path))
        for earlier in files(self._path):
            earlier.unlink()
        # An absolute path, since the library takes one such as "s3:run" for an address.
        prefix, events = str(self._local.absolute() / "events"), _library("proto.event_pb2")
        writer = _library("event_file_writer").EventsWriter(prefix, _SUFFIX)
        # A TensorBoard that is already open then forgets what it has read.
        start = events.SessionLog(status=events.SessionLog.START)
        writer.write_event(events.Event(wall_time=time.time(), step=0, session_log=start))
        return writer

    def _add(self, record: Record, wall_time: float) -> None:
        event = _library("proto.event_pb2").Event(wall_time=wall_time, step=record["step"])
        for name, value in record.items():
            if name != "step" and isinstance(value, int | float):
                event.summary.value.add(tag=name, simple_value=value)
        self._writer.write_event(event)


def _library(module: str) -> Any:
    return need(f"tensorboardX.{module}", "The setting tensorboard")
