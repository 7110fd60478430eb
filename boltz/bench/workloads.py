"""The models that are timed, each with boltz's sweep and its baselines.

"Products" are a sweep's bare float32 matrix products. "Textbook" is `jax.random.bernoulli` of a
sigmoid in a `lax.scan`, one site at a time where units are coupled.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.bench import peers
from boltz.core.structures import product
from boltz.data import named
from boltz.models.graph import GraphMachine
from boltz.models.machine import BoltzmannMachine
from boltz.models.rbm import RBM
from boltz.samplers.gibbs import sweep

PUBLISHED_RBM = "mnist_rbm_cd25.npz"


class Workload(NamedTuple):
    name: str
    description: str
    model: Any
    states: jax.Array  # [chains, units]
    contenders: dict[str, Callable[[jax.Array, jax.Array], jax.Array]]  # (key, states) -> states
    absent: tuple[str, ...] = ()  # peers that are not installed


def rbm(num_chains: int, num_sweeps: int) -> Workload:
    """Salakhutdinov and Murray's MNIST RBM if BOLTZ_DATA holds it, and else one of its size."""
    rng = np.random.default_rng(0)
    if (path := named.find(PUBLISHED_RBM)) is not None:
        with np.load(path) as arrays:
            model = RBM.from_arrays(**arrays)
        images = named.load_named("binarized_mnist").test
        visible = images[np.arange(num_chains) % len(images)]
        description = "the published 784 × 500 weights, started at test images"
    else:
        weights = rng.normal(0, 0.1, (784, 500))
        model = RBM.from_arrays(
            weights=weights, visible_bias=np.zeros(784), hidden_bias=np.zeros(500)
        )
        visible = rng.integers(0, 2, (num_chains, 784))
        description = f"random 784 × 500 weights, since BOLTZ_DATA has no {PUBLISHED_RBM}"
    states = jnp.pad(jnp.asarray(visible, jnp.float32), ((0, 0), (0, model.num_hidden)))
    return _workload("rbm", description, model, states, num_sweeps, _rbm_products, _rbm_textbook)


def fully_connected(num_chains: int, num_sweeps: int, n: int = 1024) -> Workload:
    rng = np.random.default_rng(0)
    upper = np.triu(rng.normal(0, n**-0.5, (n, n)), 1)
    model = BoltzmannMachine.from_arrays(weights=upper + upper.T, bias=np.zeros(n), units="spin")
    states = jnp.asarray(rng.choice([-1, 1], (num_chains, n)), jnp.float32)
    description = f"{n:,} spins with couplings from N(0, 1/{n})"
    return _workload(
        "fully_connected", description, model, states, num_sweeps, _dense_product, _dense_textbook
    )


def lattice(num_chains: int, num_sweeps: int, side: int = 64) -> Workload:
    """It has no products to compare with. THRML joins in if it is installed."""
    edges, n = GraphMachine.lattice((side, side)).edges, side * side
    weights = np.full(len(edges), np.log(1 + np.sqrt(2)) / 2)
    model = GraphMachine.from_edges(edges=edges, weights=weights, bias=np.zeros(n))
    states = jnp.asarray(np.random.default_rng(0).choice([-1, 1], (num_chains, n)), jnp.float32)
    contenders: dict[str, Callable] = {
        "boltz": functools.partial(jax.jit(functools.partial(sweep, num_sweeps=num_sweeps)), model)
    }
    if (peer := peers.thrml_sweeps(model, num_sweeps)) is not None:
        contenders["thrml"] = peer
    description = f"periodic {side} × {side} at the critical coupling, as a general graph"
    absent = () if peer else ("thrml",)
    return Workload("lattice", description, model, states, contenders, absent)


def _workload(
    name: str,
    description: str,
    model: Any,
    states: jax.Array,
    num_sweeps: int,
    products: Callable,
    textbook: Callable,
) -> Workload:
    functions = {"boltz": sweep, "products": products, "textbook": textbook}
    # The model is an argument, or the compiler would treat its weights as constants.
    contenders: dict[str, Callable] = {
        name: functools.partial(jax.jit(functools.partial(function, num_sweeps=num_sweeps)), model)
        for name, function in functions.items()
    }
    return Workload(name, description, model, states, contenders)


def _rbm_products(model: RBM, _: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
    w = model.weights[...] / jnp.linalg.norm(model.weights[...])  # so that nothing overflows
    return lax.fori_loop(
        0, num_sweeps, lambda _, v: product(product(v, w), w.T), states[:, : len(w)]
    )


def _rbm_textbook(model: RBM, key: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
    w = model.weights[...]

    def draw(key: jax.Array, field: jax.Array) -> jax.Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(field)).astype(jnp.float32)

    def step(layers: list[jax.Array], keys: jax.Array) -> tuple[list[jax.Array], None]:
        h = draw(keys[0], product(layers[0], w) + model.hidden_bias[...])
        return [draw(keys[1], product(h, w.T) + model.visible_bias[...]), h], None

    keys = jax.random.split(key, (num_sweeps, 2))
    return jnp.concatenate(lax.scan(step, jnp.split(states, [len(w)], 1), keys)[0], 1)


def _dense_product(
    model: BoltzmannMachine, _: jax.Array, states: jax.Array, num_sweeps: int
) -> jax.Array:
    w = model.structure().weights / 2  # the radius of its spectrum is then one
    return lax.fori_loop(0, num_sweeps, lambda _, x: product(x, w), states)


def _dense_textbook(
    model: BoltzmannMachine, key: jax.Array, states: jax.Array, num_sweeps: int
) -> jax.Array:
    w, n = model.structure().weights, states.shape[1]

    # Units lie on the major axis, which is the faster of the two layouts.
    def step(x: jax.Array, site: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        i, key = site
        on = jax.random.bernoulli(key, jax.nn.sigmoid(2 * (product(w[i], x) + model.bias[...][i])))
        return x.at[i].set(jnp.where(on, 1.0, -1.0)), None

    sites = (jnp.tile(jnp.arange(n), num_sweeps), jax.random.split(key, n * num_sweeps))
    return lax.scan(step, states.T, sites)[0].T
