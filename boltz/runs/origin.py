"""`model.origin`: what a fitted model knows of the table that it learned from. It holds no rows."""

import contextlib
import json
from typing import Any, NamedTuple

import numpy as np
import safetensors

from boltz.core import compat
from boltz.core.files import Name, fetched
from boltz.data import stored
from boltz.data.dataset import Dataset
from boltz.models.base import Tabular
from boltz.runs import model_file

# What a run's score was measured on, in words.
SCORES = {"valid": "validation", "folds": "cross-validated", "train": "training"}

Rows = tuple[np.ndarray, np.ndarray | None]  # with their counts


class Past(NamedTuple):
    """What a model, or one within it, had learned before a run."""

    trained: bool = False  # on anything
    saw_table: bool = False  # on the run's own table, so that no fold is new to it
    saw_held_out: bool = False  # and on its validation rows too
    penalty: dict[str, Any] | None = None  # that cross-validation chose for it then


def of_data(data: Dataset) -> dict[str, Any]:
    """Enough to know the table again, and to find the rows that were held out of it."""
    table: list[Rows] = [(data.tables[0].values, None)]
    if data.counted:
        table = [rows_of(data, "train"), *[rows_of(data, "valid")] * (data.held is not None)]
    return {
        "table": digest(*table),
        "split": data.split,
        "held_out": digest(rows_of(data, "valid")),
    }


def in_file(model: Name) -> dict[str, Any]:
    """That of a model file or a work directory, or empty. It reads no arrays and needs no code."""
    path = model_file.file_of(model)
    faults = safetensors.SafetensorError, FileNotFoundError, LookupError, TypeError, ValueError
    with (
        contextlib.suppress(*faults),
        fetched(path) as local,
        safetensors.safe_open(local, "numpy") as file,
    ):
        return dict(json.loads(file.metadata()["boltz"])["origin"])
    return {}  # to load it will say what is wrong


def whole_table(origin: dict[str, Any]) -> str | None:
    """The digest of the training and validation rows together, however they were split."""
    if "table" not in origin:
        return None
    parts = [origin["table"], *[origin["held_out"]] * (origin["split"] is None)]
    counts, totals = zip(*(part.split(":") for part in parts), strict=True)
    return f"{sum(map(int, counts))}:{sum(int(x, 16) for x in totals) % 2**64:016x}"


def has_seen(origin: dict[str, Any] | None, table: str) -> bool:
    """Whether the model learned from the rows with that digest, or from all but a tenth of them."""
    if not origin or "table" not in origin:
        return False
    return table == origin["table"] or (
        table == origin["held_out"] and origin["scored_on"] != "valid"
    )


def past(model: Any, data: dict[str, Any]) -> Past:
    """`data` is from `of_data`."""
    table, held_out = data["table"], data["held_out"]
    parts = [part for _, part in compat.modules(model) if isinstance(part, Tabular)]
    seen = [x for part in parts if (x := part.origin) and has_seen(x, table) and x["step"]]
    return Past(
        trained=any(map(_is_trained, parts)),
        saw_table=bool(seen),
        saw_held_out=any(x["scored_on"] != "valid" or x["held_out"] != held_out for x in seen),
        penalty=model.origin["chosen"] if model.origin in seen else None,
    )


def _is_trained(model: Any) -> bool:
    """The arrays of a network do not tell."""
    opaque = model.has_own_code() or hasattr(model, "net")
    return model.origin is not None or not (opaque or model.is_untrained())


def rows_of(data: Dataset, split: str) -> Rows:
    return getattr(data, split), data.weights.get(split) if data.counted else None


def digest(*parts: Rows) -> str:
    """The same for the same rows in any order: "their number:the sum of their hashes"."""
    factors = np.asarray(np.random.PCG64(0).random_raw(parts[0][0].shape[1])) | np.uint64(1)
    count = total = 0
    for rows, counts in parts:
        first = 0
        for chunk in stored.chunks(rows):
            with np.errstate(over="ignore"):
                # Zero and NaN each have several bit patterns.
                cells = np.nan_to_num(chunk.astype(np.float32) + 0, nan=-1e38)
            hashes = np.einsum("ij,j->i", cells.view(np.uint32), factors)
            for _ in range(2):  # without this, the sum would depend on the columns' totals alone
                hashes = (hashes ^ hashes >> np.uint64(32)) * factors[0]
            if counts is not None:
                hashes *= counts[first : first + len(chunk)].astype(np.uint64)
            total, first = total + int(hashes.sum()), first + len(chunk)
        count += len(rows) if counts is None else int(counts.sum())
    return f"{count}:{total % 2**64:016x}"
