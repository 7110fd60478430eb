"""A pytree as plain NumPy arrays, and back. A random key travels as its bits."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def packed(tree: Any) -> list[np.ndarray]:
    return list(map(plain, jax.tree.leaves(tree)))


def unpacked(arrays: Sequence[np.ndarray], like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    restored = (
        key_like(leaf, array) if is_key(leaf) else jnp.array(array)
        for array, leaf in zip(arrays, leaves, strict=True)
    )
    return jax.tree.unflatten(structure, restored)


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def plain(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def key_like(key: jax.Array, bits: np.ndarray) -> jax.Array:
    """The inverse of `plain`, for a key of the same implementation as `key`."""
    return jax.random.wrap_key_data(jnp.array(bits), impl=jax.random.key_impl(key))
