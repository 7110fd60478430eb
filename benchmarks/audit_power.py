"""How often `boltz.audit` passes exact samples, and how often it finds what is wrong with others.

python benchmarks/audit_power.py [SEEDS [MODEL ...]]

Prints a table. The samples are drawn in NumPy, by enumeration, with none of boltz's samplers. Exact
samples get all the seeds, and the other trials a fifth. A reference that needs chains gets fewer.
"""

import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

import boltz

NUM_SAMPLES = 2000

Random = np.random.Generator


class Case(NamedTuple):
    model: Any
    draw: Callable[[Random, int, float], np.ndarray]  # (generator, count, temperature) -> samples
    in_mode: Callable[[np.ndarray], np.ndarray] | None = None  # the samples to leave out
    chains: bool = False


def _listed(model: Any, values: tuple[int, ...], **more: Any) -> Case:
    size = model.num_visible + model.num_hidden
    states = np.array(list(itertools.product(values, repeat=size)), np.float32)
    goodness = np.asarray(model.goodness(states), float)

    def draw(random: Random, count: int, temperature: float) -> np.ndarray:
        chosen = random.choice(len(states), count, p=special.softmax(goodness / temperature))
        return states[chosen, : model.num_visible]

    return Case(model, draw, **more)


def _couplings(size: int, scale: float) -> np.ndarray:
    upper = np.triu(np.random.default_rng(0).normal(0, scale, (size, size)), 1)
    return upper + upper.T


def glass() -> Case:
    """12 spins with random couplings."""
    arrays: dict[str, Any] = {"weights": _couplings(12, 0.35), "bias": np.linspace(-0.3, 0.3, 12)}
    return _listed(boltz.BoltzmannMachine.from_arrays(**arrays, units="spin"), (-1, 1))


def rare() -> Case:
    """14 bits that are seldom on, as neurons are. Most pairs are expected less than once."""
    arrays: dict[str, Any] = {"weights": _couplings(14, 0.5), "bias": np.linspace(-8, -2, 14)}
    return _listed(boltz.BoltzmannMachine.from_arrays(**arrays), (0, 1))


def potts() -> Case:
    """6 sites of 4 states."""
    weights = _couplings(24, 0.6).reshape(6, 4, 6, 4) * (1 - np.eye(6))[:, None, :, None]
    return _listed(boltz.Potts.from_arrays(weights=weights, bias=np.zeros((6, 4))), (0, 1, 2, 3))


def rbm() -> Case:
    """The 10 visible spins of an RBM with 4 hidden ones."""
    model = boltz.RBM.from_arrays(
        weights=np.random.default_rng(0).normal(0, 0.5, (10, 4)),
        visible_bias=np.linspace(-0.3, 0.3, 10),
        hidden_bias=np.zeros(4),
        units="spin",
    )
    return _listed(model, (-1, 1))


def symmetric() -> Case:
    """A ferromagnet of 14 spins. To lose one of its two modes leaves the goodness as it was."""
    weights, bias = 0.15 * (1 - np.eye(14)), np.zeros(14)
    model = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=bias, units="spin")
    return _listed(model, (-1, 1), in_mode=lambda x: x.sum(1) <= 0)


def unequal() -> Case:
    """200 spins with modes of 74% and 26%."""
    n, up = 200, np.arange(201)
    total, ways = 2 * up - n, -special.gammaln(up + 1) - special.gammaln(n - up + 1)
    goodness = 0.0075 * (total**2 - n) / 2 + 0.003 * total

    def draw(random: Random, count: int, temperature: float) -> np.ndarray:
        ups = random.choice(up, count, p=special.softmax(goodness / temperature + ways))
        return random.permuted(np.where(np.arange(n) < ups[:, None], 1, -1), axis=1)

    weights, bias = 0.0075 * (1 - np.eye(n)), np.full(n, 0.003)
    model = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=bias, units="spin")
    return Case(model, draw, lambda x: x.sum(1) < 0, chains=True)


def hopfield() -> Case:
    """48 spins that store three patterns and their mirror images. The weakest pair holds 2%.

    The spins fall into four blocks, within which they are alike, so the blocks' sums are listed.
    """
    block, signs = 12, np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1]])
    patterns, strengths = np.repeat(signs, block, 1), np.array([2.5, 2.48, 2.36]) / 48
    weights = (patterns.T * strengths) @ patterns * (1 - np.eye(48))
    ups = np.array(list(itertools.product(range(block + 1), repeat=4)))
    ways = -(special.gammaln(ups + 1) + special.gammaln(block - ups + 1)).sum(1)
    goodness = ((2 * ups - block) @ signs.T) ** 2 @ strengths / 2

    def draw(random: Random, count: int, temperature: float) -> np.ndarray:
        chosen = random.choice(ups, count, p=special.softmax(goodness / temperature + ways))
        spins = np.where(np.arange(block) < chosen[..., None], 1, -1)
        return random.permuted(spins, axis=2).reshape(count, -1)

    model = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=np.zeros(48), units="spin")
    return Case(model, draw, lambda x: np.abs(x @ patterns.T).argmax(1) == 2, chains=True)


CASES = {x.__name__: x for x in (glass, rare, potts, rbm, symmetric, unequal, hopfield)}


def sticky(rows: np.ndarray, random: Random, time: float = 10) -> np.ndarray:
    """A correct chain that mostly stays where it is, with that autocorrelation time."""
    return rows[np.cumsum(random.random(len(rows)) < 2 / (time + 1)) % len(rows)]


def trials(case: Case, count: int, draw: Callable[[Random], np.ndarray]) -> list[Any]:
    samples = (draw(np.random.default_rng(seed)) for seed in range(count))
    return [boltz.audit(case.model, x, jax.random.key(i)) for i, x in enumerate(samples)]


def share(outcomes: list[Any]) -> str:
    return f"{sum(map(bool, outcomes))}/{len(outcomes)}"


def row(case: Case, num_seeds: int) -> list[str]:
    many = max(1, num_seeds // 32) if case.chains else num_seeds
    few = max(1, many // (2 if case.chains else 5))
    cells = [share(trials(case, many, lambda r: case.draw(r, NUM_SAMPLES, 1)))]
    cells.append(share(trials(case, few, lambda r: sticky(case.draw(r, NUM_SAMPLES, 1), r))))
    held = []
    for truth in (0.9, 1.1):
        audits = trials(case, few, lambda r, t=truth: case.draw(r, NUM_SAMPLES, t))  # type: ignore[misc]
        heats = [x.effective_temperature for x in audits]
        found = [x.upper < 1 if truth < 1 else x.lower > 1 for x in heats]
        held += [x.lower <= truth <= x.upper for x in heats]
        cells.append(f"{share(found)}, {np.mean([x.value for x in heats]):.3f}")

    def lacking(random: Random) -> np.ndarray:
        assert case.in_mode is not None
        rows = case.draw(random, 3 * NUM_SAMPLES, 1)
        return rows[~case.in_mode(rows)][:NUM_SAMPLES]

    missed = case.in_mode and share([x.missed_modes for x in trials(case, few, lacking)])
    return [*cells, share(held), missed or ""]


def main(num_seeds: str = "200", *names: str) -> None:
    header = ["Exact samples passed", "A slow chain passed", "T = 0.9: found, mean"]
    header += ["T = 1.1: found, mean", "Interval holds T", "Missing mode found"]
    print("| Model |", " | ".join(header), "|\n" + "|---" * 7 + "|")
    for name in names or CASES:
        print(f"| `{name}` |", " | ".join(row(CASES[name](), int(num_seeds))), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
