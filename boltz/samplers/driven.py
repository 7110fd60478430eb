"""Any sampler as the sweep of a structure, so that whatever anneals or tempers can use it.

A sampler knows nothing of β or of a base, and need not know of clamps. So each chain is given a
model of its own, a `Target`, whose goodness has all three in it, and the sampler is mapped over the
chains. Its state is made afresh for each step, since β has changed since the last.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from boltz.core.coding import Coding
from boltz.core.columns import Columns
from boltz.core.structures import Network
from boltz.kernels import proposals, random, sweeps
from boltz.kernels.kernel import Kernel, Setting, base_change, gap, interpolate

_BARRIER = 1e4  # against a unit that the clamp bars from its group


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Target:
    """The model of one chain: G_β, given the units that are clamped at their `values`.

    Such a unit is free here, but nothing depends on it, and its new value is thrown away.
    """

    network: Network
    _coding: Coding
    setting: Setting  # with no axis of chains
    beta: jax.Array | None
    values: jax.Array

    @property
    def columns(self) -> Columns:
        return self._coding.columns

    def __getattr__(self, name: str) -> Any:
        if name in ("num_visible", "num_hidden", "units", "hidden_units", "groups"):
            return getattr(self.columns, name)
        raise AttributeError(
            f"at another temperature, or under a clamp, the model has only its goodness, not {name}"
        )

    def coding(self) -> Coding:
        return self._coding

    def goodness(self, states: Any) -> jax.Array:
        return _goodness((), self, self._coding.encode(jnp.asarray(states, jnp.float32)))

    def structure(self) -> Network:
        return Network(((), self), _goodness, self.network.space, (), self.network.flops)

    @property
    def held(self) -> jax.Array:
        """The clamped units, but for those of a group whose member that is on is unknown."""
        space, clamp = self.network.space, self.setting.clamp
        if clamp is None:
            return jnp.zeros(space.size, bool)
        on = clamp & (self.values > 0)
        return space.within_groups(lambda table: table.any(-1, keepdims=True), on, False, clamp)


def _goodness(_: Any, target: Target, states: jax.Array) -> jax.Array:
    space, setting, held = target.network.space, target.setting, target.held
    units = jnp.where(held, target.values, states)
    base = base_change(space, setting, 0, units)
    goodness = interpolate(target.network.goodness(units), base, target.beta)
    if setting.clamp is None:
        return goodness
    barred = jnp.where(setting.clamp & ~held, _BARRIER * states, 0)
    return goodness - jnp.where(held & space.real, states**2 / 2, barred).sum(-1)


@dataclasses.dataclass(frozen=True, eq=False)
class Code:
    """A user's sampler, which may be unhashable or have changed, and so is compiled afresh."""

    sampler: Any

    def init(self, *arguments: Any) -> Any:
        return self.sampler.init(*arguments)

    def step(self, *arguments: Any, **options: Any) -> Any:
        return self.sampler.step(*arguments, **options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Driver:
    sampler: Any = dataclasses.field(metadata={"static": True})
    coding: Coding
    tuned: list[Any]  # see `begun`

    def kernel(self, network: Network, setting: Setting) -> Kernel:
        def sweep(key: random.Words, states: jax.Array, beta: Any) -> tuple[jax.Array, jax.Array]:
            def each(x: Any, shape: tuple[int, ...]) -> Any:
                return None if x is None else jnp.broadcast_to(x, shape)

            shape, words = states.shape, random.threefry(key, (setting.chains, jnp.uint32(2**31)))
            keys = jax.random.wrap_key_data(jnp.stack(words, -1), impl="threefry2x32")
            own = Setting(setting.chains, *(each(x, shape) for x in setting[1:]))
            targets = Target(network, self.coding, own, each(beta, shape[:1]), states)
            axes: Any = Target(None, None, 0, 0, 0)  # type: ignore[arg-type]
            states = jax.vmap(self.moved, (axes, 0, 0))(targets, keys, keys)
            return states, gap(network.space, setting, states, network.goodness(states))

        def pack(states: jax.Array) -> jax.Array:
            return proposals.starting_at(network, states, setting.clamp).states

        return Kernel(pack, lambda states: states, sweep)

    def moved(self, target: Target, key: jax.Array, init_key: jax.Array) -> jax.Array:
        """One chain's units after a step."""
        held, keys = target.held, jax.random.split(key, 3)
        start = jnp.where(held, sweeps.noise(keys[0], 1, target.network.space), target.values)
        turn = jax.random.randint(keys[1], (), 0, 2**30)
        state = self.sampler.init(jax.random.fold_in(init_key, 2**31), target, 1)
        state = begun(state, self.coding.decode(start), self.tuned, turn)
        ended = jnp.asarray(self.sampler.step(keys[2], target, state)[0].states, jnp.float32)
        return jnp.where(held, target.values, self.coding.encode(ended)[0])


def begun(state: Any, states: jax.Array, tuned: list[Any], turn: Any = -1) -> Any:
    """A sampler's first state, of any class, with these `states`.

    For each leaf that all chains share, `tuned` has its values over some steps, and else None.
    A random `turn` picks among them, since the leaf may say what comes next, as in a scan of sites.
    """
    (leaves, tree), old = jax.tree.flatten(state), state.states
    for i, values in enumerate(tuned):
        leaves[i] = leaves[i] if values is None else values[turn % len(values)]
    return jax.tree.unflatten(tree, [states.astype(old.dtype) if x is old else x for x in leaves])
