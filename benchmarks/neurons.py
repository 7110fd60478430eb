"""Fits the four maximum-entropy models to a raster, and compares them with it. Prints JSON.

python benchmarks/neurons.py RASTER docs/pictures/neurons.png > benchmarks/neurons.json

Exits 1 if a sampled entropy of the first 15 neurons disagrees with enumeration.
"""

import itertools
import json
import re
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import special

import boltz
from boltz.studies import drawing

NUM_TRIPLETS, NUM_ENUMERATED, NUM_DRAWS = 100, 15, 2**18
TEMPERATURES = [0.6, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.8, 2.0, 2.5]
HEAT_DRAWS = 2**13


def models_for(rows: np.ndarray, units: Any) -> dict[str, Any]:
    n = rows.shape[1]
    triplets = boltz.MaxEnt.choose_triplets(rows, min(NUM_TRIPLETS, special.comb(n, 3, exact=True)))
    return {
        "independent": boltz.MaxEnt(n, pairs=False, units=units),
        "pairwise": boltz.MaxEnt(n, units=units),
        "k_pairwise": boltz.MaxEnt(n, synchrony=True, units=units),
        "triplets": boltz.MaxEnt(n, triplets=triplets, units=units),
    }


def features(rows: Any, triplets: np.ndarray) -> dict[str, np.ndarray]:
    """What the models constrain, as masks: [rows, constraints]."""
    on = np.asarray(rows) > 0
    i, j = np.triu_indices(on.shape[1], 1)
    return {
        "rates": on,
        "pairs": on[:, i] & on[:, j],
        "active": on.sum(1, keepdims=True) == np.arange(on.shape[1] + 1),
        "triplets": on[:, triplets].all(-1),
    }


def listed(estimate: boltz.Estimate) -> dict[str, Any]:
    numbers = {name: rounded(getattr(estimate, name)) for name in ("value", "lower", "upper")}
    return {**numbers, "method": estimate.method, "reliable": bool(estimate.reliable)}


def rounded(numbers: Any) -> Any:
    return np.vectorize(lambda x: float(f"{x:.5g}"))(numbers).tolist()


def constraints(model: Any, key: jax.Array, rows: np.ndarray, triplets: np.ndarray) -> dict:
    """Model less data, in the data's standard errors, were its bins independent. A coincidence
    that was never seen has the error of one that was seen once."""
    wanted = {name: x.mean(0) for name, x in features(rows, triplets).items()}
    found = boltz.expectation(
        model, lambda x: np.hstack([*features(x, triplets).values()]), key, num_samples=NUM_DRAWS
    )
    ends = np.cumsum([len(x) for x in wanted.values()])[:-1]
    means, errors = dict(zip(wanted, np.split(found.value, ends), strict=True)), {}
    for name, p in wanted.items():
        z = (means[name] - p) / np.sqrt(np.maximum(p * (1 - p), 1 / len(rows)) / len(rows))
        z = z[p > 0] if name == "active" else z
        errors[name] = {"rms": rounded(np.sqrt(np.mean(z**2))), "largest": rounded(np.abs(z).max())}
    active = rounded(np.trim_zeros(means["active"], "b"))
    return {"errors": errors, "active": active, "averages_reliable": bool(found.reliable)}


def enumerated_entropy(arrays: dict[str, Any]) -> float:
    """From the exported 0/1 arrays, with none of the library's code."""
    x = np.array(list(itertools.product((0.0, 1.0), repeat=len(arrays["bias"]))))
    goodness = x @ arrays["bias"]
    if "weights" in arrays:
        goodness += (x @ arrays["weights"] * x).sum(1) / 2
    if "triplets" in arrays:
        goodness += x[:, arrays["triplets"]].prod(-1) @ arrays["triplet_weights"]
    if "potential" in arrays:
        goodness += arrays["potential"][x.sum(1).astype(int)]
    return float(special.entr(special.softmax(goodness)).sum())


def checked_entropies(rows: np.ndarray, units: Any, key: jax.Array) -> dict[str, Any]:
    found, data = {}, boltz.load_data(rows, split="none")
    for name, start in models_for(rows, units).items():
        model = boltz.fit(start, data, steps=2000).model
        estimate = boltz.entropy(model, key, method="sample")
        exact = enumerated_entropy(model.to_arrays(convention="binary"))
        agrees = bool(estimate.reliable and estimate.lower <= exact <= estimate.upper)
        found[name] = {**listed(estimate), "enumerated": rounded(exact), "agrees": agrees}
    return found


def measure(path: str) -> dict[str, Any]:
    data, keys = boltz.load_data(path, split="contiguous"), jax.random.split(jax.random.key(0), 5)
    rows, fitted = np.asarray(data.train), {}
    models = models_for(rows, data.units)
    for name, start in models.items():
        print(f"Fitting the {name} model.", file=sys.stderr)
        model = boltz.fit(start, data).model
        heat = boltz.heat_capacity(model, keys[0], TEMPERATURES, num_samples=HEAT_DRAWS)
        fitted[name] = {
            "entropy": listed(boltz.entropy(model, keys[1], init=rows)),
            "held_out_log_likelihood": listed(boltz.log_likelihood(model, data.valid, keys[2])),
            **constraints(model, keys[3], rows, models["triplets"].triplets),
            "heat_capacity": listed(heat),
        }
    return {
        "data": Path(path).name,
        "neurons": rows.shape[1],
        "training_bins": len(rows),
        "held_out_bins": len(data.valid),
        "draws": NUM_DRAWS,
        "active": rounded(np.bincount((rows > 0).sum(1)) / len(rows)),
        "temperatures": TEMPERATURES,
        "models": fitted,
        "entropy_of_15": checked_entropies(rows[:, :NUM_ENUMERATED], data.units, keys[4]),
    }


def figure(found: dict[str, Any]) -> Any:
    picture, axes = drawing.panels([["active", "heat"]])
    active, heat = axes["active"], axes["heat"]
    colours = drawing.BLUE, drawing.RED, drawing.GREEN, drawing.PINK
    n, least = found["neurons"], 0.3 / found["training_bins"]
    active.plot(found["active"], "o", color="black", markersize=3.5, label="data", zorder=3)
    for (name, model), colour in zip(found["models"].items(), colours, strict=False):
        active.plot(model["active"], color=colour, label=name.replace("k_", "K-"))
        value, *bounds = (
            np.array(model["heat_capacity"][x]) / n for x in ("value", "lower", "upper")
        )
        heat.plot(found["temperatures"], value, color=colour)
        heat.fill_between(found["temperatures"], *bounds, color=colour, alpha=0.25, linewidth=0)
    active.set_yscale("log")
    active.set(xlabel="active neurons in a bin, K", ylabel="P(K)", ylim=(least, 1))
    active.legend(frameon=False)
    heat.axvline(1, color="grey", linewidth=0.7)
    heat.set(xlabel="temperature", ylabel="heat capacity per neuron", ylim=(0, None))
    return picture


def main(raster: str, picture: str) -> int:
    found = measure(raster)
    figure(found).savefig(picture)
    lines = json.dumps(found, indent=1)
    print(re.sub(r"\[[^]]*]", lambda match: json.dumps(json.loads(match[0])), lines))
    return 0 if all(x["agrees"] for x in found["entropy_of_15"].values()) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
