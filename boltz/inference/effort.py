"""How much work to do. Effort is counted in updates, so that a seed fixes the answer."""

import dataclasses

import jax

from boltz.core import checks
from boltz.core.structures import Dense, Network, Sparse, Structure
from boltz.core.terms import HigherOrder
from boltz.kernels.network import LANGEVIN_MOVES
from boltz.samplers import informed

DEFAULT_SECONDS = 200

_FEW_UNITS = 32  # up to here, a network's exact sweep is as good as gradient-informed moves
_WARM_UP = (32, 100)  # chains and moves that find a step size


def updates_in(seconds: float, structure: Structure) -> int:
    """Roughly how many updates two CPU cores make in that time, on a machine of this size."""
    return int(seconds * 1e9 / _nanoseconds(structure))


def terms_in(seconds: float, structure: Structure) -> int:
    """Likewise, how many terms of an exact sum."""
    return int(seconds * 1e9 / (_evaluation(structure) if isinstance(structure, Network) else 9.3))


def resolve(effort: int | None, structure: Structure) -> int:
    if effort is None:
        return updates_in(DEFAULT_SECONDS, structure)
    return checks.whole("effort", effort, 1)


def chains_at_a_time(num_units: int) -> int:
    """How many chains go in one call, which bounds its memory and its duration."""
    return max(1, min(max(256, 2**19 // num_units), 2**14, 2**25 // num_units))


def chains_for_each(num_rows: int, total: int, least: int, num_units: int) -> int:
    """How many chains a row gets: its share of `total`, but no more than go in one call."""
    return max(least, min(total // num_rows, 256, chains_at_a_time(num_units)))


def wants_gradients(structure: Structure) -> bool:
    """Whether a sweep would evaluate a network so often that gradient-informed moves are better."""
    if isinstance(structure, HigherOrder):
        return False
    return isinstance(structure, Network) and _unblocked(structure) > _FEW_UNITS


def quickened(structure: Structure, key: jax.Array) -> Structure:
    """`structure`, with gradient-informed moves in place of its sweeps if it wants them."""
    if not isinstance(structure, Network) or not wants_gradients(structure):
        return structure
    step_size = informed.tuned_step_size(structure, jax.random.fold_in(key, 2**31), *_WARM_UP)
    return dataclasses.replace(structure, step_size=step_size)


def _unblocked(structure: Network) -> int:
    return structure.space.size - sum(map(len, structure.blocks))


def _evaluation(structure: Network) -> float:
    return 20 + 2 * structure.space.size + structure.flops / 30


def _nanoseconds(structure: Structure) -> float:
    size = structure.space.size
    if isinstance(structure, HigherOrder):
        return 30 + 0.04 * size + 3 * len(structure.triplets) / size
    if isinstance(structure, Network):
        move = 2.5 * _evaluation(structure) / size + 25
        if wants_gradients(structure):
            return (LANGEVIN_MOVES + 1) * move
        return len(structure.blocks) * move + _unblocked(structure) * _evaluation(structure) / size
    neighbours = 2 * structure.num_couplings / size
    if isinstance(structure, Sparse):
        return 6 + neighbours
    nanoseconds = (6 if structure.space.two_valued.all() else 12) + 0.015 * neighbours
    # A sequential sweep costs more, and annealing along it takes a second product.
    return nanoseconds * (2.5 if isinstance(structure, Dense) else 1)
