"""Parallel tempering.

A replica set holds one replica on each rung of a path. After each sweep, the even pairs of
neighbours and the odd pairs take turns to swap states (Syed, Bouchard-Côté, Deligiannidis and
Doucet 2022), with the chance

    min(1, exp((Gₖ₊₁ − Gₖ)(xₖ) + (Gₖ − Gₖ₊₁)(xₖ₊₁))).

Taking turns keeps a replica moving one way until a swap fails, so it crosses the ladder in a time
that grows with the rungs, and not with their square.

Sets never meet, so on a mesh each device has whole sets, and no swap leaves it.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import checks
from boltz.core.coding import Coding
from boltz.core.errors import InputError
from boltz.core.ladder import Ladder
from boltz.core.path import Path
from boltz.core.protocols import Diagnostics, Model, as_model
from boltz.kernels import paths, sharding, sweeps
from boltz.samplers import clamped
from boltz.samplers.gibbs import checked_chains

# A replica has not yet been to the lowest rung, or was last there, or has since reached the top.
STALE, RISING, FALLING = 0, 1, 2
_RUNGS = 8
_GAIN = 0.2  # how far a step moves the rungs towards even rejection


class Replicas(NamedTuple):
    states: jax.Array  # [rungs, sets, units], the model's own last
    betas: jax.Array  # [rungs]
    headings: jax.Array  # [rungs, sets]
    turn: jax.Array  # 0 if the even pairs are next, and else 1

    @classmethod
    def of(cls, states: jax.Array, betas: jax.Array) -> "Replicas":
        headings = jnp.full(states.shape[:2], STALE, jnp.int32)
        return cls(states, jnp.asarray(betas, jnp.float32), headings, jnp.int32(0))


class Seen(NamedTuple):
    """With a leading axis of sweeps."""

    top: jax.Array  # [sets, units]
    stale: jax.Array  # [sets]: whether that state has yet to be renewed at the lowest rung
    rejection: jax.Array  # [rungs − 1, sets]: the chance that a swap would fail
    round_trips: jax.Array  # [sets]: whether a replica came back to the lowest rung from the top


# Where each array has its sets.
REPLICA_AXES, SEEN_AXES = Replicas._make((1, None, 1, None)), Seen._make((1, 1, 2, 1))


@functools.partial(jax.jit, static_argnums=4)
def run(
    path: Path, key: jax.Array, replicas: Replicas, clamp: jax.Array | None, num_sweeps: int
) -> tuple[Replicas, Seen]:
    """Sweeps and swaps, `num_sweeps` times. `clamp` is [sets, units]."""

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
        return Replicas(states, replicas.betas, headings, 1 - replicas.turn), seen

    replicas = sharding.varying_alike(replicas, path, key, clamp)
    return lax.scan(step, replicas, jax.random.split(key, num_sweeps))


def _sweep(
    path: Path, key: jax.Array, replicas: Replicas, clamp: jax.Array | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the states, and each one's log-weight increments to the rungs above and below."""
    states, betas = replicas.states, replicas.betas
    num_rungs, num_sets, _ = states.shape
    if (path.anchored or path.base.num_components > 1) and clamp is None:
        # Sweeps would keep a chain in one mode of the base, so the lowest rung is drawn afresh.
        component_key, draw_key, key = jax.random.split(key, 3)
        components = jax.random.categorical(component_key, path.base.log_shares, shape=[num_sets])
        drawn = paths.from_base(path, draw_key, components)
        states = states.at[0].set(jnp.where(betas[0] == 0, drawn, states[0]))
    beside = (betas, jnp.append(betas[1:], betas[-1]), jnp.append(betas[0], betas[:-1]))
    if path.blends:
        rungs = (jax.random.split(key, num_rungs), states, beside)
        return lax.map(
            lambda rung: _increments(path, rung[0], rung[1], rung[2], clamp, None), rungs
        )
    lots = paths.Lots.of(path, key, num_rungs, num_sets)
    arguments = (path, key, states, beside, clamp, lots)
    return sharding.apart(_all_rungs, arguments, (None, None, 1, None, 0, 1), 1)


