"""What weight decay lowers, and the three ways in which that departs from λ/2 Σ W².

**Columns in bins.** Plain decay takes the bins for unrelated categories. Two columns then have 256
couplings to learn, and a decay that holds those down also halves the columns' correlation. So along
its bins a column's couplings get the Gaussian-process prior

    K = z zᵀ + a² exp(−(z − z′)²/2) + b² I,

where z are the bins' normal scores. The slope in z then costs what a Gaussian column's coupling
does, a bend costs more, and a jump the most. With enough rows any of them can be learned.

**Receptive fields.** Most of what a wide machine overfits is faint couplings with far-off columns,
and a uniform decay that is strong enough to remove those also flattens the few that matter. So each
hidden unit j is given a home column and a field of nⱼ columns, and the decay of its coupling with
column i is

    λᵢⱼ = λ / (1 + 500 (n / nⱼ) exp(−rᵢⱼ / nⱼ)),

where n is the least nⱼ, and rᵢⱼ counts the columns that lie nearer to that home than i does. A
visible unit is its own home, and has a field of n. Nearness comes from the rows alone, as the
shortest path through each column's most correlated ones (Tenenbaum, de Silva and Langford 2000).
That recovers the grid of an image, or the order along a chromosome.

**Frozen parts.** A parameter that gets no gradient, as behind `stop_gradient`, is left alone.
"""

import functools
from collections.abc import Callable, Iterable
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree
from scipy import sparse

from boltz.core import checks, compat
from boltz.core.columns import Columns
from boltz.core.protocols import Parameters, once
from boltz.core.structures import product
from boltz.learning.state import TrainState, parameters_of
from boltz.samplers.gibbs import first_states

_BEND, _JUMP = 0.5, 0.2  # a and b, chosen on a synthetic survey of 300 rows
_NUM_STATES, _NOISE = 64, 0.1  # on which, and near which, a gradient is looked for

_MOST = 2**40  # columns in a field, which is then as good as endless
FIELD_ROWS = 8192  # from which the correlations are taken

# These were chosen on the validation splits of binarised MNIST and the Caltech silhouettes.
_RELIEF = 500
_WIDEST = 28  # the largest field, over the least
_LINKS = 6  # of a column, to those most like it
_FAINT = 1e-3  # a variance, below which a column's correlations are mostly chance
# Multiples of these, modulo 1, spread pairs evenly over a square (Roberts 2018).
_STRIDES = (0.7548776662, 0.5698402910)

Matrix = Callable[[int], np.ndarray]  # from a number of bins to [bins, bins]


def penalty(train: TrainState, parameters: Parameters) -> jax.Array:
    """λ/2 Σ k² log(1 + W²/k²): a square up to the knee k, which leaves large couplings alone."""
    model, shares = train.build(parameters), train.constants.decay_shares
    structure = once(train.build(_along_bins(model, _whitening)))
    strength, knee = train.hyper.decay[0]
    if structure.lateral and model.columns.num_hidden:
        visible = jnp.arange(structure.space.size) < structure.space.num_visible
        pairs = visible[:, None] & visible
        strength, knee = (jnp.where(pairs, *both) for both in train.hyper.decay.T)

    def square(weights: jax.Array) -> jax.Array:
        bent = strength * knee**2 * jnp.log1p(jnp.square(weights / knee))
        if shares is None:
            return bent
        # A convolutional machine's neighbours are as near as any columns are.
        return (shares if shares.shape == weights.shape else shares.min()) * bent

    return getattr(model, "squared_couplings", structure.squared_couplings)(square) / 2


def to_basis(gradient: Any) -> Parameters:
    """The arrays of a model that holds a gradient, along the eigenvectors of the prior on bins.

    The optimiser scales each coordinate by the size of its gradient. Bin by bin, that is the size
    of the strong pull on the jumps, beside which the slope would hardly move.
    """
    return _along_bins(gradient, _basis)


def from_basis(updates: Any) -> Parameters:
    return _along_bins(updates, lambda count: _basis(count).T)


def _whitening(count: int) -> np.ndarray:
    """A, for which A Aᵀ = K⁻¹."""
    variances, vectors = _spectrum(count)
    return vectors / np.sqrt(variances)


def _basis(count: int) -> np.ndarray:
    """A step moves the slope as far as it would move a Gaussian column's coupling."""
    variances, vectors = _spectrum(count)
    return vectors * np.sqrt(np.maximum(variances, 1))


@functools.cache
def _spectrum(count: int) -> tuple[np.ndarray, np.ndarray]:
    z = np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)])
    near = np.exp(-np.square(z[:, None] - z) / 2)
    variances, vectors = np.linalg.eigh(np.outer(z, z) + _BEND**2 * near)
    return (variances + _JUMP**2).astype(np.float32), vectors.astype(np.float32)


def _along_bins(model: Any, matrix: Matrix) -> Parameters:
    """With the weights of each column in bins times `matrix`. A network's stay as they are."""
    if not model.columns.binned:
        return parameters_of(model)
    return model.along_units(functools.partial(_along, model.columns, matrix))


