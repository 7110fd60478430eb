"""What equilibrium takes: plain Gibbs if a trial shows that it mixes, and else tempering.

Each trial starts its chains far apart, and doubles their length until they pass: `mixing.paired`
judges the first, and `tempered.Trial` the second. Tempering takes the path that loses least in
pilot runs of annealing. Under a clamp, or for a network at another temperature, it takes the one
from uniform units. A path affects only the time taken, since its last rung is the model itself.
"""

import logging
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks
from boltz.core.ladder import Ladder
from boltz.core.path import Path
from boltz.core.structures import compiled_goodness
from boltz.core.weights import resampled
from boltz.inference import adaptive, annealing, mixing, overdispersed, tempered
from boltz.inference import chains as chain_runs
from boltz.inference import effort as efforts
from boltz.inference.chains import Chunks, Request, run_chains

NUM_PAIRS = 256  # of chains, in the trial of plain Gibbs

_FIRST_SWEEPS = 8
_TRIAL_SWEEPS = overdispersed.SWEEPS + 2 * _FIRST_SWEEPS  # at the least
_FIRST_PATIENCE = 512  # sweeps, for chains that are not forgetting
_PATIENCE = 2**14  # and for those that are, unless the effort is given
_SAFETY = 3  # chains run this many times as long as they were seen to need
_LONGEST = 2**14  # sweeps of chains that do not mix, unless the effort is given
_LEAST_SWEEPS = 16
_PILOT_CHAINS, _PILOT_SWEEPS = 256, 2048
_ENOUGH_TO_RESAMPLE = 1 / 8  # of the chains being effective
_TRIAL_TIMES = 6  # a trial of plain Gibbs passes after at least this many autocorrelation times
_PILOTS, _TEMPERING, _CHEAP = 0.1, 0.45, 0.1  # shares of the effort that is left

_log = logging.getLogger("boltz")


class Choice(NamedTuple):
    chunks: Chunks  # the samples, which are drawn as they are read
    time: float  # about how many sweeps of a chain are worth one independent sample
    replica_sets: tempered.ReplicaSets | None = None  # at equilibrium, if that took tempering


