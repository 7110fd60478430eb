"""A model as one safetensors file. It holds arrays and JSON, never code.

The metadata has one entry, "boltz": JSON with the format's version, the family, the arguments of
its `from_arrays` that are not arrays, and a checksum of all that and of the tensors. The entries of
a list or dict of arrays are tensors named "argument/key".
"""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from boltz.core.errors import InputError
from boltz.core.files import replacing
from boltz.core.protocols import checked_structure
from boltz.runs import families

NAME = "model.safetensors"  # in a work directory


def checksum(model: Any) -> str:
    return _checksum(*families.contents(model))


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Writes `model` to the file `path`, or to model.safetensors in the folder `path`."""
    checked_structure(model)
    header, tensors = families.contents(model)
    metadata = {"boltz": json.dumps({**header, "sha256": _checksum(header, tensors)})}
    path = _file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata))


def load(path: str | os.PathLike[str], net: Any = None) -> Any:
    """Reads a model from a file, or from a work directory.

    A file holds no code. So for an `Undirected` model with a module of your own, pass `net`: one
    built as that was. It is left as it is, and the model gets a copy with the stored arrays.
    """
    return load_with(path, None if net is None else lambda _: net)


def load_like(model: Any, path: Path) -> Any:
    """`load`, for a file that holds a model of the same kind as `model`."""
    return load(path, getattr(model, "net", None))


def load_with(path: str | os.PathLike[str], net_for: Callable[[int], Any] | None) -> Any:
    """`load`, where `net_for(columns)` builds the network if one is needed."""
    path = _file(path)
    return families.rebuild(path, *_read(path), net_for)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not path.exists():
        raise InputError(
            f"{path}: there is no such file. Give a model file, or the work directory of a run "
            "that has saved one."
        )
    damaged = InputError(
        f"{path} is damaged, or is not a boltz model. Restore it from a copy; if it is part of a "
        "run, the command that trained it writes it again."
    )
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["boltz"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        stored, version = header.pop("sha256"), header["version"]
        intact = stored == _checksum(header, tensors)
        newer = version > families.VERSION or header["family"] not in families.FAMILIES
    except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged from error
    if not intact:
        raise damaged
    if newer:
        raise InputError(
            f"{path} holds a model of the family {header['family']!r} in format {version}, which "
            "this version of boltz cannot read. Upgrade boltz."
        )
    return header, tensors


def _file(path: str | os.PathLike[str]) -> Path:
    path = Path(path).expanduser()
    return path / NAME if path.is_dir() else path


def _checksum(header: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    layout = {name: [array.dtype.str, array.shape] for name, array in tensors.items()}
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
