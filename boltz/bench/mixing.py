"""Effective samples a second, of the magnetisation of the critical lattice.

Every contender makes as many sweeps, of as many chains, from one settled start. The sign of the
magnetisation is the slowest thing about it, and its size the slowest that symmetry does not give.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

import boltz
from boltz.bench import cases, peers, workloads
from boltz.bench.contender import Contender, gibbs, timed

_CHAINS, _SETTLING = 64, 30_000
_CALLS, _DRAWS, _THINNING = 8, 40, 100  # so many calls of so many draws, so many sweeps apart
_LADDER = np.linspace(0.85, 1, 16, dtype=np.float32)  # whose neighbours swap about half the time
_SWEEPS_PER_SWAP = 5  # in hamon

# (seed, its own state or None) -> (that state, magnetisations [chains, draws], seconds)
Tracer = Callable[[int, Any], tuple[Any, np.ndarray, float]]


def measure() -> dict[str, Any]:
    case = cases.lattice(_CHAINS)
    start = boltz.sweep(case.model, jax.random.key(0), case.states, num_sweeps=_SETTLING)
    tracers = {
        "boltz": _of_sweeps(gibbs(case.model), start),
        "boltz, tempering": _tempering(case.model, start),
    }
    found, left_out = workloads.invite(("thrml", "hamon"), case.model)
    tracers |= {name: _of_sweeps(contender, start) for name, contender in found.items()}
    if "hamon" in tracers:
        sizes = _DRAWS * _CHAINS // len(_LADDER), _THINNING // _SWEEPS_PER_SWAP, _SWEEPS_PER_SWAP
        tracers["hamon, tempering"] = peers.hamon_tempering(case.model, start, _LADDER, *sizes)

    # The first call compiles, and lets a ladder settle.
    states = {name: tracer(0, None)[0] for name, tracer in tracers.items()}
    traces, seconds = {name: list[Any]() for name in tracers}, dict.fromkeys(tracers, 0.0)
    for seed in range(1, _CALLS + 1):
        for name, tracer in tracers.items():
            states[name], trace, took = tracer(seed, states[name])
            traces[name].append(trace)
            seconds[name] += took
    return {
        "description": case.description,
        "chains": _CHAINS,
        "sweeps": _CALLS * _DRAWS * _THINNING,
        "contenders": {x: _summary(np.hstack(traces[x]), seconds[x]) for x in tracers},
        **workloads.excused(left_out),
    }


def effective(traces: np.ndarray) -> float:
    """How many independent draws [chains, draws] of a quantity with the mean zero are worth.

    Its autocorrelation is summed up to the first lag at which it is not positive. One that took
    each chain about its own mean would count a chain that is stuck as mixing.
    """
    count = traces.shape[1]
    sums = np.fft.irfft(np.abs(np.fft.rfft(traces, 2 * count)) ** 2)[:, :count].sum(0)
    time = 2 * (sums * np.logical_and.accumulate(sums > 0)).sum() / sums[0] - 1
    return float(traces.size / time)


def _summary(traces: np.ndarray, seconds: float) -> dict[str, float]:
    sizes = np.abs(traces)
    found = {"signed": effective(traces), "size": effective(sizes - sizes.mean())}
    rates = {f"{name}_per_second": x / seconds for name, x in found.items()}
    return {"seconds": seconds, "mean_size": float(sizes.mean()), **found, **rates}


def _of_sweeps(contender: Contender, start: jax.Array) -> Tracer:
    def trace(seed: int, states: Any) -> tuple[Any, np.ndarray, float]:
        states, found, seconds = start if states is None else states, [], 0.0
        for draw in range(_DRAWS):
            states, took = contender.run(seed * _DRAWS + draw, states, _THINNING)
            found.append(np.asarray(states).mean(1))
            seconds += took
        return states, np.column_stack(found), seconds

    return trace


def _tempering(model: Any, start: jax.Array) -> Tracer:
    """It swaps after every sweep."""
    sampler = boltz.Tempering(num_sweeps=_THINNING, ladder=_LADDER.tolist())
    count = _CHAINS // len(_LADDER)

    @jax.jit
    def run(model: Any, key: jax.Array, state: Any) -> tuple[Any, jax.Array]:
        def draw(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
            state = sampler.step(key, model, state)[0]
            return state, state.states.mean(1)

        return lax.scan(draw, state, jax.random.split(key, _DRAWS))

    def trace(seed: int, state: Any) -> tuple[Any, np.ndarray, float]:
        if state is None:
            state = sampler.init(jax.random.key(0), model, count)
            rungs = start.reshape(len(_LADDER), count, -1)
            state = state._replace(states=rungs[-1], hotter=rungs[:-1])
        (state, found), seconds = timed(run, model, jax.random.key(seed), state)
        return state, np.asarray(found).T, seconds

    return trace
