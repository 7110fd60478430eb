"""A network and a Gaussian RBM on two densities in the plane, with the defaults of `fit`.

python benchmarks/densities.py [PICTURE]
"""

import sys
import time
from typing import Any

import jax
import numpy as np
from flax import nnx
from matplotlib.figure import Figure
from scipy import special, stats

import boltz

RADII, BLUR = np.array([1, 2, 3.0]), 0.12
REACH = 4.5  # of the pictures


def rings(rng: np.random.Generator, count: int) -> tuple[np.ndarray, float]:
    """Rows, and their mean log-density."""
    radius, angle = rng.normal(rng.choice(RADII, count), BLUR), rng.uniform(0, 2 * np.pi, count)
    density = stats.norm.pdf(radius[:, None], RADII, BLUR).mean(1) / (2 * np.pi * radius)
    return (radius * [np.cos(angle), np.sin(angle)]).T, float(np.log(density).mean())


def checkerboard(rng: np.random.Generator, count: int) -> tuple[np.ndarray, float]:
    column = rng.integers(4, size=count)
    squares = np.column_stack([column, 2 * rng.integers(2, size=count) + column % 2])
    return 2 * (squares + rng.random((count, 2))) - 4, -np.log(32)


def models() -> dict[str, Any]:
    net = boltz.MLP(2, (64, 64, 64), rngs=nnx.Rngs(0))
    return {
        "Gaussian RBM": boltz.RBM(2, 64, units=boltz.Gaussian(), rngs=nnx.Rngs(0)),
        "Network": boltz.Undirected(net, 2, boltz.Gaussian()),
    }


def quadrature(model: Any, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """The density in the picture, and the mean log-likelihood of `rows` with no annealing."""
    axis = np.linspace(-3 * REACH, 3 * REACH, 901)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    scores = boltz.score(model, grid).reshape(len(axis), -1)
    log_z = special.logsumexp(scores) + 2 * np.log(axis[1] - axis[0])
    return np.exp(scores[300:601, 300:601] - log_z), float(boltz.score(model, rows).mean() - log_z)


def main(picture: str = "densities.png") -> None:
    figure, key = Figure(figsize=(11, 4.8), layout="constrained"), jax.random.key(0)
    dots: dict[str, Any] = {"s": 1, "color": "black", "linewidths": 0}
    for source, axes in zip((rings, checkerboard), figure.subplots(2, 5), strict=True):
        rng = np.random.default_rng(0)
        train, (test, truth) = source(rng, 20_000)[0], source(rng, 5000)
        print(f"{source.__name__}: the truth gives {truth:.3f}")
        axes[0].scatter(*test.T, **dots)
        axes[0].set_title(f"Test rows: {truth:.2f}")
        for (name, model), pair in zip(models().items(), axes[1:].reshape(2, 2), strict=True):
            started = time.monotonic()
            model = boltz.fit(model, train).model
            seconds, found = time.monotonic() - started, boltz.log_likelihood(model, test, key)
            density, integrated = quadrature(model, test)
            print(f"  {name}: {found}; {integrated:.3f} by quadrature; {seconds:.0f} s", flush=True)
            pair[0].imshow(density, "magma", origin="lower", extent=[-REACH, REACH] * 2, vmin=0)
            pair[0].set_title(f"{name}: {found.value:.2f}")
            pair[1].scatter(*boltz.sample(model, key, len(test)).T, **dots)
            pair[1].set_title("Its samples")
        for panel in axes:
            panel.set(xlim=(-REACH, REACH), ylim=(-REACH, REACH), xticks=[], yticks=[], aspect=1)
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
