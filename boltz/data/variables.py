"""Files of named arrays: `.npz`, MATLAB (`.mat`, v5 to v7.3) and HDF5 (`.h5`, `.hdf5`).

HDF5 and v7.3 need the extra `hdf5`. Numeric, logical and sparse matrices are read. Cells, objects,
complex numbers, compound types and pandas stores are not, nor are v4 and Octave's text format.
Links, external storage and virtual datasets are never followed, so no other file is opened.

| The file holds | It is read as |
|---|---|
| One matrix, beside any vectors, scalars and text | That matrix |
| `train`, `val`, `test`; or `X_train`, `X_test`; or `train/images`, `test/images` | Those splits |
| `X` and `Y`, both matrices | `X`, with a warning |
| Several matrices with other names | An error that lists them |

`--variable` names a variable, a struct's field (`data.x`), a dataset's path (`train/x`), or the
splits that share a stem (`b` for `b_train` and `b_test`). A vector called `y`, `labels`, `targets`
or `classes`, of the data's split and length, is the metadata column `label`.

Cases lie along the first axis. But MATLAB's users often keep a column for each case, so there the
first of these rules that fits only one way round decides, with a warning if it turns the array:

1. The width is that of the model which the file is for.
2. There are as many cases as labels.
3. `train` and `valid` have one width. The test split has no say.
4. The images of a stack are square.
5. A stack has its cases last if that axis is the longest. A matrix has a column for each case if it
   has at least 1,000 columns, and 20 times as many as rows.

`--transpose` and `--notranspose` overrule them: 50 patients by 2,000 genes need `--notranspose`.
A sparse matrix, or a variable of a MATLAB file older than v7.3, must fit in memory.
"""

import contextlib
import dataclasses
import functools
import logging
import math
import re
import struct
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from boltz.core import lazy
from boltz.core.errors import InputError, need, some
from boltz.data import arrays, limits, stored
from boltz.data.arrays import Splits
from boltz.data.files import damage
from boltz.data.options import Options
from boltz.data.splits import LONG_SPELLINGS
from boltz.data.table import MetadataColumn, Table

Shapes = Mapping[str, tuple[int, ...]]

_DATA = ("", "x", "data", "set", "image", "images", "inputs", "features")
_LABELS = ("y", "label", "labels", "target", "targets", "class", "classes")
_SPLIT, _STEM = "|".join(LONG_SPELLINGS), "|".join(_DATA + _LABELS)
_JOINED = re.compile(f"({_SPLIT})({_STEM})|({_STEM})({_SPLIT})")  # traindata, xtest
# MATLAB's names for the types of numbers.
_NUMERIC = re.compile(r"double|single|logical|sparse|u?int\d+")
_ELEMENTS, _MATRIX, _COMPRESSED = {*range(1, 19)} - {8, 10, 11}, 14, 15  # types, in a v5 file
# With no other evidence, a matrix has a column for each case if it is this wide and this flat.
_WIDE, _FLAT = 1000, 20

_log = logging.getLogger("boltz")


class _Variable(NamedTuple):
    """An array that is not read until it is chosen."""

    shape: tuple[int, ...]
    read: Callable[[bool], Any]  # gives it with the cases first, if told whether they are last


# By name. Of a member that cannot be read, what it is instead.
_Members = dict[str, _Variable | str]


def read_npz(path: Path, options: Options) -> Splits:
    members: _Members = {}
    with damage(str(path)), zipfile.ZipFile(path) as archive:
        unpacked = sum(entry.file_size for entry in archive.infolist())
        limits.check_growth(str(path), path.stat().st_size, unpacked)
        for name in (x.removesuffix(".npy") for x in archive.namelist() if x.endswith(".npy")):
            with damage(f'{path}["{name}"]'), archive.open(f"{name}.npy") as file:
                shape, _, dtype = arrays.npy_header(file)
            members[name] = _Variable(shape, functools.partial(_npz_member, path, name))
            if dtype.hasobject and _is_labels(name):
                members[name] = "a pickle, which is never loaded"
    if {"indptr", "indices", "format", "shape"} <= members.keys():
        raise InputError(
            f"{path} holds a SciPy sparse matrix. In Python, give scipy.sparse.load_npz(path) to "
            "load_data or fit; for a command, save it as LIBSVM."
        )
    return _splits(path, members, options)


