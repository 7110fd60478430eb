"""What every model shares, and what every undirected one does."""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks, values
from boltz.core.coding import Coding
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.ladder import Ladder
from boltz.core.replicas import Replicas, checked_replicas
from boltz.core.structures import Structure
from boltz.core.units import Unit

# Kept apart from the modules, so that these are neither leaves nor a part of the tree's type.
_LADDERS: "weakref.WeakKeyDictionary[Machine, Ladder | None]" = weakref.WeakKeyDictionary()
_REPLICAS: "weakref.WeakKeyDictionary[Tabular, Any]" = weakref.WeakKeyDictionary()
_SCHEMAS: "weakref.WeakKeyDictionary[Tabular, Any]" = weakref.WeakKeyDictionary()


class Tabular(nnx.Module):
    """A Flax module that describes rows."""

    columns: Columns

    @property
    def schema(self) -> Any:
        """The `Schema` of the data, which `fit` and `load` attach, or None. A copy of the model,
        such as `jit` or `nnx.clone` makes, has none until it is assigned."""
        return _SCHEMAS.get(self)

    @property
    def replicas(self) -> Sequence[Any] | None:
        """Its bootstrap replicas, which `fit` and `load` attach, or None. See `boltz.interval`. A
        copy of the model, such as `jit` or `nnx.clone` makes, has none until they are assigned."""
        replicas = _REPLICAS.get(self)
        if isinstance(replicas, Replicas):
            return dataclasses.replace(replicas, schema=self.schema)
        return replicas

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "replicas":
            _REPLICAS[self] = None if value is None else checked_replicas(value, self)
            return None
        if name != "schema":
            return super().__setattr__(name, value)
        if value is not None and getattr(value, "width", None) != self.num_visible:
            raise InputError(
                f"schema is {value!r}, but must be None, or that of {self.num_visible} columns."
            )
        _SCHEMAS[self] = value
        return None

    def coding(self) -> Coding:
        return Coding(self.columns)

    @property
    def num_visible(self) -> int:
        return self.columns.num_visible

    @property
    def num_hidden(self) -> int:
        return self.columns.num_hidden

    @property
    def units(self) -> Unit | tuple[Unit, ...]:
        return self.columns.units

    @property
    def hidden_units(self) -> str:
        return self.columns.hidden_units

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        return self.columns.groups

    @property
    def label(self) -> int | None:
        return self.columns.label

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.columns.inputs


class Machine(Tabular):
    """p(x) ∝ exp G(x). A family gives `structure`; the rest follows."""

    @property
    def ladder(self) -> Ladder | None:
        """Earlier models from training, which `fit` and `load` attach. A copy of the model, such
        as `jit` or `nnx.clone` makes, has none until it is assigned."""
        return _LADDERS.get(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "ladder":
            return super().__setattr__(name, value)
        if value is not None and not (isinstance(value, Ladder) and value.suits(self.structure())):
            raise InputError(
                f"ladder is {value!r}, but must be None, or a Ladder from a model of this shape."
            )
        _LADDERS[self] = value
        return None

    def structure(self) -> Structure:
        raise NotImplementedError

    def goodness(self, states: Any) -> jax.Array:
        """G: [batch, units] -> [batch]. The visible units come first; a category is its code."""
        states = jnp.asarray(states, jnp.float32)
        if states.shape[-1:] != (self.columns.size,):
            raise InputError(
                f"states has the shape {list(states.shape)}, but the model has {self.num_visible} "
                f"visible and {self.num_hidden} hidden units, so it must be [batch, "
                f"{self.columns.size}]. boltz.day adds the hidden units to rows of data."
            )
        if self.columns.widths.max() > 1 and not isinstance(states, jax.core.Tracer):
            values.codes(np.asarray(states), self.columns)
        return self.structure().goodness(self.coding().encode(states))


def check_room(*shape: int) -> None:
    """Refuses an array of weights that cannot fit."""
    what = " × ".join(f"{size:,}" for size in shape)
    checks.memory(f"{what} weights", 12 * int(np.prod(shape, dtype=float)), "Use fewer units.")
