"""All that a run has come to. Hooks see it, and a checkpoint holds it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from boltz.core.estimate import Estimate
from boltz.core.ladder import Ladder, Rung
from boltz.core.protocols import Parameters
from boltz.learning.state import Decay, TrainState

Record = dict[str, Any]

MOST_RUNGS = 16
MOST_BYTES = 2**26

# What a validation measures of rows. In a record, "valid_" or "train_" goes before each.
SCORES = (
    *("log_likelihood", "lower", "upper", "method", "collapsed"),
    *("pseudolikelihood", "error", "log_loss"),
)
_KEYS = {
    *(f"{split}_{name}" for split in ("valid", "train") for name in SCORES),
    *("step", "seconds", "day_goodness", "gap", "replica_spread"),
    *("batch_log_likelihood", "batch_pseudolikelihood", "batch_loss", "remaining", "converged"),
    *("lag", "behind", "rebalanced", "setback", "last_lag", "fresh_gap", "fresh_mixed", "matched"),
    *("trial_log_likelihood", "trial_collapsed", "trial_kept"),
}


class Trajectory(NamedTuple):
    """The models that a run has validated, which become its ladder."""

    steps: tuple[int, ...] = ()  # negative for those from before this run
    rungs: tuple[Rung, ...] = ()
    chains: np.ndarray | None = None  # the dreams at the best step

    @classmethod
    def continuing(cls, ladder: Ladder) -> "Trajectory":
        return cls(tuple(range(-ladder.num_earlier, 0)), tuple(zip(*ladder.earlier, strict=True)))

    def extended(self, step: int, rung: Rung) -> "Trajectory":
        """Adds a rung. Beyond the bounds, it drops those that lie closest to their neighbours.

        A model too large for any ladder leaves none.
        """
        if (size := max(1, sum(array.nbytes for array in rung))) > MOST_BYTES:
            return Trajectory(chains=self.chains)
        steps, rungs = [*self.steps, step], [*self.rungs, tuple(map(np.array, rung))]
        while len(rungs) > np.clip(_room(self.chains) // size, 1, MOST_RUNGS):
            legs = np.array(list(map(_distance, rungs, rungs[1:])))
            least = 1 + int((legs[:-1] + legs[1:]).argmin()) if len(legs) > 1 else 0
            del steps[least], rungs[least]
        return Trajectory(tuple(steps), tuple(rungs), self.chains)

    def with_chains(self, chains: Any) -> "Trajectory":
        """They take at most a quarter of the bytes."""
        count = MOST_BYTES // 4 // chains[0].nbytes
        return self._replace(chains=np.array(chains[:count]) if count else None)

    def ladder(self, step: int) -> Ladder:
        """For the model of `step`."""
        rungs = [rung for at, rung in zip(self.steps, self.rungs, strict=True) if at < step]
        if sum(array.nbytes for rung in rungs for array in rung) > _room(self.chains):
            rungs = []
        return Ladder(earlier=tuple(map(np.stack, zip(*rungs, strict=True))), chains=self.chains)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"steps": np.array(self.steps, np.int64)}
        for name, rung in enumerate(self.rungs):
            arrays |= {f"rung-{name}-{index}": array for index, array in enumerate(rung)}
        return arrays if self.chains is None else {**arrays, "chains": self.chains}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], like: Rung) -> "Trajectory":
        """Empty arrays may have been left out."""
        steps = tuple(np.asarray(arrays.get("steps", ())).tolist())
        rungs = tuple(
            tuple(np.asarray(arrays.get(f"rung-{name}-{i}", x)) for i, x in enumerate(like))
            for name in range(len(steps))
        )
        return cls(steps, rungs, arrays.get("chains"))


def _room(chains: np.ndarray | None) -> int:
    return MOST_BYTES - (0 if chains is None else chains.nbytes)


def _distance(first: Rung, second: Rung) -> float:
    return float(np.sqrt(sum(np.square(a - b).sum() for a, b in zip(first, second, strict=True))))


class Best(NamedTuple):
    """The model that is kept."""

    parameters: Parameters  # on the host
    step: int = 0
    estimate: Estimate | None = None

    @classmethod
    def of(cls, state: TrainState, estimate: Estimate | None = None) -> Self:
        return cls(jax.device_get(state.averaged), int(state.step), estimate)


class Choice(NamedTuple):
    """How cross-validation has the final fit made, and what such fits scored. Stored as JSON."""

    decay: Decay
    rate: float  # a factor on the learning rate
    steps: int | None = None  # that the folds made, if they give a score
    score: dict[str, Any] | None = None  # an Estimate's fields, unless a fold diverged
    budget: list[float | None] | None = None  # the steps and minutes that it was made for
    first_score: dict[str, Any] | None = None  # before any step

    def penalty(self) -> dict[str, Any]:
        return {"decay": self.decay._asdict(), "rate": self.rate}

    @classmethod
    def from_penalty(cls, penalty: dict[str, Any]) -> Self:
        return cls(Decay(**penalty["decay"]), penalty["rate"])


class ReplicaSet(NamedTuple):
    """The bootstrap replicas. The arrays of `kept` and `halfway` have a leading axis of them."""

    states: tuple[TrainState, ...]
    kept: Parameters  # their averages, as the model that is kept will carry them
    kept_step: int
    halfway: np.ndarray  # a sketch of them, to tell at the end whether the fit has settled
    halfway_step: int


@dataclasses.dataclass(frozen=True)
class Training:
    """It is replaced and never changed, so whichever one is at hand when a run stops is whole.

    Attributes:
        steps: The length of the run. Under `minutes` that is a forecast, which `Schedule` revises.
        validated: How many of the run's validations lie behind it.
    """

    state: TrainState
    steps: int
    best: Best
    history: tuple[Record, ...] = ()
    trajectory: Trajectory = dataclasses.field(default_factory=Trajectory)
    replicas: ReplicaSet | None = None
    choice: Choice | None = None
    validated: int = 0
    finished: bool = False

    @property
    def step(self) -> int:
        return int(self.state.step)

    @property
    def states(self) -> tuple[TrainState, ...]:
        """The model's, and then its replicas'."""
        return self.state, *(self.replicas.states if self.replicas else ())

    @property
    def progress(self) -> float:
        return min(self.step / self.steps, 1) if self.steps else 1

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def noted(self, **entries: Any) -> Self:
        """With these in its latest record."""
        return self.replace(history=(*self.history[:-1], self.history[-1] | entries))

    def having(self, key: str) -> list[Record]:
        return [record for record in self.history if record.get(key)]


def is_built_in(key: str) -> bool:
    """Whether a record may have it without the user's `metrics`. A sampler names its own."""
    return key in _KEYS or key.startswith("dream_")


def is_validated(record: Record) -> bool:
    return any(key.startswith("valid_") for key in record)


def kept_step(history: Sequence[Record], best_step: int | None) -> int | None:
    """The step of the model that is kept. None if that is a trial's, which the run did not beat."""
    return None if not best_step and any("trial_kept" in x for x in history) else best_step


def kept_in_words(history: Sequence[Record], best_step: int) -> str:
    """Where that model comes from, in words."""
    step = kept_step(history, best_step)
    return "a trial of the search" if step is None else f"step {step:,}"
