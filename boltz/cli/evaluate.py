"""`boltz evaluate`, which never lets the rows that a model was trained on pass for a test."""

import dataclasses
import itertools
import json
import logging
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from absl import flags

from boltz.cli import command, common
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.files import located
from boltz.data.dataset import Dataset
from boltz.data.load import load_data

if TYPE_CHECKING:
    from boltz.evaluation.gap import Dreams, Gap
    from boltz.evaluation.quality import SampleQuality

_DREAM_SHARE = 4  # the dreams get the effort over this
_DREAMS_A_ROW = 4  # so that an error is mostly the rows', which cannot be helped
_LEAST_SWEEPS = 1024  # that the effort must leave for each of those
_MOST_ROWS = 2**15
_NUM_DRAWN = 2048  # rows, from a distribution that is listed in full
_HELD_OUT = "Only the rows that were held out of training are scored."
_FOLDS = "Its fit used every row, so the score is the run's cross-validated one."
_RECORDED = "The score is the one that the run recorded for the rows that it held out."
_NONE = "It has no score on unseen rows, so this one is of training rows, and flatters it."

_log = logging.getLogger("boltz")


class RealRows(NamedTuple):
    """The rows that samples are compared with."""

    rows: np.ndarray
    weights: np.ndarray | None
    train: np.ndarray | None
    seen: bool = False  # whether the model has learned from them


class Judged(NamedTuple):
    """What a likelihood is of."""

    split: str
    num_rows: int
    real: RealRows
    recorded: Estimate | None = None  # the run's own score, if that stands in for a new one
    note: str = ""


def _define_evaluate(values: flags.FlagValues) -> None:
    common.define_model(values)
    common.define_data(values)
    conservative = "Use the estimator that errs low (RAISE), where the likelihood is not exact."
    flags.DEFINE_boolean("conservative", False, conservative, values)
    flags.DEFINE_boolean("gap", True, "Compare the rows' statistics with fresh dreams'.", values)
    flags.DEFINE_boolean("quality", True, "Judge fresh dreams beside held-out rows.", values)
    train = (
        "The data that the model was trained on, in which to look for memorised rows. If that is "
        "the single table in --data, the quality is measured against the rows that training held "
        "out, so repeat its --split. Default: the training split of --data, if another is scored."
    )
    flags.DEFINE_string("train", None, train, values)
    common.define_json(values)


