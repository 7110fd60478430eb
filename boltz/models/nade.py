"""The neural autoregressive distribution estimator (Larochelle and Murray 2011)."""

from typing import Any, Self, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from boltz.core import checks, platforms
from boltz.core.columns import Units
from boltz.core.structures import product
from boltz.models import Config
from boltz.models.base import check_room
from boltz.models.directed import SMALL, Autoregressive, Masks, Options, uniform

_BLOCK_ENTRIES = 2**25  # of the hidden layers that an accelerator holds at once


class NADE(Autoregressive, family="nade"):
    """A directed model in which one hidden layer serves every column (Larochelle and Murray 2011).

        fieldᵢ = bᵢ + Vᵢ · relu(c + Σ_{j<i} (x − centre)ⱼ Wⱼ)

    The rectifier is that of Uria, Murray and Larochelle (2014). The hidden layer differs for each
    column, so a step costs several of a `MADE`'s. On a CPU its gradient is a rule of its own, which
    keeps the memory of one column, and `jax.jvp` does not apply.

    Its likelihood and its samples are exact, and only a prefix of its order can be clamped.
    `Autoregressive` has its methods and its training defaults.

    Args:
        num_visible: How many columns a row has.
        num_hidden: The width of the hidden layer.
        units: The type of the columns, or a list with that of each: any but `Gaussian`.
        rngs: For the first weights.
        **options: The `order` in which the columns are drawn, and any `groups`, `label` and
            `inputs`. See `Roles`.

    Attributes:
        hidden_weights: W: [units, hidden].
        hidden_bias: c: [hidden].
        output_weights: V: [units, hidden].
    """

    def __init__(
        self,
        num_visible: int,
        num_hidden: int,
        *,
        units: Units = "binary",
        rngs: nnx.Rngs,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(num_visible, units, **options)
        self.layers = (checks.whole("num_hidden", num_hidden, 1),)
        shape = size, width = len(self.turns.ranks), *self.layers
        check_room(2, *shape)
        self.hidden_weights = uniform(rngs, shape, size**-0.5)
        self.hidden_bias = nnx.Param(jnp.zeros(width, jnp.float32))
        self.output_weights = uniform(rngs, shape, SMALL)

    def masks(self) -> Masks:
        return {"hidden_weights": True, "output_weights": True}

    def fields(self, centred: jax.Array) -> jax.Array:
        sums, parts, units = self.first_memory(len(centred)), [], []
        walk = _leap if platforms.is_parallel() else _walk
        for _, table, own in self.turns.stretches:
            new = jnp.where(own[..., None], centred.T[table], 0)
            sums, fields = walk(sums, self.hidden_weights[table], self.output_weights[table], new)
            parts.append(fields.reshape(table.size, -1)[np.flatnonzero(own)])
            units.append(table[own])
        return jnp.concatenate(parts)[np.argsort(np.concatenate(units))].T

    def first_memory(self, count: int) -> jax.Array:
        """The hidden layer's input: [hidden, batch]."""
        return jnp.tile(self.hidden_bias[...][:, None], count)

    def field_at(
        self, memory: Any, drawn: jax.Array, rank: jax.Array, units: jax.Array
    ) -> jax.Array:
        return product(self.output_weights[units], jax.nn.relu(memory))

    def remember(
        self, memory: Any, drawn: jax.Array, rank: jax.Array, units: jax.Array, new: jax.Array
    ) -> jax.Array:
        return memory + _outer(self.hidden_weights[units], new)

    @classmethod
    def from_arrays(
        cls,
        *,
        hidden_weights: Any,
        hidden_bias: Any,
        output_weights: Any,
        bias: Any,
        centre: Any = None,
        units: Units = "binary",
        **options: Unpack[Options],
    ) -> Self:
        """The model with these parameters."""
        width = len(checks.parameter("hidden_bias", hidden_bias, (None,)))
        arrays = {"hidden_weights": hidden_weights, "hidden_bias": hidden_bias}
        arrays |= {"output_weights": output_weights, "bias": bias, "centre": centre}
        return cls._holding(arrays, width, units=units, **options)


@NADE.recipe("num_hidden", "order")
def _recipe(n: int, config: Config, **options: Any) -> NADE:
    return NADE(n, config.get("num_hidden", 500), order=config.columns("order"), **options)


def _outer(weights: jax.Array, values: jax.Array) -> jax.Array:
    """[units, hidden], [units, batch] -> [hidden, batch]. For one unit it fuses with its user."""
    return weights.T * values if len(weights) == 1 else product(weights.T, values)


def _leap(
    sums: jax.Array, inward: jax.Array, outward: jax.Array, new: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`_walk`, by a cumulative sum over as many sites as memory allows."""
    count = len(new)
    num_blocks = min(count, max(1, -(-count * sums.size // _BLOCK_ENTRIES)))

    def in_blocks(array: jax.Array) -> jax.Array:
        padded = jnp.pad(array, ((0, -count % num_blocks), (0, 0), (0, 0)))
        return padded.reshape(num_blocks, len(padded) // num_blocks, *array.shape[1:])

    @jax.checkpoint
    def block(sums: jax.Array, sites: tuple) -> tuple[jax.Array, jax.Array]:
        inward, outward, new = sites
        totals = jnp.concatenate([sums[None], jax.vmap(_outer)(inward, new)]).cumsum(0)
        return totals[-1], product(outward, jax.nn.relu(totals[:-1]))

    sums, fields = lax.scan(block, sums, tuple(map(in_blocks, (inward, outward, new))))
    return sums, lax.collapse(fields, 0, 2)[:count]


@jax.custom_vjp
def _walk(
    sums: jax.Array, inward: jax.Array, outward: jax.Array, new: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Along the sites, which are the first axis of the last three. Returns (sums, fields).

    Autodiff would keep the hidden layer of every site. The rule below takes the terms off again
    instead, as the paper does, so it needs the memory of one site.
    """

    def forward(sums: jax.Array, site: tuple) -> tuple[jax.Array, jax.Array]:
        inward, outward, new = site
        return sums + _outer(inward, new), product(outward, jax.nn.relu(sums))

    return lax.scan(forward, sums, (inward, outward, new))


def _walk_and_keep(sums: jax.Array, *sites: jax.Array) -> tuple[tuple, tuple]:
    result = _walk(sums, *sites)
    return result, (result[0], sites)


def _walk_back(kept: tuple, slopes: tuple) -> tuple[jax.Array, ...]:
    def backward(carry: tuple, site: tuple) -> tuple[tuple, tuple]:
        (sums, by_sums), (inward, outward, new, by_field) = carry, site
        by_inward, by_new = product(by_sums, new.T).T, product(inward, by_sums)
        sums = sums - _outer(inward, new)
        by_outward = product(jax.nn.relu(sums), by_field.T).T
        by_sums = by_sums + jnp.where(sums > 0, _outer(outward, by_field), 0)
        return (sums, by_sums), (by_inward, by_outward, by_new)

    (sums, sites), (by_sums, by_fields) = kept, slopes
    last, by_sites = lax.scan(backward, (sums, by_sums), (*sites, by_fields), reverse=True)
    return last[1], *by_sites


_walk.defvjp(_walk_and_keep, _walk_back)
