"""The learning rule, for the mean log-likelihood L (Ackley, Hinton and Sejnowski 1985):

    ∂L/∂θ = E_day[∇θ G] − E_dream[∇θ G].

By day the visible units are clamped to data, and in a dream every unit runs free. The sampled
gradient is unbiased as far as both are at equilibrium. `step` is the one update that every kind of
training repeats, and `init` makes its first state.
"""

import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import lax

from boltz.core import devices, platforms
from boltz.core.protocols import Model, Sampler
from boltz.kernels import sharding
from boltz.kernels.random import key_of
from boltz.learning import lbfgs, objectives, optimizer, phases, priors
from boltz.learning.batches import Batch
from boltz.learning.parts import OwnObjective
from boltz.learning.settings import Settings
from boltz.learning.start import Start
from boltz.learning.state import (
    Constants,
    Decay,
    Hyperparameters,
    Metrics,
    Objective,
    Phase,
    Rule,
    TrainState,
    where_fixed,
)


def contrast(
    model: Model, day: Any, dream: Any, *, weights: Any = None, dream_weights: Any = None
) -> jax.Array:
    """The loss whose gradient is the learning rule: dream statistics minus day statistics.

        contrast = mean G(dream) − mean G(day)

    The states are constants to the gradient. The value does not measure the fit, so line searches
    and rules that watch for a plateau do not apply to it.

    Args:
        model: The machine.
        day: `[batch, units]`, as from `boltz.day`.
        dream: `[chains, units]`: states of free-running chains.
        weights: One for each day state, with a mean of one.
        dream_weights: Likewise, for the dream.
    """
    return sharding.automatic(_contrast, None, (day, dream), model, weights, dream_weights)


def _contrast(states: tuple, model: Model, day_weights: Any, dream_weights: Any) -> jax.Array:
    # The states are samples, not functions of the parameters.
    day, dream = lax.stop_gradient(states)

    def mean_goodness(states: jax.Array, weights: Any) -> jax.Array:
        return (model.goodness(states) * (1 if weights is None else weights)).mean()

    return mean_goodness(dream, dream_weights) - mean_goodness(day, day_weights)


def likelihood(model: Any, day: Phase, dream: Phase, key: Any = None) -> jax.Array:
    """`contrast`, as an objective. Independent hidden units count by their means."""
    states = (phases.with_hidden_means(model, phase.states) for phase in (day, dream))
    return contrast(model, *states, weights=day.weights, dream_weights=dream.weights)


@jax.jit
def step(state: TrainState, batch: Any) -> tuple[TrainState, Metrics]:
    """One update. It is pure, so it also goes into `lax.scan` or a `jit` of your own.

    Args:
        state: From `boltz.init`, or from the step before.
        batch: One of those that `init` gave, or rows: `[batch, visible]`, with NaN for unknown.

    Returns:
        The next state, and what the step saw: `.day.states`, `.dream.states` and the sampler's
        `.diagnostics`. `.dream` is None if the objective needs no dreams, and under L-BFGS so is
        `.day`.
    """
    if state.rule.lbfgs:
        return lbfgs.step(state, Batch.of(batch))
    if state.hyper.pseudolikelihood_start is None:
        dreaming = phases.wait if state.rule.waiting else phases.dream
        return _step(state, batch, state.rule.objective, dreaming)
    return lax.cond(
        phases.is_early(state.hyper, state.step),
        lambda: _step(state, batch, objectives.pseudolikelihood, phases.wait),
        lambda: _step(state, batch, state.rule.objective, phases.dream),
    )


def without_branch(state: TrainState) -> TrainState:
    """For the `steps_in_stage`, with the host's choice between the pseudolikelihood and dreams."""
    if state.hyper.pseudolikelihood_start is None:
        return state
    rule = state.rule
    if phases.is_early(state.hyper, state.step):
        rule = dataclasses.replace(rule, objective=objectives.pseudolikelihood, waiting=True)
    return state.replace(rule=rule, hyper=state.hyper._replace(pseudolikelihood_start=None))


def steps_in_stage(state: TrainState, most: int) -> int:
    """How many of the coming steps are on the same side of `pseudolikelihood_start`."""
    early = phases.is_early(state.hyper, int(state.step) + np.arange(most, dtype=np.float32))
    return int(np.sum(early)) or most


def _step(
    state: TrainState, batch: Any, objective: Objective, dreaming: phases.Dreaming
) -> tuple[TrainState, Metrics]:
    day_key, dream_key = jax.random.split(jax.random.fold_in(state.key, state.step))
    day = phases.clamp(state, day_key, Batch.of(batch))
    chains, dream, diagnostics = dreaming(state, dream_key, day)
    day = phases.relaxed(state, day)

    key = jax.random.fold_in(day_key, 2**31 + 2)
    gradient = jax.grad(lambda x: objective(state.build(x), day, dream, key))(state.parameters)
    updates, opt_state = optimizer.chain(state).update(
        gradient, state.opt_state, state.parameters, day=day
    )
    parameters = optax.apply_updates(state.parameters, updates)
    state = state.replace(
        step=state.step + 1, parameters=parameters, opt_state=opt_state, dream=chains
    )
    return state, Metrics(day, dream, diagnostics)


