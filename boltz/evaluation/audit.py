"""Whether someone else's samples come from a model."""

from typing import Any

import jax
import numpy as np

from boltz.core import checks
from boltz.core.protocols import Model, checked_structure
from boltz.core.values import Place
from boltz.evaluation import autocorrelation, holdout, moments
from boltz.evaluation.auditing import basins, findings, intake, thermometer
from boltz.evaluation.auditing.reference import Reference
from boltz.evaluation.auditing.results import CHANCE, Audit, Source
from boltz.inference import effort as efforts

LEAST_EFFECTIVE = 10  # samples. Rows that seem to be worth fewer say nothing by their order

_MOST_ROWS, _LEAST_ROWS, _MOST_ENTRIES = 2**18, 1024, 2**25
_MULTIPLE, _LEAST_REFERENCE, _MOST_CHAINS = 4, 8192, 2**15  # of the reference
_SWEEPS_EACH = 1024  # that the effort should allow a draw
_TRACED_MODES = 8
_LEAST_MOVES, _ONE_WAY = 50, 0.85  # of the goodness from row to row, if the rows are ranked


def audit(
    model: Model,
    samples: Any,
    key: jax.Array,
    *,
    counts: Any = None,
    weights: None = None,
    independent: bool = False,
    num_reference: int | None = None,
    effort: int | None = None,
) -> Audit:
    """Tests `samples` against the model's own: their temperature, moments and modes.

    The reference is drawn exactly if the model can be enumerated, and else as `sample` does it,
    with tempering wherever plain chains do not mix. Exact samples fail at most about 3 times in
    1,000.

    Args:
        model: The machine.
        samples: [samples, visible] or [samples, units], in the order that they were drawn.
        key: A JAX random key.
        counts: How often each row was drawn: [rows]. Such samples are taken as independent.
        weights: Refused, since relative weights do not say how many samples there are.
        independent: Whether to take them as independent in any case, whatever their order shows.
        num_reference: How many reference states to draw. By default four for each sample, within
            limits.
        effort: The most updates to spend on the reference. A temperature that is far off takes
            about as much again.

    Returns:
        An `Audit`, which prints as a report.
    """
    model = intake.auditable(model)
    intake.check_unweighted(weights)
    rows, counts = intake.unpacked(model, samples, counts)
    options = {"independent": independent, "num_reference": num_reference, "effort": effort}
    return audit_table(model, "samples", rows, None, key, counts, **options)


def audit_table(
    model: Model,
    name: str,
    rows: Any,
    place: Place | None,
    key: jax.Array,
    counts: Any,
    *,
    independent: Any,
    num_reference: Any,
    effort: Any,
) -> Audit:
    """`audit`, of rows whose source has a `name`, and a `place` for each entry."""
    rows = intake.table(name, rows, model.columns, place)
    counts = intake.counts_of(name, counts, len(rows))
    structure, random = checked_structure(model), holdout.generator(key)
    size, effort = structure.space.size, efforts.resolve(effort, structure)
    most = int(np.clip(_MOST_ENTRIES // size, _LEAST_ROWS, _MOST_ROWS))
    climbable = efforts.resolve(None, structure) // (8 * basins.CLIMB * size)
    which = intake.chosen(len(rows), counts, min(most, max(_LEAST_ROWS, climbable)), random)
    wanted = min(most, max(_LEAST_REFERENCE, _MULTIPLE * len(which)))
    if num_reference is not None:
        wanted = checks.whole("num_reference", num_reference, 100)
    remedy = "Audit a smaller model, or lower num_reference."
    checks.memory("The audit", 12 * size * (len(which) + wanted), remedy, on="host")
    states = intake.encoded(model, rows, which)

    reference = Reference(model, jax.random.fold_in(key, 1), states)
    if num_reference is None and not reference.exact:
        affordable = max(_LEAST_ROWS, effort // (_SWEEPS_EACH * size))
        wanted = min(wanted, _MOST_CHAINS, affordable)
    draws = reference.draw(1.0, wanted, effort)
    own, found = reference.statistic(states, 1), basins.basins(reference, states, draws.states)

    total = len(rows) if counts is None else int(counts.sum())
    method = "counts" if counts is not None else "independent" if independent else "blocks"
    times = _times(states, own, found.samples) if method == "blocks" else np.ones(1)
    stuck = times.max() > max(2, len(states) / LEAST_EFFECTIVE)
    if stuck or (method == "blocks" and _is_ranked(own)):
        method, times = "sorted", np.ones(1)
    seen = findings.about_samples(method, times.max(), len(states), total, reference.whole)
    time = 1.0 if reference.exact else _times(draws.states, draws.statistic, found.reference).max()
    made = Source(wanted, float(wanted / time), draws.method, draws.reliable, draws.detail)

    reading = thermometer.read(reference, draws, states, own, float(times[0]), effort)
    pairs = moments.pairs_of(structure, reference.width, random)
    ours = moments.averages(states, pairs, seen.effective_size)
    theirs = moments.averages(draws.states, pairs, made.effective_size)
    errors, warmed = findings.moment_errors(model, pairs, ours, theirs), None
    if reading.draws and reading.curve and abs(reading.temperature.error) > moments.limit(CHANCE):
        curve, delta = reading.curve, reading.delta
        worth = curve.size(delta) * curve.time / max(curve.time, time)
        theirs = moments.averages(reading.draws.states, pairs, worth, curve.shares(delta))
        warmed = findings.moment_errors(model, pairs, ours, theirs)
    shares = findings.mode_shares(model, found, reference.width, seen, made)
    return findings.judged(reading.temperature, errors, warmed, shares, seen, made)


def _is_ranked(goodness: np.ndarray) -> bool:
    """Whether the rows come in runs that are sorted by energy, as the reads of several calls do.

    That looks like correlation, and would widen the errors until any sampler passed. A chain at
    equilibrium goes up about as often as down.
    """
    moves = np.diff(goodness)
    up = moves[np.abs(moves) > 1e-6 * max(1, np.abs(goodness).max())] > 0
    return len(up) >= _LEAST_MOVES and bool(max(up.mean(), 1 - up.mean()) > _ONE_WAY)


def _times(states: np.ndarray, goodness: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The autocorrelation time of the goodness, and then those of what may be slower."""
    largest = np.argsort(-np.bincount(labels))[:_TRACED_MODES]
    traces = [goodness, autocorrelation.slow_traces(states), labels[:, None] == largest]
    return autocorrelation.times(np.column_stack(traces))
