"""The toy distributions, against their definitions."""

import itertools

import numpy as np
import pytest
from flax import nnx

import boltz
from boltz.data.named import TOYS


def entropy(rows):
    shares = np.unique(rows, axis=0, return_counts=True)[1] / len(rows)
    return -shares @ np.log(shares)


@pytest.mark.parametrize(
    ("name", "shape", "distinct", "nats"),
    [
        ("bars_and_stripes", (32, 16), 30, 28 / 32 * np.log(32) + 4 / 32 * np.log(16)),
        ("shifter", (768, 19), 768, np.log(3 * 2**8)),
        ("encoder", (4, 8), 4, np.log(4)),
    ],
)
def test_every_split_is_the_whole_distribution(name, shape, distinct, nats):
    data = boltz.load_data(name)
    assert (data.name, data.train.shape, data.train.dtype) == (name, shape, np.uint8)
    assert len(np.unique(data.train, axis=0)) == distinct
    assert entropy(data.train) == pytest.approx(nats)
    np.testing.assert_array_equal(data.valid, data.train)
    np.testing.assert_array_equal(data.scored, data.train)


def test_bars_and_stripes_are_constant_one_way():
    images = boltz.load_data("bars_and_stripes").train.reshape(-1, 4, 4)
    along, down = ((np.ptp(images, axis=axis) == 0).all(1) for axis in (2, 1))
    assert (along | down).all()
    assert sorted(images[along & down].sum((1, 2))) == [0, 0, 16, 16]


def test_the_shifter_says_how_it_turned():
    first, second, label = np.split(boltz.load_data("shifter").train, [8, 16], 1)
    assert (label.sum(1) == 1).all()
    for ring, turned, which in zip(first.tolist(), second.tolist(), label.argmax(1), strict=True):
        assert turned == (ring[1:] + ring[:1], ring, ring[-1:] + ring[:-1])[which]


def test_no_one_bit_of_the_shifter_reveals_the_shift():
    rows = boltz.load_data("shifter").train
    for bit, label in itertools.product(range(16), range(16, 19)):
        assert rows[rows[:, label] == 1, bit].mean() == 0.5


def test_the_encoder_repeats_its_one_hot_group():
    first, second = np.split(boltz.load_data("encoder").train, 2, 1)
    assert first.tolist() == second.tolist() == np.eye(4).tolist()


def test_a_misspelt_toy_is_suggested():
    with pytest.raises(boltz.InputError, match="did you mean bars_and_stripes"):
        boltz.load_data("bars")


def test_a_fit_to_four_rows_nears_their_entropy(key):
    data = boltz.load_data("encoder")
    model = boltz.BoltzmannMachine(8, 2, rngs=nnx.Rngs(0))
    run = boltz.fit(model, data, steps=600, weight_decay=0, seed=0)
    shortfall = -entropy(TOYS["encoder"]()) - boltz.log_likelihood(run.model, data.test, key).value
    assert 0 <= shortfall < 0.3  # independent units fall 3.1 nats short
