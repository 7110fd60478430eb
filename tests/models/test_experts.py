"""Products of directed experts, and regrowth from a base."""

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from directed_zoo import every_row
from flax import nnx
from pytest import approx
from scipy import special

import boltz
from boltz.cli.main import run as cli

UNITS = ["binary", zoo.THREE, "spin", "binary"]


def experts(scale=0.6):
    return [
        zoo.shaken(boltz.NADE(4, 3, units=UNITS, order=order, rngs=nnx.Rngs(0)), scale, seed)
        for seed, order in enumerate([(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)])
    ]


def independent(logits):
    zeros = np.zeros((len(logits), 1))
    arrays = {"hidden_weights": zeros, "output_weights": zeros, "hidden_bias": [0.0]}
    return boltz.NADE.from_arrays(bias=logits, **arrays)


def opposed(size, logit):
    """Two experts on independent bits, and the log Z of their product."""
    model = boltz.ProductOfExperts(*(independent(np.full(size, x)) for x in (logit, -logit)))
    return model, -size * np.log(np.cosh(logit / 2))


def test_it_is_the_geometric_mean_and_anneals_to_its_log_z(key, tmp_path):
    model = boltz.ProductOfExperts(*(each := experts()))
    rows = every_row(model)
    mean = np.mean([x.log_prob(rows) for x in each], 0)
    assert model.goodness(rows) == approx(mean, abs=1e-5)
    found = boltz.log_partition(model, key, method="anneal")
    assert found.reliable and found.lower < special.logsumexp(mean) < found.upper < 0
    boltz.save(model, tmp_path / "model.safetensors")
    assert ref.same_parameters(boltz.load(tmp_path / "model.safetensors"), model)


@pytest.mark.parametrize("logit", [0.0, 0.5])
def test_draws_of_the_experts_bound_log_z(logit, key):
    model, truth = opposed(60, logit)
    found = boltz.log_partition(model, key)
    assert found.method == "importance" and found.reliable and "both sides" in str(found)
    assert found.lower <= truth <= found.upper < found.lower + 0.1
    score = boltz.log_likelihood(model, np.eye(60), key)
    assert score.lower <= -60 * np.log(2) <= score.upper and score.method == "importance"


@pytest.mark.full
def test_the_bounds_hold_from_few_draws():
    model, truth = opposed(60, 0.5)
    found = [boltz.log_partition(model, jax.random.key(i), effort=10**5) for i in range(100)]
    assert all(x.method == "importance" and x.lower < truth < x.upper for x in found)


def test_experts_that_never_agree_are_annealed(key):
    model, truth = opposed(40, 3.0)
    found = boltz.log_partition(model, key, effort=5 * 10**6)
    assert found.method == "anneal" and found.lower < truth < found.upper


def test_a_validation_of_experts_that_never_agree_errs_low():
    rows = np.random.default_rng(0).integers(2, size=(1500, 40))
    found = boltz.fit(opposed(40, 3.0)[0], rows, steps=1, validations=1).validation
    assert found.method == "importance" and found.value == found.lower < -40 * np.log(2)


def test_many_gaps_are_filled_as_enumeration_fills_them(key):
    orders = range(20), range(19, -1, -1)
    each = (boltz.NADE(20, 3, order=x, rngs=nnx.Rngs(0)) for x in orders)
    model = boltz.ProductOfExperts(*(zoo.shaken(x, 0.15, i) for i, x in enumerate(each)))
    row = np.where(np.arange(20) % 4, np.nan, 1)[None]
    exact, found = (boltz.complete(model, row, key, effort=x) for x in (None, 30_000))
    assert (exact.method, found.method) == ("exact", "chains")
    assert np.abs(found.means - exact.means).max() < 5 * found.errors[0] < 0.25


def test_averages_rest_on_exact_samples(key):
    model = boltz.ProductOfExperts(*experts())
    exact, found = (boltz.entropy(model, key, method=x) for x in ("exact", "sample"))
    assert found.lower < exact.value < found.upper and "exact samples" in found.detail


def pixel_cnns(shape, count):
    one = boltz.PixelCNN(shape, 2, 1, rngs=nnx.Rngs(0))
    return [zoo.shaken(one, 0.4, i) for i in range(count)]


@pytest.mark.parametrize("each", [lambda: experts(1.0), lambda: pixel_cnns((2, 2), 6)])
def test_samples_are_exact(each, key):
    model = boltz.ProductOfExperts(*each())
    assert ref.Exact(model).p_value(boltz.sample(model, key, 20_000)) > ref.THRESHOLD


@pytest.mark.parametrize("shape", [(2, 3), (3, 3)])
def test_pixel_cnns_read_the_image_in_different_ways(shape):
    model = boltz.ProductOfExperts(*(each := pixel_cnns(shape, 4)))
    images = (rows := every_row(model)).reshape(-1, *shape)
    third = images.swapaxes(1, 2) if shape[0] == shape[1] else images[:, :, ::-1]
    views = images, images[:, ::-1, ::-1], third, third[:, ::-1, ::-1]
    mean = np.mean([x.log_prob(y.reshape(rows.shape)) for x, y in zip(each, views, strict=True)], 0)
    assert model.goodness(rows) == approx(mean, abs=1e-5)
    assert "each as an image" in boltz.show(rows, like=model).get_label()


def test_a_configs_experts_keep_neighbouring_columns_together(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(2, size=(1500, 6)))
    flags = [f"--data={tmp_path}/x.npy", f"--workdir={tmp_path}/w", "--config.model.num_hidden=2"]
    flags += ["--config.train.steps=0", "--config.train.validations=0"]
    assert cli(["train", "--config=experts", *flags]) == 0
    orders = ["".join(map(str, x.order)) for x in boltz.load(tmp_path / "w").experts]
    assert orders == ["012345", "543210", "345012", "210543"]


def test_it_learns_a_distribution_with_no_dreams(key):
    truth = zoo.machine(4, 0, UNITS)
    rows = ref.exact_rows(truth, 5000)
    run = boltz.fit(boltz.ProductOfExperts(*experts(0)), rows, steps=1500, validations=1)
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
        (lambda: boltz.ProductOfExperts(experts()[0], zoo.rbm(4, 1)), "Expert 2 is a RBM"),
        (lambda: boltz.ProductOfExperts(experts()[0], zoo.made(4)), "differ in their columns"),
        (lambda: boltz.ProductOfExperts(experts()), "two experts or more"),
        (lambda: boltz.fit(zoo.rbm(4, 1), np.eye(4), objective="bound"), "product of experts"),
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
