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

from boltz.core import checks
from boltz.core.structures import Structure
from boltz.inference.mover import Mover
from boltz.kernels.network import LANGEVIN_MOVES
from boltz.samplers import informed

DEFAULT_SECONDS = 200

_FEW_UNITS = 32  # up to here, a network's exact sweep is as good as gradient-informed moves
_WARM_UP = (32, 12, 100)  # the chains that find a step size, and their least and most moves
_PART = 2**24  # units, in all the rows that are worked on together
DELAY = 10.0  # seconds before a bar is shown


def updates_in(seconds: float, structure: Structure) -> int:
    """Roughly how many updates two CPU cores make in that time, on a machine of this size."""
    if structure.pairwise or not wants_gradients(structure):
        return int(seconds * 1e9 / structure.update_time)
    return int(seconds * 1e9 / ((LANGEVIN_MOVES + 1) * structure.move_time + structure.real_time))


def terms_in(seconds: float, structure: Structure) -> int:
    """Likewise, how many terms of an exact sum."""
    return int(seconds * 1e9 / structure.term_time)


def resolve(effort: int | None, structure: Structure, mover: Mover | None = None) -> int:
    if effort is not None:
        return checks.whole("effort", effort, 1)
    if mover is not None:
        return int(DEFAULT_SECONDS * 1e9 / mover.update_time(structure))
    return updates_in(DEFAULT_SECONDS, structure)


def chains_at_a_time(num_units: int) -> int:
    """How many chains go in one call, which bounds its memory and its duration."""
    return max(1, min(max(256, 2**19 // num_units), 2**14, 2**25 // num_units))


def chains_for_each(num_rows: int, total: int, least: int, num_units: int) -> int:
    """How many chains a row gets: its share of `total`, but no more than go in one call."""
    return max(least, min(total // num_rows, 256, chains_at_a_time(num_units)))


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
    return structure.evaluations > _FEW_UNITS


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
    if structure.pairwise or not wants_gradients(structure):
        return structure
    num_chains, least, moves = _WARM_UP
    if meter is not None:
        cost = num_chains * structure.space.size // (LANGEVIN_MOVES + 1)
        moves = int(np.clip(meter.left // (10 * cost), least, moves))
        meter.spend(moves * cost)
    step_size = informed.tuned_step_size(structure, key, num_chains, moves)
    return dataclasses.replace(structure, step_size=step_size)
