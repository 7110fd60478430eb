"""From the statistics to findings that have names, and from those to a verdict."""

from typing import Any

import numpy as np

from boltz.evaluation import modes, moments
from boltz.evaluation.auditing import names
from boltz.evaluation.auditing.basins import Basins
from boltz.evaluation.auditing.results import (
    CHANCE,
    MISSED,
    Audit,
    Mode,
    Moment,
    Moments,
    Source,
    Temperature,
)
from boltz.evaluation.moments import Averages

_NUM_WORST = 5
_ORDERS = {
    "counts": "They came with counts, and are taken as independent",
    "independent": "They are taken as independent, as was asked",
    "sorted": (
        "Their order is that of sorted rows, or of a chain that has hardly moved. It gives no "
        "errors, so they are taken as independent"
    ),
}


def about_samples(method: str, time: float, count: int, total: int, whole: bool) -> Source:
    measured = "Their order shows " + ("correlation" if time > 1 else "no correlation")
    notes = [_ORDERS.get(method, measured)]
    notes += [f"They were chosen at random from {total:,}"] * (total > count)
    notes += ["Only the visible units are compared"] * (not whole)
    return Source(count, float(count / time), method, True, ". ".join(notes))


def moment_errors(model: Any, pairs: np.ndarray, ours: Averages, theirs: Averages) -> Moments:
    errors, num_units = moments.errors(ours, theirs), len(ours.mean) - len(pairs)
    tested = np.flatnonzero((np.maximum(ours.variance, theirs.variance) > 1e-9) | (abs(errors) > 1))
    sizes, limit = np.abs(errors[tested]), moments.limit(CHANCE, len(tested))

    def moment(index: int) -> Moment:
        units = [index] if index < num_units else pairs[index - num_units].tolist()
        name = " * ".join(names.of_unit(model, unit) for unit in units)
        numbers = (float(x[index]) for x in (ours.mean, theirs.mean, errors))
        return Moment(name, tuple(model.columns.owner[units].tolist()), *numbers)

    return Moments(
        num_means=int((tested < num_units).sum()),
        num_pairs=int((tested >= num_units).sum()),
        rms=float(np.sqrt(np.square(sizes).sum() / max(1, len(sizes)))),
        largest=float(sizes.max(initial=0)),
        limit=limit,
        num_beyond=int((sizes > limit).sum()),
        worst=tuple(map(moment, tested[np.argsort(-sizes, kind="stable")[:_NUM_WORST]].tolist())),
    )


def mode_shares(
    model: Any, found: Basins, width: int, samples: Source, reference: Source
) -> tuple[Mode, ...]:
    ours, theirs = (np.bincount(x, minlength=len(found.summits)) / len(x) for x in found[:2])
    p_values = modes.p_values(ours * samples.effective_size, theirs * reference.effective_size)
    wrong = p_values * len(p_values) < CHANCE
    status = np.where(wrong, np.where(ours < MISSED * theirs, "missed", "wrong share"), "right")
    states = model.coding().on_host().decode(found.summits[:, :width].astype(np.float64))
    return tuple(
        Mode(
            str(status[k]),
            *(float(x[k]) for x in (theirs, ours, p_values, found.goodness)),  # type: ignore
            state=tuple(states[k].tolist()),
            pattern=names.of_state(model, states[k]),
        )
        for k in np.argsort(-theirs, kind="stable")
        if ours[k] or theirs[k]
    )


def judged(
    heat: Temperature,
    errors: Moments,
    warmed: Moments | None,
    shares: tuple[Mode, ...],
    samples: Source,
    reference: Source,
) -> Audit:
    reasons = _of_modes(shares)
    reasons += [*_of_temperature(heat, lopsided=bool(reasons)), *_of_moments(errors, warmed)]
    verdict = "failed" if reasons else "passed"
    if not reference.reliable:
        verdict = "undecided"
        doubt = "The reference was not shown to be at equilibrium, so it may be the one at fault."
        reasons = [f"{doubt} Raise the effort.", *reasons]
    return Audit(verdict, tuple(reasons), heat, errors, warmed, shares, samples, reference)


def _of_modes(shares: tuple[Mode, ...]) -> list[str]:
    """What is missed swells the other modes, which is no news."""
    if missed := [x for x in shares if x.status == "missed"]:
        theirs, ours = np.sum([(x.reference_share, x.samples_share) for x in missed], 0)
        subject = "A mode is" if len(missed) == 1 else f"{len(missed)} modes are"
        return [f"{subject} missed: {theirs:.2%} of the reference, and {ours:.2%} of the samples."]
    wrong = sorted((x for x in shares if x.status != "right"), key=lambda x: x.p_value)
    return [
        f"Modes are in the wrong shares: one holds {x.reference_share:.2%} of the reference, and "
        f"{x.samples_share:.2%} of the samples."
        for x in wrong[:1]
    ]


def _of_temperature(heat: Temperature, *, lopsided: bool) -> list[str]:
    """Modes differ in goodness, so a hot sampler that is stuck in the best one reads as cold."""
    if abs(heat.error) <= moments.limit(CHANCE):
        return []
    side = "cold" if heat.error > 0 else "hot"
    reason = f"The samples are too {side}. Their effective temperature is {heat}."
    return [reason + " Wrong shares of the modes can move it either way." * lopsided]


def _of_moments(errors: Moments, warmed: Moments | None) -> list[str]:
    if not errors.num_beyond:
        return []
    worst, count = errors.worst[0], errors.num_means + errors.num_pairs
    reason = (
        f"Moments are off: {errors.num_beyond:,} of {count:,}, the worst being {worst.name}, by "
        f"{worst.error:+.1f} standard errors."
    )
    if warmed is not None and warmed.num_beyond:
        reason += " The effective temperature does not account for that."
    elif warmed is not None:
        reason += " At the effective temperature, none is."
    return [reason]
