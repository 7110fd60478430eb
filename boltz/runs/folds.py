"""The settings `folds` and `refit`: which runs are cross-validated, and the rows of each fold.

A few dozen validation rows cannot say where to stop: chance would pick an early model, with half of
each coupling. That is why a small table is cross-validated.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.data import splits, weights
from boltz.data.dataset import Dataset
from boltz.inference import effort
from boltz.learning.batches import Batches
from boltz.learning.cross_validation import SHORT_SHARE
from boltz.learning.defaults import is_large_potts
from boltz.learning.phases import is_external
from boltz.learning.settings import Settings
from boltz.learning.start import Start
from boltz.learning.validation import work
from boltz.runs.origin import Past

FOLDS = 5
_FEW_HELD_OUT, _FEW_ROWS, _LEAST_ROWS = 100, 1000, 10
_STEPS = 2000  # which are 500 passes over a small table, or more
_LEAST_STEPS = 200  # in fewer, the length holds a fit back more than any penalty
_LEAST_MINUTES, _LEAST_SHORT = 0.2, 20  # to compile in; and the steps of the shortest useful fit
_OWN_STOPS = {"keep", "gap_tolerance"}
_NEW = Past()


def settled(
    settings: Settings,
    given: Mapping[str, Any],
    model: Any,
    data: Dataset,
    dream: Any = None,
    *,
    may_refit: bool = True,
    past: Past = _NEW,
) -> Settings:
    """With the defaults for this table. Unless `may_refit`, the caller holds `data.valid`, and may
    go on to score it as rows that the model has never seen."""
    folds, own_stop = settings.folds, bool(given.keys() & _OWN_STOPS)
    # A model that was trained before may know some of these rows, but not those that the fixed
    # split holds out. If it is known to have seen those too, they can no longer validate it.
    unseen = past.trained or settings.log_errors or not may_refit  # the errors are of such rows
    refit = data.held is not None and (past.saw_held_out or not unseen)
    if "folds" not in given:
        stops = settings.keep == "last" or own_stop or is_external(dream) or past.penalty
        folds = FOLDS if is_small(data) and not stops and _affords(settings, model) else 0
    if not folds or settings.steps == 0:
        if settings.refit and not folds:
            raise InputError(
                f"refit leaves no rows to score, so it needs folds. Set folds={FOLDS}."
            )
        keep = "last" if past.penalty and not own_stop else settings.keep
        return dataclasses.replace(settings, folds=0, refit=refit and past.saw_held_out, keep=keep)
    if folds < 2 or folds > _num_parts(data):
        raise InputError(
            f"folds is {folds:,}, but must be 0, or from 2 to the {_num_parts(data):,} rows or "
            f"groups that {data.name} has for training."
        )
    if is_external(dream) or given.get("keep") == "best" or "gap_tolerance" in given:
        raise InputError(
            'folds does not go with keep="best", gap_tolerance or a dimod sampler, since each fold '
            "is fitted to its end by compiled chains. Leave one of them out."
        )
    return dataclasses.replace(
        settings,
        folds=folds,
        refit=given.get("refit", refit),
        keep="last",
        steps=settings.steps if given.keys() & {"steps", "minutes"} else _STEPS,
    )


def has_few_rows(data: Dataset) -> bool:
    """Whether it is small, or smaller still, or lists a distribution."""
    train, valid = _num_rows(data, "train"), _num_rows(data, "valid")
    return data.enumerated or (valid < _FEW_HELD_OUT and train < _FEW_ROWS)


def is_small(data: Dataset) -> bool:
    """Whether it is a sample with too few validation rows to judge a fit by."""
    train, valid = _num_rows(data, "train"), _num_rows(data, "valid")
    if valid >= _FEW_HELD_OUT or not _LEAST_ROWS <= train < _FEW_ROWS or data.enumerated:
        return False
    rows = np.asarray(data.train)
    discrete = np.array_equal(rows, np.round(rows), equal_nan=True)
    listed = discrete and not data.counted and weights.is_histogram(rows)
    return _num_parts(data) >= FOLDS and not listed


def _affords(settings: Settings, model: Any) -> bool:
    if settings.steps is not None and settings.steps < _LEAST_STEPS:
        return False
    if settings.objective == "pseudolikelihood" and is_large_potts(model.structure()):
        return False
    if settings.minutes is None:
        return True
    structure, least = model.structure(), dataclasses.replace(settings, steps=1, minutes=None)
    needed = FOLDS * _LEAST_SHORT * work(structure, least) * (not structure.normalised)
    room = effort.updates_in(SHORT_SHARE * 60 * settings.minutes, structure)
    return settings.minutes >= _LEAST_MINUTES and needed <= room


def _num_parts(data: Dataset) -> int:
    if data.clusters is not None:
        return len(np.unique(data.clusters))
    return _num_rows(data, "train")


def _num_rows(data: Dataset, split: str) -> int:
    counts = data.weights.get(split) if data.counted else None
    return len(getattr(data, split)) if counts is None else int(counts.sum())


def used(data: Dataset, settings: Settings) -> Dataset:
    """The splits that the run works with."""
    return pooled(data) if settings.refit and len(data.valid) else data


def pooled(data: Dataset) -> Dataset:
    """`data`, with its validation rows back among the training rows."""
    held, count = data.held, len(data.train) + len(data.valid)
    order, clusters = np.arange(count), data.clusters
    if held is not None and len(held) == count:  # no row has been dropped for its weight
        order, clusters = np.argsort(np.argsort(held, kind="stable")), data.tables[0].clusters
    elif clusters is not None:
        clusters = np.append(clusters, np.full(len(data.valid), clusters.max() + 1))
    found = {split: x for split, x in data.weights.items() if split == "test"}
    if data.weights.keys() & {"train", "valid"}:
        each = [data.weights.get(x, np.ones(len(getattr(data, x)))) for x in ("train", "valid")]
        found["train"] = np.concatenate(each)[order]
    rows = np.concatenate([data.train, data.valid])[order]
    return dataclasses.replace(data, train=rows, valid=rows[:0], weights=found, clusters=clusters)


def folds_of(
    data: Dataset,
    count: int,
    batches: Batches,
    start_for: Callable[[np.ndarray, np.ndarray | None], Start],
    seed: int,
) -> list[tuple[Batches, Any, Start | None]]:
    """The batches of each fold, its held-out rows with their weights, and its start if it can have
    one of its own. `batches` deals the training rows. `start_for` takes rows and their weights."""
    rows, folds = np.asarray(data.train), []
    whole = data.weights.get("train", np.ones(len(rows)))
    for held in _held_out(data, whole, count):
        left, start = whole - held, None
        # It refuses a Gaussian column that varies in the held-out rows alone.
        with contextlib.suppress(InputError):
            start = start_for(rows[left > 0], left[left > 0])
        valid = rows[held > 0], held[held > 0]
        folds.append((batches.reweighted(left, seed), valid, start))
    return folds


def _held_out(data: Dataset, whole: np.ndarray, count: int) -> np.ndarray:
    """[folds, rows]: the weight that each fold holds out. The folds are cut as the split is."""
    size = len(whole)
    if data.clusters is not None:
        fold = _whole_groups(data.clusters, count)
    elif data.split_by == "contiguous" and size >= count:
        fold = np.arange(size) * count // size
    elif data.counted:  # each repeat falls by itself
        rows = np.repeat(np.arange(size), whole.astype(int))
        cells = splits.shuffled(len(rows)) % count * size + rows
        return np.bincount(cells, minlength=count * size).reshape(count, size) * 1.0
    else:
        fold = splits.shuffled(size) % count
    return whole * (fold == np.arange(count)[:, None])


def _whole_groups(labels: np.ndarray, count: int) -> np.ndarray:
    """Each group, from the largest, joins the fold that has the fewest rows."""
    _, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    fold, totals = np.zeros(len(sizes), int), np.zeros(count)
    for index in np.argsort(-sizes, kind="stable"):
        fold[index] = totals.argmin()
        totals[fold[index]] += sizes[index]
    return fold[group]
