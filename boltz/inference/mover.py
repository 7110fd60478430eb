"""The `sampler=` of the public questions: checked, and ready to run chains or to anneal them.

Where it can, a sampler runs on the model itself, on one device, and keeps its state from step to
step: `Mover.chains`. Annealing, another temperature, and a clamp that its `step` does not take need
`Mover.driving`. It then moves one chain at a time under `vmap`, with a new state for each step, on
a stand-in for the model that has β and the clamp folded into its goodness.
"""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import checks
from boltz.core.errors import InputError, blaming
from boltz.core.formless import formless
from boltz.core.protocols import Model
from boltz.core.structures import Structure
from boltz.kernels import sweeps
from boltz.samplers.driven import Code, Driver, Target, begun
from boltz.samplers.gibbs import Gibbs
from boltz.samplers.informed import GibbsWithGradients, Langevin
from boltz.samplers.tempering import Tempering

NAMED = {
    "gibbs": Gibbs(),
    "gradients": GibbsWithGradients(num_moves=4),
    "langevin": Langevin(num_moves=4),
    "tempering": Tempering(),
}

_NUM_CHAINS, _WARM_UP = 61, 128  # the chains that tune a sampler, and their steps
_SMALL = 64  # entries

Advance = Callable[[jax.Array, int], jax.Array]  # (key, steps) -> [chains, units]


class Mover:
    """One step of the sampler counts as one sweep."""

    def __init__(self, model: Model, sampler: Any) -> None:
        if isinstance(sampler, str):
            checks.one_of("sampler", sampler, tuple(NAMED))
            sampler = NAMED[sampler]
        check_sampler(sampler)
        self.name, self._model, self._given = type(sampler).__name__, model, sampler
        self._sampler = sampler if type(sampler) in map(type, NAMED.values()) else Code(sampler)
        self._tuned: list[Any] = []
        with trying_sampler():
            shape = jax.eval_shape(lambda: self._warmed(jax.random.key(0), 1)).states.shape
        checks.width(
            "The sampler's .states", shape, model.columns.size, "units, visible and hidden"
        )

    @classmethod
    def of(cls, model: Model, sampler: Any) -> "Mover | None":
        return None if sampler is None else cls(model, sampler)

    def update_time(self, structure: Structure) -> float:
        """As `Form.update_time`. Nothing tells that of a user's sampler, so it is a guess."""
        sampler, network = self._given, formless(structure)
        if isinstance(sampler, Gibbs | Tempering):
            return structure.update_time * sampler.num_sweeps * getattr(sampler, "size", 1)
        return getattr(sampler, "num_moves", 4) * (network.move_time + network.real_time)

    @property
    def repeats(self) -> int:
        """How many sweeps of `driving` make a step."""
        return self._given.num_sweeps if type(self._given) is Gibbs else 1

    def serves(self, *, clamped: bool) -> bool:
        """Whether it can run `chains`, on the model itself. If not, it needs `driving`."""
        return not clamped or "clamp" in inspect.signature(self._given.step).parameters

    def tune(self, key: jax.Array) -> None:
        """Lets what its state has for all the chains together, such as a step size, settle on the
        model. Later chains begin with that, so that a warm-up is over."""
        if not self._tuned and type(self._given) is not Gibbs:
            count = max(_WARM_UP, self._model.columns.space.size)
            self._tuned = _shared(
                self._sampler, key, self._model, self._warmed(key, _WARM_UP), count
            )

    def chains(self, key: jax.Array, states: jax.Array, clamp: jax.Array | None) -> Advance:
        """Chains that start at `states`, and keep the sampler's state from one call to the next."""
        model, coding = self._model, self._model.coding()
        first, options = states, {} if clamp is None else {"clamp": clamp[:, model.columns.starts]}
        state = begun(
            _init(self._sampler, key, model, len(states)), coding.decode(states), self._tuned
        )

        def advance(key: jax.Array, count: int) -> jax.Array:
            nonlocal state
            with trying_sampler():
                state = _steps(self._sampler, key, model, state, count, options)
            units = coding.encode(jnp.asarray(state.states, jnp.float32))
            return units if clamp is None else jnp.where(clamp, first, units)

        return advance

    def driving(self, structure: Structure, key: jax.Array) -> Structure:
        """`structure`, with a step of the sampler as its sweep at any β and under any clamp."""
        if type(self._given) is Gibbs:
            return structure
        network, keys = formless(structure), jax.random.split(key, 4)
        self.tune(keys[0])
        driver = Driver(self._sampler, self._model.coding(), self._tuned)
        with trying_sampler():
            states = sweeps.noise(keys[1], _NUM_CHAINS, network.space)
            first, second = (_moved(driver, network, keys[2], x, states) for x in keys[2:])
        if not np.array_equal(first, second, equal_nan=True):
            raise InputError(
                f"{self.name} keeps more for each chain than its states, so it cannot follow a "
                "change of temperature, or a clamp that its step does not take. Give a sampler "
                "whose next states depend only on the present ones, such as boltz.Langevin."
            )
        return dataclasses.replace(network, driver=driver)

    def _warmed(self, key: jax.Array, count: int) -> Any:
        init_key, key = jax.random.split(key)
        state = _init(self._sampler, init_key, self._model, _NUM_CHAINS)
        return _steps(self._sampler, key, self._model, state, count, {})


