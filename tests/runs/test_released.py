"""Runs that release 0.1.0 left on disk open whole, and go on as they began.

That release, at commit 41644fa, made everything in saved/released*. Never make them again with
later code. released.csv has 300 simulated rows, and released_finished is the work directory of

    boltz train --config=bm --data=released.csv --workdir=released_finished
        --config.model.num_hidden=0 --config.train.steps=300 --config.train.bootstrap=3
        --config.train.validations=4

released_stopped is the same run as `fit` below makes it, stopped by SIGINT at step 150, less its
report. released.json holds what the release read from each of the two.
"""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from flax import nnx
from project import SAVED
from pytest import approx
from safetensors.numpy import load_file

import boltz

TABLE = SAVED / "released.csv"
RECORDED = json.loads((SAVED / "released.json").read_text())
SETTINGS = {"steps": 300, "bootstrap": 3, "validations": 4}
UNITS = ("binary", "binary", "binary", boltz.Categorical(3))

# The draws for a seed may differ between processors and releases, so the end of a resumed run is
# held only to what other draws would give. Eleven other streams moved a parameter by up to 0.12,
# and a validation by 0.009. The second half of the run moves a parameter by 0.42, and a fit to
# all 300 rows moves one of a replica by 1.2.
OTHER_DRAWS = {"parameter": 0.2, "validation": 0.02}


def fit(workdir):
    model = boltz.BoltzmannMachine(4, 0, units=UNITS, rngs=nnx.Rngs(0))
    boltz.fit(model, boltz.load_data(TABLE), workdir=workdir, **SETTINGS)


def train(workdir):
    flags = [f"--config.train.{name}={value}" for name, value in SETTINGS.items()]
    flags += ["--config=bm", "--config.model.num_hidden=0", f"--data={TABLE}"]
    command = [sys.executable, "-m", "boltz", "train", f"--workdir={workdir}", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def copied(name, folder):
    return shutil.copytree(SAVED / f"released_{name}", folder / "run")


def records(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def validations(workdir):
    return {x["step"]: x["valid_log_likelihood"] for x in records(workdir) if "valid_lower" in x}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights(model):
    return model.to_arrays()["weights"]


def assert_is(model, recorded, tolerance):
    assert model.units == UNITS
    assert model.schema.names == ("rain", "wet", "late", "way")
    assert model.schema.frame(np.array([[1, 0, 1, 2]])).iloc[0].tolist() == [1, 0, "yes", "walk"]
    found = {
        "weights": weights(model),
        "bias": model.to_arrays()["bias"],
        "replicas": [weights(replica) for replica in model.replicas],
    }
    for name, array in found.items():
        np.testing.assert_allclose(array, recorded[name], rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", RECORDED)
def test_a_run_opens_whole(name, key):
    workdir, recorded = SAVED / f"released_{name}", RECORDED[name]
    model = boltz.load(workdir)
    assert_is(model, recorded, 1e-6)

    assert model.ladder.num_earlier == recorded["rungs"]
    stored = load_file(workdir / "model.ladder.safetensors")
    np.testing.assert_array_equal(model.ladder.chains, stored.pop("chains"))
    np.testing.assert_equal({f"earlier/{i}": x for i, x in enumerate(model.ladder.earlier)}, stored)

    interval = boltz.interval(model, weights)
    np.testing.assert_allclose(interval.lower, recorded["lower"], rtol=0, atol=1e-5)
    np.testing.assert_allclose(interval.upper, recorded["upper"], rtol=0, atol=1e-5)
    likelihood = boltz.log_likelihood(model, boltz.load_data(TABLE, split="none").train, key)
    assert likelihood.value == approx(recorded["log_likelihood"], abs=1e-5)


@pytest.mark.parametrize("repeat", [fit, train])
def test_the_finished_run_is_found_finished_and_left_as_it_is(repeat, tmp_path):
    workdir = copied("finished", tmp_path)
    before = contents(workdir)
    repeat(workdir)
    assert contents(workdir) == before


def test_the_finished_run_gets_its_model_back_from_its_checkpoint(tmp_path):
    workdir = copied("finished", tmp_path)
    for path in list(workdir.glob("model.*")):
        path.unlink()
    fit(workdir)
    assert_is(boltz.load(workdir), RECORDED["finished"], 1e-6)
    assert records(workdir) == records(SAVED / "released_finished")


@pytest.mark.parametrize("repeat", [fit, train])
@pytest.mark.full(beyond=1)
def test_the_stopped_run_resumes_to_the_end_that_the_release_reaches(repeat, tmp_path):
    workdir, undisturbed = copied("stopped", tmp_path), SAVED / "released_finished"
    before = records(workdir)
    began_with = json.loads((workdir / "config.json").read_text())["train"]
    repeat(workdir)

    # A record has its time, so a run that started again would not write the same ones.
    assert before[-1]["step"] == 150
    assert records(workdir)[: len(before)] == before
    # The release made four more validations than it was asked for, so one falls elsewhere.
    ours, theirs = validations(workdir), validations(undisturbed)
    assert ours.keys() ^ theirs.keys() == {200, 225}
    del ours[200], theirs[225]
    assert ours == approx(theirs, abs=OTHER_DRAWS["validation"])
    assert began_with.items() <= json.loads((workdir / "config.json").read_text())["train"].items()
    summary = json.loads((workdir / "summary.json").read_text())
    assert (summary["status"], summary["step"]) == ("finished", 300)

    model = boltz.load(workdir)
    assert_is(model, RECORDED["finished"], OTHER_DRAWS["parameter"])
    assert model.ladder.num_earlier == sum(x < summary["best_step"] for x in validations(workdir))
    earlier = boltz.load(SAVED / "released_stopped").ladder
    for now, then in zip(model.ladder.earlier, earlier.earlier, strict=True):
        np.testing.assert_array_equal(now[: earlier.num_earlier], then)
