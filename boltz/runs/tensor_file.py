"""Tensors and a JSON header in one safetensors file, with a checksum of both."""

import hashlib
import json
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import safetensors
import safetensors.numpy

from boltz.core.errors import InputError
from boltz.core.files import replacing

Header = dict[str, Any]
Tensors = dict[str, np.ndarray]


def beside(model_path: Path, kind: str) -> Path:
    """NAME.KIND.safetensors, for the model in NAME.safetensors."""
    name = model_path.name.removesuffix(".safetensors")
    return model_path.with_name(f"{name}.{kind}.safetensors")


def write(path: Path, header: Header, tensors: Tensors) -> str:
    """Returns the checksum."""
    digest = checksum(header, tensors)
    metadata = {"boltz": json.dumps({**header, "sha256": digest})}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata))
    return digest


def read(path: Path) -> tuple[Header, Tensors, str]:
    """Also returns the checksum. Raises an InputError if that does not hold."""
    damaged = InputError(f"{path} is damaged.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads(file.metadata()["boltz"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        digest = header.pop("sha256")
        intact = digest == checksum(header, tensors)
    except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged from error
    if not intact:
        raise damaged
    return header, tensors, digest


def checksum(header: Header, tensors: Tensors) -> str:
    layout = {name: [array.dtype.str, array.shape] for name, array in tensors.items()}
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True, default=_refuse).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _refuse(value: Any) -> NoReturn:
    raise InputError(
        f"The model cannot be saved: it holds {value!r}, of type {type(value).__name__}, and a "
        "file holds no code. A node's label can be a number, a string, bytes, or a tuple or "
        "frozenset of those. Rename the others, as networkx.relabel_nodes does."
    )
