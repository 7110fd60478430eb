"""Samples, likelihoods and completions of a directed model, none of which needs a chain."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, independent, platforms, values
from boltz.core.coding import Rows, broken
from boltz.core.errors import InputError, Overflow
from boltz.core.estimate import Estimate
from boltz.core.protocols import Directed, check_finite
from boltz.inference.chains import Starts, generator
from boltz.kernels.ancestral import draw

_CHUNK = 2**18  # numbers in a layer, for all the rows of a call
_DRAWS, _LEAST_DRAWS = 1024, 16  # for each row that `posterior` completes


def samples(
    model: Directed, key: jax.Array, num_samples: int, given: Any, **options: Any
) -> Iterator[np.ndarray]:
    """`sampling.chunks`. `options` are those for chains, with None where they are not set."""
    check_finite(model)
    for name in (name for name, value in options.items() if value is not None):
        raise InputError(
            f"{name} is for Markov chains, but a directed model's samples are exact and take one "
            "pass. Leave it out, or make the model a goodness with boltz.Undirected(model, shape)."
        )
    coding = model.coding()
    starts, random = Starts(coding, given, None, num_samples), generator(key)
    given = np.full((1, model.columns.size), np.nan) if starts.given is None else starts.given
    model.turns.check_prefixes("given", given)
    for chains, count in _spans(model, num_samples):
        known = given[chains % len(given)].astype(np.float32)
        states = np.asarray(draw(model, key, chains.astype(np.uint32), coding.encode(known)))
        rows = coding.restore(states, known, ~np.isnan(known))
        yield starts.within_bins(random, rows[:count], chains[:count])


def log_probs(model: Directed, rows: Any, shares: np.ndarray | None = None) -> Estimate:
    """The mean log-probability of `rows`, with that of each."""
    rows = checked(model, rows)
    encoded = Rows(model.coding(), rows)
    per_row = encoded.log_factors()
    for chosen, count in _spans(model, len(rows)):
        chunk = rows[chosen].astype(np.float32)
        terms = np.array(_log_conditionals(model, chunk), np.float64)
        for group in map(list, model.columns.groups):  # a broken one's chance is among the factors
            terms[np.ix_(broken(chunk[:, group]), np.array(group))] = 0
        per_row[chosen[:count]] += terms[:count].sum(1)
    if not np.isfinite(per_row).all():
        raise Overflow(
            "Some row has a log-probability that is not finite. If the model's weights have grown "
            "so large that its fields overflow, train again with a lower learning rate."
        )
    mean, detail = float(np.average(per_row, weights=shares)), "the product of the conditionals"
    if count := encoded.num_broken():
        detail += f"; {count} of the {len(rows)} rows break a one-hot group, and score low"
    return Estimate.exactly(mean, detail, per_row)


def posterior(
    model: Directed, key: jax.Array, rows: np.ndarray, effort: int | None, share: float
) -> tuple[np.ndarray, np.ndarray, str]:
    """The mean of each unit given the known prefix of its row, their errors, and the method.

    A site's mean given a drawn past is averaged over the draws, so the first unknown one is exact.
    The rows must have passed `checked`, and get their `share` of the effort.
    """
    turns = model.turns
    means, errors = model.coding().encode(rows.astype(np.float32)), np.zeros(len(rows))
    first = np.where(np.isnan(rows), turns.column_ranks, len(turns.sites)).min(1)
    most = (
        _DRAWS if effort is None else int(share * checks.whole("effort", effort, 1)) // means.size
    )
    last = (first == len(turns.sites) - 1) & (not turns.whole)
    longer = (first < len(turns.sites)) & ~last
    for chosen, draws in ((last, 1), (longer, min(max(most, _LEAST_DRAWS), 64 * _DRAWS))):
        given = means[chosen]
        sums, squares = np.zeros((2, *given.shape))
        for chains, count in _spans(model, len(given) * draws):
            owners = chains // draws
            found = np.asarray(_means(model, key, chains.astype(np.uint32), given[owners]), "f8")
            owners, cuts = np.unique(owners[:count], return_index=True)
            sums[owners] += np.add.reduceat(found[:count], cuts)
            squares[owners] += np.add.reduceat(found[:count] ** 2, cuts)
        means[chosen] = sums / draws
        spread = np.maximum(squares / draws - (sums / draws) ** 2, 0).sum(1) / max(draws - 1, 1)
        errors[chosen] = np.sqrt(spread / np.isnan(given).sum(1))
    return means, errors, "chains" if longer.any() else "exact"


def checked(model: Directed, rows: Any) -> np.ndarray:
    check_finite(model)
    rows = values.observed("rows", rows, model.columns)
    model.turns.check_prefixes("rows", rows)
    return rows


def rows_at_a_time(model: Directed) -> int:
    """A power of two."""
    return 1 << (platforms.scale().training * max(256, _CHUNK // model.width) - 1).bit_length()


def _spans(model: Directed, total: int) -> Iterator[tuple[np.ndarray, int]]:
    """Indices below `total`, filled out to a power of two so that few shapes are compiled, and how
    many of them count."""
    size = min(rows_at_a_time(model), 1 << (max(total, 16) - 1).bit_length())
    for start in range(0, total, size):
        yield np.minimum(np.arange(start, start + size), total - 1), min(size, total - start)


@jax.jit
def _log_conditionals(model: Directed, rows: jax.Array) -> jax.Array:
    return model.log_cell_conditionals(rows)


@jax.jit
def _means(model: Directed, key: jax.Array, chains: jax.Array, given: jax.Array) -> jax.Array:
    if model.turns.whole:
        return draw(model, key, chains, given)
    means = independent.mean(model.columns.space, model.fields_of(draw(model, key, chains, given)))
    return jnp.where(jnp.isnan(given), means, given)
