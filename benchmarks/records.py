"""Reruns the records: trains each row within its budget, and scores its test split once.

python benchmarks/records.py runs/records benchmarks/records.json [ROW...]

With no ROW it runs them all. Each replaces its own entry in the output, and the same command
resumes. BOLTZ_DATA must hold the sets that cannot be downloaded. The minutes are of wall time.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import boltz
from boltz.bench import machine
from boltz.data import named
from boltz.inference import effort
from boltz.runs.workdir import Workdir

ROOT = Path(__file__).resolve().parent.parent
SEED = 0
# One of the experts that the search chose for the names.
GRU_ALONE = ("model.family=gru", "train.learning_rate=0.0267", "train.decoupled_decay=0.024")
NAMES_RBM: tuple[str, ...] = ("model.num_hidden=512", "train.steps=40000", "train.dream_sweeps=2")
NAMES_RBM += ("train.batch_size=128", "train.num_chains=128", "train.validations=1")
NAMES_RBM += ("train.learning_rate=0.03", "train.weight_decay=1e-4", "train.averaging=0.2")
SILHOUETTES = "caltech101_silhouettes_28_split1.mat"


class Row(NamedTuple):
    data: str
    config: str
    minutes: float
    best_rbm: float | None  # the published test log-likelihoods; docs/results.md has their sources
    best: float | None  # of any kind of model
    flags: tuple[str, ...] = ()


ROWS = {
    "adult": Row("adult", "auto", 5, -14.90, -13.12),
    "dna_made_split": Row("dna_made_split", "auto", 5, -90.12, -79.06),
    "mushrooms": Row("mushrooms", "auto", 5, -13.17, -9.40),
    "nips": Row("nips", "auto", 5, -270.70, -270.70),
    "ocr_letters": Row("ocr_letters", "auto", 5, -27.70, -26.43),
    "nltcs": Row("nltcs", "auto", 5, None, -5.99),
    "plants": Row("plants", "auto", 5, None, -12.26),
    "baudio": Row("baudio", "auto", 5, None, -38.67),
    "accidents": Row("accidents", "auto", 5, None, -26.32),
    "bbc": Row("bbc", "auto", 5, None, -240.19),
    "mnist_rbm": Row("binarized_mnist", "mnist_rbm", 4, -86.34, None),
    "mnist_local": Row("binarized_mnist", "mnist_local", 40, -84.6, None),
    "mnist_conv": Row("binarized_mnist", "mnist_conv", 100, -84.6, None),
    "mnist_experts": Row("binarized_mnist", "experts", 20, None, -79.03, ("model.num_experts=2",)),
    "mnist_experts_gpu": Row("binarized_mnist", "mnist_experts_gpu", 2.8, None, -79.03),
    "mnist_base": Row("binarized_mnist", "pixel_cnn", 20, None, -79.03),
    "silhouettes": Row(SILHOUETTES, "silhouettes", 8, -114.75, None),
    "silhouettes_auto": Row(SILHOUETTES, "auto", 8, None, -77.36),
    "names": Row("names.txt", "text", 12, None, None),
    "names_base": Row("names.txt", "text", 6, None, None, GRU_ALONE),
    "names_rbm": Row("names.txt", "rbm", 10, None, None, NAMES_RBM),
}


def source(row: Row, runs: Path) -> str:
    """A set's name, or a path. Of each ten lines, the ninth validates and the tenth tests."""
    if not Path(row.data).suffix:
        return row.data
    path = named.find(row.data) or sys.exit(f"BOLTZ_DATA must hold {row.data}.")
    if path.suffix != ".txt":
        return str(path)
    lines, folder = path.read_text("utf-8").splitlines(), runs / f"{path.stem}_splits"
    folder.mkdir(exist_ok=True)
    for split, places in {"train": range(8), "valid": [8], "test": [9]}.items():
        own = "".join(f"{x}\n" for i, x in enumerate(lines) if i % 10 in places)
        (folder / f"{split}.txt").write_text(own, "utf-8")
    return str(folder)


def scored(model: Any, rows: Any) -> boltz.Estimate:
    """At the default effort, and then at more while the two sides do not agree."""
    key, usual = jax.random.key(SEED), effort.resolve(None, model.structure())
    for more in (None, 4 * usual, 8 * usual):
        if (estimate := boltz.log_likelihood(model, rows, key, effort=more)).reliable:
            break
    return estimate


def conservative_end(estimate: boltz.Estimate) -> float | None:
    """The figure that is compared. An estimate that is not reliable has none."""
    if not estimate.reliable:
        return None
    return min(x for x in (estimate.lower, estimate.reverse) if x is not None)


def train(row: Row, folder: Path) -> float:
    """Returns the seconds that the whole command has taken, over all its starts."""
    flags = [
        f"--config={row.config}",
        f"--data={source(row, folder.parent)}",
        f"--workdir={folder}",
    ]
    flags += [f"--config.train.minutes={row.minutes}", f"--config.seed={SEED}"]
    flags += [f"--config.{x}" for x in row.flags] + ["--format=lines"] * row.data.endswith(".txt")
    clock, started = folder.with_name(f"{folder.name}.seconds"), time.monotonic()
    seconds = float(clock.read_text()) if clock.exists() else 0.0
    summary = folder / "summary.json"
    if not (
        clock.exists()
        and summary.exists()
        and json.loads(summary.read_text())["status"] == "finished"
    ):
        try:
            subprocess.run([sys.executable, ROOT / "train.py", *flags], check=True)
        finally:
            seconds += time.monotonic() - started
            clock.write_text(f"{seconds}\n")
    return seconds


def measured(row: Row, folder: Path) -> dict[str, Any]:
    seconds, model = train(row, folder), boltz.load(folder)
    rows = boltz.load_data(source(row, folder.parent), like=model).test
    estimate = scored(model, rows)
    search = folder / "search.json"
    return {
        **row._asdict(),
        "seed": SEED,
        "seconds": round(seconds),
        "conservative_end": conservative_end(estimate),
        "test": estimate.to_dict(),
        "standard_error": float(np.std(np.asarray(estimate.per_row), ddof=1) / len(rows) ** 0.5),
        "chosen": json.loads(search.read_text())["chosen"] if search.exists() else None,
        "steps": json.loads((folder / "summary.json").read_text())["step"],
        "fell_back_on_a_trial": any("trial_kept" in x for x in Workdir(folder).read_metrics()),
        "machine": machine.describe(),
    }


def main(runs: str, output: str, *names: str) -> None:
    for name in set(names) - ROWS.keys():
        sys.exit(f"There is no row {name!r}. The rows are: {', '.join(ROWS)}.")
    Path(runs).mkdir(parents=True, exist_ok=True)
    for name in names or ROWS:
        result, path = measured(ROWS[name], Path(runs, name)), Path(output)
        print(name, result["conservative_end"], result["test"], flush=True)
        results = {**(json.loads(path.read_text()) if path.exists() else {}), name: result}
        path.write_text(json.dumps({x: results[x] for x in ROWS if x in results}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
