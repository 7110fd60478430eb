"""A number, with its method and its error."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value in nats.

    Attributes:
        value: The estimate.
        lower, upper: A 99% interval for Monte Carlo error alone. Both equal an exact value.
        method: "exact"; "anneal" if any part was annealed; or "conservative".
        reliable: Whether the interval can be trusted. An annealed one needs reverse chains from
            every start to agree with it: forward ones cannot see a mode that they all missed.
        collapsed: Whether a few chains carry all the importance weight. The value then says little.
        detail: How each part was computed, in words.
        per_row: For a log-likelihood, the value of each row, in float64.
        forward, reverse: The value by each direction of annealing, if both were run.
    """

    value: float
    lower: float
    upper: float
    method: str
    reliable: bool
    collapsed: bool = False
    detail: str = ""
    per_row: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    forward: float | None = None
    reverse: float | None = None

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if self.method == "exact":
            return f"{self.value:.4f} (exact)"
        standing = "one-sided" if self.reverse is None else "not reliable"
        if self.reliable or self.collapsed:
            standing = "both sides agree" if self.reliable else "weights collapsed"
        interval = f"99%: {self.lower:.2f} to {self.upper:.2f}"
        return f"{self.value:.2f} ({interval}; {self.method}, {standing})"

    def to_dict(self) -> dict[str, Any]:
        """Everything but `per_row`, ready for JSON."""
        return {name: value for name, value in vars(self).items() if name != "per_row"}
