"""Rows that are too many for the memory, and so are read only as they are indexed.

Those that boltz makes lie in scratch files. These have no name, so they go when their last user
does, or the process.
"""

import contextlib
import logging
import math
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.array_utils import byte_bounds

from boltz.core.errors import InputError

SMALL = 2**27  # bytes, up to which rows are a plain array

_CHUNK = 2**20  # entries at a time
_WINDOW = 2**24  # bytes of a memory map that are touched before they are given back
_HUGE_PAGE = 2**21  # a fault may map its neighbours too, up to this far

Which = slice | np.ndarray  # a run of rows, or their indices

_REMEDY = "Make room there, or set TMPDIR to a folder on a larger disk."

_log = logging.getLogger("boltz")


class Lazy(np.lib.mixins.NDArrayOperatorsMixin):
    """A read-only table. To index it gives an array; any other use of NumPy reads all of it.

    `read` is asked for a chunk of rows at most, which is never empty or out of range.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any, read: Callable[[Which], Any]) -> None:
        self.shape = shape
        self.ndim, self.size, self._read = len(shape), math.prod(shape), read
        self.dtype = np.dtype(dtype).newbyteorder("=")  # JAX needs native order
        self.nbytes = self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy rows of shape {self.shape} and type {self.dtype}>"

    def __iter__(self) -> Iterator[np.ndarray]:
        return (row for chunk in chunks(self) for row in chunk)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("Lazy rows cannot become an array without a copy.")
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, Lazy) for x in options.get("out", ())):
            return NotImplemented
        arrays = (x[:] if isinstance(x, Lazy) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, *columns = index if isinstance(index, tuple) else (index,)
        if isinstance(rows, slice):
            return self._select(range(len(self))[rows], columns)
        rows = self._indices(rows)
        if rows.ndim == 1 and all(isinstance(x, slice) for x in columns):
            return self._select(rows, columns)
        # NumPy pairs these indices with those of the columns.
        return self._select(rows.ravel(), [])[np.arange(rows.size).reshape(rows.shape), *columns]

    def _indices(self, rows: Any) -> np.ndarray:
        rows, count = np.asarray(rows), len(self)
        if rows.dtype == bool and rows.shape == (count,):
            return np.flatnonzero(rows)
        if rows.size and (
            rows.dtype.kind not in "iu" or rows.min() < -count or rows.max() >= count
        ):
            raise IndexError(f"Index these rows by a slice, a mask, or integers below {count}.")
        return rows.astype(np.int64) % max(1, count)

    def _select(self, rows: range | np.ndarray, columns: list) -> np.ndarray:
        kept = (slice(None), *columns)
        shape = np.empty((0, *self.shape[1:]))[kept].shape[1:]
        found, step = np.empty((len(rows), *shape), self.dtype), rows_at_a_time(self.shape)
        for start in range(0, len(rows) if found.size else 0, step):
            which: Any = rows[start : start + step]
            if isinstance(which, range):
                which = slice(which.start, which.stop) if which.step == 1 else np.array(which)
            found[start : start + step] = self._read(which).reshape(-1, *self.shape[1:])[kept]
        return found


def rows_at_a_time(shape: tuple[int, ...]) -> int:
    return max(1, _CHUNK // max(1, math.prod(shape[1:])))


def spans(rows: Any) -> Iterator[slice]:
    """Slices of `rows` that are small enough to work on at once."""
    step = rows_at_a_time(rows.shape)
    return (slice(start, start + step) for start in range(0, len(rows), step))


def chunks(rows: Any) -> Iterator[np.ndarray]:
    """`rows` in order, a few at a time."""
    rows = streamed(rows)
    return (rows[span] for span in spans(rows))


def streamed(rows: Any) -> Any:
    """A large memory map of a table as lazy rows, and anything else as it is."""
    return of_map(rows) if is_large_map(rows) and rows.ndim == 2 else rows


def has_gaps(rows: Any) -> bool:
    return rows.dtype.kind not in "biu" and any(np.isnan(x).any() for x in chunks(rows))


def settled(rows: Lazy) -> Any:
    """`rows`, as a plain array if they are small."""
    return rows if rows.nbytes > SMALL else rows[:]


def picked(rows: Any, indices: np.ndarray) -> Any:
    """`rows[indices]`, but many are not copied."""
    shape, indices = (len(indices), rows.shape[1]), narrow(indices)
    if math.prod(shape) * rows.dtype.itemsize <= SMALL:
        return rows[indices]
    return Lazy(shape, rows.dtype, lambda which: rows[indices[which]])


def narrow(indices: np.ndarray) -> np.ndarray:
    """Indices that are to be kept, in half the room."""
    return indices.astype(np.int32) if indices.max(initial=0) < 2**31 else indices


def is_strings(value: Any) -> bool:
    """A string, or a list, an array or a series that begins with one."""
    flat = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return isinstance(value, str) or (flat and isinstance(next(iter(value), None), str))


def is_frame(rows: Any) -> bool:
    return hasattr(rows, "columns") and hasattr(rows, "iloc")


def is_sparse(rows: Any) -> bool:
    return hasattr(rows, "tocsr") and getattr(rows, "ndim", 0) == 2


def of_sparse(matrix: Any) -> Any:
    """The rows of a SciPy sparse matrix."""
    matrix = matrix.tocsr()
    return settled(Lazy(matrix.shape, matrix.dtype, lambda which: matrix[which].toarray()))


def is_large_map(rows: Any) -> bool:
    """Whether these are many rows of numbers whose pages can be given back. Those of a
    copy-on-write map cannot, as they may hold their owner's changes."""
    if type(rows) not in (np.ndarray, np.memmap) or rows.nbytes <= SMALL or rows.ndim < 2:
        return False
    return rows.dtype.kind in "biuf" and _map_of(rows) is not None


