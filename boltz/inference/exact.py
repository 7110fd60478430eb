"""Sums of exp G over the free units, by enumeration, in float64 on the host.

    Σ exp G = Σₓ exp G(x, s = 0) Πⱼ Σ_sⱼ exp fⱼ(x) sⱼ,    fⱼ the field on the unit sⱼ.

Free units s that are not coupled to each other are summed in closed form, so only the rest, x, are
enumerated: none of an RBM's hidden units given a row, and only its smaller side for log Z. Real
units are integrated in closed form, but a network's have no exact sum. A network's goodness comes
from the device, in float32.

`values` is [rows, units], and zero where the mask `free` ([units]) is true. The free members of a
group must include the one that is on.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from boltz.core import checks, independent
from boltz.core.coding import Coding, Rows
from boltz.core.estimate import Estimate
from boltz.core.independent import log_sum_exp
from boltz.core.listing import Listed, radix, sites_of
from boltz.core.space import Space
from boltz.core.structures import (
    Network,
    Pairwise,
    Structure,
    compiled_goodness,
    compiled_hidden_fields,
    in_float64,
    log2_states,
)
from boltz.inference import effort as efforts

_CHUNK = 2**15  # terms at a time, to stay in cache
_TABLE = 2**10
_NETWORK_CHUNK = 2**19  # entries of the states in one call of a network
CHEAP_SECONDS = 10  # of enumeration
LEAST_SWEEPS = 256  # of all a row's chains together, where its sum is estimated

_SMALL_SIDE = 20  # a layered machine with a side this small is enumerated, however wide the other
_MOST_WIDENED = 2**22  # parameters that are copied to float64 for a rough sum


def states(space: Space, values: np.ndarray, free: np.ndarray, step: int) -> Iterator[np.ndarray]:
    """One row of `values` with each state of its `free` discrete units, `step` at a time."""
    listed = Listed(space, sites_of(space, free))
    for rows, x in cases(1, listed, step):
        chunk = values[rows]
        chunk[:, listed.units] = x
        yield chunk


def cases(num_rows: int, outer: Listed, step: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each row with each state, `step` at a time: the rows' numbers, and the states."""
    total = num_rows * outer.count
    for start in range(0, total, step):
        rows, numbers = np.divmod(np.arange(start, min(start + step, total)), outer.count)
        yield rows, outer.states(numbers)


def log2_enumerated(structure: Structure, free: np.ndarray) -> float:
    space, listed = structure.space, free & ~structure.summable(free)
    return math.inf if space.real[listed].any() else log2_states(space, listed)


def cost(structure: Structure, free: np.ndarray) -> float:
    """Terms in one row's sum. A term takes about as long as a Gibbs update, or less."""
    summed, listed = structure.summable(free), log2_enumerated(structure, free)
    width = max(1, int(summed.sum()))
    if not structure.pairwise:  # one gradient gives all the fields
        width = min(width, 3)
    if structure.lateral and (free & structure.space.real).any():
        width += width**2 // 200  # coupled real units take a product with their covariance
    return math.inf if listed > 200 else round(2**listed) * width


def is_cheap(structure: Structure, effort: int | None) -> bool:
    """Whether log Z is."""
    if structure.normalised:
        return True
    free = np.ones(structure.space.size, bool)
    if effort is not None and cost(structure, free) > effort:
        return False
    if len(structure.layers) > 1 and log2_enumerated(structure, free) <= _SMALL_SIDE:
        return True
    return cost(structure, free) <= efforts.terms_in(CHEAP_SECONDS, structure)


def log_partition(structure: Structure, coding: Coding) -> Estimate:
    if structure.normalised:
        return Estimate.exactly(0, "a directed model is normalised")
    n = structure.space.size
    value = log_sum(in_float64(structure), np.zeros((1, n)), np.ones(n, bool))[0]
    return Estimate.exactly(value + coding.log_volume(), "log Z by enumeration")


def log_sum(structure: Structure, values: np.ndarray, free: np.ndarray) -> np.ndarray:
    """log Σ exp G(x) over the `free` units, with the others held at `values`: [rows]."""
    totals = np.full(len(values), -np.inf)
    for piece in pieces(structure, values, free):
        np.logaddexp.at(totals, piece.rows, log_sum_exp(piece.terms))
    return totals


