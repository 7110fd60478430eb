"""Couplings in the 0/1 and the ±1 convention, strengths between columns, and tables of both."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from boltz.core import checks, quadratic
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.labels import labels_of
from boltz.core.protocols import check_model
from boltz.core.structures import in_float64
from boltz.core.units import OFF
from boltz.evaluation.strengths import Strengths, strengths
from boltz.interop import potts
from boltz.kernels.random import key_of
from boltz.models import written
from boltz.models.maxent import MaxEnt
from boltz.models.potts import zero_sum_bias, zero_sum_weights

__all__ = ["Couplings", "Strengths", "Table", "couplings", "strengths", "table"]

_ENTRIES = 2**22  # of a Potts model's couplings at a time; each time builds every replica
_LINES = 2**14
_MOST_BESIDE = 100  # units of a model whose strengths are quick enough to come with its terms


@dataclasses.dataclass(frozen=True, eq=False)
class Couplings:
    """A model's terms, in float64.

        G(x) = Σ bias xᵢ + Σ weights xᵢxⱼ + Σ triplet_weights xᵢxⱼxₖ + potential[K]

    Attributes:
        convention: "binary" if x is 0 or 1, and "spin" if it is −1 or 1. K counts the ones.
        bias: [units], with the visible units first.
        pairs: Each coupled pair once, with i < j: [pairs, 2].
        weights: [pairs].
        triplets: [triplets, 3].
        triplet_weights: [triplets].
        potential: [units + 1], or empty. Its part that is linear or quadratic in K is put in the
            biases and any pairs. So it is zero for K = 0 and 1, and beside pairs for K = 2.
    """

    convention: str
    bias: np.ndarray
    pairs: np.ndarray
    weights: np.ndarray
    triplets: np.ndarray
    triplet_weights: np.ndarray
    potential: np.ndarray

    @property
    def matrix(self) -> np.ndarray:
        """The weights as a symmetric W, for xᵀWx/2: [units, units]."""
        n = len(self.bias)
        checks.memory(f"{n:,} × {n:,} weights", 16 * n * n, "Use .pairs and .weights.", on="host")
        upper = np.zeros((n, n))
        upper[tuple(self.pairs.T)] = self.weights
        return upper + upper.T


def couplings(model: Any, *, convention: str) -> Couplings:
    """The terms that give every state the model's probability, with units of that `convention`.

    Where the model's own units are s + ax, a pairwise model's terms for x are

        biasᵢ = aᵢ (b + Ws)ᵢ,    weightᵢⱼ = aᵢ Wᵢⱼ aⱼ.

    So without triplets, a coupling of bits is four times that of spins.

    Args:
        model: A `MaxEnt`, or any pairwise model of binary or spin units.
        convention: "binary" or "spin".

    Returns:
        The terms of G, where p ∝ exp G and each pair counts once.
    """
    checks.one_of("convention", convention, tuple(OFF))
    check_model(model)
    if isinstance(model, MaxEnt):
        return _of_maxent(model, convention)
    if not (structure := model.structure()).pairwise:
        raise InputError(
            f"A model of type {type(model).__name__} has no couplings to export. Give a pairwise "
            "model, or a MaxEnt."
        )
    if not structure.space.two_valued.all():
        raise InputError(
            "The 0/1 and ±1 conventions are for binary and spin units in no group, and this model "
            "has others. Read its arrays from boltz.load(...).to_arrays()."
        )
    host: Any = in_float64(structure)
    # `scale` is a, and s = 1 − a, since a unit that is on is 1 in both conventions.
    scale = (1 - host.space.off.astype(np.float64)) / (1 - OFF[convention])
    pairs, weights = _pairs(host)
    return Couplings(
        convention,
        bias=scale * (host.bias + host.couple(1 - scale)),
        pairs=pairs,
        weights=weights * scale[pairs].prod(1),
        triplets=np.empty((0, 3), int),
        triplet_weights=np.empty(0),
        potential=np.empty(0),
    )


def _of_maxent(model: MaxEnt, convention: str) -> Couplings:
    arrays = model.to_arrays(convention=convention)
    i, j = np.triu_indices(model.num_visible if model.pairs else 0, 1)
    return Couplings(
        convention,
        bias=arrays["bias"],
        pairs=np.column_stack([i, j]),
        weights=arrays["weights"][i, j] if model.pairs else np.empty(0),
        triplets=np.sort(model.triplets),
        triplet_weights=arrays.get("triplet_weights", np.empty(0)),
        potential=arrays.get("potential", np.empty(0)),
    )


def _pairs(structure: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each coupled pair once, and its weight."""
    if structure.degree is not None:
        return np.sort(structure.wiring.ends), np.asarray(structure.weights)
    if structure.tied:
        i, j, found = quadratic.couplings(structure)
        return np.column_stack([i, j]), found
    pairs, weights, units = [], [], np.arange(structure.space.size)
    for (rows, columns), array in zip(
        structure.axes, jax.tree.leaves(structure.weights), strict=True
    ):
        i, j = np.nonzero(units[rows, None] < units[columns])
        pairs.append(np.column_stack([units[rows][i], units[columns][j]]))
        weights.append(array[i, j])
    return np.vstack(pairs), np.concatenate(weights)


