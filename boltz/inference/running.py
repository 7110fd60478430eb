"""Running chains from the host: on every device, and in calls that can be interrupted."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks
from boltz.core.devices import Spread
from boltz.core.structures import Network, Structure, compiled_goodness
from boltz.inference import effort as efforts
from boltz.inference.meter import Meter
from boltz.kernels import sweeps
from boltz.samplers import quench

_CALL_SECONDS = 1.0


def run_chains(
    structure: Structure,
    key: jax.Array,
    states: jax.Array,
    num_sweeps: int,
    clamp: jax.Array | None,
    beta: float | np.ndarray,
    meter: Meter,
    first_chain: int = 0,
    first_sweep: int = 0,
) -> jax.Array:
    """Gibbs sweeps in calls that are short enough to interrupt. `beta` may be [sweeps]."""
    spread, size = Spread(len(states)), states.size
    structure, key, states, clamp = spread.place(
        (structure, key, states, clamp), (None, None, 0, 0)
    )
    per_call = sweeps_at_a_time(structure, size)
    for done in range(0, num_sweeps, per_call):
        count = min(per_call, num_sweeps - done)
        options = {"clamp": clamp, "first_sweep": first_sweep + done}
        if isinstance(beta, np.ndarray):
            states = _scheduled(
                structure, key, states, beta[done : done + count], first_chain, **options
            )
        else:
            steady = None if beta == 1 else jnp.float32(beta)
            states = sweeps.gibbs(
                structure, key, states, count, beta=steady, first_chain=first_chain, **options
            )
        states.block_until_ready()
        meter.spend(count * size)
        check_chains(structure, states, spread)
    return spread.gather(states)


def sweeps_at_a_time(structure: Structure, size: int) -> int:
    """For chains with `size` units in all."""
    return max(1, efforts.updates_in(_CALL_SECONDS, structure) // size)


@jax.jit
def _scheduled(
    structure: Structure,
    key: jax.Array,
    states: jax.Array,
    betas: jax.Array,
    first_chain: int,
    **options: Any,
) -> jax.Array:
    chains = jnp.uint32(first_chain) + jnp.arange(len(states), dtype=jnp.uint32)
    return sweeps.along(structure, key, states, betas, chains=chains, **options)[0]


def check_chains(structure: Structure, states: jax.Array, spread: Spread) -> None:
    """A chain that has met a flaw in a network has stayed there. `states`: [..., chains, units]."""
    if isinstance(structure, Network):
        flat = spread.gather(states, states.ndim - 2).reshape(-1, structure.space.size)
        checks.finite_goodness(np.asarray(compiled_goodness(structure, flat)))


def quenched(
    structure: Structure, key: jax.Array, plan: quench.Plan, beta: float = 1
) -> quench.Quenched:
    """`quench.run`, on every device."""
    spread = Spread(len(plan.states))
    placed = spread.place((structure, key, plan), (sweeps.chain_axes(structure), None, 0))
    return spread.gather(quench.run(*placed, np.float32(beta)))
