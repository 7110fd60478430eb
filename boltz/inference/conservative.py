"""The reverse annealing estimator, RAISE (Burda, Grosse and Salakhutdinov 2015).

Forward annealing with a given schedule is itself a generative model, p_ann, which tends to the
machine as the schedule lengthens. A chain that starts at a row v and anneals back to the base gives

    log p̂(v) = log Σₕ exp G(v, h) − log w,

and the mean of p̂(v) is p_ann(v), with no assumption about mixing. So log p̂(v) errs low for that
model. Where the sum over h is not exact, a clamped forward run supplies both its weight and h.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.coding import Rows
from boltz.core.estimate import Estimate
from boltz.core.protocols import Model
from boltz.inference import annealing, importance, partition, race
from boltz.inference.marginal import Clamped
from boltz.inference.meter import Meter
from boltz.samplers import clamped

NUM_ROWS, NUM_CHAINS = 64, 4
_T_99 = 2.656  # Student's quantile for that many rows
_PILOT = 0.3  # of the effort finds a path and its schedule
_LONGER = 8  # at most this many times as long as the pilot's


def conservative(
    model: Model,
    key: jax.Array,
    rows: Rows,
    shares: np.ndarray | None,
    marginal: Estimate,
    meter: Meter,
) -> Estimate:
    """The mean log-likelihood, from a subsample of `rows`.

    The rows' unnormalised scores, `marginal`, are a control variate: the subsample estimates only
    how far log p̂ lies below them, which varies little from row to row.
    """
    assert marginal.per_row is not None
    keys, pilot = jax.random.split(key, 4), meter.part(_PILOT)
    attempt = partition.annealed(model, keys[0], rows, pilot)[1]
    path, structure = race.refined(attempt), attempt.path.structure
    chosen = np.asarray(jax.random.choice(keys[1], len(rows), (NUM_ROWS,), p=shares))
    some, count = rows[chosen], NUM_ROWS * NUM_CHAINS
    complete, visible = not np.isnan(some).any(), jnp.repeat(jnp.float32(some), NUM_CHAINS, 0)
    direct = not structure.space.num_hidden or structure.hidden_fields(visible) is not None

    affordable = meter.left / (
        count * structure.space.size * (path.cost + 1 - (complete and direct))
    )
    num_sweeps = race.in_blocks(min(affordable, _LONGER * attempt.num_sweeps))
    scores = (marginal.per_row - rows.log_factors())[chosen, None]
    if complete and direct:
        states, above = np.asarray(clamped.fill_hidden(structure, keys[2], visible, 1)), scores
    else:
        sums = Clamped.of(structure, some, NUM_CHAINS, complete)
        weights, states = sums.forward(keys[2], annealing.even_schedule(num_sweeps), meter)
        above = weights.reshape(NUM_ROWS, NUM_CHAINS)
    places = annealing.tuned_schedule(attempt.places, attempt.run, num_sweeps)
    below = annealing.reverse(path, keys[3], states, places, tick=meter.spend)
    logs = above - scores - below.reshape(NUM_ROWS, NUM_CHAINS)
    shifts = importance.log_mean(logs).values - model.coding().log_volume()

    value = marginal.value + float(shifts.mean())
    error = _T_99 * float(shifts.std(ddof=1)) / math.sqrt(NUM_ROWS)
    error += (marginal.upper - marginal.lower) / 2
    detail = (
        f"reverse annealing {attempt.name}, {NUM_CHAINS} chains of {num_sweeps} sweeps from each "
        f"of {NUM_ROWS} rows; {marginal.detail}"
    )
    per_row = marginal.per_row + shifts.mean()
    return Estimate(
        value, value - error, value + error, "conservative", False, False, detail, per_row
    )
