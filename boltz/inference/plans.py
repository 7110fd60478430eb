"""The ways to draw samples. Each yields whole states, a bounded number at a time."""

import dataclasses
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.structures import Structure
from boltz.estimators import annealing, importance
from boltz.inference import effort as efforts
from boltz.inference import patterns, race, running, tempered
from boltz.inference.meter import Meter
from boltz.inference.starts import Starts

Chunks = Iterator[np.ndarray]

_COOLING_STAGES = 32
_ENOUGH_TO_RESAMPLE = 1 / 8  # of the chains being effective


@dataclasses.dataclass(frozen=True)
class Order:
    """What `sample` was asked for, and what has gone wrong so far."""

    structure: Structure
    starts: Starts
    num_samples: int
    beta: float
    meter: Meter
    doubts: list[str] = dataclasses.field(default_factory=list)
    findings: list[str] = dataclasses.field(default_factory=list)  # how equilibrium was reached
    ancestors: list[int] | None = None  # if a list, it gets those of samples that were resampled

    @property
    def sweeps_left(self) -> int:
        """For each sample."""
        return self.meter.left // (self.num_samples * self.structure.space.size)

    def chunks(self, replicas: int = 1) -> Iterator[np.ndarray]:
        most = efforts.chains_at_a_time(self.structure.space.size) // replicas
        return patterns.equal_chunks(self.num_samples, most)

    def decoded(self, states: jax.Array | np.ndarray, indices: np.ndarray) -> np.ndarray:
        return self.starts.decode(jnp.asarray(states), indices)[: self.num_samples - indices[0]]


def plain(order: Order, key: jax.Array, num_sweeps: int, *, cool: bool = False) -> Chunks:
    """A Gibbs chain for each sample. Chains that do not mix come nearer the truth if cooled."""
    start_key, sweep_key = jax.random.split(key)
    count = num_sweeps // (2 * _COOLING_STAGES) if cool else 0
    stages = [(count, x) for x in np.linspace(0, 1, _COOLING_STAGES + 1)[1:] if count]
    stages.append((num_sweeps - count * len(stages), 1))
    for indices in order.chunks():
        first = int(indices[0])
        chunk_key = jax.random.fold_in(start_key, first)
        states, clamp = order.starts.states(order.structure, chunk_key, indices, order.beta)
        for stage, (count, share) in enumerate(stages):
            stage_key, beta = jax.random.fold_in(sweep_key, stage), share * order.beta
            states = running.run_chains(
                order.structure, stage_key, states, count, clamp, beta, order.meter, first
            )
        yield order.decoded(states, indices)


def scheduled(order: Order, key: jax.Array, betas: np.ndarray) -> Chunks:
    """A Gibbs chain for each sample, which sweeps once at each of `betas`."""
    for indices in order.chunks():
        first, (sweep_key, states, clamp) = int(indices[0]), begun(order, key, indices)
        states = running.run_chains(
            order.structure, sweep_key, states, len(betas), clamp, betas, order.meter, first
        )
        yield order.decoded(states, indices)


def begun(
    order: Order, key: jax.Array, indices: np.ndarray
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """The key for the sweeps, the first states and the clamp, as `plain` has them."""
    start_key, sweep_key = jax.random.split(key)
    start_key = jax.random.fold_in(start_key, int(indices[0]))
    states, clamp = order.starts.states(order.structure, start_key, indices, order.beta)
    return jax.random.fold_in(sweep_key, 0), states, clamp


def annealed(order: Order, key: jax.Array, attempt: race.Attempt, num_sweeps: int) -> Chunks:
    """Chains are annealed, resampled by their weights if those allow it, and then swept apart."""
    path, length = race.refined(attempt), race.in_blocks(num_sweeps / (2 * attempt.path.cost))
    places = annealing.tuned_schedule(attempt.places, attempt.run, length)
    for indices in order.chunks():
        keys = jax.random.split(jax.random.fold_in(key, int(indices[0])), 3)
        run = annealing.forward(path, keys[0], len(indices), places, tick=order.meter.spend)
        shares, chosen = importance.shares_of(run.log_weights), np.arange(len(indices))
        if 1 / (shares @ shares) >= _ENOUGH_TO_RESAMPLE * len(shares):
            chosen = importance.resampled(shares, len(shares), 0.5)
        chosen = np.asarray(jax.random.permutation(keys[1], chosen))
        if order.ancestors is not None:
            order.ancestors.extend(indices[chosen].tolist())
        states = jnp.asarray(run.states[chosen])
        states = running.run_chains(
            order.structure, keys[2], states, num_sweeps // 2, None, 1, order.meter
        )
        yield order.decoded(states, indices)


def thinned(order: Order, stacks: tempered.Stacks, spacing: int) -> Chunks:
    """Sample i comes from the top of stack i mod NUM_STACKS."""
    draws, most = stacks.draws(spacing), efforts.chains_at_a_time(order.structure.space.size)
    size = tempered.NUM_STACKS * max(1, most // tempered.NUM_STACKS)
    for first in range(0, order.num_samples, size):
        count = -(-min(size, order.num_samples - first) // tempered.NUM_STACKS)
        states = np.concatenate(list(itertools.islice(draws, count)))
        yield order.decoded(states, first + np.arange(len(states)))


def stacked(order: Order, key: jax.Array, tuned: tempered.Stacks, num_sweeps: int) -> Chunks:
    """A stack of replicas for each sample, since each has a clamp of its own."""
    places, num_stale = tuned.replicas.places, 0
    for indices in order.chunks(len(places)):
        start_key, run_key = jax.random.split(jax.random.fold_in(key, int(indices[0])))
        states, clamp = order.starts.states(order.structure, start_key, indices, order.beta)
        stacks = tempered.Stacks(tuned.path, run_key, states, places, clamp, order.meter)
        for seen in stacks.blocks(num_sweeps):
            top, stale = seen.top[-1], seen.stale[-1]
        num_stale += int(stale[: order.num_samples - indices[0]].sum())
        yield order.decoded(top, indices)
    if num_stale > tempered.MOST_STALE * order.num_samples:
        order.doubts.append(f"For {num_stale} of the given rows, tempering had not mixed")
