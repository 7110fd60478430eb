"""What is timed: a sampler or a baseline, behind one signature."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from boltz.bench import machine
from boltz.kernels import backends
from boltz.samplers.gibbs import sweep

_MOST_CALLS, _ENOUGH_SECONDS = 25, 0.1


class Contender(NamedTuple):
    """`run(seed, states, num_sweeps)` returns the new states and the seconds that they took.

    Each keeps its own time, so that moving states to and from its own format is not counted.
    """

    run: Callable[[int, jax.Array, int], tuple[Any, float]]
    note: str = ""  # how it differs from boltz
    samples: bool = True  # bare products do not, and cannot be checked
    one_core: bool = False
    num_chains: int | None = None  # at most so many in a timed call
    num_sweeps: int | None = None  # in a timed call, if not the workload's
    device_bytes: Callable[[jax.Array, int], int] | None = None  # a call's peak, by its library


def timed(function: Callable, *arguments: Any) -> tuple[Any, float]:
    jax.block_until_ready(arguments)
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return result, time.perf_counter() - start


def median_seconds(function: Callable, *arguments: Any) -> float:
    """Of a function that is compiled already. A slow one is called less often."""
    calls: list[float] = []
    while len(calls) < _MOST_CALLS and sum(calls) < _ENOUGH_SECONDS:
        calls.append(timed(function, *arguments)[1])
    return statistics.median(calls)


def compiled(
    function: Callable,
    parameters: Any,
    *,
    backend: str = "auto",
    fixed_length: bool = True,
    **options: Any,
) -> Contender:
    """`function(parameters, key, states, num_sweeps)` under `jit`."""
    # The parameters are arguments, or the compiler would treat them as constants. They are
    # flattened once, since flattening a module can take as long as a sweep.
    leaves, tree = jax.tree.flatten(parameters)

    @functools.partial(jax.jit, static_argnums=(3,) if fixed_length else ())
    def program(leaves: list, key: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
        return function(jax.tree.unflatten(tree, leaves), key, states, num_sweeps)

    def run(seed: int, states: jax.Array, num_sweeps: int) -> tuple[jax.Array, float]:
        with backends.using(backend):
            return timed(program, leaves, jax.random.key(seed), states, num_sweeps)

    def device_bytes(states: jax.Array, num_sweeps: int) -> int:
        with backends.using(backend):
            return planned_bytes(program, leaves, jax.random.key(0), states, num_sweeps)

    return Contender(run, device_bytes=device_bytes, **options)


def own_backends() -> dict[str, str]:
    """By the contender's name. On an accelerator, "parallel" shows what the matrix units gain."""
    names = {"boltz": "auto", "reference": "jax"}
    return names if machine.on_cpu() else names | {"parallel": "parallel"}


def gibbs(model: Any, backend: str = "auto") -> Contender:
    """`boltz.sweep`. On a CPU one program serves any number of sweeps. On an accelerator that
    would add a wait for the host to each."""

    def sweeps(model: Any, key: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
        return sweep(model, key, states, num_sweeps=num_sweeps)

    return compiled(sweeps, model, backend=backend, fixed_length=not machine.on_cpu())


def planned_bytes(program: Any, *arguments: Any) -> int:
    """What XLA allocates for one call, beyond its arguments."""
    plan = program.lower(*arguments).compile().memory_analysis()
    return int(plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes)
