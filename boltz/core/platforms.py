"""What the platform decides: the form of the algorithms, and the scale of the default sizes.

A CPU is fastest going from site to site. A GPU pays a few microseconds for each kernel that it
launches, however small, and more when a loop or a branch has the host wait for it. So an
accelerator gets *parallel* forms, which do more arithmetic in far fewer kernels.
"""

import contextlib
import os
from typing import NamedTuple

import jax

from boltz.core import checks, devices

BACKENDS = ("auto", "jax", "native", "parallel", "gpu")

# JAX keeps a program for each value of this, so a change takes effect under `jit` too.
_asked = jax.make_user_context("auto")


def using(backend: str) -> contextlib.AbstractContextManager:
    """Within the block, this back end serves wherever it can."""
    checks.one_of("backend", backend, BACKENDS)
    return _asked(backend)


def asked() -> str:
    """The name given to `using`, or else in BOLTZ_BACKEND."""
    if _asked.value != "auto":
        return str(_asked.value)
    name = os.environ.get("BOLTZ_BACKEND") or "auto"
    checks.one_of("BOLTZ_BACKEND", name, BACKENDS)
    return name


def is_accelerator() -> bool:
    """Of the default device."""
    return devices.visible(local=True)[0].platform != "cpu"


def is_parallel() -> bool:
    """Whether the parallel forms are to be used on the default device."""
    return asked() in ("parallel", "gpu") or (asked() != "jax" and is_accelerator())


@jax.tree_util.register_static
class _Fixed(int):
    pass


def trips(count: int) -> int:
    """A loop's count, to pass to a compiled function. On an accelerator it is part of the program,
    so that the host need not wait at each trip. On a CPU one program serves every count."""
    return _Fixed(count) if is_parallel() else count


class Scale(NamedTuple):
    """Factors on the defaults of a CPU."""

    training: int  # on the chains that dream, and the rows of a batch
    inference: int  # on the chains that anneal or sample in one call
    speed: int  # on the updates that fit into a second, and so on the effort


_CPU = Scale(training=1, inference=1, speed=1)
# Reckoned from the limits of a T4. On an H100, only layered and convolutional models gain as much
# `speed` as this, so the others take up to ten times as long as on a CPU to spend their effort.
_ACCELERATOR = Scale(training=4, inference=8, speed=32)
_BUSY_FLOPS = 2**24  # of one state's goodness, at which a CPU's chains keep an accelerator busy


def scale(flops: float = 0, *, local: bool = True) -> Scale:
    """For this host's devices together, or for every host's.

    The CPU devices of one host share its cores, and so count as one. A network with many `flops`
    gets no more chains than fill a device, since more would only take its memory.
    """
    if not is_accelerator():
        return Scale._make(x * (1 if local else devices.num_hosts()) for x in _CPU)
    most = max(1, int(_BUSY_FLOPS / max(flops, 1)))
    training, inference, speed = _ACCELERATOR
    each = min(training, most), min(inference, most), speed
    return Scale._make(len(devices.visible(local=local)) * x for x in each)
