"""log p(v) = log Σₕ exp G(v, h) − log Z, where each sum is exact if that is cheap.

An annealed log Z is the forward one, which is too low on average, and so flatters a likelihood.
Reverse chains judge it, and may raise its upper bound. `inference.annealing` has the equations.
"""

import dataclasses
import logging
import math
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, lazy, platforms, text, values
from boltz.core.coding import BREAK_CHANCE, Rows
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import Directed, Model, as_model, checked_structure, ladder_of
from boltz.core.structures import Structure
from boltz.core.weights import of_rows, shares_of
from boltz.inference import adaptive, annealing, directed, exact, overdispersed, rejection
from boltz.inference import effort as efforts
from boltz.inference.effort import Meter
from boltz.inference.marginal import TOLERANCE, Clamped, log_marginal
from boltz.inference.mover import Mover
from boltz.samplers import clamped

_PATIENCE = 2**18  # sweeps, unless the effort is given
_ROUNDING = 1e-4  # of float32 terms, which no spread among chains shows
_RAISE_ROWS, _RAISE_CHAINS = 64, 4
_T_99 = 2.656  # Student's quantile for that many rows
_SEARCH = 0.3  # of the effort may seek modes, where a base makes each sweep dear
_DRAWING = 0.75  # may go to draws of experts
_PILOT = 0.3  # of RAISE's effort finds a path
_LONGER, _RAISE_SWEEPS = 8, 512  # its own runs are this many times as long, and at least so long

_log = logging.getLogger("boltz")


def log_partition(
    model: Model,
    key: jax.Array,
    *,
    init: Any = None,
    method: str = "auto",
    sampler: Any = None,
    effort: int | None = None,
) -> Estimate:
    """log Z = log Σₓ exp G(x): by enumeration where that is cheap, and else by annealing.

    Units that are not coupled to each other are summed in closed form, as are a pairwise model's
    Gaussian ones. So only an RBM's smaller layer is enumerated, or every other layer of a DBM. That
    is cheap up to about 2³⁰ terms, or ten seconds of a network's evaluations, and for a layered
    machine that leaves at most 2²⁰ states. A network's real units have no exact sum.

    Otherwise the value is that of forward annealed importance sampling (AIS; Neal 2001), which errs
    low. Pilot runs choose the path and the number of sweeps. Chains are then added until the
    interval is within 0.05 nats, or 0.07 if that is costly. Then 128 chains anneal in reverse
    (Grosse, Ghahramani and Adams 2015): 56 from the forward ends, which give `reverse` and test
    the schedule, and 72 from overdispersed starts, `init` and the chains in `model.ladder`, which
    test for a missed mode. The estimate is `reliable` unless one of these holds:

    - A few forward chains carry all the weight, or the interval is wider than ±0.25 nats.
    - A reverse chain ends with an eighth of all the forward weight, so a mode may have been missed.
    - The two directions are further apart than both 0.3 nats and their errors, or fail Bennett's
      (1976) identity.

    Any of those sends it back to longer runs while the effort lasts, and at the end raises `upper`
    to the highest reverse weight. A mode that no path and no start leads to stays unseen, so give
    the training rows as `init`.

    Args:
        model: A model without inputs.
        key: A JAX random key.
        init: Rows that are typical of the model, such as its training data: [rows, visible].
            Reverse chains start from them too, and a base is fitted to them.
        method: "exact", "anneal", or "auto" for the first where it is cheap. For a product of
            experts, "auto" then tries importance sampling. "exact" goes as far as the effort
            allows, and refuses at once beyond that.
        sampler: Moves the chains that anneal, as for `sample` at another temperature.
        effort: The most updates to spend, as for `sample`, beyond one short round of annealing.
            A term of an exact sum counts as one. On a CPU a pairwise model's default is twice that
            of `sample`.

    Returns:
        An `Estimate`, in nats.
    """
    if as_model(model).columns.inputs:
        raise InputError(
            "The model has inputs, so each row has a Z of its own. Use log_likelihood."
        )
    checks.one_of("method", method, ("auto", "exact", "anneal"))
    init, structure, coding = values.readable(model, init), checked_structure(model), model.coding()
    rows = None if init is None else Rows(coding, values.visible_rows("init", init, model.columns))
    mover = Mover.of(model, sampler)
    budget, free = efforts.resolve(effort, structure, mover), np.ones(structure.space.size, bool)
    cheap = exact.is_cheap(structure, effort)
    most = budget if effort else min(budget, efforts.terms_in(efforts.DEFAULT_SECONDS, structure))
    if method == "exact" and not cheap and exact.cost(structure, free) > most:
        bits = exact.log2_enumerated(structure, free)
        obstacle = f"enumerate 2^{bits:.0f} states, which is beyond an effort of {most:.1e}"
        obstacle = "integrate a network over its real units" if math.isinf(bits) else obstacle
        raise InputError(
            f'An exact log Z would {obstacle}. Use method="anneal", which estimates it by annealed '
            "importance sampling."
        )
    if method == "exact" or (method == "auto" and cheap) or structure.normalised:
        return exact.log_partition(structure, coding)
    with Meter(_patience(structure, budget, effort), "log Z") as meter:
        return _estimated(model, key, rows, meter, mover, method)


