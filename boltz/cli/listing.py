"""The commands that only describe: `inspect` for data, and `compare` for runs."""

import json
import logging
import logging.handlers
import math
import sys
import textwrap
from typing import TYPE_CHECKING, Any

from absl import flags

from boltz.cli import command, common
from boltz.core.errors import InputError, aligned
from boltz.core.estimate import Estimate
from boltz.data.description import describe
from boltz.data.load import load_data
from boltz.runs import lock

if TYPE_CHECKING:
    from boltz.runs.workdir import Workdir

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


def _define_compare(values: flags.FlagValues) -> None:
    flags.DEFINE_boolean("json", False, "Print JSON alone.", values)


@command("boltz compare DIR... [--json]", _define_compare, takes_arguments=True, cached=False)
def compare(values: flags.FlagValues, paths: list[str]) -> None:
    """Lists runs with the settings in which they differ, best validation likelihood first."""
    from boltz.runs.workdir import Workdir

    if not paths:
        raise InputError(f"Name the work directories to compare.\nUsage: {compare.usage}")
    folders = [Workdir(path) for path in paths]
    # A pattern such as runs/* also matches logs and the like.
    strays = [f for f in folders if f.path.exists() and not f.config.is_file()]
    for stray in strays if len(strays) < len(folders) else ():
        _log.warning("Leaving out %s, which holds no run.", stray.path)
        folders.remove(stray)
    runs = sorted(map(_describe, folders), key=_rank)
    keys = dict.fromkeys(key for run in runs for key in run["settings"])
    differing = [key for key in keys if len({repr(run["settings"].get(key)) for run in runs}) > 1]
    for run in runs:
        run["settings"] = {key: run["settings"].get(key) for key in differing}
    if values.json:
        print(json.dumps({"runs": runs}))
        return
    header = ["run", *differing, "status", "step", "seconds", "validation log-likelihood"]
    print(aligned([header, *map(_row, runs)]))
    if len({run["scored_on"] for run in runs if run["valid_log_likelihood"]}) > 1:
        print("The runs were scored on different rows, so compare them on a test split.")
    if any(run["status"] == "finished" and not run["valid_log_likelihood"] for run in runs):
        print("A run that was not validated has no score. boltz evaluate measures one.")
    if "data.sha256" in differing:
        print("The runs' data differ, so their likelihoods cannot be compared.")


def _describe(folder: "Workdir") -> dict[str, Any]:
    identity = folder.identity() if folder.config.is_file() else None
    if identity is None:
        raise InputError(f"{folder.path} has no config.json. Give work directories of boltz train.")
    summary = folder.read_summary()
    status = summary.get("status", "running")
    if lock.is_running(folder.path):
        status = "running"
    elif status == "running":
        status = "interrupted"  # it died before it could say so
    return {
        "workdir": str(folder.path),
        "settings": identity.values,
        "status": status,
        **{key: summary.get(key) for key in ("step", "seconds", "valid_log_likelihood")},
        "scored_on": summary.get("scored_on", "valid"),
    }


def _rank(run: dict[str, Any]) -> tuple[bool, bool, float]:
    estimate = run["valid_log_likelihood"]
    if not estimate:
        return True, True, math.inf
    return run["scored_on"] == "train", estimate["collapsed"], -estimate["value"]


def _row(run: dict[str, Any]) -> list[object]:
    from boltz.runs.origin import SCORES

    settings = (_short(key, value) for key, value in run["settings"].items())
    estimate = run["valid_log_likelihood"] and Estimate(**run["valid_log_likelihood"])
    if estimate and run["scored_on"] != "valid":
        estimate = f"{estimate}, {SCORES[run['scored_on']]}"
    return [run["workdir"], *settings, run["status"], run["step"], run["seconds"], estimate]


def _short(key: str, value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        return textwrap.shorten(str(value), 40, placeholder=" ...]")
    digests = ("data.sha256", "model.start", "model.handed_back", "model.graph", "model.order")
    return value[:8] if value and key in digests else value
