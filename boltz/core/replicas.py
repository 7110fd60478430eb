"""Bootstrap replicas: the same model, fitted to other resamples of its data."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from boltz.core.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Replicas(Sequence):
    """A sequence of models, each built when it is asked for, so that they never fill a device.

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
