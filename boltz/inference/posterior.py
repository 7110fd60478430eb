"""The mean of each hidden unit and unknown entry, given the known entries of a row.

    E[xᵢ | known] = E[E[xᵢ | all the other sites] | known]

Clamped chains estimate the outer mean. Those that do not mix lean towards the modes that cooling
from noise finds most easily.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import independent
from boltz.core.coding import Rows
from boltz.core.devices import Spread
from boltz.core.structures import Network, Structure
from boltz.inference import effort as efforts
from boltz.inference import exact, patterns, running
from boltz.kernels import sweeps
from boltz.samplers import clamped

_TOLERANCE = 0.01  # the standard error at which a row is done
_FIRST_SWEEPS, _PATIENCE = 32, 2048
_THINNING = 2


class Posterior(NamedTuple):
    means: np.ndarray  # [rows, wanted units]
    errors: np.ndarray  # [rows]: the root mean square standard error of those that are free
    method: str  # "exact", or "chains" if any row needed them


def posterior(
    structure: Structure,
    key: jax.Array,
    rows: Rows,
    wanted: slice,
    effort: int | None,
    share: float,
) -> Posterior:
    """Exact where that is cheap. Other rows run several chains from noise, in rounds that grow
    until the chains agree with each other or their `share` of the effort is spent."""
    space, budget = structure.space, int(share * efforts.resolve(effort, structure))
    means = np.empty((len(rows), space[wanted].size), np.float32)
    errors = np.zeros(len(rows))

    def store(indices: np.ndarray, solved: np.ndarray) -> None:
        means[indices] = solved[:, wanted]

    left = patterns.solve_cheap(exact.means, structure, rows, budget, store)
    if not len(left):
        return Posterior(means, errors, "exact")

    structure, num_sweeps = efforts.quickened(structure, key), _FIRST_SWEEPS
    num_chains = efforts.chains_for_each(len(left), 4096, 8, space.size)
    size = min(len(left), max(1, efforts.chains_at_a_time(space.size) // num_chains))
    while len(left):
        for start in range(0, len(left), size):
            key, chunk_key = jax.random.split(key)
            indices = left[start : start + size]
            chunk = rows[np.resize(indices, size)].astype(np.float32)
            averages = _averages(structure, chunk_key, np.repeat(chunk, num_chains, 0), num_sweeps)
            averages = averages.reshape(size, num_chains, -1)[: len(indices), :, wanted]
            free = np.isnan(np.pad(chunk, ((0, 0), (0, space.num_hidden)), constant_values=np.nan))
            count = np.maximum(1, free[: len(indices), wanted].sum(1))
            means[indices] = averages.mean(1)
            errors[indices] = np.sqrt(averages.var(1, ddof=1).sum(1) / (count * num_chains))
            budget -= size * num_chains * space.size * 2 * num_sweeps
        left, num_sweeps = left[errors[left] > _TOLERANCE], 4 * num_sweeps
        cost = -(-len(left) // size) * size * num_chains * space.size * 2 * num_sweeps
        if cost > budget or (effort is None and num_sweeps > _PATIENCE):
            break
    return Posterior(means, errors, "chains")


def _averages(
    structure: Structure, key: jax.Array, rows: np.ndarray, num_sweeps: int
) -> np.ndarray:
    """Each chain's mean over `num_sweeps` sweeps, after as many to settle: [chains, units]."""
    spread = Spread(len(rows))
    structure, key, placed = spread.place((structure, key, rows), (None, None, 0))
    states, clamp = _start(structure, key, placed)
    total = np.zeros((len(rows), structure.space.size))
    # The first quarter cools, as by day.
    betas = np.minimum(1, 2 * np.arange(1, 2 * num_sweeps + 1, dtype=np.float32) / num_sweeps)
    for first in range(0, 2 * num_sweeps, _FIRST_SWEEPS):
        block = betas[first : first + _FIRST_SWEEPS].reshape(-1, _THINNING)
        states, mean = _advance(structure, jax.random.fold_in(key, first), states, clamp, block)
        total += np.asarray(spread.gather(mean)) * (first >= num_sweeps)
    running.check_chains(structure, states, spread)
    return total * _FIRST_SWEEPS / num_sweeps


@jax.jit
def _start(structure: Structure, key: jax.Array, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    values, clamp = clamped.widen(rows, structure.space.num_hidden)
    noise = sweeps.noise(key, len(rows), structure.space)
    return clamped.hold(structure.space, key, noise, values, clamp), clamp


@jax.jit
def _advance(
    structure: Structure, key: jax.Array, states: jax.Array, clamp: jax.Array, betas: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def step(carry: tuple, rung: tuple) -> tuple[tuple, None]:
        states, _ = sweeps.along(structure, rung[0], carry[0], rung[1], clamp=clamp)
        seen = states
        if not isinstance(structure, Network):
            # Each unit's mean given the others varies less than its draw.
            field = independent.holding(structure.couple(states) + structure.bias, states, clamp)
            seen = jnp.where(clamp, states, independent.mean(structure.space, field))
        return (states, carry[1] + seen / len(betas)), None

    rungs = (jax.random.split(key, len(betas)), betas)
    return lax.scan(step, (states, jnp.zeros_like(states)), rungs)[0]
