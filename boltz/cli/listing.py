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
    flags.DEFINE_string("data", None, "The source, if it is not the argument.", values)
    flags.DEFINE_boolean("json", False, "Print JSON alone.", values)
    common.define_reading(values)


@command("boltz inspect NAME|FILE [--json]", _define_inspect, takes_arguments=True, cached=False)
def inspect(values: flags.FlagValues, arguments: list[str]) -> None:
    """Shows what is understood of a file, a folder or a named set, before any model is trained."""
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
