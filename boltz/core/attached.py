"""What a model carries besides its distribution, and how that passes to a copy.

JAX and Flax copy a model by taking it apart into arrays and a definition, which is also the key of
their compile caches. So the definition has to hold these things for a copy to get them, and yet no
cache may keep the large ones alive, or hand one model's to another.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np
from flax import nnx
from flax.nnx import tracers

from boltz.core import compat
from boltz.core.errors import InputError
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
    for _, part in compat.modules(module):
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
compat.graphlib.register_graph_node_type(
    Attached,
    flatten=lambda attached: ((), _InGraph(attached)),
    create_empty=_InGraph.attached,
    set_key=_keep,
    pop_key=_keep,
    clear=_keep,
    init=_keep,
)
nnx.register_data_type(Attached)


@dataclasses.dataclass(frozen=True, eq=False)
class Replicas(Sequence):
    """Bootstrap replicas: the same model, fitted to other resamples of its data. Each is built when
    it is asked for, so that they never fill a device.

    Attributes:
        resampled: What was drawn again, such as "row" or "block of 40 rows", if that is known.
        schema: That of the model which they belong to.
        settled: Whether they were fitted on beyond a penalty or a stop that held their model back.
    """

    size: int
    build: Callable[[int], Any] = dataclasses.field(repr=False)
    resampled: str | None = None
    schema: Any = dataclasses.field(default=None, repr=False)
    settled: bool = False

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.size)[index]
        if isinstance(chosen, range):
            return dataclasses.replace(
                self, size=len(chosen), build=lambda i: self.build(chosen[i])
            )
        model = self.build(chosen)
        model.schema = self.schema
        return model

    def __reduce__(self) -> tuple:
        """`build` may hold a run's compiled code, so a pickle holds their arrays instead."""
        build = functools.partial(_on_device, [jax.device_get(model) for model in self])
        return Replicas, (self.size, build, self.resampled, self.schema, self.settled)


def _on_device(models: Sequence[Any], index: int) -> Any:
    return jax.tree.map(jax.numpy.array, models[index])


def checked_replicas(replicas: Any, model: Any) -> Sequence[Any]:
    """Returns `replicas` as a sequence that its giver cannot change."""
    if hasattr(replicas, "columns") or isinstance(replicas, str) or not np.iterable(replicas):
        raise InputError(
            f"replicas is of type {type(replicas).__name__}, but must be None, or a list of models."
        )
    lazy = isinstance(replicas, Replicas)
    replicas = replicas if lazy else tuple(replicas)
    if len(replicas) < 2:
        raise InputError(f"replicas holds {len(replicas)} models, but a spread needs 2 or more.")
    for index, replica in enumerate(replicas[:1] if lazy else replicas):
        if type(replica) is not type(model) or _form(replica) != _form(model):
            raise InputError(
                f"replicas[{index}] is not a {type(model).__name__} with the shape and the units "
                "of this one. Give the same model, fitted to other resamples of the data."
            )
    return replicas


def _form(model: Any) -> tuple[Any, list[tuple[int, ...]]]:
    return model.columns, [np.shape(leaf) for leaf in jax.tree.leaves(model)]
