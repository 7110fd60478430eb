"""A number, with its method and its error."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A number, or an array of them, with its method and its error. Logarithms are in nats.

    `float(estimate)` is its value, and `print` shows the interval and whether to trust it.

    Attributes:
        value: The estimate. For a log-likelihood, the mean for a row.
        lower: The low end of a 99% interval, for Monte Carlo error alone. It says nothing of how
            other rows would score. Both ends equal an exact value.
        upper: The high end.
        method: "exact"; "anneal" if any part is by annealed importance sampling (AIS); "importance"
            for a product of experts; "conservative" for RAISE, which errs low; or "sample" for an
            average over samples.
        reliable: Whether the interval can be trusted. An annealed one needs reverse chains from
            every start to agree with it: forward ones cannot see a mode that they all missed. An
            average needs its chains to be shown to have reached equilibrium.
        collapsed: Whether the effective sample size is low, since a few chains carry all the
            importance weight. The value then says little, and the interval is a rough guide.
        detail: How each part was computed, and the reason for any doubt, in words.
        per_row: For a log-likelihood, the value of each row, in float64.
        forward: The value by forward annealing, if both directions were run.
        reverse: Likewise, by reverse annealing.
        characters: For a log-likelihood of text, how many a row has on average, with its end.
    """

    value: Any  # a float or a float64 array, as are the bounds
    lower: Any
    upper: Any
    method: str
    reliable: bool
    collapsed: bool = False
    detail: str = ""
    per_row: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    forward: float | None = None
    reverse: float | None = None
    characters: float | None = None

    @property
    def per_character(self) -> float | None:
        """For a log-likelihood of text, the value for a character. A string's end counts as one."""
        return self.characters and self.value / self.characters

    @classmethod
    def of(cls, bounds: Iterable[Any], method: str, reliable: bool, detail: str) -> Self:
        """From the value, the lower bound and the upper one. What has no axes becomes a float."""
        value, lower, upper = (np.array(x, np.float64) if np.ndim(x) else float(x) for x in bounds)
        return cls(value, lower, upper, method, reliable, detail=detail)

    @classmethod
    def exactly(cls, value: Any, detail: str, per_row: np.ndarray | None = None) -> Self:
        return dataclasses.replace(cls.of([value] * 3, "exact", True, detail), per_row=per_row)

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        each = f", or {self.per_character:.4f} per character" if self.characters else ""
        return self._with_error() + each

    def _with_error(self) -> str:
        if self.method == "exact":
            return f"{_text(self.value, 4)} (exact)"
        if self.method == "sample":
            return self._as_average()
        verdict = "one-sided" if self.reverse is None else "not reliable"
        if self.reliable or self.collapsed:
            verdict = "reliable: both sides agree" if self.reliable else "low effective sample size"
        if self.method == "importance" and not self.collapsed:
            verdict = "bounded on both sides"
        interval = f"99%: {self.lower:.2f} to {self.upper:.2f}"
        return f"{self.value:.2f} ({interval}; {self.method}, {verdict})"

    def to_dict(self) -> dict[str, Any]:
        """Everything but `per_row`, ready for JSON."""
        left_out = ("per_row",) if self.characters else ("per_row", "characters")
        fields = ((name, x) for name, x in vars(self).items() if name not in left_out)
        return {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in fields}

    def _as_average(self) -> str:
        """With two digits of the error."""
        reach = np.max([self.upper - self.value, self.value - self.lower], initial=0)
        digits = int(np.clip(1 - np.floor(np.log10(reach)), 0, 12)) if reach else 4
        interval = f"each within {reach:.{digits}f}"
        if not np.ndim(self.value):
            interval = f"{self.lower:.{digits}f} to {self.upper:.{digits}f}"
        verdict = "" if self.reliable else ", not reliable"
        return f"{_text(self.value, digits)} (99%: {interval}; sample{verdict})"


def _text(value: Any, digits: int) -> str:
    if not np.ndim(value):
        return f"{value:.{digits}f}"
    return np.array2string(value, precision=digits, suppress_small=True, floatmode="fixed")
