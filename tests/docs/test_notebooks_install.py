"""Where the notebooks get boltz: their first cell against a mock of pip, and the stamp.

tests/install/check_colab runs both with the real pip.
"""

import ast
import configparser
import re
import runpy
import shutil
import subprocess
import sys
import types
from importlib import metadata
from pathlib import Path

import jax
import nbformat
import pytest
from packaging.requirements import Requirement
from project import ROOT
from test_notebooks import NAMES, code, read

SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg", encoding="utf-8")
IMAGE = {"jax": "0.7.2", "flax": "0.11.2", "numpy": "2.1.3", "unloaded": "2.9.0.post0"}
WHEEL, SDIST = "boltz_dreams-0.1.0-py3-none-any.whl", "boltz_dreams-0.1.0.tar.gz"
CONFLICT = "ERROR: ResolutionImpossible"


def wanted(source):
    url = source if isinstance(source, str) else source.as_uri()
    return f"boltz-dreams[excel,hdf5,parquet] @ {url}"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """`have` is what is installed. pip notes its `calls` and `pins`, and gives `errors`."""
    self = types.SimpleNamespace(have=dict(IMAGE), calls=[], pins=[], errors=[], uploads=None)
    self.gpu, self.flax_imports = False, True

    def python(command, input, **_):
        if command == [sys.executable, "-c", "import flax.nnx"]:
            return subprocess.CompletedProcess(command, int(not self.flax_imports))
        assert command[:6] == [sys.executable, "-m", "pip", "install", "-c", "/dev/stdin"]
        self.calls.append(command[6:])
        self.pins.append(dict(line.split("==") for line in input.splitlines()))
        error = self.errors.pop(0) if self.errors else ""
        return subprocess.CompletedProcess(command, int(bool(error)), "", error)

    def upload():
        for name in self.uploads:
            Path(name).write_text("uploaded")
        return dict.fromkeys(self.uploads, b"uploaded")

    def named(name):
        return types.SimpleNamespace(name=name)

    def run(source=""):
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", python)
            patch.setattr(shutil, "which", lambda name: self.gpu and name == "nvidia-smi")
            patch.setattr(metadata, "version", lambda name: self.have[name.replace("-", "_")])
            patch.setattr(metadata, "distributions", lambda: map(named, self.have))
            patch.setattr(metadata, "packages_distributions", lambda: {"numpy": ["numpy"]})
            patch.setattr("tempfile.tempdir", str(tmp_path))
            if self.uploads is not None:
                colab = types.SimpleNamespace(files=types.SimpleNamespace(upload=upload))
                patch.setitem(sys.modules, "google.colab", colab)
            cell = code(read(NAMES[0]))[0].source
            exec(re.sub(r"(?m)^SOURCE = .*", f"SOURCE = {source!r}", cell), {})

    monkeypatch.chdir(tmp_path)
    self.run, self.wheel = run, tmp_path / WHEEL
    jax.devices()  # its first call looks for plugins, among the real distributions
    return self


def test_an_installed_boltz_is_used_as_it_is_and_the_device_is_printed(machine, capsys):
    machine.have = {"boltz_dreams": "0.1.0"}
    machine.run("git+file:///a/stamped/address")
    assert not machine.calls
    assert re.fullmatch(r"boltz \S+ and JAX \S+ Device: cpu\n", capsys.readouterr().out)
    machine.gpu = True
    machine.run()
    assert "JAX is not using it" in capsys.readouterr().out


@pytest.mark.parametrize("plugin", ["jax_cuda12_plugin", "jax_cuda13_plugin", "libtpu"])
def test_all_that_colab_has_is_kept_and_no_plugin_is_asked_for(machine, plugin):
    machine.have[plugin], machine.gpu = "0.7.2", "cuda" in plugin
    machine.have["debian"] = "1.1build1"  # which pip would refuse to read
    machine.run("git+file:///my/repository@main")
    assert machine.calls == [[wanted("git+file:///my/repository@main")]]
    assert machine.pins == [{**IMAGE, plugin.replace("_", "-"): "0.7.2"}]
    assert Requirement(machine.calls[0][0]).extras <= set(SETUP["options.extras_require"])


