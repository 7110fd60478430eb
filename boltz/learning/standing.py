"""All that a run has come to, which is what a checkpoint holds."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from boltz.core.estimate import Estimate
from boltz.core.protocols import Parameters
from boltz.learning.cross_validation import Choice
from boltz.learning.state import Caution, State
from boltz.learning.trajectory import Trajectory

Record = dict[str, Any]

_RENEWAL = 0.02
_LEAST_RATE = 1 / 16


@dataclasses.dataclass(frozen=True)
class Ledger:
    """What the host knows of a run."""

    history: tuple[Record, ...] = ()
    best_step: int = 0
    best: Estimate | None = None
    seconds: float = 0.0  # summed over restarts
    start: float | None = None  # the seconds at which learning began
    reserve: float = 0.0  # the seconds to keep for the last validation
    validating: float = 0.0  # the seconds spent on validation
    recorded: float = 0.0  # the progress at the last record
    ended: tuple[int | None, float | None] | None = None  # the (steps, minutes) that were completed
    choice: Choice | None = None  # of a run that is cross-validated

    @property
    def caution(self) -> Caution:
        setbacks, choice = sum("setback" in record for record in self.history), self.choice
        rate, renewal = max(0.5**setbacks, _LEAST_RATE), _RENEWAL * (setbacks > 0)
        if choice is None:
            return Caution(rate, renewal)
        return Caution(rate, renewal, choice.decay, choice.rate)

    @property
    def lags(self) -> list[Record]:
        """The records at which the chains had clearly fallen behind the model."""
        return [record for record in self.history if record.get("behind")]


def kept_step(history: Sequence[Record], best_step: int | None) -> int | None:
    """The step of the model that is kept. None if that is a trial's, which the run did not beat."""
    return None if not best_step and any("trial_kept" in x for x in history) else best_step


def origin(history: Sequence[Record], best_step: int) -> str:
    """Where that model comes from, in words."""
    step = kept_step(history, best_step)
    return "a trial of the search" if step is None else f"step {step:,}"


class Standing(NamedTuple):
    state: State
    best: Parameters
    trajectory: Trajectory
    ledger: Ledger
