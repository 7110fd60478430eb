"""Whether a fit has come near enough to its end for its replicas' spread to be its error.

What a fit has yet to move is a bias that all its replicas share, and so no interval covers.
"""

import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.protocols import Parameters
from boltz.learning.standing import Ledger

_SKETCH = 2**14  # parameters that stand for all
MOST_BIAS = 0.5  # in standard errors. With it, a 90% interval holds 86%.
_MOST_DRIFT = 0.25  # in the second half of a cosine schedule, after which more may be left
_CHANCE = 2  # times what chance gives on average

_log = logging.getLogger("boltz")


@jax.jit
def sketch(stacked: Parameters) -> jax.Array:
    """The same few parameters of each replica: [replicas, entries]."""
    leaves = [x.reshape(len(x), -1) for x in jax.tree.leaves(stacked)]
    share, random = _SKETCH / sum(x.shape[1] for x in leaves), np.random.RandomState(0)
    if share < 1:
        leaves = [x[:, random.randint(x.shape[1], size=int(share * x.shape[1]))] for x in leaves]
    return jnp.concatenate(leaves, 1)


def spread(sketched: Any) -> float:
    """The root mean square, over the parameters, of their standard deviation among replicas."""
    return float(np.sqrt(np.asarray(sketched, np.float64).var(0, ddof=1).mean()))


def has_moved(earlier: Any, later: Any, most: float) -> bool:
    """Whether the replicas have moved together, beyond chance, by `most` of their later spread."""
    moves = np.asarray(later, np.float64) - np.asarray(earlier)
    chance = spread(moves) ** 2 / len(moves)
    return np.square(moves.mean(0)).mean() > _CHANCE * chance + (most * spread(later)) ** 2


def advise(ensemble: Any, ledger: Ledger) -> None:
    """What the end of a run says of its intervals."""
    step, last = int(ensemble.kept_step), sketch(ensemble.states.average)
    if step != ledger.best_step:
        _log.info(
            "Validation kept the model of step %d, from before the fit had settled. Its replicas "
            "are those of step %d, and its intervals reach from it to them.",
            *(ledger.best_step, step),
        )
    elif has_moved(ensemble.halfway, last, _MOST_DRIFT):
        _log.warning(
            "The fit may not have settled: its parameters were still moving in the second half of "
            "the run, and no interval covers the way that is left. Raise steps or minutes."
        )
    if any(record.get("rebalanced") or "last_lag" in record for record in ledger.history):
        _log.warning(
            "The replicas' biases are not rebalanced as the model's are, so intervals that rest "
            'on the biases include the drift of the chains. sampler="tempering" lessens that.'
        )
