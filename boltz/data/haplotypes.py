"""Haplotypes in the .hapt text of Yelmen et al. (2021): a kind, an ID, and then the alleles."""

import gzip
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from boltz.core.errors import InputError
from boltz.data.arrays import compact
from boltz.data.dataset import Table

_LABELS = 2
_ALLELES = {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0} | dict.fromkeys(
    (".", "?", "na", "nan"), np.nan
)

_log = logging.getLogger("boltz")


def read_haplotypes(path: Path) -> Table:
    """One row of bits for each line. The file may be compressed with gzip."""
    rows: list[np.ndarray] = []
    lines: list[int] = []
    named = False
    for line, cells in _records(path):
        where = f"{path}, row {line}"
        if len(cells) <= _LABELS or not cells[0].strip("+-.0123456789"):
            raise InputError(
                f"{where}: found {' '.join(cells[:3])[:40]!r}, but a line must hold a word, an ID "
                "and the alleles, with spaces between. Name a table with no labels .txt."
            )
        if rows and len(cells) - _LABELS != len(rows[0]):
            raise InputError(
                f"{where}: found {len(cells) - _LABELS} alleles, but row {lines[0]} has "
                f"{len(rows[0])}. Give every haplotype the same sites, with NA for an unknown one."
            )
        try:
            rows.append(compact(np.array([_ALLELES[cell.lower()] for cell in cells[_LABELS:]])))
        except KeyError:
            column = next(i for i in range(_LABELS, len(cells)) if cells[i].lower() not in _ALLELES)
            raise InputError(
                f"{where}, column {column + 1}: found {cells[column][:40]!r}, but an allele is 0 "
                "or 1, or NA if it is unknown. Remove any header, and split genotypes in two."
            ) from None
        lines.append(line)
        named |= cells[1].lower() not in _ALLELES
    if not rows:
        raise InputError(f"{path}: the file is empty. Give at least one haplotype.")
    if not named:
        raise InputError(
            f"{path}: the second column holds only alleles, but must be an ID. Put two labels "
            "before the alleles of each line."
        )
    _log.info("%s: the first two columns are labels, and are left out.", path)
    return Table(compact(np.stack(rows)), str(path), None, np.array(lines))


def _records(path: Path) -> Iterator[tuple[int, list[str]]]:
    with path.open("rb") as file:
        opener = gzip.open if file.read(2) == b"\x1f\x8b" else open
    try:
        # The labels are not kept, so their encoding does not matter.
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            for line, text in enumerate(file, 1):
                if "\0" in text:
                    raise InputError(f"{path}: this is not UTF-8 text. Save the file as that.")
                if cells := text.split():
                    yield line, cells
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the archive is damaged ({error}). Fetch it again.") from error
