"""The fresh dreams with which a run ends, and the rows that they are set beside."""

import dataclasses
from typing import Any

import jax
import numpy as np

from boltz.core.protocols import is_directed, ladder_of
from boltz.core.weights import shares_of
from boltz.data.dataset import Dataset
from boltz.inference import effort, importance, patterns, sampling

_ROWS, _LEAST_SECONDS = 100, 0.5
# The trial for equilibrium has hundreds of chains, which a huge model cannot spare.
_MOST_TESTED, _UNTESTED_ROWS, UNTESTED_SWEEPS = 2**16, 4, 100


@dataclasses.dataclass(frozen=True)
class Dreams:
    data: np.ndarray  # training rows, whose inputs the dreams were given
    rows: np.ndarray
    exact: bool  # they are a directed model's samples
    tested: bool  # for equilibrium
    doubts: tuple[str, ...]  # what that test could not confirm
    findings: tuple[str, ...] = ()  # and how it reached equilibrium, if it did
    persistent: bool = False  # they are training's own chains, for want of time

    @property
    def title(self) -> str:
        if self.persistent:
            return "Dreams, from training's chains"
        unmixed = self.doubts or not self.tested
        return (
            "Samples"
            if self.exact
            else "Dreams, from noise" + " (may not have mixed)" * bool(unmixed)
        )

    def beside_data(self) -> dict[str, np.ndarray]:
        return {"Data": self.data, self.title: self.rows}


def dream(model: Any, data: Dataset, seconds: float) -> Dreams:
    """With the effort of about so many `seconds`. With none, training's last chains serve."""
    chains = ladder_of(model).chains
    if seconds <= 0 and chains is not None and not model.inputs:
        rows = np.asarray(model.coding().decode(chains[:_ROWS]))[:, : model.num_visible]
        return Dreams(typical(data, _ROWS), rows, False, False, (), persistent=True)
    seconds = max(seconds, _LEAST_SECONDS)
    exact = is_directed(model)
    huge = model.columns.space.size > _MOST_TESTED and not exact
    shown = typical(data, _UNTESTED_ROWS if huge else _ROWS)
    count, options = _UNTESTED_ROWS if huge else _ROWS, dict[str, Any]()
    if model.inputs:
        inputs = np.isin(np.arange(model.num_visible), model.inputs)
        count, options["given"] = len(shown), np.where(inputs, shown, np.nan)
    if huge:
        options["num_sweeps"] = UNTESTED_SWEEPS
    elif not exact:
        options["effort"] = effort.updates_in(seconds, model.structure())
    doubts, findings = list[str](), list[str]()
    options |= {"doubts": doubts, "findings": findings}
    chunks = sampling.chunks(model, jax.random.key(0), count, **options)
    rows = np.concatenate([chunk[:, : model.num_visible] for chunk in chunks], dtype=np.float32)
    return Dreams(shown, rows, exact, not exact and not huge, tuple(doubts), tuple(findings))


def typical(data: Dataset, most: int) -> np.ndarray:
    """Training rows from all over the table, each about as often as its weight asks."""
    chosen = patterns.evenly_spaced(len(data.train), most)
    if (weights := data.weights.get("train")) is not None:
        chosen = importance.resampled(shares_of(weights), most, 0.5)
    return np.asarray(data.train[chosen])
