"""What a kernel is given, and what it offers."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from boltz.core.space import Space
from boltz.kernels.random import Words


class Setting(NamedTuple):
    """What stays fixed over the sweeps of one call.

    At inverse temperature β the chains sample G_β = G₀ + β (G − G₀), where
    G₀(x) = base · x − Σ precision z²/2, over the real units z.
    """

    chains: jax.Array  # [chains] uint32: each chain's global index, for the random numbers
    clamp: jax.Array | None  # [chains, units] bool: the units that are held
    base: jax.Array | None  # [units] or [chains, units]; None is zero
    narrowing: jax.Array | None = None  # [units]: G's precision less G₀'s; None if none is real


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Job:
    """The sweeps of one call, as every back end is given them."""

    key: Words
    first_sweep: jax.Array  # uint32
    num_sweeps: jax.Array  # int32
    states: jax.Array  # [chains, units]
    setting: Setting
    betas: jax.Array | None  # [sweeps, chains], where an axis of one is shared; None is 1
    # Whether G − G₀ is wanted after each sweep. Then `betas` must have a row for each.
    with_gaps: bool = dataclasses.field(metadata={"static": True})


class Kernel(NamedTuple):
    """A sweep, on chains in a layout of its own."""

    pack: Callable[[jax.Array], Any]  # [chains, units] -> layout
    unpack: Callable[[Any], jax.Array]
    # (key, layout, β) -> (layout, G − G₀ of the new states). β is None for 1, a scalar or
    # [chains]. The compiler drops the work for the second result where it is not used.
    sweep: Callable[[Words, Any, jax.Array | None], tuple[Any, jax.Array]]


def interpolate(field: jax.Array, base: jax.Array | None, beta: jax.Array | None) -> jax.Array:
    """The field under G_β."""
    if beta is None:
        return field
    return beta * field if base is None else base + beta * (field - base)


def precision(narrowing: jax.Array | None, beta: jax.Array | None) -> jax.Array | float:
    """The precision of the real units under G_β."""
    return 1.0 if narrowing is None or beta is None else 1 - (1 - beta) * narrowing


def base_change(space: Space, setting: Setting, old: Any, new: jax.Array) -> jax.Array | None:
    """G₀(new) − G₀(old), or None where G₀ is zero: [..., units] -> [...]."""
    field = setting.base
    if setting.narrowing is not None:
        pull = space.real * (1 - setting.narrowing) * (old + new) / 2
        field = -pull if field is None else field - pull
    return None if field is None else (field * (new - old)).sum(-1)


def gap(space: Space, setting: Setting, states: jax.Array, goodness: jax.Array) -> jax.Array:
    """G − G₀, from G."""
    base = base_change(space, setting, 0, states)
    return goodness if base is None else goodness - base


def own_gap(
    states: jax.Array, bias: jax.Array, base: jax.Array | None, narrowing: jax.Array | None
) -> jax.Array:
    """Each unit's share of G − G₀, were `bias` all the field on it."""
    field = bias if base is None else bias - base
    return states * (field if narrowing is None else field - narrowing * states / 2)
