"""Columns whose values fall into ordered cells, of which the machine sees only the cell.

For a bounded or whole-numbered column the cells are bins, and a fixed law models the rest: a Lomax
distribution from one edge, cut off at the other. Near its mean that is almost exponential, so
samples look like the data. But its tail is a power, so a value that lies a thousand means out costs
45 nats, and not 1,000.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from boltz.core.errors import InputError

LARGEST = 1e30  # no value reaches it, so that float32 has room to work in

_SHAPE = 8
_SURE = 1 - 1e-12  # the greatest share, whose quantile is finite in any tail

_FLAT = 1e9  # a scale of this many widths is as good as infinite


class Celled:
    """A type whose values fall into ordered cells, as judged in float32, the precision of states.

    Attributes:
        cuts: The least value of each cell but the first: float32 [cells − 1].
        points: The value that stands for each cell in a state: float32 [cells].
        means: The mean value in each cell: [cells].
    """

    @property
    def cuts(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def points(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def means(self) -> np.ndarray:
        raise NotImplementedError

    def possible(self, values: Any) -> np.ndarray:
        """Whether the column can take each value, or one that rounds to it in float32."""
        raise NotImplementedError

    def exact(self, values: Any) -> np.ndarray:
        """As float64, with the rounding to float32 undone where the type knows the value."""
        raise NotImplementedError

    def name_of(self, cell: int) -> str:
        raise NotImplementedError

    @property
    def num_cells(self) -> int:
        return len(self.cuts) + 1

    def cell(self, values: Any) -> np.ndarray:
        """The cell of each possible value."""
        return np.searchsorted(self.cuts, single(values), side="right")


def single(values: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32)


def printed(values: Any) -> np.ndarray:
    """The shortest decimals that are the same as `values` in float32."""
    return single(values).astype(str).astype(np.float64)


def numbers(name: str, values: Any) -> tuple[float, ...]:
    try:
        if not isinstance(values, str):
            return tuple(float(value) + 0.0 for value in values)  # −0 is 0
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} is {values!r}, but must be a list of numbers.")


def spelled(values: Iterable[float], between: str = "+") -> str:
    """Text that keeps every digit, and has no plus sign but those between the numbers."""
    return between.join(repr(float(x)).removesuffix(".0").replace("e+", "e") for x in values)


class Law(NamedTuple):
    """v = anchor + sign · u, where u has the density ∝ (1 + u / scale)^−9 up to `width`.

    If `whole`, u is rounded down. A width of zero is one value. The fields are arrays that
    broadcast against each other.
    """

    anchor: Any
    sign: Any
    scale: Any
    width: Any
    whole: Any

    def of(self, which: Any) -> "Law":
        return Law(*(field[which] for field in self))

    def log_density(self, values: Any, xp: Any = np) -> Any:
        """0 for NaN. For a whole number it is the log of a probability, F(u + 1) − F(u)."""
        certain = xp.isnan(values) | (self.width == self.whole)
        u = xp.clip(self.sign * (values - self.anchor), 0, self.width - self.whole)
        u = xp.where(certain, 0, u)
        step = xp.where(self.whole, _mass(1, self.scale + u, xp), _SHAPE / (self.scale + u))
        total = _mass(xp.where(certain, 1, self.width), self.scale, xp)
        return xp.where(certain, 0, xp.log(step / total) - _SHAPE * xp.log1p(u / self.scale))

    def quantile(self, share: np.ndarray) -> np.ndarray:
        share = np.minimum(np.where(self.sign > 0, share, 1 - share), _SURE)
        u = self.scale * np.expm1(-np.log1p(-share * _mass(self.width, self.scale)) / _SHAPE)
        return self.anchor + self.sign * np.where(self.whole, np.floor(u), u)

    def means(self, steps: int) -> np.ndarray:
        """By the midpoint rule over the quantiles, which serves real and whole numbers alike."""
        return self.quantile((np.arange(steps)[:, None] + 0.5) / steps).mean(0)


def scales_for(means: np.ndarray, widths: np.ndarray, whole: bool) -> np.ndarray:
    """Those at which u has these means, by bisection: the mean rises with the scale."""
    small, large = np.log(means) - 5, np.log(means) + 15
    for _ in range(16):
        trial = (small + large) / 2
        short = Law(0, 1, np.exp(trial), widths, whole).means(256) < means
        small, large = np.where(short, trial, small), np.where(short, large, trial)
    return np.exp(large)


def _mass(distance: Any, scale: Any, xp: Any = np) -> Any:
    """F(distance) = 1 − (1 + distance / scale)^−shape."""
    return -xp.expm1(-_SHAPE * xp.log1p(distance / scale))


@dataclasses.dataclass(frozen=True)
class Bins(Celled):
    """A column of counts, shares or amounts, which are whole or have bounds. See `Bins.fitted`.

        p(v) = p(the bin of v) · p(v | its bin)

    The model has the first factor, as a category. The second is fixed: within a bin, the distance u
    from one edge has the density ∝ (1 + u / scale)⁻⁹, cut off at the other edge. So an outlier
    scores low, but finite. A whole number is that many steps from the edge, rounded down. Its
    likelihood is a probability, and a real one's is a density.

    `sample` draws within the bin. But `goodness` and a temperature concern the bin alone, and in
    the states of `day` and `sweep` a drawn bin appears as its mean, rounded if the column is whole.
    Such a column can be an input, but not the label. For measurements that are close to normal and
    far from any bound, `Gaussian` fits better.

    Attributes:
        edges: `low`, where each later bin starts, and `high`. In a real column, a bound that is
            listed twice is a bin of its own, which has a probability and not a density.
        scales: One for each bin. It is positive if u is from the lower edge, negative if from the
            upper edge, and infinite if the bin is flat.
        whole: Whether the values are whole numbers.
    """

    edges: tuple[float, ...]
    scales: tuple[float, ...]
    whole: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "edges", numbers("edges", self.edges))
        object.__setattr__(self, "scales", numbers("scales", self.scales))
        object.__setattr__(self, "whole", bool(self.whole))
        if not (len(self.edges) == len(self.scales) + 1 > 1 and self._is_sound()):
            raise InputError(
                f"{self} does not describe bins: they need rising edges, and for each bin a scale "
                "that gives it a finite mass. Build them with boltz.Bins.fitted(values)."
            )

    def _is_sound(self) -> bool:
        with np.errstate(invalid="ignore"):
            law = self.law
            return bool(
                (law.width >= self.whole).all()
                and (law.width[1:-1] > 0).all()
                and (self._firsts <= self._lasts).all()
                and (np.isfinite(law.anchor) & np.isfinite(law.scale) & (law.scale > 0)).all()
                and not (self.whole and (np.floor(self.edges) != self.edges).any())
            )

    @classmethod
    def fitted(
        cls,
        values: Any,
        *,
        low: float = -math.inf,
        high: float = math.inf,
        whole: bool = False,
        most: int = 16,
    ) -> Self:
        """Bins that hold about equal shares of `values`, each fitted to its own mean.

        Args:
            values: The column's training values. NaNs are left out.
            low: The least value that can occur. If several lie on it, it is a bin of its own.
            high: Likewise the greatest.
            whole: Whether only whole numbers can occur. Each common one is a bin of its own.
            most: About how many bins. Fewer values than 4 · most² get fewer.
        """
        low, high = (np.ceil(low), np.floor(high)) if whole else (low, high)
        values = _known(values, low, high, whole)
        if not most >= 1:
            raise InputError(f"most is {most!r}, but must be 1 or more.")
        at_low, at_high = single(values) <= _above(low), single(values) >= -_above(-high)
        first, last = (int(not whole and at.sum() > 1) for at in (at_low, at_high))
        values = values[~(at_low & bool(first)) & ~(at_high & bool(last))]
        count = max(2, min(int(most), round(math.sqrt(len(values)) / 2)))
        cuts = _cuts(values, low, high, whole, count)
        scales = _fitted_scales(values, np.array([low, *cuts, high]), whole)
        edges = [low] * (1 + first) + list(cuts) + [high] * (1 + last)
        return cls(tuple(edges), (*[math.inf] * first, *scales, *[math.inf] * last), whole)

    def __str__(self) -> str:
        kind = "whole" if self.whole else "real"
        return f"bins:{kind}:{spelled(self.edges)}:{spelled(self.scales)}"

    @property
    def brief(self) -> str:
        return f"bins:{self.num_cells}"

    @property
    def low(self) -> float:
        return self.edges[0]

    @property
    def high(self) -> float:
        return self.edges[-1]

    @functools.cached_property
    def cuts(self) -> np.ndarray:
        cuts = single(self.edges[1:-1])
        if self.law.width[0] == 0:
            cuts[:1] = _after(_above(self.low))
        if self.law.width[-1] == 0:
            cuts[-1:] = -_above(-self.high)
        return cuts

    @functools.cached_property
    def means(self) -> np.ndarray:
        return self.law.means(4096)

    @functools.cached_property
    def points(self) -> np.ndarray:
        means = np.round(self.means) if self.whole else self.means
        return np.clip(single(means), self._firsts, self._lasts)

    def possible(self, values: Any) -> np.ndarray:
        return _possible(np.asarray(values, np.float64), self.low, self.high, self.whole)

    def exact(self, values: Any) -> np.ndarray:
        """As float64, with what stands for a bound in float32 put back on that bound."""
        values = np.asarray(values, np.float64)
        for bound, inside in (self.low, _above(self.low)), (self.high, -_above(-self.high)):
            values = np.where((values == inside) | (values == single(bound)), bound, values)
        return values

    def quantile(self, cell: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The value that has `share` of the bin `cell` below it: float32, and within that bin."""
        found = single(self.law.of(cell).quantile(share))
        return np.clip(found, self._firsts[cell], self._lasts[cell])

    def name_of(self, cell: int) -> str:
        ends = self.edges[cell], _tops(np.array(self.edges), self.whole)[cell]
        return spelled(dict.fromkeys(ends), "..")

    @functools.cached_property
    def law(self) -> Law:
        """Within each bin."""
        edges, signs = np.array(self.edges), np.sign(self.scales)
        anchors = np.where(signs > 0, edges[:-1], _tops(edges, self.whole))
        widths = _widths_of(edges, self.whole)
        scales = np.minimum(np.abs(self.scales), _FLAT * np.where(widths > 0, widths, 1))
        return Law(anchors, signs, scales, widths, np.full(len(signs), self.whole))

    @functools.cached_property
    def _firsts(self) -> np.ndarray:
        """The least float32 that each bin can give."""
        return np.append(max(_above(self.low), _after(single(-LARGEST))), self.cuts)

    @functools.cached_property
    def _lasts(self) -> np.ndarray:
        lasts = np.append(-_after(-self.cuts), min(-_above(-self.high), -_after(single(-LARGEST))))
        return np.floor(lasts) if self.whole else lasts


