"""The native kernels against the reference ones, on sizes that are no multiple of any tile.

tests/install/check_native runs every case, under the sanitisers.
"""

import dataclasses
import functools
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from cases import full
from jax import lax
from scipy import special

import boltz
from boltz.core.native import library
from boltz.kernels import backends, native, random, strips, sweeps
from boltz.kernels.kernel import Job

BUILT = library.load().vectors
VECTORS = [x for x, lanes in library.LANES.items() if BUILT and lanes <= library.LANES[BUILT]]

pytestmark = pytest.mark.skipif(
    jax.default_backend() != "cpu" or not (BUILT or os.environ.get("BOLTZ_BACKEND") == "native"),
    reason="the native kernels are not in use",
)

TABLE = ["binary", zoo.THREE, "spin", boltz.Categorical(21), boltz.Categorical(2)] * 3
WIDE = [boltz.Categorical(150), "spin", boltz.Categorical(64), zoo.THREE, boltz.Categorical(65)]


def scattered(num_nodes, num_edges, **options):
    """Node 0 is a hub, and the last has no edge."""
    rng = np.random.default_rng(0)
    pairs = np.array(list(itertools.combinations(range(1, num_nodes - 1), 2)))
    spokes = [(0, node) for node in range(1, num_nodes - 1, 2)]
    edges = np.concatenate([rng.permutation(pairs)[:num_edges], spokes])
    return zoo.graph(edges, num_nodes, **options)


MODELS = {
    "bm": lambda: zoo.machine(130, 71, "spin", "binary", scale=0.15),
    "bm-large": lambda: zoo.machine(1100, 0, scale=0.05),
    "bm-one-unit": lambda: zoo.machine(1, 0),
    "bm-small": lambda: zoo.machine(30, 7, "binary", "spin", scale=0.3),
    "bm-table": lambda: zoo.machine(15, 37, TABLE, scale=0.3),
    "bm-groups": lambda: zoo.machine(90, 3, scale=0.3, groups=[[0, 70, 5], [89, 2]]),
    "bm-wide": lambda: zoo.machine(5, 3, WIDE),
    "rbm": lambda: zoo.rbm(137, 67, "binary", "spin", scale=0.3),
    "rbm-square": lambda: zoo.rbm(64, 64, scale=0.3),
    "rbm-small": lambda: zoo.rbm(70, 9, "spin", "binary", scale=0.3),
    "dbm-small": lambda: zoo.dbm(9, (5, 1, 11, 3), "binary", "spin"),
    "rbm-wide": lambda: zoo.rbm(5, 3, WIDE),
    "dbm-table": lambda: zoo.dbm(15, (7, 69, 5), TABLE, "spin", scale=0.4),
    "potts": lambda: zoo.potts(19, 21, 0.3),
    "potts-few-states": lambda: zoo.potts(30, 5, 0.3),
    "potts-one-site": lambda: zoo.potts(1, 21),
    "potts-sparse": lambda: zoo.sparse_potts(23, 3, scale=0.4),
    "potts-wide": lambda: zoo.sparse_potts(5, 67),
    "graph": lambda: scattered(131, 300),
    "graph-mixed": lambda: scattered(67, 90, num_visible=40, units="binary", hidden_units="spin"),
    "graph-no-edges": lambda: zoo.graph(np.zeros((0, 2), int), 3),
}
ONE_FOR_EACH_KERNEL = ("bm", "bm-small", "dbm-table", "graph-mixed", "potts", "potts-wide")


def case(model, variant, num_chains=37, num_sweeps=3):
    """With "shared" or "own", the chains share all they can, or nothing."""
    structure, rng = model.structure(), np.random.default_rng(0)
    fields = np.zeros((num_chains, structure.space.size), np.float32)
    states = sweeps.independent(structure.space, jax.random.key(1), fields)
    clamp = base = betas = None
    if variant != "plain":
        shape = states.shape if variant == "own" else states.shape[1:]
        bias, base = rng.normal(size=(2, *shape)).astype(np.float32)
        structure, clamp = dataclasses.replace(structure, bias=bias), rng.random(shape) < 0.3
        betas = rng.random((num_sweeps, num_chains if variant == "own" else 1), np.float32)
        betas[:2, 0] = 0, 1
    setting = sweeps.setting_of(structure.space, states, clamp, base)
    setting = setting._replace(chains=rng.integers(2**32, size=num_chains, dtype=np.uint32))
    counters = random.words_of(jax.random.key(0)), np.uint32(2**32 - 2), np.int32(num_sweeps)
    return structure, Job(*counters, states, setting, betas, with_gaps=betas is not None)


