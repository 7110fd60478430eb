"""Which reader a source needs: a file of any format, a folder, or an object in Python."""

import contextlib
import functools
import logging
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from boltz.core.errors import InputError, some
from boltz.core.lazy import is_frame, is_sparse, is_strings
from boltz.data import alignments, arrays, delimited, images, libsvm, lines, sheets, variables
from boltz.data.cells import Cells, of_frame
from boltz.data.dataset import Dataset, Reader, assembled
from boltz.data.files import damage, start_of
from boltz.data.options import Options
from boltz.data.schema import Schema
from boltz.data.splits import LONG_SPELLINGS, SPELLINGS
from boltz.data.table import Table
from boltz.data.tabulate import arranged, tabulated


class Format(NamedTuple):
    read: Callable[[Path, Options], Cells | Table | arrays.Splits | list]
    suffixes: str
    options: str  # which it takes, of those that only some formats do


_SEQUENCES, _VARIABLES = "alphabet encoding", "variable transpose"
FORMATS = {
    "text": Format(
        delimited.read_text,
        ".csv .tsv .txt .tab .dat .data .amat",
        "transpose encoding delimiter decimal header",
    ),
    "lines": Format(lines.read_lines, "", f"{_SEQUENCES} num_columns"),
    "xlsx": Format(sheets.read_sheet, ".xlsx .xlsm", f"{_VARIABLES} decimal header"),
    "parquet": Format(sheets.read_parquet, ".parquet .pq", "decimal"),
    "npy": Format(arrays.read_npy, ".npy", "transpose"),
    "npz": Format(variables.read_npz, ".npz", _VARIABLES),
    "matlab": Format(variables.read_matlab, ".mat", _VARIABLES),
    "hdf5": Format(variables.read_hdf5, ".h5 .hdf5 .hdf", _VARIABLES),
    "idx": Format(arrays.read_idx, ".idx .idx1-ubyte .idx3-ubyte", ""),
    "libsvm": Format(libsvm.read_libsvm, ".libsvm .svm .svmlight", "num_columns encoding"),
    "fasta": Format(alignments.read_fasta, ".fasta .fa .faa .fas .fna .afa .mfa", _SEQUENCES),
    "a2m": Format(alignments.read_a2m, ".a2m .a3m", _SEQUENCES),
    "aln": Format(alignments.read_aln, ".aln .clustal .clw .psicov", _SEQUENCES),
    "stockholm": Format(
        alignments.read_stockholm, ".sto .stk .sth .stockholm", f"{_SEQUENCES} variable"
    ),
    "haplotypes": Format(alignments.read_haplotypes, ".hapt", "encoding"),
}
_BY_SUFFIX = {suffix: name for name, x in FORMATS.items() for suffix in x.suffixes.split()}

_SEEKING = ("xlsx", "parquet", "npy", "npz", "matlab", "hdf5")  # their libraries take no gzip
_MAGIC = {
    "npy": rb"\x93NUMPY",
    "parquet": rb"PAR1[^ -~\r\n]",
    "matlab": rb"MATLAB [0-9]\.[0-9] MAT-file",
    "hdf5": rb"\x89HDF\r\n",
    "idx": rb"\0\0[\x08-\x0e][\x01-\x04]",
}
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel file. Save it as .xlsx or CSV",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": (
        "an archive other than gzip. Decompress it, or compress it with gzip"
    ),
    rb"version https://git-lfs": "a Git LFS pointer in place of the data. Run git lfs pull",
    rb"(?i)\s*<(!doctype|html|\?xml)": "a web page or XML. Download the data itself, as a table",
    rb'\s*(\{\s*"|\[\s*[\[{])': "JSON. Save the table as CSV or Parquet",
}
_PICKLE = rb"\x80[\x02-\x05]|\([dl]p0\n|c[\w.]+\n_reconstruct"
_LIBSVM = re.compile(
    r"([-+]?[0-9.,]+\s+)?(qid:\S+\s+)?([0-9]+:[-+]?[0-9.][0-9.eE+-]*(\s+|$))+(#.*)?"
)

_log = logging.getLogger("boltz")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_by_suffix(path: Path) -> str | None:
    """In any case, and from before any .gz."""
    return _BY_SUFFIX.get(_suffix(path))


