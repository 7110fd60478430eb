"""The classifier two-sample test (Lopez-Paz and Oquab, 2017).

A small network learns to tell two sets apart from half of each, and is tested on the other half.
If they have one distribution, it is right half the time whatever it learned. Otherwise it
does no better on average than the best classifier, so it understates how far they differ. It is
written in NumPy because it would take longer to compile than it takes to train.
"""

import numpy as np
from scipy.special import expit

from boltz.evaluation.comparison import Comparison, of_means

_HIDDEN, _BATCH = 64, 128
_STEPS, _LEAST_STEPS, _FULL_WIDTH = 600, 100, 256  # wider points get fewer steps
_RATE, _DECAY = 0.02, 0.3

Network = list[np.ndarray]  # weights and biases of the hidden layer, and then of the output


def accuracy(samples: np.ndarray, real: np.ndarray, reference: np.ndarray, seed: int) -> Comparison:
    """How often `samples`, and `real`, are told from `reference`: each [count, units], centred."""
    return of_means(*(_hits(points, reference, seed) for points in (samples, real)))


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
