"""Entropy and heat capacity, which follow from log Z and the mean and variance of G."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from boltz.core import checks, independent
from boltz.core.coding import Rows
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import Model, checked_structure
from boltz.core.space import Space
from boltz.core.structures import in_float64
from boltz.evaluation.averages import (
    BatchMeans,
    Chains,
    Ensemble,
    expectation,
    undirected_structure,
)
from boltz.inference import effort as efforts
from boltz.inference import exact, likelihood, marginal
from boltz.inference.effort import Meter
from boltz.inference.exact import CHEAP_SECONDS

_ENTROPY_SAMPLES, _HEAT_SAMPLES = 2**19, 2**15  # the latter at each temperature
_DRAWING = 2  # the draws at all the temperatures may take this many times as long as an average's
_MOMENT_SECONDS = 2.5e-8  # of one term at one temperature


def entropy(
    model: Model,
    key: jax.Array,
    *,
    given: Any = None,
    init: Any = None,
    method: str = "auto",
    num_samples: int | None = None,
    effort: int | None = None,
) -> Estimate:
    """S = −Σₓ p(x) log p(x) = log Z − E[G], in nats. Divide by log 2 for bits.

    It is exact up to about 29 coupled bits, more in a sparse graph, and for any number of
    independent units. Otherwise log Z is annealed, and errs low, and E[G] is sampled as by
    `expectation`. For a directed model it is −E[log p]. With real columns it is the differential
    entropy, in the columns' own units.

    Args:
        model: A model without hidden units.
        key: A JAX random key.
        given: One row, for the entropy of its NaN entries given the others. A model with inputs
            needs them given, and a directed one can be given only a prefix of its order.
        init: Rows that are typical of the model, for `log_partition`.
        method: "exact", "sample", or "auto" for the first where it is cheap.
        num_samples: How many draws go into E[G], if it samples. By default 524,288 (65,536 of a
            directed model), or as many as take several seconds.
        effort: The most updates to spend, as for `sample`. Annealing and sampling each get half.

    Returns:
        An `Estimate`. Unless it is exact, the errors of the two terms add in quadrature, and it is
            `reliable` only if both are.
    """
    if count := checked_structure(model).space.num_hidden:
        raise InputError(
            f"The model has {count} hidden units, so log Z − E[G] would be the entropy of the "
            "visible and hidden units together. Use a model without hidden units, or for the "
            "visible ones alone take −log_likelihood of the model's own samples."
        )
    ensemble = Ensemble(model, given, method, num_samples, effort)
    given, coding = ensemble.given, model.coding()
    mean = functools.partial(
        expectation, model, given=given, method=method, num_samples=num_samples, effort=effort
    )
    if ensemble.structure.normalised:  # G is log p, so log Z is that of the prefix
        log_z = 0.0
        if given is not None:
            ensemble.model.turns.check_prefixes("given", given)
            log_z = likelihood.score(model, given)[0]
        return mean(lambda rows: log_z - likelihood.score(model, rows), key)

    if (moments := _exact_moments(ensemble, np.ones(1))) is None:
        found = _sampled_entropy(ensemble, key, init)
    else:
        volume = coding.log_volume(ensemble.free[model.columns.space.real])
        found = Estimate.exactly(moments.log_sum[0] - moments.mean[0] + volume, "by an exact sum")
    if not model.columns.binned:
        return found
    # So far an entry has counted by its bin alone.
    free = True if given is None else np.isnan(given)
    within = mean(lambda x: -(coding.log_within(x) * free).sum(-1), jax.random.fold_in(key, 2))
    return _sum(found, within, "within bins,")


def _sampled_entropy(ensemble: Ensemble, key: jax.Array, init: Any) -> Estimate:
    model, (sum_key, key) = ensemble.model, jax.random.split(key)
    half, means, within = max(1, ensemble.budget // 2), BatchMeans(), 0.0
    if ensemble.given is None:
        log_z = likelihood.log_partition(model, sum_key, init=init, effort=ensemble.effort and half)
    else:
        given = Rows(model.coding(), ensemble.given)
        with Meter(half, "log Z") as meter:
            quick = efforts.quickened(ensemble.structure, sum_key)
            log_z = marginal.log_marginal(quick, sum_key, given, meter)
        within = given.log_within()[0]  # which that sum includes, and G does not
    with Meter(half, "Mean goodness") as meter:
        chains = Chains(ensemble, key, meter)
        for states, lineages in chains.draws(_ENTROPY_SAMPLES):
            means.add(-chains.goodness(states), lineages)
    bounds = means.interval(chains.effective, means.least, means.most) - within
    return _sum(log_z, Estimate.of(bounds, "sample", not chains.doubts, str(chains)), "E[G] from")


def _sum(first: Estimate, mean: Estimate, name: str) -> Estimate:
    """Of two whose errors are independent. Only the `first` may have been annealed."""
    value = float(first.value + mean.value)
    return dataclasses.replace(
        first,
        value=value,
        lower=value - math.hypot(first.value - first.lower, mean.value - mean.lower),
        upper=value + math.hypot(first.upper - first.value, mean.upper - mean.value),
        method=mean.method if first.method == "exact" else first.method,
        reliable=first.reliable and mean.reliable,
        detail=f"{first.detail}; {name} {mean.detail}",
        per_row=None,
        forward=None if first.forward is None else first.forward + mean.value,
        reverse=None if first.reverse is None else first.reverse + mean.value,
    )


def heat_capacity(
    model: Model,
    key: jax.Array,
    temperatures: Any,
    *,
    given: Any = None,
    method: str = "auto",
    num_samples: int | None = None,
    effort: int | None = None,
) -> Estimate:
    """C(T) = Var(G) / T² under p(x) ∝ exp(G(x) / T), for the whole model and not for each unit.

    One enumeration serves all the temperatures, up to about 25 coupled bits for 20 of them. Beyond
    that each is sampled apart, as by `expectation`. The result then lacks the variance between any
    modes that the chains missed.

    Args:
        model: An undirected model. G is that of the whole state, hidden units included.
        key: A JAX random key.
        temperatures: A list of them, or one. The model itself is at 1.
        given: One row, clamped where it is not NaN. A model with inputs needs them given.
        method: "exact", "sample", or "auto" for the first where it is cheap.
        num_samples: How many draws at each temperature, if it samples. By default 32,768, or as
            many as take several seconds in all.
        effort: The most updates to spend on all the temperatures together, as for `sample`.

    Returns:
        An `Estimate` with an entry for each temperature. A sampled one is `reliable` only if
            equilibrium was confirmed at all of them, and its `detail` names those where it was not.
    """
    undirected_structure(model, "temperature")
    ensemble = Ensemble(model, given, method, num_samples, effort)
    listed = checks.sequence("temperatures", temperatures)
    if listed.ndim > 1 or not listed.size:
        raise InputError(
            f"temperatures has the shape {list(listed.shape)}. Give one, or a list of one or more."
        )
    each = enumerate(listed.ravel().tolist())
    heats = np.array([checks.positive(f"temperatures[{i}]", x) for i, x in each])
    if (found := _exact_moments(ensemble, heats)) is not None:
        capacity = found.variance / heats**2
        return Estimate.exactly(capacity.reshape(listed.shape), "by an exact sum")

    bounds, counts, mixed = np.empty((3, len(heats))), np.empty(len(heats), int), heats > 0
    with Meter(ensemble.budget, "Heat capacity") as meter:
        # The hot ones are quick, and leave their share of the effort to the cold ones.
        for done, index in enumerate(np.argsort(-heats).tolist()):
            part = meter.part(1 / (len(heats) - done))
            chains = Chains(ensemble, jax.random.fold_in(key, index), part, heats[index])
            bounds[:, index], counts[index] = _variance(chains, _DRAWING / len(heats))
            mixed[index] = not chains.doubts
    detail = f"{counts.min():,} draws or more at each temperature"
    if doubtful := [f"{heat:.4g}" for heat in heats[~mixed]]:
        detail += f"; not reliable, as equilibrium was not confirmed at T = {', '.join(doubtful)}"
    return Estimate.of(bounds.reshape(3, *listed.shape), "sample", not doubtful, detail)


def _variance(chains: Chains, share: float) -> tuple[np.ndarray, int]:
    """Of g = G / T with its bounds, as E[(g − c)²] − (E[g] − c)², and the number of draws.

    The centre c is the mean of the first draws, so the second term and its error are small.
    """
    means, centre = BatchMeans(), None
    for states, lineages in chains.draws(_HEAT_SAMPLES, share):
        goodness = chains.goodness(states)
        centre = goodness.mean() if centre is None else centre
        means.add((goodness - centre)[:, None] ** [1, 2], lineages)
    # A flip that is just too rare to have been seen costs about log(draws × units).
    unseen = math.log(chains.effective * states.shape[1]) ** 2
    least, most = np.minimum(means.least, 0), np.maximum(means.most, [0, unseen])
    shifts, squares = means.interval(chains.effective, least, most).T
    return np.maximum(squares - shifts[0] ** 2, 0), means.count


class Moments(NamedTuple):
    """Of G, under p ∝ exp βG."""

    log_sum: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    def pooled(self) -> "Moments":
        """Of the mixture of the parts along the first axis."""
        log_sum = independent.log_sum_exp(self.log_sum.T)
        shares = np.exp(self.log_sum - log_sum)
        mean = (shares * self.mean).sum(0)
        return Moments(log_sum, mean, (shares * (self.variance + (self.mean - mean) ** 2)).sum(0))


def _exact_moments(ensemble: Ensemble, temperatures: np.ndarray) -> Moments | None:
    """At each temperature, by one enumeration in float64; or None if they are to be sampled."""
    structure = ensemble.structure
    weights = jax.tree.leaves(structure.weights) if structure.pairwise else []
    coupled = not structure.pairwise or any(np.asarray(x).any() for x in weights)
    terms = exact.cost(structure, ensemble.free) if coupled else 1
    seconds = ensemble.seconds_of(terms) + terms * len(temperatures) * _MOMENT_SECONDS
    if not ensemble.is_exact(seconds, 2 * CHEAP_SECONDS):
        return None
    parts = _parts(ensemble, 1 / temperatures, coupled=coupled)
    return functools.reduce(lambda *both: Moments(*np.stack(both, 1)).pooled(), parts)


def _parts(ensemble: Ensemble, betas: np.ndarray, *, coupled: bool) -> Iterator[Moments]:
    """As in `exact`, units that are independent given the others are summed in closed form. They
    add their own mean and variance to those of the states that are listed."""
    structure: Any = in_float64(ensemble.structure)
    space, units, free = structure.space, ensemble.units, ensemble.free

    def part(listed: np.ndarray, summed: Space | None = None, fields: Any = None) -> Moments:
        def at(beta: float) -> Moments:
            log_sum, mean, variance = _independent(summed, fields, beta) if summed else (0, 0, 0)
            return Moments(beta * listed + log_sum, listed + mean, np.asarray(variance)).pooled()

        return Moments(*np.transpose(list(map(at, betas))))

    if not coupled:
        yield part(structure.goodness(units), space[free], structure.bias[None, free])
        return
    for piece in exact.pieces(structure, units, free):
        if piece.summed is None or not len(piece.summed.units):
            yield part(piece.terms.ravel())
            continue
        fields = piece.fields.reshape(piece.terms.size, -1)
        listed = piece.terms.ravel() - piece.summed.log_sum(fields)
        fields, log_stretch = piece.summed.whitened(fields)
        found = part(listed, space[piece.summed.units], fields)
        yield found._replace(log_sum=found.log_sum + log_stretch)


def _independent(space: Space, fields: np.ndarray, beta: float) -> Moments:
    """Of G = fields · x − Σ z²/2, for independent units: [cases, units] -> [cases]."""
    means = independent.mean(space, beta * fields)
    terms, off = fields * means, space.off
    centres = space.within_groups(lambda table: table.sum(-1, keepdims=True), terms, 0, terms)
    spreads = np.where(
        space.grouped, means * (fields - centres) ** 2, fields**2 * (1 - means) * (means - off)
    )
    if space.has_reals:  # each is normal, with the mean `fields` and the variance 1 / β
        terms = np.where(space.real, (fields**2 - 1 / beta) / 2, terms)
        spreads = np.where(space.real, 1 / (2 * beta**2), spreads)
    log_sum = independent.log_normaliser(space, beta * fields, beta)
    return Moments(log_sum, terms.sum(-1), spreads.sum(-1))
