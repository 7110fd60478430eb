"""What holds a pairwise model's couplings back: L1 penalties, ranges and masks.

A noisy gradient would keep lifting couplings off zero, whether the penalty were a subgradient or a
proximal step. So the optimiser moves z = W + slack, from which W = shrink(z), and the penalty's
gradient is κ · slack. At rest that is the exact optimum, under any optimiser, and a coupling is
exactly zero while its z lies within λ/κ of zero. This is stochastic descent on Robinson's (1992)
normal map (Qiu, Jiang and Milzarek 2023).
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.protocols import Parameters, once
from boltz.core.structures import Layered, Pairwise, Triangle
from boltz.learning.centring import Build
from boltz.learning.defaults import coupling_scale
from boltz.learning.settings import RESTRAINTS, Settings
from boltz.learning.start import Start
from boltz.learning.state import State

Weights = Any  # as a structure's: an array, or a tuple of them

_STIFFNESS = 0.05  # κ: about the likelihood's own curvature along a coupling between bits


class Restrained(NamedTuple):
    """It takes the place of the optimiser's state. Without an L1 penalty there is no slack."""

    optimizer: Any
    slack: Weights | None
    average_slack: Weights | None


class Restraint:
    def __init__(self, build: Build, start: Start, settings: Settings) -> None:
        self._build, self._settings, self._held = build, settings, start.held
        self._stiffness = _STIFFNESS * coupling_scale(start.model.columns) ** 2
        self._sites = _sites_at_ends(jax.eval_shape(once, start.model))

    def first(self, state: State) -> State:
        """Within the ranges, and with the slack that leaves the couplings as they are."""
        parameters, _ = self.moved(state.parameters, state.parameters, None)
        weights = once(self._build(parameters)).weights
        l1, group_l1, slack = self._settings.l1, self._settings.group_l1, None
        if l1 or group_l1:
            slack = jax.tree.map(
                lambda w, norm: (l1 * jnp.sign(w) + group_l1 * w / norm) / self._stiffness,
                *(weights, self._norms(weights)),
            )
        optimizer = Restrained(state.optimizer, slack, slack)
        return state._replace(parameters=parameters, average=parameters, optimizer=optimizer)

    def gradient(self, gradient: Parameters, slack: Weights | None) -> Parameters:
        """With that of the penalties, and with none for what is held."""
        model = self._build(gradient)
        weights = (structure := once(model)).weights
        if slack is not None:
            weights = jax.tree.map(lambda g, s: g + self._stiffness * s, weights, slack)
        if self._held is not None:
            weights = jax.tree.map(lambda held, g: jnp.where(held, 0, g), self._held, weights)
        return model.parameters_of(dataclasses.replace(structure, weights=weights))

    def moved(
        self,
        old: Parameters,
        new: Parameters,
        slack: Weights | None,
        means: jax.Array | None = None,
    ) -> tuple[Parameters, Weights | None]:
        """What becomes of a move from `old` to `new`, and the slack that is left.

        With `means` the move is a centred one, and the biases answer what the couplings really do.
        """
        model = self._build(new)
        before, after = once(self._build(old)), once(model)
        weights = after.weights
        if slack is not None:
            z = jax.tree.map(jnp.add, weights, slack)
            weights = self._shrunk(z)
            slack = jax.tree.map(jnp.subtract, z, weights)
        weights = jax.tree.map(lambda w: _clipped(w, self._settings.weight_range), weights)
        if self._held is not None:
            weights = jax.tree.map(jnp.where, self._held, before.weights, weights)
        # By way of the model, which drops what a range gave to entries that are not couplings.
        model = self._build(model.parameters_of(dataclasses.replace(after, weights=weights)))
        after = once(model)
        shift = 0 if means is None else after.couple(means) - before.couple(means)
        bias = _clipped(after.bias - shift, self._settings.bias_range)
        return model.parameters_of(dataclasses.replace(after, bias=bias)), slack

    def _shrunk(self, z: Weights) -> Weights:
        """The proximal map of the sparse group lasso: each entry, and then each block."""
        each, block = (x / self._stiffness for x in (self._settings.l1, self._settings.group_l1))
        z = jax.tree.map(lambda x: x - jnp.clip(x, -each, each), z)
        if not block:
            return z
        return jax.tree.map(lambda x, norm: x * jnp.maximum(1 - block / norm, 0), z, self._norms(z))

    def _norms(self, weights: Weights) -> Weights:
        """For each coupling, the Frobenius norm of all those between its two sites."""
        leaves, tree = jax.tree.flatten(weights)
        norms = [_squares_by_block(w, *ends) for w, ends in zip(leaves, self._sites, strict=True)]
        return jax.tree.unflatten(tree, [jnp.sqrt(jnp.maximum(norm, 1e-30)) for norm in norms])


def restraint_for(build: Build, start: Start, settings: Settings) -> Restraint | None:
    wanted = any(getattr(settings, name) for name in RESTRAINTS) or start.held is not None
    return Restraint(build, start, settings) if wanted else None


def _clipped(array: jax.Array, limits: list[float | None] | None) -> jax.Array:
    return array if limits is None else jnp.clip(array, *limits)


def _sites_at_ends(structure: Pairwise | Triangle) -> list[tuple[np.ndarray, ...]]:
    """For each array of weights, the site of each unit along each axis. An edge is its own."""
    sites = structure.space.sites
    if isinstance(structure, Triangle):
        return [(sites, sites)]
    if isinstance(structure, Layered):
        layers = structure.split(sites)
        return [(layers[k], layers[k + 1]) for k in range(len(structure.weights))]
    return [()]


def _squares_by_block(weights: jax.Array, *ends: np.ndarray) -> jax.Array:
    squares = jnp.square(weights)
    if not ends:
        return squares
    rows, columns = (np.unique(sites, return_inverse=True)[1] for sites in ends)
    for blocks in (rows, columns):
        squares = jax.ops.segment_sum(squares, blocks, int(blocks.max()) + 1).T
    if ends[0] is ends[1]:  # of a triangle, in which a block may lie on both sides of the diagonal
        squares = squares + squares.T
    return squares[rows][:, columns]
