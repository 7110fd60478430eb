"""The validation likelihood, and which model it favours."""

from typing import Any

import jax
import numpy as np

from boltz.core.coding import Rows
from boltz.core.estimate import Estimate
from boltz.core.structures import Network, Structure
from boltz.core.weights import shares_of
from boltz.estimators import exact
from boltz.inference import effort as efforts
from boltz.inference import partition, patterns
from boltz.inference.likelihood import normalise, normaliser
from boltz.inference.marginal import log_marginal
from boltz.learning.settings import Settings

_SHARE = 0.15  # of a run's work, spent on all its validations together
_NUM_CHAINS = 128
_TOLERANCE = 0.1
_RETRY = 4  # the factor by which the effort grows when a promising estimate has collapsed
COST_WITH_RETRY = 1 + _RETRY


def validate(
    model: Any,
    key: jax.Array,
    rows: np.ndarray,
    weights: np.ndarray | None,
    settings: Settings,
    best: Estimate | None,
    *,
    retry: bool,
) -> Estimate:
    """The mean log-likelihood of `rows`, with an effort in proportion to the run's."""
    structure = model.structure()
    effort, chosen = _effort(structure, settings), _affordable(model, rows)
    rows, shares = rows[chosen], None if weights is None else shares_of(weights[chosen])
    marginal_key, partition_key = jax.random.split(key)
    encoded, cheap = Rows(model.coding(), rows), partition.is_cheap(structure, effort)
    marginal = log_marginal(
        structure, marginal_key, encoded, effort, shares=shares, tolerance=_TOLERANCE
    )

    def normalised(effort: int) -> Estimate:
        options: dict[str, Any] = {"num_chains": _NUM_CHAINS, "tolerance": _TOLERANCE}
        log_z = normaliser(model, partition_key, rows, shares, effort, cheap=cheap, **options)
        return normalise(marginal, log_z)

    estimate = normalised(effort)
    if retry and estimate.collapsed and (best is None or estimate.value > best.value):
        return normalised(_RETRY * effort)
    return estimate


def displaces(new: Estimate, best: Estimate | None) -> bool:
    """Collapsed weights understate Z, and so flatter a model by an amount that nothing bounds."""
    if best is None or best.collapsed:
        return True
    return not new.collapsed and new.value > best.value


def _affordable(model: Any, rows: np.ndarray) -> np.ndarray:
    """The indices of the rows to use. Where each needs a sum of its own, a fixed subset serves."""
    structure, space = model.structure(), model.columns.space
    if model.columns.inputs or np.isnan(rows).any():
        return patterns.evenly_spaced(len(rows), int(np.clip(2**16 // space.size, 128, 1024)))
    if exact.log2_enumerated(structure, np.arange(space.size) >= space.num_visible):
        return patterns.evenly_spaced(len(rows), max(256, 2**17 // space.num_hidden))
    return np.arange(len(rows))


def _effort(structure: Structure, settings: Settings) -> int:
    size, work = structure.space.size, []
    if settings.steps is not None:
        sweeps = settings.dream_sweeps / (1 if settings.sampler == "gibbs" else 4)
        work.append(settings.steps * settings.num_chains * (sweeps + 2) * size)
    if settings.minutes is not None:
        work.append(efforts.updates_in(60 * settings.minutes, structure))
    # Even the shortest run can afford a few hundred sweeps, or a small enumeration.
    least = max(256 * _NUM_CHAINS * size, 2**24)
    if isinstance(structure, Network):
        least = min(least, efforts.updates_in(2, structure))
    return max(least, int(_SHARE * min(work) / (settings.validations + 3)))
