"""The coordinates in which a model with triplets or V(K) learns.

Its terms are products of y = (0/1 state) − rates, so that a step in one order leaves the lower ones
much as they were (Melchior, Fischer and Wiskott 2016). V is learned as

    V(K) = rises[0] + … + rises[K − 1] − (pairs and triplets, at the mean state with K on).

So the couplings cannot raise a number of active units that the data never reach, and when chains
stray above the data's largest K, every larger K falls too.
"""

from typing import Any

import numpy as np
from scipy import special

from boltz.core.space import backend
from boltz.core.terms import Terms, Triplets

_ROUNDING = 1e-11  # what a change of variable and its inverse leave of a zero


def mean_states(rates: np.ndarray) -> np.ndarray:
    """The mean y of independent units under a common field that turns on K = 0, 1, … n of them on
    average: [units] -> [units + 1, units]."""
    odds, count = special.logit(rates), np.arange(len(rates) + 1)[:, None]
    field = np.zeros(count.shape)
    for step in 32 * 0.5 ** np.arange(40):
        field -= step * np.sign(special.expit(odds + field).sum(1, keepdims=True) - count)
    return special.expit(odds + field) - rates


def literal(held: Terms, triplets: Triplets, off: float, rates: Any, means: Any) -> Terms:
    """The terms in the units' own values. `held.potential` holds the rises: [units]."""
    xp, scale = backend(held.bias), np.full(len(rates), 1 / (1 - off), np.float32)
    if held.potential is not None:
        potential = xp.pad(held.potential.cumsum(), (1, 0)) - triplets.interaction(held, means)
        held = held._replace(potential=potential - potential[0])
    return triplets.substituted(held, -off * scale - rates, scale)


def held(terms: Terms, triplets: Triplets, off: float, rates: Any, means: Any) -> Terms:
    """The inverse of `literal`, in float64 on the host."""
    terms = triplets.substituted(terms, off + (1 - off) * rates, np.full(len(rates), 1 - off))
    # V is taken about the couplings as they will be held.
    terms = Terms._make(map(_rounded, terms))._replace(potential=terms.potential)
    if terms.potential is None:
        return terms
    rises = np.diff(terms.potential + triplets.interaction(terms, means))
    return terms._replace(potential=_rounded(rises))


def _rounded(array: np.ndarray | None) -> np.ndarray | None:
    if array is None:
        return None
    return np.where(np.abs(array) < _ROUNDING, 0, array).astype(np.float32).astype(np.float64)
