"""Similar sequences: their clusters, for a split, and the number of each one's neighbours.

The *identity* of two rows is the share of all columns in which they are equal. A gap equals a gap,
and an unknown entry equals only another unknown one. Two rows are neighbours if their identity
reaches the threshold. (adabmDCA 1.0.0 needs it to be above, so its weights differ where the
threshold times the length is a whole number.)

A cluster is a connected set of neighbours (single linkage), so no held-out sequence is a neighbour
of a training one. Chains of them can join distant sequences, and fragments that are mostly gaps
join each other: if one cluster takes most of a family, raise the threshold.

Both results are exact, in time that grows with the square of the number of different rows. An
identity of 1 needs only a sort.
"""

import itertools
import logging
from collections.abc import Callable, Iterator

import numpy as np

from boltz.core.errors import InputError
from boltz.data import stored

TILE = 2048  # rows on each side of a block of pairs
BATCH = 1 << 22  # entries compared at once
_SAMPLE = 512  # rows on which the screen is tried
_UNKNOWN = -128  # the symbol for NaN, which is no code and no spin
# Comparing one site of a pair in full takes about as long as this many terms of a matrix product.
_COMPARISON = 20
_SLOW = 10**12  # sites of pairs, beyond which the wait is about half a minute or more
_STRIP = 64  # rows compared with a tile at once, so that the counts stay in the cache
_CROWDED = 0.08  # the share of a tile's pairs beyond which it is quicker to compare them all

_log = logging.getLogger("boltz")


