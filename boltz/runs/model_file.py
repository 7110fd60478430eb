"""A model as one safetensors file. It holds arrays and JSON, never code.

The metadata has one entry, "boltz": JSON with the format's version, the family, the arguments of
its `from_arrays` that are not arrays, and a checksum of all that and of the tensors. The entries of
a list or dict of arrays are tensors named "argument/key".
"""

import hashlib
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax import nnx

from boltz.core.errors import InputError
from boltz.core.files import replacing
from boltz.core.protocols import checked_structure
from boltz.models import undirected
from boltz.models.dbm import DBM
from boltz.models.graph import GraphMachine
from boltz.models.machine import BoltzmannMachine
from boltz.models.nets import NETS
from boltz.models.potts import Potts
from boltz.models.rbm import RBM
from boltz.models.undirected import Undirected

VERSION = 2
NAME = "model.safetensors"  # in a work directory
FAMILIES: dict[str, Any] = {
    "potts": Potts,  # before the class that it derives from
    "bm": BoltzmannMachine,
    "rbm": RBM,
    "dbm": DBM,
    "graph": GraphMachine,
    "undirected": Undirected,
}


def family_of(model: Any) -> str:
    for name, family in FAMILIES.items():
        if isinstance(model, family):
            return name
    raise InputError(f"A model of type {type(model).__name__} has no file format.")


def describe(model: Any) -> dict[str, Any]:
    """What tells one kind of model from another, whatever its parameters are, as JSON."""
    columns = model.columns
    description = {
        "family": family_of(model),
        **{name: getattr(columns, name) for name in ("num_visible", "num_hidden", "hidden_units")},
        "units": _spelled(columns.units),
        **columns.roles(),
    }
    if isinstance(model, DBM):
        description["layers"] = list(model.layers)
    elif isinstance(model, GraphMachine):
        description["graph"] = model.graph.digest
    elif isinstance(model, Undirected):
        shapes = {name: x.shape for name, x in undirected.named_arrays(model.net).items()}
        layout = json.dumps([model.shape, model.blocks, shapes], sort_keys=True)
        description["net"] = f"{type(model.net).__name__}:{_digest(layout.encode())[:8]}"
        if type(model.net) in NETS.values():
            description["layers"] = [layer.out_features for layer in model.net.layers]
    return description


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checksum(model: Any) -> str:
    return _checksum(*_contents(model))


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Writes `model` to the file `path`, or to model.safetensors in the folder `path`."""
    checked_structure(model)
    header, tensors = _contents(model)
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
    return load(path, model.net if isinstance(model, Undirected) else None)


def load_with(path: str | os.PathLike[str], net_for: Callable[[int], Any] | None) -> Any:
    """`load`, where `net_for(columns)` builds the network if one is needed."""
    path = _file(path)
    header, tensors = _read(path)
    arguments = dict(header["arguments"])
    for name, tensor in tensors.items():
        argument, nested, key = name.partition("/")
        if nested:
            arguments.setdefault(argument, {})[key] = tensor
        else:
            arguments[name] = tensor
    family = FAMILIES[header["family"]]
    if family is Undirected:
        size = math.prod(arguments["shape"])
        net = _network(path, header["net"], arguments.pop("net", {}), net_for, size)
        return Undirected(net, **arguments)
    for name, value in arguments.items():
        if isinstance(value, dict):
            arguments[name] = [value[str(index)] for index in range(len(value))]
    return (family.from_edges if family is GraphMachine else family.from_arrays)(**arguments)


def _network(
    path: Path,
    stored: dict[str, Any],
    arrays: dict[str, np.ndarray],
    net_for: Callable[[int], Any] | None,
    num_columns: int,
) -> Any:
    if "shipped" in stored:
        net = NETS[stored["shipped"]](**stored["arguments"], rngs=nnx.Rngs(0))
    elif net_for is None:
        raise InputError(
            f"{path} holds the arrays of a network of your own, {stored['class']!r}, but a file "
            "holds no code. Pass the module as boltz.load(path, net=...), or give a command the "
            "--config that trained it."
        )
    elif not isinstance(net := net_for(num_columns), nnx.Module):
        raise InputError(f"net is {net!r}, but must be an instance of a flax.nnx.Module.")
    shapes = {name: x.shape for name, x in undirected.named_arrays(net).items()}
    for name in sorted(shapes.keys() | arrays.keys()):
        here, there = shapes.get(name), arrays[name].shape if name in arrays else None
        if here != there:
            here, there = ("absent" if x is None else str(list(x)) for x in (here, there))  # type: ignore[assignment]
            raise InputError(
                f"{path} holds a different network: the array {name} is {there} there and {here} "
                f"here. Build the module as {stored['class']!r} was built."
            )
    return undirected.with_arrays(net, arrays)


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
        newer = version > VERSION or header["family"] not in FAMILIES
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


def _contents(model: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    family, arguments, tensors = family_of(model), model.to_arrays(), {}
    if "units" in arguments:
        arguments["units"] = _spelled(arguments["units"])
    for name, value in list(arguments.items()):
        if isinstance(value, np.ndarray):
            tensors[name] = arguments.pop(name)
        elif isinstance(value, dict) or (
            isinstance(value, list) and isinstance(value[0], np.ndarray)
        ):
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            tensors |= {f"{name}/{key}": array for key, array in entries}
            del arguments[name]
    # What version 1 can say stays in version 1, since a run knows its first model by this checksum.
    plain = model.units in ("binary", "spin") and not model.columns.roles()
    version = 1 if plain and family in ("bm", "rbm") else VERSION
    header: dict[str, Any] = {"version": version, "family": family, "arguments": arguments}
    if isinstance(model, Undirected):
        header["net"] = {"class": type(model.net).__name__}
        for name, shipped in NETS.items():
            if type(model.net) is shipped:
                header["net"] |= {"shipped": name, "arguments": model.net.arguments()}
    # safetensors writes the buffer of a transposed view as if it were not transposed.
    return header, {name: np.asarray(array, order="C") for name, array in tensors.items()}


def _spelled(units: Any) -> str | list[str]:
    return list(map(str, units)) if isinstance(units, tuple) else str(units)


def _checksum(header: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    layout = {name: [array.dtype.str, array.shape] for name, array in tensors.items()}
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
