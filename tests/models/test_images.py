"""The convolutional machine and the PixelCNN."""

import itertools

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from cases import full
from flax import nnx
from pytest import approx
from scipy import ndimage, stats

import boltz
from boltz.cli.main import run as cli


@pytest.mark.parametrize(
    ("shape", "options"),
    [((7, 10), {"size": 4}), *full(((9, 5), {"size": 6, "radius": 3, "units": "spin"}))],
)
def test_a_cold_sweep_sets_the_hidden_units_and_then_each_colour(shape, options, key):
    model = zoo.filters(shape, 3, 2, **options)
    states = np.array(boltz.Gibbs().init(key, model, 5).states, float)
    assert model.goodness(states) == approx(ref.goodness(model, states), abs=1e-3)
    cold = jax.tree.map(lambda x: 1e7 * x, model)
    clamp = np.random.default_rng(0).random(states.shape) < 0.2
    found = boltz.sweep(cold, key, states, clamp=clamp)

    (weights, bias), period = ref.dense(model), options.get("radius", 2) + 1
    pixels, off = np.arange(model.num_visible).reshape(shape), model.columns.off
    colours = [pixels[i::period, j::period].ravel() for i, j in np.ndindex(period, period)]
    for block in (np.arange(model.num_visible, len(bias)), *colours):
        best = np.where(states @ weights[:, block] + bias[block] > 0, 1, off[block])
        states[:, block] = np.where(clamp[:, block], states[:, block], best)
    np.testing.assert_array_equal(found, states)


@pytest.mark.parametrize(("shape", "states"), [((3, 3), 2), *full(((2, 3), 3))])
def test_a_pixel_cnn_is_normalised_and_draws_by_its_chances(shape, states, key):
    units = "binary" if states == 2 else boltz.Categorical(states)
    model = zoo.shaken(boltz.PixelCNN(shape, 3, 2, units=units, rngs=nnx.Rngs(0)), 0.1)
    rows = np.array(list(itertools.product(range(states), repeat=model.num_visible)))
    chances = np.exp(boltz.score(model, rows))
    assert chances.sum() == approx(1, abs=1e-5)
    numbers = boltz.sample(model, key, 50_000) @ states ** np.arange(model.num_visible)[::-1]
    counts = np.bincount(numbers.astype(int), minlength=len(rows))
    assert stats.chisquare(counts, 50_000 * chances / chances.sum()).pvalue > 1e-6


def test_each_pixel_is_drawn_from_the_field_that_scores_it(key):
    """The image is large enough for every layer to forget its oldest rows. Fields are so strong
    that a draw follows their sign."""
    model = zoo.shaken(boltz.PixelCNN((11, 7), 4, 4, rngs=nnx.Rngs(0)), 0.3)
    model.readout[...] *= 1e6
    drawn = boltz.sample(model, key, 3, given=np.append([[1, 0, 1]], np.full(74, np.nan)))
    assert 0.05 < drawn.mean() < 0.95
    assert model.log_conditionals(drawn)[:, 3:].min() > -5


@pytest.mark.parametrize("family", ["pixel_cnn", *full("conv_machine", "experts")])
def test_flat_rows_give_their_shape_and_are_learned(family, tmp_path):
    noise = np.random.default_rng(0).normal(size=(1500, 6, 10))
    rows = (ndimage.gaussian_filter(noise, (0, 1.5, 1.5)) > 0).reshape(1500, 60)
    np.save(data := tmp_path / "blobs.npy", rows)
    flags = [f"--config={family}", f"--data={data}", f"--workdir={tmp_path / 'run'}"]
    flags += [f"--config.model.layers={'4,4' if family == 'conv_machine' else 4}"]
    assert cli(["train", *flags, "--config.train.steps=300", "--config.train.validations=1"]) == 0
    model = boltz.load(tmp_path / "run")
    assert getattr(model, "base", model).shape == (6, 10)
    assert model.origin["score"]["value"] > -0.5 * 60 * np.log(2)


@pytest.mark.full
def test_the_deep_recipe_can_be_rehearsed(tmp_path):
    flags = ["model.layers=4,4", "train.steps=300", "buffer=200", "moves=2", "rate=0.01"]
    command = ["train", "--config=mnist_deep", "--data=digits", f"--workdir={tmp_path}"]
    assert cli([*command, *(f"--config.{x}" for x in flags)]) == 0
    assert boltz.load(tmp_path).origin["score"]["value"] > -24
