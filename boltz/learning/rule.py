"""What every learning rule shares: its state, and many of its steps in one compiled call."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import lax

from boltz.core.devices import visible
from boltz.core.ladder import Rung
from boltz.core.protocols import Diagnostics, Parameters
from boltz.learning import optimizer as optimizers
from boltz.learning.batches import Batch
from boltz.learning.parallel import Parallel
from boltz.learning.settings import Settings
from boltz.learning.start import Start
from boltz.learning.state import Caution, Observed, State, fresh_copy

NO_CAUTION = Caution()


class BaseRule:
    """For one model and one choice of settings. Its methods are pure."""

    def __init__(
        self,
        start: Start,
        settings: Settings,
        optimizer: optax.GradientTransformation,
        devices: Sequence[jax.Device] | None,
    ) -> None:
        """`advance` shares its work among `devices`, by default those of every host."""
        self.settings, self._start, self._optimizer = settings, start, optimizer
        self._graph, *variables = nnx.split(start.model, nnx.Param, ...)
        self._first, self._rest = variables
        self.devices = visible() if devices is None else tuple(devices)
        self.alone: Any = jax.jit(self._advance, donate_argnums=0)  # on one device
        self.advance: Any = self.alone
        if len(self.devices) > 1:
            self.advance = Parallel(self._advance, self.devices)
        self.observe, self._init = jax.jit(self._observe), jax.jit(self._initial)

    def step(
        self,
        state: State,
        key: jax.Array,
        batch: Batch,
        progress: jax.Array,
        caution: Caution = NO_CAUTION,
    ) -> tuple[State, Diagnostics]:
        """One update. `progress` is how much of the schedule has passed, from 0 to 1."""
        raise NotImplementedError

    def _observe(self, state: State, key: jax.Array, batch: Batch) -> Observed:
        """What the coming step will see. Kept out of `step`, which it would slow."""
        raise NotImplementedError

    def _first_state(self, key: jax.Array, state: State) -> State:
        """With what this rule adds."""
        return state

    def first_rung(self) -> Rung:
        """The arrays that a ladder keeps of the first model."""
        return ()

    def first_model(self) -> Any:
        return self._start.model

    def build(self, parameters: Parameters) -> Any:
        return nnx.merge(self._graph, parameters, self._rest, copy=True)

    def init(self, key: jax.Array, start: Start | None = None) -> State:
        """From the rule's own start, or from another of the same model."""
        first = self._first if start is None else nnx.state(start.model, nnx.Param)
        # Each leaf gets a buffer of its own, as all are donated, and a firm type, so that a step
        # returns the types that it was given.
        means = jnp.asarray((start or self._start).means, jnp.float32)
        state = self._init(key, nnx.to_pure_dict(first), means)
        return jax.tree.map(fresh_copy, state)

    def _initial(self, key: jax.Array, parameters: Parameters, means: jax.Array) -> State:
        state = State(
            step=jnp.int32(0),
            parameters=parameters,
            average=parameters,
            optimizer=self._optimizer.init(parameters),
            means=means,
            dream=None,
        )
        return self._first_state(key, state)

    def _moved(
        self, parameters: Parameters, updates: Any, progress: jax.Array, caution: Caution
    ) -> Parameters:
        cosine = self.settings.schedule == "cosine"
        rate = caution.rate * caution.brake * (optimizers.cosine(progress) if cosine else 1)
        return optax.apply_updates(parameters, jax.tree.map(lambda x: rate * x, updates))

    def _averaged(self, step: jax.Array, average: Any, newest: Any) -> Any:
        """The average spans the latest `averaging` share of the steps, however long the run is."""
        mixed = optax.incremental_update(newest, average, 1 / (1 + self.settings.averaging * step))
        # Rounding would move a parameter that stands still.
        return jax.tree.map(
            lambda x, old, new: jnp.where(old == new, old, x), mixed, average, newest
        )

    def _advance(
        self,
        state: State,
        key: jax.Array,
        batches: Batch,
        progress: jax.Array,
        num_steps: int,
        caution: Caution = NO_CAUTION,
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


def normalised(weights: Any) -> tuple[jax.Array, jax.Array]:
    """Returns the weights scaled to a mean of one, and whether any is above zero."""
    mean = jnp.mean(weights)
    return weights / jnp.where(mean > 0, mean, 1), mean > 0
