"""A model as a safetensors file, with its ladder and its bootstrap replicas in two more beside it.

They hold arrays and JSON, never code. The metadata of each has one entry, "boltz": a JSON header
with the format's `version`, and a `sha256` of the rest of the header and of the tensors.
`migrations` says how older versions differ, and tests/saved keeps a file of each.

NAME.safetensors, version 6. The tensors are the array arguments of the family's `from_arrays`, with
a Potts model's `weights` as one block for each pair of sites. The entries of a list or a dict of
arrays are named "argument/key". The header has:

    family      The family's name.
    arguments   Those that are not arrays.

and where they apply:

    net         A network's class, and the arguments of a shipped one.
    class       The name of a subclass with its own goodness. The tensors are then its arrays,
                named as its attributes are.
    base        The header of a model within this one, whose tensors are named "base/...". The
                further experts of a product are "expert_2" and so on.
    schema      The names, words and bounds of the columns.
    origin      `model.origin`. Its `keys` are those with which a config builds the model again.
    goodness    The fingerprint of the user's code; see `families`.

NAME.ladder.safetensors, version 2. "earlier/0", "earlier/1", ... each stack one array of the
earlier models' structures, and "chains" holds training's chains. The header has the `betas`, and as
`model` the sha256 of the model file that it belongs to.

NAME.replicas.safetensors, version 2. The tensors are the model's, with a leading axis of replicas.
The header has their number as `size`, what was `resampled`, whether they are `settled`, and `model`
as above.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import safetensors
import safetensors.numpy

from boltz import models
from boltz.core.attached import Replicas
from boltz.core.buckets import BucketError
from boltz.core.errors import ChangedCode, InputError
from boltz.core.files import AnyPath, Name, fetched, located, replacing
from boltz.core.ladder import Ladder
from boltz.core.protocols import check_model
from boltz.data.schema import Schema
from boltz.runs import families, migrations
from boltz.runs.families import Header, Tensors

NAME = "model.safetensors"  # in a work directory
VERSION, LADDER_VERSION, REPLICAS_VERSION = 6, 2, 2

_log = logging.getLogger("boltz")


def checksum(model: Any) -> str:
    """Of the distribution, whatever its columns are called."""
    return _digest(*migrations.as_checksummed(*families.contents(model)))


def save(model: Any, path: Name) -> None:
    """Writes `model` to the file `path`, or to model.safetensors in the folder `path`.

    The file is safetensors, with a checksum and with no code or pickle. A ladder goes beside it, as
    NAME.ladder.safetensors, and so do bootstrap replicas, as NAME.replicas.safetensors. Saving a
    model that has no replicas removes those of the one that it overwrites.

    Args:
        model: Of any family.
        path: On a disk, or an address such as "gs://bucket/model.safetensors".
    """
    digest = save_without_replicas(model, path := file_of(path))
    _save_replicas(model.replicas, path, digest)


def save_without_replicas(model: Any, path: AnyPath) -> str:
    """Leaves their file as it is. Returns the checksum."""
    check_model(model)
    header, tensors = families.contents(model)
    header = {"version": VERSION, **header}
    if model.schema not in (None, Schema(model.num_visible)):
        # The units and the groups are among the model's own arguments.
        header["schema"] = dataclasses.replace(model.schema, units=None, groups=()).to_json()
    if model.origin is not None:
        header["origin"] = model.origin
    if families.own_class(header):
        header["goodness"] = families.fingerprint(model)
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = write_tensors(path, header, tensors)
    if model.ladder is not None:
        _save_ladder(model.ladder, path, digest)
    return digest


def load(path: Name, net: Any = None, *, like: Any = None) -> Any:
    """Reads a model from a file, or from a work directory, with any ladder and replicas beside it.

    A file holds no code, so a model with code of your own needs `net` or `like`. That is left as it
    is, and a copy gets the stored arrays. A ladder only saves time, so a damaged one is left out
    with a warning. Damaged replicas are an error.

    Args:
        path: On a disk, or an address such as "gs://bucket/run".
        net: For an `Undirected` or a `Directed` with a module of your own: one built as that was.
        like: For a subclass with its own goodness, or a base of your own: such a model.

    Raises:
        InputError: If the file is missing, damaged or from a newer version, or needs your code.
        ChangedCode: If that code does not give the goodness that it gave when the file was written.
    """
    code = net if like is None else like
    return load_with(path, None if code is None else lambda _: code)


def schema_in(path: AnyPath) -> Schema | None:
    """That of a model file, if it is sound and has one."""
    with contextlib.suppress(InputError, KeyError):
        return Schema.from_json(_read(path)[0]["schema"])
    return None


def check_code(model: Any, path: AnyPath) -> None:
    """Raises ChangedCode if `path` holds `model`'s arrays for other code. Other faults pass."""
    if not (model.has_own_code() or hasattr(model, "net")):
        return
    try:
        _rebuilt(path, *_read(path)[:2], lambda _: model)
    except ChangedCode:
        raise
    except InputError:
        return


