"""Tables of under 1,000 rows, whose few validation rows must decide nothing."""

import json
import runpy
import shutil
import signal

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from project import ROOT, SAVED

import boltz
from boltz.cli.main import run as cli

KEY = jax.random.key(0)
LEAN = {"num_chains": 64, "dream_sweeps": 2}  # which only save time
QUICK = {"steps": 200, "validations": 4, **LEAN}


def items(count, seed):
    random = np.random.default_rng(seed)
    answers = 3 + random.normal(size=(count, 1)) + random.normal(size=(count, 8))
    return np.clip(np.round(answers), 1, 5) - 1


def pair(count, seed):
    """Columns a and b, which are coupled, and then a fair, a rare and a constant one."""
    draws = np.random.default_rng(seed).random((4, count))
    a = draws[0] < 0.4
    b = draws[1] < np.where(a, 0.7, 0.2)
    return np.column_stack([a, b, draws[2] < 0.5, draws[3] < 0.03, np.zeros(count)])


def machine(size=5):
    return boltz.BoltzmannMachine(size, 0, rngs=nnx.Rngs(0))


def weights(model):
    return model.to_arrays()["weights"]


def score(model, rows):
    return boltz.log_likelihood(model, rows, KEY).value


@pytest.mark.full
def test_a_hundred_answers_beat_independent_columns():
    rows, fresh = items(100, 0), items(5000, 1)
    run = boltz.fit(
        boltz.BoltzmannMachine(8, 4, units="categorical:5", rngs=nnx.Rngs(0)), rows, **LEAN
    )
    shares = np.array([np.bincount(x, minlength=5) + 1 for x in rows.T.astype(int)]) / 105
    independent = np.log(shares[np.arange(8), fresh.astype(int)]).sum(1).mean()
    assert score(run.model, fresh) > independent + 0.7
    assert run.validation.value == pytest.approx(score(run.model, fresh), abs=0.4)
    samples = boltz.sample(run.model, KEY, 2000, num_sweeps=100)
    assert np.corrcoef(samples.T)[np.triu_indices(8, 1)].mean() > 0.25  # 0.45 in the rows


@pytest.mark.full
def test_an_interval_holds_the_log_odds_ratio_and_a_constant_column_has_no_edges():
    rows = pair(300, 5)
    (neither, b), (a, both) = np.histogram2d(*rows.T[:2], 2)[0]
    log_odds = np.log(both * neither / (a * b))
    found = boltz.interval(boltz.fit(machine(), rows, bootstrap=20).model, weights)
    assert found.value[0, 1] == pytest.approx(log_odds, rel=0.2)
    assert log_odds - 1 < found.lower[0, 1] < log_odds < found.upper[0, 1] < log_odds + 1
    assert (found.lower[4] <= 0).all()
    assert (found.upper[4] >= 0).all()


@pytest.mark.exactness
@pytest.mark.full
def test_intervals_hold_strong_couplings_and_absent_ones():
    measure = runpy.run_path(str(ROOT / "benchmarks" / "bootstrap_coverage.py"))["measure"]
    found = measure("small-table", 5, bootstrap=10, **QUICK | {"steps": 400})
    assert min(found["held_of_real"], found["held_of_absent"], found["real_found"]) >= 0.8
    assert found["value_over_truth"] > 0.8


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    pd.DataFrame(pair(300, 0), columns=list("abcde")).to_csv(folder / "t.csv", index=False)
    return boltz.fit(machine(), folder / "t.csv", workdir=folder / "run", **QUICK), folder


def test_the_fit_uses_every_row_and_no_score_of_them_passes_for_validation(finished):
    run, _ = finished
    assert run.best_step == run.step == 200
    assert "cross-validated" in run.validation.detail
    assert run.history[-1]["train_log_likelihood"] == pytest.approx(score(run.model, pair(300, 0)))
    scores = [x["valid_log_likelihood"] for x in run.history if "valid_log_likelihood" in x]
    assert scores == [run.history[0]["valid_log_likelihood"], run.validation.value]
    assert scores[0] < run.history[0]["train_log_likelihood"] < scores[1]
    assert run.validation.value < run.history[-1]["train_log_likelihood"]


def test_the_validation_rows_of_a_dataset_stay_unseen():
    data, changed = boltz.load_data(pair(300, 0)), pair(300, 0)
    changed[data.held] = 1 - changed[data.held]
    run, other = (boltz.fit(machine(), x, **QUICK) for x in (data, boltz.load_data(changed)))
    np.testing.assert_array_equal(weights(run.model), weights(other.model))
    assert other.best_step == 200
    assert run.validation.value == pytest.approx(score(run.model, data.valid))


@pytest.mark.full
def test_a_stopped_run_resumes_bit_for_bit_and_a_longer_one_is_scored_anew(finished, tmp_path):
    def stop(model, record):
        if record["step"] == 100:
            signal.raise_signal(signal.SIGINT)

    (whole, folder), options = finished, {"workdir": tmp_path, **QUICK}
    with pytest.raises(KeyboardInterrupt) as stopped:
        boltz.fit(machine(), folder / "t.csv", callback=stop, **options)
    assert stopped.value.run.validation is None  # the folds speak for the whole fit alone
    for _ in range(2):
        resumed = boltz.fit(machine(), folder / "t.csv", **options)
        np.testing.assert_array_equal(weights(resumed.model), weights(whole.model))
        assert resumed.validation == whole.validation
    longer = boltz.fit(machine(), folder / "t.csv", **options | {"steps": 300})
    assert longer.step == 300
    assert 0 < abs(longer.validation.value - whole.validation.value) < 0.02


