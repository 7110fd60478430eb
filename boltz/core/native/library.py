"""Finding the compiled library, and handing it to XLA if that is safe.

It is built against the oldest jaxlib that boltz supports, and loads in newer ones that accept it.
It chooses its vectors when it runs, up to the widest that BOLTZ_VECTORS allows. It lies in `core`
because a Potts model's goodness calls it too (see `couple`).
"""

import ctypes
import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

import jax

from boltz.core import checks, platforms
from boltz.core.errors import InputError
from boltz.core.native import sources

MACHINE, GRAPH, POTTS = "boltz_machine", "boltz_graph", "boltz_potts"
COUPLE, OUTER = "boltz_couple", "boltz_outer"
LANES = {"portable": 4, "avx2": 8, "avx512": 16}

_REINSTALL = "Install boltz again, with a C++17 compiler on the PATH"


class Library(NamedTuple):
    vectors: str | None  # the instructions in use, or None if it cannot be used
    obstacle: str = ""


def vectors() -> str | None:
    """The instructions with which the back end that was asked for runs it on a CPU, if it does."""
    if platforms.asked() not in ("auto", "native"):
        return None
    if (loaded := load()).vectors is None and platforms.asked() == "native":
        raise InputError(f'The back end "native" was asked for, but {loaded.obstacle}.')
    return loaded.vectors


@functools.cache
def load() -> Library:
    if (path := _built()) is None:
        return Library(None, f"the native kernels were not built. {_REINSTALL}")
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        return Library(None, f"the native kernels cannot be loaded ({error}). {_REINSTALL}")
    if library.boltz_sources() % 2**32 != sources.checksum():
        return Library(None, f"the native kernels were built from other sources. {_REINSTALL}")
    built, offered = divmod(library.boltz_interface(), 1000), _interface()
    # XLA takes a handler that is a little older than itself, but never a newer one.
    if built[0] != offered[0] or built > offered or not _register(library):
        return Library(None, f"the native kernels do not suit this jaxlib. {_REINSTALL}")
    asked = os.environ.get("BOLTZ_VECTORS") or "avx512"
    checks.one_of("BOLTZ_VECTORS", asked, tuple(LANES))
    lanes = min(LANES[asked], library.boltz_lanes())
    return Library(next(name for name in LANES if LANES[name] == lanes))


def _built() -> Path | None:
    """The latest build. Its name says which Python made it, but any other can load it."""
    return max(sources.FOLDER.glob("_sweeps*.so"), key=os.path.getmtime, default=None)


def _interface() -> tuple[int, ...]:
    """The version of the installed jaxlib's interface for foreign functions."""
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    text = header.read_text("utf-8") if header.exists() else ""
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M\w+ (\d+)", text))) or (-1, -1)


def _register(library: ctypes.CDLL) -> bool:
    try:
        # Once the back end is up, XLA refuses a handler here, and not by failing to start.
        jax.local_devices(backend="cpu")
        for name in (MACHINE, GRAPH, POTTS, COUPLE, OUTER):
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)))
    except RuntimeError:
        return False
    return True
