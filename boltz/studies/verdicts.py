"""Intervals over seeds, and how they make a verdict."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

LEVEL = 0.95

Trials = dict[str, Any]


class Interval(NamedTuple):
    """Numbers, or arrays of one shape."""

    mean: Any
    lower: Any
    upper: Any

    def __format__(self, spec: str) -> str:
        text = f"{self.mean:{spec}} ({self.lower:{spec}} to {self.upper:{spec}})"
        return text.replace("-", "−")

    def side(self, level: float) -> int:
        """1 if all of it lies above `level`, −1 if below, and else 0."""
        return int(self.lower > level) - int(self.upper < level)


def interval(values: Any) -> Interval:
    """Student's interval for the mean over the first axis, which is that of the seeds."""
    values = np.asarray(values, np.float64)
    count, mean = len(values), values.mean(0)
    reach = stats.t.ppf((1 + LEVEL) / 2, count - 1) * values.std(0, ddof=1) / np.sqrt(count)
    return Interval(mean, mean - reach, mean + reach)


class Verdict(NamedTuple):
    outcome: str
    sentence: str  # the primary measure, with its interval
    exploratory: list[str]  # whatever else was measured, which has no say in the outcome


def outcome(signs: Iterable[int]) -> str:
    """Of one sign for each data set: 1 for the claim, −1 against it, or 0 if it cannot tell."""
    found = set(signs)
    if {1, -1} <= found:
        return "mixed"
    return "supported" if found == {1} else "contradicted" if -1 in found else "undecided"


def each(values: dict[str, Any], spec: str) -> str:
    """Such as "1.0 (0.9 to 1.1) on digits and 2.0 (1.9 to 2.1) on text"."""
    *rest, last = (f"{x:{spec}} on {name}" for name, x in values.items())
    return f"{', '.join(rest)} and {last}" if rest else last