def _estimated(
    model: Model, key: jax.Array, rows: Rows | None, meter: Meter, mover: Mover | None, method: str
) -> Estimate:
    """log Z. A product of experts needs no annealing, unless they disagree by many nats."""
    if method != "auto" or mover is not None or not rejection.serves(model.structure()):
        return _annealed(model, key, rows, meter, mover)[0]
    if (bounded := rejection.log_partition(model, key, meter.part(_DRAWING), TOLERANCE)).reliable:
        return bounded
    annealed = _annealed(model, key, rows, meter, mover)[0]
    if annealed.upper < bounded.lower or annealed.lower > bounded.upper:
        return bounded
    return (
        annealed if annealed.reliable else min(bounded, annealed, key=lambda x: x.upper - x.lower)
    )


def _patience(structure: Structure, budget: int, effort: int | None) -> int:
    """`budget` if the user chose it. By default a small model gets less, since its calls are mostly
    overhead. On a CPU a pairwise model gets twice as much: the native kernels outrun what the
    budget reckons with, and an RBM of MNIST needs that for its reverse chains to agree."""
    if effort is not None:
        return budget
    sweep = efforts.annealing_chains(structure, budget) * structure.space.size
    more = 2 if structure.pairwise and not platforms.is_accelerator() else 1
    return min(more * budget, _PATIENCE * sweep)


def _annealed(
    model: Model, key: jax.Array, rows: Rows | None, meter: Meter, mover: Mover | None
) -> tuple[Estimate, adaptive.Attempt]:
    """log Z by bidirectional AIS, and the forward run that gave it."""
    structure, ladder = efforts.quickened(model.structure(), key, None, mover), ladder_of(model)
    count = efforts.annealing_chains(structure, meter.effort)
    check_memory(structure, efforts.NUM_CHAINS + count)
    search_key, key = jax.random.split(key)
    starts: dict[str, Any] = {"rows": rows, "chains": ladder.chains}
    starts |= {"share": _SEARCH} if structure.anchored else {}
    modes = overdispersed.search(structure, search_key, count, meter, **starts)
    routes, others = adaptive.routes_to(structure, modes, ladder.earlier, count)
    best = adaptive.anneal(
        routes, key, meter, tolerance=TOLERANCE, others=others, bidirectional=True
    )
    result, verdict, shift = best.result, best.verdict, model.coding().log_volume()
    assert verdict is not None
    detail = f"log Z by annealing {best}, and back"
    return Estimate(
        value=result.value + shift,
        lower=result.lower - _ROUNDING + shift,
        upper=verdict.upper + _ROUNDING + shift,
        method="anneal",
        reliable=not verdict.doubt,
        collapsed=result.collapsed,
        detail=detail + (f"; not reliable, as {verdict.doubt}" if verdict.doubt else ""),
        forward=result.value + shift,
        reverse=float(verdict.reverse[0]) + shift,
    ), best


