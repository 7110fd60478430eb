"""Lists runs with the settings in which they differ, best validation likelihood first."""

import json
import logging
import math
import textwrap
from typing import TYPE_CHECKING, Any

from absl import flags

from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.text import aligned
from boltz.runs import lock

if TYPE_CHECKING:
    from boltz.runs.workdir import Workdir

USAGE = "boltz compare DIR... [--json]"
TAKES_ARGUMENTS = True

_log = logging.getLogger("boltz")


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_boolean("json", False, "Print JSON alone.", values)


def run(values: flags.FlagValues, paths: list[str]) -> None:
    from boltz.runs.workdir import Workdir

    if not paths:
        raise InputError(f"Name the work directories to compare.\nUsage: {USAGE}")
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
    if len({run["scored_on"] for run in runs}) > 1:
        print("The runs were scored on different rows, so compare them on a test split.")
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
