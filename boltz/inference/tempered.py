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
from boltz.inference import chains as chain_runs
from boltz.inference import effort as efforts
from boltz.inference import mixing
from boltz.inference.chains import Chunks, Request
from boltz.inference.effort import Meter
from boltz.inference.mixing import Diagnosis
from boltz.kernels.random import stream
from boltz.samplers import tempering

NUM_SETS = 32
BLOCK = 16  # sweeps in a compiled call
FIRST_RUNGS, _MOST_RUNGS = 8, 64
_MOST_REJECTION = 0.55  # on average. Round trips cost least at about a half
MOST_STALE = 0.005
_LEAST_TRIPS = 2  # for each replica set
_PATIENCE = 2**15  # sweeps in a round, unless the effort is given
_MOST_DRAWS = 1024  # of each trace


class ReplicaSets:
    """Replicas on the move."""

    def __init__(
        self,
        path: Path,
        key: jax.Array,
        starts: jax.Array,
        betas: jax.Array,
        clamp: jax.Array | None,
        meter: Meter,
    ) -> None:
        """Each replica set has all its replicas at one of `starts`: [sets, units]."""
        _check_memory(len(betas), *starts.shape)
        self._spread, self._meter = devices.Spread(len(starts)), meter
        self.path = jax.device_put(path)
        self._path, key, self._clamp = self._spread.place((self.path, key, clamp), (None, None, 0))
        replicas = tempering.Replicas.of(jnp.tile(starts, (len(betas), 1, 1)), betas)
        self.replicas = self._spread.place(replicas, tempering.REPLICA_AXES)
        self._keys = stream(key)

    @property
    def cost(self) -> int:
        """Of one sweep, in updates."""
        num_rungs, _, size = self.replicas.states.shape
        return int(num_rungs * self._spread.count * size * self.path.cost)

    def top(self) -> np.ndarray:
        return np.asarray(self._spread.gather(self.replicas.states[-1]))

    def blocks(self, num_sweeps: int) -> Iterator[tempering.Seen]:
        spread = self._spread
        for _ in range(0, num_sweeps, BLOCK):
            arguments = (self._path, next(self._keys), self.replicas, self._clamp)
            self.replicas, seen = _block(*arguments, spread.count, spread.num_devices)
            self._meter.spend(BLOCK * self.cost)
            yield jax.device_get(spread.gather(seen, tempering.SEEN_AXES))
        chain_runs.check_chains(self.path.structure, self.replicas.states, spread)

    def draws(self, spacing: int) -> Iterator[np.ndarray]:
        """The top states, every `spacing` sweeps, without end."""
        tops = (top for _ in itertools.count() for seen in self.blocks(BLOCK) for top in seen.top)
        return itertools.islice(tops, spacing - 1, None, spacing)

    def retune(self, rejection: np.ndarray, *, grow: bool) -> None:
        states, betas, headings, turn = self.replicas
        if grow:
            _check_memory(2 * len(states), self._spread.count, states.shape[-1])
            states, headings = (jnp.repeat(array, 2, 0) for array in (states, headings))
        betas = tempering.evened(betas, jnp.asarray(rejection), len(states))
        self.replicas = tempering.Replicas(states, betas, headings, turn)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _block(
    path: Path,
    key: jax.Array,
    replicas: tempering.Replicas,
    clamp: jax.Array | None,
    count: int,
    num_devices: int,
) -> tuple[tempering.Replicas, tempering.Seen]:
    """The draws depend on how many sets there are, so those that fill out the mesh sit out."""
    replicas, clamp = devices.first(count, (replicas, clamp), (tempering.REPLICA_AXES, 0))
    results = tempering.run(path, key, replicas, clamp, BLOCK)
    pad = functools.partial(devices.padded, multiple=num_devices)
    return devices.map_chains(pad, results, (tempering.REPLICA_AXES, tempering.SEEN_AXES))


def _check_memory(num_rungs: int, num_sets: int, size: int) -> None:
    what = f"Tempering {num_sets:,} chains of {size:,} units on {num_rungs} rungs"
    num_bytes = 4 * (3 * num_rungs + BLOCK) * num_sets * size
    checks.memory(what, num_bytes, "Choose num_sweeps yourself.", on="devices")