def check_sampler(sampler: Any) -> None:
    checks.has_methods("sampler", sampler, "init", "step")
    if not getattr(sampler, "exact", True):
        raise InputError(
            f"{type(sampler).__name__} does not leave the model's distribution as it is, so it "
            "serves only for learning. Give the sampler that moves its chains."
        )


def trying_sampler() -> contextlib.AbstractContextManager:
    return blaming(
        "The sampler",
        "Its init must return a state that has .states, and its step (state, diagnostics). Both "
        "must work under jax.jit.",
    )


@functools.partial(jax.jit, static_argnums=(0, 3))
def _init(sampler: Any, key: jax.Array, model: Any, num_chains: int) -> Any:
    return sampler.init(key, model, num_chains)


@functools.partial(jax.jit, static_argnums=0)
def _steps(sampler: Any, key: jax.Array, model: Any, state: Any, count: int, options: dict) -> Any:
    def step(index: jax.Array, state: Any) -> Any:
        return sampler.step(jax.random.fold_in(key, index), model, state, **options)[0]

    return lax.fori_loop(0, count, step, state)


@functools.partial(jax.jit, static_argnums=(0, 4))
def _shared(sampler: Any, key: jax.Array, model: Any, state: Any, count: int) -> list[Any]:
    """What `begun` takes as tuned: a small leaf over `count` more steps, a large one as it is."""
    alone = jax.tree.leaves(jax.eval_shape(lambda: sampler.init(key, model, 1)))
    leaves = jax.tree.leaves(state)
    shared = [x.shape == one.shape for x, one in zip(leaves, alone, strict=True)]

    def step(state: Any, key: jax.Array) -> tuple[Any, list[Any]]:
        state = sampler.step(key, model, state)[0]
        pairs = zip(jax.tree.leaves(state), shared, strict=True)
        return state, [x if is_shared and x.size <= _SMALL else None for x, is_shared in pairs]

    seen = lax.scan(step, state, jax.random.split(key, count))[1]
    each = zip(leaves, shared, seen, strict=True)
    return [x[None] if is_shared and steps is None else steps for x, is_shared, steps in each]


@jax.jit
def _moved(
    driver: Driver, network: Any, key: jax.Array, init_key: jax.Array, states: jax.Array
) -> jax.Array:
    def one(values: jax.Array, key: jax.Array, init_key: jax.Array) -> jax.Array:
        setting = sweeps.setting_of(network.space, values[None], None)
        return driver.moved(Target(network, driver.coding, setting, None, values), key, init_key)

    return jax.vmap(one)(states, *(jax.random.split(x, len(states)) for x in (key, init_key)))
