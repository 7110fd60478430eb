"""Whether chains have mixed.

Chains that share a distribution are compared by the rank-normalised split R-hat and the bulk
effective sample size of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), from ArviZ.

Chains with clamps of their own come in pairs that share a clamp and start far apart. At equilibrium
the difference within a pair has mean zero and is unrelated to what it was long before.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import checks, values
from boltz.core.errors import InputError
from boltz.core.protocols import Model, Sampler, checked_structure
from boltz.inference import overdispersed
from boltz.inference.chains import checked_rows
from boltz.inference.effort import Meter
from boltz.inference.mover import check_sampler
from boltz.samplers import clamped
from boltz.samplers.gibbs import Gibbs

MOST_R_HAT = 1.05
MOST_CORRELATION = 0.05
NUM_DIRECTIONS = 4
LEAST_DRAWS = 8

_MOST_DRIFT = 4.0  # standard errors
_BLOCK = 8  # steps in a compiled call


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` returns. Each number is the worst of those in `quantities`.

    Attributes:
        r_hat: 1 if the chains agree with each other, and each with its own past. Above 1.05, they
            have not mixed.
        effective_size: How many independent samples all the draws are worth.
        autocorrelation_time: The steps of one chain that are worth one independent sample. Chains
            that have not mixed give only a lower bound on it.
        quantities: Those three for "goodness", and for "direction 1" and so on: the directions in
            which the chains' time averages differ most, which are the slow ones.
    """

    r_hat: float
    effective_size: float
    autocorrelation_time: float
    quantities: dict[str, tuple[float, float, float]] = dataclasses.field(repr=False)

    @property
    def mixed(self) -> bool:
        """Whether `r_hat` is at most 1.05."""
        return self.r_hat <= MOST_R_HAT

    def __str__(self) -> str:
        worst = max(self.quantities, key=lambda name: self.quantities[name][0])
        if not self.mixed:
            r_hat = f"{self.r_hat:.2f}" if self.r_hat < 100 else "over 100"
            return f"not mixed: R-hat is {r_hat} for {worst}"
        return (
            f"mixed: R-hat {self.r_hat:.3f}, {self.effective_size:.0f} effective samples, "
            f"autocorrelation time {self.autocorrelation_time:.1f}"
        )


def diagnosis(traces: np.ndarray, spacing: int = 1) -> Diagnosis:
    """`traces` is [draws, chains, the goodness and then each direction], `spacing` steps apart."""
    from arviz_stats.base import array_stats  # slow to import

    quantities = {}
    for index, trace in enumerate(traces.T.astype(np.float64)):
        # Rounding must not rank states that are alike.
        trace = np.round(trace / (1e-5 * max(1, np.abs(trace).max())))
        with np.errstate(all="ignore"):
            r_hat = np.fmax(array_stats.rhat(trace), array_stats.rhat(trace, method="z_scale"))
            size = float(array_stats.ess(trace))
        name = f"direction {index}" if index else "goodness"
        # What never varies gives 0 / 0.
        quantities[name] = (
            1.0 if np.isnan(r_hat) else float(r_hat),
            size,
            spacing * trace.size / size,
        )
    r_hats, sizes, times = zip(*quantities.values(), strict=True)
    return Diagnosis(max(r_hats), min(sizes), max(times), quantities)


def leading_axes(points: np.ndarray, count: int = NUM_DIRECTIONS) -> np.ndarray:
    """Principal axes of [points, units]: [units, count]. Those beyond the points' rank are zero."""
    centred = (points - points.mean(0)).astype(np.float64)
    wide = centred.shape[1] > len(centred)
    values, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    real = values > 1e-9 * max(values[0], 1e-3)
    axes = (centred.T @ vectors / np.sqrt(np.where(real, values, 1)) if wide else vectors) * real
    return np.pad(axes, ((0, 0), (0, count - axes.shape[1]))).astype(np.float32)


