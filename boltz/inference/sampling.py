"""Samples from a model."""

import warnings
from collections.abc import Iterator
from typing import Any, cast

import jax
import numpy as np

from boltz.core import checks, values
from boltz.core.coding import Coding
from boltz.core.errors import MixingWarning
from boltz.core.ladder import at_temperature
from boltz.core.protocols import Directed, Model, as_model, checked_structure, ladder_of
from boltz.core.structures import Structure
from boltz.inference import chains as chain_runs
from boltz.inference import directed, equilibrium, rejection
from boltz.inference import effort as efforts
from boltz.inference.chains import Request, Starts
from boltz.inference.effort import Meter
from boltz.inference.mover import Mover
from boltz.kernels import backends


def sample(
    model: Model,
    key: jax.Array,
    num_samples: int,
    *,
    given: Any = None,
    num_sweeps: int | None = None,
    init: Any = None,
    temperature: Any = 1,
    sampler: Any = None,
    hidden: bool = False,
    backend: str = "auto",
    effort: int | None = None,
) -> np.ndarray:
    """Draws from p(x) ∝ exp(G(x) / temperature).

    Without `num_sweeps` or a schedule, the samples come from the first of these that passes its
    test within the effort:

    1. Plain Gibbs, if 256 pairs of chains that start far apart forget their starts. Each sample is
       then the end of a chain of its own, up to three times as long as that trial.
    2. Parallel tempering, with 32 replica sets on a ladder of 8 to 64 rungs that tunes itself.
       Sample i is from set i mod 32, one to three autocorrelation times after that set's last.
       If the rows of `given` differ, each has a set of its own.
    3. Chains that are annealed, or cooled from noise. They may hold the modes in the wrong shares,
       and a `MixingWarning` says what each trial saw.

    It also warns if the effort allows no trial, or leaves tempered samples worth less than half
    their number. A pass is evidence and not proof: no test sees a mode that no start leads to.

    Args:
        model: A model of any family. A directed model's samples are exact. It takes no
            `num_sweeps`, `init`, `temperature` or `sampler`, and can be given only a prefix of its
            order.
        key: A JAX random key.
        num_samples: How many samples.
        given: One row, or one for each sample, clamped where it is not NaN. A model with inputs
            needs them given.
        num_sweeps: Runs a plain Gibbs chain for each sample, for exactly this long, with no test of
            equilibrium.
        init: Visible rows to start from: one, or one for each sample. By default, noise or
            samples of the model's base.
        temperature: Divides the goodness. For simulated annealing, give a schedule: one for each
            sweep, or a function of the progress, which runs from 0 at the first of `num_sweeps` to
            1 at the last. It may reach 0, where each unit takes its best value, and infinity if no
            unit is Gaussian. Such samples are not at equilibrium, and nothing warns of that.
        sampler: Moves the chains in place of Gibbs sweeps: "gibbs", "gradients", "langevin",
            "tempering", or an object with `init` and `step` that leaves p as it is. Its step
            counts as a sweep. It gets the first trial above, with no tempering behind it. At
            another temperature, or with `given` if its `step` takes no `clamp=`, its moves must
            depend on nothing of a chain but its states, which rules out `Tempering`.
        hidden: Whether to return the hidden units too, after the visible ones.
        backend: "auto" for the fastest kernels at hand, "jax" for the reference ones, or "native",
            "parallel" or "gpu" to insist on those.
        effort: The most updates to spend when `num_sweeps` is not given, beyond a few sweeps. An
            update is one unit of one chain in one sweep, so a key fixes the answer on any clock.
            The default is what two CPU cores do in about 200 seconds, and more on accelerators.
            Giving one also lets the two trials go beyond rounds of 16,384 and 32,768 sweeps. Exact
            samples, as of a product of experts, take what they need.

    Returns:
        float32 [num_samples, visible], or [num_samples, units] with `hidden`.
    """
    columns, num_samples = as_model(model).columns, checks.whole("num_samples", num_samples, 0)
    shape = (num_samples, columns.size if hidden else columns.num_visible)
    checks.memory(
        f"{num_samples:,} samples",
        4 * shape[0] * shape[1],
        "`boltz sample` streams them to a file.",
        on="host",
    )
    samples, done = np.empty(shape, np.float32), 0
    options = {"given": given, "num_sweeps": num_sweeps, "init": init, "effort": effort}
    options |= {"temperature": temperature, "sampler": sampler}
    with backends.using(backend):
        for chunk in chunks(model, key, num_samples, **options):
            samples[done : done + len(chunk)] = chunk[:, : shape[1]]
            done += len(chunk)
    return samples


