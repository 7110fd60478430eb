"""Units and states, as the model's owner would write them."""

from typing import Any

import numpy as np

from boltz.core.labels import labels_of

_MOST_SHOWN = 40  # characters of a state


def titles_of(model: Any) -> list[Any]:
    """Of every column: a graph's own, or else the data's names, or else numbers from 0."""
    numbers, labels = list(range(model.columns.size)), list(labels_of(model))
    names = getattr(getattr(model, "schema", None), "names", None)
    return [*names, *numbers[len(names) :]] if names and labels == numbers else labels


def of_unit(model: Any, unit: int) -> str:
    """The column's name or number, and the category if it has some."""
    columns, schema = model.columns, getattr(model, "schema", None)
    column = int(columns.owner[unit])
    if isinstance(name := titles_of(model)[column], int):
        aligned = schema is not None and schema.alphabet and column < columns.num_visible
        name = f"site {column + 1}" if aligned else f"x[{name}]"
    if not columns.coded[column]:
        return str(name)
    return f"{name}={columns.state_of(unit, schema and schema.words(column))}"


def of_state(model: Any, state: np.ndarray) -> str:
    """Spins are + and -, and the sites of an alignment are letters."""
    columns, alphabet = model.columns, getattr(getattr(model, "schema", None), "alphabet", None)

    def spelled(column: int, value: float) -> str:
        if alphabet and column < columns.num_visible and 0 <= value < len(alphabet):
            return alphabet[int(value)]
        return "-+"[value > 0] if columns.type_of(column) == "spin" else f"{value:.3g}"

    cells = [spelled(*cell) for cell in enumerate(state[: _MOST_SHOWN + 1].tolist())]
    text = (" " if max(map(len, cells)) > 1 else "").join(cells)
    return text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]}..."
