"""The rule with sampled days and persistent dreams, for a machine too large to enumerate.

It is centred, as in `fit`: G = (x − μ)ᵀW(x − μ)/2 + cᵀ(x − μ), with μ the data's means. Without
that, the nearly constant pixels make one direction so stiff that its jitter swamps the gap. The
rate is constant, so that nothing but the gap can make an update small.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import boltz
from boltz.studies.dreams import effects, exact
from boltz.studies.states import numbered, shares_of

_BATCH = 256  # rows a step, and chains
_DAY_SWEEPS, _DREAM_SWEEPS, _FRESH_SWEEPS = 12, 8, 200
_AXES = 5  # principal axes of the data, whose signs cut the states into regions
_EFFORT = 3 * 10**7  # updates for a likelihood


class State(NamedTuple):
    centred: Any  # a machine that holds W and c
    day: jax.Array  # the last update's
    dream: jax.Array


def train(
    rows: np.ndarray,
    test: np.ndarray,
    num_hidden: int,
    rate: float,
    steps: list[int],
    num_dreams: int,
    dreaming: bool,
    seed: int,
) -> list[dict[str, Any]]:
    """A record for each of `steps`. Without `dreaming`, only the day half is applied."""
    rows, test = (2 * x.astype(np.float32) - 1 for x in (rows, test))
    start_key, train_key, probe_key, anneal_key = jax.random.split(jax.random.key(seed), 4)
    state, means = start(start_key, rows, num_hidden)
    records, reached = [], 0
    for step in steps:
        earlier = theta_of(state.centred)
        before = advance(state, train_key, rows, means, rate, dreaming, reached, step)
        state = advance(before, train_key, rows, means, rate, dreaming, step, step + 1)
        # The key stays the same, so that a picture changes only where the machine has.
        model, days, fresh = _probe(before.centred, probe_key, rows, means, num_dreams)
        day, dream, days, fresh = (
            np.asarray(x, np.float64) - means for x in (state.day, state.dream, days, fresh)
        )
        visible, after = fresh[:, : rows.shape[1]], theta_of(state.centred)
        update = after - theta_of(before.centred)
        record = halves(day, dream, rate) | gap(days, fresh)
        record |= by_region(days, fresh, rows.shape[1], rate)
        record["update"] = np.linalg.norm(update) / rate
        record["mean_update"] = np.linalg.norm(after - earlier) / (rate * (step + 1 - reached))
        estimate = boltz.log_likelihood(model, test, anneal_key, effort=_EFFORT)
        record |= {"log_likelihood": estimate.value, "reliable": estimate.reliable}
        record["commonest"] = np.unique(visible, axis=0, return_counts=True)[1].max() / num_dreams
        records.append(record | {"pictures": effects.packed(visible + rows.mean(0))})
        reached = step + 1
    return records


def start(key: jax.Array, rows: np.ndarray, num_hidden: int) -> tuple[State, np.ndarray]:
    """A machine of nearly independent units that have the rows' means, and μ."""
    model_key, chain_key = jax.random.split(key)
    means = np.append(rows.mean(0), np.zeros(num_hidden)).astype(np.float32)
    centred = boltz.BoltzmannMachine(
        rows.shape[1], num_hidden, units="spin", rngs=nnx.Rngs(model_key)
    )
    # Shrunk a little, or a pixel that is never on would need an infinite bias.
    centred.bias[...] = jnp.asarray(np.arctanh(means * len(rows) / (len(rows) + 2)))
    noise = boltz.Gibbs().init(chain_key, centred, _BATCH).states
    return State(centred, noise, noise), means


def uncentred(centred: Any, means: Any) -> Any:
    model = nnx.clone(centred)
    model.bias[...] -= centred.structure().couple(means)
    return model


def theta_of(centred: Any) -> np.ndarray:
    """In the layout of `exact`."""
    couplings, bias = (np.asarray(x[...], np.float64) for x in (centred.couplings, centred.bias))
    return np.triu(couplings, 1) + np.diag(bias)


@jax.jit
def advance(
    state: State,
    key: jax.Array,
    rows: jax.Array,
    means: jax.Array,
    rate: float,
    dreaming: bool,
    first: int,
    last: int,
) -> State:
    """Makes the updates from `first` up to `last`."""

    def step(index: jax.Array, state: State) -> State:
        batch_key, day_key, dream_key = jax.random.split(jax.random.fold_in(key, index), 3)
        model, batch = uncentred(state.centred, means), jax.random.choice(batch_key, rows, [_BATCH])
        day = boltz.day(model, day_key, batch, num_sweeps=_DAY_SWEEPS)
        dream = boltz.sweep(model, dream_key, state.dream, num_sweeps=_DREAM_SWEEPS)
        # Every statistic is zero at μ, so dreams that are put there add nothing.
        gradient = jax.grad(boltz.contrast)(state.centred, day - means, dreaming * (dream - means))
        return State(jax.tree.map(lambda x, g: x - rate * g, state.centred, gradient), day, dream)

    return jax.lax.fori_loop(first, last, step, state)


@functools.partial(jax.jit, static_argnums=4)
def _probe(
    centred: Any, key: jax.Array, rows: jax.Array, means: jax.Array, count: int
) -> tuple[Any, jax.Array, jax.Array]:
    """The machine, its days on every row, and fresh dreams."""
    model, (day_key, noise_key, dream_key) = uncentred(centred, means), jax.random.split(key, 3)
    noise = boltz.Gibbs().init(noise_key, model, count).states
    fresh = boltz.sweep(model, dream_key, noise, num_sweeps=_FRESH_SWEEPS)
    return model, boltz.day(model, day_key, rows), fresh


def halves(day: np.ndarray, dream: np.ndarray, rate: float) -> dict[str, Any]:
    """What each half of an update does to the goodness of the states that it was made from."""
    day_rises = exact.goodness(rate * exact.statistics(day), day)
    dream_rises = exact.goodness(-rate * exact.statistics(dream), dream)
    return {
        **effects.shift("day_half", np.ones(len(day)), day_rises, 1),
        **effects.shift("dream_half", np.ones(len(dream)), dream_rises, -1),
    }


def gap(days: np.ndarray, dreams: np.ndarray) -> dict[str, Any]:
    """|day − dream|, and what the dreams' sampling error alone would make it."""
    first, second = map(exact.statistics, np.split(dreams, 2))
    return {
        "gap": np.linalg.norm(exact.statistics(days) - (first + second) / 2),
        "gap_noise": np.linalg.norm(first - second) / 2,
    }


def by_region(days: np.ndarray, dreams: np.ndarray, num_visible: int, rate: float) -> dict:
    """Hardly any dream equals a row, so frequencies are compared by region, and not by state.

    Half of the dreams make an update, with less noise than a batch's. The rest show its effect.
    """
    making, shown = np.split(dreams, 2)
    rises = exact.goodness(rate * (exact.statistics(days) - exact.statistics(making)), shown)
    axes, count = np.linalg.svd(days[:, :num_visible], full_matrices=False)[2][:_AXES].T, 2**_AXES
    regions = [numbered(x[:, :num_visible] @ axes) for x in (days, shown)]
    seen, dreamt = (shares_of(x, count) for x in regions)
    return effects.forgetting(seen, dreamt, effects.regional_change(regions[1], rises, count))
