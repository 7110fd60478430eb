"""Chains that have fallen behind the model, and the remedy.

Persistent chains that cannot cross between modes keep their shares of them, whatever the model's
own become. The rule then learns each mode well, but is blind to their weights, which drift by many
nats. Weighted fresh dreams show the drift along the data's leading directions, and a change of the
biases along those takes it back.

Only the copy that is validated and kept is changed. The chains would push the learning model away
again, so that each correction piled on the last and distorted the modes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from boltz.core.protocols import Parameters
from boltz.core.structures import Structure
from boltz.estimators import diagnostics, tilt
from boltz.inference import effort as efforts
from boltz.inference import patterns
from boltz.inference.population import Population, with_bias
from boltz.learning.centring import Build
from boltz.learning.phases import with_hidden_means
from boltz.samplers import clamped

SLOW = 0.8  # the memory from which chains may fall behind
_DIRECTIONS = 8
_AXES_ROWS = 1024
_LEAST_EFFECTIVE = 24
_BEYOND_CHANCE = special.chdtri(_DIRECTIONS, 1e-3)


def memory(before: np.ndarray, after: np.ndarray, day: np.ndarray) -> float:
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


def day_of(structure: Structure, key: jax.Array, rows: np.ndarray, num_sweeps: int) -> Day:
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
    return with_hidden_means(structure, states), states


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


def lag(population: Population, day: Day) -> Lag:
    states, log_weights = population[:2]
    bias = tilt.best(states, log_weights, *day)
    nats = tilt.gain(states, log_weights, day.target, bias)
    return Lag(nats, bias, population.tilted(bias).result.effective_chains)


def rebalanced(build: Build, parameters: Parameters, bias: np.ndarray) -> Any:
    model = build(jax.tree.map(jnp.array, parameters))
    return model.parameters_of(with_bias(model.structure(), bias))
