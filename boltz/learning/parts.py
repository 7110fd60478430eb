"""A user's own objective, transform and metrics, as the step and the hooks call them."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.errors import InputError, blaming
from boltz.kernels import sharding
from boltz.learning.state import Metrics, Phase
from boltz.learning.training import Training, is_built_in


def _described(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype} of the shape {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


@dataclasses.dataclass(frozen=True)
class OwnObjective:
    """`function(model, day, dream)`, of arrays of states.

    A batch's rows need not count alike: one may only fill it out, and some may carry a pseudocount.
    Unless the function takes the weights, the states are drawn again by them, so that a plain mean
    is unbiased. A dream that belongs to a day state stays in the same row as that.

    Attributes:
        dreams: Whether it reads them. If not, none are made.
    """

    function: Callable = dataclasses.field(compare=False)  # see `Rule.code`
    dreams: bool = True

    def __call__(self, model: Any, day: Phase, dream: Phase | None, key: jax.Array) -> jax.Array:
        named, (lot_key, key) = _keywords(self.function), jax.random.split(key)
        paired = dream is not None and dream.weights is not None
        if "weights" not in named or (paired and "dream_weights" not in named):
            day = _evened(lot_key, day)
            dream = dream and _evened(lot_key, dream)
        offered = {"weights": _weights(day), "dream_weights": dream and _weights(dream), "key": key}
        keywords = {name: x for name, x in offered.items() if name in named}
        with blaming(
            f"With a day of the shape {list(day.states.shape)} and a dream of "
            f"{dream and list(dream.states.shape)}, the objective",
            "It must take (model, day, dream), work under jax.jit, and return one number.",
        ):
            loss = self.function(model, day.states, dream and dream.states, **keywords)
        if getattr(loss, "shape", None) != () or not jnp.issubdtype(loss.dtype, jnp.floating):
            raise InputError(
                f"The objective returned {_described(loss)}, but a loss is one floating-point "
                "number, computed from the model with jax.numpy. Take the mean over the states, "
                "and log anything else with metrics."
            )
        return loss


def _keywords(function: Callable) -> set[str]:
    """Those that it names after the first three, and has not given a value of its own."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return set()
    later = (x for i, x in enumerate(parameters) if i >= 3 or x.kind is x.KEYWORD_ONLY)
    return {x.name for x in later if x.default is None or x.default is x.empty}


def _weights(phase: Phase) -> jax.Array:
    return jnp.ones(len(phase.states)) if phase.weights is None else phase.weights


def _evened(key: jax.Array, phase: Phase) -> Phase:
    """Systematic resampling, which leaves states of equal weight as they are."""
    if phase.weights is None:
        return phase
    count = len(phase.weights)
    share, whole = jnp.modf(jnp.cumsum(phase.weights))
    ends = whole + (share > jax.random.uniform(key))  # of the rows that each state takes up
    chosen = jnp.searchsorted(ends[:-1], jnp.arange(count), "right")
    return Phase(sharding.spread(phase.states[chosen], sharding.mesh_under(phase.states)))


def transformed(transform: Callable, key: jax.Array, rows: jax.Array) -> jax.Array:
    """float32 [batch, visible] -> the same."""
    with blaming(
        f"On float32 rows of the shape {list(rows.shape)}, the transform",
        "It must take (key, rows) for any number of rows, and work under jax.jit.",
    ):
        result = transform(key, rows)
    if getattr(result, "shape", None) != rows.shape:
        raise InputError(
            f"For rows of the shape {list(rows.shape)} the transform returned "
            f"{_described(result)}, but it must keep their shape. Flatten each image again."
        )
    return jnp.asarray(result, jnp.float32)


@dataclasses.dataclass(frozen=True)
class OwnMetrics:
    """Adds the numbers of `function(model)` to a validation."""

    function: Callable
    schema: Any

    def __call__(self, training: Training, _: Metrics) -> Training:
        return training.noted(**self.of(training.state.average))

    def of(self, model: Any) -> dict[str, float]:
        model.schema = self.schema
        with blaming("metrics", "It must take a model, and return a dict of numbers."):
            found = self.function(model)
        if not isinstance(found, Mapping):
            raise InputError(
                f"metrics returned {_described(found)}, but must return a dict of numbers, such as "
                '{"norm": 1.5}.'
            )
        return {name: _number(name, value) for name, value in found.items()}


def _number(name: Any, value: Any) -> float:
    if not isinstance(name, str) or is_built_in(name):
        raise InputError(
            f"metrics returned the key {name!r}, but each must be text that the records do not "
            'use themselves, and must not begin with "dream_". Rename it.'
        )
    if hasattr(value, "__float__") and not isinstance(value, str) and np.ndim(value) == 0:
        with contextlib.suppress(TypeError, ValueError):
            return float(value)
    raise InputError(
        f"metrics returned {_described(value)} for {name!r}, but each entry must be one number. "
        "Take a mean, or use callback for anything else."
    )
