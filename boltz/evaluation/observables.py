"""A user's function of the rows, and its trace along Gibbs chains."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import checks, values
from boltz.core.columns import Columns
from boltz.core.devices import Spread
from boltz.core.errors import InputError
from boltz.core.protocols import Model, checked_structure
from boltz.core.space import Space
from boltz.core.structures import Structure, compiled_goodness
from boltz.inference import chains as chain_runs
from boltz.inference.chains import Request, Starts, checked_rows, generator
from boltz.inference.effort import Meter
from boltz.kernels import backends, sweeps

_KEPT = 2**22  # entries of the states that one compiled call keeps
_CHUNK = 2**20  # entries of the values, or of the rows, in one call
_NUM_SHUFFLES = 8
_CONTRACT = "It must give each row a value of its own: [batch, columns] -> [batch] or [batch, ...]."


class Observable:
    """`function` takes a batch of rows, or else one row, in NumPy or in JAX.

    Which of those it is shows on a few random rows, whose number is not that of the columns. What
    could be read in two ways is refused.

    Attributes:
        shape, dtype: Of one row's value.
        looped: Whether Python calls it for each row.
    """

    def __init__(self, name: str, function: Any, columns: Columns, *, hidden: bool) -> None:
        if not callable(function):
            raise InputError(f"{name} is {function!r}, but must be a function of the rows.")
        self._name, self._function, self.looped = name, function, False
        self._celled = columns.celled
        self._width = columns.size if hidden else columns.num_visible
        rows = _random_rows(columns, 37 if self._width != 37 else 41)[:, : self._width]
        rows = self._exact(rows)
        with np.errstate(all="ignore"):
            self._call = self._understood(rows)
            first = self._numbers(self._call(rows))
        self.shape, self.dtype = first.shape[1:], first.dtype

    def pieces(self, states: np.ndarray, *, finite: bool) -> Iterator[tuple[slice, np.ndarray]]:
        """The values of whole `states` ([batch, columns]), a bounded number at a time."""
        size = max(1, _CHUNK // max(self._width, math.prod(self.shape)))
        size = 1 << (size.bit_length() - 1)  # so that JAX meets few shapes
        for start in range(0, len(states), size):
            rows = self._exact(states[start : start + size, : self._width])
            found = self._numbers(self._call(rows))
            if found.shape != (len(rows), *self.shape):
                raise InputError(
                    f"For {len(rows)} rows {self._name} returned the shape {list(found.shape)}, "
                    f"but it should be {[len(rows), *self.shape]}, as it was for other rows."
                )
            if finite and found.dtype.kind == "f" and not np.isfinite(found).all():
                index = np.argwhere(~np.isfinite(found))[0]
                row = np.array2string(rows[index[0]], threshold=20)
                raise InputError(
                    f"{self._name} returned {found[tuple(index)]} for the row {row}, so it has "
                    "no average. Make it finite for every state."
                )
            yield slice(start, start + size), found

    def _exact(self, rows: np.ndarray) -> np.ndarray:
        """So that a function can ask whether an entry equals a level such as 0.1."""
        rows = rows.astype(np.float64) if self._celled else rows
        for column, kind in self._celled.items():
            rows[:, column] = kind.exact(rows[:, column])
        return rows

    def _understood(self, rows: np.ndarray) -> Callable[[np.ndarray], Any]:
        failure = None
        try:
            batched = self._accepting(rows)
            result = batched(rows)
        except Exception as error:
            failure, found = error, f"failed ({type(error).__name__}: {error})"
        else:
            whole = self._numbers(result)
            found = f"returned the shape {list(whole.shape)}"
            if self._takes_batches(batched, rows, whole):
                return batched
        with contextlib.suppress(Exception):
            return self._row_by_row(rows)
        raise InputError(
            f"For rows of the shape {list(rows.shape)} {self._name} {found}, and it does not take "
            f"a single row either. {_CONTRACT}"
        ) from failure

    def _accepting(self, example: np.ndarray) -> Callable[[np.ndarray], Any]:
        """NumPy's arrays keep float64, and refuse an index that is out of range."""
        try:
            self._function(_on_host(example))
        except (AttributeError, TypeError):
            return lambda rows: self._function(_on_device(rows))
        return lambda rows: self._function(_on_host(rows))

    def _takes_batches(self, batched: Callable, rows: np.ndarray, whole: np.ndarray) -> bool:
        if whole.shape[:1] == (len(rows),):
            try:
                alone = np.reshape([self._numbers(batched(x[None])) for x in rows], whole.shape)
            except (ValueError, IndexError):
                return False
            if _close(alone, whole):
                return True
            raise InputError(
                f"What {self._name} gives for a row depends on the other rows in its batch, or on "
                f"chance. {_CONTRACT} Work along axis=-1."
            )
        shuffles = map(np.random.default_rng(0).permutation, [rows] * _NUM_SHUFFLES)
        varied = whole.size and whole.min() != whole.max()
        if varied and all(_close(self._numbers(batched(x)), whole) for x in shuffles):
            raise InputError(
                f"For {len(rows)} rows {self._name} returned the shape {list(whole.shape)}, so it "
                f"sums or averages over the batch itself. {_CONTRACT} For the means, give "
                "lambda x: x."
            )
        return False

    def _row_by_row(self, rows: np.ndarray) -> Callable[[np.ndarray], Any]:
        one = self._accepting(rows[0])

        def looped(rows: np.ndarray) -> Any:
            return np.stack([one(row) for row in rows])

        def mapped(rows: np.ndarray) -> Any:
            return jax.vmap(self._function)(_on_device(rows))

        found = self._numbers(looped(rows))
        if isinstance(one(rows[0]), jax.Array):  # for which a loop is slow
            with contextlib.suppress(Exception):
                if _close(self._numbers(mapped(rows)), found):
                    return mapped
        self.looped = True
        return looped

    def _numbers(self, result: Any) -> np.ndarray:
        found = np.asarray(result)
        if found.dtype.kind not in "biuf" and not jnp.issubdtype(found.dtype, jnp.floating):
            kind = type(result).__name__ if found.dtype == object else f"{found.dtype} values"
            raise InputError(
                f"{self._name} returned {kind}, but must return one array of real numbers. Join "
                "several with np.stack(..., axis=-1)."
            )
        return found if found.dtype.kind in "biuf" else found.astype(np.float32)


