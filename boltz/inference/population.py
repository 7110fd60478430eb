"""Weighted fresh dreams of a model in training, which also give its log Z, from one side."""

import dataclasses
import itertools
from typing import NamedTuple

import jax
import numpy as np

from boltz.core.estimate import Estimate
from boltz.core.ladder import Rung
from boltz.core.path import Base, Path
from boltz.core.structures import Network, Structure
from boltz.inference import annealing, importance, race, tilt
from boltz.inference.meter import Meter
from boltz.inference.probes import Probes

NUM_CHAINS = 128
TOLERANCE = 0.1
_PILOT = 32  # sweeps
_LEG_VARIANCE = (0.02, 0.3)  # that a leg should add to the log weights, and that it always may
_MOST_VARIANCE = 0.7  # in all, before it is time to start again
_MOST_BYTES = 2**27
_STEERING = 8  # effective chains, below which a round says too little to act on


class Population(NamedTuple):
    states: np.ndarray  # [chains, units]
    log_weights: np.ndarray  # [chains]; the mean weight is Z
    detail: str = ""

    @property
    def result(self) -> importance.LogMean:
        return importance.log_mean(self.log_weights[None])

    @property
    def efficiency(self) -> float:
        return self.result.effective_chains / len(self.states)

    def tilted(self, bias: np.ndarray) -> "Population":
        """The same chains, for the model with `bias` added."""
        return self._replace(log_weights=self.log_weights + self.states @ np.float32(bias))

    def joined(self, other: "Population") -> "Population":
        states = np.concatenate([self.states, other.states])
        return Population(states, np.append(self.log_weights, other.log_weights), self.detail)

    def estimate(self, shift: float) -> Estimate:
        _, value, lower, upper, effective, collapsed = self.result
        detail = f"log Z by annealing {self.detail}, {len(self.states)} chains"
        detail += f" ({effective:.0f} effective)"
        return Estimate(
            value + shift, lower + shift, upper + shift, "anneal", False, collapsed, detail
        )


def carried(
    structure: Structure, key: jax.Array, earlier: Rung, last: Population, meter: Meter
) -> Population | None:
    """Anneals the population of an `earlier` model on to this one (Béreux, Decelle, Furtlehner,
    Rosset and Seoane 2024). None if the effort is better spent on starting again."""
    if last.result.collapsed:
        return None
    path = Path(structure, Base.uniform(structure.space), tuple(array[None] for array in earlier))

    def leg(stream: int, num_sweeps: int) -> annealing.Annealed:
        places, leg_key = (
            0.5 + annealing.even_schedule(num_sweeps) / 2,
            jax.random.fold_in(key, stream),
        )
        return annealing.follow(path, leg_key, last.states, places, tick=meter.spend)

    # The variance that a leg adds falls as 1 / sweeps, unless modes have changed their shares.
    length = leg(0, _PILOT).log_weights.var() * _PILOT
    most = meter.left / (2 * last.states.size * path.cost)
    room = max(_LEG_VARIANCE[1], _MOST_VARIANCE + np.log(last.efficiency))
    if length > room * most:
        return None
    run = leg(1, race.in_blocks(min(most, max(_PILOT, length / _LEG_VARIANCE[0]))))
    moved = Population(run.states, last.log_weights + run.log_weights, race.TRAJECTORY)
    return moved if np.log(last.efficiency / moved.efficiency) <= 1.5 * room else None


def raced(structure: Structure, key: jax.Array, probes: Probes, meter: Meter) -> Population:
    """From the best of several bases."""
    paths = race.Race(structure, key, probes, (), NUM_CHAINS, meter)
    while paths.leader.result.error > TOLERANCE and paths.lengthen(0):
        pass
    leader = paths.leader
    return Population(leader.run.states, leader.run.log_weights, leader.name)


def steered(
    structure: Structure,
    key: jax.Array,
    probes: Probes,
    day: tuple[np.ndarray, np.ndarray],
    meter: Meter,
    wanted: int = 0,
) -> Population:
    """From a mixture that keeps the probes' shares, for a model whose own may be far from them.

    Each round aims at the model as tilted towards `day` (the target and axes of `tilt.best`) by the
    round before, so that the last has even weights under that tilt. Runs like it are then added
    until `wanted` chains are effective.
    """
    space, bias = structure.space, np.zeros(structure.space.size)
    base, size = probes.mixture(space), NUM_CHAINS * space.size

    def run(stream: int, places: np.ndarray) -> tuple[Population, annealing.Annealed]:
        path, run_key = Path(with_bias(structure, bias), base), jax.random.fold_in(key, stream)
        run = annealing.forward(path, run_key, NUM_CHAINS, places, tick=meter.spend)
        return Population(run.states, run.log_weights, race.MIXTURE).tilted(-bias), run

    places = annealing.even_schedule(race.in_blocks(min(2 * _PILOT, meter.left / size / 5)))
    before, kept = 0.0, 0.75 * meter.left if wanted else 0  # for the runs that are added
    for stream in itertools.count():
        found, seen = run(stream, places)
        best = tilt.best(found.states, found.log_weights, *day)
        level, length, left = found.tilted(best), len(places) - 1, (meter.left - kept) / size
        if level.result.effective_chains >= _STEERING and not isinstance(structure, Network):
            bias = best
        # Components whose modes have no weight leave the weights uneven at any length.
        settled = level.efficiency >= race.CALM or (
            before > 1 / 4 and level.efficiency < 1.3 * before
        )
        if (stream and settled) or left < 1.5 * length:
            break
        longer, before = (
            race.in_blocks(4 * length if left > (4 if wanted else 12) * length else left),
            level.efficiency,
        )
        places = annealing.tuned_schedule(places, seen, longer)
    while found.tilted(best).result.effective_chains < wanted and meter.left / size >= length:
        if found.states.nbytes > _MOST_BYTES:
            break
        found = found.joined(run(stream := stream + 1, places)[0])
    return found


def with_bias(structure: Structure, bias: np.ndarray) -> Structure:
    if isinstance(structure, Network):
        return structure
    return dataclasses.replace(structure, bias=structure.bias + bias.astype(np.float32))
