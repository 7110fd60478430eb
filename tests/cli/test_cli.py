import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference as ref
import zoo
from PIL import Image
from project import ROOT
from scipy import io, ndimage

import boltz
from boltz.cli.main import run

MODEL = zoo.machine(4, 2)
ROWS = ref.exact_rows(MODEL, 200)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boltz.save(MODEL, "m.safetensors")
    np.savez("splits.npz", train=ROWS[:100], valid=ROWS[100:150], test=ROWS[150:])
    np.savetxt("spins.csv", 2 * ROWS - 1, fmt="%d", delimiter=",")
    np.save("bits.npy", ROWS)
    Path("votes.csv").write_text("a,b,age,d\n0,1,0,1\n1,0,37,1\n" + "0,1,1,0\n" * 10)
    Path("typo.py").write_text(
        "import boltz\ndef get_config():\n    boltz.default_config().train.stepz = 1\n"
    )
    Path("plain.py").write_text("def get_config():\n    return {'train': {'stepz': 1}}\n")
    Path("empty.py").write_text("")


def printed_json(capsys, *argv):
    capsys.readouterr()
    assert run([*argv, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_train_and_compare(capsys):
    common = ["--config.train.steps=50", "--config=configs/rbm.py", "--data=spins.csv"]
    assert run(["train", *common, "--workdir=a", "--config.model.num_hidden=1"]) == 0
    assert run(["train", *common, "--workdir", "b", "--noconfig.train.centring"]) == 0
    output = capsys.readouterr()
    assert "left" in output.err
    assert "b/samples.png" in output.out
    model = boltz.load("a")
    assert (type(model), model.units, model.num_hidden) == (boltz.RBM, "spin", 1)

    runs = printed_json(capsys, "compare", "a", "b", "votes.csv")["runs"]
    values = [entry["valid_log_likelihood"]["value"] for entry in runs]
    assert values == sorted(values, reverse=True)
    assert {entry["workdir"]: entry["settings"]["train.centring"] for entry in runs} == {
        "a": True,
        "b": False,
    }
    assert "train.steps" not in runs[0]["settings"]
    assert run(["compare", "a", "b"]) == 0
    header, first, _ = capsys.readouterr().out.splitlines()
    assert "model.num_hidden" in header
    assert f"{values[0]:.4f} (exact)" in first
    assert "finished" in first


def test_a_budget_flag_replaces_the_files_budget():
    flags = ["--config.train.steps=3", "--config.model.num_hidden=2", "--data=bits.npy"]
    assert run(["train", *flags, "--config=mnist_rbm", "--workdir=a"]) == 0
    stored = json.loads(Path("a/config.json").read_text())["train"]
    assert (stored["steps"], stored["minutes"]) == (3, None)


@pytest.mark.parametrize(("data", "rows"), [("splits.npz", ROWS[150:]), ("bits.npy", ROWS)])
def test_evaluate_scores_the_test_split_or_a_whole_table(data, rows, capsys):
    result = printed_json(capsys, "evaluate", "--model=m.safetensors", f"--data={data}")[
        "log_likelihood"
    ]
    wanted = pytest.approx(ref.log_likelihoods(MODEL, rows).mean())
    assert [result[name] for name in ("value", "lower", "upper", "method", "reliable")] == [
        wanted
    ] * 3 + ["exact", True]


def test_evaluate_reports_the_gap_and_can_be_conservative(capsys):
    command = ["evaluate", "--model=m.safetensors", "--data=bits.npy"]
    gap = printed_json(capsys, *command)["gap"]
    assert (gap["mixed"], gap["num_rows"], gap["num_dreams"]) == (True, len(ROWS), 1024)
    assert 0.2 < gap["value"] < 2.5
    result = printed_json(capsys, *command, "--nogap", "--conservative")
    assert ("gap" in result, result["log_likelihood"]["method"]) == (False, "conservative")
    np.save("one.npy", ROWS[:1])
    assert printed_json(capsys, *command[:2], "--data=one.npy")["gap"] is None


@pytest.mark.full
def test_evaluate_says_once_how_it_read_its_own_table(capsys):
    io.savemat("rows.mat", {"rows": ROWS, "note": "unused"})
    flags = ["--config.train.steps=2", "--config.train.folds=0", "--config.model.num_hidden=0"]
    assert run(["train", "--data=rows.mat", "--workdir=a", *flags]) == 0
    capsys.readouterr()
    assert run(["evaluate", "--model=a", "--data=rows.mat", "--nogap", "--noquality"]) == 0
    output = capsys.readouterr()
    assert "(valid, 20 rows)" in output.out and output.err.count("rows.mat: read") == 1


def test_sample_streams_the_same_samples_to_each_format():
    for name in ("s.npy", "new/s.csv"):
        assert (
            run(["sample", "--model=m.safetensors", "--num_samples=20000", f"--output={name}"]) == 0
        )
    np.testing.assert_array_equal(np.load("s.npy"), np.loadtxt("new/s.csv", delimiter=","))
    assert ref.Exact(MODEL).p_value(np.load("s.npy")) > ref.THRESHOLD
    assert run(["sample", "--model=m.safetensors", "--output=s.png"]) == 0
    assert Image.open("s.png").convert("L").getextrema() == (0, 255)


@pytest.mark.parametrize("name", ["given.csv", "given.npy"])
def test_sample_clamps_what_is_given(name):
    Path("given.csv").write_text("1,,0,\n")
    np.save("given.npy", [1, np.nan, 0, np.nan])
    assert (
        run(
            [
                "sample",
                "--model=m.safetensors",
                "--num_samples=5000",
                "--output=s.npy",
                f"--given={name}",
            ]
        )
        == 0
    )
    wanted = ref.Exact(MODEL, [1, np.nan, 0, np.nan])
    assert wanted.p_value(np.load("s.npy")) > ref.THRESHOLD


def test_a_mixing_warning_reaches_the_terminal(capsys):
    boltz.save(zoo.ferromagnet(16, 0.5), "stuck")
    assert run(["sample", "--model=stuck", "--output=s.npy", "--effort=1e6"]) == 0
    assert "MixingWarning: After" in capsys.readouterr().err


@pytest.mark.full
def test_one_seed_gives_one_output_in_two_processes():
    flags = ["--model=m.safetensors", "--num_samples=50"]
    subprocess.run(
        [sys.executable, ROOT / "sample.py", *flags, "--seed=7", "--output=a.npy"], check=True
    )
    assert run(["sample", *flags, "--seed=7", "--output=b.npy"]) == 0
    assert run(["sample", *flags, "--seed=8", "--output=c.npy"]) == 0
    assert Path("a.npy").read_bytes() == Path("b.npy").read_bytes() != Path("c.npy").read_bytes()


def test_a_picture_shows_each_image_upright_and_in_order():
    on = np.arange(64) < 2  # the top left corner
    np.save("given.npy", np.outer(np.arange(16) == 3, on))  # of the top right tile
    boltz.save(zoo.rbm(64, 1), "i.safetensors")
    flags = ["--model=i.safetensors", "--given=given.npy", "--num_sweeps=0", "--output=p.png"]
    assert run(["sample", *flags]) == 0
    pixels = np.array(Image.open("p.png").convert("L"))
    rows, columns = np.nonzero(ndimage.binary_erosion(pixels < 128, iterations=3))  # without text
    assert (np.ptp(columns) + 7) / (np.ptp(rows) + 7) == pytest.approx(2, abs=0.1)
    assert rows.min() / len(pixels) < 0.1
    assert columns.min() / pixels.shape[1] == pytest.approx(0.75, abs=0.03)


def test_the_commands_cope_with_a_run_that_has_no_score(capsys):
    common = ["train", "--config.train.steps=50", "--config=rbm", "--data=spins.csv"]
    common += ["--config.train.folds=0"]
    assert run([*common, "--workdir=a", "--config.train.validations=0"]) == 0
    assert "kept at step 50, has no score" in capsys.readouterr().out
    assert "It has no score" in Path("a/report.html").read_text("utf-8")
    assert Path("a/samples.png").exists()
    assert run([*common, "--workdir=b", "--config.train.validations=1"]) == 0
    runs = printed_json(capsys, "compare", "a", "b")["runs"]
    assert [(x["workdir"], bool(x["valid_log_likelihood"])) for x in runs] == [("b", 1), ("a", 0)]
    assert run(["compare", "a", "b"]) == 0
    assert "not validated" in capsys.readouterr().out
    flags = ["--model=a", "--data=spins.csv", "--nogap", "--noquality"]
    assert printed_json(capsys, "evaluate", *flags)["split"] == "valid"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("dream", "no command 'dream'"),
        ("train", "--workdir"),
        ("train --workdir=w extra", "'extra' is not a flag"),
        ("train --workdir=w --data=nothing.csv", "nothing.csv"),
        ("train --workdir=w --data=votes.csv", 'votes.csv, row 3, column "age": found 37'),
        ("train --workdir=w --data=spins.csv --config.model.units=binary", "found -1"),
        ("train --workdir=w --config.train.stepz=3", "Did you mean: config.train.steps"),
        ("train --workdir=w --config.train.steps=many", "many"),
        ("train --workdir=w --config.train.minutes=-1", "minutes is -1"),
        ("train --workdir=w --config.model.family=dbn", "bm, conv"),
        ("train --workdir=w --config=nothing.py", "one of: auto, bm, conv, conv_machine, dbm"),
        ("train --workdir=w --config=typo.py", "typo.py, line 3"),
        ("train --workdir=w --config=plain.py", "train.stepz, which is not a config key"),
        ("train --workdir=w --config=empty.py", "must define get_config"),
        ("train --workdir=votes.csv", "must be a folder"),
        ("train --workdir=votes.csv/w", "Not a directory"),
        ("sample --model=nothing --output=s.npy", "no such file"),
        ("sample --model=votes.csv --output=s.npy", "not a boltz model"),
        (
            "sample --model=m.safetensors --output=s.xyz",
            ".npy, .csv, .tsv, .xlsx, .fasta, .txt, .png",
        ),
        ("sample --model=m.safetensors --output=s.npy --num_samples=0", "num_samples"),
        ("sample --model=m.safetensors --output=s.png --num_samples=9999", "at most 1024"),
        ("sample --model=m.safetensors --output=s.npy --given=nothing.csv", "nothing.csv"),
        (
            "sample --model=m.safetensors --output=w/s.npy --given=bits.npy --num_samples=3",
            "200 rows",
        ),
        ("evaluate --model=m.safetensors --data=digits", "64 columns, but the model has 4"),
        ("compare", "Name the work directories"),
        ("compare nothing", "no config.json"),
    ],
)
def test_a_mistake_exits_2_with_a_message_and_writes_nothing(command, message, capsys):
    before = sorted(Path().iterdir())
    assert run(command.split()) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert not output.out
    assert sorted(Path().iterdir()) == before
