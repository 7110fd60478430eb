"""What a validation measures of one model, with an effort in proportion to the run's."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from boltz.core import lazy
from boltz.core.coding import Rows
from boltz.core.estimate import Estimate
from boltz.core.structures import Network, Structure
from boltz.core.weights import shares_of
from boltz.estimators import exact
from boltz.inference import effort as efforts
from boltz.inference import partition, patterns, population, race
from boltz.inference.likelihood import given_inputs, normalise
from boltz.inference.marginal import log_marginal
from boltz.inference.meter import Meter
from boltz.inference.population import NUM_CHAINS, TOLERANCE, Population
from boltz.inference.probes import explore
from boltz.learning import balance
from boltz.learning.settings import Settings
from boltz.learning.trajectory import Trajectory

SHARE = 0.15  # of a run's work, spent on all its validations together


class Dreamed(NamedTuple):
    population: Population
    lag: balance.Lag | None
    raced: bool = False  # although the chains are slow


def dream_afresh(
    model: Any,
    key: jax.Array,
    rows: np.ndarray,
    trajectory: Trajectory,
    effort: int,
    *,
    chains: np.ndarray | None,
    day_sweeps: int | None,
    wanted: int = 0,
    race_first: bool = False,
) -> Dreamed:
    """Carries on the trajectory's population, or else starts one, from bases fitted to `rows` and
    `chains`. With `day_sweeps` it also measures the lag, from `wanted` effective chains or more."""
    keys, meter, encoded = jax.random.split(key, 4), Meter(effort), Rows(model.coding(), rows)
    structure, day, found = efforts.quickened(model.structure(), key), None, None
    partition.check_memory(structure, NUM_CHAINS)
    if day_sweeps is not None and structure.space.size <= race.MOST_MIXED:
        day = balance.day_of(structure, keys[0], encoded[:], day_sweeps)
    if trajectory.population is not None and not wanted:
        found = population.carried(
            structure, keys[1], trajectory.rungs[-1], trajectory.population, meter
        )

    def dreamed(found: Population, raced: bool = False) -> Dreamed:
        return Dreamed(found, None if day is None else balance.lag(found, day), raced)

    if found is not None:
        return dreamed(found)
    count = 4 * NUM_CHAINS if wanted else NUM_CHAINS
    probes = explore(structure, keys[2], count, meter, rows=encoded, chains=chains)
    if day is None:
        return dreamed(population.raced(structure, keys[3], probes, meter))
    left, few = meter.left, probes.with_few_quenches()
    ways = [
        lambda: dreamed(population.steered(structure, keys[3], few, day, Meter(left), wanted)),
        lambda: dreamed(population.raced(structure, keys[3], probes, Meter(left)), raced=True),
    ]
    # Steering suits a few clusters. Among very many modes, as of digits, the race does better.
    first = ways[race_first]()
    if wanted or _serves(first):
        return first
    return _sounder(first, ways[not race_first]())


def _serves(dreams: Dreamed) -> bool:
    if dreams.raced:
        return not dreams.population.result.collapsed
    return dreams.lag is not None and dreams.lag.measured


def _sounder(*both: Dreamed) -> Dreamed:
    """Annealing errs low, so a clearly higher log Z wins, and otherwise more effective chains."""
    low, high = sorted(both, key=lambda x: x.population.result.value)
    if high.population.result.lower > low.population.result.upper:
        return high
    return max(both, key=lambda x: x.population.result.effective_chains)


def needs_dreams(model: Any, effort: int) -> bool:
    """Whether `log_likelihood` does."""
    return not model.columns.inputs and not partition.is_cheap(model.structure(), effort)


def score(
    model: Any, key: jax.Array, rows: np.ndarray, weights: np.ndarray | None, effort: int
) -> Estimate:
    """The mean log-probability of `rows`, plus log Z. With inputs, it has no such constant."""
    chosen, keys = _affordable(model, rows), jax.random.split(key)
    rows = lazy.picked(rows, chosen)
    shares = None if weights is None else shares_of(weights[chosen])
    options: dict[str, Any] = {"shares": shares, "tolerance": TOLERANCE, "two_sided": False}
    encoded = Rows(model.coding(), rows)
    marginal = log_marginal(model.structure(), keys[0], encoded, Meter(effort), **options)
    if not model.columns.inputs:
        return marginal
    return normalise(marginal, given_inputs(model, keys[1], rows, meter=Meter(effort), **options))


def log_likelihood(
    model: Any,
    key: jax.Array,
    rows: np.ndarray,
    weights: np.ndarray | None,
    dreams: Population | None,
    effort: int,
) -> Estimate:
    """The mean over `rows`. Whatever is annealed is so from one side."""
    estimate, coding = score(model, key, rows, weights, effort), model.coding()
    if dreams is not None and needs_dreams(model, effort):
        estimate = normalise(estimate, dreams.estimate(coding.log_volume()))
    elif not model.columns.inputs:
        estimate = normalise(estimate, partition.enumerated(model.structure(), coding))
    return dataclasses.replace(estimate, per_row=None)


def _affordable(model: Any, rows: np.ndarray) -> np.ndarray:
    """The indices of the rows to use. Where each needs a sum of its own, a fixed subset serves."""
    structure, space = model.structure(), model.columns.space
    if model.columns.inputs or lazy.has_gaps(rows):
        return patterns.evenly_spaced(len(rows), int(np.clip(2**16 // space.size, 128, 1024)))
    if exact.log2_enumerated(structure, np.arange(space.size) >= space.num_visible):
        return patterns.evenly_spaced(len(rows), max(256, 2**17 // space.num_hidden))
    return np.arange(len(rows))


def work(structure: Structure, settings: Settings, replicas: int) -> int:
    """Roughly how many updates the whole run makes."""
    limits = []
    if settings.steps is not None:
        moves = settings.sampler in ("gradients", "langevin")
        sweeps = replicas * settings.dream_sweeps / (4 if moves else 1)
        limits.append(settings.steps * settings.num_chains * (sweeps + 2) * structure.space.size)
    if settings.minutes is not None:
        limits.append(efforts.updates_in(60 * settings.minutes, structure))
    return int(min(limits))


def effort(structure: Structure, work: int, validations: int) -> int:
    # Even the shortest run can afford a few hundred sweeps, or a small enumeration.
    least = max(512 * NUM_CHAINS * structure.space.size, 2**24)
    if isinstance(structure, Network):
        least = min(least, efforts.updates_in(2, structure))
    return max(least, int(SHARE * work / (validations + 3)))
