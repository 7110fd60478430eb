"""Bootstrap replicas: how they are resampled, fitted, kept and saved."""

import dataclasses
import json
import logging
import re
import runpy
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import reference as ref
from flax import nnx
from project import ROOT

import boltz
from boltz.cli.main import run as cli
from boltz.core import devices
from boltz.core.columns import Columns
from boltz.learning import validation
from boltz.learning.batches import Batches
from boltz.learning.bootstrap import Resampling, autocorrelation_time, block_length
from boltz.learning.defaults import resolve
from boltz.learning.start import prepare
from boltz.runs import bootstrap, model_file

PLANTED = runpy.run_path(str(ROOT / "benchmarks" / "bootstrap_coverage.py"))
_, START, ROWS = PLANTED["spins"](np.random.default_rng(0), 400, 6)
QUICK = {"steps": 60, "validations": 2, "num_chains": 64, "dream_sweeps": 2, "bootstrap": 3}
REPLICAS = "model.replicas.safetensors"


def fit(data=ROWS, **options):
    return boltz.fit(START, data, **{**QUICK, **options})


def stacked(model):
    return np.stack([PLANTED["couplings"](replica) for replica in model.replicas])


def draws(resampled, count=4000):
    random = np.random.RandomState(0)
    return np.stack([resampled.draw(random) for _ in range(count)])


def test_counts_are_drawn_as_repeats_and_other_weights_multiply():
    counts, weights = np.array([100.0, 300, 600]), np.array([0.5, 1.25, 1.25])
    drawn = draws(Resampling(3, counts, counted=True))
    assert (drawn.sum(1) == 1000).all()
    np.testing.assert_allclose(drawn.var(0), counts * (1 - counts / 1000), rtol=0.1)
    times = draws(Resampling(3, weights)) / weights
    np.testing.assert_array_equal(times, draws(Resampling(3)))
    assert (times.sum(1) == 3).all()
    np.testing.assert_allclose(times.var(0), 2 / 3, rtol=0.1)


def test_clusters_and_blocks_are_drawn_whole():
    drawn = draws(Resampling(5, clusters=np.array([0, 1, 0, 2, 1])))
    np.testing.assert_array_equal(drawn[:, :2], drawn[:, [2, 4]])
    assert (drawn[:, [0, 1, 3]].sum(1) == 3).all()
    drawn = draws(Resampling(100, block_rows=10))
    np.testing.assert_allclose(drawn.mean(0), 1, atol=0.07)  # the ends too
    # Rows k apart share 10 − k of the 100 blocks, and ten blocks are drawn.
    covariances = [((drawn - 1) * np.roll(drawn - 1, k, 1)).mean() for k in (0, 5, 10)]
    np.testing.assert_allclose(covariances, [0.9, 0.4, -0.1], atol=0.02)


def test_an_epoch_of_a_replica_holds_its_resample_and_each_has_its_own():
    batches = Batches(np.arange(60)[:, None], Columns.of(1, 0, boltz.Categorical(60), None), 20, 0)
    values = np.stack([x.chunk(0, 6, 6).values for x in Resampling(60).streams(batches, 2, 0)])
    epochs = np.sort(values.reshape(2, 2, 60))
    np.testing.assert_array_equal(epochs[:, 0], epochs[:, 1])
    assert 30 < len(np.unique(epochs[0, 0])) < 46  # 1 − 1/e of them
    assert (epochs[0] != epochs[1]).any()


def test_blocks_are_as_long_as_the_memory_of_the_rows_calls_for():
    random = np.random.default_rng(0)
    rows = random.integers(0, 2, (27_000, 4)).astype(float)
    assert block_length(len(rows), autocorrelation_time(rows)) == 30
    rows[:, 0] = rows[np.cumsum(random.random(len(rows)) > 0.8), 0]  # τ = 1.8 / 0.2
    rows[:, 1], rows[:, 2], rows[::7, 3] = 1, np.nan, np.nan
    assert autocorrelation_time(rows) == pytest.approx(9, rel=0.15)
    assert block_length(len(rows), 9) == 93
    assert block_length(200, 100) == 20


