"""What an audit holds samples against: the model's own states, and the noise of both sets."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import fft, special

from boltz.core import independent, listing
from boltz.core.protocols import Model, ladder_of
from boltz.core.structures import compiled_hidden_fields, in_float64, log2_states
from boltz.evaluation.averages import host_goodness
from boltz.inference import effort as efforts
from boltz.inference import mixing, overdispersed, sampling
from boltz.inference.chains import generator
from boltz.inference.overdispersed import settled
from boltz.kernels import sweeps
from boltz.kernels.random import stream
from boltz.samplers import clamped

CHANCE = 0.001  # of a false alarm, in each of the three tests

_MOST_BITS = 20  # of a model that is enumerated
_LISTING_SECONDS = 2
_BATCH = 1024
_FILL_SWEEPS = 32
_NUM_STARTS = 256
_LEAST_BLOCKS = 8
_EVIDENT, _EVIDENT_AMONG_LAGS = 3.75, 5.25  # standard errors of a correlation
_MOST_SEARCHED = 2**15  # rows, for the number of chains
_MOST_POINTS = 512  # for the principal axes
_NUM_UNITS = 4


class Draws(NamedTuple):
    beta: float
    states: np.ndarray  # [draws, the units that the samples have]
    goodness: np.ndarray  # [draws], of the whole states
    statistic: np.ndarray  # [draws]: see `Reference.statistic`
    method: str  # "exact" or "chains"
    detail: str
    reliable: bool


class Reference:
    """For `samples`, which are whole states or visible rows: [samples, units]."""

    def __init__(self, model: Model, key: jax.Array, samples: np.ndarray) -> None:
        self.model, self.random, self.keys = model, generator(key), stream(key)
        self.samples, self.width, self._plain = samples, samples.shape[1], model.structure()
        self.space, self._host = self._plain.space, in_float64(self._plain)
        self.whole = self.width == self.space.size
        self._batch = min(_BATCH, efforts.chains_at_a_time(self._plain))
        most = min(2**_MOST_BITS, efforts.terms_in(_LISTING_SECONDS, self._plain))
        bits = log2_states(self.space, np.ones(self.space.size, bool))
        self.exact = not self.space.has_reals and bits <= np.log2(max(1, most))
        self.structure = efforts.quickened(self._plain, next(self.keys))

    def draw(self, beta: float, count: int, effort: int) -> Draws:
        if self.exact:
            chances = special.softmax(beta * self._table)
            states = self._numbered(self.random.choice(len(chances), count, p=chances))
            how = "exact", f"Drawn from a list of all {len(chances):,} states", True
        else:
            doubts, findings, coding = list[str](), list[str](), self.model.coding().on_host()
            notes: dict[str, Any] = {"doubts": doubts, "findings": findings}
            chunks = sampling.chunks(
                self._started, next(self.keys), count, temperature=1 / beta, effort=effort, **notes
            )
            states = np.concatenate([np.float32(coding.encode(x)) for x in chunks])
            how = "chains", ". ".join(doubts or findings), not doubts
        goodness, seen = self.goodness(states), states[:, : self.width]
        statistic = goodness if self.whole else self.statistic(seen, beta)
        return Draws(beta, seen, goodness, statistic, *how)

    def noise(self) -> np.ndarray:
        """What the samples would be at an infinite temperature."""
        rounds = [sweeps.noise(next(self.keys), self._batch, self.space) for _ in range(4)]
        return np.concatenate(rounds)[:, : self.width]

    def goodness(self, states: np.ndarray) -> np.ndarray:
        """float64, of whole states."""
        return self.each(functools.partial(host_goodness, self._host), states)

    def statistic(self, rows: np.ndarray, beta: float) -> np.ndarray:
        """E_β[G | row], whose mean over the samples equals E_β[G] where β is likeliest.

        Coupled hidden units are averaged along a short clamped chain. The reference's rows go
        through the same, so a chain that is too short costs precision, and adds no bias.
        """
        if self.whole:
            return self.goodness(rows)

        def given(visible: np.ndarray) -> Any:
            if (fields := compiled_hidden_fields(self._plain, visible)) is not None:
                means = independent.mean(self.space.hidden, beta * np.asarray(fields, np.float64))
                return self._host.goodness(np.hstack([visible, means]))
            plan = overdispersed.from_rows(self.space, next(self.keys), jnp.asarray(visible))
            plan = plan._replace(release=overdispersed.FOREVER * jnp.sign(plan.release))
            return settled(self.structure, next(self.keys), plan, beta).goodness

        return self.each(given, rows).astype(np.float64)

    def filled(self, rows: np.ndarray) -> Any:
        """One batch as whole states, with any hidden units that it lacks drawn."""
        if self.whole:
            return rows
        return clamped.fill(self.structure, next(self.keys), jnp.asarray(rows), _FILL_SWEEPS)

    def each(self, function: Callable[[np.ndarray], Any], rows: np.ndarray) -> np.ndarray:
        """`function` of batches of one size, so that it compiles once for any number of rows."""
        starts = range(0, len(rows), self._batch)
        batches = (rows[np.arange(x, x + self._batch) % len(rows)] for x in starts)
        return np.concatenate([np.asarray(function(x)) for x in batches])[: len(rows)]

    def _numbered(self, numbers: np.ndarray) -> np.ndarray:
        listed = listing.every_state(self.space)
        return listed.states(numbers).astype(np.float32)[:, np.argsort(listed.units)]

    @functools.cached_property
    def _table(self) -> np.ndarray:
        """The goodness of every state."""
        count = listing.every_state(self.space).count
        parts = np.array_split(np.arange(count), -(-count // 2**15))
        return np.concatenate([self.goodness(self._numbered(x)) for x in parts])

    @functools.cached_property
    def _started(self) -> Any:
        """A copy of the model whose test of mixing starts from some of the samples too.

        The samples may hold a mode that no overdispersed start finds. Chains that cannot leave it,
        or enter it, then fail the test of mixing, and the sampler is not blamed for it.
        """
        some = self.samples[efforts.evenly_spaced(len(self.samples), _NUM_STARTS)]
        chains, ladder = self.each(self.filled, some), ladder_of(self.model)
        if ladder.chains is not None:
            chains = np.vstack([chains, ladder.chains[:_NUM_STARTS]])
        copy: Any = nnx.clone(self.model)
        copy.ladder = dataclasses.replace(ladder, chains=self.random.permutation(chains))
        return copy


class Averages(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    size: float  # how many independent states they are worth

    @classmethod
    def of(cls, values: np.ndarray, time: float) -> "Averages":
        return cls(values.mean(0, np.float64), values.var(0, np.float64), len(values) / time)


def errors(ours: Averages, theirs: Averages, rounding: float = 1e-6) -> np.ndarray:
    """`ours` − `theirs`, in standard errors. `rounding` is the least standard error.

        error = (mean − their mean) / √(variance · (1 / size + 1 / their size))

    The variance is the larger of the two sets'. A count of rare events is skewed, and either one
    alone would overstate the error on one side: five events where 0.01 are expected are not fifty
    standard errors.
    """
    difference, total = ours.mean - theirs.mean, ours.size + theirs.size
    # Where neither set varies, the spread between them stands in.
    between = difference**2 * ours.size * theirs.size / total**2
    variance = np.maximum(np.maximum(ours.variance, theirs.variance), between)
    return difference / np.maximum(np.sqrt(variance * (1 / ours.size + 1 / theirs.size)), rounding)


def limit(count: int = 1) -> float:
    """The error that any of `count` passes, either way, at most with the `CHANCE` (Bonferroni)."""
    return float(-special.ndtri(CHANCE / (2 * max(count, 1))))


def slow_traces(states: np.ndarray) -> np.ndarray:
    """What may change slowly: the principal axes, their squares, and the stickiest units.

    [rows, units] -> [rows, traces].
    """
    mean, spread = states.mean(0, np.float64), states.var(0, np.float64)
    # The rows that the axes are fitted to stand out along them, so they must fall in no rhythm.
    some = np.random.default_rng(0).permutation(len(states))[:_MOST_POINTS]
    axes = mixing.leading_axes(states[some])
    along = states @ axes - mean @ axes
    products = np.einsum("ru,ru->u", states[1:], states[:-1]) / (len(states) - 1)
    sticky = np.argsort((mean**2 - products) / np.maximum(spread, 1e-9))[:_NUM_UNITS]
    return np.column_stack([along, along**2, states[:, sticky]])


def autocorrelation_times(traces: np.ndarray) -> np.ndarray:
    """τ of each trace, of 1 or more: [rows, traces] -> [traces].

    The rows may be one chain, chains laid end to end, or chains that take turns. They are averaged
    in blocks that double until neighbours are unrelated (Flyvbjerg and Petersen 1989). With the
    blocks' length L, and the correlation ρ that is left between neighbours,

        τ = L · var(block means) / var(rows) · (1 + 2ρ).

    It is made to err long. But rows that show no correlation get exactly 1, so independent samples
    lose nothing to its noise.
    """
    traces = traces - traces.mean(0, np.float64)
    found = _blocked(traces)
    if (num_chains := _turns(traces[:_MOST_SEARCHED])) > 1:
        by_chain = np.argsort(np.arange(len(traces)) % num_chains, kind="stable")
        found = np.maximum(found, _blocked(traces[by_chain]))
    return found


def _blocked(traces: np.ndarray) -> np.ndarray:
    """One length of block serves every trace: a slow trace tells of a slow part in the others."""
    variance, blocks = np.maximum(traces.var(0), 1e-30), traces
    levels, last = list[np.ndarray](), -1
    while len(blocks) >= _LEAST_BLOCKS:
        centred = blocks - blocks.mean(0)
        products = centred[1:] * centred[:-1]
        if (products.sum(0) > _EVIDENT * np.sqrt(np.square(products).sum(0))).any():
            last = len(levels)
        spread = np.square(centred).sum(0) + 2 * np.maximum(products.sum(0), 0)
        # A variance of few blocks is rough, so one standard error of it is added.
        margin = 1 + np.sqrt(6 / len(blocks))
        levels.append(margin * 2 ** len(levels) * spread / (len(blocks) - 1) / variance)
        blocks = (blocks[:-1:2] + blocks[1::2]) / 2
    if last < 0:
        return np.ones(traces.shape[1])
    return np.clip(np.max(levels[last : last + 3], 0), 1, len(traces))


def _turns(traces: np.ndarray) -> int:
    """The number of chains that take turns: the lag at which rows are most alike, if any is."""
    count, lags = len(traces), np.arange(1, len(traces) // 2 + 1)

    def lagged(x: np.ndarray) -> np.ndarray:
        return fft.irfft(np.square(np.abs(fft.rfft(x, 2 * count, axis=0))), axis=0)[lags]

    scaled = (traces - traces.mean(0)) / np.maximum(traces.std(0), 1e-15)
    evidence = (lagged(scaled) / np.sqrt(np.maximum(lagged(scaled**2), 1))).max(1)
    if evidence.max() < _EVIDENT_AMONG_LAGS:
        return 1
    # Chains that are stuck are as alike at each multiple of their number.
    return int(lags[(evidence > 0.9 * evidence.max()).argmax()])