def init(
    start: Start,
    settings: Settings,
    seed: int,
    *,
    optimizer: optax.GradientTransformation | None = None,
    dream: Sampler | None = None,
    objective: OwnObjective | None = None,
    transform: Callable | None = None,
    batch_rows: int = 2,
    replica: int | None = None,
) -> TrainState:
    """The state before the first step. The user's code is traced on a batch of `batch_rows`. A
    bootstrap `replica` has random numbers of its own."""
    graph, *arrays = nnx.split(start.model, nnx.Param, ...)
    parameters, variables = map(nnx.to_pure_dict, arrays)
    usual: Objective = likelihood
    day: str | None = settings.day
    sampler = phases.sampler_for(settings, dream)
    if start.model.structure().normalised:
        usual, day, sampler = objectives.exact, None, phases.Ancestral()
    elif settings.objective in ("pseudolikelihood", "bound"):
        usual = objectives.exact if settings.objective == "bound" else objectives.pseudolikelihood
    sampler = sampler if (objective.dreams if objective else usual is likelihood) else None
    rule = Rule(
        *(graph, objective or usual, sampler, optimizer, day),
        *(settings.day_sweeps, settings.persistent, settings.centring),
        code=(sampler, platforms.asked()),
        transform=transform,
        fixed=start.fixed,
        lbfgs=settings.lbfgs,
    )
    constants = Constants(variables, start.least_log_scale, start.held, start.decay_shares, None)
    keys = list(jax.random.split(key_of(seed), 3)[:2])
    if replica is not None:  # no step has the number that is folded in first
        keys = [jax.random.fold_in(jax.random.fold_in(key, 2**32 - 1), replica) for key in keys]
    hyper = _hyperparameters(settings, own_optimizer=optimizer is not None)
    state = TrainState(rule, hyper, constants, keys[1], np.int32(0), parameters, {}, None)
    if settings.lbfgs:
        begun = lbfgs.init(state, jnp.float32(start.means), start.num_rows)
        return state.replace(step=jnp.int32(0), opt_state=begun)
    rest = keys[0], np.float32(start.means), settings.num_chains
    own_parts = any(part is not None for part in (optimizer, objective, transform))
    if own_parts or priors.has_own_code(start.model) or not phases.is_ours(sampler):
        rule = dataclasses.replace(rule, code=_traced(state, *rest, batch_rows))
    return _begun(state.replace(rule=rule), *rest).replace(rule=rule)


@functools.partial(jax.jit, static_argnums=3)
def _begun(state: TrainState, key: jax.Array, means: jax.Array, num_chains: int) -> TrainState:
    inside = optimizer.within_ranges(state, state.parameters)
    state = state.replace(parameters=where_fixed(state.rule.fixed, state.parameters, inside))
    if priors.has_own_code(state.model):  # only that stops a gradient
        state = state.replace(
            constants=state.constants._replace(silent=priors.silent_entries(state))
        )
    sampler, opt_state = state.rule.sampler, optimizer.chain(state, means).init(state.parameters)
    dream = None if sampler is None else sampler.init(key, state.model, num_chains)
    # With no weak types, a step returns the types that it was given.
    return jax.tree.map(
        lambda x: x if devices.is_key(x) else jnp.asarray(x, jnp.result_type(x)),
        state.replace(opt_state=opt_state, dream=dream),
    )


def _hyperparameters(settings: Settings, *, own_optimizer: bool) -> Hyperparameters:
    def limits(ends: list | None) -> list | None:
        widest = -np.inf, np.inf
        return ends and [x if end is None else end for end, x in zip(ends, widest, strict=True)]

    numbers = Hyperparameters(
        steps=settings.steps or 1,
        learning_rate=1 if own_optimizer else settings.learning_rate,
        cosine=settings.schedule == "cosine",
        decay=Decay(settings.weight_decay, settings.decay_knee).numbers(),
        decoupled_decay=settings.decoupled_decay or None,
        averaging=settings.averaging,
        l1=(settings.l1, settings.group_l1) if settings.l1 or settings.group_l1 else None,
        weight_range=limits(settings.weight_range),
        bias_range=limits(settings.bias_range),
        pseudocount=settings.pseudocount or None,
        pseudolikelihood_start=settings.pseudolikelihood_start or None,
        renewal=0 if settings.catch_up else None,
    )
    return Hyperparameters._make(None if x is None else np.asarray(x, np.float32) for x in numbers)


def _traced(state: TrainState, key: jax.Array, means: Any, num_chains: int, rows: int) -> str:
    """A digest of what the start and a step compute. A user's code may read a global that has
    changed since an earlier run, and yet equal itself, so only a trace tells what will serve."""

    def both(batch: Batch, *arguments: Any) -> Any:
        return inspect.unwrap(step)(inspect.unwrap(_begun)(*arguments, num_chains), batch)

    values = np.zeros((rows, state.model.columns.num_visible), "f4")
    batch = Batch(values, np.ones(rows, "f4"), True)
    state = state.replace(rule=dataclasses.replace(state.rule, code=None))
    jaxpr = jax.make_jaxpr(both)(batch, state, key, means)
    digest = hashlib.sha256(f"{jaxpr}{platforms.asked()}".encode())
    for array in devices.packed(list(_constants(jaxpr))):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _constants(jaxpr: Any) -> Iterator[Any]:
    """The arrays that its text leaves out. A function under `jit` keeps its own."""
    yield from getattr(jaxpr, "consts", ())
    for equation in jaxpr.eqns:
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)
