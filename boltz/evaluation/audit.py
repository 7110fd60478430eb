"""Whether someone else's samples come from a model: three tests, and a verdict."""

import dataclasses
from typing import Any

import jax
import numpy as np

from boltz.core import checks
from boltz.core.errors import aligned
from boltz.core.files import for_json
from boltz.core.protocols import Model
from boltz.core.values import Place
from boltz.evaluation import audit_intake as intake
from boltz.evaluation import audit_moments as moments
from boltz.evaluation.audit_moments import Mode, Moments
from boltz.evaluation.audit_reference import Reference, autocorrelation_times, slow_traces
from boltz.evaluation.audit_temperature import Temperature, read
from boltz.inference import effort as efforts
from boltz.inference.chains import generator

_LEAST_EFFECTIVE = 10  # samples. Rows that seem to be worth fewer say nothing by their order
_MOST_ROWS, _LEAST_ROWS, _MOST_ENTRIES = 2**18, 1024, 2**25
_MULTIPLE, _LEAST_REFERENCE, _MOST_CHAINS = 4, 8192, 2**15  # of the reference
_SWEEPS_EACH = 1024  # that the effort should allow a draw
_TRACED_MODES = 8
_LEAST_MOVES, _ONE_WAY = 50, 0.85  # of the goodness from row to row, if the rows are ranked
_NUM_SHOWN = 8  # modes
_ORDERS = {
    "counts": "They came with counts, and are taken as independent",
    "independent": "They are taken as independent, as was asked",
    "sorted": (
        "Their order is that of sorted rows, or of a chain that has hardly moved. It gives no "
        "errors, so they are taken as independent"
    ),
}


@dataclasses.dataclass(frozen=True)
class Source:
    """One of the two sets of states in an audit.

    Attributes:
        count: How many were used.
        effective_size: How many independent ones they are worth.
        method: For the reference, "exact" or "chains". For the samples, "blocks" if their order
            gave `effective_size`, and else why it did not: "counts", "independent" or "sorted".
        reliable: False if the reference was not shown to be at equilibrium.
        detail: The same, in words.
    """

    count: int
    effective_size: float
    method: str
    reliable: bool
    detail: str

    def __str__(self) -> str:
        correlated = self.effective_size < self.count
        worth = f", worth {self.effective_size:,.0f} independent ones" if correlated else ""
        return f"{self.count:,}{worth}. {self.detail}."