@command(
    "boltz evaluate --model=DIR|FILE --data=NAME|FILE [--train=NAME|FILE] [--json]",
    _define_evaluate,
)
def evaluate(values: flags.FlagValues, _: list[str]) -> None:
    """Prints a model's log-likelihood, its day–dream gap and the quality of its samples.

    The table that the model was trained on never passes for a test: only the rows that were held
    out of it are scored. It is known by its rows, under any name and in any order. A part of it, or
    a table with further rows, is not known.

    Rows count by their --weights or --counts. The dreams get a further quarter of the effort, and
    as much again if there are over 1,024 rows, for which up to four dreams a row are drawn.

    Keys of --json:
      data, rows      What was scored, and how many rows.
      split           test, valid or all: that split, or a whole table that is new to the model. For
                      its own table, valid: the rows that were held out, or the run's own score if
                      they cannot be found again; cross-validated: the run's score over its folds,
                      while the gap and the quality are of training rows; or train: nothing was held
                      out, and the score flatters the model.
      log_likelihood  In nats a row, as a boltz.Estimate: its value; lower and upper, a 99% interval
                      for the Monte Carlo error; whether that is reliable; whether the weights
                      collapsed; the forward and reverse values; the method and its detail; and for
                      text, the characters in a row.
      per_character   For text, in nats a character, with the end of a string counted as one.
      gap             Its value, which is near 1 if rows and dreams differ by noise alone; num_rows
                      and num_dreams; whether the dreams mixed; and detail. It is null if it cannot
                      be measured, as from one row.
      quality         As boltz.sample_quality gives it. Its measures are first_moments,
                      second_moments, third_moments, activity, triplets, classifier, kernel,
                      nearest_held_out, nearest_train and copies. Each has a value and an error,
                      real and real_error for real rows, and the excess in standard errors; or is
                      null, and detail says why. Beside them are the misfits, num_samples,
                      num_train, num_on, population, and whether the dreams mixed.
    """
    from boltz.inference import effort as efforts
    from boltz.inference.likelihood import log_likelihood
    from boltz.kernels.random import key_of

    if values.train is not None and not values.quality:
        raise InputError("--train is only for the sample quality. Drop it, or drop --noquality.")
    model = common.model_of(values)
    scored = common.scored(values, model)
    rows, name = scored.checked(model), scored.data.name
    if (judged := _recognised(values, model, scored, rows)) is None:
        real = RealRows(rows, scored.weights, None)
        judged = Judged(scored.data.scored_name, len(rows), real)
        if values.quality:
            real = _real_rows(values, model, scored, rows)
    else:
        real = judged.real
    rows, weights, counted = judged.real.rows, judged.real.weights, scored.data.counted
    key, method = key_of(values.seed), "conservative" if values.conservative else "auto"
    estimate = judged.recorded or log_likelihood(
        model, rows, key, weights=weights, method=method, effort=values.effort
    )
    if not values.json:
        which = f"{judged.split}, {judged.num_rows} rows"
        print(f"Log-likelihood of {name} ({which}), in nats per row: {estimate}")
        print(f"Method: {estimate.detail}.", flush=True)
    if judged.note:
        (_log.info if values.json else print)(f"The model was trained on this table. {judged.note}")
    result: dict[str, Any] = {"log_likelihood": estimate.to_dict(), "data": name}
    result |= {"split": judged.split, "rows": judged.num_rows}
    result |= {"per_character": estimate.per_character} if estimate.characters else {}
    effort, dreams = max(1, efforts.resolve(values.effort, model.structure()) // _DREAM_SHARE), None
    if values.gap:
        gap, dreams = _gap(model, rows, key, weights, counted, effort)
        result["gap"] = gap and dataclasses.asdict(gap)
        if gap and not values.json:
            print(f"Gap between day and dream statistics: {gap}", flush=True)
    if values.quality:
        found, doubts = _quality(model, real, key, effort, dreams, counted)
        result["quality"] = {**found.to_dict(), "mixed": None if doubts is None else not doubts}
        if not values.json:
            against = " against the training rows" * real.seen
            caution = ", which may not have mixed (raise --effort)" if doubts else ""
            print(f"\nQuality of fresh dreams{against}{caution}:\n{found}")
    if values.json:
        print(json.dumps(result))


def _gap(
    model: Any, rows: Any, key: Any, amounts: Any, counted: bool, effort: int | None
) -> "tuple[Gap | None, Dreams | None]":
    """None if it cannot be measured, which must not cost the likelihood."""
    from boltz.evaluation.gap import NUM_DREAMS, gap_and_dreams

    weights, counts = (None, amounts) if counted else (amounts, None)
    try:
        gap, dreams = gap_and_dreams(model, rows, key, weights, NUM_DREAMS, effort, counts)
    except InputError as error:
        _log.warning("The gap between day and dream is left out. %s", error)
        return None, None
    return gap if math.isfinite(gap.value) else None, dreams


def _recognised(
    values: flags.FlagValues, model: Any, scored: common.Scored, rows: np.ndarray
) -> Judged | None:
    """None if `rows` are not the training table, which is known under any name and in any order."""
    from boltz.runs import model_file, origin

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
    from boltz.runs import sources

    if (folder := sources.run_keeping(located(values.model))) is None:
        return None
    stored = folder.identity()
    found = _readings(values, model, [None, "contiguous", "none"])
    return next(
        (x for x in found if stored and x.fingerprint() == stored.values["data.sha256"]), None
    )


def _readings(values: flags.FlagValues, model: Any, splits: list[str | None]) -> Iterator[Dataset]:
    """The table as training may have read it: with the command's flags, and each of `splits`."""
    given = common.reading(values)
    splits = [given["split"], *splits] if "split" in given else splits
    reweights = [None, "auto"] if model.schema and model.schema.alphabet else [None]
    for split, reweight in itertools.product(splits, reweights):
        options = {"reweight": reweight, **given, "split": split}
        try:
            with common.errors_only():  # the first reading has given its messages
                data = load_data(values.data, like=model, **options)
        except InputError:
            continue
        yield data


def _real_rows(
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
        return load_data(values.train, like=model, **common.reading(values))
    except InputError:
        if not common.reading(values):
            raise
        return load_data(values.train, like=model)


def _quality(
    model: Any, real: RealRows, key: Any, effort: int, dreams: "Dreams | None", counted: bool
) -> "tuple[SampleQuality, str | None]":
    """The quality, and the doubts about its dreams, which are None if nothing was measured."""
    import jax

    from boltz.evaluation.gap import NUM_DREAMS, fresh_dreams
    from boltz.evaluation.quality import LEAST_ROWS, SampleQuality, drawn, sample_quality
    from boltz.inference.chains import generator

    draw_key, dream_key, more_key, key = jax.random.split(jax.random.fold_in(key, 1), 4)
    weights = np.ones(len(real.rows)) if real.weights is None else real.weights
    random = generator(draw_key)
    rows = real.rows[drawn(weights, _MOST_ROWS, random, counted=counted)]
    paired = bool(model.columns.inputs)

    def repeated(most: int) -> np.ndarray:
        """A row for each dream, which takes its inputs."""
        count = len(rows) // 2 if paired else max(_DREAMS_A_ROW * len(rows), NUM_DREAMS)
        return rows[np.arange(min(count, most, _MOST_ROWS)) % len(rows)]

    try:
        if len(rows) < 2 * LEAST_ROWS:
            raise InputError(
                f"Sample quality needs {2 * LEAST_ROWS} held-out rows of full weight, but there "
                f"are {len(rows)}."
            )
        if dreams is None or paired:  # the gap's dreams were given other rows' inputs
            dreams = fresh_dreams(model, dream_key, repeated(NUM_DREAMS), effort)
        wanted = repeated(effort // (_LEAST_SWEEPS * model.columns.space.size))
        if len(rows) > NUM_DREAMS and len(wanted) > 2 * NUM_DREAMS and not dreams.doubts:
            more = fresh_dreams(model, more_key, wanted, effort)
            dreams = dreams if more.doubts else more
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
