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

from boltz.core import independent, platforms
from boltz.core.structures import Network
from boltz.kernels import fixed_point, proposals, random
from boltz.kernels.kernel import Kernel, Setting, gap, interpolate

LANGEVIN_MOVES = 3  # these and one move of a single site stand in for a sweep
FEW_UNITS = 32  # up to here, an exact sweep is as good as those
_FEW_CHAINS = 1024  # on a device. With more, one evaluation of G keeps it busy


def kernel(structure: Network, setting: Setting) -> Kernel:
    """The layout is a `Point`. The compiler drops its gradient where no move reads it."""
    space = structure.space
    blocks = np.zeros((len(structure.blocks), space.size), bool)
    for mask, block in zip(blocks, structure.blocks, strict=True):
        mask[list(block)] = True
    alone = np.append(~space.real, True)
    alone[: space.num_visible * structure.visible_held] = False
    alone[list(itertools.chain(*structure.blocks))] = False

    # A pass evaluates G for every unit of every chain, so it pays and fits only for a few of each.
    few = alone[:-1].sum() <= FEW_UNITS and len(setting.chains) <= _FEW_CHAINS
    exact = _at_once if platforms.is_parallel() and few else _site_by_site

    slight = getattr(structure, "slight", False) and setting.clamp is None

    def sweep(
        key: random.Words, point: proposals.Point, beta: jax.Array | None
    ) -> tuple[proposals.Point, jax.Array]:
        moves, step_size = proposals.Moves(structure, setting, beta), structure.step_size
        if (base := structure.regrowth) is not None and not structure.visible_held:
            point, _ = moves.regrow(key, point, base)
        if slight:
            return point, gap(space, setting, point.states, point.goodness)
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
                point = proposals.at(structure, exact(moves, key, point.states, alone))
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
        field = interpolate(
            _relative(each), column(setting.base, units), None if beta is None else beta[..., None]
        )
        scores = field + random.gumbel(random.bits_of(key, setting.chains[:, None], units))
        scores = independent.holding(scores, column(x, units), column(setting.clamp, units))
        drawn = random.winner(jnp.where(units < space.size, scores, -jnp.inf))
        return x.at[:, units].set(drawn, mode="drop")

    skipped = None if structure.visible_held else setting.clamp
    for table in space.tables:
        states = _in_turn(one_hot, states, table[alone[table[:, 0]]], skipped)
    units = np.flatnonzero(space.two_valued & alone[:-1])
    if not len(units):
        return states
    return _in_turn(two_valued, (states, structure.goodness(states)), units, skipped)[0]


def _at_once(
    moves: proposals.Moves, key: random.Words, old: jax.Array, alone: np.ndarray
) -> jax.Array:
    """`_site_by_site` as a fixed point. A pass evaluates G in one batch, with each unit on and then
    with each two-valued one off."""
    structure, setting, beta = moves
    whole, units = structure.space, np.flatnonzero(alone[:-1])
    space, flips = whole[units], np.flatnonzero(whole.two_valued[units])
    turns = np.zeros(whole.size + 1, int)
    for turn, site in enumerate([*itertools.chain(*whole.tables), *units[flips]]):
        turns[site] = turn
    tried = np.append(units, units[flips])[:, None, None]
    earlier, own = turns[:-1] < turns[tried], whole.sites == whole.sites[tried]
    on = (np.arange(whole.size) == tried) & (np.arange(len(tried)) < len(units))[:, None, None]
    rest = jnp.where(own, np.where(on, 1, whole.off).astype(np.float32), old)
    x, base, clamp = jax.tree.map(lambda x: x[..., units], (old, setting.base, setting.clamp))
    bits, was_on = random.bits_of(key, setting.chains[:, None], units), x > 0

    def one_pass(guess: jax.Array) -> jax.Array:
        states = jnp.where(earlier, guess, rest).reshape(-1, whole.size)
        each = structure.goodness(states).reshape(len(tried), -1).T
        if_on = each[:, : len(units)]
        if_off = if_on.at[:, flips].set(each[:, len(units) :])
        field = space.within_groups(_relative, if_on, -1e30, (if_on - if_off) / (1 - space.off))
        field = interpolate(field, base, None if beta is None else beta[..., None])
        drawn = random.draw(space, bits, independent.holding(field, x, clamp))
        values = jnp.where(was_on, if_on, if_off), jnp.where(was_on, if_off, if_on)
        flipped = jnp.where(was_on ^ proposals.caught((drawn > 0) != was_on, *values), 1, space.off)
        drawn = jnp.where(space.grouped, drawn, flipped)
        return old.at[:, units].set(drawn if clamp is None else jnp.where(clamp, x, drawn))

    return fixed_point.solve(one_pass, old, len(np.unique(turns[units])))


def _relative(each: jax.Array) -> jax.Array:
    """The fields on a group, from G at each of its values. See `proposals.caught` for the flaws."""
    flawed = ~jnp.isfinite(each)
    each = jnp.where(flawed.any(-1, keepdims=True), 1e9 * flawed, each)
    return each - each.max(-1, keepdims=True)


def _in_turn(update: Callable, carry: Any, sites: np.ndarray, clamp: jax.Array | None) -> Any:
    """Skips those that every chain holds, such as the known entries of a few rows."""
    count: Any = len(sites)
    if not count:
        return carry
    order = jnp.asarray(sites)
    if clamp is not None:
        held = jnp.append(clamp.all(0), True)[sites.reshape(count, -1)].all(-1)
        order, count = order[jnp.argsort(held, stable=True)], count - held.sum()
    return lax.fori_loop(0, count, lambda i, carry: update(carry, order[i]), carry)
