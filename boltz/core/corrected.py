"""A network on top of a base: G(v, h) = net(v, h) + log q(v).

The base q is normalised and can be sampled exactly. It is a directed model, or else a normal
distribution over each real column.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.coding import Coding
from boltz.core.structures import Conditionals, Network

_STATIC = {"static": True}


def log_base(base: Conditionals | None, coding: Coding, states: jax.Array) -> jax.Array | float:
    """log q, as a density of the columns' own values: [..., units] -> [...]."""
    columns = coding.columns
    visible = states[..., : columns.space.num_visible]
    if base is not None:
        return base.goodness(coding.unscaled(visible))
    if coding.log_scale is None:
        return 0.0
    real = np.flatnonzero(columns.space.real)
    each = -(visible[..., real] ** 2 + math.log(2 * math.pi)) / 2 - coding.log_scale
    return jnp.where(np.isin(columns.owner[real], columns.inputs), 0, each).sum(-1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Corrected(Network):
    """G = gain · correction + log q. Annealing raises the gain from 0 to 1."""

    base: Conditionals | None
    coding: Coding
    gain: Any = dataclasses.field(default_factory=lambda: np.float32(1))
    # The share of log q that the correction takes back.
    base_share: float = dataclasses.field(default=0, metadata=_STATIC)
    # Whether `regrowth` is accepted so often that free chains need no other move.
    slight: bool = dataclasses.field(default=False, metadata=_STATIC)

    @property
    def anchored(self) -> bool:
        return self.base is not None and not self.coding.columns.inputs

    @property
    def regrowth(self) -> Any:
        model = self.base.model if self.base is not None and self.anchored else None
        return None if model is None or model.turns.whole else model

    def without_base(self) -> Network:
        """The correction, if that can be had for less than G. Otherwise G."""
        if self.base_share:
            return self
        return Network(**{x.name: getattr(self, x.name) for x in dataclasses.fields(Network)})

    @property
    def log_total(self) -> float:
        """log Σ exp G over the units, at a gain of 0."""
        return self.space.num_hidden * math.log(2) - self.coding.log_volume()

    def correction(self, states: Any) -> jax.Array:
        found = super().goodness(states)
        if not self.base_share:
            return found
        return found - self.base_share * log_base(self.base, self.coding, states)

    def goodness(self, states: Any) -> jax.Array:
        states = jnp.asarray(states, jnp.float32)
        return self.gain * self.correction(states) + log_base(self.base, self.coding, states)
