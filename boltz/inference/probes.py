"""A search for the model's modes, by short chains from every start that is at hand."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, independent
from boltz.core.coding import Rows
from boltz.core.path import Base
from boltz.core.space import Space
from boltz.core.structures import Network, Structure
from boltz.inference import bases, patterns
from boltz.inference import effort as efforts
from boltz.inference.meter import Meter
from boltz.inference.running import quenched
from boltz.samplers import clamped, quench

_MOST_RANKED = 2**17


class Probes(NamedTuple):
    sources: np.ndarray  # [probes]: "quenches", "rows" or "training chains"
    states: np.ndarray  # [probes, units]
    means: np.ndarray  # [probes, units], over a few sweeps; a real unit's is its last value
    goodness: np.ndarray  # [probes]

    def telling(self, count: int, source: str | None = None) -> np.ndarray:
        """The indices of the best one, of others that lie far apart, and of some more of the best.

        A mode that annealing misses has few states, so if it has weight, their goodness is high.
        """
        among = np.flatnonzero((self.sources == source) | (source is None))
        ranked = np.argsort(-self.goodness[among], kind="stable")
        apart = bases.far_apart(self.means[among], count - count // 4, ranked[:1])
        return among[np.append(apart, np.resize(ranked[1:], count // 4))]

    def mixture(self, space: Space, missed: np.ndarray | None = None) -> Base:
        """Its clusters grow from any `missed` probes, the best one, and others far from those."""
        first = self.telling(1) if missed is None else np.append(missed, self.telling(1))
        return bases.mixture(
            space, self.means, bases.far_apart(self.means, bases.COMPONENTS, first)
        )

    def with_few_quenches(self) -> "Probes":
        """For a mixture whose shares should follow the other sources'."""
        quenches = self.sources == "quenches"
        few = np.unique(self.telling(int(quenches.sum()) // 8, "quenches"))
        return Probes(*(array[np.append(few, np.flatnonzero(~quenches))] for array in self))


def explore(
    structure: Structure,
    key: jax.Array,
    count: int,
    meter: Meter,
    *,
    rows: Rows | None = None,
    chains: np.ndarray | None = None,
) -> Probes:
    """`count` probes from each source."""
    space, keys = structure.space, jax.random.split(key, 4)
    plans = {"quenches": quench.dispersed(space, keys[0], count)}
    if rows is not None and len(rows):
        some = rows[_promising(structure, rows, count)]
        plans["rows"] = quench.from_rows(space, keys[1], jnp.asarray(some, jnp.float32))
    if chains is not None:
        some = chains[np.arange(count) % len(chains)]
        plans["training chains"] = quench.from_rows(space, keys[2], jnp.asarray(some, jnp.float32))
    found = []
    for index, plan in enumerate(plans.values()):
        found.append(quenched(structure, jax.random.fold_in(keys[3], index), plan))
        meter.spend(quench.SWEEPS * plan.states.size)
    states, means, goodness = map(np.concatenate, zip(*found, strict=True))
    checks.finite_goodness(goodness)
    means[:, space.real] = states[:, space.real]
    return Probes(np.repeat(list(plans), count), states, means, goodness)


def _promising(structure: Structure, rows: Rows, count: int) -> np.ndarray:
    """Evenly spaced rows, and an eighth that score highest: one row can hold a mode."""
    if len(rows) <= count:
        return np.arange(count) % len(rows)
    ranked = patterns.evenly_spaced(len(rows), _MOST_RANKED)
    chunks = patterns.equal_chunks(len(ranked), efforts.chains_at_a_time(structure.space.size))
    scores = [_rough_scores(structure, np.float32(rows[ranked[chunk]])) for chunk in chunks]
    best = ranked[np.argsort(-np.concatenate(scores)[: len(ranked)], kind="stable")[: count // 8]]
    return np.append(best, patterns.evenly_spaced(len(rows), count - len(best)))


@jax.jit
def _rough_scores(structure: Structure, rows: jax.Array) -> jax.Array:
    """G, with each free unit at its mean given the known ones."""
    states, known = clamped.widen(rows, structure.space.num_hidden)
    if not isinstance(structure, Network):
        means = independent.mean(structure.space, structure.couple(states) + structure.bias)
        states = jnp.where(known, states, means)
    return structure.goodness(states)
