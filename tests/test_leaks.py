"""What must not reach a model: its validation rows, its test split, and the order of columns."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flax import nnx

import boltz
from boltz.cli.main import run

EVERY = np.array(list(itertools.product((0, 1), repeat=6)))
DISTINCT = 17 * np.arange(200)[:, None] >> np.arange(12) & 1  # 200 of 4,096 patterns
REPEATS = np.arange(200) % 7
SHORT = ["--config.train.steps=4", "--config.train.validations=1", "--config.model.num_hidden=0"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def machine(width, num_hidden=0, **options):
    return boltz.BoltzmannMachine(width, num_hidden, rngs=nnx.Rngs(0), **options)


def patterns(rows):
    return {*map(tuple, np.asarray(rows).tolist())}


def survey(random, count):
    """Twenty items that share one cause."""
    return (random.normal(size=(count, 1)) + 0.5 * random.normal(size=(count, 20)) > 0) * 1


def test_one_weight_of_one_changes_neither_the_split_nor_the_fit(key):
    random = np.random.default_rng(0)
    rows, fresh, weights = survey(random, 300), survey(random, 2000), random.integers(50, 501, 300)
    scores = []
    for least in (1, 2):
        weights[0] = least
        model = boltz.RBM(20, 16, rngs=nnx.Rngs(0))
        fitted = boltz.fit(model, rows, weights=weights, steps=190, learning_rate=0.04).model
        scores.append(boltz.log_likelihood(fitted, fresh, key).value)
    assert scores[0] == pytest.approx(scores[1], abs=0.15)
    assert scores[0] > -9.5  # independent items give -13.9


@pytest.mark.parametrize("scale", [1, 3, 1e-4])
def test_weights_hold_out_whole_rows_at_any_scale(scale):
    weights = 1 + 50 * REPEATS
    data = boltz.load_data(np.c_[DISTINCT, scale * weights], weights=-1)
    assert (len(data.train), len(data.valid)) == (180, 20)
    assert not patterns(data.train) & patterns(data.valid)
    shares = dict(zip(map(tuple, DISTINCT), weights / weights.mean(), strict=True))
    np.testing.assert_allclose(data.weights["train"], [shares[*row] for row in data.train])
    assert not data.counted


def test_counts_hold_out_a_tenth_of_the_repeats():
    data = boltz.load_data(np.c_[DISTINCT, 100 + REPEATS], counts=-1)
    assert data.counted
    assert (len(data.train), data.train.shape[1]) == (200, 12)
    assert data.weights["train"].sum() + data.weights["valid"].sum() == (100 + REPEATS).sum()
    assert data.weights["valid"].sum() == pytest.approx(2060, abs=150)


def test_a_weighted_histogram_is_learned_whole(key):
    couplings = 0.4 * (1 - np.eye(6))
    goodness = (EVERY @ couplings * EVERY).sum(1) / 2 - EVERY.sum(1)
    counts = np.round(1000 * np.exp(goodness))
    data = boltz.load_data(np.c_[EVERY, counts], weights=-1)
    assert (len(data.train), len(data.valid)) == (64, 0)
    model = boltz.fit(machine(6), data, steps=190, learning_rate=0.05).model
    shares = counts / counts.sum()
    score = boltz.log_likelihood(model, EVERY, key, counts=counts).value
    assert score == pytest.approx(shares @ np.log(shares), abs=0.01)
    with pytest.raises(boltz.InputError, match=r"whole distribution.*counts"):
        boltz.fit(machine(6), data, steps=1, bootstrap=2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"counts": [1, 2.5]}, r"counts\[1\]: found the count 2.5. Give whole counts"),
        ({"counts": [1, -1]}, "found the count -1"),
        ({"counts": [1, 2], "weights": [1, 2]}, "Both weights and counts"),
    ],
)
def test_bad_counts_are_refused_wherever_counts_are_taken(given, message, key):
    rows, model = EVERY[:2], machine(6)
    for call in (
        lambda: boltz.fit(model, rows, **given),
        lambda: boltz.log_likelihood(model, rows, key, **given),
        lambda: boltz.day_dream_gap(model, rows, key, **given),
        lambda: boltz.sample_quality(rows, rows, key, **given),
        lambda: boltz.MaxEnt.choose_triplets(rows, 1, **given),
    ):
        with pytest.raises(boltz.InputError, match=message):
            call()


def test_a_bad_count_in_a_file_is_pointed_at():
    Path("t.csv").write_text("a,n\n0,3\n1,0.5\n")
    with pytest.raises(boltz.InputError, match=r't.csv, row 3, column "n": found the count 0.5'):
        boltz.load_data("t.csv", counts="n")
    with pytest.raises(boltz.InputError, match="Both weights and counts"):
        boltz.load_data("t.csv", counts="n", weights="n")
    counted = boltz.load_data(np.c_[EVERY, 100 + EVERY[:, 0]], counts=-1)
    with pytest.raises(boltz.InputError, match="read with counts already"):
        boltz.fit(machine(6), counted, weights=np.ones(64))


def test_only_counts_repeat_the_rows_that_samples_are_compared_with(key):
    rows, amounts = DISTINCT[:20], 100 + REPEATS[:20]
    assert boltz.sample_quality(DISTINCT, rows, key, weights=amounts).kernel is None
    assert boltz.sample_quality(DISTINCT[:64], rows, key, counts=amounts).num_samples == 64


def table(amounts):
    return np.c_[DISTINCT, amounts]


# A work directory knows its data by these, so runs that are stored depend on them.
@pytest.mark.parametrize(
    ("source", "option", "fingerprint"),
    [
        (table(REPEATS), "counts", "f83052000fd2bf03"),
        (np.c_[EVERY, 2 + np.arange(64)], "counts", "e9cfdaa582163fee"),
        ({"train": table(REPEATS), "valid": table(REPEATS + 2)}, "counts", "2c0c19a7e37ad3bd"),
        (table(REPEATS + 2), "weights", "cfe52ebd859f94f3"),
        ({"train": table(REPEATS + 2), "valid": table(REPEATS)}, "weights", "78b2a3f38b707fe6"),
    ],
)
def test_weighted_data_keep_their_fingerprints(source, option, fingerprint):
    assert boltz.load_data(source, **{option: -1}).fingerprint().startswith(fingerprint)


def test_a_run_of_counts_that_is_given_weights_asks_for_counts(capsys):
    pd.DataFrame(table(REPEATS)).add_prefix("x").to_csv("t.csv", index=False)
    command = ["train", "--data=t.csv", "--workdir=w", *SHORT]
    assert run([*command, "--counts=x12"]) == 0
    capsys.readouterr()
    assert run([*command, "--weights=x12"]) == 2
    assert "give them as --counts" in capsys.readouterr().err.splitlines()[-1]
    flags = ["--model=w", "--data=t.csv", "--counts=x12", "--json", "--nogap", "--noquality"]
    assert run(["evaluate", *flags]) == 0
    assert np.isfinite(json.loads(capsys.readouterr().out)["log_likelihood"]["value"])
