"""Every family through the commands, and the commands that use a model."""

import json
from pathlib import Path

import numpy as np
import pytest
import reference as ref
import zoo

import boltz
from boltz.cli.main import run
from boltz.runs import hooks

MIXED = zoo.rbm(5, 2, zoo.TABLE, label=1)
GROUPS = [[0, 3, 5], [2, 4]]
SHORT = ["--config.train.steps=4", "--config.train.validations=1", "--config.train.num_chains=16"]
SHORT += ["--config.train.folds=0"]


def full(*case):
    return pytest.param(*case, marks=pytest.mark.full)


def save_csv(name, rows, header=""):
    np.savetxt(name, rows, "%.9g", ",", header=header, comments="")


def read_csv(name, skip=0):
    return np.loadtxt(name, delimiter=",", skiprows=skip, ndmin=2)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hooks, "_PICTURE_SECONDS", 0.05)
    boltz.save(MIXED, "m.safetensors")
    save_csv("table.csv", ref.exact_rows(MIXED, 60), 'smokes,"=kind, of",age,side,weight')
    np.save("real.npy", ref.exact_rows(zoo.MATRIX["rbm-gaussian"](), 60))
    np.save("codes.npy", ref.exact_rows(zoo.potts(4, 3), 60))
    np.save("bits.npy", ref.exact_rows(zoo.machine(6, 0, scale=0.2, groups=GROUPS), 90))
    Path("edges.csv").write_text("1,2\n2,3\n3,4\n4,5\n5,6\n6,0\n")
    Path("fold").mkdir()
    Path("fold/train.csv").write_bytes(Path("table.csv").read_bytes())
    Path("sampler.py").write_text(
        "import boltz\n"
        "class Mine(boltz.Gibbs):\n"
        "    def step(self, key, model, state):\n"
        "        return state\n"
        "def get_config():\n"
        "    return {'dream': Mine()}\n"
    )


@pytest.mark.parametrize(
    ("config", "data", "flags", "check"),
    [
        ("dbm", "bits.npy", ["layers=3,2,2"], lambda m: m.layers == (3, 2, 2)),
        ("potts", "codes.npy", [], lambda m: (m.num_sites, m.num_states) == (4, 3)),
        full("graph", "bits.npy", ["shape=2,3"], lambda m: len(m.edges) == 9),
        ("graph", "bits.npy", ["edges=edges.csv", "num_hidden=1"], lambda m: len(m.edges) == 6),
        ("mlp", "bits.npy", ["groups=0+3+5,2+4"], lambda m: m.groups == ((0, 3, 5), (2, 4))),
        full("conv", "codes.npy", ["units=categorical"], lambda m: m.net.shape == (2, 2, 3)),
        full("mushrooms", "bits.npy", [], lambda m: m.groups == ((0, 3, 5), (2, 4))),
        full("gaussian_rbm", "real.npy", [], lambda m: m.units == boltz.Gaussian()),
        full(
            "mixed",
            "table.csv",
            ["label==kind, of", "inputs=smokes,2-3"],
            lambda m: (
                (m.units[1], m.units[2].low, m.label, m.inputs) == (zoo.THREE, 0, 1, (0, 2, 3))
            ),
        ),
    ],
)
@pytest.mark.full
def test_a_family_trains_extends_samples_and_is_evaluated(config, data, flags, check, capsys):
    flags = [f"--config.model.{flag}" for flag in flags]
    command = ["train", f"--config={config}", f"--data={data}", "--workdir=w", *SHORT, *flags]
    assert run(command) == run(command) == run([*command, "--config.train.steps=6"]) == 0
    assert json.loads(Path("w/summary.json").read_text())["step"] == 6
    assert run([*command, "--config.model.label=0"]) == 2
    model = boltz.load("w")
    assert check(model)
    given = [f"--given={data}"] if model.inputs else []
    assert run(["sample", "--model=w", "--output=s.csv", "--num_sweeps=2", *given]) == 0
    capsys.readouterr()
    assert run(["evaluate", "--model=w", "--data=s.csv", "--json", "--effort=1e6"]) == 0
    assert -30 < json.loads(capsys.readouterr().out)["log_likelihood"]["value"] < 0


def test_the_commands_agree_with_python(key):
    rows = ref.with_gaps(read_csv("table.csv", 1))
    save_csv("gaps.csv", rows)
    common = ["--model=m.safetensors", "--data=gaps.csv"]
    for suffix, read in ((".csv", read_csv), (".npy", np.load)):
        for command, wanted in (
            ("score", boltz.score(MIXED, rows)),
            ("features", boltz.features(MIXED, rows)),
            ("complete", boltz.complete(MIXED, rows, key).rows),
        ):
            assert run([command, *common, f"--output=out/o{suffix}"]) == 0
            np.testing.assert_allclose(read(f"out/o{suffix}").reshape(wanted.shape), wanted, 1e-5)