def load_with(path: Name, code_for: Callable[[int], Any] | None) -> Any:
    """`load`, where `code_for(columns)` builds a model or a network if the file needs the code."""
    path = file_of(path)
    header, tensors, digest = _read(path)
    model = _rebuilt(path, header, tensors, code_for)
    model.schema = Schema.from_json(header["schema"]) if "schema" in header else None
    model.origin = header.get("origin")
    ladder = _load_ladder(path, digest, model)
    if ladder is not None and ladder.suits(model.structure()):
        model.ladder = ladder
    model.replicas = _load_replicas(
        path, digest, lambda own: families.rebuild(path, header, own, code_for)
    )
    return model


def _rebuilt(
    path: AnyPath, header: Header, tensors: Tensors, code_for: Callable[[int], Any] | None
) -> Any:
    model = families.rebuild(path, header, tensors, code_for)
    if "goodness" in header:
        stored, name = migrations.fingerprint(header), str(families.own_class(header))
        families.check_fingerprint(model, stored, path, name)
    return model


def _read(path: AnyPath) -> tuple[Header, Tensors, str]:
    if not path.exists():
        raise InputError(
            f"{path}: there is no such file. Give a model file, or the work directory of a run "
            "that has saved one."
        )
    try:
        header, tensors, digest = read_tensors(path)
        version = header["version"]
        newer = version > VERSION or header["family"] not in models.families()
    except (InputError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not a boltz model. Restore it from a copy; if it is part of "
            "a run, the command that trained it writes it again. If it is adabmDCA's parameter "
            "file, boltz convert makes a model of it."
        ) from error
    if newer:
        raise InputError(
            f"{path} holds a model of the family {header['family']!r} in format {version}, which "
            "this version of boltz cannot read. Upgrade boltz."
        )
    return header, tensors, digest


def file_of(path: Name) -> AnyPath:
    """The model file that `path` is, or that the folder `path` holds."""
    path = located(path)
    return path / NAME if path.is_dir() else path


def _save_ladder(ladder: Ladder, model_path: AnyPath, model_checksum: str) -> None:
    tensors = {f"earlier/{index}": array for index, array in enumerate(ladder.earlier)}
    if ladder.chains is not None:
        tensors["chains"] = ladder.chains
    header = {"version": LADDER_VERSION, "model": model_checksum, "betas": ladder.betas}
    write_tensors(beside(model_path, "ladder"), header, tensors)


def _load_ladder(model_path: AnyPath, model_checksum: str, model: Any) -> Ladder | None:
    """None if there is none for this model. It only saves time, so no fault in it is fatal."""
    path = beside(model_path, "ladder")
    if not path.exists():
        return None
    try:
        header, tensors, _ = read_tensors(path)
        if header["version"] > LADDER_VERSION:
            raise InputError(f"{path} was written by a newer version of boltz.")
        if header["model"] != model_checksum:
            _log.info("%s belongs to another model, and is not used.", path)
            return None
        chains = tensors.pop("chains", None)
        earlier = tuple(tensors[f"earlier/{index}"] for index in range(len(tensors)))
        earlier = migrations.ladder(header["version"], earlier, model)
        return Ladder(header["betas"], earlier=earlier, chains=chains)
    except BucketError:
        raise  # or the same seed would give other samples whenever a request failed
    except (InputError, OSError, KeyError, TypeError) as error:
        cause = error if isinstance(error, InputError) else f"{path} cannot be read."
        _log.warning("%s The model is whole, and is loaded without its ladder.", cause)
        return None