def diagnose(
    model: Model,
    key: jax.Array,
    *,
    sampler: Sampler | None = None,
    num_chains: int = 32,
    num_steps: int = 1000,
    init: Any = None,
) -> Diagnosis:
    """Runs chains from overdispersed starts, and measures how well they mix.

    It follows the goodness, and the four directions in which the chains' time averages differed
    most while they settled. The statistics are the rank-normalised split R-hat and the bulk
    effective sample size of Vehtari et al. (2021). That size is too high if the chains have not
    mixed.

    Args:
        model: A model without inputs.
        key: A JAX random key.
        sampler: Any object with `init` and `step`, whose state is a named tuple. By default plain
            Gibbs, with one sweep a step.
        num_chains: How many chains.
        num_steps: How many steps are measured, to the next multiple of eight. As many again go
            before them, to settle the chains and to find their slow directions.
        init: Visible rows to start from in turn, in place of overdispersed starts.

    Returns:
        The worst R-hat, effective size and autocorrelation time of those five quantities.
    """
    structure, coding = checked_structure(model), model.coding()
    if model.columns.inputs:
        raise InputError("The model has inputs, so its chains cannot run free.")
    stepper: Sampler = Gibbs() if sampler is None else sampler
    check_sampler(stepper)
    num_chains, space = checks.whole("num_chains", num_chains, 2), structure.space
    num_blocks = -(-checks.whole("num_steps", num_steps, LEAST_DRAWS) // _BLOCK)
    checks.memory(
        f"{num_chains:,} chains of {num_steps:,} steps",
        num_chains * (100 * space.size + 200 * num_blocks * _BLOCK),
        "Lower num_chains or num_steps.",
    )
    keys = jax.random.split(key, 4)
    if init is None:
        plan = overdispersed.plan(space, keys[0], num_chains)
        starts = overdispersed.settled(structure, keys[1], plan).states
    else:
        rows = checked_rows("init", values.readable(model, init, partial=True), model.columns)
        some = jnp.asarray(rows[np.arange(num_chains) % len(rows)], jnp.float32)
        starts = clamped.fill(structure, keys[1], coding.encode(some), overdispersed.HELD)
    state = stepper.init(keys[2], model, num_chains)
    if not hasattr(state, "_replace"):
        raise InputError("The sampler's state must be a named tuple, so that it can be dispersed.")

    @jax.jit
    def advance(model: Model, key: jax.Array, state: Any) -> tuple[Any, tuple]:
        def step(state: Any, key: jax.Array) -> tuple[Any, tuple]:
            state, _ = stepper.step(key, model, state)
            return state, (model.goodness(state.states), model.coding().encode(state.states))

        return lax.scan(step, state, jax.random.split(key, _BLOCK))

    def blocks(state: Any, meter: Meter) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for index in range(2 * num_blocks):
            state, seen = advance(model, jax.random.fold_in(keys[3], index), state)
            goodness, states = map(np.asarray, seen)
            checks.finite_goodness(goodness)
            meter.spend(1)
            yield goodness, states

    with Meter(2 * num_blocks, "Chains") as meter:
        run = blocks(state._replace(states=coding.decode(starts)), meter)
        means = sum(next(run)[1].mean(0, dtype=np.float64) for _ in range(num_blocks))
        axes = leading_axes(np.asarray(means) / num_blocks)
        traces = [np.dstack([goodness, states @ axes]) for goodness, states in run]
    return diagnosis(np.concatenate(traces))


def autocorrelation(earlier: np.ndarray, later: np.ndarray) -> float:
    """The largest correlation between a pair's difference now and before, from 0 to 1.

    It is taken along each feature, and along the principal axes of the earlier differences, where
    the slow collective modes lie. The correlation is not centred, so a difference that every pair
    shares counts too.

    Args:
        earlier, later: The differences within each pair: [pairs, features].
    """
    axes = np.linalg.svd(earlier, full_matrices=False)[2][:NUM_DIRECTIONS]
    before, after = (np.hstack([x, x @ axes.T]).astype(np.float64) for x in (earlier, later))
    products = before * after
    # A feature on which few pairs ever differ can match by chance, so three of its own standard
    # errors are forgiven.
    excess = np.abs(products.sum(0)) - 3 * np.sqrt(np.square(products).sum(0))
    scale = np.sqrt(np.square(before).sum(0) * np.square(after).sum(0))
    return float(np.max(excess / np.maximum(scale, 1e-12), initial=0))


def stragglers(earlier: np.ndarray, later: np.ndarray) -> bool:
    """Whether a few pairs differ far more than the rest, and in the same way, both times.

    Those in a mode that few chains found are too few to show in `autocorrelation`.
    """
    # A pair's overlap with its own past is as often negative as positive, unless it is stuck.
    overlaps = np.column_stack([(earlier * later)[:, :-1].sum(1), (earlier * later)[:, -1]])
    usual = np.maximum(np.quantile(np.abs(overlaps), 0.9, 0), 4)
    return bool((overlaps.max(0) > np.array([4, 12]) * usual).any())


def paired(earlier: np.ndarray, later: np.ndarray) -> tuple[bool, float]:
    """Whether pairs of chains have mixed between two times, and their autocorrelation.

    Args:
        earlier, later: The first of each pair and then the second: [2 × pairs, units + 1], with the
            goodness last.
    """
    differences = [np.subtract(*np.split(x, 2)) for x in (earlier, later)]
    correlation, change = autocorrelation(*differences), np.float64(later[:, -1]) - earlier[:, -1]
    drift = abs(change.mean()) / max(change.std() / np.sqrt(len(change)), 1e-6)
    mixed = correlation <= MOST_CORRELATION and drift <= _MOST_DRIFT
    return bool(mixed and not stragglers(*differences)), correlation