def reference(structure, job):
    with backends.using("jax"):
        return sweeps.run(structure, job)


def assert_same(found, expected, ties=0):
    """After a tie in rounding, the rest of that chain may differ."""
    same = (np.asarray(found[0]) == np.asarray(expected[0])).all(-1)
    assert (~same).sum() <= ties
    gaps = [np.asarray(x[1]).swapaxes(-1, -2)[same] for x in (found, expected)]
    np.testing.assert_allclose(*gaps, atol=3e-4, rtol=2e-5)


def assert_all_agree(structure, job, wrap=lambda run: run, ties=0):
    assert VECTORS, library.load().obstacle
    expected = jax.jit(wrap(reference))(structure, job)
    for vectors in VECTORS:
        found = jax.jit(wrap(functools.partial(native.run, vectors=vectors)))(structure, job)
        assert_same(found, expected, ties)
    return expected


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        *((name, "own") for name in ONE_FOR_EACH_KERNEL),
        *full(*((name, "own") for name in MODELS if name not in ONE_FOR_EACH_KERNEL)),
        *full(*itertools.product(("bm", "rbm", "graph", "potts"), ("plain", "shared"))),
    ],
)
def test_sweeps_match_the_reference_draw_for_draw(name, variant):
    structure, job = case(MODELS[name](), variant)
    assert (assert_all_agree(structure, job)[0] != job.states).any()


@pytest.mark.parametrize(
    "name", ["rbm", *full("bm", "bm-groups", "dbm-table", "graph-mixed", "potts")]
)
def test_many_chains_match_over_many_sweeps(name):
    """The threads share out the chains, and the fields are kept, or read from tables when hot."""
    assert_all_agree(*case(MODELS[name](), "own", num_chains=203, num_sweeps=40), ties=1)


def test_a_chains_rounding_does_not_depend_on_its_neighbours():
    """So it does not depend on how many threads there are."""
    structure, job = case(MODELS["rbm"](), "shared", num_chains=300, num_sweeps=20)
    setting = job.setting._replace(chains=job.setting.chains[::3], clamp=None)
    some = dataclasses.replace(job, states=job.states[::3], setting=setting)
    job = dataclasses.replace(job, setting=job.setting._replace(clamp=None))
    gaps = [native.run(structure, x, BUILT)[1] for x in (job, some)]
    np.testing.assert_array_equal(gaps[0][:, ::3], gaps[1])


@pytest.mark.parametrize("name", ["bm", *full("rbm-spin", "dbm")])
def test_strips_reach_the_exact_distribution_of_a_machine_too_small_for_them(name, monkeypatch):
    monkeypatch.setattr(strips, "is_small", lambda *_: False)
    model = zoo.MATRIX[name]()
    structure, job = case(model, "plain", num_chains=20_000, num_sweeps=40)
    for vectors in VECTORS:
        states = np.asarray(native.run(structure, job, vectors)[0])
        assert ref.Exact(model).p_value(states) > ref.THRESHOLD
        assert ref.Exact(model, temperature=1.3).p_value(states) < ref.THRESHOLD


@pytest.mark.full
@pytest.mark.parametrize("name", ["bm", "rbm", "graph"])
def test_a_start_between_off_and_on_is_taken_as_it_is(name):
    structure, job = case(MODELS[name](), "own", num_chains=67)
    states = np.where(job.setting.clamp, job.states, 0.75 * job.states)
    assert_all_agree(structure, dataclasses.replace(job, states=states))


@pytest.mark.parametrize("name", ["rbm", *full("bm", "graph")])
def test_no_sweeps_and_no_chains(name):
    structure, job = case(MODELS[name](), "plain", num_sweeps=0)
    np.testing.assert_array_equal(native.run(structure, job, BUILT)[0], job.states)
    assert boltz.sweep(MODELS[name](), jax.random.key(0), job.states[:0]).shape[0] == 0


