"""Writing rows to a .npy or .csv file, a chunk at a time."""

import csv
import io
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boltz.core.errors import InputError
from boltz.core.files import replacing
from boltz.data.readers import split_files

TABLES = (".npy", ".csv")


def path_of(flag: str, value: str, suffixes: Sequence[str] = TABLES, *, source: Any = None) -> Path:
    """The file to write, which must not be the `source` that is read."""
    path = Path(value).expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"--{flag}={path}: give a file that ends in {', '.join(suffixes)}.")
    sources = [] if source is None else [Path(source).expanduser()]
    if sources and sources[0].is_dir():
        sources = [*itertools.chain(*split_files(sources[0]).values())]
    for read in sources:
        if path.resolve() == read.resolve():
            raise InputError(f"--{flag}={path} would overwrite {read}. Give another file.")
    return path


def write(path: Path, count: int, chunks: Iterable[np.ndarray], header: Sequence[str] = ()) -> None:
    """`count` rows in all. Only a .csv has the `header`."""
    chunks = iter(chunks)
    first = next(chunks)  # any mistake shows before a folder is made
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        if as_text := path.suffix.lower() == ".csv":
            file.write(_header(header))
        else:
            layout = {"descr": first.dtype.str, "shape": (count, *first.shape[1:])}
            np.lib.format.write_array_header_1_0(file, {**layout, "fortran_order": False})
        for chunk in itertools.chain([first], chunks):
            if not as_text:
                file.write(chunk.tobytes())
            elif chunk.dtype.kind == "f":
                for row in chunk.reshape(len(chunk), -1):
                    # The fewest digits that read back as the same number.
                    cells = (str(value).removesuffix(".0") for value in row)
                    file.write(",".join(cells).encode() + b"\n")
            else:
                np.savetxt(file, chunk, fmt="%d", delimiter=",")


def _header(names: Sequence[str]) -> bytes:
    if not names:
        return b""
    # A spreadsheet would run a name that starts like a formula.
    cells = ["'" + x if x.startswith(("=", "+", "-", "@", "\t", "\r")) else x for x in names]
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(cells)
    return line.getvalue().encode()
