"""The promise of maximum likelihood, measured: ∇θG averages the same by day and in fresh dreams."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks, values
from boltz.core.coding import Rows
from boltz.core.errors import InputError
from boltz.core.protocols import Directed, Model, check_model, columns_of, is_directed
from boltz.core.weights import of_rows
from boltz.evaluation import gap_statistic as gap
from boltz.evaluation import holdout
from boltz.inference import effort as efforts
from boltz.inference import sampling
from boltz.samplers import clamped

NUM_DREAMS = 1024

_DAY_SWEEPS = 64


class Dreams(NamedTuple):
    states: np.ndarray  # [dreams, visible and hidden]
    doubts: str  # empty if they were shown to be at equilibrium


@dataclasses.dataclass(frozen=True)
class Gap:
    """What `day_dream_gap` returns.

    Attributes:
        value: The distance between the day and dream averages of ∇θG, over its standard error. It
            is near 1 if they differ by noise alone. A real difference grows with the sample sizes.
        num_rows, num_dreams: Those sizes.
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
    model: Model | Directed,
    rows: Any,
    key: jax.Array,
    *,
    weights: Any = None,
    counts: Any = None,
    num_samples: int = NUM_DREAMS,
    effort: int | None = None,
) -> Gap:
    """How far the statistics of fresh dreams lie from those of `rows`.

    Args:
        model: The machine. A directed model's statistics are ∇θ log p, which averages zero over its
            own samples, so its gap too vanishes at a maximum of the likelihood.
        rows: [rows, visible], with NaN for unknown.
        key: A JAX random key.
        weights: How much each row counts: [rows].
        counts: In place of `weights`: how often each row was observed.
        num_samples: How many dreams to draw, and the most rows to use, which are chosen at random.
        effort: The most updates to spend on the dreams, as for `sample`.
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
    columns = columns_of(model)
    check_model(model)
    rows = values.observed("rows", values.readable(model, rows), columns)
    keys = jax.random.split(key, 3)
    if is_directed(model):
        model.turns.check_prefixes("rows", rows)
    num_samples = checks.whole("num_samples", num_samples, gap.NUM_BATCHES)
    size = 40 * num_samples * columns.space.size
    checks.memory(f"{num_samples:,} days and dreams", size, "Lower num_samples.")
    amounts = of_rows(weights, counts, len(rows))
    weights = np.ones(len(rows)) if weights is None else amounts
    if amounts is None or counts is None:
        chosen = np.asarray(jax.random.permutation(keys[0], np.flatnonzero(weights)))[:num_samples]
    else:
        chosen = holdout.drawn(amounts, num_samples, holdout.generator(keys[0]), counted=True)
    if len(chosen) < 2:
        raise InputError("The gap needs two rows or more, since one has no standard error.")
    rows, weights = rows[chosen], weights[chosen] / weights[chosen].max()

    own, dream_weights = np.arange(num_samples) % len(rows), None
    if columns.inputs:  # each dream belongs to a row, and counts as much
        dream_weights = jnp.float32(weights[own] / np.bincount(own)[own])
    dreams = fresh_dreams(model, keys[1], rows[own], effort)
    day = _days(model, keys[2], rows), jnp.float32(weights)
    value = _gap(model, day, (jnp.asarray(dreams.states), dream_weights))
    return Gap(float(value), len(rows), num_samples, not dreams.doubts, dreams.doubts), dreams


def fresh_dreams(model: Any, key: jax.Array, rows: np.ndarray, effort: int | None) -> Dreams:
    """One for each of `rows`, from which it takes only the model's inputs, if there are any."""
    inputs, doubts = np.isin(np.arange(rows.shape[1]), model.columns.inputs), list[str]()
    given = np.where(inputs, rows, np.nan) if inputs.any() else None
    chunks = sampling.chunks(model, key, len(rows), given=given, effort=effort, doubts=doubts)
    return Dreams(np.concatenate(list(chunks)), ". ".join(doubts))


def _days(model: Any, key: jax.Array, rows: np.ndarray) -> jax.Array:
    if is_directed(model):  # log_prob sums out the unknown end of a row
        return jnp.float32(rows)
    structure, coding = efforts.quickened(model.structure(), key), model.coding()
    visible = jnp.float32(Rows(coding, rows)[:])
    return coding.decode(clamped.fill(structure, key, visible, _DAY_SWEEPS))


@jax.jit
def _gap(model: Any, day: gap.Weighted, dream: gap.Weighted) -> jax.Array:
    graph, *variables = nnx.split(model, nnx.Param, ...)
    parameters, rest = variables

    def goodness(parameters: Any, states: jax.Array) -> jax.Array:
        built = nnx.merge(graph, parameters, rest, copy=True)
        return directed_goodness(built, states) if is_directed(built) else built.goodness(states)

    return gap.gap(goodness, parameters, day, dream)


def directed_goodness(model: Any, rows: jax.Array) -> jax.Array:
    """log p, with no gradient in `centre`.

    That gradient is the biases' times the weights. It adds no statistic, and its noise would
    drown the others.
    """
    model = nnx.clone(model)
    model.centre[...] = jax.lax.stop_gradient(model.centre[...])
    return model.log_prob(rows)
