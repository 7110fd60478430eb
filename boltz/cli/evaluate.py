"""Prints the log-likelihood of the data's test split, or of a single table as a whole."""

import json

from absl import flags

from boltz.cli import common
from boltz.inference.likelihood import log_likelihood
from boltz.kernels.random import key_of

USAGE = "boltz evaluate --model=DIR|FILE --data=NAME|FILE [--json]"


def define(values: flags.FlagValues) -> None:
    common.define_model(values)
    common.define_data(values)
    flags.DEFINE_boolean("json", False, "Print JSON alone.", values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    model = common.model_of(values)
    scored = common.scored(values, model)
    rows, name, split = scored.checked(model), scored.data.name, scored.data.scored_name
    estimate = log_likelihood(
        model, rows, key_of(values.seed), weights=scored.weights, effort=values.effort
    )
    if values.json:
        result = {"data": name, "split": split, "rows": len(rows)}
        print(json.dumps({"log_likelihood": estimate.to_dict(), **result}))
    else:
        print(f"Log-likelihood of {name} ({split}, {len(rows)} rows), in nats per row: {estimate}")
        print(f"Method: {estimate.detail}.")
