"""How often an annealed log Z holds the truth, on 100 seeded models. Prints JSON.

python benchmarks/log_z_coverage.py pairwise [SEED [COUNT]] > benchmarks/coverage.json
python benchmarks/log_z_coverage.py networks [SEED [COUNT]] > benchmarks/coverage_networks.json
"""

import json
import sys
import time
from typing import Any

import jax
import known_models
import known_networks
import numpy as np

import boltz

SETS: dict[str, Any] = {"pairwise": known_models.KINDS, "networks": known_networks.KINDS}


def measure(kinds: dict[str, Any], seed: int) -> dict[str, Any]:
    turn, which = divmod(seed, len(kinds))
    kind = list(kinds)[which]
    family = kinds[kind][turn % len(kinds[kind])]
    model, truth = family(np.random.default_rng(seed))
    start = time.perf_counter()
    estimate = boltz.log_partition(model, jax.random.key(seed), method="anneal")
    numbers = {"truth": truth, "seconds": time.perf_counter() - start}
    numbers |= {name: getattr(estimate, name) for name in ("value", "lower", "upper")}
    print(seed, family.__name__, f"{truth:.2f}", estimate, estimate.detail, file=sys.stderr)
    return {
        "seed": seed,
        "kind": kind,
        "family": family.__name__,
        "reliable": estimate.reliable,
        **{name: round(x, 4) for name, x in numbers.items()},
    }


def summary(results: list[dict[str, Any]]) -> dict[str, Any]:
    reliable = [x for x in results if x["reliable"]]
    return {
        "models": len(results),
        "reliable": len(reliable),
        "of_those_holding_the_truth": sum(x["lower"] <= x["truth"] <= x["upper"] for x in reliable),
        "median_width": round(float(np.median([x["upper"] - x["lower"] for x in results])), 3),
        "largest_reliable_error": round(
            max((abs(x["value"] - x["truth"]) for x in reliable), default=0), 3
        ),
        "median_seconds": round(float(np.median([x["seconds"] for x in results])), 1),
    }


def main(name: str, first: int = 0, count: int = 100) -> None:
    results = [measure(SETS[name], seed) for seed in range(first, first + count)]
    kinds = {kind: [x for x in results if x["kind"] == kind] for kind in SETS[name]}
    summaries = {kind: summary(x) for kind, x in {"all": results, **kinds}.items() if x}
    lines = ",\n  ".join(map(json.dumps, results))
    print(f'{{"summary": {json.dumps(summaries, indent=2)},\n"models": [\n  {lines}\n]}}')


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