def choose(request: Request, key: jax.Array, ladder: Ladder, *, patient: bool) -> Choice:
    """`patient` lifts the trials' limits. What falls short goes to `request.doubts`."""
    keys, size = jax.random.split(key, 4), request.structure.space.size
    floor = efforts.updates_in(1, request.structure)  # which any call may spend
    least = int(np.clip(floor // (request.num_samples * size), 2, _LEAST_SWEEPS))
    cool = request.starts.init is None
    if _TRIAL_SWEEPS * 2 * NUM_PAIRS * size > max(request.meter.left, floor):
        request.doubts.append("The effort allows no trial of equilibrium")
        num_sweeps = max(least, request.sweeps_left)
        return Choice(chain_runs.plain(request, keys[1], num_sweeps, cool=cool), num_sweeps)
    gibbs = _gibbs_trial(request, keys[0], ladder.chains, patient=patient)
    time = gibbs.num_sweeps / _TRIAL_TIMES
    if gibbs.mixed and request.sweeps_left >= gibbs.num_sweeps:
        request.findings.append(str(gibbs))
        num_sweeps = min(_SAFETY * gibbs.num_sweeps, request.sweeps_left)
        return Choice(chain_runs.plain(request, keys[1], num_sweeps), time)
    seen, attempt = str(gibbs), None
    if gibbs.mixed:
        seen += f", but the effort allows {max(least, request.sweeps_left)}"
    shortest = 16 * tempered.BLOCK * tempered.FIRST_RUNGS * tempered.NUM_SETS * size
    if _TEMPERING * request.meter.left >= shortest and request.mover is None:
        path, name = Path.heated(request.structure, request.beta), "from uniform units"
        if request.starts.given is None and request.beta == 1:
            attempt = _best_path(request, keys[2], ladder)
            path, name = attempt.route.refined(attempt).path, attempt.route.name
        (states, clamp), betas = gibbs.starts, jnp.linspace(0, 1, tempered.FIRST_RUNGS)
        sets = tempered.ReplicaSets(path, keys[3], states, betas, clamp, request.meter)
        effort = int(_TEMPERING * request.meter.left)
        trial = tempered.trial(sets, effort, alike=request.starts.alike, patient=patient)
        if trial.mixed and (chunks := _tempered(request, keys[1], sets, trial)) is not None:
            request.meter.make_way()
            _log.info("%s. Tempering %s instead: %s.", seen, name, trial)
            request.findings.extend([seen, f"Tempering {name} reached equilibrium ({trial})"])
            time = trial.diagnosis.autocorrelation_time if trial.diagnosis else trial.num_sweeps
            return Choice(chunks, time, sets)
        failure = "mixed, but needs more effort" if trial.mixed else "had not mixed either"
        seen += f". Tempering {name} {failure} ({trial})"

    request.doubts.append(seen)
    num_sweeps = max(least, min(request.sweeps_left, max(_LONGEST, gibbs.num_sweeps)))
    if attempt is not None and cool:
        return Choice(_annealed(request, keys[1], attempt, num_sweeps), time)
    return Choice(chain_runs.plain(request, keys[1], num_sweeps, cool=cool), time)


def _best_path(request: Request, key: jax.Array, ladder: Ladder) -> Any:
    """The pilot run that loses least."""
    structure, meter, keys = request.structure, request.meter.part(_PILOTS), jax.random.split(key)
    starts: dict[str, Any] = {"rows": request.starts.typical(), "chains": ladder.chains}
    modes = overdispersed.search(structure, keys[0], _PILOT_CHAINS, meter, **starts)
    routes, others = adaptive.routes_to(structure, modes, ladder.earlier, _PILOT_CHAINS)
    # Nothing anneals back here, so even weights are no excuse to leave a route out.
    routes += others(None)
    most = min(meter.left, _PILOT_SWEEPS * sum(route.cost for route in routes))
    return adaptive.anneal(
        routes, keys[1], meter.part(most / max(meter.left, 1)), tolerance=math.inf
    )


def _annealed(request: Request, key: jax.Array, attempt: Any, num_sweeps: int) -> Chunks:
    """Chains are annealed, resampled by their weights if those allow it, and then swept apart."""
    path = attempt.route.refined(attempt).path
    betas = annealing.even_schedule(num_sweeps / (2 * path.cost))
    for indices in request.chunks():
        keys = jax.random.split(jax.random.fold_in(key, int(indices[0])), 3)
        run = annealing.forward(path, keys[0], len(indices), betas, tick=request.meter.spend)
        shares, chosen = annealing.shares_of(run.log_weights), np.arange(len(indices))
        if 1 / (shares @ shares) >= _ENOUGH_TO_RESAMPLE * len(shares):
            chosen = resampled(shares, len(shares), 0.5)
        chosen = np.asarray(jax.random.permutation(keys[1], chosen))
        if request.ancestors is not None:
            request.ancestors.extend(indices[chosen].tolist())
        states = jnp.asarray(run.states[chosen])
        states = run_chains(
            request.structure, keys[2], states, num_sweeps // 2, None, 1, request.meter
        )
        yield request.decoded(states, indices)


def _tempered(
    request: Request, key: jax.Array, sets: tempered.ReplicaSets, trial: tempered.Trial
) -> Chunks | None:
    """The samples from replica sets that have mixed, if the effort can pay for them."""
    if trial.diagnosis is None:
        affordable = request.sweeps_left // trial.num_rungs
        if affordable < trial.num_sweeps // 2:
            return None
        return tempered.each_apart(request, key, sets, min(trial.num_sweeps, affordable))
    time = trial.diagnosis.autocorrelation_time
    affordable = request.meter.left // (
        sets.cost * math.ceil(request.num_samples / tempered.NUM_SETS)
    )
    spacing = math.ceil(np.clip(_CHEAP * affordable, time, _SAFETY * time))
    spacing = max(1, min(spacing, affordable))
    if spacing < time / 2:
        count = request.num_samples
        request.doubts.append(
            f"Tempering reached equilibrium, but the effort leaves the {count} samples "
            f"correlated, and worth about {count * spacing / time:.0f} independent ones"
        )
    return tempered.thinned(request, sets, spacing)


class Trial(NamedTuple):
    num_sweeps: int  # how long the trial ran
    mixed: bool
    correlation: float  # see `mixing.autocorrelation`, over the second half of the trial
    # Its last states that lie far apart, and their clamp.
    starts: tuple[jax.Array, jax.Array | None]
    name: str  # of what moved the chains

    def __str__(self) -> str:
        if self.mixed:
            name = self.name[0].upper() + self.name[1:]
            return f"{name} takes {self.num_sweeps} sweeps to reach equilibrium"
        seen = f"correlation {self.correlation:.2f} with their past"
        if self.correlation <= mixing.MOST_CORRELATION:
            seen = "some still stood apart, or drifted"
        return (
            f"After {self.num_sweeps} sweeps, {self.name} chains that started apart had not mixed "
            f"({seen})"
        )


def _far_apart(
    request: Request, key: jax.Array, chains: np.ndarray | None
) -> tuple[jax.Array, jax.Array | None]:
    """The first of each pair and then the second, and their clamp: [2 × NUM_PAIRS, units].

    They are overdispersed, but for some of the second, which are `init` and saved `chains`.
    """
    structure, space, keys = request.structure, request.structure.space, jax.random.split(key, 4)
    indices = np.linspace(0, request.num_samples - 1, NUM_PAIRS).astype(int)
    own, clamp = request.starts.states(structure, keys[0], indices, request.beta)
    # Neighbours in the plan differ in kind, and so are paired.
    pairs = np.arange(2 * NUM_PAIRS).reshape(-1, 2).T.ravel()
    states, release, cold = (
        np.array(x)[pairs] for x in overdispersed.plan(space, keys[1], len(pairs))
    )
    for turn, others in enumerate((None if request.starts.init is None else own, chains), 1):
        if others is not None:
            which = np.arange(turn, NUM_PAIRS, 3)
            states[NUM_PAIRS + which] = np.asarray(others)[which % len(others)]
            release[NUM_PAIRS + which], cold[NUM_PAIRS + which] = 0, 1
    plan = overdispersed.Plan(*map(jnp.asarray, (states, release, cold)))
    if clamp is not None:
        own, clamp = (jnp.tile(array, (2, 1)) for array in (own, clamp))
        plan = overdispersed.holding(space, keys[2], plan, own, clamp)
    request.meter.spend(overdispersed.SWEEPS * states.size)
    return overdispersed.settled(structure, keys[3], plan, request.beta).states, clamp


def _gibbs_trial(
    request: Request, key: jax.Array, chains: np.ndarray | None, *, patient: bool
) -> Trial:
    """Doubles the chains' length until its second half shows no trace of its first.

    It gives up early on chains that show no sign of forgetting, to leave the effort to tempering.
    """
    structure, meter, (start_key, key) = request.structure, request.meter, jax.random.split(key)
    what = (
        f"The trial for equilibrium, with {2 * NUM_PAIRS} chains of {structure.space.size:,} units,"
    )
    checks.memory(what, 100 * NUM_PAIRS * structure.space.size, "Choose num_sweeps yourself.")
    states, clamp = _far_apart(request, start_key, chains)

    chains_of_trial = chain_runs.running(request, start_key, states, clamp)

    def advance(done: int, count: int) -> tuple[jax.Array, np.ndarray]:
        states = chains_of_trial(jax.random.fold_in(key, done), count, request.beta)
        return states, np.column_stack([states, compiled_goodness(structure, states)])

    done, limit = _FIRST_SWEEPS, meter.effort // states.size
    (states, earlier), before = advance(0, done), 1.0
    while True:
        states, later = advance(done, done)
        done *= 2
        (mixed, now), bar = mixing.paired(earlier, later), mixing.MOST_CORRELATION
        fading = bar < now < 0.8 * before or now <= bar < before
        most = limit // 2 if fading else min(limit // 8, _FIRST_PATIENCE)
        if mixed or 2 * done > most or (done >= _PATIENCE and not patient):
            best = np.array([later[:, -1].argmax()])
            chosen = overdispersed.far_apart(np.asarray(states), tempered.NUM_SETS, best)
            starts = states[chosen], None if clamp is None else clamp[chosen]
            # Chains from noise need the starts' sweeps too, unless they forget at once.
            done += overdispersed.AVERAGED * (done > 2 * _FIRST_SWEEPS)
            return Trial(done, mixed, now, starts, getattr(request.mover, "name", "plain Gibbs"))
        earlier, before = later, now
