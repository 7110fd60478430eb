"""Which kernels run the sweeps. Every back end samples the same chain, rounding ties aside."""

import contextlib
import os

import jax

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.structures import Structure
from boltz.kernels import gpu
from boltz.kernels.native import calls, library

NAMES = ("auto", "jax", "native", "gpu")

# The compute capabilities, such as "9.0", on which scripts/check_gpu has passed.
PASSED: tuple[str, ...] = ()

# JAX keeps a program for each value of this, so a change takes effect under `jit` too.
_asked = jax.make_user_context("auto")


def using(name: str) -> contextlib.AbstractContextManager:
    """Within the block, sweeps use this back end wherever it has a kernel."""
    checks.one_of("backend", name, NAMES)
    return _asked(name)


def asked() -> str:
    """The name given to `using`, or else in BOLTZ_BACKEND."""
    if _asked.value != "auto":
        return str(_asked.value)
    name = os.environ.get("BOLTZ_BACKEND") or "auto"
    checks.one_of("BOLTZ_BACKEND", name, NAMES)
    return name


def vectors_for(structure: Structure) -> str | None:
    """The instructions of the native kernel that sweeps it on a CPU, if one does."""
    if asked() not in ("auto", "native") or not calls.supports(structure):
        return None
    loaded = library.load()
    if loaded.vectors is None and asked() == "native":
        raise InputError(f'The back end "native" was asked for, but {loaded.obstacle}.')
    return loaded.vectors


def gpu_serves(structure: Structure) -> bool:
    """Unless they are asked for, the GPU kernels run only where they have been checked."""
    if asked() == "auto":
        kinds = {getattr(device, "compute_capability", None) for device in jax.local_devices()}
        return kinds <= set(PASSED) and gpu.supports(structure)
    return asked() == "gpu" and gpu.supports(structure)


def describe(structure: Structure) -> str:
    """The kernels that sweep it on the default device, for a log."""
    platform = jax.default_backend()
    if gpu_serves(structure):
        return "GPU kernels" if platform == "gpu" else "GPU kernels, interpreted"
    if platform != "cpu" or asked() not in ("auto", "native"):
        return "JAX kernels"
    if vectors := vectors_for(structure):
        return f"native kernels ({vectors})"
    if not calls.supports(structure):
        return "JAX kernels, as the native ones take no networks or real units"
    return f"JAX kernels, as {library.load().obstacle}"
