"""A config's own keys: from the file and the flags to the model, the record, and back."""

import importlib.metadata
import json
import shutil
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import pytest
from flax import nnx

import boltz
from boltz.cli.main import run as cli

ROWS = np.random.default_rng(0).integers(2, size=(120, 3))

NET = """
import boltz
from flax import nnx

class Net(nnx.Module):
    def __init__(self, n, width, gain, rngs):
        self.layer, self.gain = nnx.Linear(n, width, rngs=rngs), gain

    def __call__(self, x):
        return self.gain * nnx.tanh(self.layer(x)).sum(-1)

def get_config():
    config = boltz.default_config()
    config.data = "rows.npz"
    config.gain, config.model.width = 1.0, 2
    config.api_token, config.cache = "hunter2", {cache!r}
    config.model.build = lambda n, rngs, width, layers=0: boltz.Undirected(
        Net(n, width, config.gain + config.seed + layers, rngs), n
    )
    config.model.name = "mine"
    assert config.api_token and config.cache and config.model.name
    config.seed, config.train.steps, config.train.validations = 0, 4, 1
    return config
"""
TRAIN = "train --config=code/mine.py --workdir=run --config.seed=1 --config.gain=0.5"
TRAIN += " --config.model.layers=2"  # a name of boltz's, which the file does not set


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", "code", *identity, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A project whose config lies in a repository, with a run of width 3."""
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        np.savez("rows.npz", train=ROWS[:80], valid=ROWS[80:100], test=ROWS[100:])
        Path("code").mkdir()
        Path("code/mine.py").write_text(NET.format(cache=str(folder / "cache")))
        if shutil.which("git"):
            for arguments in (["init"], ["add", "."], ["commit", "-m", "First"]):
                git(*arguments)
        assert cli(["train", "--config.model.width=3", *TRAIN.split()[1:]]) == 0
    return folder


@pytest.fixture
def project(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("code/mine.py").write_text(NET.format(cache=str(tmp_path / "cache")))


@pytest.fixture
def said(tmp_path, monkeypatch, capsys):
    """What `boltz train` says of a config with these lines. Its `build` tells what it was given."""
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS)

    def train(lines, flags="", parameters="**keys", told="keys"):
        body = textwrap.indent(lines.replace("; ", "\n"), "    ")
        Path("mine.py").write_text(
            "import boltz, pathlib\nfrom ml_collections import ConfigDict, config_dict\n"
            "def get_config():\n    config = boltz.default_config()\n"
            f"    def build(n, rngs, {parameters}):\n"
            + (f"        raise boltz.InputError(f'got {{{told}!r}}.')\n" if told else "")
            + "        return boltz.RBM(n, 1, rngs=rngs)\n"
            f"    config.model.build = build\n{body}\n    return config\n"
        )
        command = f"train {flags} --config=mine.py --data=rows.npy --workdir=run"
        assert cli(command.split()) == 2
        assert not Path("run").exists()
        return capsys.readouterr().err

    return train


@pytest.mark.parametrize(
    ("name", "written", "flag", "wanted"),
    [
        ("x", "8", "", 8),
        ("x", "8", "--config.model.x=16", 16),
        ("x", "8", "--config.model.x -16", -16),
        ("x", "0.5", "--config.model.x=2", 2.0),
        ("x", "0.5", "--config.model.x=inf", float("inf")),
        ("x", "'relu'", "--config.model.x=007", "007"),
        ("x", "True", "--config.model.x=false", False),
        ("x", "True", "--noconfig.model.x", False),
        ("x", "False", "--config.model.x", True),
        ("x", "(8, 8)", "--config.model.x=4", (4,)),
        ("x", "(8, 8)", "--config.model.x=(4,2,1)", (4, 2, 1)),
        ("x", "(8, 8)", "--config.model.x=", ()),
        ("x", "[0.5]", "--config.model.x=1,2", [1.0, 2.0]),
        ("x", "['a']", "--config.model.x=relu,7", ["relu", "7"]),
        ("x", "[(1, 2)]", "--config.model.x=[(3,4),(5,6)]", [(3, 4), (5, 6)]),
        ("x", "pathlib.Path('a')", "--config.model.x=b", Path("b")),
        ("x", "None", "", None),
        ("x", "None", "--config.model.x=0.25", 0.25),
        ("x", "None", "--config.model.x=tanh", "tanh"),
        ("x", "config_dict.placeholder(float)", "--config.model.x=3", 3.0),
        ("x", "config_dict.placeholder(str)", "--config.model.x=3", "3"),
        ("layers", "2", "--config.model.layers=3", 3),
        ("layers", "(2, 2)", "--config.model.layers=3,1", (3, 1)),
        ("num_hidden", "(2, 2)", "--config.model.num_hidden=3,1", (3, 1)),
        ("num_hidden", "None", "--config.model.num_hidden=3", 3),
        ("family", "'auto'", "", "auto"),
        ("pairs", "4", "--config.model.pairs=5", 5),
    ],
)
def test_a_key_reaches_build_with_the_type_that_the_file_gave_it(said, name, written, flag, wanted):
    assert f"got { ({name: wanted})!r}." in said(f"config.model.{name} = {written}", flag)


