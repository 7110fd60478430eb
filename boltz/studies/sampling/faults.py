"""How a model's samples fall short. With endless samples, a perfect model's faults are zero."""

import jax
import numpy as np
from scipy.special import rel_entr

from boltz.evaluation.quality import sample_quality
from boltz.studies.sampling.distributions import Distribution, Table
from boltz.studies.sampling.matching import AVERAGES
from boltz.studies.states import all_states, num_bits

_SUREST = 1e-7  # float32 conditionals can round to certainty


def exact(model: Distribution | Table, truth: Distribution, size: int) -> dict[str, float]:
    """What `sampled` would tend to with endless samples and a perfect classifier.

    With no nearest neighbours to go by, odd rows are measured by KL(model ‖ truth). `test` is
    the log-likelihood of endless test rows.
    """
    states = all_states(size)
    log_q, log_p = model.log_prob(states), truth.log_prob(states)
    q, p = np.exp(log_q), np.exp(log_p)
    means, error = p @ states, q - p
    width = 2 * (means * (1 - means)).sum()
    return {
        **_moments(states - means, error),
        "kernel": np.mean([error @ _smoothed(error, np.exp(-n / width)) for n in (1, 4, 16)]),
        "classifier": np.abs(error).sum() / 4,  # the best accuracy, less a half
        "odd_rows": q @ (log_q - log_p),
        "test": p @ log_q,
    }


def _moments(points: np.ndarray, errors: np.ndarray) -> dict[str, float]:
    """The root mean square error in each order, where each point has `errors` too much weight."""
    leaning = points.T * errors
    third = np.array([(leaning * column) @ points for column in points.T])
    each = zip(AVERAGES[:3], (leaning.sum(1), leaning @ points, third), strict=True)
    return {name: np.sqrt(np.mean(np.square(x))) for name, x in each}


def _smoothed(table: np.ndarray, factor: float) -> np.ndarray:
    """Times the matrix of factor ** Hamming distance, which acts on each bit separately."""
    for _ in range(num_bits(table)):
        table = (np.array([[1, factor], [factor, 1]]) @ table.reshape(2, -1)).T.ravel()
    return table


def sampled(samples: np.ndarray, rows: np.ndarray, seed: int) -> dict[str, float]:
    """By `sample_quality`, which for one seed divides `rows` alike for every model.

    The moments need more rows than it takes, so they use all. They keep a floor of noise.
    """
    found = sample_quality(samples, rows, jax.random.key(seed), units="binary").to_dict()
    shares = np.repeat([1 / len(samples), -1 / len(rows)], [len(samples), len(rows)])
    points, nearest = np.concatenate([samples, rows]) - rows.mean(0), found["nearest_held_out"]
    return {
        **_moments(points, shares.astype(np.float32)),
        "kernel": found["kernel"]["value"],
        "classifier": found["classifier"]["value"] - 0.5,
        "odd_rows": abs(nearest["value"] - nearest["real"]),  # too near is a fault as well
    }


def by_position(model: Distribution, truth: Distribution, prefixes: np.ndarray) -> np.ndarray:
    """The mean of KL(true conditional ‖ the model's) at each column, after those of `prefixes`.

    On prefixes from the truth these sum to KL(truth ‖ model), which is all that likelihood sees.
    """
    p, q = (np.clip(x.chances(prefixes), _SUREST, 1 - _SUREST) for x in (truth, model))
    return (rel_entr(p, q) + rel_entr(1 - p, 1 - q)).mean(0)
