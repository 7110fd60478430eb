"""Recognises the table that a model was trained on, so that its rows never pass for a test."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from absl import flags

from boltz.cli import common, reading
from boltz.cli.quality import RealRows
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.files import expanded
from boltz.data.dataset import Dataset
from boltz.data.load import load_data
from boltz.runs import model_file, origin, sources

_HELD_OUT = "Only the rows that were held out of training are scored."
_FOLDS = "Its fit used every row, so the score is the run's cross-validated one."
_RECORDED = "The score is the one that the run recorded for the rows that it held out."
_NONE = "It has no score on unseen rows, so this one is of training rows, and flatters it."


class Judged(NamedTuple):
    """What a likelihood is of."""

    split: str
    num_rows: int
    real: RealRows
    recorded: Estimate | None = None  # the run's own score, if that stands in for a new one
    note: str = ""


def recognised(
    values: flags.FlagValues, model: Any, scored: common.Scored, rows: np.ndarray
) -> Judged | None:
    """None if `rows` are not the training table, which is known under any name and in any order."""
    seen = RealRows(rows, scored.weights, None, seen=True)
    if (known := model.origin) is None:
        data = _by_its_run(values, model) if scored.data.single else None
        if data is None:
            return None
        return _held_out(data) if len(data.valid) else Judged("train", len(rows), seen, note=_NONE)
    counts = scored.weights if scored.data.counted else None
    if not origin.has_seen(known, origin.digest((scored.table.values, counts))):
        return None
    for data in _readings(values, model, [known["split"]]) if known["scored_on"] == "valid" else ():
        if origin.digest(origin.rows_of(data, "valid")) == known["held_out"]:
            return _held_out(data)
    changed = known["model"] != model_file.checksum(model)
    if known["scored_on"] == "train" or known["score"] is None or changed:
        return Judged("train", len(rows), seen, note=_NONE)
    score, held = Estimate(**known["score"]), int(known["held_out"].partition(":")[0])
    if known["scored_on"] == "folds":
        return Judged("cross-validated", len(rows), seen, score, _FOLDS)
    return Judged("valid", held, seen, score, _RECORDED)


def _held_out(data: Dataset) -> Judged:
    real = RealRows(data.valid, data.weights.get("valid"), data.train)
    return Judged("valid", len(data.valid), real, note=_HELD_OUT)


def _by_its_run(values: flags.FlagValues, model: Any) -> Dataset | None:
    """A model may have been saved with no origin, but its run has the splits' checksum."""
    if (folder := sources.run_keeping(expanded(values.model))) is None:
        return None
    stored = folder.identity()
    found = _readings(values, model, [None, "contiguous", "none"])
    return next(
        (x for x in found if stored and x.fingerprint() == stored.values["data.sha256"]), None
    )


def _readings(values: flags.FlagValues, model: Any, splits: list[str | None]) -> Iterator[Dataset]:
    """The table as training may have read it: with the command's flags, and each of `splits`."""
    given = reading.given(values)
    splits = [given["split"], *splits] if "split" in given else splits
    reweights = [None, "auto"] if model.schema and model.schema.alphabet else [None]
    for split, reweight in itertools.product(splits, reweights):
        options = {"reweight": reweight, **given, "split": split}
        with contextlib.suppress(InputError):
            yield load_data(values.data, like=model, **options)
