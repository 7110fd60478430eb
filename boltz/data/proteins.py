"""How the residues of a focus sequence are numbered, and how mutants are named.

The focus's residues count from 1, or from 39 if its ID ends in `/39-91`; `/91-39` counts down. A
gap has no number. An insert's residues count, but are not modelled. A sequence that does not fill
its range is refused, since inserts were removed; with no range, that cannot be noticed. The ID may
lack its range or its version, differ in case, or be one part of `sp|P00974|BPT1_BOVIN`, so long as
one sequence fits.

Mutants may be named as in ProteinGym, MaveDB (HGVS), Enrich2 or dms_variants:

| Name | Is |
|---|---|
| `A12G`, `Ala12Gly`, `p.Ala12Gly`, `NP_000050.2:p.Ala12Gly` | A substitution |
| `A12G:C15T`, `p.[Ala12Gly;Cys13Asp]`, `p.Ala12_Cys13delinsGlyAsp` | One double mutant |
| `n.12A>G`, `r.12a>g`, `c.12_14del` | A change of nucleotides |
| `A12-`, `A12del`, `p.Ala12_Cys15del` | Gaps at those sites |
| `WT`, `_wt`, `_sy`, `p.=`, `p.Ala12=`; an empty cell of `aa_substitutions` | The wild type |
| `V23*`, `p.Val23Ter`, `V23X`, `p.Met1?` | A stop or an unknown outcome, with no score |
| `p.His7_Gln8insSer`, `p.Cys5dup`, `p.Val23fs` | A change of length, with no score |

A file with no header has one mutant on each line, whose parts are joined by `:`, `/`, `+`, `,`, `;`
or spaces. A table, as text or `.xlsx`, has them in the first that it fills of the columns `mutant`,
`mutation`, `variant`, `hgvs_pro`, `aa_substitutions` (or `aa_change` and the like) and `hgvs_nt`.
"""

import dataclasses
import difflib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boltz.core.errors import InputError, some
from boltz.data import alignments, delimited, readers, sheets, spelling
from boltz.data.alignments import GAPS, Sequence
from boltz.data.arrays import source_width
from boltz.data.cells import Dialect
from boltz.data.files import encoding_of, is_marked, open_lines
from boltz.data.layout import Record
from boltz.data.options import Options
from boltz.data.schema import Schema

_RANGE = re.compile(r"(.+)/([0-9]+)-([0-9]+)")
_COLUMN = (  # the names of a column of mutants, by preference
    r"mutants?",
    r"mutations?",
    r"variants?",
    r"hgvs_?p(ro(tein)?)?",
    r"(aa|amino_acid|protein)_?(substitution|mutation|change|variant)s?",
    r"substitutions?|hgvs(_nt)?",
)
_TITLES = 100  # rows, within which a header is looked for
_WILD = r"_?wt|wild[ _-]?type|_sy|syn(onymous)?|="
_NO_NAME = ("", "na", "n/a", "nan", "none", "null")
_RESIDUE = r"[A-Za-z]{3}|\D"
_AT_RESIDUES = re.compile(rf"({_RESIDUE})(\d{{1,12}})(?:_({_RESIDUE})(\d{{1,12}}))?(\D.*)")
_AT_BASES = re.compile(r"(\d{1,12})(?:_(\d{1,12}))?(?:([A-Za-z])>(?=.$)|(?=del|ins|dup|=))(.+)")
_OUTSIDE_EXONS = re.compile(r"(?=.*([*+-]\d))[\d_*+-]+([A-Za-z]>[A-Za-z]|(del|ins|dup)[A-Za-z]*)")
_NO_STATES = {  # what follows the position, in changes that no aligned sequence can show
    rf"({_RESIDUE})?fs.*": "a frameshift",
    rf"({_RESIDUE})?ext.*": "an extension",
    r"ins.*|dup[a-z]*": "an insertion",
}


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
    found = _sequences(path, options, annotations=name is not None)
    source, sequence = next(found) if name is None else _named(path, found, name)
    assert options.like is not None
    where = f"{source}, row {sequence.line}"
    focus = focus_of(sequence.name, sequence.text, options.like, where, sequence.sites)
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
    width = source_width(like)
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


