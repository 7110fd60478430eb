"""Whatever a page names exists: each flag, key, file, heading and public name."""

import ast
import configparser
import re
import shlex
from pathlib import Path

import pytest
from absl import flags
from pages import PAGES, blocks, prose
from project import ROOT

import boltz
from boltz.cli import config
from boltz.cli.main import COMMANDS, find

LINK = re.compile(r"\[([^\]]*)\]\(([^)\s]+)\)")


def commands(page):
    """The arguments of each call of boltz in the blocks that test_examples does not run."""
    text = "".join(code for language, code in blocks(page) if language == "bash")
    lines = (shlex.split(line, comments=True) for line in text.splitlines())
    return [words[1:] for words in lines if words[:1] == ["boltz"]]


def flags_of(command):
    assert command in COMMANDS
    find(command).define(values := flags.FlagValues())
    return values


def test_the_commands_have_real_flags_and_configs():
    calls = [arguments for page in PAGES for arguments in commands(page)]
    assert calls
    for arguments in calls:
        values = flags_of(arguments[0])
        values(arguments)  # refuses a flag that is unknown, of the wrong type, or required
        if "config" in values and values.config is not None:
            config.read(values.config)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_keys_and_scripts_that_a_page_names_exist(page):
    text = PAGES[page].read_text("utf-8")
    for command, rest in re.findall(r"`boltz ([a-z]+)([^`]*)`", text):
        values = flags_of(command)
        assert [x for x in re.findall(r" --([\w.]+)", rest) if x not in (*values, "help")] == []
    keys = {*config.KEYS, *re.findall(r"(?<!-)\bconfig\.([a-z_.]+) = ", text)}  # and the page's own
    assert set(re.findall(r"--config\.([a-z_.]+[a-z\d])\b(?!\.[A-Z])", text)) <= keys
    for name in re.findall(r"(?<![\w/])(?:benchmarks|scripts|configs|tests)/[\w.*/]*[\w*]", text):
        assert any(ROOT.glob(name)), name


def anchors(path):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for _, link in LINK.findall(prose(PAGES[page])):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = PAGES[page].parent / name if name else PAGES[page]
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = prose(PAGES["README"]).split("\n## Manual\n")[1]
    assert set(re.findall(r"([\w-]+)\.md\)", listed)) == PAGES.keys() - {"README", "benchmarks"}


def test_every_command_reading_flag_and_extra_is_in_the_manual():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", "utf-8")
    reading = [f"--{name}" for name in flags_of("inspect") if name not in ("json", "data")]
    for page, names in (
        ("commands", COMMANDS),
        ("data", reading),
        ("index", setup["options.extras_require"]),
    ):
        assert [x for x in names if f"`{x}`" not in prose(PAGES[page])] == []


def test_every_public_name_loads_and_is_typed_and_documented():
    tree = ast.parse(Path(boltz.__file__).with_suffix(".pyi").read_text())
    typed = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname}
    assert typed == set(boltz.__all__)
    for name in boltz.__all__:
        assert getattr(boltz, name).__doc__
        assert f"`{name}`" in prose(PAGES["api"])


def test_the_mathematics_names_code_that_exists():
    places = re.findall(r"\[`([\w.]+)`\]\(\.\./(\S+?\.py)\)", prose(PAGES["mathematics"]))
    assert len(places) > 30
    for name, file in places:
        node = ast.parse((ROOT / file).read_text("utf-8"))
        for part in name.removeprefix(f"{Path(file).stem}.").split("."):
            node = next((x for x in node.body if getattr(x, "name", None) == part), None)
            assert node is not None, f"{file} does not define {name}"
