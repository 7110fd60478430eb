"""Short chains from far-flung starts, which fall into whichever modes lie near them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core import checks
from boltz.core.space import Space
from boltz.core.structures import Structure
from boltz.kernels import sweeps
from boltz.samplers import clamped

HELD = 16  # sweeps in which units may be held
AVERAGED = 24  # free sweeps after those, over which a chain's mean is taken
SWEEPS = HELD + AVERAGED
FOREVER = SWEEPS
_COLD = 3.0


class Plan(NamedTuple):
    states: jax.Array  # [chains, units]
    release: jax.Array  # [chains, units]: the sweep from which each unit is free
    cold: jax.Array  # [chains]: the factor on β until all are


class Quenched(NamedTuple):
    states: jax.Array  # [chains, units]
    means: jax.Array  # [chains, units]
    goodness: jax.Array  # [chains]


@jax.jit(static_argnums=(0, 2))
def dispersed(space: Space, key: jax.Array, num_chains: int) -> Plan:
    """Of every sixteen chains, two start all on and all off, or in the last and the first category.

    The rest start from noise. A mode can be too narrow for that to find, so most hold some units
    while the others fall into line: the hidden ones, one hidden one alone, or any, of which half
    are let go every other sweep. Half of the chains are cold meanwhile.
    """
    checks.chains(key, num_chains, space.size)
    keys, kind = jax.random.split(key, 4), (jnp.arange(num_chains) % 16)[:, None]
    shape, index = (num_chains, space.size), jnp.arange(space.size)
    hidden, lone = index >= space.num_visible, (kind == 4) | (kind == 5)
    chosen = space.num_visible + jax.random.randint(keys[0], (num_chains, 1), 0, space.num_hidden)
    leaning = jax.random.normal(keys[1], shape, jnp.float32)
    leaning = jnp.where(kind < 2, (1 - 2 * kind) * (1.0 + index), leaning)
    leaning = jnp.where(lone & hidden, jnp.where(index == chosen, 1, -1), leaning)
    states = sweeps.independent(space, keys[2], 1e6 * leaning.astype(jnp.float32))
    states = jnp.where(space.real, 3 * jnp.sign(leaning), states).astype(jnp.float32)

    halvings = jnp.floor(-jnp.log2(1 - jax.random.uniform(keys[3], shape, jnp.float32)))
    halvings = space.within_groups(lambda table: table[..., :1], halvings, 0, halvings)
    release = jnp.where(kind < 8, 2 * hidden, jnp.minimum(2 * halvings, HELD - 4))
    release = jnp.where((kind == 2) | (kind == 3), 0, release)
    cold = jnp.where((kind[:, 0] < 2) | (kind[:, 0] % 2 == 1), _COLD, 1)
    return Plan(states, release.astype(jnp.int32), cold.astype(jnp.float32))


@jax.jit(static_argnums=0)
def from_rows(space: Space, key: jax.Array, rows: jax.Array) -> Plan:
    """The known entries of `rows` are held while the other units settle around them."""
    values, clamp = clamped.widen(rows, space.size - rows.shape[1])
    states = clamped.hold(space, key, sweeps.noise(key, len(rows), space), values, clamp)
    return Plan(states, HELD // 2 * clamp.astype(jnp.int32), jnp.ones(len(rows), jnp.float32))


def holding(space: Space, key: jax.Array, plan: Plan, values: jax.Array, clamp: jax.Array) -> Plan:
    """`plan`, for chains that are clamped throughout."""
    states = clamped.hold(space, key, plan.states, values, clamp)
    return Plan(states, jnp.where(clamp, FOREVER, plan.release), plan.cold)


@jax.jit
def run(structure: Structure, key: jax.Array, plan: Plan, beta: jax.Array) -> Quenched:
    def step(carry: tuple, index: jax.Array) -> tuple[tuple, jax.Array]:
        betas = beta * jnp.where(index < HELD - 2, plan.cold, 1)
        options = {"clamp": index < plan.release, "first_sweep": index}
        states, goodness = sweeps.along(structure, key, carry[0], betas[None], **options)
        return (states, carry[1] + (index >= HELD) * states), goodness[0]

    start = (plan.states, jnp.zeros_like(plan.states))
    (states, total), goodness = lax.scan(step, start, jnp.arange(SWEEPS))
    return Quenched(states, total / AVERAGED, goodness[HELD:].mean(0))
