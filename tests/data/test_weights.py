import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz.data.load import as_dataset
from boltz.data.weights import weighted
from boltz.learning.batches import Batches

SOURCE = zoo.machine(6, 0, scale=1.0)
EXACT = ref.Exact(SOURCE)


def fit(rows, weights, **given):
    model = boltz.BoltzmannMachine(np.shape(rows)[1], 0, rngs=nnx.Rngs(0))
    return boltz.fit(model, rows, weights=weights, **given)


def test_a_table_of_counts_is_the_data_that_it_counts():
    run = fit(EXACT.states, None, counts=np.round(1e6 * EXACT.p), steps=3000)
    np.testing.assert_allclose(ref.dense(run.model)[0], ref.dense(SOURCE)[0], atol=0.08)
    assert run.validation.value == pytest.approx(EXACT.p @ np.log(EXACT.p), abs=0.01)


def test_rows_of_weight_zero_have_no_effect():
    real = [[1, 0, 1], [0, 0, 1]]
    first, second = (
        fit([[x] * 3] * 2 + real, [0, 0, 1, 1], steps=20, batch_size=2) for x in (0, 1)
    )
    assert ref.same_parameters(first.model, second.model)
    assert first.validation == second.validation
    assert np.isfinite(first.validation.value)


def test_each_row_is_dealt_in_proportion_to_its_weight():
    weights = np.random.default_rng(0).lognormal(0, 2, 50)
    batches = Batches(np.ones((50, 6)), SOURCE.columns, 7, 0, weights)
    dealt = np.concatenate([batches.indices(step) for step in range(2000 * batches.per_epoch)])
    np.testing.assert_allclose(
        np.bincount(dealt, minlength=50) / 2000, 50 * weights / weights.sum(), atol=0.05
    )


def test_weights_follow_their_rows_into_the_splits():
    rows = np.arange(200.0)[:, None].repeat(2, 1)
    data = weighted(as_dataset(rows), rows[:, 0] / 7)
    assert (len(data.train), len(data.valid)) == (180, 19)
    for split in ("train", "valid"):
        np.testing.assert_allclose(data.weights[split], getattr(data, split)[:, 0] / 100)
    data = as_dataset(rows)
    assert list(weighted(data, np.ones(180)).weights) == ["train"]
    assert weighted(data, np.full(180, 2)).fingerprint() != data.fingerprint()
    given = weighted(as_dataset({"train": rows, "valid": rows[:2]}), {"valid": [0, 3]})
    assert (given.valid.tolist(), given.weights["valid"].tolist()) == ([[1, 1]], [1])


def test_only_counts_are_shared_between_training_and_validation():
    rows = boltz.load_data("digits").train[:200]
    survey = np.random.default_rng(0).integers(900, 1100, 200)
    data, scaled = (weighted(as_dataset(rows), x) for x in (survey, survey / 7))
    assert (len(data.train), len(data.valid)) == (180, 20)
    np.testing.assert_allclose(data.weights["train"], scaled.weights["train"])
    counted = weighted(as_dataset(rows), counts=survey)
    assert len(counted.valid) >= 199
    assert counted.weights["valid"].sum() == pytest.approx(survey.sum() / 10, rel=0.03)
    assert len(weighted(as_dataset(EXACT.states), EXACT.p).train) == 64


def test_a_likelihood_is_a_weighted_mean(key):
    estimate = boltz.log_likelihood(SOURCE, EXACT.states, key, weights=1e300 * EXACT.p)
    assert estimate.lower == estimate.value == pytest.approx(EXACT.p @ np.log(EXACT.p))
    model, weights = zoo.machine(2, 12, scale=0.4), [5, 0, 1]
    rows = [[0, 0], [0, 1], [1, 1]]
    estimate = boltz.log_likelihood(model, rows, key, weights=weights, effort=2**14)
    truth = np.average(ref.log_likelihoods(model, rows), weights=weights)
    assert estimate.lower < truth < estimate.upper < estimate.lower + 0.2


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], r"weights\[1\]: found the weight -1"),
        ([1, np.nan], "found the weight nan"),
        ([0, 0], "every weight is 0"),
        ([1], "there are 2 rows"),
        ("ab", "not an array of numbers"),
        ({"dev": [1]}, "'dev'"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(boltz.InputError, match=message):
        fit([[0], [1]], weights)
