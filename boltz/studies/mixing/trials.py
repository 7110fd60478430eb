"""Timing a method, training with it, and measuring its error on the way."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import boltz
from boltz.data.dataset import Dataset
from boltz.evaluation.quality import sample_quality
from boltz.studies.lab import clock
from boltz.studies.mixing import exact, training
from boltz.studies.mixing.methods import METHODS, NUM_WINDOWS, QUALITIES

_PILOT_RATE, _PILOT_STEPS, _PILOTS = 0.04, 16, 4
_WINDOW = 48  # steps
_NUM_DREAMS = 2048
_MEMORY_CHAINS = 512


class _Run:
    """A training run, and the time that it has taken without compiling."""

    def __init__(
        self, data: Dataset, num_hidden: int, method: str, rate: float, steps: int, seed: int
    ) -> None:
        self.source, self.step, self.seconds = METHODS[method].source, 0, 0.0
        self.plan, state = training.start(
            data.train, num_hidden, METHODS[method], rate, steps, seed
        )
        self.state = jax.block_until_ready(training.advance(self.source, self.plan, state, 0, 0))

    def to(self, step: int) -> "_Run":
        started = clock()
        state = training.advance(self.source, self.plan, self.state, self.step, step)
        self.state, self.step = jax.block_until_ready(state), step
        self.seconds += clock() - started
        return self

    def likelihood(self, rows: np.ndarray) -> float:
        return boltz.log_likelihood(self.state.model, rows, self.plan.key).value


def calibrate(data: Dataset, num_hidden: int, method: str, seconds: float) -> float:
    """Seconds a step. Each pilot is a whole run, since a sweep's cost can depend on the model."""
    steps, costs = _PILOT_STEPS, []
    for seed in range(2 + _PILOTS):  # the first two warm up, and find a length
        run = _Run(data, num_hidden, method, _PILOT_RATE, steps, seed).to(steps)
        costs.append(run.seconds / steps)
        steps = max(_PILOT_STEPS, round(seconds / max(costs[-1], 1e-6)))
    return float(np.median(costs[2:]))


def train(
    data: Dataset, num_hidden: int, method: str, rate: float, steps: int, split: str, seed: int
) -> dict[str, float]:
    run = _Run(data, num_hidden, method, rate, steps, seed).to(steps)
    return {"log_likelihood": run.likelihood(getattr(data, split)), "seconds": run.seconds}


def examine(
    data: Dataset, num_hidden: int, method: str, rate: float, steps: int, lags: list[int], seed: int
) -> dict[str, Any]:
    """The run that `train` makes, with the error of its gradient, and its fresh dreams."""
    run, windows = _Run(data, num_hidden, method, rate, steps, seed), []
    for end in (steps * np.arange(1, NUM_WINDOWS + 1) // NUM_WINDOWS).tolist():
        run.to(max(run.step, end - _WINDOW))
        errors = []
        while run.step < end:
            model = run.state.model
            error = errors_of(run.source, model, run.to(run.step + 1).state, run.plan.rows)
            errors.append(np.asarray(error))  # waits, or the next step's time would include it
        windows.append(bias_and_noise(np.array(errors, np.float64)))
    model, keys = run.state.model, jax.random.split(jax.random.key(seed + 1), 3)
    dreams = np.asarray(exact.dreams(model, keys[0], _NUM_DREAMS))
    quality = sample_quality(dreams, data.test, keys[1], units="binary").to_dict()
    squared_bias, squared_noise = np.transpose(windows)
    return {
        "log_likelihood": run.likelihood(data.test),
        "seconds": run.seconds,
        "squared_bias": squared_bias,
        "squared_noise": squared_noise,
        **{name: quality[name]["value"] for name in QUALITIES},
        **{f"real_{name}": quality[name]["real"] for name in QUALITIES},
        "memory": autocorrelations(model, keys[2], lags),
    }


@functools.partial(jax.jit, static_argnums=0)
def errors_of(source: str, model: Any, after: training.State, rows: jax.Array) -> jax.Array:
    """The gradient from each half of a step's rows and chains, less the exact one: [2, θ]."""
    halves = zip(jnp.split(after.batch, 2), jnp.split(after.dreams, 2), strict=True)
    estimates = [ravel_pytree(training.gradient_from(source, model, *half))[0] for half in halves]
    return jnp.stack(estimates) - ravel_pytree(exact.gradient(model, rows))[0]


def bias_and_noise(errors: np.ndarray) -> tuple[float, float]:
    """Parts the mean squared error of some steps in two. `errors` is [steps, 2 halves, θ].

    Bias is what lasts through the steps and is common to both halves. Their noises are independent,
    so the product of their mean errors is its square on average, though it can come out negative.
    """
    first, second = errors.mean(0)
    squared_bias = float(first @ second)
    return squared_bias, float(np.square(errors.mean(1)).sum(1).mean()) - squared_bias


def autocorrelations(model: Any, key: jax.Array, lags: list[int]) -> list[float]:
    """The autocorrelation of plain Gibbs along the dreams' leading axis, after so many sweeps."""
    if not lags:
        return []
    first_key, day_key, sweep_key = jax.random.split(key, 3)
    first = np.asarray(exact.dreams(model, first_key, _NUM_DREAMS))[:_MEMORY_CHAINS]
    axis = np.linalg.svd(first - first.mean(0), full_matrices=False)[2][0]
    states, found = boltz.day(model, day_key, first), []
    for index, count in enumerate(np.diff(lags, prepend=0).tolist()):
        states = boltz.sweep(model, jax.random.fold_in(sweep_key, index), states, num_sweeps=count)
        now = np.asarray(states)[:, : model.num_visible]
        found.append(float(np.corrcoef(first @ axis, now @ axis)[0, 1]))
    return found