def test_a_gpu_without_a_plugin_gets_one(machine):
    machine.gpu = True
    machine.run(f" {WHEEL} ")
    assert machine.calls == [[wanted(machine.wheel), "jax[cuda12]"]]


@pytest.mark.parametrize(("plugin", "extra"), [("jax_cuda13_plugin", "cuda13"), ("libtpu", "tpu")])
def test_after_a_conflict_only_what_is_loaded_is_kept_and_the_plugin_moves(machine, plugin, extra):
    machine.have[plugin], machine.errors = "0.5.3", [CONFLICT]
    machine.run(WHEEL)
    assert machine.calls[1:] == [[wanted(machine.wheel), f"jax[{extra}]"]]
    assert machine.pins[1:] == [{"numpy": "2.1.3"}]


def test_a_flax_that_cannot_be_imported_is_upgraded_alone(machine):
    machine.flax_imports = False
    machine.run(WHEEL)
    assert machine.calls[1:] == [["--upgrade", "flax"]]
    assert machine.pins[1].keys() == IMAGE.keys() - {"flax"}


@pytest.mark.parametrize(
    ("uploads", "chosen"), [([WHEEL], WHEEL), ([SDIST], SDIST), ([WHEEL, SDIST], SDIST)]
)
def test_colab_asks_for_a_file_and_goes_on(machine, uploads, chosen, capsys, tmp_path):
    machine.uploads = uploads
    machine.run()
    (path,) = tmp_path.glob(f"*/{chosen}")  # in a new folder, or Colab would rename a second one
    assert machine.calls == [[wanted(path)]]
    assert re.search(r"(?s)Upload a wheel.*python -m build.*Device: cpu", capsys.readouterr().out)
    assert Path.cwd() == tmp_path


def test_the_enclosing_checkout_is_the_default_and_no_other_project_is(machine, monkeypatch):
    checkout = Path.cwd()
    (checkout / "other/notebooks").mkdir(parents=True)
    (checkout / "other/setup.cfg").write_text("[metadata]\nname = other\n")
    monkeypatch.chdir(checkout / "other/notebooks")
    for machine.uploads in ([], None):  # the upload is cancelled, and then this is not Colab
        with pytest.raises(SystemExit, match=r"Set SOURCE.*a wheel"):
            machine.run()
    assert not machine.calls
    shutil.copy(ROOT / "setup.cfg", checkout)
    machine.run()
    assert machine.calls == [[wanted(checkout)]]


def test_a_name_is_never_looked_up_on_pypi(machine):
    machine.run("boltz")
    assert machine.calls == [[wanted(Path.cwd() / "boltz")]]


@pytest.mark.parametrize(
    ("errors", "advice"), [(["No network"], "python -m build"), ([CONFLICT] * 2, "Upgrade what")]
)
def test_a_failed_pip_stops_the_notebook_with_its_words(machine, errors, advice):
    machine.errors = list(errors)
    with pytest.raises(SystemExit, match=f"{errors[0]}\n.*{advice}"):
        machine.run(WHEEL)
    assert len(machine.calls) == len(errors)


def test_the_unrelated_boltz_stops_the_notebook(machine):
    machine.have["boltz"] = "2.2.1"
    with pytest.raises(SystemExit, match="unrelated"):
        machine.run(WHEEL)
    assert not machine.calls


@pytest.mark.parametrize("image", ["jax-0.7", "jax-0.11"])
def test_no_requirement_would_replace_a_package_of_colabs(image):
    text = (ROOT / f"tests/install/colab/{image}.txt").read_text().lower().replace("_", "-")
    has = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", text))
    lists = [SETUP["options.extras_require"][name] for name in ("excel", "hdf5", "parquet")]
    needs = map(Requirement, "\n".join([SETUP["options"]["install_requires"], *lists]).split())
    found = {need: has[need.name.lower()] for need in needs if need.name.lower() in has}
    assert len(found) > 15
    assert [need for need, version in found.items() if version not in need.specifier] == []


# The stamp, on a copy of the files.


