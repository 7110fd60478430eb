"""Reading what earlier versions stored. Nothing else knows those formats, or writes them."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.core.files import is_same
from boltz.core.pairs import Pairs
from boltz.data.dataset import Dataset
from boltz.data.load import files_of, load_data
from boltz.data.named import names
from boltz.data.schema import Schema

Arrays = dict[str, np.ndarray]

# What a run did that began before there was such a setting.
UNSTATED = {
    "train.catch_up": False,
    "train.decoupled_decay": 0.0,
    "train.pseudocount": 0.0,
    "train.keep": "best",
    "train.folds": 0,
    "train.refit": False,
    "train.objective": "likelihood",
    "train.lbfgs": False,
}


_log = logging.getLogger("boltz")


def as_checksummed(header: dict[str, Any], tensors: Arrays) -> tuple[dict, dict]:
    """A model's contents in the version that its checksum covers: the first that could hold it.

    Stored runs and scores know their models by that checksum, so it never changes. Version 6 keeps
    a Potts model's couplings once. The others only added entries to the header.
    """
    arguments = header["arguments"]
    if header["family"] == "potts" and tensors.keys() == {"weights", "bias"}:
        shape = tensors["bias"].shape
        matrix = Pairs(shape[0]).matrix(tensors["weights"])
        tensors = tensors | {"weights": matrix.reshape(shape * 2)}
    plain = arguments.get("units") in ("binary", "spin") and header["family"] in ("bm", "rbm")
    first = 1 if plain and not arguments.keys() & {"groups", "label", "inputs"} else 2
    return {"version": 4 if "class" in header else first, **header}, tensors


def _as_blocks(array: np.ndarray, like: Any) -> np.ndarray:
    """Up to model 5, checkpoint 4 and ladder 1, a Potts model's couplings, and whatever had their
    shape, were a matrix over the units. `like` has the last three axes that they have now."""
    if np.ndim(like) < 3 or np.ndim(array) < 2:
        return array
    count, _, states = like.shape[-3:]
    sites = array.shape[-1] // states
    is_matrix = array.shape[-2:] == (sites * states,) * 2 and sites * (sites - 1) == 2 * count
    return (
        Pairs(sites).blocks(array) if is_matrix and array.shape[-3:] != like.shape[-3:] else array
    )


def subclass_arrays(header: dict[str, Any], arrays: Arrays, wanted: dict[str, Any]) -> Arrays:
    """Those in the model file of a user's subclass. `wanted` are the arrays that it has now."""
    if header["family"] != "potts" or "couplings" not in arrays:
        return arrays
    return arrays | {"couplings": _as_blocks(arrays["couplings"], wanted["couplings"])}


def fingerprint(header: dict[str, Any]) -> list[Any]:
    """Up to version 5, a Potts model's second entry came from shaking arrays of another shape."""
    if header["family"] == "potts" and header["version"] < 6:
        return [header["goodness"][0], None]
    return header["goodness"]


def ladder(version: int, earlier: tuple[np.ndarray, ...], model: Any) -> tuple[np.ndarray, ...]:
    if version < 2:
        return tuple(_as_blocks(x, model.structure().arrays[0]) for x in earlier)
    return earlier


def replicas(header: dict[str, Any]) -> dict[str, Any]:
    """Those of version 1 were never fitted on beyond their model."""
    return {"settled": False, **header}


def checkpoint(
    version: int, arrays: Arrays, loose: Arrays, notes: dict[str, Any], wanted: dict[str, Any]
) -> tuple[Arrays, Arrays, dict[str, Any]]:
    """Its arrays, its trajectory's and its notes, as the present version has them. `wanted` are
    the run's arrays."""
    if version < 4:
        arrays, notes = _regrouped(arrays, notes, wanted)
    if version < 5:
        blocks = {name: _as_blocks(x, wanted.get(name)) for name, x in arrays.items()}
        if any(blocks[name] is not x for name, x in arrays.items()):
            # A sketch of other entries is no use, and with this step the run takes a new one.
            blocks |= {name: x for name, x in wanted.items() if name.startswith("replicas-halfway")}
        arrays, like = blocks, blocks.get("best-couplings")
        loose = loose | {k: _as_blocks(x, like) for k, x in loose.items() if k.startswith("rung")}
    return arrays, loose, notes


