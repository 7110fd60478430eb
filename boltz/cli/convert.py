"""Writes a Potts model as adabmDCA's parameter file, or such a file as a model."""

from absl import flags

from boltz.cli import alignments, learned, output
from boltz.core.errors import InputError
from boltz.core.files import expanded

USAGE = "boltz convert --model=DIR|FILE|params.dat --output=params.dat|FILE.safetensors"
TAKES_ARGUMENTS = True


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "A work directory, or a model or parameter file.", values)
    flags.DEFINE_string("output", None, "A .dat, .txt or .safetensors file.", values)
    alignments.define_alphabet(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    from boltz.interop import _potts, adabmdca
    from boltz.runs import model_file

    paths = [x for x in (values.model, *arguments, values.output) if x is not None]
    if len(paths) != 2:
        raise InputError(f"Give one model and one output.\nUsage: {USAGE}")
    values["model"].value, values["output"].value = paths
    source = expanded(values.model)
    if alignments.is_parameter_file(source):
        path = output.path_of(values, "output", (".safetensors",))
        model_file.save(model := adabmdca.read(source, alphabet=values.alphabet), path)
    else:
        model = model_file.load(source)
        path = output.path_of(values, "output", (".dat", ".txt"))
        if _potts.is_potts(model):  # any other is refused as such
            learned.require(values.model, model, "parameter file")
        adabmdca.write(model, path, alphabet=values.alphabet)
    print(f"Wrote {model.num_visible} sites of {model.columns.widths[0]} states to {path}")
