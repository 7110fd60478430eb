"""Annealing and tempering along a mixture's path and along earlier models, against enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from cases import only

from boltz.core.path import Path
from boltz.inference import annealing, overdispersed
from boltz.kernels import paths, sweeps
from boltz.samplers import tempering

pytestmark = pytest.mark.exactness

NAMES = ["bm-table", "rbm-groups", "dbm-table", "graph", "mlp-table"]
every_path = pytest.mark.parametrize(
    ("name", "kind"),
    only(
        [("rbm-groups", "mixture"), ("dbm-table", "trajectory")],
        [(name, kind) for name in NAMES for kind in ("mixture", "trajectory")],
    ),
)


def path_to(model, kind):
    """Poor ones, which must cost only time."""
    structure, rng = model.structure(), np.random.default_rng(0)
    if kind == "trajectory":
        shares = np.array([0.1, -0.4, 0.6], np.float32)
        return Path.along(structure, tuple(np.multiply.outer(shares, x) for x in structure.arrays))
    states = np.asarray(sweeps.noise(jax.random.key(1), 4, structure.space))
    base = overdispersed.mixture(structure.space, np.vstack([states, states[:1]]), np.arange(3))
    return Path(structure, base._replace(sags=rng.normal(0, 2, 3).astype(np.float32)))


@every_path
@pytest.mark.full(beyond=1)
def test_annealing_is_unbiased_in_both_directions(name, kind, key):
    model = zoo.MATRIX[name]()
    path, exact, betas = path_to(model, kind), ref.Exact(model), annealing.even_schedule(48)
    truth = ref.log_z(model) - model.coding().log_volume()
    forward = annealing.log_mean(annealing.forward(path, key, 20_000, betas).log_weights[None])
    states = model.coding().encode(jnp.float32(exact.draw(20_000)))
    back = annealing.log_mean(-annealing.reverse(path, key, states, betas)[None])
    assert abs(forward.value - truth) < 1.6 * forward.error < 0.1  # four standard errors
    assert abs(-back.value - truth) < 1.6 * back.error < 0.1


def tempered(path, key, num_stacks):
    noise = sweeps.noise(key, num_stacks, path.structure.space)
    replicas = tempering.Replicas.of(jnp.tile(noise, (4, 1, 1)), jnp.array([0, 0.3, 0.8, 1]))
    for index in range(30):
        replicas, _ = tempering.run(path, jax.random.fold_in(key, index), replicas, None, 1)
    return replicas.states[-1]


@every_path
@pytest.mark.full(beyond=1)
def test_tempering_reaches_the_exact_distribution(name, kind, key):
    model = zoo.MATRIX[name]()
    states = model.coding().decode(tempered(path_to(model, kind), key, 10_000))
    assert ref.Exact(model).p_value(states) > ref.THRESHOLD
    assert ref.Exact(model, temperature=1.3).p_value(states) < ref.THRESHOLD


def test_swaps_without_their_test_fail(key, monkeypatch):
    model = zoo.machine(5, 0, scale=1.5)  # of a size that no other test has compiled
    monkeypatch.setattr(paths, "increment", lambda _, swept, *betas: 0 * swept.gaps)
    states = tempered(Path.along(model.structure(), ()), key, 10_001)
    assert ref.Exact(model).p_value(states) < ref.THRESHOLD


@pytest.mark.parametrize("kind", ["mixture", "trajectory"])
def test_a_path_lowers_with_accurate_products(kind, key):
    path = path_to(zoo.MATRIX["rbm"](), kind)
    states, betas = jnp.zeros((3, 8, 7)), jnp.array([0, 0.5, 1])
    for traced in (
        paths.across.trace(path, key, states[0], betas, None, 0),
        tempering.run.trace(path, key, tempering.Replicas.of(states, betas), None, 2),
    ):
        text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
        products = [line for line in text.splitlines() if "dot_general" in line]
        assert products
        assert all(map(ref.is_unrounded, products))
