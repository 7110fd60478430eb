"""Runs a study's trials, which are kept on disk, and writes its numbers, verdict and figure."""

import hashlib
import importlib
import inspect
import json
import logging
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np

import boltz
from boltz.bench import machine
from boltz.cli.output import write_bytes
from boltz.core.files import for_json, replacing
from boltz.studies import CLAIMS
from boltz.studies.verdicts import LEVEL, Verdict

VERSION = 2  # of the JSON

_log = logging.getLogger("boltz")


def conduct(name: str, folder: Path, *, quick: bool, num_seeds: int) -> tuple[str, list[Path]]:
    """Returns the verdict as text, and the files written.

    Their names begin with the study's, so all the studies, quick and full, can share a folder.
    """
    study, stem = importlib.import_module(f"boltz.studies.{name}"), name + "_quick" * quick
    design, data = study.QUICK if quick else study.FULL, study.load(quick)
    identity = [
        boltz.__version__,
        repr(design),
        *_sources(study),
        *(_sha(x.tobytes()) for x in jax.tree.leaves(data)),
    ]
    kept = folder / "trials" / stem / _sha(json.dumps(identity).encode())[:16]
    kept.mkdir(parents=True, exist_ok=True)  # before any work, in case it cannot be made
    seeds, trials = [study.FIRST_SEED + i for i in range(num_seeds)], list[dict[str, Any]]()
    for seed in seeds:
        if (trial := _read(path := kept / f"{seed}.json")) is None:
            _log.info("Seed %d of %d.", 1 + len(trials), num_seeds)
            started = time.monotonic()
            numbers = for_json(study.trial(design, data, seed), digits=8)
            trial = {"numbers": numbers, "seconds": time.monotonic() - started}
            checksum = _sha(json.dumps(trial).encode())
            write_bytes(path, json.dumps(trial | {"sha256": checksum}).encode())
        trials.append(trial)

    numbers = [x["numbers"] for x in trials]
    verdict = study.judge(arrays := stacked(numbers))
    report = {"version": VERSION, "study": name, "claim": CLAIMS[name], "quick": quick}
    report |= {"seeds": seeds, "design": repr(design), "verdict": verdict._asdict()}
    report |= {"seconds": round(sum(x["seconds"] for x in trials)), "machine": machine.describe()}
    paths = [folder / f"{stem}{x}" for x in (".json", ".md", "_figure.png", "_figure.pdf")]
    text = _text(name, verdict, num_seeds, quick)
    write_bytes(paths[0], (json.dumps(report | {"numbers": numbers}) + "\n").encode())
    write_bytes(paths[1], text.encode())
    figure = study.draw(arrays)
    for path in paths[2:]:
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:])
    return text, paths


def _sources(study: ModuleType) -> list[str]:
    """Of the study, and of the studies' modules that it uses: an edit may change its numbers."""
    used = {study, *map(inspect.getmodule, vars(study).values())}
    return sorted(inspect.getsource(x) for x in used if x and x.__package__ == study.__package__)


def stacked(numbers: list[Any]) -> Any:
    """Those of each seed, as arrays whose first axis is the seed."""
    if isinstance(numbers[0], dict):
        return {name: stacked([x[name] for x in numbers]) for name in numbers[0]}
    array = np.array(numbers)
    return array.astype(float) if array.dtype == object else array


def _read(path: Path) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    try:
        trial = json.loads(path.read_bytes())
        return trial if trial.pop("sha256") == _sha(json.dumps(trial).encode()) else None
    except (FileNotFoundError, AttributeError, KeyError, TypeError, ValueError):
        return None


def _sha(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _text(name: str, verdict: Verdict, num_seeds: int, quick: bool) -> str:
    lines = [f"*{CLAIMS[name]}*", "", f"**{verdict.outcome.capitalize()}.** {verdict.sentence}", ""]
    lines += ["Exploratory:", "", *(f"- {x}" for x in verdict.exploratory), ""]
    caveat = " This is a quick run, too small to judge the claim by." * quick
    return "\n".join(
        [*lines, f"Brackets hold {LEVEL:.0%} intervals over {num_seeds} seeds.{caveat}\n"]
    )
