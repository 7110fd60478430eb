"""The types that a column can have. The readers use them, so nothing here imports JAX."""

import dataclasses
import functools
import re
from numbers import Real
from typing import Any

import numpy as np

from boltz.core.bins import LARGEST, Bins, Celled, numbers, printed, single, spelled
from boltz.core.errors import InputError

# A two-valued unit is 1 when it is on. Its type is the value that it takes when it is off.
OFF = {"binary": 0, "spin": -1}
END = 0  # the code of the end of a string


@dataclasses.dataclass(frozen=True)
class Categorical:
    """A column that takes one of the codes 0, 1, ..., `num_states` − 1. As text, "categorical:n".

    In weights and biases it takes up an entry for each state, of which exactly one is on.

    Attributes:
        num_states: Two or more.
    """

    num_states: int

    def __post_init__(self) -> None:
        count: Any = self.num_states
        count = count.item() if getattr(count, "ndim", None) == 0 else count
        if not isinstance(count, Real) or count % 1 != 0 or count < 2:
            raise InputError(f"num_states is {count!r}, but must be a whole number of 2 or more.")
        object.__setattr__(self, "num_states", int(float(count)))

    def __str__(self) -> str:
        return f"categorical:{self.num_states}"


@dataclasses.dataclass(frozen=True)
class Characters(Categorical):
    """The type of all the columns of text, as `load_data` gives it in `units`.

    A row holds a string's characters, and then the code 0, its end, to the last column. Directed
    families and networks bar a row in which a character follows an end, so each string has one
    state. A pairwise model cannot, so its likelihood errs low, as does that of a `Directed` module
    that bars none. A model of text takes no groups, label, inputs or order.

    Attributes:
        num_states: The size of the alphabet, plus one for the end.
    """

    def __str__(self) -> str:
        return f"characters:{self.num_states}"


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """A real column v. As text, "gaussian".

        z = (v − centre) / scale enters the goodness, with the further term −z²/2

    `fit` starts the centre and the scale from the training rows, so the data need no standardising.
    In a pairwise model the column is normal given the other units, and its standard deviation, the
    scale, is learned. It never falls below a hundredth of the column's own.

    Likelihoods are densities, in the column's own units. States are float32, so subtract an offset
    that would swallow a column's spread. Hidden units cannot be Gaussian.
    """

    def __str__(self) -> str:
        return "gaussian"


@dataclasses.dataclass(frozen=True)
class Levels(Celled):
    """A column that takes one of some numbers. As text, "levels:1..5" or "levels:10+20+50".

    Rows and samples hold those numbers, and any other is refused. To the model, several levels are
    a category, two are one bit that is on for the greater, and one is a constant that costs
    nothing.

    Samples are float32, so the level 0.1 comes back rounded. Either form is accepted, and `exact`
    gives back the first. Levels that are equal in float32 are refused.

    Attributes:
        values: The levels, in rising order.
    """

    values: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", numbers("values", self.values))
        values = self.means
        if not (len(values) and (np.abs(values) < LARGEST).all() and (np.diff(values) > 0).all()):
            raise InputError(
                f"The levels are [{spelled(values, ', ')}], but must be one or more finite "
                "numbers, in rising order."
            )
        for i in np.flatnonzero(np.diff(self.points) < np.finfo(np.float32).tiny)[:1]:
            raise InputError(
                f"The levels {spelled(values[i : i + 2], ' and ')} are one number in float32, "
                "which states are. Subtract an offset, or make the column categorical."
            )

    def __str__(self) -> str:
        values = self.means
        if len(values) > 2 and values[0] % 1 == 0 and (np.diff(values) == 1).all():
            return f"levels:{spelled(values[[0, -1]], '..')}"
        return f"levels:{spelled(values)}"

    @property
    def brief(self) -> str:
        if len(str(self)) <= 32 or len(self.values) <= 3:
            return str(self)
        return f"levels:{spelled(self.values[:2])}+...+{spelled(self.values[-1:])}"

    @functools.cached_property
    def means(self) -> np.ndarray:
        return np.array(self.values)

    @functools.cached_property
    def points(self) -> np.ndarray:
        return single(self.values)

    @property
    def cuts(self) -> np.ndarray:
        return self.points[1:]

    @functools.cached_property
    def _spellings(self) -> np.ndarray:
        return np.unique([self.means, self.points, printed(self.points)])

    def possible(self, values: Any) -> np.ndarray:
        return np.isin(np.asarray(values, np.float64), self._spellings)

    def exact(self, values: Any) -> np.ndarray:
        """As float64, with each level that float32 rounded put back. The rest stay as they are."""
        return np.where(self.possible(values), self.means[self.cell(values)], values)

    def name_of(self, cell: int) -> str:
        return spelled([self.values[cell]])


Unit = str | Categorical | Gaussian | Levels | Bins


def parse(name: str, value: Any) -> Unit:
    """A type, from itself or from its `str`."""
    if isinstance(value, Categorical | Gaussian | Levels | Bins):
        return value
    if isinstance(value, str):
        kind, _, rest = value.partition(":")
        if value in OFF:
            return str(value)
        if value == "gaussian":
            return Gaussian()
        if kind in ("categorical", "characters") and rest.isdecimal():
            return (Categorical if kind == "categorical" else Characters)(int(rest))
        if kind == "levels" and (ends := re.fullmatch(r"(-?\d{1,8})\.\.(-?\d{1,8})", rest)):
            return Levels(tuple(range(int(ends[1]), int(ends[2]) + 1)))
        if kind == "levels":
            return Levels(_listed(name, rest))
        if kind == "bins" and (parts := re.fullmatch("(real|whole):(.*):(.*)", rest)):
            return Bins(_listed(name, parts[2]), _listed(name, parts[3]), parts[1] == "whole")
    raise InputError(
        f'{name} is {value!r}. Use "binary" (0 or 1), "spin" (-1 or 1), boltz.Categorical(n), '
        "boltz.Gaussian(), boltz.Levels(values) or boltz.Bins.fitted(values). As text, these are "
        'such as "categorical:n", "gaussian", "levels:1..5" and "levels:10+20+50".'
    )


def _listed(name: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, re.split(r"(?<![eE])\+", text)))
    except ValueError:
        raise InputError(
            f"{name} lists {text!r}, but must list numbers, as in 1..5 or 10+20+50."
        ) from None
