"""How well a model's fresh dreams have the connected correlations of an alignment, as JSON.

python benchmarks/proteins.py MODEL ALIGNMENT
"""

import argparse
import json

import jax
import numpy as np

import boltz

DREAMS = 30_000


def correlations(rows: np.ndarray, states: int, weights: np.ndarray | None = None) -> np.ndarray:
    """f(a, b) − f(a) f(b), for every two letters at different sites."""
    hot = (rows[..., None] == np.arange(states)).reshape(len(rows), -1)
    site = np.arange(hot.shape[1]) // states
    return np.cov(hot.T, aweights=weights, bias=True)[site[:, None] < site]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "alignment"):
        parser.add_argument(name)
    options = parser.parse_args()
    model = boltz.load(options.model)
    data = boltz.load_data(options.alignment, reweight=0.8, split="none", like=model)
    dreams = np.asarray(boltz.sample(model, jax.random.key(0), DREAMS))
    day = correlations(data.train[:], model.units.num_states, data.weights["train"])
    dream = correlations(dreams, model.units.num_states)
    print(json.dumps({"r": np.corrcoef(day, dream)[0, 1], "slope": np.polyfit(day, dream, 1)[0]}))


if __name__ == "__main__":
    main()
