"""How near samples come to real rows. A model that memorises comes nearer than new rows do."""

import numpy as np

from boltz.evaluation.comparison import Comparison, of_means
from boltz.evaluation.embedding import Embedding

_CHUNK = 2**21  # distances, or coordinates, at a time


def nearness(
    samples: np.ndarray, real: np.ndarray, others: np.ndarray, embed: Embedding
) -> tuple[Comparison, Comparison]:
    """The mean squared distance to the nearest of `others`, and the share that are copies of it.

    All three are rows. For bits that distance is Hamming's. A copy agrees in float32 wherever
    both rows are known.
    """
    rows = np.concatenate([samples, real])
    points = embed(rows)
    nearest = others[_nearest(points, others, embed)]
    # Afresh, since the search's distances are differences of large numbers.
    distances = np.square(points - embed(nearest)).sum(1)
    same = rows.astype(np.float32) == nearest.astype(np.float32)
    copies = (same | np.isnan(rows) | np.isnan(nearest)).all(1) & same.any(1)
    return of_means(*np.split(distances, 2)), of_means(*np.split(copies, 2))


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
