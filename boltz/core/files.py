"""Paths as users give them, writing a file so that no reader ever sees a part of it, and finding
out which files a user's own code reads."""

import contextlib
import contextvars
import functools
import os
import re
import shutil
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from boltz.core.errors import InputError

PARTIAL = ".partial"

# A Path has made one slash of the two. A single letter is a drive of Windows.
_ADDRESS = re.compile(r"([A-Za-z][\w+.:-]+:)/")

_opened: contextvars.ContextVar[list[Path] | None] = contextvars.ContextVar("opened", default=None)


def expanded(name: str | os.PathLike[str]) -> Path:
    """A local path, with "~" as the home folder."""
    if address := _ADDRESS.match(text := os.fspath(name)):
        scheme = address[1]
        local = f" For the local folder {scheme}, write ./{text}." * Path(scheme).is_dir()
        raise InputError(
            f"{text} is the address of a bucket or a server ({scheme}//), but boltz reads and "
            "writes only local files. Give a local path and copy to or from it, or mount the "
            f"bucket as a folder.{local}"
        )
    # Path's own method raises on a name such as "~$book.csv".
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    return path.absolute() if _ADDRESS.match(str(path)) else path


def existing(value: object) -> Path | None:
    """The file or folder that `value` names, if it does. It may be any setting, of any length."""
    if not isinstance(value, str | os.PathLike):
        return None
    name = os.path.expanduser(value)  # noqa: PTH111
    return Path(name) if os.path.exists(name) else None  # noqa: PTH110


def is_same(first: Path, second: Path) -> bool:
    """Whether two paths lead to one file, by any link, or would once it is written."""
    first, second = (Path(os.path.realpath(x)) for x in (first, second))
    with contextlib.suppress(OSError):
        return first.samefile(second)
    return first == second


def check_room(what: str, num_bytes: int, path: Path, remedy: str) -> None:
    """Refuses what cannot fit on the disk of `path`, before any of it is written."""
    path = Path(os.path.realpath(path))
    folder = next(x for x in (path, *path.parents) if x.is_dir())
    usage = shutil.disk_usage(folder)
    if usage.total and num_bytes > usage.free:  # some mounts report no size
        raise InputError(
            f"{what} would need at least {num_bytes / 1e9:,.1f} GB of disk, but {folder} has "
            f"{usage.free / 1e9:,.1f} GB free. {remedy}"
        )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a temporary file beside `path`, which takes its place if the block succeeds."""
    temporary = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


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
