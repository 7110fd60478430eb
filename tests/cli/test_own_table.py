"""Training rows never pass for a test."""

import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from project import SAVED

import boltz
from boltz.cli.main import run as cli

COINS = 12 * np.log(0.5)  # which no model can beat on rows that it has not seen
FRAME = pd.DataFrame(
    np.random.default_rng(0).integers(2, size=(120, 12)), columns=[*"abcdefghijkl"]
)
QUICK = {"steps": 100, "num_chains": 64, "dream_sweeps": 2, "validations": 1}


@pytest.fixture(autouse=True)
def _table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)


def fitted(data="t.csv", **options):
    run = boltz.fit(boltz.BoltzmannMachine(12, 0, rngs=nnx.Rngs(0)), data, **QUICK | options)
    boltz.save(run.model, "m.safetensors")
    return run


def evaluated(capsys, data, model="m.safetensors", *more):
    flags = [f"--model={model}", f"--data={data}", "--nogap", "--noquality", "--json"]
    assert cli(["evaluate", *flags, *more]) == 0
    found = json.loads(capsys.readouterr().out)
    return found["split"], found["rows"], pytest.approx(found["log_likelihood"]["value"], abs=1e-4)


def score(model, rows):
    return boltz.log_likelihood(model, rows, jax.random.key(0)).value


@pytest.mark.parametrize("split", ["random", pytest.param("contiguous", marks=pytest.mark.full)])
def test_only_the_rows_that_were_held_out_are_scored(split, capsys):
    data = boltz.load_data("t.csv", split=split)
    model = fitted(data, keep="last").model
    assert score(model, data.valid) < COINS < score(model, FRAME)
    FRAME.sort_values(["a", "b"]).iloc[:, ::-1].to_csv("sorted.csv", index=False)
    for table in ("t.csv", "sorted.csv"):
        assert evaluated(capsys, table) == ("valid", 12, score(model, data.valid))
    assert cli(["evaluate", "--model=m.safetensors", "--data=t.csv", "--effort=1e6"]) == 0
    assert "Only the rows that were held out" in capsys.readouterr().out


def test_a_fit_to_every_row_gives_its_cross_validated_score(capsys):
    run = fitted(steps=200)
    assert evaluated(capsys, "t.csv") == ("cross-validated", 120, run.validation.value)
    assert run.validation.value < COINS < score(run.model, FRAME)
    run.model.bias[...] += 1  # of which that score says nothing
    boltz.save(run.model, "m.safetensors")
    assert evaluated(capsys, "t.csv") == ("train", 120, score(run.model, FRAME))


@pytest.mark.full
def test_where_no_row_was_held_out_the_score_is_called_a_training_one(capsys):
    run = fitted(boltz.load_data("t.csv", split="none"))
    assert "training rows" in run.validation.detail
    assert evaluated(capsys, "t.csv") == ("train", 120, score(run.model, FRAME))
    flags = ["--data=t.csv", "--split=none", "--workdir=w", "--config.train.steps=1"]
    assert cli(["train", *flags]) == 0
    assert "Training log-likelihood" in capsys.readouterr().out


def test_another_table_is_scored_whole_even_with_the_same_column_totals(capsys):
    model, other = fitted().model, FRAME.assign(a=FRAME["a"].to_numpy()[::-1])
    other.to_csv("other.csv", index=False)
    assert evaluated(capsys, "other.csv") == ("all", 120, score(model, other))


def test_a_run_of_the_first_release_knows_its_table_too(capsys):
    folder, table = shutil.copytree(SAVED / "released_finished", "w"), SAVED / "released.csv"
    wanted = score(boltz.load(folder), boltz.load_data(table).valid)
    for model in (folder, "w/model.safetensors"):
        assert evaluated(capsys, table, model) == ("valid", 30, wanted)


def test_the_same_patterns_with_other_counts_are_another_table(capsys):
    for name, counts in (("first.csv", np.arange(120) % 7 + 1), ("second.csv", 120 - FRAME.index)):
        FRAME.assign(n=counts).to_csv(name, index=False)
    model = fitted(boltz.load_data("first.csv", counts="n")).model
    assert evaluated(capsys, "first.csv", "m.safetensors", "--counts=n")[0] == "valid"
    wanted = boltz.log_likelihood(model, FRAME, jax.random.key(0), counts=counts.to_numpy()).value
    assert evaluated(capsys, "second.csv", "m.safetensors", "--counts=n") == ("all", 120, wanted)


def test_compare_ranks_a_training_score_last(capsys):
    held = fitted(workdir="held", keep="last")
    whole = fitted(boltz.load_data("t.csv", split="none"), workdir="whole")
    assert whole.validation.value > held.validation.value
    assert cli(["compare", "whole", "held"]) == 0
    _, first, second, *_ = capsys.readouterr().out.splitlines()
    assert (first.split()[0], second.split()[-1]) == ("held", "training")
