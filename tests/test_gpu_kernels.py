"""The GPU kernels against the reference ones: compiled on a GPU, and interpreted elsewhere."""

import dataclasses
import functools
import re
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import zoo
from cases import full
from jax import lax

import boltz
from boltz.core.structures import Dense
from boltz.kernels import dense, gpu, layered, random, sweeps
from boltz.kernels.gpu import memory, split

pytestmark = pytest.mark.exactness

ON_GPU = jax.default_backend() == "gpu"
TABLE = ["binary", zoo.THREE, "spin", boltz.Categorical(21), boltz.Categorical(2)] * 3
MODELS = {
    "bm": lambda: zoo.machine(130, 71, "spin", "binary", scale=0.15),
    "bm-one-tile": lambda: zoo.machine(4, 3),
    "bm-one-unit": lambda: zoo.machine(1, 0),
    "bm-whole-tiles": lambda: zoo.machine(128, 0, scale=0.2),
    "bm-table": lambda: zoo.machine(15, 37, TABLE, scale=0.3),
    "rbm": lambda: zoo.rbm(37, 19, "binary", "spin", scale=0.3),
    "dbm-table": lambda: zoo.dbm(15, (7, 9, 5), TABLE, "spin", scale=0.4),
}

under_test = functools.partial(gpu.kernel, interpret=not ON_GPU)
compiled = functools.partial(gpu.kernel, interpret=False)


def reference(structure, setting):
    return (dense if isinstance(structure, Dense) else layered).kernel(structure, setting)


def case(name, variant, num_chains=70):
    """The arguments of `run`. With "shared" or "own", the chains share all they can, or nothing."""
    structure, rng = MODELS[name]().structure(), np.random.default_rng(0)
    states = sweeps.noise(jax.random.key(1), num_chains, structure.space)
    chains = rng.integers(2**32, size=num_chains, dtype=np.uint32)
    if variant == "plain":
        return structure, states, chains, None, None, None
    shape = states.shape if variant == "own" else states.shape[1:]
    bias, base = rng.normal(size=(2, *shape)).astype(np.float32)
    betas = rng.random((2, *shape[:-1]), np.float32)
    if variant == "own":
        betas[:, :2] = 0, 1
    structure = dataclasses.replace(structure, bias=bias)
    return structure, states, chains, rng.random(shape) < 0.3, base, betas


def run(make, structure, states, chains, clamp, base, betas):
    """Two sweeps. Returns the last states, and the gaps after each."""
    setting = sweeps.setting_of(structure.space, states, clamp, base)._replace(chains=chains)
    kernel, words = make(structure, setting), random.words_of(jax.random.key(0))

    def sweep(packed, rung):
        return kernel.sweep(random.for_sweep(words, rung[0]), packed, rung[1])

    packed, gaps = lax.scan(sweep, kernel.pack(states), (jnp.arange(2), betas))
    return kernel.unpack(packed), gaps


def jitted(make):
    return jax.jit(functools.partial(run, make))


def assert_same(found, expected):
    assert found[0].dtype == found[1].dtype == jnp.float32
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], atol=1e-4, rtol=1e-5)


def for_cuda(make, *arguments):
    return jitted(make).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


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


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("bm", "own"),
        ("bm-table", "own"),
        ("rbm", "shared"),
        *full(
            ("bm", "plain"),
            ("bm", "shared"),
            ("rbm", "plain"),
            ("rbm", "own"),
            ("bm-one-tile", "own"),
            ("bm-one-unit", "shared"),
            ("bm-whole-tiles", "plain"),
            ("bm-table", "plain"),
            ("dbm-table", "own"),
        ),
    ],
)
def test_sweeps_match_the_reference_draw_for_draw(name, variant):
    arguments = case(name, variant)
    assert_same(jitted(under_test)(*arguments), jitted(reference)(*arguments))


def test_the_fused_sweep_keeps_the_last_bits_of_the_weights():
    """A held unit pulls on each of the rest, and their biases cancel all but the last bit."""
    n, held, large = 130, 63, 2.0**28 + 2.0**19 + 2.0**17
    free, signs = np.arange(n) != held, np.resize([1, -1], n)
    weights = np.outer(~free, free * (large + 32 * signs))
    model = boltz.BoltzmannMachine.from_arrays(weights=weights + weights.T, bias=np.full(n, -large))
    arguments = model.structure(), jnp.ones((3, n)), np.arange(3, dtype="u4"), ~free, None, None
    assert (jitted(under_test)(*arguments)[0] == ((signs > 0) | ~free)).all()


