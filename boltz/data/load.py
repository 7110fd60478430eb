"""From a name, a path or a folder to a `Dataset`."""

import difflib
import os
from pathlib import Path

from boltz.core.errors import InputError
from boltz.data.dataset import Dataset
from boltz.data.named import load_named, names
from boltz.data.readers import read_file, read_folder, split_files


def load_data(source: str | os.PathLike) -> Dataset:
    """Reads a named set, a file (.npy, .npz, .hapt, FASTA or delimited text) or a folder of splits.

    The result has `.train`, `.valid` and `.test`, each [rows, columns], with NaN for an unknown
    entry. A single table is split by a fixed seed: a tenth for `.valid`, and none for `.test`.

    >>> load_data("digits").train.shape
    (1297, 64)
    """
    if not isinstance(source, str | os.PathLike) or source == "":
        found = "an empty name" if isinstance(source, str) else f"a {type(source).__name__}"
        raise InputError(f'Found {found}, but need a path or a name such as "digits".')
    name = os.fspath(source)
    path = Path(os.path.expanduser(name))  # noqa: PTH111  # Path's own raises on "~$book.csv"
    named = name in names()
    try:
        if path.is_dir():
            # A work directory is often called after its data, and must not hide it.
            if not named or "train" in split_files(path):
                return read_folder(path)
        elif path.is_file():
            return read_file(path)
        if named:
            return load_named(name)
    except OSError as error:
        raise InputError(
            f"{error.filename or name}: cannot be read ({error.strerror}). "
            "Check the path and its permissions."
        ) from error
    raise InputError(f"{name}: found no such file, folder or named set. {_suggestion(path)}")


def _suggestion(path: Path) -> str:
    stem = path.stem.lower()
    close = difflib.get_close_matches(stem, names(), cutoff=0.7)
    close = close or [name for name in names() if stem in name.split("_")]
    if close:
        return f"Check the path, or did you mean {' or '.join(close)}?"
    return f"Check the path, or use one of: {', '.join(names())}."
