"""A goodness of two-valued units with terms beyond pairs, and its changes of variable:

    G(x) = Σ bᵢxᵢ + Σᵢ<ⱼ Wᵢⱼxᵢxⱼ + Σₜ Tₜxᵢxⱼxₖ + V(K),  over the triplets t = (i, j, k),

where K counts the units that are on.
"""

import dataclasses
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core.space import Constant, Space, backend
from boltz.core.structures import Network, Square, product

_TRIPLETS_PER_UNIT = 4  # in a chunk


class Terms(NamedTuple):
    """The arrays of G: JAX's, or NumPy's throughout. None is a kind of term that G lacks."""

    bias: Any  # [units]
    weights: Any  # [units, units], symmetric and zero on its diagonal
    triplet_weights: Any = None  # [triplets]
    potential: Any = None  # [units + 1]


class Triplets(Constant):
    """Which units each triplet joins, as `members`: int32 [triplets, 3]."""

    def __init__(self, members: np.ndarray) -> None:
        super().__init__(members)
        self.members = members

    def interaction(self, terms: Terms, states: Any) -> Any:
        """The share of G from pairs and triplets: [..., units] -> [...]."""
        total = (states * product(states, terms.weights)).sum(-1) / 2
        if terms.triplet_weights is None:
            return total
        return total + self._sum(terms.triplet_weights, states)

    def _sum(self, weights: Any, states: Any) -> Any:
        """A chunk at a time, so that no array has the size states × triplets."""
        xp = backend(weights, states)
        x = xp.moveaxis(states, -1, 0)
        count = -(-len(weights) // (_TRIPLETS_PER_UNIT * len(x)))
        padding = (0, -len(weights) % count)
        members = np.pad(self.members, (padding, (0, 0))).reshape(count, -1, 3)
        chunks = members, xp.pad(weights, padding).reshape(count, -1)

        def part(chunk: tuple) -> Any:
            (i, j, k), w = chunk[0].T, chunk[1]
            return product(w, (x[i] * x[j] * x[k]).reshape(len(w), -1)).reshape(x.shape[1:])

        if xp is np:
            return sum(map(part, zip(*chunks, strict=True)))
        return lax.map(jax.checkpoint(part), chunks).sum(0)

    def substituted(self, terms: Terms, shift: Any, scale: Any) -> Terms:
        """The same G, less a constant, as a function of y, where x = shift + scale · y.

        `shift` and `scale` are [units]. A triplet then adds to its pairs, and both to the biases.
        """
        xp, triplet_weights = backend(terms.bias, shift), terms.triplet_weights
        added = xp.zeros_like(terms.weights)
        if triplet_weights is not None:
            i, j, k = np.hstack([self.members.T[[*x]] for x in itertools.permutations(range(3))])
            each = xp.tile(triplet_weights, 6) * shift[k]
            if isinstance(added, np.ndarray):
                np.add.at(added, (i, j), each)
            else:
                added = jnp.asarray(added).at[i, j].add(each)
            triplet_weights = triplet_weights * scale[self.members].prod(-1)
        bias = (terms.bias + product(terms.weights + added / 2, shift)) * scale
        weights = (terms.weights + added) * scale[:, None] * scale
        return Terms(bias, weights, triplet_weights, terms.potential)

    def __call__(self, terms: Terms, _: None, states: jax.Array) -> jax.Array:
        """G, as a `Network` calls it."""
        total = (states * terms.bias).sum(-1) + self.interaction(terms, states)
        if terms.potential is None:
            return total
        return total + jnp.asarray(terms.potential)[(states > 0).sum(-1)]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class HigherOrder(Network):
    """A network whose form is known, so that a unit's field costs no evaluation of G."""

    @classmethod
    def of(cls, terms: Terms, triplets: Triplets, space: Space) -> "HigherOrder":
        flops = 2.0 * space.size**2 + 30 * len(triplets.members)
        return cls((terms, None), triplets, space, (), flops)

    @property
    def terms(self) -> Terms:
        return self.variables[0]

    @property
    def triplets(self) -> np.ndarray:
        assert isinstance(self.function, Triplets)
        return self.function.members

    @property
    def update_time(self) -> float:
        return 30 + 0.04 * self.space.size + 3 * len(self.triplets) / self.space.size

    @property
    def evaluations(self) -> int:
        return 0

    def squared_couplings(self, square: Square = jnp.square) -> jax.Array:
        """Σ Wᵢⱼ² + Σ Tₜ², where each T is measured as W is: 1 − off times larger for spins."""
        total = square(self.terms.weights).sum() / 2
        if self.terms.triplet_weights is None:
            return total
        return total + square((1 - self.space.off[0]) * self.terms.triplet_weights).sum()


def converted(terms: Terms, triplets: Triplets, off: np.ndarray, new_off: float) -> Terms:
    """For units that are `new_off` where they were `off` ([units]), and still 1 when on."""
    scale = (1 - off.astype(np.float64)) / (1 - new_off)
    return triplets.substituted(terms, 1 - scale, scale)


def gauged(bits: Terms, *, pairs: bool) -> Terms:
    """The same distribution of 0/1 units, with V(0) = V(1) = 0, and with `pairs` V(2) = 0.

    K = Σ xᵢ and K(K − 1)/2 = Σᵢ<ⱼ xᵢxⱼ, so V can give those to every bias and every coupling.
    """
    if bits.potential is None:
        return bits
    potential, n = bits.potential - bits.potential[0], len(bits.bias)
    count, slope = np.arange(n + 1), potential[1]
    curve = potential[2] - 2 * slope if pairs and n > 1 else 0
    return bits._replace(
        bias=bits.bias + slope,
        weights=bits.weights + curve * (1 - np.eye(n)),
        potential=potential - slope * count - curve * count * (count - 1) / 2,
    )
