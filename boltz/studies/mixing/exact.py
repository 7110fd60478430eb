"""An RBM of bits with few hidden units, summed over every state of those."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from boltz.core.structures import product
from boltz.studies.states import all_states


def with_hidden_means(model: Any, visible: jax.Array) -> jax.Array:
    """G is linear in the hidden units, so these states give E[∇θG | v]."""
    fields = product(visible, model.weights[...]) + model.hidden_bias[...]
    return jnp.concatenate([visible, jax.nn.sigmoid(fields)], 1)


def _hidden_side(model: Any) -> tuple[jax.Array, jax.Array]:
    """For each hidden state, log Σᵥ exp G and the fields on the visible units."""
    hidden = jnp.asarray(all_states(model.num_hidden, lowest_first=True))
    fields = product(hidden, model.weights[...].T) + model.visible_bias[...]
    return product(hidden, model.hidden_bias[...]) + jax.nn.softplus(fields).sum(1), fields


def loss(model: Any, rows: jax.Array) -> jax.Array:
    """Its gradient is that of minus the rows' log-likelihood."""
    day = jax.lax.stop_gradient(with_hidden_means(model, rows))
    return jax.nn.logsumexp(_hidden_side(model)[0]) - model.goodness(day).mean()


gradient = jax.jit(jax.grad(loss))


@functools.partial(jax.jit, static_argnums=2)
def dreams(model: Any, key: jax.Array, count: int) -> jax.Array:
    """Independent visible states from equilibrium: first h from p(h), and then v from p(v | h)."""
    (logs, fields), (hidden_key, visible_key) = _hidden_side(model), jax.random.split(key)
    chosen = jax.random.choice(hidden_key, len(logs), [count], p=jax.nn.softmax(logs))
    return jax.random.bernoulli(visible_key, jax.nn.sigmoid(fields[chosen])).astype(jnp.float32)
