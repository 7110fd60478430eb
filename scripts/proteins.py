"""Measures configs/potts.py on a protein family, and prints JSON.

python scripts/proteins.py family ALIGNMENT DISTANCES [--minutes=10] [--workdir=DIR]
python scripts/proteins.py planted [--sites=300] [--sequences=20000] [--minutes=10]

Each row of DISTANCES has two sites, from 1, and in its fourth column their distance in Å. With
--model=FILE, such as `boltz convert` makes, that model is judged and none is trained.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from large_data import command

import boltz

LETTERS = "-ACDEFGHIKLMNPQRSTVWY"
NEAR, SEPARATION, DREAMS = 8.0, 5, 30_000


def ranked_pairs(model: Path, folder: Path) -> tuple[dict[str, float], np.ndarray]:
    """What `boltz contacts` costs, and its pairs that lie apart in the sequence, from 0."""
    cost = command("contacts", model=model, output=folder / "contacts.csv")
    pairs = np.loadtxt(folder / "contacts.csv", int, delimiter=",", skiprows=1, usecols=(0, 1)) - 1
    return cost, pairs[np.ptp(pairs, axis=1) >= SEPARATION]


def correlations(rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """f(a, b) − f(a) f(b), for every two letters at different sites."""
    hot = np.eye(len(LETTERS), dtype=np.float32)[rows.astype(int)].reshape(len(rows), -1)
    site = np.arange(hot.shape[1]) // len(LETTERS)
    return np.cov(hot.T, aweights=weights, bias=True)[site[:, None] < site]


def trained(data: Path, workdir: Path, minutes: float) -> dict[str, Any]:
    flags = {"config": "potts", "config.train.minutes": minutes}
    cost = command("train", data=data, workdir=workdir, **flags)
    summary = json.loads((workdir / "summary.json").read_text())
    return cost | {key: summary[key] for key in ("step", "best_step", "valid_log_likelihood")}


def family(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    model, found = options.model or options.workdir or folder / "run", {}
    if options.model is None:
        found["train"] = trained(options.alignment, model, options.minutes)
    data = boltz.load_data(options.alignment, reweight=0.8, split="none")
    table, sites = np.loadtxt(options.distances), data.schema.width
    near = {tuple(sorted(row)) for row in table[table[:, 3] < NEAR, :2].astype(int) - 1}
    top = ranked_pairs(model, folder)[1][:sites]
    found["contacts"] = {"top": sites, "near": sum(tuple(pair) in near for pair in top)}
    found["sample"] = command("sample", model=model, num_samples=DREAMS, output=folder / "s.npy")
    day = correlations(data.train[:], data.weights["train"])
    dream = correlations(np.load(folder / "s.npy"))
    return found | {"r": np.corrcoef(day, dream)[0, 1], "slope": np.polyfit(day, dream, 1)[0]}


def plant(path: Path, sites: int, count: int) -> set[tuple[int, int]]:
    """Writes exact samples of a Potts model on a random tree, and returns its edges."""
    random, states = np.random.default_rng(0), len(LETTERS)
    codes, edges = np.zeros((count, sites), int), set()
    for site in range(sites):
        parent = int(random.integers(site)) if site else 0
        fields = 1.5 * random.normal(size=states) + random.normal(size=(states, states))
        codes[:, site] = (fields[codes[:, parent]] + random.gumbel(size=(count, states))).argmax(1)
        edges |= {(parent, site)} if site else set()
    letters = np.array(list(LETTERS))[codes]
    path.write_text("".join(f">s{i}\n{''.join(row)}\n" for i, row in enumerate(letters)))
    return edges


def planted(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    data, run = folder / "family.fasta", options.workdir or folder / "run"
    edges = {
        (i, j) for i, j in plant(data, options.sites, options.sequences) if j - i >= SEPARATION
    }
    found = {"train": trained(data, run, options.minutes)}
    found["train"]["ladder_mb"] = (run / "model.ladder.safetensors").stat().st_size / 1e6
    cost, pairs = ranked_pairs(run, folder)
    right = sum(tuple(pair) in edges for pair in pairs[: len(edges)])
    return found | {"contacts": cost | {"top": len(edges), "planted": right}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    real, made = commands.add_parser("family"), commands.add_parser("planted")
    for name in ("alignment", "distances", "--model"):
        real.add_argument(name, type=Path)
    made.add_argument("--sites", type=int, default=300)
    made.add_argument("--sequences", type=int, default=20_000)
    for each, measure in ((real, family), (made, planted)):
        each.add_argument("--minutes", type=float, default=10)
        each.add_argument("--workdir", type=Path)
        each.set_defaults(measure=measure)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(options.measure(options, Path(folder)), indent=2))


if __name__ == "__main__":
    main()
