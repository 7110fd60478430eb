"""Writes each row's log-probability plus a constant. A low score marks an unusual row."""

from absl import flags

from boltz.cli import common, learned, output

USAGE = "boltz score --model=DIR|FILE --data=NAME|FILE --output=F.csv|.npy|.xlsx"


def define(values: flags.FlagValues) -> None:
    common.define_writer(values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    from boltz.inference.likelihood import score_estimate
    from boltz.kernels.random import key_of

    path = output.path_of(values, "output")
    model = common.model_of(values)
    learned.mention(values.model, model)
    scored = common.scored(values, model)
    rows = scored.checked(model)
    estimate = score_estimate(model, rows, key_of(values.seed), effort=values.effort)
    assert estimate.per_row is not None
    output.measures(path, scored.table, estimate.per_row, ["score"])
    print(f"Wrote {scored} to {path}. Their mean score is {estimate}.")
    print(f"Method: {estimate.detail}.")
