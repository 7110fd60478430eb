"""A search for a model's modes from overdispersed starts, and bases fitted to what it finds.

A path from one set of independent units must split into the model's modes on the way. Where a mode
appears far from the rest, no chain finds it in time: a first-order transition. A mixture with a
component in each mode has nothing to split.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import checks, independent, platforms
from boltz.core.coding import Rows
from boltz.core.devices import Spread
from boltz.core.independent import log_sum_exp
from boltz.core.path import Base
from boltz.core.space import Space
from boltz.core.structures import Structure
from boltz.inference import annealing
from boltz.inference import effort as efforts
from boltz.inference.annealing import BLOCK, Annealed
from boltz.inference.effort import Meter
from boltz.kernels import sweeps
from boltz.samplers import clamped

HELD = 16  # sweeps in which units may be held
AVERAGED = 24  # free sweeps after those, over which a chain's mean is taken
SWEEPS = HELD + AVERAGED
FOREVER = SWEEPS
_LEAST_SWEEPS = 3
_COLD = 3.0
_BLIND = "overdispersed starts"
_MOST_RANKED = 2**17
_NUM_MATCHED = 128  # rows

MOST_MIXED = 2**16  # units
COMPONENTS = 12
_COUNTS = 8.0  # a chain's mean over its sweeps is worth about this many draws
_FLOOR = 0.1  # of the chains are shared evenly, so that every component goes on being weighed
_ROUNDS = 8


class Plan(NamedTuple):
    states: jax.Array  # [chains, units]
    release: jax.Array  # [chains, units]: the sweep from which each unit is free
    cold: jax.Array  # [chains]: the factor on β until all are


class Settled(NamedTuple):
    states: jax.Array  # [chains, units]
    means: jax.Array  # [chains, units]
    goodness: jax.Array  # [chains]


@functools.partial(jax.jit, static_argnums=(0, 2))
def plan(space: Space, key: jax.Array, num_chains: int) -> Plan:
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


@functools.partial(jax.jit, static_argnums=0)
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
def _run(structure: Structure, key: jax.Array, plan: Plan, beta: Any, num_sweeps: int) -> Settled:
    def step(index: jax.Array, carry: tuple) -> tuple:
        time = index * SWEEPS // num_sweeps
        betas = beta * jnp.where(time < HELD - 2, plan.cold, 1)
        options = {"clamp": time < plan.release, "first_sweep": index}
        states, goodness = sweeps.along(structure, key, carry[0], betas[None], **options)
        counts = time >= HELD
        return (
            states,
            carry[1] + counts * states,
            carry[2] + counts * goodness[0],
            carry[3] + counts,
        )

    start = (plan.states, jnp.zeros_like(plan.states), jnp.zeros_like(plan.cold), jnp.float32(0))
    states, total, goodness, count = lax.fori_loop(0, num_sweeps, step, start)
    return Settled(states, total / count, goodness / count)


def settled(
    structure: Structure, key: jax.Array, plan: Plan, beta: float = 1, num_sweeps: int = SWEEPS
) -> Settled:
    """Where the chains of `plan` fall. With fewer sweeps, they go through it faster."""
    spread = Spread(len(plan.states))
    placed = spread.place((structure, key, plan), (sweeps.chain_axes(structure), None, 0))
    return spread.gather(_run(*placed, np.float32(beta), platforms.trips(num_sweeps)))


class Modes(NamedTuple):
    """Where short chains have settled."""

    sources: np.ndarray  # [chains]: "overdispersed starts", "rows" or "training chains"
    states: np.ndarray  # [chains, units]
    means: np.ndarray  # [chains, units], over a few sweeps; a real unit's is its last value
    goodness: np.ndarray  # [chains]

    def representatives(self, count: int, source: str | None = None) -> np.ndarray:
        """The indices of the best one, of others that lie far apart, and of some more of the best.

        A mode that annealing misses has few states, so if it has weight, their goodness is high.
        """
        among = np.flatnonzero((self.sources == source) | (source is None))
        ranked = np.argsort(-self.goodness[among], kind="stable")
        apart = far_apart(self.means[among], count - count // 4, ranked[:1])
        return among[np.append(apart, np.resize(ranked[1:], count // 4))]

    def mixture(self, space: Space, missed: np.ndarray | None = None) -> Base:
        """Its clusters grow from any `missed` chains, the best one, and others far from those."""
        best = self.representatives(1)
        first = best if missed is None else np.append(missed, best)
        return mixture(space, self.means, far_apart(self.means, COMPONENTS, first))

    @property
    def typical(self) -> np.ndarray:
        """The means of the chains from rows and from training, if there are any."""
        informed = self.sources != _BLIND
        return self.means[informed | ~informed.any()]


def search(
    structure: Structure,
    key: jax.Array,
    count: int,
    meter: Meter,
    *,
    rows: Rows | None = None,
    chains: np.ndarray | None = None,
    share: float = math.inf,
) -> Modes:
    """`count` chains from each source, which are cut short to fit that `share` of the effort."""
    space, keys = structure.space, jax.random.split(key, 4)
    plans = {_BLIND: plan(space, keys[0], count)}
    if rows is not None and len(rows):
        some = rows[_promising(structure, rows, count)]
        plans["rows"] = from_rows(space, keys[1], jnp.asarray(some, jnp.float32))
    if chains is not None:
        some = chains[np.arange(count) % len(chains)]
        plans["training chains"] = from_rows(space, keys[2], jnp.asarray(some, jnp.float32))
    found, cost = [], count * space.size
    num_sweeps = int(
        np.clip(share * (meter.left / (len(plans) * cost) + 1e-9), _LEAST_SWEEPS, SWEEPS)
    )
    for index, each in enumerate(plans.values()):
        found.append(settled(structure, jax.random.fold_in(keys[3], index), each, 1, num_sweeps))
        meter.spend(num_sweeps * cost)
    states, means, goodness = map(np.concatenate, zip(*found, strict=True))
    checks.finite_goodness(goodness)
    means[:, space.real] = states[:, space.real]
    return Modes(np.repeat(list(plans), count), states, means, goodness)


def _promising(structure: Structure, rows: Rows, count: int) -> np.ndarray:
    """Evenly spaced rows, and an eighth that score highest: one row can hold a mode."""
    if len(rows) <= count:
        return np.arange(count) % len(rows)
    ranked = efforts.evenly_spaced(len(rows), _MOST_RANKED)
    chunks = efforts.equal_chunks(len(ranked), efforts.chains_at_a_time(structure))
    scores = [_rough_scores(structure, np.float32(rows[ranked[chunk]])) for chunk in chunks]
    best = ranked[np.argsort(-np.concatenate(scores)[: len(ranked)], kind="stable")[: count // 8]]
    return np.append(best, efforts.evenly_spaced(len(rows), count - len(best)))


def _filled(structure: Structure, rows: jax.Array) -> jax.Array:
    """With each free unit at its mean given the known ones."""
    states, known = clamped.widen(rows, structure.space.num_hidden)
    if not structure.pairwise:
        return states
    return jnp.where(known, states, independent.mean(structure.space, structure.fields(states)))


@jax.jit
def _rough_scores(structure: Structure, rows: jax.Array) -> jax.Array:
    return structure.goodness(_filled(structure, rows))


def conditional_means(structure: Structure, rows: Rows) -> np.ndarray:
    """What `matched` takes, from `rows` in a random order and with no sweep: [some rows, units]."""
    if not structure.pairwise:
        padding = ((0, 0), (0, structure.space.num_hidden))
        return np.pad(rows[: 8 * _NUM_MATCHED], padding, constant_values=np.nan)
    some = jnp.asarray(rows[np.arange(_NUM_MATCHED) % len(rows)], jnp.float32)
    return np.asarray(_conditional_means(structure, some))


@jax.jit
def _conditional_means(structure: Structure, rows: jax.Array) -> jax.Array:
    """Each unit's mean given the others varies less than its value, and in a model that is nearly
    independent, not at all. A real unit keeps its value, whose variance is wanted too."""
    states, space = _filled(structure, rows), structure.space
    return jnp.where(space.real, states, independent.mean(space, structure.fields(states)))


def matched(space: Space, means: np.ndarray) -> Base:
    """Independent units with the mean of `means`: [chains, units]."""
    fitted = independent.fitted(space, [(means, np.full(len(means), _COUNTS))])
    return Base.single(fitted.fields, fitted.precision)


def mixture(space: Space, means: np.ndarray, seeds: np.ndarray) -> Base:
    """A component for each k-means cluster of `means`, which grow from the rows `seeds`."""
    centres = means[seeds]
    for _ in range(_ROUNDS):
        members = _distances(means, centres).argmin(1)[:, None] == np.arange(len(seeds))
        members[seeds, np.arange(len(seeds))] |= ~members.any(0)
        centres = (members / members.sum(0)).T.astype(means.dtype) @ means
    parts = [independent.fitted(space, [(means, _COUNTS * member)]) for member in members.T]
    shares = members.sum(0) / members.sum()
    precision = 1 / np.maximum(shares @ [1 / part.precision for part in parts], space.real)
    fields = np.stack([np.where(space.real, precision * x.means, x.fields) for x in parts])
    none = np.zeros(len(seeds), np.float32)
    base = Base(np.float32(fields), np.float32(precision), none, none, none)
    return _with_shares(space, base, shares)


def reweighed(space: Space, base: Base, betas: np.ndarray, run: Annealed) -> Base:
    """`base`, with each component in the share that the chains from it had at the end of `run`.

    Half way up, a component that is a poor likeness of its mode has lost weight against the others.
    `sags` makes that up, or tempering would hardly ever carry that mode through.
    """
    if base.num_components == 1:
        return base
    half = int(np.abs(betas[::BLOCK] - 0.5).argmin())
    beta, early = betas[half * BLOCK], run.increments[:half].sum(0)
    whole, dips = np.full(base.num_components, -np.inf), np.zeros(base.num_components)
    for component in np.unique(run.origins):
        own = run.origins == component
        whole[component] = log_sum_exp(run.log_weights[own]) - np.log(own.sum())
        dips[component] = np.median(beta * run.increments[:, own].sum(0) - early[own])
    seen = np.isfinite(whole)
    dips = np.where(seen, dips - dips[seen].mean(), 0) / max(beta * (1 - beta), 0.1)
    base = base._replace(sags=np.float32(base.sags + dips))
    return _with_shares(space, base, annealing.shares_of(whole + base.log_shares))


def _with_shares(space: Space, base: Base, shares: np.ndarray) -> Base:
    log_shares = np.log((1 - _FLOOR) * shares + _FLOOR / len(shares))
    each = independent.log_normaliser(space, base.fields.astype(float), base.precision)
    offsets = np.float32(log_shares - (each - each.mean()))
    return base._replace(log_shares=np.float32(log_shares), offsets=offsets)


def far_apart(points: np.ndarray, count: int, first: np.ndarray) -> np.ndarray:
    """`count` indices: `first`, and then again and again the point farthest from those taken."""
    taken, squares = list(first[:count]), np.square(points).sum(1)
    nearest = _distances(points, points[taken]).min(1)
    while len(taken) < count:
        taken.append(index := int(nearest.argmax()))
        nearest = np.minimum(nearest, squares + squares[index] - 2 * points @ points[index])
    return np.array(taken)


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Squared: [points, others]."""
    return np.square(points).sum(1)[:, None] + np.square(others).sum(1) - 2 * points @ others.T