@pytest.mark.parametrize(
    ("lines", "flag", "told", "wanted"),
    [
        ("config.rate = 0.1; twice = 2 * config.rate", "--config.rate=4", "twice", "8.0"),
        ("config.rate = 0.1", "--config.rate=4", "config.rate", "4.0"),
        ("config.loss = {'a': 1}", "--config.loss.a=4", "config.loss.a", "4"),
        (
            "config.loss = loss = ConfigDict(); loss.a = 1; a = loss.a",
            "--config.loss.a=4",
            "a",
            "4",
        ),
        ("config.model.top = {'a': 1, 'b': 2}", "--config.model.top.a=4", 'keys["top"].a', "4"),
        (
            "config.a = 1; config.model.b = config.get_ref('a') * 2",
            "--config.a=4",
            "keys",
            "{'b': 8}",
        ),
        ("data = config.data", "", "data", "'rows.npy'"),
        (
            "import copy; config.a = 1; config = copy.deepcopy(config)",
            "--config.a=4",
            "config.a",
            "4",
        ),
        ("steps = config.train.steps", "--config.train.steps=4", "steps", "4"),
        ("config.rate = 0.1; config.lock()", "--flagfile=flags.txt", "config.rate", "4.0"),
    ],
)
def test_what_the_file_makes_of_a_key_follows_its_flag(said, lines, flag, told, wanted):
    Path("flags.txt").write_text("--config.rate=4\n")
    assert f"got {wanted}." in said(lines, flag, told=told)


