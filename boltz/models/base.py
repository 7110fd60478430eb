"""What every model shares, and what every undirected one does."""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from boltz.core import checks, values
from boltz.core.attached import Attached, Replicas, checked_replicas
from boltz.core.coding import Coding
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.files import AnyPath
from boltz.core.ladder import Ladder
from boltz.core.protocols import Parameters
from boltz.core.units import Unit
from boltz.models import FAMILIES, RECIPES, DefaultUnits, Recipe, soundness, written

# Of an array of weights, and of those of its axes that begin with the visible units.
AlongUnits = Callable[[jax.Array, Sequence[int]], jax.Array]

Build = TypeVar("Build", bound=Callable[..., Any])


def _is_shipped(cls: type) -> bool:
    return cls.__module__.startswith("boltz.")


class Tabular(nnx.Module):
    """What every model is: a Flax NNX module with p(x) ∝ exp G(x), where G is `goodness`.

    A row has an entry for each visible column, and a state has those and then the hidden units. In
    weights and biases, a categorical column takes up an entry for each of its states.

    A subclass of any family may override `goodness`, call the family's, and add parameters. It is
    then sampled, scored and fitted as written, like a network: without the family's fast kernels,
    centring or masks, and with its hidden units enumerated or annealed. Its couplings cannot be
    exported, and its file loads with `like=`. `structure` only promises a faster form of the same
    G, so overriding that changes no model.

    `fit` and `load` attach its `schema`, `origin`, `ladder` and `replicas`. They are no leaves of
    the pytree, and a copy has them too.
    """

    FAMILY: ClassVar[str | None] = None  # its name in files
    normalised: ClassVar[bool] = False
    columns: Columns
    _attached: Attached
    _DEFINING: ClassVar[tuple[str, ...]] = ("goodness", "structure")  # what the distribution is

    def __init_subclass__(cls, family: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if family is not None:
            cls.FAMILY, FAMILIES[family] = family, cls
        changed: Any = cls
        if not cls._keeps_promise():
            changed.structure, changed.normalised = written.as_network, False
        elif _is_shipped(cls) and cls.structure not in (Tabular.structure, written.as_network):
            changed.family_structure = cls.structure
        if cls._depth("structure") < cls._depth("triangle"):
            changed.triangle = cls.structure

    @classmethod
    def _keeps_promise(cls) -> bool:
        return cls._depth("structure") <= cls._depth("goodness")

    @classmethod
    def _depth(cls, *names: str) -> int:
        """How far along its bases one of `names` is first defined."""
        found = (i for i, base in enumerate(cls.__mro__) if vars(base).keys() & names)
        return next(found, len(cls.__mro__))

    @classmethod
    def recipe(
        cls,
        *keys: str,
        name: str | None = None,
        units: DefaultUnits = "mixed",
        grouped: bool = True,
    ) -> Callable[[Build], Build]:
        """Registers `build(num_columns, config, *, units, rngs, **roles)` as a `model.family`.

        Args:
            keys: The `model` keys that it reads from its `Config`. But "hidden_units", if that is
                among them and set, is passed as an argument.
            name: By default, the family's.
            units: What the columns are taken for by default.
            grouped: Whether one-hot groups that are found in the data count as one unit each.
        """

        def register(build: Build) -> Build:
            assert cls.FAMILY is not None
            RECIPES[name or cls.FAMILY] = Recipe(build, cls.FAMILY, keys, units, grouped)
            return build

        return register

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
        """What `fit` noted of the run that made the model, or None: a checksum of its table, its
        score, and any penalty that cross-validation chose.
        """
        return json.loads(self._attached.origin or "null")

    @property
    def ladder(self) -> Ladder | None:
        """A `Ladder` of earlier models from training, or None. A directed model needs none."""
        return self._attached.ladder

    @property
    def replicas(self) -> Sequence[Any] | None:
        """Its bootstrap replicas, or None. See `boltz.interval`. They belong to the parameters that
        it had when it got them, so once those have changed it has none."""
        replicas = self._attached.replicas
        if replicas is None or self._attached.replicated != checksum(self):
            return None
        if isinstance(replicas, Replicas):
            return dataclasses.replace(replicas, schema=self.schema)
        return replicas

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "replicas":
            replicas = None if value is None else checked_replicas(value, self)
            self._attach(replicas=replicas, replicated=replicas and checksum(self))
        elif name == "origin":
            self._attach(origin=None if value is None else _as_json(value))
        elif name == "schema":
            if value is not None and getattr(value, "width", None) != self.num_visible:
                raise InputError(
                    f"schema is {value!r}, but must be None, or that of {self.num_visible} columns."
                )
            self._attach(schema=value and value.of(self.columns))
        elif name == "ladder":
            suits = isinstance(value, Ladder) and value.suits(self.structure())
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
        return any(vars(x).keys() & cls._DEFINING for x in cls.__mro__ if not _is_shipped(x))

    @classmethod
    def _unfilled(cls, *sizes: Any, **options: Any) -> Self:
        """A constructor's model, whose family's arrays are yet to be assigned."""
        family: Any = cls  # its constructor, unlike this one, takes rngs

        def build() -> Any:
            return family(*sizes, **options, rngs=nnx.Rngs(0))

        return build() if cls.has_own_code() else nnx.eval_shape(build)

    def _assign(self, arrays: dict[str, Any]) -> None:
        """Sets each named variable, or list of variables, from an array of its own shape."""
        for name, given in arrays.items():
            held = getattr(self, name)
            if isinstance(held, nnx.Variable):
                each = {name: (held, given)}
            elif hasattr(given, "__len__") and len(given) == len(held):
                each = {f"{name}[{i}]": (held[i], given[i]) for i in range(len(held))}
            else:
                raise InputError(f"{name} must list {len(held)} arrays, one for each layer.")
            for title, (variable, array) in each.items():
                nnx.update(variable, jnp.asarray(checks.parameter(title, array, variable.shape)))

    def _attach(self, **changes: Any) -> None:
        object.__setattr__(self, "_attached", dataclasses.replace(self._attached, **changes))

    def goodness(self, states: Any) -> jax.Array:
        """G: [batch, columns] -> [batch]. The visible units come first; a category is its code."""
        raise NotImplementedError

    def structure(self) -> Any:
        """G as a function of units, in a form that a kernel knows."""
        raise NotImplementedError

    def family_structure(self) -> Any:
        """That of the family's own G, whatever a subclass adds to it. None if it has none."""
        return None

    def check(self) -> None:
        """Raises an InputError if the present parameters define no distribution."""
        if written.is_written(self):
            soundness.check(self.structure())
        self.check_normalisable()

    def check_normalisable(self) -> None:
        """Raises an Overflow if a goodness of the user's own lets its real columns escape."""
        if self.columns.real.any() and not (structure := self.structure()).pairwise:
            soundness.check_tails(structure, self.columns)

    def check_batch_statistics(self) -> None:
        """Before it learns."""
        soundness.refuse_running_layers(soundness.running_layers(self))

    def normalisable(self, least_log_scale: jax.Array) -> Parameters:
        """The nearest parameters that keep its Gaussian columns a distribution."""
        return nnx.to_pure_dict(nnx.state(self, nnx.Param))

    def check_as_it_learns(self, rows: np.ndarray, *, everywhere: bool) -> None:
        """G must be finite on `rows` of units. With `everywhere`, what was declared of it must hold
        for any parameters, and not only because some of them begin at zero."""
        if written.is_written(self):
            hidden = np.ones((len(rows), self.num_hidden))
            soundness.check_finite(self.structure(), np.hstack([rows, hidden]))

    def is_unstarted(self) -> bool:
        """Whether the visible biases are a constructor's, so that `fit` should call `start`."""
        return False

    def is_untrained(self) -> bool:
        """Whether the parameters could be a constructor's. Nothing tells that of a subclass's."""
        return not written.is_written(self) and self._is_untrained()

    def has_first_weights(self) -> bool | None:
        """Whether what couples its columns is as a constructor leaves it. None if nothing tells.

        `fit` sets the visible biases from the data before its first step, so those say nothing.
        """
        return None if self.has_own_code() else self._has_first_weights()

    def _is_untrained(self) -> bool:
        return False

    def _has_first_weights(self) -> bool | None:
        return None

    def particulars(self) -> dict[str, Any]:
        """What tells it from others of its family with the same columns, as JSON."""
        return {}

    def to_file(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments that a file holds, and any further entries for its header."""
        return self.to_arrays(), {}  # type: ignore[attr-defined]

    @classmethod
    def from_file(cls, arguments: dict[str, Any], source: "Source") -> Self:
        """The inverse of `to_file`."""
        for name, value in arguments.items():
            if isinstance(value, dict):  # a list of arrays
                arguments[name] = [value[str(index)] for index in range(len(value))]
        return cls.from_arrays(**arguments)  # type: ignore[attr-defined]

    def coding(self) -> Coding:
        return Coding(self.columns)

    def training_defaults(self, num_rows: float, variance: float) -> dict[str, Any]:
        """Settings for which the family knows better. `variance` sums the units', as bits."""
        return {}

    def along_units(self, change: AlongUnits) -> Parameters:
        """The parameters, with each array of weights on the visible units changed."""
        return nnx.to_pure_dict(nnx.state(self, nnx.Param))

    @property
    def num_visible(self) -> int:
        """How many columns a row has."""
        return self.columns.num_visible

    @property
    def num_hidden(self) -> int:
        """How many hidden units follow them in a state. A directed model has none."""
        return self.columns.num_hidden

    @property
    def units(self) -> Unit | tuple[Unit, ...]:
        """The type of all the columns, or a tuple with that of each."""
        return self.columns.units

    @property
    def hidden_units(self) -> str:
        """Their type: "binary" or "spin"."""
        return self.columns.hidden_units

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        """The sets of binary columns of which exactly one is on."""
        return self.columns.groups

    @property
    def label(self) -> int | None:
        """The column that holds the class, or None."""
        return self.columns.label

    @property
    def inputs(self) -> tuple[int, ...]:
        """The columns that are always given."""
        return self.columns.inputs


class Machine(Tabular):
    """An undirected model. Its `goodness` is an equation in the units that `as_units` gives."""

    def _set_scales(self, centre: Any, log_scale: Any, kind: type = nnx.Param) -> None:
        """Of the Gaussian columns, if there are any. `kind` is the Variable of the second."""
        count = int(self.columns.real.sum())
        centre, log_scale = (
            checks.parameter(name, np.zeros(count) if value is None else value, (count,))
            for name, value in (("centre", centre), ("log_scale", log_scale))
        )
        if count:
            self.centre = nnx.Variable(jnp.asarray(centre))
            self.log_scale = kind(jnp.asarray(log_scale))

    def _scales(self) -> dict[str, np.ndarray]:
        names = ("centre", "log_scale") if self.columns.real.any() else ()
        return {name: np.array(getattr(self, name)[...]) for name in names}

    def coding(self) -> Coding:
        if not self.columns.real.any():
            return Coding(self.columns)
        return Coding(self.columns, lax.stop_gradient(self.centre[...]), self.log_scale[...])

    def check(self) -> None:
        if self.columns.real.any() and np.abs(self.log_scale[...]).max() > 80:
            raise InputError(
                f"log_scale reaches ±{np.abs(self.log_scale[...]).max():g}, so a Gaussian column "
                "has a scale of zero or infinity, and the model cannot be normalised."
            )
        super().check()

    def as_units(self, states: Any) -> jax.Array:
        """[batch, columns] -> [batch, units]: a category is one-hot, and a Gaussian column is its
        standardised value. A hidden unit may be at its mean.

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
        return self.coding().encode(states)


class Source(NamedTuple):
    """The file that a model is read from. `code_for(columns)` builds the user's model or net."""

    path: AnyPath
    header: dict[str, Any]
    code_for: Callable[[int], Any] | None


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """aᵀb, for each state."""
    return (a * b).sum(-1)


def checksum(model: nnx.Module) -> bytes:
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


def refuse_roles(roles: dict[str, Any]) -> None:
    """For a recipe whose family shares its weights among the columns."""
    for name in (name for name, value in roles.items() if value not in (None, [])):
        raise InputError(f"This family treats all columns alike, so it takes no {name}. Unset it.")


def check_room(*shape: int) -> None:
    """Refuses an array of weights that cannot fit."""
    what = " × ".join(f"{size:,}" for size in shape)
    checks.memory(f"{what} weights", 12 * int(np.prod(shape, dtype=float)), "Use fewer units.")