@pytest.fixture
def stamp(tmp_path, monkeypatch, capsys):
    """Returns the notebooks' SOURCE, and where each file's badges lead."""
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    for name in ("README.md", "docs/index.md", "scripts/stamp_notebooks.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    subprocess.run(["git", "init", "-q", "--initial-branch=trunk", tmp_path], check=True)

    def stamp(*arguments):
        monkeypatch.setattr(sys, "argv", ["stamp_notebooks.py", *arguments])
        runpy.run_path(str(tmp_path / "scripts/stamp_notebooks.py"), run_name="__main__")
        texts, sources = {x.stem: x.read_text() for x in tmp_path.rglob("*.md")}, set()
        for name in NAMES:
            notebook = nbformat.read(tmp_path / f"notebooks/{name}.ipynb", as_version=4)
            texts[name] = notebook.cells[0].source
            sources.add(ast.literal_eval(ast.parse(code(notebook)[0].source).body[0].value))
        (source,) = sources
        link = r'<a href="https://colab.research.google.com/github/(.*?)"><img .*?Open in Colab'
        return source, {name: x for name, text in texts.items() if (x := re.findall(link, text))}

    stamp("--clear")
    stamp.files = lambda: {x: x.read_bytes() for x in tmp_path.rglob("*") if x.is_file()}
    return stamp


@pytest.mark.parametrize(
    ("given", "branch"),
    [
        ("https://github.com/own-er/na.me", ""),
        ("https://www.github.com/own-er/na.me/?tab=readme-ov-file#docs", ""),
        ("github.com/own-er/na.me.git", ""),
        ("git@github.com:own-er/na.me.git", ""),
        ("ssh://git@github.com:22/own-er/na.me.git", ""),
        ("git+https://github.com/own-er/na.me.git@v1.0", "v1.0"),
        ("git+ssh://git@github.com/own-er/na.me.git@dev", "dev"),
        ("https://github.com/own-er/na.me/tree/fix/it", "fix/it"),
        ("git@github.com:own-er/na.me --branch=dev", "dev"),
    ],
)
def test_an_address_is_stamped_into_the_notebooks_and_every_badge(stamp, given, branch):
    source, badges = stamp(*given.split())
    assert source == "git+https://github.com/own-er/na.me.git" + (branch and f"@{branch}")
    pages = [f"own-er/na.me/blob/{branch or 'trunk'}/notebooks/{name}.ipynb" for name in NAMES]
    own = {name: [page] for name, page in zip(NAMES, pages, strict=True)}
    assert badges == {"README": pages[:1], "index": pages, **own}


def test_a_stamp_keeps_the_outputs(stamp, tmp_path):
    stamp("https://github.com/owner/name")
    for name in NAMES:
        stamped = nbformat.read(tmp_path / f"notebooks/{name}.ipynb", as_version=4)
        assert stamped.cells[2:] == read(name).cells[2:]
        assert any(cell.outputs for cell in code(stamped))


def test_a_stamp_replaces_the_last_and_can_be_cleared(stamp, capsys):
    clear = stamp.files()
    stamp("https://github.com/second/address")
    second = stamp.files()
    stamp("https://github.com/first/address/tree/dev")
    assert stamp("git@git.example.org:a/b/c.git") == ("git+https://git.example.org/a/b/c.git", {})
    assert "No badges" in capsys.readouterr().out
    stamp("https://github.com/second/address")
    assert stamp.files() == second != clear
    assert stamp("--clear") == ("", {})
    assert stamp.files() == clear


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ([], "is required"),
        ([""], "not the address"),
        (["owner/name"], "not the address"),
        (["https://github.com/owner"], "not the address"),
        (["https://github.com/owner/name/blob/main/README.md"], "not the address"),
        (['https://github.com/owner/na"me'], "not the address"),
        (["ftp://example.org/owner/name"], "not the address"),
        (["https://me:secret@github.com/owner/name"], "must not be published"),
        (["https://github.com/owner/name", "--branch=two words"], "not the name of a branch"),
        (["https://github.com/owner/name/tree/a", "--branch=b"], "names the branch 'a'"),
    ],
)
def test_what_is_no_address_is_refused_and_changes_nothing(stamp, given, reason, capsys):
    before = stamp.files()
    with pytest.raises(SystemExit, match="2"):
        stamp(*given)
    said = capsys.readouterr().err
    assert reason in said and "secret" not in said
    assert stamp.files() == before
