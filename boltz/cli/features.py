"""Writes the mean of each hidden unit, given each row."""

from absl import flags

from boltz.cli import common, learned, output

USAGE = "boltz features --model=DIR|FILE --data=NAME|FILE --output=F.csv|.npy|.xlsx"


def define(values: flags.FlagValues) -> None:
    common.define_writer(values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    from boltz.inference.completion import features_posterior
    from boltz.kernels.random import key_of

    path = output.path_of(values, "output")
    model = common.model_of(values)
    if model.num_hidden:
        learned.require(values.model, model, "features")
    scored = common.scored(values, model)
    means, errors, method = features_posterior(
        model, scored.checked(model), key_of(values.seed), effort=values.effort
    )
    output.measures(path, scored.table, means, [f"hidden_{i}" for i in range(means.shape[1])])
    print(f"Wrote the features of {scored} to {path}. {common.method_in_words(method, errors)}")
