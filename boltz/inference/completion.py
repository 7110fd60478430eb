"""What a model makes of a row: the mean of each hidden unit and unknown entry.

    E[xᵢ | known] = E[E[xᵢ | all the other sites] | known]

Clamped chains estimate the outer mean. Those that do not mix lean towards the modes that cooling
from noise finds most easily.
"""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import checks, independent, values
from boltz.core.bins import Bins
from boltz.core.coding import Coding, Rows, broken
from boltz.core.columns import Columns
from boltz.core.devices import Spread
from boltz.core.errors import InputError, MixingWarning
from boltz.core.lazy import Results
from boltz.core.protocols import Model, as_model, checked_structure
from boltz.core.structures import Structure
from boltz.inference import chains as chain_runs
from boltz.inference import directed, exact, weighted
from boltz.inference import effort as efforts
from boltz.inference.effort import Meter
from boltz.inference.mover import Mover
from boltz.kernels import sweeps
from boltz.kernels.random import stream
from boltz.samplers import clamped, informed

_TOLERANCE = 0.01  # the standard error at which a row is done
_FIRST_SWEEPS, _PATIENCE = 32, 2048
_THINNING = 2
_ROUNDS = 32  # first rounds that the effort must pay for, where a base makes each sweep dear
_ALARM = 0.03  # the standard error above which, once the effort is spent, there is a warning


class Posterior(NamedTuple):
    means: np.ndarray  # [rows, wanted units]
    errors: np.ndarray  # [rows]: the root mean square standard error of those that are free
    method: str  # "exact", or "chains" if any row needed them


