"""Subclasses that write their own goodness, and are sampled, scored and fitted by that alone."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax import lax

from boltz.core.attached import bare
from boltz.core.errors import InputError
from boltz.core.structures import Network
from boltz.models import net_checks


def depth(cls: type, names: Iterable[str]) -> int:
    """Where along its bases a class of the user's first defines one of `names`, or their number."""
    theirs = (
        index
        for index, base in enumerate(cls.__mro__)
        for name in names
        if name in vars(base)
        and vars(base)[name] is not vars(_AsWritten).get(name, _AsWritten)
        and not base.__module__.startswith("boltz.")
    )
    return next(theirs, len(cls.__mro__))


def follow_goodness(cls: Any) -> None:
    """Has every algorithm take `cls.goodness` as a network, in place of its family's form."""
    cls.structure = cls.triangle = _AsWritten.structure
    cls.normalised = False
    for name in ("check", "check_as_it_learns", "is_untrained"):
        if depth(cls, [name]) == len(cls.__mro__):
            setattr(cls, name, vars(_AsWritten)[name])


def is_written(model: Any) -> bool:
    return getattr(type(model), "structure", None) is _AsWritten.structure


def require_family_form(model: Any, what: str) -> None:
    if is_written(model):
        raise InputError(
            f"{type(model).__name__} has a goodness of its own, so {what} would describe another "
            "distribution. Read its parameters from its attributes."
        )


@dataclasses.dataclass(frozen=True)
class _Goodness:
    """`goodness` as a pure function of units. Two are equal if they can share compiled code."""

    graph: Any

    def __call__(self, parameters: Any, rest: Any, states: jax.Array) -> jax.Array:
        model = nnx.merge(self.graph, parameters, rest, copy=True)
        units = states.reshape(-1, states.shape[-1])
        columns = model.coding().decode(units)
        goodness = net_checks.one_for_each(model.goodness(columns), columns)
        if hasattr(model, "log_prob") and model.columns.binned:  # which is a density within bins
            goodness -= model.coding().log_within(columns).sum(-1)
        if model.columns.coded.any():
            # A category's code has no gradient, so the family's own G guides the proposals.
            held = nnx.merge(self.graph, lax.stop_gradient(parameters), rest, copy=True)
            guide = held.family_goodness(units)
            goodness += guide - lax.stop_gradient(guide)
        return goodness.reshape(states.shape[:-1])


class _AsWritten:
    """The methods that such a class is given."""

    def structure(self: Any) -> Network:
        if self.columns.real.any():
            raise InputError(
                f"{type(self).__name__} has a goodness of its own, which cannot be shown to be "
                "normalisable over Gaussian units. Use discrete units, or the family's goodness."
            )
        model = bare(self)
        model.eval()
        graph, *variables = nnx.split(model, nnx.Param, ...)
        parameters, rest = map(nnx.to_pure_dict, variables)
        network = Network((parameters, rest), _Goodness(graph), self.columns.space, (), 0.0)
        return dataclasses.replace(network, flops=net_checks.examine(network))

    def check(self: Any) -> None:
        if isinstance(structure := self.structure(), Network):  # a later subclass may promise more
            net_checks.check(structure)

    def check_as_it_learns(self: Any, rows: np.ndarray, *, everywhere: bool) -> None:
        hidden = np.ones((len(rows), self.num_hidden))
        net_checks.check_finite(self.structure(), np.hstack([rows, hidden]))

    def is_untrained(self: Any) -> bool:
        return False  # nothing tells the first values of its own parameters from later ones