class Table(NamedTuple):
    header: list[str]
    num_rows: int
    blocks: Iterator[np.ndarray]  # of objects, with None for an empty cell: [rows, columns]
    strengths: Estimate | None = None  # if it holds any


def table(
    model: Any, *, level: float = 0.9, by_column: bool = False, key: jax.Array | None = None
) -> Table:
    """What `boltz couplings` writes, with bounds from any replicas.

    There is a line for each term: in both conventions, with units from 0, or for a Potts model in
    the zero-sum gauge, with sites from 1. The pairs of a small fully connected model also get their
    strengths. If `by_column` is set, or the model has no such terms, there is a line for the
    strength of each pair of columns. Its `monte_carlo_error` is half the width of a 99% interval
    for the sampling alone, and `signed` is 1 if both columns are ordered or two-valued.
    """
    key = key_of(0) if key is None else key
    if by_column or not _has_terms(model):
        return _by_column(model, level, key)
    return _by_letter(model, level) if potts.is_potts(model) else _by_convention(model, level, key)


def _has_terms(model: Any) -> bool:
    check_model(model)
    if not (structure := model.structure()).pairwise:
        return isinstance(model, MaxEnt) and not written.is_written(model)
    return potts.is_potts(model) or bool(structure.space.two_valued.all())


def _by_column(model: Any, level: float, key: jax.Array) -> Table:
    found, numbers = _strengths(model, level, key)
    i, j = np.triu_indices(len(found.nodes), 1)
    if not len(i):
        raise InputError("The model has one column, or one group, so there is no pair to couple.")
    firsts, names = np.array([node[0] for node in found.nodes]), _node_names(model, found.nodes)
    cells = {"i": firsts[i], "j": firsts[j], "name_i": names[i], "name_j": names[j]}
    cells |= {name: matrix[i, j] for name, matrix in numbers.items()}
    cells["signed"] = (found.ordered[i] & found.ordered[j]).astype(int)
    return Table(list(cells), len(i), _lines(list(cells), cells), found.estimate)


def _strengths(model: Any, level: float, key: jax.Array) -> tuple[Strengths, dict[str, np.ndarray]]:
    """The model's own, and a [nodes, nodes] for each column of the table."""
    found = strengths(model, key)
    own = found.estimate

    def statistic(other: Any) -> np.ndarray:
        return own.value if other is model else strengths(other, key).estimate.value

    least = np.where(np.outer(found.ordered, found.ordered), -1, 0)
    bounded = _by_suffix(model, statistic, level).items()
    numbers = {f"strength{suffix}": x.clip(least, 1) for suffix, x in bounded}
    error = np.maximum(own.upper - own.value, own.value - own.lower)
    return found, numbers | {"monte_carlo_error": error}


def _node_names(model: Any, nodes: tuple[tuple[int, ...], ...]) -> np.ndarray:
    """A group is called by the stem that its columns share, as job for job_a and job_b, if that is
    no other node's name. Otherwise it is called by them all."""
    names = _names(model) or range(model.num_visible)
    each = [[str(names[column]) for column in node] for node in nodes]
    stems = [*map(_stem, each)]
    for node, stem in enumerate(stems):
        each[node] = [stem] if stem and stems.count(stem) == 1 else each[node]
    return np.array(["+".join(parts) for parts in each], object)


def _stem(names: list[str]) -> str:
    """The whole words that they all begin with."""
    places = zip(*(re.split(r"([\W_]+)", name) for name in names), strict=False)
    shared = [parts[0] for parts in itertools.takewhile(lambda x: len(set(x)) == 1, places)]
    return "".join(shared if len(shared) % 2 else shared[:-1])  # with no separator at the end


