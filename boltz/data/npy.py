"""NumPy's files. A small array comes as NumPy gives it, and a large one as flattened lazy rows,
whose shape in the file is `stored.original_shape(rows)`."""

import logging
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boltz.core import lazy
from boltz.core.errors import InputError
from boltz.core.lazy import Lazy
from boltz.data import limits, stored
from boltz.data.arrays import check_numbers, pickled, unpacking

_BLOCK = 2**25  # bytes of an array in Fortran order that are transposed at once

_log = logging.getLogger("boltz")


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def flat(self) -> tuple[int, int]:
        """As a table of what lies together in the file: rows, or else single entries."""
        return (self.size, 1) if self.fortran else (self.shape[0], math.prod(self.shape[1:]))


def open_npy(path: Path) -> Any:
    source = str(path)
    with Path(path).open("rb") as file, unpacking(source):
        header = _header(file, os.fstat(file.fileno()).st_size, source)
        if _is_small(header, source):
            return _whole(file)
        rows = stored.in_file(file, file.tell(), header.flat, header.dtype, source, watched=True)
    return _shaped(rows, header)


def open_npz(path: Path) -> "Archive":
    return Archive(Path(path))


class Archive(Mapping[str, Any]):
    """The arrays of an .npz, each of which is read whenever it is asked for.

    Attributes:
        shapes, dtypes: Of each array, from its header alone.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.shapes, self.dtypes = dict[str, tuple[int, ...]](), dict[str, np.dtype]()
        with path.open("rb") as file, unpacking(str(path)):
            if file.read(1) == b"\x80":
                raise pickled(str(path))
            with zipfile.ZipFile(file) as archive:
                entries = [x for x in archive.infolist() if not x.is_dir()]
                unpacked = sum(entry.file_size for entry in entries)
                limits.check_growth(str(path), path.stat().st_size, unpacked)
                for entry in entries:
                    self._note(archive, entry)

    def _note(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        if (name := entry.filename.removesuffix(".npy")) == entry.filename:
            _log.warning("%s: not using %s, which is no .npy array.", self._path, name)
            return
        with unpacking(self._source(name)), archive.open(entry) as file:
            header = _header(file, entry.file_size, self._source(name))
        self.shapes[name], self.dtypes[name] = header.shape, header.dtype

    def __len__(self) -> int:
        return len(self.shapes)

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        member, source = f"{name}.npy", self._source(name)
        with (
            unpacking(source),
            zipfile.ZipFile(self._path) as archive,
            archive.open(member) as file,
        ):
            header = _header(file, archive.getinfo(member).file_size, source)
            if _is_small(header, source):
                return _whole(file)
            # Even an uncompressed array is copied, since only that tests its checksum.
            return _shaped(stored.gather(_blocks(file, header)), header)

    def _source(self, name: str) -> str:
        return f'{self._path}["{name}"]'


def _header(file: Any, size: int, source: str) -> _Header:
    """Reads the header of a file of `size` bytes, which must hold all that it claims."""
    magic, formats = file.read(np.lib.format.MAGIC_LEN), np.lib.format
    if not magic:
        raise EOFError("it is empty")
    if magic.startswith(b"PK"):
        raise InputError(f"{source}: found a zip archive. If it is NumPy's, name it .npz.")
    if not formats.MAGIC_PREFIX.startswith(magic[:6]):
        raise pickled(source)
    read = formats.read_array_header_1_0 if magic[6:7] == b"\1" else formats.read_array_header_2_0
    header = _Header(*read(file))
    if min(header.shape, default=0) < 0:
        raise ValueError(f"its header gives the shape {header.shape}")
    if not header.dtype.hasobject and header.nbytes > (left := size - file.tell()):
        raise EOFError(
            f"the shape {header.shape} needs {header.nbytes:,} bytes, but it has {left:,}"
        )
    return header._replace(fortran=header.fortran and len(header.shape) > 1)


def _is_small(header: _Header, source: str) -> bool:
    """Also refuses what may not be read."""
    if header.dtype.hasobject:
        raise pickled(source)
    if header.shape:
        limits.check_shape(source, header.shape[0], math.prod(header.shape[1:]))
    if header.nbytes <= lazy.SMALL or not header.shape:
        return True
    check_numbers(header.dtype, source)
    return False


def _whole(file: Any) -> np.ndarray:
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def _blocks(file: Any, header: _Header) -> Iterator[np.ndarray]:
    (count, width), step = header.flat, lazy.rows_at_a_time(header.flat)
    for start in range(0, count, step):
        rows = min(step, count - start)
        content = file.read(rows * width * header.dtype.itemsize)
        yield np.frombuffer(content, header.dtype).reshape(rows, width)


def _shaped(rows: Any, header: _Header) -> Any:
    """The array, from rows of the shape `header.flat`."""
    if header.fortran:
        rows = stored.gather(_transposed(rows, header.shape))
    if not isinstance(rows, Lazy):
        return rows.reshape(header.shape)
    if len(header.shape) == 1:
        return Lazy(header.shape, rows.dtype, rows.__getitem__)
    rows.original_shape = header.shape
    return rows


def _transposed(entries: Any, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Blocks of rows. Left in Fortran order, each row of a batch would be all over the file."""
    count, width = shape[0], math.prod(shape[1:])
    firsts = (count * np.arange(width)).reshape(shape[1:], order="F").ravel().tolist()
    step = max(1, _BLOCK // (width * entries.dtype.itemsize))
    for start in range(0, count, step):
        stop = min(start + step, count)
        yield np.stack([entries[first + start : first + stop][:, 0] for first in firsts]).T
