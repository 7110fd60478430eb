"""Sweeps at one β of a path, and the log-weight increment from there to another."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from boltz.core.path import Path
from boltz.core.structures import product
from boltz.kernels import random, sweeps


class Swept(NamedTuple):
    """States, with what gives their goodness at any β."""

    states: jax.Array  # [chains, units]
    gaps: jax.Array  # [chains]: G − G₀ of the component that they are nearest to
    behind: jax.Array  # [chains, components]: each one's G₀, less that


class Lots(NamedTuple):
    """What fixes each chain's draws in a sweep, wherever the chain is laid."""

    chains: jax.Array  # [*chains] uint32
    noise: jax.Array  # [*chains, components]

    @classmethod
    def of(cls, path: Path, key: jax.Array, *shape: int) -> "Lots":
        chains = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
        key, shape = jax.random.fold_in(key, 1), (*shape, path.base.num_components)
        return cls(chains, jax.random.gumbel(key, shape, jnp.float32))


def sweep_at(
    path: Path,
    key: jax.Array,
    states: jax.Array,
    beta: jax.Array,
    clamp: jax.Array | None,
    lots: Lots | None = None,
) -> Swept:
    """One sweep. `beta` may differ by chain only on a path that blends no structures."""
    base, first_leg = path.base, path.beta_at(beta)
    chains, noise = lots or Lots.of(path, key, len(states))

    def sweep(fields: jax.Array) -> tuple[jax.Array, jax.Array]:
        options = {"base": fields, "precision": base.precision, "clamp": clamp, "chains": chains}
        swept, gaps = sweeps.along(path.structure_at(beta), key, states, first_leg[None], **options)
        return swept, gaps[0]

    if base.num_components == 1:
        states, gaps = sweep(base.fields[..., 0, :])
        return Swept(states, gaps, jnp.zeros((len(states), 1), jnp.float32))
    # Given its component, a chain feels that one's fields alone.
    scores = _felt(path, product(states, base.fields.T) + base.offsets, first_leg)
    chosen = random.winner(scores + noise)
    states, gaps = sweep(product(chosen, base.fields))
    linear = product(states, base.fields.T)
    nearest = (linear + base.offsets).max(-1)
    behind = linear + base.offsets - nearest[:, None]
    return Swept(states, gaps + ((chosen * linear).sum(-1) - nearest), behind)


def increment(path: Path, swept: Swept, beta: jax.Array, to: jax.Array) -> jax.Array:
    """The log-weight increment: G at `to` less G at `beta`, where the states were swept: [chains].

    It is formed from differences, since two large totals would cancel.
    """
    old, new = path.beta_at(beta), path.beta_at(to)
    total = (new - old) * swept.gaps
    if (count := path.base.num_components) > 1:
        before, after = (jax.nn.logsumexp(_felt(path, swept.behind, x), -1) for x in (old, new))
        total += after - before - (new - old) * math.log(count)
    if path.blends:
        total += new * path.change(beta, to, swept.states)
    return total


def _felt(path: Path, scores: jax.Array, beta: jax.Array) -> jax.Array:
    return (1 - beta[..., None]) * (scores + beta[..., None] * path.base.sags)


def from_base(path: Path, key: jax.Array, components: jax.Array) -> jax.Array:
    """Exact draws of these components: [chains] -> [chains, units]."""
    if path.anchored:
        return sweeps.starts(path.structure, key, len(components))
    fields = jnp.asarray(path.base.fields)
    fields = fields[:, 0] if fields.ndim == 3 else fields[components]
    return sweeps.independent(path.structure.space, key, fields, path.base.precision)


@jax.jit
def across(
    path: Path,
    key: jax.Array,
    states: jax.Array,
    betas: jax.Array,
    clamp: jax.Array | None,
    first_sweep: int,
) -> tuple[jax.Array, jax.Array]:
    """Sweeps at each β but the last. Returns the states, and the increments: [sweeps, chains]."""

    def step(states: jax.Array, move: tuple) -> tuple[jax.Array, jax.Array]:
        index, beta, to = move
        swept = sweep_at(path, jax.random.fold_in(key, first_sweep + index), states, beta, clamp)
        return swept.states, increment(path, swept, beta, to)

    return lax.scan(step, states, (jnp.arange(len(betas) - 1), betas[:-1], betas[1:]))
