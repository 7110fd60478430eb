"""What chains do along the way."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import checks, values
from boltz.core.devices import Spread
from boltz.core.errors import InputError
from boltz.core.protocols import Model, checked_structure
from boltz.core.space import Space
from boltz.core.structures import Structure, compiled_goodness
from boltz.evaluation.observables import Observable
from boltz.inference import plans, running, schedules
from boltz.inference.meter import Meter
from boltz.inference.request import Request
from boltz.inference.starts import Starts, bin_generator, checked_rows
from boltz.kernels import backends, sweeps

_CHUNK = 2**22  # entries of the states that one compiled call keeps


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

    Args:
        model: An undirected model.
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
    """
    structure, every = checked_structure(model), checks.whole("every", every, 1)
    heats, betas = _schedule(temperature, num_sweeps, structure.space)
    if every > len(heats) > 0:
        raise InputError(
            f"every is {every}, so {len(heats)} sweeps would record nothing. Lower it, or raise "
            "num_sweeps."
        )
    starts, num_chains = _starts(model, given, init, num_chains)
    observable = Observable(
        "record", _rows if record is None else record, model.columns, hidden=hidden
    )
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
        request = Request(
            structure, starts, num_chains, float(betas[0]) if len(betas) else 1.0, meter
        )
        key, last, clamp = plans.begun(request, key, chains)
        random = bin_generator(key)
        for states, found in _records(request, key, last, clamp, betas, every):
            span = slice(done, done + len(states))
            indices = np.tile(chains, len(states))
            rows = starts.decode(jnp.asarray(np.concatenate(states)), indices)
            rows = starts.within_bins(random, rows, indices)
            for part, some in observable.pieces(rows):
                kept = kept.astype(np.result_type(kept, some), copy=False)
                kept[span].reshape(len(rows), *observable.shape)[part] = some
            goodness[span], last, done = found, jnp.asarray(states[-1]), span.stop
        rest = betas[done * every :]
        last = running.run_chains(
            structure, key, last, len(rest), clamp, rest, meter, first_sweep=done * every
        )
    made, width = every * np.arange(1, done + 1), None if hidden else model.columns.num_visible
    ends = starts.within_bins(random, request.decoded(last, chains), chains)
    return Trace(kept, goodness, made, heats[made - 1], ends[:, :width])


def _rows(rows: np.ndarray) -> np.ndarray:
    return rows.astype(np.float32)


def _schedule(temperature: Any, num_sweeps: Any, space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The temperature and β of each sweep."""
    if schedules.is_schedule(temperature):
        heats = schedules.temperatures(temperature, num_sweeps)
        return heats, schedules.betas(heats, space)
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
    total, most = len(betas) // every, running.sweeps_at_a_time(structure, size) // every
    step = max(1, min(most, _CHUNK // size))
    for done in range(0, total, step):
        some = betas[done * every : min(done + step, total) * every]
        if most:
            placed = spread.place((structure, key, states, clamp), (None, None, 0, 0))
            found = _call(*placed, some.reshape(-1, every), done * every)
            found, goodness = jax.device_get(spread.gather(found, 1))
            request.meter.spend(len(some) * size)
        else:  # one record takes many calls
            run = (structure, key, states, every, clamp, some, request.meter, 0, done * every)
            found = np.asarray(running.run_chains(*run))[None]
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
