"""Whether chains have forgotten where they were.

Chains come in pairs that share a clamp and start far apart. At equilibrium the difference within a
pair has mean zero and is unrelated to what it was long before, whatever the pair's clamp is.
"""

import numpy as np

_NUM_DIRECTIONS = 4


def memory(earlier: np.ndarray, later: np.ndarray) -> float:
    """The largest correlation between a pair's difference now and before, from 0 to 1.

    It is taken along each feature, and along the principal axes of the earlier differences, where
    the slow collective modes lie. The correlation is not centred, so a difference that every pair
    shares counts too.

    Args:
        earlier, later: The differences within each pair: [pairs, features].
    """
    axes = np.linalg.svd(earlier, full_matrices=False)[2][:_NUM_DIRECTIONS]
    before, after = (np.hstack([x, x @ axes.T]).astype(np.float64) for x in (earlier, later))
    products = before * after
    # A feature on which few pairs ever differ can match by chance, so three of its own standard
    # errors are forgiven.
    excess = np.abs(products.sum(0)) - 3 * np.sqrt(np.square(products).sum(0))
    scale = np.sqrt(np.square(before).sum(0) * np.square(after).sum(0))
    return float(np.max(excess / np.maximum(scale, 1e-12), initial=0))


def stragglers(earlier: np.ndarray, later: np.ndarray) -> bool:
    """Whether a few pairs differ far more than the rest, and in the same way, both times.

    Those in a mode that few chains found are too few to show in `memory`.
    """
    # A pair's overlap with its own past is as often negative as positive, unless it is stuck.
    overlaps = np.column_stack([(earlier * later)[:, :-1].sum(1), (earlier * later)[:, -1]])
    usual = np.maximum(np.quantile(np.abs(overlaps), 0.9, 0), 4)
    return bool((overlaps.max(0) > np.array([4, 12]) * usual).any())


def drift(earlier: np.ndarray, later: np.ndarray) -> float:
    """How far a quantity's mean over the chains has moved, in standard errors: [chains] each."""
    change = later.astype(np.float64) - earlier
    return float(abs(change.mean()) / max(change.std() / np.sqrt(len(change)), 1e-6))
