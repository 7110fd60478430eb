"""The way from independent units to a model, along which tempering and annealing move."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import ladder
from boltz.core.formless import times
from boltz.core.ladder import Rung
from boltz.core.space import Space
from boltz.core.structures import Structure


class Base(NamedTuple):
    """Where a path begins: independent units, or a mixture with a component for each mode.

    Component c has G₀(x) = fields[c] · x − Σ precision z²/2 + offsets[c] + β sags[c].
    """

    fields: Any  # [components, units], or [chains, 1, units] where each chain has its own
    precision: Any  # [units], of the real ones
    log_shares: Any  # [components]: their weights at β = 0
    offsets: Any  # [components]: the log shares, less each one's log normaliser
    sags: Any  # [components]: holds their weights level on the way up

    @classmethod
    def single(cls, fields: np.ndarray, precision: Any = 1.0) -> "Base":
        """`fields` is [units] or [chains, units]."""
        fields, none = np.asarray(fields, np.float32), np.zeros(1, np.float32)
        precision = np.broadcast_to(precision, fields.shape[-1]).astype(np.float32)
        return cls(fields[..., None, :], precision, none, none, none)

    @classmethod
    def uniform(cls, space: Space) -> "Base":
        return cls.single(np.zeros(space.size))

    @property
    def num_components(self) -> int:
        return len(self.offsets)


class Path(NamedTuple):
    """A goodness for each β from 0 to 1.

    The path has a leg for each model. The first leads from the base to the oldest model, through

        G_β(x) = β G(x) + log Σ_c exp((1 − β) G₀(x, c)) − β log(components).

    Each later leg blends one model's arrays into the next one's, along the training trajectory
    (Béreux et al. 2024). The legs take equal shares of the range of β. With one leg and one
    component, G_β is the plain interpolation G₀ + β (G − G₀).
    """

    structure: Structure
    base: Base
    earlier: Rung = ()
    last_beta: Any = np.float32(1)

    @classmethod
    def heated(cls, structure: Structure, beta: float) -> "Path":
        """The path from uniform units to exp(βG)."""
        if structure.space.has_reals and beta != 1:  # at `last_beta`, some of the base would remain
            structure, beta = times(structure, beta), 1
        return cls(structure, Base.uniform(structure.space), (), np.float32(beta))

    @classmethod
    def along(cls, structure: Structure, earlier: Rung) -> "Path":
        """Training begins near independent units, which a pairwise model's first biases give."""
        if not structure.pairwise or not earlier:
            return cls(structure, Base.uniform(structure.space), earlier)
        return cls(structure, Base.single(earlier[-1][0]), earlier)

    @property
    def cost(self) -> float:
        """Roughly, of an update on this path, beside a plain one."""
        return 2 if self.blends else 1

    @property
    def blends(self) -> bool:
        """Whether each β has a structure of its own."""
        return bool(self.earlier)

    @property
    def anchored(self) -> bool:
        return False

    @property
    def num_legs(self) -> int:
        return 1 + (len(self.earlier[0]) if self.earlier else 0)

    def beta_at(self, beta: jax.Array) -> jax.Array:
        """That of the first leg."""
        return jnp.minimum(beta * self.num_legs, 1) * self.last_beta

    def structure_at(self, beta: jax.Array) -> Structure:
        if not self.earlier:
            return self.structure
        last = self.num_legs - 2
        reached = jnp.maximum(beta * self.num_legs - 1, 0)
        leg = jnp.minimum(reached.astype(jnp.int32), last)
        share = reached - leg

        def blend(stack: jax.Array, present: jax.Array) -> jax.Array:
            following = jnp.where(leg == last, present, stack[jnp.minimum(leg + 1, last)])
            return ((1 - share) * stack[leg] + share * following).astype(present.dtype)

        stacks = map(jnp.asarray, self.earlier)
        return self.structure.with_arrays(list(map(blend, stacks, self.structure.arrays)))

    def change(self, beta: jax.Array, to: jax.Array, states: jax.Array) -> jax.Array:
        """The goodness of the structure at `to`, less that of the one at `beta`."""
        return ladder.change(self.structure_at(beta), self.structure_at(to), states)


class FromBase(Path):
    """G_β = log q + β · net, for a structure that is anchored. Its `base` has no part in it."""

    @classmethod
    def of(cls, structure: Structure) -> "FromBase":
        return cls(structure, Base.uniform(structure.space))

    @property
    def blends(self) -> bool:
        return True

    @property
    def anchored(self) -> bool:
        return True

    def beta_at(self, beta: jax.Array) -> jax.Array:
        return jnp.ones_like(beta)

    def structure_at(self, beta: jax.Array) -> Structure:
        return dataclasses.replace(self.structure, gain=beta)  # type: ignore[call-arg]

    def change(self, beta: jax.Array, to: jax.Array, states: jax.Array) -> jax.Array:
        return (to - beta) * self.structure.correction(states)  # type: ignore[union-attr]
