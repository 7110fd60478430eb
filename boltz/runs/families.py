"""A model of any family as JSON and named tensors, and back.

A file cannot hold the user's code, so it knows that by a fingerprint: G at a few fixed states, both
at the model's parameters and at others near them. The states are part of the file format, so they
come from `RandomState`, whose streams NumPy has frozen.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx

from boltz import models
from boltz.core.attached import bare
from boltz.core.errors import ChangedCode, InputError
from boltz.core.files import AnyPath
from boltz.core.structures import compiled_goodness
from boltz.models import written
from boltz.models.base import Source, Tabular
from boltz.runs import migrations

Header = dict[str, Any]
Tensors = dict[str, np.ndarray]
Fingerprint = list[dict[str, Any] | None]

_PART = re.compile(r"base|expert_\d+")  # the arguments that are models themselves
_NUM_STATES = 61
_SHAKES = (0.0, written.SHAKE)
_NUDGE = 1e-6  # a relative change of the parameters, about as large as float32's rounding


def family_of(model: Any) -> str:
    if (family := getattr(model, "FAMILY", None)) is None:
        raise InputError(f"A model of type {type(model).__name__} has no file format.")
    return family


def describe(model: Any) -> dict[str, Any]:
    """What tells one kind of model from another, whatever its parameters are, as JSON."""
    columns = model.columns
    return {
        "family": family_of(model),
        **{name: getattr(columns, name) for name in ("num_visible", "num_hidden", "hidden_units")},
        "units": _spelled(columns.units),
        **columns.roles(),
        **({"net": written.layout(model)} if model.has_own_code() else model.particulars()),
    }


def own_class(header: Header) -> str | None:
    """The name of the user's class without which a file is no model, if there is one."""
    net = header.get("net", {})
    own = header.get("class") or (None if "shipped" in net else net.get("class"))
    return own or (own_class(header["base"]) if "base" in header else None)


def contents(model: Any) -> tuple[Header, Tensors]:
    """The entries of a list or dict of arrays are tensors named "argument/key"."""
    header: Header = {"family": family_of(model)}
    tensors: dict[str, Any] = {}
    if model.has_own_code():  # its constructor is unknown, so its arrays are stored as they are
        header |= {"class": type(model).__name__, "arguments": _outline(model)}
        tensors = written.named_arrays(model)
    else:
        arguments, further = model.to_file()
        header |= {"arguments": {}, **further}
        for name in filter(_PART.fullmatch, arguments):
            header[name], arguments[name] = contents(arguments[name])
        for name, value in arguments.items():
            if isinstance(value, list) and isinstance(value[0], np.ndarray):
                value = dict(enumerate(value))
            if isinstance(value, np.ndarray):
                tensors[name] = value
            elif isinstance(value, dict):
                tensors |= {f"{name}/{key}": array for key, array in value.items()}
            else:
                header["arguments"][name] = _spelled(value) if name == "units" else value
    return header, {name: np.asarray(array) for name, array in tensors.items()}


def _outline(model: Any) -> dict[str, Any]:
    return {name: x for name, x in describe(model).items() if name not in ("family", "net")}


def _spelled(units: Any) -> str | list[str]:
    return list(map(str, units)) if isinstance(units, tuple) else str(units)


def rebuild(
    path: AnyPath, header: Header, tensors: Tensors, code_for: Callable[[int], Any] | None
) -> Any:
    """The inverse of `contents`, which came from `path`. If that needs the user's code,
    `code_for(columns)` gives a model or a network that was built with it."""
    if "class" in header:
        return _subclass(path, header, tensors, code_for)
    arguments = dict(header["arguments"])
    for name, tensor in tensors.items():
        argument, nested, key = name.partition("/")
        if nested:
            arguments.setdefault(argument, {})[key] = tensor
        else:
            arguments[name] = tensor
    for part in filter(_PART.fullmatch, header):

        def code_of_base(num_columns: int) -> Any:
            if (base := getattr(code_for and code_for(num_columns), "base", None)) is None:
                raise InputError(
                    f"{path} holds a base of your own, {own_class(header['base'])!r}, but a file "
                    "holds no code. Pass the whole model as boltz.load(path, like=...), or give a "
                    "command the --config that trained it."
                )
            return base

        arguments[part] = rebuild(path, header[part], arguments.get(part, {}), code_of_base)
    family = models.families()[header["family"]]
    return family.from_file(arguments, Source(path, header, code_for))


