"""Averages under a model: by enumeration where that is cheap, and else over draws."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from boltz.core import checks, values
from boltz.core.coding import Rows
from boltz.core.errors import InputError
from boltz.core.estimate import Estimate
from boltz.core.protocols import Model, checked_structure, ladder_of
from boltz.core.structures import compiled_goodness, in_float64, log2_states
from boltz.evaluation.observables import Observable
from boltz.inference import chains as chain_runs
from boltz.inference import effort as efforts
from boltz.inference import equilibrium, exact, rejection, sampling, tempered
from boltz.inference.annealing import Z_99
from boltz.inference.chains import Request, Starts, checked_rows, generator
from boltz.inference.effort import Meter
from boltz.inference.exact import CHEAP_SECONDS

NUM_SAMPLES = 2**16
NUM_CHAINS = 2 * equilibrium.NUM_PAIRS  # as in the test of mixing, whose compiled sweeps then serve
NUM_BATCHES = 32

_DRAWING_SECONDS = 8  # about the most that draws take, unless their number or the effort is given
_MOST_VALUES = 2**29  # entries of f in all the draws, unless their number is given
_STEP = 2**18  # entries of the states that are enumerated at a time
_UNIT_SECONDS, _VALUE_SECONDS, _CALL_SECONDS = 2.5e-8, 4e-9, 5e-6  # of each state that is listed

Batches = Iterator[tuple[np.ndarray, np.ndarray]]  # of states, and a number for each state


def expectation(
    model: Model,
    f: Callable[[Any], Any],
    key: jax.Array,
    *,
    given: Any = None,
    temperature: float = 1,
    hidden: bool = False,
    method: str = "auto",
    num_samples: int | None = None,
    effort: int | None = None,
) -> Estimate:
    """E[f] = Σₓ p(x) f(x), where p(x) ∝ exp(G(x) / temperature).

    It is exact if listing the states takes about ten seconds or less: up to about 23 bits for a
    scalar `f`. Gaussian and binned columns must then be given. A pairwise model's hidden units are
    summed out, but a network's count among the bits.

    Otherwise chains reach equilibrium as for `sample`, and run on. Draws that share a chain or an
    ancestor fall in the same one of B = 32 batches, and for the spread s of the batches' means

        standard error = s / √B.

    The interval is Student's, stretched towards the extreme values as Wilson's (1927) is for a
    proportion: an event that n independent draws never met gets an upper bound of about 6.6 / n.
    No interval allows for a mode that no chain found.

    Args:
        model: A model of any family.
        f: Maps visible rows to a value for each: [batch, visible] -> [batch] or [batch, ...]. It
            gets float64 NumPy arrays, or JAX ones if it needs them, and is first tried on a few
            random rows. One that gives no value for each row, such as `np.var`, is applied to one
            row at a time. One that mixes the rows of a batch is refused. For the means, give
            `lambda x: x`, and for a variance, average a quantity and its square.
        key: A JAX random key.
        given: One row, clamped where it is not NaN. A model with inputs needs them given.
        temperature: Divides the goodness. A directed model takes none.
        hidden: Whether `f` gets the hidden units too, after the visible ones.
        method: "exact", "sample", or "auto" for the first where it is cheap. "exact" refuses at
            once what the effort cannot pay for.
        num_samples: How many draws to average, if it samples. By default 65,536, or as many as
            take several seconds. The error falls as one over their root.
        effort: The most updates to spend, as for `sample`.

    Returns:
        An `Estimate`, whose value and bounds have the shape of one row's value. If equilibrium was
            not confirmed there is no warning, but `reliable` is false and `detail` says why.
    """
    ensemble = Ensemble(model, given, method, num_samples, effort)
    if (temperature := checks.positive("temperature", temperature)) != 1:
        undirected_structure(model, "temperature")
    observable = Observable("f", f, model.columns, hidden=hidden)
    size = max(1, math.prod(observable.shape))
    checks.memory(f"Averaging {size:,} values", 32 * NUM_BATCHES * size, "Return fewer.", on="host")

    listed = ensemble.listed(hidden=hidden)
    count, seconds = ensemble.listing_cost(listed)
    seconds += _VALUE_SECONDS * size + _CALL_SECONDS * observable.looped
    if ensemble.is_exact(count * seconds, CHEAP_SECONDS):
        mean = _weighted_mean(observable, ensemble, ensemble.every_state(listed, 1 / temperature))
        return Estimate.exactly(mean, f"by enumeration of {round(count):,} states")

    default, means = max(4 * NUM_CHAINS, min(NUM_SAMPLES, _MOST_VALUES // size)), BatchMeans()

    def add(rows: np.ndarray, lineages: np.ndarray) -> None:
        for span, found in observable.pieces(rows, finite=True):
            means.add(found, lineages[span])

    if ensemble.structure.normalised:
        for rows in ensemble.exact_samples(key, default):
            add(rows, means.count + np.arange(len(rows)))
        effective, reliable = float(means.count), True
        detail = f"{means.count:,} independent exact samples"
    else:
        with Meter(ensemble.budget, "Averaging") as meter:
            chains = Chains(ensemble, key, meter, temperature)
            for states, lineages in chains.draws(default):
                add(chains.decoded(states), lineages)
        effective, reliable, detail = chains.effective, not chains.doubts, str(chains)
    # An entry that was always 0, or always ±1, is taken for a bit or a spin that might flip.
    stuck = (means.least == means.most) & np.isin(means.least, (-1, 0, 1))
    off = np.where((means.least == 0) | (observable.dtype == bool), 0, -1)
    extremes = np.where(stuck, off, means.least), np.where(stuck, 1, means.most)
    return Estimate.of(means.interval(effective, *extremes), "sample", reliable, detail)


def _weighted_mean(observable: Observable, ensemble: "Ensemble", weighted: Batches) -> np.ndarray:
    """The weights are kept relative to the largest so far."""
    top, total, sums = -np.inf, 0.0, np.zeros(observable.shape)
    coding, given = ensemble.model.coding().on_host(), ensemble.given
    for states, log_weights in weighted:
        rows = coding.decode(states)
        if given is not None:  # with no rounding, and not what stands for their bins
            np.copyto(rows[:, : given.shape[1]], given, where=~np.isnan(given))
        top, before = max(top, log_weights.max()), top
        weights, shrink = np.exp(log_weights - top), np.exp(before - top)
        total, sums = shrink * total + weights.sum(), shrink * sums
        for span, found in observable.pieces(rows, finite=True):
            sums += np.tensordot(weights[span], found, 1)
    return sums / total


def undirected_structure(
    model: Any, lack: str, remedy: str = "Make it a goodness with boltz.Undirected(model, shape)."
) -> Any:
    """`checked_structure`, for a question about something that a directed model would `lack`."""
    if (structure := checked_structure(model)).normalised:
        name = type(model).__name__
        raise InputError(f"{name} is a directed model, which has no {lack}. {remedy}")
    return structure


def host_goodness(structure: Any, states: np.ndarray) -> np.ndarray:
    """G of a structure that is `in_float64`. A network's comes from the device, in float32."""
    if structure.pairwise:
        return structure.goodness(np.asarray(states, np.float64))
    checks.finite_goodness(goodness := np.asarray(compiled_goodness(structure, states), np.float64))
    return goodness