@pytest.mark.parametrize(
    ("name", "groups"), [("bm-table", 9), *full(("rbm-wide", 4), ("graph", 0))]
)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_have_diverged_still_give_valid_states(name, groups, value):
    structure, job = case(MODELS[name](), "plain")
    structure = jax.tree.map(lambda x: x * value if x.dtype == np.float32 else x, structure)
    for vectors in VECTORS:
        states = np.asarray(native.run(structure, job, vectors)[0])
        assert ((states == 1) | (states == structure.space.off)).all()
        assert (states[:, ~structure.space.two_valued].sum(1) == groups).all()


@pytest.mark.parametrize(
    ("grouped", "small"), [(False, False), *full((False, True), (True, False))]
)
def test_thresholds_are_right_far_into_both_tails(grouped, small, monkeypatch):
    """The chains are those of 2²⁴ with the most extreme bits. Each gets a field a hair to one
    side of its threshold, which is worked out here in float64."""
    monkeypatch.setattr(strips, "is_small", lambda *_: small)
    model = zoo.machine(1, 0, boltz.Categorical(2) if grouped else "binary", scale=0)
    structure, job = case(model, "plain", num_chains=1000, num_sweeps=1)
    bits = functools.partial(jax.jit(random.bits_of), random.for_sweep(job.key, job.first_sweep))
    first = np.asarray(bits(np.arange(2**24, dtype=np.uint32), 0))
    chains = np.r_[np.flatnonzero(np.minimum(first, ~first) < 2**15), :1000][:1000].astype("u4")
    u = (np.asarray(bits(chains[:, None], np.arange(1 + grouped))) + 0.5) / 2**32
    assert u.min() < 1e-6 and u.max() > 1 - 1e-6
    # Near 1, where a unit has lost anyway, a Gumbel number keeps only 24 bits.
    hair = 1e-5 + grouped * 2**-23 / (1 - u.max(1))
    tie = np.diff(-np.log(-np.log1p(-u)))[:, 0] if grouped else special.logit(u[:, 0])
    job = dataclasses.replace(job, setting=job.setting._replace(chains=chains))
    for side, vectors in itertools.product((-1, 1), VECTORS):
        bias = np.pad((tie + side * hair)[:, None], ((0, 0), (0, int(grouped))))
        states, _ = native.run(dataclasses.replace(structure, bias=bias), job, vectors)
        assert (states[:, 0] == (side > 0)).all()


def mapped(*names):
    """Runs three variants of a job under `vmap`. They differ in what is named."""

    def wrap(run):
        def one(structure, job, index):
            setting, scale = job.setting, 1 - index / 4
            options = {
                "key": random.for_sweep(job.key, index.astype(jnp.uint32)),
                "states": jnp.roll(job.states, index, 0),
                "betas": job.betas * scale,
                "setting": setting._replace(clamp=jnp.roll(setting.clamp, index, 1)),
                "bias": structure.bias * scale,
                "weights": jax.tree.map(lambda x: x * scale, structure.weights),
            }
            structure, job = (
                dataclasses.replace(x, **{k: options[k] for k in names if hasattr(x, k)})
                for x in (structure, job)
            )
            return run(structure, job)

        return lambda structure, job: jax.vmap(lambda i: one(structure, job, i))(jnp.arange(3))

    return wrap


@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("rbm", ["weights", "states"]),
        *full(
            ("rbm", ["key"]),
            ("bm", ["betas", "bias"]),
            ("dbm-small", ["weights", "key"]),
            ("graph", ["key", "states", "setting"]),
        ),
    ],
)
def test_they_work_under_vmap(name, names):
    assert_all_agree(*case(MODELS[name](), "shared", num_chains=5), mapped(*names))


@pytest.mark.full
def test_models_and_chains_are_mapped_in_either_order():
    models = jax.tree.map(lambda x: jnp.stack([x, -x]), zoo.rbm(5, 3))
    keys, states = jax.random.split(jax.random.key(0), 3), jnp.zeros((4, 8))
    by_model, by_key = (0, None, None), (None, 0, None)
    with backends.using("jax"):
        expected = jax.vmap(jax.vmap(boltz.sweep, by_key), by_model)(models, keys, states)
    for inner, outer, axis in ((by_key, by_model, 0), (by_model, by_key, 1)):
        with backends.using("native"):
            found = jax.vmap(jax.vmap(boltz.sweep, inner), outer, axis)(models, keys, states)
        np.testing.assert_array_equal(found, expected)


