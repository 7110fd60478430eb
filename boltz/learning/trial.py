"""Short runs of one rule that differ only in their length, rate and decay, and so compile once."""

import dataclasses
import time
from typing import Any

import jax
import numpy as np

from boltz.core.estimate import Estimate
from boltz.kernels.random import key_of
from boltz.learning import balance, measures
from boltz.learning.batches import Batches
from boltz.learning.dreams import replicas_of
from boltz.learning.state import Caution, State, fresh_copy
from boltz.learning.step import Rule
from boltz.learning.trajectory import Trajectory
from boltz.learning.validation import on_host

_CHUNK = 16  # steps in a compiled call, for which a signal waits
_TIMED_SECONDS = 0.1
# Trials share no chains, and the best of many noisy scores is flattered. So each gets far more of
# them than a run's validation does: up to so many effective ones, for a share of its own work.
_CHAINS, _SHARE = 1024, 0.3
_EASY = 0.3  # the share of effective chains from which more of them are added
_TYPICAL_ROWS = 4096


class Trials:
    """They share their start and their random numbers. Each is validated once, at its end."""

    def __init__(
        self, rule: Rule, batches: Batches, valid: tuple[np.ndarray, np.ndarray | None], seed: int
    ) -> None:
        self.rule, self._batches = rule, batches
        self._valid, self._typical = valid, batches.typical(_TYPICAL_ROWS)
        first_key, self._key, self._last_key = jax.random.split(key_of(seed), 3)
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
        build, settings = self.rule.build, dataclasses.replace(self.rule.settings, steps=steps)
        structure, keys = self.rule.first_structure(), jax.random.split(self._last_key)
        work = measures.work(structure, settings, replicas_of(self.rule.sampler))
        effort = max(measures.effort(structure, 0, 1), int(_SHARE * work))
        parameters, dreams = on_host(state.average), None
        if measures.needs_dreams(model := build(parameters), effort):
            dreams, lag = self._dream(model, keys[0], effort, 0)
            if dreams.efficiency >= _EASY:  # or else the effort was better spent on length
                dreams, lag = self._dream(model, keys[0], effort, _CHAINS)
            if settings.catch_up and lag is not None and lag.worth_mending:
                parameters = balance.rebalanced(build, parameters, lag.bias)
                dreams = dreams.tilted(lag.bias)
        return measures.log_likelihood(build(parameters), keys[1], *self._valid, dreams, effort)

    def _dream(self, model: Any, key: jax.Array, effort: int, wanted: int) -> measures.Dreamed:
        return measures.dream_afresh(
            model,
            key,
            self._typical,
            Trajectory(),
            effort,
            chains=None,
            day_sweeps=self.rule.settings.day_sweeps,
            wanted=wanted,
        )

    def _train(self, steps: int, caution: Caution) -> State | None:
        state = jax.tree.map(fresh_copy, self._first)
        for step in range(0, steps, _CHUNK):
            count = min(_CHUNK, steps - step)
            progress = np.float32((step + np.arange(_CHUNK) + 0.5) / steps)
            batches = self._batches.chunk(step, count, _CHUNK)
            state, finite = self.rule.advance(state, self._key, batches, progress, count, caution)
            if not finite:
                return None
        return state
