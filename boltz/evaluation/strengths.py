"""One strength for each pair of columns: their partial correlation, given all the other columns.

For one row at a time, the chances of every two values of every two columns are computed. The
covariances that follow from them are averaged over the rows.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np
from scipy import linalg, special
from scipy.sparse import csgraph

from boltz.core import checks, independent, listing
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.space import Space
from boltz.core.structures import in_float64, log2_states
from boltz.core.units import Categorical
from boltz.evaluation.averages import Chains, Ensemble, undirected_structure
from boltz.inference import exact
from boltz.inference.effort import Meter

_MOST_ROWS = 2**12  # that are enumerated, or drawn by default
_WORK = 2**26  # for all the rows, unless their number is given: a few seconds
_MOST_WORK = 2**22  # for one row, since there are 512 at the least
_CHUNK = 2**18  # entries of the tables at a time
_NUM_BATCHES = 16
_CONSTANT = 1e-12  # a variance that is only rounding
_MOST_LISTED = 8  # coupled hidden units whose states are enumerated
_NUM_DRAWS = 256  # of the states of more, for each row
_NUM_CHAINS = 16
_PACKED = 6  # uncoupled hidden units in one factor
_NETWORK_CHUNK = 2**12  # states in one call
_MARGIN = 4  # of a grid beyond the values that were drawn
_TIED = "A column all but fixes a hidden unit, so the strengths that pass through it may be too low"


@dataclasses.dataclass(frozen=True, eq=False)
class Strengths:
    """A network whose nodes are the visible columns, with each one-hot group as one.

    Attributes:
        nodes: The columns of each, counted from 0.
        ordered: Whether each is ordered or two-valued: [nodes]. A strength has a sign if both of
            its nodes are, and is otherwise 0 or more.
        estimate: The strengths, from −1 to 1, with zeros on the diagonal: [nodes, nodes].
    """

    nodes: tuple[tuple[int, ...], ...]
    ordered: np.ndarray
    estimate: Estimate


def strengths(model: Any, key: jax.Array, *, num_samples: int | None = None) -> Strengths:
    """The partial correlation of each pair of columns under the model, whatever their types.

        Cᵢⱼ = E[Cov(sᵢ, sⱼ | rest)],    strength = Cᵢⱼ / √(Cᵢᵢ Cⱼⱼ)

    The rest is every column but i and j, in all three, and the hidden units are summed out. So the
    strength is zero for two columns that are independent given the rest.

    The score s is a measurement's value, or the rank of an ordered or two-valued column's. Only a
    trend counts, so a U-shaped dependence can give zero. An unordered column's score is one-hot.
    Each C is then a matrix, and counts by its Frobenius norm, which gives the root of the RV
    coefficient (Robert and Escoufier 1976). That has no sign, and a level weighs as much as it is
    common. The noise of a fit raises it, so its bootstrap interval is no test for zero.

    It is exact up to 4,096 visible states, and otherwise a mean over samples. More than 8 hidden
    units that are coupled to each other are drawn. That understates what passes through one which a
    column all but fixes, and the estimate is then not `reliable`.

    Args:
        model: An undirected model without inputs, whose columns have at most 2,048 values in all,
            or fewer with hidden units or a network. A network may have no Gaussian column, and at
            most 8 hidden units that interact.
        key: A JAX random key.
        num_samples: How many rows to average over, in multiples of 512, even if all could be
            listed. By default 4,096, or down to 512 for a wide model.

    Returns:
        The nodes, and an `Estimate` whose value is the matrix of their strengths.
    """
    structure, (key, hidden_key) = _checked(model), jax.random.split(key)
    space, ensemble = structure.space, Ensemble(model, num_samples=num_samples)
    default = _affordable(structure, len(_Choices(space.visible, np.zeros((1, space.size)))))
    if listed := num_samples is None and _is_small(structure):
        parts = ensemble.every_state(ensemble.listed())
        states, log_weights = map(np.concatenate, zip(*parts, strict=True))
        weights, batches = special.softmax(log_weights), np.zeros(len(states), int)
    else:
        with Meter(ensemble.budget, "Sampling") as meter:
            chains = Chains(ensemble, key, meter)
            states, lineages = map(np.concatenate, zip(*chains.draws(default), strict=True))
        states, weights = states.astype(np.float64), np.full(len(states), 1 / len(states))
        batches = np.unique(lineages, return_inverse=True)[1] % _NUM_BATCHES
    choices = _Choices(space.visible, states)
    _affordable(structure, len(choices))  # now that the measurements' ranges are known
    tables: Any = functools.partial(_network_tables, structure, choices)
    if structure.pairwise:
        rng = np.random.default_rng(int(jax.random.bits(hidden_key)))
        tables = _PairwiseTables(structure, choices, rng)

    columns = model.columns
    nodes = tuple(tuple(np.unique(columns.owner[units]).tolist()) for units in choices.units)
    ordered = np.array([_is_ordered(columns, node) for node in nodes])
    moments, step = _Moments(choices, ordered), max(1, _CHUNK // len(choices) ** 2)
    step = min(step, 64)  # the hidden states of a row take room too
    sums: list[Any] = []
    for batch in np.unique(batches):
        rows = np.flatnonzero(batches == batch)
        chunks = np.split(rows, range(step, len(rows), step))
        sums.append(sum(moments.of(tables(states[x]), weights[x]) for x in chunks))
    total = np.sum(sums, 0)
    value = moments.strengths(total)
    if listed:
        detail = f"by enumeration of {len(states):,} rows"
        return Strengths(nodes, ordered, Estimate.exactly(value, detail))

    # The jackknife, over batches that share no chain.
    spread = np.std([moments.strengths(total - part) for part in sums], 0)
    reach = special.stdtrit(len(sums) - 1, 0.995) * math.sqrt(len(sums) - 1) * spread
    reach = reach if len(sums) > 1 else 2  # one batch says nothing of the error
    least = np.where(np.outer(ordered, ordered), -1, 0)
    bounds = value, np.maximum(value - reach, least), np.minimum(value + reach, 1)
    detail, doubts = f"a mean over {len(states):,} samples", chains.doubts
    if structure.pairwise and tables.drawn:
        detail += f", with {_NUM_DRAWS} draws of the hidden units for each"
        doubts = doubts + tables.doubts
    estimate = Estimate.of(bounds, "sample", not doubts, ". ".join([detail, *doubts]))
    return Strengths(nodes, ordered, estimate)


class _Moments:
    """The sums over rows from which the strengths follow, as one vector so that they add."""

    def __init__(self, choices: "_Choices", ordered: np.ndarray) -> None:
        self._choices, self._ordered = choices, ordered
        self._scores = [  # of each site: [its choices, its scores]
            np.arange(size)[:, None] - (size - 1) / 2 if ranked else np.eye(size)
            for size, ranked in zip(np.bincount(choices.site), ordered, strict=True)
        ]
        self._all = linalg.block_diag(*self._scores)
        self._widths = np.array([scores.shape[1] for scores in self._scores])
        self._site = np.repeat(np.arange(len(ordered)), self._widths)

    def of(self, tables: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Σ weight · Cov(sᵢ, sⱼ | rest), and then for each i, Σ weight · Var(sᵢ | rest) by j."""
        starts = self._choices.starts
        margins = np.add.reduceat(tables, starts, 1)  # [rows, j, a choice of i]
        means, variances = [], []
        for scores, chances in zip(self._scores, np.split(margins, starts[1:], 2), strict=True):
            means.append(mean := chances @ scores)
            squares = scores.T * np.tensordot(weights, chances, 1)[:, None] @ scores
            variances.append(squares - mean.transpose(1, 2, 0) * weights @ mean.swapaxes(0, 1))
        each = np.concatenate(means, 2)[:, self._site]  # [rows, a score of j, a score of i]
        products = self._all.T @ np.tensordot(weights, tables, 1) @ self._all
        covariance = products - np.einsum("r,rpq,rqp->pq", weights, each, each)
        return np.concatenate([x.ravel() for x in (covariance, *variances)])

    def strengths(self, sums: np.ndarray) -> np.ndarray:
        n, size, starts = len(self._widths), len(self._site), self._widths.cumsum() - self._widths
        covariance, *variances = np.split(sums, np.cumsum([size**2, *n * self._widths[:-1] ** 2]))
        covariance = covariance.reshape(size, size)
        norms = np.sqrt(np.add.reduceat(np.add.reduceat(covariance**2, starts, 0), starts, 1))
        signed = np.outer(self._ordered, self._ordered)
        shared = np.where(signed, covariance[np.ix_(starts, starts)], norms)
        own = np.array([np.linalg.norm(x.reshape(n, -1), axis=1) for x in variances])
        own = np.where(own > _CONSTANT, own, np.inf)
        # Rounded, so that a pair which nothing couples has exactly zero.
        upper = np.triu(shared / np.sqrt(own * own.T), 1).round(8).clip(-1, 1)
        return upper + upper.T + 0.0


