"""What samples are held against: the model's own states at any temperature, and their goodness."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import special

from boltz.core import checks, independent
from boltz.core.protocols import Model, checked_structure, ladder_of
from boltz.core.structures import Network, compiled_goodness, in_float64, log2_states
from boltz.evaluation import holdout
from boltz.inference import effort as efforts
from boltz.inference import listing, patterns, sampling
from boltz.inference.running import quenched
from boltz.kernels import sweeps
from boltz.kernels.random import stream
from boltz.samplers import clamped, quench

_MOST_BITS = 20  # of a model that is enumerated
_LISTING_SECONDS = 2
_BATCH = 1024
_FILL_SWEEPS = 32
_NUM_STARTS = 256

_hidden_fields = jax.jit(lambda structure, visible: structure.hidden_fields(visible))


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
        self.random, self.width = holdout.generator(key), samples.shape[1]
        self.keys = stream(key)
        self._plain, self._model, self._samples = checked_structure(model), model, samples
        self.space, self._host = self._plain.space, in_float64(self._plain)
        self.whole = self.width == self.space.size
        bits = log2_states(self.space, np.ones(self.space.size, bool))
        self.exact = not self.space.has_reals and bits <= _MOST_BITS
        if self.exact and isinstance(self._plain, Network):
            self.exact = 2**bits <= efforts.terms_in(_LISTING_SECONDS, self._plain)
        self.structure = efforts.quickened(self._plain, next(self.keys))

    def draw(self, beta: float, count: int, effort: int) -> Draws:
        if self.exact:
            chances = special.softmax(beta * self._table)
            states = self._numbered(self.random.choice(len(chances), count, p=chances))
            how = "exact", f"Drawn from a list of all {len(chances):,} states", True
        else:
            doubts, findings, coding = list[str](), list[str](), self._model.coding()
            chunks = sampling.chunks(
                self._started,
                next(self.keys),
                count,
                temperature=1 / beta,
                effort=effort,
                doubts=doubts,
                findings=findings,
            )
            states = np.concatenate([np.float32(coding.on_host().encode(x)) for x in chunks])
            how = "chains", ". ".join(doubts or findings), not doubts
        goodness, seen = self.goodness(states), states[:, : self.width]
        return Draws(
            beta, seen, goodness, goodness if self.whole else self.statistic(seen, beta), *how
        )

    def noise(self) -> np.ndarray:
        """What the samples would be at an infinite temperature."""
        rounds = [sweeps.noise(next(self.keys), self._batch, self.space) for _ in range(4)]
        return np.concatenate(rounds)[:, : self.width]

    def goodness(self, states: np.ndarray) -> np.ndarray:
        """float64, of whole states."""
        if not isinstance(self._plain, Network):
            return self.each(lambda x: self._host.goodness(x.astype(np.float64)), states)
        goodness = self.each(lambda x: compiled_goodness(self._plain, x), states)
        checks.finite_goodness(goodness)
        return goodness.astype(np.float64)

    def statistic(self, rows: np.ndarray, beta: float) -> np.ndarray:
        """E_β[G | row], whose mean over the samples equals E_β[G] where β is likeliest.

        Coupled hidden units are averaged along a short clamped chain. The reference's rows go
        through the same, so a chain that is too short costs precision, and adds no bias.
        """
        if self.whole:
            return self.goodness(rows)

        def given(visible: np.ndarray) -> Any:
            if (fields := _hidden_fields(self._plain, visible)) is not None:
                means = independent.mean(self.space.hidden, beta * np.asarray(fields, np.float64))
                return self._host.goodness(np.hstack([visible, means]))
            plan = quench.from_rows(self.space, next(self.keys), jnp.asarray(visible))
            plan = plan._replace(release=quench.FOREVER * jnp.sign(plan.release))
            return quenched(self.structure, next(self.keys), plan, beta).goodness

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

    @property
    def _batch(self) -> int:
        return min(_BATCH, efforts.chains_at_a_time(self.space.size))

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
        """A copy whose trials start from some of the samples too.

        The samples may hold a mode that no quench finds. Chains that cannot leave it, or enter it,
        then fail their trial, and the sampler is not blamed for it.
        """
        some = self._samples[patterns.evenly_spaced(len(self._samples), _NUM_STARTS)]
        chains, ladder = self.each(self.filled, some), ladder_of(self._model)
        if ladder.chains is not None:
            chains = np.vstack([chains, ladder.chains[:_NUM_STARTS]])
        copy: Any = nnx.clone(self._model)
        copy.ladder = dataclasses.replace(ladder, chains=self.random.permutation(chains))
        return copy