class Trial(NamedTuple):
    num_sweeps: int  # in all
    num_rungs: int
    round_trips: int  # in the last round, as are the next two
    stale: float  # the share of top states that had not yet been renewed at the lowest rung
    diagnosis: Diagnosis | None

    @property
    def mixed(self) -> bool:
        """Whether enough round trips renewed nearly every top state, and R-hat agrees."""
        renewed = self.stale <= MOST_STALE and self.round_trips >= _LEAST_TRIPS * NUM_SETS
        return renewed and (self.diagnosis is None or self.diagnosis.mixed)

    def __str__(self) -> str:
        seen = [f"{self.num_rungs} rungs", f"{self.round_trips} round trips"]
        if self.stale > MOST_STALE:
            seen.append(f"{self.stale:.0%} of the states never renewed")
        return ", ".join(seen) + ("" if self.diagnosis is None else f"; {self.diagnosis}")


def trial(sets: ReplicaSets, effort: int, *, alike: bool, patient: bool) -> Trial:
    """Runs rounds of doubling length, tuning the ladder between them, until one shows mixing.

    Only sets that are `alike`, with one clamp for all, can be compared by R-hat.
    """
    structure, length, done = sets.path.structure, 2 * BLOCK, 0
    axes = mixing.leading_axes(sets.top())
    while True:
        spacing, traces = int(np.clip(length // _MOST_DRAWS, 1, BLOCK)), []
        rejection, means, stale, trips = np.zeros(1), np.zeros(1), 0.0, 0
        for seen in sets.blocks(length):
            rejection = rejection + seen.rejection.mean(-1).sum(0) / length
            means = means + seen.top.sum(0) / length
            stale += float(seen.stale.sum(0).mean()) / length
            trips += int(seen.round_trips.sum())
            goodness = compiled_goodness(structure, seen.top.reshape(-1, len(axes)))
            features = np.dstack([np.reshape(goodness, seen.stale.shape), seen.top @ axes])
            traces.append(features[::spacing])
        effort, done, num_rungs = effort - length * sets.cost, done + length, len(rejection) + 1
        result = Trial(done, num_rungs, trips, stale, None)
        grow = num_rungs < _MOST_RUNGS and rejection.mean() > _MOST_REJECTION
        grow &= 8 * length * sets.cost <= effort
        last = 2 * length * sets.cost > effort or (length >= _PATIENCE and not patient)
        if alike and (result.mixed or last):
            found = mixing.diagnosis(np.concatenate(traces), spacing)
            result = result._replace(diagnosis=found)
        if result.mixed or last:
            return result
        sets.retune(rejection, grow=grow)
        axes, length = mixing.leading_axes(means), length if grow else 2 * length


def thinned(request: Request, sets: ReplicaSets, spacing: int) -> Chunks:
    """Sample i comes from the top of replica set i mod NUM_SETS."""
    draws, most = sets.draws(spacing), efforts.chains_at_a_time(request.structure)
    size = NUM_SETS * max(1, most // NUM_SETS)
    for first in range(0, request.num_samples, size):
        count = -(-min(size, request.num_samples - first) // NUM_SETS)
        states = np.concatenate(list(itertools.islice(draws, count)))
        yield request.decoded(states, first + np.arange(len(states)))


def each_apart(request: Request, key: jax.Array, tuned: ReplicaSets, num_sweeps: int) -> Chunks:
    """A replica set for each sample, since each has a clamp of its own."""
    betas, num_stale = tuned.replicas.betas, 0
    for indices in request.chunks(len(betas)):
        start_key, run_key = jax.random.split(jax.random.fold_in(key, int(indices[0])))
        states, clamp = request.starts.states(request.structure, start_key, indices, request.beta)
        sets = ReplicaSets(tuned.path, run_key, states, betas, clamp, request.meter)
        for seen in sets.blocks(num_sweeps):
            top, stale = seen.top[-1], seen.stale[-1]
        num_stale += int(stale[: request.num_samples - indices[0]].sum())
        yield request.decoded(top, indices)
    if num_stale > MOST_STALE * request.num_samples:
        request.doubts.append(f"For {num_stale} of the given rows, tempering had not mixed")
