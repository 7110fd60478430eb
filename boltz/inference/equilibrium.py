"""How many sweeps equilibrium takes, found by a trial with chains that start far apart."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks
from boltz.core.structures import compiled_goodness
from boltz.inference import bases, mixing
from boltz.inference.request import Request
from boltz.inference.running import quenched, run_chains
from boltz.samplers import quench

NUM_PAIRS = 256
NUM_STARTS = 32
_FIRST_SWEEPS = 8
_FIRST_PATIENCE = 512  # sweeps, for chains that are not forgetting
_PATIENCE = 2**14  # and for those that are, unless the effort is given
_MAX_MEMORY = 0.05
_MAX_DRIFT = 4.0


class Trial(NamedTuple):
    num_sweeps: int  # how long the trial ran
    mixed: bool
    memory: float  # see `mixing.memory`, over the second half of the trial
    # Its last states that lie far apart, and their clamp.
    starts: tuple[jax.Array, jax.Array | None]

    def __str__(self) -> str:
        if self.mixed:
            return f"Plain Gibbs takes {self.num_sweeps} sweeps to reach equilibrium"
        seen = f"correlation {self.memory:.2f} with their past"
        return (
            f"After {self.num_sweeps} sweeps, plain Gibbs chains that started apart had not mixed "
            f"({seen if self.memory > _MAX_MEMORY else 'some still stood apart, or drifted'})"
        )


def _far_apart(
    request: Request, key: jax.Array, chains: np.ndarray | None
) -> tuple[jax.Array, jax.Array | None]:
    """The first of each pair and then the second, and their clamp: [2 × NUM_PAIRS, units].

    They are dispersed quenches, but for some of the second, which are `init` and saved `chains`.
    """
    structure, space, keys = request.structure, request.structure.space, jax.random.split(key, 4)
    indices = np.linspace(0, request.num_samples - 1, NUM_PAIRS).astype(int)
    own, clamp = request.starts.states(structure, keys[0], indices, request.beta)
    # Neighbours in the plan differ in kind, and so are paired.
    pairs = np.arange(2 * NUM_PAIRS).reshape(-1, 2).T.ravel()
    states, release, cold = (
        np.array(x)[pairs] for x in quench.dispersed(space, keys[1], len(pairs))
    )
    for turn, others in enumerate((None if request.starts.init is None else own, chains), 1):
        if others is not None:
            which = np.arange(turn, NUM_PAIRS, 3)
            states[NUM_PAIRS + which] = np.asarray(others)[which % len(others)]
            release[NUM_PAIRS + which], cold[NUM_PAIRS + which] = 0, 1
    plan = quench.Plan(*map(jnp.asarray, (states, release, cold)))
    if clamp is not None:
        own, clamp = (jnp.tile(array, (2, 1)) for array in (own, clamp))
        plan = quench.holding(space, keys[2], plan, own, clamp)
    request.meter.spend(quench.SWEEPS * states.size)
    return quenched(structure, keys[3], plan, request.beta).states, clamp


def trial(request: Request, key: jax.Array, chains: np.ndarray | None, *, patient: bool) -> Trial:
    """Doubles the chains' length until its second half shows no trace of its first.

    It gives up early on chains that show no sign of forgetting, to leave the effort to tempering.
    """
    structure, meter, (start_key, key) = request.structure, request.meter, jax.random.split(key)
    what = (
        f"The trial for equilibrium, with {2 * NUM_PAIRS} chains of {structure.space.size:,} units,"
    )
    checks.memory(what, 100 * NUM_PAIRS * structure.space.size, "Choose num_sweeps yourself.")
    states, clamp = _far_apart(request, start_key, chains)

    def advance(states: jax.Array, done: int, count: int) -> tuple[jax.Array, np.ndarray]:
        round_key = jax.random.fold_in(key, done)
        states = run_chains(structure, round_key, states, count, clamp, request.beta, meter)
        return states, np.column_stack([states, compiled_goodness(structure, states)])

    done, limit = _FIRST_SWEEPS, meter.effort // states.size
    (states, earlier), before = advance(states, 0, done), 1.0
    while True:
        states, later = advance(states, done, done)
        done *= 2
        differences = [x[:NUM_PAIRS] - x[NUM_PAIRS:] for x in (earlier, later)]
        memory = mixing.memory(*differences)
        mixed = memory <= _MAX_MEMORY and mixing.drift(earlier[:, -1], later[:, -1]) <= _MAX_DRIFT
        mixed = mixed and not mixing.stragglers(*differences)
        fading = _MAX_MEMORY < memory < 0.8 * before or memory <= _MAX_MEMORY < before
        most = limit // 2 if fading else min(limit // 8, _FIRST_PATIENCE)
        if mixed or 2 * done > most or (done >= _PATIENCE and not patient):
            chosen = _unlike(np.asarray(states), later[:, -1])
            starts = states[chosen], None if clamp is None else clamp[chosen]
            # Chains from noise need the quench's sweeps too, unless they forget at once.
            return Trial(done + quench.AVERAGED * (done > 2 * _FIRST_SWEEPS), mixed, memory, starts)
        earlier, before = later, memory


def _unlike(states: np.ndarray, goodness: np.ndarray) -> np.ndarray:
    return bases.far_apart(states, NUM_STARTS, np.array([goodness.argmax()]))
