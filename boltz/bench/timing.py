"""Timing contenders against each other."""

import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import boltz
from boltz.bench.workloads import Workload

_MAX_STANDARD_ERRORS = 5


def measure(workload: Workload, num_sweeps: int, rounds: int) -> dict[str, Any]:
    """Times every contender once a round. A ratio is the median of the rounds' own ratios, which
    cancels whatever slows the whole machine for a while."""
    results, first_call = {}, {}
    for seed, (name, contender) in enumerate(workload.contenders.items()):
        results[name], first_call[name] = _timed(contender, seed, workload.states)
    samplers = [name for name in results if name not in ("boltz", "products")]
    for name in samplers:
        if not samples_agree(workload.model, results["boltz"], results[name]):
            raise RuntimeError(
                f"The samples of boltz and of {name} disagree on {workload.name}, so their times "
                "mean nothing. One of the two is wrong on this device."
            )

    seconds = {name: np.empty(rounds) for name in workload.contenders}
    for index in range(rounds):
        for name, contender in workload.contenders.items():
            seconds[name][index] = _timed(contender, index, workload.states)[1] / num_sweeps

    def ratio(above: str, below: str) -> float:
        return float(np.median(seconds[above] / seconds[below]))

    contenders = {
        name: {
            "ms_per_sweep": float(1e3 * np.median(times)),
            "quartiles": (1e3 * np.quantile(times, [0.25, 0.75])).tolist(),
            "time_over_boltz": ratio(name, "boltz"),
            "updates_per_ns": float(workload.states.size / np.median(times) / 1e9),
            "first_call_seconds": first_call[name],
        }
        for name, times in seconds.items()
    }
    ratios = {f"{name}_over_boltz": ratio(name, "boltz") for name in samplers}
    if "products" in seconds:
        ratios["boltz_over_products"] = ratio("boltz", "products")
    return {
        "name": workload.name,
        "description": workload.description,
        "chains": len(workload.states),
        "contenders": contenders,
        "absent": list(workload.absent),
        "ratios": ratios,
    }


def samples_agree(model: Any, first: jax.Array, second: jax.Array) -> bool:
    """Whether two samplers, run from the same states, reached the same mean goodness."""
    difference = np.asarray(model.goodness(first) - model.goodness(second), np.float64)
    error = difference.std(ddof=1) / np.sqrt(len(difference))
    return bool(abs(difference.mean()) <= _MAX_STANDARD_ERRORS * error)


def machine() -> dict[str, Any]:
    return {
        "device": jax.devices()[0].device_kind,
        "processor": _processor(),
        "cores": len(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else os.cpu_count(),
        "python": platform.python_version(),
        "jax": jax.__version__,
        "boltz": boltz.__version__,
    }


def _timed(contender: Callable, seed: int, states: jax.Array) -> tuple[jax.Array, float]:
    key = jax.block_until_ready(jax.random.key(seed))
    start = time.perf_counter()
    return contender(key, states).block_until_ready(), time.perf_counter() - start


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
