"""From a gradient to the next parameters: optax transformations, each wrapped around the last.

Their states share one dict, whose keys are also those of a checkpoint: `base` and `count` from
`scheduled`, `slack` from `proximal`, `means` from `centred`, and `average` from `averaged`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from optax import GradientTransformationExtraArgs as Optimizer

from boltz.core.protocols import Matrix, Parameters, dotted, once
from boltz.core.structures import product
from boltz.learning import objectives, phases, priors
from boltz.learning.state import Phase, TrainState, parameters_of, where_fixed

Weights = Any  # as a structure's: an array, or a tuple of them

_WARM_UP = 0.01  # the least share of the schedule in which the rate rises from zero
_MEANS_RATE = 0.05  # how fast the centring offsets follow the day's means
_MUON = 4.0  # its rate, over that of Adam
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_STIFFNESS = 0.05  # κ: about the likelihood's own curvature along a coupling between bits


def chain(train: TrainState, means: Any = None) -> Optimizer:
    """The whole optimiser. Of `train` it reads only what no step changes. Its `update` takes the
    `day` as a keyword, and its `init` needs `means`: the first centring offsets."""
    hyper, fixed = train.hyper, train.rule.fixed
    optimizer = sparing(scheduled(train.rule.optimizer or base(train), train), fixed)
    if any(
        x is not None
        for x in (hyper.l1, hyper.weight_range, hyper.bias_range, train.constants.held)
    ):
        optimizer = sparing(proximal(optimizer, train), fixed)
    if train.rule.centring:
        optimizer = centred(optimizer, train, means)
    optimizer = decayed(optimizer, train)
    if train.constants.least_log_scale is not None:
        optimizer = normalisable(optimizer, train)
    return averaged(sparing(optimizer, fixed), hyper.averaging)


def base(train: TrainState) -> optax.GradientTransformation:
    """RMSProp, which is Adam without momentum, at a rate of one.

    Persistent chains already lag behind the model. Momentum adds to that lag, and on clustered data
    the two then swing ever wider. An exact gradient has no lag, and gets Adam itself. The large
    epsilon keeps the faint gradients of units that are never on from being amplified.

    `decoupled_decay` (Loshchilov and Hutter 2019) joins after the scaling. At rest it is a penalty
    on each weight in proportion to the noise in that weight's gradient, so one number suits every
    layer, whatever its scale. Four times the rows and chains in a step make it half as strong.
    """
    structure = train.model.structure()
    # A network's gradients are far smaller than a coupling's, which is a difference of two means.
    eps = 3e-3 if structure.pairwise else 1e-5
    scale = optax.scale_by_rms(0.99, eps, eps_in_sqrt=False, bias_correction=True)
    exact = structure.normalised or train.rule.objective is objectives.exact
    scale = optax.scale_by_adam() if exact else scale

    def update(gradient: Any, state: Any, parameters: Any = None) -> tuple[Any, Any]:
        updates, state = scale.update(priors.to_basis(train.build(gradient)), state)
        if exact:
            updates = _with_muon(train, updates, state.mu)
        updates = priors.from_basis(train.build(updates))
        if (decay := train.hyper.decoupled_decay) is not None:
            weights = jax.tree.map_with_path(_if_decaying, parameters, gradient)
            updates = jax.tree.map(lambda x, w: x + (decay * w).astype(x.dtype), updates, weights)
        return jax.tree.map(jnp.negative, updates), state

    return optax.GradientTransformation(scale.init, update)


def _with_muon(train: TrainState, updates: Parameters, momentum: Parameters) -> Parameters:
    """A `Matrix` steps along its momentum with every singular value set to about one, so that it
    learns as fast in its weak directions as in its strong ones (Jordan et al. 2024)."""
    chosen = {dotted(path) for path, _ in jax.tree.leaves_with_path(_matrices(train.model))}

    def step(path: tuple, update: jax.Array, x: jax.Array) -> jax.Array:
        if dotted(path) not in chosen:
            return update
        (rows, columns), (a, b, c) = x.shape, _NEWTON_SCHULZ
        x = (x.T if rows > columns else x) / (jnp.linalg.norm(x) + 1e-12)
        for _ in range(5):
            square = x @ x.T
            x = a * x + (b * square + c * square @ square) @ x
        return _MUON * (x.T if rows > columns else x * (columns / rows) ** 0.5)

    return jax.tree.map_with_path(step, updates, momentum)


def _matrices(model: Any) -> Parameters:
    return nnx.to_pure_dict(nnx.state(model, Matrix))


def _if_decaying(path: tuple, array: jax.Array, gradient: jax.Array) -> jax.Array:
    """A free readout would grow until it undid the decay of the layers below. What gets no gradient
    is frozen, and stays so."""
    is_weights = array.ndim >= 2 or jax.tree_util.keystr(path[-1:], simple=True) == "readout"
    return jnp.where(is_weights & (gradient != 0), array, 0)


def scheduled(inner: optax.GradientTransformation, train: TrainState) -> Optimizer:
    """A short warm-up, and a cosine down to zero. Each step takes the rate at its middle, so
    neither the first nor the last is wasted.

    The first steps move every weight of a unit the same way, before the chains can answer. So the
    larger the model, the more steps its warm-up takes, however short the run.
    """
    hyper = train.hyper
    warm_up = jnp.maximum(_WARM_UP * hyper.steps, train.model.columns.space.size**0.5 / 2)

    def update(gradient: Any, state: dict, parameters: Any, **_: Any) -> tuple[Any, dict]:
        updates, base = inner.update(gradient, state["base"], parameters)
        middle = state["count"] + 0.5
        falling = (1 + jnp.cos(jnp.pi * jnp.minimum(middle / hyper.steps, 1))) / 2
        cosine = jnp.minimum(middle / warm_up, 1) * falling
        rate = hyper.learning_rate * jnp.where(hyper.cosine, cosine, 1)
        updates = jax.tree.map(lambda x: rate * x, updates)
        return updates, state | {"base": base, "count": state["count"] + 1}

    return Optimizer(lambda params: {"base": inner.init(params), "count": jnp.int32(0)}, update)


def sparing(inner: Optimizer, fixed: frozenset[str]) -> Optimizer:
    """Hides the gradient of the `fixed` parameters from `inner`, and drops its steps for them.

    Centring mixes the gradients of weights and biases, and their steps, so it needs this on both
    sides. Otherwise the others would follow a step that is never made.
    """

    def cleared(arrays: Parameters) -> Parameters:
        # Adding this zero keeps even the sign of another.
        return where_fixed(fixed, jax.tree.map(lambda x: jnp.full_like(x, -0.0), arrays), arrays)

    def update(gradient: Any, state: dict, parameters: Any, **extra: Any) -> tuple[Any, dict]:
        updates, state = inner.update(cleared(gradient), state, parameters, **extra)
        return cleared(updates), state

    return Optimizer(inner.init, update) if fixed else inner


def decayed(inner: Optimizer, train: TrainState) -> Optimizer:
    """Adds the gradient of the penalty, but not to a parameter that gets no other: with nothing to
    oppose it, decay would take that to zero."""

    def update(gradient: Any, state: dict, parameters: Any, **extra: Any) -> tuple[Any, dict]:
        pull = jax.grad(lambda x: priors.penalty(train, x))(parameters)
        if (silent := train.constants.silent) is not None:
            pull = jax.tree.map(
                lambda mask, own, x: jnp.where(mask & (own == 0), 0, x), silent, gradient, pull
            )
        return inner.update(jax.tree.map(jnp.add, gradient, pull), state, parameters, **extra)

    return Optimizer(inner.init, update)


def centred(inner: Optimizer, train: TrainState, first_means: Any) -> Optimizer:
    """Centring (Montavon and Müller 2012; Melchior, Fischer and Wiskott 2016).

    Written as G = (x − μ)ᵀW(x − μ)/2 + cᵀx, with μ the units' means by day, a machine learns the
    same whichever value of a unit is called 1, and a step in W no longer shifts every unit's mean
    field. Models hold b = c − Wμ, so only `inner` sees (W, c).
    """

    def update(
        gradient: Any, state: dict, parameters: Any, day: Phase | None = None
    ) -> tuple[Any, dict]:
        means = state["means"]
        if day is not None:
            model = train.build(parameters)
            units = model.coding().encode(phases.with_hidden_means(model, day.states))
            means += _MEANS_RATE * (product(day.weights, units) / len(units) - means)
        uncentre = uncentring(train, means)
        (gradient,) = jax.vjp(uncentre, gradient)[1](gradient)  # the chain rule
        updates, state = inner.update(gradient, state, parameters)
        return uncentre(updates), state | {"means": means}

    return Optimizer(
        lambda params: inner.init(params) | {"means": jnp.asarray(first_means)}, update
    )


def uncentring(train: TrainState, means: jax.Array) -> Callable[[Parameters], Parameters]:
    """(W, c) -> (W, c − Wμ). It is linear, so it maps steps too."""
    return lambda arrays: _changed(train, arrays, bias=lambda x: x.bias - x.couple(means))


def proximal(inner: Optimizer, train: TrainState) -> Optimizer:
    """L1 penalties, ranges and masks, for a pairwise model.

    A noisy gradient would keep lifting couplings off zero, whether the penalty were a subgradient
    or a plain proximal step. So `inner` moves z = W + slack, from which W = shrink(z), and the
    penalty's gradient is κ · slack. At rest that is the exact optimum, under any optimiser, and a
    coupling is exactly zero while its z lies within λ/κ of zero. This is stochastic descent on
    Robinson's (1992) normal map (Qiu, Jiang and Milzarek 2023).
    """
    model, l1, held = train.model, train.hyper.l1, train.constants.held
    stiffness = _STIFFNESS * model.columns.coupling_scale**2

    def weights_of(arrays: Parameters) -> Weights:
        return once(train.build(arrays)).weights

    def where_held(old: Weights, new: Weights) -> Weights:
        return new if held is None else jax.tree.map(jnp.where, held, old, new)

    def init(params: Any) -> dict:
        """With the slack that leaves the couplings as they are."""
        if l1 is None:
            return inner.init(params)
        weights = weights_of(params)
        slack = jax.tree.map(
            lambda w, norm: (l1[0] * jnp.sign(w) + l1[1] * w / norm) / stiffness,
            *(weights, _block_norms(once(model), weights)),
        )
        return inner.init(params) | {"slack": slack}

    def update(gradient: Any, state: dict, parameters: Any, **_: Any) -> tuple[Any, dict]:
        slopes = weights_of(gradient)
        if l1 is not None:
            slopes = jax.tree.map(lambda g, slack: g + stiffness * slack, slopes, state["slack"])
        slopes = where_held(jax.tree.map(jnp.zeros_like, slopes), slopes)
        gradient = _changed(train, gradient, weights=lambda _: slopes)
        updates, state = inner.update(gradient, state, parameters)
        moved = optax.apply_updates(parameters, updates)
        if l1 is not None:
            z = jax.tree.map(jnp.add, weights_of(moved), state["slack"])
            weights = _shrunk(once(model), z, l1 / stiffness)
            moved = _changed(train, moved, weights=lambda _: weights)
            state = state | {"slack": jax.tree.map(jnp.subtract, z, weights)}
        return _towards(parameters, within_ranges(train, moved, parameters)), state

    return Optimizer(init, update)


def within_ranges(train: TrainState, new: Parameters, old: Parameters | None = None) -> Parameters:
    """`new`, clipped. Couplings that are held stay as they were, even outside the range."""
    weight_range, bias_range = train.hyper.weight_range, train.hyper.bias_range
    if (held := train.constants.held) is None and weight_range is None and bias_range is None:
        return new

    def clipped(arrays: Any, limits: Any) -> Any:
        return arrays if limits is None else jax.tree.map(lambda x: jnp.clip(x, *limits), arrays)

    def weights(structure: Any) -> Weights:
        inside, before = clipped(structure.weights, weight_range), once(train.build(old or new))
        return inside if held is None else jax.tree.map(jnp.where, held, before.weights, inside)

    return _changed(train, new, weights=weights, bias=lambda x: clipped(x.bias, bias_range))


def normalisable(inner: Optimizer, train: TrainState) -> Optimizer:
    """Keeps a model with Gaussian columns a distribution."""

    def update(gradient: Any, state: dict, parameters: Any, **extra: Any) -> tuple[Any, dict]:
        updates, state = inner.update(gradient, state, parameters, **extra)
        moved = train.build(optax.apply_updates(parameters, updates))
        return _towards(parameters, moved.normalisable(train.constants.least_log_scale)), state

    return Optimizer(inner.init, update)


def averaged(inner: Optimizer, share: Any) -> Optimizer:
    """Keeps an average over about the latest `share` of the steps, however long the run is.

    Under an L1 penalty, that of a coupling starts afresh whenever the coupling is zero, so the
    average has exact zeros too.
    """

    def update(gradient: Any, state: dict, parameters: Any, **extra: Any) -> tuple[Any, dict]:
        weight, sparse = 1 / (1 + share * state["count"]), "slack" in state
        updates, state = inner.update(gradient, state, parameters, **extra)

        def mixed(old: jax.Array, new: jax.Array) -> jax.Array:
            # Rounding must not move a parameter that stands still, nor take one out of its range.
            ends = jnp.minimum(old, new), jnp.maximum(old, new)
            mean = jnp.clip(weight * new + (1 - weight) * old, *ends).astype(old.dtype)
            return jnp.where(new == 0, 0, mean) if sparse else mean

        average = jax.tree.map(mixed, state["average"], optax.apply_updates(parameters, updates))
        return updates, state | {"average": average}

    return Optimizer(lambda params: inner.init(params) | {"average": params}, update)


def for_any_loop(train: TrainState) -> Optimizer:
    """`chain`, for a model or an `nnx.State` as well as for a dict, and with the day as states."""
    optimizer = chain(train, train.opt_state.get("means"))

    def arrays(tree: Any) -> Parameters:
        if isinstance(tree, nnx.Module):
            return parameters_of(tree)
        return nnx.to_pure_dict(tree) if isinstance(tree, nnx.State) else tree

    def update(gradient: Any, state: dict, params: Any, *, day: Any = None, **_: Any) -> tuple:
        day = None if day is None else Phase(jnp.asarray(day), jnp.ones(len(day)))
        updates, state = optimizer.update(arrays(gradient), state, arrays(params), day=day)
        if isinstance(params, nnx.Module):
            nnx.update(whole := jax.tree.map(jnp.zeros_like, params), updates)
            return whole, state
        return jax.tree.unflatten(jax.tree.structure(params), jax.tree.leaves(updates)), state

    return Optimizer(lambda params: optimizer.init(arrays(params)), update)


def _changed(train: TrainState, arrays: Parameters, **changes: Callable) -> Parameters:
    """With other `weights` or another `bias`, each a function of their structure."""
    structure = once(model := train.build(arrays))
    fields = {name: change(structure) for name, change in changes.items()}
    return model.parameters_of(dataclasses.replace(structure, **fields))


def _towards(old: Parameters, new: Parameters) -> Parameters:
    """The updates that lead to `new`, and that rounding does not take beyond it."""

    def update(old: jax.Array, new: jax.Array) -> jax.Array:
        change = new - old
        return jnp.where((old + change - new) * change > 0, jnp.nextafter(change, 0), change)

    return jax.tree.map(update, old, new)


def _shrunk(structure: Any, z: Weights, thresholds: jax.Array) -> Weights:
    """The proximal map of the sparse group lasso: each entry, and then each block."""
    z = jax.tree.map(lambda x: x - jnp.clip(x, -thresholds[0], thresholds[0]), z)
    norms = _block_norms(structure, z)
    return jax.tree.map(lambda x, norm: x * jnp.maximum(1 - thresholds[1] / norm, 0), z, norms)


def _block_norms(structure: Any, weights: Weights) -> Weights:
    """For each coupling, the Frobenius norm of all those between its two sites."""

    def norms(array: jax.Array, axes: tuple[slice, ...]) -> jax.Array:
        squares = jnp.square(array)
        if structure.blocked:
            squares = jnp.broadcast_to(squares.sum((1, 2), keepdims=True), squares.shape)
        elif axes and structure.space.has_groups:
            blocks = [np.unique(structure.space.sites[x], return_inverse=True)[1] for x in axes]
            for block in blocks:
                squares = jax.ops.segment_sum(squares, block, int(block.max()) + 1).T
            if structure.lateral:  # a block may lie on both sides of the diagonal
                squares = squares + squares.T
            squares = squares[blocks[0]][:, blocks[1]]
        return jnp.sqrt(jnp.maximum(squares, 1e-30))

    arrays, tree = jax.tree.flatten(weights)
    return jax.tree.unflatten(tree, map(norms, arrays, structure.axes))
