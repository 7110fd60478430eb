"""The entropy of a model whose units are all visible."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from boltz.core.coding import Rows
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import Directed, Model, checked_structure, columns_of, is_directed
from boltz.evaluation import ensemble
from boltz.evaluation.averages import expectation
from boltz.evaluation.batch_means import BatchMeans
from boltz.evaluation.ensemble import Ensemble
from boltz.inference import directed, marginal, partition
from boltz.inference import effort as efforts
from boltz.inference.meter import Meter

NUM_SAMPLES = 2**19


def entropy(
    model: Model | Directed,
    key: jax.Array,
    *,
    given: Any = None,
    init: Any = None,
    method: str = "auto",
    num_samples: int | None = None,
    effort: int | None = None,
) -> Estimate:
    """S = −Σₓ p(x) log p(x) = log Z − E[G], in nats. Divide by log 2 for bits.

    With real columns it is the differential entropy, in the columns' own units.

    Args:
        model: A model without hidden units.
        key: A JAX random key.
        given: One row, for the entropy of its NaN entries given the others. A model with inputs
            needs them given, and a directed one can be given only a prefix of its order.
        init: Rows that are typical of the model, for `log_partition`.
        method: "exact", "sample", or "auto" for the first where it is cheap.
        num_samples: How many draws go into E[G], if it samples.
        effort: The most updates to spend. Annealing and sampling each get half.

    Returns:
        An Estimate. Unless it is exact, the errors of the two terms add in quadrature, and it is
        `reliable` only if both are.
    """
    if count := columns_of(model).num_hidden:
        raise InputError(
            f"The model has {count} hidden units, so log Z − E[G] would be the entropy of the "
            "visible and hidden units together. Use a model without hidden units, or for the "
            "visible ones alone take −log_likelihood of the model's own samples."
        )
    given, _, free = ensemble.held(model, given)
    options: dict[str, Any] = {"method": method, "num_samples": num_samples, "effort": effort}
    if is_directed(model):
        return _directed(model, key, given, options)
    found = _of_units(model, key, given, free, init, **options)
    if not model.columns.binned:
        return found
    return _with_bins(found, model, jax.random.fold_in(key, 2), given, options)


def _of_units(
    model: Any,
    key: jax.Array,
    given: np.ndarray | None,
    free: np.ndarray,
    init: Any,
    *,
    method: str,
    num_samples: int | None,
    effort: int | None,
) -> Estimate:
    """The entropy, in which a column in bins counts by its bin alone."""
    draws = ensemble.drawing(num_samples, NUM_SAMPLES, effort)
    if (found := ensemble.exact_moments(model, given, np.ones(1), method, effort)) is not None:
        volume = model.coding().log_volume(free[model.columns.space.real])
        return Estimate.exactly(found.log_sum[0] - found.mean[0] + volume, "by an exact sum")

    (sum_key, key), structure = jax.random.split(key), checked_structure(model)
    half, batches = max(1, efforts.resolve(effort, structure) // 2), BatchMeans(())
    if given is None:
        log_z = partition.log_partition(model, sum_key, init=init, effort=effort and half)
    else:
        with Meter(half, "log Z") as meter:
            cells = Rows(model.coding(), given)
            quick = efforts.quickened(structure, sum_key)
            log_z = marginal.log_marginal(quick, sum_key, cells, meter)
        log_z = _shifted(log_z, -cells.log_within()[0])
    with Meter(half, "Mean goodness") as meter:
        chains = Ensemble(model, key, given, 1, meter, patient=effort is not None)
        for states, lines in chains.draws(*draws):
            batches.add(chains.goodness(states), lines)
    mean, lower, upper = batches.interval(chains.effective, batches.least, batches.most)
    value = float(log_z.value - mean)
    return Estimate(
        value=value,
        lower=value - math.hypot(log_z.value - log_z.lower, upper - mean),
        upper=value + math.hypot(log_z.upper - log_z.value, mean - lower),
        method="sample" if log_z.method == "exact" else "anneal",
        reliable=log_z.reliable and not chains.doubts,
        collapsed=log_z.collapsed,
        detail=f"{log_z.detail}; E[G] from {chains}",
        forward=None if log_z.forward is None else float(log_z.forward - mean),
        reverse=None if log_z.reverse is None else float(log_z.reverse - mean),
    )


def _with_bins(
    found: Estimate, model: Any, key: jax.Array, given: np.ndarray | None, options: dict[str, Any]
) -> Estimate:
    """Adds −E log p(entry | its bin), of the entries that are not given."""
    free = True if given is None else np.isnan(given)

    def surprise(rows: np.ndarray) -> np.ndarray:
        return -(model.coding().log_within(rows) * free).sum(-1)

    within = expectation(model, surprise, key, given=given, **options)
    total = _shifted(found, within.value)
    return dataclasses.replace(
        total,
        lower=total.value - math.hypot(found.value - found.lower, within.value - within.lower),
        upper=total.value + math.hypot(found.upper - found.value, within.upper - within.value),
        method=within.method if found.method == "exact" else found.method,
        reliable=found.reliable and within.reliable,
        detail=f"{found.detail}; within bins, {within.detail}",
    )


def _shifted(estimate: Estimate, by: float) -> Estimate:
    names = ("value", "lower", "upper", "forward", "reverse")
    known = {name: x for name in names if (x := getattr(estimate, name)) is not None}
    return dataclasses.replace(estimate, **{name: x + by for name, x in known.items()})


def _directed(
    model: Directed, key: jax.Array, given: np.ndarray | None, options: dict[str, Any]
) -> Estimate:
    """−E log p(x), less the terms of the prefix that is given."""
    known = 0.0
    if given is not None:
        model.turns.check_prefixes("given", given)
        known = directed.log_probs(model, given).value

    def surprise(rows: np.ndarray) -> np.ndarray:
        return known - np.asarray(directed.log_probs(model, rows).per_row)

    return expectation(model, surprise, key, given=given, **options)
