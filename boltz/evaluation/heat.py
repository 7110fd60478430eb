"""Heat capacity against temperature."""

import math
from typing import Any

import jax
import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import Model, checked_structure
from boltz.evaluation import ensemble
from boltz.evaluation.batch_means import BatchMeans, Interval
from boltz.evaluation.ensemble import Ensemble
from boltz.inference import effort as efforts
from boltz.inference.meter import Meter

NUM_SAMPLES = 2**15  # at each temperature
_DRAWING = 2  # the draws at all the temperatures may take this many times as long as an average's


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

    Args:
        model: An undirected model. G is that of the whole state, hidden units included.
        key: A JAX random key.
        temperatures: A list of them, or one. The model itself is at 1.
        given: One row, clamped where it is not NaN. A model with inputs needs them given.
        method: "exact", "sample", or "auto" for the first where it is cheap.
        num_samples: How many draws at each temperature, if it samples.
        effort: The most updates to spend on all the temperatures together.

    Returns:
        An Estimate with an entry for each temperature. A sampled one is `reliable` only if
        equilibrium was confirmed at all of them, and its `detail` names those where it was not.
    """
    structure, (given, _, _) = checked_structure(model), ensemble.held(model, given)
    shape, heats = _checked(temperatures)
    draws = ensemble.drawing(num_samples, NUM_SAMPLES, effort, _DRAWING / len(heats))
    if (found := ensemble.exact_moments(model, given, heats, method, effort)) is not None:
        return Estimate.exactly((found.variance / heats**2).reshape(shape), "by an exact sum")

    bounds, counts, mixed = np.empty((3, len(heats))), np.empty(len(heats), int), heats > 0
    with Meter(efforts.resolve(effort, structure), "Heat capacity") as meter:
        # The hot ones are quick, and leave their share of the effort to the cold ones.
        for done, index in enumerate(np.argsort(-heats).tolist()):
            part, own_key = meter.part(1 / (len(heats) - done)), jax.random.fold_in(key, index)
            chains = Ensemble(model, own_key, given, heats[index], part, patient=effort is not None)
            bounds[:, index], counts[index] = _variance(chains, draws)
            mixed[index] = not chains.doubts
    detail = f"{counts.min():,} draws or more at each temperature"
    if doubtful := [f"{heat:.4g}" for heat in heats[~mixed]]:
        detail += f"; not reliable, as equilibrium was not confirmed at T = {', '.join(doubtful)}"
    return Estimate.of(bounds.reshape(3, *shape), "sample", not doubtful, detail)


def _checked(temperatures: Any) -> tuple[tuple[int, ...], np.ndarray]:
    found = checks.sequence("temperatures", temperatures)
    if found.ndim > 1 or not found.size:
        raise InputError(
            f"temperatures has the shape {list(found.shape)}. Give one, or a list of one or more."
        )
    each = enumerate(found.ravel().tolist())
    return found.shape, np.array([checks.positive(f"temperatures[{i}]", x) for i, x in each])


def _variance(chains: Ensemble, draws: tuple[int, float | None]) -> tuple[Interval, int]:
    """Of g = G / T, as E[(g − c)²] − (E[g] − c)², and the number of draws.

    The centre c is the mean of the first draws, so the second term and its error are small.
    """
    batches, centre = BatchMeans((2,)), None
    for states, lines in chains.draws(*draws):
        goodness = chains.goodness(states)
        centre = goodness.mean() if centre is None else centre
        batches.add((goodness - centre)[:, None] ** [1, 2], lines)
    # A flip that is just too rare to have been seen costs about log(draws × units).
    unseen = math.log(chains.effective * states.shape[1]) ** 2
    least, most = np.minimum(batches.least, 0), np.maximum(batches.most, [0, unseen])
    (shift, _), *_ = found = batches.interval(chains.effective, least, most)
    return Interval(*(np.maximum(x[1] - shift**2, 0) for x in found)), batches.count
