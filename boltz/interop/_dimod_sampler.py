"""`boltz.sample` behind dimod's interface."""

import secrets
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np

from boltz.core import checks, quadratic
from boltz.core.errors import InputError
from boltz.core.extras import need
from boltz.inference.sampling import sample
from boltz.kernels.random import key_of
from boltz.models.graph import GraphMachine
from boltz.models.machine import BoltzmannMachine

need("dimod", "boltz.interop.dimod")

import dimod  # noqa: E402

_ANNEALING_SWEEPS = 1000
_DENSE = 8  # a graph with one in so many of all the pairs is swept as a matrix
_PARAMETERS = (
    "num_reads",
    "beta",
    "temperature",
    "beta_range",
    "beta_schedule",
    "num_sweeps",
    "effort",
    "seed",
    "initial_states",
    "initial_states_generator",
)


class BoltzSampler(dimod.Sampler, dimod.Initialized):
    """A dimod sampler that draws from exp(−βE), by default at equilibrium and β = 1."""

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in _PARAMETERS}

    @property
    def properties(self) -> dict[str, Any]:
        return {}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int | None = None,
        beta: float | None = None,
        temperature: float | None = None,
        beta_range: Sequence[float] | None = None,
        beta_schedule: Sequence[float] | None = None,
        num_sweeps: int | None = None,
        effort: int | None = None,
        seed: int | None = None,
        initial_states: Any = None,
        initial_states_generator: Literal["none", "tile", "random"] = "random",
        **unknown: Any,
    ) -> dimod.SampleSet:
        """Returns a record for each read, with its energy under `bqm`.

        Args:
            bqm: The energy.
            num_reads: By default the number of initial states, or else 1.
            beta, temperature: Either one. By default 1.
            beta_range: Anneals geometrically from the first β to the second, over `num_sweeps`
                sweeps, by default 1,000.
            beta_schedule: Anneals with one sweep at each of these β.
            num_sweeps: Runs a plain Gibbs chain for each read, for exactly this long. Without it
                or annealing, the reads are at equilibrium, or else there is a `MixingWarning`.
            effort: As in `boltz.sample`.
            seed: By default, a random one.
            initial_states, initial_states_generator: Where the chains start, as in dimod.
        """
        self.remove_unknown_kwargs(**unknown)
        check_bqm(bqm)
        seed = secrets.randbits(32) if seed is None else checks.whole("seed", seed, 0)
        count = None if num_reads is None else checks.whole("num_reads", num_reads, 1)
        size = 4 * (count or 1) * bqm.num_variables
        checks.memory(f"{count or 1:,} reads", size, "Lower num_reads.", on="host")
        beta, plan = _plan(beta, temperature, beta_range, beta_schedule, num_sweeps)
        labels, init = list(bqm.variables), None
        if initial_states is not None:
            options = (initial_states, initial_states_generator, count, seed % 2**32)
            try:
                starts = self.parse_initial_states(bqm, *options).initial_states
            except ValueError as error:
                raise InputError(f"initial_states cannot be used: {error}.") from error
            off = np.full(len(labels), min(bqm.vartype.value), np.float32)
            init, count = quadratic.rows_of(starts, labels, off), len(starts)
        rows = np.empty((count or 1, 0))
        if labels:
            model = _machine(bqm, labels, beta)
            rows = sample(model, key_of(seed), len(rows), init=init, effort=effort, **plan)
        info = {"beta": beta, "seed": seed}
        return dimod.SampleSet.from_samples_bqm((rows.astype(np.int8), labels), bqm, info=info)


def check_bqm(bqm: Any) -> None:
    if not isinstance(bqm, dimod.BinaryQuadraticModel):
        raise InputError(
            f"bqm is a {type(bqm).__name__}, but must be a dimod.BinaryQuadraticModel. Its "
            "from_ising and from_qubo make one."
        )


def goodness_of(bqm: Any, labels: Sequence[Hashable], beta: float) -> dict[str, Any]:
    """G = −β(E − offset), as arguments of `GraphMachine.from_edges`."""
    linear, (i, j, couplings), _ = bqm.to_numpy_vectors(list(labels), sort_indices=True)
    bias, weights = (-beta * np.asarray(x, np.float64) for x in (linear, couplings))
    remedy = "but must be finite in float32. Scale it, or lower beta."
    for k in np.flatnonzero(~(np.abs(bias) <= np.finfo(np.float32).max))[:1]:
        raise InputError(f"β times the bias of {labels[k]!r} is {-bias[k]}, {remedy}")
    for k in np.flatnonzero(~(np.abs(weights) <= np.finfo(np.float32).max))[:1]:
        pair = (labels[i[k]], labels[j[k]])
        raise InputError(f"β times the bias of {pair!r} is {-weights[k]}, {remedy}")
    edges = np.stack([i, j], 1).astype(np.int64)
    return {"edges": edges, "weights": weights, "bias": bias, "units": bqm.vartype.name.lower()}


def _machine(bqm: Any, labels: Sequence[Hashable], beta: float) -> Any:
    """It has no labels and no offset, so that problems of one shape share their programs."""
    found, n = goodness_of(bqm, labels, beta), len(labels)
    if n > 64 and _DENSE * len(found["edges"]) < n * (n - 1) // 2:
        return GraphMachine.from_edges(**found)
    half = np.zeros((n, n), np.float32)
    half[tuple(found.pop("edges").T)] = found.pop("weights")
    return BoltzmannMachine.from_arrays(weights=half + half.T, **found)


def _plan(
    beta: Any, temperature: Any, beta_range: Any, beta_schedule: Any, num_sweeps: Any
) -> tuple[float, dict[str, Any]]:
    """Returns the last β, and the options of `boltz.sample` for the machine at that β."""
    options = {
        "beta": beta,
        "temperature": temperature,
        "beta_range": beta_range,
        "beta_schedule": beta_schedule,
    }
    if len(given := [name for name, value in options.items() if value is not None]) > 1:
        raise InputError(f"Both {given[0]} and {given[1]} are given. Give one or the other.")
    if beta_range is not None:
        first, last = (checks.positive("beta_range", x) for x in _pair(beta_range))
        count = _ANNEALING_SWEEPS if num_sweeps is None else num_sweeps
        beta_schedule = np.geomspace(last, first, checks.whole("num_sweeps", count, 1))[::-1]
    if beta_schedule is None:
        if temperature is not None:
            beta = 1 / checks.positive("temperature", temperature)
        beta = checks.positive("beta", 1 if beta is None else beta, or_zero=True)
        return beta, {"num_sweeps": num_sweeps}
    checks.parameter("beta_schedule", beta_schedule, (None,))
    betas = np.asarray(beta_schedule, np.float64)
    if not len(betas) or betas.min() < 0 or not betas[-1]:
        raise InputError("beta_schedule must list numbers of 0 or more, and end above 0.")
    if num_sweeps not in (None, len(betas)):
        raise InputError(
            f"num_sweeps is {num_sweeps}, but beta_schedule has a β for each of {len(betas)} "
            "sweeps. Leave num_sweeps unset."
        )
    # No temperature is infinite, but in float32 this one is as good.
    temperatures = 1 / np.maximum(betas / betas[-1], 1e-30)
    return float(betas[-1]), {"num_sweeps": len(betas), "temperature": temperatures}


def _pair(beta_range: Any) -> list[float]:
    checks.parameter("beta_range", beta_range, (2,))
    return np.asarray(beta_range, np.float64).tolist()
