"""Short runs of one rule that differ only in their length, rate and decay, and so compile once."""

import contextlib
import dataclasses
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.estimate import Estimate
from boltz.core.ladder import Ladder
from boltz.core.protocols import Parameters
from boltz.inference.directed import Overflow, log_probs
from boltz.inference.population import NUM_CHAINS, Population
from boltz.kernels.random import key_of
from boltz.learning import balance, measures
from boltz.learning.batches import Batches
from boltz.learning.dreams import states_per_chain
from boltz.learning.rule import BaseRule
from boltz.learning.start import Start
from boltz.learning.state import Caution, State, fresh_copy
from boltz.learning.step import Rule
from boltz.learning.trajectory import Trajectory

_CHUNK = 16  # steps in a compiled call, for which a signal waits
_TIMED_SECONDS = 0.1
# The best of many noisy scores is flattered, so each gets far more chains than a run's validation
# does: up to so many effective ones, from each of two annealings that take a share of its work.
_CHAINS, _SHARE = 1024, 0.25
_TYPICAL_ROWS = 4096


class Fold(NamedTuple):
    """Rows to learn from, and others to score, with their weights."""

    batches: Batches
    valid: tuple[np.ndarray, np.ndarray | None]
    start: Start | None = None  # if it is not the rule's, which has seen the rows to score

    @property
    def size(self) -> float:
        rows, weights = self.valid
        return len(rows) if weights is None else float(weights.sum())


class Tried(NamedTuple):
    model: Any
    validation: Estimate


class Trials:
    """They share their start and their random numbers. Each is validated once, at its end."""

    def __init__(self, rule: BaseRule, fold: Fold, seed: int, *, alone: bool = False) -> None:
        """With `alone` they use one device, and so need no other process."""
        self.rule, self._advance = rule, rule.alone if alone else rule.advance
        self._batches, self._valid = fold.batches, fold.valid
        self._typical = fold.batches.typical(_TYPICAL_ROWS)
        first_key, self._key, self._dream_key, self._score_key = jax.random.split(key_of(seed), 4)
        self._first = rule.init(first_key, fold.start)

    def seconds_per_step(self, caution: Caution) -> float:
        self._train(1, caution)  # which compiles
        for steps in (2, _CHUNK, 4 * _CHUNK):
            started = time.monotonic()
            self._train(steps, caution)
            if (took := time.monotonic() - started) > _TIMED_SECONDS:
                break
        return took / steps

    def run(self, steps: int, caution: Caution) -> Tried | None:
        """After a whole schedule of `steps`. None if it diverged."""
        if (state := self._train(steps, caution)) is None:
            return None
        if not isinstance(self.rule, Rule):
            with contextlib.suppress(Overflow):
                model = self.rule.build(state.average)
                return Tried(model, log_probs(model, *self._valid))
            return None
        structure = self.rule.first_structure()
        settings = dataclasses.replace(self.rule.settings, steps=steps)
        work = measures.work(structure, settings, states_per_chain(self.rule.sampler))
        effort = max(measures.effort(structure, 0, 1), int(_SHARE * work))
        parameters, dreams, ladder = state.average, None, Ladder()
        if measures.needs_dreams(self.rule.build(parameters), effort):
            batch = jax.tree.map(lambda x: x[0], self._batches.chunk(steps, 1, 1))
            seen = np.asarray(self.rule.observe(state, self._key, batch).dream)
            chains = seen if len(seen) else None  # the pseudolikelihood has none
            parameters, dreams = self._dreamed(parameters, chains, effort)
            ladder = Trajectory().with_chains(chains).ladder(0)
        model = self.rule.build(jax.tree.map(jnp.array, parameters))
        estimate = measures.log_likelihood(model, self._score_key, *self._valid, dreams, effort)
        model.ladder = ladder
        return Tried(model, estimate)

    def _dreamed(
        self, parameters: Parameters, chains: np.ndarray | None, effort: int
    ) -> tuple[Parameters, Population]:
        """Many chains from a mixture where that is easy, which also show any lag to be mended.
        Otherwise a few, along the best of several paths."""
        build, settings = self.rule.build, self.rule.settings
        arguments = (build(parameters), self._dream_key, self._typical, Trajectory(), effort)
        dreams, lag, _ = measures.dream_afresh(
            *arguments, chains=chains, day_sweeps=settings.day_sweeps, wanted=_CHAINS
        )
        mended = parameters
        if settings.catch_up and lag is not None and lag.worth_mending:
            mended = balance.rebalanced(build, parameters, lag.bias)
            dreams = dreams.tilted(lag.bias)
        if dreams.result.effective_chains >= NUM_CHAINS and not dreams.result.collapsed:
            return mended, dreams
        return parameters, measures.dream_afresh(*arguments, chains=chains, day_sweeps=None)[0]

    def _train(self, steps: int, caution: Caution) -> State | None:
        state = jax.tree.map(fresh_copy, self._first)
        for step in range(0, steps, _CHUNK):
            count = min(_CHUNK, steps - step)
            progress = np.float32((step + np.arange(_CHUNK) + 0.5) / steps)
            batches = self._batches.chunk(step, count, _CHUNK)
            state, finite = self._advance(state, self._key, batches, progress, count, caution)
            if not finite:
                return None
        return state
