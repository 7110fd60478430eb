"""Keeping compiled programs on disk, so that a command need not compile what an earlier one did.

It only saves time, so nothing that goes wrong with it may stop a command. While several
processes train together, `hosts.together` turns it off. Only the commands turn it on: importing
the library leaves JAX's cache as it is.
"""

import contextlib
import hashlib
import logging
import os
import platform
import re
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from boltz.core.errors import InputError

MOST_BYTES = 2**29

_SETTINGS = {
    # A command compiles dozens of programs, and most take less than JAX's default of a second.
    "jax_persistent_cache_min_compile_time_secs": 0.02,
    # XLA writes its own caches, where a failure would not be a mere warning.
    "jax_persistent_cache_enable_xla_caches": "none",
}
_PROCESSOR_FIELDS = ("flags", "Features", "model name", "CPU implementer", "CPU part")
_FAILURE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(.*?)'")

_log = logging.getLogger("boltz")


@contextlib.contextmanager
def compiled_programs() -> Iterator[None]:
    """Turns the cache on, unless the user has turned JAX's off or given it a folder."""
    import jax

    settings = jax.config.values
    wanted = settings["jax_enable_compilation_cache"]
    folder = _folder() if wanted and settings["jax_compilation_cache_dir"] is None else None
    if folder is None:
        yield
        return
    for name, value in {"jax_compilation_cache_dir": str(folder), **_SETTINGS}.items():
        if not os.environ.get(name.upper()):
            jax.config.update(name, value)
    trim(folder.parent)  # at both ends, since a job may be killed
    try:
        with _dropping_failed_entries(folder):
            yield
    finally:
        trim(folder.parent)


def processor(cpuinfo: Path = Path("/proc/cpuinfo")) -> str:
    """Names the instruction set. Hosts that share a home may not run each other's programs."""
    lines = {platform.system()}
    try:
        fields = cpuinfo.read_text().splitlines()
        lines |= {line for line in fields if line.partition(":")[0].strip() in _PROCESSOR_FIELDS}
    except OSError:
        pass
    if len(lines) == 1:  # the features are unknown, so this host shares with no other
        lines.add(platform.node())
    digest = hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()
    return f"{platform.machine()}-{digest[:12]}"


def trim(root: Path) -> None:
    """Removes the entries that were used longest ago, until the rest fit in MOST_BYTES."""
    entries, total = [], 0
    with contextlib.suppress(OSError):
        for path in root.glob("*/*-cache"):
            with contextlib.suppress(OSError):  # another command may be trimming too
                status = path.stat()
                entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MOST_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


def _folder() -> Path | None:
    from boltz.data.named import cache_folder

    try:
        folder = cache_folder().absolute() / "compiled" / processor()
        for path in (folder.parent, folder):
            path.mkdir(0o700, parents=True, exist_ok=True)
            status = path.stat()
            # An entry is machine code, so whoever can write one can run anything as this user.
            if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                raise PermissionError(f"other users can write to {path}")
    except (InputError, OSError, RuntimeError) as error:  # the last if the user has no home
        _log.info("Compiled programs are not kept (%s). BOLTZ_CACHE can name a folder.", error)
        return None
    return folder


@contextlib.contextmanager
def _dropping_failed_entries(folder: Path) -> Iterator[None]:
    """JAX compiles in place of an entry that it cannot read, but warns and never replaces it.

    Its warning names only the function, so all the entries of that function go.
    """
    show = warnings.showwarning

    def handle(message: Warning | str, *details: Any) -> None:
        if (failure := _FAILURE.match(str(message))) is None:
            return show(message, *details)
        with contextlib.suppress(OSError):
            for path in folder.iterdir():
                if path.name.startswith(f"{failure[2]}-"):
                    path.unlink(missing_ok=True)
        return None

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _FAILURE.pattern)
        warnings.showwarning = handle  # type: ignore[assignment]
        yield