def check_memory(structure: Structure, num_chains: int) -> None:
    size = structure.space.size
    what = f"Annealing {num_chains} chains of {size:,} units"
    checks.memory(what, 30 * num_chains * size, "Use a larger machine.")


def log_likelihood(
    model: Model,
    rows: Any,
    key: jax.Array,
    *,
    weights: Any = None,
    counts: Any = None,
    method: str = "auto",
    sampler: Any = None,
    effort: int | None = None,
) -> Estimate:
    """The mean log-probability of `rows`, in nats per row; given their inputs, if there are any.

        log p(v) = log Σₕ exp G(v, h) − log Z

    The first term is found as by `score`, and the second as by `log_partition`, with `rows` as its
    `init`. A model with inputs has a Z for each row, which is found as the first term is. Annealing
    errs low on either sum, so an annealed log Z flatters the likelihood, and an annealed first term
    understates it. If both are annealed, the result is no bound.

    Args:
        model: A model of any family. A directed model's value is exact by any method.
        rows: [rows, visible]. NaN is an unknown entry, which is summed out like a hidden unit.
        key: A JAX random key.
        weights: How much each row counts in the mean: [rows].
        counts: In place of `weights`: how often each row was observed.
        method: "auto" enumerates log Z where that is cheap, and else anneals it both ways.
            "anneal" always anneals it. "conservative" is RAISE (Burda, Grosse and Salakhutdinov
            2015), which tends to err low. It anneals back from 64 random rows, and its interval
            includes their choice. It has one direction, and so is never `reliable`.
        sampler: Moves the chains that anneal, as for `sample` at another temperature.
        effort: The most updates to spend, as for `log_partition`.

    Returns:
        An `Estimate` with `per_row`. Its interval covers the Monte Carlo error on these rows, not
            the difference between them and other rows from the same source.
    """
    rows = values.observed("rows", values.readable(model, rows), as_model(model).columns)
    checks.one_of("method", method, ("auto", "anneal", "conservative"))
    weights, structure = of_rows(weights, counts, len(rows)), checked_structure(model)
    shares = None if weights is None else shares_of(weights)
    if method == "conservative" and model.columns.inputs and not structure.normalised:
        raise InputError('The method "conservative" is for models without inputs. Use "auto".')
    mover, (marginal_key, key) = Mover.of(model, sampler), jax.random.split(key)
    budget = efforts.resolve(effort, structure, mover)
    thirds = budget // 3, 2 * budget // 3
    marginal = scores(model, structure, marginal_key, rows, shares, *thirds, mover=mover)
    if scores_are_normalised(model, structure):
        return marginal
    if method == "auto" and exact.is_cheap(structure, effort):
        return normalise(marginal, exact.log_partition(structure, model.coding()))
    left = budget if marginal.method == "exact" else budget - budget // 3
    encoded = Rows(model.coding(), rows)
    with Meter(_patience(structure, left, effort), "log Z") as meter:
        if method == "conservative":
            return _raise(model, key, encoded, shares, marginal, meter, mover)
        return normalise(marginal, _estimated(model, key, encoded, meter, mover, method))


