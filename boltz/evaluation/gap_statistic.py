"""How far the day and dream averages of ∇θG lie apart, in units of the standard error.

    gap = √(Σ (day − dream)² / Σ standard error²),    both sums over the parameters.

It is near 1 when the two differ by sampling noise alone. The errors come from the spread among a
few batches, so no array has the size chains × parameters.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

NUM_BATCHES = 8  # state i is in batch i mod this

Weighted = tuple[jax.Array, jax.Array | None]  # states, and their weights


def gap(goodness: Callable, parameters: Any, day: Weighted, dream: Weighted) -> jax.Array:
    """`goodness(parameters, states)` gives [states]. NaN if a side has only one state."""
    (day_mean, day_error), (dream_mean, dream_error) = (
        _mean_gradient(goodness, parameters, *side) for side in (day, dream)
    )
    difference = jax.tree.map(jnp.subtract, day_mean, dream_mean)
    return jnp.sqrt(_dot(difference, difference) / jnp.maximum(day_error + dream_error, 1e-12))


def _mean_gradient(
    goodness: Callable, parameters: Any, states: jax.Array, weights: jax.Array | None
) -> tuple[Any, jax.Array]:
    """Returns the mean of ∇θG, and the sum of its squared standard errors."""
    weights = jnp.ones(len(states), jnp.float32) if weights is None else weights
    index = jnp.arange(-(-len(states) // NUM_BATCHES) * NUM_BATCHES).reshape(-1, NUM_BATCHES).T
    shares = jnp.where(index < len(states), weights[index % len(states)], 0)
    shares /= jnp.maximum(shares.sum(), 1e-30)

    def add(sums: tuple, batch: tuple) -> tuple[tuple, jax.Array]:
        states, shares = batch
        part = jax.grad(lambda theta: (shares * goodness(theta, states)).sum())(parameters)
        total = jax.tree.map(jnp.add, sums[0], part)
        leaning = jax.tree.map(lambda sum_, x: sum_ + shares.sum() * x, sums[1], part)
        return (total, leaning), _dot(part, part)

    zeros = jax.tree.map(jnp.zeros_like, parameters)
    (mean, leaning), squares = lax.scan(add, (zeros, zeros), (states[index % len(states)], shares))
    # Σ over batches of |part − its share of the mean|², multiplied out.
    evenness = jnp.square(shares.sum(1)).sum()
    spread = squares.sum() - 2 * _dot(leaning, mean) + evenness * _dot(mean, mean)
    return mean, jnp.where(evenness < 0.99, jnp.maximum(spread, 0) / (1 - evenness), jnp.nan)


def _dot(first: Any, second: Any) -> jax.Array:
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return sum(((a * b).sum() for a, b in pairs), jnp.float32(0))
