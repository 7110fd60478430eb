"""Prints the log-likelihood, the day–dream gap and the sample quality of a model.

They are measured on the test split, or on a single whole table. Of the table that the model was
trained on, only the rows that were held out are scored."""

import dataclasses
import json
import logging
import math
from typing import TYPE_CHECKING, Any

from absl import flags

from boltz.cli import common, quality
from boltz.core.errors import InputError

if TYPE_CHECKING:
    from boltz.evaluation.gap import Dreams, Gap

USAGE = "boltz evaluate --model=DIR|FILE --data=NAME|FILE [--train=NAME|FILE] [--json]"

_DREAM_SHARE = 4  # the dreams get the effort over this

_log = logging.getLogger("boltz")


def define(values: flags.FlagValues) -> None:
    common.define_model(values)
    common.define_data(values)
    flags.DEFINE_boolean("conservative", False, "Use the estimator that errs low.", values)
    flags.DEFINE_boolean("gap", True, "Compare day statistics with fresh dreams'.", values)
    flags.DEFINE_boolean("quality", True, "Compare fresh dreams with held-out rows.", values)
    flags.DEFINE_string("train", None, "The training data, to look for memorised rows.", values)
    flags.DEFINE_boolean("json", False, "Print JSON alone.", values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    from boltz.cli import own_table
    from boltz.inference.likelihood import log_likelihood
    from boltz.kernels.random import key_of

    if values.train is not None and not values.quality:
        raise InputError("--train is only for the sample quality. Drop it, or drop --noquality.")
    model = common.model_of(values)
    scored = common.scored(values, model)
    rows, name = scored.checked(model), scored.data.name
    if (judged := own_table.recognised(values, model, scored, rows)) is None:
        real = quality.RealRows(rows, scored.weights, None)
        judged = own_table.Judged(scored.data.scored_name, len(rows), real)
        if values.quality:
            real = quality.real_rows(values, model, scored, rows)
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
    effort, dreams = _dream_effort(model, values.effort), None
    if values.gap:
        gap, dreams = _gap(model, rows, key, weights, counted, effort)
        result["gap"] = gap and dataclasses.asdict(gap)
        if gap and not values.json:
            print(f"Gap between day and dream statistics: {gap}", flush=True)
    if values.quality:
        found, doubts = quality.measure(model, real, key, effort, dreams, counted)
        result["quality"] = {**found.to_dict(), "mixed": None if doubts is None else not doubts}
        if not values.json:
            against = " against the training rows" * real.seen
            caution = ", which may not have mixed" if doubts else ""
            print(f"\nQuality of fresh dreams{against}{caution}:\n{found}")
    if values.json:
        print(json.dumps(result))


def _dream_effort(model: Any, effort: int | None) -> int | None:
    from boltz.core.protocols import is_directed
    from boltz.inference import effort as efforts

    if is_directed(model):
        return None
    return max(1, efforts.resolve(effort, model.structure()) // _DREAM_SHARE)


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
