"""Forward annealing along several paths, in rounds that grow, to find the best of them.

No one path suits every model. Uniform units are far from sparse data. Units that match a mean lean
towards one of two opposite modes, and can lose the other. A mixture holds only a few modes, and a
run's earlier models may have wandered.
"""

from typing import NamedTuple

import jax
import numpy as np

from boltz.core.ladder import Rung
from boltz.core.path import Base, Path
from boltz.core.structures import Structure
from boltz.inference import annealing, bases, importance
from boltz.inference.annealing import BLOCK
from boltz.inference.meter import Meter
from boltz.inference.probes import Probes
from boltz.kernels.random import stream

UNIFORM, MATCHED = "from uniform units", "from independent units"
MIXTURE, TRAJECTORY = "from a mixture", "along the training trajectory"

CALM = 0.45  # with this share of effective chains, more of them help as much as longer ones
_AIM = 0.6
_EVEN = 0.3  # a spread of the log weights that no longer matters
_FIRST_SWEEPS = 64
_MUCH = 0.4  # of the effort that is left
_HOPELESS = 6  # nats behind the leader, after a thousand sweeps
_RIVALS = 0.1  # of the effort may go to one round of all the paths
MOST_MIXED = 2**16  # units


class Attempt(NamedTuple):
    name: str
    path: Path
    places: np.ndarray
    run: annealing.Annealed  # its log weights and states may be those of several runs
    stalled: bool = False  # whether the last lengthening gained little

    @property
    def result(self) -> importance.LogMean:
        return importance.log_mean(self.run.log_weights[None])

    @property
    def efficiency(self) -> float:
        return self.result.effective_chains / len(self.run.log_weights)

    @property
    def spread(self) -> float:
        """The interquartile range of the log weights, which is steadier than `efficiency`."""
        return float(np.ptp(np.quantile(self.run.log_weights, [0.25, 0.75])))

    @property
    def num_sweeps(self) -> int:
        return len(self.places) - 1

    @property
    def cost(self) -> float:
        """Of one run, in plain sweeps."""
        return self.num_sweeps * self.path.cost

    @property
    def settled(self) -> bool:
        return self.stalled or self.efficiency >= CALM

    def __str__(self) -> str:
        return (
            f"{self.name}, {len(self.run.log_weights)} chains "
            f"({self.result.effective_chains:.0f} effective) of {self.num_sweeps} sweeps"
        )


