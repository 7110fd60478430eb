"""Parallel tempering, as a sampler."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks
from boltz.core.coding import Coding
from boltz.core.errors import InputError
from boltz.core.ladder import Ladder
from boltz.core.path import Path
from boltz.core.protocols import Diagnostics, Model, as_model
from boltz.kernels import sharding, sweeps
from boltz.samplers import clamped, exchange
from boltz.samplers.gibbs import checked_chains

_RUNGS = 8
_GAIN = 0.2  # how far a step moves the rungs towards even rejection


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
    """Each chain has a replica on every rung of a ladder. Neighbours swap states after each of a
    step's `num_sweeps` sweeps, so modes are crossed on the low rungs, where that is easy.

    For the first `warm_up` steps the rungs move until all pairs refuse as many swaps. After that
    they are fixed, and every step leaves p(x) invariant. With `warm_up=None` they never stop
    moving, which suits a model that is learning.

    Attributes:
        num_rungs: By default 8, or two for each of the ladder's earlier models.
        ladder: A list of β, which then stay as they are, or a fitted model's `.ladder`. By default,
            temperatures from uniform units to the model.
    """

    num_sweeps: int = 1
    num_rungs: int | None = None
    ladder: Ladder | Sequence[float] | None = None
    warm_up: int | None = 100

    def __post_init__(self) -> None:
        checks.whole("num_sweeps", self.num_sweeps, 1)
        if self.warm_up is not None:
            checks.whole("warm_up", self.warm_up, 0)
        if self.ladder is not None and not isinstance(self.ladder, Ladder):
            object.__setattr__(self, "ladder", Ladder(self.ladder))
        if self.num_rungs is not None:
            count, betas = checks.whole("num_rungs", self.num_rungs, 2), self._ladder.betas
            object.__setattr__(self, "num_rungs", count)
            if betas is not None and len(betas) != count:
                raise InputError(
                    f"num_rungs is {count}, but the ladder has {len(betas)}. Give one or the other."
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
        num_chains, space = checks.whole("num_chains", num_chains, 1), as_model(model).columns.space
        remedy = f"Each of the {num_chains:,} has {self.size} replicas. Use fewer chains or rungs."
        checks.chains(key, self.size * num_chains, space.size, remedy)
        noise = sweeps.noise(key, self.size * num_chains, space).reshape(self.size, num_chains, -1)
        betas = self._ladder.betas or np.linspace(0, 1, self.size)
        states, places, headings, turn = exchange.Replicas.of(noise, jnp.asarray(betas))
        warming = jnp.inf if self.warm_up is None else self.warm_up
        warming = jnp.float32(0 if self._ladder.betas else warming)
        top = model.coding().decode(states[-1])
        return TemperedChains(top, states[:-1], places, headings, turn, jnp.float32(0), warming)

    def step(
        self, key: jax.Array, model: Model, state: TemperedChains, *, clamp: Any = None
    ) -> tuple[TemperedChains, Diagnostics]:
        """The diagnostics are `changed`, as for `Gibbs`; the mean chance of `acceptance` of a swap;
        the `barrier`, which is the sum over pairs of the chance of refusal, and should be under
        half the number of rungs; and the `round_trips` so far."""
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


@jax.jit(static_argnums=(5, 6))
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
    replicas = exchange.Replicas(jnp.concatenate([hotter, top[None]]), *state[2:5])
    (states, betas, headings, turn), seen = exchange.run(path, key, replicas, clamp, num_sweeps)
    rejection = seen.rejection.mean(-1).mean(0)
    trips = state.round_trips + seen.round_trips.sum()
    if tune:  # otherwise no chain waits for a mean over the devices
        moved = betas + _GAIN * (exchange.evened(betas, rejection, len(betas)) - betas)
        betas = jnp.where(state.warming > 0, moved, betas)
    warming = jnp.maximum(state.warming - 1, 0)
    diagnostics = {"acceptance": 1 - rejection.mean(), "barrier": rejection.sum()}
    stepped = TemperedChains(states[-1], states[:-1], betas, headings, turn, trips, warming)
    return stepped, {**diagnostics, "round_trips": trips}