def test_a_label_may_be_hidden_or_absent_and_names_stay_text(key):
    rows = read_csv("table.csv", 1)
    save_csv("unlabelled.csv", np.delete(rows, 1, 1))
    rows[:, 1] = np.nan
    wanted = boltz.complete(MIXED, rows, key)
    command = ["complete", "--model=m.safetensors", "--output=o.csv", "--probabilities=p.csv"]
    for skip, flags in enumerate([["--data=unlabelled.csv"], ["--data=table.csv", "--hide=1"]]):
        assert run([*command, *flags]) == 0
        np.testing.assert_allclose(read_csv("o.csv", skip), wanted.rows, 1e-6)
        np.testing.assert_allclose(read_csv("p.csv", skip)[:, 1:4], wanted.probabilities(), 1e-5)
        np.testing.assert_array_equal(read_csv("p.csv", skip)[:, 5], rows[:, 3] > 0)
    assert Path("o.csv").read_text().startswith('smokes,"\'=kind, of",age,side,weight\n')
    assert Path("p.csv").read_text().startswith('smokes,"\'=kind, of=0","\'=kind, of=1"')


@pytest.mark.full
def test_one_class_is_dreamed_at_a_temperature():
    model = zoo.rbm(4, 2, ["binary"] * 3 + [zoo.THREE])
    boltz.save(model, "c.safetensors")
    flags = ["--label=2", "--temperature=0.5", "--num_samples=10000", "--output=s.npy"]
    assert run(["sample", "--model=c.safetensors", *flags]) == 0
    assert ref.Exact(model, [np.nan] * 3 + [2], 0.5).p_value(np.load("s.npy")) > ref.THRESHOLD


@pytest.mark.full
def test_a_column_of_counts_trains_and_evaluates_as_repeats(capsys):
    save_csv("counts.csv", [[0, 900, 0], [1, 100, 1], [1, 0, 0]], "a,n,b")
    flags = ["--data=counts.csv", "--config.model.num_hidden=0", "--config.train.steps=1000"]
    assert run(["train", "--workdir=w", "--counts=n", *flags]) == 0
    capsys.readouterr()
    assert run(["evaluate", "--model=w", "--data=counts.csv", "--counts=n", "--json"]) == 0
    assert -0.35 < json.loads(capsys.readouterr().out)["log_likelihood"]["value"] < -0.325


@pytest.mark.parametrize(("flags", "groups"), [([], ((0, 1, 2),)), (["groups=none"], ())])
@pytest.mark.full(beyond=1)
def test_one_hot_columns_are_found_unless_that_is_refused(flags, groups):
    np.save("hot.npy", np.eye(3)[np.arange(40) % 3])
    flags = ["--config.train.steps=0", *(f"--config.model.{flag}" for flag in flags)]
    assert run(["train", "--data=hot.npy", "--workdir=w", *flags]) == 0
    assert boltz.load("w").groups == groups


TRAIN = "train --workdir=w --data="


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sample --model=m.safetensors --output=o.csv --label=3", "--label: found 3"),
        ("sample --model=m.safetensors --output=o.csv --temperature=0", "temperature is 0"),
        ("score --model=m.safetensors --data=bits.npy --output=o.csv", "6 columns"),
        ("score --model=m.safetensors --data=table.csv --output=o.png", ".npy, .csv"),
        ("complete --model=m.safetensors --data=table.csv --output=table.csv", "would overwrite"),
        ("complete --model=m.safetensors --data=table.csv --output=o.csv --hide=x", "no one such"),
        ("score --model=m.safetensors --data=fold --output=fold/train.csv", "would overwrite"),
        ("score --model=m.safetensors --data=~$table.csv --output=o.csv", "no such file"),
        ("score --model=m.safetensors --data=table.csv --output=~$o.png", ".npy, .csv"),
        ("score --model=~$m.safetensors --data=table.csv --output=o.csv", "~$m.safetensors"),
        (f"{TRAIN}bits.npy --config.train.absent=~$mask.csv", "~$mask.csv: cannot be read"),
        ("train --workdir=w --config=~$mine.py", "no such file"),
        ("train --workdir=w --config=gaussian_rbm", "--data"),
        (f"{TRAIN}bits.npy --config=sampler.py", "(state, diagnostics)"),
        (f"{TRAIN}codes.npy --config=potts --config.model.units=categorical:2", "codes 0 to 1"),
        (f"{TRAIN}codes.npy --config=potts --config.model.num_hidden=3", "does not apply"),
        (f"{TRAIN}bits.npy --config=graph", "do not make a grid"),
        (
            f"{TRAIN}bits.npy --config=graph --config.model.edges=edges.csv",
            "edges.csv, row 5, column 1 is [5, 6]",
        ),
        (f"{TRAIN}bits.npy --config=dbm --config.model.layers=3,x", "model.layers[1] is 'x'"),
        (f"{TRAIN}bits.npy --config.model.groups=0-1", "one-hot group"),
        (
            f"{TRAIN}table.csv --config=mixed --config.weights=side",
            'column "side": found the weight',
        ),
        (f"{TRAIN}table.csv --config.model.units=binary", "binary units take 0 or 1"),
    ],
)
def test_a_mistake_exits_2_and_writes_nothing(command, message, capsys):
    before = sorted(Path().iterdir())
    assert run(command.split()) == 2
    assert message in capsys.readouterr().err
    assert sorted(Path().iterdir()) == before
