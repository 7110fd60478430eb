"""A replay buffer (Du and Mordatch 2019; Grathwohl et al. 2021): many chains that take turns."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.protocols import Diagnostics, Model, as_model
from boltz.kernels import sharding
from boltz.samplers.gibbs import fresh_states
from boltz.samplers.tempering import Tempering


class Buffer(NamedTuple):
    states: jax.Array  # [chains, columns]: those that moved last
    # [chains, slots, columns]. Each chain has slots of its own, so no two draw the same state, and
    # none passes between devices.
    waiting: jax.Array
    inner: Any  # the state of the sampler that moves them, less its `states`


@dataclasses.dataclass(frozen=True)
class Replay:
    """A replay buffer, which keeps many more states than move in one step (Du and Mordatch 2019).

    Each step puts its chains back in the buffer, draws as many others, restarts a few of those from
    noise, and has `sampler` move them. With `restart=0` every step leaves p(x) invariant, if the
    sampler's does. Restarts find modes that the buffer has lost, but lean the dreams towards noise
    by as much as the sampler's one step leaves of it.

    Consecutive dreams are different chains, so their autocorrelation says nothing of mixing. It
    serves only as the `dream` of training: give `sample` and `diagnose` the sampler that it wraps.

    Attributes:
        sampler: Any but `Tempering` whose state is a NamedTuple, such as `Langevin(num_moves=20)`.
        size: The states in all, rounded up to two or more for each chain.
        restart: The chance that a state which is drawn is replaced by noise, or by a draw of the
            model's base.
    """

    sampler: Any
    _: dataclasses.KW_ONLY
    size: int = 10_000
    restart: float = 0.05
    exact: ClassVar[bool] = False  # a step does not go on from `states`, so it serves only to learn

    def __post_init__(self) -> None:
        checks.has_methods("sampler", self.sampler, "init", "step")
        if isinstance(self.sampler, Tempering):
            raise InputError(
                "Tempering would swap each state from the buffer for one of its own replicas. Give "
                "it to fit as it is, or give Replay another sampler."
            )
        checks.whole_field(self, "size", 1)
        object.__setattr__(self, "restart", checks.positive("restart", self.restart, or_zero=True))
        if self.restart > 1:
            raise InputError(f"restart is {self.restart:g}, but it is a chance: from 0 to 1.")

    def init(self, key: jax.Array, model: Model, num_chains: int) -> Buffer:
        """Returns the first state, with a buffer of noise or of draws of the model's base."""
        num_chains, columns = checks.whole("num_chains", num_chains, 1), as_model(model).columns
        slots, (key, inner_key) = max(1, -(-self.size // num_chains) - 1), jax.random.split(key)
        inner = self.sampler.init(inner_key, model, num_chains)
        if not hasattr(inner, "_replace"):
            raise InputError("Replay swaps chains, so its sampler's state must be a NamedTuple.")
        checks.chains(key, slots * num_chains, columns.space.size, "Lower the buffer's size.")
        waiting = fresh_states(key, model, slots * num_chains).astype(columns.dtype)
        waiting = waiting.reshape(num_chains, slots, -1)
        return Buffer(inner.states, waiting, inner._replace(states=None))

    def step(self, key: jax.Array, model: Model, state: Buffer) -> tuple[Buffer, Diagnostics]:
        """Returns the next state, and the sampler's diagnostics."""
        keys, arrays = jax.random.split(key, 4), (jnp.asarray(state.states), state.waiting)
        drawn, waiting = sharding.automatic(_swapped, arrays, arrays, keys[0])
        restarted = jax.random.bernoulli(keys[1], self.restart, (len(drawn), 1))
        fresh = fresh_states(keys[2], model, len(drawn)).astype(drawn.dtype)
        inner = state.inner._replace(states=jnp.where(restarted, fresh, drawn))
        inner, diagnostics = self.sampler.step(keys[3], model, inner)
        return Buffer(inner.states, waiting, inner._replace(states=None)), diagnostics


def _swapped(arrays: tuple, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each chain's state, with that in one of its slots."""

    def swap(state: jax.Array, waiting: jax.Array, slot: jax.Array) -> tuple:
        return waiting[slot].astype(state.dtype), waiting.at[slot].set(state.astype(waiting.dtype))

    states, waiting = sharding.spread(arrays, sharding.mesh_under(arrays))
    slots = jax.random.randint(key, (len(states),), 0, waiting.shape[1])
    return jax.vmap(swap)(states, waiting, slots)
