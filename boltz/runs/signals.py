"""Stopping on a signal, but never in the middle of something that must be whole."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Terminated(SystemExit):
    """SIGTERM or SIGUSR1 arrived. Uncaught, it ends Python with 128 + the signal."""


class Signals:
    """Within a `with` block, turns signals into exceptions, which `deferred` can hold back.

    Ctrl-C raises KeyboardInterrupt as ever. SIGTERM and SIGUSR1, which schedulers send before they
    pre-empt a job, are taken only if there is something to save.
    """

    def __init__(self, *, termination: bool) -> None:
        self._numbers = [signal.SIGINT, *([signal.SIGTERM, signal.SIGUSR1] if termination else [])]
        self._previous: dict[int, Any] = {}
        self.pending: int | None = None
        self._deferring = self._ignoring = False

    def __enter__(self) -> "Signals":
        if threading.current_thread() is threading.main_thread():
            self._previous = {
                number: signal.signal(number, self.handle) for number in self._numbers
            }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def deferred(self, relayed: Callable[[], int | None] = lambda: None) -> Iterator[None]:
        """`relayed` gives any signal that another process of the run has received meanwhile."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
        self.pending = self.pending or relayed()
        self._raise_pending()

    def ignore(self) -> None:
        """For the rest of the block, when the job is stopping anyway."""
        self._ignoring = True

    def handle(self, number: int, _: object = None) -> None:
        self.pending = number
        if not self._deferring:
            self._raise_pending()

    def _raise_pending(self) -> None:
        if self._ignoring:
            return
        # The signal stays pending, so it is raised again if some library swallows the exception.
        if self.pending == signal.SIGINT:
            raise KeyboardInterrupt
        if self.pending is not None:
            raise Terminated(128 + self.pending)
