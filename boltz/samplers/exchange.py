"""Replica exchange with non-reversible swaps (Syed, Bouchard-Côté, Deligiannidis and Doucet 2022).

A stack holds one replica on each rung of a path. After each sweep, the even pairs of neighbours and
the odd pairs take turns to swap states, with the chance

    min(1, exp((Gₖ₊₁ − Gₖ)(xₖ) + (Gₖ − Gₖ₊₁)(xₖ₊₁))).

Taking turns keeps a replica moving one way until a swap fails, so it crosses the ladder in a time
that grows with the rungs, and not with their square.

Stacks never meet, so on a mesh each device has whole stacks, and no swap leaves it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core.path import Path
from boltz.kernels import paths, sharding

# A replica has not yet been to the lowest rung, or was last there, or has since reached the top.
STALE, RISING, FALLING = 0, 1, 2


class Replicas(NamedTuple):
    states: jax.Array  # [rungs, stacks, units], the model's own last
    places: jax.Array  # [rungs]
    headings: jax.Array  # [rungs, stacks]
    turn: jax.Array  # 0 if the even pairs are next, and else 1

    @classmethod
    def of(cls, states: jax.Array, places: jax.Array) -> "Replicas":
        headings = jnp.full(states.shape[:2], STALE, jnp.int32)
        return cls(states, jnp.asarray(places, jnp.float32), headings, jnp.int32(0))


class Seen(NamedTuple):
    """With a leading axis of sweeps."""

    top: jax.Array  # [stacks, units]
    stale: jax.Array  # [stacks]: whether that state has yet to be renewed at the lowest rung
    rejection: jax.Array  # [rungs − 1, stacks]: the chance that a swap would fail
    round_trips: jax.Array  # [stacks]: whether a replica came back to the lowest rung from the top


# Where each array has its stacks.
REPLICA_AXES, SEEN_AXES = Replicas._make((1, None, 1, None)), Seen._make((1, 1, 2, 1))


@jax.jit(static_argnums=4)
def run(
    path: Path, key: jax.Array, replicas: Replicas, clamp: jax.Array | None, num_sweeps: int
) -> tuple[Replicas, Seen]:
    """Sweeps and swaps, `num_sweeps` times. `clamp` is [stacks, units]."""

    def step(replicas: Replicas, key: jax.Array) -> tuple[Replicas, Seen]:
        sweep_key, swap_key = jax.random.split(key)
        states, up, down = _sweep(path, sweep_key, replicas, clamp)
        log_chance = jnp.minimum(jnp.nan_to_num(up[:-1] + down[1:], nan=-jnp.inf), 0)
        due = (jnp.arange(len(log_chance)) % 2 == replicas.turn)[:, None]
        swap = due & (jnp.log1p(-jax.random.uniform(swap_key, log_chance.shape)) <= log_chance)
        states, headings = _swapped(states, swap[..., None]), _swapped(replicas.headings, swap)
        stale, trips = headings[-1] == STALE, headings[0] == FALLING
        headings = headings.at[0].set(RISING).at[-1].set(jnp.where(stale, STALE, FALLING))
        seen = Seen(states[-1], stale, -jnp.expm1(log_chance), trips)
        return Replicas(states, replicas.places, headings, 1 - replicas.turn), seen

    replicas = sharding.varying_alike(replicas, path, key, clamp)
    return lax.scan(step, replicas, jax.random.split(key, num_sweeps))


def _sweep(
    path: Path, key: jax.Array, replicas: Replicas, clamp: jax.Array | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the states, and how G would rise for each on the rung above and on the one below."""
    states, places = replicas.states, replicas.places
    num_rungs, num_stacks, _ = states.shape
    if path.base.num_components > 1 and clamp is None:
        # Sweeps would keep a chain in one component, so the lowest rung is drawn afresh.
        component_key, draw_key, key = jax.random.split(key, 3)
        components = jax.random.categorical(component_key, path.base.log_shares, shape=[num_stacks])
        drawn = paths.from_base(path, draw_key, components)
        states = states.at[0].set(jnp.where(places[0] == 0, drawn, states[0]))
    beside = (places, jnp.append(places[1:], places[-1]), jnp.append(places[0], places[:-1]))
    if path.earlier:
        rungs = (jax.random.split(key, num_rungs), states, beside)
        return lax.map(lambda rung: _rises(path, rung[0], rung[1], rung[2], clamp, None), rungs)
    lots = paths.Lots.of(path, key, num_rungs, num_stacks)
    arguments = (path, key, states, beside, clamp, lots)
    return sharding.apart(_all_rungs, arguments, (None, None, 1, None, 0, 1), 1)


def _all_rungs(
    path: Path, key: jax.Array, states: jax.Array, beside: tuple, clamp: Any, lots: paths.Lots
) -> tuple:
    """Temperature only scales the fields, so every rung goes through the weights at once."""
    num_rungs, num_stacks, _ = states.shape
    beside = jax.tree.map(lambda x: jnp.repeat(x, num_stacks), beside)
    clamp = None if clamp is None else jnp.tile(clamp, (num_rungs, 1))
    states, lots = jax.tree.map(lambda x: lax.collapse(x, 0, 2), (states, lots))
    swept = _rises(path, key, states, beside, clamp, lots)
    return jax.tree.map(lambda x: x.reshape(num_rungs, num_stacks, *x.shape[1:]), swept)


def _rises(
    path: Path, key: jax.Array, states: jax.Array, beside: tuple, clamp: Any, lots: Any
) -> tuple:
    swept = paths.sweep_at(path, key, states, beside[0], clamp, lots)
    return swept.states, *(paths.rise(path, swept, beside[0], to) for to in beside[1:])


def _swapped(array: jax.Array, swap: jax.Array) -> jax.Array:
    """`swap[k]` says whether rungs k and k + 1 change places."""
    never = jnp.zeros_like(swap[:1])
    from_above = jnp.where(jnp.concatenate([swap, never]), jnp.roll(array, -1, 0), array)
    return jnp.where(jnp.concatenate([never, swap]), jnp.roll(array, 1, 0), from_above)


def evened(places: jax.Array, rejection: jax.Array, num_rungs: int) -> jax.Array:
    """Places at which every pair would refuse as many swaps, which gives the most round trips."""
    # The small term spreads the rungs over any stretch where no swap fails.
    barrier = jnp.append(0, jnp.cumsum(rejection + 0.01 * jnp.diff(places) + 1e-5))
    even = jnp.interp(jnp.linspace(0, barrier[-1], num_rungs), barrier, places)
    return even.at[0].set(places[0]).at[-1].set(places[-1]).astype(jnp.float32)
