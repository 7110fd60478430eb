"""Between someone else's samples and the model's units: matching, checking and naming."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from boltz.core import checks, lazy, values
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.labels import labels_of
from boltz.core.protocols import Model
from boltz.core.units import OFF, Bins, Categorical, Levels
from boltz.core.values import Place
from boltz.core.weights import of_rows
from boltz.evaluation.averages import undirected_structure
from boltz.evaluation.quality import repeated

LEAST_SAMPLES = 20
COUNTS, REMARKS = "num_occurrences", ("energy", "chain_break_fraction")  # dimod's other columns

_MOST_SHOWN = 40  # characters of a state


def auditable(model: Any) -> Model:
    remedy = (
        "Compare the samples with its own by boltz.sample_quality, or make it a goodness with "
        "boltz.Undirected(model, shape)."
    )
    undirected_structure(model, "temperature and no modes to audit", remedy)
    if model.columns.inputs:
        raise InputError(
            "The model has inputs, so each sample has a distribution of its own, and no one "
            "reference serves them all. Audit a model without inputs."
        )
    return model


def unpacked(model: Any, samples: Any, counts: Any) -> tuple[Any, Any]:
    """The rows and counts of an array, a frame or a dimod `SampleSet`. Labels place the columns."""
    if hasattr(samples, "record") and hasattr(samples, "variables"):
        found = placed("samples", model, list(samples.variables), labels_first=True)
        if found is None:
            check_width("samples", len(samples.variables), model.columns)
            raise _lacking(
                "samples", next(x for x in titles_of(model) if x not in samples.variables)
            )
        record = samples.record
        return record.sample[:, found], record[COUNTS] if counts is None else counts
    if not lazy.is_frame(samples):
        return values.readable(model, samples), counts
    if extra := bookkeeping(samples.columns):
        counts = samples[extra[0]] if counts is None else counts
        samples = samples.drop(columns=extra)
    schema, found = getattr(model, "schema", None), placed("samples", model, list(samples.columns))
    if found is not None:
        samples = samples.iloc[:, found].set_axis(range(len(found)), axis=1)
    if schema is None:
        return values.readable(None, samples), counts
    if found is not None or not schema.names:
        check_width("samples", samples.shape[1], model.columns)
        schema = dataclasses.replace(schema, width=samples.shape[1], names=None)
    # A threshold from training would turn samples of the wrong unit type into bits.
    return dataclasses.replace(schema, threshold=None, picked=None).encode(samples), counts


def bookkeeping(titles: Iterable[Any]) -> list[Any]:
    """dimod's column of counts and then its remarks, however they are spelled. Without counts,
    nothing."""
    spelled = {re.sub(r"[\W_]+", "_", str(title).strip().casefold()): title for title in titles}
    return [spelled[x] for x in (COUNTS, *REMARKS) if x in spelled and COUNTS in spelled]


def placed(
    name: str, model: Any, titles: Sequence[Any], *, labels_first: bool = False
) -> list[int] | None:
    """Where the visible units are among `titles`, and the hidden ones if all are there.

    None if the titles are not the model's labels, names or numbers. The data's names may be the
    units' numbers in another order. They prevail, unless `labels_first`, as in `to_bqm`.
    """
    # A file spells every label as text, but a graph may have both 1 and "1".
    where: dict[Any, int] = {str(title): position for position, title in enumerate(titles)}
    where |= {title: position for position, title in enumerate(titles)}
    own, size = list(labels_of(model)), model.columns.size
    for labels in (own, titles_of(model)) if labels_first else (titles_of(model), own):
        found = [where.get(label, where.get(str(label), -1)) for label in labels]
        if min(found[: model.num_visible]) >= 0 and len(titles) <= size:
            whole = min(found) >= 0
            if whole or len(titles) == model.num_visible or own != list(range(size)):
                return _apart(name, labels, found if whole else found[: model.num_visible])
    if own != list(range(size)) and max(found) >= 0 > min(found[: model.num_visible]):
        raise _lacking(name, own[found.index(-1)])
    return None


def _apart(name: str, labels: Sequence[Any], found: list[int]) -> list[int]:
    """Two units whose names are spelled alike must not both take one column."""
    for label, count in Counter(str(x) for x in labels[: len(found)]).items():
        if count > 1 and len(set(found)) < len(found):
            raise InputError(
                f'{count} of the model\'s units are called "{label}", so the columns of {name} '
                "cannot be matched by name. Give a bare array in the model's order."
            )
    return found


def _lacking(name: str, label: Any) -> InputError:
    return InputError(
        f"{name} has no column {label!r}. Give the columns the model's labels, or give a bare "
        "array whose columns are in the model's order."
    )


def table(name: str, rows: Any, columns: Columns, place: Place | None = None) -> np.ndarray:
    """`rows`, if they are visible rows or whole states, and every entry suits its unit."""
    rows = checks.table(name, rows)
    if rows.ndim != 2:
        checks.width(name, rows.shape, columns.num_visible, "visible units")
    check_width(name, rows.shape[1], columns)
    real = columns.real[: rows.shape[1]]
    two_valued = real.copy()
    for span in lazy.spans(rows):
        chunk = rows[span].astype(np.float64)
        for row, column in np.argwhere(~values.possible(chunk, columns))[:1].tolist():
            at = values.where(name, place, span.start + row, column)
            raise InputError(f"{at}: {_misfit(chunk[row, column], column, columns)}")
        two_valued &= np.isin(chunk, (-1, 0, 1)).all(0) if real.any() else False
    values.one_hot(name, rows, columns, place)
    if real.any() and two_valued[real].all() and len(rows) >= LEAST_SAMPLES:
        raise InputError(
            f"{values.where(name, place, 0, int(real.argmax()))}: the unit is Gaussian, but its "
            "column holds only bits or spins. Give samples of real values."
        )
    return rows


def check_width(name: str, width: int, columns: Columns) -> None:
    if width in (columns.num_visible, columns.size):
        return
    hidden = f", or {columns.size} with its hidden ones" if columns.num_hidden else ""
    remedy = "Give a row for each sample, with a column for each unit and no others."
    if width in (columns.space.num_visible, columns.space.size):
        remedy = "They look one-hot: give each category as its code, in one column."
    raise InputError(
        f"{name} has {width} columns, but the model has {columns.num_visible} visible "
        f"units{hidden}. The samples are of the wrong width. {remedy}"
    )


def _misfit(value: float, column: int, columns: Columns) -> str:
    kind = columns.type_of(column)
    if np.isnan(value):
        return "the entry is unknown (NaN), but a sample must be complete. Leave out its row."
    found = f"found {value:.10g}, but"
    if isinstance(kind, Categorical):
        last = kind.num_states - 1
        return f"{found} the unit is categorical, with the codes 0 to {last}. Count them from 0."
    if isinstance(kind, Levels | Bins):
        return f"{found} {values.takes(kind)}. Give samples of the column's own numbers."
    if not isinstance(kind, str):
        return f"{found} a Gaussian unit is finite. Leave out its row."
    role = "hidden unit" if column >= columns.num_visible else "unit"
    found += f" the {role} is of the type {kind}, and takes {OFF[kind]} or 1."
    which = "the samples" if len(set(columns.off)) == 1 else "the columns of this type"
    if value == 0:
        return f"{found} If {which} are binary (0/1), make them spins with 2 * x - 1."
    if value == -1:
        return f"{found} If {which} are spins (-1/+1), make them binary with (x + 1) / 2."
    return f"{found} Give samples of the model's own unit type."


def check_unweighted(weights: Any) -> None:
    if weights is not None:
        raise InputError(
            "An audit takes no weights, since its standard errors need to know how often each row "
            "was drawn. Give that as --counts (counts= in Python)."
        )


def counts_of(name: str, given: Any, num_rows: int) -> np.ndarray | None:
    """How often each row was drawn, or None if each was drawn once."""
    counts = of_rows(None, given, num_rows) if num_rows else None
    total = num_rows if counts is None else int(counts.sum())
    if total < LEAST_SAMPLES:
        raise InputError(
            f"{name} holds {total} samples, which is too few. An audit needs {LEAST_SAMPLES} or "
            "more, and usually a thousand to see a temperature that is 10% off."
        )
    return None if counts is None or (counts == 1).all() else counts


def encoded(
    model: Model,
    rows: np.ndarray,
    counts: np.ndarray | None,
    most: int,
    random: np.random.Generator,
) -> np.ndarray:
    """The samples in order, or `most` of them at random, as units: float32 [samples, units]."""
    which = np.arange(len(rows)) if counts is None else repeated(counts, most, random)
    if len(which) > most:
        which = np.sort(random.choice(len(rows), most, replace=False))
    coding, step = model.coding().on_host(), max(1, 2**20 // model.columns.space.size)
    parts = (rows[which[x : x + step]].astype(np.float64) for x in range(0, len(which), step))
    return np.concatenate([coding.encode(part).astype(np.float32) for part in parts])


def titles_of(model: Any) -> list[Any]:
    """Of every column: a graph's own, or else the data's names, or else numbers from 0."""
    numbers, labels = list(range(model.columns.size)), list(labels_of(model))
    names = getattr(getattr(model, "schema", None), "names", None)
    return [*names, *numbers[len(names) :]] if names and labels == numbers else labels


def name_of(model: Any, unit: int) -> str:
    """The column's name or number, and the category if it has some."""
    columns, schema = model.columns, getattr(model, "schema", None)
    column = int(columns.owner[unit])
    if isinstance(name := titles_of(model)[column], int):
        aligned = schema is not None and schema.alphabet and column < columns.num_visible
        name = f"site {column + 1}" if aligned else f"x[{name}]"
    if not columns.coded[column]:
        return str(name)
    return f"{name}={columns.state_of(unit, schema and schema.words(column))}"


def pattern_of(model: Any, state: np.ndarray) -> str:
    """Spins are + and -, and the sites of an alignment are letters."""
    columns, alphabet = model.columns, getattr(getattr(model, "schema", None), "alphabet", None)

    def spelled(column: int, value: float) -> str:
        if alphabet and column < columns.num_visible and 0 <= value < len(alphabet):
            return alphabet[int(value)]
        return "-+"[value > 0] if columns.type_of(column) == "spin" else f"{value:.3g}"

    cells = [spelled(*cell) for cell in enumerate(state[: _MOST_SHOWN + 1].tolist())]
    text = (" " if max(map(len, cells)) > 1 else "").join(cells)
    return text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]}..."