def means(structure: Structure, values: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The mean of each unit under p(free units | `values`): [rows, units]."""
    totals, result = log_sum(structure, values, free), values.copy()
    for piece in pieces(structure, values, free):
        chances = np.exp(piece.terms - totals[piece.rows, None])
        parts = np.zeros((len(chances), len(free)))
        parts[:, piece.outer.units] = chances.sum(1, keepdims=True) * piece.states
        if piece.inner is not None and piece.summed is not None:
            parts[:, piece.inner.units] = chances @ piece.inner.table()
            summed_means = piece.summed.means(piece.fields)
            parts[:, piece.summed.units] = np.einsum("ct,ctu->cu", chances, summed_means)
        np.add.at(result, piece.rows, parts)
    return result


class _Summed:
    """The units that are summed in closed form, given the fields on them."""

    def __init__(self, structure: Any, mask: np.ndarray) -> None:
        self.units, self._space = np.flatnonzero(mask), structure.space[mask]
        self._covariance: np.ndarray | None = None
        if structure.lateral and self._space.has_reals:
            weights = np.asarray(structure.weights)[np.ix_(self.units, self.units)]
            precision = np.eye(len(self.units)) - weights
            self._covariance = np.linalg.inv(precision)
            self._log_volume = -np.linalg.slogdet(precision / (2 * np.pi))[1] / 2

    def log_sum(self, fields: np.ndarray) -> np.ndarray:
        if self._covariance is None:
            return independent.log_normaliser(self._space, fields)
        return (fields * self.means(fields)).sum(-1) / 2 + self._log_volume

    def means(self, fields: np.ndarray) -> np.ndarray:
        if self._covariance is None:
            return independent.mean(self._space, fields)
        return fields @ self._covariance

    def whitened(self, fields: np.ndarray) -> tuple[np.ndarray, float]:
        """The fields along axes on which the units are independent, and the log of the Jacobian."""
        if self._covariance is None:
            return fields, 0.0
        root = np.linalg.cholesky(self._covariance)
        return fields @ root, float(np.log(np.diag(root)).sum())


class _Piece(NamedTuple):
    """Some cases. Each is a row with one state of the outer sites, and meets all of the inner."""

    rows: np.ndarray  # [cases]
    terms: np.ndarray  # [cases, inner states]: G, with the summed units summed out
    outer: Listed
    states: np.ndarray  # [cases, outer units]
    inner: Listed | None = None
    summed: _Summed | None = None
    fields: np.ndarray = np.empty(0)  # [cases, inner states, summed units]


def pieces(structure: Structure, values: np.ndarray, free: np.ndarray) -> Iterator[_Piece]:
    if structure.pairwise:
        return _pairwise_pieces(structure, values, free)
    return _network_pieces(structure, values, free)


def _pairwise_pieces(structure: Pairwise, values: np.ndarray, free: np.ndarray) -> Iterator[_Piece]:
    """The states of the inner sites form a table, which each case meets in one matrix product."""
    space, summable = structure.space, structure.summable(free)
    summed, sites = _Summed(structure, summable), sites_of(space, free & ~summable)
    width = max(1, len(summed.units))
    counts = np.cumprod([float(radix(space, site)) for site in sites])
    num_inner = int((counts <= min(_TABLE, _CHUNK / width)).sum())
    inner, outer = Listed(space, sites[:num_inner]), Listed(space, sites[num_inner:])
    listed = np.concatenate([inner.units, outer.units])
    picks = np.zeros((len(listed), space.size), values.dtype)
    picks[np.arange(len(listed)), listed] = 1
    from_inner, from_outer = np.split(structure.couple(picks), [len(inner.units)])

    table = inner.table()
    table_goodness = (table @ from_inner[:, inner.units] * table).sum(-1) / 2
    table_fields = table @ from_inner[:, summed.units]

    # G is linear in each discrete unit, so the held units act on the free ones as a bias.
    held = structure.goodness(values)
    biases = structure.couple(values) + structure.bias if free.any() else values  # else unread
    for rows, x in cases(len(values), outer, max(1, _CHUNK // (len(table) * width))):
        field = biases[rows] + x @ from_outer
        own = held[rows] + (x * (biases[rows] + field)[:, outer.units]).sum(-1) / 2
        terms = field[:, inner.units] @ table.T + table_goodness + own[:, None]
        fields = field[:, None, summed.units] + table_fields
        if len(summed.units):
            terms += summed.log_sum(fields)
        yield _Piece(rows, terms, outer, x, inner, summed, fields)


def _network_pieces(structure: Network, values: np.ndarray, free: np.ndarray) -> Iterator[_Piece]:
    space, summable = structure.space, structure.summable(free)
    outer, summed = Listed(space, sites_of(space, free & ~summable)), _Summed(structure, summable)
    most = max(1, min(_CHUNK, _NETWORK_CHUNK // len(free)))
    # Few sizes of call, since each is compiled.
    step = min(most, 8 ** math.ceil(math.log(max(64, len(values) * outer.count), 8)))
    for rows, x in cases(len(values), outer, step):
        states = values[rows].astype(np.float32)
        states[:, outer.units] = x
        padded = np.pad(states, ((0, step - len(rows)), (0, 0)), "edge")
        terms = np.asarray(compiled_goodness(structure, padded), np.float64)[: len(rows)]
        checks.finite_goodness(terms)
        if not summable.any():
            yield _Piece(rows, terms[:, None], outer, x)
            continue
        fields = np.asarray(compiled_hidden_fields(structure, padded[:, : space.num_visible]), "f8")
        fields = fields[: len(rows), None, summable[space.num_visible :]]
        checks.finite_goodness(fields)
        terms = terms[:, None] + summed.log_sum(fields)
        yield _Piece(rows, terms, outer, x, Listed(space, []), summed, fields)


def solve_cheap(
    solve: Callable[[Structure, np.ndarray, np.ndarray], np.ndarray],
    structure: Structure,
    rows: Rows,
    effort: int,
    store: Callable[[np.ndarray, np.ndarray], Any],
    rough: bool = False,
) -> np.ndarray:
    """Calls `store(indices, solve(...))` for the rows that are cheap to enumerate.

    Returns the indices of the others, so that a few gaps do not force sampling on every row. If the
    sums may be `rough`, a large machine stays in float32.
    """
    narrow = rough and structure.pairwise and sum(x.size for x in structure.arrays) > _MOST_WIDENED
    host = jax.tree.map(np.asarray, structure) if narrow else in_float64(structure)
    space, left = structure.space, np.zeros(len(rows), bool)
    allowance = min(effort, efforts.terms_in(CHEAP_SECONDS, structure)) // len(rows)
    # However many the rows are, a sum is cheap if the shortest run of chains would cost as much.
    pace = min(1, efforts.terms_in(1, structure) / max(1, efforts.updates_in(1, structure)))
    allowance = max(allowance, int(pace * LEAST_SWEEPS * space.size))
    size = efforts.chains_at_a_time(structure)
    for part in efforts.parts(len(rows), space.size):
        some = rows.within(part)
        for indices, unknown in _patterns(some):
            free = np.pad(unknown, (0, space.num_hidden), constant_values=True)
            if log2_enumerated(host, free) > 0 and cost(host, free) > allowance:
                left[part][indices] = True
                continue
            for chunk in np.split(indices, range(size, len(indices), size)):
                values = with_zeros(some[chunk], space.num_hidden)
                store(
                    part.start + chunk,
                    solve(host, values.astype(np.float32) if narrow else values, free),
                )
    return np.flatnonzero(left)


def with_zeros(rows: np.ndarray, num_hidden: int) -> np.ndarray:
    """States with zero in place of each unknown entry and hidden unit."""
    return np.pad(np.nan_to_num(rows), ((0, 0), (0, num_hidden)))


def _patterns(rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields (indices of rows, mask of their unknown units) for each such mask."""
    numbers: dict[bytes, int] = {}  # of the masks, in the order that they first appear
    labels = np.empty(len(rows), np.int32)
    for span in rows.spans():
        masks = np.isnan(rows[span])
        distinct = np.packbits(masks if masks.any() else masks[:1], 1)
        labels[span] = [numbers.setdefault(mask.tobytes(), len(numbers)) for mask in distinct]
    order, ends = np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()
    for packed, start, end in zip(numbers, np.append(0, ends), ends, strict=False):
        mask = np.unpackbits(np.frombuffer(packed, np.uint8), count=masks.shape[1])
        yield order[start:end], mask.astype(bool)
