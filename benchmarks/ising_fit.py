"""Trains on D-Wave's simulated annealer, and compares the result with the exact maximum likelihood.

python benchmarks/ising_fit.py
"""

import itertools
from typing import Any

import networkx as nx
import numpy as np
from dwave.samplers import SimulatedAnnealingSampler
from scipy import optimize, special

import boltz
from boltz.interop.dimod import Dreams

ROWS, STEPS, SEEDS = 5000, 1000, 3
GRID = nx.grid_2d_graph(3, 4)


def statistics(model: Any, states: np.ndarray) -> np.ndarray:
    return np.hstack([states[:, model.edges].prod(-1), states])


def errors(units: str, seed: int, dream: Any) -> tuple[float, float]:
    """The nats a row that the fit falls short by, and its largest error in a parameter."""
    model = boltz.GraphMachine.from_networkx(GRID, units=units)
    states = np.array(list(itertools.product((-(units == "spin"), 1), repeat=len(GRID))), float)
    table, rng = statistics(model, states), np.random.default_rng(seed)
    planted = rng.normal(0, 0.4 if units == "spin" else 1, table.shape[1])
    rows = rng.choice(states, ROWS, p=special.softmax(table @ planted))
    means = statistics(model, rows).mean(0)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        goodness = table @ theta
        gradient = special.softmax(goodness) @ table - means
        return special.logsumexp(goodness) - means @ theta, gradient

    best = optimize.minimize(loss, planted, jac=True, method="BFGS", tol=1e-9)
    options: dict[str, Any] = {"steps": STEPS, "weight_decay": 0, "seed": seed}
    fitted = boltz.fit(model, {"train": rows, "valid": rows}, dream=dream, **options).model
    theta = np.append(fitted.weights[...], fitted.bias[...])
    return loss(theta)[0] - best.fun, np.abs(theta - best.x).max()


def main() -> None:
    annealer = SimulatedAnnealingSampler()
    dreams = {
        "annealer": Dreams(annealer),
        "annealer, cooled to 5 but taken for 1": Dreams(
            annealer, beta=1, beta_range=(0.1, 5), num_sweeps=32
        ),
        "built-in chains": None,
    }
    print(f"The worst of {SEEDS} planted models: shortfall in nats a row, largest parameter error")
    for units, (name, dream) in itertools.product(("spin", "binary"), dreams.items()):
        shortfall, error = np.max([errors(units, seed, dream) for seed in range(SEEDS)], axis=0)
        print(f"{units:8}{name:40}{shortfall:10.5f}{error:8.3f}", flush=True)


if __name__ == "__main__":
    main()
