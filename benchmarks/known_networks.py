"""Networks with hidden units, a base or real columns, each with its log Z by brute force."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import special

import boltz

Known = tuple[Any, float]


class Gated(nnx.Module):
    """Affine in its hidden units."""

    def __init__(self, size: int, num_hidden: int) -> None:
        self.fields = nnx.Linear(size, num_hidden, rngs=nnx.Rngs(0))
        self.own = boltz.MLP(size, (16,), rngs=nnx.Rngs(0))

    def __call__(self, visible: jax.Array, hidden: jax.Array) -> jax.Array:
        return self.own(visible) + (4 * jnp.sin(self.fields(visible)) * hidden).sum(1)


class Wells(nnx.Module):
    """Modes of random places, widths and weights, on top of the Gaussian base."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.centres = nnx.Param(jnp.float32(rng.normal(0, 1.2, (5, 2))))
        self.widths = nnx.Param(jnp.float32(np.exp(rng.uniform(-2.5, -0.7, 5))))

    def __call__(self, z: jax.Array) -> jax.Array:
        squares = jnp.square(z[:, None] - self.centres[...]).sum(-1) / self.widths[...] ** 2
        return jax.nn.logsumexp(-squares / 2 - 2 * jnp.log(self.widths[...]), 1)


def _shaken(module: Any, rng: np.random.Generator, most: float) -> Any:
    scale = rng.uniform(most / 3, most)
    for _, parameter in nnx.to_flat_state(nnx.state(module, nnx.Param)):
        parameter[...] += rng.normal(0, scale, parameter.shape).astype(np.float32)
    return module


def _mlp(rng: np.random.Generator, size: int, most: float = 1.2) -> Any:
    return _shaken(boltz.MLP(size, (16,), rngs=nnx.Rngs(0)), rng, most)


def _base(rng: np.random.Generator, size: int) -> Any:
    return _shaken(boltz.MADE(size, (16,), rngs=nnx.Rngs(0)), rng, 1)


def _enumerated(model: Any) -> Known:
    states = np.array(list(itertools.product((0, 1), repeat=model.columns.size)))
    return model, float(special.logsumexp(np.asarray(model.goodness(states), float)))


def _integrated(model: Any) -> Known:
    axis = np.linspace(-14, 14, 1001)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    logs = np.asarray(model.goodness(grid), float)
    assert (
        logs.reshape(len(axis), -1)[1:-1, 1:-1].max() > logs[np.abs(grid).max(1) == 14].max() + 12
    )
    return model, float(special.logsumexp(logs) + 2 * np.log(axis[1] - axis[0]))


def hidden(rng: np.random.Generator) -> Known:
    return _enumerated(boltz.Undirected(_mlp(rng, 16), 11, num_hidden=5))


def base(rng: np.random.Generator) -> Known:
    return _enumerated(boltz.Undirected(_mlp(rng, 16), 16, base=_base(rng, 16)))


def both(rng: np.random.Generator) -> Known:
    net = _shaken(Gated(11, 5), rng, 1)
    return _enumerated(boltz.Undirected(net, 11, num_hidden=5, base=_base(rng, 11)))


def smooth(rng: np.random.Generator) -> Known:
    return _integrated(boltz.Undirected(_mlp(rng, 2, 0.4), 2, boltz.Gaussian()))


def wells(rng: np.random.Generator) -> Known:
    return _integrated(boltz.Undirected(Wells(rng), 2, boltz.Gaussian()))


KINDS = {"hidden": [hidden], "base": [base], "both": [both], "real": [smooth, wells]}
