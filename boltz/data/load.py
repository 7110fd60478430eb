"""From a name, a path, a folder or an object to a `Dataset`."""

import contextlib
import dataclasses
import difflib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from boltz.core.errors import InputError
from boltz.core.files import expanded
from boltz.core.labels import is_reordering, schema_for
from boltz.core.lazy import is_frame, is_strings
from boltz.data import weights
from boltz.data.arrays import IMAGES
from boltz.data.dataset import Dataset
from boltz.data.named import load_named, names
from boltz.data.options import Options
from boltz.data.readers import (
    from_object,
    read_file,
    read_folder,
    read_object,
    read_table,
    split_files,
)
from boltz.data.schema import Schema
from boltz.data.splits import SPELLINGS, SPLITS
from boltz.data.table import Table


def load_data(source: Any, *, like: Any = None, **options: Any) -> Dataset:
    """Reads a named set, a file, a folder, a pandas frame, a list of strings or an array.

    Args:
        source: One of those, or a mapping of "train", "valid" and "test" to tables.
        like: A model, a Dataset or a Schema. The result has its columns, matched by name, and
            codes its words as that does.
        **options: The flags of `boltz inspect`, such as `variable`, `transpose`, `columns`,
            `label`, `missing`, `levels`, `bounds`, `binarize`, `weights`,
            `counts`, `reweight` and `split`.

    Returns:
        A Dataset, which says what was understood when it is printed. Its `.train`, `.valid` and
        `.test` are each [rows, columns], with NaN for an unknown entry. A single table is split by
        a fixed seed: a tenth for `.valid`, and none for `.test`.

    >>> load_data("digits").train.shape
    (1297, 64)
    """
    return load_with(source, Options.of(options, like=schema_of(like)))


def load_with(source: Any, options: Options) -> Dataset:
    if isinstance(source, str | os.PathLike):
        data = _from_name(os.fspath(source), options)
    else:
        data = from_object(source, options)
    data = weights.reweighted(data, options)
    weighing = options.weighing or next(iter(data.schema.weighing), "")
    if not (tables := [table for table in data.tables if table.having(weighing)]):
        return data
    amounts = {}
    for table in tables:
        try:
            amounts[table.split] = weights.of_table(table)
        except InputError as error:
            if table.split != "test":
                raise
            data = data.refusing_test(error)
    return weights.weighted(data, **{weighing: amounts})


def load_table(source: Any, given: Mapping[str, Any], **internal: Any) -> Table:
    """The one table in a file or an object, whole."""
    options = Options.of(given, **internal)
    if isinstance(source, str | os.PathLike):
        with _readable(source):
            table = read_table(_path(os.fspath(source)), options)
    else:
        table = read_object(source, "rows", options)
    if not len(table.values):
        raise InputError(f"{table.source}: found no rows. Give at least one.")
    return table


def as_dataset(data: Any, like: Schema | None = None) -> Dataset:
    """What `load_data` returns or takes, with the columns of `like`. An array holds their codes."""
    if not isinstance(data, Dataset):
        tables = data.values() if type(data) is dict else [data]
        if isinstance(data, str | os.PathLike) or any(is_frame(x) or is_strings(x) for x in tables):
            return load_data(data, like=like)
        data = load_with(data, Options(judged=False))
    own = data.schema
    if like is None or like.width != own.width:
        return data
    parts = {
        "names": "columns",
        "levels": "words",
        "alphabet": "alphabet",
        "characters": "alphabet",
    }
    for field, told in parts.items():
        here, there = getattr(own, field), getattr(like, field)
        reordered = field == "names" and is_reordering(data.titles or (), like.titles)
        if reordered or (here and there and here != there):
            raise InputError(
                f"{data.name} differs in its {told} from the data that the model was trained on. "
                "Read it with load_data(source, like=model), or set model.schema = None."
            )
    known = {name: value for name, value in vars(own).items() if value not in (None, {}, ())}
    return dataclasses.replace(data, schema=dataclasses.replace(like, **known))


def schema_of(like: Any) -> Schema | None:
    if like is None or isinstance(like, Schema):
        return like
    if not hasattr(like, "schema") or not hasattr(like, "label"):
        raise InputError(f"like is a {type(like).__name__}. Give a model, a Dataset or a Schema.")
    schema = schema_for(like, like.schema or Schema(like.num_visible).of(like.columns))
    return schema if like.label is None else dataclasses.replace(schema, label=like.label)


def _path(name: str) -> Path:
    if not name:
        raise InputError('Found an empty name, but need a path or a name such as "digits".')
    return expanded(name)


@contextlib.contextmanager
def _readable(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{error.filename or name}: cannot be read ({error.strerror}). "
            "Check the path and its permissions."
        ) from error


def _from_name(name: str, options: Options) -> Dataset:
    path, named = _path(name), name in names()
    with _readable(name):
        if path.is_dir():
            # A work directory is often called after its data, and must not hide it.
            if not named or "train" in split_files(path):
                return dataclasses.replace(read_folder(path, options), path=path.absolute())
        elif path.is_file():
            return dataclasses.replace(read_file(path, options), path=path.absolute())
        if named:
            return load_named(name, options)
    raise InputError(f"{name}: found no such file, folder or named set. {_suggestion(path)}")


def _suggestion(path: Path) -> str:
    stem = path.stem.lower()
    close = difflib.get_close_matches(stem, names(), cutoff=0.7)
    close = close or [name for name in names() if stem in name.split("_")]
    if close:
        return f"Check the path, or did you mean {' or '.join(close)}?"
    return f"Check the path, or use one of: {', '.join(names())}."


def files_of(source: Path, *, images: bool = True) -> dict[Path, str]:
    """The file itself, or those of a folder that `load_data` reads, each with its split."""
    if not source.is_dir():
        return {source: "train"} if source.is_file() else {}
    if "train" in (tables := split_files(source)):
        return {path: split for split in SPLITS for path in tables.get(split, ())}
    if not images or str(source) in names():  # a work directory may be called after its data
        return {}
    folders = {x: SPELLINGS.get(x.name.lower()) for x in source.iterdir() if x.is_dir()}
    return {
        path: split
        for folder, split in (folders if "train" in folders.values() else {source: "train"}).items()
        if split
        for pattern in ("*", "*/*", "*/*/*")
        for path in sorted(folder.glob(pattern))
        if path.suffix.lower() in IMAGES
    }
