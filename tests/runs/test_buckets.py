"""Work directories in a bucket. Every address that a test can reach is its own loopback server."""

import contextlib
import json
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bucket as stand_in
import numpy as np
import pytest
import reference as ref
import test_hosts
import zoo
from test_resume import ROWS, fit, outcome

import boltz
from boltz.cli.main import run
from boltz.core.files import located
from boltz.runs import lock

RUN = "gs://b/run"
TRAIN = "train --data=rows.csv --config.model.num_hidden=3 --config.train.validations=1"
TRAIN += " --config.train.steps=20 --config.train.batch_size=50 --config.train.keep=last"


def boltz_(line):
    return run(line.split())


def downloaded(objects, folder):
    for name, content in objects.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / "run"


def checkpoints(objects, ending=""):
    names = (x for x in objects if x.startswith("run/checkpoints/0") and x.endswith(ending))
    return sorted({x.split("/")[2] for x in names})


@pytest.fixture(scope="module")
def server():
    with stand_in.serving() as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(lock, "BEAT_SECONDS", 0.03)
        patch.setattr(lock, "PATIENCE_SECONDS", 0.1)
        yield server


@pytest.fixture(autouse=True)
def bucket(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("rows.csv", ROWS, "%d", ",")
    server.reset()
    return server


@pytest.fixture(scope="module")
def wanted(tmp_path_factory):
    """The outcome of an undisturbed run on a disk."""
    fit(folder := tmp_path_factory.mktemp("wanted"))
    return outcome(folder)


@pytest.fixture(scope="module")
def past(server):
    """The bucket after each change that a run made, up to a signal at step 10."""
    server.reset()
    with pytest.raises(KeyboardInterrupt):
        fit(RUN, stop_at=10, checkpoint_every=2)
    return server.past


def test_a_stopped_run_resumes_from_the_bucket_alone(past, wanted, bucket, tmp_path):
    assert checkpoints(past[-1]) == ["000000006", "000000008", "000000010"]
    bucket.reset(past[-1])
    steps = []
    result = fit(RUN, callback=lambda _, record: steps.append(record["step"]), tensorboard=True)
    assert steps == list(range(11, 21))
    assert [x.name for x in tmp_path.iterdir()] == ["rows.csv"]
    assert ref.same_parameters(boltz.load(RUN), result.model)
    assert outcome(copy := downloaded(bucket.objects, tmp_path)) == wanted
    assert all((copy / name).stat().st_size for name in ("samples.png", "report.html"))
    assert b"day_goodness" in next(copy.glob("tensorboard/*")).read_bytes()
    assert not (copy / lock.LEASE).exists()
    bucket.past.clear()
    assert fit(Path(RUN)).step == 20
    assert not bucket.past
    assert fit(copy, steps=22).step == 22


# Whether the bucket is in the middle of a change, from the checkpoints that are begun and whole.
MOMENTS = {
    "a later upload": lambda begun, whole: begun == [*whole, "000000006"],
    "the first upload": lambda begun, whole: begun and not whole,
    "pruning": lambda begun, whole: begun == ["000000002", *whole] and whole,
    "before pruning": lambda begun, whole: len(whole) == 4,
    "the start": lambda begun, whole: not begun,
}


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.full(beyond=1)
def test_a_run_that_is_killed_resumes(moment, past, wanted, bucket, tmp_path, caplog):
    states = [x for x in past if MOMENTS[moment](checkpoints(x), checkpoints(x, "manifest.json"))]
    bucket.reset(states[len(states) // 2])
    assert f"run/{lock.LEASE}" in bucket.objects
    fit(RUN)
    assert outcome(downloaded(bucket.objects, tmp_path)) == wanted
    assert checkpoints(bucket.objects) == checkpoints(bucket.objects, "manifest.json")
    assert "damaged" not in caplog.text


@pytest.mark.full
def test_a_damaged_checkpoint_falls_back_to_the_one_before(past, wanted, bucket, tmp_path, caplog):
    bucket.reset(past[-1] | {"run/checkpoints/000000010/arrays/_METADATA": b"{}"})
    fit(RUN)
    assert f"{RUN}/checkpoints/000000010 is damaged" in caplog.text
    assert checkpoints(bucket.objects)[0].endswith(".damaged")
    assert outcome(downloaded(bucket.objects, tmp_path)) == wanted


def test_a_failed_upload_stops_the_run_and_keeps_its_checkpoints(past, bucket):
    bucket.reset(past[-1])
    bucket.fault = lambda method, name: method == "POST" and "000000012/arr" in name and 400
    with pytest.raises(OSError, match=f"Could not write {RUN}/checkpoints/000000012") as caught:
        fit(RUN, checkpoint_every=2)
    assert caught.value.run.step >= 10
    assert checkpoints(bucket.objects) == checkpoints(past[-1])


@pytest.mark.full
def test_a_passing_fault_is_tried_again(bucket):
    statuses = [503]
    bucket.fault = lambda method, name: method == "POST" and statuses and statuses.pop()
    boltz.save(model := zoo.rbm(6, 3), "gs://b/m.safetensors")
    assert not statuses
    assert ref.same_parameters(boltz.load("gs://b/m.safetensors"), model)


def test_the_commands_take_an_address(bucket, capsys):
    assert boltz_(f"{TRAIN} --workdir={RUN}") == 0
    assert f"Model: {RUN}/model.safetensors" in capsys.readouterr().out
    downloaded(bucket.objects, Path())
    for line in ("couplings --output=o.csv", "score --data=rows.csv --output=o.csv"):
        written = []
        for model in ("run", RUN, f"{RUN}/model.safetensors"):
            assert boltz_(f"{line} --model={model}") == 0
            written.append(Path("o.csv").read_text())
        assert len(set(written)) == 1
    assert boltz_(f"sample --model={RUN} --output=rows.csv") == 2
    assert f"a file that the run in {RUN} read" in capsys.readouterr().err
    assert boltz_("compare gs://b/r* --json") == 0
    (listed,) = json.loads(capsys.readouterr().out)["runs"]
    assert (listed["workdir"], listed["status"]) == (RUN, "finished")
    assert boltz_(f"{TRAIN} --workdir={RUN} --config.seed=1") == 2
    assert f"{RUN} holds a different run" in capsys.readouterr().err


@pytest.mark.full
def test_the_search_and_the_other_readers_take_an_address(bucket, capsys):
    np.savez("d.npz", train=ROWS[:90], valid=ROWS[90:110], test=ROWS[110:])
    command = f"train --config=auto --data=d.npz --workdir={RUN} --config.train.steps=160"
    assert boltz_(command) == 0
    assert json.loads(bucket.objects["run/search.json"])["chosen"]
    bucket.past.clear()
    assert boltz_(command) == 0
    assert not bucket.past
    downloaded(bucket.objects, Path())
    printed = []
    for model in ("run", RUN):
        capsys.readouterr()
        assert boltz_(f"evaluate --model={model} --data=d.npz") == 0
        printed.append(capsys.readouterr().out)
        assert boltz_(f"sample --model={model} --num_samples=9 --output={len(printed)}.npy") == 0
    assert printed[0] == printed[1]
    np.testing.assert_array_equal(np.load("1.npy"), np.load("2.npy"))
    assert boltz_(f"compare {RUN} --test --output=table.csv") == 0
    assert len(boltz.show(RUN).axes) == len(boltz.show("run").axes)


@pytest.mark.parametrize(
    ("address", "fault", "message"),
    [
        ("gs://absent/run", None, "there is no bucket absent"),
        (RUN, lambda *_: 401, "gcloud auth application-default login"),
        (RUN, lambda method, _: method == "POST" and 403, f"Could not write {RUN}/.lease"),
        ("s3://b/run", None, "pip install s3fs"),
        ("gs://", None, "gs://BUCKET/FOLDER"),
        ("gs://b/run[1]", None, "gs://BUCKET/FOLDER"),
    ],
)
def test_a_bucket_that_cannot_be_used_is_named_before_training(
    address, fault, message, bucket, capsys, monkeypatch
):
    monkeypatch.setitem(sys.modules, "s3fs", None)  # so that no request can go to S3
    bucket.fault = fault or bucket.fault
    assert boltz_(f"{TRAIN} --workdir={address}") == 2
    printed = capsys.readouterr().err
    assert message in printed
    assert "Traceback" not in printed
    assert not bucket.past
    assert [x.name for x in Path().iterdir()] == ["rows.csv"]


def test_a_local_folder_that_looks_like_a_bucket_is_pointed_out():
    Path("gs:").mkdir()
    with pytest.raises(boltz.InputError, match=r"write \./gs://absent/run"):
        boltz.load("gs://absent/run")


def test_a_second_launch_is_refused_and_writes_nothing(bucket, monkeypatch):
    monkeypatch.setattr(lock, "PATIENCE_SECONDS", 10)
    with lock.Lock(located(RUN)):
        assert lock.is_running(located(RUN))
        with pytest.raises(boltz.InputError, match=f"{RUN} holds a run that is still running"):
            fit(RUN)
        assert list(bucket.objects) == [f"run/{lock.LEASE}"]
    assert not bucket.objects


def test_of_two_launches_at_one_instant_one_goes_on(bucket, monkeypatch):
    both, replacing = threading.Barrier(2, timeout=60), lock.replacing

    @contextlib.contextmanager
    def at_once(path):
        """Both have found the folder free, and both write their lease."""
        both.wait()
        with replacing(path) as file:
            yield file
        both.wait()

    def launch(folder):
        with contextlib.suppress(boltz.InputError), lock.Lock(folder):
            both.wait()
            return True
        both.wait()
        return False

    monkeypatch.setattr(lock, "replacing", at_once)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(launch, [located(RUN)] * 2)) == [False, True]


def test_a_lease_that_cannot_be_read_is_not_taken_for_dead(bucket):
    bucket.reset({f"run/{lock.LEASE}": b'{"token": "theirs"}'})
    folder, statuses = located(RUN), [400, None]
    bucket.fault = lambda *_: statuses and statuses.pop()
    with pytest.raises(OSError, match="Could not read"), lock.Lock(folder):
        pass
    assert not bucket.past


@pytest.mark.full
def test_two_hosts_are_killed_and_one_resumes(bucket, tmp_path):
    np.save("rows.npy", test_hosts.ROWS)
    Path("plain.py").write_text(test_hosts.CONFIG)
    train = [*test_hosts.TRAIN, f"--workdir={RUN}"]
    flags = [*train, f"--coordinator={test_hosts.address()}", "--num_processes=2"]
    commands = (
        [test_hosts.COMMAND, f"25,{signal.SIGKILL}", *flags, f"--process_id={i}"] for i in (0, 1)
    )
    (status, printed), _ = test_hosts.together(*commands)
    assert status == -signal.SIGKILL, printed
    assert checkpoints(bucket.objects) == ["000000010", "000000020"]
    assert run(train) == 0
    assert run([*test_hosts.TRAIN, "--workdir=alone"]) == 0
    test_hosts.assert_close(boltz.load(RUN), boltz.load("alone"))
