"""The part of `boltz evaluate` that compares fresh dreams with held-out and training rows."""

import dataclasses
import logging
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from absl import flags

from boltz.cli import common, reading
from boltz.core.errors import InputError
from boltz.data.dataset import Dataset
from boltz.data.load import load_data

if TYPE_CHECKING:
    from boltz.evaluation.gap import Dreams
    from boltz.evaluation.quality import SampleQuality

_NUM_DRAWN = 2048  # rows, from a distribution that is listed in full

_log = logging.getLogger("boltz")


class RealRows(NamedTuple):
    """The rows that samples are compared with."""

    rows: np.ndarray
    weights: np.ndarray | None
    train: np.ndarray | None
    seen: bool = False  # whether the model has learned from them


def real_rows(
    values: flags.FlagValues, model: Any, scored: common.Scored, rows: np.ndarray
) -> RealRows:
    data = trained = scored.data
    if values.train not in (None, values.data):
        trained = _training_data(values, model)
    compared = values.train is not None and data.single
    if compared and (trained is data or trained.fingerprint() == data.fingerprint()):
        # The model has seen all of this table but the rows that training holds out.
        return RealRows(data.valid, data.weights.get("valid"), data.train)
    if values.train is None and data.scored_name in ("all", "train"):
        return RealRows(rows, scored.weights, None)
    if data.enumerated and scored.weights is None:
        # Two halves of the list would share no row, though two samples do.
        rows = np.random.default_rng(values.seed).choice(rows, _NUM_DRAWN)
    try:
        train = common.Scored(trained, trained.tables[0], None).checked(model)
    except InputError as error:
        if values.train is not None:
            raise
        _log.warning("The training rows are left out. %s", error)
        return RealRows(rows, scored.weights, None)
    return RealRows(rows, scored.weights, train)


def _training_data(values: flags.FlagValues, model: Any) -> Dataset:
    """Read with the flags for --data, or without them if it is laid out otherwise."""
    try:
        return load_data(values.train, like=model, **reading.given(values))
    except InputError:
        if not reading.given(values):
            raise
        return load_data(values.train, like=model)


def measure(
    model: Any, real: RealRows, key: Any, effort: int | None, dreams: "Dreams | None", counted: bool
) -> "tuple[SampleQuality, str | None]":
    """The quality, and the doubts about its dreams, which are None if nothing was measured."""
    import jax

    from boltz.evaluation import holdout
    from boltz.evaluation.gap import NUM_DREAMS, fresh_dreams
    from boltz.evaluation.quality import LEAST_ROWS, SampleQuality, sample_quality

    draw_key, dream_key, key = jax.random.split(jax.random.fold_in(key, 1), 3)
    weights = np.ones(len(real.rows)) if real.weights is None else real.weights
    random = holdout.generator(draw_key)
    rows = real.rows[holdout.drawn(weights, 2 * NUM_DREAMS, random, counted=counted)]
    paired = bool(model.columns.inputs)
    try:
        if len(rows) < 2 * LEAST_ROWS:
            raise InputError(
                f"Sample quality needs {2 * LEAST_ROWS} held-out rows of full weight, but there "
                f"are {len(rows)}."
            )
        if dreams is None or paired:  # the gap's dreams were given other rows' inputs
            dreams = fresh_dreams(model, dream_key, rows[: len(rows) // 2], effort)
        samples = dreams.states[:, : model.num_visible]
        found = sample_quality(
            samples, rows, key, train=real.train, units=model.units, paired=paired
        )
    except InputError as error:
        return SampleQuality(detail=str(error)), None
    notes = [
        found.detail,
        "Name them with --train." if real.train is None and not real.seen else "",
    ]
    notes.append(dreams.doubts and f"{dreams.doubts}.")
    return dataclasses.replace(found, detail=" ".join(filter(None, notes))), dreams.doubts
