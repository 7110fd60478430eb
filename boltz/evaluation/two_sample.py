"""Two-sample tests: moments and a kernel, a classifier, and nearest neighbours.

Each measures how far some samples lie from reference rows, and how far as many real rows do. They
are written in NumPy because they would take longer to compile than they take to run.

The errors of the classifier and the neighbours are for the trained network and the searched rows at
hand.
"""

import dataclasses
import math

import numpy as np
from scipy.special import expit

from boltz.core.coding import Coding
from boltz.core.columns import Columns

ORDERS = (1, 2, 3)

_FARTHEST = 100  # of a coordinate, so that the cube of a product of points is a finite float32
_MOST_BLOCKS = 64  # the errors of the discrepancies come from the spread among blocks of points
_CHUNK = 2**21  # distances, or coordinates, at a time
_HIDDEN, _BATCH = 64, 128
_STEPS, _LEAST_STEPS, _FULL_WIDTH = 600, 100, 256  # wider points get fewer steps
_RATE, _DECAY = 0.02, 0.3

Network = list[np.ndarray]  # weights and biases of the hidden layer, and then of the output


@dataclasses.dataclass(frozen=True)
class Comparison:
    """One measure of sample quality.

    Attributes:
        value: The measure, of the samples.
        error: Its standard error.
        real: The same measure of held-out rows, which is what a perfect sampler would get.
        real_error: Its standard error.
        excess: How far `value` lies above `real`, in standard errors of their difference.
    """

    value: float
    error: float
    real: float
    real_error: float
    excess: float


def _compared(ours: np.ndarray, theirs: np.ndarray, count: int) -> Comparison:
    """From a number for each of `count` rows, or a table of them for each two blocks of rows.

    Entry i of both may have something in common, such as inputs.
    """
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    difference = (ours - theirs).mean()
    # If all the rows differ alike they show no spread, but one more might not have.
    error = max(_error(ours - theirs), abs(difference) / count)
    excess = float(difference / error) if error > 0 else 0.0
    return Comparison(
        float(ours.mean()), _error(ours), float(theirs.mean()), _error(theirs), excess
    )


def _error(table: np.ndarray) -> float:
    """The standard error of the mean of a list, or of a symmetric table, [blocks, blocks].

    The latter's variance has a part from single blocks and one from pairs, which is all that there
    is when the two sets agree. The jackknife counts the second twice (Efron and Stein, 1981).
    """
    if table.ndim == 1:
        return float(table.std(ddof=1)) / math.sqrt(len(table))
    count, diagonal = len(table), np.diag(table)
    others = table.sum(1) - diagonal
    without = (table.sum() - 2 * others - diagonal) / (count * (count - 1))
    jackknife = (count - 1) * without.var()
    shift = others / (count - 2) - others.sum() / (2 * (count - 1) * (count - 2))
    residual = table - shift[:, None] - shift
    np.fill_diagonal(residual, 0)
    pairs = 2 * np.square(residual).sum() / (count**3 * (count - 3))
    return math.sqrt(max(jackknife - pairs, pairs))


class Embedding:
    """Rows as points, among which distances and moments mean the same for every type of column.

    A two-valued column is 0 or 1, a category is one-hot, and a real column has the standard
    deviation of a fair bit, 1/2. The origin is the mean of `rows`, and an unknown entry lies there.
    """

    def __init__(self, columns: Columns, rows: np.ndarray) -> None:
        self._coding = Coding(columns)
        units, space = self._units(rows), columns.space.visible
        counts = np.maximum(np.isfinite(units).sum(0), 1)
        self._centre = np.nansum(units, 0) / counts
        spread = np.sqrt(np.nansum((units - self._centre) ** 2, 0) / counts)
        # Rounding gives a constant column a spread, which must not become its scale.
        spread = np.where(spread > 1e-9 * np.abs(self._centre), spread, 0.5)
        self._scale = np.where(space.real, 2 * spread, 1 - space.off)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """[rows, columns] -> float32 [rows, units]."""
        points = np.nan_to_num((self._units(rows) - self._centre) / self._scale, copy=False)
        return np.clip(points, -_FARTHEST, _FARTHEST, out=points).astype(np.float32)

    def _units(self, rows: np.ndarray) -> np.ndarray:
        return self._coding.encode(rows.astype(np.float64))


def usable(count: int) -> int:
    """The most points, up to `count`, that fill equal blocks."""
    return next((n for n in range(count, 0, -1) if n % _block_size(n) == 0), 0)


