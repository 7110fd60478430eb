"""LIBSVM's sparse rows: `.libsvm`, `.svm`, or no suffix.

    +1 qid:4 1:1 3:0.5  # a comment
    -1 qid:4 2:?

An absent entry is 0, and `?`, `NA` or `nan` is unknown. Indices may come in any order, but once
each. The label and the query ID are optional, and are the metadata columns `label` and `qid`. Rows
are stored dense.

The format records neither its width nor its first index. Both are decided once for a file or a
folder of splits, and the model keeps them:

- The width is `--num_columns`; or the model's; or else, with a warning, what the highest index in
  `train` and `valid` needs. That is too few if the last columns are always 0, as in `a1a`.
- The first index is the model's; or what the training file states; or 0, if any split has an index
  0 or states it; or else 1. A file states it as scikit-learn does, by a comment above its rows:
  `# Column indices are zero-based`, or `one-based`.
"""

import contextlib
import functools
import io
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boltz.core import lazy
from boltz.core.errors import InputError
from boltz.data import limits, stored
from boltz.data.arrays import Splits, source_width
from boltz.data.files import open_lines
from boltz.data.options import Options
from boltz.data.schema import Schema
from boltz.data.table import MetadataColumn, Table

BLOCK = 2**20  # characters at a time
_PAIR = r"(?i)\d{1,9}:([-+]?\d*\.?\d+(e[-+]?\d+)?|\?|n/?an?)"  # only to point at a fault
# The comments by which scikit-learn tells the first index.
_STATED = {"# Column indices are zero-based": 0, "# Column indices are one-based": 1}

_log = logging.getLogger("boltz")


class _Line(NamedTuple):
    """Of a LIBSVM file."""

    number: int
    label: str
    query: str
    pairs: str  # in the order of their indices


def read_libsvm(path: Path, options: Options, **others: Path) -> Splits:
    """A row for each line. The `others`, "valid" and "test", share its first index and width."""
    if options.num_columns is not None and options.num_columns < 1:
        raise InputError(f"--num_columns is {options.num_columns}, but must be 1 or more.")
    paths, width = {"train": path, **others}, options.num_columns or source_width(options.like)
    if (first := options.like.first_index if options.like else None) is None:
        first = _stated_first(path, options)
    if first is None or width is None:
        low, high = _indices([x for split, x in paths.items() if split != "test"], options)
        if "test" in paths and high != width:  # or else the others can only count from 1
            with contextlib.suppress(InputError, OSError):  # raised again when it is read
                low = min(low, _indices([paths["test"]], options)[0])
        first = low if first is None else first
        _log.info("%s: the indices are read as counting from %d.", path, first)
    if width is None:
        if (width := high + 1 - first) < 1:
            raise InputError(
                f"{path}: the file is empty, or has no index:value. Name another --format, or give "
                "--num_columns if every entry is 0."
            )
        _log.warning("%s: the highest index makes %d columns. See --num_columns.", path, width)
    return {x: functools.partial(_libsvm_table, paths[x], first, width, options) for x in paths}


def _indices(paths: list[Path], options: Options) -> tuple[int, int]:
    """The first index, by these files alone, and the highest."""
    low, high = int(all(_stated_first(path, options) != 0 for path in paths)), -1
    for _, matrix in (block for path in paths for block in _libsvm_blocks(path, options)):
        low, high = int(matrix.indices.min(initial=low)), int(matrix.indices.max(initial=high))
    return low, high


def _stated_first(path: Path, options: Options) -> int | None:
    with open_lines(path, options.encoding) as lines:
        for line in map(str.strip, lines):
            if line in _STATED or line[:1] not in "#":
                return _STATED.get(line)
    return None


def _libsvm_table(path: Path, first: int, width: int, options: Options) -> Table:
    if (stated := _stated_first(path, options)) not in (None, first):
        raise InputError(
            f"{path}: a comment says that its indices count from {stated}, but those of the "
            f"training data count from {first}. Write it again with indices from {first}."
        )
    numbers, labels, queries = list[int](), list[str](), list[str]()

    def dense() -> Iterator[np.ndarray]:
        for lines, matrix in _libsvm_blocks(path, options):
            limits.check_shape(str(path), len(numbers) + len(lines), width)
            entries = matrix.tocoo()
            for i in np.flatnonzero((entries.col < first) | (entries.col >= first + width))[:1]:
                raise InputError(
                    f"{path}, row {lines[entries.row[i]].number}: found the index "
                    f"{entries.col[i]}, but the {width} columns of the training data have the "
                    f"indices {first} to {first + width - 1}. If this file counts from "
                    f"{1 - first}, write it again. For more columns, train with --num_columns."
                )
            numbers.extend(line.number for line in lines)
            labels.extend(line.label for line in lines)
            queries.extend(line.query for line in lines)
            matrix.resize(len(lines), first + width)
            step = lazy.rows_at_a_time(matrix.shape)
            yield from (matrix[i : i + step, first:].toarray() for i in range(0, len(lines), step))
        yield np.empty((0, width), np.uint8)  # the file may have no rows

    values, schema = stored.gather(dense()), Schema(width, first_index=first)
    columns = (("label", labels, "label"), ("qid", queries, "other"))
    metadata = tuple(MetadataColumn(name, _cells(x), role) for name, x, role in columns if any(x))
    return Table(values, str(path), schema, np.array(numbers), metadata=metadata)


def _cells(texts: list[str]) -> np.ndarray:
    """Numbers, unless some are not, as with several labels to a row."""
    try:
        return stored.compact(np.array([float(text or "nan") for text in texts]))
    except ValueError:
        return np.array(texts, object)


def _libsvm_blocks(path: Path, options: Options) -> Iterator[tuple[list[_Line], Any]]:
    """Some lines at a time, with their sparse matrix, in which index i is column i."""
    block, size = list[_Line](), 0
    with open_lines(path, options.encoding) as lines:
        for number, line in enumerate(lines, 1):
            if not (words := line.partition("#")[0].split()):
                continue
            # Alone on its line, a word is more likely a title than the label of a row of zeros.
            titled = len(words) == 1 and not re.fullmatch(r"[-+.,eE]*\d[-+.,eE\d]*", words[0])
            label = "" if ":" in words[0] or titled else words.pop(0)
            query = words.pop(0)[4:] if words and words[0].startswith("qid:") else ""
            words.sort(key=lambda word: word.partition(":")[0].zfill(10))
            block.append(_Line(number, label, query, " ".join(words)))
            if (size := size + len(line)) >= BLOCK:
                yield block, _parsed(block, path)
                block, size = [], 0
    if block:
        yield block, _parsed(block, path)


def _parsed(lines: list[_Line], path: Path) -> Any:
    from sklearn.datasets import load_svmlight_file

    text = "".join(f"0 qid:0 {line.pairs}\n" for line in lines)
    file = io.BytesIO(re.sub(r"(?i):(\?|na|n/a)(?=\s)", ":nan", text).encode())
    try:
        return load_svmlight_file(file, zero_based=True)[0]
    except (ValueError, OverflowError) as error:
        line = lines[file.getvalue().count(b"\n", 0, file.tell()) - 1]
        odd = (x for x in line.pairs.split() if not re.fullmatch(_PAIR, x))
        raise InputError(
            f"{path}, row {line.number}: found {next(odd, line.pairs)[:60]!r}, but a line is a "
            'label and then pairs such as 3:0.5, with each index once. Put "#" before a note, and '
            "check that the file is whole."
        ) from error