def test_they_work_under_scan_nested_vmap_and_grad():
    model, keys = zoo.rbm(5, 3), jax.random.split(jax.random.key(0), (4, 2, 3))

    @jax.jit
    @jax.grad
    def gradient(model):
        def step(states, keys):
            return jax.vmap(jax.vmap(lambda k, x: boltz.sweep(model, k, x)))(keys, states), None

        return model.goodness(lax.scan(step, jnp.zeros((2, 3, 1, 8)), keys)[0].reshape(6, 8)).sum()

    found = {}
    for name in ("native", "jax"):
        with backends.using(name):
            assert ("@boltz_" in gradient.lower(model).as_text()) == (name == "native")
            found[name] = jax.tree.leaves(gradient(model))
    jax.tree.map(np.testing.assert_allclose, found["native"], found["jax"])


@pytest.mark.parametrize("scale", [30, *full(0.3, 3e5)])
@pytest.mark.parametrize("make", [zoo.machine, *full(zoo.rbm)])
def test_kept_fields_have_not_drifted_after_a_hundred_thousand_sweeps(make, scale):
    """The gap is summed from the kept fields, and at this β the units never stop flipping."""
    structure = make(70, 37, "spin", scale=scale).structure()
    assert not strips.is_small(structure.space, native._widths(structure))
    states, key = sweeps.noise(jax.random.key(1), 3, structure.space), jax.random.key(0)
    betas = np.full(100_031, 0.05 / scale, np.float32)
    with backends.using("native"):
        before, _ = sweeps.along(structure, key, states, betas[1:])
        after, gaps = sweeps.along(structure, key, states, betas)
    np.testing.assert_allclose(gaps[-1], structure.goodness(after), atol=1e-4 * max(scale, 1))
    with backends.using("jax"):
        fresh, _ = sweeps.along(structure, key, before, betas[:1], first_sweep=len(betas) - 1)
    np.testing.assert_array_equal(after, fresh)
    assert (after != before).mean() > 0.3


@pytest.mark.full
def test_a_huge_weight_that_passes_through_a_field_does_not_erase_it():
    """Unit 0 feels 10⁹ from unit 1 only at the start. Its other field is 2."""
    for n in (3, 70, 100, 130):
        weights, bias = np.zeros((n, n)), np.zeros(n)
        weights[-1, 0], weights[-1, 1], bias[:2] = -1e9, 2, (-50, 50)
        model = boltz.BoltzmannMachine.from_arrays(weights=weights + weights.T, bias=bias)
        with backends.using("native"):
            for count in (1, 3):
                states = boltz.sweep(model, jax.random.key(0), np.ones((4000, n)), num_sweeps=count)
                assert states[:, -1].mean() == pytest.approx(1 / (1 + np.exp(-2)), abs=0.025)


@pytest.mark.parametrize("name", ["potts", *full("potts-sparse", "potts-wide", "potts-one-site")])
def test_a_potts_models_products_are_those_of_its_matrix(name, monkeypatch):
    """One site is empty, one has means, and one is a multiple of a state."""
    structure, job = case(model := MODELS[name](), "plain", num_chains=77)
    states, rng = np.array(job.states).reshape(77, model.num_sites, -1), np.random.default_rng(0)
    states[3, 0], states[4, -1], states[5, 0] = 0, rng.random(model.num_states), 2 * states[5, 0]
    states, onto = states.reshape(77, -1), rng.normal(size=job.states.shape).astype(np.float32)
    crossed = (onto.T @ states + states.T @ onto).reshape((model.num_sites, model.num_states) * 2)
    i, j = model.edges.T
    for vectors in VECTORS:
        monkeypatch.setattr(library, "vectors", lambda vectors=vectors: vectors)
        fields, pull_back = jax.vjp(lambda x: x.couple(states), structure)
        np.testing.assert_allclose(fields, states @ ref.dense(model)[0], atol=1e-5)
        np.testing.assert_allclose(pull_back(onto)[0].weights, crossed[i, :, j], atol=1e-4)


def test_held_sites_are_passed_over_without_changing_a_draw():
    structure, job = case(MODELS["potts"](), "plain")
    clamp = np.ones((len(job.states), 19), bool)
    clamp[[2, 30], [4, 11]] = False
    setting = job.setting._replace(clamp=jnp.asarray(clamp.repeat(21, 1)))
    job = dataclasses.replace(job, setting=setting, betas=np.float32([[0.3], [0.6], [1]]))
    assert (assert_all_agree(structure, job)[0] != job.states).any()
