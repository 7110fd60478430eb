"""Checkpoints, version 5: checkpoints/STEP/ holds Orbax's `arrays/` and our `manifest.json`.

The arrays are a flat dict, with "-" between the parts of a name. Empty ones are left out.

    state-step, state-parameters-…, state-dream-…
                        The count, the parameters and the sampler's state.
    state-opt_state-…   The entries that `learning.optimizer` or `learning.lbfgs` keeps.
    best-…              The parameters that are kept.
    trajectory-…        The ladder so far: `steps`, `rung-R-I` and `chains`, of any number and size.
    replicas-…          `states-…`, as "state-" with a leading axis of replicas, and the other
                        fields of a `ReplicaSet`.

The manifest has the `version`, the sha256 of each of the `files`, since Orbax does not notice
changed bytes, a `sha256` of itself, and the rest of the run as its `ledger`:

    history, validated, choice    As in `Training`.
    best_step, best               The step of the model that is kept, and its Estimate.
    seconds, seconds_in_steps     Summed over restarts.
    validations                   The setting under which `validated` was counted.
    ended                         The steps and minutes under which the run finished, or null.

The manifest is written last and removed first, since a bucket cannot rename a folder. Meanwhile an
empty .STEP.partial lies beside the folder, which tells what a killed job left from a damaged
checkpoint. A damaged one is moved aside, and the one before is used. `migrations` says how older
versions differ.
"""

import contextlib
import errno
import hashlib
import json
import logging
import os
import uuid
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import devices, files
from boltz.core.errors import InputError
from boltz.core.files import PARTIAL, AnyPath, replacing
from boltz.runs import migrations

VERSION = 5
_LOOSE, _MANIFEST = "trajectory-", "manifest.json"
KEPT = 3

_log = logging.getLogger("boltz")


def save(
    folder: AnyPath, step: int, tree: Any, loose: dict[str, np.ndarray], ledger: dict[str, Any]
) -> None:
    """Adds a checkpoint, whole or not at all, and then removes all but the newest few."""
    # A step can be saved twice, before and after it is recorded. Neither replaces the other.
    names = (f"{step:09d}" + (f".{n}" if n else "") for n in range(2**31))
    earlier = _listed(folder)
    newest = next(iter(earlier), None)
    target = next(
        folder / name for name in names if not newest or _order(folder / name) > _order(newest)
    )
    named = {_LOOSE + name: array for name, array in loose.items()}
    folder.mkdir(exist_ok=True)
    _mark(target).write_bytes(b"")
    with files.staged(target) as local:
        try:
            _write_arrays(local / "arrays", _flatten(tree) | _flatten(named))
        except OSError:
            with contextlib.suppress(OSError):  # the disk may be full
                files.remove(local)
                _mark(target).unlink()
            raise
        for marker in local.glob("arrays/commit_success.txt"):
            marker.write_bytes(b"")  # Orbax puts the folder's path in it, and paths are private
        content = {"version": VERSION, "ledger": ledger, "files": _checksums(local, sync=True)}
        files.copy(local, target)
    with replacing(target / _MANIFEST) as file:
        file.write(_manifest(content))
    _mark(target).unlink()
    for old in earlier[KEPT - 1 :]:
        _remove(old)


def tidy(folder: AnyPath) -> None:
    """Clears away what a killed job left half written, or half removed."""
    for path in [*filter(_is_unfinished, _numbered(folder)), *folder.glob(f".*{PARTIAL}")]:
        files.remove(path)


def restore(folder: AnyPath, like: Any) -> tuple[Any, dict[str, np.ndarray], dict[str, Any]] | None:
    """The newest intact checkpoint as (a tree shaped `like`, the loose arrays, the ledger)."""
    damaged = []
    for path in _listed(folder):
        with files.fetched(path) as local:
            if (content := _verified(local)) is None:
                damaged.append(path)
                continue
            if content["version"] > VERSION:
                raise InputError(f"{path} was written by a newer version of boltz. Upgrade boltz.")
            arrays = _checkpointer().restore((local / "arrays").resolve())
        names = [name for name in arrays if name.startswith(_LOOSE)]
        loose = {name.removeprefix(_LOOSE): np.asarray(arrays.pop(name)) for name in names}
        arrays, loose, ledger = migrations.checkpoint(
            content["version"], arrays, loose, content["ledger"], _flatten(like)
        )
        tree = _unflatten(arrays, like, path)
        for other in damaged:
            files.copy(other, kept := folder / f".{other.name}.{uuid.uuid4().hex[:8]}.damaged")
            _remove(other)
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


def _listed(folder: AnyPath) -> list[AnyPath]:
    """The checkpoints, newest first."""
    whole = (path for path in _numbered(folder) if not _is_unfinished(path))
    return sorted(whole, key=_order, reverse=True)


def _numbered(folder: AnyPath) -> list[AnyPath]:
    return [x for x in folder.glob("*") if all(part.isdecimal() for part in x.name.split("."))]


def _order(path: AnyPath) -> list[int]:
    return [int(part) for part in path.name.split(".")]


def _mark(path: AnyPath) -> AnyPath:
    return path.with_name(f".{path.name}{PARTIAL}")


def _is_unfinished(path: AnyPath) -> bool:
    return not (path / _MANIFEST).is_file() and _mark(path).exists()


def _remove(path: AnyPath) -> None:
    _mark(path).write_bytes(b"")
    (path / _MANIFEST).unlink(missing_ok=True)
    files.remove(path)
    _mark(path).unlink()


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
        written = (path / _MANIFEST).read_bytes()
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


def _unflatten(arrays: dict[str, np.ndarray], like: Any, source: AnyPath) -> Any:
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
