"""log Σ exp G over the hidden units and the unknown entries of each row."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import independent
from boltz.core.coding import Rows
from boltz.core.estimate import Estimate
from boltz.core.structures import Dense, Layered, Network, Structure, in_float64
from boltz.estimators import annealing, exact
from boltz.inference import effort as efforts
from boltz.inference import patterns
from boltz.inference.partition import TOLERANCE


def log_marginal(
    structure: Structure,
    key: jax.Array,
    rows: Rows,
    effort: int,
    *,
    shares: np.ndarray | None = None,
    tolerance: float = TOLERANCE,
) -> Estimate:
    """The unnormalised log-probability of each of `rows`, exactly if that is cheap.

    `shares` weighs the rows in their mean. They sum to one.
    """
    shares = np.full(len(rows), 1 / len(rows)) if shares is None else shares
    per_row = np.zeros(len(rows))
    left = patterns.solve_cheap(exact.log_sum, structure, rows, effort, per_row.__setitem__)
    per_row += rows.log_factors()
    if not len(left):
        value = float(shares @ per_row)
        detail = "hidden units summed exactly"
        return Estimate(value, value, value, "exact", True, detail=detail, per_row=per_row)

    share = shares[left].sum()
    inner = shares[left] / share if share else None
    result, detail = _annealed(structure, key, rows, left, inner, effort, tolerance)
    per_row[left] += result.values
    value = float(shares @ per_row)
    lower, upper = (float(value + share * (x - result.value)) for x in (result.lower, result.upper))
    return Estimate(value, lower, upper, "anneal", False, result.collapsed, detail, per_row)


def _annealed(
    structure: Structure,
    key: jax.Array,
    rows: Rows,
    which: np.ndarray,
    shares: np.ndarray | None,
    effort: int,
    tolerance: float,
) -> tuple[annealing.LogMean, str]:
    """Clamped annealing, in rounds that grow until the error is small or the effort is spent."""
    space, structure = structure.space, efforts.quickened(structure, key)
    complete = isinstance(structure, Dense | Layered) and not any(
        np.isnan(rows[which[chunk]]).any()
        for chunk in patterns.equal_chunks(len(which), efforts.chains_at_a_time(space.size))
    )
    anneal = _anneal_hidden if complete else _anneal_unknown
    num_swept = space.num_hidden if complete else space.size
    num_chains = efforts.chains_for_each(len(which), 2048, 16, num_swept)
    rows_at_a_time = efforts.chains_at_a_time(num_swept) // num_chains

    sweeps_left, num_sweeps = effort // (len(which) * num_chains * num_swept), annealing.BLOCK
    while True:
        betas, log_weights = annealing.even_schedule(num_sweeps), []
        for chunk in patterns.equal_chunks(len(which), rows_at_a_time):
            key, chunk_key = jax.random.split(key)
            log_weights.append(anneal(structure, chunk_key, rows[which[chunk]], num_chains, betas))
        result = annealing.log_mean(np.concatenate(log_weights)[: len(which)], shares)
        sweeps_left -= num_sweeps
        longer = min(4 * num_sweeps, sweeps_left // annealing.BLOCK * annealing.BLOCK)
        # The mean of many rows can be precise while each is not, and users read `per_row` too.
        settled = result.error <= tolerance and result.effective_chains >= num_chains / 2
        if settled or longer <= num_sweeps:
            return result, (
                f"hidden units by clamped annealing, {num_chains} chains a row "
                f"({result.effective_chains:.0f} effective) of {num_sweeps} sweeps"
            )
        num_sweeps = longer


def _anneal_hidden(
    structure: Structure, key: jax.Array, rows: np.ndarray, num_chains: int, betas: np.ndarray
) -> np.ndarray:
    """Log weights of complete rows, from the machine of their hidden units: [rows, chains]."""
    assert isinstance(structure, Dense | Layered)
    hidden = structure.given_visible(jnp.asarray(rows, jnp.float32))
    base = np.repeat(_base(hidden, _midway(hidden)), num_chains, 0)
    hidden = dataclasses.replace(hidden, bias=jnp.repeat(hidden.bias, num_chains, 0))
    log_weights = annealing.anneal(hidden, key, base, betas).log_weights
    held = in_float64(structure).goodness(patterns.with_zeros(rows, structure.space.num_hidden))
    return np.asarray(held)[:, None] + log_weights.reshape(len(rows), num_chains)


def _anneal_unknown(
    structure: Structure, key: jax.Array, rows: np.ndarray, num_chains: int, betas: np.ndarray
) -> np.ndarray:
    """Log weights of any rows, from the whole machine under a clamp: [rows, chains]."""
    clamp = np.pad(~np.isnan(rows), ((0, 0), (0, structure.space.num_hidden)))
    values = patterns.with_zeros(rows, structure.space.num_hidden)
    base = _base(structure, np.where(clamp, values, _midway(structure)))
    base, values, clamp = (np.repeat(x, num_chains, 0) for x in (base, values, clamp))
    run = annealing.anneal(structure, key, base, betas, values=values, clamp=clamp)
    return run.log_weights.reshape(-1, num_chains)


def _midway(structure: Structure) -> np.ndarray:
    return independent.mean(structure.space, np.zeros(structure.space.size))


def _base(structure: Structure, midway: np.ndarray) -> np.ndarray:
    """The field on each unit while the other free ones are half on, which favours no mode."""
    if isinstance(structure, Network):  # between its states a network can be anything
        return np.zeros(midway.shape)
    return np.asarray(structure.bias + structure.couple(jnp.asarray(midway, jnp.float32)))
