"""What the default device can do at best, as measured on it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from boltz.bench.contender import median_seconds
from boltz.core.structures import product
from boltz.kernels import split

_TRIPS, _TINY_TRIPS = 10, 1000


class Limits(NamedTuple):
    bytes_per_second: float  # read and written
    float32_flops: float  # a second, at full accuracy
    bfloat16_flops: float
    trip_seconds: float  # of a loop of known length, with a tiny kernel and its counter
    wait_seconds: float  # what a trip costs more if the length is unknown

    def floor(self, flops: float, num_bytes: float) -> float:
        """The least seconds for that work, with products that are as accurate as float32."""
        rate = max(self.float32_flops, self.bfloat16_flops / split.NUM_PARTS)
        return max(flops / rate, num_bytes / self.bytes_per_second)


def measure(side: int) -> Limits:
    """On random matrices of that `side`, and a copy of sixteen times their size."""

    def trip(body: Callable, x: jax.Array, *rest: Any, trips: int, known: bool = True) -> float:
        def loop(count: Any, x: jax.Array, *rest: Any) -> jax.Array:
            return lax.fori_loop(0, count, lambda _, x: body(x, *rest), x)

        program = jax.jit(loop, static_argnums=(0,) if known else ())
        program(trips, x, *rest).block_until_ready()
        return median_seconds(program, trips, x, *rest) / trips

    def flops(times: Callable, w: jax.Array) -> float:
        # Two products a trip, so that the result need not be copied to where the factor was.
        seconds = trip(lambda x, w: times(times(x, w), w), w, w, trips=_TRIPS)
        return 4 * side**3 / seconds

    key = jax.random.key(0)
    w = jax.random.normal(key, (side, side)) / side**0.5
    long = jax.random.uniform(key, (16 * side**2,))
    known, unknown = (trip(jnp.cos, w[0, :32], trips=_TINY_TRIPS, known=x) for x in (True, False))
    return Limits(
        # The loop begins with a copy of its own.
        2 * long.nbytes * (1 + 1 / _TRIPS) / trip(lambda x: 1 - x, long, trips=_TRIPS),
        flops(product, w),
        flops(lambda a, b: split.product(a, b).astype(a.dtype), w.astype(jnp.bfloat16)),
        known,
        max(unknown - known, 0),
    )
