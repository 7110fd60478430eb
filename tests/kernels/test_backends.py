"""Which kernels run, and what happens when the native ones cannot."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import zoo
from cases import full

import boltz
from boltz.core.native import library, sources
from boltz.kernels import backends

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="they are for a CPU")
built = pytest.mark.skipif(not library.load().vectors, reason="the native kernels are not built")


@pytest.fixture(autouse=True)
def afresh(monkeypatch):
    for name in ("BOLTZ_BACKEND", "BOLTZ_VECTORS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(library, "load", library.load.__wrapped__)


def program(model, platform="cpu"):
    states = jnp.zeros((3, model.columns.size))
    traced = jax.jit(boltz.sweep).trace(model, jax.random.key(0), states)
    return traced.lower(lowering_platforms=(platform,)).as_text()


@on_cpu
@built
@pytest.mark.parametrize("name", ["bm", "rbm-gaussian", *full("dbm", "potts", "graph", "mlp")])
def test_the_log_names_the_kernels_that_are_in_the_program(name):
    model, native = zoo.MATRIX[name](), name not in [*zoo.GAUSSIAN, *zoo.NETWORKS, "filters"]
    assert backends.describe(model.structure()).startswith("native" if native else "JAX")
    assert ("@boltz_" in program(model)) == native
    with backends.using("jax"):
        assert backends.describe(model.structure()) == "JAX kernels"
        assert "@boltz_" not in program(model)


@pytest.mark.parametrize("name", ["auto", "gpu"])
def test_no_chains_and_no_models(name, key):
    model = zoo.machine(2, 1)
    none = jax.tree.map(lambda x: x[None][:0], model)
    with backends.using(name):
        assert jax.vmap(lambda x: boltz.sweep(model, key, x))(jnp.zeros((2, 0, 3))).size == 0
    assert jax.vmap(lambda m: boltz.sweep(m, key, jnp.zeros((2, 3))))(none).shape == (0, 2, 3)


def test_the_jax_kernels_run_without_jit_and_can_be_exported(key):
    model, states = zoo.rbm(2, 1), jnp.zeros((5, 3))
    with backends.using("jax"):
        exported = jax.export.export(jax.jit(lambda x: boltz.sweep(model, key, x)))(states)
        with jax.disable_jit():
            found = boltz.sweep(model, key, states)
    np.testing.assert_array_equal(found, exported.call(states))


def refuse(*_):
    raise OSError("wrong architecture")


@on_cpu
@built
@pytest.mark.parametrize(
    ("size", "target", "name", "value", "reason"),
    [
        (11, library, "_built", lambda: None, "were not built"),
        (13, sources, "checksum", lambda: 0, "other sources"),
        *full(
            (12, ctypes, "CDLL", refuse, "wrong architecture"),
            (14, library, "_interface", lambda: (0, 0), "do not suit this jaxlib"),
        ),
    ],
)
def test_the_jax_kernels_serve_when_the_native_ones_cannot(
    size, target, name, value, reason, key, monkeypatch
):
    model = zoo.rbm(size, 17)  # of a size that nothing has traced
    expected = boltz.sample(model, key, 4, num_sweeps=2, backend="jax")
    monkeypatch.setattr(target, name, value)
    assert reason in backends.describe(model.structure())
    assert "@boltz_" not in program(model)
    np.testing.assert_array_equal(boltz.sample(model, key, 4, num_sweeps=2), expected)
    with pytest.raises(ValueError, match=reason):
        boltz.sample(model, key, 4, num_sweeps=2, backend="native")


@on_cpu
@built
def test_the_environment_chooses_and_an_argument_overrules_it(monkeypatch):
    structure = zoo.rbm(3, 2).structure()
    monkeypatch.setenv("BOLTZ_BACKEND", "jax")
    monkeypatch.setenv("BOLTZ_VECTORS", "portable")
    assert backends.describe(structure) == "JAX kernels"
    with backends.using("native"):
        assert backends.describe(structure) == "native kernels (portable)"
    for name in ("BOLTZ_BACKEND", "BOLTZ_VECTORS"):
        monkeypatch.setenv(name, "fast")
        with pytest.raises(ValueError, match=f"{name}.*'fast'"):
            backends.describe(structure)
        monkeypatch.delenv(name)
