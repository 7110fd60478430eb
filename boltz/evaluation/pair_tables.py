"""p(xᵢ, xⱼ | the rest of a row) for every pair of visible sites at once, in float64 on the host.

A choice is one value of one site, and all the tables of a row form one [choices, choices] array.
If the choices a and b change the row v by Δa and Δb, then in a pairwise model

    p(a, b | rest) ∝ exp G(v + Δa + Δb, h = 0) · Σₕ p(h | v) exp(Δaᵀ W h) exp(Δbᵀ W h),

where G leaves out the hidden units. The sum is a matrix product, and it has a factor for each set
of hidden units that is coupled to no other.
"""

import functools

import numpy as np
from scipy import special
from scipy.sparse import csgraph

from boltz.core import checks, independent
from boltz.core.space import Space
from boltz.core.structures import Network, Pairwise, Structure, compiled_goodness, in_float64
from boltz.inference import listing

MOST_LISTED = 8  # coupled hidden units whose states are enumerated
NUM_DRAWS = 256  # of the states of more, for each row
_NUM_CHAINS = 16
_PACKED = 6  # uncoupled hidden units in one factor
_NETWORK_CHUNK = 2**12  # states in one call
_MARGIN = 4  # of a grid beyond the values that were drawn
_TIED = "A column all but fixes a hidden unit, so the strengths that pass through it may be too low"


