"""Validating a run that climbs the pseudolikelihood alone."""

import dataclasses

import jax
import numpy as np

from boltz.learning import measures, pseudolikelihood
from boltz.learning.batches import Batches
from boltz.learning.standing import Ledger, Record, Standing
from boltz.learning.state import Observed
from boltz.learning.step import Rule
from boltz.learning.trajectory import Trajectory
from boltz.learning.validation import entries, on_host

_KEY = "valid_pseudolikelihood"
_TYPICAL_ROWS = 1024


class PseudoValidator:
    """Keeps the averaged model with the highest pseudolikelihood. Its likelihood is estimated
    once, at the end, so that every run's result is the same kind of number."""

    def __init__(
        self, rule: Rule, batches: Batches, rows: np.ndarray, weights: np.ndarray | None
    ) -> None:
        self._rule, self._batches, self._valid = rule, batches, (rows, weights)
        structure, self._settings = rule.first_structure(), rule.settings
        work = measures.work(structure, rule.settings, 1)
        self._effort = measures.effort(structure, work, 1)

    def run(
        self, standing: Standing, key: jax.Array, observed: Observed, *, last: bool
    ) -> tuple[Standing, Record]:
        state, ledger, keys = standing.state, standing.ledger, jax.random.split(key, 3)
        model, sweeps = self._rule.build(state.average), self._settings.day_sweeps
        record: Record = {_KEY: pseudolikelihood.mean(model, keys[0], *self._valid, sweeps)}
        highest = max((earlier.get(_KEY, -np.inf) for earlier in ledger.history), default=-np.inf)
        if self._settings.keep == "last" or record[_KEY] > highest:
            ledger = dataclasses.replace(ledger, best_step=int(state.step), best=None)
            standing = standing._replace(best=on_host(state.average), ledger=ledger)
        if not last:
            return standing, record
        model, dreams = self._rule.build(jax.device_put(standing.best)), None
        if measures.needs_dreams(model, self._effort):
            rows = self._batches.typical(_TYPICAL_ROWS)
            dreams, *_ = measures.dream_afresh(
                model, keys[1], rows, Trajectory(), self._effort, chains=None, day_sweeps=None
            )
        estimate = measures.log_likelihood(model, keys[2], *self._valid, dreams, self._effort)
        if ledger.best_step == state.step:
            record |= entries(estimate)
        return standing._replace(ledger=dataclasses.replace(ledger, best=estimate)), record

    def reserve(self, ledger: Ledger, record: Record, took: float) -> float:
        return took + measures.SHARE / 4 * 60 * (self._settings.minutes or 0)