def format_of(path: Path, stated: str | None) -> str:
    """The bytes overrule the suffix, and `stated` overrules both. A pickle is always refused."""
    start, suffix = start_of(path), _suffix(path)
    if re.match(_PICKLE, start) or (stated is None and suffix in (".pkl", ".pickle", ".pt")):
        raise arrays.pickled(path)
    if stated is None:
        found = _by_bytes(path, start) or _by_suffix(path, suffix, start)
    elif not (found := stated if stated in FORMATS else _BY_SUFFIX.get(f".{stated}", "")):
        raise InputError(f"--format is {stated!r}. Give one of {', '.join(FORMATS)}.")
    with path.open("rb") as file:
        if found in _SEEKING and file.read(2) == b"\x1f\x8b":
            raise InputError(f"{path}: found gzip round the format {found}. Decompress it first.")
    return found


def _by_bytes(path: Path, start: bytes) -> str | None:
    for pattern, told in _FOREIGN.items():
        if re.match(pattern, start):
            raise InputError(f"{path}: found {told}.")
    if start.startswith(b"PK\x03\x04"):
        with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            if any(name.startswith("xl/") for name in members):
                return "xlsx"
            if any(name.endswith(".npy") for name in members):
                return "npz"
        if format_by_suffix(path) not in ("xlsx", "npz"):
            raise InputError(
                f"{path}: found a zip archive, but no workbook or NumPy arrays in it. Unpack it, "
                "or save the table as .xlsx or CSV."
            )
    return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), None)


def _by_suffix(path: Path, suffix: str, start: bytes) -> str:
    """Sequences and sparse rows are often kept as .txt, or with no suffix."""
    if (named := _BY_SUFFIX.get(suffix)) not in (None, "text") or suffix in (".csv", ".tsv"):
        return str(named)
    text = start.replace(b"\0", b"").decode("ascii", "ignore")  # whatever its encoding
    first = [line.strip() for line in text.splitlines()[:100] if line.strip()]
    if first and first[0].startswith("# STOCKHOLM"):
        return "stockholm"
    first = [line for line in first if not line.startswith(("#", ";"))]
    if len(first) > 1 and first[0].startswith(">") and re.fullmatch(r"[A-Za-z.*?-]+", first[1]):
        return "fasta"
    if any(_LIBSVM.fullmatch(line[:1000].rpartition(" ")[0] or line) for line in first[:5]):
        return "libsvm"
    if named or not suffix:
        return "idx" if path.name.removesuffix(".gz").endswith("-ubyte") else "text"
    if suffix in images.SUFFIXES:
        raise InputError(f"{path} is one image. Give the folder that holds the images.")
    raise InputError(
        f'{path}: found the suffix "{suffix}", which tells no format that can be read. Save the '
        f"data in one of these, or name its --format: {', '.join(FORMATS)}."
    )


def _readers(path: Path, options: Options, **others: Path) -> dict[str, Reader]:
    """For each split of a file, and of the `others` that its format reads with it."""
    of_text = options.like and options.like.characters and _suffix(path) in ("", ".txt", ".text")
    kind = FORMATS[name := format_of(path, options.format or ("lines" if of_text else None))]
    options.check_only(kind.options.split(), str(path), name)
    found = kind.read(path, options, **others)
    if isinstance(found, list):
        return {"train": functools.partial(_text, found, str(path))}
    if options.like and options.like.characters and isinstance(found, Cells):
        raise InputError(
            f"{path} is read as a table, but the model is of text. Give --format=lines."
        )
    splits = found if isinstance(found, dict) else {"train": lambda: found}
    return {split: functools.partial(_table, read) for split, read in splits.items()}


def _table(read: Callable[[], Any], options: Options) -> Table:
    found = read()
    return tabulated(found, options) if isinstance(found, Cells) else arranged(found, options)


def _text(strings: list[tuple[int, str]], source: str, options: Options) -> Table:
    rows, schema, numbers = lines.encoded(strings, source, options, options.like or Schema(0))
    return Table(rows, source, schema, numbers)


def read_file(path: Path, options: Options) -> Dataset:
    """A single table, or the splits in a file of several."""
    return assembled(str(path), _readers(path, options), options)


def read_table(path: Path, options: Options) -> Table:
    """The one table in a file."""
    if len(readers := _readers(path, options)) > 1:
        raise InputError(
            f"{path}: found the splits {', '.join(readers)}, but need one table. Choose it with "
            "--variable, or save it alone."
        )
    return readers["train"](options)


def _by_split(
    items: Iterable[Any], word: Callable[[Any], str], spellings: Mapping[str, str] = SPELLINGS
) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for item in items:
        if split := spellings.get(word(item).lower()):
            found.setdefault(split, []).append(item)
    return found


def _report_unused(source: object, names: list[str]) -> None:
    if names:
        told = "The splits are called train, valid and test."
        _log.warning("%s: not using %s. %s", source, some(names, 5), told)


