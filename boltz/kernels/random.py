"""Random numbers that the compiler can fuse with the threshold that uses them.

`jax.random` runs its generator as a separate loop, which costs much of a sweep. This one is plain
array arithmetic. Its counter is (chain, unit), so a draw does not depend on how chains are chunked
or on how a kernel lays them out.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from boltz.core import independent
from boltz.core.space import Space

Words = tuple[jax.Array, jax.Array]

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def threefry(key: Words, counter: Words) -> Words:
    """Threefry-2x32 with 13 rounds (Salmon, Moraes, Dror and Shaw 2011), on uint32 arrays."""
    keys = (*key, key[0] ^ key[1] ^ jnp.uint32(_PARITY))
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for index in range(13):
        rotation = _ROTATIONS[index % 8]
        a = a + b
        b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        if index % 4 == 3:
            turn = index // 4 + 1
            a, b = a + keys[turn % 3], b + (keys[(turn + 1) % 3] + turn)
    return a, b


def words_of(key: jax.Array) -> Words:
    """A key for `threefry`, from a JAX key of any implementation."""
    first, second = jax.random.bits(key, (2,), jnp.uint32)
    return first, second


def for_sweep(key: Words, sweep: jax.Array | int) -> Words:
    """The key of one sweep, or of one move within a sweep."""
    return threefry(key, (jnp.asarray(sweep).astype(jnp.uint32), jnp.uint32(0)))


def logistic(bits: jax.Array) -> jax.Array:
    """log(u / (1 − u)) for u = (bits + ½) / 2³². A unit is on when its logit exceeds this.

    float32 is dense near 0 but not near 1, so u is measured from the nearer end. Both tails then
    keep all 32 bits: a probability rounds to a multiple of 2⁻³², and below 2⁻³³ to zero.
    """
    upper, tail = _nearer_tail(bits)
    threshold = jnp.log(tail / (1 - tail))
    return jnp.where(upper, -threshold, threshold)


def normal(bits: jax.Array) -> jax.Array:
    """A standard normal number, by the inverse of its distribution function."""
    upper, tail = _nearer_tail(bits)
    below = special.ndtri(tail)
    return jnp.where(upper, -below, below)


def gumbel(bits: jax.Array) -> jax.Array:
    """−log(−log(1 − u)). In a group, the unit with the largest field plus this is on.

    An unlikely unit wins by a small u, and there float32 keeps all 32 bits.
    """
    u = jnp.minimum((bits.astype(jnp.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    return -jnp.log(-jnp.log1p(-u))


def _nearer_tail(bits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whether u is above ½, and its distance from the nearer of 0 and 1."""
    signed = lax.bitcast_convert_type(bits, jnp.int32)
    return signed < 0, ((signed ^ (signed >> 31)).astype(jnp.float32) + 0.5) * 2.0**-32


def bits_of(key: Words, chains: jax.Array, units: Any) -> jax.Array:
    """The 32 bits of each unit in each chain. The two indices broadcast."""
    return threefry(key, (chains, jnp.asarray(units, jnp.uint32)))[0]


def draw(space: Space, bits: jax.Array, field: jax.Array, precision: Any = 1.0) -> jax.Array:
    """Draws units that feel only their own field: [chains, units] -> [chains, units]."""
    states = jnp.where(independent.logit(field, space.off) > logistic(bits), 1, space.off)
    if space.has_groups:
        tables = zip(space.by_group(field, -jnp.inf), space.by_group(bits, 0), strict=True)
        states = space.from_groups([winner(x + gumbel(noise)) for x, noise in tables], states)
    if space.has_reals:
        real = slice(None) if space.real.all() else np.flatnonzero(space.real)
        precision = jnp.broadcast_to(precision, field.shape)[:, real]
        drawn = field[:, real] / precision + normal(bits[:, real]) / jnp.sqrt(precision)
        states = states.at[:, real].set(drawn)
    return states


def winner(scores: jax.Array, axis: int = -1) -> jax.Array:
    """One-hot at the first largest score. On a CPU, `argmax` takes several times as long.

    The compiler may work out `scores` twice and round them otherwise, so that none equals their
    maximum. So this takes the least shortfall, with the index in the bits that it does not need.
    """
    index = lax.broadcasted_iota(jnp.int32, scores.shape, axis % scores.ndim)
    mask = 2 ** (scores.shape[axis] - 1).bit_length() - 1
    short = jnp.float32(scores.max(axis, keepdims=True) - scores)
    bits = lax.bitcast_convert_type(jnp.where(short > 0, short, 0), jnp.int32)
    return (index == (bits & ~mask | index).min(axis, keepdims=True) & mask).astype(jnp.float32)


def key_of(seed: int) -> jax.Array:
    """A JAX key that depends on every bit of `seed`; `jax.random.key` keeps only the lowest 32."""
    key = jax.random.key(seed & 0xFFFFFFFF)
    while seed := seed >> 32:
        key = jax.random.fold_in(key, seed & 0xFFFFFFFF)
    return key


def stream(key: jax.Array) -> Iterator[jax.Array]:
    """Keys without end: `key` with 0, 1, 2, ... folded in."""
    return (jax.random.fold_in(key, index) for index in itertools.count())
