"""What a step of learning is given, and what it hands on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from boltz.core.protocols import Diagnostics, Parameters


class State(NamedTuple):
    """All that one step hands to the next."""

    step: jax.Array
    parameters: Parameters
    average: Parameters
    optimizer: Any
    means: jax.Array  # [units]: the centring offsets
    dream: Any  # the sampler's state
    replicas: Any = None  # an `Ensemble`, which no step sees


class Decay(NamedTuple):
    """The penalty λ/2 Σ k² log(1 + W²/k²), which without a knee k is λ/2 Σ W²."""

    strength: Any
    knee: Any = None
    hidden: Any = None  # in a fully connected machine: a λ, with no knee, for the hidden units

    def square(self, weights: jax.Array, num_visible: int) -> jax.Array:
        """Beyond the knee only a logarithm, which leaves the few large couplings alone."""
        plain = bent = jnp.square(weights)
        if self.knee is not None:
            bent = self.knee**2 * jnp.log1p(jnp.square(weights / self.knee))
        if self.hidden is None:
            return bent
        visible = jnp.arange(len(weights)) < num_visible
        return jnp.where(visible[:, None] & visible, bent, self.hidden / self.strength * plain)

    def __str__(self) -> str:
        knee = "" if self.knee is None else f" up to {self.knee:g}"
        hidden = "" if self.hidden is None else f", and {self.hidden:g} for the hidden units"
        return f"weight decay {self.strength:g}{knee}{hidden}"


class Caution(NamedTuple):
    """What the host may change without a new program, as it does after a setback."""

    rate: Any = 1.0  # the factor on the learning rate
    renewal: Any = 0.0  # the chance that a step restarts a chain from a day state
    decay: Decay | None = None  # in place of that of the settings
    brake: Any = 1.0  # a further factor on the rate, which stands in for an early stop


class Observed(NamedTuple):
    """The states are units."""

    numbers: Diagnostics
    day: jax.Array
    dream: jax.Array
    before: jax.Array | None  # the dreams a step earlier, if the chains persist


def fresh_copy(array: jax.Array) -> jax.Array:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return array.copy()
    return jnp.array(array, dtype=array.dtype, copy=True)
