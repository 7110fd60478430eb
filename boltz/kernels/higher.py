"""The sequential sweep of a goodness with triplets, or a potential on the number of active units.

The field on unit i is bᵢ + Σⱼ Wᵢⱼxⱼ + Σ Tₜxⱼxₖ over its triplets, and turning it on also adds
V(K + 1) − V(K), where K counts the others that are on. The pairs go by tiles, as in `dense`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core.structures import product
from boltz.core.terms import HigherOrder
from boltz.kernels import fixed_point, random
from boltz.kernels.kernel import Kernel, Setting, gap, interpolate

_TILE = 16
_CHUNK = 8  # of a unit's triplets at a time, so that one with many slows no other


def _by_unit(triplets: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unit i has the chunks from `bounds[i]` to `bounds[i + 1]`.

    Returns `bounds`, each entry's triplet ([chunks, _CHUNK], filled out with their number), and its
    two other units ([chunks, 2, _CHUNK]).
    """
    order, degrees = np.argsort(triplets.ravel(), kind="stable"), np.bincount(triplets.ravel())
    degrees = np.pad(degrees, (0, size - len(degrees)))
    bounds = np.append(0, (-(-degrees // _CHUNK)).cumsum())
    gaps = _CHUNK * bounds[:-1] - (degrees.cumsum() - degrees)
    places = np.arange(len(order)) + gaps.repeat(degrees)
    numbers, others = (
        np.full(_CHUNK * bounds[-1], len(triplets)),
        np.zeros((_CHUNK * bounds[-1], 2)),
    )
    numbers[places] = order // 3
    others[places] = triplets[order[:, None] // 3, (order[:, None] + np.arange(1, 3)) % 3]
    others = others.astype(np.int32).reshape(-1, _CHUNK, 2).swapaxes(1, 2)
    return bounds.astype(np.int32), numbers.reshape(-1, _CHUNK), others


def kernel(structure: HigherOrder, setting: Setting) -> Kernel:
    """The layout is [units, chains], padded with uncoupled units that stay off."""
    terms, n, off = structure.terms, structure.space.size, float(structure.space.off[0])
    num_tiles = -(-n // _TILE)
    size = -(-n // num_tiles)
    padding, numbers = num_tiles * size - n, jnp.arange(num_tiles)

    def pack(array: jax.Array) -> jax.Array:
        return jnp.pad(jnp.atleast_2d(array).T, ((0, padding), (0, 0)))

    def tiled(array: jax.Array) -> jax.Array:
        return pack(array).reshape(num_tiles, size, -1)

    weights = pack(pack(terms.weights)).reshape(num_tiles, size, num_tiles, size)
    inside = weights[numbers, :, numbers]
    outside = weights.at[numbers, :, numbers].set(0).reshape(num_tiles, size, -1)
    own = jax.tree.map(tiled, (terms.bias, setting.base, setting.clamp))
    if terms.potential is not None:
        rises = jnp.diff(terms.potential) / (1 - off)
    if terms.triplet_weights is not None:
        bounds, entries, others = map(jnp.asarray, _by_unit(structure.triplets, n + padding))
        triplet_weights = jnp.append(terms.triplet_weights, 0)[entries]

    def with_triplets(field: jax.Array, states: jax.Array, unit: jax.Array) -> jax.Array:
        def add(chunk: jax.Array, field: jax.Array) -> jax.Array:
            for weight, j, k in zip(triplet_weights[chunk], *others[chunk], strict=True):
                field = field + weight * _row(states, j) * _row(states, k)
            return field

        return lax.fori_loop(bounds[unit], bounds[unit + 1], add, field)

    def sweep(
        key: random.Words, states: jax.Array, beta: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        def sweep_tile(carry: tuple, arrays: tuple) -> tuple[tuple, None]:
            start, outside, inside, (bias, base, clamp) = arrays
            units, before = start + jnp.arange(size)[:, None], tile_of(carry[0], start)
            threshold = random.logistic(random.bits_of(key, setting.chains, units)) / (1 - off)
            threshold -= interpolate(product(outside, carry[0]) + bias, base, beta)
            if clamp is not None:
                threshold = jnp.where(clamp, jnp.where(before > 0, -jnp.inf, jnp.inf), threshold)
            threshold = jnp.where(units < n, threshold, jnp.inf)

            def update(i: jax.Array, carry: tuple) -> tuple:
                states, count = carry[0], carry[1] - (_row(before, i) > 0)
                field = product(_row(inside, i), tile_of(states, start))
                if terms.triplet_weights is not None:
                    field = with_triplets(field, states, start + i)
                if terms.potential is not None:
                    field += rises.at[count].get(mode="clip", wrap_negative_indices=False)
                on = interpolate(field, None, beta) > _row(threshold, i)
                drawn = jnp.where(on, jnp.float32(1), off)
                return lax.dynamic_update_index_in_dim(states, drawn, start + i, 0), count + on

            return lax.fori_loop(0, size, update, carry), None

        count = (states > 0).sum(0, dtype=jnp.int32)
        (states, _), _ = lax.scan(
            sweep_tile, (states, count), (size * numbers, outside, inside, own)
        )
        return states, _gap(structure, setting, states[:n].T)

    def tile_of(states: jax.Array, start: jax.Array) -> jax.Array:
        return lax.dynamic_slice_in_dim(states, start, size, allow_negative_indices=False)

    return Kernel(pack, lambda states: states[:n].T, sweep)


def parallel_kernel(structure: HigherOrder, setting: Setting) -> Kernel:
    """The same sweep as a fixed point, of all the units together. The layout is [units, chains]."""
    terms, n, off = structure.terms, structure.space.size, float(structure.space.off[0])
    own = (terms.bias, setting.base, setting.clamp)
    bias, base, clamp = jax.tree.map(lambda array: jnp.atleast_2d(array).T, own)
    lower, units = jnp.tril(terms.weights, -1), np.arange(n)
    if terms.triplet_weights is not None:
        bounds, entries, others = _by_unit(structure.triplets, n)
        owners = units.repeat(np.diff(bounds))
        sources = others + n * (others > owners[:, None, None])  # in the new states, then the old
        triplet_weights = jnp.append(terms.triplet_weights, 0)[entries][..., None]
        # A product adds up each unit's chunks, since a GPU's scatter adds in no fixed order.
        owned = (jnp.arange(n)[:, None] == owners).astype(jnp.float32)

    def beyond_pairs(new: jax.Array, old: jax.Array) -> jax.Array | float:
        field: jax.Array | float = 0.0
        if terms.triplet_weights is not None:
            pairs = jnp.concatenate([new, old])[sources]
            field += product(owned, (triplet_weights * pairs[:, 0] * pairs[:, 1]).sum(1))
        if terms.potential is not None:
            was_on, gained = jnp.int32(old > 0), jnp.int32(new > 0) - jnp.int32(old > 0)
            count = was_on.sum(0) - was_on + gained.cumsum(0) - gained
            field += jnp.diff(terms.potential)[count] / (1 - off)
        return field

    def sweep(
        key: random.Words, old: jax.Array, beta: jax.Array | None
    ) -> tuple[jax.Array, jax.Array]:
        threshold = random.logistic(random.bits_of(key, setting.chains, units[:, None])) / (1 - off)
        threshold -= interpolate(product(lower.T, old) + bias, base, beta)
        if clamp is not None:
            threshold = jnp.where(clamp, jnp.where(old > 0, -jnp.inf, jnp.inf), threshold)

        def one_pass(guess: jax.Array) -> jax.Array:
            field = product(lower, guess) + beyond_pairs(guess, old)
            return jnp.where(interpolate(field, None, beta) > threshold, jnp.float32(1), off)

        states = fixed_point.solve(one_pass, old, n)
        return states, _gap(structure, setting, states.T)

    return Kernel(jnp.transpose, jnp.transpose, sweep)


def _gap(structure: HigherOrder, setting: Setting, rows: jax.Array) -> jax.Array:
    return gap(structure.space, setting, rows, structure.goodness(rows))


def _row(array: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
