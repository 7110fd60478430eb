"""scripts/check_gpu, rehearsed on the CPU."""

import json
import os
import runpy
import subprocess
import sys
import time

import jax
import pytest
from project import ROOT

from boltz.bench import limits, survey

SCRIPTS = ROOT / "scripts"


@pytest.fixture
def rehearse(tmp_path, monkeypatch):
    """With one test of its own, in place of those of exactness."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def rehearse(*flags, test="assert True"):
        (tmp_path / "test_it.py").write_text(f"def test_it():\n    {test}\n")
        script = runpy.run_path(str(SCRIPTS / "check_gpu.py"))
        monkeypatch.setitem(script["main"].__globals__, "num_workers", lambda: 1)
        status = script["main"](["--cpu", f"--tests={tmp_path}/test_it.py", *flags, str(tmp_path)])
        return status, (tmp_path / "result.txt").read_text("utf-8")

    return rehearse


def test_the_rehearsal_times_a_sweep_a_step_and_a_log_z(rehearse, tmp_path):
    status, text = rehearse("--families=lattice")
    assert status == 0 and text.endswith("PASSED\n") and "1 tests" in text
    assert [line.split()[0] for line in text.splitlines() if "lattice" in line] == ["lattice"] * 3
    records = json.loads((tmp_path / "report.json").read_text())["records"]
    found = {(x["what"], x["cpu"]): x for x in records if x["seconds"] > 0 and x["flops"] > 0}
    assert len(found) == 6 and found["sweep", False]["agreement"] > 0.99
    card, cpu = (found["log_z", x]["estimate"] for x in (False, True))
    assert card["lower"] < cpu["value"] < card["upper"]


def test_a_failed_test_gives_the_status_1(rehearse):
    status, text = rehearse("--families=", test="assert False")
    assert status == 1 and "FAILED: the tests" in text and "PASSED" not in text


def test_out_of_time_it_prints_what_it_has(rehearse):
    status, text = rehearse("--families=rbm", "--seconds=0", test="__import__('time').sleep(60)")
    assert status == 3 and "GB/s" in text and "PASSED" not in text
    assert "OUT OF TIME for all or part of: the tests, rbm (defaults), rbm (choices)" in text


def test_a_wrong_sweep_fails_and_a_slow_preparation_is_dropped(monkeypatch):
    class Pipe(list):
        send, recv = list.append, lambda _: "begin"

    subject = survey.Subject("lattice", small=True)
    right = subject.sweep(jax.devices()[0], 64)
    subject.model = jax.tree.map(lambda x: 0.9 * x if x.dtype == "float32" else x, subject.model)
    entries = [
        ({"what": "right"}, lambda: right),
        ({"what": "wrong"}, lambda: subject.sweep(jax.devices()[0], 64)),
    ]
    subject.defaults, subject.choices = lambda: entries, lambda: [({}, lambda: time.sleep(60))]
    monkeypatch.setattr(survey, "Subject", lambda *_, **__: subject)

    survey.work(sent := Pipe(), "lattice", "defaults", True, time.time() + 600)
    wrong, ready, right, done = sent
    assert "of the chains equal" in wrong["failure"] and right["agreement"] == 1
    assert ready is done is None
    survey.work(sent := Pipe(), "lattice", "choices", True, time.time() + 0.1)
    assert sent == [{"late": True}, None, None]


def test_the_limit_is_the_larger_of_the_two_times():
    card = limits.Limits(10, float32_flops=5, bfloat16_flops=60, trip_seconds=0, wait_seconds=0)
    assert (card.floor(100, 20), card.floor(100, 70)) == (5, 7)


@pytest.mark.full
def test_the_script_itself_with_its_own_tests_and_the_other_back_ends(tmp_path):
    command = [SCRIPTS / "check_gpu", "--cpu", "--families=quickstart", "--seconds=3000", tmp_path]
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "sweep: jax" in done.stdout and "step: gpu" in done.stdout
