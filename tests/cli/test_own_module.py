"""A third-order goodness in a module of the user's own, which learns parity."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from flax import nnx

import boltz
from boltz.cli.main import run as cli

CUBIC = """\
import jax.numpy as jnp
from flax import nnx

import boltz


class Cubic(nnx.Module):
    def __init__(self, n):
        self.bias = nnx.Param(jnp.zeros(n))
        self.pairs = nnx.Param(jnp.zeros((n, n)))
        self.triples = nnx.Param(jnp.zeros((n, n, n)))

    def __call__(self, x):  # [batch, n] -> [batch]
        s = 2 * x - 1
        low = s @ self.bias[...] + jnp.einsum("ij,bi,bj->b", self.pairs[...], s, s)
        return low + jnp.einsum("ijk,bi,bj,bk->b", self.triples[...], s, s, s)
"""
CONFIG = """\
import optax
from cubic import Cubic

import boltz


def get_config():
    config = boltz.default_config()
    config.model.build = lambda num_columns, rngs: boltz.Undirected(Cubic(num_columns), num_columns)
    config.dream = boltz.GibbsWithGradients(num_moves=4)
    config.optimizer = optax.rmsprop(0.01)
    return config
"""


@pytest.mark.full
def test_it_learns_parity_and_pairs_do_not(key):
    exec(CUBIC, names := {})
    even = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    run = boltz.fit(boltz.Undirected(names["Cubic"](3), shape=(3,)), even, steps=500)
    assert run.validation.value > -np.log(4) - 0.01
    assert (boltz.sample(run.model, key, 1000, num_sweeps=20).sum(1) % 2).mean() < 0.01
    pairs = boltz.fit(boltz.BoltzmannMachine(3, 0, rngs=nnx.Rngs(0)), even, steps=500)
    assert pairs.validation.value <= -np.log(8) + 1e-9


@pytest.mark.full
def test_a_module_of_ones_own_trains_resumes_and_samples_from_a_config(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("code").mkdir()
    Path("code/cubic.py").write_text(CUBIC)
    Path("code/mine.py").write_text(CONFIG)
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
