"""Telling from its parameters that a model has learned nothing of how its columns are related.

`fit` sets the visible biases from the data before its first step, so those say nothing.
"""

from typing import Any

import jax
import numpy as np
from scipy import stats

from boltz.models.directed import SMALL, Autoregressive
from boltz.models.maxent import MaxEnt
from boltz.models.nets import NETS
from boltz.models.pairwise import _FIRST_WEIGHTS, Pairwise

_MOST_TESTED = 10_000  # weights
_FAINT = 5e-4


def has_first_weights(model: Any) -> bool | None:
    """Whether what couples its columns is as a constructor leaves it. None if nothing tells."""
    if isinstance(model, MaxEnt | Autoregressive | Pairwise) and model.has_own_code():
        return None
    if isinstance(model, MaxEnt):
        arrays = model.to_arrays()
        terms = [arrays[x] for x in ("weights", "triplet_weights", "potential") if x in arrays]
        return not any(map(np.any, terms)) if terms else model.is_untrained()
    if isinstance(model, Autoregressive):
        last = (name for name in model.masks() if not name.startswith("hidden"))
        return all(np.abs(model.masked(name)).max() <= SMALL for name in last)
    if isinstance(model, Pairwise):
        weights = np.concatenate([*map(np.ravel, jax.tree.leaves(model.structure().weights))])
        return _are_noise(weights[weights != 0]) if len(weights) else model.is_untrained()
    if type(net := getattr(model, "net", None)) in NETS.values():
        return not np.any(net.readout[...])  # type: ignore[union-attr]
    return None


def has_faint_weights(model: Any) -> bool:
    """Whether no coupling is as large as one step of learning would make it."""
    if not isinstance(model, Pairwise) or model.has_own_code():
        return False
    sizes = [np.abs(x).max() for x in jax.tree.leaves(model.structure().weights) if x.size]
    return bool(sizes) and max(sizes) < _FAINT


def _are_noise(weights: np.ndarray) -> bool:
    """Weights that are merely small, such as one value on every edge, are not."""
    if not len(weights):
        return True
    if np.abs(weights).max() > 7 * _FIRST_WEIGHTS:
        return False
    return bool(stats.kstest(weights[:_MOST_TESTED] / _FIRST_WEIGHTS, "norm").pvalue > 1e-12)
