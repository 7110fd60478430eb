"""Reading what earlier versions stored. Nothing else knows those formats, or writes them."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

# What a run did that began before there was such a setting.
UNSTATED = {
    "train.catch_up": False,
    "train.pseudocount": 0.0,
    "train.keep": "best",
    "train.folds": 0,
    "train.refit": False,
}


def checkpoint(
    version: int, arrays: dict[str, np.ndarray], notes: dict[str, Any], wanted: Collection[str]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Its arrays and notes, as the present version has them. `wanted` names the run's arrays.

    Up to version 3 the average and the centring offsets lay beside the optimiser's state, and the
    replicas within the model's. Version 1 had no trajectory, and version 2 no choice.
    """
    if version >= 4:
        return arrays, notes
    moved: dict[str, np.ndarray] = {}
    for name, array in arrays.items():
        if name.startswith("state-replicas-states-"):
            moved |= _of_state("replicas-states-", name.split("-", 3)[3], array, wanted)
        elif name.startswith("state-replicas-"):
            moved[name.removeprefix("state-")] = array
        elif name.startswith("state-"):
            moved |= _of_state("state-", name.removeprefix("state-"), array, wanted)
        else:
            moved[name] = array
    # The run finds how many validations lie behind it from its step.
    return moved, {"choice": None, **notes, "validated": 2**31}


def _of_state(prefix: str, name: str, array: Any, wanted: Collection[str]) -> dict[str, np.ndarray]:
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
