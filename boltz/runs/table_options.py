"""The config keys that describe a table's columns, as a constructor's arguments.

A key's value is text from a flag, or a Python value from a config file.
"""

import contextlib
import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

from boltz.core import values
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.data import selection
from boltz.data.dataset import Dataset
from boltz.data.groups import detect_groups
from boltz.data.selection import listed

_log = logging.getLogger("boltz")


def columns_of(data: Dataset, value: Any, option: str, separator: str = ",") -> list[int]:
    schema = data.schema
    return selection.columns_of(schema.names, schema.width, value, option, data.name, separator)


def _spelled(group: list[int]) -> str:
    adjacent = group[-1] - group[0] == len(group) - 1
    return f"{group[0]}-{group[-1]}" if adjacent else "+".join(map(str, group))


def roles(keys: Mapping[str, Any], data: Dataset) -> dict[str, Any]:
    """`groups`, `label` and `inputs`."""
    label, groups = keys.get("label", data.label), keys.get("groups")
    if isinstance(groups, str) and groups == "detect":
        groups = detect_groups(data.train)
        _log.info("Found %d one-hot groups: %s", len(groups), ",".join(map(_spelled, groups)))
    elif groups is not None:
        groups = [columns_of(data, group, "model.groups", "+") for group in listed(groups)]
    return {
        "groups": groups,
        "label": None if label is None else data.column(label, "model.label"),
        "inputs": columns_of(data, keys.get("inputs", ()), "model.inputs"),
    }


def units(value: Any, data: Dataset, label: int | None) -> Any:
    """One type, or a list with each column's.

    Without a `value`, a table of numbers is taken to hold bits or spins beside its label, so that
    a slip is reported and not modelled. Words show that a table is mixed.
    """
    census, schema, count = data.census, data.schema, data.schema.width
    if value is None and schema.alphabet:
        value = "categorical"
    elif value is None and schema.levels.keys() - {label}:
        strays = census.strays()
        value = ["binary" if column in strays else "mixed" for column in range(count)]
    elif value is None:
        value = census.two_valued(label)
    types = listed(value)
    if len(types) == 1:
        if types[0] == "categorical":
            return census.categorical(slice(None))
        if label is None and types[0] != "mixed":
            return types[0]
        types *= count
        if label is not None and not str(types[label]).startswith("categorical"):
            types[label] = "mixed"
    if len(types) != count:
        raise InputError(
            f"model.units lists {len(types)} types, but {data.name} has {count} columns."
        )
    for column, kind in enumerate(types):
        guess = census.guess(column) if kind == "mixed" else kind
        if guess == "categorical" or (column == label and (kind, guess) == ("mixed", "gaussian")):
            guess = census.categorical([column])
        types[column] = guess
    return types


def as_begun(data: Dataset, stored: Any) -> Dataset:
    """`data` for the run that has the `stored` units, which 0.1.0 also chose by the test split."""
    with contextlib.suppress(InputError):
        if stored is not None and (wider := data.typed_by_test()).units != data.units:
            values.visible_rows("test", wider.test, Columns.of(data.schema.width, 0, stored, None))
            return wider
    return data


def describe(model: Any) -> str:
    """The visible units, in words."""
    types = model.units if isinstance(model.units, tuple) else [model.units] * model.num_visible
    return ", ".join(f"{count} {kind}" for kind, count in Counter(types).items())
