"""The undirected models among which a search moves, and where it starts.

Sizes and penalties follow from the amount of data alone. Their constants were chosen on the
validation splits of the density benchmarks.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_STRIDE = 3  # the factor between neighbours
_SIZES = (4, 12, 32, 96, 256, 768, 2304)  # of a hidden layer
_KNEE = 0.1
_MOST_RATE = 6
_FILTERS, _DEPTH = 32, 4
_NAMES = {
    "bm": "pairwise",
    "rbm": "RBM",
    "semi_rbm": "semi-restricted",
    "conv_machine": "convolutional machine",
    "nade": "product of NADEs",
    "gru": "product of GRUs",
    "pixel_cnn": "product of PixelCNNs",
}


class Candidate(NamedTuple):
    """The penalty is that of couplings between bits, and the rate a factor on the default.

    A directed `family` stands for a product of such experts, of which a trial has two.
    """

    family: str
    num_hidden: int
    weight_decay: float
    decay_knee: float | None
    rate: float = 1.5  # a short run does best with more than the default

    @property
    def shape(self) -> tuple[str, int]:
        """Candidates of one shape share a compiled program."""
        return self.family, self.num_hidden

    @property
    def is_product(self) -> bool:
        return self.family in ("nade", "gru", "pixel_cnn")

    @property
    def is_deep(self) -> bool:
        """Its steps are slow, and its penalty is a `decoupled_decay`."""
        return self.family in ("gru", "pixel_cnn")

    def keys(self, num_experts: int = 2) -> dict[str, Any]:
        """Of a config's `model`."""
        layers = {
            "pixel_cnn": [self.num_hidden] * _DEPTH,
            "conv_machine": [_FILTERS, self.num_hidden],
        }
        size: dict[str, Any] = {"num_hidden": self.num_hidden}
        if self.family in layers:
            size = {"layers": ",".join(map(str, layers[self.family]))}
        if self.is_product:
            return {"family": "experts", "base": self.family, "num_experts": num_experts, **size}
        return {"family": self.family, **size}

    def decayed(self, factor: float) -> "Candidate":
        return self._replace(weight_decay=_on_grid(self.weight_decay * factor))

    def interpolated(self, values: Mapping["Candidate", float]) -> tuple["Candidate", float]:
        """The top of a parabola through its value and those of the penalties on either side, and
        how much higher that is. Few rows can make the peak far narrower than the stride."""
        sides = [values.get(self.decayed(factor)) for factor in (1 / _STRIDE, _STRIDE)]
        weaker, stronger = (math.inf if x is None else x - values[self] for x in sides)
        if max(weaker, stronger) >= 0 or self != self.decayed(1):
            return self, 0.0
        strides = (weaker - stronger) / (2 * (weaker + stronger))
        decay = float(f"{self.weight_decay * _STRIDE**strides:.2g}")
        return self._replace(weight_decay=decay), strides * (stronger - weaker) / 4

    def __str__(self) -> str:
        hidden = f" with {self.num_hidden} hidden units" * bool(self.num_hidden)
        knee = f" with a knee at {self.decay_knee:g}" if self.decay_knee else ""
        return (
            f"{_NAMES[self.family]}{hidden}, decay {self.weight_decay:g}{knee}, rate ×{self.rate:g}"
        )


@dataclasses.dataclass(frozen=True)
class SearchSpace:
    """The candidates for one table.

    Attributes:
        variance: The sum of the visible units' variances, as bits.
        lateral: Whether couplings between all the visible units can be afforded.
        others: Each further family that can learn from the table, with its default penalty.
    """

    num_rows: float
    num_units: int
    variance: float
    lateral: bool
    others: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def first(self) -> list[Candidate]:
        crowding = max(self.variance, 1) / self.num_rows
        size = _size(min(256, 8 * self.num_units, self.num_rows / 4))
        restricted = Candidate("rbm", size, _on_grid(crowding / 5), None)
        pairwise = [Candidate("bm", 0, _on_grid(4 * crowding), _KNEE)] * self.lateral
        few = _size(self.num_rows / 16)
        firsts = {  # the size, the knee and the rate
            "conv_machine": (min(96, few), None, 1.0),
            "nade": (min(96, few), _KNEE, 2.0),
            "gru": (min(128, max(32, few)), None, 1.0),
            "pixel_cnn": (_FILTERS, None, 1.0),
        }
        others = [
            Candidate(x, firsts[x][0], _on_grid(penalty), *firsts[x][1:])
            for x, penalty in self.others.items()
        ]
        if "gru" in self.others:  # a pairwise model cannot keep to strings
            return others
        return [*pairwise, restricted, *others]

    def near(self, x: Candidate) -> Iterator[Candidate]:
        """Its neighbours, the most promising first."""
        if x.rate < _MOST_RATE:
            yield x._replace(rate=2 * x.rate)
        yield x.decayed(1 / _STRIDE)
        yield x.decayed(_STRIDE)
        if x.family in ("pixel_cnn", "conv_machine"):  # another size is dear to compile and to try
            return
        if x.num_hidden and (size := _size(min(4 * x.num_hidden, self.num_rows))) > x.num_hidden:
            yield x._replace(num_hidden=size)
        # A penalty with a knee holds back less, and so is best at a greater strength.
        knee = None if x.decay_knee else _KNEE
        if not x.is_product:
            yield x._replace(decay_knee=knee).decayed(_STRIDE ** (2 if knee else -2))
        if x.family == "bm":
            yield x._replace(family="semi_rbm", num_hidden=_size(min(32, 2 * self.num_units)))
        if x.rate >= 1:
            yield x._replace(rate=x.rate / 2)
        if x.num_hidden > _SIZES[0]:
            yield x._replace(num_hidden=_size(x.num_hidden - 1))


def _size(most: float) -> int:
    return max((size for size in _SIZES if size <= most), default=_SIZES[0])


def _on_grid(decay: float) -> float:
    """A power of the stride, so that a move and its reverse cancel."""
    return float(f"{_STRIDE ** round(math.log(decay, _STRIDE)):.2g}")
