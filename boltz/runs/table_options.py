"""The config keys that describe a table's columns, as a constructor's arguments.

A key's value is text from a flag, or a Python value from a config file.
"""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.data import kinds
from boltz.data.dataset import Dataset
from boltz.data.groups import detect_groups

_log = logging.getLogger("boltz")


def listed(value: Any, separator: str = ",") -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(separator) if item.strip()]
    return list(value) if np.iterable(value) else [value]


def columns_of(data: Dataset, value: Any, option: str, separator: str = ",") -> list[int]:
    """Names, numbers from 0, and ranges such as 3-7, which include both ends."""
    found: list[int] = []
    names = data.tables[0].column_names
    for item in [value] if isinstance(value, str) and value in names else listed(value, separator):
        span = None if item in names else re.fullmatch(r"([0-9]+)-([0-9]+)", str(item))
        first, last = (
            data.column(end, option) for end in (span.groups() if span else (item, item))
        )
        if last < first:
            raise InputError(f"{option} holds the range {item}, which runs backwards.")
        found += range(first, last + 1)
    return found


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
    """One type, or a list with each column's. Without a `value`, bits or spins beside the label."""
    count = data.train.shape[1]
    if value is None:
        value = kinds.two_valued(data.train if label is None else np.delete(data.train, label, 1))
    types = listed(value)
    if len(types) == 1:
        if types[0] == "categorical":
            return kinds.categorical(data, slice(None))
        if label is None and types[0] != "mixed":
            return types[0]
        types *= count
        if label is not None and not str(types[label]).startswith("categorical"):
            two_valued = kinds.guess(data, label) in ("binary", "spin")
            types[label] = "mixed" if two_valued else "categorical"
    if len(types) != count:
        raise InputError(
            f"model.units lists {len(types)} types, but {data.name} has {count} columns."
        )
    for column, kind in enumerate(types):
        if kind in ("mixed", "categorical"):
            guessed = kind == "mixed"
            types[column] = (
                kinds.guess(data, column) if guessed else kinds.categorical(data, [column])
            )
    return types


def describe(model: Any) -> str:
    """The visible units, in words."""
    types = model.units if isinstance(model.units, tuple) else [model.units] * model.num_visible
    return ", ".join(f"{count} {kind}" for kind, count in Counter(types).items())
