"""The distribution that an average is taken under: all its states, or draws from it."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, values
from boltz.core.coding import Rows
from boltz.core.errors import InputError
from boltz.core.protocols import checked_structure, columns_of, ladder_of
from boltz.core.structures import Structure, compiled_goodness, in_float64
from boltz.evaluation import thermal
from boltz.inference import effort as efforts
from boltz.inference import equilibrium, escalation, exact, patterns, running, sampling, tempered
from boltz.inference.meter import Meter
from boltz.inference.request import Request
from boltz.inference.starts import Starts, bin_generator, checked_rows

NUM_CHAINS = 2 * equilibrium.NUM_PAIRS  # as in the trial, whose compiled sweeps then serve
DRAWING_SECONDS = 8  # about the most that draws take, unless their number or the effort is given
_MOMENT_SECONDS = 2.5e-8  # of one term at one temperature


def held(model: Any, given: Any) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """`given` as one checked row, then as units that are zero where free, and a mask of those."""
    columns, given = columns_of(model), values.readable(model, given, partial=True)
    if given is not None and len(given := checked_rows("given", given, columns)) > 1:
        raise InputError(
            f"given has {len(given)} rows, but an average is under one distribution. Give one row."
        )
    given = Starts(model.coding(), given, None, 1).given
    given = None if given is None else given[:1]
    row = np.full((1, columns.num_visible), np.nan) if given is None else given
    units = Rows(model.coding(), row)[:]
    free = np.pad(np.isnan(units[0]), (0, columns.num_hidden), constant_values=True)
    return given, patterns.with_zeros(units, columns.num_hidden), free


def is_exact(method: str, seconds: float, cheap: float, most: float) -> bool:
    """Whether to enumerate, if that takes about `seconds`, and the effort allows `most`."""
    checks.one_of("method", method, ("auto", "exact", "sample"))
    if method == "exact" and math.isinf(seconds):
        raise InputError(
            "An exact answer would enumerate more states than can be counted, or those of "
            'binned or Gaussian columns. Use method="sample", which estimates it from samples.'
        )
    if method == "exact" and seconds > max(cheap, most):
        raise InputError(
            f"An exact answer would enumerate {seconds / most:.2g} times as many states as the "
            'effort allows. Use method="sample", which estimates it from samples.'
        )
    return method == "exact" or (method == "auto" and seconds <= min(cheap, most))


def seconds_of(effort: int | None, structure: Structure | None) -> float:
    """What the effort is worth in an exact sum, where a term counts as an update. A directed model
    has no structure."""
    if effort is None:
        return efforts.DEFAULT_SECONDS
    pace = 1 / _MOMENT_SECONDS if structure is None else max(1, efforts.terms_in(1, structure))
    return checks.whole("effort", effort, 1) / pace


def exact_moments(
    model: Any, given: Any, temperatures: np.ndarray, method: str, effort: int | None
) -> thermal.Moments | None:
    """Those of G at each temperature, or None if they are to be sampled."""
    structure, (_, units, free) = checked_structure(model), held(model, given)
    terms = 1 if thermal.is_uncoupled(structure) else exact.cost(structure, free)
    seconds = terms / max(1, efforts.terms_in(1, structure))
    seconds += terms * len(temperatures) * _MOMENT_SECONDS
    if not is_exact(method, seconds, 2 * patterns.CHEAP_SECONDS, seconds_of(effort, structure)):
        return None
    return thermal.of_goodness(in_float64(structure), units, free, 1 / temperatures)


class Ensemble:
    """Chains under exp(G / temperature), at equilibrium if the meter's effort gets them there.

    Attributes:
        doubts: Why equilibrium is not confirmed.
    """

    def __init__(
        self,
        model: Any,
        key: jax.Array,
        given: np.ndarray | None,
        temperature: float,
        meter: Meter,
        *,
        patient: bool,
    ) -> None:
        heated = sampling.heated(checked_structure(model), model.coding(), temperature)
        (self._structure, coding, beta), (key, self._key) = heated, jax.random.split(key)
        starts, quick = Starts(coding, given, None, NUM_CHAINS), efforts.quickened(heated[0], key)
        self._request = Request(quick, starts, NUM_CHAINS, beta, meter, ancestors=[])
        self._choice = escalation.choose(self._request, key, ladder_of(model), patient=patient)
        self._coding, self._count, self._spacing = coding, 0, 1
        self.doubts, self._random = self._request.doubts, bin_generator(self._key)

    def __str__(self) -> str:
        seen = ". ".join(self.doubts or self._request.findings)
        return f"{self._count:,} draws, {self._spacing} sweeps apart in each chain. {seen}"

    @property
    def effective(self) -> float:
        """About how many independent samples the draws so far are worth, at the least."""
        chains = NUM_CHAINS if self._choice.stacks is None else tempered.NUM_STACKS
        return max(chains, self._count * min(1, self._spacing / self._choice.time))

    def goodness(self, states: np.ndarray) -> np.ndarray:
        """G / temperature: [draws, units] -> [draws]."""
        return self._request.beta * np.asarray(
            compiled_goodness(self._structure, states), np.float64
        )

    def decoded(self, states: np.ndarray) -> np.ndarray:
        starts, indices = self._request.starts, np.zeros(len(states), int)
        rows = starts.decode(jnp.asarray(states), indices)
        return starts.within_bins(self._random, rows, indices)

    def draws(self, count: int, seconds: float | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields states ([NUM_CHAINS, units]), and a number for each that is the same for those
        that share a chain or an ancestor.

        It stops after `count` of them, or sooner if the effort or about `seconds` are spent.
        """
        request, stacks = self._request, self._choice.stacks
        if stacks is None:
            stream = self._swept(np.concatenate(list(self._choice.chunks)))
            cost = NUM_CHAINS * request.structure.space.size
        else:
            stream, cost = self._tempered(stacks), stacks.cost * NUM_CHAINS // tempered.NUM_STACKS
        left = request.meter.left
        if seconds is not None:
            left = min(left, efforts.updates_in(seconds, request.structure))
        # Closer draws lose nothing but the time that their function takes.
        rounds, sweeps = -(-count // NUM_CHAINS), left // cost
        self._spacing = max(1, min(sweeps // rounds, math.ceil(self._choice.time)))
        for found in itertools.islice(stream, max(1, min(rounds, sweeps // self._spacing))):
            self._count += NUM_CHAINS
            yield found

    def _swept(self, first: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        request, indices = self._request, np.arange(NUM_CHAINS)
        lines = np.array(request.ancestors[:NUM_CHAINS]) if request.ancestors else indices
        _, clamp = request.starts.states(request.structure, self._key, indices, request.beta)
        states = self._coding.encode(jnp.asarray(first))
        for index in itertools.count():
            yield np.asarray(states), lines
            run = (request.structure, self._key, states, self._spacing, clamp, request.beta)
            states = running.run_chains(*run, request.meter, first_sweep=index * self._spacing)

    def _tempered(self, stacks: tempered.Stacks) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        tops, lines = stacks.draws(self._spacing), np.arange(NUM_CHAINS) % tempered.NUM_STACKS
        while True:
            some = itertools.islice(tops, NUM_CHAINS // tempered.NUM_STACKS)
            yield np.concatenate(list(some)), lines


def drawing(
    num_samples: int | None, default: int, effort: int | None, share: float = 1
) -> tuple[int, float | None]:
    """The arguments of `Ensemble.draws`."""
    if num_samples is not None:
        return checks.whole("num_samples", num_samples, 1), None
    return default, share * DRAWING_SECONDS if effort is None else None