@pytest.mark.exactness
@pytest.mark.full
def test_nine_in_ten_planted_couplings_lie_in_their_intervals():
    settings = {"steps": 250, "learning_rate": 0.04, "validations": 1, "dream_sweeps": 2}
    found = PLANTED["measure"]("spins", 3, bootstrap=10, **settings)
    assert 0.85 <= found["held"] <= 0.95


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("whole")
    return fit(workdir=workdir), workdir


@pytest.fixture
def whole(original, tmp_path):
    return original[0], shutil.copytree(original[1], tmp_path / "copy")


def test_the_model_is_the_same_without_replicas(whole):
    run, alone = whole[0], fit(bootstrap=None)
    assert run.best_step == alone.best_step > 0
    assert ref.same_parameters(run.model, alone.model)
    assert alone.model.replicas is None
    assert len(np.unique(stacked(run.model)[:, 0])) == 3


def test_a_stopped_run_resumes_bit_for_bit_and_writes_only_new_replicas(
    whole, tmp_path, monkeypatch
):
    def stop(model, record):
        if record["step"] == 40:
            signal.raise_signal(signal.SIGINT)

    written, write = [], model_file.write_tensors
    monkeypatch.setattr(
        model_file, "write_tensors", lambda *x: (written.append(x[0].name), write(*x))[1]
    )
    with pytest.raises(KeyboardInterrupt) as stopped:
        fit(workdir=tmp_path / "parts", callback=stop, checkpoint_every=20)
    assert len(stopped.value.run.model.replicas) == 3
    fit(workdir=tmp_path / "parts", checkpoint_every=5)  # nothing is validated before the end
    assert (tmp_path / "parts" / REPLICAS).read_bytes() == (whole[1] / REPLICAS).read_bytes()
    assert (written.count(REPLICAS), written.count("model.safetensors")) == (4, 7)


def test_the_files_give_the_replicas_back_and_a_run_mends_them(whole):
    run, folder = whole
    for model in (boltz.load(folder), fit(workdir=folder).model):
        np.testing.assert_array_equal(stacked(model), stacked(run.model))
        assert boltz.interval(model, PLANTED["couplings"]).method == "bootstrap, 3 replicas by row"
    good = (folder / REPLICAS).read_bytes()
    (folder / REPLICAS).write_bytes(good[:-1] + bytes([good[-1] ^ 1]))
    with pytest.raises(boltz.InputError, match=f"{REPLICAS} is damaged"):
        boltz.load(folder)
    (folder / REPLICAS).unlink()
    fit(workdir=folder)
    assert (folder / REPLICAS).read_bytes() == good
    with pytest.raises(boltz.InputError, match="bootstrap is 3 there and 4 here"):
        fit(workdir=folder, bootstrap=4)


def test_the_replicas_of_another_model_are_never_used(whole, tmp_path, caplog):
    boltz.save(START, tmp_path / "other")
    shutil.copy(tmp_path / "other", whole[1] / "model.safetensors")
    assert boltz.load(whole[1]).replicas is None
    assert "belongs to another model" in caplog.text
    boltz.save(START, whole[1])
    assert not (whole[1] / REPLICAS).exists()


def test_the_first_format_still_opens_and_a_later_one_is_refused(tmp_path, monkeypatch):
    model = boltz.load(ROOT / "tests" / "saved" / "replicated_v1.safetensors")
    assert [x.to_arrays()["weights"][0, 1] for x in (model, *model.replicas)] == [0.5, 1, 2, 3]
    with monkeypatch.context() as later:
        later.setattr(model_file, "REPLICAS_VERSION", model_file.REPLICAS_VERSION + 1)
        boltz.save(model, tmp_path)
    with pytest.raises(boltz.InputError, match="Upgrade"):
        boltz.load(tmp_path)


def test_the_intervals_of_a_model_kept_from_step_0_reach_to_the_settled_fit(monkeypatch):
    settled = PLANTED["couplings"](fit(bootstrap=None, steps=150).model)
    monkeypatch.setattr(validation, "displaces", lambda new, best: best is None)
    run = fit(steps=150, bootstrap=10, validations=5)
    assert run.best_step == 0
    found = boltz.interval(run.model, PLANTED["couplings"])
    assert ((found.lower < settled) & (settled < found.upper)).all()
    assert np.abs(settled).max() > 3 * found.error.max()
    assert fit(steps=0).model.replicas is None


def test_a_fit_that_has_not_settled_says_so(caplog):
    fit(steps=400, folds=0)
    assert not caplog.text
    fit(steps=8)
    assert "may not have settled" in caplog.text


