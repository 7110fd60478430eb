"""The library's learning rules, with exact likelihoods, compiled once for every size and seed."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from scipy.special import log_softmax

import boltz
from boltz.core.structures import product
from boltz.learning import defaults, step
from boltz.learning.batches import Batch
from boltz.learning.start import prepare
from boltz.learning.state import Decay, TrainState
from boltz.studies import lab
from boltz.studies.scaling import sources

BATCH = 128
# The shares of a run after which it is validated, so that it may stop early.
STOPS = (1 / 64, 1 / 16, 1 / 4, 1 / 2, 1)

_CHAINS = {"num_chains": BATCH, "dream_sweeps": 2, "catch_up": False}


class Recipe(NamedTuple):
    family: str
    num_hidden: int
    rate: float
    most_steps: int


class Fit(NamedTuple):
    """Of the checkpoint with the best validation likelihood."""

    valid: float
    test: float
    step: int
    seconds: float  # that all the steps took, without compiling or validating


def build(recipe: Recipe, num_columns: int, seed: int) -> Any:
    sizes = [recipe.num_hidden] if recipe.num_hidden else []
    return getattr(boltz, recipe.family)(num_columns, *sizes, rngs=nnx.Rngs(seed))


def log_table(model: Any, rows: jax.Array) -> jax.Array:
    """log p of each of `rows`, which are all the possible ones, plus a constant."""
    if not model.num_hidden:
        return model.goodness(rows)
    fields = product(rows, model.weights[...]) + model.hidden_bias[...]
    return product(rows, model.visible_bias[...]) + jax.nn.softplus(fields).sum(1)


def normalised(table: Any) -> np.ndarray:
    return log_softmax(np.asarray(table, np.float64))


class Learner:
    """The rows are an argument of its program, so that tables of every size share it."""

    def __init__(self, recipe: Recipe, num_columns: int, capacity: int) -> None:
        self._recipe, self._capacity, self._all = recipe, capacity, sources.bits(num_columns)
        start = prepare(build(recipe, num_columns, 0), self._all)
        given = {**_CHAINS, "learning_rate": recipe.rate, "averaging": 0.05, "decay_knee": None}
        unused = defaults.inapplicable(start.model.structure())
        self._settings = defaults.resolve(
            {k: x for k, x in given.items() if k not in unused}, start
        )
        arguments = step.init(start, self._settings, 0), jnp.zeros(capacity, jnp.int32), 1, 1
        self._advance = jax.jit(self._steps).lower(*arguments).compile()
        self._table = jax.jit(log_table)

    def _steps(self, state: TrainState, numbers: jax.Array, count: int, until: int) -> TrainState:
        """Batches are drawn with replacement from the first `count` of `numbers`."""
        batch_key = jax.random.fold_in(state.key, 2**31)

        def one(state: TrainState) -> TrainState:
            picks = jax.random.uniform(jax.random.fold_in(batch_key, state.step), (BATCH,))
            chosen = numbers[jnp.minimum(jnp.int32(picks * count), count - 1)]
            rows = chosen[:, None] >> jnp.arange(self._all.shape[1]) & 1
            return boltz.step(state, Batch(jnp.float32(rows), jnp.ones(BATCH), True))[0]

        return lax.while_loop(lambda state: state.step < until, one, state)

    def started(self, train: np.ndarray, seed: int) -> TrainState:
        """As `fit` starts: nearly the independent model."""
        counts = np.bincount(train, minlength=len(self._all))
        model = build(self._recipe, self._all.shape[1], seed)
        start = prepare(model, self._all[counts > 0], counts[counts > 0])
        return step.init(start, self._settings, seed)

    def fit(
        self, rows: sources.Rows, state: TrainState, steps: int, decay: float, seed: int
    ) -> Fit:
        state = state.replace(key=jax.random.key(seed)).decayed(Decay(decay)).tuned(steps=steps)
        count, seconds, found = len(rows.train), 0.0, []
        numbers = jnp.asarray(np.pad(rows.train, (0, self._capacity - count)), jnp.int32)
        for until in sorted({max(1, round(share * steps)) for share in STOPS}):
            started = lab.clock()
            state = jax.block_until_ready(self._advance(state, numbers, count, until))
            seconds += lab.clock() - started
            table = normalised(self._table(state.average, self._all))
            found.append((float(rows.valid @ table), float(rows.test @ table), until))
        return Fit(*max(found, key=lambda x: x[0]), seconds)


learner = functools.lru_cache(maxsize=8)(Learner)
