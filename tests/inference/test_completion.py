"""`score`, `features` and `complete`."""

import numpy as np
import pytest
import reference as ref
import zoo
from cases import only

import boltz
from boltz.inference import exact
from boltz.inference.completion import features_posterior

NAN = np.nan


def posterior_means(model, rows):
    return np.array(
        [x.p @ ref.expanded(model, x.states) for x in (ref.Exact(model, r) for r in rows)]
    )


@pytest.mark.exactness
@pytest.mark.parametrize(
    "name", only(["rbm-groups", "bm-table", "dbm", "graph", "mlp"], zoo.MATRIX)
)
def test_exact_answers_equal_brute_force(name, key):
    model = zoo.MATRIX[name]()
    rows = ref.with_gaps(ref.exact_rows(model, 12), 0.4)
    rows[0], kept = NAN, rows.copy()
    scores = boltz.score(model, rows)
    np.testing.assert_allclose(scores, [ref.Exact(model, row).log_z for row in rows], atol=2e-5)
    wanted, result = posterior_means(model, rows), boltz.complete(model, rows, key)
    visible, hidden = np.split(wanted, [wanted.shape[1] - model.num_hidden], 1)
    assert (result.method, result.errors.max()) == ("exact", 0)
    np.testing.assert_allclose(result.means, visible, atol=2e-5)
    np.testing.assert_array_equal(np.where(np.isnan(rows), NAN, result), rows)
    np.testing.assert_array_equal(rows[1:], kept[1:])
    for column, kind in enumerate(ref.kinds(model)[: model.num_visible]):
        if (values := ref.values_of(kind)) and not any(column in x for x in model.groups):
            chances = result.probabilities(column)
            np.testing.assert_allclose(chances.sum(1), 1, atol=1e-5)
            np.testing.assert_array_equal(
                result.rows[:, column], np.take(values, chances.argmax(1))
            )
    for group in model.groups:
        assert (result.rows[:, list(group)].sum(1) == 1).all()
    if model.num_hidden:
        np.testing.assert_allclose(boltz.features(model, rows), hidden, atol=2e-5)


@pytest.mark.exactness
@pytest.mark.parametrize(
    "name", only(["dbm-table"], ["bm-groups", "dbm-table", "graph", "mlp-table"])
)
def test_chains_give_the_same_answers_within_their_error(name, key, monkeypatch):
    monkeypatch.setattr(exact, "LEAST_SWEEPS", 0)
    model = zoo.MATRIX[name]()
    rows = ref.with_gaps(ref.exact_rows(model, 10), 0.6)
    result, wanted = boltz.complete(model, rows, key, effort=1), posterior_means(model, rows)
    scale = np.ones(result.means.shape[1])
    if name in zoo.GAUSSIAN:
        scale[model.columns.space.visible.real] = np.exp(model.log_scale[...])
    misses = np.abs(result.means - wanted[:, : len(scale)]) / scale
    assert result.method == "chains"
    assert 0 < result.errors.max() < 0.02
    np.testing.assert_array_less(misses.max(1), 7 * result.errors + 1e-5)
    if model.num_hidden:
        hidden = features_posterior(model, rows, key, effort=1)
        np.testing.assert_allclose(hidden.means, wanted[:, len(scale) :], atol=0.04)


def test_chains_that_do_not_mix_bring_a_warning(key):
    with pytest.warns(boltz.MixingWarning, match="still disagree"):
        boltz.complete(zoo.ferromagnet(40, 0.5), np.full((1, 40), NAN), key, effort=1e7)


def test_a_label_is_exact_beside_any_number_of_hidden_units(key):
    model = zoo.rbm(31, 200, ["binary"] * 30 + [boltz.Categorical(10)], scale=0.1)
    rows = np.append(np.random.default_rng(0).integers(0, 2, 30), NAN)[None]
    result, each = boltz.complete(model, rows, key, effort=1), np.repeat(rows, 10, 0)
    each[:, 30] = range(10)
    assert result.method == "exact"
    wanted = np.exp(boltz.score(model, each) - boltz.score(model, rows))
    np.testing.assert_allclose(result.probabilities(), wanted[None], atol=1e-6)
    np.testing.assert_array_equal(result.probabilities(np.int64(-1)), result.probabilities())


def test_a_model_with_inputs_is_scored_and_sampled_given_them(key):
    joint, model = zoo.rbm(5, 2, zoo.TABLE), zoo.rbm(5, 2, zoo.TABLE, inputs=[1, 2])
    rows = ref.exact_rows(joint, 6)
    inputs = np.where(np.isin(range(5), [1, 2]), rows, NAN)
    wanted = ref.log_likelihoods(joint, rows) - ref.log_likelihoods(joint, inputs)
    np.testing.assert_allclose(boltz.log_likelihood(model, rows, key).per_row, wanted, atol=1e-9)
    np.testing.assert_allclose(boltz.score(model, rows), wanted, atol=1e-9)
    with pytest.raises(boltz.InputError, match=r"inputs, the columns \[1, 2\]"):
        boltz.sample(model, key, 1)
    with pytest.raises(boltz.InputError, match="a Z of its own"):
        boltz.log_partition(model, key)
    with pytest.raises(boltz.InputError, match=r"rows\[0, 2\].*is an input"):
        boltz.complete(model, [[1, 2, NAN, 1, 0]], key)


def test_mean_field_solves_its_equations_and_is_exact_for_an_rbm(key):
    model = zoo.MATRIX["dbm"]()
    rows = ref.exact_rows(model, 5)
    means, (w, b) = np.asarray(boltz.day(model, key, rows, method="mean_field")), ref.dense(model)
    np.testing.assert_array_equal(means[:, :4], rows)
    np.testing.assert_allclose(means[:, 4:], (1 / (1 + np.exp(-means @ w - b)))[:, 4:], atol=1e-5)
    model = zoo.MATRIX["rbm"]()
    means = boltz.day(model, key, rows, method="mean_field")
    np.testing.assert_allclose(means, posterior_means(model, rows), atol=1e-6)


def test_questions_that_have_no_answer_are_refused(key):
    with pytest.raises(boltz.InputError, match="no hidden units"):
        boltz.features(zoo.potts(2, 3), [[0, 1]])
    with pytest.raises(boltz.InputError, match="no label column"):
        boltz.complete(zoo.potts(2, 3), [[0, NAN]], key).probabilities()
