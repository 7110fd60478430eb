"""One training loop for every method: centred RMSProp on a cosine, as in `fit`.

`fit` itself validates and reacts to lagging chains, which would blur both the time and the bias.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import boltz
from boltz.core.ladder import Rung
from boltz.core.path import Base, Path
from boltz.core.structures import product
from boltz.samplers import tempering
from boltz.studies.mixing import exact
from boltz.studies.mixing.methods import NUM_RUNGS, Method

BATCH = 128  # rows a step, and chains

# The shares of the run at which the ladder's earlier models are kept (Béreux et al.,
# arXiv:2405.15376).
_KEPT_AT = np.array([0, 1 / 256, 1 / 64, 1 / 16, 1 / 4, 1 / 2], np.float32)
_GAIN = 0.2  # how far a step moves the rungs towards even rejection, as in `Tempering`
_RMSPROP = optax.scale_by_rms(0.99, eps=3e-3, eps_in_sqrt=False, bias_correction=True)


class Plan(NamedTuple):
    key: jax.Array
    rows: jax.Array
    rate: float
    steps: int
    num_sweeps: int
    persistent: bool


class State(NamedTuple):
    model: Any
    moments: Any
    chains: tempering.Replicas  # with one rung, unless they are tempered
    earlier: Rung
    batch: jax.Array  # the last step's

    @property
    def dreams(self) -> jax.Array:
        return self.chains.states[-1]


def start(
    rows: np.ndarray, num_hidden: int, method: Method, rate: float, steps: int, seed: int
) -> tuple[Plan, State]:
    """A seed gives every method the same first model and the same batches."""
    model_key, chain_key, key = jax.random.split(jax.random.key(seed), 3)
    model = boltz.RBM(rows.shape[1], num_hidden, rngs=nnx.Rngs(model_key))
    means = (rows.sum(0) + 1) / (len(rows) + 2)
    model.visible_bias[...] = jnp.asarray(np.log(means / (1 - means)), jnp.float32)
    earlier = tuple(jnp.stack([x] * len(_KEPT_AT)) for x in model.structure().arrays)
    rungs = NUM_RUNGS if method.source in ("betas", "trajectory") else 1
    noise = boltz.Gibbs().init(chain_key, model, rungs * BATCH).states.reshape(rungs, BATCH, -1)
    chains = tempering.Replicas.of(noise, jnp.linspace(0, 1, rungs))
    batch = jnp.zeros((BATCH, rows.shape[1]), jnp.float32)
    plan = Plan(
        key, jnp.asarray(rows, jnp.float32), rate, steps, method.num_sweeps, method.persistent
    )
    return plan, State(model, _RMSPROP.init(model), chains, earlier, batch)


@functools.partial(jax.jit, static_argnums=0)
def advance(source: str, plan: Plan, state: State, first: int, last: int) -> State:
    """Makes the updates from `first` up to `last`."""
    row_means = plan.rows.mean(0)

    def step(index: jax.Array, state: State) -> State:
        batch_key, dream_key = jax.random.split(jax.random.fold_in(plan.key, index))
        batch, progress = jax.random.choice(batch_key, plan.rows, [BATCH]), index / plan.steps
        day = exact.with_hidden_means(state.model, batch)
        state = _dream(source, plan, dream_key, state._replace(batch=batch), progress)
        gradient = gradient_from(source, state.model, batch, state.dreams)
        means = row_means, day[:, len(row_means) :].mean(0)
        return _update(state, gradient, means, plan.rate * (1 + jnp.cos(jnp.pi * progress)) / 2)

    return jax.lax.fori_loop(first, last, step, state)


def _dream(source: str, plan: Plan, key: jax.Array, state: State, progress: jax.Array) -> State:
    model, chains, earlier = state.model, state.chains, state.earlier
    if source == "exact":
        return state
    if source == "gibbs":
        starts = state.dreams.at[:, : model.num_visible].set(state.batch)
        starts = jnp.where(plan.persistent, state.dreams, starts)
        dreams = boltz.sweep(model, key, starts, num_sweeps=plan.num_sweeps)
        return state._replace(chains=chains._replace(states=dreams[None]))
    # Until its time comes, an earlier model is the present one.
    earlier = tuple(
        jnp.where((progress <= _KEPT_AT).reshape(-1, *[1] * now.ndim), now, kept)
        for now, kept in zip(model.structure().arrays, earlier, strict=True)
    )
    # `Tempering` takes no ladder that changes. Both paths begin at the first model's biases.
    base = Base.uniform(model.columns.space)._replace(fields=earlier[-1][:1])
    path = Path(model.structure(), base, earlier if source == "trajectory" else ())
    chains, seen = tempering.run(path, key, chains, None, 1)
    even = tempering.evened(chains.betas, seen.rejection[0].mean(-1), NUM_RUNGS)
    betas = chains.betas + _GAIN * (even - chains.betas)
    return state._replace(chains=chains._replace(betas=betas), earlier=earlier)


def gradient_from(source: str, model: Any, batch: jax.Array, dreams: jax.Array) -> Any:
    """A method's estimate of the gradient of minus the log-likelihood."""
    if source == "exact":
        return exact.gradient(model, batch)
    day, dream = (
        exact.with_hidden_means(model, x[:, : model.num_visible]) for x in (batch, dreams)
    )
    return jax.grad(boltz.contrast)(model, day, dream)


def _update(state: State, gradient: Any, means: tuple, rate: jax.Array) -> State:
    """The optimiser sees the parameters of G with both layers measured from their means."""

    def uncentre(centred: Any) -> Any:
        plain, weights = nnx.clone(centred), centred.weights[...]
        plain.visible_bias[...] -= product(weights, means[1])
        plain.hidden_bias[...] -= product(means[0], weights)
        return plain

    (centred,) = jax.linear_transpose(uncentre, gradient)(gradient)
    direction, moments = _RMSPROP.update(centred, state.moments)
    model = jax.tree.map(lambda x, step: x - rate * step, state.model, uncentre(direction))
    return state._replace(model=model, moments=moments)
