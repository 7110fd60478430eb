"""The accelerators' sweeps against the sequential ones, draw for draw."""

import dataclasses
import itertools
import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from cases import full

import boltz
from boltz.kernels import backends, fixed_point, split, sweeps

pytestmark = pytest.mark.exactness

TABLE = ["binary", zoo.THREE, "spin", boltz.Categorical(21), boltz.Categorical(2)] * 9
TRIPLETS = list(itertools.combinations(range(24), 3))[::7]
MODELS = {
    "bm": lambda: zoo.machine(200, 101, "spin", "binary", scale=0.15),
    "bm-few": lambda: zoo.machine(4, 3),
    "bm-one-unit": lambda: zoo.machine(1, 0),
    "bm-table": lambda: zoo.machine(45, 37, TABLE, scale=0.3),
    "bm-gaussian": lambda: zoo.machine(60, 11, [zoo.REAL, zoo.REAL, zoo.THREE] * 20, scale=0.05),
    "semi-rbm": lambda: zoo.semi_rbm(40, 20, scale=0.3),
    "potts": lambda: zoo.potts(30, 21, scale=0.3),
    "maxent": lambda: zoo.maxent(24, "spin", synchrony=True, triplets=TRIPLETS, scale=0.15),
    "maxent-bits": lambda: zoo.maxent(24, synchrony=True, scale=0.3),
    "mlp": lambda: zoo.network(20, 6, hidden_units="spin"),
    "mlp-table": lambda: zoo.mlp(9, [*TABLE[:3] * 2, boltz.Categorical(14), *TABLE[4:6]]),
    "blocks": zoo.MATRIX["blocks-categorical"],
    "rbm": lambda: zoo.rbm(37, 19, "binary", "spin", scale=0.3),
    "dbm-table": lambda: zoo.dbm(45, (7, 9, 5), TABLE, "spin", scale=0.4),
}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """So that these models span several, with few chains."""
    monkeypatch.setattr(fixed_point, "_PASS_PRODUCTS", 0)
    monkeypatch.delenv("BOLTZ_BACKEND", raising=False)


def case(name, variant, num_chains=50):
    """With "shared" the chains share a β and a base. With "own" they share nothing."""
    structure, rng = MODELS[name]().structure(), np.random.default_rng(0)
    states = sweeps.noise(jax.random.key(1), num_chains, structure.space)
    if variant == "plain":
        return structure, states, np.ones(2, "f4"), {}
    shape = states.shape if variant == "own" else states.shape[1:]
    bias, base = rng.normal(size=(2, *shape)).astype(np.float32)
    betas, options = 1.5 * rng.random((2, *shape[:-1]), np.float32), {"base": base, "precision": 1}
    if variant == "own":
        betas[:, :2] = 0, 1
        options["clamp"] = rng.random(shape) < 0.3
        options["chains"] = rng.integers(2**32, size=num_chains, dtype=np.uint32)
    if structure.pairwise:
        structure = dataclasses.replace(structure, bias=bias)
    return structure, states, betas, options


def run(backend, structure, states, betas, options):
    with backends.using(backend):
        return sweeps.along(structure, jax.random.key(0), states, betas, **options)


def assert_same(backend, structure, *arguments):
    found, expected = (run(x, structure, *arguments) for x in (backend, "jax"))
    real = structure.space.real
    assert found[0].dtype == found[1].dtype == jnp.float32
    np.testing.assert_array_equal(found[0][:, ~real], expected[0][:, ~real])
    np.testing.assert_allclose(found[0][:, real], expected[0][:, real], atol=1e-4)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-4, rtol=1e-5)


QUICK = [
    ("bm", "own", "gpu"),
    ("bm-table", "own", "parallel"),
    ("potts", "shared", "gpu"),
    ("bm-gaussian", "own", "parallel"),
    ("maxent", "own", "parallel"),
    ("mlp-table", "own", "parallel"),
    ("rbm", "shared", "gpu"),
]
EVERY = itertools.product(MODELS, ("plain", "shared", "own"), ("parallel", "gpu"))


@pytest.mark.parametrize(
    ("name", "variant", "backend"), [*QUICK, *full(*(x for x in EVERY if x not in QUICK))]
)
def test_sweeps_match_the_sequential_ones_draw_for_draw(name, variant, backend):
    assert_same(backend, *case(name, variant))


@pytest.mark.parametrize("backend", ["parallel", *full("gpu")])
def test_a_strongly_coupled_chain_gets_a_pass_for_each_unit(backend, key):
    """Each spin copies the one before it, so a pass carries the first one's flip a single site."""
    n = 123
    links = np.diag(40.0 * np.arange(n - 1, 0, -1), 1)
    bias = np.eye(n)[0] * 1e4
    model = boltz.BoltzmannMachine.from_arrays(weights=links + links.T, bias=bias, units="spin")
    with backends.using(backend):
        assert (boltz.sweep(model, key, -np.ones((3, n))) == 1).all()


