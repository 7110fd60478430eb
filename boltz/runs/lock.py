"""One job to a work directory, in a way that a dead job never blocks the next.

On one host the kernel knows who holds `flock`, and frees it when the holder dies. Across hosts a
network file system may ignore that lock, or keep it for a dead node. So the holder also rewrites a
lease file every second, and a lease from another host counts only while it keeps changing. A
bucket has no lock at all, and only the lease.
"""

import contextlib
import fcntl
import itertools
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from boltz.core.buckets import BucketError, BucketPath
from boltz.core.errors import InputError
from boltz.core.files import AnyPath, replacing

LEASE = ".lease"
BEAT_SECONDS = 1.0
PATIENCE_SECONDS = 10.0
_SLOWER_IN_BUCKETS = 3  # Cloud Storage takes one write a second to an object, and charges for each


class Lock:
    """Holds `folder` within a `with` block."""

    def __init__(self, folder: AnyPath) -> None:
        self._folder, self._token = folder, uuid.uuid4().hex
        self._stop = threading.Event()

    def __enter__(self) -> "Lock":
        with contextlib.ExitStack() as stack:
            locked = stack.enter_context(_flock(self._folder, fcntl.LOCK_EX))
            if _is_held(self._folder, locked):
                raise self._taken()
            self._lease = {
                "token": self._token,
                "host": socket.gethostname(),
                "kernel": _kernel() if locked else None,
                "pid": os.getpid(),
            }
            with replacing(self._folder / LEASE) as file:
                file.write(self._beat(0))
            if locked is None:
                # Of jobs that all found the folder free, the one that wrote last goes on.
                time.sleep(BEAT_SECONDS * _pace(self._folder))
                self.confirm()
            thread = threading.Thread(target=self._keep_beating, daemon=True)
            thread.start()
            stack.callback(self._release)
            stack.callback(thread.join)
            stack.callback(self._stop.set)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def confirm(self) -> None:
        """Call before writing. A job that was frozen for long may have been taken for dead."""
        if _read(self._folder).get("token", self._token) != self._token:
            raise self._taken()

    def _taken(self) -> InputError:
        lease = _read(self._folder)
        who = f" (process {lease.get('pid')} on {lease.get('host')})" if lease else ""
        return InputError(
            f"{self._folder} holds a run that is still running{who}. "
            "Wait for it, stop it, or use another work directory."
        )

    def _beat(self, count: int) -> bytes:
        return json.dumps({**self._lease, "beat": f"{count:012d}"}).encode()

    def _keep_beating(self) -> None:
        for count in itertools.count(1):
            if self._stop.wait(BEAT_SECONDS * _pace(self._folder)):
                return
            with contextlib.suppress(OSError):
                self._renew(self._folder / LEASE, self._beat(count))

    def _renew(self, path: AnyPath, beat: bytes) -> None:
        if isinstance(path, BucketPath):
            if self._token.encode() in path.read_bytes():
                path.write_bytes(beat)
            return
        with path.open("r+b") as file:  # in place and at one length, which works on a full disk too
            if self._token.encode() in file.read():
                file.seek(0)
                file.write(beat)

    def _release(self) -> None:
        with contextlib.suppress(OSError):
            if _read(self._folder).get("token") == self._token:
                (self._folder / LEASE).unlink()


def is_running(folder: AnyPath) -> bool:
    """Whether a job seems to hold `folder`, judged at once by the age of its lease."""
    lease = _read(folder)
    if lease.get("kernel") == _kernel():
        with _flock(folder, fcntl.LOCK_SH) as locked:
            return not locked
    try:
        return time.time() - (folder / LEASE).stat().st_mtime < PATIENCE_SECONDS * _pace(folder)
    except OSError:
        return False


def _is_held(folder: AnyPath, locked: bool | None) -> bool:
    lease = _read(folder)
    if not lease:
        # Either the holder is about to write its lease, or the lock is a dead node's.
        time.sleep(2 * BEAT_SECONDS if locked is False else 0)
        return bool(_read(folder))
    if lease.get("kernel") == _kernel():
        return locked is False
    # Clocks differ between hosts, so the lease is watched rather than dated.
    deadline = time.monotonic() + PATIENCE_SECONDS * _pace(folder)
    while time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS * _pace(folder) / 4)
        if (now := _read(folder)) != lease:
            return bool(now)
    return False


def _pace(folder: AnyPath) -> int:
    return _SLOWER_IN_BUCKETS if isinstance(folder, BucketPath) else 1


@contextlib.contextmanager
def _flock(folder: AnyPath, kind: int) -> Iterator[bool | None]:
    """Yields whether the lock was got, or None on a file system that has no such locks."""
    if isinstance(folder, BucketPath):
        yield None
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        locked: bool | None = True
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            locked = False
        except OSError:
            locked = None
        yield locked
    finally:
        os.close(descriptor)


def _read(folder: AnyPath) -> dict[str, Any]:
    try:
        lease = json.loads((folder / LEASE).read_bytes())
    except BucketError:
        raise  # a failed request does not show that the holder has gone
    except (OSError, ValueError):
        return {}
    return lease if isinstance(lease, dict) else {}


def _kernel() -> str:
    """Names the running kernel, which is what `flock` is shared by."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        boot = ""
    return f"{socket.gethostname()}/{boot}"
