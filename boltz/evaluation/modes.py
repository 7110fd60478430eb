"""A division of states into modes, and a test of each mode's share.

Each state has a *summit*, where greedy sweeps take it. The summits are divided into cells by
k-means. A cell that chains leave within a few sweeps is no mode, and joins the one that they
go to. None of this knows which set a state is from, so the test of the shares is exact for
independent states, however well the cells suit the model.
"""

import numpy as np
from scipy import stats

from boltz.inference import bases

NUM_CELLS = 64
MOST_LEAVING = 1 / 3  # of a mode's chains

_ROUNDS = 6
_LEAST_CHAINS = 32  # from a cell


def centres(summits: np.ndarray) -> np.ndarray:
    """Of the cells, which grow from the commonest summits and from those far from them."""
    keys = summits @ np.random.default_rng(0).random(summits.shape[1])
    _, first, counts = np.unique(keys.round(9), return_index=True, return_counts=True)
    if len(first) <= NUM_CELLS:
        return summits[first]
    ranked = np.argsort(-counts, kind="stable")[: np.clip((counts > 2).sum(), 1, NUM_CELLS // 2)]
    found = summits[bases.far_apart(summits, NUM_CELLS, first[ranked])]
    for _ in range(_ROUNDS):
        members = cells_of(summits, found)[:, None] == np.arange(len(found))
        members = members[:, members.any(0)]
        found = (members / members.sum(0)).T.astype(np.float32) @ summits
    return found


def cells_of(summits: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The nearest of `centres` to each."""
    return (np.square(centres).sum(1) - 2 * summits @ centres.T).argmin(1)


def repeats(cells: np.ndarray) -> np.ndarray:
    """How many chains to run from each state, so that a small cell keeps none by chance."""
    return -(-_LEAST_CHAINS // np.bincount(cells)[cells])


def joined(before: np.ndarray, after: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """The mode of each of `count` cells, from chains' cells `before` and `after` a few sweeps."""
    mode = np.arange(count)
    # A cell that nothing started in goes where the first chain that reached it came from.
    for cell in np.setdiff1d(mode, before):
        mode[cell] = before[(after == cell).argmax()]
    while True:
        moves = np.zeros((count, count))
        np.add.at(moves, (mode[before], mode[after]), weights)
        sizes = moves.sum(1)
        np.fill_diagonal(moves, 0)
        leaving = moves.sum(1) / np.maximum(sizes, 1e-9)
        if leaving.max() <= MOST_LEAVING:
            return np.unique(mode, return_inverse=True)[1]
        mode[mode == leaving.argmax()] = moves[leaving.argmax()].argmax()


def p_values(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Fisher's exact test of each mode's share, two-sided, on counts of independent states."""
    own, both = np.round(ours), np.round(ours) + np.round(theirs)
    total, drawn = max(both.sum(), 1), own.sum()
    low, high = (
        stats.hypergeom.cdf(own, total, both, drawn),
        stats.hypergeom.sf(own - 1, total, both, drawn),
    )
    return np.minimum(1, 2 * np.minimum(low, high))
