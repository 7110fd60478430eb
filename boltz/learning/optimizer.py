"""The default optimiser and its schedule."""

import jax
import jax.numpy as jnp
import optax

from boltz.core.protocols import Model, Parameters
from boltz.core.structures import Dense, Network

_HIDDEN_PAIR_RATE = 0.3
_WARM_UP = 0.01  # the share of the schedule in which the rate rises from zero


def default(model: Model, learning_rate: float) -> optax.GradientTransformation:
    """RMSProp, which is Adam without momentum.

    Persistent chains already lag behind the model. Momentum adds to that lag, and on clustered data
    the two then swing ever wider. The large epsilon keeps the faint gradients of units that are
    never on from being amplified.
    """
    structure = model.structure()
    # A network's gradients are far smaller than a coupling's, which is a difference of two means.
    eps = 1e-5 if isinstance(structure, Network) else 3e-3
    rmsprop = optax.rmsprop(learning_rate, 0.99, eps=eps, eps_in_sqrt=False, bias_correction=True)
    if not isinstance(structure, Dense):
        return rmsprop
    n = structure.space.num_visible

    # The data hardly constrain the couplings between hidden units. At the full rate they wander
    # until the hidden units lock together, and then neither phase reaches equilibrium.
    def slow_hidden_pairs(updates: Parameters, _: object) -> Parameters:
        return {**updates, "couplings": updates["couplings"].at[n:, n:].multiply(_HIDDEN_PAIR_RATE)}

    return optax.chain(rmsprop, optax.stateless(slow_hidden_pairs))


def cosine(progress: jax.Array) -> jax.Array:
    """The share of the peak rate, as `progress` goes from 0 to 1."""
    return jnp.minimum(1, progress / _WARM_UP) * (1 + jnp.cos(jnp.pi * progress)) / 2
