"""The files of a run, on a disk or in a bucket. Each is replaced whole or not at all.

config.json          Every setting, and the data's checksum; see `identity`.
provenance.json      Commits and versions; see `provenance`.
sources.json         The files that the run read; see `sources`.
metrics.jsonl        A record on each line, with the keys that `Run` lists.
summary.json         The `status`, `step`, `seconds`, `seconds_in_steps` and `budget`; the
                     `best_step` with its `valid_log_likelihood`, which was `scored_on` "valid",
                     "folds" or "train"; and where they apply, the penalty that was `chosen` and
                     whether the fit has `converged`.
model.safetensors    The model that is kept, with its ladder and replicas; see `model_file`.
search.json          The trials of the family auto; see `search.journal`.
search.safetensors   The model of the trial that is kept, or that the run has to beat.
samples.png          Training rows beside fresh dreams.
report.html          See `report.page`.
tensorboard/         See `board`.
checkpoints/         The newest three; see `checkpoints`.
.lease               While a job runs; see `lock`.
"""

import json
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.files import PARTIAL, AnyPath, Name, for_json, located, remove, replacing
from boltz.learning.settings import Settings
from boltz.learning.state import Decay
from boltz.learning.training import Best, Choice, Record, ReplicaSet, Training, Trajectory
from boltz.runs import checkpoints, model_file
from boltz.runs.identity import Identity


class Workdir:
    def __init__(self, path: Name) -> None:
        self.path = located(path)
        self.config, self.summary = self.path / "config.json", self.path / "summary.json"
        self.metrics, self.checkpoints = self.path / "metrics.jsonl", self.path / "checkpoints"
        self.model, self.picture = self.path / model_file.NAME, self.path / "samples.png"
        self.report, self.board = self.path / "report.html", self.path / "tensorboard"
        self.search, self.found = self.path / "search.json", self.path / "search.safetensors"
        self.provenance = self.path / "provenance.json"

    def home(self) -> Path:
        """From where the run's data is sought, once it is not where it was."""
        return self.path.resolve() if isinstance(self.path, Path) else Path.cwd()

    def identity(self) -> Identity | None:
        """The run that lies here, or None if a new one would overwrite nothing."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, but a work directory must be a folder.")
        if self.config.exists():
            return Identity.from_json(_read_json(self.config), self.config)
        results = (self.model, self.picture, self.report, self.provenance)
        for path in (self.summary, self.metrics, self.checkpoints, *results):
            if path.exists():
                raise InputError(
                    f"{self.path} has no config.json, so it is not a run that can be resumed, but "
                    f"training would overwrite its {path.name}. Use another work directory."
                )
        return None

    def begin(self, identity: Identity) -> None:
        """Clears away what a killed job left half written, and stores the settings."""
        for path in self.path.glob(f".*{PARTIAL}"):
            remove(path)
        checkpoints.tidy(self.checkpoints)
        if identity != self.identity():
            _write_json(self.config, identity.to_json())

    def checkpoint(
        self, training: Training, settings: Settings, seconds: float, in_steps: float
    ) -> None:
        best = training.best
        ledger = {
            **{name: getattr(training, name) for name in ("history", "validated", "choice")},
            "best_step": best.step,
            "best": best.estimate and best.estimate.to_dict(),
            "seconds": seconds,
            "seconds_in_steps": in_steps,
            "validations": settings.validations,
            "ended": [settings.steps, settings.minutes] if training.finished else None,
        }
        loose = training.trajectory.to_arrays()
        checkpoints.save(self.checkpoints, training.step, _arrays(training), loose, ledger)

    def restore(self, first: Training, settings: Settings) -> tuple[Training, float, float] | None:
        """The run that began as `first`, its seconds, and those in steps; or None."""
        if (found := checkpoints.restore(self.checkpoints, _arrays(first))) is None:
            if (summary := self.read_summary()).get("step") and summary.get("status") != "diverged":
                raise InputError(
                    f"{self.path} has lost its checkpoints, and starting again would overwrite its "
                    "model. Restore them from a copy, or use a new work directory."
                )
            return None
        arrays, loose, ledger = found
        replicas, choice, best = first.replicas, ledger["choice"], ledger["best"]
        if replicas is not None:
            stored = arrays["replicas"]
            states = (
                state.replace(**jax.tree.map(operator.itemgetter(i), stored["states"]))
                for i, state in enumerate(replicas.states)
            )
            kept, halfway = jax.device_get((stored["kept"], stored["halfway"]))
            steps = int(stored["kept_step"]), int(stored["halfway_step"])
            replicas = ReplicaSet(tuple(states), kept, steps[0], halfway, steps[1])
        training = first.replace(
            state=first.state.replace(**arrays["state"]),
            best=Best(
                jax.device_get(arrays["best"]), ledger["best_step"], best and Estimate(**best)
            ),
            history=tuple(ledger["history"]),
            trajectory=Trajectory.from_arrays(loose, first.state.model.structure().arrays),
            replicas=replicas,
            choice=choice and Choice(Decay(*choice[0]), *choice[1:]),
            validated=ledger["validated"]
            if ledger["validations"] == settings.validations
            else 2**31,
            finished=ledger["ended"] == [settings.steps, settings.minutes],
        )
        return training, ledger["seconds"], ledger["seconds_in_steps"]

    def write_metrics(self, history: Sequence[Record]) -> None:
        # Written whole each time, so a restart leaves no line from after its checkpoint.
        lines = (json.dumps(record) + "\n" for record in for_json([*history]))
        with replacing(self.metrics) as file:
            file.write("".join(lines).encode())

    def add_job(self, step: int, job: dict[str, Any]) -> None:
        """Notes what trains the run from `step` on, unless that is what trained it last."""
        jobs = self.read_jobs()
        if not jobs or jobs[-1] | {"step": step} != job | {"step": step}:
            _write_json(self.provenance, {"version": 1, "jobs": [*jobs, {"step": step, **job}]})

    def read_jobs(self) -> list[dict[str, Any]]:
        jobs = _read_json(self.provenance).get("jobs")
        return [x for x in jobs if isinstance(x, dict)] if isinstance(jobs, list) else []

    def write_summary(self, summary: dict[str, Any]) -> None:
        _write_json(self.summary, summary)

    def read_summary(self) -> dict[str, Any]:
        """Empty if it is missing or damaged: the checkpoints hold all that it says."""
        return _read_json(self.summary)

    def read_metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.metrics.read_bytes().splitlines()]


def _arrays(training: Training) -> dict[str, Any]:
    arrays = {"state": training.state.learned(), "best": training.best.parameters}
    if (replicas := training.replicas) is None:
        return arrays
    states = jax.tree.map(lambda *x: jnp.stack(x), *(x.learned() for x in replicas.states))
    steps = {name: np.int32(getattr(replicas, name)) for name in ("kept_step", "halfway_step")}
    return arrays | {"replicas": replicas._asdict() | steps | {"states": states}}


def _read_json(path: AnyPath) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def _write_json(path: AnyPath, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write((json.dumps(content, indent=2) + "\n").encode())