def _after(values: np.ndarray) -> np.ndarray:
    """The next float32. After 0 it is the least normal one, since XLA takes smaller ones for 0."""
    following = np.nextafter(values, np.float32(np.inf))
    return np.where(values == 0, np.finfo(np.float32).tiny, following)


def _above(bound: float) -> Any:
    """The least float32 that is not below `bound`."""
    return single(bound) if float(single(bound)) >= bound else _after(single(bound))


def _possible(values: np.ndarray, low: float, high: float, whole: bool) -> np.ndarray:
    inside = (values >= min(low, float(single(low)))) & (values <= max(high, float(single(high))))
    return inside & (np.abs(values) < LARGEST) & ((values == np.floor(values)) | (not whole))


def _known(values: Any, low: float, high: float, whole: bool) -> np.ndarray:
    """The values that are not NaN, in order, if each is possible."""
    if not (_above(low) <= -_above(-high) if whole else _after(_above(low)) < -_above(-high)):
        raise InputError(f"low is {low:.10g} and high is {high:.10g}, which leaves no values.")
    values = np.asarray(values, np.float64)
    if values.ndim != 1 or np.isnan(values).all():
        raise InputError("values must be one column of numbers, of which at least one is known.")
    values = np.sort(values[~np.isnan(values)])
    for value in values[~_possible(values, low, high, whole)][:1]:
        raise InputError(
            f"values holds {value:.10g}, but the column takes finite {'whole ' * whole}numbers "
            f"from {low:.10g} to {high:.10g}. Change the bounds, or mark the entry unknown."
        )
    return np.clip(values, low, high)


