"""How much work to do, and in what pieces.

Effort is counted in updates, so that a seed fixes the answer.
"""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Self

import jax
import numpy as np
from tqdm.auto import tqdm

from boltz.core import checks, platforms
from boltz.core.structures import Structure
from boltz.inference.mover import Mover
from boltz.kernels.network import FEW_UNITS, LANGEVIN_MOVES
from boltz.samplers import informed

DEFAULT_SECONDS = 200
NUM_CHAINS = 256  # in a call on a CPU

_WARM_UP = (32, 12, 100)  # the chains that find a step size, and their least and most moves
_OFTEN = 0.1  # the chance of accepting a regrowth, from which it serves alone
_AMPLE_SWEEPS = 2**15  # that the effort must leave each chain, before there are more than a CPU has
_CALL = 2**25  # units, in all the chains of one call
_MOST_FLOPS = 2**32  # of one state's goodness, times the factor on training's chains
_PART = 2**24  # units, in all the rows that are worked on together
_LEAST_SWEEP = 200_000  # nanoseconds, in which an accelerator launches the kernels of a sweep
DELAY = 10.0  # seconds before a bar is shown


def scale(structure: Structure, *, local: bool = True) -> platforms.Scale:
    """That of the devices, but a large model gets no more chains than go in one call. Between calls
    one device holds them all, and takes their goodness for the records."""
    flops = 0 if structure.pairwise else structure.flops
    factors = platforms.scale(flops, local=local)
    most = min(_CALL // (NUM_CHAINS * structure.space.size), int(_MOST_FLOPS / max(flops, 1)))
    return factors._replace(training=max(1, min(factors.training, most)))


def updates_in(
    seconds: float, structure: Structure, mover: Mover | None = None, *, units: int | None = None
) -> int:
    """Roughly how many updates this host's devices make in that time, on a machine of this size.
    An accelerator makes fewer if its chains have fewer `units` in all than training's."""
    if mover is not None:
        time = mover.update_time(structure)
    elif structure.pairwise or not wants_gradients(structure):
        time = structure.update_time
    else:
        time = (LANGEVIN_MOVES + 1) * structure.move_time + structure.real_time
    if platforms.is_accelerator():
        factors = scale(structure)
        updates = units or NUM_CHAINS * factors.training * structure.space.size
        time = max(time / factors.speed, _LEAST_SWEEP / updates)
    return int(seconds * 1e9 / time)


def terms_in(seconds: float, structure: Structure) -> int:
    """Likewise, how many terms of an exact sum, which the host adds up."""
    return int(seconds * 1e9 / structure.term_time)


def resolve(effort: int | None, structure: Structure, mover: Mover | None = None) -> int:
    if effort is not None:
        return checks.whole("effort", effort, 1)
    return updates_in(DEFAULT_SECONDS, structure, mover)


def chains_at_a_time(structure: Structure, num_units: int | None = None) -> int:
    """How many chains go in one call, which bounds its memory and its duration. `num_units` are
    those that are swept, if not all are."""
    num_units = num_units or structure.space.size
    usual = min(max(NUM_CHAINS, 2**19 // num_units), 2**14)
    return max(1, min(usual * scale(structure).inference, _CALL // num_units))


def annealing_chains(structure: Structure, effort: int) -> int:
    """For one run towards log Z. With little `effort`, long runs are worth more than wide ones."""
    most = min(NUM_CHAINS * scale(structure).inference, chains_at_a_time(structure))
    count = NUM_CHAINS
    while 2 * count <= min(most, effort // (_AMPLE_SWEEPS * structure.space.size)):
        count *= 2
    return count


def chains_for_each(
    num_rows: int, total: int, least: int, structure: Structure, num_units: int | None = None
) -> int:
    """How many chains a row gets: its share of `total`, but no more than go in one call."""
    share = total * scale(structure).inference // num_rows
    return max(least, min(share, NUM_CHAINS, chains_at_a_time(structure, num_units)))


class Meter:
    """The effort that a call has spent. With a `title`, a long call shows it as a bar."""

    def __init__(self, effort: int, title: str | None = None) -> None:
        self.effort, self.spent = effort, 0
        self._whole: Meter | None = None
        self._bar = tqdm(
            total=effort,
            desc=title,
            disable=title is None,
            delay=DELAY,
            leave=False,
            bar_format="{desc}: {percentage:.0f}% of the effort, {elapsed}{postfix}",
            mininterval=0.2 if sys.stderr is not None and sys.stderr.isatty() else DELAY,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    @property
    def left(self) -> int:
        return max(0, self.effort - self.spent)

    def spend(self, updates: int) -> None:
        self._bar.update(min(updates, self.left))
        self.spent += updates
        if self._whole is not None:
            self._whole.spend(updates)

    def part(self, share: float) -> "Meter":
        """For that share of what is left."""
        part = Meter(int(share * self.left))
        part._whole = self
        return part

    def make_way(self) -> None:
        """For a line of the log."""
        self._bar.clear()

    def say(self, news: str) -> None:
        self._bar.set_postfix_str(news, refresh=False)


def equal_chunks(count: int, most: int) -> Iterator[np.ndarray]:
    """range(count) in chunks of one size, so that a kernel compiles once. The last wraps round."""
    size = -(-count // -(-count // max(1, most)))
    return (np.arange(start, start + size) % count for start in range(0, count, size))


def parts(count: int, num_units: int) -> list[slice]:
    """range(count) in even parts, within which something may be kept for each unit of each row."""
    size = -(-count // -(-count // max(1, _PART // max(num_units, 64))))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most `most` of range(count)."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def wants_gradients(structure: Structure) -> bool:
    """Whether a sweep would evaluate a network so often that gradient-informed moves are better."""
    return structure.evaluations > FEW_UNITS


def quickened(
    structure: Structure, key: jax.Array, meter: Meter | None = None, mover: Mover | None = None
) -> Structure:
    """`structure`, with gradient-informed moves in place of its sweeps if it wants them, or else
    with the steps of a `mover`.

    The moves that find their step size take about a tenth of the `meter`'s effort at most.
    """
    key = jax.random.fold_in(key, 2**31)
    if mover is not None:
        return mover.driving(structure, key)
    num_chains, least, moves = _WARM_UP
    if informed.can_regrow(structure):
        slight = informed.regrowth_acceptance(structure, key, num_chains, least) > _OFTEN
        structure = dataclasses.replace(structure, slight=slight)  # type: ignore[call-arg]
    if structure.pairwise or not wants_gradients(structure):
        return structure
    if meter is not None:
        cost = num_chains * structure.space.size // (LANGEVIN_MOVES + 1)
        moves = int(np.clip(meter.left // (10 * cost), least, moves))
        meter.spend(moves * cost)
    step_size = informed.tuned_step_size(structure, key, num_chains, moves)
    return dataclasses.replace(structure, step_size=step_size)
