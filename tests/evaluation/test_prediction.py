"""The bounded error, on cases that can be worked out."""

import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz.evaluation.prediction import MaskedPrediction

ROWS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def marked(model, rows, key, weights=None):
    return MaskedPrediction("valid", model.columns, np.asarray(rows), weights).errors(model, key)


@pytest.mark.parametrize("weight", [np.log(9), 100])
def test_a_label_is_guessed_from_the_rest_in_either_kind_of_model(weight, key):
    """In each, the label is the other bit with the odds exp(weight)."""
    couplings, bias = np.array([[0, 2 * weight], [0, 0]]), [-weight, -weight]
    for model in (
        boltz.FVSBN.from_arrays(weights=couplings, bias=bias, label=1),
        boltz.BoltzmannMachine.from_arrays(weights=couplings + couplings.T, bias=bias, label=1),
    ):
        error, loss = marked(model, ROWS, key, np.array([4, 1, 0, 3]))
        assert error == pytest.approx(1 / 8)
        assert loss == pytest.approx(np.log1p(np.exp(-weight)) + weight / 8, 1e-5)


def test_a_model_that_knows_nothing_errs_as_chance_does(key):
    zeros = {"weights": np.zeros((4, 4)), "bias": np.zeros(4)}
    categories = boltz.FVSBN.from_arrays(**zeros, units=boltz.Categorical(4))
    group = boltz.BoltzmannMachine.from_arrays(**zeros, groups=[range(4)])
    for model, rows in ((categories, [[0], [3], [np.nan]]), (group, np.eye(4))):
        assert marked(model, rows, key) == pytest.approx((3 / 4, np.log(4)))


def test_without_a_label_every_entry_is_as_likely_to_be_hidden(key):
    model = zoo.rbm(4, 3, scale=2)
    rows = ref.exact_rows(model, 2048)
    flips = np.abs(rows[:, None] - np.eye(4)).reshape(-1, 4)
    margins = boltz.score(model, rows)[:, None] - boltz.score(model, flips).reshape(-1, 4)
    for found, each in zip(
        marked(model, rows, key), (margins < 0, np.logaddexp(0, -margins)), strict=True
    ):
        assert abs(found - each.mean()) < 4 * np.sqrt(each.var(1).mean() / len(rows))


@pytest.mark.parametrize("directed", [False, pytest.param(True, marks=pytest.mark.full)])
def test_any_run_can_log_it(directed):
    rows = np.tile([[0, 0, 0], [1, 1, 1]], (50, 1))
    model = boltz.FVSBN(3, rngs=nnx.Rngs(0)) if directed else boltz.RBM(3, 2, rngs=nnx.Rngs(0))
    logged = boltz.fit(model, rows, steps=400, validations=4, log_errors=True)
    first, last = logged.history[0], logged.history[-1]
    assert first["valid_log_loss"] == pytest.approx(np.log(2), abs=0.1)
    assert last["train_error"] == last["valid_error"] == 0
    assert max(last["train_log_loss"], last["valid_log_loss"]) < 0.3


def test_real_numbers_alone_leave_nothing_to_guess():
    model = boltz.RBM(2, 2, units=boltz.Gaussian(), rngs=nnx.Rngs(0))
    with pytest.raises(boltz.InputError, match="log_errors has nothing to guess"):
        boltz.fit(model, np.random.default_rng(0).normal(size=(30, 2)), log_errors=True)