def _regrouped(
    arrays: Arrays, notes: dict[str, Any], wanted: Collection[str]
) -> tuple[Arrays, dict[str, Any]]:
    """Up to version 3 the average and the centring offsets lay beside the optimiser's state, and
    the replicas within the model's. Version 1 had no trajectory, and version 2 no choice. The
    weighted dreams in a trajectory are no longer read."""
    moved: Arrays = {}
    for name, array in arrays.items():
        if name.startswith("state-replicas-states-"):
            moved |= _of_state("replicas-states-", name.split("-", 3)[3], array, wanted)
        elif name.startswith("state-replicas-"):
            moved[name.removeprefix("state-")] = array
        elif name.startswith("state-"):
            moved |= _of_state("state-", name.removeprefix("state-"), array, wanted)
        else:
            moved[name] = array
    unknown = {"validations": None, "seconds_in_steps": notes["seconds"]}
    # The run finds how many validations lie behind it from its step.
    return moved, {"choice": None, **notes, "validated": 2**31} | unknown


def _of_state(prefix: str, name: str, array: Any, wanted: Collection[str]) -> Arrays:
    """What one array of a state has become."""
    new = f"{prefix}opt_state-"
    if name == "step":
        return {prefix + name: array, f"{new}count": array}
    if name == "means":  # which was kept even without centring
        return {new + name: array} if new + name in wanted else {}
    if name.startswith("average-"):
        return {new + name: array}
    if not name.startswith("optimizer-"):
        return {prefix + name: array}
    name = name.removeprefix("optimizer-")
    if name.startswith("average_slack") and not any(name in x for x in wanted):
        return {}
    # An L1 penalty, a range or a mask wrapped the state, and the default optimiser was in a chain.
    bare = name.removeprefix("optimizer-")
    choices = [f"{new}base-{x}" for x in (name, bare, re.sub(r"^(\d+-)+", "", bare))]
    return {next((x for x in choices if x in wanted), new + name): array}


def dataset(
    source: str,
    options: dict[str, Any],
    begun: dict[str, Any],
    schema: Schema | None,
    *,
    has_model: bool,
) -> Dataset:
    """The data of a run. One of 0.1.0 judged its columns by other rules, and keeps what it found.

    `begun` has the data's checksum and the description of the model, and is empty for a new run.
    `schema` is that of the run's model file.
    """
    data = load_data(source, **options)
    if not begun or options.get("levels") or options.get("bounds"):
        return data
    if schema is not None:
        if schema.ids is not None:
            return data
        with contextlib.suppress(InputError):
            if (old := load_data(source, like=schema, **options)).fingerprint() == begun["data"]:
                data = old
    if data.fingerprint() != begun["data"] or begun.get("units") in (None, "mixed", "categorical"):
        return data
    units, groups = begun["units"], begun.get("groups")
    schema = dataclasses.replace(
        data.schema,
        units=units if isinstance(units, str) else tuple(units),
        groups=tuple(map(tuple, groups)) if isinstance(groups, list) else (),
        ids=data.schema.ids if not has_model else None,
    )
    return dataclasses.replace(data, schema=schema)


@dataclasses.dataclass(frozen=True)
class UnrecordedData:
    """The data of a run that has no sources.json. Its config.json still has the data's `name` as it
    was typed, and its checksum."""

    workdir: Path
    name: str
    sha256: str

    def guesses(self) -> list[Path]:
        """What has that name, seen from here or from the work directory or one above it."""
        home, name = self.workdir.resolve(), self.name
        images, found = name not in names() and Path(name).name not in ("", ".."), []
        for path in dict.fromkeys(x / name for x in (Path.cwd(), home, *home.parents)):
            with contextlib.suppress(OSError):
                found += [path] * bool(files_of(path, images=images))
        return found

    def find(self) -> Path | None:
        return next(filter(self._is_at, self.guesses()), None)

    def may_be(self, path: Path) -> bool:
        guesses, name = self.guesses(), Path(self.name)
        if any(is_same(path, file) for guess in guesses for file in files_of(guess)):
            return True
        if not path.is_file():
            return False
        path = path.resolve()
        in_folder = not name.suffix and path in files_of(path.parent, images=False)
        whole = path.parent if in_folder else path
        # An earlier output may be large, so it is read only if the data has gone from its place.
        moved = name.suffix == whole.suffix and not guesses and self._is_at(whole)
        return (moved or whole.name == name.name) and not any(map(self._is_at, guesses))

    def _is_at(self, path: Path) -> bool:
        """The flags that it was read with are not stored, so the bundled configs' are tried."""
        for options in ({}, {"reweight": "auto"}):
            with contextlib.suppress(InputError), _quiet():
                if load_data(path, **options).fingerprint() == self.sha256:
                    return True
        return False


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    was, _log.disabled = _log.disabled, True
    try:
        yield
    finally:
        _log.disabled = was
