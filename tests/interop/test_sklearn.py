import itertools
import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse, special
from sklearn import neural_network
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import boltz
from boltz.interop import sklearn as interop
from boltz.interop.sklearn import BernoulliRBM

EVERY_ROW = np.array(list(itertools.product((0.0, 1.0), repeat=10)))


def noisy_pair(num_rows, seed):
    """Two opposite patterns, with an eighth of their bits flipped: enough for chains to cross."""
    rng = np.random.default_rng(seed)
    bits = (np.arange(10) < 5) ^ (rng.random((num_rows, 1)) < 0.5)
    return (bits ^ (rng.random(bits.shape) < 1 / 8)).astype(float)


TRAIN, TEST = noisy_pair(600, 0), noisy_pair(500, 1)
FLIPS = ((np.arange(10) < 5) != TEST).sum(1)
TRUTH = np.log((7.0**FLIPS + 7.0 ** (10 - FLIPS)) / 8**10 / 2).mean()  # independent bits: −6.93


def small(**options):
    return BernoulliRBM(**{"n_components": 4, "random_state": 0, **options})


@pytest.fixture(scope="module")
def fitted():
    return small().fit(TRAIN)


@pytest.fixture(scope="module")
def digits():
    images, labels = load_digits(return_X_y=True)
    return (images[:1200] / 16, labels[:1200]), (images[1200:] / 16, labels[1200:])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.full
def test_it_passes_every_check_even_the_two_that_scikit_learns_own_fails():
    results = check_estimator(small(n_iter=2))
    passed = {result["check_name"] for result in results if result["status"] == "passed"}
    assert {"check_methods_subset_invariance", "check_methods_sample_order_invariance"} <= passed


def test_its_arguments_and_defaults_are_scikit_learns():
    assert BernoulliRBM().get_params() == neural_network.BernoulliRBM().get_params()
    with pytest.raises(ValueError, match="'learning_rate' parameter"):
        small(learning_rate=0).fit(TRAIN)


def test_scores_are_normalised_and_near_the_sources_own(fitted, key):
    assert special.logsumexp(fitted.score_samples(EVERY_ROW)) == pytest.approx(0, abs=1e-9)
    assert fitted.log_partition_.method == "exact"
    estimate = boltz.log_likelihood(fitted.model_, TEST, key)
    np.testing.assert_allclose(fitted.score_samples(TEST), estimate.per_row, atol=1e-9)
    assert fitted.score(TEST) == pytest.approx(TRUTH, abs=0.15)


def test_the_score_of_probabilities_bounds_that_of_their_bits_from_below(fitted):
    rows = np.random.default_rng(0).random((20, 10))
    chances = np.where(EVERY_ROW, rows[:, None], 1 - rows[:, None]).prod(-1)
    assert (fitted.score_samples(rows) < chances @ fitted.score_samples(EVERY_ROW)).all()


def test_probabilities_are_learned_as_they_are_and_not_rounded():
    chances = np.linspace(0.05, 0.45, 10)
    rbm = small().fit(np.tile(chances, (600, 1)))
    np.testing.assert_allclose(np.exp(rbm.score_samples(EVERY_ROW)) @ EVERY_ROW, chances, atol=0.03)


def test_other_values_are_clipped_with_a_warning_and_the_callers_table_is_kept(fitted):
    wild = 3 * TRAIN - (TRAIN == 0) * (np.arange(10) == 0)
    for form in (np.array, sparse.csr_array):
        table = form(wild)
        with pytest.warns(DataConversionWarning, match="X holds 3, .* clipped"):
            np.testing.assert_array_equal(small().fit(table).components_, fitted.components_)
        for method in (fitted.transform, fitted.score_samples):
            with pytest.warns(DataConversionWarning):
                np.testing.assert_allclose(method(table), method(TRAIN))
        assert table.max() == 3
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(fitted.transform(TRAIN * (1 + 1e-12)), fitted.transform(TRAIN))
        fitted.transform(TRAIN / 2)


def test_repeated_sparse_entries_are_added_before_they_are_clipped(fitted):
    table = sparse.csr_array(([0.75, 0.75], [2, 2], [0, 2]), shape=(1, 10))
    with pytest.warns(DataConversionWarning, match="X holds 1.5"):
        np.testing.assert_allclose(fitted.transform(table), fitted.transform(np.eye(10)[2:3]))
    assert table.nnz == 2


