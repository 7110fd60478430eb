"""--help is the reference of the commands, so it has to be complete."""

import json
import re

import numpy as np
import pytest
import reference as ref
import zoo
from absl import flags

import boltz
from boltz import models
from boltz.bench import fits, workloads
from boltz.cli import config, keys
from boltz.cli.main import COMMANDS, find, run
from boltz.core import platforms
from boltz.studies import CLAIMS


@pytest.fixture
def printed(capsys):
    def output(*argv):
        capsys.readouterr()
        assert run(argv) == 0
        return capsys.readouterr().out

    return output


def words(text):
    return set(re.findall(r"\w+", text))


def names_in(value):
    """The keys of JSON, at any depth."""
    if isinstance(value, dict):
        return {*value, *names_in([*value.values()])}
    return {name for x in value for name in names_in(x)} if isinstance(value, list) else set()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_and_key_has_help(command, printed):
    text = printed(command, "--help")
    assert max(map(len, text.splitlines())) <= 100
    explained = " ".join((text + printed("inspect", "--help")).split())
    find(command).define(values := flags.FlagValues())
    for name in values:
        meaning = " ".join(values[name].help.partition(";\n")[0].split())
        assert meaning.endswith(".") and meaning in explained, name
        assert f"--{re.sub(r'(?<=^config.read.).*', '*', name)}" in text
        if name.startswith("config.model."):
            assert "Default" in meaning, name


def test_the_help_names_every_choice(printed):
    choices = {
        "train": [*models.recipes(), *config.bundled(), *words(" ".join(keys.CODE))],
        "bench": [*workloads.RECIPES, *fits.FITS],
        "study": CLAIMS,
        "help": [*COMMANDS, *platforms.BACKENDS],
    }
    for command, names in choices.items():
        assert {*names} <= words(printed(command, "--help"))
    assert {x for recipe in models.recipes().values() for x in recipe.keys} <= {
        key.removeprefix("model.") for key in keys.KEYS
    }


def test_the_overview_has_the_exit_statuses(printed):
    text = printed("--help")
    assert max(map(len, text.splitlines())) <= 100
    assert re.findall(r"(?m)^  (\d+) ", text) == ["0", "1", "2", "3", "128"]


def test_a_default_of_zero_is_given(printed):
    assert "Fixes whatever is drawn. Default: 0." in printed("score", "--help")


@pytest.mark.parametrize(
    "command",
    [
        "inspect rows.npy",
        "evaluate --model=m --data=rows.npy",
        "audit --model=m --samples=rows.npy",
    ],
)
def test_the_help_names_every_key_of_the_json(command, printed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boltz.save(model := zoo.machine(4, 2), "m")
    np.save("rows.npy", ref.exact_rows(model, 200))
    argv = command.split()
    found = names_in(json.loads(printed(*argv, "--json")))
    assert found - words(printed(argv[0], "--help")) == set()