def _npz_member(path: Path, name: str, turned: bool) -> Any:
    """NumPy cannot map a member, so a large one goes to a temporary file."""
    with np.load(path) as npz, npz.zip.open(f"{name}.npy") as file, contextlib.ExitStack() as stack:
        shape, fortran, dtype = arrays.npy_header(file)
        if dtype.hasobject:
            raise arrays.pickled(f'{path}["{name}"]')
        if math.prod(shape) * dtype.itemsize <= lazy.SMALL or dtype.kind not in "biuf":
            return arrays.cases_first(npz[name], turned)
        if not (fortran or turned):
            return stored.read_stream(file, shape, dtype)
        copy = lazy.scratch_file(stack, lazy.scratch_folder())
        while content := file.read(arrays.BLOCK):
            lazy.append_rows(copy, np.frombuffer(content, np.uint8), np.uint8)
        array = np.memmap(copy, dtype, "r", shape=shape, order="F" if fortran else "C")
    return arrays.cases_first(array, turned)


def read_matlab(path: Path, options: Options) -> Splits:
    """A field of a struct is named as in MATLAB: "data.x"."""
    from scipy.io import loadmat, whosmat

    def loaded(name: str) -> Any:
        with warnings.catch_warnings(action="ignore"):  # SciPy's, about what is listed as unused
            return loadmat(path, appendmat=False, variable_names=[name], spmatrix=False)[name]

    def read(name: str, turned: bool) -> Any:
        stored.check_numbers((value := loaded(name)).dtype, str(path))
        return _cases(value, turned)

    members: _Members = {}
    with path.open("rb") as file, damage(str(path)):
        header = file.read(128)
        if header[124:] in (b"\0\2IM", b"\2\0MI") or header.startswith(b"\x89HDF"):
            return read_hdf5(path, options)
        if header[124:] not in (b"\0\1IM", b"\1\0MI"):
            raise InputError(
                f"{path}: the file lacks the header of MATLAB's v5 or v7.3. Copy it again, or "
                "write it with save -v7 in MATLAB or Octave, or name another --format."
            )
        _check_elements(file, "<" if header.endswith(b"IM") else ">", 128, path.stat().st_size)
        for name, shape, kind in whosmat(file):
            if kind == "struct" and shape == (1, 1):
                members.update(_fields(name, loaded(name)))
            elif _NUMERIC.fullmatch(kind) and not name.startswith("__"):
                members[name] = _Variable(shape, functools.partial(read, name))
            else:
                members[name] = kind
    return _splits(path, members, options, matlab=True)


def _check_elements(file: IO[bytes], order: str, start: int, end: int) -> None:
    """SciPy's reader crashes the process on an element of no known type, and passes over a cut."""
    while start < end:
        file.seek(start)
        kind, length = struct.unpack(f"{order}II", file.read(8))
        if kind >> 16:  # a small element, which fits in the place of the length
            kind, length = kind & 0xFFFF, 0
        if start + 8 + length > end or kind not in _ELEMENTS:
            raise ValueError(f"an impossible element at byte {start:,}")
        if kind == _MATRIX:
            _check_elements(file, order, start + 8, start + 8 + length)
        elif kind == _COMPRESSED:  # SciPy would reach the checksum only after the damage
            stream, size = zlib.decompressobj(), 0
            for done in range(0, length, 2**14):
                size += len(stream.decompress(file.read(min(2**14, length - done))))
                limits.check_growth(file.name, end, size)
        start += 8 + length + (0 if kind == _COMPRESSED else -length % 8)


def _fields(name: str, value: Any) -> Iterator[tuple[str, _Variable | str]]:
    if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}.{field}", value[field].item())
    elif hasattr(value, "dtype") and value.dtype.kind in "biuf":
        yield name, _Variable(value.shape, functools.partial(_cases, value))
    else:
        yield name, "not real numbers"


