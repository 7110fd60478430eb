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
    flags.DEFINE_string("samples", None, "Visible rows or whole states.", values, required=True)
    flags.DEFINE_boolean("independent", False, "Ignore what the rows' order shows.", values)
    flags.DEFINE_integer("num_reference", None, "Reference states to draw.", 100, None, values)
    flags.DEFINE_boolean("strict", False, "Exit 1 if they fail, and 3 if undecided.", values)
    flags.DEFINE_boolean("json", False, "Print JSON alone.", values)
    common.define_reading(values, _NOT_FOR_SAMPLES)


@command(
    "boltz audit --model=DIR|FILE --samples=FILE [--counts=COLUMN] [--json] [--strict]",
    _define_audit,
)
def audit(values: flags.FlagValues, _: list[str]) -> None:
    """Tests whether samples come from a model: their temperature, their moments and their modes.

    An audit that is completed exits 0, whatever its verdict, unless --strict is given."""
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
