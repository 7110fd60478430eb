"""One strength for each pair of columns: their partial correlation, given all the other columns.

    Cᵢⱼ = E[Cov(sᵢ, sⱼ | rest)],    strength = Cᵢⱼ / √(Cᵢᵢ Cⱼⱼ),

where the rest is every column but i and j, in all three, and the hidden units are summed out. The
score s is a measurement's value, and the rank of an ordered or two-valued column's. That of an
unordered column is one-hot. Each C is then a matrix, and counts by its Frobenius norm, which gives
the root of the RV coefficient (Robert and Escoufier 1976). A level weighs as much as it is common.
"""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from scipy import linalg, special

from boltz.core import checks
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import checked_structure, is_directed
from boltz.core.structures import Network, Structure, in_float64, log2_states
from boltz.core.units import Categorical
from boltz.evaluation import ensemble, pair_tables
from boltz.evaluation.pair_tables import Choices, NetworkTables, PairwiseTables, factors_of
from boltz.inference import effort as efforts
from boltz.inference import exact, listing
from boltz.inference.meter import Meter

_MOST_ROWS = 2**12  # that are enumerated, or drawn by default
_WORK = 2**26  # for all the rows, unless their number is given: a few seconds
_MOST_WORK = 2**22  # for one row, since there are 512 at the least
_CHUNK = 2**18  # entries of the tables at a time
_NUM_BATCHES = 16
_CONSTANT = 1e-12  # a variance that is only rounding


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
    """The partial correlation of each pair of columns, whatever their types.

    It is zero for two that are independent given the rest. It is exact for a model with few states,
    and otherwise the mean over the rest is taken over samples.

    Args:
        model: An undirected model without inputs.
        key: A JAX random key.
        num_samples: How many rows to average over, in multiples of 512, even if all could be
            listed. By default 4,096, or down to 512 for a wide model.
    """
    structure = _checked(model)
    space, (key, hidden_key) = structure.space, jax.random.split(key)
    default = _affordable(structure, len(Choices(space.visible, np.zeros((1, space.size)))))
    listed = num_samples is None and _is_small(structure)
    doubts: list[str] = []
    if listed:
        states, weights = _every_row(structure)
        batches = np.zeros(len(states), int)
    else:
        states, batches, doubts = _drawn_rows(model, key, num_samples, default)
        weights = np.ones(len(states))
    choices = Choices(space.visible, states)
    _affordable(structure, len(choices))  # now that the measurements' ranges are known
    tables: Any
    if isinstance(structure, Network):
        tables = NetworkTables(structure, choices)
    else:
        rng = np.random.default_rng(int(jax.random.bits(hidden_key)))
        tables = PairwiseTables(structure, choices, rng)

    columns = model.columns
    nodes = tuple(tuple(np.unique(columns.owner[units]).tolist()) for units in choices.units)
    ordered = np.array([_is_ordered(columns, node) for node in nodes])
    moments, step = _Moments(choices, ordered), max(1, _CHUNK // len(choices) ** 2)
    step = min(step, 64)  # the hidden states of a row take room too
    sums: list[Any] = []
    for batch in np.unique(batches):
        rows = np.flatnonzero(batches == batch)
        parts = np.split(rows, range(step, len(rows), step))
        sums.append(sum(moments.of(tables(states[x]), weights[x] / weights.sum()) for x in parts))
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
    detail = f"a mean over {len(states):,} samples"
    doubts = [*doubts, *tables.doubts]
    if tables.drawn:
        detail += f", with {pair_tables.NUM_DRAWS} draws of the hidden units for each"
    estimate = Estimate.of(bounds, "sample", not doubts, ". ".join([detail, *doubts]))
    return Strengths(nodes, ordered, estimate)


class _Moments:
    """The sums over rows from which the strengths follow, as one vector so that they add."""

    def __init__(self, choices: Choices, ordered: np.ndarray) -> None:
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


def _checked(model: Any) -> Structure:
    if is_directed(model):
        raise InputError(
            f"{type(model).__name__} has no couplings, since it is a directed model. For the "
            "strengths between columns, train an undirected one, such as the default."
        )
    structure = checked_structure(model)
    if model.columns.inputs:
        raise InputError(
            "This model has inputs, so it does not say how all the columns vary together, which "
            "a strength is an average over. Train one without inputs."
        )
    if isinstance(structure, Network) and structure.space.num_hidden:
        raise InputError(
            f"{type(model).__name__} has hidden units and a goodness of its own, so they cannot be "
            "summed out for the strengths between columns. Use the family's goodness."
        )
    return structure


def _affordable(structure: Structure, num_choices: int) -> int:
    """How many rows to draw by default. Work is counted in entries of a row's tables."""
    work = float(num_choices**2)
    if isinstance(structure, Network):
        work *= 1 + structure.flops / 1000
    elif work <= _MOST_WORK:
        size = structure.space.size
        checks.memory(f"{size:,} × {size:,} weights", 32 * size**2, "Use fewer units.", on="host")
        for units in factors_of(structure):
            work += num_choices**2 / 2 + pair_tables.NUM_DRAWS * (
                num_choices + len(units) ** 2 / 32
            )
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


def _is_small(structure: Structure) -> bool:
    """Whether the visible states can be listed, and the hidden units summed out of each."""
    space = structure.space
    hidden = np.arange(space.size) >= space.num_visible
    if space.has_reals or log2_states(space, ~hidden) > math.log2(_MOST_ROWS):
        return False
    return all(len(units) <= pair_tables.MOST_LISTED for units in factors_of(structure)) and (
        exact.log2_enumerated(structure, hidden) <= pair_tables.MOST_LISTED
    )


def _every_row(structure: Structure) -> tuple[np.ndarray, np.ndarray]:
    """As whole states whose hidden units are zero, and the probability of each."""
    space = structure.space
    hidden = np.arange(space.size) >= space.num_visible
    states = np.vstack([*listing.states(space, np.zeros((1, space.size)), ~hidden, _MOST_ROWS)])
    return states, special.softmax(exact.log_sum(in_float64(structure), states, hidden))


def _drawn_rows(
    model: Any, key: jax.Array, count: int | None, default: int
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Whole states, the batch of each, and any doubts about their equilibrium."""
    count, seconds = ensemble.drawing(count, default, None)
    with Meter(efforts.resolve(None, model.structure()), "Sampling") as meter:
        chains = ensemble.Ensemble(model, key, None, 1, meter, patient=False)
        states, lines = map(np.concatenate, zip(*chains.draws(count, seconds), strict=True))
    batches = np.unique(lines, return_inverse=True)[1] % _NUM_BATCHES
    return states.astype(np.float64), batches, chains.doubts