def _by_convention(model: Any, level: float, key: jax.Array) -> Table:
    def both(model: Any) -> np.ndarray:
        found = (couplings(model, convention=name) for name in OFF)
        return np.array([np.r_[x.bias, x.weights, x.triplet_weights, x.potential] for x in found])

    own, numbers = couplings(model, convention="binary"), _by_suffix(model, both, level)
    places = "ijk" if len(own.triplets) else "ij"
    names = np.array(_names(model), object)
    header = ["term", *places, *(f"name_{x}" for x in places if len(names))]
    header += ["active"] * bool(len(own.potential))
    header += [f"{convention}{suffix}" for convention in OFF for suffix in numbers]
    beside: dict[str, np.ndarray] = {}
    estimate, n = None, model.num_visible
    small = n > 1 and model.columns.size <= _MOST_BESIDE
    if small and model.structure().lateral and not model.inputs:
        found, beside = _strengths(model, level, key)
        estimate = found.estimate
    header += beside
    kinds = {
        "bias": np.arange(len(own.bias))[:, None],
        "pair": own.pairs,
        "triplet": own.triplets,
        "potential": np.empty((len(own.potential), 0), int),
    }

    def blocks() -> Iterator[np.ndarray]:
        first = 0
        for term, units in kinds.items():
            cells = {"term": np.full(len(units), term), **dict(zip("ijk", units.T, strict=False))}
            if "name_i" in header:
                cells |= {f"name_{x}": names[y] for x, y in zip("ijk", units.T, strict=False)}
            if term == "potential":
                cells["active"] = np.arange(len(units))
            if term == "pair":
                visible = units[:, 1] < n
                for name, matrix in beside.items():
                    cells[name] = np.full(len(units), np.nan)
                    cells[name][visible] = matrix[tuple(units[visible].T)]
            for (row, convention), suffix in itertools.product(enumerate(OFF), numbers):
                cells[convention + suffix] = numbers[suffix][row, first : first + len(units)]
            first += len(units)
            yield from _lines(header, cells)

    return Table(header, numbers[""].shape[1], blocks(), estimate)


def _names(model: Any) -> list[Any]:
    """A graph's labels, or else the data's names and the hidden units'. Or none at all."""
    if (labels := labels_of(model)) != tuple(range(len(labels))):
        return [label if type(label) is int else str(label) for label in labels]
    names = (model.schema and model.schema.names) or ()
    hidden = [f"hidden_{i}" for i in range(model.num_hidden)]
    return [*(names or range(model.num_visible)), *hidden] if names or hidden else []


def _by_letter(model: Any, level: float) -> Table:
    """Sites are counted from 1, as `boltz contacts` counts them."""
    n, q, schema = model.num_visible, model.units.num_states, model.schema
    words = [(schema and schema.words(site)) or () for site in range(n)]
    letters = np.array([[*x, *range(len(x), q)][:q] for x in words], object)
    names = np.array(schema.names, object) if schema and schema.names else None
    biases, ends = _by_suffix(model, _zero_sum_bias, level), potts.arrays_of(model, "This")[0].ends
    header = ["term", "i", "j", *["name_i", "name_j"] * (names is not None), "letter_i", "letter_j"]
    header += [f"zero_sum{suffix}" for suffix in biases]

    def lines(term: str, numbers: dict, sites: tuple, states: tuple) -> Iterator[np.ndarray]:
        cells = {f"zero_sum{suffix}": x.ravel() for suffix, x in numbers.items()}
        for place, site, state in zip("ij", sites, states, strict=False):
            cells |= {place: site + 1, f"letter_{place}": letters[site, state]}
            cells |= {} if names is None else {f"name_{place}": names[site]}
        return _lines(header, {"term": np.full(len(sites[0]), term), **cells})

    def blocks() -> Iterator[np.ndarray]:
        site, state = np.indices((n, q)).reshape(2, -1)
        yield from lines("bias", biases, (site,), (state,))
        pairs, step = ends.T, max(1, _ENTRIES // q**2)
        for i, j in (pairs[:, start : start + step] for start in range(0, pairs.shape[1], step)):
            numbers = _by_suffix(model, functools.partial(_zero_sum_weights, i=i, j=j), level)
            for span in (slice(start, start + 64) for start in range(0, len(i), 64)):
                pair, a, b = np.indices((len(i[span]), q, q)).reshape(3, -1)
                some = {suffix: x[span] for suffix, x in numbers.items()}
                yield from lines("pair", some, (i[span][pair], j[span][pair]), (a, b))

    return Table(header, n * q + len(ends) * q * q, blocks())


def _zero_sum_bias(model: Any) -> np.ndarray:
    return zero_sum_bias(*potts.arrays_of(model, "The zero-sum gauge"))


def _zero_sum_weights(model: Any, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Of some pairs of sites: [pairs, states, states]."""
    pairs, blocks, _ = potts.arrays_of(model, "The zero-sum gauge")
    return zero_sum_weights(pairs.between(blocks, i, j))


def _by_suffix(model: Any, statistic: Any, level: float) -> dict[str, np.ndarray]:
    """The statistic and any bounds, by the suffix of their columns."""
    found = zip(("", "_lower", "_upper"), potts.with_bounds(model, statistic, level), strict=True)
    return {suffix: x for suffix, x in found if x is not None}


def _lines(header: list[str], cells: dict[str, np.ndarray]) -> Iterator[np.ndarray]:
    """NaN is an empty cell."""
    count = len(cells[header[0]])
    for start in range(0, count, _LINES):
        block = np.full((min(_LINES, count - start), len(header)), None, object)
        for name, column in cells.items():
            some = column[start : start + _LINES]
            if some.dtype == float:  # written with the digits of a float32, and never as -0
                numbers = np.fromiter((some + 0.0).astype(np.float32), object)
                some = np.where(np.isnan(some), np.array(None), numbers)
            block[:, header.index(name)] = some
        yield block
