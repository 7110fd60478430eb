"""Aligned protein sequences in FASTA: a line that begins with ">", and then the letters."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boltz.core.errors import InputError
from boltz.data.arrays import compact
from boltz.data.dataset import Table
from boltz.data.haplotypes import _records

ALPHABET = "-ACDEFGHIKLMNPQRSTVWY"

_FOREIGN = re.compile(r"[^A-Za-z?-]")
_CODES = np.full(128, np.nan, np.float32)  # B, J, O, U, X, Z and ? stay unknown
_CODES[list(ALPHABET.encode())] = range(len(ALPHABET))
_NUCLEOTIDE_SHARE = 0.9  # proteins have about 0.26 of these letters
_FEW_LETTERS = 20  # a peptide may have no others by chance

_log = logging.getLogger("boltz")


class _Sequence(NamedTuple):
    line: int  # of its header
    parts: list[str]


def read_fasta(path: Path) -> Table:
    """One row of codes in `ALPHABET` for each sequence. The file may be compressed with gzip."""
    sequences = _sequences(path)
    lines, texts = [x.line for x in sequences], ["".join(x.parts) for x in sequences]
    _check_not_nucleotides(path, "".join(texts).upper())
    _check_one_case(path, lines, texts)
    for line, text in zip(lines, texts, strict=True):
        if not text:
            raise InputError(f"{path}, row {line}: no sequence follows this header. Remove it.")
        if len(text) != len(texts[0]):
            raise InputError(
                f"{path}, row {line}: this sequence has {len(text)} sites, but the one at row "
                f'{lines[0]} has {len(texts[0])}. Align the sequences, with "-" for a gap. If '
                "they are aligned, check that the file is whole."
            )
    codes = _CODES[np.frombuffer("".join(texts).upper().encode(), np.uint8)]
    if count := np.isnan(codes).sum():
        _log.info("%s: B, J, O, U, X, Z and ? are read as unknown (%d found).", path, count)
    return Table(compact(codes.reshape(len(texts), -1)), str(path), None, np.array(lines))


def _sequences(path: Path) -> list[_Sequence]:
    found: list[_Sequence] = []
    for line, words in _records(path):
        text = "".join(words)
        if text.startswith(">"):
            found.append(_Sequence(line, []))
        elif not found:
            raise InputError(
                f"{path}, row {line}: found {' '.join(words)[:40]!r}, but FASTA begins with a "
                'header. Put a line such as ">name" above each sequence, and nothing else.'
            )
        elif foreign := _FOREIGN.search(text):
            site = sum(map(len, found[-1].parts)) + foreign.start() + 1
            remedy = (
                'If it is a gap, write "-". If this is A2M, delete the inserts: every "." and '
                "every lower-case letter of the sequences."
                if foreign[0] == "."
                else 'A sequence holds only letters, and "-" for a gap. Remove anything else.'
            )
            raise InputError(f"{path}, row {line}: found {foreign[0]!r} at site {site}. {remedy}")
        else:
            found[-1].parts.append(text)
    if not found:
        raise InputError(f"{path}: the file is empty. Give at least one sequence.")
    return found


def _check_one_case(path: Path, lines: list[int], texts: list[str]) -> None:
    """Beside capitals, lower case may mean an insert, which is no site, or a masked residue."""
    if all(text == text.lower() for text in texts):
        return
    for line, text in zip(lines, texts, strict=True):
        if lower := re.search("[a-z]", text):
            raise InputError(
                f"{path}, row {line}: this sequence has {lower[0]!r} at site {lower.start() + 1}, "
                "in a file with capitals. If lower case marks inserts, as in A2M and A3M, delete "
                "those letters. If not, write them as capitals."
            )


def _check_not_nucleotides(path: Path, text: str) -> None:
    letters = len(text) - sum(map(text.count, "-?X"))  # X masks nucleotides too
    if sum(map(text.count, "ACGTUN")) <= _NUCLEOTIDE_SHARE * letters:
        return
    if letters >= _FEW_LETTERS:
        raise InputError(
            f"{path}: nearly every letter is A, C, G, T, U or N, so this looks like DNA or RNA, "
            "but FASTA is read as protein. Save the sites as codes from 0, in a .npy or .csv file."
        )
    _log.warning("%s: these letters could be DNA or RNA, but are read as protein.", path)
