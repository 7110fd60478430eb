"""Where a command's results go, and the form that the file's suffix asks for."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from boltz.core.errors import InputError, need
from boltz.core.files import AnyPath, check_room, existing, expanded, is_same, located, replacing
from boltz.data import lines, restoring, stored, writers
from boltz.data.cells import Dialect
from boltz.data.load import files_of
from boltz.data.options import OPTIONS
from boltz.data.readers import FORMATS
from boltz.data.schema import Schema
from boltz.data.table import MetadataColumn, Table

SHEETS = (".csv", ".tsv", ".xlsx")
TABLES = (".npy", *SHEETS)
ROWS = (*TABLES, ".fasta", ".txt")
FIGURES = (".png", ".pdf", ".svg")
_LINES = 2**14  # of a table, written at a time


def path_of(
    values: flags.FlagValues,
    flag: str,
    suffixes: Sequence[str] = TABLES,
    *,
    arguments: Iterable[str] = (),
    models: Iterable[AnyPath] | None = None,
) -> Path:
    """The file that `flag` names, if it may be written. `arguments` are those that are no flag, and
    `models` stand for --model in a command that has several."""
    path = expanded(getattr(values, flag))
    suffix = ".fasta" if _is_fasta(path) else path.suffix.lower()
    if suffix not in suffixes or path.is_dir():
        raise InputError(f"--{flag}={path}: give a file that ends in {', '.join(suffixes)}.")
    if suffix == ".xlsx":
        need("openpyxl", "Writing .xlsx")
    for model in [located(values.model)] if models is None else models:
        if lost := _loss(path, values, flag, arguments, model):
            raise InputError(f"--{flag}={path} would overwrite {lost}. Give another file.")
    return path


def _loss(
    path: Path, values: flags.FlagValues, flag: str, arguments: Iterable[str], model: AnyPath
) -> str | None:
    """What writing `path` would destroy: whatever else the command names, or a part of a run."""
    from boltz.runs import sources

    settings = [values[name].value for name in values if name not in (flag, "model", *OPTIONS)]
    named = [x for value in settings for x in (value if isinstance(value, list) else [value])]
    read = [file for x in map(existing, [*named, *arguments]) if x for file in files_of(x)]
    for file in (*read, *sources.model_files(model)):
        if is_same(path, file):
            return f"{file}, which this command uses"
    if flag != "output" and is_same(path, expanded(values.output)):
        return "the file of --output"
    run = sources.run_of(model)
    for other in (run, *map(sources.run_of, Path(os.path.realpath(path)).parents)):
        if other and sources.is_of_run(path, other):
            return f"a file of the run in {other.path}"
    if run and sources.was_read(path, run, read):
        return f"a file that the run in {run.path} read"
    return None


def check_room_for(path: Path, count: int, schema: Schema, itemsize: int) -> None:
    """For samples. Text is taken at its shortest, so nothing is refused that would fit."""
    if path.suffix.lower() == ".npy":
        row = itemsize * schema.width
    elif schema.characters:
        row = 1
    elif _is_fasta(path):
        row = schema.width + len(">sample_1\n\n")
    else:
        row = sum(1 + min(map(len, schema.words(x) or "0")) for x in range(schema.width))
    check_room(f"{count:,} samples", count * row, path, "Lower --num_samples, or write elsewhere.")


def check_letters(path: Path, model: Any) -> None:
    """FASTA and lines of text need a letter for every state of every column."""
    if path.suffix.lower() == ".txt" and not (model.schema and model.schema.characters):
        raise InputError(
            f"--output={path}: the model is not of text, so it has no lines to write. Write .csv, "
            ".tsv or .npy, or train with --format=lines."
        )
    alphabet = model.schema and model.schema.alphabet
    if _is_fasta(path) and not (alphabet and model.columns.widths.max() <= len(alphabet)):
        raise InputError(
            f"--output={path}: the model's columns are not the sites of an alignment, so it has no "
            "letters to write. Write .csv or .npy, or train on a FASTA or Stockholm file."
        )


def samples(
    path: Path, count: int, chunks: Iterable[np.ndarray], schema: Schema, given: Any = None
) -> None:
    blocks = (block for chunk in chunks for block in stored.chunks(chunk))
    if path.suffix.lower() == ".npy":
        writers.write_npy(path, count, (restoring.numbered(schema, x) for x in blocks))
    elif _is_fasta(path):
        names = (f"sample_{number}" for number in itertools.count(1))
        writers.write_fasta(path, blocks, str(schema.alphabet), names)
    elif schema.characters:
        _strings(path, count, (x for block in blocks for x in schema.strings(block)))
    else:
        typed = path.suffix.lower() == ".xlsx"
        cells = (restoring.spelled(schema, x, typed=typed) for x in blocks)
        written = cells if given is None else restoring.as_given(schema, cells, given)
        write_cells(path, count, (schema.names or (), written))


def _strings(path: Path, count: int, strings: Iterable[str]) -> None:
    if path.suffix.lower() == ".txt":
        return writers.write_lines(path, strings)
    return write_cells(path, count, (["text"], (np.array([[x]], object) for x in strings)))


def measures(path: Path, table: Table, values: np.ndarray, names: Sequence[str]) -> None:
    """A line for each row of `table`, after its IDs."""
    if path.suffix.lower() == ".npy":
        return writers.write_npy(path, len(values), stored.chunks(values))
    ids, blocks = table.having("id"), (x.reshape(len(x), -1) for x in stored.chunks(values))
    if table.schema.characters:
        ids = [MetadataColumn("text", np.array(table.schema.strings(table.values), object), "id")]
    cells = restoring.beside(ids, names, blocks, bool(ids or table.schema.names))
    return write_cells(path, len(values), cells)


def columns(path: Path, named: Sequence[tuple[str, Any]], dialect: Dialect | None = None) -> None:
    """A table, from the name and the cells of each column. NaN is an empty cell."""
    header, cells = zip(*named, strict=True)
    count = len(cells[0])
    if path.suffix.lower() == ".npy":
        return writers.write_npy(path, count, [np.stack(cells, axis=1)])
    parts = ([x[start : start + _LINES] for x in cells] for start in range(0, count, _LINES))
    blocks = (np.stack([np.array(x, object) for x in part], axis=1) for part in parts)
    empty = np.array(None)
    return write_cells(path, count, (header, (np.where(x == x, x, empty) for x in blocks)), dialect)


def completed(path: Path, table: Table, filled: np.ndarray, gaps: np.ndarray) -> None:
    if path.suffix.lower() == ".npy":
        samples(path, len(filled), [filled], table.schema)
    elif _is_fasta(path):
        ids = next((x.cells for x in table.having("id")), range(1, len(filled) + 1))
        writers.write_fasta(path, stored.chunks(filled), str(table.schema.alphabet), map(str, ids))
    elif table.schema.characters and table.lines is not None:
        strings = (x for block in stored.chunks(filled) for x in table.schema.strings(block))
        _strings(path, int(table.lines[-1]), lines.rejoined(strings, table.lines))
    elif table.schema.characters:
        samples(path, len(filled), [filled], table.schema)
    else:
        cells = restoring.completed(table, filled, gaps, typed=path.suffix.lower() == ".xlsx")
        write_cells(path, len(filled), cells, table.dialect)


def write_cells(
    path: Path, count: int, cells: restoring.Written, dialect: Dialect | None = None
) -> None:
    """As a sheet or as text. A .csv keeps a source's comma or semicolon, and no other separator."""
    if path.suffix.lower() == ".xlsx":
        return writers.write_sheet(path, count, *cells)
    dialect = dialect or Dialect()
    if path.suffix.lower() == ".tsv":
        dialect = dataclasses.replace(dialect, delimiter="\t")
    elif dialect.delimiter not in (",", ";"):
        dialect = dataclasses.replace(dialect, delimiter=";" if dialect.decimal == "," else ",")
    return writers.write_text(path, *cells, dialect)


def write_bytes(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)


def _is_fasta(path: Path) -> bool:
    return path.suffix.lower() in FORMATS["fasta"].suffixes.split()
