"""A run that is stopped, killed, damaged or starved of disk ends as if it had not been."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from project import SAVED

import boltz
from boltz.cli.main import run as cli
from boltz.learning import defaults
from boltz.runs import recipes

ROWS = ref.exact_rows(zoo.rbm(6, 3, scale=2), 130)
UNBIASED = boltz.BoltzmannMachine.from_arrays(weights=1 - np.eye(9), bias=[0] * 9, num_visible=6)


def fit(workdir, rows=ROWS, stop_at=None, model=None, **options):
    def callback(model, record):
        if record["step"] == stop_at:
            signal.raise_signal(signal.SIGINT)

    model = model or boltz.BoltzmannMachine(6, 3, rngs=nnx.Rngs(0))
    options = {"steps": 20, "batch_size": 50, "callback": callback, **options}
    return boltz.fit(model, rows, workdir=workdir, **options)


def outcome(workdir):
    records = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    metrics = [{name: x for name, x in record.items() if name != "seconds"} for record in records]
    return (workdir / "model.safetensors").read_bytes(), metrics


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def newest(workdir):
    return max((workdir / "checkpoints").glob("0*"))


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("whole")
    fit(workdir)
    return workdir


@pytest.fixture(scope="module")
def half_original(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("half")
    with pytest.raises(KeyboardInterrupt):
        fit(workdir, stop_at=10, checkpoint_every=2)
    return workdir


@pytest.fixture
def half(half_original, tmp_path):
    return shutil.copytree(half_original, tmp_path / "moved [1]")


def test_a_stopped_run_resumes_where_it_was_and_ends_the_same(half, whole):
    assert sorted(path.name for path in (half / "checkpoints").iterdir()) == [
        "000000006",
        "000000008",
        "000000010",
    ]
    steps = []
    fit(half, callback=lambda _, record: steps.append(record["step"]))
    assert steps == list(range(11, 21))
    assert outcome(half) == outcome(whole)
    assert sorted(path.name for path in half.iterdir()) == [
        "checkpoints",
        "config.json",
        "metrics.jsonl",
        "model.ladder.safetensors",
        "model.safetensors",
        "provenance.json",
        "report.html",
        "samples.png",
        "summary.json",
    ]


@pytest.mark.parametrize("victim", ["manifest", "arrays", "missing"])
@pytest.mark.full(beyond=1)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(victim, half, whole, caplog):
    largest = max(
        (newest(half) / "arrays").glob("state-dream-states/0*"),
        key=lambda path: path.stat().st_size,
    )
    if victim == "missing":
        largest.unlink()
    else:
        flip(largest if victim == "arrays" else newest(half) / "manifest.json")
    fit(half)
    assert "000000010 is damaged" in caplog.text
    assert outcome(half) == outcome(whole)


@pytest.mark.parametrize("damage", [flip, Path.unlink])
def test_a_run_with_no_intact_checkpoint_is_not_overwritten(damage, half):
    for manifest in half.glob("checkpoints/*/manifest.json"):
        damage(manifest)
    before = contents(half)
    with pytest.raises(boltz.InputError, match="Every checkpoint"):
        fit(half)
    assert contents(half) == before


def test_a_finished_run_returns_untouched_and_mends_its_model(whole, tmp_path):
    workdir = shutil.copytree(whole, tmp_path / "run")
    before = contents(workdir)
    assert fit(workdir).step == 20
    assert contents(workdir) == before
    flip(workdir / "model.safetensors")
    fit(workdir)
    assert outcome(workdir) == outcome(whole)


def test_a_run_that_lost_its_checkpoints_keeps_its_model(whole, tmp_path):
    workdir = shutil.copytree(whole, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    assert fit(workdir).step == 20
    with pytest.raises(boltz.InputError, match="lost its checkpoints"):
        fit(workdir, steps=30)
    assert outcome(workdir) == outcome(whole)


def test_raising_steps_extends_a_run(whole, tmp_path):
    workdir = shutil.copytree(whole, tmp_path / "run")
    run = fit(workdir, steps=30, model=boltz.load(workdir))
    assert [record["step"] for record in run.history] == list(range(31))
    assert fit(workdir, steps=30, model=boltz.load(whole)).step == 30
    assert outcome(workdir)[1][:21] == outcome(whole)[1]
    assert json.loads((workdir / "config.json").read_text())["train"]["steps"] == 30


def test_checkpoints_written_under_an_odd_name_can_be_read(half):
    fit(half)
    assert fit(half, steps=22).step == 22


@pytest.mark.full
def test_minutes_are_summed_over_restarts(tmp_path):
    first = fit(tmp_path, steps=None, minutes=0.01)
    second = fit(tmp_path, steps=None, minutes=first.history[-1]["seconds"] / 60 + 0.1)
    assert second.step > first.step
    assert second.history[len(first.history)]["seconds"] > first.history[-1]["seconds"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"steps": 15}, "train.steps is 20 there and 15 here"),
        ({"steps": None, "minutes": 5}, "train.minutes"),
        ({"batch_size": None}, "train.batch_size is 50 there"),
        ({"learning_rate": 0.5}, "train.learning_rate"),
        ({"rows": ROWS[::-1]}, "the data is not the same"),
        ({"model": zoo.machine(6, 3)}, "starts from is not the same"),
        ({"model": UNBIASED}, "starts from is not the same"),
        ({"model": boltz.RBM(6, 3, rngs=nnx.Rngs(0))}, "model.family is bm there and rbm here"),
        ({"dream": boltz.Gibbs()}, "dream is None there"),
    ],
)
def test_a_different_run_is_refused(change, message, half):
    before = contents(half)
    with pytest.raises(boltz.InputError, match=f"different run.*{message}"):
        fit(half, **change)
    assert contents(half) == before


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_someone_elses_files_are_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(boltz.InputError, match="another work directory"):
        fit(tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def test_a_run_keeps_its_settings_when_a_default_changes(half, whole, monkeypatch):
    resolve = defaults.resolve
    monkeypatch.setattr(
        defaults,
        "resolve",
        lambda given, *a, **k: resolve({"learning_rate": 1.0, **given}, *a, **k),
    )
    fit(half)
    assert outcome(half) == outcome(whole)


@pytest.mark.parametrize("name", ["run_v1", "run_v2"])
def test_a_saved_run_resumes_whatever_the_defaults_are(name, tmp_path, monkeypatch):
    workdir = shutil.copytree(SAVED / name, tmp_path / "run")
    build = recipes.build
    monkeypatch.setattr(recipes, "build", lambda keys, *x: build({"num_hidden": 17, **keys}, *x))
    command = ["train", f"--workdir={workdir}", f"--data={SAVED / 'run_v1.csv'}"]
    (workdir / "model.safetensors").unlink()
    assert cli([*command, "--config.train.steps=4"]) == 0
    assert ref.same_parameters(boltz.load(workdir), boltz.load(SAVED / name))
    assert outcome(workdir)[1] == outcome(SAVED / name)[1]
    stored = json.loads((workdir / "config.json").read_text())["train"]
    assert stored["catch_up"] == (name != "run_v1")
    assert cli([*command, "--config.train.steps=6"]) == 0
    assert [record["step"] for record in outcome(workdir)[1]] == list(range(7))


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """(the arguments for a work directory, the outcome of running them undisturbed)."""
    folder = tmp_path_factory.mktemp("command")
    np.save(folder / "rows.npy", ROWS)

    def arguments(workdir):
        flags = ["--config.train.steps=3000", "--config.train.checkpoint_every=200"]
        return [
            "train",
            "--config=rbm",
            f"--data={folder / 'rows.npy'}",
            f"--workdir={workdir}",
            *flags,
        ]

    assert cli(arguments(folder / "run")) == 0
    return arguments, outcome(folder / "run")


def launch(arguments, workdir, step):
    """Starts a process, and returns it once it has a checkpoint at or past `step`."""
    process = subprocess.Popen(
        [sys.executable, "-m", "boltz", *arguments], stderr=subprocess.PIPE, text=True
    )
    while not any(float(path.name) >= step for path in workdir.glob("checkpoints/0*")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    return process


@pytest.mark.full
def test_kills_and_signals_change_nothing(command, tmp_path, capsys):
    arguments, wanted = command[0](tmp_path), command[1]
    signals = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGUSR1, signal.SIGINT)
    for turn, number in enumerate(signals):
        process = launch(arguments, tmp_path, 200 + 400 * turn)
        time.sleep(0.03 * turn)
        process.send_signal(number)
        errors = process.communicate()[1]
        assert "Traceback" not in errors
        assert "absl" not in errors
        assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
        capsys.readouterr()
        assert cli(["compare", str(tmp_path), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["runs"][0]["status"] == "interrupted"
    assert cli(arguments) == 0
    assert outcome(tmp_path) == wanted
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.full
def test_a_running_run_is_refused(command, tmp_path, capsys):
    process = launch(command[0](tmp_path), tmp_path, 200)
    process.send_signal(signal.SIGSTOP)
    try:
        assert cli(command[0](tmp_path)) == 2
    finally:
        process.kill()
        process.communicate()
    assert f"still running (process {process.pid}" in capsys.readouterr().err


@pytest.mark.full
def test_a_failed_write_gives_a_message_and_the_run_resumes(command, tmp_path):
    """A limit on a file's size fails a write as a full disk does."""
    arguments, wanted = command[0](tmp_path), command[1]
    limited = (
        "import resource; from boltz.cli.main import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)); main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", limited, *arguments], capture_output=True, text=True
    )
    assert result.returncode == 2, result.stderr
    assert "Make room on the disk" in result.stderr
    assert "Traceback" not in result.stderr
    assert cli(arguments) == 0
    assert outcome(tmp_path) == wanted