def _cases(array: Any, turned: bool, *, reverse: bool = False) -> Any:
    """Of an array, a sparse matrix or an HDF5 dataset, whose axes may be stored in `reverse`."""
    if lazy.is_sparse(array):  # SciPy's loops trust the indices, which no checksum need guard
        (array := array.tocsc()).check_format(full_check=True)
        if (np.diff(array.indptr) < 0).any():
            raise ValueError("the columns of a sparse matrix are out of order")
        return arrays.cases_first(array, turned)
    axis = 0 if turned == reverse else array.ndim - 1
    step = max(1, arrays.BLOCK * array.shape[axis] // array.size)
    if chunks := getattr(array, "chunks", None):  # each is unpacked for every part that touches it
        step = min(math.ceil(step / chunks[axis]) * chunks[axis], 16 * step)
    spans = (slice(start, start + step) for start in range(0, array.shape[axis], step))
    parts = (array[..., span] if axis else array[span] for span in spans)
    cases = (arrays.cases_first(part.T if reverse else part, turned) for part in parts)
    return stored.gather(map(np.ascontiguousarray, cases))


def read_hdf5(path: Path, options: Options) -> Splits:
    """Also MATLAB's v7.3. A dataset is named by its path: "train/x"."""
    h5py = need("h5py", f"Reading {path}")
    with path.open("rb") as start:
        matlab = start.read(6) == b"MATLAB"
    members: _Members = {}
    with damage(str(path)), h5py.File(path, "r", locking=False) as file:
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)  # which goes through hard links alone
        whole = ["#refs#/", "#subsystem#/"] * matlab  # groups whose insides are no variables
        for key, link in links.items():
            if f"{key}/".startswith(tuple(whole)):
                continue
            name = key.replace("/", ".") if matlab else key
            read = functools.partial(_hdf5_member, path, key, matlab)
            if not isinstance(link, h5py.HardLink):
                members[name] = "a link, which is not followed"
            elif isinstance(item := file[key], h5py.Dataset):
                shape = (0, 0) if item.attrs.get("MATLAB_empty") else item.shape or ()
                members[name] = _fault(item) or _Variable(shape[::-1] if matlab else shape, read)
            elif "pandas_type" in item.attrs:
                whole.append(f"{key}/")
                members[name] = "a pandas store: give load_data the frame, or save it as Parquet"
            elif "MATLAB_sparse" in item.attrs:
                whole.append(f"{key}/")
                hard = all(isinstance(item.get(x, getlink=True), h5py.HardLink) for x in item)
                sound = hard and not any(map(_fault, item.values()))
                members[name] = _Variable(_sparse_shape(item), read) if sound else "not numbers"
    return _splits(path, members, options, matlab=matlab)