class Choices:
    """Every value of every visible site, site by site.

    Given all else a real unit has the variance 1, so a sum over the whole numbers is its integral
    to eight digits. `rows` ([rows, visible units]) say how far they must reach.

    Attributes:
        units: Those of each site.
        site: That of each choice: [choices].
        starts: The first choice of each site.
        values: What each choice puts in its site's units, with zero elsewhere: [choices, units].
        members: A mask of each site's units: [sites, units].
    """

    def __init__(self, space: Space, rows: np.ndarray) -> None:
        self.units = sorted(listing.sites_of(space, np.ones(space.size, bool)), key=min)
        self._own = [self._values_of(space, units, rows) for units in self.units]
        sizes = np.array([len(own) for own in self._own])
        self.site, self.starts = np.repeat(np.arange(len(sizes)), sizes), sizes.cumsum() - sizes
        self._size = space.size

    def __len__(self) -> int:
        return len(self.site)

    @staticmethod
    def _values_of(space: Space, units: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if space.grouped[units[0]]:
            return np.eye(len(units))
        if space.real[units[0]]:
            seen = rows[:, units[0]]
            return np.arange(np.floor(seen.min()) - _MARGIN, seen.max() + _MARGIN + 1)[:, None]
        return np.array([space.off[units], [1]], float)

    @functools.cached_property
    def values(self) -> np.ndarray:
        values = np.zeros((len(self), self._size))
        for start, units, own in zip(self.starts, self.units, self._own, strict=True):
            values[start : start + len(own), units] = own
        return values

    @functools.cached_property
    def members(self) -> np.ndarray:
        return np.array([np.isin(np.arange(self._size), units) for units in self.units])

    def normalised(self, logs: np.ndarray) -> np.ndarray:
        """exp(`logs`), with the table of each pair of sites summing to one."""
        tables = np.exp(logs - self._over_tables(np.maximum, logs))
        return tables / self._over_tables(np.add, tables)

    def _over_tables(self, function: np.ufunc, array: np.ndarray) -> np.ndarray:
        each = function.reduceat(function.reduceat(array, self.starts, 1), self.starts, 2)
        return each[:, :, self.site][:, self.site]


class PairwiseTables:
    """Called with whole states, [rows, units], it gives [rows, choices, choices]. A site's table
    with itself means nothing.

    A set of more than `MOST_LISTED` coupled hidden units is drawn from p(h | v), by chains that
    start at the state's own. That misses states which only another value of a site makes likely,
    and so understates the dependence that passes through them.

    Attributes:
        drawn: Whether there is such a set.
        doubts: Why its draws may be too few.
    """

    def __init__(self, structure: Pairwise, choices: Choices, rng: np.random.Generator) -> None:
        host, self._choices, self._rng = in_float64(structure), choices, rng
        assert not isinstance(host, Network)
        self._space, self._bias = host.space, host.bias
        self._weights, n = host.couple(np.eye(host.space.size)), host.space.num_visible
        self._factors = factors_of(host)
        self._fields = choices.values @ self._weights[:n]  # of each choice, on every unit
        self._direct = self._fields[:, :n] @ choices.values.T
        self._squares = choices.values**2 @ host.space.real[:n] / 2
        drawn = [units for units in self._factors if len(units) > MOST_LISTED]
        self.drawn = bool(drawn)
        self.doubts = [_TIED] * any(self._sway(units) > np.log(NUM_DRAWS) for units in drawn)

    def _sway(self, units: np.ndarray) -> float:
        """The most that one site moves the log odds of one of the hidden `units`. A real one is
        taken to move by two standard deviations."""
        choices, space = self._choices, self._space
        odds = independent.logit(self._fields[:, units], space.off[units])
        return max(
            np.ptp(own[:3] if space.real[site[0]] else own, axis=0).max()
            for site, own in zip(choices.units, np.split(odds, choices.starts[1:]), strict=True)
        )

    def __call__(self, states: np.ndarray) -> np.ndarray:
        choices, n = self._choices, self._space.num_visible
        held = states[:, None, :n] * choices.members  # [rows, sites, visible units]
        fields = states[:, :n] @ self._weights[:n] + self._bias
        # The field on a choice, less the part that comes from the other site of the pair.
        alone = fields[:, :n] @ choices.values.T - self._squares
        half = (alone[:, None] - held @ self._fields[:, :n].T)[:, choices.site]
        logs = self._direct + half + half.swapaxes(1, 2)
        for units in self._factors:
            changes = self._fields[:, units] - (held @ self._weights[:n, units])[:, choices.site]
            hidden, log_chances = self._hidden(units, states[:, units], fields[:, units])
            terms = changes @ hidden.swapaxes(-1, -2) + log_chances[..., None, :] / 2
            largest = terms.max(-1, keepdims=True)
            terms = np.exp(terms - largest)
            sums = np.maximum(terms @ terms.swapaxes(1, 2), np.finfo(float).tiny)
            logs += np.log(sums) + largest + largest.swapaxes(1, 2)
        return choices.normalised(logs)

    def _hidden(
        self, units: np.ndarray, first: np.ndarray, fields: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """States of some hidden `units` given each row, and the log of each one's weight."""
        space, weights = self._space[units], self._weights[np.ix_(units, units)]
        if len(units) <= MOST_LISTED:
            states = listing.every_state(space).table()
            return states, fields @ states.T + (states @ weights * states).sum(1) / 2
        chains, draws = np.repeat(first[:, None], _NUM_CHAINS, 1), []
        for _ in range(NUM_DRAWS // _NUM_CHAINS):
            for unit, off in enumerate(space.off):
                odds = independent.logit(fields[:, None, unit] + chains @ weights[unit], off)
                chains[..., unit] = np.where(
                    self._rng.random(odds.shape) < special.expit(odds), 1, off
                )
            draws.append(chains.copy())
        return np.concatenate(draws, 1), np.zeros(NUM_DRAWS)


def factors_of(structure: Structure) -> list[np.ndarray]:
    """Sets of hidden units with no coupling between them. Small ones are joined, to make fewer."""
    host, n = in_float64(structure), structure.space.num_visible
    if isinstance(host, Network) or not host.space.num_hidden:
        return []
    count, labels = csgraph.connected_components(
        host.couple(np.eye(host.space.size)[n:])[:, n:] != 0
    )
    factors: list[np.ndarray] = []
    for units in (n + np.flatnonzero(labels == label) for label in range(count)):
        if factors and len(factors[-1]) + len(units) <= _PACKED:
            units = np.union1d(factors.pop(), units)
        factors.append(units)
    return factors


class NetworkTables:
    """`PairwiseTables` for any goodness of visible units, which it evaluates for every entry."""

    drawn, doubts = False, ()

    def __init__(self, structure: Network, choices: Choices) -> None:
        self._structure, self._choices = structure, choices
        self._pairs = np.nonzero(choices.site[:, None] < choices.site)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        choices, (a, b) = self._choices, self._pairs
        changes = choices.values - states[:, None] * choices.members[choices.site]
        logs, total = np.zeros((len(states), len(choices), len(choices))), len(states) * len(a)
        for start in range(0, total, _NETWORK_CHUNK):
            cases = np.minimum(np.arange(start, start + _NETWORK_CHUNK), total - 1)  # one shape
            row, pair = np.divmod(cases, len(a))
            changed = states[row] + changes[row, a[pair]] + changes[row, b[pair]]
            logs[row, a[pair], b[pair]] = compiled_goodness(self._structure, changed)
        checks.finite_goodness(logs)
        return choices.normalised(logs + logs.swapaxes(1, 2))
