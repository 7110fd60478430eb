"""What every model shares, and what every undirected one does."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks, values
from boltz.core.attached import Attached
from boltz.core.coding import Coding
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.ladder import Ladder
from boltz.core.protocols import Parameters
from boltz.core.replicas import Replicas, checked_replicas
from boltz.core.structures import Structure
from boltz.core.units import Unit
from boltz.models import written

# Of an array of weights, and of those of its axes that begin with the visible units.
AlongUnits = Callable[[jax.Array, Sequence[int]], jax.Array]


class Tabular(nnx.Module):
    """A Flax module that describes rows.

    `fit` and `load` attach its schema, origin, ladder and replicas. They are no leaves, and a copy
    has them too.
    """

    columns: Columns
    _attached: Attached
    _DEFINING: ClassVar[tuple[str, ...]] = ()  # the methods that say what the distribution is

    def __new__(cls, *_: Any, **__: Any) -> Self:
        model = super().__new__(cls)
        object.__setattr__(model, "_attached", Attached())
        return model

    @property
    def schema(self) -> Any:
        """The `Schema` of the data, or None."""
        return self._attached.schema

    @property
    def origin(self) -> dict[str, Any] | None:
        """What `fit` noted of the run that made the model, or None."""
        return json.loads(self._attached.origin or "null")

    @property
    def ladder(self) -> Ladder | None:
        """Earlier models from training, or None. A directed model needs none."""
        return self._attached.ladder

    @property
    def replicas(self) -> Sequence[Any] | None:
        """Its bootstrap replicas, or None. See `boltz.interval`. They belong to the parameters that
        it had when it got them, so once those have changed it has none."""
        replicas = self._attached.replicas
        if replicas is None or self._attached.replicated != _digest(self):
            return None
        if isinstance(replicas, Replicas):
            return dataclasses.replace(replicas, schema=self.schema)
        return replicas

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "replicas":
            replicas = None if value is None else checked_replicas(value, self)
            self._attach(replicas=replicas, replicated=replicas and _digest(self))
        elif name == "origin":
            self._attach(origin=None if value is None else _as_json(value))
        elif name == "schema":
            if value is not None and getattr(value, "width", None) != self.num_visible:
                raise InputError(
                    f"schema is {value!r}, but must be None, or that of {self.num_visible} columns."
                )
            self._attach(schema=value and value.of(self.columns))
        elif name == "ladder":
            structure = getattr(self, "structure", None)
            suits = isinstance(value, Ladder) and (structure is None or value.suits(structure()))
            if value is not None and not suits:
                raise InputError(
                    f"ladder is {value!r}, but must be None, or a Ladder from a model of this "
                    "shape."
                )
            self._attach(ladder=value)
        elif name in self._DEFINING and callable(value):
            raise InputError(
                f"{name} cannot be assigned to one model: training works on copies, and a function "
                f"that was assigned would not read their parameters. Define {name} in a subclass "
                f"of {type(self).__name__}."
            )
        else:
            super().__setattr__(name, value)

    @classmethod
    def has_own_code(cls) -> bool:
        """Whether a subclass has a say in the distribution, so that a file cannot describe it."""
        return written.depth(cls, cls._DEFINING) < len(cls.__mro__)

    @classmethod
    def _unfilled(cls, *sizes: Any, **options: Any) -> Self:
        """A constructor's model, whose family's arrays are yet to be assigned."""
        family: Any = cls  # its constructor, unlike this one, takes rngs

        def build() -> Any:
            return family(*sizes, **options, rngs=nnx.Rngs(0))

        return build() if cls.has_own_code() else nnx.eval_shape(build)

    def _attach(self, **changes: Any) -> None:
        object.__setattr__(self, "_attached", dataclasses.replace(self._attached, **changes))

    def coding(self) -> Coding:
        return Coding(self.columns)

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        """Settings for which the family knows better. `variance` sums the units', as bits."""
        return {}

    def relative_rates(self) -> Parameters:
        """Factors on the default optimiser's steps, for the parameters that need one."""
        return {}

    def along_units(self, change: AlongUnits) -> Parameters:
        """The parameters, with each array of weights on the visible units changed."""
        return nnx.to_pure_dict(nnx.state(self, nnx.Param))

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
    """p(x) ∝ exp G(x). A family gives `structure`, which promises that G has a form for which
    there is a tuned kernel. A subclass that overrides `goodness` alone makes no such promise."""

    _DEFINING = ("goodness", "structure")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        none = len(cls.__mro__)
        goodness, promise = (written.depth(cls, [name]) for name in cls._DEFINING)
        if goodness < none and cls._inherited is Machine._inherited:
            # What `super().goodness` is to mean: the last structure from before it was overridden.
            bases = (x for x in cls.__mro__ if issubclass(x, Machine))
            parent = next(x for x in bases if x.goodness is Machine.goodness)
            cls._inherited = parent.structure  # type: ignore[method-assign]
        if goodness < promise:
            written.follow_goodness(cls)
        elif promise < none:
            cls.triangle = cls.structure  # type: ignore[attr-defined]

    def structure(self) -> Structure:
        raise NotImplementedError

    def _inherited(self) -> Any:
        """The structure of the family's own G, whatever a subclass adds to that."""
        return self.structure()

    def family_goodness(self, states: jax.Array) -> jax.Array:
        """That G, of units."""
        return self._inherited().goodness(states)

    def goodness(self, states: Any) -> jax.Array:
        """G: [batch, units] -> [batch]. The visible units come first; a category is its code.

        A column in bins counts by its bin alone. `boltz.score` adds the density within the bin.
        """
        states = jnp.asarray(states, jnp.float32)
        if states.shape[-1:] != (self.columns.size,):
            raise InputError(
                f"states has the shape {list(states.shape)}, but the model has {self.num_visible} "
                f"visible and {self.num_hidden} hidden units, so it must be [batch, "
                f"{self.columns.size}]. boltz.day adds the hidden units to rows of data."
            )
        if self.columns.coded.any() and not isinstance(states, jax.core.Tracer):
            values.codes(np.asarray(states), self.columns)
        return self.family_goodness(self.coding().encode(states))


def _digest(model: Tabular) -> bytes:
    """Of the arrays' values, wherever they lie."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(model):
        known = isinstance(leaf, jax.Array | np.ndarray) and not isinstance(leaf, jax.core.Tracer)
        if known and jnp.issubdtype(leaf.dtype, jnp.number):
            digest.update(np.ascontiguousarray(leaf, np.float32).data)
    return digest.digest()


def _as_json(origin: Any) -> str:
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(origin, dict):
            return json.dumps(origin)
    raise InputError(f"origin is {origin!r}, but must be None, or a dict that JSON can hold.")


def check_room(*shape: int) -> None:
    """Refuses an array of weights that cannot fit."""
    what = " × ".join(f"{size:,}" for size in shape)
    checks.memory(f"{what} weights", 12 * int(np.prod(shape, dtype=float)), "Use fewer units.")
