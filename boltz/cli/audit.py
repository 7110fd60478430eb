"""`boltz audit`, and how it reads samples that come from elsewhere."""

import contextlib
import dataclasses
import json
import logging
import sys
from typing import Any

from absl import flags

from boltz.cli import command, common
from boltz.core.errors import InputError
from boltz.data import weights
from boltz.data.load import load_with, schema_of
from boltz.data.options import Options, listed
from boltz.data.schema import Schema
from boltz.data.table import Table

_NOT_FOR_SAMPLES = ("label", "split", "reweight")
_STATUS = {"failed": 1, "undecided": 3}

_log = logging.getLogger("boltz")


def _define_audit(values: flags.FlagValues) -> None:
    common.define_model(values)
    samples = (
        "The file to audit: visible rows or whole states, which are told apart by their width. Its "
        "columns are matched to the model's names or labels, or else by position."
    )
    flags.DEFINE_string("samples", None, samples, values, required=True)
    independent = (
        "Take the rows as independent. Otherwise their order gives an autocorrelation time, which "
        "widens the errors; so keep chains in order, end to end or taking turns."
    )
    flags.DEFINE_boolean("independent", False, independent, values)
    reference = (
        "How many reference states to draw. Default: four for each sample, and at least 8,192; "
        "from chains at most 32,768, and as few as 1,024 if the effort is short."
    )
    flags.DEFINE_integer("num_reference", None, reference, 100, None, values)
    strict = "Exit 1 if the samples fail, and 3 if it is undecided. Otherwise any verdict exits 0."
    flags.DEFINE_boolean("strict", False, strict, values)
    common.define_json(values)
    common.define_reading(values, _NOT_FOR_SAMPLES)


@command(
    "boltz audit --model=DIR|FILE --samples=FILE [--counts=COLUMN] [--json] [--strict]",
    _define_audit,
)
def audit(values: flags.FlagValues, _: list[str]) -> None:
    """Tests whether samples come from a model: their temperature, their moments and their modes.

    They are compared with reference states that boltz draws, on which the effort is spent. Each of
    the three tests has a chance of about 0.001 of a false alarm. The verdict is failed if any
    objects, and undecided if the reference is not shown to be at equilibrium. Passed means that no
    fault was seen in so many samples.

    --counts names a column that says how often each row was drawn. One called num_occurrences is
    used unasked, and energy and chain_break_fraction are then dropped. It refuses --weights, an
    unknown entry, a value that its unit cannot take, fewer than 20 samples, a directed model, and a
    model with inputs.

    Keys of --json:
      verdict, passed, reasons  passed, failed or undecided; whether it is the first; and why, in
                                words.
      effective_temperature     Its value, lower and upper (99.9%; null if it is undefined),
                                reliable and detail; the mean goodness, the reference_goodness, and
                                their difference as an error in standard errors.
      moments, moments_at_temperature
                                num_means and num_pairs; the rms and the largest error; the limit,
                                and num_beyond it; and the five worst, each with its name, its
                                columns from 0, its value in the samples and the reference, and its
                                error.
      modes, missed_modes       For each: its status, reference_share, samples_share and p_value,
                                and the best state found in it, with its goodness and its pattern as
                                text.
      samples, reference        count, effective_size, method, reliable and detail.
    """
    from boltz.evaluation.audit import audit_table
    from boltz.evaluation.audit_intake import auditable, check_unweighted
    from boltz.kernels.random import key_of

    check_unweighted(values.weights)
    model = auditable(common.model_of(values))
    table = _samples(model, values.samples, common.reading(values, _NOT_FOR_SAMPLES))
    result = audit_table(
        model,
        table.source,
        table.values,
        table.place,
        key_of(values.seed),
        weights.of_table(table) if table.having("counts") else None,
        independent=values.independent,
        num_reference=values.num_reference,
        effort=values.effort,
    )
    print(json.dumps(result.to_dict()) if values.json else result, flush=True)
    if values.strict and not result.passed:
        sys.exit(_STATUS[result.verdict])


def _samples(model: Any, source: str, given: dict[str, Any]) -> Table:
    """A bare reading shows the source's layout, and a second codes it as the model's data was."""
    from boltz.evaluation import audit_intake as intake

    bare = _bare(source, given)
    if "header" not in given and _may_be_numbered(model, bare):
        headed = _bare(source, {**given, "header": True})
        header = (headed and headed.header) or ()
        if {*map(str, intake.titles_of(model)[: model.num_visible])} <= {*header}:
            bare, given = headed, {**given, "header": True}
    # A threshold from training would turn samples of the wrong unit type into bits.
    schema = schema_of(model) or Schema(model.num_visible)
    schema = dataclasses.replace(
        schema, threshold=None, picked=None, label=None, missing=(), missing_in={}, weighing=()
    )
    # A bad cell in a column that the model lacks stops only the bare reading. Counts still count.
    seen = bare or _bare(source, given, schema)
    if seen is not None and (extra := intake.bookkeeping(seen.header or ())):
        if "counts" not in given:
            _log.info('%s: the column "%s" is taken as the counts.', seen.source, extra[0])
        given = {"counts": extra[0], **given, "drop": [*listed(given.get("drop", [])), *extra[1:]]}
        bare = _bare(source, given)
    if bare is not None:
        titles, width = bare.schema.names or (), bare.schema.width
        if found := intake.placed(bare.source, model, titles):
            titles = tuple(titles[position] for position in found)
            schema = dataclasses.replace(schema, width=len(titles), names=titles, units=None)
        elif not (titles and schema.names):
            intake.check_width(bare.source, width, model.columns)
            schema = dataclasses.replace(schema, width=width, names=None, units=None)
    return _read(source, given, schema)


def _may_be_numbered(model: Any, bare: Table | None) -> bool:
    """Whether a header of the units' numbers, in some order, may have been taken for a sample."""
    if bare is None:
        return True
    two_valued = model.columns.space.two_valued.all()
    return bool(two_valued and not bare.header and (bare.values[0] > 1).any())


def _bare(source: str, given: dict[str, Any], like: Schema | None = None) -> Table | None:
    """None if it cannot be read so. Its messages are left to the last reading."""
    with common.errors_only(), contextlib.suppress(InputError):
        return _read(source, given, like)
    return None


def _read(source: str, given: dict[str, Any], like: Schema | None) -> Table:
    options = Options.of({**given, "split": "none"}, like=like, judged=False)
    return common.scored_table(load_with(source, options))
