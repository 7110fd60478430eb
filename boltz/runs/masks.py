"""The settings `frozen` and `absent`: masks of the couplings that do not learn."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.errors import InputError, some
from boltz.core.files import expanded
from boltz.core.lazy import is_frame
from boltz.core.protocols import is_linear
from boltz.data import arrays, readers, spelling
from boltz.data.load import load_table
from boltz.learning.start import Start


def applied(
    start: Start, given: Mapping[str, Any], names: Sequence[str] | None
) -> tuple[Start, dict[str, Any]]:
    """Moves the masks from `given` to `start`, and leaves their checksums in their place. `names`
    are those of the data's columns."""
    model, settings = start.model, dict(given)
    for name in ("frozen", "absent"):
        if given.get(name) is None:
            continue
        if not is_linear(model) or (structure := model.structure()).tied:
            raise InputError(
                f"{name} is for the couplings of a pairwise model, each with a weight of its own. "
                "Leave it unset."
            )
        mask = _mask(name, given[name], model, names)
        bits = b"".join(np.packbits(part).tobytes() for part in jax.tree.leaves(mask))
        settings[name] = hashlib.sha256(bits).hexdigest()[:8]
        if structure.blocked and mask.ndim == 2:
            mask = structure.pairs.blocks(mask)
        if name == "absent":
            weights = jax.tree.map(lambda gone, w: jnp.where(gone, 0, w), mask, structure.weights)
            nnx.update(model, model.parameters_of(dataclasses.replace(structure, weights=weights)))
        held = mask if start.held is None else jax.tree.map(np.logical_or, start.held, mask)
        start = start._replace(held=held)
    return start, settings


def _mask(name: str, value: Any, model: Any, names: Sequence[str] | None) -> Any:
    """Shaped as the structure's weights, or else as the whole of a Potts model's W."""
    structure, owner = model.structure(), model.columns.owner
    if isinstance(value, str | os.PathLike):
        name, value = f"{name} ({value})", _read(expanded(value), names)
    elif is_frame(value):
        _check_order(name, [*map(str, value.columns)], names)
    if structure.degree is not None:
        if not structure.num_couplings:
            raise InputError(f"{name} is for couplings, but the model has none. Leave it unset.")
        edges = np.arange(len(structure.weights))
        return _by_unit(name, np.ravel(checks.numeric(name, value)), edges)
    if structure.blocked and np.shape(value) == structure.weights.shape:
        return _by_unit(name, np.ravel(value), np.arange(np.size(value))).reshape(np.shape(value))
    if structure.lateral or structure.blocked:
        mask = _by_unit(name, value, owner, owner)
        return mask | mask.T
    owners, count = [part - part[0] for part in structure.split(owner)], len(structure.weights)
    if count == 1 and not hasattr(model, "layers"):
        value = [value]
    if not isinstance(value, list | tuple) or len(value) != count:
        raise InputError(f"{name} must be a list of {count} masks, one for each array of weights.")
    return tuple(_by_unit(name, value[k], *owners[k : k + 2]) for k in range(count))


def _by_unit(name: str, value: Any, *owners: np.ndarray) -> np.ndarray:
    """`owners` gives the column of each unit along each axis."""
    mask = checks.numeric(name, value)
    units, columns = tuple(map(len, owners)), tuple(int(x.max(initial=-1)) + 1 for x in owners)
    # As `to_arrays` gives a Potts model's weights.
    by_state = mask.ndim == 4 and mask.shape[::2] == columns and mask.size == np.prod(units)
    if mask.shape not in (units, columns) and not by_state:
        either = f"{list(columns)}" + (f" or {list(units)}" if units != columns else "")
        raise InputError(
            f"{name} has the shape {list(mask.shape)}, but must be a mask of the couplings: "
            f"{either}."
        )
    for place in np.argwhere((mask != 0) & (mask != 1))[:1].tolist():
        raise InputError(
            f"{name} holds {mask[tuple(place)]:g} at {place}, but a mask holds only 0 and 1."
        )
    mask = mask.astype(bool)
    return mask[np.ix_(*owners)] if mask.shape == columns else mask.reshape(units)


def _read(path: Path, names: Sequence[str] | None) -> np.ndarray:
    """An array keeps its axes. A table may have names along both sides."""
    if path.is_file() and readers.format_of(path, None) == "npy":
        return np.array(arrays.open_npy(path))
    table = load_table(path, {}, numbered=False)
    for column, words in table.schema.levels.items():
        if not spelling.truths_of(words):  # their codes would differ from column to column
            raise InputError(
                f"{table.place(0, column)}: the column holds words, such as {words[0]!r}, but a "
                "mask holds 0 and 1, or true and false."
            )
    _check_order(str(path), table.schema.names or (), names)
    return table.values[:]


def _check_order(source: str, own: Sequence[str], names: Sequence[str] | None) -> None:
    """They cannot be matched by name, since the rows may have none."""
    if names and sorted(own) == sorted(names) and [*own] != [*names]:
        raise InputError(
            f"{source} has the data's columns in another order. Put its rows and its columns in "
            f"the data's: {some([*names])}."
        )