def _subclass(
    path: AnyPath, header: Header, arrays: Tensors, code_for: Callable[[int], Any] | None
) -> Any:
    name, stored = header["class"], header["arguments"]
    like = code_for(stored["num_visible"]) if code_for else None
    if not (isinstance(like, Tabular) and like.has_own_code()):
        given = "" if like is None else f" The {type(like).__name__} that was given has none."
        raise InputError(
            f"{path} holds the arrays of {name!r}, a subclass with a goodness of its own, but a "
            f"file holds no code.{given} Pass one as boltz.load(path, like={name}(...)), or give "
            "a command the --config that trained it."
        )
    found = json.loads(json.dumps(_outline(like)))
    for key in sorted(found.keys() | stored.keys()):
        if found.get(key) != stored.get(key):
            raise InputError(
                f"{path} holds a different model: {key} is {stored.get(key)} there and "
                f"{found.get(key)} here. Build the model as {name!r} was built."
            )
    arrays = migrations.subclass_arrays(header, arrays, written.named_arrays(like))
    return written.filled(bare(like), arrays, path, name)


def fingerprint(model: Any) -> Fingerprint:
    """For each shake, the values and how far another device may be from them, if all are finite."""
    share = 5e-2 if _has_half_precision(model) else 1e-4
    found: Fingerprint = []
    for shake in _SHAKES:
        values, nudged = _values(model, shake), _values(model, shake, _NUDGE)
        if not np.isfinite([values, nudged]).all():
            found.append(None)
            continue
        size = np.ptp(values) + np.abs(values).max() / 10
        tolerance = share * size + 30 * np.abs(nudged - values).max() + 1e-6
        found.append({"values": values.tolist(), "tolerance": float(tolerance)})
    return found


def check_fingerprint(model: Any, stored: Fingerprint, path: AnyPath, name: str) -> None:
    """`model` has the arrays of the file `path`, which was written with the class `name`."""
    for shake, taken in zip(_SHAKES, stored, strict=True):
        if taken is None:
            continue
        values = _values(model, shake)
        # A constant changes no distribution, but a large one is rounded more coarsely.
        change = np.ptp(values - taken["values"]) / 2
        if not change <= taken["tolerance"] + 1e-6 * np.abs(values).max():
            arrays = "arrays near the stored ones" if shake else "the stored arrays"
            raise ChangedCode(
                f"The code of {name} has changed since {path} was written: with {arrays}, its "
                f"goodness differs from the stored values by up to {change:.3g}. Restore the code "
                "and its arguments, or train the new code in a new work directory."
            )


def _states(model: Any) -> np.ndarray:
    """Units, from all off to all on."""
    space = model.columns.space
    noise = np.random.RandomState(0).random_sample((2, _NUM_STATES, space.size))
    states = np.where(noise[0] < np.linspace(0, 1, _NUM_STATES)[:, None], 1, space.off)
    states = np.where(space.real, 4 * noise[1] - 2, states)
    return space.largest_in_groups(noise[1], states).astype(np.float32)


def _goodness(model: Any, states: Any) -> jax.Array:
    return compiled_goodness(model.structure(), states)


def _values(model: Any, shake: float, nudge: float = 0) -> np.ndarray:
    model, parameters = nnx.clone(model), nnx.to_pure_dict(nnx.state(model, nnx.Param))
    nnx.update(model, written.shaken(parameters, shake, nudge))
    return np.asarray(_goodness(model, _states(model)), np.float64)


def _has_half_precision(model: Any) -> bool:
    return "f16[" in str(jax.make_jaxpr(lambda x: _goodness(model, x))(_states(model)))
