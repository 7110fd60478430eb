"""Short runs of one rule that differ only in their length, rate and decay, and so compile once."""

import time

import jax
import numpy as np

from boltz.core.estimate import Estimate
from boltz.core.ladder import Ladder
from boltz.kernels.random import key_of
from boltz.learning.batches import Batches
from boltz.learning.standing import Ledger, Standing
from boltz.learning.state import Caution, State, fresh_copy
from boltz.learning.step import Rule
from boltz.learning.trajectory import Trajectory
from boltz.learning.validation import Validator, on_host

_CHUNK = 16  # steps in a compiled call, for which a signal waits
_TIMED_SECONDS = 0.1


class Trials:
    """They share their start and their random numbers. Each is validated once, at its end."""

    def __init__(
        self, rule: Rule, batches: Batches, valid: tuple[np.ndarray, np.ndarray | None], seed: int
    ) -> None:
        self._rule, self._batches = rule, batches
        self._validator = Validator(rule, batches, *valid)
        first_key, self._key, self._valid_key = jax.random.split(key_of(seed), 3)
        self._first = rule.init(first_key)

    def seconds_per_step(self, caution: Caution) -> float:
        self._train(1, caution)  # which compiles
        for steps in (2, _CHUNK, 4 * _CHUNK):
            started = time.monotonic()
            self._train(steps, caution)
            if (took := time.monotonic() - started) > _TIMED_SECONDS:
                break
        return took / steps

    def run(self, steps: int, caution: Caution) -> Estimate | None:
        """The validation log-likelihood after a whole schedule of `steps`. None if it diverged."""
        if (state := self._train(steps, caution)) is None:
            return None
        batch = jax.tree.map(lambda x: x[0], self._batches.chunk(steps, 1, 1))
        observed = self._rule.observe(state, self._key, batch)
        start = Standing(state, on_host(state.average), Trajectory.continuing(Ladder()), Ledger())
        return self._validator.run(start, self._valid_key, observed, last=False)[0].ledger.best

    def _train(self, steps: int, caution: Caution) -> State | None:
        state = jax.tree.map(fresh_copy, self._first)
        for step in range(0, steps, _CHUNK):
            count = min(_CHUNK, steps - step)
            progress = np.float32((step + np.arange(_CHUNK) + 0.5) / steps)
            batches = self._batches.chunk(step, count, _CHUNK)
            state, finite = self._rule.advance(state, self._key, batches, progress, count, caution)
            if not finite:
                return None
        return state