@pytest.mark.full
def test_the_fused_sweep_works_under_vmap_and_shard_map():
    structure, states, chains, clamp, base, betas = case("bm", "own", num_chains=5)
    mesh = jax.make_mesh((1,), ("chains",), axis_types=(jax.sharding.AxisType.Auto,))

    def replicas(make):
        def one(states, betas):
            return run(make, structure, states, chains, clamp, base, betas)

        specs = {"in_specs": jax.P(), "out_specs": jax.P()}
        return jax.jit(jax.shard_map(jax.vmap(one), mesh=mesh, check_vma=False, **specs))

    stacked = jnp.stack([states, states[::-1]]), jnp.stack([betas, 1 - betas])
    assert_same(replicas(under_test)(*stacked), replicas(reference)(*stacked))
    replicas(compiled).trace(*stacked).lower(lowering_platforms=("cuda",))


@pytest.mark.full
def test_the_fused_sweep_works_with_64_bit_defaults():
    with jax.enable_x64():
        arguments = case("bm-one-tile", "own")
        assert_same(jitted(under_test)(*arguments), jitted(reference)(*arguments))
        assert ("mosaic_gpu" in for_cuda(compiled, *arguments)) == gpu.can_fuse()


@pytest.mark.skipif(ON_GPU, reason="the other tests run this code on the GPU itself")
def test_the_hopper_kernel_matches_and_has_no_race_in_a_simulated_gpu(monkeypatch):
    """Its own copies, barriers and products, over enough tiles to refill both stages."""
    from jax._src.pallas.mosaic_gpu.interpret import gpu_callbacks, params

    if jax.__version_info__ < (0, 12):  # its simulator knows no register layouts
        monkeypatch.setattr(memory.Hopper, "load", memory.Memory.load)
        monkeypatch.setattr(memory.Hopper, "arrange", memory.Memory.arrange)
    arguments = case("bm", "own")
    with params.force_gpu_interpret_mode(params.InterpretGPUParams(detect_races=True)):
        found = jitted(compiled)(*arguments)
    assert_same(found, jitted(reference)(*arguments))
    assert not gpu_callbacks.get_races().races_found


@pytest.mark.parametrize(
    ("name", "variant", "launches"),
    [
        ("bm", "own", 1),
        ("dbm-table", "own", 0),
        *full(
            ("bm", "plain", 1),
            ("bm", "shared", 1),
            ("bm-one-unit", "plain", 1),
            ("bm-table", "own", 0),
        ),
    ],
)
def test_lowering_for_cuda_shows_bfloat16_products_and_one_launch(name, variant, launches):
    text = for_cuda(compiled, *case(name, variant))
    assert text.count("custom_call @mosaic_gpu") == launches * gpu.can_fuse()
    assert "reduce_precision" in text
    rounded = [x for x in re.findall(r"dot_general.*", text) if "HIGHEST" not in x]
    assert rounded
    assert all(re.search(r"xbf16>, tensor<\w+xbf16>\) -> tensor<\w+xf32>", x) for x in rounded)


@pytest.mark.parametrize("capability", ["7.5", "8.0", "10.0"])
def test_other_gpus_get_the_tiled_sweep(capability, monkeypatch):
    arguments = case("bm", "plain")
    device = types.SimpleNamespace(platform="gpu", compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    text = for_cuda(compiled, *arguments)
    assert "mosaic_gpu" not in text
    assert "bf16" in text


def test_only_discrete_dense_and_layered_machines_are_supported():
    names = ["bm", "potts", "rbm-groups", "dbm", "graph", "mlp", *zoo.GAUSSIAN]
    assert [name for name in names if gpu.supports(zoo.MATRIX[name]().structure())] == names[:4]


def test_pallas_is_not_imported_until_it_is_needed():
    code = "import sys, boltz.kernels.gpu; sys.exit('jax.experimental.pallas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