def test_strongly_coupled_real_units_match():
    n = 70
    model = boltz.BoltzmannMachine.from_arrays(
        weights=-0.99 * (1 - np.eye(n)), bias=np.ones(n), units=zoo.REAL
    )
    states = sweeps.noise(jax.random.key(1), 5, model.columns.space)
    assert_same("parallel", model.structure(), states, np.ones(2, "f4"), {})


def test_weights_that_are_not_numbers_end_the_sweep(key):
    structure = zoo.potts(12, 3).structure()
    structure = dataclasses.replace(structure, weights=structure.weights * jnp.nan)
    states = sweeps.noise(key, 4, structure.space)
    assert np.isnan(run("parallel", structure, states, np.ones(1, "f4"), {})[1]).all()


def test_it_works_under_vmap_and_a_users_shard_map(key):
    model = zoo.machine(20, 5, scale=0.3)
    states = boltz.Gibbs().init(key, model, 12).states.reshape(3, 4, 25)
    mesh = jax.make_mesh((1,), ("chains",), axis_types=(jax.sharding.AxisType.Auto,))

    def swept(backend):
        each = jax.vmap(lambda x: boltz.sweep(model, key, x, num_sweeps=2))
        specs = {"in_specs": jax.P("chains"), "out_specs": jax.P("chains")}
        with backends.using(backend):
            return jax.jit(jax.shard_map(each, mesh=mesh, **specs))(states)

    np.testing.assert_array_equal(swept("parallel"), swept("jax"))


@pytest.mark.full
@pytest.mark.parametrize("name", ["bm-table", "bm-gaussian", "maxent"])
def test_it_works_with_64_bit_defaults(name):
    with jax.enable_x64():
        assert_same("gpu", *case(name, "own"))


def test_the_parts_sum_to_the_weights_exactly():
    rng = np.random.default_rng(0)
    weights = (rng.normal(size=5000) * 10 ** rng.uniform(-20, 20, 5000)).astype(np.float32)
    parts = np.array(jax.jit(split.parts_of)(weights), np.float64)
    np.testing.assert_array_equal(parts.sum(0), weights)


@pytest.mark.parametrize("off", [0, -1])
@pytest.mark.parametrize("num_parts", [1, 2, 3])
def test_it_takes_three_parts_to_reach_float32(num_parts, off, monkeypatch):
    monkeypatch.setattr(split, "NUM_PARTS", num_parts)
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(45, 77)).astype(np.float32)
    states = np.where(rng.random((77, 33)) < 0.5, 1.0, off)

    @jax.jit
    def both_ways(weights, states):
        factor = split.Factor.of(weights)
        return jnp.stack([factor @ states, factor.of_rows(states.T).T])

    exact = weights.astype(np.float64) @ states
    errors = np.asarray(both_ways(weights, states.astype(jnp.bfloat16))) - exact
    relative = np.linalg.norm(errors, axis=(1, 2)) / np.linalg.norm(exact)
    assert ((relative < 8 * np.finfo(np.float32).eps) == (num_parts == 3)).all(), relative


def test_the_matrix_units_keep_the_last_bits_of_the_weights(key):
    """A held unit pulls on each of the rest, and their biases cancel all but the last bit."""
    n, held, large = 130, 63, 2.0**28 + 2.0**19 + 2.0**17
    free, signs = np.arange(n) != held, np.resize([1, -1], n)
    weights = np.outer(~free, free * (large + 32 * signs))
    model = boltz.BoltzmannMachine.from_arrays(weights=weights + weights.T, bias=np.full(n, -large))
    with backends.using("gpu"):
        assert (boltz.sweep(model, key, np.ones((3, n)), ~free) == ((signs > 0) | ~free)).all()


def lowered(model, platform, num_chains=2**16):
    states = jax.ShapeDtypeStruct((num_chains, model.columns.size), jnp.float32)
    traced = jax.jit(boltz.sweep).trace(model, jax.random.key(0), states)
    return traced.lower(lowering_platforms=(platform,)).as_text(debug_info=True)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_it_is_an_accelerators_default_and_rounds_no_product(platform):
    model = zoo.machine(40, 3)
    text = lowered(model, platform)
    assert "fixed_point/while" in text
    assert ("xbf16>" in text) == backends.uses_matrix_units(model.structure(), 2**16)
    assert "xbf16>" not in lowered(model, platform, num_chains=3)
    assert all(map(ref.is_unrounded, re.findall(r"stablehlo.dot_general.*", text)))
    assert "fixed_point/while" not in lowered(model, "cpu")
    with backends.using("jax"):
        assert "fixed_point/while" not in lowered(model, platform)


@pytest.mark.parametrize(("capability", "has"), [("7.5", False), ("8.0", True), ("10.0", True)])
def test_only_cards_that_multiply_bfloat16_are_given_it(capability, has, monkeypatch):
    card = types.SimpleNamespace(platform="gpu", compute_capability=capability)
    discrete, real = (zoo.rbm(4, 2, units).structure() for units in ("binary", zoo.REAL))
    monkeypatch.setattr(jax, "local_devices", lambda **_: [card])
    assert backends.uses_matrix_units(discrete, 2**30) == has
    assert not backends.uses_matrix_units(real, 2**30)
