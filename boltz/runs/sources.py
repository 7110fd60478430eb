"""The files that a run read and those that it is made of, which nothing may replace.

sources.json lies in the work directory, since a model file may be published and paths are private.
It has the `version`, and a `Source` for each of the `files`. The `configs` are the text of each
config file that the run has had, by its checksum. They are here since code may hold secrets too.
"""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from boltz.core.errors import InputError
from boltz.core.files import AnyPath, existing, is_same, real, replacing
from boltz.data.dataset import Dataset
from boltz.data.load import files_of
from boltz.runs import migrations, model_file
from boltz.runs.provenance import Script
from boltz.runs.workdir import Workdir

NAME = "sources.json"
VERSION = 1

_log = logging.getLogger("boltz")


@dataclasses.dataclass(frozen=True)
class Source:
    path: str  # absolute, with no links
    relative: str  # to `Workdir.home`, for a project that is moved whole
    size: int
    sha256: str
    split: str | None  # of the data; None for any other file

    def places(self, folder: Workdir) -> list[Path]:
        return [Path(self.path), (folder.home() / self.relative).resolve()]

    def is_at(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size == self.size and _sha256(path) == self.sha256


def run_of(model: AnyPath) -> Workdir | None:
    """The run that `model` is the work directory or a file of, through any symbolic link."""
    path = real(model)
    folder = Workdir(path if path.is_dir() else path.parent)
    with contextlib.suppress(InputError, OSError):
        return folder if folder.config.is_file() and folder.identity() else None
    return None


def run_keeping(model: AnyPath) -> Workdir | None:
    """The run whose own model `model` is, and not merely a file in its folder."""
    folder = run_of(model)
    return folder if folder and is_same(model_files(model)[0], folder.model) else None


def model_files(model: AnyPath) -> list[AnyPath]:
    """A model file, and what is saved beside it."""
    path = model_file.file_of(model)
    return [path, *(model_file.beside(path, kind) for kind in ("ladder", "replicas"))]


def is_of_run(path: Path, folder: Workdir) -> bool:
    """Whether the run in `folder` has written `path`, or may yet."""
    if not isinstance(folder.path, Path):
        return False
    own: list[AnyPath] = [
        x for x in vars(folder).values() if isinstance(x, Path) and x != folder.path
    ]
    own += [folder.path / NAME, *model_files(folder.model), *model_files(folder.found)]
    return any(is_same(x, y) for x in (path, *Path(os.path.realpath(path)).parents) for y in own)


def check(folder: Workdir, data: Dataset, others: Iterable[Any]) -> None:
    """Refuses a run that would write over what it reads. `others` may hold any settings."""
    for path in _read(data, others):
        if is_of_run(path, folder):
            raise InputError(
                f"Training in {folder.path} would overwrite {path}, which it reads. Use another "
                "work directory, or rename the file."
            )


def record(
    folder: Workdir, data: Dataset, others: Iterable[Any], script: Script | None = None
) -> None:
    """Adds to what the earlier jobs of the run have read."""
    earlier, home, found = _recorded(folder), folder.home(), []
    for path, split in _read(data, others).items():
        relative = os.path.relpath(path, home)
        found.append(Source(str(path), relative, path.stat().st_size, _sha256(path), split))
    sources, kept = [*dict.fromkeys(found + earlier)], _configs(folder)
    configs = kept | ({script.sha256: script.text} if script else {})
    if (sources, configs) != (earlier, kept):
        content = {"version": VERSION, "files": [*map(dataclasses.asdict, sources)]}
        content |= {"configs": configs} if configs else {}
        with replacing(folder.path / NAME) as file:
            file.write((json.dumps(content, indent=2) + "\n").encode())


def was_read(path: Path, folder: Workdir, others: Collection[Path]) -> bool:
    """Whether the run read `path`: there, or elsewhere before it was moved.

    A copy does not count while the original is in its place, or is one of `others`. So an output
    that happens to equal its input can be written again.
    """
    sources = _recorded(folder)
    if any(is_same(path, place) for x in sources for place in x.places(folder)):
        return True
    for source in sources:
        if source.is_at(path) and not any(map(source.is_at, [*source.places(folder), *others])):
            return True
    return not any(x.split for x in sources) and _unrecorded(folder).may_be(path)


def data_of(folder: Workdir) -> Path | None:
    """The file or the folder that the run was trained on, if it can be found and is unchanged."""
    if not (sources := [x for x in _recorded(folder) if x.split]):
        return _unrecorded(folder).find()
    files = [place for source in sources for place in source.places(folder)]
    splits = {source.split for source in sources}
    for path in dict.fromkeys([*files, *(x.parent for x in files), *_unrecorded(folder).guesses()]):
        found = files_of(path, images=False)
        if {*found.values()} == splits and all(
            any(x.split == split and x.is_at(file) for x in sources)
            for file, split in found.items()
        ):
            return path
    return None


def _read(data: Dataset, others: Iterable[Any]) -> dict[Path, str | None]:
    files = {x.resolve(): None for x in map(existing, others) if x and x.is_file()}
    return files | {x.resolve(): y for x, y in (files_of(data.path) if data.path else {}).items()}


def _recorded(folder: Workdir) -> list[Source]:
    try:
        return [Source(**x) for x in json.loads((folder.path / NAME).read_bytes())["files"]]
    except FileNotFoundError:
        return []
    except (LookupError, TypeError, ValueError):
        _log.warning("%s is damaged, and is not used.", folder.path / NAME)
        return []


def _configs(folder: Workdir) -> dict[str, str]:
    with contextlib.suppress(FileNotFoundError, LookupError, TypeError, ValueError):
        return dict(json.loads((folder.path / NAME).read_bytes())["configs"])
    return {}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _unrecorded(folder: Workdir) -> migrations.UnrecordedData:
    stated = identity.values if (identity := folder.identity()) else {}
    name, sha256 = (str(stated.get(f"data.{key}")) for key in ("name", "sha256"))
    return migrations.UnrecordedData(folder.home(), name, sha256)