def _each(name: object, found: Mapping[str, list[Any]], read: Callable) -> dict[str, Reader]:
    """A reader for each split, which is `read(item, options)`."""

    def read_split(split: str, options: Options) -> Any:
        return read(variables.sole(name, split, found[split]), options)

    return {split: functools.partial(read_split, split) for split in found}


def split_files(folder: Path) -> dict[str, list[Path]]:
    """The files of each split in a folder: train.csv, NAME.train.data, NAME_train.amat, ..."""

    def last_word(path: Path) -> str:
        return re.split("[._ -]", Path(path.name.lower().removesuffix(".gz")).stem)[-1]

    return _by_split(_data_files(folder), last_word)


def _data_files(folder: Path) -> list[Path]:
    hidden = (".", "~$", "readme", "license", "licence")
    shown = (x for x in sorted(folder.iterdir()) if not x.name.lower().startswith(hidden))
    return [*filter(format_by_suffix, shown)]


def read_folder(folder: Path, options: Options) -> Dataset:
    """A file for each split, or else images."""
    if "train" not in (files := split_files(folder)):
        return assembled(str(folder), _image_readers(folder), options)
    used = {path for paths in files.values() for path in paths}
    _report_unused(folder, [x.name for x in _data_files(folder) if x not in used])
    readers, sparse = _each(folder, files, read_table), {}
    for split, paths in files.items():
        with contextlib.suppress(InputError, OSError):  # raised again when that split is read
            if format_of(variables.sole(folder, split, paths), options.format) == "libsvm":
                sparse[split] = paths[0]
    if "train" in sparse:  # these share their first index and their width
        readers |= _readers(sparse.pop("train"), options, **sparse)
    return assembled(str(folder), readers, options)


def _image_readers(folder: Path) -> dict[str, Reader]:
    """Of the subfolder of each split, or with none for training, of the folder itself."""
    inner = [x for x in images.contents(folder, 0) if x.is_dir() and images.has_images(x)]
    if "train" in (found := _by_split(inner, lambda x: x.name, LONG_SPELLINGS)):
        _report_unused(folder, [x.name for x in inner if x.name.lower() not in LONG_SPELLINGS])
    elif images.has_images(folder):
        found = {"train": [folder]}
    else:
        raise InputError(
            f"{folder}: found no training file and no images in this folder. Name the files like "
            "train.csv, valid.csv and test.csv (or NAME.train.data), or give the path of one file."
        )
    return _each(folder, found, lambda path, how: arranged(images.read_images(path, how), how))


def read_object(rows: Any, source: str, options: Options) -> Table:
    if options.format == "lines" or is_strings(rows):
        strings = rows.iloc[:, 0] if is_frame(rows) and rows.shape[1] == 1 else rows
        if not is_strings(strings):
            raise InputError(
                f'{source}: the format "lines" takes a list of strings, or one column.'
            )
        return _text(lines.numbered(strings, source), source, options)
    if is_frame(rows):
        options.check_only(("transpose", "decimal"), source, "a frame")
        return tabulated(of_frame(rows, source, options), options)
    options.check_only(("transpose",), source, "an array")
    return arranged(arrays.read_array(rows, source, options), options)


def from_object(data: Any, options: Options) -> Dataset:
    """From one table, or from splits held as keys or attributes."""
    if isinstance(data, Mapping) and not is_sparse(data):
        return from_mapping("data", data, options)
    if hasattr(data, "train") and not is_frame(data):
        splits = {key: getattr(data, key) for key in SPELLINGS if hasattr(data, key)}
        return from_mapping("data", splits, options)
    return assembled("data", {"train": functools.partial(read_object, data, "data")}, options)


def from_mapping(name: str, tables: Mapping[str, Any], options: Options) -> Dataset:
    """From tables keyed by split, or from a lone table under any key. None is an absent split."""
    found = _by_split(tables, str if len(tables) > 1 else lambda _: "train")
    if "train" not in found:
        raise InputError(
            f'{name}: found the keys {list(tables)}, but no "train". Give a single array, or name '
            'the splits "train", "valid" and "test".'
        )
    _report_unused(name, [repr(x) for x in tables if not any(x in y for y in found.values())])
    readers: dict[str, Reader] = {}
    for split, keys in found.items():
        key = variables.sole(name, split, keys)
        with damage(source := f'{name}["{key}"]'):  # what numpy.load returns is read only now
            rows = tables[key]
        if rows is not None or split == "train":
            readers[split] = functools.partial(read_object, rows, source)
    return assembled(name, readers, options)