@dataclasses.dataclass(frozen=True)
class Audit:
    """What `audit` returns. It prints as a report, and is true if it passed.

    Attributes:
        verdict: "passed", "failed", or "undecided" if the reference is not reliable.
        reasons: What was found wrong, in words.
        effective_temperature: That at which the samples are likeliest.
        moments: The errors in the means and pairs, against the model as it is.
        moments_at_temperature: Against the model at the effective temperature, if that is off.
        modes: Largest first.
        samples: How many were used, and what they are worth.
        reference: The same, of the model's own states.
    """

    verdict: str
    reasons: tuple[str, ...]
    effective_temperature: Temperature
    moments: Moments
    moments_at_temperature: Moments | None
    modes: tuple[Mode, ...]
    samples: Source
    reference: Source

    @property
    def passed(self) -> bool:
        """Whether the verdict is "passed"."""
        return self.verdict == "passed"

    @property
    def missed_modes(self) -> tuple[Mode, ...]:
        """Those of `modes` whose status is "missed"."""
        return tuple(mode for mode in self.modes if mode.status == "missed")

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. The open end of an interval is None."""
        missed = [dataclasses.asdict(mode) for mode in self.missed_modes]
        return for_json({"passed": self.passed, **dataclasses.asdict(self), "missed_modes": missed})

    def __str__(self) -> str:
        errors, heat = self.moments, self.effective_temperature
        lines = [f"Verdict: {self.verdict}.", *(f"- {reason}" for reason in self.reasons), ""]
        lines += [f"Samples: {self.samples}", f"Reference: {self.reference}", ""]
        lines += [
            f"Effective temperature: {heat}",
            f"Mean goodness: {heat.goodness:.3f} against the reference's "
            f"{heat.reference_goodness:.3f} ({heat.error:+.1f} standard errors)",
            "",
            f"Moment errors, of {errors.num_means:,} means and {errors.num_pairs:,} pairs: "
            f"{errors}",
        ]
        rows = [
            (x.name, f"{x.samples:.4f}", f"{x.reference:.4f}", f"{x.error:+.1f}")
            for x in errors.worst
        ]
        lines += [aligned([("moment", "samples", "reference", "error"), *rows])] if rows else []
        if self.moments_at_temperature is not None:
            lines.append(f"At the effective temperature: {self.moments_at_temperature}")
        return "\n".join([*lines, "", *self._modes_in_words()])

    def _modes_in_words(self) -> list[str]:
        shown = sorted(self.modes, key=lambda x: (x.status == "right", x.status != "missed"))
        rows = [
            (
                x.status,
                f"{x.samples_share:.2%}",
                f"{x.reference_share:.2%}",
                f"{x.goodness:.2f}",
                x.pattern,
            )
            for x in shown[:_NUM_SHOWN]
        ]
        lines = [f"Missed modes: {len(self.missed_modes)} of {len(self.modes)}"]
        if len(rows) > 1:
            header = ("mode", "samples", "reference", "goodness", "best state")
            lines.append(aligned([header, *rows]))
        return lines + [f"and {len(shown) - len(rows)} more"] * (len(shown) > len(rows))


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

    The reference is drawn exactly from a model of up to 2²⁰ discrete states, and else as `sample`
    draws it. Each of three tests has a chance of about 0.001 of a false alarm:

    - The effective temperature is the T at which the mean of G under exp(G / T) is the samples'.
      Nearby temperatures come from reweighting the reference (Ferrenberg and Swendsen 1988). A
      missed mode can move it either way.
    - The moments are ⟨xᵢ⟩ and ⟨xᵢxⱼ⟩, with a bit for each category. Beyond 1,200 units, the pairs
      are the 8,192 most strongly coupled, and about as many at random.
    - The modes are groups of local maxima that chains are slow to leave. Fisher's exact test
      compares their shares. To be found, a missing one must be due about 12 independent samples.

    A pass means that no fault was seen in so many samples; the temperature's interval says how
    small one could have been. No test sees a mode that both sets lack.

    Args:
        model: An undirected model without inputs.
        samples: 20 or more complete visible rows or whole states, as an array, a frame or a dimod
            `SampleSet`. Columns go by the model's names or labels, and else by position. A column
            `num_occurrences` gives the counts. Keep the states of chains in order, end to end or
            taking turns: the errors widen by their autocorrelation time, which errs long. Rows
            that look sorted, as a chain that has hardly moved does, are taken as independent, so
            run one for 50 autocorrelation times. At most 262,144 are used, at random, and fewer of
            a large model. To save reads whose labels are tuples, pass them through `to_rows`.
        key: A JAX random key.
        counts: How often each row was drawn: [rows]. Such samples are taken as independent.
        weights: Refused, since relative weights do not say how many samples there are.
        independent: Whether to take them as independent, whatever their order shows. Set it for
            reads that a device sorted by energy, if their hidden units are left out.
        num_reference: How many reference states to draw. By default four for each sample, and at
            least 8,192. From chains it is at most 32,768, and down to 1,024 if the effort is short.
        effort: The most updates to spend on the reference, as for `sample`. A temperature that is
            far off takes about as much again.

    Returns:
        The verdict, with its reasons and the result of each test.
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
    """`audit`, of rows whose source has a `name`, and a `place` for each entry.

    The model must be `auditable`.
    """
    rows = intake.table(name, rows, model.columns, place)
    counts = intake.counts_of(name, counts, len(rows))
    total = len(rows) if counts is None else int(counts.sum())
    structure, random = model.structure(), generator(key)
    size, effort = structure.space.size, efforts.resolve(effort, structure)
    most = int(np.clip(_MOST_ENTRIES // size, _LEAST_ROWS, _MOST_ROWS))
    climbable = efforts.resolve(None, structure) // (8 * moments.CLIMB * size)
    count = min(total, most, max(_LEAST_ROWS, climbable))
    wanted = min(most, max(_LEAST_REFERENCE, _MULTIPLE * count))
    if num_reference is not None:
        wanted = checks.whole("num_reference", num_reference, 100)
    remedy = "Audit a smaller model, or lower num_reference."
    checks.memory("The audit", 12 * size * (count + wanted), remedy, on="host")
    states = intake.encoded(model, rows, counts, count, random)

    reference = Reference(model, jax.random.fold_in(key, 1), states)
    if num_reference is None and not reference.exact:
        wanted = min(wanted, _MOST_CHAINS, max(_LEAST_ROWS, effort // (_SWEEPS_EACH * size)))
    draws = reference.draw(1.0, wanted, effort)
    own, basins = reference.statistic(states, 1), moments.basins(reference, draws.states)

    method = "counts" if counts is not None else "independent" if independent else "blocks"
    times = _times(states, own, basins.samples) if method == "blocks" else np.ones(1)
    if method == "blocks" and (times.max() > max(2, count / _LEAST_EFFECTIVE) or _is_ranked(own)):
        method, times = "sorted", np.ones(1)
    measured = "Their order shows " + ("correlation" if times.max() > 1 else "no correlation")
    notes = [_ORDERS.get(method, measured)]
    notes += [f"They were chosen at random from {total:,}"] * (total > count)
    notes += ["Only the visible units are compared"] * (not reference.whole)
    seen = Source(count, float(count / times.max()), method, True, ". ".join(notes))
    time = 1.0 if reference.exact else _times(draws.states, draws.statistic, basins.reference).max()
    made = Source(wanted, float(wanted / time), draws.method, draws.reliable, draws.detail)

    heat, curve, delta = read(reference, draws, own, float(times[0]), effort)
    pairs = moments.pairs_of(structure, reference.width, random)
    ours = moments.averages(states, pairs, seen.effective_size)
    theirs = moments.averages(draws.states, pairs, made.effective_size)
    errors, warmed = moments.moment_errors(model, pairs, ours, theirs), None
    if curve and heat.is_off:
        worth = curve.size(delta) * curve.time / max(curve.time, time)
        theirs = moments.averages(curve.draws.states, pairs, worth, curve.shares(delta))
        warmed = moments.moment_errors(model, pairs, ours, theirs)
    modes = moments.mode_shares(reference, basins, seen.effective_size, made.effective_size)

    reasons = moments.mode_reasons(modes)
    reasons += [heat.reason(lopsided=bool(reasons))] if heat.is_off else []
    reasons += [errors.reason(warmed)] if errors.num_beyond else []
    verdict = "failed" if reasons else "passed"
    if not made.reliable:
        doubt = "The reference was not shown to be at equilibrium, so it may be the one at fault."
        verdict, reasons = "undecided", [f"{doubt} Raise the effort.", *reasons]
    return Audit(verdict, tuple(reasons), heat, errors, warmed, modes, seen, made)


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
    traces = [goodness, slow_traces(states), labels[:, None] == largest]
    return autocorrelation_times(np.column_stack(traces))