def score(
    model: Model, rows: Any, key: jax.Array | None = None, *, effort: int | None = None
) -> np.ndarray:
    """log Σₕ exp G(v, h) of each row: its log-probability plus a constant. Low means unusual.

    The sum is exact if a row's has at most 256 terms for each unit, as for an RBM's complete rows,
    or if all the rows' together have at most about 2³⁰. Otherwise it is annealed under each row's
    clamp, which errs low, and the logger `boltz` gives its error.

    Args:
        model: A model of any family. For a directed one, or one with inputs, the constant is zero.
        rows: [rows, visible]. NaN is an unknown entry, which is summed out too, so only rows with
            the same gaps can be compared.
        key: A JAX random key, for any annealing. By default, a fixed one.
        effort: The most updates to spend, as for `sample`.

    Returns:
        float64 [rows].
    """
    estimate = score_estimate(model, rows, key, effort=effort)
    if estimate.method != "exact":
        level = logging.INFO if estimate.reliable else logging.WARNING
        _log.log(level, "The mean score is %s: %s.", estimate, estimate.detail)
    assert estimate.per_row is not None
    return estimate.per_row


def score_estimate(
    model: Model, rows: Any, key: jax.Array | None, *, effort: int | None
) -> Estimate:
    """`score`, with its method and the error of its mean."""
    rows, structure = values.readable(model, rows), checked_structure(model)
    rows = values.observed("rows", rows, model.columns)
    key, budget = jax.random.key(0) if key is None else key, efforts.resolve(effort, structure)
    found = scores(model, structure, key, rows, None, budget, budget)
    return dataclasses.replace(found, characters=None)


def scores_are_normalised(model: Model, structure: Structure) -> bool:
    return structure.normalised or bool(model.columns.inputs)


def scores(
    model: Model,
    structure: Structure,
    key: jax.Array,
    rows: np.ndarray,
    shares: np.ndarray | None,
    effort: int,
    inputs_effort: int,
    **options: Any,
) -> Estimate:
    """`log_marginal` of checked rows, with its `options`.

    A model says nothing of its inputs, so its goodness means nothing until each row's own log Z is
    taken from it. That has `inputs_effort`.
    """
    if structure.normalised:
        return _of_text(
            model, directed.log_probs(cast(Directed, model), rows, shares), rows, shares
        )
    encoded, shown = Rows(model.coding(), rows), not options.get("rough")
    with Meter(effort, "Hidden units" if shown else None) as meter:
        estimate = log_marginal(structure, key, encoded, meter, shares=shares, **options)
    if shown and (count := encoded.num_broken()):
        note = (
            f"{count} of the {len(rows)} rows break a one-hot group, which the model allows with "
            f"probability {BREAK_CHANCE:g}"
        )
        _log.warning("%s. They score low.", note)
        estimate = dataclasses.replace(estimate, detail=f"{estimate.detail}; {note}")
    if not model.columns.inputs:
        return _of_text(model, estimate, rows, shares)
    inputs, key = Rows(model.coding(), rows, inputs_only=True), jax.random.fold_in(key, 2**30)
    with Meter(inputs_effort, "log Z" if shown else None) as meter:
        log_z = log_marginal(structure, key, inputs, meter, shares=shares, **options)
    detail = log_z.detail.replace("hidden units", "log Z, given each row's inputs,")
    return normalise(estimate, dataclasses.replace(log_z, detail=detail))


def _of_text(model: Model, estimate: Estimate, rows: np.ndarray, shares: Any) -> Estimate:
    """With the number of characters, if the rows are strings."""
    if not (model.columns.text or getattr(getattr(model, "schema", None), "characters", None)):
        return estimate
    lengths, detail = np.concatenate([*map(text.lengths, lazy.chunks(rows))]), estimate.detail
    if model.structure().pairwise:
        detail += "; a pairwise model wastes some probability on rows that are no string"
    count = float(np.average(lengths, weights=shares))
    return dataclasses.replace(estimate, characters=count, detail=detail)


