"""Several processes of `jax.distributed` as one team: process 0 gives orders, and the rest follow.

Every decision, by the clock or by a validation, is thus made once. Orders go through the store of
JAX's coordinator and not through a collective, in which a follower could take no signal, and which
may time out during a long validation. Each order is answered, so that the leader enters a
computation only when all have agreed to.

Each device holds the whole model, and each step sums its gradient over the network. So more hosts
pay only where a step's sweeps take longer than that sum, and validation gets no faster.

If a process never starts, JAX aborts the others after five minutes. If one is lost, `fit` raises a
RuntimeError in the others, whose exit then waits until JAX aborts them, some 100 seconds later.
"""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from boltz.core import devices
from boltz.core.buckets import BucketError
from boltz.core.errors import DivergenceError, InputError

BEGIN, RESULT, END = "begin", "result", "end"  # the orders, besides one for each compiled call

_POLL_MS = 500  # Python handles signals only between waits
_PIECE_BYTES = 2**24
_RELAYED = (InputError, DivergenceError, KeyboardInterrupt, SystemExit, BucketError, OSError)

# JAX's settings while a team is at work.
_ALIKE = {
    # The leader and the followers reach a program by different calls. If it recorded those, XLA
    # would take it for two programs, whose collectives wait for each other for ever (JAX 0.12).
    "jax_traceback_in_locations_limit": 0,
    # Only process 0 writes JAX's cache. On GPUs each process tunes a share of a program's kernels,
    # so those that compile it would wait for ever for one that found it there.
    "jax_enable_compilation_cache": False,
}

_numbers = itertools.count()  # all processes form their teams in the same order
_teams: list["Team"] = []  # the one at work, if any


class Broken(RuntimeError):
    """A process died, or failed within a computation, so the team cannot even agree to stop."""


class Order(NamedTuple):
    kind: str
    fields: dict[str, Any]
    arrays: list[np.ndarray]


class Team:
    """The leader calls `order`. A follower calls `receive` and then `answer`, until the END."""

    def __init__(self) -> None:
        from jax._src.distributed import global_state  # JAX has no public name for its store

        if global_state.client is None:  # the hosts of a TPU pod see each other even so
            raise InputError(
                f"The devices belong to {jax.process_count()} processes, which have not joined. "
                "Call jax.distributed.initialize() first, or give boltz train --detect_cluster."
            )
        self.index, self.size = jax.process_index(), jax.process_count()
        self.leads = self.index == 0
        self.signal: int | None = None  # one that a follower has received
        self.guard: Callable[[], Any] = contextlib.nullcontext  # holds signals back, in a call
        self._store: Any = global_state.client
        self._name, self._turn, self._over = f"boltz/{next(_numbers)}", 0, False

    def order(self, kind: str, arrays: Sequence[np.ndarray] = (), **fields: Any) -> None:
        """Returns when every follower has it. Raises the failure of one that cannot go on."""
        place, payload = f"{self._name}/{self._turn}", b"".join(x.tobytes() for x in arrays)
        starts = range(0, len(payload), _PIECE_BYTES)
        for piece, start in enumerate(starts):
            self._put(f"{place}/piece/{piece}", payload[start : start + _PIECE_BYTES])
        layout = [(x.dtype.name, x.shape) for x in arrays]
        self._put(f"{place}/order", json.dumps([kind, fields, layout, len(starts)]).encode())
        self._turn += 1
        answers = [json.loads(self._get(f"{place}/answer/{i}")) for i in range(1, self.size)]
        with self.in_step():
            self._store.key_value_delete(place)
        for index, (signal, failure) in enumerate(answers, 1):
            self.signal = self.signal or signal
            if failure is not None and kind != END:
                raise revived(failure, index)

    def receive(self) -> Order:
        place = f"{self._name}/{self._turn}"
        kind, fields, layout, count = json.loads(self._get(f"{place}/order"))
        payload = b"".join(self._get(f"{place}/piece/{piece}") for piece in range(count))
        arrays, offset = [], 0
        for dtype, shape in layout:
            flat = np.frombuffer(payload, jnp.dtype(dtype), int(np.prod(shape)), offset)
            arrays.append(flat.reshape(shape).copy())
            offset += flat.nbytes
        self._over = kind == END
        return Order(kind, fields, arrays)

    def answer(self, signal: int | None = None, failure: BaseException | None = None) -> None:
        place = f"{self._name}/{self._turn}/answer/{self.index}"
        self._put(place, json.dumps([signal, _described(failure)]).encode())
        self._turn += 1

    @contextlib.contextmanager
    def in_step(self) -> Iterator[None]:
        """Around whatever needs the other processes. After a failure there, none is waited for."""
        try:
            yield
        except Exception as error:
            self._over = True
            # A collective that fails on a CPU raises ValueError, with a status as its first word.
            status = type(error) is ValueError and str(error).partition(":")[0].isupper()
            if not (status or isinstance(error, jax.errors.JaxRuntimeError)):
                raise
            raise Broken(
                f"Process {self.index} cannot go on with the others: {error}\nIf one of them died, "
                "start them all again; a run resumes from its last checkpoint."
            ) from error

    def close(self, failure: BaseException | None) -> None:
        """The leader says how it ended. A follower that left early says why, until it does."""
        if self.leads and not self._over:
            self.order(END, failure=_described(failure))
        while not self.leads and not self._over:
            self.receive()
            self.answer(failure=failure or RuntimeError("It left before the run had ended."))

    def _put(self, key: str, value: bytes) -> None:
        with self.in_step():
            self._store.key_value_set_bytes(key, value, allow_overwrite=True)

    def _get(self, key: str) -> bytes:
        """Waits without limit. If a process dies, JAX ends the others."""
        with self.in_step():
            while True:
                try:
                    return self._store.blocking_key_value_get_bytes(key, _POLL_MS)
                except jax.errors.JaxRuntimeError as error:
                    if not str(error).startswith("DEADLINE_EXCEEDED"):
                        raise


