"""Which held-out rows the samples are compared with, and which stand in for a perfect sampler."""

from typing import Any

import jax
import numpy as np

from boltz.core.errors import InputError

MOST_COUNTED = 10**9 - 1  # NumPy's limit for drawing without replacement


def generator(key: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(np.asarray(jax.random.key_data(key)).ravel())
    except TypeError as error:
        raise InputError(f"key is {key!r}. Give one such as jax.random.key(0).") from error


def drawn(
    weights: np.ndarray, most: int, random: np.random.Generator, *, counted: bool = False
) -> np.ndarray:
    """The indices of up to `most` rows that count equally, in a random order.

    To draw with replacement would put one row on both sides of a comparison. So if the weights are
    `counted`, each repeat is used once, and otherwise they give a row's chance of being kept.
    """
    largest = weights.max(initial=0)
    if counted and largest > 1:
        if weights.sum() > MOST_COUNTED:  # so many that replacement makes no difference
            shares = weights / largest
            counts = random.multinomial(most, shares / shares.sum())
        else:
            total = min(most, int(weights.sum()))
            counts = random.multivariate_hypergeometric(weights.astype(np.int64), total)
        return random.permutation(np.repeat(np.arange(len(weights)), counts))
    kept = np.flatnonzero(random.random(len(weights)) * largest < weights)
    return random.permutation(kept)[:most]


def dealt(
    num_samples: int,
    weights: np.ndarray,
    most: int,
    random: np.random.Generator,
    *,
    paired: bool,
    counted: bool = False,
) -> np.ndarray:
    """The indices of samples, of the rows that stand in for them, and of the reference: [3, count].

    A sample that was drawn given part of a row has that row as its stand-in. In the reference,
    the row would make the sample look better than it is.
    """
    if not paired:
        order = drawn(weights, 2 * most, random, counted=counted)
        count = min(num_samples, len(order) // 2)
        return np.stack([random.permutation(num_samples)[:count], *np.split(order[: 2 * count], 2)])
    order = drawn(weights, len(weights), random)
    own = order[order < num_samples][: min(most, len(order) // 2)]
    return np.stack([own, own, order[~np.isin(order, own)][: len(own)]])
