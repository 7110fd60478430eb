"""Which pairs of categorical sites to couple, where there is no room for all of them."""

from typing import Any

import numpy as np
from scipy import special

from boltz.core.pairs import less_average_product
from boltz.core.weights import resampled, shares_of

_MOST_ROWS = 2**14


def strongest(rows: Any, weights: np.ndarray | None, num_states: int, count: int) -> np.ndarray:
    """The `count` pairs with the most mutual information: [count, 2].

    Coupled sites nearly always share information, though most that share it are not coupled. Pairs
    are taken in turn by that and by what is left of it after the average-product correction, which
    sees past shared descent, but would by itself pass over a site that is coupled to many.
    """
    size = min(len(rows), _MOST_ROWS)
    chosen = resampled(shares_of(np.ones(len(rows)) if weights is None else weights), size, 0.5)
    sites = np.nan_to_num(np.asarray(rows[chosen]), nan=num_states).T.astype(np.intp, order="C")
    width, information = num_states + 1, np.zeros((len(sites),) * 2)  # the last code is unknown
    for i, first in enumerate(width * sites[:-1]):
        tables = np.array([np.bincount(first + x, minlength=width**2) for x in sites[i + 1 :]])
        joint = tables.reshape(-1, width, width)[:, :-1, :-1] / size
        known = np.maximum(joint.sum((1, 2), keepdims=True), 1 / size)
        apart = joint.sum(1, keepdims=True) * joint.sum(2, keepdims=True) / known
        information[i, i + 1 :] = special.rel_entr(joint, apart).sum((1, 2))
    ends = np.triu_indices(len(sites), 1)
    scores = np.array([information[ends], less_average_product(information + information.T)[ends]])
    ranks = np.argsort(-scores, kind="stable").argsort().min(0)
    return np.column_stack(ends)[np.argsort(ranks, kind="stable")[:count]]
