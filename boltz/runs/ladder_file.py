"""A model's ladder, in a safetensors file beside the model's own.

Its tensors are "earlier/0", "earlier/1", ... and "chains". Its header has the format's version, the
`betas`, and the checksum of the model that it was saved with.
"""

import logging
from pathlib import Path

import numpy as np

from boltz.core.errors import InputError
from boltz.core.ladder import Ladder
from boltz.runs import tensor_file

VERSION = 1
_KIND = "ladder"

_log = logging.getLogger("boltz")


def save(ladder: Ladder, model_path: Path, model_checksum: str) -> None:
    tensors = {f"earlier/{index}": array for index, array in enumerate(ladder.earlier)}
    if ladder.chains is not None:
        tensors["chains"] = ladder.chains
    header = {"version": VERSION, "model": model_checksum, "betas": ladder.betas}
    tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    tensor_file.write(tensor_file.beside(model_path, _KIND), header, tensors)


def load(model_path: Path, model_checksum: str) -> Ladder | None:
    """None if there is none for this model. It only saves time, so no fault in it is fatal."""
    path = tensor_file.beside(model_path, _KIND)
    if not path.exists():
        return None
    try:
        header, tensors, _ = tensor_file.read(path)
        if header["version"] > VERSION:
            raise InputError(f"{path} was written by a newer version of boltz.")
        if header["model"] != model_checksum:
            _log.info("%s belongs to another model, and is not used.", path)
            return None
        chains = tensors.pop("chains", None)
        earlier = tuple(tensors[f"earlier/{index}"] for index in range(len(tensors)))
        return Ladder(header["betas"], earlier=earlier, chains=chains)
    except (InputError, OSError, KeyError, TypeError) as error:
        cause = error if isinstance(error, InputError) else f"{path} cannot be read."
        _log.warning("%s The model is whole, and is loaded without its ladder.", cause)
        return None
