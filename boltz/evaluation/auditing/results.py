"""What `audit` returns, as objects, as JSON and in words."""

import dataclasses
import math
from typing import Any

from boltz.core.text import aligned

CHANCE = 0.001  # of a false alarm, in each of the three tests
MISSED = 0.1  # of its share: a mode that has less is missed

_NUM_SHOWN = 8  # modes


@dataclasses.dataclass(frozen=True)
class Temperature:
    """The T for which the samples are likeliest under exp(G / T). It should be 1.

    Attributes:
        value: None if it is undefined.
        lower, upper: A 99.9% interval, for the noise of both the samples and the reference.
        reliable: Whether the reference near that temperature was shown to be at equilibrium.
        detail: The method, or why it is undefined.
        goodness, reference_goodness: The mean of each, averaged over any hidden units left out.
        error: Their difference, in standard errors.
    """

    value: float | None
    lower: float | None
    upper: float | None
    reliable: bool
    detail: str
    goodness: float
    reference_goodness: float
    error: float

    def __float__(self) -> float:
        return math.nan if self.value is None else self.value

    def __str__(self) -> str:
        if self.value is None:
            return f"undefined: {self.detail}"
        caution = "" if self.reliable else "; not reliable"
        return f"{self.value:.3f} (99.9%: {self.lower:.3f} to {self.upper:.3f}{caution})"


@dataclasses.dataclass(frozen=True)
class Moment:
    """The mean of one unit, or of a product of two. `columns` are counted from 0."""

    name: str
    columns: tuple[int, ...]
    samples: float
    reference: float
    error: float  # in standard errors


@dataclasses.dataclass(frozen=True)
class Moments:
    """Errors in standard errors.

    Attributes:
        num_means, num_pairs: How many were tested. One that varies in neither set is not.
        rms, largest: Of the errors. By chance alone, `rms` is about 1 or less.
        limit: The size that any of so many errors passes with a chance of 0.001 at most.
        num_beyond: How many passed it.
        worst: The largest few.
    """

    num_means: int
    num_pairs: int
    rms: float
    largest: float
    limit: float
    num_beyond: int
    worst: tuple[Moment, ...]

    def __str__(self) -> str:
        return (
            f"{self.num_beyond:,} beyond the limit of {self.limit:.1f} standard errors "
            f"(largest {self.largest:.1f}, root mean square {self.rms:.2f})"
        )


@dataclasses.dataclass(frozen=True)
class Mode:
    """A region that Gibbs chains are slow to leave.

    Attributes:
        status: "right", "missed" or "wrong share".
        reference_share, samples_share: Of the states of each.
        p_value: Of their difference, before allowing for the number of modes.
        goodness, state: Of the best state that was found in it, which is given as a sample is.
        pattern: The beginning of that state, as text.
    """

    status: str
    reference_share: float
    samples_share: float
    p_value: float
    goodness: float
    state: tuple[float, ...] = dataclasses.field(repr=False)
    pattern: str


@dataclasses.dataclass(frozen=True)
class Source:
    """A set of states: how many were used, what they are worth, and how that was found."""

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
    """What `audit` returns. It prints as a report.

    Attributes:
        verdict: "passed", "failed", or "undecided" if the reference is not reliable.
        reasons: What was found wrong, in words.
        effective_temperature, moments: Against the model as it is.
        moments_at_temperature: Against the model at the effective temperature, if that is off.
        modes: Largest first.
        samples, reference: What was compared.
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
        return self.verdict == "passed"

    @property
    def missed_modes(self) -> tuple[Mode, ...]:
        return tuple(mode for mode in self.modes if mode.status == "missed")

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. The open end of an interval is None."""
        missed = [dataclasses.asdict(mode) for mode in self.missed_modes]
        return _plain({"passed": self.passed, **dataclasses.asdict(self), "missed_modes": missed})

    def __str__(self) -> str:
        moments, heat = self.moments, self.effective_temperature
        lines = [f"Verdict: {self.verdict}.", *(f"- {reason}" for reason in self.reasons), ""]
        lines += [f"Samples: {self.samples}", f"Reference: {self.reference}", ""]
        lines += [
            f"Effective temperature: {heat}",
            f"Mean goodness: {heat.goodness:.3f} against the reference's "
            f"{heat.reference_goodness:.3f} ({heat.error:+.1f} standard errors)",
            "",
            f"Moment errors, of {moments.num_means:,} means and {moments.num_pairs:,} pairs: "
            f"{moments}",
        ]
        rows = [
            (x.name, f"{x.samples:.4f}", f"{x.reference:.4f}", f"{x.error:+.1f}")
            for x in moments.worst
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


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(x) for name, x in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(x) for x in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
