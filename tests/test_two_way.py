"""The product of two directed models, and regrowth from a base."""

import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from pytest import approx
from scipy import special
from test_directed import every_row

import boltz
from boltz.cli.main import run as cli

UNITS = ["binary", zoo.THREE, "spin", "binary"]


def pair(scale=0.6):
    return [
        zoo.shaken(boltz.NADE(4, 3, units=UNITS, order=order, rngs=nnx.Rngs(0)), scale, seed)
        for seed, order in enumerate([(0, 1, 2, 3), (3, 2, 1, 0)])
    ]


def test_it_is_the_geometric_mean_and_anneals_to_its_log_z(key, tmp_path):
    model = boltz.TwoWay(*(both := pair()))
    rows = every_row(model)
    mean = np.mean([x.log_prob(rows) for x in both], 0)
    assert model.goodness(rows) == approx(mean, abs=1e-5)
    found = boltz.log_partition(model, key, method="anneal")
    assert found.reliable and found.lower < special.logsumexp(mean) < found.upper < 0
    boltz.save(model, tmp_path / "model.safetensors")
    assert ref.same_parameters(boltz.load(tmp_path / "model.safetensors"), model)


def test_with_one_order_the_second_model_is_given_reversed_rows():
    both = [zoo.shaken(boltz.PixelCNN((2, 3), 2, 1, rngs=nnx.Rngs(0)), 0.3, i) for i in range(2)]
    rows = every_row(model := boltz.TwoWay(*both))
    mean = (both[0].log_prob(rows) + both[1].log_prob(rows[:, ::-1])) / 2
    assert model.goodness(rows) == approx(np.asarray(mean), abs=1e-5)


def test_it_learns_a_distribution_with_no_dreams(key):
    truth = zoo.machine(4, 0, UNITS)
    rows = ref.exact_rows(truth, 5000)
    run = boltz.fit(boltz.TwoWay(*pair(0)), rows, steps=1500, validations=1)
    best, found = (boltz.log_likelihood(x, rows, key).value for x in (truth, run.model))
    assert found > best - 0.02 and "dream_goodness" not in run.history[-1]


@pytest.mark.parametrize("held", [False, True])
def test_regrowth_reaches_the_exact_distribution(held, key):
    model, sampler = zoo.MATRIX["mlp-base"](), boltz.Regrowth(num_moves=60)
    chains = sampler.init(key, model, 4000)
    chains = chains._replace(states=0 * chains.states)
    clamp = np.arange(4) == 2 if held else None
    states = sampler.step(key, model, chains, clamp=clamp)[0].states
    given = [np.nan, np.nan, 0] if held else ()
    assert ref.Exact(model, given).p_value(np.asarray(states)) > ref.THRESHOLD


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: boltz.TwoWay(pair()[0], zoo.rbm(4, 1)), "backward is a RBM"),
        (lambda: boltz.TwoWay(pair()[0], zoo.made(4)), "differ in their columns"),
        (lambda: boltz.TwoWay(pair()[0], pair()[0]), "cannot be reversed"),
        (lambda: boltz.fit(zoo.rbm(4, 1), np.eye(4), objective="bound"), "is for a TwoWay"),
        (lambda: boltz.fit(zoo.mlp(4), np.eye(4), sampler="regrowth"), "Regrowth is for"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(boltz.InputError, match=words):
        call()


def test_a_config_puts_a_network_on_a_saved_base(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    boltz.save(base := zoo.made(4), "base.safetensors")
    np.save("rows.npy", np.random.default_rng(0).integers(2, size=(1500, 4)))
    command = ["train", "--config=mlp", "--data=rows.npy", "--workdir=run"]
    command += ["--config.train.steps=20", "--config.train.validations=0"]
    assert cli([*command, "--config.model.base=nade"]) == 2
    assert "the run or the file of a trained one" in capsys.readouterr().err
    assert cli([*command, "--config.model.base=base.safetensors"]) == 0
    assert ref.same_parameters(boltz.load("run").base, base)
