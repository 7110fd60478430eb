"""A directed model of sequences, from a gated recurrent unit (Cho et al. 2014)."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax

from boltz.core import checks
from boltz.core.columns import Units
from boltz.core.structures import product
from boltz.models import Config
from boltz.models.base import check_room, refuse_roles
from boltz.models.shared import Shared, normal


class GRU(Shared, family="gru"):
    """A directed model of sequences, from a gated recurrent unit (Cho et al. 2014).

        r, z = σ(e + hU),    h ← z h + (1 − z) tanh(e + r hU),    field = b + hV

    One hidden state h reads the columns from left to right. Each of the three gates has its own
    part of U and of e, which embeds the place and the last column. The columns share these weights,
    so they are of one type, with no groups, label, inputs or order. `Autoregressive` has its
    methods.

    Its training defaults are a `batch_size` of 2,048 / columns, from 16 to 64, and a
    `learning_rate` of 0.01. In place of `weight_decay` it has a `decoupled_decay` of 16,000 / (rows
    × the sum of the units' variances), at most 1.

    Args:
        num_visible: The length of a row.
        num_hidden: The width of h.
        units: The type of every column: any but `Gaussian`. For text, the data's `units`.
        rngs: For the first weights.
    """

    _SIZES = ("num_visible", "num_hidden")

    def __init__(
        self, num_visible: int, num_hidden: int = 128, *, units: Units = "binary", rngs: nnx.Rngs
    ) -> None:
        super().__init__(num_visible, units)
        self.layers = (width := checks.whole("num_hidden", num_hidden, 1),)
        check_room(width + self.num_states + self.num_visible, 3 * width)
        self.embedding = normal(rngs, (self.num_states, 3 * width), 0.5 * self.num_states**0.5)
        self.places = nnx.Param(jnp.zeros((self.num_visible, 3 * width), jnp.float32))
        self.recurrent = normal(rngs, (width, 3 * width), 1)
        self.readout = nnx.Param(jnp.zeros((width, self.num_states), jnp.float32))

    @property
    def width(self) -> int:
        return self.num_visible * (self.layers[0] + self.num_states)

    @property
    def flops(self) -> float:
        shared = sum(x[...].size for x in (self.embedding, self.recurrent, self.readout))
        return 2.0 * self.num_visible * shared

    def _next(self, hidden: jax.Array, embedded: jax.Array) -> jax.Array:
        given, own = (jnp.split(x, 3, -1) for x in (embedded, product(hidden, self.recurrent[...])))
        reset, kept = (jax.nn.sigmoid(given[i] + own[i]) for i in (0, 1))
        return kept * hidden + (1 - kept) * jnp.tanh(given[2] + reset * own[2])

    def fields(self, centred: jax.Array) -> jax.Array:
        x = (centred + self.centre[...]).reshape(len(centred), self.num_visible, -1).swapaxes(0, 1)
        before = jnp.pad(x[:-1], ((1, 0), (0, 0), (0, 0)))
        embedded = before @ self.embedding[...] + self.places[...][:, None]
        first = jnp.zeros((len(centred), *self.layers)) * centred[:, :1]  # which shards it alike
        hidden = lax.scan(lambda h, e: (self._next(h, e),) * 2, first, embedded)[1]
        return (hidden @ self.readout[...]).swapaxes(0, 1).reshape(centred.shape)

    def first_memory(self, count: int) -> jax.Array:
        return self._next(jnp.zeros((count, *self.layers)), self.places[0])

    def field_at(
        self, memory: jax.Array, drawn: jax.Array, rank: jax.Array, units: jax.Array
    ) -> jax.Array:
        return product(memory, self.readout[...]).T

    def remember(
        self, memory: jax.Array, drawn: jax.Array, rank: jax.Array, units: jax.Array, new: jax.Array
    ) -> jax.Array:
        place = self.places[jnp.minimum(rank + 1, self.num_visible - 1)]
        return self._next(memory, product(new.T + self.centre[units], self.embedding[...]) + place)

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        """The constants were chosen on the validation splits of names and of prose."""
        decay = min(float(f"{16_000 / (num_rows * max(variance, 1)):.3g}"), 1)
        batch = max(16, min(64, 2**11 // self.num_visible))
        chosen = {"batch_size": batch, "learning_rate": 0.01, "decoupled_decay": decay}
        return chosen | {"weight_decay": 0.0} if self.normalised else {}

    def arguments(self) -> dict[str, Any]:
        return {"num_visible": self.num_visible, "num_hidden": self.layers[0]}


@GRU.recipe("num_hidden", units="categorical", grouped=False)
def _recipe(n: int, config: Config, *, units: Any, rngs: nnx.Rngs, **roles: Any) -> GRU:
    refuse_roles(roles)
    return GRU(n, config.get("num_hidden", 128), units=units, rngs=rngs)
