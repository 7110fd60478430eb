"""Which kernels run the sweeps. Every back end samples the same chain, rounding ties aside."""

import contextlib
import os

import jax

from boltz.core import checks

NAMES = ("auto", "jax", "native", "gpu")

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
