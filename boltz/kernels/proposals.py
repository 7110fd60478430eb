"""Moves that ∇ₓG proposes and a Metropolis test corrects, for any goodness of discrete units.

A proposal x′, drawn from q(x′ | x), is accepted with the chance

    min(1, exp(G_β(x′) − G_β(x)) q(x | x′) / q(x′ | x)).

Each move leaves p(x) ∝ exp G_β(x) invariant however poor a guide the gradient is, and costs
one evaluation of G with its gradient.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import independent
from boltz.core.structures import Structure
from boltz.kernels import random
from boltz.kernels.kernel import Setting, interpolate

_JITTER = 0.25  # the spread of a chain's log step size about the common one


class Point(NamedTuple):
    states: jax.Array  # [chains, units]
    goodness: jax.Array  # [chains]
    gradient: jax.Array  # [chains, units]


def at(structure: Structure, states: jax.Array) -> Point:
    goodness, pull_back = jax.vjp(structure.goodness, states)
    gradient = pull_back(jnp.ones_like(goodness))[0]
    # G can be finite where its slope is not, as √x is at 0.
    return Point(states, goodness, jnp.where(jnp.isfinite(gradient), gradient, 0))


def starting_at(structure: Structure, states: jax.Array, clamp: jax.Array | None) -> Point:
    """`at`, for a start in which a spin or a group may be zero because it is yet to be drawn."""
    space = structure.space
    field, alone = independent.holding(states, states, clamp), jnp.where(states > 0, 1, space.off)
    valid = space.within_groups(random.winner, field, -jnp.inf, alone)
    return at(structure, valid if clamp is None else jnp.where(clamp, states, valid))


def caught(moves: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
    """Whether a chain moves. One that meets a goodness that is not finite goes there and stays, so
    that the fault is found after the compiled call, and not sampled around."""
    return (moves | ~jnp.isfinite(new)) & jnp.isfinite(old)


def _picked(table: jax.Array, columns: jax.Array) -> jax.Array:
    """An entry of each row. Indexed by row too, a sharded table might be gathered."""
    return jnp.take_along_axis(table, columns[:, None], 1)[:, 0]


class Moves(NamedTuple):
    """Each move returns the new point, and each chain's chance of accepting: [chains]."""

    structure: Structure
    setting: Setting
    beta: jax.Array | None

    def block(self, key: random.Words, point: Point, inside: jax.Array) -> tuple[Point, jax.Array]:
        """Draws the units `inside` a block from the gradient, which is their field if G is affine
        in them. The test then always passes; otherwise it keeps the distribution right."""
        held = ~inside if self.setting.clamp is None else ~inside | self.setting.clamp
        return self._all_at_once(key, point, self._field, held)

    def langevin(
        self, key: random.Words, point: Point, step_size: jax.Array
    ) -> tuple[Point, jax.Array]:
        """Discrete Langevin (Zhang, Liu and Liu 2022): every unit may change, independently.

            q(x′ | x) ∝ exp(∇G · (x′ − x) / 2 − (sites changed) / (2 step_size))

        A random factor on the step size frees chains for which the common one is too bold.
        """
        space = self.structure.space
        jitter = random.logistic(random.bits_of(key, self.setting.chains, space.size + 1))
        inertia = (jnp.exp(_JITTER * jitter) / (2 * step_size))[:, None]

        def field(point: Point) -> jax.Array:
            alone = jnp.where(point.states > 0, 1, -1) / (1 - space.off)
            return self._field(point) / 2 + inertia * jnp.where(space.grouped, point.states, alone)

        return self._all_at_once(key, point, field, self.setting.clamp)

    def one_site(self, key: random.Words, point: Point) -> tuple[Point, jax.Array]:
        """Gibbs-with-gradients (Grathwohl, Swersky, Hashemi, Duvenaud and Maddison 2021): one site
        changes, with q(x′ | x) ∝ exp(∇G · (x′ − x) / 2).

        Staying is a choice too. Without it a flat goodness would make the chain periodic.
        """
        space, x = self.structure.space, point.states
        forward = self._log_choices(point)
        bits = random.bits_of(key, self.setting.chains[:, None], np.arange(space.size + 1))
        choice = (forward + random.gumbel(bits)).argmax(-1)
        chosen = choice[:, None] == jnp.arange(space.size)
        group = jnp.append(space.group, -1)[choice, None]
        changed = chosen | (space.grouped & (space.group == group) & (x > 0))
        new = at(self.structure, jnp.where(changed, 1 + space.off - x, x))
        # The way back is to choose the same unit again, or the one of its group that was on.
        undoing = changed & (~space.grouped | (x > 0))
        back = jnp.where(undoing.any(-1), undoing.argmax(-1), space.size)
        log_ratio = _picked(self._log_choices(new), back) - _picked(forward, choice)
        return self._test(key, point, new, log_ratio)

    def _log_choices(self, point: Point) -> jax.Array:
        """log q of changing each unit, and last of staying: [chains, units + 1]."""
        space, x = self.structure.space, point.states
        field = independent.holding(self._field(point), x, self.setting.clamp)
        present = space.within_groups(
            lambda table: table.sum(-1, keepdims=True), jnp.where(x > 0, field, 0), 0, field
        )
        switch = jnp.where(x > 0, -jnp.inf, field - present)
        gain = jnp.where(space.grouped, switch, field * (1 + space.off - 2 * x))
        return jax.nn.log_softmax(jnp.pad(gain / 2, ((0, 0), (0, 1))))

    def _field(self, point: Point) -> jax.Array:
        beta = None if self.beta is None else self.beta[..., None]
        return interpolate(point.gradient, self.setting.base, beta)

    def _all_at_once(
        self,
        key: random.Words,
        point: Point,
        field: Callable[[Point], jax.Array],
        held: jax.Array | None,
    ) -> tuple[Point, jax.Array]:
        space, x = self.structure.space, point.states
        there = independent.holding(field(point), x, held)
        bits = random.bits_of(key, self.setting.chains[:, None], np.arange(space.size))
        drawn = random.draw(space, bits, there)
        new = at(self.structure, drawn if held is None else jnp.where(held, x, drawn))
        back = independent.holding(field(new), x, held)
        terms = independent.log_chances(space, back, x)
        terms -= independent.log_chances(space, there, new.states)
        return self._test(key, point, new, terms.sum(-1))

    def _test(
        self, key: random.Words, old: Point, new: Point, log_ratio: jax.Array
    ) -> tuple[Point, jax.Array]:
        """`log_ratio` is log q(x | x′) / q(x′ | x)."""
        space, base = self.structure.space, self.setting.base
        base_gain = None if base is None else (base * (new.states - old.states)).sum(-1)
        log_chance = interpolate(new.goodness - old.goodness, base_gain, self.beta) + log_ratio
        log_chance = jnp.nan_to_num(log_chance, nan=-jnp.inf)
        # The counters up to size + 1 serve the proposals.
        u = random.logistic(random.bits_of(key, self.setting.chains, space.size + 2))
        accept = caught(jax.nn.log_sigmoid(u) < log_chance, old.goodness, new.goodness)
        kept = jax.tree.map(lambda a, b: jnp.where(accept, a.T, b.T).T, new, old)
        return kept, jnp.exp(jnp.minimum(log_chance, 0))
