"""The models that are timed, and where their chains start.

Given a `scale`, each is a seeded stand-in with that many times the usual number of units.
"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core import checks
from boltz.core.errors import InputError
from boltz.data import named
from boltz.data.alignments import PROTEIN, read_fasta
from boltz.data.files import damage
from boltz.data.options import Options
from boltz.kernels import backends
from boltz.learning import defaults, step
from boltz.learning.batches import Batches
from boltz.learning.loop import Stepper
from boltz.learning.start import prepare
from boltz.models.graph import GraphMachine
from boltz.models.machine import BoltzmannMachine
from boltz.models.potts import Potts
from boltz.models.rbm import RBM

PUBLISHED_RBM = "mnist_rbm_cd25.npz"
PROTEIN_FAMILY = "PF00014_mgap6.fasta.gz"

_VISIBLE, _HIDDEN, _SPINS, _SIDE, _SITES = 784, 500, 1024, 64, 53
_INK = 0.13  # the share of MNIST's pixels that are on; a kernel's speed may depend on it
_FIT_STEPS = 200


class Case(NamedTuple):
    description: str
    model: Any
    states: jax.Array  # [chains, units]
    rows: np.ndarray | None = None  # to train on


def rbm(num_chains: int, scale: float | None = None) -> Case:
    """Salakhutdinov and Murray's MNIST RBM if BOLTZ_DATA holds it, and else one of its size."""
    if scale is None and (path := named.find(PUBLISHED_RBM)) is not None:
        model, data = _published(path), named.load_named("binarized_mnist", Options())
        rows, starts = data.train, data.test
        description = "the published 784 × 500 weights, started at test images"
    else:
        rng, shape = np.random.default_rng(0), (_times(_VISIBLE, scale), _times(_HIDDEN, scale))
        biases = [np.full(size, np.log(_INK / (1 - _INK))) for size in shape]
        weights = rng.standard_normal(shape, np.float32) * (0.1 / (scale or 1) ** 0.5)
        model = RBM.from_arrays(weights=weights, visible_bias=biases[0], hidden_bias=biases[1])
        rows = starts = (rng.random((2048, shape[0]), np.float32) < _INK).astype(np.uint8)
        description = f"random {shape[0]:,} × {shape[1]:,} weights{_lack(PUBLISHED_RBM, scale)}"
    states = jnp.pad(_repeated(starts, num_chains), ((0, 0), (0, model.num_hidden)))
    return Case(description, model, states, rows)


def _published(path: Path) -> RBM:
    with damage(str(path)), np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    found = {name: array.shape for name, array in arrays.items()}
    shapes = {
        "weights": (_VISIBLE, _HIDDEN),
        "visible_bias": (_VISIBLE,),
        "hidden_bias": (_HIDDEN,),
    }
    if found != shapes:
        raise InputError(
            f"{path}: found the arrays {found}, but the published RBM has {shapes}. "
            "Save it so, or remove the file to time a random model."
        )
    return RBM.from_arrays(**arrays)


def fully_connected(num_chains: int, scale: float | None = None) -> Case:
    rng, n = np.random.default_rng(0), _times(_SPINS, scale)
    upper = np.triu(rng.standard_normal((n, n), np.float32) * n**-0.5, 1)
    model = BoltzmannMachine.from_arrays(weights=upper + upper.T, bias=np.zeros(n), units="spin")
    description = f"{n:,} spins with couplings from N(0, 1/{n})"
    return Case(description, model, _spins(rng, num_chains, n))


def lattice(num_chains: int, scale: float | None = None) -> Case:
    side = 2 * _times(_SIDE // 2, (scale or 1) ** 0.5)  # an odd side would need a third colour
    edges = GraphMachine.lattice((side, side)).edges
    weights = np.full(len(edges), np.log(1 + np.sqrt(2)) / 2)
    model = GraphMachine.from_edges(edges=edges, weights=weights, bias=np.zeros(side**2))
    description = f"periodic {side} × {side} at the critical coupling, as a general graph"
    return Case(description, model, _spins(np.random.default_rng(0), num_chains, side**2))


def potts(num_chains: int, scale: float | None = None) -> Case:
    """Fitted to the protein family PF00014 if BOLTZ_DATA holds it, and else one of that size."""
    if scale is None and (path := named.find(PROTEIN_FAMILY)) is not None:
        model, starts = _fitted(path)
        origin = f"fitted to PF00014 for {_FIT_STEPS} steps"
    else:
        rng, n, q = np.random.default_rng(0), _times(_SITES, scale), len(PROTEIN)
        upper = rng.standard_normal((n, q, n, q), np.float32)
        upper *= np.triu(np.full((n, n), 0.7 * n**-0.5, np.float32), 1)[:, None, :, None]
        weights = upper + upper.transpose(2, 3, 0, 1)
        model = Potts.from_arrays(weights=weights, bias=rng.normal(0, 1.5, (n, q)))
        starts = rng.integers(q, size=(num_chains, n))
        origin = f"with random couplings{_lack(PROTEIN_FAMILY, scale)}"
    description = f"{model.num_sites} sites of {model.num_states} states, {origin}"
    return Case(description, model, _repeated(starts, num_chains))


@functools.cache
def _fitted(path: Path) -> tuple[Potts, np.ndarray]:
    """A Potts model of an alignment, by the default rule, and the sequences in a fixed shuffle."""
    rows = np.nan_to_num(np.random.default_rng(0).permutation(read_fasta(path, Options()).values))
    start = prepare(Potts(rows.shape[1], len(PROTEIN), rngs=nnx.Rngs(0)), rows)
    settings = defaults.resolve({"steps": _FIT_STEPS}, start)
    stepper = Stepper(Batches(rows, start.model.columns, settings.batch_size, 0))
    with backends.using("jax"):  # so that the model does not depend on what is being timed
        return stepper.advance_to(step.init(start, settings, 0), _FIT_STEPS).average, rows


def check_fits(name: str, num_chains: int, scale: float | None = None) -> None:
    """`name` is that of a function above."""
    usual = {
        "rbm": _VISIBLE + _HIDDEN,
        "fully_connected": _SPINS,
        "lattice": _SIDE**2,
        "potts": _SITES * len(PROTEIN),
    }
    units = _times(usual[name], scale)
    weights = {"rbm": units**2 // 4, "lattice": 4 * units}.get(name, units**2)
    # States, fields and random numbers, in several layouts; weights, and their copies in checks.
    what = f"{num_chains:,} chains of {units:,} units ({name})"
    checks.memory(what, 40 * num_chains * units + 28 * weights, "Use fewer chains.")


def _times(count: int, scale: float | None) -> int:
    return max(2, round(count * (scale or 1)))


def _lack(filename: str, scale: float | None) -> str:
    return f", since BOLTZ_DATA has no {filename}" if scale is None else ""


def _repeated(rows: np.ndarray, count: int) -> jax.Array:
    return jnp.asarray(rows[np.arange(count) % len(rows)], jnp.float32)


def _spins(rng: np.random.Generator, *shape: int) -> jax.Array:
    return jnp.asarray(2 * rng.integers(2, size=shape, dtype=np.int8) - 1, jnp.float32)
