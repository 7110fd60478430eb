"""Interpolated Kneser–Ney smoothing, with three discounts an order (Chen and Goodman 1999).

    p(x | context) = (c − D(c) + (θ + Σ D) p(x | the context less its first symbol)) / (Σ c + θ)

The sums are over what followed the context. θ is the strength of a Pitman–Yor process (Teh 2006).
Every D and θ is fitted to validation rows, which is better than any fixed rule, and lets an order
that does not help fall silent.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

_FITTING_STEPS, _FITTING_RATE = 300, 0.1


def kneser_ney(
    train: np.ndarray, valid: np.ndarray, test: np.ndarray, num_symbols: int, order: int
) -> np.ndarray:
    """log p of each symbol of `test`, given the earlier ones of its row. Rows are of codes."""
    counts = np.stack([*_counts(train, np.concatenate([valid, test]), num_symbols, order)][::-1])
    parameters = _fitted(counts[..., : valid.size], num_symbols)
    found = _log_probs(parameters, counts[..., valid.size :], num_symbols)
    return np.asarray(found).reshape(test.shape)


def _counts(train: np.ndarray, rows: np.ndarray, size: int, order: int) -> Iterator[np.ndarray]:
    """From the highest order down, for each symbol of `rows`: [5, symbols].

    They are c, Σ c, and how many symbols have a c of one, of two, and of more. Below the highest
    order, c counts the different symbols that came before, unless the n-gram starts its row. An
    order that reaches beyond the start of the row has no counts, and so changes nothing.
    """
    base, asked = size + 1, _keys(rows, size, order)
    grams, counts = np.unique(_keys(train, size, order), return_counts=True)
    for length in range(order, 0, -1):
        contexts, firsts = np.unique(grams // base, return_index=True)
        kinds = np.stack([counts, counts == 1, counts == 2, counts > 2])
        own = _found(grams, counts[None], asked)
        shared = _found(contexts, np.add.reduceat(kinds, firsts, 1), asked // base)
        within = np.arange(rows.size) % rows.shape[1] + 2 >= length
        yield (np.concatenate([own, shared]) * within).astype(np.float32)
        shorter = base ** (length - 1)
        votes = np.where(grams % shorter // max(shorter // base, 1) == size, counts, 1)
        (grams, places), asked = np.unique(grams % shorter, return_inverse=True), asked % shorter
        counts = np.bincount(places, votes).astype(np.int64)


def _keys(rows: np.ndarray, size: int, order: int) -> np.ndarray:
    """The n-gram that ends at each symbol, as a number. The code `size` precedes a row."""
    padded = np.pad(rows, ((0, 0), (order - 1, 0)), constant_values=size)
    keys = np.zeros(rows.shape, np.int64)
    for first in range(order):
        keys = keys * (size + 1) + padded[:, first : first + rows.shape[1]]
    return keys.ravel()


def _found(keys: np.ndarray, values: np.ndarray, asked: np.ndarray) -> np.ndarray:
    places = np.searchsorted(keys, asked).clip(max=len(keys) - 1)
    return values[:, places] * (keys[places] == asked)


def _log_probs(parameters: jax.Array, counts: np.ndarray, size: int) -> jax.Array:
    chance = jnp.asarray(1 / size)
    for free, (own, total, *kinds) in zip(parameters, counts, strict=True):
        discounts, strength = jnp.arange(1, 4) * jax.nn.sigmoid(free[:3]), jnp.exp(free[3])
        kept = own - sum(x * (jnp.minimum(own, 3) == i) for i, x in enumerate(discounts, 1))
        lent = strength + sum(x * n for x, n in zip(discounts, kinds, strict=True))
        chance = (kept + lent * chance) / (total + strength)
    return jnp.log(chance)


@jax.jit
def _fitted(counts: np.ndarray, size: int) -> jax.Array:
    adam, start = optax.adam(_FITTING_RATE), jnp.zeros((len(counts), 4))

    def step(_: int, carry: tuple) -> tuple:
        parameters, state = carry
        gradient = jax.grad(lambda x: -_log_probs(x, counts, size).mean())(parameters)
        update, state = adam.update(gradient, state)
        return parameters + update, state

    return jax.lax.fori_loop(0, _FITTING_STEPS, step, (start, adam.init(start)))[0]
