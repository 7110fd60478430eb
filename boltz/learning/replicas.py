"""Bootstrap replicas as they learn: the model's own rule and schedule, on resamples of its rows.

Only the model is validated. The replicas follow what is decided for it.
"""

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
from boltz.learning.settling import MOST_BIAS, has_moved, sketch, spread
from boltz.learning.standing import Ledger, Record, Standing
from boltz.learning.state import State, fresh_copy

_WIDER = 1.25  # the growth in spread from which later replicas displace those of the best step


class Ensemble(NamedTuple):
    """`State.replicas`. The arrays of `states` and `kept` have a leading axis of replicas."""

    states: State
    kept: Parameters  # their averages, as the model that is kept will carry them
    kept_step: jax.Array
    halfway: jax.Array  # a sketch of them, to tell at the end whether the fit has settled
    halfway_step: jax.Array


class Together:
    """A rule's `advance`, and then the same steps of every replica in one more compiled call.

    The model keeps its own program, and so learns bit for bit as it does alone.
    """

    def __init__(self, rule: BaseRule) -> None:
        self._alone, self._advance = rule.advance, rule._advance
        self._usual = rule.settings.weight_decay, rule.settings.decay_knee
        self.replicas: Any = jax.jit(self._each, donate_argnums=0)
        if len(rule.devices) > 1:
            self.replicas = Parallel(self._each, rule.devices)

    def __call__(
        self, state: State, key: jax.Array, batches: Sequence[Batch], *rest: Any
    ) -> tuple[State, jax.Array]:
        """`batches` holds the model's, and the replicas'. The last of the `rest` is a Caution."""
        ensemble, (*span, caution) = state.replicas, rest
        state, finite = self._alone(state._replace(replicas=None), key, batches[0], *rest)
        if (decay := caution.decay) is not None:
            # The penalty that predicts best pulls on couplings, and would in every replica alike.
            strength, knee = self._usual
            lighter = decay._replace(strength=min(decay.strength, strength), knee=knee)
            caution = caution._replace(decay=lighter, brake=1.0)
        states, all_finite = self.replicas(ensemble.states, key, batches[1], *span, caution)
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
    kept = jax.tree.map(fresh_copy, states.average)
    return Ensemble(states, kept, jnp.int32(0), sketch(kept), jnp.int32(0))


def passing(ensemble: Ensemble, step: int, progress: float) -> Ensemble:
    """At a record. Notes where they are halfway, and does so again if the run is much extended."""
    if not 0.5 <= progress < 1 or 3 * progress * int(ensemble.halfway_step) > step:
        return ensemble
    return ensemble._replace(halfway=sketch(ensemble.states.average), halfway_step=jnp.int32(step))


def follow(
    ensemble: Ensemble, standing: Standing, record: Record, *, last: bool
) -> tuple[Ensemble, float]:
    """After a validation of the model, which led to `standing` and `record`. Also gives the spread.

    The replicas are kept with the best model. But one that was stopped before the data had their
    say has replicas that are too much alike, and lean as it does. So later ones take their place
    if they clearly spread more, or at the end if they have clearly moved on.
    """
    states, step, ledger = ensemble.states, int(standing.state.step), standing.ledger
    found = spread(sketch(states.average))
    if record.get("setback"):
        ensemble = ensemble._replace(states=_set_back(ensemble, standing))
    elif (
        ledger.best_step == step
        or found > _WIDER * _spread_of_best(ledger)
        or (last and has_moved(sketch(ensemble.kept), sketch(states.average), MOST_BIAS))
    ):
        kept = jax.tree.map(fresh_copy, states.average)
        ensemble = ensemble._replace(kept=kept, kept_step=jnp.int32(step))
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


def _spread_of_best(ledger: Ledger) -> float:
    spreads = {x["step"]: x["replica_spread"] for x in ledger.history if "replica_spread" in x}
    return spreads[ledger.best_step]


def as_models(rule: BaseRule, ensemble: Ensemble, ledger: Ledger) -> Replicas | None:
    """Those that are kept, or None if they have yet to differ."""
    if not ensemble.kept_step:
        return None
    settings, build, kept = rule.settings, rule.build, jax.tree.map(np.array, ensemble.kept)
    resampled = f"block of {settings.block_rows} rows" if settings.block_rows else settings.resample
    return Replicas(
        len(ensemble.states.step),
        lambda i: build(jax.tree.map(lambda x: jnp.array(x[i]), kept)),
        resampled,
        settled=ledger.choice is not None or int(ensemble.kept_step) != ledger.best_step,
    )