def _on_host(rows: np.ndarray) -> np.ndarray:
    return np.array(rows, np.float64)  # a copy, which the function may change


def _on_device(rows: np.ndarray) -> jax.Array:
    return jnp.asarray(rows, jnp.float32)


def _close(first: np.ndarray, second: np.ndarray) -> bool:
    """But for float32's rounding."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, 0, 1e-3 * scale + 1e-6, equal_nan=True)


def _random_rows(columns: Columns, count: int) -> np.ndarray:
    rng, shape = np.random.default_rng(0), (count, columns.size)
    on = rng.random(shape) < rng.random((count, 1))  # so that some rows are sparse, and some full
    codes = on * rng.integers(1, np.maximum(columns.widths, 2), size=shape)
    rows = np.where(columns.real, rng.normal(size=shape), np.where(codes, codes, columns.off))
    for column, kind in columns.celled.items():
        rows[:, column] = rng.choice(kind.points, count)
    for group in columns.groups:
        rows[:, list(group)] = np.eye(len(group))[rng.integers(len(group), size=count)]
    return rows


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """What `trace` returns.

    Attributes:
        values: What was recorded: [records, chains, ...].
        goodness: G of the whole state, not divided by the temperature: [records, chains].
        sweeps: How many sweeps had been made at each record: [records].
        temperatures: That of the sweep before each record: [records].
        states: The rows after the last sweep, as `sample` gives them: [chains, columns].
    """

    values: np.ndarray
    goodness: np.ndarray
    sweeps: np.ndarray
    temperatures: np.ndarray
    states: np.ndarray


def trace(
    model: Model,
    key: jax.Array,
    num_sweeps: int | None = None,
    *,
    record: Callable[[Any], Any] | None = None,
    every: int = 1,
    num_chains: int | None = None,
    init: Any = None,
    given: Any = None,
    temperature: Any = 1,
    hidden: bool = False,
    backend: str = "auto",
) -> Trace:
    """Runs plain Gibbs chains, and records them as they go. Nothing waits for equilibrium.

    Only the records are kept, and a trace that would not fit in memory is refused beforehand.

    Args:
        model: A model of any family.
        key: A JAX random key.
        num_sweeps: How long the chains run. A list of temperatures implies it.
        record: A function of the visible rows, as for `expectation`. By default the rows are kept.
        every: Records after this many sweeps, after twice as many, and so on.
        num_chains: By default one, or one for each row of `init` or `given`.
        init: Visible rows to start from: one, or one for each chain. By default, noise.
        given: One row, or one for each chain, clamped where it is not NaN.
        temperature: A number or a schedule, as for `sample`.
        hidden: Whether the rows have the hidden units too, after the visible ones.
        backend: As for `sample`.

    Returns:
        The records, and the last rows, from which another call can go on as its `init`.
    """
    structure, every = checked_structure(model), checks.whole("every", every, 1)
    heats, betas = _schedule(temperature, num_sweeps, structure.space)
    if every > len(heats) > 0:
        raise InputError(
            f"every is {every}, so {len(heats)} sweeps would record nothing. Lower it, or raise "
            "num_sweeps."
        )
    starts, num_chains = _starts(model, given, init, num_chains)
    record = (lambda rows: rows.astype(np.float32)) if record is None else record
    observable = Observable("record", record, model.columns, hidden=hidden)
    shape, dtype = (len(heats) // every, num_chains), observable.dtype
    checks.memory(
        f"{shape[0]:,} records of {num_chains:,} chains",
        shape[0] * (num_chains * (dtype.itemsize * math.prod(observable.shape) + 4) + 16),
        "Raise every, or record something smaller than the rows.",
        on="host",
    )
    kept, goodness = np.empty(shape + observable.shape, dtype), np.empty(shape, np.float32)
    chains, done, effort = np.arange(num_chains), 0, len(betas) * num_chains * structure.space.size
    with backends.using(backend), Meter(effort, "Chains") as meter:
        beta = float(betas[0]) if len(betas) else 1.0
        request = Request(structure, starts, num_chains, beta, meter)
        key, last, clamp = chain_runs.begun(request, key, chains)
        random = generator(key)
        for states, found in _records(request, key, last, clamp, betas, every):
            span = slice(done, done + len(states))
            indices = np.tile(chains, len(states))
            rows = starts.decode(jnp.asarray(np.concatenate(states)), indices)
            rows = starts.within_bins(random, rows, indices)
            for part, some in observable.pieces(rows, finite=False):
                kept = kept.astype(np.result_type(kept, some), copy=False)
                kept[span].reshape(len(rows), *observable.shape)[part] = some
            goodness[span], last, done = found, jnp.asarray(states[-1]), span.stop
        rest = betas[done * every :]
        last = chain_runs.run_chains(
            structure, key, last, len(rest), clamp, rest, meter, first_sweep=done * every
        )
    made, width = every * np.arange(1, done + 1), None if hidden else model.columns.num_visible
    ends = starts.within_bins(random, request.decoded(last, chains), chains)
    return Trace(kept, goodness, made, heats[made - 1], ends[:, :width])


def _schedule(temperature: Any, num_sweeps: Any, space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The temperature and β of each sweep."""
    if chain_runs.is_schedule(temperature):
        heats = chain_runs.temperatures(temperature, num_sweeps)
        return heats, chain_runs.betas(heats, space)
    heat = checks.positive("temperature", temperature)
    length = checks.whole("num_sweeps", num_sweeps, 0)
    return np.broadcast_to(heat, length), np.broadcast_to(np.float32(1 / heat), length)


