"""What is timed: a sampler or a baseline, behind one signature."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from boltz.kernels import backends
from boltz.samplers.gibbs import sweep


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


def gibbs(model: Any, backend: str = "auto") -> Contender:
    """`boltz.sweep`. One program serves any number of sweeps."""

    def sweeps(model: Any, key: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
        return sweep(model, key, states, num_sweeps=num_sweeps)

    return compiled(sweeps, model, backend=backend, fixed_length=False)


def planned_bytes(program: Any, *arguments: Any) -> int:
    """What XLA allocates for one call, beyond its arguments."""
    plan = program.lower(*arguments).compile().memory_analysis()
    return int(plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes)
