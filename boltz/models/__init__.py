"""One file for each family of models. Nothing lists them: a file in this folder registers itself.

It has a class, and a recipe:

    class Mine(Machine, family="mine"):  # its name in model files
        def goodness(self, states): ...  # `self.as_units(states)` makes categories one-hot

    @Mine.recipe("num_hidden")  # its keys in a config
    def _recipe(n, config, **options): ...

`rbm.py` is a short example. Beside `goodness`, a family may have:

- `to_arrays` and `from_arrays`, which model files and work directories need.
- `structure`, a promise that G has a form with a tuned kernel. Without it the model is sampled as a
  network is.
- `particulars`, so that a run refuses to resume as another model with the same columns.
- `training_defaults`, where it knows better than `fit`.
- `_is_untrained` and `_has_first_weights`. Without them it counts as trained.

One line in the matrix of `tests/zoo.py` then puts it through every test.
"""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, Literal, Protocol

FAMILIES: dict[str, Any] = {}
RECIPES: dict[str, "Recipe"] = {}

# What a table's columns are taken for, if a config does not say: what each seems to be, all
# categories, or all bits or all spins.
DefaultUnits = Literal["mixed", "categorical", "two-valued"]


class Config(Protocol):
    """The `model` keys that were set, and what a recipe may ask of the data.

    A value is text from a flag, or a Python value from a config file.
    """

    def __contains__(self, key: object, /) -> bool: ...

    def get(self, key: str, default: Any = None, /) -> Any: ...

    def sizes(self, key: str, default: Any) -> tuple[int, ...]:
        """Such as 500,100 or (500, 100)."""

    def shape(self, remedy: str, otherwise: tuple[int, ...] = ()) -> tuple[int, ...]:
        """Of the grid of the columns: `model.shape`, the images', `otherwise`, or else a square."""

    def columns(self, key: str) -> list[int] | None:
        """From names, numbers and ranges."""

    def sets(self, key: str) -> list[list[int]]:
        """Of columns, such as a+b+c,3+4+5."""

    def model(self, key: str) -> Any:
        """The one in the file or the run that `key` names, or None."""

    def with_keys(self, **keys: Any) -> "Config": ...

    def usual_base(self) -> str:
        """The directed family that suits the data."""

    def table(self, key: str) -> Any:
        """The numbers in the file that `key` names: `values`, `place(row, column)`, `header`."""

    def alphabet(self) -> str | None:
        """The letter of each state, if the data is an alignment."""

    def training_rows(self) -> tuple[Any, Any]:
        """And their weights, or None."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a config's `model.family` becomes a model. See `Tabular.recipe`."""

    build: Callable[..., Any]
    family: str  # of the model that it builds
    keys: tuple[str, ...]
    units: DefaultUnits
    grouped: bool

    @property
    def is_directed(self) -> bool:
        return bool(FAMILIES[self.family].normalised)


def families() -> dict[str, Any]:
    """Each class, by its name in model files."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return FAMILIES


def recipes() -> dict[str, Recipe]:
    """By the value of `model.family`."""
    families()
    return RECIPES