def _sequences(path: Path, options: Options, annotations: bool) -> Iterator[tuple[Path, Sequence]]:
    splits = readers.split_files(path) if path.is_dir() else {"train": [path]}
    if not path.exists() or "train" not in splits:
        raise InputError(f"{path}: found no such file, and no training file. Give the alignment.")
    for file in (x for name in ("train", "valid", "test") for x in splits.get(name, ())):
        kind = readers.format_of(file, options.format)
        if kind not in ("fasta", "a2m", "stockholm", "aln"):
            raise InputError(f"{file} is not an alignment. Give one, or name its --format.")
        found = (alignments.records if annotations else alignments.sequences)(file, options, kind)
        if (first := next(found, None)) is None:
            raise InputError(f"{file}: the file is empty, or has no sequence. Give the alignment.")
        yield from ((file, x) for x in itertools.chain([first], found))


def _spellings(name: str) -> tuple[list[str], ...]:
    """What may stand for an ID, from the most exact to the least."""
    span = _RANGE.fullmatch(name)
    bare = span[1] if span else name
    parts = [bare, *bare.split("|"), re.sub(r"\.[0-9]+$", "", bare)]
    parts += [x + name.removeprefix(bare) for x in parts]
    return [name], [bare], parts, [x.lower() for x in parts]


def _named(
    path: Path, sequences: Iterator[tuple[Path, Sequence]], given: str
) -> tuple[Path, Sequence]:
    wanted = "".join(given.strip().removeprefix(">").split()[:1])
    matches: dict[int, list[tuple[Path, Sequence]]] = {}
    names: dict[str, str] = {}
    for found in sequences:
        spellings = _spellings(name := found[1].name)
        names |= dict.fromkeys(spellings[2], name)
        for rank, texts in enumerate(spellings):
            if (wanted.lower() if rank == 3 else wanted) in texts:
                matches.setdefault(rank, []).append(found)
    if not matches:
        close = dict.fromkeys(names[x] for x in difflib.get_close_matches(wanted, names, 3))
        hint = f"Did you mean {' or '.join(close)}?" if close else ""
        raise InputError(
            f"{path} has no sequence with the focus ID {given!r}. "
            + (hint or f"Give one of its IDs: {some([*dict.fromkeys(names.values())], 3)}.")
        )
    best = matches[min(matches)]
    if len({(x.name, x.text) for _, x in best}) > 1:
        listing = some([f"{x.name} (row {x.line})" for _, x in best], 6)
        raise InputError(
            f"{path}: the focus ID {given!r} fits {len(best)} sequences: {listing}. Give the whole "
            "of an ID that only one has."
        )
    return best[0]


class Change(NamedTuple):
    """One part of a mutant's name."""

    text: str
    positions: range = range(0)
    old: tuple[tuple[int, str], ...] = ()  # the wild type's letters that it names
    new: str = ""  # a letter for each position or one for all, with "*" for a stop; "" is no change
    of: str = ""  # "amino acids" or "nucleotides", if the notation tells
    obstacle: str = ""  # why no model can score it


def changes_of(name: str) -> list[Change] | None:
    """The parts of a name such as A12G:C15T or p.[Ala12Gly;Cys15Ter]. None if it is unreadable.

    >>> [(x.old, x.new) for x in changes_of("p.[Ala12Gly;Cys15Ter]")]
    [(((12, 'A'),), 'G'), (((15, 'C'),), '*')]
    """
    if name.lower() in _NO_NAME:
        return [Change(name, obstacle="no name")]
    reference = re.match(r"([\w.()-]+):(?=[pcgnr]\.)", name)  # as in NP_000050.2:p.Ala12Gly
    if reference and not changes_of(reference[1]):
        name = name[reference.end() :]
    if name.count("[") > 1 or name.count("[") != name.count("]"):  # two alleles are two sequences
        return None
    bare = re.sub(r"\b[pcgnr]\.|[][()]", "", name)
    if re.fullmatch(_WILD, bare, re.IGNORECASE):
        return []
    # Between digits, "+" is the offset into an intron.
    parts = dict.fromkeys(filter(None, re.split(r"[:,;/\s]|(?<!\d)\+|\+(?!\d)", bare)))
    found = [change for x in parts if (change := _change(x, protein="p." in name))]
    return found if 0 < len(found) == len(parts) else None


