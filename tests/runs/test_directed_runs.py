"""Directed models in the loop, the files and the commands that undirected ones use."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from directed_zoo import FAMILIES, KEY, build, every_row
from flax import nnx
from project import SAVED

import boltz
from boltz.cli.main import run as cli
from boltz.inference import directed

BITS = np.random.default_rng(0).integers(0, 2, (2000, 2))
PARITY = np.column_stack([BITS, BITS.sum(1) % 2])
SHORT = {"steps": 600, "validations": 2}


def test_a_planted_model_is_found_from_rows_that_end_unknown():
    truth = build("fvsbn", "mixed")
    rows = boltz.sample(truth, KEY, 20_000)
    rows[::3, list(truth.order[3:])] = np.nan
    options = {"units": truth.units, "groups": truth.groups, "order": truth.order}
    first = boltz.FVSBN(6, **options, rngs=nnx.Rngs(0))
    run = boltz.fit(first, rows, steps=2000, validations=2)
    true, found = (boltz.score(model, every_row(truth)) for model in (truth, run.model))
    assert 0 < np.exp(true) @ (true - found) < 0.005
    assert run.validation.method == "exact"
    assert first.is_untrained()
    assert not run.model.is_untrained()


@pytest.mark.parametrize("family", FAMILIES)
def test_hidden_units_learn_parity_and_a_linear_model_cannot(family):
    sizes = {"fvsbn": (), "made": ((16,),)}.get(family, (16,))
    kind = getattr(FAMILIES[family], "func", boltz.FVSBN)
    value = boltz.fit(kind(3, *sizes, rngs=nnx.Rngs(0)), PARITY, **SHORT).validation.value
    assert value == pytest.approx(-np.log(8 if family == "fvsbn" else 4), abs=0.03)


def test_weights_and_an_optimiser_of_ones_own_apply():
    rows, model = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), boltz.FVSBN(2, rngs=nnx.Rngs(0))
    shares = np.array([0.4, 0.1, 0.2, 0.3])
    options = {"optimizer": optax.adam(0.03), "weight_decay": 0, **SHORT}
    run = boltz.fit(model, rows, weights=shares, **options)
    np.testing.assert_allclose(np.exp(run.model.log_prob(rows)), shares, atol=0.01)


def test_a_stopped_run_resumes_bit_for_bit(tmp_path):
    def stop(_, record):
        if record["step"] == 300:
            raise KeyboardInterrupt

    model = boltz.NADE(3, 16, rngs=nnx.Rngs(0))
    with pytest.raises(KeyboardInterrupt):
        boltz.fit(model, PARITY, workdir=tmp_path, callback=stop, **SHORT)
    resumed, whole = (boltz.fit(model, PARITY, workdir=x, **SHORT) for x in (tmp_path, None))
    assert all(jax.tree.leaves(jax.tree.map(np.array_equal, resumed.model, whole.model)))
    assert [{**x, "seconds": 0} for x in resumed.history] == [
        {**x, "seconds": 0} for x in whole.history
    ]
    assert "num_chains" not in json.loads((tmp_path / "config.json").read_text())["train"]
    other = boltz.NADE(3, 16, order=(2, 1, 0), rngs=nnx.Rngs(0))
    with pytest.raises(boltz.InputError, match="the order of the columns is not the same"):
        boltz.fit(other, PARITY, workdir=tmp_path, **SHORT)


def test_divergence_is_reported():
    with pytest.raises(boltz.DivergenceError):
        boltz.fit(build("made", "bits"), np.eye(4), optimizer=optax.sgd(1e30), steps=50)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_step_and_the_sampler_lower_for_accelerators_at_full_accuracy(family):
    model = build(family, "label")
    rows = every_row(model)
    state, batches = boltz.init(model, rows, folds=0)
    given = np.zeros((2, model.columns.space.size), "f4")
    for traced in (
        boltz.step.trace(state, next(batches)),
        jax.jit(directed.draw).trace(model, KEY, np.arange(2, dtype="u4"), given),
    ):
        text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
        products = [line for line in text.splitlines() if "dot_general" in line]
        assert products
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.full
def test_every_command_takes_a_directed_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savetxt("rows.csv", PARITY, "%d", ",", header="a,b,c", comments="")
    train = ["train", "--config=made", "--data=rows.csv", "--workdir=run"]
    train += ["--config.model.layers=16", "--config.model.order=c,a,b"]
    assert cli([*train, "--config.train.sampler=tempering"]) == 2
    assert cli([*train, "--config.train.steps=300", "--config.train.validations=2"]) == 0
    assert cli([*train, "--config.train.steps=600", "--config.train.validations=2"]) == 0
    assert boltz.load("run").order == (2, 0, 1)
    assert Path("run/samples.png").exists()

    assert cli(["sample", "--model=run", "--output=s.npy", "--num_samples=999"]) == 0
    assert (np.load("s.npy").sum(1) % 2).mean() < 0.03
    using = ["--model=run", "--data=rows.csv"]
    assert cli(["score", *using, "--output=score.npy"]) == 0
    assert cli(["complete", *using, "--hide=b", "--output=filled.npy"]) == 0
    np.testing.assert_array_equal(np.load("filled.npy"), PARITY)
    assert cli(["compare", "run"]) == 0
    capsys.readouterr()
    assert cli(["evaluate", *using, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    held_out = np.load("score.npy")[boltz.load_data("rows.csv").held]
    assert report["log_likelihood"]["value"] == pytest.approx(held_out.mean())
    assert report["log_likelihood"]["method"] == "exact"
    assert report["gap"]["mixed"]

    Path("given.csv").write_text("a,b,c\n,,1\n1,,\n")
    assert cli(["sample", "--model=run", "--output=s.npy", "--given=given.csv"]) == 2
    assert 'given.csv, row 3, column "c": the entry is unknown' in capsys.readouterr().err
    assert cli(["complete", *using, "--hide=c", "--output=filled.npy"]) == 2
    assert "only a prefix" in capsys.readouterr().err


@pytest.mark.parametrize("family", FAMILIES)
def test_saved_files_open(family):
    """Beside them lie some rows, and the log-probabilities that they had when each was written."""
    stored = json.loads((SAVED / "log_prob_v2.json").read_text())
    model = boltz.load(SAVED / f"{family}_v2.safetensors")
    np.testing.assert_allclose(model.log_prob(stored["rows"]), stored[family], atol=1e-4)


def test_a_saved_run_resumes(tmp_path):
    folder = shutil.copytree(SAVED / "directed_run_v2", tmp_path / "run")
    model = boltz.MADE(4, (3,), rngs=nnx.Rngs(0))
    before = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    run = boltz.fit(
        model, str(SAVED / "directed_run_v2.csv"), workdir=folder, steps=8, validations=1
    )
    assert (run.step, run.history[: len(before)]) == (8, before)
    assert run.validation.value > before[-1]["valid_log_likelihood"]
