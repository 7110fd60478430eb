"""The means of unknown entries, from weighted draws of a directed base.

The base draws the unknown sites in its order, each given the earlier ones. A draw's weight is exp G
over the chance of drawing it. That is far cheaper than a chain wherever the weights are fairly
even: for an ending, or a few blanks. It fails where the later known entries say much.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from boltz.core import independent
from boltz.core.structures import Structure
from boltz.kernels import ancestral, random

DRAWS = 256  # in a call

_LEAST_CALLS, _MOST_CALLS = 4, 64
_EVEN = 1 / 16  # the share of the draws that must be effective


def means(
    structure: Structure, key: jax.Array, row: np.ndarray, tolerance: float, most: int
) -> tuple[np.ndarray, float] | None:
    """Of each unit of one `row`, in which the unknown ones are NaN, with the root mean square of
    their standard errors. It makes about `most` draws at the most. None if the weights are uneven.
    """
    parts, count = list[tuple[jax.Array, jax.Array]](), _LEAST_CALLS
    while True:
        keys = (jax.random.fold_in(key, i) for i in range(len(parts), count))
        parts += [_draws(structure, x, row) for x in keys]
        states, log_weights = map(np.concatenate, zip(*parts, strict=True))
        shares = special.softmax(log_weights.astype(float))
        if not 1 / (shares @ shares) >= _EVEN * len(shares):
            return None
        mean = shares @ states
        error = ((shares**2 @ (states - mean) ** 2).sum() / np.isnan(row).sum()) ** 0.5
        if error <= tolerance or (count := 2 * count) > min(_MOST_CALLS, most // DRAWS):
            return np.where(np.isnan(row), mean, row), float(error)


@jax.jit
def _draws(structure: Structure, key: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
    base, given = structure.regrowth, jnp.tile(row, (DRAWS, 1))
    chains = jnp.arange(DRAWS, dtype=jnp.uint32)
    states = ancestral.site_by_site(base, random.words_of(key), chains, given)
    with jax.default_matmul_precision("highest"):
        fields = independent.holding(base.fields_of(states), states, ~jnp.isnan(given))
    log_chances = independent.log_chances(structure.space, fields, states).sum(-1)
    return states, structure.goodness(states) - log_chances
