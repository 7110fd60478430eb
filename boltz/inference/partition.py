"""log Z: exact where enumeration is cheap, and otherwise annealed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, independent, values
from boltz.core.coding import Coding, Rows
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import Model, checked_structure
from boltz.core.structures import Layered, Structure, in_float64
from boltz.estimators import annealing, exact
from boltz.inference import effort as efforts
from boltz.inference import patterns
from boltz.samplers import clamped

NUM_CHAINS = 256
SMALL_SIDE = 20  # a layered machine with a side this small is enumerated, however wide the other is
TOLERANCE = 0.05  # annealing stops once the interval reaches no further than this, in nats
_DOUBT = 0.15  # how much further the interval from the other base may reach, in nats


def log_partition(
    model: Model,
    key: jax.Array,
    *,
    init: Any = None,
    method: str = "auto",
    effort: int | None = None,
) -> Estimate:
    """log Z = log Σₓ exp G(x).

    Args:
        model: The machine.
        key: A JAX random key.
        init: Rows that are typical of the model, such as its training data: [rows, visible].
            Annealing also starts from independent units that match their means.
        method: "exact", "anneal", or "auto" for the first where it is cheap.
        effort: The most updates to spend, though annealing takes at least 16 sweeps of 256 chains.
            A term of an exact sum counts as one.

    Returns:
        An Estimate. An annealed one tends to be too low, and is never `reliable`.
    """
    structure, coding = checked_structure(model), model.coding()
    if model.columns.inputs:
        raise InputError(
            "The model has inputs, so each row has a Z of its own. Use log_likelihood."
        )
    checks.one_of("method", method, ("auto", "exact", "anneal"))
    rows = None if init is None else Rows(coding, values.visible_rows("init", init, model.columns))
    budget, free = efforts.resolve(effort, structure), np.ones(structure.space.size, bool)
    cheap = is_cheap(structure, effort)
    most = budget if effort else min(budget, efforts.terms_in(efforts.DEFAULT_SECONDS, structure))
    if method == "exact" and not cheap and exact.cost(structure, free) > most:
        raise InputError(
            f"An exact log Z would enumerate 2^{exact.log2_enumerated(structure, free):.0f} "
            f'states, which is beyond an effort of {most:.1e}. Use method="anneal", which '
            "estimates it by annealed importance sampling."
        )
    if method == "exact" or (method == "auto" and cheap):
        return enumerated(structure, coding)
    return annealed(structure, coding, key, rows, budget)


def is_cheap(structure: Structure, effort: int | None) -> bool:
    free = np.ones(structure.space.size, bool)
    cost = exact.cost(structure, free)
    if effort is not None and cost > effort:
        return False
    if isinstance(structure, Layered) and exact.log2_enumerated(structure, free) <= SMALL_SIDE:
        return True
    return cost <= efforts.terms_in(patterns.CHEAP_SECONDS, structure)


def enumerated(structure: Structure, coding: Coding) -> Estimate:
    n = structure.space.size
    value = exact.log_sum(in_float64(structure), np.zeros((1, n)), np.ones(n, bool))[0]
    value = float(value + _log_scales(coding))
    return Estimate(value, value, value, "exact", True, detail="log Z by enumeration")


def _log_scales(coding: Coding) -> float:
    """A Gaussian column is integrated as its standardised value z, and dv = scale · dz."""
    return 0.0 if coding.log_scale is None else float(coding.on_host().log_scale.sum())


class _Attempt(NamedTuple):
    base: independent.Fitted
    betas: np.ndarray
    run: annealing.Annealed
    result: annealing.LogMean


def annealed(
    structure: Structure,
    coding: Coding,
    key: jax.Array,
    rows: Rows | None,
    effort: int,
    *,
    num_chains: int = NUM_CHAINS,
    tolerance: float = TOLERANCE,
) -> Estimate:
    """Anneals in rounds, each four times as long, until the error is small or the effort is spent.

    No one base suits every model. Uniform units are far from sparse data, while units that match a
    mean lean towards one of two opposite modes, and can lose the other. So both are tried in the
    short rounds. Annealing errs low, so the interval reaches up to a clearly higher result from the
    other base until that is ruled out.
    """
    space, structure = structure.space, efforts.quickened(structure, key)
    checks.memory(
        f"Annealing {num_chains} chains of {space.size:,} units",
        40 * num_chains * space.size,
        "Use a larger machine.",
    )
    rounds = _rounds(effort // (num_chains * space.size))

    def attempt(base: independent.Fitted, betas: np.ndarray, stream: int) -> _Attempt:
        bases = np.broadcast_to(base.fields, (num_chains, space.size))
        stream_key = jax.random.fold_in(key, stream)
        run = annealing.anneal(structure, stream_key, bases, betas, precision=base.precision)
        return _Attempt(base, betas, run, annealing.log_mean(run.log_weights[None]))

    first = annealing.even_schedule(rounds[0])
    attempts = [attempt(independent.fitted(space, []), first, 0)]
    typical = attempts[0].run.states if rows is None else _completed(structure, key, rows)
    attempts.append(attempt(independent.fitted(space, [(typical, None)]), first, 1))

    best, rival = _judge(attempts)
    for index, num_sweeps in enumerate(rounds[1:], 1):
        if index > 1 and best.result.error <= tolerance and rival is None:
            break
        if len(rounds) - index <= 2:  # the long rounds go to one base, unless there is doubt
            attempts = [best] if rival is None else [best, rival]
            num_sweeps = num_sweeps // (len(attempts) * annealing.BLOCK) * annealing.BLOCK
        attempts = [
            attempt(
                earlier.base,
                annealing.tuned_schedule(earlier.betas, earlier.run.block_terms, num_sweeps),
                2 * index + which,
            )
            for which, earlier in enumerate(attempts)
        ]
        best, rival = _judge(attempts)

    result = best.result
    # A noisier rival often ends a little higher by chance, so half of its error is forgiven.
    if rival is not None and (rival.result.lower + rival.result.value) / 2 > result.upper:
        result = result._replace(upper=rival.result.upper)
    detail = (
        f"log Z by annealed importance sampling, {num_chains} chains "
        f"({result.effective_chains:.0f} effective) of {len(best.betas) - 1} sweeps"
    )
    value, lower, upper = (
        x + _log_scales(coding) for x in (result.value, result.lower, result.upper)
    )
    return Estimate(value, lower, upper, "anneal", False, result.collapsed, detail)


def _completed(structure: Structure, key: jax.Array, rows: Rows) -> np.ndarray:
    """Some of `rows`, with their hidden units: [rows, units]."""
    most = min(2048, 8 * efforts.chains_at_a_time(structure.space.size))
    some = rows[patterns.evenly_spaced(len(rows), most)].astype(np.float32)
    # Chosen here and not by `clamped.fill`, which would compile both.
    fill = clamped.fill_unknown if np.isnan(some).any() else clamped.fill_hidden
    return np.asarray(fill(structure, key, jnp.asarray(some), annealing.BLOCK))


def _judge(attempts: list[_Attempt]) -> tuple[_Attempt, _Attempt | None]:
    """The best attempt, and another that leaves room for a mode which the best has lost."""
    # The mean log weight is a lower bound on log Z, and far less noisy than the estimate.
    best, *others = sorted(attempts, key=lambda attempt: -attempt.run.log_weights.mean())
    for other in others:
        ours, theirs = best.result, other.result
        if theirs.lower > ours.upper:
            return other, None
        room = not theirs.collapsed and theirs.upper > ours.upper + _DOUBT
        if room or theirs.value > ours.upper:
            return best, other
    return best, None


def _rounds(total_sweeps: int) -> list[int]:
    """Sweeps in each round. All of them together cost 17/12 of the last."""
    blocks = [max(1, int(0.7 * total_sweeps) // annealing.BLOCK)]
    while blocks[0] >= 16:
        blocks.insert(0, blocks[0] // 4)
    if len(blocks) == 1:
        blocks = [max(1, total_sweeps // (2 * annealing.BLOCK))]
    return [count * annealing.BLOCK for count in blocks]
