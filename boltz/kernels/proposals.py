"""Moves that ∇ₓG proposes and a Metropolis test corrects, for any goodness.

A proposal x′, drawn from q(x′ | x), is accepted with the chance

    min(1, exp(G_β(x′) − G_β(x)) q(x | x′) / q(x′ | x)).

Each move leaves p(x) ∝ exp G_β(x) invariant however poor a guide the gradient is, and costs
one evaluation of G with its gradient, or one for each leapfrog step. A move of the discrete units
holds the real ones still, and the other way about.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import independent, platforms
from boltz.core.structures import LEAPFROG, Structure
from boltz.kernels import ancestral, random, sharding
from boltz.kernels.kernel import Setting, base_change, interpolate, precision

_JITTER = 0.25  # the spread of a chain's log step size about the common one
_LONGEST, _SHORTEST = 1.5, 0.015  # leapfrog steps, for one real unit
_REDRAWN = 2  # about how many real units a jump changes
_REGROWTH = np.array([[0, 2], [1, 2]], np.uint32)  # the counters of its two keys
_ORDINARY = 8  # standard deviations, within which G is no overflow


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
    alone = jnp.where(space.real, states, alone) if space.has_reals else alone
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
        inertia = (jnp.exp(_JITTER * self._logistic(key, 1)) / (2 * step_size))[:, None]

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

    def regrow(self, key: random.Words, point: Point, base: Any) -> tuple[Point, jax.Array]:
        """The directed model `base` draws the visible units afresh from some site on, as polymers
        are regrown (Siepmann and Frenkel 1992). Half of the chains begin at the first.

        Where G is log q and a small correction, this crosses between modes in one move.
        """
        space, (key, draw_key) = base.columns.space, (random.threefry(key, x) for x in _REGROWTH)
        old, hidden = jnp.split(point.states, [space.size], 1)
        share = 2 * jax.nn.sigmoid(self._logistic(key, 1)) - 1
        held = base.turns.ranks < jnp.floor(share * len(base.turns.sites))[:, None]
        if self.setting.clamp is not None:
            held |= self.setting.clamp[:, : space.size]
        given = jnp.where(held, old, jnp.nan)
        drawn = ancestral.site_by_site(base, draw_key, self.setting.chains, given)
        new = at(self.structure, jnp.concatenate([drawn, hidden], 1))

        def log_proposal(x: jax.Array) -> jax.Array:
            with jax.default_matmul_precision("highest"):
                fields = independent.holding(base.fields_of(x), x, held)
            return independent.log_chances(space, fields, x).sum(-1)

        # A structure that leaves log q out needs no ratio, which would only cancel that.
        ratio = log_proposal(old) - log_proposal(drawn) if self.structure.anchored else 0
        return self._test(key, point, new, ratio)

    def real(self, key: random.Words, point: Point) -> Point:
        """A `hamiltonian` move and a `jump`, if there are real units."""
        if not self.structure.space.has_reals or self.structure.visible_held:
            return point
        first, second = (random.threefry(key, (jnp.uint32(i), jnp.uint32(1))) for i in range(2))
        return self.jump(second, self.hamiltonian(first, point)[0])[0]

    def hamiltonian(self, key: random.Words, point: Point) -> tuple[Point, jax.Array]:
        """Hamiltonian Monte Carlo (Duane, Kennedy, Pendleton and Roweth 1987; Neal 2011).

        Each chain draws its step size afresh, over two decades. So some moves suit each β, each
        mode and each stage of learning, and nothing is tuned. For a constant rate of acceptance
        the step falls as the fourth root of the number of units (Beskos et al. 2013). BlackJAX's
        kernels would not serve, since they have no β and no clamp for each chain.
        """
        free, spread, first = self._of_reals(key)
        share = jax.nn.sigmoid(self._logistic(key, 1))[:, None]
        step = _LONGEST * (_SHORTEST / _LONGEST) ** share / self.structure.space.real.sum() ** 0.25
        step, first = step * spread, jnp.where(free, first, 0)

        def kicked(momentum: jax.Array, point: Point) -> jax.Array:
            return momentum + jnp.where(free, step * self._field(point) / 2, 0)

        def leap(_: jax.Array, carry: tuple[Point, jax.Array]) -> tuple[Point, jax.Array]:
            momentum = kicked(carry[1], carry[0])
            new = at(self.structure, carry[0].states + step * momentum)
            return new, kicked(momentum, new)

        start = sharding.varying_alike((point, first), step)
        count = LEAPFROG if platforms.is_parallel() else LEAPFROG * free.any()
        new, last = lax.fori_loop(0, count, leap, start)
        return self._test(key, point, new, (first**2 - last**2).sum(-1) / 2)

    def jump(self, key: random.Words, point: Point) -> tuple[Point, jax.Array]:
        """Draws a few real units from a normal distribution, which can cross between modes."""
        space, x = self.structure.space, point.states
        free, spread, normal = self._of_reals(key)
        bits = random.bits_of(
            key, self.setting.chains[:, None], space.size + 3 + np.arange(space.size)
        )
        chosen = free & (jax.nn.sigmoid(random.logistic(bits)) < _REDRAWN / (1 + space.real.sum()))
        new = at(self.structure, jnp.where(chosen, spread * normal, x))
        log_ratio = jnp.where(chosen, normal**2 - (x / spread) ** 2, 0).sum(-1) / 2
        return self._test(key, point, new, log_ratio)

    def _of_reals(self, key: random.Words) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Which are free, their spread under G_β were G a plain normal, and normal numbers."""
        space, setting = self.structure.space, self.setting
        free = jnp.asarray(space.real) if setting.clamp is None else space.real & ~setting.clamp
        spread = jnp.maximum(precision(setting.narrowing, self._beta), 1e-4) ** -0.5
        bits = random.bits_of(key, setting.chains[:, None], np.arange(space.size))
        return free, spread, random.normal(bits)

    def _logistic(self, key: random.Words, index: int) -> jax.Array:
        """A number for each chain, from a counter beyond those of the units."""
        counter = self.structure.space.size + index
        return random.logistic(random.bits_of(key, self.setting.chains, counter))

    @property
    def _beta(self) -> jax.Array | None:
        return None if self.beta is None else self.beta[..., None]

    def _log_choices(self, point: Point) -> jax.Array:
        """log q of changing each unit, and last of staying: [chains, units + 1]."""
        space, x = self.structure.space, point.states
        field = independent.holding(self._field(point), x, self.setting.clamp)
        present = space.within_groups(
            lambda table: table.sum(-1, keepdims=True), jnp.where(x > 0, field, 0), 0, field
        )
        switch = jnp.where(x > 0, -jnp.inf, field - present)
        gain = jnp.where(space.grouped, switch, field * (1 + space.off - 2 * x))
        gain = jnp.where(space.real, -jnp.inf, gain) if space.has_reals else gain
        return jax.nn.log_softmax(jnp.pad(gain / 2, ((0, 0), (0, 1))))

    def _field(self, point: Point) -> jax.Array:
        base = self.setting.base
        if (narrowing := self.setting.narrowing) is not None:
            pull = self.structure.space.real * (1 - narrowing) * point.states
            base = -pull if base is None else base - pull
        return interpolate(point.gradient, base, self._beta)

    def _all_at_once(
        self,
        key: random.Words,
        point: Point,
        field: Callable[[Point], jax.Array],
        held: jax.Array | None,
    ) -> tuple[Point, jax.Array]:
        space, x = self.structure.space, point.states
        if space.has_reals:
            held = jnp.asarray(space.real) if held is None else held | space.real
        there = independent.holding(field(point), x, held)
        bits = random.bits_of(key, self.setting.chains[:, None], np.arange(space.size))
        drawn = random.draw(space, bits, there)
        new = at(self.structure, drawn if held is None else jnp.where(held, x, drawn))
        back = independent.holding(field(new), x, held)
        terms = independent.log_chances(space, back, x)
        terms -= independent.log_chances(space, there, new.states)
        return self._test(key, point, new, terms.sum(-1))

    def _test(
        self, key: random.Words, old: Point, new: Point, log_ratio: Any
    ) -> tuple[Point, jax.Array]:
        """`log_ratio` is log q(x | x′) / q(x′ | x)."""
        base_gain = base_change(self.structure.space, self.setting, old.states, new.states)
        log_chance = interpolate(new.goodness - old.goodness, base_gain, self.beta) + log_ratio
        log_chance = jnp.nan_to_num(log_chance, nan=-jnp.inf)
        passes = jax.nn.log_sigmoid(self._logistic(key, 2)) < log_chance
        accept = caught(passes, old.goodness, new.goodness)
        if self.structure.space.has_reals:  # too long a step overflows, which is no flaw of G
            accept &= jnp.isfinite(new.goodness) | (jnp.abs(new.states) < _ORDINARY).all(-1)
        kept = jax.tree.map(lambda a, b: jnp.where(accept, a.T, b.T).T, new, old)
        return kept, jnp.exp(jnp.minimum(log_chance, 0))
