"""What the benchmark runs on, and what it asks of the operating system."""

import contextlib
import ctypes
import os
import platform
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
from flax import nnx
from jax.experimental.compilation_cache import compilation_cache

import boltz
from boltz.kernels import backends
from boltz.models.rbm import RBM

_NAP, _MOST_NAPS = 0.01, 50  # seconds; how many


def describe() -> dict[str, Any]:
    info = _fields("/proc/cpuinfo")
    return {
        "device": jax.devices()[0].device_kind,
        "processor": info.get("model name", platform.processor()),
        # A virtual machine often hides the generation from the name.
        "processor_family": info.get("cpu family", info.get("CPU implementer")),
        "processor_model": info.get("model", info.get("CPU part")),
        "cores": num_cores(),
        "kernels": backends.describe(RBM(1, 1, rngs=nnx.Rngs(0)).structure()),
        "python": platform.python_version(),
        "jax": jax.__version__,
        "boltz": boltz.__version__,
    }


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def num_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def wait_until_idle() -> None:
    """The threads of BLAS and OpenMP spin for a while after their work, and would slow the next."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - before < _NAP / 10:
            return


def peak_bytes(call: Callable[[], object]) -> int | None:
    """How far the process's resident memory rises during `call`. None where Linux cannot say."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _high_water_mark()
    except (OSError, KeyError):
        return None
    call()
    return max(_high_water_mark() - before, 0)


@contextlib.contextmanager
def compiling_afresh() -> Iterator[None]:
    """Turns off the persistent compilation cache, which would hide the time of compiling."""

    def enable(value: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", value)
        compilation_cache.reset_cache()  # JAX reads the setting only once

    before = jax.config.values["jax_enable_compilation_cache"]
    enable(False)
    try:
        yield
    finally:
        enable(before)


def _high_water_mark() -> int:
    return 1024 * int(_fields("/proc/self/status")["VmHWM"].split()[0])


def _fields(name: str) -> dict[str, str]:
    lines = Path(name).read_text().splitlines() if Path(name).exists() else []
    return {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
