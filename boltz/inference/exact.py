"""Sums of exp G over the free units, by enumeration, in float64 on the host.

    Σ exp G = Σₓ exp G(x, s = 0) Πⱼ Σ_sⱼ exp fⱼ(x) sⱼ,    fⱼ the field on the unit sⱼ.

Free units s that are not coupled to each other are summed in closed form, so only the rest, x, are
enumerated: none of an RBM's hidden units given a row, and only its smaller side for log Z. Real
units are always integrated in closed form. A network's goodness comes from the device, in float32.

`values` is [rows, units], and zero where the mask `free` ([units]) is true. The free members of a
group must include the one that is on.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from boltz.core import checks, independent
from boltz.core.independent import log_sum_exp
from boltz.core.structures import (
    Dense,
    Network,
    Pairwise,
    Structure,
    compiled_goodness,
    log2_states,
)
from boltz.inference.listing import Listed, cases, radix, sites_of

_CHUNK = 2**15  # terms at a time, to stay in cache
_TABLE = 2**10
_NETWORK_CHUNK = 2**19  # entries of the states in one call of a network


def log2_enumerated(structure: Structure, free: np.ndarray) -> float:
    return log2_states(structure.space, free & ~structure.summable(free))


def cost(structure: Structure, free: np.ndarray) -> float:
    """Terms in one row's sum. A term takes about as long as a Gibbs update, or less."""
    summed = structure.summable(free)
    listed = log2_states(structure.space, free & ~summed)
    width = max(1, int(summed.sum()))
    if isinstance(structure, Dense) and (free & structure.space.real).any():
        width += width**2 // 200  # coupled real units take a product with their covariance
    return math.inf if listed > 200 else round(2**listed) * width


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

    def __init__(self, structure: Pairwise, mask: np.ndarray) -> None:
        self.units, self._space = np.flatnonzero(mask), structure.space[mask]
        self._covariance: np.ndarray | None = None
        if isinstance(structure, Dense) and self._space.has_reals:
            precision = np.eye(len(self.units)) - structure.weights[np.ix_(self.units, self.units)]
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
    if isinstance(structure, Network):
        return _network_pieces(structure, values, free)
    return _pairwise_pieces(structure, values, free)


def _pairwise_pieces(structure: Pairwise, values: np.ndarray, free: np.ndarray) -> Iterator[_Piece]:
    """The states of the inner sites form a table, which each case meets in one matrix product."""
    space, summable = structure.space, structure.summable(free)
    summed, sites = _Summed(structure, summable), sites_of(space, free & ~summable)
    width = max(1, len(summed.units))
    counts = np.cumprod([float(radix(space, site)) for site in sites])
    num_inner = int((counts <= min(_TABLE, _CHUNK / width)).sum())
    inner, outer = Listed(space, sites[:num_inner]), Listed(space, sites[num_inner:])
    listed = np.concatenate([inner.units, outer.units])
    picks = np.zeros((len(listed), space.size))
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
    outer = Listed(structure.space, sites_of(structure.space, free))
    most = max(1, min(_CHUNK, _NETWORK_CHUNK // len(free)))
    # Few sizes of call, since each is compiled.
    step = min(most, 8 ** math.ceil(math.log(max(64, len(values) * outer.count), 8)))
    for rows, x in cases(len(values), outer, step):
        states = values[rows].astype(np.float32)
        states[:, outer.units] = x
        padded = np.pad(states, ((0, step - len(rows)), (0, 0)), "edge")
        terms = np.asarray(compiled_goodness(structure, padded), np.float64)[: len(rows)]
        checks.finite_goodness(terms)
        yield _Piece(rows, terms[:, None], outer, x)