def test_the_rest_of_boltz_still_refuses_fractions(fitted):
    with pytest.raises(boltz.InputError, match=r"0\.5"):
        boltz.features(fitted.model_, np.full((1, 10), 0.5))


def test_log_z_is_found_once_and_only_when_needed_and_follows_the_parameters(monkeypatch):
    calls, real = [], interop.log_partition
    monkeypatch.setattr(interop, "log_partition", lambda *a, **k: calls.append(1) or real(*a, **k))
    rbm = small(n_iter=1).fit(TRAIN)
    rbm.transform(TEST), rbm._repr_html_()
    assert not calls
    assert rbm.score(TEST) == pickle.loads(pickle.dumps(rbm)).score(TEST)
    assert len(calls) == 1
    for change in (lambda: rbm.partial_fit(TRAIN), lambda: rbm.components_.__imul__(2)):
        change()
        assert special.logsumexp(rbm.score_samples(EVERY_ROW)) == pytest.approx(0, abs=1e-5)
    assert len(calls) == 3


def test_a_doubtful_log_z_is_not_passed_off_in_silence(monkeypatch):
    doubtful = boltz.Estimate(1.0, 0.0, 9.0, "anneal", reliable=False)
    monkeypatch.setattr(interop, "log_partition", lambda *_, **__: doubtful)
    with pytest.warns(ConvergenceWarning, match="too high"):
        small(n_iter=0).fit(TRAIN).score(TEST)


@pytest.mark.full
def test_digit_features_beat_scikit_learns(digits):
    train, test = digits
    arguments = {"n_components": 100, "learning_rate": 0.06, "n_iter": 10, "random_state": 0}
    ours, theirs = (
        make_pipeline(kind(**arguments), LogisticRegression(C=100, max_iter=2000)).fit(*train)
        for kind in (BernoulliRBM, neural_network.BernoulliRBM)
    )
    assert ours.score(*test) > max(theirs.score(*test), 0.9)


def test_an_annealed_score_is_that_of_two_small_machines_side_by_side(digits):
    bits = (digits[0][0] > 0.5).astype(float)
    half = small(n_components=16, n_iter=2).fit(bits)
    whole = small(n_components=32)
    whole.components_ = linalg.block_diag(half.components_, half.components_)
    whole.intercept_visible_ = np.tile(half.intercept_visible_, 2)
    whole.intercept_hidden_ = np.tile(half.intercept_hidden_, 2)
    assert whole.score(np.tile(bits, 2)) == pytest.approx(2 * half.score(bits), abs=0.15)
    assert (half.log_partition_.method, whole.log_partition_.method) == ("exact", "anneal")


def test_assigned_parameters_are_trained_on(fitted):
    rbm = small(learning_rate=1e-8)
    for name in ("components_", "intercept_visible_", "intercept_hidden_"):
        setattr(rbm, name, getattr(fitted, name))
    assert 0 < np.abs(rbm.partial_fit(TRAIN).components_ - fitted.components_).max() < 0.01
    assert rbm.h_samples_.shape == (rbm.batch_size, 4)


def test_partial_fit_learns_from_a_stream_and_goes_on_after_pickling():
    rbm = small()
    for rows in np.split(noisy_pair(3000, 2), 300):
        assert rbm.partial_fit(rows) is rbm
    assert rbm.score(TEST) == pytest.approx(TRUTH, abs=0.25)
    copy, before, kept = pickle.loads(pickle.dumps(rbm)), rbm.components_, rbm.components_.copy()
    for each in (rbm, copy):
        each.partial_fit(TRAIN[:3])
    np.testing.assert_array_equal(rbm.components_, copy.components_)
    np.testing.assert_array_equal(before, kept)
    assert not np.array_equal(rbm.components_, kept)


