"""The change of biases, within a few directions, that raises the likelihood most.

Adding a · u(x) to G changes the mean log-likelihood by a · E_day[u] − log E_dream[exp a · u], to
first order in the hidden units' response. That is concave in a, and weighted dreams give it.
"""

import numpy as np
from scipy import optimize, special

_RIDGE = 1e-3  # keeps it finite where no dream lies beyond the day's mean


def best(
    states: np.ndarray, log_weights: np.ndarray, target: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    """The biases to add, so that the dreams' mean along each of `axes` is that of `target`.

    Args:
        states, log_weights: Weighted dreams: [chains, units] and [chains].
        target: The day's mean: [units].
        axes: Scaled so that the day's spread along each is one: [units, directions].
    """
    u, log_weights = states @ np.float32(axes) - target @ axes, log_weights - log_weights.max()

    def loss(a: np.ndarray) -> tuple[float, np.ndarray]:
        tilted = log_weights + u @ a
        value = special.logsumexp(tilted) + _RIDGE * a @ a / 2
        return value, special.softmax(tilted) @ u + _RIDGE * a

    return axes @ optimize.minimize(loss, np.zeros(axes.shape[1]), jac=True, method="BFGS").x


def gain(
    states: np.ndarray, log_weights: np.ndarray, target: np.ndarray, bias: np.ndarray
) -> float:
    """The nats per row that adding `bias` gains."""
    tilted = log_weights + states @ np.float32(bias) - target @ bias
    return float(special.logsumexp(log_weights) - special.logsumexp(tilted))
