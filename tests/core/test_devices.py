"""Many devices, and the memory that each has."""

import os
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest
import zoo
from flax import nnx

import boltz
from boltz.cli.main import run as cli
from boltz.core import checks, devices
from boltz.core.errors import InputError


@pytest.mark.full(beyond=1)
@pytest.mark.parametrize("chosen", ["statistics and auto or divide and auto or large", "test"])
def test_on_eight_devices(chosen):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "eight_devices.py"]
    names = {name: x for name, x in os.environ.items() if not name.startswith("PYTEST_")}
    names |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    options = {"cwd": Path(__file__).parent, "env": names, "capture_output": True, "text": True}
    result = subprocess.run([*command, "-k", chosen], timeout=1800, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", zoo.SAMPLERS)
def test_chains_that_cannot_fit_are_refused_with_what_they_need(name, key):
    sampler, model = zoo.SAMPLERS[name](1), zoo.rbm(7, 3)
    needed = "would need 360,000.0 GB.* 3 replicas" if name == "tempering" else "need 120,000.0 GB"
    for init in (sampler.init, jax.jit(sampler.init, static_argnums=2)):
        with pytest.raises(InputError, match=needed):
            init(key, model, 10**12)


ROWS = np.random.default_rng(0).integers(0, 2, (20, 4))


def wide():
    return boltz.Undirected(boltz.MLP(4, (2000,), rngs=nnx.Rngs(0)), 4)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: zoo.rbm(4, 2), {"weights": np.arange(20) + 0.5, "batch_size": 10**12}),
        (lambda: zoo.rbm(4, 2), {"validations": 10**12}),
        (lambda: zoo.rbm(4, 2), {"sampler": "tempering", "dream_sweeps": 10**9}),
        (lambda: zoo.machine(4, 2), {"day_sweeps": 10**12}),
        (lambda: zoo.machine(4, 600), {"num_chains": 1}),  # its copies in training
        (wide, {"num_chains": 1000}),  # its layers
    ],
)
def test_a_fit_that_cannot_fit_is_refused(make, options, monkeypatch):
    monkeypatch.setattr(devices, "host_memory", lambda: devices.Capacity(10**7, "this machine has"))
    model = make()
    with pytest.raises(InputError, match="would need"):
        boltz.fit(model, ROWS, steps=1, **options)


def test_a_day_that_cannot_fit_is_refused(key):
    with pytest.raises(InputError, match=r"would need 80,000\.0 GB"):
        boltz.day(zoo.machine(4, 2), key, ROWS, num_sweeps=10**12)


@pytest.mark.parametrize(
    "keys",
    [
        ["family=rbm", f"num_hidden={10**12}"],
        ["family=mlp", "layers=1000000,1000000"],
        ["family=conv", "layers=1000000,1000000"],
    ],
)
def test_the_command_refuses_a_model_that_cannot_fit(keys, tmp_path, capsys):
    np.save(tmp_path / "rows.npy", ROWS)
    paths = [f"--workdir={tmp_path}/run", f"--data={tmp_path}/rows.npy"]
    assert cli(["train", *paths, *(f"--config.model.{key}" for key in keys)]) == 2
    assert "would need" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "5000", "c/memory.max": "1"}, 5000),
        ("0::/outside/the/container", {"memory.max": "7000"}, 7000),
        ("5:cpu:/x\n4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": "9000"}, 9000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, None),
        (None, {}, None),
    ],
)
def test_the_host_is_held_to_the_tightest_cgroup_above_it(groups, files, limit, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    found = devices.host_memory(tmp_path)
    assert found.num_bytes == (limit or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    assert ("cgroup" in found.holder) == (limit is not None)


def test_an_accelerator_has_a_limit_of_its_own(key, monkeypatch):
    gpu = types.SimpleNamespace(
        platform="gpu", device_kind="T4", memory_stats=lambda: {"bytes_limit": 12 * 10**9}
    )
    monkeypatch.setattr(devices, "visible", lambda local: (gpu,))
    monkeypatch.setattr(jax, "device_count", lambda platform: 4)
    monkeypatch.setattr(
        devices, "host_memory", lambda: devices.Capacity(10**11, "this machine has")
    )
    model = zoo.rbm(7, 3)

    def traced(count):
        return jax.eval_shape(lambda key: boltz.Gibbs().init(key, model, count), key)

    with pytest.raises(InputError, match=r"need 24.0 GB, but the device \(T4\) has 12.0 GB"):
        boltz.Gibbs().init(key, model, 2 * 10**8)
    traced(2 * 10**8)  # which may yet be sharded
    with pytest.raises(InputError, match=r"need 60.0 GB, but the 4 devices \(T4\) have 48.0 GB"):
        traced(5 * 10**8)
    checks.memory("Samples", 9 * 10**10, "", on="host")
    with pytest.raises(InputError, match="the device"):
        checks.memory("Weights", 9 * 10**10, "")
