"""Every state of some discrete units, by number."""

import math

import numpy as np

from boltz.core.space import Space


class Listed:
    """Some sites, whose states are numbered in mixed radix."""

    def __init__(self, space: Space, sites: list[np.ndarray]) -> None:
        self.units = np.concatenate([np.empty(0, int), *sites])
        sizes = [len(site) for site in sites]
        radices = np.array([radix(space, site) for site in sites], int)
        self.count, self._off = math.prod(radices.tolist()), space.off[self.units]
        self._radix = np.repeat(radices, sizes)
        self._stride = np.repeat(radices.cumprod() // radices, sizes)
        self._digit = np.array([digit for size in sizes for digit in range(size)], int)

    def states(self, numbers: np.ndarray) -> np.ndarray:
        on = numbers[:, None] // self._stride % self._radix == self._digit
        return np.where(on, np.float64(1), self._off)

    def table(self) -> np.ndarray:
        return self.states(np.arange(self.count))


def every_state(space: Space) -> Listed:
    """Of discrete units: `.count` states, of which `.states(numbers)` gives the `.units`."""
    return Listed(space, sites_of(space, np.ones(space.size, bool)))


def sites_of(space: Space, listed: np.ndarray) -> list[np.ndarray]:
    """The units of each site among those in the mask `listed`."""
    grouped = np.flatnonzero(listed & space.grouped)
    groups = [grouped[space.group[grouped] == g] for g in np.unique(space.group[grouped])]
    return [*np.flatnonzero(listed & ~space.grouped)[:, None], *groups]


def radix(space: Space, site: np.ndarray) -> int:
    """How many states it has."""
    return len(site) if space.grouped[site[0]] else 2
