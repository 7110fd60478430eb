"""Distances between the mean features of two sets of points: moments, and a kernel's.

With k(x, y) = φ(x)·φ(y), the squared distance between the means of φ over X and over Y is

    mean k(X, X) + mean k(Y, Y) − 2 mean k(X, Y),

the maximum mean discrepancy (Gretton, Borgwardt, Rasch, Schölkopf and Smola, 2012). The features
of k = (x·y)ⁿ are all the products of n coordinates, so it compares every moment of order n
without listing them.
"""

import math

import numpy as np

from boltz.evaluation.comparison import Comparison, standardised

ORDERS = (1, 2, 3)

_MOST_BLOCKS = 64  # the errors come from the spread among blocks of points


def usable(count: int) -> int:
    """The most points, up to `count`, that fill equal blocks."""
    return next((n for n in range(count, 0, -1) if n % _block_size(n) == 0), 0)


def discrepancies(samples: np.ndarray, real: np.ndarray, reference: np.ndarray) -> list[Comparison]:
    """Of `samples` and of `real` from `reference`: each [a usable count, units], centred.

    Returns the root mean square error in the moments of each order, which includes sampling
    noise; and last the squared kernel distance, which is unbiased and so can fall below zero.
    """
    width = 2 * float(np.square(reference).sum(1).mean()) or 1.0  # the mean squared distance
    within = _block_means(reference, reference, width)
    tables = []
    for points in (samples, real):
        across = _block_means(points, reference, width)
        tables.append(_block_means(points, points, width) + within - across - across.mT)
    (*ours, our_kernel), (*theirs, their_kernel) = tables
    count, units = len(samples), float(samples.shape[1])
    moments = [
        _roots(_compared(a / units**order, b / units**order, count))
        for order, a, b in zip(ORDERS, ours, theirs, strict=True)
    ]
    return [*moments, _compared(our_kernel, their_kernel, count)]


def _block_size(count: int) -> int:
    return -(-count // _MOST_BLOCKS)


def _block_means(first: np.ndarray, second: np.ndarray, width: float) -> np.ndarray:
    """The mean of each kernel between each two blocks: [kernels, blocks, blocks]."""
    size = _block_size(len(first))
    count = len(first) // size
    means = np.empty((len(ORDERS) + 1, count, count))
    lengths = np.square(second).sum(1)
    for block, points in enumerate(first.reshape(count, size, -1)):
        products = points @ second.T
        squared = np.maximum(np.square(points).sum(1)[:, None] + lengths - 2 * products, 0)
        # A wide Gaussian sees little but means, and a narrow one little but near copies. The cap
        # keeps the narrowest from denormal numbers, which are slow.
        wide = np.exp(-np.minimum(squared / np.float32(width), 5))
        middle = np.square(np.square(wide))
        smooth = (wide + middle + np.square(np.square(middle))) / 3
        # With no pair of equal index the estimate is unbiased, and comparable between tables.
        own = np.arange(size)
        smooth[own, block * size + own] = 0
        square = np.square(products)
        for index, values in enumerate((products, square, square * products, smooth)):
            means[index, block] = values.sum(0, np.float64).reshape(count, size).sum(1) / size**2
    means[-1] *= len(first) / (len(first) - 1)
    return means


def _compared(ours: np.ndarray, theirs: np.ndarray, count: int) -> Comparison:
    excess = standardised((ours - theirs).mean(), _error(ours - theirs), count)
    return Comparison(
        float(ours.mean()), _error(ours), float(theirs.mean()), _error(theirs), excess
    )


def _error(table: np.ndarray) -> float:
    """The standard error of the mean of a symmetric table, [blocks, blocks].

    Its variance has a part from single blocks and one from pairs, which is all that there is when
    the two sets agree. The jackknife counts the second twice (Efron and Stein, 1981).
    """
    count, diagonal = len(table), np.diag(table)
    others = table.sum(1) - diagonal
    without = (table.sum() - 2 * others - diagonal) / (count * (count - 1))
    jackknife = (count - 1) * without.var()
    shift = others / (count - 2) - others.sum() / (2 * (count - 1) * (count - 2))
    residual = table - shift[:, None] - shift
    np.fill_diagonal(residual, 0)
    pairs = 2 * np.square(residual).sum() / (count**3 * (count - 3))
    return math.sqrt(max(jackknife - pairs, pairs))


def _roots(squares: Comparison) -> Comparison:
    def root(square: float, error: float) -> tuple[float, float]:
        low, middle, high = (math.sqrt(max(square + x, 0)) for x in (-error, 0, error))
        return middle, (high - low) / 2

    return Comparison(
        *root(squares.value, squares.error), *root(squares.real, squares.real_error), squares.excess
    )
