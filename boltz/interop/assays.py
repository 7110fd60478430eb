"""How well the scores of mutants rank what an experiment measured."""

from typing import Any, NamedTuple

import numpy as np

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.data.proteins import changes_of
from boltz.interop.mutants import Mutations

_RESAMPLES = 200
_LEAST_POSITIONS = 10  # with fewer, a bootstrap understates the error


class Correlation(NamedTuple):
    """What `spearman` returns.

    Attributes:
        value: Spearman's ρ.
        error: Its standard error, or NaN with fewer than ten positions.
        num_mutants: How many had both a score and a measurement.
        num_positions: How many positions they are at.
    """

    value: float
    error: float
    num_mutants: int
    num_positions: int

    def __str__(self) -> str:
        over = f"over {self.num_mutants:,} mutants at {self.num_positions:,} positions"
        if np.isnan(self.error):
            return f"{self.value:.3f}, {over}, which are too few for an error"
        return f"{self.value:.3f} ± {self.error:.3f} (a bootstrap's standard error), {over}"


def spearman(found: Mutations, measured: Any) -> Correlation:
    """The rank correlation of mutants' scores with what an experiment measured.

    Mutants at one position tend to err together, so the error is from 200 bootstrap draws of whole
    positions. A multiple mutant goes with its first.

    Args:
        found: What `mutations` returns.
        measured: A number or NaN for each mutant. Those that lack it or a score are left out, and
            so is the wild type.

    Returns:
        Spearman's ρ, with its standard error.
    """
    measured = checks.sequence("measured", measured)
    if measured.shape != found.score.shape:
        raise InputError(
            f"measured has the shape {list(measured.shape)}, but there are {len(found.score)} "
            "mutants. Give one number for each, with NaN where there is none."
        )
    positions = np.array([*map(_first_position, found.mutant)])
    kept = ~(np.isnan(found.score) | np.isnan(measured) | np.isnan(positions))
    pairs = np.stack([found.score[kept], measured[kept]])
    if np.isnan(value := _rank_correlation(pairs)):
        raise InputError(
            f"{kept.sum()} mutants have both a score and a measurement, and a correlation needs "
            "some that differ in each. Check the column, and the numbering."
        )
    places, groups = np.unique(positions[kept], return_inverse=True)
    count, error = len(places), np.nan
    if count >= _LEAST_POSITIONS:
        draws = np.random.default_rng(0).multinomial(count, np.ones(count) / count, _RESAMPLES)
        each = [_rank_correlation(pairs.repeat(x[groups], 1)) for x in draws]
        error = float(np.nanstd(each, ddof=1))
    return Correlation(value, error, int(kept.sum()), count)


def _first_position(name: str) -> float:
    """NaN for the wild type, however it is written."""
    parts = (x for x in changes_of(name) or () if x.new not in ("", "".join(y for _, y in x.old)))
    return min((x.positions[0] for x in parts if x.positions), default=np.nan)


def _rank_correlation(pairs: np.ndarray) -> float:
    """NaN if either row is constant."""
    from scipy import stats  # a fifth of a second, which `contacts` need not wait for

    varies = (pairs != pairs[:, :1]).any(1).all()
    return float(stats.spearmanr(*pairs).statistic) if varies else np.nan
