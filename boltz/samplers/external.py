"""Dreams from a dimod sampler, which runs on the host."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boltz.core import checks, quadratic
from boltz.core.errors import InputError
from boltz.core.labels import labels_of
from boltz.core.protocols import Diagnostics, Model, as_model
from boltz.core.structures import Pairwise
from boltz.core.weights import resampled, shares_of
from boltz.samplers.gibbs import Chains, first_states

_SWEEPS = 64  # of a simulated annealer
_HOTTEST = 0.1  # the share of β at which it starts
_PIECE = 2**13  # numbers in each argument of a callback

_OPTIMISERS = (
    "TabuSampler",
    "SteepestDescentSolver",
    "PlanarGraphSolver",
    "TreeDecompositionSolver",
)


class SamplerError(InputError):
    """The sampler raised an exception, which is the cause of this one, or gave no usable reads."""


class Dreams:
    """Any `dimod.Sampler` as the `dream` of `fit`, for a pairwise model of bits and spins.

    Each step is one call of its `sample`, as is each step of a bootstrap replica, so set `steps`
    where calls are dear. Validation uses boltz's own chains. Every read starts afresh, so a model
    that mixes slowly needs more sweeps. Too few or too many reads are resampled. If the sampler
    raises an exception, `fit` stops with an `InputError` whose `run` is the run so far.

    Left alone, an annealer cools to ground states. So what it takes and is not given is filled in:

    - `beta`; or else a `beta_schedule` of 64 sweeps, or `num_sweeps`, of which half cool from β /
      10 and half stay at β; or else a `beta_range` that stays at β.
    - `proposal_acceptance_criteria="Gibbs"`, and `auto_scale=False`.

    Args:
        sampler: It must draw from exp(−βE). One that seeks ground states gives a wrong gradient,
            and D-Wave's optimisers are refused. An exact solver's states are weighted by exp(−βE).
        beta: The β at which it draws; it is sent E = −G / β. By default that at which the given
            `beta_range` or `beta_schedule` ends, or 1 / `temperature`, or else 1. For a device,
            measure it with `boltz.audit`.
        **parameters: For its `sample`. `num_reads` is by default the number of chains. Each call
            has a seed of its own, from the step's key and any `seed` given here.

    Attributes:
        parameters: Those given, and those filled in.
        num_calls: How many calls have been made.
    """

    def __init__(self, sampler: Any, *, beta: float | None = None, **parameters: Any) -> None:
        checks.has_methods("sampler", sampler, "sample", "parameters")
        _check_draws(sampler)
        self.sampler, self.num_calls = sampler, 0
        self._takes = {*(sampler.parameters or ()), *inspect.signature(sampler.sample).parameters}
        given = {name: value for name, value in parameters.items() if value is not None}
        self._seed = checks.whole("seed", given.pop("seed", 0), 0)
        if "num_reads" in given:
            given["num_reads"] = checks.whole("num_reads", given["num_reads"], 1)
        self.beta = checks.positive("beta", _last_beta(given) if beta is None else beta)
        self.parameters = _for_equilibrium(self._takes, given, self.beta) | given
        self._latest: tuple[Any, Any] | None = None

    def init(self, key: jax.Array, model: Model, num_chains: int) -> Chains:
        """Noise, which costs no call."""
        structure: Any = quadratic.checked(as_model(model).structure())
        labels = labels_of(model)
        ends = np.asarray(structure.wiring.ends).tolist() if structure.degree else []
        self._check_graph(labels, ((labels[i], labels[j]) for i, j in ends))
        return Chains(first_states(key, model, self.parameters.get("num_reads", num_chains)))

    def step(self, key: jax.Array, model: Model, state: Chains) -> tuple[Chains, Diagnostics]:
        """Returns the next state, and the diagnostic `reads`: how many samples came back.

        Call it outside `jit` if you can. Inside, it is a host callback, which passes on only the
        text of an exception, and which hangs on one core if the sampler itself uses JAX.
        """
        shape, labels = state.states.shape, labels_of(model)
        arguments = (jax.random.bits(key, (2,), np.uint32), quadratic.checked(model.structure()))

        def draw(bits: np.ndarray, structure: Pairwise) -> Any:
            return self._draw(bits, structure, labels, shape[0])

        results = tuple(jax.ShapeDtypeStruct(x, np.float32) for x in (shape, ()))
        states, reads = _on_host(draw, results, arguments)
        return Chains(model.coding().decode(jnp.array(states))), {"reads": jnp.array(reads)}

    def _draw(
        self, bits: np.ndarray, structure: Pairwise, labels: Sequence[Hashable], count: int
    ) -> Any:
        # A record looks at the coming step's dreams, which must not be paid for twice.
        arrays = [x.tobytes() for x in jax.tree.leaves((bits, structure))]
        asked = (arrays, structure.space, labels, count)
        if self._latest is None or self._latest[0] != asked:
            rng = np.random.default_rng([*bits.tolist(), self._seed])
            try:
                self._latest = asked, self._call(structure, labels, count, rng)
            except InputError as error:
                raise SamplerError(str(error)) from error
            except Exception as error:  # the sampler is the user's own code, or a service
                raise SamplerError(
                    f"{type(self.sampler).__name__} failed in call {self.num_calls}: "
                    f"{type(error).__name__}: {error}"
                ) from error
        return self._latest[1]

    def _call(
        self, structure: Pairwise, labels: Sequence[Hashable], count: int, rng: np.random.Generator
    ) -> Any:
        bqm = quadratic.bqm_of(structure, labels, beta=self.beta)
        self._check_graph(labels, bqm.quadratic)
        ours = {"num_reads": count, "seed": int(rng.integers(2**31 - 1))}
        ours = {name: value for name, value in ours.items() if name in self._takes}
        self.num_calls += 1
        samples = self.sampler.sample(bqm, **self.parameters | ours)
        if not len(samples):
            raise InputError(
                f"{type(self.sampler).__name__} returned no samples. Check its parameters."
            )
        rows = quadratic.rows_of(samples, labels, structure.space.off)
        shares = samples.record.num_occurrences.astype(float)
        reads = np.float32(shares.sum())
        if "num_reads" not in self._takes and _lists_every_state(rows, shares):
            energies = self.beta * bqm.energies(samples)
            shares = np.exp(energies.min() - energies)
        # Of `count` reads, each is taken once. The sampler may have sorted them by energy.
        return rows[rng.permutation(resampled(shares_of(shares), count, rng.random()))], reads

    def _check_graph(self, labels: Iterable[Hashable], pairs: Iterable[tuple[Any, Any]]) -> None:
        if (adjacency := getattr(self.sampler, "adjacency", None)) is None:
            return
        remedy = (
            "Build the model on the sampler's own graph, with GraphMachine.from_networkx("
            "sampler.to_networkx_graph()), or wrap the sampler in a composite that embeds."
        )
        name = type(self.sampler).__name__
        for label in labels:
            if label not in adjacency:
                raise InputError(f"The model has the node {label!r}, which {name} lacks. {remedy}")
        for u, v in pairs:
            if v not in adjacency[u]:
                raise InputError(f"The model has the edge {(u, v)!r}, which {name} lacks. {remedy}")


def _check_draws(sampler: Any) -> None:
    """Refuses D-Wave's optimisers, also within a composite."""
    if (name := type(sampler).__name__) in _OPTIMISERS:
        raise InputError(
            f"{name} seeks ground states and draws from no exp(−βE), so it would train a wrong "
            "model. Use a sampler that has a β, such as SimulatedAnnealingSampler."
        )
    for child in getattr(sampler, "children", ()):
        _check_draws(child)


