"""setup.cfg lists by hand what a wheel holds. check_install tries the wheel itself."""

import ast
import configparser
import re
import subprocess
import sys
from importlib import metadata

import pytest
from project import ROOT

from boltz.core import errors

SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg", "utf-8")
EXTRAS = SETUP["options.extras_require"]
FILES = [
    path
    for top in ("boltz", "configs")
    for path in (ROOT / top).rglob("[!.]*")
    if path.is_file() and path.suffix not in (".pyc", ".so")
]


def package_of(path):
    parts = path.parent.relative_to(ROOT).parts
    return ".".join(parts if parts[0] == "boltz" else ("boltz", *parts))


def canonical(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def distributions(requirements):
    return {canonical(name) for name in re.findall(r"^[\w.-]+", requirements, re.MULTILINE)}


def test_every_package_is_listed():
    found = {package_of(path) for path in FILES if path.suffix == ".py"}
    assert sorted(SETUP["options"]["packages"].split()) == sorted(found)


def test_every_data_file_is_listed():
    listed = {
        path
        for package, patterns in SETUP["options.package_data"].items()
        for pattern in patterns.split(",")
        for path in ROOT.joinpath(*package.split(".")).glob(pattern.strip())
    }
    assert listed == {path for path in FILES if path.suffix != ".py"}


def test_every_import_at_the_top_of_a_module_is_a_core_dependency():
    core = distributions(SETUP["options"]["install_requires"])
    owners = metadata.packages_distributions()
    for path in (path for path in FILES if path.suffix == ".py"):
        body = ast.parse(path.read_text("utf-8")).body
        names = [node.module for node in body if isinstance(node, ast.ImportFrom)]
        names += [a.name for node in body if isinstance(node, ast.Import) for a in node.names]
        own = {"boltz", *path.stem.split("_")} if path.parent.name == "interop" else {"boltz"}
        for top in {name.partition(".")[0] for name in names} - sys.stdlib_module_names - own:
            assert core & set(map(canonical, owners[top])), f"{path} imports {top}"


@pytest.mark.parametrize("module", errors._SOURCES)
def test_a_missing_library_names_an_extra_that_installs_it(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(errors.MissingExtraError) as caught:
        errors.need(module, "This")
    line = re.search(r'Run: pip install (\S+) .* pip install "\.\[(\w+)\]"', str(caught.value))
    distribution, extra = line.groups()
    assert canonical(distribution) in distributions(EXTRAS[extra])
    assert canonical(distribution) not in distributions(SETUP["options"]["install_requires"])
    assert extra in re.findall(r"\w+", EXTRAS["all"])


def test_the_check_refuses_what_is_not_an_interpreter(tmp_path):
    command = [ROOT / "tests/install/check_install", tmp_path / "no python"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "no python is not Python 3.11 or later" in result.stderr
