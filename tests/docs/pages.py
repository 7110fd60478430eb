"""The project's pages, and their blocks of code."""

import re

from project import ROOT

FENCED = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
PAGES = {path.stem: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
PAGES["benchmarks"] = ROOT / "benchmarks/README.md"


def blocks(page):
    """The language and the text of each."""
    return FENCED.findall(PAGES[page].read_text("utf-8"))


def prose(path):
    return FENCED.sub("", path.read_text("utf-8"))
