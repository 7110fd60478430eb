"""Rows that take more than 128 MiB stay on disk, and are read a batch or a chunk at a time.

No flag is needed, and a run is the same, bit for bit, whether its rows are on disk or in memory.

- An `.npy` or a `numpy.memmap` is read in place. To write to an `.npy` that is in use is an error.
- A SciPy sparse matrix stays sparse, and an array in memory stays there.
- Any other source, or an array on disk in Fortran order, is copied once to a temporary file, in the
  smallest type that holds its values. That file has no name, so even a killed process leaves none
  behind. It goes in `TMPDIR`; or, if that is not set and `/tmp` is in memory, in `/var/tmp`.

Batches are rows from all over the file, so training is fastest when it fits in the system's page
cache. Otherwise use an SSD, and save bits as `uint8`.

Memory still holds a few numbers for each row, the metadata columns, and the distinct cells of
columns of text. It holds all the rows for `--split=cluster` and `--reweight`, for `--transpose` of
text or a workbook, and while lines of text, Stockholm or Clustal are read.
"""

import contextlib
import itertools
import logging
import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from boltz.core import lazy
from boltz.core.errors import InputError
from boltz.core.lazy import Lazy, Which
from boltz.core.lazy import chunks as chunks
from boltz.core.lazy import spans as spans
from boltz.data import limits

_SPREAD = 12  # rows that lie within this many times their number are read in one piece
_NOT_NUMBERS = {"O": "Python objects", "U": "text", "S": "text", "c": "complex numbers"}

_log = logging.getLogger("boltz")


def as_rows(data: Any, source: str) -> Any:
    """`data` as [rows, columns], with further axes flattened. There may be no rows.

    Lazy rows stay so, and a large sparse matrix or memory map becomes so.
    """
    if lazy.is_sparse(data):
        limits.check_shape(source, *data.shape)
        check_numbers(data.dtype, source)
        matrix = data.tocsr(copy=True)
        matrix.sum_duplicates()  # before their type is too narrow for their sum
        matrix.data = compact(matrix.data)
        data = lazy.of_sparse(matrix)
    elif lazy.is_large_map(data):
        limits.check_shape(source, len(data), data[0].size)
        # In Fortran order, each row of a batch would be all over the file.
        scattered = abs(data.strides[0]) < max(map(abs, data.strides))
        data = gather(chunks(lazy.of_map(data))) if scattered else lazy.of_map(data)
    if not isinstance(data, Lazy):
        data = _numbers(data, source)
    if data.shape[:1] == (0,):
        return np.empty((0, 0), np.uint8)
    if data.ndim < 2 or not data.size:
        raise InputError(
            f"{source}: found an array of shape {data.shape}, but need [rows, columns] with at "
            "least one column. For a single row, use reshape(1, -1); for a single column, "
            "reshape(-1, 1)."
        )
    rows = mapped(data, lambda block: block.reshape(len(block), -1)) if data.ndim > 2 else data
    return mapped(rows, compact) if rows.dtype == bool else rows


def _numbers(data: Any, source: str) -> np.ndarray:
    try:
        array = np.asarray(data)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{source}: cannot be made into an array ({error}). "
            "Give rows of numbers, all of one length."
        ) from error
    check_numbers(array.dtype, source)
    if np.ma.is_masked(data):
        array = np.where(np.ma.getmaskarray(data), np.nan, array)
    if array.dtype.kind in "biu":
        return compact(array)
    native = array.dtype.newbyteorder("=")  # which JAX needs
    return array.astype(native if array.dtype.kind == "f" else np.float32, copy=False)


def check_numbers(dtype: np.dtype, source: str) -> None:
    if dtype.kind not in "biuf" and not np.can_cast(dtype, np.float32):  # bfloat16 and its kin can
        found = _NOT_NUMBERS.get(dtype.kind, f"entries of type {dtype}")
        raise InputError(
            f"{source}: found {found}, but need real numbers. "
            "Convert to a dense numeric array, with NaN for an unknown entry."
        )


def compact(values: np.ndarray) -> np.ndarray:
    """`values` in the smallest type that holds every one of them exactly."""
    for dtype in (np.uint8, np.int8, np.int16, np.int32, np.float32):
        if (narrow := _exactly(values, dtype)) is not None:
            return narrow
    return values