def _on_host(function: Callable[..., Any], results: Any, arguments: tuple[Any, ...]) -> Any:
    """`function` of NumPy arrays, whether or not `arguments` are being traced."""
    leaves, tree = jax.tree.flatten(arguments)
    if not any(isinstance(x, jax.core.Tracer) for x in leaves):
        return function(*jax.tree.map(np.asarray, arguments))
    shapes = [x.shape for x in leaves]

    def joined(pieces: list[list[jax.Array]]) -> Any:
        whole = (np.concatenate(x).reshape(shape) for x, shape in zip(pieces, shapes, strict=True))
        return function(*jax.tree.unflatten(tree, whole))

    # XLA copies a large argument on another thread. On one core, that would wait for ever.
    pieces = [jnp.split(jnp.ravel(x), list(range(_PIECE, x.size, _PIECE))) for x in leaves]
    return jax.pure_callback(joined, results, pieces, vmap_method="sequential")


def _last_beta(given: dict[str, Any]) -> Any:
    for name in ("beta_schedule", "beta_range"):
        if np.size(given.get(name, ())):
            return np.ravel(given[name])[-1]
    return 1 / checks.positive("temperature", given.get("temperature", 1))


def _for_equilibrium(takes: set[str], given: dict[str, Any], beta: float) -> dict[str, Any]:
    """Left alone, an annealer cools until it freezes, and a QPU rescales what it is sent."""
    # Metropolis in a fixed order flips every spin of a flat model in each sweep, and never mixes.
    found: dict[str, Any] = {"auto_scale": False, "proposal_acceptance_criteria": "Gibbs"}
    if "beta_schedule" in given:
        found["beta_schedule_type"] = "custom"
    elif given.keys() & {"beta_range", "temperature"}:
        pass
    elif "beta" in takes:
        found["beta"] = beta
    elif {"beta_schedule", "beta_schedule_type"} <= takes and "beta_schedule_type" not in given:
        sweeps = checks.whole("num_sweeps", given.get("num_sweeps", _SWEEPS), 1)
        count = max(1, sweeps // given.get("num_sweeps_per_beta", 1))
        # It cools for half of its sweeps, and then stays at β to catch up.
        shares = np.append(np.geomspace(_HOTTEST, 1, count // 2), np.ones(count - count // 2))
        found |= {"beta_schedule_type": "custom", "beta_schedule": beta * shares}
    elif "beta_range" in takes:
        found |= {"beta_range": (beta, beta), "num_sweeps": _SWEEPS}
    return {name: value for name, value in found.items() if name in takes}


def _lists_every_state(rows: np.ndarray, counts: np.ndarray) -> bool:
    """As an exact solver does, whose answer is the distribution only once it is weighted."""
    once = len(rows) == 2 ** rows.shape[1] and (counts == 1).all()
    return bool(once) and len(np.unique(rows, axis=0)) == len(rows)
