"""How many kernels a compiled program runs in series, and how often it waits for the host.

On a GPU the host drives every loop. It queues the kernels of a loop of known length without
looking back, but needs an answer from the device for each conditional, and for each test of any
other loop. Both counts are read from the program's text, so they need no device.
"""

import collections
import itertools
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import topologies

from boltz.core.errors import InputError
from boltz.learning.batches import Batch
from boltz.learning.loop import advance
from boltz.learning.state import TrainState

CONVERGENCE = "fixed_point/while"  # the end of the name of a sweep's test of convergence

# These only name memory, or end what another instruction has begun.
_FREE = re.compile(
    r"parameter|constant|tuple|get-tuple-element|bitcast|opt-barrier|after-all|add-dependency"
    r"|.*-(done|update)"
)
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*\{\n((?: .*\n)*)\}", re.MULTILINE)
_OPERATION = re.compile(r" = .*? ([a-z][a-z-]*)\(")

_NAME, _OP_NAME = re.compile(r"%(\S+) = "), re.compile(r'op_name="([^"]*)"')
_TRIPS = re.compile(r'"known_trip_count":\{"n":"(\d+)"')


class Count(NamedTuple):
    """Of one run of a program.

    Attributes:
        kernels: Fusions, library calls and copies. A conditional counts as its longest branch.
        waits: How often each conditional and loop of unknown length asks, by its `op_name`.
    """

    kernels: float
    waits: dict[str, float]

    @property
    def other_waits(self) -> dict[str, float]:
        """Those that are no test of convergence."""
        return {name: x for name, x in self.waits.items() if not name.endswith(CONVERGENCE)}

    def over(self, steps: int) -> "Count":
        return Count(self.kernels / steps, {name: x / steps for name, x in self.waits.items()})


def count(compiled: jax.stages.Compiled | str, trips: float | Callable[[str], float] = 1) -> Count:
    """`trips` is assumed for each loop whose length XLA does not know, or is a function of the
    loop's name. Such a loop is tested once more than it runs."""
    main, bodies = _computations(compiled)

    def parts(line: str) -> Iterator[tuple[float, Count]]:
        """What an instruction runs, and how often."""
        operation, name = _first(_OPERATION, line), _first(_OP_NAME, line)

        def called(role: str) -> Count:
            return total(_first(rf"\b(?:{role})=%([\w.-]+)", line))

        if operation == "while":
            known = _first(_TRIPS, line)
            times = int(known) if known else trips(name) if callable(trips) else trips
            yield times, called("body")
            if not known:
                yield times + 1, called("condition")
                yield times + 1, Count(0, {name or operation: 1})
        elif operation == "conditional":
            listed = re.findall(r"(?:true|false|branch)_computations?=(\{[^}]*|\S+)", line)
            branches = [total(x) for x in re.findall(r"%([\w.-]+)", " ".join(listed))]
            waits = {key: x for branch in branches for key, x in branch.waits.items()}
            yield 1, Count(max(x.kernels for x in branches), waits)
            yield 1, Count(0, {name or operation: 1})
        elif "xla_cpu_small_call" in line:  # such as the rounds that split a key
            yield 1, called("to_apply")._replace(kernels=1)
        elif operation in ("call", "async-start"):
            yield 1, called("to_apply|calls")
        elif operation and not _FREE.fullmatch(operation):
            yield 1, Count(1, {})

    def total(computation: str) -> Count:
        kernels, waits = 0.0, collections.defaultdict[str, float](float)
        for times, part in (x for line in bodies[computation] for x in parts(line)):
            kernels += times * part.kernels
            for name, asked in part.waits.items():
                waits[name] += times * asked
        return Count(kernels, dict(waits))

    return total(main)


