"""Models and samples to and from dimod, and samplers in both directions.

boltz has p ∝ exp G and dimod has p ∝ exp(−βE), so E = −G / β. A positive weight makes two units
agree, and dimod's J and h have the opposite sign.
"""

import secrets
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Literal

import numpy as np

from boltz.core import checks, quadratic
from boltz.core.errors import InputError, need
from boltz.core.labels import labels_of, visible_first
from boltz.core.protocols import Model, check_model, columns_of
from boltz.inference.sampling import sample
from boltz.kernels.random import key_of
from boltz.models.graph import GraphMachine
from boltz.models.machine import BoltzmannMachine
from boltz.samplers.external import Dreams

need("dimod", "boltz.interop.dimod")

import dimod  # noqa: E402

__all__ = ["BoltzSampler", "Dreams", "from_bqm", "to_bqm", "to_rows"]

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


def to_bqm(
    model: Model, *, vartype: Any = None, beta: float = 1, offset: float | None = None
) -> dimod.BinaryQuadraticModel:
    """The energy E = −G / β + offset, so that exp(−βE) gives each state the model's probability.

    Args:
        model: Any pairwise model of bits and spins. Each unit, visible or hidden, is a variable,
            called by a graph's `labels` or else by its place in a state.
        vartype: "SPIN" or "BINARY". By default the units' type, and spin if they have both.
        beta: The inverse temperature at which the result will be sampled.
        offset: By default, that which `from_bqm` found, or else 0.

    Returns:
        A binary quadratic model, whose biases have the opposite sign to the model's.
    """
    check_model(model)
    if (structure := model.structure()).normalised:
        raise InputError(
            f"{type(model).__name__} is a directed model, which has no quadratic energy. Use a "
            "GraphMachine, a BoltzmannMachine, an RBM or a DBM."
        )
    structure, beta = quadratic.checked(structure), checks.positive("beta", beta)
    if offset is not None:
        checks.parameter("offset", offset, ())
    constant = getattr(model, "offset", 0.0) if offset is None else beta * float(offset)
    spin = None if vartype is None else _vartype("vartype", vartype) is dimod.SPIN
    return quadratic.bqm_of(structure, labels_of(model), beta=beta, offset=constant, spin=spin)


def from_bqm(
    bqm: dimod.BinaryQuadraticModel,
    *,
    visible: Iterable[Hashable] | None = None,
    beta: float = 1,
    units: Any = None,
) -> GraphMachine:
    """The machine with p ∝ exp(−βE). `to_bqm` with the same β gives back the energies.

    Args:
        bqm: Its variables become the model's `labels`, and its interactions the edges.
        visible: The variables that are the data's columns, in that order. The others follow as
            hidden units. By default all are visible, in the order of `bqm.variables`.
        beta: The inverse temperature.
        units: "spin" or "binary". By default, the vartype.

    Returns:
        A machine in float32. The offset is no part of G, and β times it is kept as `.offset`.
    """
    _check_bqm(bqm)
    beta = checks.positive("beta", beta)
    if units is not None:
        bqm = bqm.change_vartype(_vartype("units", units), inplace=False)
    labels, count = visible_first(bqm.variables, visible, "the binary quadratic model")
    return GraphMachine.from_edges(
        **_goodness_of(bqm, labels, beta),
        num_visible=count,
        labels=labels,
        offset=beta * float(bqm.offset),
    )


def to_rows(samples: dimod.SampleSet, model: Model, *, hidden: bool = False) -> np.ndarray:
    """A sample set as `boltz.sample` would give it: in the model's order and its units' values.

    Args:
        samples: Of either vartype. A sample gets a row for each of its `num_occurrences`.
        model: A model of bits and spins, whose units are named as by `to_bqm`.
        hidden: Whether to return the hidden units too, after the visible ones.

    Returns:
        float32 [reads, visible], or [reads, units] with `hidden`.
    """
    columns = columns_of(model)
    if not columns.space.two_valued.all():
        raise InputError("A sample set holds bits or spins, but the model has other units.")
    width = columns.size if hidden else columns.num_visible
    rows = quadratic.rows_of(samples, labels_of(model)[:width], columns.off[:width])
    rows = model.coding().decode(rows)
    counts = samples.record.num_occurrences
    what = f"{counts.sum():,} reads"
    checks.memory(what, 4 * width * int(counts.sum()), "Take a part of them.", on="host")
    return np.repeat(rows, counts, axis=0)


def _vartype(name: str, value: Any) -> dimod.Vartype:
    value = {"spin": "SPIN", "binary": "BINARY"}.get(str(value), value)
    try:
        return dimod.as_vartype(value)
    except TypeError:
        raise InputError(f'{name} is {value!r}. Use "spin" or "binary".') from None


class BoltzSampler(dimod.Sampler, dimod.Initialized):
    """A dimod sampler that draws from exp(−βE), by default at equilibrium and β = 1.

    It has dimod's `sample_ising` and `sample_qubo` too, which take the options of `sample`.
    """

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
            beta: The inverse temperature, by default 1.
            temperature: In place of `beta`.
            beta_range: Anneals geometrically from the first β to the second, over `num_sweeps`
                sweeps, by default 1,000.
            beta_schedule: Anneals with one sweep at each of these β.
            num_sweeps: Runs a plain Gibbs chain for each read, for exactly this long. Without it
                or annealing, the reads are at equilibrium, or else there is a `MixingWarning`.
            effort: As in `boltz.sample`.
            seed: By default, a random one. The result's `info` holds it, and the last β.
            initial_states: Where the chains start, as in dimod.
            initial_states_generator: What to do if those are too few, as in dimod.
            **unknown: Ignored, with dimod's warning.
        """
        self.remove_unknown_kwargs(**unknown)
        _check_bqm(bqm)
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


def _check_bqm(bqm: Any) -> None:
    if not isinstance(bqm, dimod.BinaryQuadraticModel):
        raise InputError(
            f"bqm is a {type(bqm).__name__}, but must be a dimod.BinaryQuadraticModel. Its "
            "from_ising and from_qubo make one."
        )


def _goodness_of(bqm: Any, labels: Sequence[Hashable], beta: float) -> dict[str, Any]:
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
    found, n = _goodness_of(bqm, labels, beta), len(labels)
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
        checks.parameter("beta_range", beta_range, (2,))
        ends = np.asarray(beta_range, np.float64).tolist()
        first, last = (checks.positive("beta_range", x) for x in ends)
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
