"""What a sweep costs without boltz, in JAX.

"Products" are a sweep's bare float32 matrix products. "Textbook" is `jax.random.bernoulli` of a
sigmoid in a `lax.scan`, one site at a time where units are coupled.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.bench.contender import Contender, compiled
from boltz.core.structures import product


def rbm(model: Any) -> dict[str, Contender]:
    def products(w: jax.Array, _: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
        return lax.fori_loop(
            0, num_sweeps, lambda _, v: product(product(v, w), w.T), states[:, : len(w)]
        )

    return {
        "products": compiled(products, _bounded(model.weights[...]), samples=False),
        "textbook": compiled(_rbm_textbook, model),
    }


def fully_connected(model: Any) -> dict[str, Contender]:
    structure = model.structure()
    return {
        "products": compiled(_dense_product, _bounded(structure.weights), samples=False),
        "textbook": compiled(_dense_textbook, (structure.weights, structure.bias)),
    }


def potts(model: Any) -> dict[str, Contender]:
    structure, shape = model.structure().dense(), (model.num_sites, model.num_states)

    def products(w: jax.Array, key: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
        one_hot = jax.nn.one_hot(states.astype(jnp.int32), shape[1]).reshape(len(states), -1)
        return _dense_product(w, key, one_hot, num_sweeps)

    arrays = (structure.weights.reshape(*shape, -1), structure.bias.reshape(shape))
    return {
        "products": compiled(products, _bounded(structure.weights), samples=False),
        "textbook": compiled(_potts_textbook, arrays),
    }


def _bounded(weights: jax.Array) -> jax.Array:
    """Scaled so that repeated products neither overflow nor vanish."""
    return weights / np.linalg.norm(np.asarray(weights), 2)


def _dense_product(w: jax.Array, _: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
    return lax.fori_loop(0, num_sweeps, lambda _, x: product(x, w), states)


def _rbm_textbook(model: Any, key: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
    w = model.weights[...]

    def draw(key: jax.Array, field: jax.Array) -> jax.Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(field)).astype(jnp.float32)

    def step(layers: list[jax.Array], keys: jax.Array) -> tuple[list[jax.Array], None]:
        h = draw(keys[0], product(layers[0], w) + model.hidden_bias[...])
        return [draw(keys[1], product(h, w.T) + model.visible_bias[...]), h], None

    keys = jax.random.split(key, (num_sweeps, 2))
    return jnp.concatenate(lax.scan(step, jnp.split(states, [len(w)], 1), keys)[0], 1)


def _dense_textbook(arrays: tuple, key: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
    w, bias = arrays

    # Units lie on the major axis, which is the faster of the two layouts.
    def step(x: jax.Array, site: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        i, key = site
        on = jax.random.bernoulli(key, jax.nn.sigmoid(2 * (product(w[i], x) + bias[i])))
        return x.at[i].set(jnp.where(on, 1.0, -1.0)), None

    return lax.scan(step, states.T, _visits(key, len(bias), num_sweeps))[0].T


def _potts_textbook(arrays: tuple, key: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
    w, bias = arrays
    num_sites, num_states = bias.shape

    def step(x: jax.Array, site: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        i, key = site
        fields = product(w[i], x.reshape(bias.size, -1)) + bias[i, :, None]
        drawn = jax.random.categorical(key, fields, axis=0)
        return x.at[i].set(jax.nn.one_hot(drawn, num_states, axis=0)), None

    x = jax.nn.one_hot(states.T.astype(jnp.int32), num_states, axis=1)  # [sites, states, chains]
    return lax.scan(step, x, _visits(key, num_sites, num_sweeps))[0].argmax(1).T.astype(x.dtype)


def _visits(key: jax.Array, num_sites: int, num_sweeps: int) -> tuple[jax.Array, jax.Array]:
    sites = jnp.tile(jnp.arange(num_sites), num_sweeps)
    return sites, jax.random.split(key, len(sites))
