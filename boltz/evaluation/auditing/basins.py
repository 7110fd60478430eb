"""Which mode each sample and each reference state lies in."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from boltz.evaluation import modes
from boltz.evaluation.auditing.reference import Reference
from boltz.kernels import sweeps

CLIMB, STAY = 8, 2  # sweeps to a summit, and those that a mode must keep its chains for

_GREEDY = 1e3  # β
_MOST_FITTED = 8192  # states from which the modes are learned
_FITTED_ENTRIES = 2**23


class Basins(NamedTuple):
    samples: np.ndarray  # the mode of each
    reference: np.ndarray
    summits: np.ndarray  # [modes, units]: the best state that was found in each
    goodness: np.ndarray  # [modes], of those


def basins(reference: Reference, samples: np.ndarray, states: np.ndarray) -> Basins:
    """Both are [rows, units], and are treated alike."""

    def swept(x: Any, count: int, beta: float) -> Any:
        key = next(reference.keys)
        return sweeps.gibbs(reference.structure, key, x, count, beta=jnp.float32(beta))

    def summits_of(rows: np.ndarray) -> np.ndarray:
        return np.asarray(swept(reference.filled(rows), CLIMB, _GREEDY))

    def later(rows: np.ndarray) -> np.ndarray:
        moved = swept(reference.filled(rows), STAY, 1)
        return modes.cells_of(np.asarray(swept(moved, CLIMB, _GREEDY)), centres)

    total = len(samples) + len(states)
    count = min(total, _MOST_FITTED, max(512, _FITTED_ENTRIES // reference.space.size))
    chosen = reference.random.choice(total, count, replace=False)
    ours = chosen < len(samples)
    fitted = np.vstack([samples[chosen[ours]], states[chosen[~ours] - len(samples)]])
    summits = reference.each(summits_of, fitted)
    centres = modes.centres(summits)
    cells = modes.cells_of(summits, centres)
    repeats = modes.repeats(cells)
    starts = np.repeat(np.arange(count), repeats)
    ends = reference.each(later, fitted[starts])
    mode = modes.joined(cells[starts], ends, 1 / repeats[starts], len(centres))

    goodness = reference.goodness(summits)
    best = [np.where(mode[cells] == x, goodness, -np.inf).argmax() for x in range(mode.max() + 1)]
    labels = [
        mode[reference.each(lambda x: modes.cells_of(summits_of(x), centres), rows)]
        if mode.any()
        else np.zeros(len(rows), int)
        for rows in (samples, states)
    ]
    return Basins(labels[0], labels[1], summits[best], goodness[best])