def _exactly(values: np.ndarray, dtype: Any) -> np.ndarray | None:
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype, copy=False)
    same = cast is values or np.array_equal(cast, values, equal_nan=cast.dtype.kind == "f")
    return cast if same else None


def gather(blocks: Iterable[np.ndarray]) -> Any:
    """One or more blocks of rows, joined, in the smallest type that holds their values."""
    narrowed = (compact(np.asarray(block)) for block in blocks)
    held, size, dtype = [], 0, np.dtype(bool)
    for block in narrowed:
        held.append(block)
        size, dtype = size + block.size, np.result_type(dtype, block)
        if size * dtype.itemsize > lazy.SMALL:
            # Each block is let go as soon as it is written.
            return _spilled(itertools.chain((held.pop(0) for _ in range(len(held))), narrowed))
    return compact(np.concatenate(held))


def read_stream(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """The array that comes next in a stream which cannot be mapped, as it may be compressed."""
    step, size = lazy.rows_at_a_time(shape), math.prod(shape[1:]) * dtype.itemsize
    counts = (min(step, shape[0] - start) for start in range(0, shape[0], step))
    return gather(
        np.frombuffer(file.read(count * size), dtype).reshape(count, *shape[1:]) for count in counts
    )


def take(rows: Any, mask: np.ndarray) -> Any:
    """The rows that `mask` marks. Many are not copied."""
    if mask.shape != (len(rows),):
        raise IndexError(f"A mask of shape {mask.shape} does not fit {len(rows)} rows.")
    return rows if rows.nbytes > lazy.SMALL and mask.all() else lazy.picked(rows, mask.nonzero()[0])


def mapped(rows: Any, function: Callable[[np.ndarray], np.ndarray]) -> Any:
    """`function(rows)`, which lazy rows put off. It must treat each row alone, and the type of
    its result must not depend on the values."""
    if not isinstance(rows := lazy.streamed(rows), Lazy):
        return function(rows)
    first = function(rows[:1])
    shape = (len(rows), *first.shape[1:])
    return lazy.settled(Lazy(shape, first.dtype, lambda which: function(rows[which])))


def in_file(file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: Any, source: str) -> Lazy:
    """The rows that start at `offset`. They are read, not mapped: a batch from all over the file is
    then several times as fast, and a file that changes gives an error and not a crash."""
    descriptor, size = os.dup(file.fileno()), math.prod(shape[1:]) * np.dtype(dtype).itemsize
    written = os.fstat(descriptor).st_mtime_ns

    def read(which: Which) -> np.ndarray:
        if isinstance(which, slice):
            starts, count = [which.start], which.stop - which.start
        elif (span := int(np.ptp(which)) + 1) <= _SPREAD * len(which):
            return read(slice(low := int(which.min()), low + span))[which - low]
        else:
            starts, count = which.tolist(), 1
        found = b"".join([_pread(descriptor, count * size, offset + x * size) for x in starts])
        if len(found) != len(starts) * count * size or os.fstat(descriptor).st_mtime_ns != written:
            raise InputError(f"{source}: the file was changed while in use. Leave it as it is.")
        return np.frombuffer(found, dtype).reshape(-1, *shape[1:])

    rows = Lazy(shape, dtype, read)
    weakref.finalize(rows, os.close, descriptor)
    return rows


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)


_pread = getattr(os, "pread", _seek_and_read)  # Windows has none


def _spilled(blocks: Iterator[np.ndarray]) -> Lazy:
    first, folder = next(blocks), lazy.scratch_folder()
    count, shape, dtype = 0, first.shape[1:], first.dtype
    _log.info("The rows are many, so they are kept in a temporary file in %s.", folder)
    with contextlib.ExitStack() as stack:
        file = lazy.scratch_file(stack, folder)
        for block in itertools.chain([first], blocks):
            if block.shape[1:] != shape:
                raise ValueError(f"A block of shape {block.shape} follows rows of {shape}.")
            if _exactly(block, dtype) is None:
                wider, wide_type = lazy.scratch_file(stack, folder), np.result_type(dtype, block)
                with file:
                    file.seek(0)
                    while len(earlier := np.fromfile(file, dtype, 2**20)):
                        lazy.append_rows(wider, earlier, wide_type)
                file, dtype = wider, wide_type
            lazy.append_rows(file, block, dtype)
            count += len(block)
        return in_file(file, 0, (count, *shape), dtype, f"A temporary file in {folder}")
