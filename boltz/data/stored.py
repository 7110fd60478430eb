"""Rows that may be too many for the memory: a plain array while they are small, and else `Lazy`.

`open_npy` and `open_npz`, which give the same for NumPy's files, are in `boltz.data.npy`.
To change or drop columns without reading all the rows, use `mapped`.
"""

import contextlib
import itertools
import logging
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from boltz.core import lazy, scratch
from boltz.core.errors import InputError
from boltz.core.lazy import Lazy, Which
from boltz.core.lazy import chunks as chunks

_CALL = 2**12  # bytes that take as long to read as it takes to ask for any
_MOST_READ = 2**25  # bytes at once, for the sake of some rows among them

_log = logging.getLogger("boltz")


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


def original_shape(rows: Any) -> tuple[int, ...]:
    """Of an array from a file or a memory map, even if its rows have since been flattened."""
    return getattr(rows, "original_shape", rows.shape)


def in_file(
    file: BinaryIO,
    offset: int,
    shape: tuple[int, ...],
    dtype: Any,
    source: str,
    *,
    watched: bool = False,
) -> Lazy:
    """The rows that start at `offset`. They are read, not mapped: no page then counts as memory,
    and a file that shrinks gives an error and not a crash. So does a change to a `watched` one."""
    width = int(np.prod(shape[1:]))
    descriptor, size = os.dup(file.fileno()), width * np.dtype(dtype).itemsize
    written = os.fstat(descriptor).st_mtime_ns

    def runs(starts: list[int], count: int) -> np.ndarray:
        found = b"".join([_pread(descriptor, count * size, offset + x * size) for x in starts])
        if len(found) != len(starts) * count * size:
            raise InputError(f"{source}: the file was cut short while in use. Leave it as it is.")
        if watched and os.fstat(descriptor).st_mtime_ns != written:
            raise InputError(f"{source}: the file was changed while in use. Leave it as it is.")
        return np.frombuffer(found, dtype).reshape(-1, width)

    def read(which: Which) -> np.ndarray:
        if isinstance(which, slice):
            return runs([which.start], which.stop - which.start)
        first = int(which.min())
        count = int(which.max()) + 1 - first
        if count * size <= min(_MOST_READ, len(which) * (size + _CALL)):
            return runs([first], count)[which - first]
        return runs(which.tolist(), 1)

    rows = Lazy(shape, dtype, read)
    weakref.finalize(rows, os.close, descriptor)
    return rows


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)


_pread = getattr(os, "pread", _seek_and_read)  # Windows has none


def _spilled(blocks: Iterator[np.ndarray]) -> Lazy:
    """The blocks, in a temporary file."""
    first, folder = next(blocks), scratch.folder()
    count, width, dtype = 0, first.shape[1], first.dtype
    _log.info("The rows are many, so they are kept in a temporary file in %s.", folder)
    with contextlib.ExitStack() as stack:

        def written() -> Lazy:
            return in_file(file, 0, (count, width), dtype, f"A temporary file in {folder}")

        file = scratch.begin(stack, folder)
        for block in itertools.chain([first], blocks):
            if block.shape[1:] != (width,):
                raise ValueError(f"A block of shape {block.shape} follows rows of {width}.")
            if _exactly(block, dtype) is None:
                earlier = written()
                file.close()
                file, dtype = scratch.begin(stack, folder), np.result_type(dtype, block)
                for chunk in chunks(earlier):
                    scratch.append(file, chunk, dtype)
                del earlier
            scratch.append(file, block, dtype)
            count += len(block)
        return written()
