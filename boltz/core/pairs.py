"""Which sites of a Potts model are coupled, and the ways to lay out their blocks of weights."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from boltz.core.space import Constant, backend

_FILLINGS = 100  # each of which closes the share of the gap that the pairs present make up


class Pairs(Constant):
    """Block p holds W[i, :, j, :] for (i, j) = `ends[p]`. They are sorted, and i < j."""

    def __init__(self, num_sites: int, ends: np.ndarray | None = None) -> None:
        ends = np.column_stack(np.triu_indices(num_sites, 1)) if ends is None else ends
        self.num_sites, self.ends = num_sites, np.ascontiguousarray(ends, np.int32)
        self.complete = len(ends) == num_sites * (num_sites - 1) // 2
        super().__init__(num_sites, self.ends)

    def __len__(self) -> int:
        return len(self.ends)

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """[sites, sites]: the block of each two, or the number of blocks if they have none."""
        numbers, (i, j) = np.full((self.num_sites,) * 2, len(self), np.int32), self.ends.T
        numbers[i, j] = numbers[j, i] = np.arange(len(self))
        return numbers

    @functools.cached_property
    def neighbours(self) -> np.ndarray:
        """[sites, the most that one has], filled out with sites that it is not coupled to."""
        absent = self.numbers == len(self)
        return np.argsort(absent, 1, kind="stable")[:, : max(1, (~absent).sum(1).max())]

    def between(self, blocks: Any, i: Any, j: Any) -> Any:
        """W[i, :, j, :] for sites in any order, which broadcast: [..., states, states]."""
        xp = backend(blocks, i, j)
        numbers = xp.asarray(self.numbers)[i, j]
        if not len(self):
            return xp.zeros((*numbers.shape, *blocks.shape[1:]), blocks.dtype)
        found = xp.asarray(blocks)[xp.minimum(numbers, len(self) - 1)]
        found = xp.where(xp.asarray(i > j)[..., None, None], found.swapaxes(-1, -2), found)
        return xp.where((numbers < len(self))[..., None, None], found, 0)

    def onto(self, blocks: Any, site: Any) -> tuple[Any, Any]:
        """A site's neighbours, and the weights of their states on its own: [units, states]."""
        others = jnp.asarray(self.neighbours)[site]
        return others, self.between(blocks, others, site).reshape(-1, blocks.shape[-1])

    def matrix(self, blocks: Any) -> Any:
        """The symmetric W: [units, units]."""
        (i, j), size = self.ends.T, self.num_sites * blocks.shape[-1]
        if isinstance(blocks, np.ndarray):  # with no copy beside the result
            matrix = np.zeros((self.num_sites, blocks.shape[-1]) * 2, blocks.dtype)
            matrix[i, :, j], matrix[j, :, i] = blocks, blocks.swapaxes(1, 2)
            return np.add(matrix, 0, out=matrix).reshape(size, size)  # which has no −0
        sites = np.arange(self.num_sites)
        return self.between(blocks, sites[:, None], sites).swapaxes(1, 2).reshape(size, size)

    def blocks(self, matrix: Any) -> Any:
        """Those above the diagonal: [..., units, units] -> [..., pairs, states, states]."""
        (i, j), shape = self.ends.T, (self.num_sites, matrix.shape[-1] // self.num_sites)
        return matrix.reshape(*matrix.shape[:-2], *shape, *shape).swapaxes(-3, -2)[..., i, j, :, :]

    def entries(self, blocks: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """W[first, second], for units that broadcast."""
        (i, a), (j, b) = (
            np.divmod(x, blocks.shape[-1]) for x in np.broadcast_arrays(first, second)
        )
        numbers, found = self.numbers[i, j], np.zeros(i.shape, blocks.dtype)
        has = numbers < len(self)
        found[has] = blocks[numbers[has], np.where(i < j, a, b)[has], np.where(i < j, b, a)[has]]
        return found

    def table(self, values: np.ndarray) -> np.ndarray:
        """[pairs] -> [sites, sites], symmetric, and zero where there is no pair."""
        return np.append(values, 0)[self.numbers]


def less_average_product(scores: np.ndarray, absent: np.ndarray | None = None) -> np.ndarray:
    """Sᵢⱼ − Σₖ Sᵢₖ · Σₖ Sₖⱼ / Σₖₗ Sₖₗ, which takes out what a site owes to its own variety and to
    shared descent (Dunn, Wahl and Gloor 2008). The diagonal is zero.

    The pairs that are `absent` are taken to hold just that product, and so come to about zero.
    """

    def product(table: np.ndarray) -> np.ndarray:
        return np.outer(table.sum(1), table.sum(0)) / (table.sum() or 1)

    if absent is not None:
        for _ in range(_FILLINGS):
            scores = np.where(absent, product(scores), scores)
    return (scores - product(scores)) * (1 - np.eye(len(scores)))
