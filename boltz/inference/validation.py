"""What a validation measures of one model, with an effort in proportion to the run's.

Persistent chains that cannot cross between modes keep their shares of them, whatever the model's
own become. The rule then learns each mode well, but is blind to their weights, which drift by many
nats. Weighted fresh dreams show that lag along the data's leading directions, and a change of the
biases along those takes it back: rebalancing.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import special

from boltz.core import lazy
from boltz.core.coding import Rows
from boltz.core.estimate import Estimate
from boltz.core.ladder import Rung
from boltz.core.protocols import is_directed
from boltz.core.structures import Structure
from boltz.core.weights import shares_of
from boltz.inference import (
    diagnostics,
    directed,
    exact,
    partition,
    patterns,
    population,
    race,
    tilt,
)
from boltz.inference import effort as efforts
from boltz.inference.likelihood import given_inputs, normalise
from boltz.inference.marginal import log_marginal
from boltz.inference.meter import Meter
from boltz.inference.population import NUM_CHAINS, TOLERANCE, Population, with_bias
from boltz.inference.probes import explore
from boltz.samplers import clamped

_DIRECTIONS = 8
_AXES_ROWS = 1024
_LEAST_EFFECTIVE = 24
_BEYOND_CHANCE = special.chdtri(_DIRECTIONS, 1e-3)

Weighted = tuple[np.ndarray, np.ndarray | None]  # rows, and their weights


class Validated(NamedTuple):
    model: Any  # rebalanced, if the record says so
    estimate: Estimate
    dreams: Population | None  # fresh ones, if there was need of them
    record: dict[str, Any]


def validate(
    model: Any,
    key: jax.Array,
    valid: Weighted,
    typical: np.ndarray,
    effort: int,
    *,
    chains: np.ndarray | None = None,
    earlier: tuple[Rung, Population] | None = None,
    day_sweeps: int | None = None,
    rebalance: bool = False,
    wanted: int = 0,
    race_first: bool = False,
) -> Validated:
    """The mean log-likelihood of the `valid` rows. Whatever is annealed is so from one side.

    Args:
        typical: Training rows in a random order.
        effort: In updates.
        chains: Training's own, as units.
        earlier: The last model that was validated, and its dreams, which may be carried on.
        day_sweeps: If given, the lag is measured too, as it must be where the chains are slow.
        rebalance: Whether to mend a lag that is clear; with `wanted`, any that is worth it.
        wanted: How many effective dreams the lag should rest on.
    """
    keys, dreams, record = jax.random.split(key), None, dict[str, Any]()
    if day_sweeps is not None or needs_dreams(model, effort):
        dreams, lag, raced = _dream_afresh(
            *(model, keys[0], typical, earlier, effort),
            chains=chains,
            day_sweeps=day_sweeps,
            wanted=wanted,
            race_first=race_first,
        )
        record |= {"raced": True} if raced else {}
        if lag is not None and lag.measured:
            record |= {"lag": lag.nats, "behind": lag.clear}
        if lag is not None and rebalance and (lag.worth_mending if wanted else lag.clear):
            model = nnx.clone(model)
            nnx.update(model, model.parameters_of(with_bias(model.structure(), lag.bias)))
            dreams, record["rebalanced"] = dreams.tilted(lag.bias), True
    return Validated(model, _log_likelihood(model, keys[1], *valid, dreams, effort), dreams, record)


def least_effort(structure: Structure, seconds: float) -> int:
    """A few hundred sweeps, or a small enumeration, unless that would take more `seconds`."""
    least = max(512 * NUM_CHAINS * structure.space.size, 2**24)
    return min(least, efforts.updates_in(seconds, structure))


def autocorrelation(before: np.ndarray, after: np.ndarray, day: np.ndarray) -> float:
    """The largest correlation of the chains across one step, along their own leading directions.

    It is taken about the day's mean, so chains that have all left the data count as slow too.
    """
    before, after = (states[:_AXES_ROWS] - day.mean(0) for states in (before, after))
    axes = diagnostics.leading_axes(np.concatenate([before, -before]))
    before, after = before @ axes, after @ axes
    scale = np.sqrt(np.square(before).sum(0) * np.square(after).sum(0))
    return float(((before * after).sum(0) / np.maximum(scale, 1e-9)).max())


class Day(NamedTuple):
    target: np.ndarray  # [units]: the mean state
    axes: np.ndarray  # [units, directions], scaled so that the spread along each is one


def _day_of(structure: Structure, key: jax.Array, rows: np.ndarray, num_sweeps: int) -> Day:
    """`rows` are visible units, in a random order."""
    found = []
    for chunk in patterns.equal_chunks(len(rows), efforts.chains_at_a_time(structure.space.size)):
        some, chunk_key = jnp.float32(rows[chunk]), jax.random.fold_in(key, chunk[0])
        found.append(_day(structure, chunk_key, some, num_sweeps))
    means, draws = (np.concatenate(part)[: len(rows)] for part in zip(*found, strict=True))
    axes = diagnostics.leading_axes(means[:_AXES_ROWS], _DIRECTIONS)
    return Day(means.mean(0, dtype=np.float64), axes / np.maximum((draws @ axes).std(0), 0.1))


@jax.jit(static_argnums=3)
def _day(structure: Structure, key: jax.Array, rows: jax.Array, num_sweeps: int) -> tuple:
    states = clamped.fill(structure, key, rows, num_sweeps)
    return structure.with_hidden_means(states), states


class Lag(NamedTuple):
    nats: float  # that the model loses on each row
    bias: np.ndarray  # that gains them back
    effective: float  # chains, on which that rests

    @property
    def measured(self) -> bool:
        return self.effective >= _LEAST_EFFECTIVE

    @property
    def clear(self) -> bool:
        """With no lag, twice the gain times the sample size is χ² in as many directions."""
        return bool(self.measured and 2 * self.nats * self.effective > _BEYOND_CHANCE)

    @property
    def worth_mending(self) -> bool:
        """Whether the lag is likely to cost more than the noise in `bias` would."""
        return self.measured and self.nats * self.effective > _DIRECTIONS


def _lag(population: Population, day: Day) -> Lag:
    states, log_weights = population[:2]
    bias = tilt.best(states, log_weights, *day)
    nats = tilt.gain(states, log_weights, day.target, bias)
    return Lag(nats, bias, population.tilted(bias).result.effective_chains)


class Dreamed(NamedTuple):
    population: Population
    lag: Lag | None
    raced: bool = False  # although the chains are slow


def _dream_afresh(
    model: Any,
    key: jax.Array,
    rows: np.ndarray,
    earlier: tuple[Rung, Population] | None,
    effort: int,
    *,
    chains: np.ndarray | None,
    day_sweeps: int | None,
    wanted: int = 0,
    race_first: bool = False,
) -> Dreamed:
    """Carries on the `earlier` population, or else starts one, from bases fitted to `rows` and
    `chains`. With `day_sweeps` it also measures the lag, from `wanted` effective chains or more."""
    keys, meter, encoded = jax.random.split(key, 4), Meter(effort), Rows(model.coding(), rows)
    structure, day, found = efforts.quickened(model.structure(), key), None, None
    partition.check_memory(structure, NUM_CHAINS)
    if day_sweeps is not None and structure.space.size <= race.MOST_MIXED:
        day = _day_of(structure, keys[0], encoded[:], day_sweeps)
    if earlier is not None and not wanted:
        found = population.carried(structure, keys[1], *earlier, meter)

    def dreamed(found: Population, raced: bool = False) -> Dreamed:
        return Dreamed(found, None if day is None else _lag(found, day), raced)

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
    """Whether its log Z does."""
    if is_directed(model):
        return False
    return not model.columns.inputs and not partition.is_cheap(model.structure(), effort)


def score(
    model: Any, key: jax.Array, rows: np.ndarray, weights: np.ndarray | None, effort: int
) -> Estimate:
    """The mean log-probability of `rows`, plus log Z. With inputs, it has no such constant."""
    if is_directed(model):
        return directed.log_probs(model, rows, weights)
    chosen, keys = _affordable(model, rows), jax.random.split(key)
    rows = lazy.picked(rows, chosen)
    shares = None if weights is None else shares_of(weights[chosen])
    options: dict[str, Any] = {"shares": shares, "tolerance": TOLERANCE, "two_sided": False}
    encoded = Rows(model.coding(), rows)
    marginal = log_marginal(model.structure(), keys[0], encoded, Meter(effort), **options)
    if not model.columns.inputs:
        return marginal
    return normalise(marginal, given_inputs(model, keys[1], rows, meter=Meter(effort), **options))


def _log_likelihood(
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
    elif not model.columns.inputs and not is_directed(model):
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
