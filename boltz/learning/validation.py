"""A validation: it scores the averaged model, mends its lag, and decides which model is kept."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from boltz.core.estimate import Estimate
from boltz.core.ladder import rung_of
from boltz.core.protocols import Parameters
from boltz.inference.gap import day_dream_gap
from boltz.learning import balance, measures
from boltz.learning.batches import Batches
from boltz.learning.dreams import replicas_of
from boltz.learning.standing import Ledger, Record, Standing
from boltz.learning.step import Observed, Rule, fresh_copy

_RETRY = 4  # the factor by which the effort grows when a promising estimate has collapsed
_TYPICAL_ROWS, _TYPICAL_ENTRIES = 8192, 2**23
_FINAL_CHAINS = 4096  # effective ones, for the last rebalancing
_LEAST_FINAL = 2**19  # sweeps of a chain that it may always spend, in a run of steps
_GAP_SWEEPS = 2**20  # likewise, for the fresh dreams of `gap_tolerance`


class Validator:
    def __init__(
        self, rule: Rule, batches: Batches, rows: np.ndarray, weights: np.ndarray | None
    ) -> None:
        self._rule, self._settings, self._batches = rule, rule.settings, batches
        self._valid, structure = (rows, weights), rule.first_structure()
        self._size = structure.space.size
        self._work = measures.work(structure, rule.settings, replicas_of(rule.sampler))
        self._effort = measures.effort(structure, self._work, rule.settings.validations)

    @functools.cached_property
    def _typical(self) -> np.ndarray:
        return self._batches.typical(int(np.clip(_TYPICAL_ENTRIES // self._size, 8, _TYPICAL_ROWS)))

    def run(
        self, standing: Standing, key: jax.Array, observed: Observed, *, last: bool
    ) -> tuple[Standing, Record]:
        """Returns what the run has then come to, and the entries for its record."""
        best, keys = standing.ledger.best, jax.random.split(key, 3)
        found, estimate, record = self._measure(standing, keys[0], observed, self._effort)
        if last and estimate.collapsed and (best is None or estimate.value > best.value):
            found, estimate, record = self._measure(
                standing, keys[0], observed, _RETRY * self._effort
            )
        if self._settings.gap_tolerance is not None and found.state.step:
            record |= self._match(found, keys[1])
        if record.get("matched") or displaces(estimate, best):
            found = Standing(
                found.state,
                on_host(found.state.average),
                found.trajectory.with_chains(np.asarray(observed.dream)),
                dataclasses.replace(found.ledger, best_step=int(found.state.step), best=estimate),
            )
        if last and not record.get("matched") and self._will_polish(found.ledger, record):
            found = self._polish(found, keys[2])
        return found, record

    def reserve(self, ledger: Ledger, record: Record, took: float) -> float:
        """The seconds to keep for the last validation, after one that `took` so many."""
        minutes = self._settings.minutes
        polish = (
            measures.SHARE * 60 * minutes if minutes and self._will_polish(ledger, record) else 0
        )
        return took * (1 + _RETRY * record["valid_collapsed"]) + polish

    def _measure(
        self, standing: Standing, key: jax.Array, observed: Observed, effort: int
    ) -> tuple[Standing, Estimate, Record]:
        state, build, keys = standing.state, self._rule.build, jax.random.split(key)
        model, record, dreams = build(state.average), dict[str, Any](), None
        slow, chains = False, np.asarray(observed.dream)
        if observed.before is not None and state.step:
            memory = balance.memory(np.asarray(observed.before), chains, np.asarray(observed.day))
            record["dream_memory"], slow = memory, memory >= balance.SLOW
        if slow or measures.needs_dreams(model, self._effort):
            day_sweeps = self._settings.day_sweeps if slow else None
            dreams, lag = measures.dream_afresh(
                model,
                keys[0],
                self._typical,
                standing.trajectory,
                effort,
                chains=chains,
                day_sweeps=day_sweeps,
            )
            if lag is not None and lag.measured:
                record |= {"lag": lag.nats, "behind": lag.clear}
            if lag is not None and lag.clear and self._settings.rebalance:
                moved = (
                    balance.rebalanced(build, x, lag.bias)
                    for x in (state.parameters, state.average)
                )
                parameters, average = jax.tree.map(fresh_copy, tuple(moved))
                state = state._replace(parameters=parameters, average=average)
                model, dreams = build(average), dreams.tilted(lag.bias)
        estimate = measures.log_likelihood(model, keys[1], *self._valid, dreams, effort)
        trajectory = standing.trajectory.extended(
            int(state.step), rung_of(model.structure()), dreams
        )
        record |= {
            "valid_log_likelihood": estimate.value,
            **{
                f"valid_{x}": getattr(estimate, x)
                for x in ("lower", "upper", "method", "collapsed")
            },
        }
        standing = standing._replace(state=state, trajectory=trajectory)
        return standing, dataclasses.replace(estimate, per_row=None), record

    def _match(self, standing: Standing, key: jax.Array) -> Record:
        model = self._rule.build(standing.state.average)
        model.ladder = standing.trajectory.ladder(int(standing.state.step))
        effort = max(_RETRY * self._effort, _GAP_SWEEPS * self._size)
        gap = day_dream_gap(model, self._typical, key, effort=effort)
        matched = gap.mixed and gap.value <= (self._settings.gap_tolerance or 0)
        return {"fresh_gap": gap.value, "fresh_mixed": gap.mixed, "matched": matched}

    def _will_polish(self, ledger: Ledger, record: Record) -> bool:
        return self._settings.rebalance and bool(ledger.lags or record.get("behind"))

    def _polish(self, standing: Standing, key: jax.Array) -> Standing:
        """Rebalances the model that is kept, from many more dreams than a validation has."""
        build, ledger, keys = self._rule.build, standing.ledger, jax.random.split(key)
        if not ledger.best_step:
            return standing
        least = _LEAST_FINAL * self._size if self._settings.minutes is None else 0
        dreams, lag = measures.dream_afresh(
            build(standing.best),
            keys[0],
            self._typical,
            standing.trajectory,
            max(least, self._effort, int(measures.SHARE * self._work)),
            chains=None,
            day_sweeps=self._settings.day_sweeps,
            wanted=_FINAL_CHAINS,
        )
        if lag is None or not lag.worth_mending:
            return standing
        best, dreams = balance.rebalanced(build, standing.best, lag.bias), dreams.tilted(lag.bias)
        estimate = measures.log_likelihood(build(best), keys[1], *self._valid, dreams, self._effort)
        ledger = dataclasses.replace(ledger, best=dataclasses.replace(estimate, per_row=None))
        return standing._replace(best=on_host(best), ledger=ledger)


def displaces(new: Estimate, best: Estimate | None) -> bool:
    """Collapsed weights understate Z, and so flatter a model by an amount that nothing bounds."""
    if best is None or best.collapsed:
        return True
    return not new.collapsed and new.value > best.value


def on_host(parameters: Parameters) -> Parameters:
    """A copy, since the state's own buffers are donated to the next call."""
    return jax.tree.map(np.array, parameters)