@pytest.mark.parametrize(
    ("lines", "flag", "message"),
    [
        ("", "--config.model.widht=3", "Did you mean: --config.model.width?"),
        ("", "--config.width=3", "Did you mean: --config.model.width?"),
        ("", "--config.sede=3", "Did you mean: --config.seed?"),
        ("", "--config.model.width=0.5", "give a whole number. The config file has 8"),
        ("", "--config.model.width", "needs a value"),
        ("", "--config.model.build=x", "Unknown command line flag"),
        ("config.f = abs; config.f(1)", "--config.f=max", "a flag cannot give"),
        ("config.sizes = (1, 2); config.sizes", "--config.sizes=1,x", "such as those of (1, 2)"),
        ("config.train.stpes = 3", "", 'Did you mean "steps"'),
        ("config.read.binarise = 3", "", 'Did you mean "binarize"'),
        ("config.steps = 3", "", "nothing uses. Did you mean: train.steps?"),
        ("config.sede = 3; print(config)", "", "nothing uses. Did you mean: seed?"),
        ("config.model.detph = 3", "", "nothing uses. Did you mean: model.depth?"),
        ("config.model.num_hidden = 3", "", "model.num_hidden has no effect"),
        ("", "--config.model.layers=3", "model.layers has no effect"),
        ("config.model.build = None", "", "model.width, which is not a config key"),
        (
            "config.model.build = None; config.model.pairs = 3",
            "",
            "pairs to 3, but it takes a bool",
        ),
        (
            "config = {'model': {'build': build}, 'rate': 1}",
            "",
            "start from boltz.default_config()",
        ),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(said, lines, flag, message):
    assert message in said(f"config.model.width = 8; {lines}", flag, "width=1, depth=1", None)


def test_a_name_of_boltzs_is_passed_as_none_only_if_the_file_says_so(said):
    arguments = "", "layers=1, shape=2", "(layers, shape)"
    assert "got (None, 2)." in said("config.model.layers = config.model.units = None", *arguments)


PARTS = """
import jax.numpy as jnp
from flax import nnx
import boltz

def get_config():
    config = boltz.default_config()
    config.data, config.model.family, config.goal = "rows.npz", "rbm", 0.0
    config.objective = lambda m, day, dream: (m.visible_bias[0] - config.goal * day[0, 0]) ** 2
    config.transform = lambda key, rows: jnp.ones_like(rows)
    config.metrics = lambda model: {"bias": model.visible_bias[0], "sum": model.weights[...].sum()}
    config.trainable = nnx.PathContains("visible_bias")
    config.train.steps, config.train.validations, config.train.learning_rate = 300, 4, 0.1
    config.train.centring = False
    return config
"""


@pytest.mark.full
def test_a_config_gives_fit_its_own_parts(project):
    Path("parts.py").write_text(PARTS)
    assert cli(["train", "--config=parts.py", "--workdir=parts", "--config.goal=2"]) == 0
    records = map(json.loads, Path("parts/metrics.jsonl").read_text().splitlines())
    first, *_, last = (record for record in records if "bias" in record)
    assert (last["bias"], last["sum"]) == (pytest.approx(2, abs=0.02), first["sum"])


def test_a_run_is_known_by_its_keys(project, capsys):
    own = json.loads(Path("run/config.json").read_text())["own"]
    assert (own["model.width"], own["gain"], own["model.name"]) == (3, 0.5, "mine")
    assert cli([*TRAIN.split(), "--config.model.width=3"]) == 0  # though the project has moved
    assert "already finished" in capsys.readouterr().err
    assert cli(TRAIN.split()) == 2
    assert "model.width is 3 there and 2 here" in capsys.readouterr().err
    assert cli([*TRAIN.split(), "--config.model.width=3", "--config.model.name=yours"]) == 2
    assert "model.name is mine there and yours here" in capsys.readouterr().err


def test_commands_rebuild_a_model_with_the_keys_that_trained_it(project, capsys):
    shutil.copy("run/model.safetensors", "copy.safetensors")
    score = "score --data=rows.npz --output=scores.npy --model=copy.safetensors"
    assert cli([*score.split(), "--config=code/mine.py"]) == 0
    exec(Path("code/mine.py").read_text(), names := {})
    model = boltz.load("run", net=names["Net"](3, 3, 3.5, nnx.Rngs(0)))
    np.testing.assert_allclose(np.load("scores.npy").ravel(), boltz.score(model, ROWS[100:]), 1e-6)
    for flags, message in {
        "": "--config that trained it",
        "--config.gain=0.5": "Give one with --config",
        "--config=code/mine.py --config.gain=9": "has changed",
    }.items():
        assert cli(f"{score} {flags}".split()) == 2
        assert message in capsys.readouterr().err


def test_compare_tests_a_network_of_ones_own_with_the_config_that_it_is_given(project, capsys, key):
    assert cli(["compare", "run", "--test"]) == 2
    assert "--config that trained it" in capsys.readouterr().err
    configs = ["--config=rbm", "--config=code/mine.py"]
    assert cli(["compare", "run", "--test", *configs, "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["runs"]
    exec(Path("code/mine.py").read_text(), names := {})
    model = boltz.load("run", net=names["Net"](3, 3, 3.5, nnx.Rngs(0)))
    wanted = boltz.log_likelihood(model, ROWS[100:], key)
    assert found["test_log_likelihood"]["value"] == pytest.approx(wanted.value)


def test_only_sources_json_holds_paths_and_secrets(trained):
    text = (trained / "code/mine.py").read_text()
    (job,) = json.loads((trained / "run/provenance.json").read_text())["jobs"]
    stored = json.loads((trained / "run/sources.json").read_text())["configs"]
    assert stored == {job["config"]["sha256"]: text}
    files = [x for x in (trained / "run").rglob("*") if x.is_file()]
    for private in ("hunter2", str(trained)):
        assert [x.name for x in files if private.encode() in x.read_bytes()] == ["sources.json"]
    report = (trained / "run/report.html").read_text("utf-8")
    assert "<dt>config.model.width</dt><dd>3</dd>" in report
    assert f"<dt>flax</dt><dd>{importlib.metadata.version('flax')}</dd>" in report


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.full
def test_a_secret_is_known_by_its_name_or_by_its_look(project):
    keys = """config.wandb, config.pool_token = {"key": "hunter3"}, "mean"
    config.comet_token = "hunter4hunter4hunter4"
    assert config.wandb.key and config.pool_token and config.comet_token
    return config"""
    Path("other.py").write_text(NET.format(cache="x").replace("return config", keys))
    assert cli(["train", "--config=other.py", "--workdir=other"]) == 0
    for name in ("config.json", "model.safetensors", "report.html"):
        assert b"hunter" not in Path("other", name).read_bytes()
    assert json.loads(Path("other/config.json").read_text())["own"]["pool_token"] == "mean"


def test_a_resumed_run_keeps_the_commit_and_the_config_that_it_began_with(project):
    assert cli([*TRAIN.split(), "--config.model.width=3", "--config.train.steps=6"]) == 0
    first, second = json.loads(Path("run/provenance.json").read_text())["jobs"]
    commit = git("rev-parse", "HEAD")
    assert (first["step"], first["config"]["git"]) == (0, {"commit": commit, "dirty": False})
    assert (second["step"], second["config"]["git"]) == (4, {"commit": commit, "dirty": True})
    stored = json.loads(Path("run/sources.json").read_text())["configs"]
    assert [*stored] == [first["config"]["sha256"], second["config"]["sha256"]]


@pytest.mark.full
def test_with_no_git_a_run_has_no_commit(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert cli([*TRAIN.split(), "--workdir=other"]) == 0
    (job,) = json.loads(Path("other/provenance.json").read_text())["jobs"]
    assert job["config"]["git"] is None
