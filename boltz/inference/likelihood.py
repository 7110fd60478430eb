"""log p(v) = log Σₕ exp G(v, h) − log Z."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np

from boltz.core import checks, values
from boltz.core.coding import BREAK_CHANCE, Rows
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import (
    Directed,
    Model,
    as_model,
    checked_structure,
    columns_of,
    is_directed,
)
from boltz.core.structures import Structure
from boltz.core.weights import of_rows, shares_of
from boltz.inference import directed, partition
from boltz.inference import effort as efforts
from boltz.inference.conservative import conservative
from boltz.inference.marginal import log_marginal
from boltz.inference.meter import Meter

_log = logging.getLogger("boltz")


def log_likelihood(
    model: Model | Directed,
    rows: Any,
    key: jax.Array,
    *,
    weights: Any = None,
    counts: Any = None,
    method: str = "auto",
    effort: int | None = None,
) -> Estimate:
    """The mean log-probability of `rows`, in nats per row; given their inputs, if there are any.

    Args:
        model: The machine. A directed model's value is exact by any method.
        rows: [rows, visible]. NaN is an unknown entry, which is summed out like a hidden unit.
        key: A JAX random key.
        weights: How much each row counts in the mean: [rows].
        counts: In place of `weights`: how often each row was observed.
        method: "auto" enumerates log Z where that is cheap, and else anneals it from both sides.
            "anneal" always anneals it. "conservative" gives an estimate that errs low (Burda,
            Grosse and Salakhutdinov 2015).
        effort: The most updates to spend, beyond one short round of annealing.

    Returns:
        An Estimate with `per_row`. Its interval covers the Monte Carlo error on these rows, not
        the difference between them and other rows from the same source.
    """
    rows = values.observed("rows", values.readable(model, rows), columns_of(model))
    checks.one_of("method", method, ("auto", "anneal", "conservative"))
    weights = of_rows(weights, counts, len(rows))
    shares = None if weights is None else shares_of(weights)
    if is_directed(model):
        return directed.log_probs(model, rows, shares)
    model, structure = as_model(model), checked_structure(model)
    if method == "conservative" and model.columns.inputs:
        raise InputError('The method "conservative" is for models without inputs. Use "auto".')
    budget = efforts.resolve(effort, structure)
    marginal_key, partition_key = jax.random.split(key)
    marginal = scores(model, structure, marginal_key, rows, budget // 3, shares)
    left = budget if marginal.method == "exact" else budget - budget // 3
    if not model.columns.inputs and method == "auto" and partition.is_cheap(structure, effort):
        return normalise(marginal, partition.enumerated(structure, model.coding()))
    if model.columns.inputs:
        with Meter(left, "log Z") as meter:
            return normalise(marginal, given_inputs(model, partition_key, rows, shares, meter))
    encoded = Rows(model.coding(), rows)
    with Meter(partition.patience(structure, left, effort), "log Z") as meter:
        if method == "conservative":
            return conservative(model, partition_key, encoded, shares, marginal, meter)
        return normalise(marginal, partition.annealed(model, partition_key, encoded, meter)[0])


def score(
    model: Model | Directed, rows: Any, key: jax.Array | None = None, *, effort: int | None = None
) -> np.ndarray:
    """log Σₕ exp G(v, h) of each row: its log-probability plus a constant. Low means unusual.

    Unknown entries are summed out too, so only rows with the same gaps can be compared. The sum is
    exact where that is cheap. Otherwise it is annealed, with `key` or else a fixed one, and the log
    gives its error.

    Returns:
        float64 [rows].
    """
    estimate = score_estimate(model, rows, key, effort=effort)
    if estimate.method != "exact":
        level = logging.INFO if estimate.reliable else logging.WARNING
        _log.log(level, "The mean score is %s: %s.", estimate, estimate.detail)
    assert estimate.per_row is not None
    return estimate.per_row


def score_estimate(
    model: Model | Directed, rows: Any, key: jax.Array | None, *, effort: int | None
) -> Estimate:
    """`score`, with its method and the error of its mean."""
    rows = values.readable(model, rows)
    if is_directed(model):
        return directed.log_probs(model, rows)
    model, structure = as_model(model), checked_structure(model)
    rows = values.observed("rows", rows, model.columns)
    key, budget = jax.random.key(0) if key is None else key, efforts.resolve(effort, structure)
    estimate = scores(model, structure, key, rows, budget, None)
    if not model.columns.inputs:
        return estimate
    # Such a model says nothing of its inputs, so its goodness means nothing until it is normalised.
    with Meter(budget, "log Z") as meter:
        return normalise(
            estimate, given_inputs(model, jax.random.fold_in(key, 1), rows, None, meter)
        )


def scores(
    model: Model,
    structure: Structure,
    key: jax.Array,
    rows: np.ndarray,
    effort: int,
    shares: np.ndarray | None,
) -> Estimate:
    """`log_marginal`, which also says if rows break the model's groups."""
    encoded = Rows(model.coding(), rows)
    with Meter(effort, "Hidden units") as meter:
        estimate = log_marginal(structure, key, encoded, meter, shares=shares)
    if not (count := encoded.num_broken()):
        return estimate
    note = (
        f"{count} of the {len(rows)} rows break a one-hot group, which the model allows with "
        f"probability {BREAK_CHANCE:g}"
    )
    _log.warning("%s. They score low.", note)
    return dataclasses.replace(estimate, detail=f"{estimate.detail}; {note}")


def given_inputs(
    model: Model,
    key: jax.Array,
    rows: np.ndarray,
    shares: np.ndarray | None,
    meter: Meter,
    **options: Any,
) -> Estimate:
    """log Z of a model with inputs, in which each row has one of its own."""
    inputs = Rows(model.coding(), rows, inputs_only=True)
    estimate = log_marginal(model.structure(), key, inputs, meter, shares=shares, **options)
    detail = estimate.detail.replace("hidden units", "log Z, given each row's inputs,")
    return dataclasses.replace(estimate, detail=detail)


def normalise(marginal: Estimate, log_z: Estimate) -> Estimate:
    """`marginal` − `log_z`. The ends of their intervals add, which errs on the wide side."""
    assert marginal.per_row is not None
    value, annealed = (
        marginal.value - log_z.value,
        [x for x in (marginal, log_z) if x.method != "exact"],
    )
    reverse = None
    if annealed and all(part.reverse is not None for part in annealed):
        above, below = (x.value if x.reverse is None else x.reverse for x in (marginal, log_z))
        reverse = above - below
    return Estimate(
        value=value,
        lower=marginal.lower - log_z.upper,
        upper=marginal.upper - log_z.lower,
        method="anneal" if annealed else "exact",
        reliable=marginal.reliable and log_z.reliable,
        collapsed=marginal.collapsed or log_z.collapsed,
        detail=f"{log_z.detail}; {marginal.detail}",
        per_row=marginal.per_row - (log_z.value if log_z.per_row is None else log_z.per_row),
        forward=None if reverse is None else value,
        reverse=reverse,
    )
