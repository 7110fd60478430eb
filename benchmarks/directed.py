"""Trains each directed model with its defaults, and sets its test likelihood beside the published.

python benchmarks/directed.py runs/directed benchmarks/directed.json [DATA...]

The same command resumes. BOLTZ_DATA must hold the sets that cannot be downloaded.
"""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import boltz
from boltz.bench import machine
from boltz.cli.main import run

FAMILIES = ("fvsbn", "nade", "made", "neural_fvsbn")
# Larochelle and Murray (2011), Uria et al. (2016) and Germain et al. (2015), for the first three.
PUBLISHED = {
    "adult": (-13.17, -13.19, -13.12),
    "dna_made_split": (-83.64, -84.81, -83.63),
    "mushrooms": (-10.27, -9.81, -9.68),
    "nips": (-276.88, -273.08, -280.25),
    "ocr_letters": (-39.30, -27.22, -28.34),
    "binarized_mnist": (-97.45, -88.33, -86.64),
}


def measured(folder: Path, name: str, family: str) -> dict[str, object]:
    flags = [f"--config={family}", f"--data={name}", "--config.model.groups=none"]  # as published
    if status := run(["train", *flags, f"--workdir={folder}"]):
        sys.exit(status)
    rows = boltz.load_data(name).test
    estimate = boltz.log_likelihood(boltz.load(folder), rows, jax.random.key(0))
    spread = np.std(np.asarray(estimate.per_row), ddof=1)
    summary = json.loads((folder / "summary.json").read_text())
    return {
        "data": name,
        "config": family,
        "test": round(estimate.value, 3),
        "standard_error": round(float(spread / np.sqrt(len(rows))), 3),
        "published": dict(zip(FAMILIES, PUBLISHED[name], strict=False)).get(family),
        "valid": round(summary["valid_log_likelihood"]["value"], 3),
        **{key: summary[key] for key in ("step", "best_step")},
    }


def main(runs: str, output: str, *names: str) -> None:
    results = []
    for name in names or PUBLISHED:
        # A network for each of MNIST's pixels makes ten million weights.
        for family in FAMILIES[: 3 if name == "binarized_mnist" else None]:
            results.append(measured(Path(runs, f"{name}_{family}"), name, family))
            print(results[-1], flush=True)
            report = {"machine": machine.describe(), "seed": 0, "results": results}
            Path(output).write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
