"""What a model carries to help tempering and annealing reach it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.core.structures import Pairwise, Structure

Rung = tuple[Any, ...]  # a structure's `arrays`


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Ladder:
    """Distributions that lead from independent units up to a model.

    `Ladder([0, 0.3, 1])` is a ladder of inverse temperatures. A fitted model's `.ladder` holds the
    models of its earlier validations instead, at most 16 and 64 MiB, and its last chains. `save`
    writes it beside the model, and `fit` continues it. The model in use is always the last rung, so
    a ladder that does not suit it costs only time.

    Attributes:
        betas: Where `Tempering` puts its rungs, rising to 1. None leaves that to be tuned, as
            `sample` and `log_partition` always do.
        earlier: Each array of the earlier models, stacked with the oldest first: [models, ...].
        chains: Training's last dreams, as units: [chains, units].
    """

    betas: Sequence[float] | None = None
    _: dataclasses.KW_ONLY
    earlier: Rung = ()
    chains: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.betas is None:
            return
        betas = checks.parameter("betas", checks.listed(self.betas), (None,))
        if len(betas) < 2 or betas[0] < 0 or betas[-1] != 1 or (np.diff(betas) <= 0).any():
            raise InputError(
                f"betas is {self.betas!r}, but must be two or more numbers that rise from 0 or "
                "above to exactly 1."
            )
        object.__setattr__(self, "betas", tuple(betas.tolist()))

    @property
    def num_earlier(self) -> int:
        return len(self.earlier[0]) if self.earlier else 0

    @property
    def num_bytes(self) -> int:
        return sum(array.nbytes for array in jax.tree.leaves((self.earlier, self.chains)))

    def suits(self, structure: Structure) -> bool:
        """Whether its arrays have the shapes of `structure`'s."""
        shapes = [array.shape for array in structure.arrays]
        return (not self.earlier or shapes == [array.shape[1:] for array in self.earlier]) and (
            self.chains is None or self.chains.shape[1:] == (structure.space.size,)
        )

    def __repr__(self) -> str:
        earlier = f", earlier=<{self.num_earlier} models>" if self.earlier else ""
        return f"Ladder({self.betas}{earlier})"


def at_temperature(structure: Pairwise, temperature: float) -> Structure:
    """G / T, over real units that are measured in steps of √T so that their precision stays one."""
    stretch = np.where(structure.space.real, np.sqrt(temperature), 1).astype(np.float32)
    *weights, bias = (array / np.float32(temperature) for array in structure.arrays)
    if structure.lateral:
        weights[0] *= np.outer(stretch, stretch)
    elif len(structure.layers) > 1:  # only the visible units can be real
        weights[0] *= stretch[structure.layers[0], None]
    return structure.with_arrays([*weights, bias * stretch])


def change(old: Structure, new: Structure, states: jax.Array) -> jax.Array:
    """G_new − G_old. A pairwise G is linear in its arrays, so no two totals need be subtracted."""
    if not old.pairwise:
        return new.goodness(states) - old.goodness(states)
    difference = old.with_arrays([b - a for a, b in zip(old.arrays, new.arrays, strict=True)])
    squares = (old.space.real * states**2).sum(-1) / 2 if old.space.has_reals else 0
    return difference.goodness(states) + squares
