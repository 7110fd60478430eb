"""How many of a planted model's couplings lie in their 90% intervals. Prints a line of JSON a case.

python benchmarks/bootstrap_coverage.py [CASE ...] [--trials=3] [--steps=N] [--bootstrap=20]

Each trial plants a new model and draws its rows by enumeration, with none of boltz's samplers.
"""

import argparse
import itertools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from flax import nnx

import boltz

Planted = tuple[Any, Any, Any]  # the true model, one to start from, and the data


def couplings(model: Any) -> np.ndarray:
    """Each once. Those of a Potts model are in the zero-sum gauge."""
    gauge = {"gauge": "zero_sum"} if isinstance(model, boltz.Potts) else {}
    first, second = np.triu_indices(model.num_visible, 1)
    weights = model.to_arrays(**gauge)["weights"]
    return (weights[first, :, second] if gauge else weights[first, second]).ravel()


def exact_rows(model: Any, values: Any, count: int, random: np.random.Generator) -> np.ndarray:
    states = np.array(list(itertools.product(values, repeat=model.num_visible)))
    goodness = np.asarray(model.goodness(states), np.float64)
    shares = np.exp(goodness - goodness.max())
    return random.choice(states, count, p=shares / shares.sum())


def spins(random: np.random.Generator, count: int = 5000, size: int = 16) -> Planted:
    weights = np.triu(random.normal(0, 0.8 / size**0.5, (size, size)), 1)
    weights, bias = weights + weights.T, random.normal(0, 0.2, size)
    truth = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=bias, units="spin")
    start = boltz.BoltzmannMachine(size, 0, units="spin", rngs=nnx.Rngs(0))
    return truth, start, exact_rows(truth, (-1, 1), count, random)


def small_table(random: np.random.Generator, size: int = 8, least: float = 1.5) -> Planted:
    """300 rows of bits, with a coupling for every two columns, from `least` to 1 more."""
    weights, pairs = np.zeros((size, size)), np.transpose(np.triu_indices(size, 1))
    first, second = random.choice(pairs, size // 2, replace=False).T
    weights[first, second] = random.choice((-1, 1), size // 2) * (least + random.random(size // 2))
    weights += weights.T
    bias = random.normal(0, 0.5, size) - weights.sum(1) / 2
    truth = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=bias)
    start = boltz.BoltzmannMachine(size, 0, rngs=nnx.Rngs(0))
    return truth, start, exact_rows(truth, (0, 1), 300, random)


def potts(random: np.random.Generator) -> Planted:
    sites, states = 8, 4
    upper = np.triu(np.ones((sites, sites)), 1)[:, None, :, None]
    weights = random.normal(0, 0.4, (sites, states) * 2) * upper
    weights, bias = weights + weights.transpose(2, 3, 0, 1), random.normal(0, 0.2, (sites, states))
    truth = boltz.Potts.from_arrays(weights=weights, bias=bias)
    start = boltz.Potts(sites, states, rngs=nnx.Rngs(0))
    return truth, start, exact_rows(truth, range(states), 5000, random)


def series(random: np.random.Generator) -> Planted:
    """Each row repeats the last with a chance of 0.8, so nine are worth one independent row."""
    truth, start, rows = spins(random, 20_000)
    rows = rows[np.cumsum(random.random(len(rows)) > 0.8)]
    return truth, start, boltz.load_data(rows, split="contiguous")


def families(random: np.random.Generator) -> Planted:
    """Each of 2,000 rows comes from one to nine times, in any order, with its number as a group."""
    truth, start, rows = spins(random, 2000)
    groups = random.permutation(np.repeat(np.arange(len(rows)), random.integers(1, 10, len(rows))))
    table = np.column_stack([rows[groups], groups])
    return truth, start, boltz.load_data(table, split=f"group:{rows.shape[1]}")


CASES: dict[str, tuple[Callable[[np.random.Generator], Planted], dict[str, Any]]] = {
    "spins": (spins, {}),
    "few-rows": (lambda random: spins(random, 500), {}),
    "small-table": (small_table, {}),
    "small-and-wide": (lambda random: small_table(random, 16, 0.5), {}),
    "potts": (potts, {}),
    "series": (series, {}),
    "series-by-row": (series, {"resample": "row"}),
    "families": (families, {}),
    "families-by-row": (families, {"resample": "row"}),
    "pseudolikelihood": (spins, {"objective": "pseudolikelihood"}),
}


def measure(case: str, trials: int, **settings: Any) -> dict[str, Any]:
    plant, own = CASES[case]
    held, misses, errors, truths, zeros = [], [], [], [], []
    for trial in range(trials):
        truth, start, data = plant(np.random.default_rng(trial))
        run = boltz.fit(start, data, seed=trial, **settings, **own)
        found, true = boltz.interval(run.model, couplings), couplings(truth)
        held.append((found.lower <= true) & (true <= found.upper))
        misses.append(found.value - true)
        errors.append(found.error)
        truths.append(true)
        zeros.append((found.lower <= 0) & (found.upper >= 0))
    real, sparse = np.array(truths) != 0, {}
    if not real.all():
        shares = {
            "held_of_real": np.array(held)[real],
            "held_of_absent": np.array(held)[~real],
            "real_found": ~np.array(zeros)[real],
            "value_over_truth": 1 + np.array(misses)[real] / np.array(truths)[real],
        }
        sparse = {name: round(float(x.mean()), 3) for name, x in shares.items()}
    return {
        "case": case,
        "method": found.method,
        "steps": run.step,
        "couplings": np.size(held),
        "held": round(float(np.mean(held)), 3),
        **sparse,
        "held_by_trial": np.mean(held, 1).round(3).tolist(),
        "rms_miss": round(float(np.sqrt(np.square(misses).mean())), 4),
        "rms_error": round(float(np.sqrt(np.square(errors).mean())), 4),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--bootstrap", type=int, default=20)
    options = vars(parser.parse_args())
    for case in options.pop("cases") or CASES:
        print(json.dumps(measure(case, **options)), flush=True)
