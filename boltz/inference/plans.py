"""The ways to draw samples. Each yields whole states, a bounded number at a time."""

import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from boltz.inference import annealing, importance, race, running, tempered
from boltz.inference import effort as efforts
from boltz.inference.request import Request

Chunks = Iterator[np.ndarray]

_COOLING_STAGES = 32
_ENOUGH_TO_RESAMPLE = 1 / 8  # of the chains being effective


def plain(request: Request, key: jax.Array, num_sweeps: int, *, cool: bool = False) -> Chunks:
    """A Gibbs chain for each sample. Chains that do not mix come nearer the truth if cooled."""
    start_key, sweep_key = jax.random.split(key)
    count = num_sweeps // (2 * _COOLING_STAGES) if cool else 0
    stages = [(count, x) for x in np.linspace(0, 1, _COOLING_STAGES + 1)[1:] if count]
    stages.append((num_sweeps - count * len(stages), 1))
    for indices in request.chunks():
        first = int(indices[0])
        chunk_key = jax.random.fold_in(start_key, first)
        states, clamp = request.starts.states(request.structure, chunk_key, indices, request.beta)
        for stage, (count, share) in enumerate(stages):
            stage_key, beta = jax.random.fold_in(sweep_key, stage), share * request.beta
            states = running.run_chains(
                request.structure, stage_key, states, count, clamp, beta, request.meter, first
            )
        yield request.decoded(states, indices)


def scheduled(request: Request, key: jax.Array, betas: np.ndarray) -> Chunks:
    """A Gibbs chain for each sample, which sweeps once at each of `betas`."""
    for indices in request.chunks():
        first, (sweep_key, states, clamp) = int(indices[0]), begun(request, key, indices)
        states = running.run_chains(
            request.structure, sweep_key, states, len(betas), clamp, betas, request.meter, first
        )
        yield request.decoded(states, indices)


def begun(
    request: Request, key: jax.Array, indices: np.ndarray
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """The key for the sweeps, the first states and the clamp, as `plain` has them."""
    start_key, sweep_key = jax.random.split(key)
    start_key = jax.random.fold_in(start_key, int(indices[0]))
    states, clamp = request.starts.states(request.structure, start_key, indices, request.beta)
    return jax.random.fold_in(sweep_key, 0), states, clamp


def annealed(request: Request, key: jax.Array, attempt: race.Attempt, num_sweeps: int) -> Chunks:
    """Chains are annealed, resampled by their weights if those allow it, and then swept apart."""
    path, length = race.refined(attempt), race.in_blocks(num_sweeps / (2 * attempt.path.cost))
    places = annealing.tuned_schedule(attempt.places, attempt.run, length)
    for indices in request.chunks():
        keys = jax.random.split(jax.random.fold_in(key, int(indices[0])), 3)
        run = annealing.forward(path, keys[0], len(indices), places, tick=request.meter.spend)
        shares, chosen = importance.shares_of(run.log_weights), np.arange(len(indices))
        if 1 / (shares @ shares) >= _ENOUGH_TO_RESAMPLE * len(shares):
            chosen = importance.resampled(shares, len(shares), 0.5)
        chosen = np.asarray(jax.random.permutation(keys[1], chosen))
        if request.ancestors is not None:
            request.ancestors.extend(indices[chosen].tolist())
        states = jnp.asarray(run.states[chosen])
        states = running.run_chains(
            request.structure, keys[2], states, num_sweeps // 2, None, 1, request.meter
        )
        yield request.decoded(states, indices)


def thinned(request: Request, stacks: tempered.Stacks, spacing: int) -> Chunks:
    """Sample i comes from the top of stack i mod NUM_STACKS."""
    draws, most = stacks.draws(spacing), efforts.chains_at_a_time(request.structure.space.size)
    size = tempered.NUM_STACKS * max(1, most // tempered.NUM_STACKS)
    for first in range(0, request.num_samples, size):
        count = -(-min(size, request.num_samples - first) // tempered.NUM_STACKS)
        states = np.concatenate(list(itertools.islice(draws, count)))
        yield request.decoded(states, first + np.arange(len(states)))


def stacked(request: Request, key: jax.Array, tuned: tempered.Stacks, num_sweeps: int) -> Chunks:
    """A stack of replicas for each sample, since each has a clamp of its own."""
    places, num_stale = tuned.replicas.places, 0
    for indices in request.chunks(len(places)):
        start_key, run_key = jax.random.split(jax.random.fold_in(key, int(indices[0])))
        states, clamp = request.starts.states(request.structure, start_key, indices, request.beta)
        stacks = tempered.Stacks(tuned.path, run_key, states, places, clamp, request.meter)
        for seen in stacks.blocks(num_sweeps):
            top, stale = seen.top[-1], seen.stale[-1]
        num_stale += int(stale[: request.num_samples - indices[0]].sum())
        yield request.decoded(top, indices)
    if num_stale > tempered.MOST_STALE * request.num_samples:
        request.doubts.append(f"For {num_stale} of the given rows, tempering had not mixed")