@contextlib.contextmanager
def together() -> Iterator[Team | None]:
    """The team, or None in a lone process. However the outermost block ends, all hear of it."""
    if _teams or jax.process_count() == 1:
        yield _teams[0] if _teams else None
        return
    _teams.append(team := Team())
    before = {name: getattr(jax.config, name) for name in _ALIKE}
    _configure(_ALIKE)
    try:
        yield team
    except BaseException as failure:
        team.close(failure)
        raise
    else:
        team.close(None)
    finally:
        _teams.clear()
        _configure(before)


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    reset_cache()  # JAX asks only once whether its cache is on. This removes no file


def link_devices() -> None:
    """Call on all processes just after an order.

    CPUs connect at their first collective, and give up on any that is 30 s late. A slow host
    can take that much longer than the others to compile a step.
    """
    mesh = devices.mesh_of(jax.devices())
    jnp.sum(devices.put(np.ones(mesh.size), mesh, 0)).block_until_ready()


def revived(failure: list[Any], index: int) -> BaseException:
    """The exception of process `index`, or the nearest kind that a caller may expect."""
    name, arguments = failure
    kind = next((kind for kind in _RELAYED if kind.__name__ == name), RuntimeError)
    if kind in (KeyboardInterrupt, SystemExit, OSError):
        return kind(*arguments)
    return kind(f"Process {index}: {arguments[0]}")


def _described(failure: BaseException | None) -> list[Any] | None:
    if failure is None:
        return None
    kind = next((kind for kind in _RELAYED if isinstance(failure, kind)), None)
    if isinstance(failure, SystemExit) and isinstance(failure.code, int):
        return ["SystemExit", [failure.code]]
    if isinstance(failure, OSError) and failure.errno is not None:
        path = failure.filename and str(failure.filename)
        return ["OSError", [failure.errno, failure.strerror, path]]
    return [kind.__name__, [str(failure)]] if kind else ["RuntimeError", [repr(failure)]]
