"""The learning rule, for the mean log-likelihood L (Ackley, Hinton and Sejnowski 1985):

    ∂L/∂θ = E_day[∇θ G] − E_dream[∇θ G].

By day the visible units are clamped to data, and in a dream every unit runs free. The sampled
gradient is unbiased as far as both are at equilibrium.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core import checks, independent, values
from boltz.core.coding import Coding
from boltz.core.errors import InputError
from boltz.core.protocols import Model, as_model, is_directed
from boltz.core.structures import Layered, Structure
from boltz.kernels import sharding
from boltz.samplers import clamped

DAY_METHODS = ("gibbs", "mean_field")


def day(
    model: Model, key: jax.Array, rows: Any, *, num_sweeps: int = 64, method: str = "gibbs"
) -> jax.Array:
    """States with the visible units clamped to `rows`, and the hidden ones drawn given them.

    An RBM's hidden units are drawn exactly. Coupled ones are cooled from noise and then swept.

    Args:
        model: The machine.
        key: A JAX random key.
        rows: [batch, visible]. NaN is an unknown entry, which is drawn with the hidden units.
        num_sweeps: How long coupled units run.
        method: "mean_field" gives a layered machine's hidden units their mean-field values.

    Returns:
        float32 [batch, units].
    """
    columns, structure, coding = as_model(model).columns, model.structure(), model.coding()
    rows = values.readable(model, rows)
    if not isinstance(rows, jax.core.Tracer) and getattr(rows, "is_fully_addressable", True):
        checked = values.observed("rows", rows, columns)
        values.one_hot("rows", checked, columns)
        rows = rows if isinstance(rows, jax.Array) else checked[:]  # which keeps its sharding
    rows, num_sweeps = jnp.asarray(rows, jnp.float32), checks.whole("num_sweeps", num_sweeps, 1)
    checks.width("rows", rows.shape, columns.num_visible, "visible units")
    check_method("method", method, structure)
    checks.chains(key, len(rows), structure.space.size, "Give fewer rows at a time.")
    checks.memory(f"{num_sweeps:,} sweeps", 4 * num_sweeps * len(rows), "Use fewer.", on="devices")
    options = {"num_sweeps": num_sweeps, "method": method}
    return sharding.automatic(_day, rows, rows, structure, coding, key, **options)


def _day(
    rows: jax.Array,
    structure: Structure,
    coding: Coding,
    key: jax.Array,
    num_sweeps: int,
    method: str,
) -> jax.Array:
    states = clamped.fill(structure, key, coding.encode(rows), num_sweeps)
    if method == "mean_field":
        assert isinstance(structure, Layered)
        states = clamped.mean_field(structure, states[:, : structure.space.num_visible], num_sweeps)
    return coding.restore(states, *clamped.widen(rows, coding.columns.num_hidden))


def check_method(name: str, method: str, structure: Structure) -> None:
    checks.one_of(name, method, DAY_METHODS)
    if method == "mean_field" and not isinstance(structure, Layered):
        raise InputError(f'{name} is "mean_field", which is for a DBM or an RBM. Use "gibbs".')


def contrast(model: Model, day: Any, dream: Any, *, weights: jax.Array | None = None) -> jax.Array:
    """The loss whose gradient is the learning rule: dream statistics minus day statistics.

    Args:
        model: The machine.
        day: [batch, units].
        dream: [chains, units].
        weights: A weight for each day state, whose mean is one: [batch].
    """
    if is_directed(model):
        raise InputError(
            f"{type(model).__name__} is a directed model, which needs no dreams. Its loss is "
            "-model.log_prob(rows).mean()."
        )
    return sharding.automatic(_contrast, None, (day, dream), model, weights)


def _contrast(states: tuple, model: Model, weights: jax.Array | None) -> jax.Array:
    day, dream = states
    return weighted_contrast(model.goodness, day, dream, weights, None)


def weighted_contrast(
    goodness: Callable, day: Any, dream: Any, day_weights: Any, dream_weights: Any
) -> jax.Array:
    def mean(states: Any, weights: Any) -> jax.Array:
        # The states are samples, not functions of the parameters.
        each = goodness(lax.stop_gradient(states))
        return (each if weights is None else weights * each).mean()

    return mean(dream, dream_weights) - mean(day, day_weights)


def with_hidden_means(structure: Structure, states: jax.Array) -> jax.Array:
    """Sums out independent hidden units: G is linear in them, so their means give E[∇θ G | the
    rest], with less noise than their draws. In a deep machine, those are the odd layers."""
    space = structure.space
    if isinstance(structure, Layered):
        layers, biases = structure.split(states), structure.split(structure.bias)
        for k in range(1, len(layers), 2):
            field = structure.couple_layer(layers, k) + biases[k]
            layers[k] = independent.mean(space[structure.layers[k]], field)
        return jnp.concatenate(layers, -1)
    visible = states[:, : space.num_visible]
    fields = clamped.hidden_fields(structure, visible)
    if fields is None:
        return states
    return jnp.concatenate([visible, independent.mean(space.hidden, fields)], -1)