def _change(text: str, protein: bool) -> Change | None:
    if text in ("=", "?") or (protein and text == "0"):  # HGVS: the same, unknown, and no protein
        return Change(text, obstacle="" if text == "=" else "an unknown outcome")
    if not protein and _OUTSIDE_EXONS.fullmatch(text):
        return Change(text, of="nucleotides", obstacle="a position outside the sequence")
    if not protein and (match := _AT_BASES.fullmatch(text)):
        start, end, first, rest = match.groups()
        last, of = None, "nucleotides"
    elif match := _AT_RESIDUES.fullmatch(text):
        first, start, last, end, rest = match.groups()
        of = "amino acids" if protein or len(first) == 3 else ""
    else:
        return None
    positions = range(int(start), int(end or start) + 1)
    old = tuple((int(at), _letter(x)) for at, x in ((start, first), (end, last)) if x)
    if not positions or not all(x for _, x in old):
        return None
    change = Change(text, positions, old, of=of)
    if rest == "=":
        return change
    if rest.lower().startswith("delins"):
        new = [*map(_letter, re.findall(r"\*|..." if len(first or "") == 3 else ".", rest[6:]))]
        obstacle = "a change of length" if len(new) != len(positions) else ""
        return change._replace(new="".join(new), obstacle=obstacle) if new and all(new) else None
    if re.fullmatch(r"del[a-z]*|Δ", rest, re.IGNORECASE):
        return change._replace(new="-")
    for pattern, obstacle in _NO_STATES.items():
        if re.fullmatch(pattern, rest, re.IGNORECASE):
            return change._replace(obstacle=obstacle)
    return change._replace(new=_letter(rest)) if _letter(rest) and not end else None


def _letter(residue: str) -> str:
    """Of a name of one letter or three, or "" if it is none."""
    from Bio.Data.IUPACData import protein_letters_3to1_extended

    if residue.lower() in ("ter", "stop"):
        return "*"
    return residue if len(residue) == 1 else protein_letters_3to1_extended.get(residue.title(), "")


@dataclasses.dataclass(frozen=True)
class Mutants:
    """The rows of a source, whose column `column` names a mutant."""

    rows: list[list]
    header: tuple[str, ...] = ("mutant",)
    column: int = 0
    source: str | None = None
    lines: tuple[int, ...] = ()
    dialect: Dialect = dataclasses.field(default_factory=Dialect)

    @property
    def names(self) -> list[str]:
        """A list of substitutions that is empty, as dms_variants writes it, is the wild type."""
        blank = "WT" if "substitutions" in self.header[self.column].lower() else ""
        return [spelling.text_of(row[self.column]) or blank for row in self.rows]

    def place(self, row: int) -> str:
        """What a message about a row begins with."""
        return f"{self.source}, row {self.lines[row]}: " if self.source else ""

    def numbers(self, name: str) -> np.ndarray:
        """The column with that heading, and NaN for its unknown entries."""
        if self.header.count(name) != 1:
            raise InputError(
                f"{self.source or 'The list of mutants'} has no one column headed {name!r}. Its "
                f"columns are {some([*map(repr, self.header)], 20)}."
            )
        cells = [row[self.header.index(name)] for row in self.rows]

        def place(cell: Any) -> str:
            return f'{self.place(cells.index(cell)).removesuffix(": ")}, column "{name}"'

        texts = [x for x in cells if isinstance(x, str)]
        remedy = "Write the column with a decimal point, and nothing between its thousands."
        mark = spelling.decimal_mark(texts, place, self.dialect.delimiter, None, remedy)
        found = [*map(spelling.Spelling(mark).number, cells)]
        if None in found:
            word = cells[found.index(None)]
            raise InputError(f"{place(word)}: found {word!r}. Give a number, or leave it empty.")
        return np.array(found)


