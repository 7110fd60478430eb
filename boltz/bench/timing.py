"""Timing contenders against each other.

Each round times every contender once. A peer that fails, or whose samples are wrong, is left out
with the reason; the same from one of boltz's own stops the benchmark. Memory that an allocator
reuses does not show, so small figures of it are rough.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from boltz.bench import agreement, machine
from boltz.bench.contender import Contender
from boltz.bench.peers import PEERS
from boltz.bench.workloads import Workload, excused, failure

_SHORT = 0.1  # seconds
_HOST_MEMORY = (
    "what one call adds to its model and chains: the rise of VmHWM after a reset through "
    "/proc/self/clear_refs, or XLA's planned buffers if they are larger"
)
_DEVICE_MEMORY = (
    "what one call adds on the device, as XLA plans it or PyTorch's allocator counts it"
)


class Entry:
    """A contender with the chains that it is timed on, and its times so far."""

    def __init__(self, contender: Contender, states: jax.Array, num_sweeps: int) -> None:
        self.contender, self.num_sweeps = contender, contender.num_sweeps or num_sweeps
        self.start_from(states)
        self.first_call = self._call(0)
        self.calls: list[float] = []

    def start_from(self, states: jax.Array) -> None:
        self.states = states[: self.contender.num_chains]

    def time(self) -> None:
        machine.wait_until_idle()
        seconds = self._call(len(self.calls))
        # Waking the threads and refilling the caches would be much of a short call.
        self.calls.append(self._call(len(self.calls)) if seconds < _SHORT else seconds)

    def per_update(self) -> np.ndarray:
        """Seconds, in each round."""
        return np.array(self.calls) / (self.num_sweeps * self.states.size)

    def peak_megabytes(self) -> float | None:
        """Resident memory misses what an allocator had kept, and a plan what a kernel allocates."""
        ask = self.contender.device_bytes
        peaks = (
            ask(self.states, self.num_sweeps) if ask else None,
            machine.peak_bytes(lambda: self._call(0)) if machine.on_cpu() else None,
        )
        return max((peak / 1e6 for peak in peaks if peak is not None), default=None)

    def _call(self, seed: int) -> float:
        return self.contender.run(seed, self.states, self.num_sweeps)[1]


def method() -> dict[str, str]:
    return {
        "check": "from settled chains, the mean goodness must hold and the chains must move",
        "precision": "float32, unless a note says otherwise",
        "ratios": "the median of the rounds' own ratios of time per update",
        "compiling": "the first call less the median call, with the persistent cache off",
        "memory": _HOST_MEMORY if machine.on_cpu() else _DEVICE_MEMORY,
    }


def measure(workload: Workload, rounds: int) -> dict[str, Any]:
    """Checks every contender, and then times each once a round."""
    entries: dict[str, Entry] = {}
    left_out, peaks = dict(workload.left_out), {}

    @contextlib.contextmanager
    def excusing(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if name not in PEERS:
                raise
            left_out[name] = failure(error)
            entries.pop(name, None)

    for name, contender in workload.contenders.items():
        with excusing(name):
            entries[name] = Entry(contender, workload.states, workload.num_sweeps)
    reference = workload.contenders["reference"]
    trial = agreement.Trial(workload.model, reference, workload.states, workload.num_sweeps)
    for name, entry in list(entries.items()):
        with excusing(name):
            if entry.contender.samples:
                agreement.require_no_fault(name, workload.name, trial.fault(entry.contender))
            if workload.settle:
                entry.start_from(trial.batches[0])
            peaks[name] = entry.peak_megabytes()
    for _ in range(rounds):
        for name, entry in list(entries.items()):
            with excusing(name):
                entry.time()

    return {
        "name": workload.name,
        "description": workload.description,
        "chains": len(workload.states),
        "contenders": {
            name: {**_summary(workload, entry, entries["boltz"]), "peak_memory_mb": peaks[name]}
            for name, entry in entries.items()
        },
        **excused(left_out),
        "ratios": _ratios(entries),
    }


def ratio(above: Entry, below: Entry) -> float:
    """Taken round by round, which cancels whatever slows the whole machine for a while."""
    return float(np.median(above.per_update() / below.per_update()))


def _summary(workload: Workload, entry: Entry, ours: Entry) -> dict[str, Any]:
    low, median, high = np.quantile(entry.per_update(), [0.25, 0.5, 0.75]).tolist()
    to_ms = 1e3 * workload.states.size  # for a sweep of all the chains
    per_step = workload.sweeps_per_step
    return {
        "ms_per_sweep": to_ms * median,
        "quartiles": [to_ms * low, to_ms * high],
        **({"ms_per_step": per_step * to_ms * median} if per_step else {}),
        "time_over_boltz": ratio(entry, ours),
        "updates_per_ns": 1e-9 / median,
        "first_call_seconds": entry.first_call,
        "compile_seconds": max(entry.first_call - float(np.median(entry.calls)), 0.0),
        "chains": len(entry.states),
        "sweeps": entry.num_sweeps,
        "note": entry.contender.note,
    }


def _ratios(entries: dict[str, Entry]) -> dict[str, float]:
    """Each "A_over_B" is the time of A over that of B."""
    ratios = {}
    for ours in ("boltz", "reference"):
        for name, entry in entries.items():
            if name in ("boltz", ours) or (name, ours) == ("parts", "reference"):
                continue
            ratios[f"{name}_over_{ours}"] = value = ratio(entry, entries[ours])
            if name in ("products", "parts"):
                ratios[f"{ours}_over_{name}"] = ratio(entries[ours], entry)
            if entry.contender.one_core:
                ratios[f"{name}_over_{ours}_per_core"] = value / machine.num_cores()
    return ratios
