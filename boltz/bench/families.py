"""A model of each family at a usual size, with rows that give it realistic weights."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from flax import nnx
from scipy import ndimage

import boltz
from boltz.data import named

_ROWS, _FEW_COLUMNS = 8192, 36


def digits() -> np.ndarray:
    return np.asarray(boltz.load_data("digits").train)


def images() -> np.ndarray:
    """28 × 28: MNIST if BOLTZ_DATA holds it, and else the digits, enlarged and shifted."""
    if named.find("binarized_mnist.npz"):
        return np.asarray(boltz.load_data("binarized_mnist").train)
    rng, small = np.random.default_rng(0), digits().reshape(-1, 8, 8).astype(np.float32)
    large = np.pad(ndimage.zoom(small, (1, 2.5, 2.5), order=1), ((0, 0), (4, 4), (4, 4)))
    shifts = rng.integers(-2, 3, (_ROWS, 2))
    moved = np.stack([np.roll(large[i % len(large)], x, (0, 1)) for i, x in enumerate(shifts)])
    return (moved > rng.normal(0.6, 0.1, moved.shape)).reshape(_ROWS, -1).astype(np.int8)


def sequences() -> np.ndarray:
    """Of 100 sites, in 50 clades that have half of their sites from one ancestor."""
    rng = np.random.default_rng(0)

    def descendants(parents: np.ndarray, count: int, chance: float) -> np.ndarray:
        rows = parents[rng.integers(len(parents), size=count)]
        return np.where(rng.random(rows.shape) < chance, rng.integers(21, size=rows.shape), rows)

    return descendants(descendants(rng.integers(21, size=(1, 100)), 50, 0.5), _ROWS, 0.3)


def raster() -> np.ndarray:
    """100 neurons that share five sources of input."""
    rng = np.random.default_rng(0)
    drive = rng.normal(size=(_ROWS, 5)) @ rng.normal(0.3, 0.4, (5, 100))
    return (drive + rng.logistic(size=drive.shape) > 3).astype(np.int8)


def measurements() -> np.ndarray:
    rows = digits()
    return rows + np.random.default_rng(0).normal(0, 0.3, rows.shape)


def _square(n: int) -> tuple[int, int]:
    return math.isqrt(n), math.isqrt(n)


def _network(n: int, rngs: nnx.Rngs, num_hidden: int = 0, **options: Any) -> Any:
    net = boltz.MLP(n + num_hidden, (64, 64), rngs=rngs)
    return boltz.Undirected(net, n, num_hidden=num_hidden, **options)


class Family(NamedTuple):
    description: str
    rows: Callable[[], np.ndarray]
    model: Callable[[int, nnx.Rngs], Any]  # for so many columns


FAMILIES = {
    "quickstart": Family(
        "Fully connected, 64 + 32", digits, lambda n, r: boltz.BoltzmannMachine(n, 32, rngs=r)
    ),
    "fully_connected": Family(
        "Fully connected, 784", images, lambda n, r: boltz.BoltzmannMachine(n, 0, rngs=r)
    ),
    "rbm": Family("RBM, 784 × 500", images, lambda n, r: boltz.RBM(n, 500, rngs=r)),
    "conv": Family(
        "ConvNet, 28 × 28",
        images,
        lambda n, r: boltz.Undirected(boltz.ConvNet(_square(n), rngs=r), _square(n)),
    ),
    "potts": Family("Potts, 100 × 21", sequences, lambda n, r: boltz.Potts(n, 21, rngs=r)),
    "semi_rbm": Family(
        "Semi-restricted, 784 + 200", images, lambda n, r: boltz.SemiRBM(n, 200, rngs=r)
    ),
    "dbm": Family("DBM, 784 × 500 × 100", images, lambda n, r: boltz.DBM(n, (500, 100), rngs=r)),
    "lattice": Family(
        "Lattice, 28 × 28",
        images,
        lambda n, _: boltz.GraphMachine.lattice(_square(n), units="binary"),
    ),
    "triplets": Family(
        "100 neurons, 98 triplets",
        raster,
        lambda n, _: boltz.MaxEnt(n, triplets=np.arange(n - 2)[:, None] + np.arange(3)),
    ),
    "k_pairwise": Family(
        "100 neurons, K-pairwise", raster, lambda n, _: boltz.MaxEnt(n, synchrony=True)
    ),
    "gaussian_rbm": Family(
        "Gaussian RBM, 64 × 64",
        measurements,
        lambda n, r: boltz.RBM(n, 64, units=boltz.Gaussian(), rngs=r),
    ),
    "made": Family("MADE, 784 × 500", images, lambda n, r: boltz.MADE(n, (500,), rngs=r)),
    "small_network": Family("MLP, 24", lambda: digits()[:, 16:40], _network),
    "hidden_network": Family("MLP, 64 + 16 hidden", digits, lambda n, r: _network(n, r, 16)),
    "based_network": Family(
        "MLP, 64, on a MADE", digits, lambda n, r: _network(n, r, base=boltz.MADE(n, 100, rngs=r))
    ),
}


def build(name: str, *, small: bool = False) -> tuple[Any, np.ndarray]:
    """An untrained model, and its rows. A `small` one has few columns."""
    rows = FAMILIES[name].rows()
    if small and (width := rows.shape[1]) > _FEW_COLUMNS:
        rows = rows[:, (width - _FEW_COLUMNS) // 2 :][:, :_FEW_COLUMNS]
    return FAMILIES[name].model(rows.shape[1], nnx.Rngs(0)), rows


def begun(model: Any, rows: np.ndarray) -> tuple[Any, Any]:
    """`boltz.init`, by the day/dream rule even where a large model would not dream."""
    return boltz.init(model, rows, objective=None if model.normalised else "likelihood")
