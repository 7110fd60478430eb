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
from boltz.data.dataset import Dataset
from boltz.data.images import SUFFIXES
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
from boltz.data.splits import LONG_SPELLINGS, SPLITS
from boltz.data.table import Table


def load_data(source: Any, *, like: Any = None, **options: Any) -> Dataset:
    """Reads a table, and judges which type of unit suits each column.

    NaN is an unknown entry, a word is a code from 0, and a number is itself: nothing is binarised
    or rescaled unless you ask. Whatever is guessed, skipped or recoded is logged. Pickles are never
    loaded.

    Each keyword is also a flag of the commands that read data, and a config's key `read.NAME` (but
    `weights` and `counts` have no prefix). One that means nothing for the format is refused. A
    column is given by its name, or by its number in the source from 0, with -1 for the last.
    Several are a list, or text such as `"age,3-7"`, where a range includes both ends.

    Args:
        source: A named set, a file, a folder, a pandas frame, an array, a SciPy sparse matrix or a
            list of strings. Splits of your own are a mapping or an object with `train` and,
            optionally, `valid` and `test`; or a folder with a file whose name ends in each, such
            as `train.csv` or `NAME.valid.data`. A file hides a named set of its name, but a folder
            does so only if it holds a training file.
        like: A model, a Dataset or a Schema, through whose schema the source is read: see
            `Schema`. Only the keywords that say where the table is and how it is spelled must
            then be repeated.

    Keyword Args:
        format (str): `text` (a table), `lines`, `xlsx`, `parquet`, `npy`, `npz`, `matlab`, `hdf5`,
            `idx`, `libsvm`, `fasta`, `a2m`, `aln`, `stockholm` or `haplotypes`. By default it is
            told by the file's first bytes, or else by its suffix. Text and IDX may be gzipped.
        variable (str): The array, dataset, sheet or alignment to read.
        transpose (bool): Whether the source has a column for each case.
        num_columns (int): The width of a LIBSVM file, or of a row of text.
        alphabet (str): Of an alignment: `protein`, `rna`, `dna`, or the letters in the order of
            their codes. Of lines of text: all the characters that may occur.
        encoding (str): That of a text file that is not in UTF-8, UTF-16, UTF-32 or Windows-1252.
        delimiter (str): What separates cells: a character, `tab` or `space`.
        decimal (str): The decimal mark, `point` or `comma`.
        header (bool): Whether the first row holds names.
        missing (Any): More codes for an unknown entry: `"-99,refused"` in every column, and
            `"trust:8+9"`, `"trust:97..99"` or `{"trust": [8, 9]}` in one. A code with a colon is
            taken whole if a cell holds it.
        levels (Any): The values that a column can take, whether or not they occur:
            `"trust:1..5,size:S+M+L"`, or a mapping. This makes a count a scale.
        bounds (Any): The range of a column of numbers: `"age:18..99,debt:..0"` or
            `{"age": (18, 99)}`. An open range makes a scale a count.
        columns (Any): The columns to model, even if they look like IDs, dates or free text.
        drop (Any): Columns to leave out of the model.
        id (Any): The columns that identify a row, or `""` for none. They are not modelled.
        categorical (Any): Columns whose every value is a category, and gets a code from 0.
        label (Any): The column of the class, which is modelled as a category. `"label"` makes the
            labels that a format stores beside its rows the last column.
        weights (Any): The column of the rows' relative weights, such as a survey's.
        counts (Any): The column that says how often each row was observed, in whole numbers.
        reweight (Any): An identity such as 0.8. A row then weighs 1 / n, where n rows of its
            split, itself included, equal it in at least that share of the columns (Morcos et al.
            2011). `"auto"` is 0.8 for an alignment with no other weights, and otherwise `"none"`,
            the default. Give only one of `weights`, `counts` and an identity.
        binarize (float): Values above this are 1, and the rest 0. Words, declared levels, the
            label and unknown entries stay as they are.
        split (str): Which rows to hold out if the source has no `valid`: `random`; `contiguous`,
            the last rows, for a time series; `group:COLUMN`, whole groups, whose column is not
            modelled; `cluster` or `cluster:0.9`, whole clusters of rows that are joined at 80%
            identity or that given; or `none`. The default is `cluster` for an alignment, and
            otherwise `random`.

    Returns:
        The splits and their schema. Print it to see what was understood. About a tenth of the rows
            is held out, aiming at 10,000 at most, and none from fewer than 50 rows. That choice
            has a fixed seed, so it is the same on every machine and in every run.

    Raises:
        InputError: If the source cannot be read, or could be read in two ways. The message names
            the place and the remedy. It counts a file's rows and columns from 1, as an editor
            does, and those of an array or a frame from 0.

    Examples:
        >>> load_data("digits").train.shape
        (1297, 64)
    """
    return load_with(source, Options.of(options, like=schema_of(like)))


def load_with(source: Any, options: Options) -> Dataset:
    """`load_data`, with options that are already checked, and may include internal ones."""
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
    """That of a model or a Dataset, with its units and its label."""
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
    folders = {x: LONG_SPELLINGS.get(x.name.lower()) for x in source.iterdir() if x.is_dir()}
    return {
        path: split
        for folder, split in (folders if "train" in folders.values() else {source: "train"}).items()
        if split
        for pattern in ("*", "*/*", "*/*/*")
        for path in sorted(folder.glob(pattern))
        if path.suffix.lower() in SUFFIXES
    }