def trips_taken(compiled: jax.stages.Compiled, *arguments: Any) -> dict[str, float]:
    """Runs a CPU's program under the profiler: the mean trips of each loop of unknown length."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    jax.block_until_ready(arguments)
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            jax.block_until_ready(compiled(*arguments))
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    lines = (line for plane in profile.planes for line in plane.lines)
    runs = collections.Counter(event.name for line in lines for event in line.events)

    bodies = _computations(compiled)[1]
    totals = collections.defaultdict[str, np.ndarray](lambda: np.zeros(2))
    for line in itertools.chain(*bodies.values()):
        if _first(_OPERATION, line) == "while" and not _first(_TRIPS, line):
            inside = (runs[_first(_NAME, x)] for x in bodies[_first(r"body=%([\w.-]+)", line)])
            totals[_first(_OP_NAME, line)] += max(inside), runs[_first(_NAME, line)]
    return {name: float(trips / entries) for name, (trips, entries) in totals.items() if entries}


def _computations(compiled: Any) -> tuple[str, dict[str, list[str]]]:
    """The name of the main one, and the instructions of each."""
    found = _COMPUTATION.findall(compiled if isinstance(compiled, str) else compiled.as_text())
    main = next(name for entry, name, _ in found if entry)
    return main, {name: body.splitlines() for _, name, body in found}


def _first(pattern: str | re.Pattern, line: str) -> str:
    return match[1] if (match := re.search(pattern, line)) else ""


class Card(NamedTuple):
    """What XLA's compiler needs to know of a GPU."""

    capability: tuple[int, int]
    cores: int
    fpus_per_core: int
    threads_per_core: int
    shared_kb: int  # of a core
    cache_mb: int
    memory_gb: int
    gb_per_second: int
    ghz: float


CARDS = {
    "H100": Card((9, 0), 132, 128, 2048, 227, 50, 80, 3350, 1.98),
    "T4": Card((7, 5), 40, 64, 1024, 64, 4, 16, 320, 1.59),
}


def program(function: Callable, *arguments: Any, card: str | None = None) -> jax.stages.Compiled:
    """`function`, compiled for the default device, or else for one of the `CARDS`.

    That takes JAX's CUDA plugin and `ptxas`, but no GPU. With none to time, XLA chooses its matrix
    kernels by rule, so on a real card a product may take one kernel more or fewer.
    """
    if card is None:
        return jax.jit(function).lower(*arguments).compile()
    there = jax.sharding.SingleDeviceSharding(_absent_device(card))
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there),
        jax.eval_shape(lambda *x: x, *arguments),
    )
    options: dict[str, Any] = {"xla_gpu_autotune_level": 0}
    return jax.jit(function).lower(*shapes).compile(options)


def _absent_device(name: str) -> Any:
    card = CARDS[name]
    description = f"""
        platform_name: "CUDA" device_description_str: "{name}" dnn_version_info {{ major: 9 }}
        gpu_device_info {{
            cuda_compute_capability {{ major: {card.capability[0]} minor: {card.capability[1]} }}
            core_count: {card.cores} fpus_per_core: {card.fpus_per_core} clock_rate_ghz: {card.ghz}
            threads_per_warp: 32 threads_per_block_limit: 1024
            threads_per_core_limit: {card.threads_per_core}
            block_dim_limit_x: {2**31 - 1} block_dim_limit_y: 65535 block_dim_limit_z: 65535
            registers_per_core_limit: 65536 registers_per_block_limit: 65536
            shared_memory_per_block: 49152 shared_memory_per_block_optin: {card.shared_kb << 10}
            shared_memory_per_core: {card.shared_kb << 10} l2_cache_size: {card.cache_mb << 20}
            device_memory_size: {card.memory_gb << 30}
            memory_bandwidth: {card.gb_per_second * 10**9}
        }}"""
    try:
        found = topologies.get_topology_desc(
            name, "cuda", target_config=description, topology="1x1x1"
        )
    except RuntimeError as error:  # which NotImplementedError is
        raise InputError(
            f"Compiling for the {name} needs JAX's CUDA plugin, though no GPU: {error}. "
            'Install the extra "cuda", and set JAX_PLATFORMS=cpu if there is no GPU.'
        ) from error
    return found.devices[0]


def training_call(state: TrainState, batches: Iterator[Batch], steps: int = 2) -> tuple:
    """The call that `fit` repeats, and then its arguments, from what `boltz.init` returns."""
    chunk = jax.tree.map(lambda *x: np.stack(x), *itertools.islice(batches, steps))
    return advance, state, chunk, steps
