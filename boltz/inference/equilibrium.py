"""How many sweeps equilibrium takes, found by a trial with chains that start far apart."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks
from boltz.core.space import Space
from boltz.core.structures import Network, Structure, compiled_goodness
from boltz.estimators import mixing
from boltz.inference import effort as efforts
from boltz.kernels import sweeps
from boltz.samplers import clamped

NUM_PAIRS = 256
_FIRST_SWEEPS = 8
_MAX_MEMORY = 0.05
_MAX_DRIFT = 4.0
_CALL_SECONDS = 1.0


class Trial(NamedTuple):
    num_sweeps: int  # how long the trial ran
    mixed: bool
    memory: float  # see `mixing.memory`, over the second half of the trial


def run_chains(
    structure: Structure,
    key: jax.Array,
    states: jax.Array,
    num_sweeps: int,
    clamp: jax.Array | None,
    beta: jax.Array | None,
    first_chain: int = 0,
) -> jax.Array:
    """`sweeps.gibbs` in calls that are short enough to interrupt."""
    per_call = max(1, efforts.updates_in(_CALL_SECONDS, structure) // states.size)
    for done in range(0, num_sweeps, per_call):
        count = min(per_call, num_sweeps - done)
        states = sweeps.gibbs(
            structure,
            key,
            states,
            count,
            clamp=clamp,
            beta=beta,
            first_chain=first_chain,
            first_sweep=done,
        ).block_until_ready()
        check_chains(structure, states)
    return states


def check_chains(structure: Structure, states: jax.Array) -> None:
    """A chain that has met a flaw in a network has stayed there."""
    if isinstance(structure, Network):
        checks.finite_goodness(np.asarray(compiled_goodness(structure, states)))


def check_memory(space: Space) -> None:
    what = f"The trial for equilibrium, with {2 * NUM_PAIRS} chains of {space.size:,} units,"
    checks.memory(what, 80 * NUM_PAIRS * space.size, "Choose num_sweeps yourself.")


@jax.jit(static_argnums=0)
def _far_apart(space: Space, key: jax.Array, init: jax.Array | None) -> jax.Array:
    """The first of each pair, and then the second: [2 × NUM_PAIRS, units].

    Half of the pairs start all on and all off, or in the last and the first category. The rest
    start from noise and its opposite, or from noise and `init`.
    """
    extreme = jnp.arange(NUM_PAIRS)[:, None] % 2 == 0
    noise = jax.random.normal(key, (NUM_PAIRS, space.size), jnp.float32)
    leaning = jnp.where(extreme, 1 + jnp.arange(space.size, dtype=jnp.float32), noise)
    first, second = (
        jnp.where(space.real, 3 * jnp.sign(side), sweeps.independent(space, key, 1e6 * side))
        for side in (leaning, -leaning)
    )
    return jnp.concatenate([first, second if init is None else jnp.where(extreme, second, init)])


def trial(
    structure: Structure,
    key: jax.Array,
    held: tuple[jax.Array, jax.Array] | None,
    init: jax.Array | None,
    beta: jax.Array | None,
    effort: int,
) -> Trial:
    """Doubles the chains' length until its second half shows no trace of its first.

    Args:
        structure: The machine.
        key: A JAX random key.
        held: The values and the clamp of each pair: [NUM_PAIRS, units].
        init: More states to start from: [NUM_PAIRS, units].
        beta: The inverse temperature; None for 1.
        effort: The most updates to spend.
    """
    noise_key, key = jax.random.split(key)
    states, clamp = _far_apart(structure.space, noise_key, init), None
    if held is not None:
        values, clamp = (jnp.tile(array, (2, 1)) for array in held)
        states = clamped.hold(structure.space, noise_key, states, values, clamp)

    def advance(states: jax.Array, done: int, count: int) -> tuple[jax.Array, np.ndarray]:
        states = run_chains(structure, jax.random.fold_in(key, done), states, count, clamp, beta)
        return states, np.column_stack([states, compiled_goodness(structure, states)])

    done, limit = _FIRST_SWEEPS, effort // states.size
    states, earlier = advance(states, 0, done)
    while True:
        states, later = advance(states, done, done)
        done *= 2
        memory = mixing.memory(*(x[:NUM_PAIRS] - x[NUM_PAIRS:] for x in (earlier, later)))
        mixed = memory <= _MAX_MEMORY and mixing.drift(earlier[:, -1], later[:, -1]) <= _MAX_DRIFT
        if mixed or 2 * done > limit:
            return Trial(done, mixed, memory)
        earlier = later
