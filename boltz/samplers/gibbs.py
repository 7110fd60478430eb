"""Gibbs sampling: each site in turn is drawn from p(xᵢ | all the others).

In a pairwise model that depends only on the field fᵢ = bᵢ + Σⱼ Wᵢⱼxⱼ:

    a bit is on with the chance σ(fᵢ), and a spin with σ(2fᵢ);
    the unit i of a one-hot group is the one that is on with the chance exp fᵢ / Σⱼ exp fⱼ;
    a real unit is normal, with the mean fᵢ and the variance 1.

A sweep leaves p(x) invariant, so the only bias is the chain's correlation with its start. The draws
are made in `kernels`, with a file for each structure.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, values
from boltz.core.coding import Coding
from boltz.core.errors import InputError
from boltz.core.protocols import Diagnostics, Model, as_model
from boltz.core.structures import Structure
from boltz.kernels import sharding, sweeps


def sweep(
    model: Model,
    key: jax.Array,
    states: Any,
    clamp: Any = None,
    num_sweeps: int | jax.Array = 1,
) -> jax.Array:
    """Gibbs sampling: draws each free site in turn, given all the others. Leaves p(x) invariant.

    It works under `jit` and `vmap`, and follows the sharding of `states`. Within a `shard_map` each
    device counts its chains from zero, and so needs a key of its own.

    Args:
        model: Any model.
        key: A JAX random key.
        states: [chains, units], with the visible columns first. A category is its code.
        clamp: A mask of the units that are held: [units] or [chains, units].
        num_sweeps: How many sweeps to run.

    Returns:
        The new states: float32 [chains, units].
    """
    if not isinstance(num_sweeps, jax.core.Tracer):
        num_sweeps = checks.whole("num_sweeps", num_sweeps, 0)
    states, clamp = checked_chains(model, states, clamp)
    parts = (model.structure(), model.coding())
    return sharding.automatic(_sweep, states, states, clamp, *parts, key, num_sweeps)


def _sweep(
    states: jax.Array, clamp: Any, structure: Structure, coding: Coding, key: jax.Array, count: Any
) -> jax.Array:
    mask = coding.encode_mask(clamp)
    swept = sweeps.gibbs(structure, key, coding.encode(states), count, clamp=mask)
    return coding.restore(swept, states, clamp)


def checked_chains(model: Model, states: Any, clamp: Any) -> tuple[jax.Array, jax.Array | None]:
    """A user's states and clamp, as arrays."""
    states, size = jnp.asarray(states, jnp.float32), as_model(model).columns.size
    checks.width("states", states.shape, size, "units, visible and hidden")
    if not isinstance(states, jax.core.Tracer) and states.is_fully_addressable:
        values.states(np.asarray(states), model.columns)
    if clamp is None:
        return states, None
    clamp = jnp.asarray(clamp, bool)
    if clamp.shape not in ((size,), (1, size), states.shape):
        raise InputError(
            f"clamp has the shape {list(clamp.shape)}, but must be a mask over all the units, "
            f"visible and hidden: [{size}] or {list(states.shape)}."
        )
    return states, clamp


def first_states(key: jax.Array, model: Model, num_chains: int) -> jax.Array:
    """Noise: [chains, columns]."""
    num_chains = checks.whole("num_chains", num_chains, 1)
    return as_model(model).coding().decode(sweeps.noise(key, num_chains, model.columns.space))


def fresh_states(key: jax.Array, model: Model, num_chains: int) -> jax.Array:
    """Draws of the model's base if it has one, and else noise: [chains, columns]."""
    num_chains = checks.whole("num_chains", num_chains, 1)
    return as_model(model).coding().decode(sweeps.starts(model.structure(), key, num_chains))


class Chains(NamedTuple):
    states: jax.Array  # [chains, units]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gibbs:
    """A sampler that draws each site in turn from its exact conditional.

        xᵢ ~ p(xᵢ | all the others)

    Kept from one learning step to the next, its chains are the persistent ones of Younes (1989) and
    Tieleman (2008), known as PCD. Their statistics lag behind the model's by as long as they take
    to mix. In a network, a sweep evaluates G once for each unit outside any block.

    Attributes:
        num_sweeps: In each step.
    """

    num_sweeps: int = 1

    def __post_init__(self) -> None:
        checks.whole_field(self, "num_sweeps", 1)

    def init(self, key: jax.Array, model: Model, num_chains: int) -> Chains:
        """Returns the first state, whose `states` are noise, or draws of the model's base: [chains,
        columns].
        """
        return Chains(fresh_states(key, model, num_chains))

    def step(
        self, key: jax.Array, model: Model, state: Chains, *, clamp: Any = None
    ) -> tuple[Chains, Diagnostics]:
        """Returns the next state, and diagnostics. `clamp` is a mask of the units that are held.

        The diagnostic `changed` is the share of units that the step left with a new value.
        """
        states = sweep(model, key, state.states, clamp, self.num_sweeps)
        return Chains(states), {"changed": (states != state.states).mean(dtype=jnp.float32)}
