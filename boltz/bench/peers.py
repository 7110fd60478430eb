"""Other libraries' samplers, each used as its documentation advises. They are optional."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from boltz.bench import machine
from boltz.bench.contender import Contender, compiled, timed


class Peer(NamedTuple):
    package: str  # on PyPI
    module: str
    build: Callable[[Any], Contender]  # from a boltz model
    cpu_only: bool = False


def _scikit_learn(model: Any) -> Contender:
    from sklearn.neural_network import BernoulliRBM

    arrays, rbm = model.to_arrays(), BernoulliRBM(model.num_hidden)
    rbm.components_ = arrays["weights"].T  # in Fortran order, as its `fit` leaves them
    rbm.intercept_visible_, rbm.intercept_hidden_ = arrays["visible_bias"], arrays["hidden_bias"]

    def sweeps(v: np.ndarray, num_sweeps: int) -> np.ndarray:
        for _ in range(num_sweeps):
            v = rbm.gibbs(v)
        return v

    def run(seed: int, states: jax.Array, num_sweeps: int) -> tuple[np.ndarray, float]:
        rbm.random_state_ = rng = np.random.RandomState(seed)
        v, seconds = timed(sweeps, np.array(states)[:, : model.num_visible].copy(), num_sweeps)
        # It does not return its hidden units, so the check gets a draw from p(h | v).
        on = expit(v @ arrays["weights"] + arrays["hidden_bias"])
        return np.hstack([v, rng.random(on.shape) < on]), seconds

    return Contender(run, "BernoulliRBM.gibbs; its uniforms are float64")


def _ising(library: Any, model: Any) -> tuple[Any, Any, list[Any], list[np.ndarray]]:
    """For THRML or its fork hamon: the model, its program, its nodes, and those of each colour."""
    models = importlib.import_module(f"{library.__name__}.models")
    nodes = [library.SpinNode() for _ in range(model.num_visible)]
    edges, colours = [(nodes[i], nodes[j]) for i, j in model.edges], model.graph.wiring.colours
    ising = models.IsingEBM(nodes, edges, model.bias[...], model.weights[...], jnp.float32(1))
    members = [np.flatnonzero(colours == colour) for colour in np.unique(colours)]
    blocks = [library.Block([nodes[i] for i in block]) for block in members]
    return ising, models.IsingSamplingProgram(ising, blocks, clamped_blocks=[]), nodes, members


def _block_gibbs(name: str, model: Any) -> Contender:
    import equinox

    thrml = importlib.import_module(name)
    _, program, nodes, members = _ising(thrml, model)
    arrays, rest = equinox.partition(program, equinox.is_array)

    def sweeps(arrays: Any, key: jax.Array, states: jax.Array, num_sweeps: int) -> jax.Array:
        program, everything = equinox.combine(arrays, rest), [thrml.Block(nodes)]
        schedule = thrml.SamplingSchedule(n_warmup=num_sweeps, n_samples=1, steps_per_sample=1)

        def chain(key: jax.Array, state: jax.Array) -> jax.Array:
            start = [state[block] > 0 for block in members]
            return thrml.sample_states(key, program, schedule, start, [], everything)[0][0]

        return jnp.where(jax.vmap(chain)(jax.random.split(key, len(states)), states), 1.0, -1.0)

    return compiled(sweeps, arrays, note="block Gibbs on the same colours, under jit and vmap")


def hamon_tempering(
    model: Any, start: Any, betas: np.ndarray, num_draws: int, rounds: int, num_sweeps: int
) -> Callable:
    """A `mixing.Tracer` of one ladder. A draw takes so many `rounds` of swaps, each of sweeps."""
    import hamon
    from hamon.nrpt import nrpt
    from hamon.observers import NRPTStateObserver

    (ising, program, _, members), observer = _ising(hamon, model), NRPTStateObserver()

    def run(seed: int, states: Any) -> tuple[Any, dict]:
        arguments: tuple = states, [], num_draws * rounds, num_sweeps, jnp.asarray(betas)
        options = {"track_round_trips": False, "observer": observer}
        states, found = nrpt(jax.random.key(seed), ising, program, *arguments, **options)
        return states, found["observations"]

    def trace(seed: int, states: Any) -> tuple[Any, np.ndarray, float]:
        states = states or [start[: len(betas), block] > 0 for block in members]
        (states, coldest), seconds = timed(run, seed, states)
        return states, 2 * np.concatenate(coldest, -1)[rounds - 1 :: rounds].mean(-1).T - 1, seconds

    return trace


def _dwave(model: Any) -> Contender:
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    structure = model.structure()
    if structure.degree is not None:
        ends, weights = tuple(model.edges.T), np.asarray(structure.weights, float)
    else:
        ends = np.triu_indices(model.num_visible, 1)
        weights = np.asarray(structure.weights, float)[ends]
    # dimod's energy is −G.
    problem = dimod.BinaryQuadraticModel.from_numpy_vectors(
        -np.asarray(structure.bias, float), (*ends, -weights), 0.0, dimod.SPIN
    )

    def sample(seed: int, states: jax.Array, num_sweeps: int) -> tuple[np.ndarray, float]:
        found = SimulatedAnnealingSampler().sample(
            problem,
            beta_schedule_type="custom",
            beta_schedule=np.ones(num_sweeps),
            proposal_acceptance_criteria="Gibbs",
            initial_states=(np.array(states, np.int8), range(model.num_visible)),
            seed=seed,
        )
        spins = found.record.sample[:, np.argsort(list(found.variables))]
        return spins, found.info["timing"]["sampling_ns"] / 1e9

    def run(seed: int, states: jax.Array, num_sweeps: int) -> tuple[np.ndarray, float]:
        # Even its sampling time holds the building of neighbour lists, which is no part of a sweep.
        (spins, long), (_, short) = (sample(seed, states, n) for n in (num_sweeps + 1, 1))
        return spins, long - short if long > short else long

    note = (
        "annealing held at β = 1 with Gibbs acceptance; float64; sites in index order; one chain "
        "after another; the difference of its own sampling times at two lengths"
    )
    return Contender(run, note, one_core=True, num_chains=8, num_sweeps=100)


def _pytorch(model: Any) -> Contender:
    import torch

    arrays = model.to_arrays()
    w, a, b = (_tensor(arrays[name]) for name in ("weights", "visible_bias", "hidden_bias"))

    def draw(field: Any) -> Any:
        return torch.rand_like(field).lt_(field.sigmoid_())  # faster than torch.bernoulli

    def sweeps(v: Any, num_sweeps: int) -> tuple[Any, Any]:
        for _ in range(num_sweeps):
            h = draw(torch.addmm(b, v, w))
            v = draw(torch.addmm(a, h, w.T))
        return v, h

    note = "addmm, sigmoid and a comparison with uniforms; eager, with no gradients"
    return _in_torch(sweeps, lambda x: x[:, : len(w)].contiguous(), torch.hstack, note)


def _adabmdca(model: Any) -> Contender:
    import torch
    from adabmDCA.sampling import prepare_sampler

    arrays = model.to_arrays()
    parameters = {"bias": _tensor(arrays["bias"]), "coupling_matrix": _tensor(arrays["weights"])}
    # Scripted within the first call, where it counts as compiling.
    sampler = functools.cache(lambda: prepare_sampler("gibbs", parameters["bias"].device))
    contender = _in_torch(
        lambda chains, num_sweeps: sampler()(chains, parameters, num_sweeps, 1.0),
        lambda codes: torch.nn.functional.one_hot(codes.long(), model.num_states).float(),
        lambda chains: chains.argmax(-1),
        "its own choice of Gibbs sampler (TorchScript, or Triton on a GPU); sites drawn at random",
    )
    return contender._replace(num_sweeps=5) if machine.on_cpu() else contender


def _tensor(array: Any) -> Any:
    import torch

    if not machine.on_cpu() and not torch.cuda.is_available():
        raise RuntimeError("this PyTorch cannot use the accelerator that JAX is on")
    return torch.tensor(np.asarray(array), device="cpu" if machine.on_cpu() else "cuda")


def _in_torch(sweeps: Callable, encode: Callable, decode: Callable, note: str) -> Contender:
    import torch

    torch.set_num_threads(machine.num_cores())
    wait = (lambda: None) if machine.on_cpu() else torch.cuda.synchronize

    def run(seed: int, states: jax.Array, num_sweeps: int) -> tuple[np.ndarray, float]:
        torch.manual_seed(seed)
        chains = encode(_tensor(states))
        wait()
        with torch.no_grad():
            chains, seconds = timed(lambda: (sweeps(chains, num_sweeps), wait())[0])
        return decode(chains).cpu().numpy(), seconds

    def device_bytes(states: jax.Array, num_sweeps: int) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run(0, states, num_sweeps)
        return int(torch.cuda.max_memory_allocated() - before)

    return Contender(run, note, device_bytes=None if machine.on_cpu() else device_bytes)


PEERS = {
    "scikit-learn": Peer("scikit-learn", "sklearn", _scikit_learn, cpu_only=True),
    "pytorch": Peer("torch", "torch", _pytorch),
    "thrml": Peer("thrml", "thrml", functools.partial(_block_gibbs, "thrml")),
    "hamon": Peer("hamon", "hamon", functools.partial(_block_gibbs, "hamon")),
    "dwave-samplers": Peer("dwave-samplers", "dwave.samplers", _dwave, cpu_only=True),
    "adabmDCA": Peer("adabmDCA", "adabmDCA", _adabmdca),
}
