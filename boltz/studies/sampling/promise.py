"""The day–dream gap of a machine and of a directed model, on the same three sets of statistics."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from boltz.core.structures import product
from boltz.evaluation.gap import directed_goodness, gap
from boltz.studies.sampling.distributions import Ancestral, ExactRBM
from boltz.studies.sampling.training import summed_goodness

STATISTICS = ("undirected", "directed", "neither")
DREAMS_PER_ROW = 4

_NUM_PARITIES = 256


def gaps(
    machine: ExactRBM, directed: Ancestral, train: np.ndarray, random: np.random.Generator
) -> dict[str, dict[str, float]]:
    """By kind of model, and then by whose statistics they are.

    Those of neither are the parities of random sets of three and of four columns.
    """
    ranks = random.random((train.shape[1], _NUM_PARITIES)).argsort(0)
    members = (ranks < 3 + np.arange(_NUM_PARITIES) % 2).astype(np.float32)
    sets = [
        (_of_machine, [x.astype(np.float32) for x in machine.arrays], None),
        (_of_directed, directed.model, None),
        (_of_parities, np.zeros(_NUM_PARITIES, np.float32), members),
    ]
    found = {}
    for kind, model in (("undirected", machine), ("directed", directed)):
        dreams = model.draw(random, DREAMS_PER_ROW * len(train))
        values = (float(_gap(*each, train, dreams)) for each in sets)
        found[kind] = dict(zip(STATISTICS, values, strict=True))
    return found


@functools.partial(jax.jit, static_argnums=0)
def _gap(function: Callable, parameters: Any, fixed: Any, day: Any, dream: Any) -> jax.Array:
    """The statistics are the gradient of `function` in its parameters."""
    return gap(functools.partial(function, fixed), parameters, (day, None), (dream, None))


def _of_machine(_: None, arrays: Any, rows: jax.Array) -> jax.Array:
    return summed_goodness(arrays, rows)


def _of_directed(_: None, model: Any, rows: jax.Array) -> jax.Array:
    return directed_goodness(model, rows)


def _of_parities(members: jax.Array, weights: jax.Array, rows: jax.Array) -> jax.Array:
    return (product(rows, members) % 2 * weights).sum(1)
