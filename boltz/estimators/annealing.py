"""Annealed importance sampling (Neal 2001; for RBMs, Salakhutdinov and Murray 2008).

Chains start as exact samples of independent units, G₀(x) = base · x, and follow
G_β = G₀ + β (G − G₀) from β = 0 to 1. Each carries the weight

    log w = log Z₀ + Σₖ (βₖ₊₁ − βₖ) (G − G₀)(xₖ),    xₖ the state after the sweep at βₖ.

The mean of w is Z, so the log of a mean of weights is too low on average: an annealed log Z
flatters a likelihood, and an annealed sum over hidden units understates it.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, independent
from boltz.core.independent import log_sum_exp
from boltz.core.space import Space
from boltz.core.structures import Structure
from boltz.kernels import sweeps

BLOCK = 16  # sweeps in a compiled call; the host sums their terms in float64
_Z_99 = 2.576


class Annealed(NamedTuple):
    log_weights: np.ndarray  # [chains]
    states: np.ndarray  # [chains, units], as they ended
    block_terms: np.ndarray  # [blocks, chains]: what each block added to the log weights


def anneal(
    structure: Structure,
    key: jax.Array,
    base: np.ndarray,
    betas: np.ndarray,
    *,
    precision: np.ndarray | float = 1.0,
    values: np.ndarray | None = None,
    clamp: np.ndarray | None = None,
) -> Annealed:
    """Estimates Σ exp G over the free units, once with each chain.

    Args:
        structure: The machine.
        key: A JAX random key.
        base: [chains, units].
        betas: From 0 to 1: [a multiple of BLOCK, plus one].
        precision: That of the base's real units: [units].
        values, clamp: What is held, and where: [chains, units].
    """
    space, base, betas = structure.space, base.astype(np.float32), betas.astype(np.float32)
    precision = np.broadcast_to(precision, space.size).astype(np.float32)
    if values is None or clamp is None:
        log_base = independent.log_normaliser(space, base.astype(np.float64), precision)
        states = sweeps.independent(space, key, base, precision)
    else:
        base = np.where(clamp, np.float32(0), base)
        log_base = _log_clamped_base(space, base, precision.astype(np.float64), values, clamp)
        fields = independent.holding(base, values, clamp).astype(np.float32)
        drawn = sweeps.independent(space, key, fields, precision)
        states = jnp.where(clamp, values.astype(np.float32), drawn)
    options = jax.device_put({"base": base, "precision": precision, "clamp": clamp})
    steps, block_terms = np.diff(betas.astype(np.float64)), []
    for start in range(0, len(steps), BLOCK):
        block = slice(start, start + BLOCK)
        states, gaps = sweeps.along(
            structure, key, states, betas[block], first_sweep=start, **options
        )
        checks.finite_goodness(np.asarray(gaps))
        block_terms.append((steps[block, None] * np.asarray(gaps)).sum(0))
    terms = np.stack(block_terms)
    return Annealed(log_base + terms.sum(0), np.asarray(states), terms)


def _log_clamped_base(
    space: Space, base: np.ndarray, precision: np.ndarray, values: np.ndarray, clamp: np.ndarray
) -> np.ndarray:
    """log Σ exp G₀ over the free units, where `base` is zero on the clamped ones: [chains]."""
    barred = clamp & space.grouped & (values == 0)
    total = independent.log_normaliser(
        space, np.where(barred, -np.inf, base.astype(float)), precision
    )
    # That summed over each clamped unit too, where it should have taken its one value.
    total -= math.log(2) * (clamp & space.two_valued).sum(-1)
    if space.has_reals:
        excess = np.log(2 * np.pi / precision) + precision * values**2
        total -= np.where(clamp & space.real, excess, 0).sum(-1) / 2
    return total


def even_schedule(num_sweeps: int) -> np.ndarray:
    return np.linspace(0, 1, num_sweeps + 1)


def tuned_schedule(betas: np.ndarray, block_terms: np.ndarray, num_sweeps: int) -> np.ndarray:
    """A schedule that lingers where an earlier run along `betas` gathered its variance.

    A stretch of the path whose terms had the spread σ contributes variance in proportion to
    σ² / its sweeps, so their sum is least with sweeps in proportion to σ.
    """
    starts = np.unique(np.linspace(0, len(block_terms), 32, endpoint=False).astype(int))
    edges = np.append(betas[starts * BLOCK], 1)
    spread = np.add.reduceat(block_terms, starts).std(-1) + 1e-12
    # A quarter is spread evenly, since a stretch can look calm only because its chains were stuck.
    share = 0.75 * spread / spread.sum() + 0.25 * np.diff(edges)
    reached = np.append(0, share.cumsum())
    return np.interp(even_schedule(num_sweeps), reached / reached[-1], edges)


class LogMean(NamedTuple):
    """The mean over groups of log mean w, with its 99% interval."""

    values: np.ndarray  # [groups]
    value: float
    lower: float
    upper: float
    effective_chains: float  # (Σw)² / Σw², averaged over the groups
    collapsed: bool

    @property
    def error(self) -> float:
        return (self.upper - self.lower) / 2


def log_mean(log_weights: np.ndarray, shares: np.ndarray | None = None) -> LogMean:
    """Summarises independent runs of as many chains each: [groups, chains].

    `shares` weighs the groups in their mean, and sums to one: [groups].
    """
    num_groups, num_chains = log_weights.shape
    shares = np.full(num_groups, 1 / num_groups) if shares is None else shares
    log_totals = log_sum_exp(log_weights)
    values = log_totals - math.log(num_chains)
    effective = np.exp(2 * log_totals - log_sum_exp(2 * log_weights))
    # By the delta method the log of a mean has this variance, and falls short by half of it.
    variance = np.maximum(num_chains / effective - 1, 0) / (num_chains - 1)
    # Student's t to first order, since few effective chains also make the variance uncertain.
    quantile = _Z_99 * (1 + (_Z_99**2 + 1) * (shares**2 @ (1 / effective)) / 4)
    error = quantile * math.sqrt(shares**2 @ variance)
    below, above = error, error + shares @ variance
    collapsed = bool(shares @ effective < max(4, num_chains / 16))
    if collapsed:
        # The weights that matter were hardly seen, so their spread says nothing. Markov's
        # inequality still holds below; above, take the mean of log-normal weights.
        log_normal = log_weights.mean(-1) + log_weights.var(-1, ddof=1) / 2
        below = max(below, math.log(200) * shares.max())
        above = max(above, shares @ (log_normal - values) + error)
    value = float(shares @ values)
    lower, upper = float(value - below), float(value + above)
    return LogMean(values, value, lower, upper, float(shares @ effective), collapsed)
