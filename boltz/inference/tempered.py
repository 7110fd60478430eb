"""Tempering that sizes and tunes its own ladder, and runs until it can be shown to have mixed."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, devices
from boltz.core.path import Path
from boltz.core.structures import compiled_goodness
from boltz.inference import diagnostics, equilibrium, running
from boltz.inference.diagnostics import Diagnosis
from boltz.inference.meter import Meter
from boltz.kernels.random import stream
from boltz.samplers import exchange

NUM_STACKS = equilibrium.NUM_STARTS
BLOCK = 16  # sweeps in a compiled call
FIRST_RUNGS, _MOST_RUNGS = 8, 64
_MOST_REJECTION = 0.55  # on average. Round trips cost least at about a half
MOST_STALE = 0.005
_LEAST_TRIPS = 2  # for each stack
_PATIENCE = 2**15  # sweeps in a round, unless the effort is given
_MOST_DRAWS = 1024  # of each trace


class Stacks:
    """Replicas on the move."""

    def __init__(
        self,
        path: Path,
        key: jax.Array,
        starts: jax.Array,
        places: jax.Array,
        clamp: jax.Array | None,
        meter: Meter,
    ) -> None:
        """Each stack has all its replicas at one of `starts`: [stacks, units]."""
        _check_memory(len(places), *starts.shape)
        self._spread, self._meter, self.path = (
            devices.Spread(len(starts)),
            meter,
            jax.device_put(path),
        )
        self._path, key, self._clamp = self._spread.place((self.path, key, clamp), (None, None, 0))
        replicas = exchange.Replicas.of(jnp.tile(starts, (len(places), 1, 1)), places)
        self.replicas = self._spread.place(replicas, exchange.REPLICA_AXES)
        self._keys = stream(key)

    @property
    def cost(self) -> int:
        """Of one sweep, in updates."""
        num_rungs, _, size = self.replicas.states.shape
        return int(num_rungs * self._spread.count * size * self.path.cost)

    def top(self) -> np.ndarray:
        return np.asarray(self._spread.gather(self.replicas.states[-1]))

    def blocks(self, num_sweeps: int) -> Iterator[exchange.Seen]:
        spread = self._spread
        for _ in range(0, num_sweeps, BLOCK):
            arguments = (self._path, next(self._keys), self.replicas, self._clamp)
            self.replicas, seen = _block(*arguments, spread.count, spread.num_devices)
            self._meter.spend(BLOCK * self.cost)
            yield jax.device_get(spread.gather(seen, exchange.SEEN_AXES))
        running.check_chains(self.path.structure, self.replicas.states, spread)

    def draws(self, spacing: int) -> Iterator[np.ndarray]:
        """The top states, every `spacing` sweeps, without end."""
        tops = (top for _ in itertools.count() for seen in self.blocks(BLOCK) for top in seen.top)
        return itertools.islice(tops, spacing - 1, None, spacing)

    def retune(self, rejection: np.ndarray, *, grow: bool) -> None:
        states, places, headings, turn = self.replicas
        if grow:
            _check_memory(2 * len(states), self._spread.count, states.shape[-1])
            states, headings = (jnp.repeat(array, 2, 0) for array in (states, headings))
        places = exchange.evened(places, jnp.asarray(rejection), len(states))
        self.replicas = exchange.Replicas(states, places, headings, turn)


@jax.jit(static_argnums=(4, 5))
def _block(
    path: Path,
    key: jax.Array,
    replicas: exchange.Replicas,
    clamp: jax.Array | None,
    count: int,
    num_devices: int,
) -> tuple[exchange.Replicas, exchange.Seen]:
    """The draws depend on how many stacks there are, so those that fill out the mesh sit out."""
    replicas, clamp = devices.first(count, (replicas, clamp), (exchange.REPLICA_AXES, 0))
    results = exchange.run(path, key, replicas, clamp, BLOCK)
    pad = functools.partial(devices.padded, multiple=num_devices)
    return devices.map_chains(pad, results, (exchange.REPLICA_AXES, exchange.SEEN_AXES))


def _check_memory(num_rungs: int, num_stacks: int, size: int) -> None:
    what = f"Tempering {num_stacks:,} chains of {size:,} units on {num_rungs} rungs"
    num_bytes = 4 * (3 * num_rungs + BLOCK) * num_stacks * size
    checks.memory(what, num_bytes, "Choose num_sweeps yourself.", on="devices")


class Trial(NamedTuple):
    num_sweeps: int  # in all
    num_rungs: int
    round_trips: int  # in the last round, as are the next two
    stale: float  # the share of top states that had not yet been renewed at the lowest rung
    diagnosis: Diagnosis | None

    @property
    def mixed(self) -> bool:
        renewed = self.stale <= MOST_STALE and self.round_trips >= _LEAST_TRIPS * NUM_STACKS
        return renewed and (self.diagnosis is None or self.diagnosis.mixed)

    def __str__(self) -> str:
        seen = [f"{self.num_rungs} rungs", f"{self.round_trips} round trips"]
        if self.stale > MOST_STALE:
            seen.append(f"{self.stale:.0%} of the states never renewed")
        return ", ".join(seen) + ("" if self.diagnosis is None else f"; {self.diagnosis}")


def trial(stacks: Stacks, effort: int, *, alike: bool, patient: bool) -> Trial:
    """Runs rounds of doubling length, tuning the ladder between them, until one shows mixing.

    Only stacks that are `alike`, with one clamp for all, can be compared by R-hat.
    """
    structure, length, done = stacks.path.structure, 2 * BLOCK, 0
    axes = diagnostics.leading_axes(stacks.top())
    while True:
        spacing, traces = int(np.clip(length // _MOST_DRAWS, 1, BLOCK)), []
        rejection, means, stale, trips = np.zeros(1), np.zeros(1), 0.0, 0
        for seen in stacks.blocks(length):
            rejection = rejection + seen.rejection.mean(-1).sum(0) / length
            means = means + seen.top.sum(0) / length
            stale += float(seen.stale.sum(0).mean()) / length
            trips += int(seen.round_trips.sum())
            goodness = compiled_goodness(structure, seen.top.reshape(-1, len(axes)))
            features = np.dstack([np.reshape(goodness, seen.stale.shape), seen.top @ axes])
            traces.append(features[::spacing])
        effort, done, num_rungs = effort - length * stacks.cost, done + length, len(rejection) + 1
        result = Trial(done, num_rungs, trips, stale, None)
        grow = num_rungs < _MOST_RUNGS and rejection.mean() > _MOST_REJECTION
        grow &= 8 * length * stacks.cost <= effort
        last = 2 * length * stacks.cost > effort or (length >= _PATIENCE and not patient)
        if alike and (result.mixed or last):
            found = diagnostics.diagnosis(np.concatenate(traces), spacing)
            result = result._replace(diagnosis=found)
        if result.mixed or last:
            return result
        stacks.retune(rejection, grow=grow)
        axes, length = diagnostics.leading_axes(means), length if grow else 2 * length