def _save_replicas(
    replicas: Sequence[Any] | None, model_path: AnyPath, model_checksum: str
) -> None:
    """With no replicas, removes those of the model that lay there before."""
    if replicas is None:
        beside(model_path, "replicas").unlink(missing_ok=True)
        return
    stacked: Tensors = {}
    for index, replica in enumerate(replicas):
        for name, array in families.contents(replica)[1].items():
            if not index:
                stacked[name] = np.empty((len(replicas), *array.shape), array.dtype)
            stacked[name][index] = array
    header = {"version": REPLICAS_VERSION, "model": model_checksum, "size": len(replicas)}
    header["resampled"] = getattr(replicas, "resampled", None)
    header["settled"] = getattr(replicas, "settled", False)
    write_tensors(beside(model_path, "replicas"), header, stacked)


def _load_replicas(
    model_path: AnyPath, model_checksum: str, rebuild: Callable[[Tensors], Any]
) -> Replicas | None:
    """None if there are none for this model. They are results, so a fault in them is an error."""
    path = beside(model_path, "replicas")
    if not path.exists():
        return None
    try:
        header, stacked, _ = read_tensors(path)
        version, owner = int(header["version"]), header["model"]
    except (InputError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged. Restore it from a copy; if it is part of a run, the command that "
            "trained it writes it again. Or delete it, to use the model without intervals."
        ) from error
    if version > REPLICAS_VERSION:
        raise InputError(f"{path} was written by a newer version of boltz. Upgrade boltz.")
    if owner != model_checksum:
        _log.warning("%s belongs to another model, so this one has no intervals.", path)
        return None
    header = migrations.replicas(header)
    return Replicas(
        header["size"],
        lambda i: rebuild({name: x[i, ...] for name, x in stacked.items()}),
        header["resampled"],
        settled=header["settled"],
    )


def beside(model_path: AnyPath, kind: str) -> AnyPath:
    """NAME.KIND.safetensors, for the model in NAME.safetensors."""
    name = model_path.name.removesuffix(".safetensors")
    return model_path.with_name(f"{name}.{kind}.safetensors")


def write_tensors(path: AnyPath, header: Header, tensors: Tensors) -> str:
    """Returns the checksum."""
    # safetensors writes the buffer of a transposed view as if it were not transposed.
    tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    digest = _digest(header, tensors)
    metadata = {"boltz": json.dumps({**header, "sha256": digest})}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata))
    return digest


def read_tensors(path: AnyPath) -> tuple[Header, Tensors, str]:
    """Also returns the checksum. Raises an InputError if that does not hold."""
    damaged = InputError(f"{path} is damaged.")
    try:
        with fetched(path) as local, safetensors.safe_open(local, "numpy") as file:
            header = json.loads(file.metadata()["boltz"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        digest = header.pop("sha256")
        intact = digest == _digest(header, tensors)
    except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged from error
    if not intact:
        raise damaged
    return header, tensors, digest


def _digest(header: Header, tensors: Tensors) -> str:
    layout = {name: [array.dtype.str, array.shape] for name, array in tensors.items()}
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True, default=_refuse).encode())
    for name in sorted(tensors):
        digest.update(np.ascontiguousarray(tensors[name]).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _refuse(value: Any) -> NoReturn:
    raise InputError(
        f"The model cannot be saved: it holds {value!r}, of type {type(value).__name__}, and a "
        "file holds no code. A node's label can be a number, a string, bytes, or a tuple or "
        "frozenset of those. Rename the others, as networkx.relabel_nodes does."
    )
