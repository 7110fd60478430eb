"""One sequence of an alignment, and the number of its residue at each site."""

import dataclasses
import difflib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from boltz.core.errors import InputError
from boltz.data import recognition
from boltz.data.folders import split_files
from boltz.data.formats import fasta, stockholm
from boltz.data.formats.alignment import Sequence
from boltz.data.formats.blocks import expected_width
from boltz.data.options import Options
from boltz.data.schema import Schema
from boltz.data.selection import some

GAPS = "-.~"
_RANGE = re.compile(r"(.+)/([0-9]+)-([0-9]+)")

_Found = tuple[Path, Sequence, np.ndarray | None]  # the last marks the sites, if the file does


@dataclasses.dataclass(frozen=True)
class Focus:
    """A sequence, as a model sees it.

    Attributes:
        name: Its ID.
        letters: One for each of the model's sites.
        numbers: That of its residue at each site, or None where it has a gap.
        unmodelled: The numbers of its other residues, such as those of inserts.
    """

    name: str
    letters: str
    numbers: tuple[int | None, ...]
    unmodelled: frozenset[int] = frozenset()

    def by_sites(self) -> "Focus":
        """The same letters, numbered by the model's sites from 1."""
        return Focus(self.name, self.letters, tuple(range(1, len(self.letters) + 1)))


def read_focus(path: Path, name: str | None, options: Options) -> Focus:
    """The sequence `name` of a file or a folder of splits, numbered by its own residues; or else
    the first, numbered by the sites. `options.like` has the model's columns."""
    found = _sequences(path, options)
    source, sequence, sites = next(found) if name is None else _named(path, found, name)
    assert options.like is not None
    where = f"{source}, row {sequence.line}"
    focus = focus_of(sequence.name, sequence.text, options.like, where, sites)
    if name is None:
        return focus.by_sites()
    count = len(focus.unmodelled) + sum(x is not None for x in focus.numbers)
    if (span := _RANGE.fullmatch(focus.name)) and abs(int(span[3]) - int(span[2])) + 1 != count:
        raise InputError(
            f"{where}: {focus.name} has {count} residues here, but its range spans "
            f"{abs(int(span[3]) - int(span[2])) + 1}, so their numbers cannot be told. Give an A2M "
            "or Stockholm file that keeps its inserts as --data, or correct the range. Without "
            "--focus, the sites are numbered from 1."
        )
    return focus


def focus_of(
    name: str, text: str, like: Schema, where: str, sites: np.ndarray | None = None
) -> Focus:
    """`text` has a letter for each site, and may have inserts as A2M and A3M write them."""
    width = expected_width(like)
    if sites is None:
        sites = np.array([len(text) == width or not (x.islower() or x == ".") for x in text], bool)
    if sites.sum() != width:
        raise InputError(
            f"{where}: {name[:40]!r} has {sites.sum() or len(text)} sites, but the model's "
            f'alignment has {width}. Align it as that was, with "-" for a gap.'
        )
    span = _RANGE.fullmatch(name)
    first, step = (int(span[2]), 1 if int(span[2]) <= int(span[3]) else -1) if span else (1, 1)
    residues = np.array([x not in GAPS for x in text])
    counted = [first + step * (int(count) - 1) for count in residues.cumsum()]
    places = np.flatnonzero(sites)[list(like.picked[1:]) if like.picked else slice(None)]
    numbers = tuple(counted[x] if residues[x] else None for x in places)
    others = frozenset(counted[x] for x in np.flatnonzero(residues) if counted[x] not in numbers)
    return Focus(name, "".join(text[x] for x in places), numbers, others)


def _sequences(path: Path, options: Options) -> Iterator[_Found]:
    if not path.exists():
        raise InputError(f"{path}: found no such file. Give the alignment, such as family.fasta.")
    splits = split_files(path) if path.is_dir() else {"train": [path]}
    if "train" not in splits:
        raise InputError(f"{path}: found no training file in this folder. Give the alignment.")
    for file in (x for name in ("train", "valid", "test") for x in splits.get(name, ())):
        kind = recognition.format_of(file, options.format)
        if kind == "stockholm":
            sequences, sites, _ = stockholm.with_inserts(file, options)
            for x in sequences:
                yield file, x._replace(text=x.text.replace("_", "-")), sites
        elif kind in ("fasta", "a2m"):
            yield from ((file, x, None) for x in fasta.with_inserts(file, options, quiet=True))
        else:
            raise InputError(
                f"{file} is not an alignment. Give FASTA, A2M, A3M or Stockholm, or name its "
                "--format."
            )


def _spellings(name: str) -> tuple[list[str], ...]:
    """What may stand for an ID, from the most exact to the least."""
    span = _RANGE.fullmatch(name)
    bare = span[1] if span else name
    parts = [bare, *bare.split("|"), re.sub(r"\.[0-9]+$", "", bare)]
    parts += [x + name.removeprefix(bare) for x in parts]
    return [name], [bare], parts, [x.lower() for x in parts]


def _named(path: Path, sequences: Iterator[_Found], given: str) -> _Found:
    wanted = "".join(given.strip().removeprefix(">").split()[:1])
    matches: dict[int, list[_Found]] = {}
    names: dict[str, str] = {}
    for found in sequences:
        spellings = _spellings(name := found[1].name)
        for text in spellings[2]:
            if text == name or "/" in wanted or "/" not in text:
                names.setdefault(text, name)
        for rank, texts in enumerate(spellings):
            if (wanted.lower() if rank == 3 else wanted) in texts:
                matches.setdefault(rank, []).append(found)
                break
    if not matches:
        close = dict.fromkeys(names[x] for x in difflib.get_close_matches(wanted, names, 3))
        hint = f"Did you mean {' or '.join(close)}?" if close else ""
        raise InputError(
            f"{path} has no sequence with the focus ID {given!r}. "
            + (hint or f"Give one of its IDs: {some([*dict.fromkeys(names.values())], 3)}.")
        )
    best = matches[min(matches)]
    if len({(x.name, x.text) for _, x, _ in best}) > 1:
        listing = some([f"{x.name} (row {x.line})" for _, x, _ in best], 6)
        raise InputError(
            f"{path}: the focus ID {given!r} fits {len(best)} sequences: {listing}. Give the whole "
            "of an ID that only one has."
        )
    return best[0]