def test_a_rollback_takes_the_replicas_back_too(monkeypatch):
    # The rate is all but zero in the last step, so that ends where the rollback leads.
    monkeypatch.setattr(validation, "displaces", lambda new, best: True)
    monkeypatch.setattr(
        validation.Validation, "_has_run_away", lambda _, __, now, ___: 1 < now.state.step < 8
    )
    run = fit(steps=8, validations=12)
    spreads = [record["replica_spread"] for record in run.history]
    assert spreads[8] == pytest.approx(spreads[1], rel=0.01)
    assert spreads[2] > 1.1 * spreads[1]


def test_the_resampling_follows_the_split(caplog):
    caplog.set_level(logging.INFO, "boltz")
    grouped = np.column_stack([ROWS, np.arange(400) // 4])
    for data, options, words in (
        (ROWS, {}, "360 rows"),
        (ROWS, {"counts": np.arange(400) % 3 + 1}, r"7\d\d rows"),
        (ROWS, {"block_rows": 30}, "blocks of 30 rows.*only about 12 independent blocks"),
        (boltz.load_data(ROWS, split="contiguous"), {}, "blocks of 8 rows"),
        (boltz.load_data(grouped, split="group:6"), {}, "90 clusters"),
        (ROWS[np.arange(400) // 8], {}, 'Use resample="block".*360 rows'),
    ):
        caplog.clear()
        fit(data, steps=0, **options)
        assert re.search(words, caplog.text, re.DOTALL)


@pytest.mark.parametrize(
    ("split", "sequences", "wanted"),
    [("none", "AC", "cluster"), ("random", "AC", "cluster"), ("none", "A", "row")],
)
def test_an_alignment_is_drawn_by_cluster_however_it_is_split(tmp_path, split, sequences, wanted):
    (path := tmp_path / "x.fasta").write_text("".join(f">s\n{x * 6}\n" for x in sequences * 30))
    settings = resolve({"bootstrap": 2}, prepare(START, ROWS))
    assert bootstrap.settled(settings, boltz.load_data(path, split=split)).resample == wanted


def test_what_cannot_be_resampled_is_refused_beforehand(monkeypatch):
    whole = dataclasses.replace(boltz.load_data(ROWS), enumerated=True)
    every = np.unique(ref.all_states(START), axis=0)
    for data, options, message in (
        (ROWS, {"bootstrap": 1}, "2 or more"),
        (ROWS, {"bootstrap": None, "resample": "row"}, "no effect without bootstrap"),
        (ROWS, {"resample": "row", "block_rows": 5}, "block_rows is for"),
        (ROWS, {"block_rows": 200}, "only 360 training rows"),
        (ROWS, {"resample": "cluster"}, "all of one cluster"),
        (whole, {}, "whole distribution"),
        (every, {"weights": np.linspace(0.1, 0.2, 64)}, "whole distribution"),
        (ROWS, {"bootstrap": 10**6}, "1,000,000 replicas of 42 parameters"),
    ):
        monkeypatch.setattr(devices, "host_memory", lambda: (10**9, "there are"))
        with pytest.raises(boltz.InputError, match=message):
            fit(data, **options)


def test_a_directed_model_has_replicas_in_a_budget_of_minutes(tmp_path):
    model = boltz.FVSBN(6, units="spin", rngs=nnx.Rngs(0))
    run = boltz.fit(model, ROWS, minutes=0.01, bootstrap=2, validations=1)
    boltz.save(run.model, tmp_path)
    found = [
        boltz.interval(x, lambda m: m.log_prob(ROWS[:3])) for x in (run.model, boltz.load(tmp_path))
    ]
    np.testing.assert_array_equal(found[0].error, found[1].error)
    assert (found[0].error > 0).all()


@pytest.mark.full
def test_the_command_fits_replicas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("spins.csv", ROWS, "%d", ",")
    keys = ["model.num_hidden=0", "train.bootstrap=20", "train.steps=1"]
    flags = [f"--config.{key}" for key in keys]
    assert cli(["train", "--config=bm", "--data=spins.csv", "--workdir=runs/spins", *flags]) == 0
    assert len(boltz.load("runs/spins").replicas) == 20
    assert json.loads(Path("runs/spins/config.json").read_text())["train"]["resample"] == "row"
