"""The parameters of a network that get no gradient, as behind `stop_gradient`.

Weight decay must leave them alone. With nothing to oppose it, it would take them to zero.
"""

from typing import Any

import jax
import numpy as np
from flax import nnx

from boltz.core.protocols import Parameters
from boltz.samplers.gibbs import first_states

_NUM_STATES, _NOISE = 64, 0.1


def silent_entries(model: Any) -> Parameters | None:
    """Masks of the entries that had no gradient on some random states, or None if all had one.

    The parameters are shaken first, since a layer of zeros hides those before it. An entry may be
    silent by chance, as behind a ReLU, so a step still decays any that then has a gradient.
    """
    if all(type(x).__module__.startswith("boltz.") for x in (model, getattr(model, "net", model))):
        return None  # only code of the user's own stops a gradient
    graph, *variables = nnx.split(model, nnx.Param, ...)
    parameters, rest = variables
    random = np.random.default_rng(0)
    shaken = jax.tree.map(
        lambda x: x + random.normal(0, _NOISE, x.shape).astype(x.dtype),
        nnx.to_pure_dict(parameters),
    )

    def total(parameters: Parameters) -> jax.Array:
        shaken = nnx.merge(graph, parameters, rest, copy=True)
        states = shaken.coding().encode(first_states(jax.random.key(0), shaken, _NUM_STATES))
        return shaken.structure().goodness(states) @ random.normal(size=_NUM_STATES)

    silent = jax.tree.map(lambda x: np.asarray(x) == 0, jax.jit(jax.grad(total))(shaken))
    if not any(x.any() for x in jax.tree.leaves(silent)):
        return None
    return jax.tree.map(lambda x: x.all() if x.all() == x.any() else x, silent)
