"""L-BFGS (Liu and Nocedal 1989) on the pseudolikelihood of all the rows at once.

For a pairwise model that loss is exact and convex, so it has one optimum, which a quasi-Newton
method reaches in a few dozen passes. Its first guess at the Hessian is that of independent units,
about their means: a coupling then has the curvature 2 vᵢvⱼ + λ, where v are the units' variances.

A step makes several iterations and then forgets their history, so that a run keeps, and a
checkpoint stores, nothing as large as the parameters beside them.

It has converged once the gain that it foresees is under `_tolerance`. The true gain that is left
can be tens of times that forecast. It starts from independent sites: a Gaussian approximation
would take as long as the few iterations that it saves.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from optax.tree import add_scale, size, vdot

from boltz.core.protocols import Parameters, once
from boltz.learning import objectives, optimizer, phases, priors
from boltz.learning.batches import Batch
from boltz.learning.state import Metrics, TrainState

# A signal waits for the step, so one with much work (rows × parameters) makes fewer iterations.
_LEAST_ITERATIONS, _MOST_ITERATIONS, _WORK = 3, 10, 2**41
_MOST_TRIES = 40  # in a step whose last move must be taken back
_MOST_MOVES, _MOST_KEPT = 5, 2**23  # that are remembered, and the entries of their steps
_ENTRIES = 2**22  # units, in all the rows of a chunk
# The gain that may be left: in nats for each site of a row, and as a share of what chance gives.
_PER_SITE, _OF_CHANCE = 5e-5, 0.01
_OF_PENALTY = 1e-4
_ROUNDING = 1e-6  # of the loss


class _Move(NamedTuple):
    step: Parameters
    change: Parameters  # of the gradient
    weight: jax.Array  # 1 / (step · change), or zero for no move


class _Search(NamedTuple):
    parameters: Parameters
    gradient: Parameters
    moves: tuple[_Move, ...]  # the latest first
    coming: Parameters  # the next step
    loss: jax.Array  # the least so far
    scale: jax.Array  # of the first guess at the inverse Hessian
    remaining: jax.Array  # what the coming step should gain
    overshot: jax.Array  # whether the loss here is above the least
    tries: jax.Array
    first_loss: jax.Array


def init(state: TrainState, means: jax.Array, num_rows: float) -> dict[str, Any]:
    """The `opt_state`."""
    sites = len(np.unique(state.model.columns.space.sites))
    tolerance = min(_PER_SITE * sites, _OF_CHANCE * size(state.parameters) / 2 / num_rows)
    numbers = {"scale": 0.1, "loss": jnp.nan, "remaining": jnp.inf, "tolerance": tolerance}
    numbers = jax.tree.map(jnp.float32, numbers)
    return {"means": means, "converged": jnp.bool(False), **numbers}


def has_converged(state: TrainState) -> bool:
    return bool(state.opt_state["converged"])


def record(state: TrainState) -> dict[str, Any]:
    if not state.step:
        return {}
    loss, remaining = (float(state.opt_state[name]) for name in ("loss", "remaining"))
    return {"batch_loss": loss, "remaining": remaining, "converged": has_converged(state)}


def step(state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
    """A move that raises the loss is halved until it does not."""
    evaluate, guess = _loss_and_gradient(state, batch), _inverse_curvature(state)
    affordable = _WORK // (len(batch.weights) * size(state.parameters))
    iterations = int(np.clip(affordable, _LEAST_ITERATIONS, _MOST_ITERATIONS))

    def goes_on(search: _Search) -> jax.Array:
        """With fewer moves to go by, `remaining` is too low."""
        far = search.remaining > _tolerance(state, search.parameters)
        most = jnp.where(far, iterations, _LEAST_ITERATIONS)
        return search.tries <= jnp.where(search.overshot, _MOST_TRIES, most)

    def iterate(search: _Search) -> _Search:
        """The first only evaluates the start, so that the loss is compiled once."""
        parameters = add_scale(search.parameters, 1, search.coming)
        loss, gradient = evaluate(parameters)
        change = add_scale(gradient, -1, search.gradient)
        valid = (curvature := vdot(search.coming, change)) > 1e-20
        moves = _Move(search.coming, change, jnp.where(valid, 1 / curvature, 0)), *search.moves
        scale = jnp.where(valid, curvature / vdot(change, guess(change)), search.scale)
        ahead = _newton(gradient, moves, guess, scale)
        overshot = ~(loss <= search.loss + _ROUNDING * jnp.abs(search.loss))
        back = jnp.where(search.overshot, 0.5, -0.5)
        return _Search(
            *(parameters, gradient, moves[:-1]),
            jax.tree.map(lambda x, y: jnp.where(overshot, back * x, -y), search.coming, ahead),
            *(jnp.where(overshot, search.loss, loss), scale, vdot(ahead, gradient) / 2, overshot),
            *(search.tries + 1, jnp.where(search.tries, search.first_loss, loss)),
        )

    zeros, inf = jax.tree.map(jnp.zeros_like, state.parameters), jnp.float32(jnp.inf)
    earlier = min(_MOST_MOVES - 1, _MOST_KEPT // size(state.parameters))
    arrays = state.parameters, zeros, (_Move(zeros, zeros, jnp.float32(0)),) * earlier, zeros
    numbers = inf, state.opt_state["scale"], inf, jnp.bool(False), jnp.int32(0), inf
    found = lax.while_loop(goes_on, iterate, _Search(*arrays, *numbers))
    # Unknown entries were drawn from the model as it was, and hold it back by about their share.
    unknown = jnp.average(jnp.isnan(batch.rows()), 0, batch.weights).max()
    remaining = found.remaining + jnp.minimum(2 * unknown, 1) ** 2 * (found.first_loss - found.loss)
    kept = {"scale": found.scale, "loss": found.loss, "remaining": remaining}
    kept["converged"] = remaining <= _tolerance(state, found.parameters)
    state = state.replace(
        step=state.step + 1, parameters=found.parameters, opt_state=state.opt_state | kept
    )
    return state, Metrics(None, None, {})


def _tolerance(state: TrainState, parameters: Parameters) -> jax.Array:
    """Along a direction that only the penalty curves, a gain that is a small share of the penalty
    is a small share of the weights."""
    most = state.opt_state["tolerance"]
    return jnp.clip(_OF_PENALTY * priors.penalty(state, parameters), most / 100, most)


def _newton(gradient: Parameters, moves: tuple[_Move, ...], guess: Callable, scale: Any) -> Any:
    """H⁻¹ · gradient, for the Hessian nearest to the guess that agrees with the `moves`."""
    if not moves:
        return jax.tree.map(lambda x: scale * x, guess(gradient))
    step, change, weight = moves[0]
    along = weight * vdot(step, gradient)
    rest = _newton(add_scale(gradient, -along, change), moves[1:], guess, scale)
    return add_scale(rest, along - weight * vdot(change, rest), step)


def _inverse_curvature(state: TrainState) -> Callable[[Parameters], Parameters]:
    means = state.opt_state["means"]
    variances = (1 - means) * (means - state.model.columns.space.off)
    uncentre = optimizer.uncentring(state, means)

    def with_curvature_as_gradient(ones: Parameters) -> jax.Array:
        structure = once(state.build(ones))
        decay = state.hyper.decay[0, 0] * structure.squared_couplings() / 2
        return (structure.fields(variances) * variances).sum() + decay

    ones = jax.tree.map(jnp.ones_like, state.parameters)
    curvature = jax.grad(with_curvature_as_gradient)(ones)
    inverse = jax.tree.map(lambda x: jnp.where(x > 0, 1 / x, 0), curvature)

    def apply(gradient: Parameters) -> Parameters:
        (gradient,) = jax.vjp(uncentre, gradient)[1](gradient)
        return uncentre(jax.tree.map(jnp.multiply, gradient, inverse))

    return apply


def _loss_and_gradient(state: TrainState, batch: Batch) -> Callable[[Parameters], tuple]:
    """A chunk of rows at a time. Unknown entries are drawn once in a step, and with the same random
    numbers in each, so that they settle as the model does."""
    length, units = len(batch.weights), state.model.columns.space.size
    count = -(-length // max(1, max(_ENTRIES, size(state.parameters) // 3) // units))

    def chunks(array: jax.Array) -> jax.Array:
        padding = [(0, -length % count)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(count, -1, *array.shape[1:])

    def filled(chunk: tuple) -> jax.Array:
        plain = state.replace(hyper=state.hyper._replace(pseudocount=None))
        return phases.clamp(plain, chunk[0], Batch(chunk[1], jnp.ones(len(chunk[1])))).states

    rows = states = chunks(batch.rows())
    if not batch.complete:
        states = lax.map(filled, (jax.random.split(state.key, count), rows))
    parts = states, ~jnp.isnan(rows), chunks(batch.weights / batch.weights.sum())

    def of_chunk(parameters: Parameters, states: jax.Array, known: Any, shares: Any) -> jax.Array:
        model = state.build(parameters)
        units = model.coding().encode(states), model.coding().encode_mask(known)
        return -(shares * objectives.log_conditionals(model, *units, state.hyper.pseudocount)).sum()

    def evaluate(parameters: Parameters) -> tuple:
        def add(sums: tuple, part: tuple) -> tuple[tuple, None]:
            return add_scale(sums, 1, jax.value_and_grad(of_chunk)(parameters, *part)), None

        return lax.scan(add, jax.value_and_grad(priors.penalty, 1)(state, parameters), parts)[0]

    return evaluate
