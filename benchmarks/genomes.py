"""Checks fresh dreams of a model of the 805-SNP genomes against the data. Prints JSON.

python benchmarks/genomes.py MODEL DATA > benchmarks/genomes.json
"""

import json
import sys
import time
from typing import Any

import jax
import numpy as np
from arviz_stats.base import array_stats
from scipy.cluster import vq

import boltz

NUM_DREAMS, NUM_STACKS = 4096, 32
GIBBS_CHAINS, GIBBS_SPACING, GIBBS_DRAWS = 256, 100, 400


def nearest(rows: np.ndarray, train: np.ndarray) -> dict[str, float]:
    """The Hamming distance from each row to the nearest training row."""
    distances = (rows @ (1 - train).T + (1 - rows) @ train.T).min(1)
    error = distances.std(ddof=1) / np.sqrt(len(rows))
    return {"mean": float(distances.mean()), "error": float(error), "least": float(distances.min())}


def plain_gibbs(model: Any, starts: np.ndarray, axis: np.ndarray) -> dict[str, float]:
    """Chains that start at equilibrium give the autocorrelation ρ at the longest lag T, even if
    they are far too short to mix. A sum of decaying exponentials has τ ≥ 2 Σ ρ, with the tail
    decaying no faster than it did over the last half. So this overstates Gibbs, if anything."""
    states, trace = boltz.day(model, jax.random.key(1), starts), []
    boltz.sweep(model, jax.random.key(1), states).block_until_ready()
    start = time.perf_counter()
    for key in jax.random.split(jax.random.key(2), GIBBS_DRAWS):
        states = boltz.sweep(model, key, states, num_sweeps=GIBBS_SPACING)
        trace.append(np.asarray(states)[:, : model.num_visible] @ axis)
    seconds, x = time.perf_counter() - start, np.array(trace) - np.mean(trace)
    lags = np.arange(1, GIBBS_DRAWS * 3 // 4)
    rho = np.array([(x[lag:] * x[:-lag]).mean() for lag in lags]) / x.var()
    middle, last = rho[len(rho) // 2], max(rho[-1], 0)
    # However flat it looks, the tail is credited with the decay that one more crossing would give.
    decay = max(np.log(max(middle, 1e-9) / max(last, 1e-9)), 4 / len(starts)) / (len(rho) / 2)
    draws = 1 + 2 * (rho.clip(0).sum() + last / decay)
    return {
        "seconds": seconds,
        "correlation_at_the_longest_lag": float(last),
        "longest_lag": int(lags[-1] * GIBBS_SPACING),
        "autocorrelation_sweeps": float(draws * GIBBS_SPACING),
        "effective_per_second": float(x.size / draws / seconds),
    }


def main(model_path: str, data_path: str) -> None:
    model, data = boltz.load(model_path), boltz.load_data(data_path)
    train, held_out = data.train.astype("f4"), data.valid.astype("f4")
    axes = np.linalg.svd(train - train.mean(0), full_matrices=False)[2][:2].T
    centres, _ = vq.kmeans(train @ axes, 3, seed=0)

    def shares(rows: np.ndarray) -> list[float]:
        return (np.bincount(vq.vq(rows @ axes, centres)[0], minlength=3) / len(rows)).tolist()

    start = time.perf_counter()
    dreams = boltz.sample(model, jax.random.key(0), NUM_DREAMS)
    seconds = time.perf_counter() - start
    # Tempering takes its samples from its stacks in turn.
    effective = min(
        NUM_DREAMS, float(array_stats.ess((dreams @ axes[:, 0]).reshape(-1, NUM_STACKS).T))
    )
    gibbs = plain_gibbs(model, dreams[:: NUM_DREAMS // GIBBS_CHAINS - 1][:GIBBS_CHAINS], axes[:, 0])
    result = {
        "cluster_shares": {"data": shares(np.vstack([train, held_out])), "dreams": shares(dreams)},
        "nearest_training_row": {
            "held_out": nearest(held_out, train),
            "dreams": nearest(dreams, train),
        },
        "sample": {"seconds": seconds, "effective_per_second": effective / seconds},
        "plain_gibbs": gibbs,
        "speed_up": effective / seconds / gibbs["effective_per_second"],
    }
    rounded = json.loads(json.dumps(result), parse_float=lambda x: float(f"{float(x):.4g}"))
    print(json.dumps(rounded, indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