def normalise(marginal: Estimate, log_z: Estimate) -> Estimate:
    """`marginal` − `log_z`. The ends of their intervals add, which errs on the wide side."""
    assert marginal.per_row is not None
    value = marginal.value - log_z.value
    annealed = [x for x in (marginal, log_z) if x.method != "exact"]
    reverse, methods = None, sorted(x.method for x in annealed)
    if annealed and all(part.reverse is not None for part in annealed):
        above, below = (x.value if x.reverse is None else x.reverse for x in (marginal, log_z))
        reverse = above - below
    return Estimate(
        value=value,
        lower=marginal.lower - log_z.upper,
        upper=marginal.upper - log_z.lower,
        method=methods[0] if methods else "exact",
        reliable=marginal.reliable and log_z.reliable,
        collapsed=marginal.collapsed or log_z.collapsed,
        detail=f"{log_z.detail}; {marginal.detail}",
        per_row=marginal.per_row - (log_z.value if log_z.per_row is None else log_z.per_row),
        forward=None if reverse is None else value,
        reverse=reverse,
        characters=marginal.characters,
    )


def _raise(
    model: Model,
    key: jax.Array,
    rows: Rows,
    shares: Any,
    marginal: Estimate,
    meter: Meter,
    mover: Any,
) -> Estimate:
    """The mean log-likelihood by RAISE (Burda, Grosse and Salakhutdinov 2015).

    Forward annealing with a given schedule is itself a generative model, p_ann, which tends to the
    machine as the schedule lengthens. A chain that starts at a row v and anneals back gives

        log p̂(v) = log Σₕ exp G(v, h) − log w,

    and the mean of p̂(v) is p_ann(v), with no assumption about mixing. So log p̂(v) errs low for
    that model. Where the sum over h is not exact, a clamped forward run supplies it and h.

    The rows' scores, `marginal`, are a control variate: a subsample estimates only how far log p̂
    lies below them, which varies little from row to row.
    """
    assert marginal.per_row is not None
    keys = jax.random.split(key, 4)
    pilot: Any = _annealed(model, keys[0], rows, meter.part(_PILOT), mover)[1]
    path = pilot.route.refined(pilot).path
    chosen = np.asarray(jax.random.choice(keys[1], len(rows), (_RAISE_ROWS,), p=shares))
    structure, some = path.structure, rows[chosen]
    complete, visible = not np.isnan(some).any(), jnp.repeat(jnp.float32(some), _RAISE_CHAINS, 0)
    summed = not structure.space.num_hidden or structure.hidden_fields(visible) is not None
    cost = len(visible) * structure.space.size * (path.cost + 1 - (complete and summed))
    betas = annealing.even_schedule(
        min(meter.left / cost, max(_RAISE_SWEEPS, _LONGER * pilot.num_sweeps))
    )

    own = (marginal.per_row - rows.log_factors())[chosen, None]
    if complete and summed:
        states, above = np.asarray(clamped.fill_hidden(structure, keys[2], visible, 1)), own
    else:
        sums = Clamped.of(structure, some, _RAISE_CHAINS, complete)
        run = sums.forward(keys[2], betas, meter)
        states, above = run.states, run.log_weights.reshape(_RAISE_ROWS, -1)
    below = annealing.reverse(path, keys[3], states, betas, tick=meter.spend)
    logs = above - own - below.reshape(_RAISE_ROWS, -1)
    shifts = annealing.log_mean(logs).values - model.coding().log_volume()

    value = marginal.value + float(shifts.mean())
    error = _T_99 * float(shifts.std(ddof=1)) / math.sqrt(_RAISE_ROWS)
    error += (marginal.upper - marginal.lower) / 2
    detail = (
        f"reverse annealing {pilot.route.name}, {_RAISE_CHAINS} chains of {len(betas) - 1} sweeps "
        f"from each of {_RAISE_ROWS} rows; {marginal.detail}"
    )
    per_row = marginal.per_row + shifts.mean()
    found = Estimate.of((value, value - error, value + error), "conservative", False, detail)
    return dataclasses.replace(found, per_row=per_row, characters=marginal.characters)
