"""boltz's learning rule, driven by scikit-learn's arguments, on a dense or CSR table in [0, 1].

G is linear in each visible unit, so the rule takes a probability where it takes a bit. It then
climbs log Σₕ exp G(v, h) − log Z at those probabilities. The constants were chosen by the
accuracy of logistic regression on validation rows of MNIST and of the 8×8 digits.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse, special

from boltz.core import checks, independent
from boltz.core.columns import Columns
from boltz.core.errors import InputError
from boltz.core.protocols import Parameters
from boltz.learning import defaults, step
from boltz.learning.batches import Batch
from boltz.learning.loop import advance
from boltz.learning.start import Start
from boltz.learning.state import State, TrainState
from boltz.models.rbm import RBM
from boltz.samplers.gibbs import Chains

_CHUNK = 2**20  # entries at a time
_STEPS_IN_A_CALL = 64
_MERGED_ROWS = 128  # minibatches are merged up to this size,
_ENOUGH_STEPS = 2000  # while this many steps remain
_LEAST_CHAINS = 64  # with fewer, the weights of separate modes swing as single chains cross over
_FORGETTING_SWEEPS = 4
_TYPICAL_ROWS = 256
_LEAST_ODDS = 0.01  # that a hidden unit is on at the start


def chunks(table: Any, num_hidden: int = 1) -> Iterator[Any]:
    size = max(1, _CHUNK // max(table.shape[1], num_hidden))
    return (table[first : first + size] for first in range(0, table.shape[0], size))


def typical_bits(table: Any, rng: np.random.RandomState) -> np.ndarray:
    """Rows of bits, drawn from random rows of probabilities."""
    rows = _dense(table[rng.randint(table.shape[0], size=min(table.shape[0], _TYPICAL_ROWS))])
    return rng.uniform(size=rows.shape) < rows


def dreams_from(bits: np.ndarray, parameters: Parameters) -> np.ndarray:
    """Gibbs chains begun at `bits`. They keep to the modes of those rows, and forget the rows."""
    p, rng = jax.device_get(parameters), np.random.default_rng(0)

    def draw(fields: np.ndarray) -> np.ndarray:
        return rng.random(fields.shape, np.float32) < special.expit(fields)

    for _ in range(_FORGETTING_SWEEPS):
        hidden = draw(bits @ p["weights"] + p["hidden_bias"])
        bits = draw(hidden @ p["weights"].T + p["visible_bias"])
    return bits


def rows_in_a_step(batch_size: int, num_rows: int, num_passes: int) -> int:
    """A step on ten rows costs nearly as much as one on fifty, since it rewrites every weight."""
    most = min(_MERGED_ROWS, num_rows * num_passes // _ENOUGH_STEPS)
    # A small table is padded, so that tables of any length share one compiled program.
    return int(min(batch_size * max(1, most // batch_size), max(num_rows, _MERGED_ROWS)))


def peak_rate(learning_rate: float) -> float:
    """RMSProp's useful rates span half as many decades as those of plain gradient ascent."""
    return float(learning_rate) ** 0.5 / 12


def first_parameters(table: Any, num_hidden: int, rng: np.random.RandomState) -> Parameters:
    """Small weights, visible biases that match the columns, and hidden units that are mostly off.

    Centring keeps a hidden unit's mean near where it starts, and sparse features classify better.
    """
    shape = (table.shape[1], int(num_hidden))
    what = f"Training {shape[0]:,} × {shape[1]:,} weights"
    checks.memory(what, 40 * shape[0] * shape[1], "Lower n_components, or use fewer features.")
    space = Columns.of(*shape, "binary", None).space.visible
    fields = independent.fitted(space, ((_dense(rows), None) for rows in chunks(table))).fields
    # A wider table can lift a unit from further down. About one unit must be on, or none learns.
    bias = np.log(max(0.4 / shape[0] ** 0.5, 1 / num_hidden, _LEAST_ODDS))
    return {
        "weights": rng.normal(0, 0.01, shape).astype(np.float32),
        "visible_bias": fields,
        "hidden_bias": np.full(num_hidden, bias, np.float32),
    }


def first_state(
    parameters: Parameters, table: Any, size: int, rng: np.random.RandomState
) -> TrainState:
    """For steps of `size` rows. Rows of the table start the chains and the centring offsets."""
    num_chains = max(size, _LEAST_CHAINS)
    rows = _dense(table[rng.randint(table.shape[0], size=max(num_chains, _TYPICAL_ROWS))])
    hidden = special.expit(rows @ parameters["weights"] + parameters["hidden_bias"])
    means = np.hstack([rows, hidden]).astype(np.float32)
    chains = Chains(jnp.asarray((rng.uniform(size=means.shape) < means)[:num_chains], jnp.float32))
    return _begun(parameters, means.mean(0), num_chains).replace(dream=chains)


def kept(state: TrainState) -> State:
    """All that training needs to go on, but the parameters, as plain arrays."""
    optimizer = jax.tree.leaves(state.opt_state["base"])
    return jax.tree.map(
        np.array, State(state.step, {}, {}, optimizer, state.opt_state["means"], state.dream)
    )


def resumed(memory: State, parameters: Parameters) -> TrainState:
    state = _begun(parameters, memory.means, len(memory.dream.states))
    base = jax.tree.unflatten(
        jax.tree.structure(state.opt_state["base"]), jax.tree.leaves(memory.optimizer)
    )
    opt_state = state.opt_state | {"base": base}
    return state.replace(step=memory.step, opt_state=opt_state, dream=memory.dream)


def _begun(parameters: Parameters, means: np.ndarray, num_chains: int) -> TrainState:
    start = Start(RBM.from_arrays(**parameters), means, 1, None)
    chosen = {"dream_sweeps": 1, "weight_decay": 0, "catch_up": False, "num_chains": num_chains}
    return step.init(start, defaults.resolve(chosen, start), 0)


def one_pass(state: TrainState, table: Any, rng: np.random.RandomState, size: int) -> TrainState:
    """Visits each row once, in steps of `size` rows."""
    state = state.replace(key=jax.random.key(rng.randint(2**31 - 1)))
    num_steps = -(-table.shape[0] // size)
    order = np.full(num_steps * size, -1)
    order[: table.shape[0]] = rng.permutation(table.shape[0])
    order = order.reshape(size, num_steps).T  # dealt in turn, so that no step is nearly empty
    capacity = int(np.clip(_CHUNK // (size * table.shape[1]), 1, _STEPS_IN_A_CALL))
    for some in np.split(order, range(capacity, num_steps, capacity)):
        state, _, finite = advance(state, _batches(table, some, capacity), len(some))
        if not finite:
            raise InputError("A weight stopped being finite in training. Lower learning_rate.")
    return state


def _batches(table: Any, order: np.ndarray, capacity: int) -> Batch:
    """The rows in `order` ([steps, size], with −1 for none), padded to `capacity` steps."""
    values = np.zeros((capacity, order.shape[1], table.shape[1]), np.float32)
    weights = np.zeros(values.shape[:2], np.float32)
    filled = np.nonzero(order >= 0)
    values[filled], weights[filled] = _dense(table[order[filled]]), 1
    return Batch(values, weights, complete=True)


def _dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else rows
