"""The examples in the docs run, and do what the docs say."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx
from project import ROOT

import boltz
from boltz.cli.main import run as cli


def example(page, index=0):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[index]


@pytest.mark.full
def test_the_readme_example_beats_independent_pixels_by_six_nats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example("README.md"), names)
    independent = boltz.fit(
        boltz.BoltzmannMachine(64, 0, rngs=nnx.Rngs(0)), "digits", steps=0
    ).model
    baseline = boltz.log_likelihood(independent, names["data"].test, jax.random.key(0))
    assert names["estimate"].lower > baseline.upper + 6
    assert names["dreams"].shape == (100, 64)


def test_the_public_step_gives_the_model_of_fit():
    exec(example("docs/own-loop.md"), names := {})
    run = boltz.fit(boltz.RBM(64, 16, rngs=nnx.Rngs(0)), names["data"], steps=1000, validations=0)
    np.testing.assert_equal(names["model"].to_arrays(), run.model.to_arrays())


@pytest.mark.full
def test_a_loop_of_25_lines_fits_as_well_as_fit(key):
    code, names = example("docs/own-loop.md", 1), {}
    assert len(code.splitlines()) <= 25
    assert set(re.findall(r"\bboltz\.(\w+)", code)) <= set(boltz.__all__)
    exec(code, names)
    data = names["data"]
    run = boltz.fit(boltz.RBM(64, 16, rngs=nnx.Rngs(0)), data)
    own, fitted = (
        boltz.log_likelihood(model, data.valid, key) for model in (names["model"], run.model)
    )
    assert own.method == fitted.method == "exact"
    assert own.value > fitted.value - 0.2


@pytest.mark.full
def test_a_goodness_of_ten_lines_learns_parity_and_pairs_do_not(key):
    code, names = example("docs/own-goodness.md"), {}
    (module,) = (node for node in ast.parse(code).body if isinstance(node, ast.ClassDef))
    assert module.end_lineno - module.lineno < 10
    exec(code, names)
    assert names["run"].validation.value > -np.log(4) - 0.01
    assert (boltz.sample(names["run"].model, key, 1000, num_sweeps=20).sum(1) % 2).mean() < 0.01
    pairs = boltz.fit(boltz.BoltzmannMachine(3, 0, rngs=nnx.Rngs(0)), names["even"], steps=500)
    assert pairs.validation.value <= -np.log(8) + 1e-9


@pytest.mark.full
def test_a_module_of_ones_own_trains_resumes_and_samples_from_a_config(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("code").mkdir()
    Path("code/cubic.py").write_text(example("docs/own-goodness.md").split("even =")[0])
    Path("code/mine.py").write_text(example("docs/own-goodness.md", -1))
    Path("parity.csv").write_text("0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    train = ["train", "--config=code/mine.py", "--data=parity.csv", "--config.train.validations=1"]
    assert cli([*train, "--workdir=whole", "--config.train.steps=300"]) == 0
    assert cli([*train, "--workdir=parts", "--config.train.steps=100"]) == 0
    command = [sys.executable, "-m", "boltz", *train, "--workdir=parts", "--config.train.steps=300"]
    assert "Resuming at step 100" in subprocess.run(command, capture_output=True, text=True).stderr
    whole, parts = (Path(name, "model.safetensors").read_bytes() for name in ("whole", "parts"))
    assert whole == parts

    sample = ["sample", "--model=parts", "--output=s.npy", "--num_sweeps=20"]
    assert cli(sample) == cli([*sample, "--config=rbm"]) == 2
    assert "--config that trained it" in capsys.readouterr().err
    assert cli([*sample, "--config=code/mine.py"]) == 0
    assert (np.load("s.npy").sum(1) % 2).mean() < 0.05


@pytest.mark.full
def test_the_labelled_example_classifies_and_dreams_a_class(key):
    names = {"boltz": boltz, "nnx": nnx, "np": np, "key": key}
    code = example("docs/units.md", 3).replace(", data)", ", data, steps=1500, validations=1)")
    exec(code.replace("[7])", "[7], num_sweeps=300)"), names)
    train, test = names["data"].train, names["data"].test
    assert (names["chances"].argmax(1) == test[:, 64]).mean() > 0.9
    distances = np.abs(names["sevens"][:, None, :64] - train[:, :64]).sum(-1)
    assert (train[distances.argmin(1), 64] == 7).mean() >= 0.85


@pytest.mark.full
def test_the_directed_example_keeps_the_top_halves_and_beats_independent_pixels(key):
    exec(example("docs/directed.md"), names := {"boltz": boltz, "nnx": nnx, "np": np, "key": key})
    np.testing.assert_array_equal(names["finished"][:, :32], names["data"].test[:, :32])
    assert names["run"].validation.value > names["run"].history[0]["valid_log_likelihood"] + 6


def test_the_sharded_example_keeps_its_chains_on_the_mesh():
    exec(example("docs/devices.md"), names := {})
    states = names["chains"].states
    assert states.shape == (128 * jax.device_count(), 80)
    assert states.sharding.mesh == names["mesh"]


def test_every_public_name_loads_and_is_typed_and_documented():
    tree = ast.parse(Path(boltz.__file__).with_suffix(".pyi").read_text())
    typed = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname}
    assert typed == set(boltz.__all__)
    for name in boltz.__all__:
        assert getattr(boltz, name).__doc__
        assert f"`{name}" in (ROOT / "docs/api.md").read_text()


def test_reading_data_does_not_import_jax():
    code = "import sys, boltz; boltz.load_data('digits'); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