def chunks(
    model: Model,
    key: jax.Array,
    num_samples: int,
    *,
    given: Any = None,
    num_sweeps: int | None = None,
    init: Any = None,
    temperature: Any = 1,
    sampler: Any = None,
    effort: int | None = None,
    doubts: list[str] | None = None,
    findings: list[str] | None = None,
) -> Iterator[np.ndarray]:
    """`sample`, a bounded number of whole states at a time.

    What it would warn of is instead added to `doubts`, if that is given. `findings` gets what the
    trials saw on their way to equilibrium.
    """
    if not (is_schedule := chain_runs.is_schedule(temperature)):
        temperature = checks.positive("temperature", temperature)
    given, init = (values.readable(model, rows, partial=True) for rows in (given, init))
    structure, coding = checked_structure(model), model.coding()
    if structure.normalised:
        heat = temperature if is_schedule or temperature != 1 else None
        options = {"num_sweeps": num_sweeps, "init": init, "temperature": heat, "sampler": sampler}
        yield from directed.samples(cast(Directed, model), key, num_samples, given, **options)
        return
    plain = all(x is None for x in (given, num_sweeps, init, sampler)) and not is_schedule
    drawn = plain and temperature == 1 and num_samples and rejection.serves(structure)
    if drawn and (exact := rejection.samples(model, key)):
        if findings is not None:
            findings.append("The samples are exact: draws of the experts, thinned by rejection")
        starts = Starts(coding, None, None, num_samples)
        yield from starts.finished(key, map(coding.decode, _first(exact, num_samples)))
        return
    mover = Mover.of(model, sampler)
    if is_schedule:
        betas = chain_runs.betas(chain_runs.temperatures(temperature, num_sweeps), structure.space)
        num_sweeps, beta = len(betas), float(betas[0]) if len(betas) else 1.0
    elif num_sweeps is None and mover is None:
        structure, coding, beta = heated(structure, coding, temperature)
    else:
        beta = 1 / temperature
    starts = Starts(coding, given, init, num_samples)
    budget = efforts.resolve(effort, structure, mover)
    driven = mover and (is_schedule or beta != 1 or not mover.serves(clamped=given is not None))
    repeats = mover.repeats if mover and driven else 1
    if num_sweeps is not None:
        num_sweeps = repeats * checks.whole("num_sweeps", num_sweeps, 0)
        budget = num_sweeps * num_samples * structure.space.size
    if not num_samples:
        return
    with Meter(budget, "Sampling") as meter:
        if driven or (num_sweeps is None and mover is None):
            structure, mover = efforts.quickened(structure, key, meter, mover), None
        elif num_sweeps is None and mover:
            mover.tune(jax.random.fold_in(key, 2**31))
        request = Request(structure, starts, num_samples, beta, meter, mover=mover)
        if is_schedule:
            found = chain_runs.scheduled(request, key, betas.repeat(repeats))
        elif num_sweeps is not None:
            found = chain_runs.plain(request, key, num_sweeps)
        else:
            patient = effort is not None
            found = equilibrium.choose(request, key, ladder_of(model), patient=patient).chunks
        yield from starts.finished(key, found)
    if findings is not None:
        findings += request.findings
    if doubts is not None:
        doubts += request.doubts
    elif request.doubts:
        warnings.warn(
            f"{'. '.join(request.doubts)}. The samples may hold the model's modes in the wrong "
            "shares. Raise effort, ask for fewer samples, or choose num_sweeps yourself.",
            MixingWarning,
            stacklevel=3,
        )


def _first(stream: Iterator[np.ndarray], count: int) -> Iterator[np.ndarray]:
    with Meter(count, "Sampling") as meter:
        while meter.left:
            if len(rows := next(stream)[: meter.left]):
                meter.spend(len(rows))
                yield rows


def heated(
    structure: Structure, coding: Coding, temperature: float
) -> tuple[Structure, Coding, float]:
    """What `equilibrium` is to sample for exp(G / temperature), and at which β."""
    if temperature == 1 or not structure.pairwise:
        return structure, coding, 1 / temperature
    # As a machine in its own right, it can be reached by every path.
    return at_temperature(structure, temperature), coding.widened(temperature**0.5), 1.0
