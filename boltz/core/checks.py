"""Checks at the boundary, where a user's arguments come in."""

import itertools
import math
import numbers
from typing import Any, Literal

import jax
import numpy as np

from boltz.core import devices
from boltz.core.errors import InputError
from boltz.core.lazy import Lazy


def whole(name: str, value: Any, least: int) -> int:
    """Returns `value` as an int. A whole float such as 1e9 is accepted."""
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if not _is_number(value) or value != int(value) or value < least:
        raise InputError(f"{name} is {value!r}, but must be a whole number of {least} or more.")
    return int(value)


def whole_field(instance: Any, name: str, least: int) -> None:
    """Makes a field of a frozen dataclass `whole`, since no loop can count to a float."""
    object.__setattr__(instance, name, whole(name, getattr(instance, name), least))


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if not _is_number(value) or value < 0 or (value == 0 and not or_zero):
        bound = "of 0 or more" if or_zero else "above 0"
        raise InputError(f"{name} is {value!r}, but must be a finite number {bound}.")
    return float(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}. Use one of: {', '.join(choices)}.")


def has_methods(name: str, value: Any, *methods: str) -> None:
    if isinstance(value, type) or not all(hasattr(value, method) for method in methods):
        raise InputError(
            f"{name} is {value!r}, but must be an object with {' and '.join(methods)}."
        )


def numeric(name: str, value: Any) -> np.ndarray:
    """Returns `value` as a NumPy array of real numbers, without a copy where possible."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} has rows of different lengths. Give a full table.") from error
    if not np.can_cast(array.dtype, np.float64):
        raise InputError(f"{name} holds values of type {array.dtype}. Give an array of numbers.")
    return np.where(np.ma.getmaskarray(value), np.nan, array) if np.ma.is_masked(value) else array


def table(name: str, rows: Any) -> Any:
    """`numeric`, but lazy rows stay so."""
    if not isinstance(rows, Lazy):
        return numeric(name, rows)
    numeric(name, rows[:0])
    return rows


def parameter(name: str, value: Any, shape: tuple[int | None, ...]) -> np.ndarray:
    """Returns a finite float32 copy of `value`, whose shape must match. None matches any size."""
    array = numeric(name, value)
    if array.ndim != len(shape) or any(
        want not in (None, got) for want, got in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{name} has the shape {list(array.shape)}, but must be [{wanted}].")
    with np.errstate(over="ignore"):
        result = array.astype(np.float32)
    if not np.isfinite(result).all():
        index = np.argwhere(~np.isfinite(result))[0].tolist()
        raise InputError(f"{name}{index} is {array[tuple(index)]}, but must be a finite float32.")
    return result


def width(name: str, shape: tuple[int, ...], wanted: int, of: str) -> None:
    if len(shape) != 2:
        raise InputError(
            f"{name} has the shape {list(shape)}, but must be a table: [rows, {wanted}]. "
            "Flatten each image, or add an axis to a single row."
        )
    if shape[1] != wanted:
        raise InputError(
            f"{name} has {shape[1]} columns, but the model has {wanted} {of}. "
            "Use data and a model of the same width."
        )


def listed(values: Any) -> Any:
    """Sets, generators and views as lists, which NumPy can read."""
    return list(values) if np.iterable(values) and not isinstance(values, str) else values


def sequence(name: str, values: Any) -> np.ndarray:
    """`numeric`, of an array or of anything that can be `listed`."""
    return numeric(name, values if hasattr(values, "shape") else listed(values))


def indices(name: str, values: Any, size: int) -> tuple[int, ...]:
    """Returns a list of indices, a slice or a mask as indices below `size`."""
    if isinstance(values, slice):
        return tuple(range(size)[values])
    array = sequence(name, values)
    if array.dtype == bool and array.size == size:
        return tuple(np.flatnonzero(array).tolist())
    if array.ndim != 1 or array.dtype == bool:
        raise InputError(f"{name} is {values!r}, but must list indices, or be a mask of {size}.")
    for value in array[~((array >= 0) & (array < size) & (array == np.floor(array)))][:1]:
        raise InputError(f"{name} holds {value}, but the indices run from 0 to {size - 1}.")
    return tuple(array.astype(int).tolist())


def disjoint(name: str, sets: Any, size: int) -> tuple[tuple[int, ...], ...]:
    """Returns `indices` of each of `sets`, which must not overlap."""
    if isinstance(sets, str) or not np.iterable(sets):
        raise InputError(f"{name} is {sets!r}, but must be a list of lists of indices.")
    found = tuple(tuple(sorted(indices(f"{name}[{i}]", x, size))) for i, x in enumerate(sets))
    counts = np.bincount(np.fromiter(itertools.chain(*found), int))
    for index in np.flatnonzero(counts > 1)[:1]:
        raise InputError(f"{name} holds {index} more than once. Give each index at most once.")
    return found


def sizes(name: str, value: Any) -> tuple[int, ...]:
    """Returns a shape, or the widths of some layers. One number is a list of one."""
    found = listed(value) if np.iterable(value) and not isinstance(value, str) else [value]
    if not found:
        raise InputError(f"{name} is empty. Give at least one size.")
    return tuple(whole(f"{name}[{i}]", size, 1) for i, size in enumerate(found))


def finite_goodness(goodness: np.ndarray, states: np.ndarray | None = None) -> None:
    """`states` are those that have this goodness, if they are at hand to be shown."""
    for index in np.flatnonzero(~np.isfinite(goodness))[:1]:
        value, state = str(np.ravel(goodness)[index]).replace("nan", "NaN"), "some state"
        if states is not None:
            shown = np.array2string(states[index], threshold=24, formatter={"all": "{:.3g}".format})
            state = f"the state {shown}"
        raise InputError(
            f"The network returned {value} for {state}, but a goodness must be finite for every "
            "state."
        )


def memory(
    what: str,
    num_bytes: int,
    remedy: str,
    *,
    on: Literal["host", "device", "devices", "both"] = "both",
) -> None:
    """Refuses what cannot fit, before any of it is allocated.

    The limit is all the memory that there is, and not what is free, so a job that nearly fits can
    still run out. "both" is for what passes between the host and a device, and "devices" for what
    may be sharded.
    """
    rooms = [devices.host_memory()] if on in ("host", "both") else []
    rooms += [] if on == "host" else [devices.device_memory(pooled=on == "devices")]
    available, holder = min(rooms)
    if num_bytes > available:
        raise InputError(
            f"{what} would need {num_bytes / 1e9:,.1f} GB, but {holder} "
            f"{available / 1e9:,.1f} GB. {remedy}"
        )


def chains(key: jax.Array, count: int, size: int, remedy: str = "Use fewer chains.") -> None:
    """`memory`, for chains about to be drawn with `key`. Compiled code may yet shard them."""
    # The least that a sweep holds: the old states, the new ones, and their fields.
    what, traced = f"{count:,} chains of {size:,} units", isinstance(key, jax.core.Tracer)
    memory(what, 12 * count * size, remedy, on="devices" if traced else "device")
