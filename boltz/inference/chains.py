"""Plain Gibbs chains, run from the host: where they begin, what they hold, and at which β."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, lazy, values
from boltz.core.coding import Coding, Rows
from boltz.core.columns import Columns
from boltz.core.devices import Spread
from boltz.core.errors import InputError
from boltz.core.space import Space
from boltz.core.structures import Structure, compiled_goodness
from boltz.inference import effort as efforts
from boltz.inference.effort import Meter
from boltz.inference.mover import Mover
from boltz.kernels import sweeps
from boltz.samplers import clamped

_INIT_SWEEPS = 64  # for the coupled hidden units of `init`
_CALL_SECONDS = 1.0
_COLDEST = 1e9  # the β that stands for a temperature of zero
_COOLING_STAGES = 32

Chunks = Iterator[np.ndarray]


class Starts:
    """`given` and `init` are each None, one row, or a row for each sample."""

    def __init__(self, coding: Coding, given: Any, init: Any, num_samples: int) -> None:
        self._coding, self._num_samples, columns = coding, num_samples, coding.columns
        self.given, self.init = self._checked("given", given), self._checked("init", init)
        if self.given is not None:
            values.observed("given", self.given, columns)
        elif columns.inputs:
            raise InputError(
                f"The model has no distribution over its inputs, the columns "
                f"{list(columns.inputs)}. Give their values with given."
            )

    @property
    def alike(self) -> bool:
        """Whether every sample has the same distribution."""
        if self.given is None:
            return True
        first = self.given[:1]
        return all(
            np.array_equal(chunk, first.repeat(len(chunk), 0), equal_nan=True)
            for chunk in lazy.chunks(self.given)
        )

    def typical(self) -> Rows | None:
        return None if self.init is None else Rows(self._coding, self.init)

    def states(
        self, structure: Structure, key: jax.Array, indices: np.ndarray, beta: float
    ) -> tuple[jax.Array, jax.Array | None]:
        """The first states of the chains with these indices, and their clamp."""
        space, (key, hold_key) = structure.space, jax.random.split(key)
        given = None if self.given is None else self._encoded(self.given, indices)
        if self.init is None:
            states = sweeps.starts(structure, key, len(indices))
        else:
            rows = self._encoded(self.init, indices)
            if given is not None:
                # Where a group is partly given, `init` may contradict it.
                touched = space.visible.within_groups(
                    lambda table: table.max(-1, keepdims=True), 1.0 * ~jnp.isnan(given), 0, 0 * rows
                )
                rows = jnp.where(jnp.isnan(given) & (touched != 1), rows, given)
            states = clamped.fill(structure, key, rows, _INIT_SWEEPS, beta)
        if given is None:
            return states, None
        held, clamp = clamped.widen(given, space.num_hidden)
        return clamped.hold(space, hold_key, states, held, clamp), clamp

    def decode(self, states: jax.Array, indices: np.ndarray) -> np.ndarray:
        """The chains' states, as columns: [chains, columns]."""
        if self.given is None:
            return np.asarray(self._coding.decode(states))
        held = clamped.widen(_picked(self.given, indices), self._coding.columns.num_hidden)
        return np.asarray(self._coding.restore(states, *held))

    def within_bins(
        self, random: np.random.Generator, rows: np.ndarray, indices: np.ndarray
    ) -> np.ndarray:
        """Decoded `rows`, with each entry in bins that is not given drawn within its bin."""
        if not (binned := self._coding.columns.binned):
            return rows
        rows, shares = np.array(rows), random.random((len(rows), len(binned))).T
        given = None if self.given is None else self.given[indices % len(self.given)]
        for (column, kind), share in zip(binned.items(), shares, strict=True):
            free = slice(None) if given is None else np.isnan(given[:, column])
            rows[free, column] = kind.quantile(kind.cell(rows[free, column]), share[free])
        return rows

    def finished(self, key: jax.Array, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """`within_bins` of all the samples, which come in order."""
        random, done = generator(key), 0
        for chunk in chunks:
            yield self.within_bins(random, chunk, done + np.arange(len(chunk)))
            done += len(chunk)

    def _encoded(self, rows: np.ndarray, indices: np.ndarray) -> jax.Array:
        return self._coding.encode(_picked(rows, indices))

    def _checked(self, name: str, rows: Any) -> np.ndarray | None:
        if rows is None:
            return None
        rows = checked_rows(name, rows, self._coding.columns)
        if len(rows) not in (1, self._num_samples):
            raise InputError(
                f"{name} has {len(rows)} rows, but {self._num_samples} samples were asked for. "
                "Give one row, or one for each sample."
            )
        return rows


def generator(key: Any) -> np.random.Generator:
    """For draws that are made on the host, such as those within bins."""
    try:
        return np.random.default_rng(np.asarray(jax.random.key_data(key)).ravel())
    except TypeError as error:
        raise InputError(f"key is {key!r}. Give one such as jax.random.key(0).") from error


def checked_rows(name: str, rows: Any, columns: Columns) -> np.ndarray:
    """One visible row or several, which a chain can start from or hold."""
    rows = checks.table(name, rows)
    rows = values.visible_rows(name, np.atleast_2d(rows) if rows.ndim < 2 else rows, columns)
    values.one_hot(name, rows, columns)
    return rows


def _picked(rows: np.ndarray, indices: np.ndarray) -> jax.Array:
    return jnp.asarray(rows[indices % len(rows)], jnp.float32)


@dataclasses.dataclass(frozen=True)
class Request:
    """What `sample` was asked for, and what has gone wrong so far."""

    structure: Structure
    starts: Starts
    num_samples: int
    beta: float
    meter: Meter
    doubts: list[str] = dataclasses.field(default_factory=list)
    findings: list[str] = dataclasses.field(default_factory=list)  # how equilibrium was reached
    ancestors: list[int] | None = None  # if a list, it gets those of samples that were resampled
    mover: Mover | None = None  # runs the chains, in place of the structure's sweep

    @property
    def sweeps_left(self) -> int:
        """For each sample."""
        return self.meter.left // (self.num_samples * self.structure.space.size)

    def chunks(self, replicas: int = 1) -> Iterator[np.ndarray]:
        most = efforts.chains_at_a_time(self.structure) // replicas
        return efforts.equal_chunks(self.num_samples, most)

    def decoded(self, states: jax.Array | np.ndarray, indices: np.ndarray) -> np.ndarray:
        return self.starts.decode(jnp.asarray(states), indices)[: self.num_samples - indices[0]]


def running(
    request: Request, key: jax.Array, states: jax.Array, clamp: jax.Array | None, first: int = 0
) -> Callable[[jax.Array, int, float], jax.Array]:
    """Chains that go on from where they were: (key, sweeps, β) -> [chains, units]."""
    structure, meter, mover = request.structure, request.meter, request.mover
    own = None if mover is None else mover.chains(jax.random.fold_in(key, 2**31), states, clamp)

    def advance(key: jax.Array, count: int, beta: float) -> jax.Array:
        nonlocal states
        if own is None:
            return (states := run_chains(structure, key, states, count, clamp, beta, meter, first))
        key, most = jax.random.fold_in(key, first), sweeps_at_a_time(structure, states.size)
        for done in range(0, count, most):
            states = own(jax.random.fold_in(key, done), steps := min(most, count - done))
            check_chains(structure, states.block_until_ready(), Spread(len(states)))
            meter.spend(steps * states.size)
        return states

    return advance


def run_chains(
    structure: Structure,
    key: jax.Array,
    states: jax.Array,
    num_sweeps: int,
    clamp: jax.Array | None,
    beta: float | np.ndarray,
    meter: Meter,
    first_chain: int = 0,
    first_sweep: int = 0,
) -> jax.Array:
    """Gibbs sweeps in calls that are short enough to interrupt. `beta` may be [sweeps]."""
    spread, size = Spread(len(states)), states.size
    structure, key, states, clamp = spread.place(
        (structure, key, states, clamp), (None, None, 0, 0)
    )
    per_call = sweeps_at_a_time(structure, size)
    for done in range(0, num_sweeps, per_call):
        count = min(per_call, num_sweeps - done)
        options = {"clamp": clamp, "first_sweep": first_sweep + done}
        if isinstance(beta, np.ndarray):
            states = _scheduled(
                structure, key, states, beta[done : done + count], first_chain, **options
            )
        else:
            steady = None if beta == 1 else jnp.float32(beta)
            states = sweeps.gibbs(
                structure, key, states, count, beta=steady, first_chain=first_chain, **options
            )
        states.block_until_ready()
        meter.spend(count * size)
        check_chains(structure, states, spread)
    return spread.gather(states)


def sweeps_at_a_time(structure: Structure, size: int) -> int:
    """For chains with `size` units in all."""
    return max(1, efforts.updates_in(_CALL_SECONDS, structure, units=size) // size)


@jax.jit
def _scheduled(
    structure: Structure,
    key: jax.Array,
    states: jax.Array,
    betas: jax.Array,
    first_chain: int,
    **options: Any,
) -> jax.Array:
    chains = jnp.uint32(first_chain) + jnp.arange(len(states), dtype=jnp.uint32)
    return sweeps.along(structure, key, states, betas, chains=chains, **options)[0]


def check_chains(structure: Structure, states: jax.Array, spread: Spread) -> None:
    """A chain that has met a flaw in a network has stayed there. `states`: [..., chains, units]."""
    if not structure.pairwise:
        flat = spread.gather(states, states.ndim - 2).reshape(-1, structure.space.size)
        checks.finite_goodness(np.asarray(compiled_goodness(structure, flat)))


def is_schedule(temperature: Any) -> bool:
    return callable(temperature) or (np.iterable(temperature) and not isinstance(temperature, str))


def temperatures(schedule: Any, num_sweeps: int | None) -> np.ndarray:
    """From a list of them, or a function of the progress, which runs from 0 at the first sweep to 1
    at the last: float64 [sweeps]."""
    if num_sweeps is not None:
        num_sweeps = checks.whole("num_sweeps", num_sweeps, 0)
    if callable(schedule):
        if num_sweeps is None:
            raise InputError("temperature is a function of the progress, so give num_sweeps too.")
        progress = np.linspace(0, 1, num_sweeps) if num_sweeps != 1 else np.ones(1)
        schedule = [schedule(share) for share in progress.tolist()]
    found = checks.sequence("temperature", schedule).astype(np.float64)
    if found.ndim != 1 or num_sweeps not in (None, len(found)):
        wanted = "sweeps" if num_sweeps is None else num_sweeps
        raise InputError(
            f"temperature has the shape {list(found.shape)}, but a schedule has one number for "
            f"each sweep: [{wanted}]. Give that many, or a function of the progress from 0 to 1."
        )
    for sweep in np.flatnonzero(~(found >= 0))[:1]:
        raise InputError(
            f"temperature is {found[sweep]} at sweep {sweep} (counted from 0), but must be 0 or "
            "more."
        )
    return found


def betas(temperatures: np.ndarray, space: Space) -> np.ndarray:
    """1 / T: float32 [sweeps]."""
    if space.has_reals and np.isinf(temperatures).any():
        raise InputError(
            "temperature is infinite at some sweep, where Gaussian units have no distribution. "
            "Start from a finite one."
        )
    return (1 / np.maximum(temperatures, 1 / _COLDEST)).astype(np.float32)


def plain(request: Request, key: jax.Array, num_sweeps: int, *, cool: bool = False) -> Chunks:
    """A Gibbs chain for each sample. Chains that do not mix come nearer the truth if cooled."""
    start_key, sweep_key = jax.random.split(key)
    num_stages = min(_COOLING_STAGES, num_sweeps // 2) if cool and not request.mover else 0
    count = num_sweeps // max(1, 2 * num_stages)
    stages = [(count, x) for x in np.linspace(0, 1, num_stages + 2)[1:-1]]
    stages.append((num_sweeps - count * len(stages), 1))
    for indices in request.chunks():
        first = int(indices[0])
        chunk_key = jax.random.fold_in(start_key, first)
        states, clamp = request.starts.states(request.structure, chunk_key, indices, request.beta)
        advance = running(request, chunk_key, states, clamp, first)
        for stage, (count, share) in enumerate(stages):
            states = advance(jax.random.fold_in(sweep_key, stage), count, share * request.beta)
        yield request.decoded(states, indices)


def scheduled(request: Request, key: jax.Array, betas: np.ndarray) -> Chunks:
    """A Gibbs chain for each sample, which sweeps once at each of `betas`."""
    for indices in request.chunks():
        first, (sweep_key, states, clamp) = int(indices[0]), begun(request, key, indices)
        states = run_chains(
            request.structure, sweep_key, states, len(betas), clamp, betas, request.meter, first
        )
        yield request.decoded(states, indices)


def begun(
    request: Request, key: jax.Array, indices: np.ndarray
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """The key for the sweeps, the first states and the clamp, as `plain` has them."""
    start_key, sweep_key = jax.random.split(key)
    start_key = jax.random.fold_in(start_key, int(indices[0]))
    states, clamp = request.starts.states(request.structure, start_key, indices, request.beta)
    return jax.random.fold_in(sweep_key, 0), states, clamp
