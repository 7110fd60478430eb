"""Training in two real processes on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
import reference as ref
import zoo

import boltz
from boltz.cli.main import run as cli

ROWS = ref.exact_rows(zoo.rbm(6, 3, scale=2), 60)
# Two devices divide neither the chains nor a batch.
SETTINGS = {"steps": 40, "num_chains": 13, "batch_size": 11, "dream_sweeps": 2, "validations": 5}
TRAIN = ["train", "--config=plain.py", "--data=rows.npy", "--config.train.checkpoint_every=10"]
TRAIN += [f"--config.train.{name}={value}" for name, value in SETTINGS.items()]

# Even on one device, the default optimiser turns a last bit of the start into 4e-5 by the end.
CONFIG = """
import boltz, optax
def get_config():
    config = boltz.default_config()
    config.model.family, config.optimizer = "rbm", optax.sgd(0.3, 0.5)
    return config
"""

# The command, in a process that signals itself when it is about to make a certain step.
COMMAND = """
import signal, sys
from boltz.cli.main import main
from boltz.learning.loop import Stepper
step, number = map(int, sys.argv.pop(1).split(","))
call = Stepper._call
def signalled(self, state, *arguments):
    if state.step == step:
        signal.raise_signal(number)
    return call(self, state, *arguments)