def _along(columns: Columns, matrix: Matrix, weights: jax.Array, axes: Iterable[int]) -> jax.Array:
    """`axes` are those of `weights` that run over the units, from the first."""
    binned = np.array([column for column in columns.binned if columns.widths[column] > 1], int)
    for axis in axes:
        weights = jnp.moveaxis(weights, axis, -1)
        for count in np.unique(columns.widths[binned]).tolist():
            units = columns.starts[binned[columns.widths[binned] == count], None] + np.arange(count)
            weights = weights.at[..., units].set(product(weights[..., units], matrix(count)))
        weights = jnp.moveaxis(weights, -1, axis)
    return weights


def decay_shares(model: Any, rows: np.ndarray, size: int) -> np.ndarray:
    """λᵢⱼ / λ, shaped as the weights of an RBM or of a fully connected machine."""
    structure = model.structure()
    space, count = structure.space, structure.space.num_visible
    what = f"The correlations of {count:,} units, for receptive_field,"
    checks.memory(what, count * max(56 * count, 17 * len(rows)), "Leave it unset.")
    size = min(size, _MOST)
    sites = np.unique(space.sites[:count], return_inverse=True)[1]
    likeness, spread = _likeness(np.asarray(model.coding().encode(np.float32(rows))), sites)
    ranks = _ranks(likeness)

    num_hidden = len(structure.weights.wide) if structure.tied else space.num_hidden
    place, width = np.outer(_STRIDES, np.arange(num_hidden) + 0.5) % 1
    homes = np.searchsorted(np.cumsum(spread)[:-1], place * spread.sum())
    sizes = size * _WIDEST ** (width**2)  # mostly small
    hidden = _shares(ranks[homes].T, sizes, size)[sites]
    if not (structure.lateral or structure.blocked):
        return hidden.T if structure.tied else hidden
    shares = np.ones((space.size, space.size), np.float32)
    shares[:count, :count] = _shares(np.minimum(ranks, ranks.T), size, size)[np.ix_(sites, sites)]
    shares[:count, count:], shares[count:, :count] = hidden, hidden.T
    return structure.pairs.blocks(shares) if structure.blocked else shares


def _shares(ranks: np.ndarray, sizes: np.ndarray | int, least: int) -> np.ndarray:
    return (1 / (1 + _RELIEF * least / sizes * np.exp(-ranks / sizes))).astype(np.float32)


def _likeness(units: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each two sites' absolute correlation, and each one's standard deviation.

    Between categorical sites it is the norm of all their covariances, scaled to lie below 1.
    """
    known = ~np.isnan(units)
    means = np.nansum(units, 0, dtype=float) / np.maximum(known.sum(0), 1)
    centred = np.where(known, units - means, 0)
    members = sparse.csr_array((np.ones(len(sites)), (sites, np.arange(len(sites)))))
    norms = np.sqrt(members @ (members @ np.square(centred.T @ centred / len(units))).T)
    spread = np.sqrt(norms.diagonal())
    scale = np.sqrt(spread**2 + _FAINT)
    return norms / np.outer(scale, scale), spread


def _ranks(likeness: np.ndarray) -> np.ndarray:
    """[a, b]: how many sites are nearer to a than b is. Those out of reach go by likeness."""
    from scipy.sparse import csgraph

    count = len(likeness)
    others = np.where(np.eye(count, dtype=bool), 0, likeness)
    ends = np.arange(count)[:, None], np.argsort(-others, 1, kind="stable")[:, :_LINKS]
    lengths = np.zeros((count, count))  # where zero is no link
    # As if correlations fell as exp(−distance²). A site that never varies is linked to none.
    lengths[ends] = np.sqrt(-np.log(np.where(others[ends] > 0, others[ends], 1)))
    distances = csgraph.dijkstra(sparse.csr_array(lengths), directed=False)
    return np.lexsort((-likeness, distances)).argsort(1)


def has_own_code(model: Any) -> bool:
    """Whether any part of it is of the user's own class, or may hold a function of theirs."""
    classes = {type(part) for _, part in compat.modules(model)} - {nnx.Linear, compat.List}
    return not all(x.__module__.startswith("boltz.") for x in classes)


def silent_entries(train: TrainState) -> Parameters:
    """Masks of the entries that have no gradient on some random states.

    The parameters are shaken first, since a layer of zeros hides those before it. An entry may be
    silent by chance, as behind a ReLU, so a step still decays any that then has a gradient.
    """
    keys, (flat, unravel) = jax.random.split(jax.random.key(0), 3), ravel_pytree(train.parameters)
    shaken = unravel(flat + _NOISE * jax.random.normal(keys[0], flat.shape, flat.dtype))
    states = first_states(keys[1], train.model, _NUM_STATES)
    weights = jax.random.normal(keys[2], (_NUM_STATES,))
    gradient = jax.grad(lambda x: train.build(x).goodness(states) @ weights)(shaken)
    return jax.tree.map(lambda x: x == 0, gradient)
