"""Annealed importance sampling (Neal 2001; for RBMs, Salakhutdinov and Murray 2008).

Forward chains start as exact samples of a path's base, and follow it to the model. Each carries

    log w = log Z₀ + Σₖ (Gₖ₊₁ − Gₖ)(xₖ),    xₖ the state after the sweep at βₖ.

The mean of w is Z, so the log of a mean of weights is too low on average: an annealed log Z
flatters a likelihood, and an annealed sum over hidden units understates it.

Reverse chains go down the same path, and are given the same w. If they start as exact samples of
the model, the mean of 1 / w is 1 / Z, so their estimate is too high on average (Grosse, Ghahramani
and Adams 2015).

Of n weights, as many as n_eff = (Σw)² / Σw² are effective, and to first order

    var(log mean w) = (n / n_eff − 1) / (n − 1).

Their logarithm errs by about half of that variance.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, independent, platforms
from boltz.core.devices import Axes, Spread
from boltz.core.independent import log_sum_exp
from boltz.core.path import Base, Path
from boltz.core.space import Space
from boltz.core.weights import resampled
from boltz.kernels import paths, sweeps

BLOCK = 16  # sweeps in a compiled call; the host sums their log-weight increments in float64
_WAITS = 4  # for the device, in a long run: so often is its progress shown and its goodness checked
_LEAST_QUEUED = 256  # blocks
_MOST_PENDING = 2**24  # increments that lie on the device meanwhile

Tick = Callable[[int], object] | None  # is told how many updates were made
Held = tuple[np.ndarray, np.ndarray] | None  # the values and the clamp: [chains, units] each
Z_99 = 2.576  # the normal quantile of a 99% interval


class Annealed(NamedTuple):
    log_weights: np.ndarray  # [chains]
    states: np.ndarray  # [chains, units], as they ended
    origins: np.ndarray  # [chains]: the component of the base that each began in
    increments: np.ndarray  # [blocks, chains]: what each block added to the log weights

    def joined(self, other: "Annealed") -> "Annealed":
        """The chains of two runs along the same β."""
        axes = zip(self, other, (-1, 0, 0, 1), strict=True)
        return Annealed(*(np.concatenate([ours, theirs], axis) for ours, theirs, axis in axes))


def forward(
    path: Path,
    key: jax.Array,
    num_chains: int,
    betas: np.ndarray,
    *,
    held: Held = None,
    tick: Tick = None,
) -> Annealed:
    """Estimates Σ exp G over the free units, once with each chain.

    `betas` rise from 0 to 1: [a multiple of BLOCK, plus one]. Under a clamp, the base must have
    one component, whose fields are zero on the clamped units.
    """
    base, (start_key, key) = path.base, jax.random.split(key)
    checks.chains(key, num_chains, path.structure.space.size)
    offset = float(jax.random.uniform(key))
    origins = resampled(np.exp(base.log_shares, dtype=float), num_chains, offset)
    if held is None:
        states = paths.from_base(path, start_key, jnp.asarray(origins))
    else:
        fields = independent.holding(base.fields[..., 0, :], *held).astype(np.float32)
        drawn = sweeps.independent(path.structure.space, start_key, fields, base.precision)
        states = jnp.where(held[1], held[0].astype(np.float32), drawn)
    run = follow(path, key, states, betas, held=held, origins=origins, tick=tick)
    return run._replace(log_weights=_log_base(path, held) + run.log_weights)


def reverse(
    path: Path,
    key: jax.Array,
    states: np.ndarray,
    betas: np.ndarray,
    *,
    held: Held = None,
    tick: Tick = None,
) -> np.ndarray:
    """The log weight of each chain that goes back down `betas` from `states`: [chains]."""
    run = follow(path, key, states, betas[::-1], held=held, tick=tick)
    return _log_base(path, held) - run.log_weights


def follow(
    path: Path,
    key: jax.Array,
    states: np.ndarray | jax.Array,
    betas: np.ndarray,
    *,
    held: Held = None,
    origins: np.ndarray | None = None,
    tick: Tick = None,
) -> Annealed:
    """The annealer: moves chains along `betas`. Their log weights count only what that adds."""
    origins = np.zeros(len(states), int) if origins is None else origins
    betas, states = betas.astype(np.float32), jnp.asarray(states, jnp.float32)
    spread, size, clamp = Spread(len(states)), states.size, None if held is None else held[1]
    path, clamp = jax.device_put(spread.place((path, clamp), (_chain_axes(path), 0)))
    key, states = spread.place((key, states), (None, 0))
    fields, increments = path.base.fields[..., 0, :], []
    mixed, starts = path.blends or path.base.num_components > 1, range(0, len(betas) - 1, BLOCK)
    length = _blocks_between_waits(len(starts), len(states))
    for first in range(0, len(starts), length):
        stretch, pending = starts[first : first + length], []
        for start in stretch:
            block = betas[start : start + BLOCK + 1]
            if mixed:
                states, added = paths.across(path, key, states, block, clamp, start)
            else:  # the chains can then stay in the kernel's layout
                options = {"base": fields, "precision": path.base.precision, "clamp": clamp}
                states, added = sweeps.along(
                    path.structure, key, states, block[:-1], first_sweep=start, **options
                )
            pending.append(added)
        for start, added in zip(stretch, jax.device_get(spread.gather(pending, 1)), strict=True):
            steps = np.diff(betas[start : start + BLOCK + 1].astype(np.float64))[:, None]
            checks.finite_goodness(terms := (1.0 if mixed else steps) * added.astype(np.float64))
            increments.append(terms.sum(0))
        if tick is not None:
            tick(len(stretch) * int(BLOCK * size * path.cost))
    terms = np.stack(increments)
    return Annealed(terms.sum(0), np.asarray(spread.gather(states)), origins, terms)


def _blocks_between_waits(num_blocks: int, num_chains: int) -> int:
    """A CPU loses nothing by waiting after each. An accelerator's are queued."""
    if not platforms.is_parallel():
        return 1
    most = max(1, _MOST_PENDING // (BLOCK * num_chains))
    return min(max(_LEAST_QUEUED, -(-num_blocks // _WAITS)), most)


def _chain_axes(path: Path) -> Axes:
    base = Base(0 if np.ndim(path.base.fields) == 3 else None, None, None, None, None)
    axes: Axes = sweeps.chain_axes(path.structure), base, None, None
    return type(path)(*axes)


def _log_base(path: Path, held: Held) -> np.ndarray:
    if path.anchored:
        return np.asarray(path.structure.log_total)  # type: ignore[union-attr]
    space, base = path.structure.space, jax.tree.map(lambda x: np.asarray(x, float), path.base)
    if held is not None:
        return _log_clamped_base(space, base.fields[..., 0, :], base.precision, *held)
    each = independent.log_normaliser(space, base.fields, base.precision)
    return log_sum_exp(each + base.offsets)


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


def even_schedule(num_sweeps: float) -> np.ndarray:
    """β from 0 to 1, for as many whole blocks as fit in `num_sweeps`, and at least one."""
    return np.linspace(0, 1, max(1, int(num_sweeps // BLOCK)) * BLOCK + 1)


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
    """Sums up independent runs of as many chains each: [groups, chains].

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
    quantile = Z_99 * (1 + (Z_99**2 + 1) * (shares**2 @ (1 / effective)) / 4)
    error = quantile * math.sqrt(shares**2 @ variance)
    below, above = error, error + shares @ variance
    collapsed = bool(shares @ effective < max(4, num_chains / 16))
    if collapsed:
        # The weights that matter were hardly seen, so their spread says nothing. Markov's
        # inequality still holds below; above, take the mean of log-normal weights.
        below = max(below, math.log(200) * shares.max())
        with np.errstate(invalid="ignore", over="ignore"):
            log_normal = log_weights.mean(-1) + log_weights.var(-1, ddof=1) / 2
        above = max(above, shares @ (log_normal - values) + error)
    value = float(shares @ values)
    lower, upper = float(value - below), float(value + above)
    return LogMean(values, value, lower, upper, float(shares @ effective), collapsed)


def shares_of(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one over the last axis."""
    return np.exp(log_weights - log_sum_exp(log_weights)[..., None])
