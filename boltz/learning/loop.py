"""The one training loop: many steps in a compiled call, and then the hooks.

`runs.job.Job.hooks` puts the hooks in order. Cross-validation, the search and the scikit-learn
estimator repeat the same compiled call with none.
"""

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
from boltz.core import platforms
from boltz.core.devices import packed, unpacked
from boltz.core.errors import DivergenceError
from boltz.learning import hosts
from boltz.learning.batches import Batch, Batches
from boltz.learning.phases import Supplied
from boltz.learning.state import Metrics, TrainState
from boltz.learning.step import step, steps_in_stage, without_branch
from boltz.learning.training import Training

# A signal waits for the compiled call, which lasts so long, or on an accelerator so many steps.
_CALL_SECONDS, _CALL_STEPS = 2.0, 32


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
def advance(state: TrainState, batches: Batch, count: int) -> tuple[TrainState, Any, jax.Array]:
    """Takes `count` steps, or stops after one that diverges. The count is an argument, so a run is
    one program however its steps are grouped.

    A GPU's host would wait at each test of that count. So an accelerator makes a step for each of
    the `batches`, and drops those that are too many. `call_length` keeps those few.

    Returns:
        The state, on a CPU the last step's metrics, and whether all is still finite.
    """

    def one(state: TrainState, i: Any) -> tuple[TrainState, Metrics, jax.Array]:
        # The barriers have it compiled as it is alone, so that it also rounds as it does alone.
        given = lax.optimization_barrier((state, jax.tree.map(lambda x: x[i], batches)))
        state, metrics = lax.optimization_barrier(step(*given))
        finite = jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(state.parameters)])
        return state, metrics, finite.all()

    def while_due(carry: tuple) -> jax.Array:
        return carry[2] & (carry[0].step < state.step + count)

    def next_one(carry: tuple) -> tuple:
        return one(carry[0], jnp.minimum(carry[0].step - state.step, count - 1))

    def if_due(_: jax.Array, carry: tuple) -> tuple:
        new, _, finite = next_one(carry)
        kept = functools.partial(jnp.where, while_due(carry))
        learned = jax.tree.map(kept, new.learned(), carry[0].learned())
        return state.replace(**learned), None, kept(finite, carry[2])

    if platforms.is_parallel():
        return lax.fori_loop(0, len(batches.weights), if_due, (state, None, jnp.array(True)))
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, state, 0)[1])
    return lax.while_loop(while_due, next_one, (state, blank, jnp.array(True)))


def call_length(interval: int, capacity: int) -> int:
    """How many batches to give `advance`, up to `capacity`, where the host needs the state about
    every `interval` steps. A call is reckoned to cost one step more than it makes."""
    if not platforms.is_parallel():
        return capacity
    lengths = range(1, min(capacity, _CALL_STEPS) + 1)
    return min(lengths, key=lambda length: -(-interval // length) * (length + 1))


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
        interval: int = _CALL_STEPS,
    ) -> None:
        """`interval` is how many steps `advance` will mostly be asked for."""
        self.streams, self.team, self._interval = streams, team, interval
        self._devices = tuple(devices) if len(devices) > 1 else ()
        self.seconds = 0.0  # in steps, without compiling, and summed over restarts
        self._totals = np.zeros((len(streams), 2))  # each stream's seconds and steps
        self._compiled: set[tuple] = set()  # the programs that are, by stream and rule
        self.shared: dict[int, TrainState] = {}  # what all the hosts hold, by stream

    @property
    def seconds_per_step(self) -> float | None:
        """Of the model and its replicas together. None until a call has been timed."""
        seconds, steps = self._totals[self._totals[:, 1] > 0].T
        return len(self.streams) * float(np.mean(seconds / steps)) if len(steps) else None

    def advance(self, state: TrainState, most: int, stream: int = 0) -> TrainState:
        """One compiled call, of at most so many steps."""
        started, pace = time.monotonic(), self.seconds_per_step
        count, program = min(most, self._length(state, stream)), (stream, _staged(state).rule)
        if platforms.is_parallel():
            count = steps_in_stage(state, count)
        else:
            count = min(count, math.ceil(_CALL_SECONDS / (pace or math.inf)) or 1)
        if isinstance(state.rule.sampler, Supplied):
            state = state.rule.sampler.fetched(state)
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
        if program in self._compiled:
            made = max(count, self.least_steps(state, stream))
            self._totals[stream] += (took := time.monotonic() - started), made
            self.seconds += took
        self._compiled.add(program)
        return state

    def least_steps(self, state: TrainState, stream: int = 0) -> int:
        """A call for fewer takes as long as one for these."""
        return self._length(state, stream) if platforms.is_parallel() else 1

    def advance_to(self, state: TrainState, until: int, stream: int = 0) -> TrainState:
        while state.step < until:
            state = self.advance(state, until - int(state.step), stream)
        return state

    def peek(self, state: TrainState) -> Metrics:
        """What the coming step will see."""
        if state.rule.lbfgs:  # which is all the rows
            return Metrics(None, None, {})
        if isinstance(state.rule.sampler, Supplied):
            state = state.rule.sampler.fetched(state)
        if platforms.is_parallel():  # where a call of the usual length would make all its steps
            return _metrics(_staged(state), self.streams[0][int(state.step)])
        metrics = advance(state, self._chunk(state, 1, 0), 1)[1]
        self._compiled |= set() if self._devices else {(0, state.rule)}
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
            arguments = _staged(state), self._chunk(state, count, stream), count
            if self._devices:
                program, arguments = on_mesh(self._devices, *arguments)
                moved, _, finite = placement.own_copy(program(*arguments))
            else:
                moved, _, finite = advance(*arguments)
            # A program hands back the rule that it was compiled for, which is only an equal one.
            moved = state.replace(**moved.learned())
            if self.team is not None:
                self.shared[stream] = moved
            return moved, bool(finite)

    def _chunk(self, state: TrainState, count: int, stream: int) -> Batch:
        return self.streams[stream].chunk(int(state.step), count, self._length(state, stream))

    def _length(self, state: TrainState, stream: int) -> int:
        if isinstance(state.rule.sampler, Supplied):
            return 1
        return call_length(self._interval, self.streams[stream].capacity)


def _staged(state: TrainState) -> TrainState:
    return without_branch(state) if platforms.is_parallel() else state


@jax.jit
def _metrics(state: TrainState, batch: Batch) -> Metrics:
    return step(state, batch)[1]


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
