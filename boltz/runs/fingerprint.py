"""G at a few fixed states, by which a file knows the user's code that it cannot hold.

It is taken twice: at the model's parameters, and at others near them, since a layer that is still
zero hides all the code before it. The states and those parameters are part of the file format, so
they come from `RandomState`, whose streams NumPy has frozen.
"""

import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from boltz.core.errors import ChangedCode
from boltz.core.protocols import is_directed
from boltz.core.structures import compiled_goodness

_NUM_STATES = 61
_SHAKES = (0.0, 0.2)  # the most that is added to a parameter
_NUDGE = 1e-6  # a relative change of the parameters, about as large as float32's rounding

Fingerprint = list[dict[str, Any] | None]


def of(model: Any) -> Fingerprint:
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


def check(model: Any, stored: Fingerprint, path: Path, name: str) -> None:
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
    return space.largest_in_groups(noise[1], states).astype(np.float32)


def _goodness(model: Any) -> Any:
    return model if is_directed(model) else lambda x: compiled_goodness(model.structure(), x)


def _values(model: Any, shake: float, nudge: float = 0) -> np.ndarray:
    def moved(path: tuple, array: Any) -> Any:
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        random = np.random.RandomState(zlib.crc32(name.encode()))
        noise, array = 2 * random.random_sample(np.shape(array)) - 1, jax.numpy.asarray(array)
        shaken = np.asarray(array) + shake * noise
        return jax.numpy.asarray(shaken * (1 + nudge * noise), array.dtype)

    model, parameters = nnx.clone(model), nnx.to_pure_dict(nnx.state(model, nnx.Param))
    nnx.update(model, jax.tree.map_with_path(moved, parameters))
    return np.asarray(_goodness(model)(_states(model)), np.float64)


def _has_half_precision(model: Any) -> bool:
    return "f16[" in str(jax.make_jaxpr(lambda x: _goodness(model)(x))(_states(model)))