def _cuts(values: np.ndarray, low: float, high: float, whole: bool, count: int) -> np.ndarray:
    """Where each bin but the first starts, given the values in order."""
    distinct, counts = np.unique(values, return_counts=True)
    cuts = values[np.arange(1, count) * len(values) // count] if len(values) else values
    if whole:
        common = distinct[(counts * count >= len(values)) & (counts > 1)]
        cuts = single(np.concatenate([cuts, common, common + 1])).astype(np.float64)
        return np.unique(cuts[(cuts > _above(low)) & (cuts <= high)])
    if len(distinct) > 1:  # halfway between two values, so that rounded data lie inside their bins
        after = np.maximum(np.searchsorted(distinct, cuts), 1)
        cuts = (distinct[after - 1] + distinct[after]) / 2
    inside = (single(cuts) > _after(_above(low))) & (single(cuts) < -_above(-high))
    return np.unique(printed(cuts[inside]))


def _fitted_scales(values: np.ndarray, edges: np.ndarray, whole: bool) -> list[float]:
    """The scale that gives each bin the mean of its values."""
    widths, lows, tops = _widths_of(edges, whole), edges[:-1], _tops(edges, whole)
    cell = np.searchsorted(single(edges[1:-1]), single(values), side="right")
    counts, middle = np.bincount(cell, minlength=len(widths)), (widths - whole) / 2
    rising, falling = (
        np.where(np.isfinite(end), np.bincount(cell, np.abs(values - end[cell]), len(end)), np.inf)
        for end in (lows, tops)
    )
    index = np.arange(len(widths))
    downward = (falling < rising) | ((counts == 0) & (index == 0) & (len(widths) > 1))
    # One more value, a little way in, keeps a bin of few or equal values from becoming a spike.
    spread = np.subtract(*np.percentile(values, [75, 25])) if len(values) else 0
    extra = np.minimum(middle, max(spread / 4, whole / 2) or np.abs(values).max(initial=1) / 4)
    means = (np.where(downward, falling, rising) + extra) / (counts + 1)
    # An inner bin stays flat unless its mean is two standard errors from its middle.
    inner = (index > 0) & (index < len(widths) - 1)
    flat = means >= middle * (1 - inner * 2 / np.sqrt(3 * (counts + 1)))
    scales = scales_for(np.where(means > 0, means, 1), widths, whole)
    scales = np.where(flat, np.inf, np.where(downward, -scales, scales))
    return [float(f"{scale:.3g}") for scale in scales]


def _widths_of(edges: np.ndarray, whole: bool) -> np.ndarray:
    return _tops(edges, whole) - edges[:-1] + whole


def _tops(edges: np.ndarray, whole: bool) -> np.ndarray:
    """Each bin's upper edge, or its greatest whole number."""
    return np.append(edges[1:-1] - whole, edges[-1])
