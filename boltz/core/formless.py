"""Any structure as a `Network`, for what its own kernel cannot do."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from boltz.core.structures import Network, Structure


def formless(structure: Structure) -> Network:
    """The same G and `arrays`, with nothing known of its form."""
    if not structure.pairwise:
        return structure
    flops = 2.0 * sum(array.size for array in structure.arrays)
    return Network((structure.arrays, (structure, None)), _times, structure.space, (), flops)


def times(structure: Structure, beta: float) -> Network:
    """βG, which is swept as G is."""
    network = formless(structure)
    fields = {x.name: getattr(network, x.name) for x in dataclasses.fields(Network)}
    variables = structure.arrays, (structure, np.float32(beta))
    fields.update(variables=variables, function=_times)
    return Network(**fields)


def _times(arrays: Sequence[Any], rest: tuple[Structure, Any], states: Any) -> jax.Array:
    structure, beta = rest
    return (1 if beta is None else beta) * structure.with_arrays(arrays).goodness(states)