def test_a_fitted_bernoulli_rbm_is_imported_with_its_free_energies_and_features():
    frame = pd.DataFrame(TRAIN, columns=list("abcdefghij"))
    theirs = neural_network.BernoulliRBM(4, n_iter=20, random_state=0).fit(frame)
    ours, before = BernoulliRBM.from_sklearn(theirs), theirs.components_.copy()
    assert ours.get_params() == theirs.get_params()
    energies, features = theirs._free_energy(TRAIN), theirs.transform(frame)
    np.testing.assert_allclose(ours.transform(frame), features)
    np.testing.assert_allclose(ours.score_samples(frame) + ours.log_partition_.value, -energies)
    np.testing.assert_allclose(boltz.score(ours.model_, TRAIN), -energies, atol=1e-5)
    np.testing.assert_allclose(boltz.features(ours.model_, TRAIN), features, atol=1e-5)
    with pytest.raises(ValueError, match="feature names"):
        ours.transform(frame[list("jihgfedcba")])
    assert ours.partial_fit(frame).score(frame) > TRUTH - 0.5
    np.testing.assert_array_equal(theirs.components_, before)


def test_only_a_fitted_bernoulli_rbm_is_imported():
    with pytest.raises(boltz.InputError, match="has not been fitted"):
        BernoulliRBM.from_sklearn(neural_network.BernoulliRBM())
    with pytest.raises(boltz.InputError, match="given a Pipeline"):
        BernoulliRBM.from_sklearn(make_pipeline(neural_network.BernoulliRBM()))
    with pytest.raises(NotFittedError):
        _ = small().model_


def test_gibbs_moves_and_keeps_the_models_distribution(fitted):
    rbm = pickle.loads(pickle.dumps(fitted))
    chances = np.exp(rbm.score_samples(EVERY_ROW))
    rows = EVERY_ROW[np.random.default_rng(0).choice(1024, 4000, p=chances)]
    swept = rbm.gibbs(sparse.csr_array(rows))
    assert swept.dtype == bool
    assert (swept != rows).any(1).mean() > 0.3
    expected = EVERY_ROW.T @ (chances[:, None] * EVERY_ROW)
    np.testing.assert_allclose(swept.T.astype(float) @ swept / 4000, expected, atol=0.04)
    assert rbm.gibbs(rows[0]).shape == (10,)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_chain_goes_on_from_a_frame_without_a_warning_about_names():
    frame = pd.DataFrame(TRAIN, columns=list("abcdefghij"))
    rbm = small(n_iter=1).fit(frame)
    assert rbm.gibbs(rbm.gibbs(frame)).shape == frame.shape
    with pytest.raises(ValueError, match="Found 3 features, but the RBM has 10"):
        rbm.gibbs(TRAIN[:, :3])


def test_float32_names_and_frames_carry_through(capsys):
    rbm = small(n_iter=2, verbose=1).set_output(transform="pandas")
    features = rbm.fit_transform(pd.DataFrame(np.float32(TRAIN), index=np.arange(600) + 7))
    assert list(features) == [f"bernoullirbm{i}" for i in range(4)]
    assert features.index[0] == 7
    assert features.to_numpy().dtype == rbm.components_.dtype == np.float32
    assert re.findall(r"Iteration (\d), reconstruction", capsys.readouterr().out) == ["1", "2"]
    np.testing.assert_array_equal(rbm.components_, small(n_iter=2).fit(TRAIN).components_)


def test_a_search_in_two_processes_chooses_by_likelihood():
    search = GridSearchCV(small(), {"n_iter": [0, 10]}, cv=2, n_jobs=2, error_score="raise")
    assert search.fit(TRAIN).best_params_ == {"n_iter": 10}
    alone = clone(search.best_estimator_).fit(TRAIN[300:]).score(TRAIN[:300])
    assert search.cv_results_["split0_test_score"][1] == pytest.approx(alone, abs=1e-3)


def test_batches_are_merged_only_in_long_fits_and_padded_little():
    assert interop._rows_in_a_step(10, 1200, 10) == 10
    assert interop._rows_in_a_step(10, 60_000, 10) == 120
    assert interop._rows_in_a_step(500, 60_000, 10) == 500
    assert interop._rows_in_a_step(10**9, 600, 10) == 600


def test_a_rate_that_diverges_is_named():
    with warnings.catch_warnings(), pytest.raises(boltz.InputError, match="Lower learning_rate"):
        warnings.simplefilter("ignore", RuntimeWarning)
        small(learning_rate=1e90).fit(TRAIN)
