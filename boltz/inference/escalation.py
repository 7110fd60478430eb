"""What equilibrium takes: plain Gibbs if a trial shows that it mixes, and else tempering."""

import logging
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core.ladder import Ladder
from boltz.core.path import Path
from boltz.inference import equilibrium, plans, race, tempered
from boltz.inference.plans import Chunks
from boltz.inference.probes import explore
from boltz.inference.request import Request

_SAFETY = 3  # chains run this many times as long as they were seen to need
_LONGEST = 2**14  # sweeps of chains that do not mix, unless the effort is given
_LEAST_SWEEPS = 16
_NUM_PROBES = 256
_TRIAL_TIMES = 6  # a trial of plain Gibbs passes after at least this many autocorrelation times
_RACE, _TEMPERING, _CHEAP = 0.1, 0.45, 0.1  # shares of the effort that is left

_log = logging.getLogger("boltz")


class Choice(NamedTuple):
    chunks: Chunks  # the samples, which are drawn as they are read
    time: float  # about how many sweeps of a chain are worth one independent sample
    stacks: tempered.Stacks | None = None  # at equilibrium, if that took tempering


def choose(request: Request, key: jax.Array, ladder: Ladder, *, patient: bool) -> Choice:
    """`patient` lifts the trials' limits. What falls short goes to `request.doubts`."""
    keys, size = jax.random.split(key, 4), request.structure.space.size
    gibbs = equilibrium.trial(request, keys[0], ladder.chains, patient=patient)
    time = gibbs.num_sweeps / _TRIAL_TIMES
    if gibbs.mixed and request.sweeps_left >= gibbs.num_sweeps:
        request.findings.append(str(gibbs))
        num_sweeps = min(_SAFETY * gibbs.num_sweeps, request.sweeps_left)
        return Choice(plans.plain(request, keys[1], num_sweeps), time)
    seen, attempt = str(gibbs), None
    if gibbs.mixed:
        seen += f", but the effort allows {max(_LEAST_SWEEPS, request.sweeps_left)}"
    least = 16 * tempered.BLOCK * tempered.FIRST_RUNGS * tempered.NUM_STACKS * size
    if _TEMPERING * request.meter.left >= least:
        path, starts, name = (
            Path.heated(request.structure, request.beta),
            gibbs.starts,
            race.UNIFORM,
        )
        if request.starts.given is None and request.beta == 1:
            attempt = _best_path(request, keys[2], ladder)
            path, name = race.refined(attempt), attempt.name
        places = jnp.linspace(0, 1, tempered.FIRST_RUNGS)
        stacks = tempered.Stacks(path, keys[3], starts[0], places, starts[1], request.meter)
        effort = int(_TEMPERING * request.meter.left)
        trial = tempered.trial(stacks, effort, alike=request.starts.alike, patient=patient)
        if trial.mixed and (chunks := _tempered(request, keys[1], stacks, trial)) is not None:
            request.meter.make_way()
            _log.info("%s. Tempering %s instead: %s.", seen, name, trial)
            request.findings.extend([seen, f"Tempering {name} reached equilibrium ({trial})"])
            time = trial.diagnosis.autocorrelation_time if trial.diagnosis else trial.num_sweeps
            return Choice(chunks, time, stacks)
        failure = "mixed, but needs more effort" if trial.mixed else "had not mixed either"
        seen += f". Tempering {name} {failure} ({trial})"

    request.doubts.append(seen)
    num_sweeps = max(_LEAST_SWEEPS, min(request.sweeps_left, max(_LONGEST, gibbs.num_sweeps)))
    if attempt is not None and request.starts.init is None:
        return Choice(plans.annealed(request, keys[1], attempt, num_sweeps), time)
    return Choice(plans.plain(request, keys[1], num_sweeps, cool=request.starts.init is None), time)


def _best_path(request: Request, key: jax.Array, ladder: Ladder) -> race.Attempt:
    """The path along which annealing loses least."""
    meter, (probe_key, key) = request.meter.part(_RACE), jax.random.split(key)
    rows = request.starts.typical()
    probes = explore(
        request.structure, probe_key, _NUM_PROBES, meter, rows=rows, chains=ladder.chains
    )
    paths = race.Race(request.structure, key, probes, ladder.earlier, _NUM_PROBES, meter)
    paths.widen()
    paths.lengthen(0, everyone=True)
    while not paths.leader.settled and paths.leader.num_sweeps < 1024 and paths.lengthen(0):
        pass
    return paths.leader


def _tempered(
    request: Request, key: jax.Array, stacks: tempered.Stacks, trial: tempered.Trial
) -> Chunks | None:
    """The samples from stacks that have mixed, if the effort can pay for them."""
    if trial.diagnosis is None:
        affordable = request.sweeps_left // trial.num_rungs
        if affordable < trial.num_sweeps // 2:
            return None
        return plans.stacked(request, key, stacks, min(trial.num_sweeps, affordable))
    time = trial.diagnosis.autocorrelation_time
    affordable = request.meter.left // (
        stacks.cost * math.ceil(request.num_samples / tempered.NUM_STACKS)
    )
    spacing = math.ceil(np.clip(_CHEAP * affordable, time, _SAFETY * time))
    spacing = max(1, min(spacing, affordable))
    if spacing < time / 2:
        count = request.num_samples
        request.doubts.append(
            f"Tempering reached equilibrium, but the effort leaves the {count} samples "
            f"correlated, and worth about {count * spacing / time:.0f} independent ones"
        )
    return plans.thinned(request, stacks, spacing)
