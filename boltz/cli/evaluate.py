"""Prints the log-likelihood and the day–dream gap of the test split, or of a single whole table."""

import dataclasses
import json
import logging
import math
from typing import TYPE_CHECKING, Any

from absl import flags

from boltz.cli import common
from boltz.core.errors import InputError

if TYPE_CHECKING:
    from boltz.inference.gap import Gap

USAGE = "boltz evaluate --model=DIR|FILE --data=NAME|FILE [--json]"

_GAP_SHARE = 4  # its dreams get the effort over this

_log = logging.getLogger("boltz")


def define(values: flags.FlagValues) -> None:
    common.define_model(values)
    common.define_data(values)
    flags.DEFINE_boolean("conservative", False, "Use the estimator that errs low.", values)
    flags.DEFINE_boolean("gap", True, "Compare day statistics with fresh dreams'.", values)
    flags.DEFINE_boolean("json", False, "Print JSON alone.", values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    from boltz.inference.likelihood import log_likelihood
    from boltz.kernels.random import key_of

    model = common.model_of(values)
    scored = common.scored(values, model)
    rows, name, split = scored.checked(model), scored.data.name, scored.data.scored_name
    key, method = key_of(values.seed), "conservative" if values.conservative else "auto"
    estimate = log_likelihood(
        model, rows, key, weights=scored.weights, method=method, effort=values.effort
    )
    if not values.json:
        print(f"Log-likelihood of {name} ({split}, {len(rows)} rows), in nats per row: {estimate}")
        print(f"Method: {estimate.detail}.", flush=True)
    result = {"log_likelihood": estimate.to_dict(), "data": name, "split": split, "rows": len(rows)}
    if values.gap:
        gap = _gap(model, rows, key, scored.weights, values.effort)
        result["gap"] = gap and dataclasses.asdict(gap)
        if gap and not values.json:
            print(f"Gap between day and dream statistics: {gap}")
    if values.json:
        print(json.dumps(result))


def _gap(model: Any, rows: Any, key: Any, weights: Any, effort: int | None) -> "Gap | None":
    """None if it cannot be measured, which must not cost the likelihood."""
    from boltz.inference import effort as efforts
    from boltz.inference.gap import day_dream_gap

    effort = max(1, efforts.resolve(effort, model.structure()) // _GAP_SHARE)
    try:
        gap = day_dream_gap(model, rows, key, weights=weights, effort=effort)
    except InputError as error:
        _log.warning("The gap between day and dream is left out. %s", error)
        return None
    return gap if math.isfinite(gap.value) else None
