"""Seeded models with far too many states to list, whose log Z is known by another route.

Each family is a function of a NumPy generator that returns (model, log Z). The answers use none of
boltz's code.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg
from scipy.special import gammaln, logsumexp

import boltz

Known = tuple[Any, float]
CRITICAL = np.log(1 + np.sqrt(2)) / 2


def _states(size: int, off: int) -> np.ndarray:
    return np.where(np.arange(2**size)[:, None] >> np.arange(size) & 1, 1.0, off)


def _rbm(weights: np.ndarray, visible: np.ndarray, hidden: np.ndarray, off: int) -> Known:
    """Spins, beside hidden units that are few enough to list."""
    units: dict[str, Any] = {"units": "spin", "hidden_units": "spin" if off else "binary"}
    arrays: dict[str, Any] = {"weights": weights, "visible_bias": visible, "hidden_bias": hidden}
    terms = []
    for h in np.array_split(_states(len(hidden), off), 2 ** max(0, len(hidden) - 12)):
        field = h @ weights.T + visible
        terms.append(h @ hidden + np.logaddexp(field, -field).sum(1))
    return boltz.RBM.from_arrays(**arrays, **units), float(logsumexp(np.concatenate(terms)))


def glassy_rbm(rng: np.random.Generator) -> Known:
    weights = rng.normal(0, rng.uniform(0.1, 0.35), (150, 18))
    return _rbm(weights, rng.normal(0, 0.1, 150), rng.normal(0, 0.3, 18), -1)


def _strip(down: np.ndarray, across: np.ndarray, bias: np.ndarray) -> Known:
    """A cylinder of [rings, width] spins, by its transfer matrix."""
    rings, width = bias.shape
    s, grid = _states(width, -1), np.arange(bias.size).reshape(bias.shape)
    own = (s * np.roll(s, -1, 1)) @ across.T + s @ bias.T
    total = own[:, 0]
    for ring in range(1, rings):
        total = logsumexp(total + (s * down[ring - 1]) @ s.T, 1) + own[:, ring]
    pairs = [(grid[:-1], grid[1:]), (grid, np.roll(grid, -1, 1))]
    edges = np.concatenate([np.stack(pair, -1).reshape(-1, 2) for pair in pairs])
    weights = np.append(down, across)
    model = boltz.GraphMachine.from_edges(edges=edges, weights=weights, bias=bias.ravel())
    return model, float(logsumexp(total))


def spin_glass(rng: np.random.Generator) -> Known:
    beta = rng.uniform(0.7, 1.8)
    return _strip(rng.normal(0, beta, (19, 10)), rng.normal(0, beta, (20, 10)), np.zeros((20, 10)))


def random_field(rng: np.random.Generator) -> Known:
    coupling, bias = rng.uniform(0.35, 0.8), rng.normal(0, rng.uniform(0.05, 0.5), (20, 10))
    return _strip(np.full((19, 10), coupling), np.full((20, 10), coupling), bias)


def lattice(side: int, coupling: float) -> Known:
    """The periodic square lattice, by Kaufman's (1949) formula."""
    grid = np.arange(side**2).reshape(side, side)
    edges = np.stack([np.stack([grid, np.roll(grid, 1, a)], -1) for a in (0, 1)]).reshape(-1, 2)
    model = boltz.GraphMachine.from_edges(
        edges=edges, weights=np.full(len(edges), coupling), bias=np.zeros(side**2)
    )
    k = np.arange(1, 2 * side)
    gamma = np.arccosh(np.cosh(2 * coupling) / np.tanh(2 * coupling) - np.cos(np.pi * k / side))
    half = side / 2 * np.append(2 * coupling + np.log(np.tanh(coupling)), gamma)
    products = [2 * f(half[parity::2]) for f in (np.cosh, np.sinh) for parity in (0, 1)]
    logs = [np.log(np.abs(x) + 1e-300).sum() for x in products]
    total = logsumexp(logs, b=[np.sign(x).prod() for x in products])
    return model, float(total + side**2 / 2 * np.log(2 * np.sinh(2 * coupling)) - np.log(2))


def square_lattice(rng: np.random.Generator) -> Known:
    return lattice(int(rng.choice([12, 20])), CRITICAL * rng.uniform(0.8, 1.4))


def ferromagnet(size: int, coupling: float, bias: float, signs: Any = 1.0) -> Known:
    """Every pair of spins is coupled alike. `signs` renames up and down for each."""
    ups, signs = np.arange(size + 1), signs * np.ones(size)
    ways, total = gammaln(size + 1) - gammaln(ups + 1) - gammaln(size - ups + 1), 2 * ups - size
    weights = coupling * (np.outer(signs, signs) - np.eye(size))
    model = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=bias * signs, units="spin")
    return model, float(logsumexp(ways + coupling * (total**2 - size) / 2 + bias * total))


def two_modes(rng: np.random.Generator) -> Known:
    signs = rng.choice([-1, 1], 150)
    return ferromagnet(150, rng.uniform(1.2, 3) / 150, rng.uniform(0, 0.01), signs)


def narrow_modes(rng: np.random.Generator) -> Known:
    """Each hidden bit holds a pattern, in a mode whose weight is near the broad one's."""
    weights = rng.choice([-1, 1], (100, 4)) * rng.uniform(0.5, 3, 4)
    hidden = rng.normal(0, 3, 4) - np.log(np.cosh(weights)).sum(0)
    return _rbm(weights, np.zeros(100), hidden, 0)


def potts(rng: np.random.Generator) -> Known:
    """The mean-field model with three states, around its first-order transition."""
    size, bias = 60, rng.normal(0, 0.02, 3)
    coupling = rng.uniform(2.5, 4) / size
    counts = np.array([(*c, size - sum(c)) for c in itertools.product(range(size + 1), repeat=2)])
    counts = counts[counts[:, 2] >= 0]
    ways = gammaln(size + 1) - gammaln(counts + 1).sum(1)
    weights = coupling * np.einsum("ij,ab->iajb", 1 - np.eye(size), np.eye(3))
    model = boltz.Potts.from_arrays(weights=weights, bias=np.tile(bias, (size, 1)))
    goodness = coupling * (counts * (counts - 1) / 2).sum(1) + counts @ bias
    return model, float(logsumexp(ways + goodness))


def joined(rng: np.random.Generator) -> Known:
    """Fifteen independent machines of ten units, shuffled into one."""
    off, scale = int(rng.choice([0, -1])), rng.uniform(0.3, 1.2)
    blocks = np.triu(rng.normal(0, scale * (2 + off) ** 2, (15, 10, 10)), 1)
    blocks, bias, x = blocks + blocks.mT, rng.normal(0, 0.5, (15, 10)), _states(10, off)
    truth = logsumexp((x @ blocks * x).sum(-1) / 2 + bias @ x.T, 1).sum()
    order = rng.permutation(bias.size)
    return boltz.BoltzmannMachine.from_arrays(
        weights=linalg.block_diag(*blocks)[np.ix_(order, order)],
        bias=bias.ravel()[order],
        units="spin" if off else "binary",
    ), float(truth)


KINDS: dict[str, tuple[Callable[[np.random.Generator], Known], ...]] = {
    "glassy": (glassy_rbm, spin_glass),
    "multimodal": (two_modes, narrow_modes, potts),
    "lattices": (square_lattice, random_field),
    "joined": (joined,),
}
