"""What the library asks of a model and of a sampler."""

from typing import Any, ClassVar, Protocol

import jax
import numpy as np
from flax import nnx

from boltz.core.coding import Coding
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.ladder import Ladder
from boltz.core.order import Order
from boltz.core.structures import Structure

Parameters = dict[str, Any]  # arrays, nested as the model's attributes are
Diagnostics = dict[str, jax.Array]


class Model(Protocol):
    """A Flax NNX module with p(x) ∝ exp G(x)."""

    columns: Columns

    def goodness(self, states: jax.Array) -> jax.Array:
        """G: [batch, columns] -> [batch]."""

    def structure(self) -> Any:
        """The same goodness as a `Form`: a function of the units, for the algorithms."""

    def coding(self) -> Coding:
        """How columns become units."""

    def check(self) -> None:
        """Raises an InputError if the present parameters define no distribution."""


class Matrix(nnx.Param):
    """The weights of a hidden layer, whose exact gradient the default optimiser orthogonalises."""


class Directed(Protocol):
    """A Flax NNX module with p(x) = Πᵢ p(xᵢ | those before it). See `models.directed`."""

    columns: Columns
    turns: Order
    layers: tuple[int, ...]
    bias: Any
    centre: Any
    UNIT_AXES: ClassVar[Any]

    @property
    def width(self) -> int: ...

    def coding(self) -> Coding: ...

    def log_prob(self, rows: Any) -> jax.Array: ...

    def log_conditionals(self, rows: Any) -> jax.Array: ...

    def log_cell_conditionals(self, rows: jax.Array) -> jax.Array: ...

    def fields_of(self, states: jax.Array) -> jax.Array: ...

    def first_memory(self, count: int) -> Any: ...

    def field_at(
        self, memory: Any, drawn: jax.Array, rank: jax.Array, units: jax.Array
    ) -> jax.Array: ...

    def remember(
        self, memory: Any, drawn: jax.Array, rank: jax.Array, units: jax.Array, new: jax.Array
    ) -> Any: ...


class Sampler(Protocol):
    """A source of dreams. Its state is a pytree with the attribute `states`: [chains, columns]."""

    def init(self, key: jax.Array, model: Any, num_chains: int) -> Any:
        """Returns the first state."""

    def step(self, key: jax.Array, model: Any, state: Any) -> tuple[Any, Any]:
        """Returns the next state, and diagnostics."""


def dotted(path: tuple) -> str:
    """The name of an array in a tree, such as "net.layers.0.kernel"."""
    return jax.tree_util.keystr(path, simple=True, separator=".")


def columns_of(model: Any) -> Columns:
    return as_model(model).columns


def as_model(model: Any) -> Model:
    if not all(hasattr(model, name) for name in ("columns", "goodness", "structure")):
        raise InputError(
            f"The model is of type {type(model).__name__}. Give a boltz model, such as the .model "
            "of a run or the result of boltz.load, or wrap a Flax module in boltz.Undirected or "
            "boltz.Directed."
        )
    return model


def once(model: Any) -> Any:
    """The model's structure, in the form that holds each coupling once."""
    return getattr(model, "triangle", model.structure)()


def is_linear(model: Any) -> bool:
    """Whether its parameters are the arrays of a pairwise structure, and so can be set from one."""
    return hasattr(model, "parameters_of") and model.structure().pairwise


def ladder_of(model: Any) -> Ladder:
    """The model's ladder, or an empty one."""
    ladder = getattr(model, "ladder", None)
    return ladder if ladder is not None and ladder.suits(model.structure()) else Ladder()


def checked_structure(model: Any) -> Structure:
    """The structure of a model whose parameters are at hand, and sound."""
    structure = as_model(model).structure()
    check_finite((structure, model.coding()))
    model.check()
    return structure


def check_model(model: Any) -> None:
    checked_structure(model)


def check_finite(parameters: Any) -> None:
    arrays = (x for x in jax.tree.leaves(parameters) if jax.numpy.issubdtype(x.dtype, np.floating))
    if not all(np.isfinite(x).all() for x in arrays):
        raise InputError(
            "The model has parameters that are NaN or infinite. "
            "If training diverged, train again with a lower learning rate."
        )
