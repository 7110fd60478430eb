"""What sets a SemiRBM apart. tests/zoo.py puts one through the common suite."""

import json

import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from project import SAVED

import boltz


def test_any_number_of_hidden_units_is_summed_exactly(key):
    model = zoo.semi_rbm(5, 60, scale=0.3)
    weights, bias = (np.float64(model.to_arrays()[name]) for name in ("weights", "bias"))
    rows = np.arange(32)[:, None] >> np.arange(5) & 1
    scores = (rows @ weights[:5, :5] * rows).sum(1) / 2 + rows @ bias[:5]
    scores += np.logaddexp(0, rows @ weights[:5, 5:] + bias[5:]).sum(1)
    found = boltz.log_likelihood(model, rows, key)
    assert found.method == "exact"
    np.testing.assert_allclose(found.per_row, scores - np.logaddexp.reduce(scores), atol=1e-9)


def test_its_hidden_units_stay_uncoupled_as_it_learns():
    rows = ref.exact_rows(zoo.machine(5, 0), 500)
    start = boltz.SemiRBM(5, 3, rngs=nnx.Rngs(0))
    weights = boltz.fit(start, rows, steps=200, validations=1, folds=0).model.to_arrays()["weights"]
    assert not weights[5:, 5:].any()
    assert np.abs(weights[:5, :5]).max() > 0.3


def test_coupled_hidden_units_or_none_are_refused():
    with pytest.raises(boltz.InputError, match=r"weights\[4, 5\].*between hidden units"):
        boltz.SemiRBM.from_arrays(**zoo.machine(4, 2).to_arrays())
    with pytest.raises(boltz.InputError, match="num_hidden"):
        boltz.SemiRBM(4, 0, rngs=nnx.Rngs(0))


def test_its_saved_file_opens():
    stored = json.loads((SAVED / "semi-rbm_v2.json").read_text())
    model = boltz.load(SAVED / "semi-rbm_v2.safetensors")
    assert type(model) is boltz.SemiRBM
    np.testing.assert_allclose(model.goodness(stored["states"]), stored["goodness"], atol=1e-5)