def _checked(model: Any) -> Any:
    remedy = "For the strengths between columns, train an undirected one, such as the default."
    structure = undirected_structure(model, "couplings", remedy)
    if model.columns.inputs:
        raise InputError(
            "This model has inputs, so it does not say how all the columns vary together, which "
            "a strength is an average over. Train one without inputs."
        )
    if not structure.pairwise and structure.space.has_reals:
        raise InputError(
            "Strengths integrate over a Gaussian column on a grid that suits a normal one, but "
            "a network can give it any shape. Put such columns in bins."
        )
    if (
        not structure.pairwise
        and exact.log2_enumerated(structure, _hidden(structure)) > _MOST_LISTED
    ):
        raise InputError(
            f"The goodness is not affine in its {model.num_hidden} hidden units, so they cannot be "
            f"summed out for the strengths between columns. Use at most {_MOST_LISTED}."
        )
    return structure


def _hidden(structure: Any) -> np.ndarray:
    return np.arange(structure.space.size) >= structure.space.num_visible


def _affordable(structure: Any, num_choices: int) -> int:
    """How many rows to draw by default. Work is counted in entries of a row's tables."""
    work = float(num_choices**2)
    if not structure.pairwise:
        work *= (1 + structure.flops / 1000) * exact.cost(structure, _hidden(structure))
    elif work <= _MOST_WORK:
        size = structure.space.size
        checks.memory(f"{size:,} × {size:,} weights", 32 * size**2, "Use fewer units.", on="host")
        for units in _factors_of(structure):
            work += num_choices**2 / 2 + _NUM_DRAWS * (num_choices + len(units) ** 2 / 32)
    if work > _MOST_WORK:
        raise InputError(
            "Strengths try every two values together, and this model's columns have "
            f"{num_choices:,} values in all, which would take {work / _MOST_WORK:.2g} times the "
            "work that is allowed. (A measurement counts as about 20, or far more if other columns "
            "all but fix it.) Train on fewer columns, or a smaller model."
        )
    return min(_MOST_ROWS, int(_WORK / work))


