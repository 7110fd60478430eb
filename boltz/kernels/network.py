"""The sweep of any goodness: its affine blocks by the gradient, other discrete sites one by one,
and then its real units together."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import independent
from boltz.core.structures import Network
from boltz.kernels import proposals, random
from boltz.kernels.kernel import Kernel, Setting, gap, interpolate

LANGEVIN_MOVES = 3  # these and one move of a single site stand in for a sweep


def kernel(structure: Network, setting: Setting) -> Kernel:
    """The layout is a `Point`. The compiler drops its gradient where no move reads it."""
    space = structure.space
    blocks = np.zeros((len(structure.blocks), space.size), bool)
    for mask, block in zip(blocks, structure.blocks, strict=True):
        mask[list(block)] = True
    alone = np.append(~space.real, True)
    alone[list(itertools.chain(*structure.blocks))] = False

    def sweep(
        key: random.Words, point: proposals.Point, beta: jax.Array | None
    ) -> tuple[proposals.Point, jax.Array]:
        moves, step_size = proposals.Moves(structure, setting, beta), structure.step_size
        if step_size is not None:
            point = lax.fori_loop(
                0,
                LANGEVIN_MOVES,
                lambda i, point: moves.langevin(random.for_sweep(key, i), point, step_size)[0],
                point,
            )
            point, _ = moves.one_site(key, point)
        else:
            if len(blocks):
                point = lax.fori_loop(
                    0,
                    len(blocks),
                    lambda i, point: moves.block(
                        random.for_sweep(key, i), point, jnp.asarray(blocks)[i]
                    )[0],
                    point,
                )
            if alone[:-1].any():
                point = proposals.at(structure, _site_by_site(moves, key, point.states, alone))
        point = moves.real(key, point)
        return point, gap(space, setting, point.states, point.goodness)

    pack = functools.partial(proposals.starting_at, structure, clamp=setting.clamp)
    return Kernel(pack, lambda point: point.states, sweep)


def _site_by_site(
    moves: proposals.Moves, key: random.Words, states: jax.Array, alone: np.ndarray
) -> jax.Array:
    """Exact Gibbs for the sites in `alone`, from G at each value of each."""
    structure, setting, beta = moves
    space, off = structure.space, jnp.asarray(structure.space.off)

    def column(array: jax.Array | None, unit: jax.Array) -> jax.Array | None:
        return None if array is None else array.at[..., unit].get(mode="clip")

    def two_valued(carry: tuple, unit: jax.Array) -> tuple:
        x, goodness = carry
        was_on = x[:, unit] > 0
        other = structure.goodness(x.at[:, unit].set(jnp.where(was_on, off[unit], 1)))
        field = jnp.where(was_on, goodness - other, other - goodness) / (1 - off[unit])
        logit = independent.logit(interpolate(field, column(setting.base, unit), beta), off[unit])
        on = logit > random.logistic(random.bits_of(key, setting.chains, unit))
        on = was_on ^ proposals.caught(on != was_on, goodness, other)
        if setting.clamp is not None:
            on = jnp.where(setting.clamp[:, unit], was_on, on)
        x = x.at[:, unit].set(jnp.where(on, 1, off[unit]))
        return x, jnp.where(on == was_on, goodness, other)

    def one_hot(x: jax.Array, units: jax.Array) -> jax.Array:
        cleared = x.at[:, units].set(0, mode="drop")
        real = jnp.where(units < space.size, units, units[0])  # G need not exist with none on
        each = lax.map(lambda i: structure.goodness(cleared.at[:, i].set(1)), real).T
        flawed = ~jnp.isfinite(each)  # see `proposals.caught`
        each = jnp.where(flawed.any(-1, keepdims=True), 1e9 * flawed, each)
        field = interpolate(
            each - each.max(-1, keepdims=True),
            column(setting.base, units),
            None if beta is None else beta[..., None],
        )
        scores = field + random.gumbel(random.bits_of(key, setting.chains[:, None], units))
        scores = independent.holding(scores, column(x, units), column(setting.clamp, units))
        drawn = random.winner(jnp.where(units < space.size, scores, -jnp.inf))
        return x.at[:, units].set(drawn, mode="drop")

    for table in space.tables:
        states = _in_turn(one_hot, states, table[alone[table[:, 0]]], setting.clamp)
    units = np.flatnonzero(space.two_valued & alone[:-1])
    if not len(units):
        return states
    return _in_turn(two_valued, (states, structure.goodness(states)), units, setting.clamp)[0]


def _in_turn(update: Callable, carry: Any, sites: np.ndarray, clamp: jax.Array | None) -> Any:
    """Skips those that every chain holds, so that a day evaluates G only for its hidden units."""
    count: Any = len(sites)
    if not count:
        return carry
    order = jnp.asarray(sites)
    if clamp is not None:
        held = jnp.append(clamp.all(0), True)[sites.reshape(count, -1)].all(-1)
        order, count = order[jnp.argsort(held, stable=True)], count - held.sum()
    return lax.fori_loop(0, count, lambda i, carry: update(carry, order[i]), carry)
