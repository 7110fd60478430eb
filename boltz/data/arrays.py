"""Sources that hold one table of numbers: an array, .npy, IDX, LIBSVM and a folder of images.

A table has a row for each case, so `--transpose` is spent. No option on columns is applied.
"""

import contextlib
import dataclasses
import functools
import io
import logging
import math
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boltz.core import lazy
from boltz.core.errors import InputError, some
from boltz.data import limits, stored
from boltz.data.files import damage, open_bytes, open_lines
from boltz.data.options import Options
from boltz.data.schema import Schema
from boltz.data.table import Carried, Table

# A split is read only when it is called, so that a fault in "test" need not stop training.
Splits = dict[str, Callable[[], Table]]

BLOCK = 2**20  # entries, or characters, at a time
IMAGES = (
    *(".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
)

# Whatever its suffix, a file is never given to a decoder that runs another program, as EPS's does.
_DECODERS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_PAIR = r"(?i)\d{1,9}:([-+]?\d*\.?\d+(e[-+]?\d+)?|\?|n/?an?)"  # only to point at a fault
# The comments by which scikit-learn tells the first index.
_STATED = {"# Column indices are zero-based": 0, "# Column indices are one-based": 1}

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
    images are carried as "label"."""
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
    return dataclasses.replace(table, carried=(Carried("label", labels, "label"),))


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


class _Line(NamedTuple):
    """Of a LIBSVM file."""

    number: int
    label: str
    query: str
    pairs: str  # in the order of their indices


def read_libsvm(path: Path, options: Options, **others: Path) -> Splits:
    """A row for each line. Labels are carried as "label", and query IDs as "qid".

    A file records neither its first index nor its width, so the `others`, "valid" and "test", share
    them. The first index is the model's, or that which `path` states, or else 0 if any file shows
    that. The width is that given, or the model's, or else what all but "test" need.
    """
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
    carried = tuple(Carried(name, _cells(x), role) for name, x, role in columns if any(x))
    return Table(values, str(path), schema, np.array(numbers), carried=carried)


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


def has_images(folder: Path) -> bool:
    return any(map(_is_image, _files(folder)))


def read_images(folder: Path, options: Options) -> Table:
    """A row of grey levels for each image, in the natural order of their paths. These are carried
    as "id", and the names of their subfolders as "label"."""
    options.check_only((), str(folder), "a folder of images")
    files = {path.relative_to(folder).as_posix(): path for path in _files(folder)}
    paths = {name: path for name, path in files.items() if _is_image(path)}
    if strays := [name for name in files if name not in paths]:
        _log.warning("%s: left out what is not an image: %s.", folder, some(strays, 5))
    bits = {path: _depth(path) for path in paths.values()}
    depths, first = {x: path for path, x in bits.items()}, next(iter(bits))
    if 32 in depths and len(depths) > 1:
        raise InputError(
            f"{depths[32]}: this image has 32 bits, and no known scale, but "
            f"{depths[min(depths)].name} has {min(depths)}. Save all with the same depth."
        )
    scale = "scaled to 0–255" if len(depths) > 1 else f"of {min(depths)} bits"
    _log.info("%s: the images are laid on white, and read as grey levels %s.", folder, scale)
    shape = _pixels(first, bits[first]).shape
    limits.check_shape(str(folder), len(paths), math.prod(shape))

    def row(path: Path) -> np.ndarray:
        if (pixels := _pixels(path, bits[path])).shape != shape:
            raise InputError(
                f"{path}: this image is {pixels.shape[1]} wide and {len(pixels)} high, but "
                f"{first.name} is {shape[1]} by {shape[0]}. Give them all one size."
            )
        scaled = np.rint(pixels / (2 ** bits[path] - 1) * 255) if len(depths) > 1 else pixels
        return scaled.reshape(1, -1)

    values = stored.gather(map(row, bits))
    columns = (("id", [*paths]), ("label", [name.rpartition("/")[0] for name in paths]))
    carried = tuple(Carried(name, np.array(x, object), name) for name, x in columns if any(x))
    return Table(values, str(folder), Schema(values.shape[1], shape=shape), carried=carried)


def _files(folder: Path, depth: int = 2) -> Iterator[Path]:
    """All that is not hidden. A folder that lies too deep is given as it is."""
    for path in sorted(folder.iterdir(), key=_natural):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if depth and path.is_dir():
            yield from _files(path, depth - 1)
        else:
            yield path


def _natural(path: Path) -> tuple[list[str | int], str]:
    """Puts frame2 before frame10, so that a contiguous split holds out the last frames."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(x) if i % 2 else x for i, x in enumerate(parts)], path.name


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGES and path.is_file()


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The image, of which only the header has been read."""
    from PIL import Image

    quiet = warnings.catch_warnings(action="ignore")
    with damage(str(path)), quiet, Image.open(path, formats=_DECODERS) as image:
        if image.width * image.height > limits.MAX_COLUMNS:  # Pillow's limit is far above
            raise InputError(f"{path} has over {limits.MAX_COLUMNS:,} pixels. Scale it down.")
        yield image


def _depth(path: Path) -> int:
    """The bits to a pixel. Tests the file as far as its format allows."""
    with _opened(path) as image:
        image.verify()
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format != "TIFF"):
        return 16
    return {"1": 1, "I": 32, "F": 32}.get(image.mode, 8)


def _pixels(path: Path, bits: int) -> np.ndarray:
    from PIL import Image, ImageOps

    with _opened(path) as image:
        # A camera's MPO is a JPEG with a preview behind it.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise InputError(f"{path}: found several frames. Save each as a file of its own.")
        upright = ImageOps.exif_transpose(image)
        if bits == 8 and (upright.mode != "L" or upright.has_transparency_data):
            white = Image.new("RGBA", upright.size, "white")
            upright = Image.alpha_composite(white, upright.convert("RGBA"))
        pixels = np.asarray(upright.convert("L") if bits == 8 else upright)
    return pixels.astype(np.uint8 if bits <= 8 else np.float64)