def posterior(
    structure: Structure,
    key: jax.Array,
    rows: Rows,
    wanted: slice,
    effort: int | None,
    share: float,
    mover: Mover | None = None,
) -> Posterior:
    """Exact where that is cheap, and else from draws of a base if their weights are even. Other
    rows run several chains from noise, in rounds that grow until the chains agree with each other
    or their `share` of the effort is spent."""
    space, budget = structure.space, int(share * efforts.resolve(effort, structure, mover))
    means = np.empty((len(rows), space[wanted].size), np.float32)
    errors = np.zeros(len(rows))

    def store(indices: np.ndarray, solved: np.ndarray) -> None:
        means[indices] = solved[:, wanted]

    left = exact.solve_cheap(exact.means, structure, rows, budget, store)
    if not len(left):
        return Posterior(means, errors, "exact")

    if mover is None and informed.can_regrow(structure):
        most, uneven = budget // (len(left) * space.size), []
        with Meter(len(left), "Completing") as meter:
            for index in left:
                row = np.asarray(rows[[index]][0], np.float32)
                row_key = jax.random.fold_in(key, 2**29 + index)
                if found := weighted.means(structure, row_key, row, _TOLERANCE, most):
                    means[index], errors[index] = found[0][wanted], found[1]
                else:
                    uneven.append(index)
                meter.spend(1)
        if not len(left := np.array(uneven, int)):
            return Posterior(means, errors, "chains")

    if mover is None or not mover.serves(clamped=True):
        structure, mover = efforts.quickened(structure, key, None, mover), None
    else:
        mover.tune(jax.random.fold_in(key, 2**31))
    num_sweeps = _FIRST_SWEEPS
    total = min(4096, budget // (_ROUNDS * space.size * 2 * num_sweeps))
    num_chains = efforts.chains_for_each(
        len(left), total if structure.anchored else 4096, 8, structure
    )
    size = min(len(left), max(1, efforts.chains_at_a_time(structure) // num_chains))
    while len(left):
        for start in range(0, len(left), size):
            key, chunk_key = jax.random.split(key)
            indices = left[start : start + size]
            chunk = rows[np.resize(indices, size)].astype(np.float32)
            each = structure, chunk_key, np.repeat(chunk, num_chains, 0), num_sweeps
            averages = _averages(*each) if mover is None else _own_averages(mover, *each)
            averages = averages.reshape(size, num_chains, -1)[: len(indices), :, wanted]
            free = np.isnan(np.pad(chunk, ((0, 0), (0, space.num_hidden)), constant_values=np.nan))
            count = np.maximum(1, free[: len(indices), wanted].sum(1))
            means[indices] = averages.mean(1)
            errors[indices] = np.sqrt(averages.var(1, ddof=1).sum(1) / (count * num_chains))
            budget -= size * num_chains * space.size * 2 * num_sweeps
        left, num_sweeps = left[errors[left] > _TOLERANCE], 4 * num_sweeps
        cost = -(-len(left) // size) * size * num_chains * space.size * 2 * num_sweeps
        if cost > budget or (effort is None and num_sweeps > _PATIENCE):
            break
    return Posterior(means, errors, "chains")


def _averages(
    structure: Structure, key: jax.Array, rows: np.ndarray, num_sweeps: int
) -> np.ndarray:
    """Each chain's mean over `num_sweeps` sweeps, after as many to settle: [chains, units]."""
    spread = Spread(len(rows))
    structure, key, placed = spread.place((structure, key, rows), (None, None, 0))
    states, clamp = _start(structure, key, placed)
    total = np.zeros((len(rows), structure.space.size))
    # The first quarter cools, as by day.
    betas = np.minimum(1, 2 * np.arange(1, 2 * num_sweeps + 1, dtype=np.float32) / num_sweeps)
    for first in range(0, 2 * num_sweeps, _FIRST_SWEEPS):
        block = betas[first : first + _FIRST_SWEEPS].reshape(-1, _THINNING)
        states, mean = _advance(structure, jax.random.fold_in(key, first), states, clamp, block)
        total += np.asarray(spread.gather(mean)) * (first >= num_sweeps)
    chain_runs.check_chains(structure, states, spread)
    return total * _FIRST_SWEEPS / num_sweeps


def _own_averages(
    mover: Mover, structure: Structure, key: jax.Array, rows: np.ndarray, num_sweeps: int
) -> np.ndarray:
    """Likewise, over the steps of a sampler."""
    keys = stream(key)
    advance = mover.chains(next(keys), *_start(structure, next(keys), rows))
    advance(next(keys), num_sweeps)
    total = np.zeros((len(rows), structure.space.size))
    for _ in range(0, num_sweeps, _THINNING):
        total += np.asarray(states := advance(next(keys), _THINNING))
    chain_runs.check_chains(structure, states, Spread(len(rows)))
    return total * _THINNING / num_sweeps


@jax.jit
def _start(structure: Structure, key: jax.Array, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    values, clamp = clamped.widen(rows, structure.space.num_hidden)
    noise = sweeps.noise(key, len(rows), structure.space)
    return clamped.hold(structure.space, key, noise, values, clamp), clamp


@jax.jit
def _advance(
    structure: Structure, key: jax.Array, states: jax.Array, clamp: jax.Array, betas: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def step(carry: tuple, rung: tuple) -> tuple[tuple, None]:
        states, _ = sweeps.along(structure, rung[0], carry[0], rung[1], clamp=clamp)
        seen = states
        if structure.pairwise:
            # Each unit's mean given the others varies less than its draw.
            field = independent.holding(structure.fields(states), states, clamp)
            seen = jnp.where(clamp, states, independent.mean(structure.space, field))
        return (states, carry[1] + seen / len(betas)), None

    rungs = (jax.random.split(key, len(betas)), betas)
    return lax.scan(step, (states, jnp.zeros_like(states)), rungs)[0]


@dataclasses.dataclass(frozen=True)
class Completion:
    """What `complete` returns. As an array, it is `rows`.

    Attributes:
        rows: The rows, with each unknown entry at its most probable value, or at its mean if it is
            Gaussian, or at its median if it is in bins: [rows, visible]. Each is chosen apart from
            the others, so together they need not be probable; `sample(given=)` draws them jointly.
        means: The mean of each entry, which for a bit is p(1). A categorical column takes up one
            entry for each of its states, which holds that state's probability.
        unit_means: The same, but levels and bins too have the probability of each. Of two, only
            the greater has.
        errors: The root mean square standard error of each row's unknown entries: [rows]. That of
            a Gaussian entry is measured in its column's scale.
        method: "exact", or "chains" if any row needed them, or draws of a directed model.
    """

    rows: np.ndarray
    means: np.ndarray = dataclasses.field(repr=False)
    unit_means: np.ndarray = dataclasses.field(repr=False)
    errors: np.ndarray = dataclasses.field(repr=False)
    method: str
    _columns: Columns = dataclasses.field(repr=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.rows, dtype, copy=copy)

    def probabilities(self, column: int | None = None) -> np.ndarray:
        """p(value | the known entries) of one column, by default the label: [rows, values].

        The values are in rising order: (0, 1), (−1, 1), the codes, the levels or the bins.
        """
        columns = self._columns
        column = label_of(columns) if column is None else column
        column += columns.num_visible if isinstance(column, int | np.integer) and column < 0 else 0
        (column,) = checks.indices("column", [column], columns.num_visible)
        if columns.real[column]:
            raise InputError(f"Column {column} is Gaussian. Its means are in .rows.")
        return _chances(columns, column, self.unit_means)


def label_of(columns: Columns) -> int:
    """The column that was named as the label, or else the only categorical one. Levels count as
    categories if no column has any."""
    several = np.flatnonzero(columns.widths > 1).tolist()
    categorical = [i for i in several if i not in columns.celled]
    categorical = categorical or [i for i in several if i not in columns.binned]
    if columns.label is None and len(categorical) != 1:
        raise InputError(
            "The model has no label column. Name one when you build it: label= in Python, or "
            "--config.model.label."
        )
    return int(categorical[0]) if columns.label is None else columns.label


def complete(
    model: Model, rows: Any, key: jax.Array, *, sampler: Any = None, effort: int | None = None
) -> Completion:
    """The distribution of each unknown entry, given the known ones of its row.

    It is exact where the row's `score` is, as for the label of an RBM. Otherwise each row gets 8 to
    256 chains, cooled from noise, until the standard error is 0.01 or the effort is spent. Above
    0.03 there is a `MixingWarning`. Chains that do not mix lean towards the modes that cooling
    finds most easily.

    Args:
        model: A model of any family. Of a directed model's rows, a prefix of its order must be
            known, and more than one unknown site is averaged over 1,024 draws by default.
        rows: [rows, visible], with NaN for the entries to fill in.
        key: A JAX random key.
        sampler: Moves any chains, as for `sample` with `given`.
        effort: The most updates to spend, as for `sample`, beyond one short round. Without it,
            chains stop at 2,048 sweeps.

    Returns:
        The filled rows, with each entry's mean and probabilities.
    """
    columns, rows = as_model(model).columns, values.readable(model, rows, blanks=True)
    rows, structure = values.observed("rows", rows, columns), checked_structure(model)
    solve = _solver(
        model, structure, rows, slice(columns.space.num_visible), Mover.of(model, sampler)
    )
    errors, methods, coding = np.empty(len(rows)), set(), model.coding()
    with contextlib.ExitStack() as stack:
        filled = Results(stack, rows.shape, np.result_type(rows.dtype, np.float32))
        means = Results(stack, (len(rows), columns.space.num_visible), np.float32)
        if columns.celled:
            own = Results(stack, (len(rows), len(_kept(columns))), np.float32)
        for part, known, found in _in_parts(solve, key, rows, columns, effort):
            for span in Rows(coding, known).spans():
                filled.add(_filled(coding, known[span], found.means[span]))
                if columns.celled:
                    own.add(_own_means(columns, known[span], found.means[span]))
            means.add(found.means)
            errors[part] = found.errors
            methods.add(found.method)
        if not structure.normalised:  # whose draws are independent
            _warn(errors, stacklevel=3)
        of_units = means.array()
        of_columns = own.array() if columns.celled else of_units
        return Completion(filled.array(), of_columns, of_units, errors, _method(methods), columns)


def _filled(coding: Coding, rows: np.ndarray, means: np.ndarray) -> np.ndarray:
    """`rows` with no gaps. `means` are changed, to be in the terms of the columns."""
    columns, space, wide = coding.columns, coding.columns.space.visible, means.astype(np.float64)
    alone = np.where(space.real, wide, np.where(wide > (1 + space.off) / 2, 1, space.off))
    filled = np.where(np.isnan(rows), coding.decode(space.largest_in_groups(wide, alone)), rows)
    means[:, space.real] = filled[:, columns.real[: columns.num_visible]]
    for column, kind in columns.celled.items():
        gaps = np.isnan(rows[:, column])
        if isinstance(kind, Bins):
            filled[gaps, column] = _median(kind, _chances(columns, column, wide[gaps]))
        if np.result_type(rows.dtype, np.float32) == np.float64:  # or it could pass a bound
            filled[gaps, column] = kind.exact(filled[gaps, column])
    for group in map(list, columns.groups):
        # The model has nothing to say of a group that is already broken.
        cells = np.ix_(broken(rows[:, group]), np.array(group))
        filled[cells] = np.nan_to_num(rows[cells])
        means[cells[0], columns.starts[cells[1]]] = filled[cells]
    return filled


def _chances(columns: Columns, column: int, means: np.ndarray) -> np.ndarray:
    """Of each value of a discrete column, from the means of all the units: [rows, values]."""
    means = means[:, columns.starts[column] :][:, : columns.widths[column]]
    if columns.one_hot[column]:
        return means.copy()
    on = (means - columns.off[column]) / (1 - columns.off[column])
    return np.hstack([1 - on, on])


def _median(kind: Bins, chances: np.ndarray) -> np.ndarray:
    """Unlike the mean it is a possible value, and unlike the likeliest bin it hardly depends on
    where the edges fell."""
    reach = chances.cumsum(1)
    cell = (reach >= 0.5).argmax(1)
    at = np.arange(len(cell)), cell
    return kind.quantile(cell, np.clip(1 - (reach[at] - 0.5) / chances[at], 0, 1))


def _kept(columns: Columns) -> np.ndarray:
    """The visible units, but only the first of a column of levels or bins."""
    owner = columns.owner[: columns.space.num_visible]
    first = np.arange(len(owner)) == columns.starts[owner]
    return np.flatnonzero(first | ~np.isin(owner, list(columns.celled)))


def _own_means(columns: Columns, rows: np.ndarray, means: np.ndarray) -> np.ndarray:
    """`means`, with one entry for a column of levels or bins: the mean of its numbers."""
    found = means.copy()
    for column, kind in columns.celled.items():
        known, mean = rows[:, column], _chances(columns, column, means) @ kind.means
        found[:, columns.starts[column]] = np.where(np.isnan(known), mean, known)
    return found[:, _kept(columns)]


def features(
    model: Model, rows: Any, key: jax.Array | None = None, *, effort: int | None = None
) -> np.ndarray:
    """The mean of each hidden unit given each row.

    They are exact for an RBM, and wherever the row's `score` is. Otherwise chains estimate them as
    in `complete`, and a `MixingWarning` says if they did not come to agree.

    Args:
        model: A model with hidden units.
        rows: [rows, visible], with NaN for unknown.
        key: A JAX random key, for any chains. By default, a fixed one.
        effort: As for `complete`.

    Returns:
        float32 [rows, hidden], layer after layer.
    """
    return features_posterior(model, rows, key, effort=effort).means


def features_posterior(
    model: Model, rows: Any, key: jax.Array | None, *, effort: int | None
) -> Posterior:
    """`features`, with their method and errors."""
    space = (structure := checked_structure(model)).space
    if not space.num_hidden:
        raise InputError("The model has no hidden units, so it has no features. Try score.")
    rows = values.observed("rows", values.readable(model, rows), model.columns)
    key, errors, methods = jax.random.key(0) if key is None else key, np.empty(len(rows)), set()
    solve = _solver(model, structure, rows, slice(space.num_visible, None))
    with contextlib.ExitStack() as stack:
        means = Results(stack, (len(rows), space.num_hidden), np.float32)
        for part, _, found in _in_parts(solve, key, rows, model.columns, effort):
            means.add(found.means)
            errors[part] = found.errors
            methods.add(found.method)
        _warn(errors, stacklevel=4)
        return Posterior(means.array(), errors, _method(methods))


def _solver(
    model: Any, structure: Structure, rows: Any, wanted: slice, mover: Mover | None = None
) -> Callable[..., Posterior]:
    if structure.normalised:
        directed.checked(model, rows)
        return lambda *arguments: Posterior(*directed.posterior(model, *arguments))
    coding = model.coding()
    return lambda key, rows, effort, share: posterior(
        structure, key, Rows(coding, rows), wanted, effort, share, mover
    )


def _in_parts(
    solve: Callable[..., Posterior], key: jax.Array, rows: Any, columns: Columns, effort: int | None
) -> Iterator[tuple[slice, np.ndarray, Posterior]]:
    """Yields each part, its rows, and what they get for their share of the effort."""
    for index, part in enumerate(efforts.parts(len(rows), columns.space.size)):
        known, part_key = rows[part], jax.random.fold_in(key, 2**30 + index) if index else key
        yield part, known, solve(part_key, known, effort, len(known) / len(rows))


def _method(methods: set[str]) -> str:
    return "chains" if "chains" in methods else "exact"


def _warn(errors: np.ndarray, stacklevel: int) -> None:
    if count := np.count_nonzero(errors > _ALARM):
        warnings.warn(
            f"For {count} of the {len(errors)} rows, chains that started apart still disagree "
            f"(standard error up to {errors.max():.2f}). Raise effort.",
            MixingWarning,
            stacklevel=stacklevel,
        )
