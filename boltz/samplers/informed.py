"""Chains that the gradient of G guides: one evaluation moves them, where a sweep takes many.

Any real units make a Hamiltonian move after each move of the discrete ones.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core import checks, platforms
from boltz.core.coding import Coding
from boltz.core.errors import InputError
from boltz.core.protocols import Diagnostics, Model
from boltz.core.structures import Structure
from boltz.kernels import proposals, random, sharding, sweeps
from boltz.samplers.gibbs import Chains, checked_chains, fresh_states

FIRST_STEP_SIZE = 0.2

_ACCEPTANCE = 0.574  # the best rate for such proposals (Sun, Dai and Schuurmans 2022)
_GAIN = 0.2
_STEP_SIZES = (0.02, 20.0)  # from changing almost nothing to ignoring the present state


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Untuned:
    """`num_moves` of one kind of move in each step."""

    num_moves: int = 1

    def __post_init__(self) -> None:
        checks.whole_field(self, "num_moves", 1)

    def _move(self) -> Callable:
        raise NotImplementedError

    def init(self, key: jax.Array, model: Model, num_chains: int) -> Chains:
        """Returns the first state, whose `states` are noise, or draws of the model's base: [chains,
        columns].
        """
        return Chains(fresh_states(key, model, num_chains))

    def step(
        self, key: jax.Array, model: Model, state: Chains, *, clamp: Any = None
    ) -> tuple[Chains, Diagnostics]:
        """Returns the next state, and diagnostics. `clamp` is a mask of the units that are held.

        The diagnostics are `changed`, as for `Gibbs`, and the mean chance of `acceptance`.
        """
        states, _, diagnostics = _step(
            self._move(), model, key, state.states, clamp, self.num_moves
        )
        return Chains(states), diagnostics


class GibbsWithGradients(_Untuned):
    """A sampler whose moves each change one site, chosen by the gradient of G.

        q(x′ | x) ∝ exp(∇G · (x′ − x) / 2)

    A move costs one evaluation of G with its gradient. It has a Metropolis test, and so is exact
    however poor a guide that is (Grathwohl, Swersky, Hashemi, Duvenaud and Maddison 2021). Any real
    units then move by Hamiltonian Monte Carlo. It has `init` and `step`, as `Gibbs` does.

    Attributes:
        num_moves: In each step. By default 1.
    """

    def _move(self) -> Callable:
        return _one_site


class LangevinChains(NamedTuple):
    states: jax.Array  # [chains, units]
    step_size: jax.Array
    warming: jax.Array  # how many more steps adapt the step size


@dataclasses.dataclass(frozen=True, kw_only=True)
class Langevin:
    """A sampler whose moves each change many sites at once, along the gradient of G.

        q(x′ | x) ∝ exp(∇G · (x′ − x) / 2 − (sites changed) / (2 step_size))

    A move costs one evaluation of G with its gradient, and has a Metropolis test (Zhang, Liu and
    Liu 2022). Any real units then move by Hamiltonian Monte Carlo. Once the step size is fixed,
    every step leaves p(x) invariant. If it sinks towards its floor of 0.02, G is too rough for this
    sampler.

    Attributes:
        num_moves: In each step.
        step_size: The first.
        warm_up: For so many steps the step size adapts, until 57% of the moves are accepted. With
            None it never stops, as a model that is learning needs. `fit` sees to that, but a loop
            of your own must ask for it.
    """

    num_moves: int = 1
    step_size: float = FIRST_STEP_SIZE
    warm_up: int | None = 50

    def __post_init__(self) -> None:
        checks.whole_field(self, "num_moves", 1)
        checks.positive("step_size", self.step_size)
        if self.warm_up is not None:
            checks.whole_field(self, "warm_up", 0)

    def init(self, key: jax.Array, model: Model, num_chains: int) -> LangevinChains:
        """Returns the first state, whose `states` are noise, or draws of the model's base: [chains,
        columns].
        """
        states = fresh_states(key, model, num_chains)
        warming = jnp.float32(jnp.inf if self.warm_up is None else self.warm_up)
        return LangevinChains(states, jnp.float32(self.step_size), warming)

    def step(
        self, key: jax.Array, model: Model, state: LangevinChains, *, clamp: Any = None
    ) -> tuple[LangevinChains, Diagnostics]:
        """Returns the next state, and diagnostics. `clamp` is a mask of the units that are held.

        The diagnostics are `changed`, as for `Gibbs`, the mean chance of `acceptance`, and
        `step_size`.
        """
        tuning = (state.step_size, jnp.where(state.warming > 0, _GAIN, 0))
        states, (size, _), diagnostics = _step(
            _langevin, model, key, state.states, clamp, self.num_moves, tuning
        )
        chains = LangevinChains(states, size, jnp.maximum(state.warming - 1, 0))
        return chains, {**diagnostics, "step_size": size}


class Regrowth(_Untuned):
    """A sampler for a network on a directed base q, which draws a row afresh from a random site on.

        The chance of accepting x′ is min(1, exp(net(x′) − net(x)))

    It needs no gradient, and crosses between modes at once while the network adds no more than a
    few nats. But it cannot lower a mode that the base never proposes. The base must be one of
    boltz's directed families, and the model have no hidden units or inputs. It has `init` and
    `step`, as `Gibbs` does.

    Attributes:
        num_moves: In each step. By default 1.
    """

    def _move(self) -> Callable:
        return _regrow

    def init(self, key: jax.Array, model: Model, num_chains: int) -> Chains:
        if not can_regrow(model.structure()):
            raise InputError(
                "Regrowth is for a boltz.Undirected whose base is one of boltz's directed models, "
                "with no hidden units or inputs. Use Langevin."
            )
        return super().init(key, model, num_chains)


def can_regrow(structure: Structure) -> bool:
    return structure.regrowth is not None and not structure.space.num_hidden


def regrowth_acceptance(structure: Structure, key: jax.Array, num_chains: int, moves: int) -> float:
    """The mean chance, over the first `moves` of chains from the base."""
    start_key, key = jax.random.split(key)
    states = sweeps.starts(structure, start_key, num_chains)
    return float(_run(_regrow, structure, key, states, None, platforms.trips(moves), None)[2])


def _regrow(moves: proposals.Moves, key: random.Words, point: Any, _: None, base: Any) -> tuple:
    return *moves.regrow(key, point, base), None


def tuned_step_size(
    structure: Structure, key: jax.Array, num_chains: int, num_moves: int
) -> jax.Array:
    """The step size that fresh Langevin chains settle on."""
    start_key, key = jax.random.split(key)
    states = sweeps.starts(structure, start_key, num_chains)
    tuning = (jnp.float32(FIRST_STEP_SIZE), jnp.float32(_GAIN))
    return _run(_langevin, structure, key, states, None, platforms.trips(num_moves), tuning)[1][0]


def _one_site(moves: proposals.Moves, key: random.Words, point: proposals.Point, _: None) -> tuple:
    return *moves.one_site(key, point), None


def _langevin(
    moves: proposals.Moves, key: random.Words, point: proposals.Point, tuning: tuple
) -> tuple:
    size, gain = tuning
    point, chances = moves.langevin(key, point, size)
    adapted = jnp.clip(size * jnp.exp(gain * (chances.mean() - _ACCEPTANCE)), *_STEP_SIZES)
    return point, chances, (jnp.where(gain > 0, adapted, size), gain)


def _step(
    move: Callable,
    model: Model,
    key: jax.Array,
    states: Any,
    clamp: Any,
    num_moves: int,
    tuning: Any = None,
) -> tuple[jax.Array, Any, Diagnostics]:
    states, clamp = checked_chains(model, states, clamp)
    arguments = (states, clamp, model.structure(), model.coding(), key, tuning)
    like = (states, None, None)
    return sharding.automatic(_in_columns, like, *arguments, move=move, num_moves=num_moves)


def _in_columns(
    states: jax.Array,
    clamp: Any,
    structure: Structure,
    coding: Coding,
    key: jax.Array,
    tuning: Any,
    move: Callable,
    num_moves: int,
) -> tuple[jax.Array, Any, Diagnostics]:
    units, mask = coding.encode(states), coding.encode_mask(clamp)
    units, tuning, acceptance = _run(move, structure, key, units, mask, num_moves, tuning)
    moved = coding.restore(units, states, clamp)
    changed = (moved != states).mean(dtype=jnp.float32)
    return moved, tuning, {"changed": changed, "acceptance": acceptance}


@functools.partial(jax.jit, static_argnums=0)
def _run(
    move: Callable,
    structure: Any,
    key: jax.Array,
    states: jax.Array,
    clamp: jax.Array | None,
    num_moves: int,
    tuning: Any,
) -> tuple[jax.Array, Any, jax.Array]:
    if move is _regrow:
        move = functools.partial(_regrow, base=structure.regrowth)
        structure = structure.without_base() if clamp is None else structure
    moves = proposals.Moves(structure, sweeps.setting_of(structure.space, states, clamp), None)
    words = random.words_of(key)

    def one(index: jax.Array, carry: tuple) -> tuple:
        point, chances, tuning = move(moves, key := random.for_sweep(words, index), *carry[:2])
        return moves.real(key, point), tuning, carry[2] + chances.mean()

    start = (proposals.starting_at(structure, states, clamp), tuning, jnp.float32(0))
    start = sharding.varying_alike(start, structure, key, clamp)
    point, tuning, total = lax.fori_loop(0, num_moves, one, start)
    return point.states, tuning, total / num_moves
