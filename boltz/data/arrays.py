"""One array of numbers: in memory, as `.npy`, or as IDX (MNIST's format, `*-ubyte`).

Cases lie along the first axis, or the last with `--transpose`, which IDX does not take. Further
axes are flattened in NumPy's order, and [rows, height, width] is images. Grey levels stay as they
are, so binary units need a threshold, such as `--binarize=127`.

With `--label=label`, or for a model that has a label, IDX images take their labels from the file
beside them: `train-labels-idx1-ubyte` for `train-images-idx3-ubyte`, gzipped or not.
"""

import dataclasses
import io
import logging
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from boltz.core import lazy
from boltz.core.errors import InputError
from boltz.data import limits, stored
from boltz.data.files import damage, open_bytes
from boltz.data.options import Options
from boltz.data.schema import Schema
from boltz.data.table import MetadataColumn, Table

# A split is read only when it is called, so that a fault in "test" need not stop training.
Splits = dict[str, Callable[[], Table]]

BLOCK = 2**20  # entries at a time

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

_log = logging.getLogger("boltz")


def read_array(array: Any, source: str, options: Options) -> Table:
    """Of anything that `stored.as_rows` takes."""
    array = array if hasattr(array, "shape") else stored.as_rows(array, source)
    return table_of(cases_first(array, options.transpose), source, options)


def cases_first(array: Any, transpose: bool | None) -> Any:
    if not transpose or len(array.shape) < 2:
        return array
    return array.T if lazy.is_sparse(array) else np.moveaxis(np.asanyarray(array), -1, 0)


def table_of(array: Any, source: str, options: Options) -> Table:
    """Of an array whose cases are already first. One of three axes holds images."""
    if options.partial and len(array.shape) == 1:
        array = np.asarray(array)[None]
    rows = stored.as_rows(array, source)
    if options.transpose:
        source = f"{source}, transposed"
        rows = np.ascontiguousarray(rows) if isinstance(rows, np.ndarray) else rows
    image = tuple(length for length in array.shape[1:] if length > 1)
    return Table(rows, source, Schema(rows.shape[1], shape=image if len(image) == 2 else None))


def source_width(like: Schema | None) -> int | None:
    """That of the source of a model's columns, where labels are stored apart."""
    if like is None:
        return None
    return like.picked[0] if like.picked else like.width - (like.label is not None)


def pickled(source: object) -> InputError:
    return InputError(
        f"{source}: found a pickle. Pickles can run code, so they are never loaded. Save a numeric "
        "array with numpy.save."
    )


def npy_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def open_npy(path: Path) -> Any:
    """A small array in memory, or a large one mapped."""
    with path.open("rb") as file, damage(str(path)):
        if npy_header(file)[2].hasobject:
            raise pickled(path)
        array = np.load(path, mmap_mode="r")
    return array if array.nbytes > lazy.SMALL else np.array(array)


def read_npy(path: Path, options: Options) -> Table:
    array = cases_first(open_npy(path), options.transpose)
    if lazy.is_large_map(array) and array.flags.c_contiguous:
        with path.open("rb") as file:
            array = stored.in_file(file, array.offset, array.shape, array.dtype, str(path))
    return table_of(array, str(path), options)


def read_idx(path: Path, options: Options) -> Table:
    """MNIST's format. If `options` or its model ask for labels, those in the file beside the
    images are kept as "label"."""
    table = table_of(_idx_array(path), str(path), options)
    name = re.sub(r"idx\d", "idx1", path.name.replace("images", "labels")).removesuffix(".gz")
    beside = [path.with_name(name + end) for end in ("", ".gz") if "images" in path.name]
    sibling = next(filter(Path.is_file, beside), None)
    if not (options.label or (sibling and options.like and options.like.label is not None)):
        return table
    labels = np.ravel(_idx_array(sibling)) if sibling else np.empty(0)
    if len(labels) != len(table.values):
        raise InputError(
            f"{path} needs {len(table.values):,} labels in a file beside it, but found "
            f"{len(labels):,}. Name the two like t-images-idx3-ubyte and t-labels-idx1-ubyte."
        )
    _log.info("%s: the labels are those of %s.", path, sibling)
    return dataclasses.replace(table, metadata=(MetadataColumn("label", labels, "label"),))


def _idx_array(path: Path) -> Any:
    """The file holds a type, the length of each axis, and then big-endian entries."""
    with open_bytes(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES or not magic[3]:
            raise InputError(
                f"{path}: found {magic.hex(' ') or 'nothing'} at its start, but IDX begins like "
                "00 00 08 03. Fetch it again, or name another --format."
            )
        dtype, start = np.dtype(_IDX_TYPES[magic[2]]), 4 + 4 * magic[3]
        shape = [int.from_bytes(file.read(4)) for _ in range(magic[3])]
        size, end = file.seek(0, io.SEEK_END), start + math.prod(shape) * dtype.itemsize
        if size != end or 0 in shape:
            raise InputError(
                f"{path}: the shape {shape} needs {end:,} bytes, and the file has {size:,}, so it "
                "is empty, truncated or damaged. Fetch it again."
            )
        limits.check_shape(str(path), shape[0], math.prod(shape[1:]))
        file.seek(start)
        return stored.read_stream(file, (shape[0], *(shape[1:] or [1])), dtype)