def test_a_model_that_has_seen_the_table_keeps_its_penalty_and_claims_no_test(finished):
    first = finished[0].model
    again = boltz.fit(first, pair(300, 0), **QUICK)
    assert "training rows" in again.validation.detail
    assert again.validation.value == pytest.approx(score(again.model, pair(300, 0)))
    np.testing.assert_allclose(weights(again.model)[2:], weights(first)[2:], atol=0.05)
    assert again.model.origin["chosen"] == first.origin["chosen"]
    own = boltz.fit(first, {"train": pair(300, 0), "valid": pair(30, 1)}, **QUICK)
    assert own.validation.value == pytest.approx(score(own.model, pair(30, 1)))


def test_a_run_that_is_extended_with_its_own_model_claims_no_test(finished, tmp_path):
    folder = shutil.copytree(finished[1] / "run", tmp_path / "run")
    longer = boltz.fit(finished[0].model, pair(300, 0), workdir=folder, **QUICK | {"steps": 210})
    assert longer.step == 210
    assert "training rows" in longer.validation.detail


def test_a_trained_model_of_unknown_origin_is_scored_on_the_fixed_split(finished):
    start = boltz.BoltzmannMachine.from_arrays(**finished[0].model.to_arrays())
    run, data = boltz.fit(start, pair(300, 0), **QUICK), boltz.load_data(pair(300, 0))
    assert run.validation.value == pytest.approx(score(run.model, data.valid))


def test_a_wild_value_in_one_column_erases_no_coupling_between_others():
    rows = pair(300, 0)
    rows[:, 4] = rows[:, 0] + np.random.default_rng(0).normal(size=300)
    rows[7, 4] = 99
    start = boltz.BoltzmannMachine(5, 0, units=[*["binary"] * 4, "gaussian"], rngs=nnx.Rngs(0))
    assert weights(boltz.fit(start, rows, **QUICK).model)[0, 1] > 1.5


def test_a_saved_run_keeps_what_cross_validation_chose(tmp_path):
    """It has checkpoints of version 3 and replicas of version 2, and was stopped at step 100."""
    folder = shutil.copytree(SAVED / "folds_run_v3", tmp_path / "run")
    assert "shrinkage" in boltz.interval(boltz.load(folder), weights).method
    before, steps = json.loads((folder / "summary.json").read_text())["chosen"], []
    run = boltz.fit(
        *(machine(), pair(300, 0)),
        **{"workdir": folder, "bootstrap": 2, **QUICK},
        callback=lambda _, record: steps.append(record["step"]),
    )
    assert (steps[0], run.step) == (102, 200)
    assert json.loads((folder / "summary.json").read_text())["chosen"] == before
    assert run.validation.value == pytest.approx(-2.003689, abs=1e-6)


@pytest.mark.parametrize("kept_whole", ["group", "contiguous"])
def test_copies_of_a_row_stay_in_one_fold_if_the_split_would_keep_them(kept_whole):
    """Sixty rows of coin tosses, each five times. No honest score can be above the coins' own."""
    rows = np.repeat(np.random.default_rng(0).integers(2, size=(60, 12)), 5, 0)
    data = boltz.load_data(rows, split="contiguous")
    if kept_whole == "group":
        data = boltz.load_data(np.column_stack([rows, np.arange(300) // 5]), split="group:12")
    run = boltz.fit(machine(12), data, refit=True, **QUICK)
    assert -8.7 < run.validation.value < 12 * np.log(0.5)


def test_counts_are_cross_validated_as_the_rows_that_they_stand_for(finished):
    rows, counts = np.unique(pair(300, 0), axis=0, return_counts=True)
    run = boltz.fit(machine(), rows, counts=counts, **QUICK)
    assert run.validation.value == pytest.approx(finished[0].validation.value, abs=0.03)
    assert weights(run.model)[0, 1] == pytest.approx(weights(finished[0].model)[0, 1], abs=0.3)


def test_a_few_more_rows_do_not_undo_a_trained_model():
    couplings = np.triu(np.random.default_rng(0).normal(0, 1, (12, 12)), 1)
    couplings += couplings.T
    truth = boltz.BoltzmannMachine.from_arrays(weights=couplings, bias=-couplings.sum(1) / 2)
    rows = boltz.sample(truth, KEY, 4040, num_sweeps=100)
    run = boltz.fit(truth, rows[:40], **QUICK)
    assert score(run.model, rows[40:]) > score(truth, rows[40:]) - 0.2


def test_a_directed_model_is_cross_validated_too():
    run = boltz.fit(boltz.FVSBN(5, rngs=nnx.Rngs(0)), pair(300, 0), steps=300)
    assert "cross-validated" in run.validation.detail
    assert run.validation.value == pytest.approx(score(run.model, pair(5000, 1)), abs=0.1)


@pytest.mark.full
def test_the_search_is_cross_validated_too(finished, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("boltz.runs.search.auto._SHORT_IN_STEPS", 2)
    flags = [f"--data={finished[1] / 't.csv'}", f"--workdir={tmp_path}", "--config.train.steps=800"]
    assert cli(["train", "--config=auto", *flags]) == 0
    assert "Cross-validated log-likelihood" in capsys.readouterr().out
    assert json.loads((tmp_path / "search.json").read_text())["folds"] == 5
    best = score(finished[0].model, pair(5000, 1))
    assert score(boltz.load(tmp_path), pair(5000, 1)) == pytest.approx(best, abs=0.05)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"folds": 1}, "must be 0, or from 2"),
        ({"folds": 271}, "270 rows"),
        ({"folds": 5, "keep": "best"}, 'keep="best"'),
        ({"folds": 0, "refit": True}, "needs folds"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(options, words):
    with pytest.raises(boltz.InputError, match=words):
        boltz.fit(machine(), pair(300, 0), **options)
