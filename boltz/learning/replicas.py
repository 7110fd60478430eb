"""Bootstrap replicas as they learn: the model's own rule and schedule, on resamples of its rows.

Only the model is validated. The replicas follow what is decided for it.
"""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core.protocols import Parameters
from boltz.core.replicas import Replicas
from boltz.learning.batches import Batch
from boltz.learning.parallel import Parallel
from boltz.learning.rule import BaseRule
from boltz.learning.standing import Ledger, Record, Standing
from boltz.learning.state import State, fresh_copy

_WIDER = 1.25  # the growth in spread from which later replicas displace those of the best step
_GROWING, _SETTLED = 1.15, 0.3  # the growth that is a sign, after this share of the steps

_log = logging.getLogger("boltz")


class Ensemble(NamedTuple):
    """`State.replicas`. The arrays of `states` and `kept` have a leading axis of replicas."""

    states: State
    kept: Parameters  # their averages, as the model that is kept will carry them
    kept_step: jax.Array


class Together:
    """A rule's `advance`, and then the same steps of every replica in one more compiled call.

    The model keeps its own program, and so learns bit for bit as it does alone.
    """

    def __init__(self, rule: BaseRule) -> None:
        self._alone, self._advance = rule.advance, rule._advance
        self.replicas: Any = jax.jit(self._each, donate_argnums=0)
        if len(rule.devices) > 1:
            self.replicas = Parallel(self._each, rule.devices)

    def __call__(
        self, state: State, key: jax.Array, batches: Sequence[Batch], *rest: Any
    ) -> tuple[State, jax.Array]:
        """`batches` holds the model's, and the replicas'."""
        ensemble = state.replicas
        state, finite = self._alone(state._replace(replicas=None), key, batches[0], *rest)
        states, all_finite = self.replicas(ensemble.states, key, batches[1], *rest)
        return state._replace(replicas=ensemble._replace(states=states)), finite & all_finite

    def _each(
        self, states: State, key: jax.Array, batches: Batch, *rest: Any
    ) -> tuple[State, jax.Array]:
        """In turn, so that the working memory is that of one, and any sampler will do."""
        keys = _keys(key, len(states.step))

        def advance(i: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            own = jax.tree.map(lambda x: x[i], (carry[0], keys, batches))
            state, finite = self._advance(*own, *rest)
            return jax.tree.map(lambda x, y: x.at[i].set(y), carry[0], state), carry[1] & finite

        return lax.fori_loop(0, len(keys), advance, (states, jnp.array(True)))


def _keys(key: jax.Array, size: int) -> jax.Array:
    """No step has the number that is folded in first, so no replica shares the model's draws."""
    key = jax.random.fold_in(key, 2**32 - 1)
    return jax.vmap(lambda i: jax.random.fold_in(key, i))(jnp.arange(size))


def join(rule: BaseRule, key: jax.Array, size: int) -> Ensemble:
    """Has `rule.advance` step replicas too. They start as the model does, with their own chains."""
    if not isinstance(rule.advance, Together):  # as one is that an earlier fit has lent
        rule.advance = Together(rule)
    states = lax.map(rule.init, _keys(key, size))
    return Ensemble(states, jax.tree.map(fresh_copy, states.average), jnp.int32(0))


def follow(ensemble: Ensemble, standing: Standing, record: Record) -> tuple[Ensemble, float]:
    """After a validation of the model, which led to `standing` and `record`. Also gives the spread.

    The replicas are kept with the best model. But one that was stopped before the data had their
    say has replicas that are too much alike, and at step 0 all the same. So later ones that
    clearly spread more take their place.
    """
    states, step, ledger = ensemble.states, int(standing.state.step), standing.ledger
    found = spread(states.average)
    if record.get("setback"):
        ensemble = ensemble._replace(states=_set_back(ensemble, standing))
    elif ledger.best_step == step or found > _WIDER * _spreads(ledger)[ledger.best_step]:
        ensemble = Ensemble(states, jax.tree.map(fresh_copy, states.average), jnp.int32(step))
    return ensemble, found


def _set_back(ensemble: Ensemble, standing: Standing) -> State:
    """To the best step, with chains that start at the data, as the model's now do."""
    states, state = ensemble.states, standing.state
    best = ensemble.kept if ensemble.kept_step == standing.ledger.best_step else state.average
    parameters, average, chains = jax.tree.map(
        lambda new, old: fresh_copy(jnp.broadcast_to(new, old.shape)),
        (best, best, state.dream.states),
        (states.parameters, states.average, states.dream.states),
    )
    dream = states.dream._replace(states=chains)
    return states._replace(parameters=parameters, average=average, dream=dream)


def spread(stacked: Parameters) -> float:
    """The root mean square, over the parameters, of their standard deviation among replicas."""
    leaves = jax.tree.leaves(stacked)
    return float(np.sqrt(_variance(leaves) / sum(x.size // len(x) for x in leaves)))


@jax.jit
def _variance(leaves: list[jax.Array]) -> Any:
    # About the first replica, so that equal ones give exactly zero.
    return sum((x - x[0]).var(0, ddof=1).sum() for x in leaves)


def _spreads(ledger: Ledger) -> dict[int, float]:
    return {x["step"]: x["replica_spread"] for x in ledger.history if "replica_spread" in x}


def as_models(rule: BaseRule, ensemble: Ensemble) -> Replicas | None:
    """Those that are kept, or None if they have yet to differ."""
    if not ensemble.kept_step:
        return None
    settings, build, kept = rule.settings, rule.build, jax.tree.map(np.array, ensemble.kept)
    resampled = f"block of {settings.block_rows} rows" if settings.block_rows else settings.resample
    return Replicas(
        len(ensemble.states.step),
        lambda i: build(jax.tree.map(lambda x: jnp.array(x[i]), kept)),
        resampled,
    )


def advise(ensemble: Ensemble, ledger: Ledger) -> None:
    """What the end of a run says of its intervals."""
    step, last = int(ensemble.kept_step), ledger.history[-1]["step"]
    spreads = _spreads(ledger)
    settled = next(x for at, x in spreads.items() if at >= _SETTLED * last)
    if step != ledger.best_step:
        _log.warning(
            "The model that is kept is that of step %d, before the fit had settled, so its "
            "couplings lean towards their first values. Its replicas are those of step %d, which "
            "spread more. More rows, or a stronger penalty, would let it learn to the end.",
            *(ledger.best_step, step),
        )
    elif spreads[step] > _GROWING * settled:
        _log.warning(
            "The replicas were still spreading at the end, so the fit has not settled, and its "
            "intervals are too narrow to hold the settled values. Raise steps or minutes."
        )
    if any(record.get("rebalanced") or "last_lag" in record for record in ledger.history):
        _log.warning(
            "The replicas' biases are not rebalanced as the model's are, so intervals that rest "
            'on the biases include the drift of the chains. sampler="tempering" lessens that.'
        )
