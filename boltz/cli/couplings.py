"""Writes a model's biases and couplings for 0/1 and for ±1 units, or a Potts model's by letter."""

from absl import flags

from boltz.cli import common, learned, output

USAGE = "boltz couplings --model=DIR|FILE --output=F.csv|.tsv|.xlsx [--level=0.9]"


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", None, "A work directory or a model file.", values, required=True)
    flags.DEFINE_string("output", None, "The file to write.", values, required=True)
    flags.DEFINE_float("level", 0.9, "Of the intervals, if there are replicas.", flag_values=values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    from boltz.interop import couplings
    from boltz.runs import model_file

    path = output.path_of(values, "output", (".csv", ".tsv", ".xlsx"))
    model = model_file.load(values.model)
    common.check_level(values, model)
    header, count, blocks = couplings.table(model, level=values.level)
    learned.require(values.model, model, "couplings")
    output.write_cells(path, count, (header, blocks))
    form = "in the zero-sum gauge, with sites counted from 1"
    if "spin" in header:
        form = "for 0/1 units (binary) and for -1/+1 units (spin), counted from 0"
    print(f"Wrote {count:,} terms to {path}, {form}. p(x) is proportional to exp(their sum).")
    if "active" in header:
        print(
            f"Gauge: the potential is zero for {'0, 1 and 2' if model.pairs else '0 and 1'} active."
        )
    if model.replicas is not None:
        print(f"Intervals: {100 * values.level:g}%, from {len(model.replicas)} bootstrap replicas.")