def _all_rungs(
    path: Path, key: jax.Array, states: jax.Array, beside: tuple, clamp: Any, lots: paths.Lots
) -> tuple:
    """Temperature only scales the fields, so every rung goes through the weights at once."""
    num_rungs, num_sets, _ = states.shape
    beside = jax.tree.map(lambda x: jnp.repeat(x, num_sets), beside)
    clamp = None if clamp is None else jnp.tile(clamp, (num_rungs, 1))
    states, lots = jax.tree.map(lambda x: lax.collapse(x, 0, 2), (states, lots))
    swept = _increments(path, key, states, beside, clamp, lots)
    return jax.tree.map(lambda x: x.reshape(num_rungs, num_sets, *x.shape[1:]), swept)


def _increments(
    path: Path, key: jax.Array, states: jax.Array, beside: tuple, clamp: Any, lots: Any
) -> tuple:
    swept = paths.sweep_at(path, key, states, beside[0], clamp, lots)
    return swept.states, *(paths.increment(path, swept, beside[0], to) for to in beside[1:])


def _swapped(array: jax.Array, swap: jax.Array) -> jax.Array:
    """`swap[k]` says whether rungs k and k + 1 swap."""
    never = jnp.zeros_like(swap[:1])
    from_above = jnp.where(jnp.concatenate([swap, never]), jnp.roll(array, -1, 0), array)
    return jnp.where(jnp.concatenate([never, swap]), jnp.roll(array, 1, 0), from_above)


def evened(betas: jax.Array, rejection: jax.Array, num_rungs: int) -> jax.Array:
    """The β at which every pair would refuse as many swaps, which gives the most round trips."""
    # The small term spreads the rungs over any stretch where no swap fails.
    barrier = jnp.append(0, jnp.cumsum(rejection + 0.01 * jnp.diff(betas) + 1e-5))
    even = jnp.interp(jnp.linspace(0, barrier[-1], num_rungs), barrier, betas)
    return even.at[0].set(betas[0]).at[-1].set(betas[-1]).astype(jnp.float32)


class TemperedChains(NamedTuple):
    states: jax.Array  # [chains, columns]: the replicas at the model itself
    hotter: jax.Array  # [rungs − 1, chains, units]: the others
    betas: jax.Array  # [rungs]
    headings: jax.Array  # [rungs, chains]
    turn: jax.Array
    round_trips: jax.Array  # so far, of all the chains together
    warming: jax.Array  # how many more steps tune the ladder


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tempering:
    """Parallel tempering: each chain has a replica on every rung of a ladder.

        G_β = G₀ + β (G − G₀),    with β rising from rung to rung until it is 1

    Neighbours swap states after each Gibbs sweep, so modes are crossed on the low rungs, where that
    is easy. The even and the odd pairs take turns (Syed et al. 2022). A step costs that of `Gibbs`
    for each rung. Once the rungs are fixed, every step leaves p(x) invariant. Replicas hardly
    cross a first-order transition, however many rungs there are.

    Attributes:
        num_sweeps: In each step.
        num_rungs: By default 8, or two for each of the ladder's earlier models if that is more.
        ladder: A list of β, which then stay as they are, or a fitted model's `.ladder`. By default,
            temperatures from uniform units to the model.
        warm_up: For so many steps the rungs move, until all pairs refuse as many swaps. With None
            they never stop, as a model that is learning needs. `fit` sees to that, but a loop of
            your own must ask for it.
    """

    num_sweeps: int = 1
    num_rungs: int | None = None
    ladder: Ladder | Sequence[float] | None = None
    warm_up: int | None = 100

    def __post_init__(self) -> None:
        checks.whole_field(self, "num_sweeps", 1)
        if self.warm_up is not None:
            checks.whole_field(self, "warm_up", 0)
        if self.ladder is not None and not isinstance(self.ladder, Ladder):
            object.__setattr__(self, "ladder", Ladder(self.ladder))
        if self.num_rungs is not None:
            checks.whole_field(self, "num_rungs", 2)
            if self.size != self.num_rungs:
                raise InputError(
                    f"num_rungs is {self.num_rungs}, but the ladder has {self.size}. Give one or "
                    "the other."
                )

    @property
    def _ladder(self) -> Ladder:
        return self.ladder if isinstance(self.ladder, Ladder) else Ladder()

    @property
    def size(self) -> int:
        """How many rungs there are."""
        ladder = self._ladder
        return len(ladder.betas or ()) or self.num_rungs or max(_RUNGS, 2 * ladder.num_earlier)

    def init(self, key: jax.Array, model: Model, num_chains: int) -> TemperedChains:
        """Returns the first state, of noise. Its `states` are the replicas at the model itself."""
        num_chains, space = checks.whole("num_chains", num_chains, 1), as_model(model).columns.space
        remedy = f"Each of the {num_chains:,} has {self.size} replicas. Use fewer chains or rungs."
        checks.chains(key, self.size * num_chains, space.size, remedy)
        noise = sweeps.noise(key, self.size * num_chains, space).reshape(self.size, num_chains, -1)
        first = self._ladder.betas or np.linspace(0, 1, self.size)
        states, betas, headings, turn = Replicas.of(noise, jnp.asarray(first))
        warming = jnp.inf if self.warm_up is None else self.warm_up
        warming = jnp.float32(0 if self._ladder.betas else warming)
        top = model.coding().decode(states[-1])
        return TemperedChains(top, states[:-1], betas, headings, turn, jnp.float32(0), warming)

    def step(
        self, key: jax.Array, model: Model, state: TemperedChains, *, clamp: Any = None
    ) -> tuple[TemperedChains, Diagnostics]:
        """Returns the next state, and diagnostics. `clamp` is a mask of the units that are held.

        The diagnostics are `changed`, as for `Gibbs`; the mean chance of `acceptance` of a swap;
        the `barrier`, which is the sum over pairs of the chance of refusal, and should be under
        half the number of rungs; and the `round_trips` so far, from the lowest rung to the top and
        back.
        """
        top, clamp = checked_chains(model, state.states, clamp)
        if len(top) != state.hotter.shape[1]:
            raise InputError(
                f"The state has {len(top)} chains at the top, but {state.hotter.shape[1]} on the "
                "other rungs. Pass that number to init."
            )
        structure = model.structure()
        if not self._ladder.suits(structure):
            raise InputError("The ladder comes from a model of another shape.")
        path = Path.along(structure, self._ladder.earlier)
        arguments = (top, clamp, state, path, model.coding(), key)
        options = {"count": self.num_sweeps, "tune": self.warm_up != 0 and not self._ladder.betas}
        return sharding.automatic(_in_columns, (state, None), *arguments, **options)


