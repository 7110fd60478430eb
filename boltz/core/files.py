"""Paths as users give them, on a disk or in a bucket; writing a file so that no reader ever sees a
part of it; and finding out which files a user's own code reads."""

import contextlib
import contextvars
import functools
import io
import json
import os
import re
import shutil
import sys
import sysconfig
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

from boltz.core.buckets import SCHEMES, BucketPath
from boltz.core.errors import InputError

AnyPath = Path | BucketPath
Name = str | os.PathLike[str] | BucketPath  # of a run or a model, as a user gives it

PARTIAL = ".partial"
_REQUESTS = 8  # that a bucket is sent at once

# A Path has made one slash of the two. A single letter is a drive of Windows.
_ADDRESS = re.compile(r"([A-Za-z][\w+.:-]+:)/")

_opened: contextvars.ContextVar[list[Path] | None] = contextvars.ContextVar("opened", default=None)


def expanded(name: str | os.PathLike[str]) -> Path:
    """A local path, with "~" as the home folder."""
    if address := _ADDRESS.match(text := os.fspath(name)):
        raise InputError(
            f"{text} is the address of a bucket or a server ({address[1]}//), but only a work "
            "directory or a model can have one, at gs:// or s3://. Give a local path and copy to "
            f"or from it, or mount the bucket as a folder.{_local_hint(address[1], text)}"
        )
    # Path's own method raises on a name such as "~$book.csv".
    path = Path(os.path.expanduser(text))  # noqa: PTH111
    return path.absolute() if _ADDRESS.match(str(path)) else path


def located(name: Name) -> AnyPath:
    """A work directory or a model: in a bucket that has been reached, or else `expanded`."""
    if isinstance(name, BucketPath):
        return name
    address = _ADDRESS.match(text := os.fspath(name))
    if not address or address[1][:-1] not in SCHEMES:
        return expanded(name)
    try:
        return BucketPath.reached(address[1][:-1], text[address.end() :].lstrip("/"))
    except InputError as error:
        error.args = (f"{error}{_local_hint(address[1], text)}",)
        raise


def _local_hint(scheme: str, text: str) -> str:
    return f" For the local folder {scheme}, write ./{text}." * Path(scheme).is_dir()


def existing(value: object) -> Path | None:
    """The file or folder that `value` names, if it does. It may be any setting, of any length."""
    if not isinstance(value, str | os.PathLike):
        return None
    name = os.path.expanduser(value)  # noqa: PTH111
    return Path(name) if os.path.exists(name) else None  # noqa: PTH110


def real(path: AnyPath) -> AnyPath:
    """With no symbolic links."""
    return Path(os.path.realpath(path)) if isinstance(path, Path) else path


def is_same(first: AnyPath, second: AnyPath) -> bool:
    """Whether two paths lead to one file, by any link, or would once it is written."""
    first, second = real(first), real(second)
    if isinstance(first, Path) and isinstance(second, Path):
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


def for_json(value: Any, digits: int = 17) -> Any:
    """With arrays as lists. JSON has no NaN or infinity, so those become None."""
    return json.loads(
        json.dumps(value, default=lambda array: array.tolist()),
        parse_float=lambda text: float(f"{float(text):.{digits}g}"),
        parse_constant=lambda _: None,
    )


@contextlib.contextmanager
def replacing(path: AnyPath) -> Iterator[BinaryIO]:
    """Yields a temporary file, which takes the place of `path` if the block succeeds."""
    if isinstance(path, BucketPath):
        yield (buffer := io.BytesIO())
        path.write_bytes(buffer.getvalue())
        return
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
def fetched(path: AnyPath) -> Iterator[Path]:
    """For a library that reads only from a disk: this file or folder, or a copy for the block."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="boltz-") as folder:
        copy(path, local := Path(folder, "copy"))
        yield local


@contextlib.contextmanager
def staged(folder: AnyPath) -> Iterator[Path]:
    """For a library that writes only to a disk: this folder, or one to `copy` into it."""
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="boltz-") as local:
        yield Path(local)


def copy(source: AnyPath, target: AnyPath) -> None:
    """A file, or all the files of a folder. There is nothing to do if the two are one."""

    def one(source: AnyPath, target: AnyPath) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())

    if source == target:
        return
    if not source.is_dir():
        one(source, target)
        return
    if isinstance(source, Path):
        names = [x.relative_to(source).as_posix() for x in source.rglob("*") if x.is_file()]
    else:
        names = source.files()
    with ThreadPoolExecutor(_REQUESTS) as pool:
        list(pool.map(lambda name: one(source / name, target / name), names))


def remove(path: AnyPath) -> None:
    """A file, or a folder with all that it holds."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
    elif isinstance(path, Path):
        shutil.rmtree(path)
    else:
        path.rmtree()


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