def read_mutants(path: Path) -> Mutants:
    """Text or a workbook. With no header, each line is one mutant."""
    if readers.format_by_suffix(path) == "xlsx":
        with sheets.records_of(path, Options()) as (source, found):
            return _table(source, list(found), Dialect(marked=True))
    with open_lines(path, encoding := encoding_of(path)) as file:
        lines = list(file)
    texts = [line.partition("#")[0].strip().strip(",;").replace('"', "") for line in lines]
    # The header tells the separator. The rows cannot, since multiple mutants hold , ; and spaces.
    for delimiter, top in itertools.product("\t;,| ", range(_top(texts))):
        if _is_header(lines[top : top + _TITLES], delimiter):
            first, *rest = delimited.records_of(lines[top:], delimiter, str(path), top + 1)
            rest = [x for x in rest if x[1] and not x[1][0].startswith("# ")]
            marks = (spelling.marks_for(cell) for _, row in rest for cell in row)
            decimal = "," if delimiter != "," and "," in marks else "."
            dialect = Dialect(delimiter, decimal, is_marked(path, encoding))
            return _table(str(path), [first, *rest], dialect)
    return _table(str(path), [(n, [x]) for n, x in enumerate(texts, 1)], Dialect())


def _columns(row: list) -> list[int]:
    """Those of a header that may hold mutants, the likeliest first."""
    texts = [re.sub(r"[ .-]", "_", spelling.text_of(x).lower().strip('#" ')) for x in row]
    return [i for name in _COLUMN for i, text in enumerate(texts) if re.fullmatch(name, text)]


def _top(texts: list[str]) -> int:
    """How many rows may be titles or the header: those above the first mutant."""
    placed = [any(x.positions for x in changes_of(text) or ()) for text in texts[:_TITLES]]
    return [*placed, True].index(True)


def _is_header(lines: list[str], delimiter: str) -> bool:
    """The words of a title or a comment do not line up with the row below."""
    separator = delimiter.strip(" ") or None
    row, below = (x.split(separator) for x in (lines[0], next(filter(str.strip, lines[1:]), "")))
    if delimiter == " ":
        lined_up = len(below) == len(row) and row[:1] != ["#"]
    else:
        lined_up = len(below) >= len(row) or not row[0].startswith("#")
    return len(row) > 1 and lined_up and bool(_columns(row))


def _table(source: str, records: list[Record], dialect: Dialect) -> Mutants:
    records = [record for record in records if not sheets.is_blank(record[1])]
    above = records[: _top([spelling.text_of(row[0]) for _, row in records[:_TITLES]])]
    top, columns = next(((i, y) for i, x in enumerate(above) if (y := _columns(x[1]))), (-1, [0]))
    header = ["mutant"] if top < 0 else [*map(spelling.text_of, records[top][1])]
    if not (body := records[top + 1 :]):
        raise InputError(f"{source}: found no mutants. Give one on each line, such as A12G.")
    while not header[-1] and all(sheets.is_blank(row[len(header) - 1 :]) for _, row in body):
        header.pop()
    for line, row in body:
        if not sheets.is_blank(row[len(header) :]):
            raise InputError(
                f"{source}, row {line}: the row has {len(row)} cells, but the header has "
                f'{len(header)}. Head a table with its names, one of them "mutant", and join the '
                "parts of a multiple mutant with colons."
            )
    rows = [[*row, *[None] * len(header)][: len(header)] for _, row in body]
    # MaveDB has the columns hgvs_pro and hgvs_nt, whichever of them it fills.
    filled = (
        i for i in columns if any(spelling.text_of(x[i]).lower() not in _NO_NAME for x in rows)
    )
    if (column := next(filled, None)) is None:
        raise InputError(f'{source}: the column "{header[columns[0]]}" is empty. Name the mutants.')
    return Mutants(rows, tuple(header), column, source, tuple(x for x, _ in body), dialect)
