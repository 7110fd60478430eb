"""How often sampled averages hold the truth, over seeds, on models with known answers.

python benchmarks/average_coverage.py [SEEDS [CASE ...]]
"""

import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from known_models import CRITICAL, ferromagnet, lattice
from scipy import special

import boltz

Case = tuple[Callable[[jax.Array], boltz.Estimate], Any]  # an estimator, and the truth


def by_count(size: int, coupling: float, bias: float, temperature: float = 1) -> tuple[Any, ...]:
    """For each number of a ferromagnet's spins that are up: its chance, G and log of its ways."""
    ups = np.arange(size + 1)
    ways, total = np.log(special.comb(size, ups)), 2 * ups - size
    goodness = coupling * (total**2 - size) / 2 + bias * total
    return special.softmax(ways + goodness / temperature), goodness, ways


def two_modes() -> Case:
    """P(Σs > 0) for 200 spins, which takes tempering."""
    model, truth = ferromagnet(200, 0.0075, 0.003)[0], by_count(200, 0.0075, 0.003)[0][101:].sum()
    return lambda key: boltz.expectation(model, lambda s: s.sum(1) > 0, key), truth


def critical_lattice() -> Case:
    """The mean product along an edge of the 16 × 16 lattice: ∂ log Z / ∂ coupling, for one edge."""
    model = lattice(16, CRITICAL)[0]
    i, j = model.to_arrays()["edges"].T
    truth = (lattice(16, CRITICAL + 1e-5)[1] - lattice(16, CRITICAL - 1e-5)[1]) / (2e-5 * len(i))
    return lambda key: boltz.expectation(model, lambda s: (s[:, i] * s[:, j]).mean(1), key), truth


def counts() -> Case:
    """P(K) for 50 spins, with tails that are seen a few times or never."""
    model, truth = ferromagnet(50, 0.015, -0.15)[0], by_count(50, 0.015, -0.15)[0]

    def up(s: np.ndarray) -> np.ndarray:
        return (s > 0).sum(1, keepdims=True) == np.arange(51)

    return lambda key: boltz.expectation(model, up, key), truth


def entropy() -> Case:
    model, (chances, _, ways) = ferromagnet(50, 0.015, -0.15)[0], by_count(50, 0.015, -0.15)
    return lambda key: boltz.entropy(model, key), special.entr(chances).sum() + chances @ ways


def heat_capacity() -> Case:
    """At 20 temperatures, from nearly frozen through the peak."""
    model, temperatures, truth = ferromagnet(50, 0.015, -0.15)[0], np.linspace(0.2, 2.1, 20), []
    for temperature in temperatures:
        chances, goodness, _ = by_count(50, 0.015, -0.15, temperature)
        truth.append(chances @ (goodness - chances @ goodness) ** 2 / temperature**2)
    return lambda key: boltz.heat_capacity(model, key, temperatures), np.array(truth)


CASES = {x.__name__: x for x in (two_modes, critical_lattice, counts, entropy, heat_capacity)}


def main(num_seeds: str = "20", *names: str) -> None:
    for name in names or CASES:
        estimator, truth = CASES[name]()
        found = [estimator(jax.random.key(seed)) for seed in range(int(num_seeds))]
        held = np.array([(x.lower <= truth) & (truth <= x.upper) for x in found])
        reach = np.median([np.max(x.upper - x.lower) / 2 for x in found])
        print(
            f"{name}: {sum(x.reliable for x in found)} of {len(found)} reliable; {held.sum()} of "
            f"{held.size} intervals hold the truth (at most {np.max(truth):.5f}); the widest of "
            f"a seed is ±{reach:.2g} in the median",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