def _is_ordered(columns: Columns, node: tuple[int, ...]) -> bool:
    if len(node) > 1:
        return len(node) == 2
    kind = columns.type_of(node[0])
    return not isinstance(kind, Categorical) or kind.num_states == 2


def _is_small(structure: Any) -> bool:
    """Whether the visible states can be listed, and the hidden units summed out of each."""
    space, hidden = structure.space, _hidden(structure)
    if space.has_reals or log2_states(space, ~hidden) > math.log2(_MOST_ROWS):
        return False
    largest = max(map(len, _factors_of(structure)), default=0)
    return max(largest, exact.log2_enumerated(structure, hidden)) <= _MOST_LISTED


class _Choices:
    """Every value of every visible site, site by site. All the tables p(xᵢ, xⱼ | the rest) of a
    row then form one array: [choices, choices].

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


class _PairwiseTables:
    """Called with whole states, [rows, units], it gives [rows, choices, choices]. A site's table
    with itself means nothing. If the choices a and b change the row v by Δa and Δb, then

        p(a, b | rest) ∝ exp G(v + Δa + Δb, h = 0) · Σₕ p(h | v) exp(Δaᵀ W h) exp(Δbᵀ W h).

    The sum is a matrix product, with a factor for each set of hidden units that is coupled to no
    other. It is taken in float64 on the host.

    A set of more than `_MOST_LISTED` coupled hidden units is drawn from p(h | v), by chains that
    start at the state's own. That misses states which only another value of a site makes likely,
    and so understates the dependence that passes through them.

    Attributes:
        drawn: Whether there is such a set.
        doubts: Why its draws may be too few.
    """

    def __init__(self, structure: Any, choices: _Choices, rng: np.random.Generator) -> None:
        host: Any = in_float64(structure)
        self._choices, self._rng = choices, rng
        self._space, self._bias = host.space, host.bias
        self._weights, n = host.couple(np.eye(host.space.size)), host.space.num_visible
        self._factors = _factors_of(host)
        self._fields = choices.values @ self._weights[:n]  # of each choice, on every unit
        self._direct = self._fields[:, :n] @ choices.values.T
        self._squares = choices.values**2 @ host.space.real[:n] / 2
        drawn = [units for units in self._factors if len(units) > _MOST_LISTED]
        self.drawn = bool(drawn)
        self.doubts = [_TIED] * any(self._sway(units) > np.log(_NUM_DRAWS) for units in drawn)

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
        if len(units) <= _MOST_LISTED:
            states = listing.every_state(space).table()
            return states, fields @ states.T + (states @ weights * states).sum(1) / 2
        chains, draws = np.repeat(first[:, None], _NUM_CHAINS, 1), []
        for _ in range(_NUM_DRAWS // _NUM_CHAINS):
            for unit, off in enumerate(space.off):
                odds = independent.logit(fields[:, None, unit] + chains @ weights[unit], off)
                on = self._rng.random(odds.shape) < special.expit(odds)
                chains[..., unit] = np.where(on, 1, off)
            draws.append(chains.copy())
        return np.concatenate(draws, 1), np.zeros(_NUM_DRAWS)


def _factors_of(structure: Any) -> list[np.ndarray]:
    """Sets of hidden units with no coupling between them. Small ones are joined, to make fewer."""
    if not (structure.pairwise and structure.space.num_hidden):
        return []
    host: Any = in_float64(structure)
    n = host.space.num_visible
    coupled = host.couple(np.eye(host.space.size)[n:])[:, n:] != 0
    count, labels = csgraph.connected_components(coupled)
    factors: list[np.ndarray] = []
    for units in (n + np.flatnonzero(labels == label) for label in range(count)):
        if factors and len(factors[-1]) + len(units) <= _PACKED:
            units = np.union1d(factors.pop(), units)
        factors.append(units)
    return factors


def _network_tables(structure: Any, choices: _Choices, states: np.ndarray) -> np.ndarray:
    """`_PairwiseTables` for any goodness, which it sums over the hidden units for every entry."""
    states, count = states[:, : structure.space.num_visible], structure.space.num_hidden
    a, b = np.nonzero(choices.site[:, None] < choices.site)
    changes = choices.values - states[:, None] * choices.members[choices.site]
    logs, total = np.zeros((len(states), len(choices), len(choices))), len(states) * len(a)
    for start in range(0, total, _NETWORK_CHUNK):
        cases = np.minimum(np.arange(start, start + _NETWORK_CHUNK), total - 1)  # one shape
        row, pair = np.divmod(cases, len(a))
        changed = states[row] + changes[row, a[pair]] + changes[row, b[pair]]
        logs[row, a[pair], b[pair]] = exact.log_sum(
            structure, exact.with_zeros(changed, count), _hidden(structure)
        )
    return choices.normalised(logs + logs.swapaxes(1, 2))