class Ensemble:
    """A model given part of one row, and what the caller will spend on an average under it.

    Attributes:
        given: [1, visible], or None.
        units: That row as a state, with zero where the mask `free` ([units]) is true: [1, units].
        budget: `effort`, or its default.
    """

    def __init__(
        self,
        model: Any,
        given: Any = None,
        method: str = "auto",
        num_samples: int | None = None,
        effort: int | None = None,
    ) -> None:
        self.model, self.structure, self.method = model, checked_structure(model), method
        self.effort, self.budget = effort, efforts.resolve(effort, self.structure)
        if num_samples is not None:
            num_samples = checks.whole("num_samples", num_samples, 1)
        self.num_samples = num_samples
        checks.one_of("method", method, ("auto", "exact", "sample"))
        columns, given = model.columns, values.readable(model, given, partial=True)
        if given is not None and len(given := checked_rows("given", given, columns)) > 1:
            raise InputError(
                f"given has {len(given)} rows, but an average is under one distribution. Give one "
                "row."
            )
        given = Starts(model.coding(), given, None, 1).given
        self.given = None if given is None else given[:1]
        row = np.full((1, columns.num_visible), np.nan) if self.given is None else self.given
        hidden = np.full((1, columns.num_hidden), np.nan)
        units = np.hstack([Rows(model.coding(), row)[:], hidden])
        self.units, self.free = np.nan_to_num(units), np.isnan(units[0])

    def seconds_of(self, terms: float) -> float:
        """In an exact sum, where a term counts as an update."""
        return terms / max(1, efforts.terms_in(1, self.structure))

    def is_exact(self, seconds: float, cheap: float) -> bool:
        """Whether to enumerate, if that takes about `seconds`."""
        most = efforts.DEFAULT_SECONDS if self.effort is None else self.seconds_of(self.budget)
        if self.method != "exact":
            return self.method == "auto" and seconds <= min(cheap, most)
        if seconds <= max(cheap, most):
            return True
        excess = f"{seconds / most:.2g} times as many states as the effort allows"
        if math.isinf(seconds):
            excess = "more states than can be counted, or those of binned or Gaussian columns"
        raise InputError(
            f'An exact answer would enumerate {excess}. Use method="sample", which estimates it '
            "from samples."
        )

    def listed(self, *, hidden: bool = False) -> np.ndarray:
        """A mask of the units to enumerate. Only a pairwise G has closed sums over the others."""
        visible = np.arange(len(self.free)) < self.structure.space.num_visible
        return self.free & (visible | hidden | (not self.structure.pairwise))

    def listing_cost(self, listed: np.ndarray) -> tuple[float, float]:
        """How many states `every_state` has, and about how many seconds each takes."""
        columns, bits = self.model.columns, log2_states(self.structure.space, listed)
        endless = columns.space.real | np.isin(columns.owner, list(columns.binned))
        seconds = self.seconds_of(exact.cost(self.structure, self.free & ~listed))
        if self.structure.normalised:  # its parameters do not show the work of sharing them
            seconds = _UNIT_SECONDS * self.model.width
        count = math.inf if bits > 200 or endless[listed].any() else 2**bits
        return count, seconds + _UNIT_SECONDS * len(listed)

    def every_state(self, listed: np.ndarray, beta: float = 1) -> Batches:
        """Of the `listed` units, each with log Σ exp βG over the other free ones, which are 0."""
        structure = in_float64(self.structure)
        step = 1 << max(4, (_STEP // len(listed)).bit_length())
        if structure.pairwise:  # the −z²/2 of a clamped real unit is a constant
            structure, beta = structure.with_arrays([beta * x for x in structure.arrays]), 1
        for states in exact.states(structure.space, self.units, listed, step):
            if (summed := self.free & ~listed).any():
                yield states, exact.log_sum(structure, states, summed)
            else:
                yield states, beta * host_goodness(structure, states)

    def exact_samples(self, key: jax.Array, default: int) -> Iterator[np.ndarray]:
        """Of a directed model, as rows."""
        count, size = self.num_samples or default, len(self.free)
        if self.effort is not None:
            count = min(count, self.budget // size)
        elif self.num_samples is None:
            count = min(count, int(_DRAWING_SECONDS / (_VALUE_SECONDS * size * self.model.width)))
        return sampling.chunks(self.model, key, max(count, NUM_CHAINS), given=self.given)


class Chains:
    """Under exp(G / temperature), and at equilibrium if the meter's effort gets them there.

    Attributes:
        doubts: Why equilibrium is not confirmed.
    """

    def __init__(
        self, ensemble: Ensemble, key: jax.Array, meter: Meter, temperature: float = 1
    ) -> None:
        model, patient = ensemble.model, ensemble.effort is not None
        heated = sampling.heated(ensemble.structure, model.coding(), temperature)
        (self._structure, coding, beta), (key, self._key) = heated, jax.random.split(key)
        starts = Starts(coding, ensemble.given, None, NUM_CHAINS)
        free = temperature == 1 and ensemble.given is None and rejection.serves(self._structure)
        self._exact = rejection.samples(model, key) if free else None
        quick = self._structure if self._exact else efforts.quickened(self._structure, key)
        self._request = Request(quick, starts, NUM_CHAINS, beta, meter, ancestors=[])
        self._choice = equilibrium.Choice(iter(()), 1)
        if not self._exact:
            self._choice = equilibrium.choose(self._request, key, ladder_of(model), patient=patient)
        self._ensemble, self._coding, self._count, self._spacing = ensemble, coding, 0, 1
        self.doubts, self._random = self._request.doubts, generator(self._key)

    def __str__(self) -> str:
        if self._exact:
            return f"{self._count:,} exact samples"
        seen = ". ".join(self.doubts or self._request.findings)
        return f"{self._count:,} draws, {self._spacing} sweeps apart in each chain. {seen}"

    @property
    def effective(self) -> float:
        """About how many independent samples the draws so far are worth, at the least."""
        chains = NUM_CHAINS if self._choice.replica_sets is None else tempered.NUM_SETS
        return max(chains, self._count * min(1, self._spacing / self._choice.time))

    def goodness(self, states: np.ndarray) -> np.ndarray:
        """G / temperature: [draws, units] -> [draws]."""
        goodness = compiled_goodness(self._structure, states)
        return self._request.beta * np.asarray(goodness, np.float64)

    def decoded(self, states: np.ndarray) -> np.ndarray:
        starts, indices = self._request.starts, np.zeros(len(states), int)
        rows = starts.decode(jnp.asarray(states), indices)
        return starts.within_bins(self._random, rows, indices)

    def draws(self, default: int, share: float = 1) -> Batches:
        """States ([NUM_CHAINS, units]) and their lineages: a number for each chain or ancestor.

        With no `num_samples` or `effort`, up to `default` in that `share` of several seconds.
        """
        request, sets, count = self._request, self._choice.replica_sets, self._ensemble.num_samples
        cost = NUM_CHAINS * request.structure.space.size
        if self._exact:
            lineages = np.arange(NUM_CHAINS)
            stream: Batches = ((x, lineages) for x in rejection.batched(self._exact, NUM_CHAINS))
        elif sets is None:
            stream = self._swept(np.concatenate(list(self._choice.chunks)))
        else:
            stream, cost = self._tempered(sets), sets.cost * NUM_CHAINS // tempered.NUM_SETS
        left = request.meter.left
        if count is None and self._ensemble.effort is None:
            left = min(left, efforts.updates_in(share * _DRAWING_SECONDS, request.structure))
        # Closer draws lose nothing but the time that their function takes.
        rounds, sweeps = -(-(count or default) // NUM_CHAINS), left // cost
        self._spacing = max(1, min(sweeps // rounds, math.ceil(self._choice.time)))
        for found in itertools.islice(stream, max(1, min(rounds, sweeps // self._spacing))):
            self._count += NUM_CHAINS
            yield found

    def _swept(self, first: np.ndarray) -> Batches:
        request, indices = self._request, np.arange(NUM_CHAINS)
        lineages = np.array(request.ancestors[:NUM_CHAINS]) if request.ancestors else indices
        _, clamp = request.starts.states(request.structure, self._key, indices, request.beta)
        states = self._coding.encode(jnp.asarray(first))
        for index in itertools.count():
            yield np.asarray(states), lineages
            run = (request.structure, self._key, states, self._spacing, clamp, request.beta)
            states = chain_runs.run_chains(*run, request.meter, first_sweep=index * self._spacing)

    def _tempered(self, sets: tempered.ReplicaSets) -> Batches:
        tops, lineages = sets.draws(self._spacing), np.arange(NUM_CHAINS) % tempered.NUM_SETS
        while True:
            some = itertools.islice(tops, NUM_CHAINS // tempered.NUM_SETS)
            yield np.concatenate(list(some)), lineages


class BatchMeans:
    """The running mean of draws that depend on each other, with its error, by batch means.

    Draws of one lineage go to the same batch. The batches are then independent, however slowly a
    chain moves, and the spread of their means gives the error.

    Attributes:
        least, most: The extremes of each entry so far.
    """

    def __init__(self) -> None:
        self._sums: list[Any] = [0.0] * NUM_BATCHES
        self._counts, self.count = np.zeros(NUM_BATCHES), 0
        self.least, self.most = np.array(np.inf), np.array(-np.inf)

    def add(self, values: np.ndarray, lineages: np.ndarray) -> None:
        """`values` is [draws, ...], and `lineages` is [draws]."""
        for batch in np.unique(lineages % NUM_BATCHES):
            some = values[lineages % NUM_BATCHES == batch]
            self._sums[batch] += some.sum(0, dtype=np.float64)
            self._counts[batch] += len(some)
        self.count += len(values)
        self.least = np.minimum(self.least, values.min(0))
        self.most = np.maximum(self.most, values.max(0))

    def interval(self, effective: float, least: np.ndarray, most: np.ndarray) -> np.ndarray:
        """The mean and its 99% bounds, for values that lie between `least` and `most`: [3, ...].

        A rare value that was drawn too seldom also lowers the spread. So, as Wilson (1927) did for
        a proportion, each bound μ is judged by the variance that there would be if the extreme on
        its side were common enough to put the mean at μ:

            (μ − mean)² = t² variance + z² |μ − mean| |extreme − mean| / effective draws.
        """
        sums, used = np.array(np.broadcast_arrays(*self._sums)), max(2, (self._counts > 0).sum())
        mean = sums.sum(0) / self.count
        residuals = sums - np.multiply.outer(self._counts, mean)
        variance = (residuals**2).sum(0) * used / (used - 1) / self.count**2
        error = special.stdtrit(used - 1, 0.995) * np.sqrt(variance)
        room = np.abs([least - mean, most - mean])
        half = Z_99**2 * room / (2 * effective)
        below, above = np.minimum(room, half + np.hypot(half, error))
        return np.array([mean, mean - below, mean + above])
