"""`boltz inspect`, which describes data."""

import json
import logging
import logging.handlers
import sys

from absl import flags

from boltz.cli import command, common
from boltz.core.errors import InputError
from boltz.data.description import describe
from boltz.data.load import load_data

_log = logging.getLogger("boltz")


def _define_inspect(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "data", None, "The named set, file or folder, if it is not the argument.", values
    )
    common.define_json(values)
    common.define_reading(values)


@command(
    "boltz inspect NAME|FILE [--json]",
    _define_inspect,
    takes_arguments=True,
    cached=False,
    explains_reading=True,
)
def inspect(values: flags.FlagValues, arguments: list[str]) -> None:
    """Shows what is understood of a file, a folder or a named set, before any model is trained.

    It prints the rows and their splits, the columns with the units that suit them, and the unknown
    entries. Every command that reads data takes the reading flags below. A model keeps what was
    said of its columns, so for a later file repeat only the flags that say where the table is and
    how it is spelled, such as --variable and --delimiter.

    Rows count by --weights or --counts in train, evaluate and compare, and by --counts in audit.
    The other commands only leave that column out.

    Keys of --json:
      source, notes             What was read, and what was logged about it.
      rows, columns, missing    Counts over all the splits, without metadata columns or blank rows.
      units                     The one type that suits every column, or mixed.
      column_names, column_units, column_words, column_bounds, column_missing, column_means
                                A list each. The mean of a column of words is that of its codes.
      groups                    The columns of each one-hot group.
      label, alphabet, shape    The label's column, the letters, and the size of an image; or null.
      set_aside                 The name and the role of each column that is not modelled.
      splits, split             The rows in train, valid and test, and how they were held out.
      reweight, effective_rows  The identity at which sequences were reweighted, and how many rows
                                each split then counts as; or null.
    """
    sources = arguments + [values.data] * (values.data is not None)
    if len(sources) != 1:
        raise InputError(
            f"Give one file, folder or named set, not {len(sources)}.\nUsage: {inspect.usage}"
        )
    _log.addHandler(kept := logging.handlers.BufferingHandler(sys.maxsize))
    try:
        data = load_data(sources[0], **common.reading(values))
    finally:
        _log.removeHandler(kept)
    notes = [record.getMessage() for record in kept.buffer]
    print(json.dumps({**describe(data), "notes": notes}) if values.json else data)
