"""The time of a family's sweep, training step and log Z, on the default device and on the CPU.

Each measurement is prepared, which compiles and checks it, and only later taken. So many can be
prepared side by side, and then each has the machine to itself.
"""

import contextlib
import functools
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from tqdm.auto import tqdm

import boltz
from boltz.bench import families, launches, machine
from boltz.bench.contender import median_seconds, timed
from boltz.core.native import library
from boltz.inference import effort
from boltz.kernels import backends
from boltz.learning.phases import Ancestral

_BACKENDS = ("jax", "parallel", "gpu")
_LEAST_AGREEMENT = 0.9  # a rounding tie parts a chain from its twin, and is rare

_SWEEPS, _STEPS = 20, 16  # in a call
_CHECKED_CHAINS = 256
_TRAINING_CALLS, _TRAINING_SECONDS = 32, 15
_EFFORT = 0.005  # of the default for log Z

Record = dict[str, Any]
Measurement = Callable[[], Record]


class Subject:
    """A model that has been trained for a while, since a sweep's cost depends on its weights."""

    def __init__(self, name: str, *, small: bool) -> None:
        self.small, self.usual = small, "parallel" if machine.on_cpu() else "auto"
        model, self.rows = families.build(name, small=small)
        with backends.using(self.usual):
            state, batches = families.begun(model, self.rows)
            self.advance, _, *self.batches = launches.training_call(state, batches, _STEPS)
            state = self.advance(state, *self.batches)[0]
            until = time.monotonic() + _TRAINING_SECONDS
            for _ in range(0 if small else _TRAINING_CALLS):
                _, _, *coming = launches.training_call(state, batches, _STEPS)
                state = jax.block_until_ready(self.advance(state, *coming)[0])
                if time.monotonic() > until:
                    break
        self.state, self.model = state, state.model
        self.sampler: Any = Ancestral()
        self.sweeps, self.sweeps_per_step = 1, 0
        if isinstance(own := state.rule.sampler, boltz.Langevin):
            size = float(state.dream.step_size)
            self.sampler = boltz.Langevin(num_moves=_SWEEPS, step_size=size, warm_up=0)
            self.sweeps, self.sweeps_per_step = _SWEEPS, own.num_moves
        elif own is not None:
            self.sampler = boltz.Gibbs(num_sweeps=_SWEEPS)
            self.sweeps, self.sweeps_per_step = _SWEEPS, own.num_sweeps
        self.batch_size = self.batches[0].weights.shape[1]
        self.starts = np.asarray(
            self.rows[: self.batch_size] if own is None else state.dream.states
        )

    def defaults(self) -> Iterator[tuple[Record, Callable[[], Measurement]]]:
        """What to prepare, each with its label. The CPU gets the default device's chains."""
        fastest = "native" if library.load().vectors else "jax"
        for what in (self.sweep, self.step, self.log_z):
            yield self._entry(what, self.usual, len(self.starts))
            yield self._entry(what, fastest, len(self.starts), cpu=True)

    def choices(self) -> Iterator[tuple[Record, Callable[[], Measurement]]]:
        """Likewise for what the defaults could be instead."""
        usual = len(self.starts)
        for chains in (usual, usual // 4) if self.small else (usual, usual // 4, 16 * usual):
            for backend in _BACKENDS:
                yield self._entry(self.sweep, backend, chains)
            for backend in _BACKENDS if chains == usual else (self.usual,):
                yield self._entry(self.step, backend, chains)

    def _entry(
        self, what: Callable, backend: str, chains: int, *, cpu: bool = False
    ) -> tuple[Record, Callable[[], Measurement]]:
        def prepare() -> Measurement:
            with _on(backend, cpu=cpu) as device:
                measurement = what(device, chains)
            return _on(backend, cpu=cpu)(measurement)

        return {"what": what.__name__, "cpu": cpu, "backend": backend, "chains": chains}, prepare

    def sweep(self, device: jax.Device, chains: int) -> Measurement:
        """Of the sampler that the model dreams with. Its draws must be the reference's."""
        program = self._sweeps(device, chains)
        found = np.asarray(program())[:_CHECKED_CHAINS]
        same = np.isclose(found, self._reference[: len(found)], atol=1e-3).all(1).mean()
        if not same >= _LEAST_AGREEMENT:
            raise RuntimeError(f"only {same:.0%} of the chains equal those of the reference")
        work = {"agreement": float(same), **self._work(chains)}
        return lambda: {"seconds": median_seconds(program) / self.sweeps, **work}

    def step(self, device: jax.Device, chains: int) -> Measurement:
        state = self.state
        if state.dream is not None:
            states = self._starts(chains).astype(state.dream.states.dtype)
            state = state.replace(dream=state.dream._replace(states=states))
        # Flattened once, which for a module can take as long as a step.
        leaves, tree = jax.tree.flatten(jax.device_put((state, self.batches[0]), device))
        program = jax.jit(lambda x: self.advance(*jax.tree.unflatten(tree, x), *self.batches[1:]))
        if not program(leaves)[2]:
            raise RuntimeError("the training diverged")
        # The gradient has at least half of a sweep's products, for each row and each dream.
        dreams = chains if self.sweeps_per_step else 0
        work = self._work(dreams * self.sweeps_per_step + (dreams + self.batch_size) / 2)
        return lambda: {"seconds": median_seconds(program, leaves) / _STEPS, **work}

    def log_z(self, device: jax.Device, _: int) -> Measurement:
        """With a share of that device's default effort, and its own number of chains."""
        model = jax.device_put(self.model, device)
        most = 1 if self.small else int(_EFFORT * effort.resolve(None, model.structure()))
        call = functools.partial(boltz.log_partition, method="anneal", effort=most)
        # The estimate may stop early, and only its meter knows how many updates it made.
        spying = mock.patch.object(
            effort.Meter, "__exit__", autospec=True, side_effect=effort.Meter.__exit__
        )

        def measurement() -> Record:
            with spying as closed:
                found, seconds = timed(call, model, jax.random.key(0))
            updates = max((x.args[0].spent for x in closed.call_args_list), default=0)
            work = self._work(updates / model.columns.space.size)
            return {"seconds": seconds, "estimate": found.to_dict(), **work}

        measurement()
        return measurement

    def _starts(self, chains: int) -> np.ndarray:
        return self.starts[np.arange(chains) % len(self.starts)].astype(np.float32)

    def _sweeps(self, device: jax.Device, chains: int) -> Callable[[], jax.Array]:
        leaves, tree = jax.tree.flatten(self.model)

        @jax.jit
        def program(leaves: list, key: jax.Array, states: jax.Array) -> jax.Array:
            model = jax.tree.unflatten(tree, leaves)
            begun = self.sampler.init(key, model, 1)
            return self.sampler.step(key, model, begun._replace(states=states))[0].states

        arguments = jax.device_put((leaves, jax.random.key(0), self._starts(chains)), device)
        return functools.partial(program, *arguments)

    @functools.cached_property
    def _reference(self) -> np.ndarray:
        """Site by site, on the CPU. A chain's draws do not depend on how many chains there are."""
        with _on("jax", cpu=True) as device:
            return np.asarray(self._sweeps(device, _CHECKED_CHAINS)())

    def _work(self, sweeps: float) -> Record:
        """Of so many sweeps of one chain, each of which reads and writes its state in float32."""
        updates = sweeps * self.model.columns.space.size
        num_bytes = 8 * sweeps * self.model.columns.size
        return {"updates": updates, "flops": sweeps * self._flops, "bytes": num_bytes}

    @functools.cached_property
    def _flops(self) -> float:
        """Of the fields on one chain, or if the model is not pairwise, of one evaluation of G."""

        def fields(structure: Any, units: jax.Array) -> jax.Array:
            return structure.couple(units) if structure.pairwise else structure.goodness(units)

        with _on("jax", cpu=True) as device:
            structure = jax.device_put(self.model, device).structure()
            units = np.zeros((_CHECKED_CHAINS, structure.space.size), np.float32)
            cost: Any = jax.jit(fields).lower(structure, units).cost_analysis()
        return float(cost["flops"]) / _CHECKED_CHAINS


@contextlib.contextmanager
def _on(backend: str, *, cpu: bool) -> Iterator[jax.Device]:
    device = jax.devices("cpu" if cpu else None)[0]
    with jax.default_device(device), backends.using(backend):
        yield device


class _Late(BaseException):
    """No handler of errors is to catch it."""


@contextlib.contextmanager
def _at_most(seconds: float) -> Iterator[None]:
    """Interrupts the block then, or once the compiler has finished the program that it has."""

    def interrupt(*_: object) -> None:
        raise _Late

    if seconds <= 0:
        interrupt()
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def serve(log: Path, pipe: Any, *arguments: Any) -> None:
    """`work`, in a process of its own. It then idles, since an exit would disturb the next."""
    with log.open("a") as file:
        os.dup2(file.fileno(), 2)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process leaks
    work(pipe, *arguments)
    pipe.poll(None)


def work(pipe: Any, name: str, part: str, small: bool, until: float) -> None:
    """`part` is "defaults" or "choices".

    It prepares what it can before `until`, and sends a record of each failure or omission. It then
    sends None, waits to be told to begin, and sends a record of each measurement, and None.
    """
    ready = []

    @contextlib.contextmanager
    def reporting(label: Record) -> Iterator[None]:
        try:
            yield
        except _Late:
            pipe.send(label | {"late": True})
        except Exception as error:  # the other measurements may still work
            traceback.print_exc()
            pipe.send(label | {"failure": f"{type(error).__name__}: {str(error)[:200]}"})

    with reporting({"what": "training"}), _on("auto", cpu=False):
        for label, prepare in getattr(Subject(name, small=small), part)():
            with reporting(label), _at_most(until - (started := time.time())):
                measurement = prepare()
                ready.append((label | {"seconds_to_prepare": time.time() - started}, measurement))
    pipe.send(None)
    pipe.recv()
    for label, measurement in ready:
        with reporting(label):
            pipe.send(label | measurement())
    pipe.send(None)