def clusters(rows: np.ndarray, identity: float = 0.8) -> np.ndarray:
    """[rows]: the single-linkage cluster of each row, numbered from 0 in order of appearance.

    Two rows of different clusters have an identity below `identity`.

    >>> clusters(np.array([[1, 2, 3, 4], [5, 5, 5, 5], [1, 2, 3, 0], [1, 2, 0, 0]]), 0.75)
    array([0, 1, 0, 0])
    """
    from scipy.sparse import coo_array, csgraph

    if not 0 < identity <= 1:
        raise InputError(
            f"The identity of a cluster is {identity}, but must be in (0, 1]: try 0.8."
        )
    if len(rows) == 0:
        return np.zeros(0, np.int64)
    codes, inverse = _distinct(rows)
    labels = np.arange(len(codes), dtype=np.int32)
    quicker = "--split=cluster:1 keeps only equal rows together"
    for i, j in _close_pairs(codes, identity, labels, quicker):
        graph = coo_array((np.ones(len(i), bool), (labels[i], labels[j])), (len(labels),) * 2)
        labels[:] = csgraph.connected_components(graph, directed=False)[1][labels]
    _, firsts, merged = np.unique(labels[inverse], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[merged]


def neighbours(rows: np.ndarray, identity: float = 0.8) -> np.ndarray:
    """[rows]: how many rows have at least `identity` with each, itself included.

    >>> neighbours(np.array([[1, 2, 3, 4], [5, 5, 5, 5], [1, 2, 3, 0], [1, 2, 0, 0]]), 0.75)
    array([2, 1, 3, 2])
    """
    codes, inverse = _distinct(rows)
    counts = copies = np.bincount(inverse)
    quicker = "--reweight=none does without, or --reweight=1 counts copies"
    for i, j in _close_pairs(codes, identity, np.arange(len(codes), dtype=np.int32), quicker):
        both = np.bincount(i, copies[j], len(codes)) + np.bincount(j, copies[i], len(codes))
        counts = counts + both.astype(int)
    return counts[inverse]


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different rows, with each column's symbols numbered from 0, and which each row is."""
    parts = [
        stored.compact(np.where(np.isnan(x), _UNKNOWN, x) if x.dtype.kind == "f" else x)
        for x in stored.chunks(rows)
    ]
    columns = (np.unique(x, return_inverse=True)[1] for x in np.concatenate(parts).T)
    codes = np.stack([stored.compact(x) for x in columns], axis=1)
    whole_rows = codes.view(f"V{codes.itemsize * codes.shape[1]}").ravel()
    _, firsts, inverse = np.unique(whole_rows, return_index=True, return_inverse=True)
    return codes[firsts], inverse


def _close_pairs(
    codes: np.ndarray, identity: float, labels: np.ndarray, quicker: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The pairs i > j that have at least `identity`, a tile at a time. Those that share one of the
    `labels` are not compared, and the caller may merge labels as it goes.
    """
    count, width = codes.shape
    if (needed := next(x for x in range(width + 1) if x / width >= identity)) == width:
        return
    if count**2 // 2 * width > _SLOW:
        told = "Comparing every two of %s different rows can take long. %s, by a sort."
        _log.warning(told, f"{count:,}", quicker)
    screen, _ = min((_screen(codes, needed, k) for k in (2, 4, 8)), key=lambda found: found[1])
    step = max(1, BATCH // width)
    for left, top in itertools.combinations_with_replacement(range(0, count, TILE), 2):
        own, other = slice(top, top + TILE), slice(left, left + TILE)
        if not np.ptp(np.append(labels[own], labels[other])):
            continue
        passed = screen(codes[own], codes[other])
        if top == left:
            passed &= np.tri(len(passed), k=-1, dtype=bool)
        if crowded := np.count_nonzero(passed) > _CROWDED * passed.size:
            passed &= _equal_sites(codes[own], codes[other]) >= needed
        pairs = np.flatnonzero(passed)  # several times as fast as np.nonzero
        for start in range(0, len(pairs), step):
            i, j = np.divmod(pairs[start : start + step], passed.shape[1])
            kept = labels[own][i] != labels[other][j]
            i, j = i[kept] + top, j[kept] + left
            close = slice(None) if crowded else (codes[i] == codes[j]).sum(1, np.int32) >= needed
            if len(i := i[close]):
                yield i, j[close]


def _equal_sites(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """[own, other]. Bytes add fastest, so the sites are counted 255 at a time."""
    total, sites = np.zeros((len(own), len(other)), np.int32), np.ascontiguousarray(other.T)
    for top in range(0, len(own), _STRIP):
        strip = own[top : top + _STRIP].T[:, :, None]
        for start in range(0, len(sites), 255):
            part = np.zeros((strip.shape[1], len(other)), np.uint8)
            for site in range(start, min(start + 255, len(sites))):
                part += (strip[site] == sites[site]).view(np.uint8)
            total[top : top + _STRIP] += part
    return total


def _screen(codes: np.ndarray, needed: int, classes: int) -> tuple[Callable, float]:
    """A test that rules out most pairs with one matrix product, and never a close one; and its
    cost for each site of a pair, with that of the full comparisons which it leaves.

    Each column's symbols are dealt into k classes of about equal frequency. Equal symbols share a
    class, so two rows agree in class at least as often as in symbol. A class is a row of a Hadamard
    matrix without its first entry: k − 1 signs, whose product with the same class is k − 1, and
    with another −1. For proteins, k = 2 is a twenty-first of the work of one-hot vectors.
    """
    from scipy.linalg import hadamard

    dealt = [_deal(np.bincount(column), classes) for column in codes.T]
    starts = np.cumsum([0, *map(len, dealt[:-1])])
    signs = hadamard(classes, np.float32)[np.concatenate(dealt), 1:]

    def passes(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        x, y = (signs.take(rows + starts, axis=0).reshape(len(rows), -1) for rows in (own, other))
        return x @ y.T >= classes * needed - codes.shape[1]  # small integers are exact in float32

    sample = codes[:: -(-len(codes) // _SAMPLE)]
    in_vain = passes(sample, sample) & (_equal_sites(sample, sample) < needed)
    return passes, classes - 1 + _COMPARISON * float(in_vain.mean())


def _deal(counts: np.ndarray, classes: int) -> np.ndarray:
    """A class for each symbol: the commonest first, each to the emptiest class."""
    dealt, totals = np.zeros(len(counts), int), [0] * classes
    for symbol in np.argsort(-counts, kind="stable"):
        dealt[symbol] = emptiest = totals.index(min(totals))
        totals[emptiest] += counts[symbol]
    return dealt
