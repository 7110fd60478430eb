"""The types that a column can have."""

import dataclasses
from typing import Any

from boltz.core import checks
from boltz.core.errors import InputError

# A two-valued unit is 1 when it is on. Its type is the value that it takes when it is off.
OFF = {"binary": 0, "spin": -1}


@dataclasses.dataclass(frozen=True)
class Categorical:
    """A unit that takes one of the codes 0, 1, ..., `num_states` − 1."""

    num_states: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "num_states", checks.whole("num_states", self.num_states, 2))

    def __str__(self) -> str:
        return f"categorical:{self.num_states}"


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """A real unit v. It enters the goodness as z = (v − centre) / scale, with the term −z²/2.

    Given the other units it is normal, with the standard deviation `scale`, which is learned.
    """

    def __str__(self) -> str:
        return "gaussian"


Unit = str | Categorical | Gaussian


def parse(name: str, value: Any) -> Unit:
    """A type, from itself or from its `str`."""
    if isinstance(value, Categorical | Gaussian):
        return value
    if isinstance(value, str):
        kind, _, count = value.partition(":")
        if value in OFF:
            return str(value)
        if value == "gaussian":
            return Gaussian()
        if kind == "categorical" and count.isdecimal():
            return Categorical(int(count))
    raise InputError(
        f'{name} is {value!r}. Use "binary" (0 or 1), "spin" (-1 or 1), boltz.Categorical(n) or '
        'boltz.Gaussian(). As text, the last two are "categorical:n" and "gaussian".'
    )
