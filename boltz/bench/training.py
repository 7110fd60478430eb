"""A whole training step of an RBM, and the parts that no step can do without."""

import jax
import jax.numpy as jnp
import numpy as np

from boltz.bench.cases import Case
from boltz.bench.contender import Contender, gibbs, own_backends, planned_bytes, timed
from boltz.core.structures import product
from boltz.kernels import backends
from boltz.learning import defaults, step
from boltz.learning.batches import Batch, Batches
from boltz.learning.loop import advance
from boltz.learning.start import prepare
from boltz.learning.state import TrainState

SWEEPS_PER_STEP = 10
STEPS_PER_CALL = 5

# The rate is an argument of the program, so a tiny one saves no work. It holds the model still,
# which keeps the work the same as that of the parts, and lets the dreams be checked.
_SLOWLY = 1e-8


def contenders(case: Case) -> dict[str, Contender]:
    """A batch has as many rows as there are chains. All else is as `fit` would set it."""
    assert case.rows is not None
    size, start = len(case.states), prepare(case.model, case.rows)
    given = {"dream_sweeps": SWEEPS_PER_STEP, "num_chains": size, "batch_size": size}
    first = step.init(start, defaults.resolve(given, start), 0).tuned(learning_rate=_SLOWLY)
    rows = case.rows[np.arange(STEPS_PER_CALL * size) % len(case.rows)]
    batches = Batches(rows, case.model.columns, size, 0).chunk(0, STEPS_PER_CALL, STEPS_PER_CALL)
    steps = {who: _steps(first, batches, backend) for who, backend in own_backends().items()}
    return steps | {"parts": _parts(case, jnp.asarray(rows[:size], jnp.float32))}


def _steps(first: TrainState, batches: Batch, backend: str) -> Contender:
    """On one device, as the parts are."""

    def arguments(seed: int, states: jax.Array, num_sweeps: int) -> tuple:
        state = first.replace(key=jax.random.key(seed), dream=first.dream._replace(states=states))
        return state, batches, num_sweeps // SWEEPS_PER_STEP

    def run(seed: int, states: jax.Array, num_sweeps: int) -> tuple[jax.Array, float]:
        with backends.using(backend):
            (state, _, finite), seconds = timed(advance, *arguments(seed, states, num_sweeps))
        if not finite:
            raise RuntimeError("The training step diverged, so its time means nothing.")
        return state.dream.states, seconds

    def device_bytes(states: jax.Array, num_sweeps: int) -> int:
        with backends.using(backend):
            return planned_bytes(advance, *arguments(0, states, num_sweeps))

    return Contender(run, device_bytes=device_bytes)


def _parts(case: Case, rows: jax.Array) -> Contender:
    model, sweeps = case.model, gibbs(case.model)
    day = rows, jax.nn.sigmoid(product(rows, model.weights[...]) + model.hidden_bias[...])
    products = jax.jit(lambda *phases: [product(v.T, h) for v, h in phases])

    def run(seed: int, states: jax.Array, num_sweeps: int) -> tuple[jax.Array, float]:
        total = 0.0
        for i in range(num_sweeps // SWEEPS_PER_STEP):
            states, seconds = sweeps.run(seed * STEPS_PER_CALL + i, states, SWEEPS_PER_STEP)
            total += seconds + timed(products, day, jnp.split(states, [model.num_visible], 1))[1]
        return states, total

    note = f"boltz's {SWEEPS_PER_STEP} sweeps in one call, and the products vᵀh of day and dream"
    return Contender(run, note)
