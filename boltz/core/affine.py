"""Whether a function is affine in an argument, proved from the operations that it is made of.

Trying it on some states would prove nothing, and an exact sum has no Metropolis test behind it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal

CONSTANT, AFFINE, CURVED = range(3)  # degrees

_LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "copy", "concatenate", "stack"),
    *("reshape", "squeeze", "transpose", "broadcast_in_dim", "slice", "split", "pad", "rev"),
}
_LINEAR_IN_FIRST = {"div", "gather", "dynamic_slice", "convert_element_type"}
_PRODUCTS = {"mul", "dot_general", "conv_general_dilated"}


def is_affine(function: Callable[..., Any], *arguments: Any) -> bool:
    """In the last of its `arguments`, which is one array. What cannot be proved is false."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    return max(_degrees(jaxpr, [CONSTANT] * (len(jaxpr.invars) - 1) + [AFFINE])) <= AFFINE


def _degrees(jaxpr: Any, given: Sequence[int]) -> list[int]:
    """Of its results, from those of its arguments."""
    known = dict(zip(jaxpr.invars, given, strict=True))

    def read(variables: Sequence[Any]) -> list[int]:
        return [CONSTANT if isinstance(x, Literal) else known.get(x, CONSTANT) for x in variables]

    for step in jaxpr.eqns:
        name, found = step.primitive.name, read(step.invars)
        if name in ("jit", "pjit"):
            results = _degrees(step.params["jaxpr"].jaxpr, found)
        else:
            results = [_degree(name, found, x.aval) for x in step.outvars]
        known.update(zip(step.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _degree(name: str, found: list[int], result: Any) -> int:
    if not any(found):
        return CONSTANT
    if not jnp.issubdtype(result.dtype, jnp.floating):
        return CURVED
    if name in _LINEAR or (name in _LINEAR_IN_FIRST and not any(found[1:])):
        return max(found)
    if name == "select_n" and not found[0]:
        return max(found)
    return min(sum(found), CURVED) if name in _PRODUCTS else CURVED
