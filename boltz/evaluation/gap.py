"""The promise of maximum likelihood, measured: ∇θG averages the same by day and in fresh dreams.

The errors come from the spread among a few batches, so no array has the size chains × parameters.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from boltz.core import checks, values
from boltz.core.coding import Rows
from boltz.core.errors import InputError
from boltz.core.protocols import Model, checked_structure
from boltz.core.weights import of_rows
from boltz.evaluation.quality import drawn
from boltz.inference import effort as efforts
from boltz.inference import sampling
from boltz.inference.chains import generator
from boltz.samplers import clamped

NUM_DREAMS = 1024
NUM_BATCHES = 8  # state i is in batch i mod this

_DAY_SWEEPS = 64

Weighted = tuple[jax.Array, jax.Array | None]  # states, and their weights


class Dreams(NamedTuple):
    states: np.ndarray  # [dreams, visible and hidden]
    doubts: str  # empty if they were shown to be at equilibrium


@dataclasses.dataclass(frozen=True)
class Gap:
    """What `day_dream_gap` returns.

    Attributes:
        value: The distance between the day and dream averages of ∇θG, over its standard error. It
            is near 1 if they differ by noise alone. A real difference grows with the sample sizes.
        num_rows: How many rows were used.
        num_dreams: How many dreams were drawn.
        mixed: Whether the dreams were shown to be at equilibrium.
        detail: If not, what was seen.
    """

    value: float
    num_rows: int
    num_dreams: int
    mixed: bool
    detail: str = ""

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        sizes = f"{self.num_rows} rows, {self.num_dreams} fresh dreams"
        caution = "" if self.mixed else " that may not have mixed"
        return f"{self.value:.2f} standard errors ({sizes}{caution})"


def day_dream_gap(
    model: Model,
    rows: Any,
    key: jax.Array,
    *,
    weights: Any = None,
    counts: Any = None,
    num_samples: int = NUM_DREAMS,
    effort: int | None = None,
) -> Gap:
    """How far the average of ∇θG in fresh dreams lies from that by day, on `rows`.

        gap = √(Σ (day − dream)² / Σ standard error²),    both sums over the parameters.

    At a maximum of the likelihood the two differ by noise alone, and the gap is near 1, not 0. A
    real difference grows as the root of `num_samples`. The errors come from eight batches of each,
    so where a few directions dominate, as on clustered data, noise alone can give 0.5 to 2. Weight
    decay leaves a true difference of λW, and overfitting leaves one on held-out rows.

    Args:
        model: A model of any family. A directed model's statistics are ∇θ log p, which averages
            zero over its own samples, so its two averages also agree at a maximum.
        rows: [rows, visible], with NaN for unknown.
        key: A JAX random key.
        weights: How much each row counts: [rows].
        counts: In place of `weights`: how often each row was observed.
        num_samples: How many dreams to draw, and the most rows to use, which are chosen at random.
        effort: The most updates to spend on the dreams, as for `sample`.

    Returns:
        The gap, and whether its dreams had mixed.
    """
    return gap_and_dreams(model, rows, key, weights, num_samples, effort, counts)[0]


def gap_and_dreams(
    model: Any,
    rows: Any,
    key: jax.Array,
    weights: Any,
    num_samples: int,
    effort: int | None,
    counts: Any = None,
) -> tuple[Gap, Dreams]:
    """`day_dream_gap`, and its dreams, which are the costly part and have other uses."""
    structure, columns = checked_structure(model), model.columns
    rows = values.observed("rows", values.readable(model, rows), columns)
    keys = jax.random.split(key, 3)
    if structure.normalised:
        model.turns.check_prefixes("rows", rows)
    num_samples = checks.whole("num_samples", num_samples, NUM_BATCHES)
    size = 40 * num_samples * columns.space.size
    checks.memory(f"{num_samples:,} days and dreams", size, "Lower num_samples.")
    amounts = of_rows(weights, counts, len(rows))
    weights = np.ones(len(rows)) if weights is None else amounts
    if amounts is None or counts is None:
        chosen = np.asarray(jax.random.permutation(keys[0], np.flatnonzero(weights)))[:num_samples]
    else:
        chosen = drawn(amounts, num_samples, generator(keys[0]), counted=True)
    if len(chosen) < 2:
        raise InputError("The gap needs two rows or more, since one has no standard error.")
    rows, weights = rows[chosen], weights[chosen] / weights[chosen].max()

    own, dream_weights = np.arange(num_samples) % len(rows), None
    if columns.inputs:  # each dream belongs to a row, and counts as much
        dream_weights = jnp.float32(weights[own] / np.bincount(own)[own])
    dreams = fresh_dreams(model, keys[1], rows[own], effort)
    if structure.normalised:  # log_prob sums out the unknown end of a row
        goodness, day = _directed_goodness, jnp.float32(rows)
    else:
        quick, coding = efforts.quickened(structure, keys[2]), model.coding()
        day = clamped.fill(quick, keys[2], jnp.float32(Rows(coding, rows)[:]), _DAY_SWEEPS)
        goodness, day = _goodness, coding.decode(day)
    phases = (day, jnp.float32(weights)), (jnp.asarray(dreams.states), dream_weights)
    value = _gap_of_model(goodness, model, *phases)
    return Gap(float(value), len(rows), num_samples, not dreams.doubts, dreams.doubts), dreams


def fresh_dreams(model: Any, key: jax.Array, rows: np.ndarray, effort: int | None) -> Dreams:
    """One for each of `rows`, from which it takes only the model's inputs, if there are any."""
    inputs, doubts = np.isin(np.arange(rows.shape[1]), model.columns.inputs), list[str]()
    given = np.where(inputs, rows, np.nan) if inputs.any() else None
    chunks = sampling.chunks(model, key, len(rows), given=given, effort=effort, doubts=doubts)
    return Dreams(np.concatenate(list(chunks)), ". ".join(doubts))


def _goodness(model: Any, rows: jax.Array) -> jax.Array:
    return model.goodness(rows)


def _directed_goodness(model: Any, rows: jax.Array) -> jax.Array:
    """log p, with no gradient in `centre`.

    That gradient is the biases' times the weights. It adds no statistic, and its noise would
    drown the others.
    """
    if not model.turns.whole:
        model = nnx.clone(model)
        model.centre[...] = lax.stop_gradient(model.centre[...])
    return model.log_prob(rows)


@functools.partial(jax.jit, static_argnums=0)
def _gap_of_model(goodness: Callable, model: Any, day: Weighted, dream: Weighted) -> jax.Array:
    graph, *variables = nnx.split(model, nnx.Param, ...)
    parameters, rest = variables

    def of_parameters(parameters: Any, states: jax.Array) -> jax.Array:
        return goodness(nnx.merge(graph, parameters, rest, copy=True), states)

    return gap(of_parameters, parameters, day, dream)


def gap(goodness: Callable, parameters: Any, day: Weighted, dream: Weighted) -> jax.Array:
    """`day_dream_gap`'s number, where `goodness(parameters, states)` gives [states]. NaN if a phase
    has only one state."""
    (day_mean, day_error), (dream_mean, dream_error) = (
        _mean_gradient(goodness, parameters, *phase) for phase in (day, dream)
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
