"""Checks that a user's rows and states hold values that their columns can take."""

from collections.abc import Callable
from typing import Any

import numpy as np

from boltz.core import checks, labels, lazy
from boltz.core.bins import LARGEST, Bins, spelled
from boltz.core.coding import broken
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.units import OFF, Categorical, Gaussian, Levels, Unit

Place = Callable[[int, int], str]  # (row, column) -> where that is, in words


def readable(model: Any, rows: Any, *, partial: bool = False, blanks: bool = False) -> Any:
    """A frame, strings, a sparse matrix or a memory map, as rows that can be indexed like an array.

    Anything else is left as it is, for the checks below. With `partial`, a series is one row, and
    a frame may lack some of the model's columns, which are then unknown. With that or `blanks`, a
    string may have blanks.
    """
    schema: Any = getattr(model, "schema", None)
    if getattr(schema, "characters", None) and lazy.is_strings(rows):
        return schema.encode(rows, partial=partial or blanks)
    if partial and hasattr(rows, "to_frame"):
        rows = rows.to_frame().T.infer_objects()
    if lazy.is_frame(rows):
        rows = labels.for_model(rows, model)
        schema = labels.schema_for(model, getattr(model, "schema", None))
        return _numbers_of(rows) if schema is None else schema.encode(rows, partial=partial)
    if lazy.is_sparse(rows):
        return lazy.of_sparse(rows)
    return rows.toarray() if hasattr(rows, "tocsr") else lazy.streamed(rows)


def _numbers_of(frame: Any) -> np.ndarray:
    """By position. NumPy alone would make objects of bools beside numbers, and of `pandas.NA`."""
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise InputError(
                f'The frame\'s column "{name}" is of type {dtype}, but no schema says how to code '
                "it. Give numbers, or use a model that was fitted to a frame or a file."
            )
    if all(isinstance(dtype, np.dtype) for dtype in frame.dtypes):
        return frame.to_numpy(np.result_type(np.uint8, *set(frame.dtypes)))
    return frame.to_numpy(np.float64, na_value=np.nan)


def visible_rows(name: str, rows: Any, columns: Columns, place: Place | None = None) -> np.ndarray:
    """Returns `rows` as [rows, visible], if each entry is NaN or a value that its unit can take."""
    rows = checks.table(name, rows)
    checks.width(name, rows.shape, columns.num_visible, "visible units")
    if not len(rows):
        raise InputError(f"{name} has no rows. Give at least one.")
    off = columns.off[: rows.shape[1]].astype(np.int8)
    for span in lazy.spans(rows):
        chunk = rows[span]
        if not columns.celled and ((chunk == 1) | (chunk == off)).all():
            continue  # the common case, many times as fast
        chunk = chunk.astype(np.float64)
        for row, column in np.argwhere(~possible(chunk, columns) & ~np.isnan(chunk))[:1].tolist():
            at = where(name, place, span.start + row, column)
            raise _out_of_range(at, chunk[row, column], columns.type_of(column))
    return rows


def observed(name: str, rows: Any, columns: Columns, place: Place | None = None) -> np.ndarray:
    """`visible_rows`, in which each input must also be known."""
    rows, inputs = visible_rows(name, rows, columns, place), list(columns.inputs)
    for span in lazy.spans(rows) if inputs else ():
        for row, index in np.argwhere(np.isnan(rows[span, inputs]))[:1].tolist():
            raise InputError(
                f"{where(name, place, span.start + row, inputs[index])}: the entry is unknown, but "
                "its column is an input, and the model has no distribution over its inputs. Give a "
                "value."
            )
    return rows


def one_hot(name: str, rows: np.ndarray, columns: Columns, place: Place | None = None) -> None:
    """Each row must keep to the groups."""
    for span in lazy.spans(rows) if columns.groups else ():
        chunk = rows[span]
        for group in map(list, columns.groups):
            for row in np.flatnonzero(broken(chunk[:, group]))[:1].tolist():
                raise InputError(
                    f"{where(name, place, span.start + row, group[0])}: the columns {group} "
                    f"(counted from 0) are a one-hot group, but {(chunk[row, group] == 1).sum()} "
                    "of them are on. Mend the row, mark those entries unknown, or leave the group "
                    "out."
                )


def states(values: np.ndarray, columns: Columns) -> None:
    """Each entry must be a value that its unit can take, or 0 for a spin yet to be drawn."""
    undrawn = (values == 0) & ~columns.coded
    for chain, unit in np.argwhere(~possible(values, columns) & ~undrawn)[:1].tolist():
        raise _out_of_range(f"states[{chain}, {unit}]", values[chain, unit], columns.type_of(unit))


def codes(values: np.ndarray, columns: Columns) -> None:
    """`states`, for the coded columns alone. A goodness is defined at the others' means."""
    states(np.where(columns.coded, values, 0).reshape(-1, columns.size), columns)


def possible(values: np.ndarray, columns: Columns) -> np.ndarray:
    """Whether each entry is a value that its column can take: [rows, columns]."""
    off, widths, real = (x[: values.shape[1]] for x in (columns.off, columns.widths, columns.real))
    fits = (values == 1) | (values == off)
    if (widths > 1).any():
        fits |= (widths > 1) & (values == np.floor(values)) & (values >= 0) & (values < widths)
    for column, kind in columns.celled.items():
        fits[:, column] = kind.possible(values[:, column])
    return fits | (real & (np.abs(values) < LARGEST)) if real.any() else fits


def where(name: str, place: Place | None, row: int, column: int) -> str:
    return place(row, column) if place else f"{name}[{row}, {column}]"


def takes(kind: Levels | Bins) -> str:
    """Which values are possible, in words."""
    if isinstance(kind, Levels):
        values, cut = kind.values, len(kind.values) > 20
        listed = spelled(values[:20], ", ") + (f", ..., {spelled(values[-1:])}" if cut else "")
        return f"the column's levels are {listed}"
    ends = (f" {word} {x:.10g}" for word, x in (("from", kind.low), ("up to", kind.high)))
    bounds = "".join(end for end in ends if "inf" not in end)
    return f"the column takes {'whole' if kind.whole else 'finite'} numbers{bounds}"


def _out_of_range(at: str, value: float, kind: Unit) -> InputError:
    found = f"{at}: found {value:.10g}, but"
    if isinstance(kind, Gaussian):
        return InputError(f"{found} a Gaussian unit is finite. Mark an unknown entry NaN.")
    if isinstance(kind, Categorical):
        return InputError(
            f"{found} the column's categories are the codes 0 to {kind.num_states - 1}. Count them "
            "from 0, give the model more states, or mark the entry unknown with NaN."
        )
    if isinstance(kind, Levels):
        return InputError(
            f"{found} {takes(kind)}. Mark the entry unknown with NaN, or train with every level "
            "declared (--levels, or boltz.Levels in Python)."
        )
    if isinstance(kind, Bins):
        return InputError(
            f"{found} {takes(kind)}. Mark the entry unknown with NaN, or train with bounds and a "
            "type that allow it."
        )
    return InputError(f"{found} {kind} units take {OFF[kind]} or 1. {_remedy(value)}")


def _remedy(value: float) -> str:
    for units, off in OFF.items():
        if value == off:
            return f'If the data are {off} and 1, use units="{units}". Mark an unknown entry NaN.'
    return (
        "Binarise the data with a threshold of your choice (--binarize), drop the column (--drop), "
        "or give it categorical or Gaussian units (--config.model.units=mixed)."
    )