def of_map(array: np.ndarray) -> Lazy:
    """The flattened rows of a memory map. A page that stayed mapped would count as memory."""
    mapping: Any = _map_of(array)
    base = byte_bounds(np.frombuffer(mapping, np.uint8))[0]
    window = max(1, _WINDOW // max(1, abs(array.strides[0]), array[0].nbytes))

    def release(touched: np.ndarray) -> None:
        low, high = (address - base for address in byte_bounds(touched))
        low = max(0, low // _HUGE_PAGE - 1) * _HUGE_PAGE
        if hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED, low, high + _HUGE_PAGE - low)

    def read(which: Which) -> np.ndarray:
        if isinstance(which, slice):
            found = np.array(array[which], order="C")
            release(array[which])
            return found
        found, order = np.empty((len(which), *array.shape[1:]), array.dtype), np.argsort(which)
        for places in np.split(order, np.flatnonzero(np.diff(which[order] // window)) + 1):
            near = which[places]
            found[places] = array[near]
            release(array[near[0] : near[-1] + 1])
        return found

    array = np.asarray(array)  # a memmap's own indexing is slow
    return Lazy((len(array), array[0].size), array.dtype, read)


def _map_of(array: Any) -> mmap.mmap | None:
    while isinstance(array.base, np.ndarray):
        array = array.base
    shared = isinstance(array, np.memmap) and array.mode != "c"
    return array.base if shared and isinstance(array.base, mmap.mmap) else None


class Results:
    """An array that is filled in order, a block of rows at a time. A large one is on disk."""

    def __init__(self, stack: contextlib.ExitStack, shape: tuple[int, int], dtype: Any) -> None:
        self._shape, self._dtype, self._done = shape, np.dtype(dtype), 0
        self._store: np.ndarray | BinaryIO
        if (size := math.prod(shape) * self._dtype.itemsize) <= SMALL:
            self._store = np.empty(shape, dtype)
            return
        place = scratch_folder()
        with _writing(place):
            free = shutil.disk_usage(place).free
        if size > free:
            raise InputError(
                f"The results for {shape[0]:,} rows would need {size / 1e9:,.1f} GB in {place}, "
                f"which has {free / 1e9:,.1f} GB free. {_REMEDY}"
            )
        _log.info("The results are large, so they are kept in a temporary file in %s.", place)
        self._store = scratch_file(stack, place)

    def add(self, block: np.ndarray) -> None:
        if isinstance(self._store, np.ndarray):
            self._store[self._done : self._done + len(block)] = block
        else:
            append_rows(self._store, block, self._dtype)
        self._done += len(block)

    def array(self) -> np.ndarray:
        """Of a large one, a memory map, which outlives the stack."""
        if isinstance(self._store, np.ndarray):
            return self._store
        return np.asarray(np.memmap(self._store, self._dtype, "r+", shape=self._shape))


def scratch_file(stack: contextlib.ExitStack, place: str) -> BinaryIO:
    with _writing(place):
        return stack.enter_context(tempfile.TemporaryFile(dir=place, buffering=0))


def append_rows(file: BinaryIO, block: np.ndarray, dtype: Any) -> None:
    left = np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8)
    with _writing():
        while len(left):
            left = left[file.write(left.data) :]


@contextlib.contextmanager
def _writing(place: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            "The rows are too many for the memory, and cannot be written to "
            f"{place or scratch_folder()} ({error.strerror}). {_REMEDY}"
        ) from error


def scratch_folder() -> str:
    """The user's choice, or else a folder that is on a disk: /tmp is often in the memory."""
    usual = tempfile.gettempdir()
    if os.environ.get("TMPDIR"):
        return usual
    writable = (x for x in (usual, "/var/tmp") if os.access(x, os.W_OK))
    return next((x for x in writable if not _is_in_memory(x)), usual)


def _is_in_memory(folder: str, mounts: Path = Path("/proc/mounts")) -> bool:
    try:
        kinds = dict(re.findall(r"(?m)^\S+ (\S+) (\S+)", mounts.read_text(errors="replace")))
    except OSError:
        return False
    path = Path(folder).resolve()
    found = (kinds[str(x)] for x in (path, *path.parents) if str(x) in kinds)
    return next(found, None) in ("tmpfs", "ramfs")
