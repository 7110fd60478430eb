"""The model that a config's `model` keys describe. The data gives its size and its units, and the
family's own recipe the rest.

A key's value is text from a flag, or a Python value from a config file.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from flax import nnx

from boltz import models
from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.files import expanded, located
from boltz.data import options
from boltz.data.dataset import Dataset
from boltz.data.grids import grid_of
from boltz.data.groups import detect_groups
from boltz.data.load import load_table
from boltz.data.options import listed
from boltz.models import DefaultUnits, Recipe
from boltz.runs import model_file

_DEFAULT = "bm"
_FOR_ALL = ("family", "units", "groups", "label", "inputs")


def recipe_of(family: str | None) -> Recipe:
    known, family = models.recipes(), _DEFAULT if family is None else family
    checks.one_of("model.family", family, (*sorted(known), "auto"))  # which has been settled by now
    return known[family]


def keys_of(family: str | None) -> tuple[str, ...]:
    return (*_FOR_ALL, *recipe_of(family).keys)


def build(keys: Mapping[str, Any], data: Dataset, rngs: nnx.Rngs) -> Any:
    family = keys.get("family", _DEFAULT)
    for name in sorted(keys.keys() - set(keys_of(family))):
        if name != "num_hidden" or keys[name]:
            raise InputError(f"model.{name} does not apply to the family {family}. Leave it unset.")
    options = of_columns(keys, data) | {name: keys[name] for name in keys.keys() & {"hidden_units"}}
    return recipe_of(family).build(data.train.shape[1], _Config(keys, data), rngs=rngs, **options)


class _Config(dict[str, Any]):
    """See `models.Config`."""

    def __init__(self, keys: Mapping[str, Any], data: Dataset) -> None:
        super().__init__(keys)
        self._data = data

    def sizes(self, key: str, default: Any) -> tuple[int, ...]:
        value = self.get(key, default)
        items = listed(value.strip("()[] ") if isinstance(value, str) else value)
        sizes = [int(x) if isinstance(x, str) and x.isdecimal() else x for x in items]
        return checks.sizes(f"model.{key}", sizes)

    def shape(self, remedy: str, otherwise: tuple[int, ...] = ()) -> tuple[int, ...]:
        n, image = self._data.schema.width, self._data.schema.shape
        usual = image if image and math.prod(image) == n else otherwise
        if not usual and "shape" not in self:
            usual = image_shape(self._data) or (math.isqrt(n),) * 2
        if math.prod(shape := self.sizes("shape", usual)) != n:
            raise InputError(
                f"The data's {n} columns do not make a grid of {' × '.join(map(str, shape))}. "
                f"Set model.shape, as in 28,28, {remedy}."
            )
        return shape

    def columns(self, key: str) -> list[int] | None:
        return _columns(self._data, self[key], f"model.{key}") if key in self else None

    def sets(self, key: str) -> list[list[int]]:
        return [_columns(self._data, x, f"model.{key}", "+") for x in listed(self[key])]

    def model(self, key: str) -> Any:
        if key not in self:
            return None
        if self[key] in models.recipes() and not located(self[key]).exists():
            raise InputError(
                f"model.{key} is {self[key]!r}, but a network needs the run or the file of a "
                f"trained one. Train that with --config.model.family={self[key]}, or use experts."
            )
        return model_file.load(self[key])

    def with_keys(self, **keys: Any) -> "_Config":
        return _Config({**self, **keys}, self._data)

    def usual_base(self) -> str:
        return usual_base(self._data)

    def table(self, key: str) -> Any:
        return load_table(expanded(self[key]), {"id": ""}, numbered=False)

    def alphabet(self) -> str | None:
        return self._data.schema.alphabet

    def training_rows(self) -> tuple[Any, Any]:
        return self._data.train, self._data.weights.get("train")


def usual_base(data: Dataset) -> str:
    """The directed family that suits the data."""
    return "gru" if data.schema.characters else "pixel_cnn" if image_shape(data) else "nade"


def image_shape(data: Dataset) -> tuple[int, ...] | None:
    """If the rows are images of bits or spins, with no other column."""
    schema = data.schema
    if data.units not in ("binary", "spin") or schema.label is not None or schema.groups:
        return None
    return schema.shape or grid_of(data.train)


def _columns(data: Dataset, value: Any, option: str, separator: str = ",") -> list[int]:
    schema = data.schema
    return options.columns_of(schema.names, schema.width, value, option, data.name, separator)


def of_columns(keys: Mapping[str, Any], data: Dataset) -> dict[str, Any]:
    """`units`, `groups`, `label` and `inputs`."""
    label = keys.get("label", data.label)
    label = None if label is None else data.column(label, "model.label")
    inputs = _columns(data, keys.get("inputs", ()), "model.inputs")
    family = keys.get("family")
    recipe = recipe_of(None if family == "auto" else family)
    kinds = _units(keys.get("units") or _default_units(recipe.units, data), data, label)
    given = keys.get("groups", None if recipe.grouped else "none")
    if given is None:
        groups = [
            group
            for group in data.groups
            if all((kinds if isinstance(kinds, str) else kinds[x]) == "binary" for x in group)
            and len({x in inputs for x in group}) == 1
            and label not in group
        ]
    elif isinstance(given, str) and given in ("detect", "none"):
        groups = detect_groups(data.train) if given == "detect" else []
    else:
        groups = _Config(keys, data).sets("groups")
    return {"units": kinds, "groups": groups, "label": label, "inputs": inputs}


def _default_units(usual: DefaultUnits, data: Dataset) -> str | list[str]:
    """The schema's. But images and rasters are taken to hold bits or spins, and so is a column with
    one other entry, so that grey levels and slips are reported and not modelled."""
    census, schema = data.census, data.schema
    if schema.characters:
        return data.units
    if schema.alphabet or usual == "categorical":
        return "categorical"
    if schema.shape or usual == "two-valued":
        spins = census.extent.spins & (census.extent.low < 0)
        return "spin" if 2 * spins.sum() > schema.width else "binary"
    strays = census.strays()
    return [strays.get(column, "mixed") for column in range(schema.width)]


def _units(value: Any, data: Dataset, label: int | None) -> Any:
    """One type, or a list with each column's."""
    census, count = data.census, data.schema.width
    types = listed(value)
    if len(types) == 1:
        if types[0] == "categorical":
            return census.categorical([*range(count)])
        if label is None and types[0] != "mixed":
            return types[0]
        types *= count
        if label is not None and not str(types[label]).startswith("categorical"):
            types[label] = "mixed"
    if len(types) != count:
        raise InputError(
            f"model.units lists {len(types)} types, but {data.name} has {count} columns."
        )
    judged = data.units if "mixed" in types else ""
    for column, kind in enumerate(types):
        if kind == "mixed":
            kind = judged if isinstance(judged, str) else judged[column]
            kind = (
                "categorical" if column == label and kind.startswith(("gaussian", "bins")) else kind
            )
        types[column] = census.categorical([column]) if kind == "categorical" else kind
    return types


def units_in_words(model: Any) -> str:
    """The visible units, in words."""
    types = model.units if isinstance(model.units, tuple) else [model.units] * model.num_visible
    counts = Counter(getattr(kind, "brief", kind) for kind in types)
    return ", ".join(f"{count} {kind}" for kind, count in counts.items())
