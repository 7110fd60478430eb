#!/usr/bin/env python3
"""Writes a repository's address into the notebooks and their "Open in Colab" badges.

    scripts/stamp_notebooks.py https://github.com/OWNER/NAME
    scripts/stamp_notebooks.py git@github.com:OWNER/NAME.git --branch=BRANCH
    scripts/stamp_notebooks.py --clear

boltz is not on PyPI, so a notebook has to be told where it is published. This sets SOURCE in each
one's first cell, and keeps their outputs. A badge goes between <!-- colab NOTEBOOK --> and
<!-- /colab -->, in the notebooks, the README and the docs. Commit and push the files that change.
Run it again to change the address.

With --branch=NAME, or an address that ends in @NAME or /tree/NAME, the notebooks install that
branch, tag or commit, and the badges open it. Otherwise they install the default branch, and the
badges open the one that this checkout is on. Another host than GitHub, or file:///path, gets no
badges, since Colab's links open only GitHub's files.

The repository must be public, and an address that holds a user's name or a token is refused. For
a private one, leave the notebooks unstamped: in Colab they then ask for a wheel or an sdist.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

ROOT = Path(__file__).resolve().parent.parent
COLAB = "https://colab.research.google.com"
GITHUB = "https://github.com/"
FORMS = "Give one such as https://github.com/OWNER/NAME or git@github.com:OWNER/NAME.git."

_BADGE = re.compile(r"(<!-- colab (\w+) -->).*?(<!-- /colab -->)")
_SOURCE = re.compile(r'^SOURCE = ".*?"', re.MULTILINE)


class Repository(NamedTuple):
    url: str
    branch: str  # empty for its default one

    def source(self) -> str:
        """As pip takes it."""
        return f"git+{self.url}@{self.branch}".removesuffix("@")


def parse(address: str, branch: str = "") -> Repository:
    """Colab has no SSH key, so a remote repository always gets an HTTPS address."""
    text = address.strip().removeprefix("git+")
    if "://" not in text:
        text = re.sub(r"^[\w.-]+@([\w.-]+):/?", r"ssh://\1/", text)
        text = text if "://" in text else f"https://{text}"
    parts = urlsplit(text)
    if parts.scheme != "ssh" and parts.username is not None:
        raise ValueError("The address holds a user or a token, which must not be published.")
    path, _, named = parts.path.partition("@")
    host = parts.hostname.removeprefix("www.") if parts.hostname else ""
    if parts.scheme == "file":
        url, valid = f"file://{path}", not host and re.fullmatch(r"(/[\w.%+~-]+)+/?", path)
    else:
        page = r"/(?:-/)?tree/(.+?)/*$"  # the page of a branch, on GitHub or GitLab
        path, named = re.sub(page, r"@\1", parts.path).partition("@")[::2]
        port = f":{parts.port}" if parts.port and parts.scheme == "https" else ""
        path = path.rstrip("/").removesuffix(".git")
        url, depth = f"https://{host}{port}{path}.git", "{2}" if host == "github.com" else "+"
        valid = (
            parts.scheme in ("https", "http", "ssh", "git")
            and re.fullmatch(r"[\w-]+(\.[\w-]+)+", host)
            and re.fullmatch(rf"(/[\w~-][\w.~-]*){depth}", path)
        )
    if not valid:
        raise ValueError(f"{address!r} is not the address of a repository. {FORMS}")
    named = unquote(named)
    if branch and named and branch != named:
        raise ValueError(f"The address names the branch {named!r}, but --branch is {branch!r}.")
    branch = branch or named
    if branch and (".." in branch or not re.fullmatch(r"\w[\w.+-]*(/[\w.+-]+)*", branch)):
        raise ValueError(f"{branch!r} is not the name of a branch, a tag or a commit.")
    return Repository(url, branch)


def pages_of(repository: Repository) -> str:
    """The folder from which Colab opens the notebooks. It opens only GitHub's."""
    if not repository.url.startswith(GITHUB):
        return ""
    name = repository.url.removeprefix(GITHUB).removesuffix(".git")
    return f"{COLAB}/github/{name}/blob/{quote(repository.branch or _present_branch())}/notebooks"


def _present_branch() -> str:
    command = ["git", "-C", str(ROOT), "branch", "--show-current"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "main"


def with_badges(text: str, pages: str) -> str:
    image = f'<img src="{COLAB}/assets/colab-badge.svg" alt="Open in Colab">'
    link = rf'<a href="{pages}/\2.ipynb">{image}</a>' if pages else ""
    return _BADGE.sub(rf"\1{link}\3", text)


def stamped_notebook(text: str, source: str, pages: str) -> str:
    notebook = json.loads(text)
    for cell in notebook["cells"]:
        lines = _SOURCE.sub(f'SOURCE = "{source}"', with_badges("".join(cell["source"]), pages))
        cell["source"] = lines.splitlines(keepends=True)
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def stamp(source: str, pages: str) -> list[Path]:
    """Returns the files that changed. All are read before any is written."""
    changed = {}
    for path in [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        old = path.read_text("utf-8")
        is_page = path.suffix == ".md"
        new = with_badges(old, pages) if is_page else stamped_notebook(old, source, pages)
        if new != old:
            changed[path] = new
    for path, text in changed.items():
        path.write_text(text, "utf-8")
    return sorted(changed)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("address", nargs="?", help="of the repository, by HTTPS or SSH")
    choice.add_argument("--clear", action="store_true", help="remove the address and the badges")
    parser.add_argument("--branch", default="", help="or a tag or a commit")
    given = parser.parse_args()
    source = pages = ""
    if not given.clear:
        try:
            repository = parse(given.address, given.branch)
        except ValueError as error:
            parser.error(f"{error} Nothing was changed.")
        source, pages = repository.source(), pages_of(repository)
    changed = [str(path.relative_to(ROOT)) for path in stamp(source, pages)]
    print(f"The notebooks install {source}" if source else "The notebooks ask for a wheel.")
    if source:
        print(
            f"The badges open {pages}" if pages else "No badges: Colab opens only GitHub's files."
        )
    print(f"Commit and push: {' '.join(changed)}" if changed else "No file changed.")


if __name__ == "__main__":
    main()
