"""log Z: exact where enumeration is cheap, and otherwise annealed.

The annealed value is the forward one, which is too low on average, and so flatters a likelihood.
Reverse chains judge it, and may raise its upper bound. `inference.annealing` has the equations.
"""

import itertools
from typing import Any

import jax
import numpy as np

from boltz.core import checks, values
from boltz.core.coding import Coding, Rows
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import (
    Directed,
    Model,
    as_model,
    check_finite,
    checked_structure,
    columns_of,
    is_directed,
    ladder_of,
)
from boltz.core.structures import Layered, Structure, in_float64
from boltz.inference import effort as efforts
from boltz.inference import exact, patterns, sides
from boltz.inference.meter import Meter
from boltz.inference.probes import explore
from boltz.inference.race import Attempt, Race

NUM_CHAINS = 256
SMALL_SIDE = 20  # a layered machine with a side this small is enumerated, however wide the other is
TOLERANCE = 0.05  # annealing stops once the interval reaches no further than this, in nats
_ENOUGH = 0.07  # or than this, if that would take more than
_POLISH_SECONDS = 8  # about this long
_PATIENCE = 2**18  # sweeps
_ROUNDING = 1e-4  # of float32 terms, which no spread among chains shows


def log_partition(
    model: Model | Directed,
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
            Reverse chains start from them too, and a base is fitted to them.
        method: "exact", "anneal", or "auto" for the first where it is cheap.
        effort: The most updates to spend, beyond one short round of annealing.
            A term of an exact sum counts as one.

    Returns:
        An Estimate. An annealed one is `reliable` only if reverse chains from every start bear it
        out.
    """
    if columns_of(model).inputs:
        raise InputError(
            "The model has inputs, so each row has a Z of its own. Use log_likelihood."
        )
    checks.one_of("method", method, ("auto", "exact", "anneal"))
    if is_directed(model):
        check_finite(model)
        return Estimate.exactly(0, "a directed model is normalised")
    init = values.readable(model, init)
    model, structure, coding = as_model(model), checked_structure(model), model.coding()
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
    with Meter(patience(structure, budget, effort), "log Z") as meter:
        return annealed(model, key, rows, meter)[0]


def patience(structure: Structure, budget: int, effort: int | None) -> int:
    """`budget`, but by default less for a small model, whose calls are mostly overhead."""
    return min(budget, _PATIENCE * NUM_CHAINS * structure.space.size) if effort is None else budget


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
    return Estimate.exactly(value + coding.log_volume(), "log Z by enumeration")


def annealed(
    model: Model, key: jax.Array, rows: Rows | None, meter: Meter
) -> tuple[Estimate, Attempt]:
    """Anneals in growing rounds, until both sides agree or the effort is spent.

    Returns the estimate, and the forward run that gave it.
    """
    structure, ladder = efforts.quickened(model.structure(), key), ladder_of(model)
    check_memory(structure, 2 * NUM_CHAINS)
    probe_key, forward_key, reverse_key = jax.random.split(key, 3)
    probes = explore(structure, probe_key, NUM_CHAINS, meter, rows=rows, chains=ladder.chains)
    race = Race(structure, forward_key, probes, ladder.earlier, NUM_CHAINS, meter)
    back = sides.NUM_CHAINS / NUM_CHAINS  # the cost of the reverse run, beside a forward one
    polish = efforts.updates_in(_POLISH_SECONDS, structure) / (NUM_CHAINS * structure.space.size)
    for index in itertools.count():
        while not race.leader.settled and race.lengthen(back):
            pass
        race.stretch(_ENOUGH, back)
        spare = race.sweeps_left - back * race.leader.cost
        race.pool(_ENOUGH, spare / 2 if race.leader.stalled else spare)
        race.pool(TOLERANCE, min(polish, spare / 4))
        attempt = race.leader
        reverse = sides.run(attempt, probes, jax.random.fold_in(reverse_key, index), meter)
        verdict = sides.judge(attempt, reverse, probes)
        if not verdict.doubt or race.sweeps_left < 4 * attempt.cost:
            break
        race.widen(verdict.missed[:1] if len(verdict.missed) else None)
        if not race.lengthen(back, everyone=True):
            break

    result, shift = attempt.result, model.coding().log_volume()
    detail = f"log Z by annealing {attempt}, and back"
    if verdict.doubt:
        detail += f"; not reliable, as {verdict.doubt}"
    return Estimate(
        value=result.value + shift,
        lower=result.lower - _ROUNDING + shift,
        upper=verdict.upper + _ROUNDING + shift,
        method="anneal",
        reliable=not verdict.doubt,
        collapsed=result.collapsed,
        detail=detail,
        forward=result.value + shift,
        reverse=verdict.reverse + shift,
    ), attempt


def check_memory(structure: Structure, num_chains: int) -> None:
    size = structure.space.size
    what = f"Annealing {num_chains} chains of {size:,} units"
    checks.memory(what, 30 * num_chains * size, "Use a larger machine.")
