"""The one training loop: many steps in a compiled call, and then the hooks."""

import contextlib
import functools
import inspect
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import devices as placement
from boltz.core.devices import packed, unpacked
from boltz.core.errors import DivergenceError
from boltz.learning import hosts
from boltz.learning.batches import Batch, Batches
from boltz.learning.phases import Supplied
from boltz.learning.state import Metrics, TrainState
from boltz.learning.step import step
from boltz.learning.training import Training

_CALL_SECONDS = 2.0  # a signal waits for the compiled call


class Hook:
    """Sees the run between compiled calls. It may log, change the run, or finish it."""

    def __call__(self, training: Training) -> Training:
        return training

    def due(self, training: Training) -> float:
        """The step by which it must see the run again."""
        return math.inf


def loop(training: Training, stepper: "Stepper", hooks: Sequence[Hook]) -> Iterator[Training]:
    """Yields the run after each change, so that a caller who is interrupted holds the latest."""
    while True:
        for hook in hooks:
            yield (training := hook(training))
        if training.finished:
            return
        until = min(training.steps, *(hook.due(training) for hook in hooks))
        if until > training.step:
            state = stepper.advance(training.state, int(until) - training.step)
            yield (training := training.replace(state=state))


@jax.jit
def advance(state: TrainState, batches: Batch, count: int) -> tuple[TrainState, Metrics, jax.Array]:
    """Takes `count` steps, or stops after one that diverges. The count is an argument, so a run is
    one program however its steps are grouped.

    Returns:
        The state, the last step's metrics, and whether all is still finite.
    """

    def one(state: TrainState, i: Any) -> tuple[TrainState, Metrics, jax.Array]:
        # The barriers have it compiled as it is alone, so that it also rounds as it does alone.
        given = lax.optimization_barrier((state, jax.tree.map(lambda x: x[i], batches)))
        state, metrics = lax.optimization_barrier(step(*given))
        finite = jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(state.parameters)])
        return state, metrics, finite.all()

    first, blank = state.step, jax.tree.map(jnp.zeros_like, jax.eval_shape(one, state, 0)[1])
    return lax.while_loop(
        lambda carry: carry[2] & (carry[0].step < first + count),
        lambda carry: one(carry[0], carry[0].step - first),
        (state, blank, jnp.array(True)),
    )


class Stepper:
    """Feeds `advance` with batches, and times it.

    It has a stream of batches for the model, and one for each bootstrap replica. On several devices
    the chains are dealt out before a call and gathered after it, so no hook sees a sharded array.
    Every host of a team makes the same calls, as its leader orders.
    """

    def __init__(
        self,
        *streams: Batches,
        devices: Sequence[jax.Device] = (),
        team: hosts.Team | None = None,
    ) -> None:
        self.streams, self.team = streams, team
        self._devices = tuple(devices) if len(devices) > 1 else ()
        self.seconds = 0.0  # in steps, without compiling, and summed over restarts
        self._totals = np.zeros((len(streams), 2))  # each stream's seconds and steps
        self._compiled: set[int] = set()  # the streams whose program is
        self.shared: dict[int, TrainState] = {}  # what all the hosts hold, by stream

    @property
    def seconds_per_step(self) -> float | None:
        """Of the model and its replicas together. None until a call has been timed."""
        seconds, steps = self._totals[self._totals[:, 1] > 0].T
        return len(self.streams) * float(np.mean(seconds / steps)) if len(steps) else None

    def advance(self, state: TrainState, most: int, stream: int = 0) -> TrainState:
        """One compiled call, of at most so many steps."""
        started, pace = time.monotonic(), self.seconds_per_step
        count = min(
            most, self.streams[stream].capacity, math.ceil(_CALL_SECONDS / (pace or math.inf)) or 1
        )
        if isinstance(state.rule.sampler, Supplied):
            state, count = state.rule.sampler.fetched(state), 1
        with contextlib.nullcontext() if self.team is None else self.team.guard():
            if self.team is not None:
                # The state travels only when the host has changed it, as a rollback does.
                known = stream in self.shared and _is_same(self.shared[stream], state)
                arrays = packed([state.hyper, None if known else state.learned()])
                self.team.order("advance", arrays, count=count, stream=stream)
            state, finite = self._call(state, count, stream)
        if not finite:
            raise DivergenceError(
                f"Training diverged at step {state.step}: a parameter is no longer finite. "
                "Train again with a lower learning rate."
            )
        if stream in self._compiled:
            self._totals[stream] += (took := time.monotonic() - started), count
            self.seconds += took
        self._compiled.add(stream)
        return state

    def advance_to(self, state: TrainState, until: int, stream: int = 0) -> TrainState:
        while state.step < until:
            state = self.advance(state, until - int(state.step), stream)
        return state

    def peek(self, state: TrainState) -> Metrics:
        """What the coming step will see."""
        if isinstance(state.rule.sampler, Supplied):
            state = state.rule.sampler.fetched(state)
        metrics = advance(state, self._chunk(state, 1, 0), 1)[1]
        self._compiled |= set() if self._devices else {0}
        return metrics

    def obey(self, order: hosts.Order, first: TrainState) -> None:
        """In a follower, makes the leader's call. `first` is the stream's first state."""
        stream, size = order.fields["stream"], len(jax.tree.leaves(first.hyper))
        hyper, learned = order.arrays[:size], order.arrays[size:]
        state = (
            first.replace(**unpacked(learned, first.learned())) if learned else self.shared[stream]
        )
        state = state.replace(hyper=unpacked(hyper, first.hyper))
        self._call(state, order.fields["count"], stream)

    def _call(self, state: TrainState, count: int, stream: int) -> tuple[TrainState, bool]:
        with contextlib.nullcontext() if self.team is None else self.team.in_step():
            if self.team is not None and not self.shared:
                hosts.link_devices()
            arguments = state, self._chunk(state, count, stream), count
            if self._devices:
                program, arguments = on_mesh(self._devices, *arguments)
                moved, _, finite = placement.own_copy(program(*arguments))
            else:
                moved, _, finite = advance(*arguments)
            # A program hands back the rule that it was compiled for, which is only an equal one.
            moved = moved.replace(rule=state.rule, constants=state.constants)
            if self.team is not None:
                self.shared[stream] = moved
            return moved, bool(finite)

    def _chunk(self, state: TrainState, count: int, stream: int) -> Batch:
        batches = self.streams[stream]
        return batches.chunk(int(state.step), count, batches.capacity)


def on_mesh(among: tuple, state: TrainState, batches: Batch, count: int) -> tuple[Any, tuple]:
    """`advance` for these devices, and its arguments on them."""
    mesh, even = placement.mesh_of(among), batches.weights.shape[1] % len(among) == 0
    state, count = placement.put((state, count), mesh)
    return _gathering(mesh), (state, placement.put(batches, mesh, 1 if even else None), count)


@functools.cache
def _gathering(mesh: jax.sharding.Mesh) -> Callable:
    whole = jax.sharding.NamedSharding(mesh, placement.along(None))
    return jax.jit(inspect.unwrap(advance), out_shardings=whole)


def _is_same(one: TrainState, other: TrainState) -> bool:
    return all(
        x is y for x, y in zip(one.learned().values(), other.learned().values(), strict=True)
    )
