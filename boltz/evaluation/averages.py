"""The average of any function of the rows: exact where enumeration is cheap, and else sampled."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from boltz.core import checks
from boltz.core.estimate import Estimate
from boltz.core.ladder import rung_of, with_rung
from boltz.core.protocols import Directed, Model, checked_structure, columns_of, is_directed
from boltz.core.structures import Network, compiled_goodness, in_float64, log2_states
from boltz.evaluation import ensemble
from boltz.evaluation.batch_means import NUM_BATCHES, BatchMeans, Interval
from boltz.evaluation.ensemble import Ensemble
from boltz.evaluation.observables import Observable
from boltz.inference import directed, exact, listing, patterns
from boltz.inference import effort as efforts
from boltz.inference.meter import Meter

NUM_SAMPLES = 2**16
_MOST_VALUES = 2**29  # entries of f in all the draws, unless their number is given
_STEP = 2**18  # entries of the states that are enumerated at a time
_UNIT_SECONDS, _VALUE_SECONDS, _CALL_SECONDS = 2.5e-8, 4e-9, 5e-6  # of each state that is listed

# Whole states as columns ([states, columns]), and the log of each one's weight.
Weighted = Iterator[tuple[np.ndarray, np.ndarray]]


def expectation(
    model: Model | Directed,
    f: Callable[[Any], Any],
    key: jax.Array,
    *,
    given: Any = None,
    temperature: float = 1,
    hidden: bool = False,
    method: str = "auto",
    num_samples: int | None = None,
    effort: int | None = None,
) -> Estimate:
    """E[f] = Σₓ p(x) f(x), where p(x) ∝ exp(G(x) / temperature).

    Args:
        model: A model of any family.
        f: Maps visible rows to a value for each, in NumPy or JAX: [batch, visible] -> [batch] or
            [batch, ...]. A function of one row is recognised, and applied to each.
        key: A JAX random key.
        given: One row, clamped where it is not NaN. A model with inputs needs them given.
        temperature: Divides the goodness. A directed model takes none.
        hidden: Whether `f` gets the hidden units too, after the visible ones.
        method: "exact", "sample", or "auto" for the first where it is cheap.
        num_samples: How many draws to average, if it samples. By default 65,536, or as many as
            take several seconds. The error falls as one over their root.
        effort: The most updates to spend, beyond a few sweeps.

    Returns:
        An Estimate, whose value and bounds have the shape of one row's value. A sampled one is
        `reliable` only if its chains were shown to be at equilibrium.
    """
    columns, temperature = columns_of(model), checks.positive("temperature", temperature)
    given, units, free = ensemble.held(model, given)
    observable = Observable("f", f, columns, hidden=hidden)
    size = max(1, math.prod(observable.shape))
    checks.memory(f"Averaging {size:,} values", 32 * NUM_BATCHES * size, "Return fewer.", on="host")
    default = max(4 * ensemble.NUM_CHAINS, min(NUM_SAMPLES, _MOST_VALUES // size))
    count, seconds = ensemble.drawing(num_samples, default, effort)

    listed = free & (hidden | (np.arange(len(free)) < columns.space.num_visible))
    bits = log2_states(columns.space, listed)
    endless = columns.space.real | np.isin(columns.owner, list(columns.binned))
    states = math.inf if bits > 200 or endless[listed].any() else 2**bits
    each = _UNIT_SECONDS * len(free) + _VALUE_SECONDS * size + _CALL_SECONDS * observable.looped
    if is_directed(model):
        directed.check_options(model, temperature=None if temperature == 1 else temperature)
        weighted = _directed(model, given, units, listed)
        each += _UNIT_SECONDS * model.width
        allowed = ensemble.seconds_of(effort, None)
    else:
        structure = checked_structure(model)
        weighted = _undirected(model, given, units, listed, free & ~listed, 1 / temperature)
        each += exact.cost(structure, free & ~listed) / max(1, efforts.terms_in(1, structure))
        allowed = ensemble.seconds_of(effort, structure)
    if ensemble.is_exact(method, states * each, patterns.CHEAP_SECONDS, allowed):
        detail = f"by enumeration of {round(states):,} states"
        return Estimate.exactly(_weighted_mean(observable, weighted), detail)

    batches = BatchMeans(observable.shape)
    if is_directed(model):
        if effort is not None:
            count = min(count, int(effort) // len(free))
        elif seconds is not None:
            count = min(count, int(seconds / (_VALUE_SECONDS * len(free) * model.width)))
        for rows in directed.samples(model, key, max(count, ensemble.NUM_CHAINS), given):
            _add(batches, observable, rows, batches.count + np.arange(len(rows)))
        bounds = _interval(batches, observable, batches.count)
        return Estimate.of(bounds, "sample", True, f"{batches.count:,} independent exact samples")
    with Meter(efforts.resolve(effort, structure), "Averaging") as meter:
        chains = Ensemble(model, key, given, temperature, meter, patient=effort is not None)
        for drawn, lines in chains.draws(count, seconds):
            _add(batches, observable, chains.decoded(drawn), lines)
    bounds = _interval(batches, observable, chains.effective)
    return Estimate.of(bounds, "sample", not chains.doubts, str(chains))


def _add(
    batches: BatchMeans, observable: Observable, states: np.ndarray, lines: np.ndarray
) -> None:
    for span, values in observable.finite_pieces(states):
        batches.add(values, lines[span])


def _interval(batches: BatchMeans, observable: Observable, effective: float) -> Interval:
    """An entry that was always 0, or always ±1, is taken for a bit or a spin that might flip."""
    least, most = batches.least, batches.most
    stuck = (least == most) & np.isin(least, (-1, 0, 1))
    off = np.where((least == 0) | (observable.dtype == bool), 0, -1)
    return batches.interval(effective, np.where(stuck, off, least), np.where(stuck, 1, most))


def _weighted_mean(observable: Observable, weighted: Weighted) -> np.ndarray:
    """The weights are kept relative to the largest so far."""
    top, total, sums = -np.inf, 0.0, np.zeros(observable.shape)
    for states, log_weights in weighted:
        top, before = max(top, log_weights.max()), top
        weights, shrink = np.exp(log_weights - top), np.exp(before - top)
        total, sums = shrink * total + weights.sum(), shrink * sums
        for span, values in observable.finite_pieces(states):
            sums += np.tensordot(weights[span], values, 1)
    return sums / total


def _undirected(
    model: Any,
    given: np.ndarray | None,
    units: np.ndarray,
    listed: np.ndarray,
    summed: np.ndarray,
    beta: float,
) -> Weighted:
    structure, coding = in_float64(model.structure()), model.coding().on_host()
    if not isinstance(structure, Network):  # the −z²/2 of a clamped real unit is a constant
        structure = with_rung(structure, [beta * array for array in rung_of(structure)])
    for states in listing.states(structure.space, units, listed, _step(len(listed))):
        if isinstance(structure, Network):
            log_weights = np.asarray(compiled_goodness(structure, states), np.float64)
            checks.finite_goodness(log_weights := beta * log_weights)
        elif summed.any():
            log_weights = exact.log_sum(structure, states, summed)
        else:
            log_weights = structure.goodness(states)
        rows = coding.decode(states)
        if given is not None:  # with no rounding
            np.copyto(rows[:, : given.shape[1]], given, where=~np.isnan(given))
        yield rows, log_weights


def _directed(
    model: Directed, given: np.ndarray | None, units: np.ndarray, listed: np.ndarray
) -> Weighted:
    for states in listing.states(model.columns.space, units, listed, _step(len(listed))):
        rows = model.coding().decode(states)
        if given is not None:  # the values themselves, and not what stands for their bins
            np.copyto(rows, given, where=~np.isnan(given))
        yield rows, np.asarray(directed.log_probs(model, rows).per_row)


def _step(num_units: int) -> int:
    return 1 << max(4, (_STEP // num_units).bit_length())