def discrepancies(samples: np.ndarray, real: np.ndarray, reference: np.ndarray) -> list[Comparison]:
    """Of `samples` and of `real` from `reference`: each [a usable count, units], centred.

    With k(x, y) = φ(x)·φ(y), the squared distance between the means of φ over X and over Y is

        mean k(X, X) + mean k(Y, Y) − 2 mean k(X, Y),

    the maximum mean discrepancy (Gretton et al., 2012). The features of k = (x·y)ⁿ are all the
    products of n coordinates, so it compares every moment of order n without listing them.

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


def _roots(squares: Comparison) -> Comparison:
    def root(square: float, error: float) -> tuple[float, float]:
        low, middle, high = (math.sqrt(max(square + x, 0)) for x in (-error, 0, error))
        return middle, (high - low) / 2

    return Comparison(
        *root(squares.value, squares.error), *root(squares.real, squares.real_error), squares.excess
    )


def accuracy(samples: np.ndarray, real: np.ndarray, reference: np.ndarray, seed: int) -> Comparison:
    """The classifier test (Lopez-Paz and Oquab, 2017), of points: each [count, units], centred.

    A small network learns to tell a set from `reference` on half of each, and is tested on the
    rest. If they have one distribution, it is right half the time whatever it learned. Otherwise
    it does no better on average than the best classifier, so it understates how far they differ.
    """
    ours, theirs = (_hits(points, reference, seed) for points in (samples, real))
    return _compared(ours, theirs, len(ours))


def _hits(first: np.ndarray, second: np.ndarray, seed: int) -> np.ndarray:
    """The share that is classed rightly of each pair of test points."""
    half = len(first) // 2
    points, labels = np.concatenate([first[:half], second[:half]]), np.repeat([1, 0], half)
    network = _trained(points, labels.astype(np.float32), np.random.default_rng(seed))
    ours, theirs = (_forward(network, x[half:])[1] > 0 for x in (first, second))
    return (1.0 + ours - theirs) / 2


def _forward(network: Network, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights, bias, output, output_bias = network
    hidden = np.maximum(points @ weights + bias, 0)
    return hidden, hidden @ output + output_bias


def _gradient(network: Network, points: np.ndarray, labels: np.ndarray) -> Network:
    """Of the mean log loss."""
    hidden, logits = _forward(network, points)
    errors = (expit(np.clip(logits, -20, 20)) - labels) / len(labels)
    back = errors[:, None] * network[2] * (hidden > 0)
    return [points.T @ back, back.sum(0), errors @ hidden, errors.sum(keepdims=True)]


def _trained(points: np.ndarray, labels: np.ndarray, random: np.random.Generator) -> Network:
    """By Adam with decoupled weight decay (Loshchilov and Hutter, 2019), at a falling rate."""
    width = points.shape[1]
    steps = max(_LEAST_STEPS, min(_STEPS, _STEPS * _FULL_WIDTH // width))
    shapes = (width, _HIDDEN), (_HIDDEN,), (_HIDDEN,), (1,)
    scales = zip((width**-0.5, 0.1, _HIDDEN**-0.5, 0.0), shapes, strict=True)
    network = [random.normal(0, scale, shape).astype(np.float32) for scale, shape in scales]
    means, squares = ([np.zeros_like(x) for x in network] for _ in range(2))
    for step, batch in enumerate(random.integers(len(points), size=(steps, _BATCH))):
        rate = _RATE * (1 - step / steps)
        gradient = _gradient(network, points[batch], labels[batch])
        for array, slope, mean, square in zip(network, gradient, means, squares, strict=True):
            slope += 1e-12  # or the averages of a dead unit decay into slow denormal numbers
            mean += 0.1 * (slope - mean)
            square += 0.01 * (np.square(slope) - square)
            array -= rate * (mean / (np.sqrt(square) + 1e-6) + _DECAY * array)
    return network


def nearness(
    samples: np.ndarray, real: np.ndarray, others: np.ndarray, embed: Embedding
) -> tuple[Comparison, Comparison]:
    """The mean squared distance to the nearest of `others`, and the share that are copies of it.

    A model that memorises comes nearer than new rows do. All three are rows. For bits the distance
    is Hamming's. A copy agrees in float32 wherever both rows are known.
    """
    rows = np.concatenate([samples, real])
    points = embed(rows)
    nearest = others[_nearest(points, others, embed)]
    # Afresh, since the search's distances are differences of large numbers.
    distances = np.square(points - embed(nearest)).sum(1)
    same = rows.astype(np.float32) == nearest.astype(np.float32)
    copies = (same | np.isnan(rows) | np.isnan(nearest)).all(1) & same.any(1)
    n = len(samples)
    return _compared(distances[:n], distances[n:], n), _compared(copies[:n], copies[n:], n)


def _nearest(points: np.ndarray, others: np.ndarray, embed: Embedding) -> np.ndarray:
    least, index = np.full(len(points), np.inf), np.zeros(len(points), int)
    step = max(1, _CHUNK // max(points.shape))
    for start in range(0, len(others), step):
        chunk = embed(others[start : start + step])
        distances = points @ (-2 * chunk.T)  # less the point's own length, which changes no order
        distances += np.square(chunk).sum(1)
        best = distances.argmin(1)
        found = distances[np.arange(len(points)), best]
        index, least = np.where(found < least, start + best, index), np.minimum(found, least)
    return index
