"""Which kernels run the sweeps, as `backend=` or BOLTZ_BACKEND asks.

    native      C++, on a CPU, for pairwise models with no filters or real units
    jax         the reference, which goes from site to site; it takes everything, on any device
    parallel    plain JAX with no loop over sites, in float32 (see `fixed_point`)
    gpu         the same, with products on the matrix units (see `split`)

"auto" is the first that serves of native and jax on a CPU. On an accelerator it is gpu where the
products are large, and else parallel. On a CPU those two are slower, and serve to rehearse. A model
that the chosen kernels do not take gets the jax ones.

All use the same random numbers and visit the sites in the same order, so they make the same draws,
rounding ties aside. A tie sends that chain another way, so long runs agree only in distribution.
"""

import jax

from boltz.core import platforms
from boltz.core.blocks import Blocks
from boltz.core.native import library
from boltz.core.platforms import asked, using
from boltz.core.structures import Dense, Layered, Structure
from boltz.core.terms import HigherOrder
from boltz.kernels import native

__all__ = ["asked", "describe", "has_parallel_form", "uses_matrix_units", "using", "vectors_for"]

# As few as were timed on an H100, where they still won, though float32 takes one kernel less.
_LEAST_PRODUCTS = 2**20


def vectors_for(structure: Structure) -> str | None:
    """The instructions of the native kernel that sweeps it on a CPU, if one does."""
    return library.vectors() if native.supports(structure) else None


def has_parallel_form(structure: Structure, num_chains: int) -> bool:
    """Whether an accelerator has a kernel of its own for it."""
    if isinstance(structure, HigherOrder):
        return structure.driver is None
    if isinstance(structure, Blocks):
        return structure.pairs.complete
    return isinstance(structure, Dense) or uses_matrix_units(structure, num_chains)


def uses_matrix_units(structure: Structure, num_chains: int) -> bool:
    """Whether its parallel sweep multiplies in bfloat16, in which real units are not exact."""
    if not isinstance(structure, Dense | Layered) or structure.space.has_reals:
        return False
    if asked() in ("parallel", "gpu"):
        return asked() == "gpu"
    if structure.num_couplings * num_chains < _LEAST_PRODUCTS:
        return False
    # NVIDIA's cards before 8.0, such as the T4, would convert each part back to float32.
    capabilities = (str(getattr(x, "compute_capability", "")) for x in jax.local_devices())
    return not any(x[:2] in ("5.", "6.", "7.") for x in capabilities)


def describe(structure: Structure) -> str:
    """The kernels that sweep it on the default device, for a log."""
    if platforms.is_parallel():
        return "parallel kernels"
    if asked() == "jax":
        return "JAX kernels"
    if vectors := vectors_for(structure):
        return f"native kernels ({vectors})"
    if not native.supports(structure):
        return "JAX kernels, as the native ones take no networks, filters or real units"
    return f"JAX kernels, as {library.load().obstacle}"
