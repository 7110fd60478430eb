"""Checkpoints: checkpoints/STEP/ holds Orbax's `arrays/` and our `manifest.json`.

The arrays are a flat dict: "state-" and each of `TrainState.learned`, then "best-", "replicas-" and
"trajectory-". The last may come in any number and shape. The manifest has the format's version, the
rest of the run as its "ledger", and a checksum of every file, since Orbax does not notice changed
bytes.
"""

import errno
import hashlib
import json
import logging
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import devices
from boltz.core.errors import InputError
from boltz.core.files import PARTIAL, replacing
from boltz.runs import migrations

VERSION = 4
_LOOSE = "trajectory-"
KEPT = 3

_log = logging.getLogger("boltz")


def save(
    folder: Path, step: int, tree: Any, loose: dict[str, np.ndarray], ledger: dict[str, Any]
) -> None:
    """Adds a checkpoint, whole or not at all, and then removes all but the newest few."""
    folder.mkdir(exist_ok=True)
    # A step can be saved twice, before and after it is recorded. Neither replaces the other.
    names = (f"{step:09d}" + (f".{n}" if n else "") for n in range(2**31))
    newest = max(_listed(folder), key=_order, default=None)
    target = next(
        folder / name for name in names if not newest or _order(folder / name) > _order(newest)
    )
    temporary = _aside(target, PARTIAL)
    try:
        temporary.mkdir()
        named = {_LOOSE + name: array for name, array in loose.items()}
        _write_arrays(temporary / "arrays", _flatten(tree) | _flatten(named))
        for marker in temporary.glob("arrays/commit_success.txt"):
            marker.write_bytes(b"")  # Orbax puts the folder's path in it, and paths are private
        content = {"version": VERSION, "ledger": ledger, "files": _checksums(temporary, sync=True)}
        with replacing(temporary / "manifest.json") as file:
            file.write(_manifest(content))
        temporary.rename(target)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    for old in _listed(folder)[KEPT:]:
        # Renamed first, so that a crash cannot leave half of a checkpoint under its name.
        shutil.rmtree(old.rename(_aside(old, PARTIAL)))


def restore(folder: Path, like: Any) -> tuple[Any, dict[str, np.ndarray], dict[str, Any]] | None:
    """The newest intact checkpoint as (a tree shaped `like`, the loose arrays, the ledger)."""
    damaged = []
    for path in _listed(folder):
        content = _verified(path)
        if content is None:
            damaged.append(path)
            continue
        if content["version"] > VERSION:
            raise InputError(f"{path} was written by a newer version of boltz. Upgrade boltz.")
        arrays = _checkpointer().restore((path / "arrays").resolve())
        names = [name for name in arrays if name.startswith(_LOOSE)]
        loose = {name.removeprefix(_LOOSE): np.asarray(arrays.pop(name)) for name in names}
        arrays, ledger = migrations.checkpoint(
            content["version"], arrays, content["ledger"], _flatten(like)
        )
        tree = _unflatten(arrays, like, path)
        for other in damaged:
            kept = other.rename(_aside(other, ".damaged"))
            _log.warning("%s is damaged, and now lies in %s. Resuming from %s.", other, kept, path)
        return tree, loose, ledger
    if damaged:
        raise InputError(
            f"Every checkpoint in {folder} is damaged. Restore that folder from a copy, or train "
            "again in a new work directory."
        )
    return None


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import, and only runs with a work directory need it

    # Of several processes only the first has files, so Orbax must not wait for the others.
    alone = ocp.options.MultiprocessingOptions(active_processes={0})
    # The default store is found by a glob, and is lost in a folder with brackets in its name.
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    def wanted(record: logging.LogRecord) -> bool:
        """Orbax warns that there is nothing to merge, of a store that is not in use."""
        return "Skipping merge of OCDBT" not in str(record.msg)

    checkpointer, orbax_log = _checkpointer(), logging.getLogger("absl")
    orbax_log.addFilter(wanted)
    try:
        checkpointer.save(path.resolve(), arrays)
    except ValueError as error:
        # Orbax's storage layer reports a failed write as a ValueError, in the system's words.
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(path.parent.parent)) from error
        raise
    finally:
        orbax_log.removeFilter(wanted)


def _listed(folder: Path) -> list[Path]:
    """The checkpoints, newest first."""
    paths = folder.iterdir() if folder.is_dir() else ()
    named = (path for path in paths if all(part.isdecimal() for part in path.name.split(".")))
    return sorted(named, key=_order, reverse=True)


def _order(path: Path) -> list[int]:
    return [int(part) for part in path.name.split(".")]


def _aside(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{suffix}")


def _checksums(path: Path, *, sync: bool = False) -> dict[str, str]:
    checksums = {}
    for name in sorted((path / "arrays").rglob("*")):
        if name.is_file():
            with name.open("rb") as file:
                checksums[name.relative_to(path).as_posix()] = hashlib.file_digest(
                    file, "sha256"
                ).hexdigest()
                if sync:
                    os.fsync(file.fileno())
    return checksums


def _manifest(content: dict[str, Any]) -> bytes:
    checksum = hashlib.sha256(json.dumps(content).encode()).hexdigest()
    return json.dumps({**content, "sha256": checksum}).encode()


def _verified(path: Path) -> dict[str, Any] | None:
    """The manifest's content, if it and every file that it lists are as they were written."""
    try:
        written = (path / "manifest.json").read_bytes()
        content = json.loads(written)
        del content["sha256"]
        intact = (
            written == _manifest(content) and content["files"].items() <= _checksums(path).items()
        )
    except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
        return None
    return content if intact else None


def _flatten(tree: Any) -> dict[str, np.ndarray]:
    """Orbax refuses empty arrays, which hold nothing to save."""
    return {
        _name(path): devices.plain(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
        if leaf.size
    }


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")


def _unflatten(arrays: dict[str, np.ndarray], like: Any, source: Path) -> Any:
    shapes = {name: array.shape for name, array in _flatten(like).items()}
    if shapes != {name: np.shape(array) for name, array in arrays.items()}:
        raise InputError(
            f"{source} holds the state of a different optimiser or sampler. Pass the ones that "
            "the run began with, or use a new work directory."
        )

    def fill(path: tuple, leaf: Any) -> Any:
        if not leaf.size:
            return leaf
        if devices.is_key(leaf):
            return devices.key_like(leaf, arrays[_name(path)])
        return jnp.array(arrays[_name(path)], leaf.dtype)

    return jax.tree.map_with_path(fill, like)
