"""The files of a run."""

import dataclasses
import json
import math
import os
import shutil
from pathlib import Path
from typing import Any

from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.files import PARTIAL, expanded, replacing
from boltz.learning.cross_validation import Choice
from boltz.learning.loop import Training
from boltz.learning.standing import Ledger, Standing
from boltz.learning.state import Decay
from boltz.learning.trajectory import Trajectory
from boltz.runs import checkpoints, model_file
from boltz.runs.identity import Identity


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = expanded(path)
        self.config, self.summary = self.path / "config.json", self.path / "summary.json"
        self.metrics, self.checkpoints = self.path / "metrics.jsonl", self.path / "checkpoints"
        self.model, self.picture = self.path / model_file.NAME, self.path / "samples.png"
        self.report, self.board = self.path / "report.html", self.path / "tensorboard"
        self.search, self.found = self.path / "search.json", self.path / "search.safetensors"

    def identity(self) -> Identity | None:
        """The run that lies here, or None if a new one would overwrite nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, but a work directory must be a folder.")
        if self.config.exists():
            return Identity.from_json(_read_json(self.config), self.config)
        results = (self.model, self.picture, self.report)
        for path in (self.summary, self.metrics, self.checkpoints, *results):
            if path.exists():
                raise InputError(
                    f"{self.path} has no config.json, so it is not a run that can be resumed, but "
                    f"training would overwrite its {path.name}. Use another work directory."
                )
        return None

    def begin(self, identity: Identity) -> None:
        """Clears away what a killed job left half written, and stores the settings."""
        for path in [*self.path.glob(f".*{PARTIAL}"), *self.checkpoints.glob(f".*{PARTIAL}")]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        if identity != self.identity():
            _write_json(self.config, identity.to_json())

    def resume(self, training: Training) -> None:
        found = checkpoints.restore(self.checkpoints, _arrays(training))
        summary = self.read_summary()
        if found is None and summary.get("step") and summary.get("status") != "diverged":
            raise InputError(
                f"{self.path} has lost its checkpoints, and starting again would overwrite its "
                "model. Restore them from a copy, or use a new work directory."
            )
        if found is not None:
            arrays, loose, ledger = found
            ledger["history"] = tuple(ledger["history"])
            ledger["best"] = ledger["best"] and Estimate(**ledger["best"])
            ledger["ended"] = ledger["ended"] and tuple(ledger["ended"])
            if choice := ledger.get("choice"):
                ledger["choice"] = Choice(Decay(*choice[0]), *choice[1:])
            trajectory = Trajectory.from_arrays(loose, training.rule.first_rung())
            training.restore(
                Standing(arrays["state"], arrays["best"], trajectory, Ledger(**ledger))
            )

    def checkpoint(self, training: Training) -> None:
        ledger = dataclasses.replace(training.ledger, seconds=training.seconds)
        stored = {**vars(ledger), "best": ledger.best and ledger.best.to_dict()}
        loose = training.trajectory.to_arrays()
        checkpoints.save(self.checkpoints, training.step, _arrays(training), loose, stored)

    def write_metrics(self, training: Training) -> None:
        # Written whole each time, so a restart leaves no line from after its checkpoint.
        lines = (json.dumps(_finite(record)) + "\n" for record in training.history)
        with replacing(self.metrics) as file:
            file.write("".join(lines).encode())

    def write_summary(self, training: Training, status: str) -> None:
        ledger, settings = training.ledger, training.settings
        summary = {
            "status": status,
            "step": training.step,
            "seconds": round(training.seconds, 1),
            "budget": {"steps": settings.steps, "minutes": settings.minutes},
            "best_step": ledger.best_step,
            "valid_log_likelihood": training.score and training.score.to_dict(),
            "scored_on": training.scored_on,
        }
        if ledger.choice is not None:
            summary["chosen"] = ledger.choice.penalty()
        _write_json(self.summary, summary)

    def read_summary(self) -> dict[str, Any]:
        """Empty if it is missing or damaged: the checkpoints hold all that it says."""
        return _read_json(self.summary)

    def read_metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.metrics.read_bytes().splitlines()]


def _arrays(training: Training) -> dict[str, Any]:
    return {"state": training.state, "best": training.best}


def _finite(record: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity."""
    return {
        k: None if isinstance(x, float) and not math.isfinite(x) else x for k, x in record.items()
    }


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write((json.dumps(content, indent=2) + "\n").encode())
