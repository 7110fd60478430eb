"""`boltz.step`, repeated between the steps at which a study looks at the model."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

import boltz


def averages(
    state: boltz.TrainState, rows: np.ndarray, steps: Iterable[int], batch_size: int, seed: int
) -> Iterator[Any]:
    """The running average of the model after each of so many steps, on batches drawn at random."""
    table, key = jax.device_put(rows), jax.random.key(seed)
    for last in steps:
        state = _advance(state, table, key, last, batch_size)
        yield state.average


@functools.partial(jax.jit, static_argnums=4)
def _advance(
    state: boltz.TrainState, rows: jax.Array, key: jax.Array, last: int, batch_size: int
) -> boltz.TrainState:
    def step(number: jax.Array, state: boltz.TrainState) -> boltz.TrainState:
        chosen = jax.random.randint(jax.random.fold_in(key, number), (batch_size,), 0, len(rows))
        return boltz.step(state, rows[chosen].astype(float))[0]

    return jax.lax.fori_loop(state.step, last, step, state)
