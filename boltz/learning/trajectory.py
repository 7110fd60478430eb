"""The models that a run has validated, which become its ladder."""

from typing import Any, NamedTuple

import numpy as np

from boltz.core.ladder import Ladder, Rung
from boltz.inference.population import Population

MOST_RUNGS = 16
MOST_BYTES = 2**26


class Trajectory(NamedTuple):
    steps: tuple[int, ...] = ()  # negative for those from before this run
    rungs: tuple[Rung, ...] = ()
    population: Population | None = None  # that of the last rung
    chains: np.ndarray | None = None  # the dreams at the best step

    @classmethod
    def continuing(cls, ladder: Ladder) -> "Trajectory":
        return cls(tuple(range(-ladder.num_earlier, 0)), tuple(zip(*ladder.earlier, strict=True)))

    def extended(self, step: int, rung: Rung, population: Population | None) -> "Trajectory":
        """Adds a rung. Beyond the bounds, it drops those that lie closest to their neighbours.

        A model too large for any ladder leaves none. Its chains could still be carried, but to
        blend its weights at every sweep would cost more than to start again.
        """
        if (size := max(1, sum(array.nbytes for array in rung))) > MOST_BYTES:
            return Trajectory(chains=self.chains)
        steps, rungs = [*self.steps, step], [*self.rungs, tuple(map(np.array, rung))]
        while len(rungs) > np.clip(_room(self.chains) // size, 1, MOST_RUNGS):
            legs = np.array(list(map(_distance, rungs, rungs[1:])))
            least = 1 + int((legs[:-1] + legs[1:]).argmin()) if len(legs) > 1 else 0
            del steps[least], rungs[least]
        return Trajectory(tuple(steps), tuple(rungs), population, self.chains)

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
        if self.population is not None:
            arrays |= {"states": self.population.states, "weights": self.population.log_weights}
        return arrays if self.chains is None else {**arrays, "chains": self.chains}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], like: Rung) -> "Trajectory":
        """Empty arrays may have been left out."""
        steps = tuple(np.asarray(arrays.get("steps", ())).tolist())
        rungs = tuple(
            tuple(np.asarray(arrays.get(f"rung-{name}-{i}", x)) for i, x in enumerate(like))
            for name in range(len(steps))
        )
        population = Population(arrays["states"], arrays["weights"]) if "states" in arrays else None
        return cls(steps, rungs, population, arrays.get("chains"))


def _room(chains: np.ndarray | None) -> int:
    return MOST_BYTES - (0 if chains is None else chains.nbytes)


def _distance(first: Rung, second: Rung) -> float:
    return float(np.sqrt(sum(np.square(a - b).sum() for a, b in zip(first, second, strict=True))))
