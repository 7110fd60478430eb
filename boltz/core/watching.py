"""Finding out which files a user's own code reads."""

import contextlib
import contextvars
import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_opened: contextvars.ContextVar[list[Path] | None] = contextvars.ContextVar("opened", default=None)


@contextlib.contextmanager
def files_read() -> Iterator[list[Path]]:
    """A list of the files that Python opens for reading within the block, other than libraries."""
    _listen()
    token = _opened.set(paths := list[Path]())
    try:
        yield paths
    finally:
        _opened.reset(token)
        installed = [sysconfig.get_path(x) for x in ("stdlib", "purelib", "platlib")]
        installed.append(str(Path(__file__).parents[1]))
        # What has no suffix, such as a cache's entry or a file of /proc, is no command's output.
        paths[:] = [
            path
            for path in paths
            if path.suffix not in ("", ".pyc") and not any(map(path.is_relative_to, installed))
        ]


@functools.cache
def _listen() -> None:
    """Python cannot remove such a hook, so there is one, which is idle outside `files_read`."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (paths := _opened.get()) is not None:
            name, _, flags = arguments
            if not isinstance(name, int) and flags & os.O_ACCMODE == os.O_RDONLY:
                paths.append(Path(os.fsdecode(name)).absolute())

    sys.addaudithook(hook)