def _in_columns(
    top: jax.Array,
    clamp: Any,
    state: TemperedChains,
    path: Path,
    coding: Coding,
    key: jax.Array,
    count: int,
    tune: bool,
) -> tuple[TemperedChains, Diagnostics]:
    mask = coding.encode_mask(clamp)
    stepped, diagnostics = _step(path, key, coding.encode(top), state, mask, count, tune)
    states = coding.restore(stepped.states, top, clamp)
    changed = (states != top).mean(dtype=jnp.float32)
    return stepped._replace(states=states), {"changed": changed, **diagnostics}


@functools.partial(jax.jit, static_argnums=(5, 6))
def _step(
    path: Path,
    key: jax.Array,
    top: jax.Array,
    state: TemperedChains,
    clamp: jax.Array | None,
    num_sweeps: int,
    tune: bool,
) -> tuple[TemperedChains, Diagnostics]:
    hotter, (hold_key, key) = state.hotter, jax.random.split(key)
    if clamp is not None:
        clamp, space = jnp.broadcast_to(clamp, top.shape), path.structure.space
        hold = jax.vmap(lambda rung, first: clamped.hold(space, hold_key, rung, top, clamp, first))
        hotter = hold(hotter, len(top) * jnp.arange(len(hotter)))
    replicas = Replicas(jnp.concatenate([hotter, top[None]]), *state[2:5])
    (states, betas, headings, turn), seen = run(path, key, replicas, clamp, num_sweeps)
    rejection = seen.rejection.mean(-1).mean(0)
    trips = state.round_trips + seen.round_trips.sum()
    if tune:  # otherwise no chain waits for a mean over the devices
        moved = betas + _GAIN * (evened(betas, rejection, len(betas)) - betas)
        betas = jnp.where(state.warming > 0, moved, betas)
    warming = jnp.maximum(state.warming - 1, 0)
    diagnostics = {"acceptance": 1 - rejection.mean(), "barrier": rejection.sum()}
    stepped = TemperedChains(states[-1], states[:-1], betas, headings, turn, trips, warming)
    return stepped, {**diagnostics, "round_trips": trips}
