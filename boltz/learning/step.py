"""One step of learning, and many of them in one compiled call."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import lax

from boltz.core.devices import visible
from boltz.core.protocols import Diagnostics, Parameters, Sampler
from boltz.core.structures import Structure, product
from boltz.estimators.gap import gap
from boltz.kernels import sharding
from boltz.learning import centring, dreams, limits
from boltz.learning import optimizer as optimizers
from boltz.learning.batches import Batch
from boltz.learning.parallel import Parallel
from boltz.learning.phases import weighted_contrast, with_hidden_means
from boltz.learning.settings import Settings
from boltz.learning.start import Start
from boltz.learning.state import Caution, Observed, State, fresh_copy
from boltz.samplers import clamped

_MEANS_RATE = 0.05  # how fast the centring offsets follow the day's means
_NO_CAUTION = Caution()


class Rule:
    """The day/dream rule for one model and one choice of settings. Its methods are pure."""

    def __init__(
        self,
        start: Start,
        settings: Settings,
        *,
        optimizer: optax.GradientTransformation | None = None,
        dream: Sampler | None = None,
        complete: bool = True,
        devices: Sequence[jax.Device] | None = None,
    ) -> None:
        """`complete` says that no row has an unknown entry, which allows a faster day phase.

        `advance` shares the chains and each batch among `devices`, by default those of every host.
        """
        self.settings, self._start, self._complete = settings, start, complete
        self._optimizer = optimizer or optimizers.default(start.model, settings.learning_rate)
        self.sampler = dreams.sampler_for(settings, dream)
        self._graph, *variables = nnx.split(start.model, nnx.Param, ...)
        self._first, self._rest = variables
        self.devices = visible() if devices is None else tuple(devices)
        self.advance: Any = jax.jit(self._advance, donate_argnums=0)
        if len(self.devices) > 1:
            self.advance = Parallel(self._advance, self.devices)
        self.observe = jax.jit(self._observe)

    def build(self, parameters: Parameters) -> Any:
        return nnx.merge(self._graph, parameters, self._rest, copy=True)

    def first_structure(self) -> Structure:
        return self._start.model.structure()

    def init(self, key: jax.Array) -> State:
        def init(parameters: Parameters) -> State:
            return State(
                step=jnp.int32(0),
                parameters=parameters,
                average=parameters,
                optimizer=self._optimizer.init(parameters),
                means=jnp.asarray(self._start.means, jnp.float32),
                dream=self.sampler.init(key, self.build(parameters), self.settings.num_chains),
            )

        # Each leaf gets a buffer of its own, as all are donated, and a firm type, so that a step
        # returns the types that it was given.
        state = jax.jit(init)(nnx.to_pure_dict(self._first))
        return jax.tree.map(fresh_copy, state)

    def step(
        self,
        state: State,
        key: jax.Array,
        batch: Batch,
        progress: jax.Array,
        caution: Caution = _NO_CAUTION,
    ) -> tuple[State, Diagnostics]:
        """One update. `progress` is how much of the schedule has passed, from 0 to 1."""
        settings, model = self.settings, self.build(state.parameters)
        batch = sharding.spread(batch, sharding.mesh_under(state))
        day, dream, chains, diagnostics = self._phases(model, state, key, batch, caution)
        weights, has_weight = _normalised(batch.weights)
        day, dream = (with_hidden_means(model.structure(), states) for states in (day, dream))

        def loss(parameters: Parameters) -> jax.Array:
            goodness = functools.partial(self._goodness, parameters)
            contrast = weighted_contrast(
                goodness, day, dream, weights, self._dream_weights(weights)
            )
            penalty = (
                settings.weight_decay / 2 * self.build(parameters).structure().squared_couplings()
            )
            return has_weight * (contrast + penalty)

        gradient = jax.grad(loss)(state.parameters)
        day_means = product(weights, day) / len(day)
        means = state.means + _MEANS_RATE * has_weight * (day_means - state.means)
        if settings.centring:
            gradient = centring.centre_gradient(self.build, gradient, means)
        updates, optimizer = self._optimizer.update(gradient, state.optimizer, state.parameters)
        if settings.centring:
            updates = centring.uncentre(self.build, updates, means)
        rate = caution.rate * (optimizers.cosine(progress) if settings.schedule == "cosine" else 1)
        updates = jax.tree.map(lambda update: rate * update, updates)
        parameters = optax.apply_updates(state.parameters, updates)
        if self._start.least_log_scale is not None:
            parameters = limits.within_limits(self.build(parameters), self._start.least_log_scale)

        # The average spans the latest `averaging` share of the steps, however long the run is.
        newest = 1 / (1 + settings.averaging * state.step)
        average = optax.incremental_update(parameters, state.average, newest)
        return State(state.step + 1, parameters, average, optimizer, means, chains), diagnostics

    def _phases(
        self, model: Any, state: State, key: jax.Array, batch: Batch, caution: Caution | None = None
    ) -> tuple[jax.Array, jax.Array, Any, Diagnostics]:
        """Returns the day and the dream as units, and the sampler's state and diagnostics."""
        day_key, dream_key = jax.random.split(jax.random.fold_in(key, state.step))
        settings, structure = self.settings, model.structure()
        fill = clamped.fill_hidden if self._complete else clamped.fill_unknown
        day = fill(structure, day_key, model.coding().encode(batch.rows()), settings.day_sweeps)
        chains = dreams.spread(state.dream)
        if settings.catch_up and caution is not None:
            renewal_key = jax.random.fold_in(day_key, 2**31)
            chains = dreams.renewed(model, renewal_key, chains, day, caution.renewal)
        dream = dreams.dream(self.sampler, settings.persistent, model, dream_key, chains, day)
        if settings.day == "mean_field":
            # Only unknown entries are kept from the draws; the compiler drops the rest.
            rows = day[:, : structure.space.num_visible]
            day = clamped.mean_field(structure, rows, settings.day_sweeps)
        return day, *dream

    def _dream_weights(self, weights: jax.Array) -> jax.Array | None:
        """A dream that belongs to a row counts as much as that row."""
        free = self.settings.persistent and not self._start.model.columns.inputs
        return None if free else weights

    def _advance(
        self,
        state: State,
        key: jax.Array,
        batches: Batch,
        progress: jax.Array,
        num_steps: int,
        caution: Caution = _NO_CAUTION,
    ) -> tuple[State, jax.Array]:
        """Takes `num_steps` steps, or stops after one that diverges. Returns (state, is finite).

        The count is an argument, so a run is one program however its steps are grouped.
        """
        first = state.step

        def step(carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            i = carry[0].step - first
            state, _ = self.step(
                carry[0], key, jax.tree.map(lambda x: x[i], batches), progress[i], caution
            )
            finite = [jnp.isfinite(x).all() for x in jax.tree.leaves(state.parameters)]
            return state, jnp.stack(finite).all()

        return lax.while_loop(
            lambda carry: carry[1] & (carry[0].step < first + num_steps),
            step,
            (state, jnp.array(True)),
        )

    def _observe(self, state: State, key: jax.Array, batch: Batch) -> Observed:
        """What the coming step will see. Kept out of `step`, which it would slow."""
        model = self.build(state.parameters)
        day, dream, _, diagnostics = self._phases(model, state, key, batch)
        goodness, weights = model.structure().goodness, _normalised(batch.weights)[0]
        dream_weights = self._dream_weights(weights)
        numbers = {
            **{f"dream_{name}": value for name, value in diagnostics.items()},
            "day_goodness": (weights * goodness(day)).mean(),
            "dream_goodness": jnp.average(goodness(dream), weights=dream_weights),
            "gap": gap(self._goodness, state.parameters, (day, weights), (dream, dream_weights)),
        }
        before = model.coding().encode(jnp.asarray(state.dream.states, jnp.float32))
        return Observed(numbers, day, dream, before if dream_weights is None else None)

    def _goodness(self, parameters: Parameters, states: jax.Array) -> jax.Array:
        """Of units, whose columns stand still as the parameters change."""
        model = self.build(parameters)
        return model.structure().goodness(model.coding().following_scales(states))


def _normalised(weights: Any) -> tuple[jax.Array, jax.Array]:
    """Returns the weights scaled to a mean of one, and whether any is above zero."""
    mean = jnp.mean(weights)
    return weights / jnp.where(mean > 0, mean, 1), mean > 0
