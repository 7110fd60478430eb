"""A model's bootstrap replicas, in a safetensors file beside the model's own.

Its tensors are those of the model's file, with a leading axis of replicas. Its header has the
format's version, their number as `size`, what was `resampled`, and the checksum of the model. Since
version 2 it also says whether they are `settled`.
"""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.core.replicas import Replicas
from boltz.runs import families, tensor_file

VERSION = 2
_KIND = "replicas"

_log = logging.getLogger("boltz")


def save(replicas: Sequence[Any] | None, model_path: Path, model_checksum: str) -> None:
    """With no replicas, removes those of the model that lay there before."""
    if replicas is None:
        tensor_file.beside(model_path, _KIND).unlink(missing_ok=True)
        return
    stacked: tensor_file.Tensors = {}
    for index, replica in enumerate(replicas):
        for name, array in families.contents(replica)[1].items():
            if not index:
                stacked[name] = np.empty((len(replicas), *array.shape), array.dtype)
            stacked[name][index] = array
    header = {"version": VERSION, "model": model_checksum, "size": len(replicas)}
    header["resampled"] = getattr(replicas, "resampled", None)
    header["settled"] = getattr(replicas, "settled", False)
    tensor_file.write(tensor_file.beside(model_path, _KIND), header, stacked)


def load(
    model_path: Path, model_checksum: str, rebuild: Callable[[tensor_file.Tensors], Any]
) -> Replicas | None:
    """None if there are none for this model. They are results, so a fault in them is an error."""
    path = tensor_file.beside(model_path, _KIND)
    if not path.exists():
        return None
    try:
        header, stacked, _ = tensor_file.read(path)
        version, owner = int(header["version"]), header["model"]
    except (InputError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged. Restore it from a copy; if it is part of a run, the command that "
            "trained it writes it again. Or delete it, to use the model without intervals."
        ) from error
    if version > VERSION:
        raise InputError(f"{path} was written by a newer version of boltz. Upgrade boltz.")
    if owner != model_checksum:
        _log.warning("%s belongs to another model, so this one has no intervals.", path)
        return None
    return Replicas(
        header["size"],
        lambda i: rebuild({name: x[i, ...] for name, x in stacked.items()}),
        header["resampled"],
        settled=header.get("settled", False),
    )
