"""What JAX 0.7 and Flax 0.11, which Colab has, spell otherwise than their later releases do.

Wherever both accept one spelling, the code uses that, and needs nothing from here.
tests/install/check_colab runs the notebooks and some of the tests on those versions.
"""

from collections.abc import Iterator
from typing import Any

import jax
from flax import nnx
from jax import lax
from jax._src.core import get_axis_env  # JAX has no public name for it

graphlib: Any = getattr(nnx, "graphlib", None) or nnx.graph

# Flax 0.11 finds the layers and variables in a plain list.
List: Any = getattr(nnx, "List", list)
# Flax 0.11 has no such layer, so there nothing is an instance of this.
SpectralNorm: Any = getattr(nnx, "SpectralNorm", ())


def modules(root: Any) -> Iterator[tuple[tuple, nnx.Module]]:
    """The path and value of `root` and of each module within it."""
    return ((path, x) for path, x in nnx.iter_graph(root) if isinstance(x, nnx.Module))


def varying(array: Any) -> frozenset:
    """The axes of a `shard_map` over which its type says that it differs between devices."""
    kind: Any = jax.typeof(array)
    return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma


def as_varying(array: Any, names: tuple) -> jax.Array:
    """`array`, typed as differing over these axes too."""
    if hasattr(lax, "pcast"):
        return lax.pcast(array, names, to="varying")
    return lax.pvary(array, names)  # type: ignore[attr-defined]


def mapped_axes() -> frozenset:
    """The Explicit mesh axes that an enclosing `vmap` has taken. JAX 0.7 takes none."""
    return getattr(get_axis_env(), "explicit_mesh_axis_names", frozenset())
