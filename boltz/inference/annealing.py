"""Annealed importance sampling (Neal 2001; for RBMs, Salakhutdinov and Murray 2008).

Forward chains start as exact samples of a path's base, and follow it to the model. Each carries

    log w = log Z₀ + Σₖ (Gₖ₊₁ − Gₖ)(xₖ),    xₖ the state after the sweep at place k.

The mean of w is Z, so the log of a mean of weights is too low on average: an annealed log Z
flatters a likelihood, and an annealed sum over hidden units understates it.

Reverse chains go down the same path, and are given the same w. If they start as exact samples of
the model, the mean of 1 / w is 1 / Z, so their estimate is too high on average (Grosse, Ghahramani
and Adams 2015).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, independent
from boltz.core.devices import Axes, Spread
from boltz.core.independent import log_sum_exp
from boltz.core.path import Base, Path
from boltz.core.space import Space
from boltz.inference import importance
from boltz.kernels import paths, sweeps

BLOCK = 16  # sweeps in a compiled call; the host sums their terms in float64

Tick = Callable[[int], object] | None  # is told how many updates were made
Held = tuple[np.ndarray, np.ndarray] | None  # the values and the clamp: [chains, units] each


class Annealed(NamedTuple):
    log_weights: np.ndarray  # [chains]
    states: np.ndarray  # [chains, units], as they ended
    origins: np.ndarray  # [chains]: the component of the base that each began in
    block_terms: np.ndarray  # [blocks, chains]: what each block added to the log weights

    def joined(self, other: "Annealed") -> "Annealed":
        """The chains of two runs along the same places."""
        log_weights, states, origins = map(np.concatenate, zip(self[:3], other[:3], strict=True))
        return Annealed(
            log_weights, states, origins, np.hstack([self.block_terms, other.block_terms])
        )


def forward(
    path: Path,
    key: jax.Array,
    num_chains: int,
    places: np.ndarray,
    *,
    held: Held = None,
    tick: Tick = None,
) -> Annealed:
    """Estimates Σ exp G over the free units, once with each chain.

    `places` rise from 0 to 1: [a multiple of BLOCK, plus one]. Under a clamp, the base must have
    one component, whose fields are zero on the clamped units.
    """
    base, (start_key, key) = path.base, jax.random.split(key)
    checks.chains(key, num_chains, path.structure.space.size)
    offset = float(jax.random.uniform(key))
    origins = importance.resampled(np.exp(base.log_shares, dtype=float), num_chains, offset)
    if held is None:
        states = paths.from_base(path, start_key, jnp.asarray(origins))
    else:
        fields = independent.holding(base.fields[..., 0, :], *held).astype(np.float32)
        drawn = sweeps.independent(path.structure.space, start_key, fields, base.precision)
        states = jnp.where(held[1], held[0].astype(np.float32), drawn)
    run = follow(path, key, states, places, held=held, origins=origins, tick=tick)
    return run._replace(log_weights=_log_base(path, held) + run.log_weights)


def reverse(
    path: Path,
    key: jax.Array,
    states: np.ndarray,
    places: np.ndarray,
    *,
    held: Held = None,
    tick: Tick = None,
) -> np.ndarray:
    """The log weight of each chain that goes back down `places` from `states`: [chains]."""
    run = follow(path, key, states, places[::-1], held=held, tick=tick)
    return _log_base(path, held) - run.log_weights


def follow(
    path: Path,
    key: jax.Array,
    states: np.ndarray | jax.Array,
    places: np.ndarray,
    *,
    held: Held = None,
    origins: np.ndarray | None = None,
    tick: Tick = None,
) -> Annealed:
    """Moves chains along `places`. Their log weights count only what that adds."""
    origins = np.zeros(len(states), int) if origins is None else origins
    places, states = places.astype(np.float32), jnp.asarray(states, jnp.float32)
    spread, size, clamp = Spread(len(states)), states.size, None if held is None else held[1]
    path, clamp = jax.device_put(spread.place((path, clamp), (_chain_axes(path), 0)))
    key, states = spread.place((key, states), (None, 0))
    fields, block_terms = path.base.fields[..., 0, :], []
    for start in range(0, len(places) - 1, BLOCK):
        block = places[start : start + BLOCK + 1]
        if path.earlier or path.base.num_components > 1:
            states, rises = paths.across(path, key, states, block, clamp, start)
            terms = np.asarray(spread.gather(rises, 1), np.float64)
        else:  # the chains can then stay in the kernel's layout
            options = {"base": fields, "precision": path.base.precision, "clamp": clamp}
            states, gaps = sweeps.along(
                path.structure, key, states, block[:-1], first_sweep=start, **options
            )
            terms = np.diff(block.astype(np.float64))[:, None] * np.asarray(spread.gather(gaps, 1))
        checks.finite_goodness(terms)
        block_terms.append(terms.sum(0))
        if tick is not None:
            tick(int(BLOCK * size * path.cost))
    terms = np.stack(block_terms)
    return Annealed(terms.sum(0), np.asarray(spread.gather(states)), origins, terms)


def _chain_axes(path: Path) -> Axes:
    base = Base(0 if np.ndim(path.base.fields) == 3 else None, None, None, None, None)
    return Path._make((sweeps.chain_axes(path.structure), base, None, None))


def _deviation(terms: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """The standard deviation among chains of one origin: [..., chains] -> [...]."""
    members = origins[:, None] == np.unique(origins)
    return (terms - terms @ (members / members.sum(0)) @ members.T).std(-1)


def _log_base(path: Path, held: Held) -> np.ndarray:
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


def even_schedule(num_sweeps: int) -> np.ndarray:
    return np.linspace(0, 1, num_sweeps + 1)


def tuned_schedule(places: np.ndarray, run: Annealed, num_sweeps: int) -> np.ndarray:
    """A schedule that lingers where an earlier `run` along `places` gathered its variance.

    A stretch of the path whose terms had the spread σ over n sweeps would add the variance
    σ² n / m over m sweeps, so their sum is least with m in proportion to σ √n.
    """
    starts = np.unique(np.linspace(0, len(run.block_terms), 32, endpoint=False).astype(int))
    edges = np.append(places[starts * BLOCK], places[-1])
    spread = _deviation(np.add.reduceat(run.block_terms, starts), run.origins) + 1e-12
    spread *= np.sqrt(np.diff(starts, append=len(run.block_terms)))
    # A quarter is spread evenly, since a stretch can look calm only because its chains were stuck.
    share = 0.75 * spread / spread.sum() + 0.25 * np.diff(edges) / np.ptp(edges)
    reached = np.append(0, share.cumsum())
    return np.interp(even_schedule(num_sweeps), reached / reached[-1], edges)
