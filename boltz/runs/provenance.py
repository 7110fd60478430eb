"""What made a run: its config file and the keys of the user's own, git commits, and versions.

All of it but the file's text goes into files that are passed on. So it holds no absolute path, no
address and nothing that is named as a secret; and of a repository, only the commit.

provenance.json has the `version` and a list of `jobs`, to which a restart adds if anything in it
has changed. A job has the `step` from which it trained, the libraries' `versions`, the checkout of
`boltz`, and either its `config` (`name`, `sha256`, `has_code`, `git`) or its `program` (`name`,
`git`). A checkout is a `commit` and whether it was `dirty`, or null outside a repository.
"""

import dataclasses
import enum
import functools
import hashlib
import importlib.metadata
import math
import os
import platform
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import boltz

_LIBRARIES = (
    *("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy", "pandas"),
    *("scikit-learn", "ml-collections", "jax-cuda12-plugin", "jax-cuda13-plugin", "libtpu"),
)
_SECRET = re.compile(
    r"(secret|password|passwd|credentials?|(^|\.)token|"
    r"(api|access|auth|secret|private|wandb|hf)[._]?(key|token))$",
    re.I,
)
# Under a name such as pad_token or label_key, only text that looks like one.
_MAYBE_SECRET, _OPAQUE = re.compile(r"(key|token)$", re.I), re.compile(r"[\w./+=-]{16,}")
_PLACE = re.compile(r"[/~\\]|[A-Za-z]:[/\\]|[A-Za-z][\w+.-]+://")
_GIT_SECONDS = 10


@dataclasses.dataclass(frozen=True)
class Script:
    """A config file, as a job read it.

    Attributes:
        own: The user's keys, by their dotted names, with any flags applied.
        read: Those of boltz's keys that the file has read, and so may have built the model from.
        has_code: Whether any of its code takes part in the run.
    """

    path: Path
    text: str
    own: Mapping[str, Any]
    read: Mapping[str, Any]
    has_code: bool

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def identity(self) -> dict[str, Any]:
        """The entries of config.json."""
        return {f"own.{key}": self._recorded(key, x) for key, x in self.own.items()}

    def to_rebuild(self) -> dict[str, str]:
        """The keys with which the file builds this model again, as Python literals."""
        keys = {key: _plain(x) for key, x in {**self.read, **self.own}.items()}
        return {key: repr(x) for key, x in keys.items() if self.has_code and _is_public(key, x)}

    def _recorded(self, key: str, value: Any) -> Any:
        """As JSON. What that cannot or must not hold is described in angle brackets."""
        value = _plain(value)
        if isinstance(value, tuple | list):
            return [self._recorded(key, x) for x in value]
        if isinstance(value, Mapping):
            return {str(name): self._recorded(f"{key}.{name}", x) for name, x in value.items()}
        if _is_public(key, value):
            return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
        if _is_secret(key, value):
            return "<secret>"
        if isinstance(value, str | os.PathLike):
            return self._place(os.fspath(value))
        if isinstance(value, enum.Enum | np.dtype):
            return f"<{value}>"
        if hasattr(value, "__array__") and not isinstance(value, type):
            array = np.asarray(value)
            return f"<array {list(array.shape)} {_digest(repr(array.tolist()))}>"
        return f"<{getattr(value, '__name__', type(value).__name__)}>"

    def _place(self, text: str) -> str:
        """Two places differ by their digests. A project that is moved whole keeps its own."""
        if not _PLACE.match(text):
            return text
        if "://" in text:  # less the user, the password and the query
            return f"<address {_digest(re.sub(r'//[^/]*@|[?#].*', '', text))}>"
        path = os.path.realpath(os.path.expanduser(text))  # noqa: PTH111
        return f"<path {_digest(os.path.relpath(path, self.path.resolve().parent))}>"


def _plain(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _is_secret(key: str, value: Any) -> bool:
    return bool(
        _SECRET.search(key) or (_MAYBE_SECRET.search(key) and _OPAQUE.fullmatch(str(value)))
    )


def _is_public(key: str, value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(_is_public(key, x) for x in value)
    if type(value) is str:
        return not (_is_secret(key, value) or _PLACE.match(value))
    return value is None or type(value) in (bool, int, float)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def of_job(script: Script | None) -> dict[str, Any]:
    """An entry of provenance.json. With no config file, the program that is running stands in."""
    job: dict[str, Any] = {"versions": _versions(), "boltz": _own_checkout()}
    if script is not None:
        found = {"name": script.path.name, "sha256": script.sha256, "has_code": script.has_code}
        job["config"] = found | {"git": _checkout(script.path)}
    elif program := getattr(sys.modules.get("__main__"), "__file__", None):
        job["program"] = {"name": Path(program).name, "git": _checkout(Path(program))}
    return job


@functools.cache
def _versions() -> dict[str, str]:
    found = {"boltz": boltz.__version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        for distribution in [*importlib.metadata.distributions(name=name)][:1]:
            found[name] = distribution.version
    return found


@functools.cache  # its code is that of the moment at which it was imported
def _own_checkout() -> dict[str, Any] | None:
    return _checkout(Path(boltz.__file__))


def _checkout(file: Path) -> dict[str, Any] | None:
    """The commit of the repository that holds `file`, and whether the code differs from it: in a
    tracked file, or by a Python file beside this one that is not tracked."""
    file = file.resolve()
    # An environment often lies within a project, whose commit says nothing of what is installed.
    if {"site-packages", "dist-packages"} & {*file.parts} or file.is_relative_to(
        Path(sys.prefix, "bin")
    ):
        return None
    try:
        commit = _git(file.parent, "rev-parse", "--verify", "HEAD")
        dirty = (
            _git(file.parent, "status", "--porcelain", "--untracked-files=no")
            or _git(file.parent, "ls-files", "--others", "--exclude-standard", ":(glob)*.py")
            or not _git(file.parent, "ls-files", f":(literal){file.name}")
        )
    except (OSError, subprocess.SubprocessError):  # no git, no repository, or no commit yet
        return None
    return {"commit": commit, "dirty": bool(dirty)}


def _git(folder: Path, *arguments: str) -> str:
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # which a git hook would have set
    return subprocess.run(
        ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments],
        cwd=folder,
        env={name: x for name, x in os.environ.items() if name not in elsewhere},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_GIT_SECONDS,
        check=True,
    ).stdout.strip()


def in_words(jobs: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """For the report. What changed on a restart is given with the step of the change."""
    facts: dict[str, list[str]] = {}
    latest: dict[str, str] = {}
    for job in jobs:
        found = dict(job.get("versions", {}))
        found["boltz"] = found.get("boltz", "") + _commit(job.get("boltz"))
        for kind in job.keys() & {"config", "program"}:
            found[kind] = job[kind]["name"] + _commit(job[kind]["git"])
        for name, text in found.items():
            if text != latest.get(name):
                since = f" from step {job['step']:,}" if job.get("step") else ""
                facts.setdefault(name, []).append(text + since)
        latest = found
    return {name: "; ".join(texts) for name, texts in facts.items()}


def _commit(git: Mapping[str, Any] | None) -> str:
    return f" at {git['commit'][:10]}{', with changes' * git['dirty']}" if git else ""