def _fault(dataset: Any) -> str | None:
    """What a dataset is, if it cannot be read."""
    import h5py

    if dataset.external or dataset.is_virtual:
        return "stored in other files, which are not opened"
    layout = dataset.id.get_create_plist()
    for code, *_ in map(layout.get_filter, range(layout.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return f"compressed by filter {code}, which h5py lacks: save it with gzip"
    kind = dataset.attrs.get("MATLAB_class", "double")
    if not _NUMERIC.fullmatch(kind := kind.decode() if isinstance(kind, bytes) else kind):
        return kind
    if h5py.check_string_dtype(dataset.dtype):
        return None if dataset.ndim == 1 else "text"  # a vector may be the labels
    return None if dataset.dtype.kind in "biuf" else "not real numbers"


def _sparse_shape(group: Any) -> tuple[int, int]:
    return int(group.attrs["MATLAB_sparse"]), group["jc"].size - 1


def _hdf5_member(path: Path, key: str, matlab: bool, turned: bool) -> Any:
    import h5py
    from scipy import sparse

    with h5py.File(path, "r", locking=False) as file:
        is_sparse = isinstance(item := file[key], h5py.Group)
        for part in item.values() if is_sparse else [item]:
            size = max(part.size, math.prod(part.chunks or ())) * part.dtype.itemsize
            limits.check_growth(f'{path}["{key}"]', path.stat().st_size, size)
        if is_sparse:  # one of zeros has neither entries nor their rows
            data, rows, starts = (np.ravel(item.get(x, ())) for x in ("data", "ir", "jc"))
            parts = (data, rows.astype(np.int64), starts.astype(np.int64))
            return _cases(sparse.csc_array(parts, _sparse_shape(item)), turned)
        if h5py.check_string_dtype(item.dtype):
            return item.asstr("utf-8", "backslashreplace")[:].astype(str)[:, None]
        if item.ndim == 1:
            return arrays.cases_first(stored.compact(item[:])[:, None], turned)
        return _cases(item, turned, reverse=matlab)


def _splits(path: Path, members: _Members, options: Options, *, matlab: bool = False) -> Splits:
    variables = {name: x for name, x in members.items() if isinstance(x, _Variable)}
    shapes = {name: x.shape for name, x in variables.items()}
    found = _chosen(shapes, options.variable, alone=len(members) == 1)
    if not options.variable and any(
        _parts(x)[0] in ("valid", "test") for x in found.get("train", ())
    ):
        # Held-out rows never stand in for training rows that cannot be read.
        found = (
            {} if any(_parts(x)[0] == "train" for x in members.keys() - shapes.keys()) else found
        )
    if not (names := {split: sole(path, split, x) for split, x in found.items()}):
        fault = f"--variable is {options.variable!r}" if options.variable else "no clear choice"
        raise InputError(
            f"{path}: found {_listing(members) or 'nothing'}, but "
            f"{fault if shapes else 'no array of numbers'}. Name one table of numbers with "
            "--variable, or call the splits train, valid and test."
        )
    labels = {split: _labels(name, shapes) for split, name in names.items()}
    used = {x: members[x] for x in (*names.values(), *labels.values()) if x}
    unused = {name: x for name, x in members.items() if name not in used}
    # A table that is passed over may be a split with a slip in its name.
    doubtful = any(_is_table(shapes[x]) if x in shapes else _parts(x)[0] for x in unused)
    note = f"; not used: {_listing(unused)}. See --variable" if unused else ""
    level = logging.WARNING if doubtful and not options.variable else logging.INFO
    _log.log(level, "%s: read %s%s.", path, _listing(used), note)
    if matlab and options.transpose is None:
        sized = {split: shapes[name] for split, name in names.items() if math.prod(shapes[name])}
        count = math.prod(shapes[labels["train"]]) if labels["train"] else None
        turned = "train" in sized and _is_turned(path, sized, count, options)
        options = dataclasses.replace(options, transpose=turned)

    def read(split: str) -> Table:
        source, turned = f'{path}["{names[split]}"]', bool(options.transpose)
        if not (shape := shapes[names[split]]):
            raise InputError(f"{source} is a scalar. Choose a table with --variable.")
        if 0 in shape:
            return Table(np.empty((0, 0), np.uint8), source)
        cases = shape[-1 if turned else 0]
        limits.check_shape(source, cases, math.prod(shape) // cases)
        with damage(source):
            table = arrays.table_of(variables[names[split]].read(turned), source, options)
            if not (name := labels[split]):
                return table
            cells = _label_cells(variables[name].read(False))
        if len(cells) == len(table.values):
            return dataclasses.replace(table, metadata=(MetadataColumn("label", cells, "label"),))
        told = f"{len(cells):,} labels for {len(table.values):,} cases"
        _log.warning("%s: %s is not used, as it has %s. See --transpose.", path, name, told)
        return table

    return {split: functools.partial(read, split) for split in names}


def _label_cells(vector: Any) -> np.ndarray:
    cells = np.ravel(vector.toarray() if lazy.is_sparse(vector) else vector[:])
    if cells.dtype.kind in "biuf":
        return stored.compact(cells)
    texts = np.char.decode(cells, errors="replace") if cells.dtype.kind == "S" else cells
    return texts.astype(str).astype(object)


def _is_turned(path: Path, shapes: Shapes, num_labels: int | None, options: Options) -> bool:
    """Whether MATLAB's arrays have their cases last, by the first kind of evidence that speaks for
    one way alone. The test split has no say."""
    shape, width = shapes["train"], arrays.source_width(options.like)
    valid, stack = shapes.get("valid", shape), len(shape) > 2
    evidence = (
        (math.prod(shape[1:]) == width, math.prod(shape[:-1]) == width),
        (shape[:1] == (num_labels,), shape[-1:] == (num_labels,)),
        (shape[1:] == valid[1:], shape[:-1] == valid[:-1]),
        (stack and shape[1] == shape[2], stack and shape[0] == shape[1]),
    )
    flat = shape[-1] > max(shape[:-1]) if stack else shape[-1] >= max(_WIDE, _FLAT * shape[0])
    turned = next((last for first, last in evidence if first != last), flat)
    if turned:
        _log.warning(
            "%s: %s is read as %d cases, one for each %s. To keep it as it is stored, give "
            "--notranspose.",
            *(path, _size(shape), shape[-1], "page" if stack else "column"),
        )
    elif (test := shapes.get("test", shape)) != shape and test[:-1] == shape[:-1]:
        _log.warning("%s: the test split fits only with a column a case. See --transpose.", path)
    return turned


def _chosen(shapes: Shapes, variable: str | None, *, alone: bool) -> dict[str, list[str]]:
    """The variables that may be each split. One table is "train", whatever it is called."""
    families: dict[str, dict[str, list[str]]] = {}  # by the rest of the name, and then by split
    for name in shapes:
        split, stem = _parts(name)
        if split:
            families.setdefault(stem, {}).setdefault(split, []).append(name)
    families = {stem: splits for stem, splits in families.items() if "train" in splits}
    if variable:  # it names one variable, or a family: "x" for x_train and x_test
        split, stem = _parts(name := variable.strip("/"))
        return {"train": [name]} if name in shapes else {} if split else families.get(stem, {})
    likely = [splits for stem, splits in families.items() if stem in _DATA] or [
        splits
        for stem, splits in families.items()
        # "spike_train" alone is no split.
        if len(splits) > 1 and _is_table(shapes[splits["train"][0]]) and not _is_labels(stem)
    ]
    if len(likely) == 1:
        return likely[0]
    tables = [name for name, shape in shapes.items() if _is_table(shape)]
    tables = tables or [name for name, shape in shapes.items() if math.prod(shape) > 1 or alone]
    # One-hot labels have the shape of a table, but so may a user's own Y.
    if any(_parts(name)[1] in _DATA for name in tables):
        tables = [name for name in tables if not _is_labels(name)]
    return {"train": tables} if len(tables) == 1 else {}


def sole(source: object, split: str, found: Sequence[Any]) -> Any:
    """The one variable, key or file that holds a split."""
    if len(found) > 1:
        names = ", ".join(x.name if isinstance(x, Path) else x for x in found)
        raise InputError(f"{source}: found several {split} splits ({names}). Keep only one.")
    return found[0]


def _parts(name: str) -> tuple[str | None, str]:
    """The split that a name tells, if any, and the rest: ("train", "x") for Xtrain or train/X."""
    words: list[str] = []
    for word in re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        joined = _JOINED.fullmatch(word)
        words += filter(None, joined.groups()) if joined else [word]
    split = next((LONG_SPELLINGS[word] for word in words if word in LONG_SPELLINGS), None)
    return split, " ".join(word for word in words if word not in LONG_SPELLINGS)


def _labels(data: str, shapes: Shapes) -> str | None:
    """The vector of the same split that is as long as the first or the last axis of `data`."""
    ends = shapes[data][:1] + shapes[data][-1:]
    found = [
        name
        for name, shape in shapes.items()
        if name != data and _parts(name)[0] == _parts(data)[0] and _is_labels(name)
        if not _is_table(shape) and math.prod(shape) in ends
    ]
    if len(found) > 1:  # then that of the same struct or group
        found = [x for x in found if re.split("[/.]", x)[:-1] == re.split("[/.]", data)[:-1]]
    return found[0] if len(found) == 1 else None


def _is_labels(name: str) -> bool:
    return _parts(name)[1].rpartition(" ")[2] in _LABELS


def _is_table(shape: tuple[int, ...]) -> bool:
    return sum(length > 1 for length in shape) >= 2


def _size(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape)) or "a scalar"


def _listing(members: _Members) -> str:
    about = {name: x if isinstance(x, str) else _size(x.shape) for name, x in members.items()}
    return some([f"{name} ({x})" for name, x in about.items()], 20)
