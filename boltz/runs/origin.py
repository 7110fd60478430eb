"""`model.origin`: what a fitted model knows of the table that it learned from. It holds no rows."""

from typing import Any

import numpy as np

from boltz.data import stored
from boltz.data.dataset import Dataset
from boltz.learning.loop import Training
from boltz.runs import model_file

# What a run's score was measured on, in words.
SCORES = {"valid": "validation", "folds": "cross-validated", "train": "training"}


def of_data(data: Dataset) -> dict[str, Any]:
    """Enough to know the table again, and to find the rows that were held out of it."""
    table = data.tables[0].values
    return {"table": digest(table), "split": data.split, "held_out": digest(data.valid)}


def of_run(table: dict[str, Any], training: Training, model: Any) -> dict[str, Any]:
    """`table` is from `of_data`. The score is of `model`, and of no other parameters."""
    score, choice = training.score, training.ledger.choice
    return {
        **table,
        "scored_on": training.scored_on,
        "score": score and score.to_dict(),
        "model": model_file.checksum(model),
        "chosen": choice and choice.penalty(),
    }


def if_trained_on(model: Any, rows: np.ndarray) -> dict[str, Any] | None:
    """The model's origin, if `rows` are its table, in any order."""
    known = model.origin
    return known if known and known.get("table") == digest(rows) else None


def digest(rows: np.ndarray) -> str:
    """The same for the same rows in any order: "their number:the sum of their hashes"."""
    factors, total = np.asarray(np.random.PCG64(0).random_raw(rows.shape[1])) | np.uint64(1), 0
    for chunk in stored.chunks(rows):
        with np.errstate(over="ignore"):
            # Zero and NaN each have several bit patterns.
            cells = np.nan_to_num(chunk.astype(np.float32) + 0, nan=-1e38)
        hashes = np.einsum("ij,j->i", cells.view(np.uint32), factors)
        for _ in range(2):  # without this, the sum would depend on the columns' totals alone
            hashes = (hashes ^ hashes >> np.uint64(32)) * factors[0]
        total += int(hashes.sum())
    return f"{len(rows)}:{total % 2**64:016x}"