Stepper._call = signalled
main()
"""

SCRIPT = """
import contextlib, io, json, sys, jax, numpy as np, optax
index, address, settings = int(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
jax.distributed.initialize(
    address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address
)
import boltz
from boltz.learning import hosts, validation
hosts._PIECE_BYTES = 100
start, rows, seen = boltz.load("start"), np.load("rows.npy"), {"called": 0}
settings |= {"optimizer": optax.sgd(0.3, 0.5), "catch_up": True}

def count(model, record):
    seen["called"] += 1
    keep("plain", model, record)

def keep(name, model, record):
    if record["step"] == settings["steps"]:
        boltz.save(model, f"{name}-last.safetensors")

def attempt(name, rows=rows, **options):
    try:
        run = boltz.fit(start, rows, **{**settings, **options})
    except Exception as error:
        seen[name], run = f"{type(error).__name__}: {error}", getattr(error, "run", None)
    if run is not None:
        boltz.save(run.model, f"{name}-{index}.safetensors")
        seen[f"{name} run"] = [run.step, run.best_step, run.validation.value, run.history]

def asks_the_cache(work):
    events = []
    jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
    work()
    return "/jax/compilation_cache/compile_requests_use_cache" in events

seen["cache"] = [asks_the_cache(lambda: jax.jit(lambda x: x + 2)(1.0))]
attempt("other rows", rows[::-1] if index else rows)
attempt("bad rows", rows + 2 * index)
seen["cache"] += [asks_the_cache(lambda: attempt("plain", callback=count, workdir=f"run-{index}"))]
seen["cache"] += [asks_the_cache(lambda: jax.jit(lambda x: x + 3)(1.0))]
attempt("finished", workdir=f"run-{index}")
attempt("callback", callback=lambda model, record: 1 / (5 - record["step"]))
attempt("diverged", optimizer=optax.sgd(float("inf")))
attempt("bootstrap", bootstrap=2)
validation.Validation._has_run_away = lambda self, found, now, key: now.state.step == 10
attempt("setback", callback=lambda *given: keep("setback", *given))
with hosts.together():
    program = jax.jit([lambda x: x + 1, lambda x: x + 1][index]).lower(1.0)
    seen["program"] = program.as_text(debug_info=True)
seen["frames"] = jax.config.jax_traceback_in_locations_limit
from boltz.cli.main import run as cli
with contextlib.redirect_stdout(io.StringIO()) as printed:
    flags = ["--config=rbm", "--data=rows.npy", "--workdir=shared", "--config.train.steps=0"]
    seen["command"] = [cli(["train", *flags]), printed.getvalue()]
open(f"seen-{index}", "w").write(json.dumps(seen))
"""


def address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def together(*commands, cwd=None, devices=1):
    """Runs each in a Python of its own. Returns (status, all that it printed) for each."""
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    with contextlib.ExitStack() as stack:
        started = []
        for command in commands:
            # With pipes, one that nobody is reading would fill, and stall every process.
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            options = {"stdout": log, "stderr": log, "cwd": cwd, "env": environment}
            process = subprocess.Popen([sys.executable, "-c", *command], **options)
            stack.callback(process.kill)
            started.append((process, log))
        ended = []
        for process, log in started:
            status = process.wait(timeout=600)
            log.seek(0)
            ended.append((status, log.read()))
    return ended


def assert_close(model, wanted, names=("weights", "visible_bias", "hidden_bias")):
    for name in names:
        np.testing.assert_allclose(model.to_arrays()[name], wanted.to_arrays()[name], atol=1e-5)


def assert_same_course(history, wanted):
    assert [record["step"] for record in history] == [record["step"] for record in wanted]
    for name in ("day_goodness", "dream_goodness"):
        values = ([record[name] for record in records] for records in (history, wanted))
        np.testing.assert_allclose(*values, atol=1e-4)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """The folder in which two processes have run SCRIPT, and what each has seen."""
    folder, place = tmp_path_factory.mktemp("pair"), address()
    np.save(folder / "rows.npy", ROWS)
    boltz.save(zoo.rbm(6, 3, scale=0.1), folder / "start")
    commands = ([SCRIPT, str(index), place, json.dumps(SETTINGS)] for index in (0, 1))
    for status, printed in together(*commands, cwd=folder):
        assert status == 0, printed
    return folder, *(json.loads((folder / f"seen-{index}").read_text()) for index in (0, 1))


@pytest.mark.parametrize("name", ["plain", "setback"])
@pytest.mark.full(beyond=1)
def test_two_processes_fit_what_one_does(name, pair, monkeypatch):
    folder, leader, _ = pair
    if name == "setback":  # the leader changes the state, and must tell the other
        monkeypatch.setattr(
            "boltz.learning.validation.Validation._has_run_away",
            lambda self, found, now, key: now.state.step == 10,
        )
    models = []
    options = {**SETTINGS, "optimizer": optax.sgd(0.3, 0.5), "catch_up": True}
    start = boltz.load(folder / "start")
    alone = boltz.fit(start, ROWS, callback=lambda model, _: models.append(model), **options)
    assert any("setback" in record for record in alone.history) == (name == "setback")
    assert alone.best_step > 0
    assert_close(boltz.load(folder / f"{name}-last.safetensors"), models[-1])
    # Rebalancing sets the kept biases from so many draws that a rounding tie is likely among them.
    assert_close(boltz.load(folder / f"{name}-0.safetensors"), alone.model, ["weights"])
    assert_same_course(leader[f"{name} run"][-1], alone.history)


@pytest.mark.full
def test_two_processes_fit_the_replicas_that_one_does(pair):
    options = {**SETTINGS, "optimizer": optax.sgd(0.3, 0.5), "catch_up": True, "bootstrap": 2}
    alone = boltz.fit(boltz.load(pair[0] / "start"), ROWS, **options).model
    for index in (0, 1):
        model = boltz.load(pair[0] / f"bootstrap-{index}.safetensors")
        for replica, wanted in zip(model.replicas, alone.replicas, strict=True):
            assert_close(replica, wanted)


@pytest.mark.parametrize("name", ["plain", "finished", "diverged"])
def test_every_process_gets_the_same_run(name, pair):
    folder, leader, follower = pair
    np.testing.assert_equal(follower[f"{name} run"], leader[f"{name} run"])
    for kind in ("safetensors", "ladder.safetensors"):
        first, second = ((folder / f"{name}-{index}.{kind}").read_bytes() for index in (0, 1))
        assert first == second


def test_only_the_first_process_writes_and_calls_back(pair):
    folder, leader, follower = pair
    assert (folder / "run-0/samples.png").exists()
    assert not (folder / "run-1").exists()
    assert (leader["called"], follower["called"]) == (41, 0)


def test_a_shared_program_does_not_say_where_it_was_called_from(pair):
    _, leader, follower = pair
    assert leader["program"] == follower["program"]
    assert leader["frames"] == jax.config.jax_traceback_in_locations_limit != 0


def test_the_compilation_cache_is_off_while_processes_train_together(pair):
    """Or on a rerun process 0 alone would find a step there, and skip its share of the tuning."""
    for seen in pair[1:]:
        assert seen["cache"] == [True, False, True]


def test_the_command_works_in_processes_that_have_already_joined(pair):
    _, leader, follower = pair
    assert leader["command"][0] == 0
    assert "Model: shared" in leader["command"][1]
    assert follower["command"] == [0, ""]


@pytest.mark.parametrize(
    ("name", "kinds", "words"),
    [
        ("other rows", ["InputError"] * 2, "The data is not the same as in process 0"),
        ("bad rows", ["InputError"] * 2, "binary units take 0 or 1"),
        ("diverged", ["DivergenceError"] * 2, "diverged at step 1"),
        ("callback", ["ZeroDivisionError", "RuntimeError"], "division by zero"),
    ],
)
def test_a_failure_in_either_process_reaches_both(name, kinds, words, pair):
    for seen, kind in zip(pair[1:], kinds, strict=True):
        assert seen[name].startswith(kind)
        assert words in seen[name]


@pytest.mark.full
def test_a_run_outlives_a_signal_a_kill_and_a_change_of_devices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS)
    Path("plain.py").write_text(CONFIG)

    def launch(step, number):
        flags = [*TRAIN, "--workdir=run", f"--coordinator={address()}", "--num_processes=2"]
        plans = ("-1,0", f"{step},{number}")
        return together(*([COMMAND, x, *flags, f"--process_id={i}"] for i, x in enumerate(plans)))

    def records(folder):
        return list(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()))

    (status, printed), follower = launch(12, signal.SIGTERM)
    assert status == follower[0] == 128 + signal.SIGTERM, (printed, follower)
    assert "2 × cpu in 2 processes" in printed
    assert [line for line in follower[1].splitlines() if not line.startswith("[Gloo]")] == []
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["step"]) == ("interrupted", 13)

    (status, printed), follower = launch(25, signal.SIGKILL)
    assert (status, follower[0]) == (3, -signal.SIGKILL), printed
    assert "Resuming at step 13" in printed
    assert "start them all again" in printed
    assert "Traceback" not in printed

    ((status, printed),) = together([COMMAND, "-1,0", *TRAIN, "--workdir=run"], devices=3)
    assert status == 0, printed
    assert "3 × cpu" in printed
    assert "Resuming at step 20" in printed
    assert cli([*TRAIN, "--workdir=alone"]) == 0
    assert_close(boltz.load("run"), boltz.load("alone"))
    assert_same_course(records("run"), records("alone"))


@pytest.fixture
def joining(monkeypatch):
    """The calls of jax.distributed.initialize, which here reaches out to nothing."""
    calls = []

    def initialize(**options):
        calls.append(options)
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    return calls


def test_a_cluster_is_looked_for_only_on_request(joining, capsys):
    command = ["train", "--workdir=w", "--data=nothing.csv"]
    assert cli(command) == 2
    assert joining == []
    assert cli([*command, "--coordinator=localhost:9", "--num_processes=2", "--process_id=1"]) == 2
    assert cli([*command, "--detect_cluster"]) == 2
    assert [call["cluster_detection_method"] for call in joining] == ["deactivate", None]
    assert joining[0]["coordinator_bind_address"] == "localhost:9"
    assert capsys.readouterr().err.count("Could not join the other processes") == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--coordinator=localhost:9", "also give --num_processes and --process_id"),
        ("--coordinator=localhost --num_processes=2 --process_id=0", "HOST:PORT"),
        ("--coordinator=localhost:70000 --detect_cluster", "HOST:PORT"),
        ("--coordinator=localhost:9 --num_processes=2 --process_id=2", "count from 0 to 1"),
    ],
)
def test_a_mistaken_place_is_refused_before_any_connection(flags, message, joining, capsys):
    assert cli(["train", "--workdir=w", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert joining == []


def test_hosts_that_have_not_joined_are_told_to(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 4)
    with pytest.raises(boltz.InputError, match="4 processes, which have not joined"):
        boltz.fit(zoo.rbm(6, 3), ROWS)
