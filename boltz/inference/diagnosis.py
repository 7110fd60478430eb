"""Whether a sampler mixes on a model."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from boltz.core import checks, values
from boltz.core.errors import InputError
from boltz.core.protocols import Model, Sampler, checked_structure
from boltz.inference import diagnostics
from boltz.inference.diagnostics import Diagnosis
from boltz.inference.meter import Meter
from boltz.inference.starts import checked_rows
from boltz.samplers import clamped, quench
from boltz.samplers.gibbs import Gibbs

_BLOCK = 8  # steps in a compiled call


def diagnose(
    model: Model,
    key: jax.Array,
    *,
    sampler: Sampler | None = None,
    num_chains: int = 32,
    num_steps: int = 1000,
    init: Any = None,
) -> Diagnosis:
    """Runs chains from dispersed starts, and measures how well they mix.

    Args:
        model: The machine.
        key: A JAX random key.
        sampler: Any object with `init` and `step`, whose state is a named tuple. By default plain
            Gibbs, with one sweep a step.
        num_chains: How many chains.
        num_steps: How many steps are measured, to the next multiple of eight. As many again go
            before them, to settle the chains and to find their slow directions.
        init: Visible rows to start from in turn, in place of dispersed quenches.
    """
    structure, coding = checked_structure(model), model.coding()
    if model.columns.inputs:
        raise InputError("The model has inputs, so its chains cannot run free.")
    stepper: Sampler = Gibbs() if sampler is None else sampler
    checks.has_methods("sampler", stepper, "init", "step")
    num_chains, space = checks.whole("num_chains", num_chains, 2), structure.space
    num_blocks = -(-checks.whole("num_steps", num_steps, diagnostics.LEAST_DRAWS) // _BLOCK)
    checks.memory(
        f"{num_chains:,} chains of {num_steps:,} steps",
        num_chains * (100 * space.size + 200 * num_blocks * _BLOCK),
        "Lower num_chains or num_steps.",
    )
    keys = jax.random.split(key, 4)
    if init is None:
        plan = quench.dispersed(space, keys[0], num_chains)
        starts = quench.run(structure, keys[1], plan, np.float32(1)).states
    else:
        rows = checked_rows("init", values.readable(model, init, partial=True), model.columns)
        some = jnp.asarray(rows[np.arange(num_chains) % len(rows)], jnp.float32)
        starts = clamped.fill(structure, keys[1], coding.encode(some), quench.HELD)
    state = stepper.init(keys[2], model, num_chains)
    if not hasattr(state, "_replace"):
        raise InputError("The sampler's state must be a named tuple, so that it can be dispersed.")

    @jax.jit
    def advance(model: Model, key: jax.Array, state: Any) -> tuple[Any, tuple]:
        def step(state: Any, key: jax.Array) -> tuple[Any, tuple]:
            state, _ = stepper.step(key, model, state)
            return state, (model.goodness(state.states), model.coding().encode(state.states))

        return lax.scan(step, state, jax.random.split(key, _BLOCK))

    def blocks(state: Any, meter: Meter) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for index in range(2 * num_blocks):
            state, seen = advance(model, jax.random.fold_in(keys[3], index), state)
            goodness, states = map(np.asarray, seen)
            checks.finite_goodness(goodness)
            meter.spend(1)
            yield goodness, states

    with Meter(2 * num_blocks, "Chains") as meter:
        run = blocks(state._replace(states=coding.decode(starts)), meter)
        means = sum(next(run)[1].mean(0, dtype=np.float64) for _ in range(num_blocks))
        axes = diagnostics.leading_axes(np.asarray(means) / num_blocks)
        traces = [np.dstack([goodness, states @ axes]) for goodness, states in run]
    return diagnostics.diagnosis(np.concatenate(traces))