def _starts(model: Model, given: Any, init: Any, num_chains: int | None) -> tuple[Starts, int]:
    named = {"given": given, "init": init}
    tables = {
        name: checked_rows(name, values.readable(model, rows, partial=True), model.columns)
        for name, rows in named.items()
        if rows is not None
    }
    count = max(map(len, tables.values()), default=1) if num_chains is None else num_chains
    count = checks.whole("num_chains", count, 1)
    for name, rows in tables.items():
        if len(rows) not in (1, count):
            raise InputError(
                f"{name} has {len(rows)} rows, but there are {count} chains. Give one row, or one "
                "for each chain."
            )
    return Starts(model.coding(), tables.get("given"), tables.get("init"), count), count


def _records(
    request: Request, key: jax.Array, states: Any, clamp: Any, betas: np.ndarray, every: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The states ([records, chains, units]) and their goodness, a compiled call at a time."""
    structure, spread, size = request.structure, Spread(len(states)), states.size
    total, most = len(betas) // every, chain_runs.sweeps_at_a_time(structure, size) // every
    step = max(1, min(most, _KEPT // size))
    for done in range(0, total, step):
        some = betas[done * every : min(done + step, total) * every]
        if most:
            placed = spread.place((structure, key, states, clamp), (None, None, 0, 0))
            found = _call(*placed, some.reshape(-1, every), done * every)
            found, goodness = jax.device_get(spread.gather(found, 1))
            request.meter.spend(len(some) * size)
        else:  # one record takes many calls
            run = (structure, key, states, every, clamp, some, request.meter, 0, done * every)
            found = np.asarray(chain_runs.run_chains(*run))[None]
            goodness = np.asarray(compiled_goodness(structure, found))
        checks.finite_goodness(goodness)
        states = found[-1]
        yield found, goodness


@jax.jit
def _call(
    structure: Structure,
    key: jax.Array,
    states: jax.Array,
    clamp: jax.Array | None,
    betas: jax.Array,
    first_sweep: int,
) -> tuple[jax.Array, jax.Array]:
    """`betas` is [records, the sweeps before each]."""

    def advance(carry: tuple, betas: jax.Array) -> tuple[tuple, tuple]:
        states, first = carry
        states, _ = sweeps.along(structure, key, states, betas, clamp=clamp, first_sweep=first)
        return (states, first + len(betas)), (states, structure.goodness(states))

    return lax.scan(advance, (states, first_sweep), betas)[1]