class Race:
    def __init__(
        self,
        structure: Structure,
        key: jax.Array,
        probes: Probes,
        earlier: Rung,
        num_chains: int,
        meter: Meter,
    ) -> None:
        """Runs a first, short round."""
        self._structure, self._probes, self._earlier = structure, probes, earlier
        self._num_chains, self._meter = num_chains, meter
        self._keys = stream(key)
        self._attempts: dict[str, Attempt] = {}
        space, first = structure.space, in_blocks(min(_FIRST_SWEEPS, self.sweeps_left / 12))
        typical = probes.sources != "quenches"
        self._enter(UNIFORM, Path(structure, Base.uniform(space)), first)
        matched = bases.matched(space, probes.means[typical | ~typical.any()])
        self._enter(MATCHED, Path(structure, matched), first)

    @property
    def sweeps_left(self) -> float:
        return self._meter.left / (self._num_chains * self._structure.space.size)

    @property
    def leader(self) -> Attempt:
        """The median log weight falls short of log Z by what a path loses, and is far less noisy
        than the estimate. But annealing errs low, so a clearly higher estimate wins."""
        # One that has had runs added keeps the lead, or noise would waste them.
        best = max(
            self._attempts.values(),
            key=lambda x: (len(x.run.log_weights), float(np.median(x.run.log_weights))),
        )
        highest = max(self._attempts.values(), key=lambda x: x.result.lower)
        return highest if highest.result.lower > best.result.upper else best

    def widen(self, missed: np.ndarray | None = None) -> None:
        """Enters the costlier paths. The mixture is fitted anew around any `missed` probes."""
        space = self._structure.space
        length = in_blocks(min(self.leader.num_sweeps, 8 * _FIRST_SWEEPS, self.sweeps_left / 16))
        if space.size <= MOST_MIXED and (MIXTURE not in self._attempts or missed is not None):
            self._enter(MIXTURE, Path(self._structure, self._probes.mixture(space, missed)), length)
        if self._earlier and TRAJECTORY not in self._attempts:
            self._enter(TRAJECTORY, Path.along(self._structure, self._earlier), length)

    def lengthen(self, reserve: float, *, everyone: bool = False) -> bool:
        """Runs a longer round, and says whether the effort allowed one.

        It leaves enough for `reserve` times as many sweeps again.
        """
        if not self.leader.settled and self.leader.num_sweeps > _FIRST_SWEEPS:
            self.widen()
        leader, racers, space = self.leader, list(self._attempts.values()), self._structure.space
        floor = np.median(leader.run.log_weights) - _HOPELESS
        racers = [x for x in racers if x.num_sweeps < 1000 or np.median(x.run.log_weights) >= floor]
        # The variance of the log weights falls as 1 / sweeps.
        wanted = np.clip(np.log(leader.efficiency) / np.log(_AIM), 2, 4)
        length = float(leader.num_sweeps * (4 if everyone else wanted))
        cost = sum(x.path.cost for x in racers) * length * self._num_chains * space.size
        if not everyone and cost > _RIVALS * self._meter.effort:
            racers = [leader]
        most = self.sweeps_left / (sum(x.path.cost for x in racers) + reserve * leader.path.cost)
        if most < 1.5 * leader.num_sweeps:
            return False
        # A round that would leave too little for a longer one takes all.
        if length > most / 3.5 and (length > most or leader.efficiency ** (1 / wanted) < CALM):
            length = most
        for earlier in racers:
            self._again(earlier, in_blocks(length))
        return True

    def stretch(self, error: float, reserve: float) -> None:
        """Where the runs that `error` takes would use up the effort, one long run is safer."""
        leader = self.leader
        needed = leader.num_sweeps * (leader.result.error / error) ** 2
        length = min(needed, self.sweeps_left / (leader.path.cost * (1 + reserve)))
        if needed * leader.path.cost > _MUCH * self.sweeps_left and length >= 2 * leader.num_sweeps:
            self._again(leader, in_blocks(length))

    def pool(self, error: float, num_sweeps: float) -> None:
        """Adds runs like the leader's until its `error` is reached or `num_sweeps` are spent."""
        attempt = self.leader
        for _ in range(int(num_sweeps // attempt.cost)):
            if attempt.result.error <= error:
                break
            run = attempt.run.joined(self._run(attempt.path, attempt.places))
            self._attempts[attempt.name] = attempt = attempt._replace(run=run)

    def _enter(self, name: str, path: Path, num_sweeps: int) -> None:
        places = annealing.even_schedule(num_sweeps)
        self._attempts[name] = Attempt(name, path, places, self._run(path, places))

    def _again(self, earlier: Attempt, num_sweeps: int) -> None:
        path = refined(earlier)
        places = annealing.tuned_schedule(earlier.places, earlier.run, num_sweeps)
        attempt = Attempt(earlier.name, path, places, self._run(path, places))
        # Chains that freeze into modes in the wrong shares keep uneven weights at any length.
        stalled = attempt.spread < _EVEN or attempt.spread > 0.9 * earlier.spread
        stalled = stalled and num_sweeps >= 1024 and attempt.efficiency > 1 / 8
        self._attempts[earlier.name] = attempt._replace(stalled=stalled)
        self._meter.say(f"{self.leader.result.value:.2f} ± {self.leader.result.error:.2f}")

    def _run(self, path: Path, places: np.ndarray) -> annealing.Annealed:
        key = next(self._keys)
        return annealing.forward(path, key, self._num_chains, places, tick=self._meter.spend)


def refined(attempt: Attempt) -> Path:
    path = attempt.path
    base = bases.reweighed(path.structure.space, path.base, attempt.places, attempt.run)
    return path._replace(base=base)


def in_blocks(num_sweeps: float) -> int:
    return max(1, int(num_sweeps // BLOCK)) * BLOCK
