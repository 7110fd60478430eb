"""What a model carries besides its distribution, and how that passes to a copy.

JAX and Flax copy a model by taking it apart into arrays and a definition, which is also the key of
their compile caches. So the definition has to hold these things for a copy to get them, and yet no
cache may keep the large ones alive, or hand one model's to another.
"""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any, Self

import jax
from flax import nnx
from flax.nnx import graphlib, tracers

from boltz.core.ladder import Ladder


@dataclasses.dataclass(frozen=True, eq=False)
class Attached:
    """A node with no leaves. It is replaced, never changed, so copies can share its parts."""

    schema: Any = dataclasses.field(default=None, repr=False)
    origin: str | None = dataclasses.field(default=None, repr=False)  # as JSON
    ladder: Ladder | None = dataclasses.field(default=None, repr=False)
    replicas: Sequence[Any] | None = dataclasses.field(default=None, repr=False)
    # The digest of the parameters that the replicas belong to.
    replicated: bytes | None = dataclasses.field(default=None, repr=False)

    def light(self) -> "Attached":
        return Attached(self.schema, self.origin)


def bare(module: Any) -> Any:
    """A copy of a model or a network, in which no model has anything attached."""
    module = nnx.clone(module)
    for _, part in nnx.iter_modules(module):
        if isinstance(getattr(part, "_attached", None), Attached):
            object.__setattr__(part, "_attached", Attached())
    return module


class _InTree:
    """In a pytree's definition. All are equal, so that any two models of one shape can be mapped
    over together and share compiled code. That code must then serve them all, and so gets none."""

    def __init__(self, attached: Attached) -> None:
        self._light, self._whole = attached.light(), weakref.ref(attached)
        self._level = tracers.TraceState()

    def attached(self) -> Attached:
        return (self._whole() or self._light) if self._level.is_valid() else Attached()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _InTree)

    def __hash__(self) -> int:
        return 0

    def __reduce__(self) -> tuple:
        return _InTree, (self._light,)

    def __repr__(self) -> str:
        return "..."


class _InGraph:
    """In the definition that `nnx.split` gives, which may outlive its model.

    Compiled code can return one as it stands, as it does with an `nnx.TrainState`. So two are equal
    only if their schemas and origins are, and each lets go of the rest at the first sign of a
    cache: being compared, or being merged in a trace.
    """

    def __init__(self, attached: Attached) -> None:
        self._attached, self._level = attached, tracers.TraceState()

    def attached(self) -> Attached:
        if not self._level.is_valid():
            self._let_go()
        return dataclasses.replace(self._attached)

    def _let_go(self) -> tuple[Any, str | None]:
        self._attached = self._attached.light()
        return self._attached.schema, self._attached.origin

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _InGraph) and self._let_go() == other._let_go()

    def __hash__(self) -> int:
        return 0

    def __deepcopy__(self, _: Any) -> Self:
        return type(self)(self._attached)

    def __repr__(self) -> str:
        return "..."


def _keep(*_: Any) -> None:
    """A transform such as `nnx.jit` refills the caller's model, which keeps what it carried."""


jax.tree_util.register_pytree_node(
    Attached, lambda attached: ((), _InTree(attached)), lambda held, _: held.attached()
)
graphlib.register_graph_node_type(
    Attached,
    flatten=lambda attached: ((), _InGraph(attached)),
    create_empty=_InGraph.attached,
    set_key=_keep,
    pop_key=_keep,
    clear=_keep,
    init=_keep,
)
nnx.register_data_type(Attached)
