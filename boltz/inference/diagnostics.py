"""How well chains have mixed, from their traces.

R-hat is the rank-normalised split one, and the effective sample size the bulk one, of Vehtari,
Gelman, Simpson, Carpenter and Bürkner (2021). ArviZ computes both.
"""

import dataclasses

import numpy as np

MOST_R_HAT = 1.05
NUM_DIRECTIONS = 4
LEAST_DRAWS = 8


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` returns. Each number is the worst of those in `quantities`.

    Attributes:
        r_hat: 1 if the chains agree with each other, and each with its own past. Above 1.05, they
            have not mixed.
        effective_size: How many independent samples all the draws are worth.
        autocorrelation_time: The steps of one chain that are worth one independent sample. Chains
            that have not mixed give only a lower bound on it.
        quantities: Those three for "goodness", and for "direction 1" and so on: the directions in
            which the chains' time averages differ most, which are the slow ones.
    """

    r_hat: float
    effective_size: float
    autocorrelation_time: float
    quantities: dict[str, tuple[float, float, float]] = dataclasses.field(repr=False)

    @property
    def mixed(self) -> bool:
        return self.r_hat <= MOST_R_HAT

    def __str__(self) -> str:
        worst = max(self.quantities, key=lambda name: self.quantities[name][0])
        if not self.mixed:
            r_hat = f"{self.r_hat:.2f}" if self.r_hat < 100 else "over 100"
            return f"not mixed: R-hat is {r_hat} for {worst}"
        return (
            f"mixed: R-hat {self.r_hat:.3f}, {self.effective_size:.0f} effective samples, "
            f"autocorrelation time {self.autocorrelation_time:.1f}"
        )


def diagnosis(traces: np.ndarray, spacing: int = 1) -> Diagnosis:
    """`traces` is [draws, chains, the goodness and then each direction], `spacing` steps apart."""
    from arviz_stats.base import array_stats  # slow to import

    quantities = {}
    for index, trace in enumerate(traces.T.astype(np.float64)):
        # Rounding must not rank states that are alike.
        trace = np.round(trace / (1e-5 * max(1, np.abs(trace).max())))
        with np.errstate(all="ignore"):
            r_hat = np.fmax(array_stats.rhat(trace), array_stats.rhat(trace, method="z_scale"))
            size = float(array_stats.ess(trace))
        name = f"direction {index}" if index else "goodness"
        # What never varies gives 0 / 0.
        quantities[name] = (
            1.0 if np.isnan(r_hat) else float(r_hat),
            size,
            spacing * trace.size / size,
        )
    r_hats, sizes, times = zip(*quantities.values(), strict=True)
    return Diagnosis(max(r_hats), min(sizes), max(times), quantities)


def leading_axes(points: np.ndarray, count: int = NUM_DIRECTIONS) -> np.ndarray:
    """Principal axes of [points, units]: [units, count]. Those beyond the points' rank are zero."""
    centred = (points - points.mean(0)).astype(np.float64)
    wide = centred.shape[1] > len(centred)
    values, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    real = values > 1e-9 * max(values[0], 1e-3)
    axes = (centred.T @ vectors / np.sqrt(np.where(real, values, 1)) if wide else vectors) * real
    return np.pad(axes, ((0, 0), (0, count - axes.shape[1]))).astype(np.float32)
