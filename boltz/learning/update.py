"""From a gradient to an undirected model's next parameters: centred, restrained and averaged."""

import functools

import jax

from boltz.core.protocols import Parameters
from boltz.learning import centring, limits
from boltz.learning.restraint import Restrained, Restraint, restraint_for
from boltz.learning.rule import BaseRule
from boltz.learning.state import Caution, State


class UpdatingRule(BaseRule):
    @functools.cached_property
    def _restraint(self) -> Restraint | None:
        return restraint_for(self.build, self._start, self.settings)

    def _first_state(self, key: jax.Array, state: State) -> State:
        return state if self._restraint is None else self._restraint.first(state)

    def _updated(
        self, state: State, gradient: Parameters, progress: jax.Array, caution: Caution
    ) -> State:
        old, restraint, centred = state.parameters, self._restraint, self.settings.centring
        if centred:
            gradient = centring.centre_gradient(self.build, gradient, state.means)
        if restraint is None:
            updates, optimizer = self._optimizer.update(gradient, state.optimizer, old)
            if centred:
                updates = centring.uncentre(self.build, updates, state.means)
            new = self._normalisable(self._moved(old, updates, progress, caution))
            average = self._averaged(state.step, state.average, new)
        else:
            optimizer, slack, average_slack = state.optimizer
            gradient = restraint.gradient(gradient, slack)
            updates, optimizer = self._optimizer.update(gradient, optimizer, old)
            new = self._moved(old, updates, progress, caution)
            new, slack = restraint.moved(old, new, slack, state.means if centred else None)
            new = self._normalisable(new)
            # The average is of z, so that it has exact zeros too.
            averages = self._averaged(state.step, (state.average, average_slack), (new, slack))
            average, average_slack = restraint.moved(new, *averages)
            optimizer = Restrained(optimizer, slack, average_slack)
        return state._replace(
            step=state.step + 1, parameters=new, average=average, optimizer=optimizer
        )

    def _normalisable(self, parameters: Parameters) -> Parameters:
        least = self._start.least_log_scale
        return parameters if least is None else limits.within_limits(self.build(parameters), least)
