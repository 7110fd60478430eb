"""Aligned sequences: FASTA, A2M, A3M, Stockholm (`.sto`), `.aln`, and haplotypes (`.hapt`).

Each site is a categorical column, and each sequence's name is the metadata column `id`. Lines that
begin with `#` are comments. HH-suite's annotations, such as `ss_pred`, are left out, and so is a
consensus: one called `Consensus`, or a first sequence called `NAME_consensus` or `Cons-NAME` if the
second is not. A FASTA file that was cut between two sequences cannot be told from a whole one.

| `--alphabet` | Letters, in the order of their codes | Read as unknown |
|---|---|---|
| `protein` | `-ACDEFGHIKLMNPQRSTVWY` | `BJOUXZ?` |
| `rna` | `-ACGU`, with T read as U | `BDHKMNRSVWXY?` |
| `dna` | `-ACGT`, with U read as T | `BDHKMNRSVWXY?` |
| Your own, such as `01` | As given | `?` |

`.` and `~` are gaps too, and any other character is refused. Without the flag, the alphabet is the
model's, or is told from the letters, which can mistake short peptides for nucleotides.

- **A2M and A3M** mark inserts by lower case and `.`, which are left out. A file that is named as
  FASTA often holds A2M, so its content decides, or else the model's width. `--format=a2m` settles
  it, and `--format=fasta` keeps every column, whatever its case.
- **Stockholm** needs a blank line between blocks. Insert columns are left out: those with a gap in
  `#=GC RF`, or, with no such line and no column of mixed case, those of lower case and dots.
  `--variable` picks one of several alignments by its ID, its accession or its number from 1.
- **`.aln`** is FASTA if it has headers such as `>name`; Clustal, with no inserts, if a line begins
  with a program's name, such as `CLUSTAL` or `MUSCLE`; and else one bare sequence on each line.
- **Haplotypes** are lines such as `Real HG00096_A 1 0 NA 1`: the metadata columns `kind` and `id`,
  and then alleles of 0 or 1, with `NA`, `?` or `.` for unknown.
"""

import dataclasses
import functools
import io
import itertools
import logging
import re
import string
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boltz.core.errors import InputError, some
from boltz.data import limits, stored
from boltz.data.arrays import source_width
from boltz.data.files import damage, open_lines
from boltz.data.options import Options
from boltz.data.schema import Schema
from boltz.data.table import MetadataColumn, Table

PROTEIN, RNA, DNA = "-ACDEFGHIKLMNPQRSTVWY", "-ACGU", "-ACGT"
GAPS = "-.~"
FOREIGN = -1  # the code of a character that has no meaning
BLOCK = 1 << 20  # letters at a time

_WORDS = {PROTEIN: "protein", RNA: "RNA", DNA: "DNA"}
_AMBIGUOUS = {PROTEIN: "BJOUXZ", RNA: "BDHKMNRSVWXY", DNA: "BDHKMNRSVWXY"}  # IUPAC's, and X
_FEW_LETTERS = 20  # a peptide may have only A, C, G and T by chance
_WITHOUT_INSERTS = str.maketrans("", "", string.ascii_lowercase + ".")
_ONLY_INSERTS = str.maketrans(string.ascii_letters, "." * 26 + "-" * 26)
_ANNOTATION = re.compile(r"(ss|sa|aa)_(dssp|pred|conf|cons)")  # HH-suite writes them as sequences
_CONSENSUS = re.compile(r"(?i:(.*_)?consensus)|Cons-.*")
_BARE = ("Consensus", "consensus", "_Consensus", "_consensus")
_CLUSTAL = re.compile(r"(CLUSTAL[WX]?|MUSCLE|PROBCONS|MSAPROBS|Kalign|Biopython)\b")
_REFERENCE = "#=GC_RF"  # the name of the line that marks Stockholm's sites
_ALLELES = {"0": r"0(\.0*)?(e[+-]?0+)?", "1": r"1(\.0*)?(e[+-]?0+)?", "?": r"[.?]|na|n/a|nan"}
_ALIGN = 'Align the sequences, with "-" for a gap, or check that the file is whole.'
_HAPLOTYPE = (
    "a line must hold a word, an ID and alleles of 0, 1 or NA, with spaces between. Put "
    '"#" before a header, split genotypes in two, and name a table with no labels .txt.'
)

_log = logging.getLogger("boltz")


class Sequence(NamedTuple):
    line: int  # where it begins
    name: str
    text: str  # with any inserts
    sites: np.ndarray | None = None  # which letters are no inserts, where the file says so


# Readers. Every format gives records of a name and a text. One path then decides which of them are
# sequences, which of their letters are sites, and the code of each letter.


def read_alignment(path: Path, options: Options, kind: str) -> Table:
    by_case = kind == "a2m" or (kind != "stockholm" and _has_inserts(path, options, kind))
    inserted = 0

    def without_inserts() -> Iterator[Sequence]:
        nonlocal inserted
        for line, name, text, sites in sequences(path, options, kind, report=True):
            kept = text.translate(_WITHOUT_INSERTS) if by_case else text
            if sites is not None:
                kept = _bytes(text)[sites].tobytes().decode()
            if len(kept) < len(text):
                inserted += len(text) - len(kept) - sum(text.count(x) - kept.count(x) for x in GAPS)
            yield Sequence(line, name, kept)

    case = ' Lower case and "." count as inserts; if they are sites, give --format=fasta.' * by_case
    table = _table(path, without_inserts(), options, _ALIGN + case)
    if inserted:
        _log.info("%s: %d inserted residues are left out.", path, inserted)
    return table


read_fasta, read_a2m, read_aln, read_stockholm = (
    functools.partial(read_alignment, kind=kind) for kind in ("fasta", "a2m", "aln", "stockholm")
)


def read_haplotypes(path: Path, options: Options) -> Table:
    """The text of Yelmen et al. (2021): on each line a kind, an ID, and then the alleles."""
    kinds: list[str] = []

    def haplotypes() -> Iterator[Sequence]:
        for line, text in _lines(path, options, comments="#"):
            cells = text.replace('"', "").split()  # R quotes its words
            alleles = {cell: _allele(cell) for cell in set(cells[2:])}
            if not (alleles and all(alleles.values()) and cells[0].strip("+-.0123456789")):
                at = next((i for i, x in enumerate(cells[2:], 2) if not alleles[x]), 0)
                raise _found(
                    path, f"{line}, column {at + 1}", cells[at] if at else text, _HAPLOTYPE
                )
            kinds.append(cells[0])
            yield Sequence(line, cells[1], "".join(map(alleles.__getitem__, cells[2:])))

    table = _table(path, haplotypes(), Options(alphabet="01"), "Write NA for an unknown allele.")
    if all(map(_allele, table.metadata[0].cells)):
        raise InputError(f"{path}: the second column holds only alleles, but {_HAPLOTYPE}")
    _log.info("%s: the first two columns are labels, and are not modelled.", path)
    metadata = (MetadataColumn("kind", np.array(kinds, object), "other"), *table.metadata)
    return dataclasses.replace(table, schema=Schema(table.schema.width), metadata=metadata)


def _allele(cell: str) -> str:
    return next((x for x, form in _ALLELES.items() if re.fullmatch(form, cell.lower())), "")


def _table(path: Path, found: Iterable[Sequence], options: Options, remedy: str) -> Table:
    lines: list[int] = []
    names: list[str] = []
    counts = np.zeros(128, np.int64)

    def blocks() -> Iterator[np.ndarray]:
        aligned = _aligned(path, found, remedy)
        for first in aligned:
            block = [first, *itertools.islice(aligned, BLOCK // (len(first.text) + 64))]
            lines.extend(x.line for x in block)
            names.extend(x.name for x in block)
            letters = _bytes("".join(x.text for x in block))
            counts[:] += np.bincount(letters, minlength=128)
            yield letters.reshape(len(block), -1)

    # The alphabet is known only after the last letter, so letters wait as bytes.
    text = stored.gather(blocks())
    alphabet = choose_alphabet(str(path), counts, options)
    codes = codes_of(alphabet)
    if counts[foreign := codes == FOREIGN].any():
        rows = enumerate(itertools.chain.from_iterable(stored.chunks(text)))
        row, letters = next((i, x) for i, x in rows if foreign[x].any())
        bad = Sequence(lines[row], names[row], letters.tobytes().decode())
        raise _bad_letter(path, bad, int(foreign[letters].argmax()), describe(alphabet))
    for letter, meaning in _other_letters(alphabet).items():
        if total := _count(counts, letter):
            _log.info('%s: "%s" is read as %s (%d).', path, letter, meaning or "unknown", total)
    return Table(
        values=stored.gather(codes[block] for block in stored.chunks(text)),
        source=str(path),
        lines=np.array(lines),
        schema=Schema(text.shape[1], alphabet=alphabet),
        metadata=(MetadataColumn("id", np.array(names, object), "id"),),
    )


def _aligned(path: Path, found: Iterable[Sequence], remedy: str) -> Iterator[Sequence]:
    """`found`, if there are any, and they are ASCII and all of one length."""
    first = None
    for count, sequence in enumerate(found, 1):
        first, text = first or sequence, sequence.text
        if not text.isascii():
            raise _bad_letter(path, sequence, [*map(str.isascii, text)].index(False), "ASCII")
        if not text or len(text) != len(first.text):
            other = f", but the one at row {first.line} has {len(first.text)}" * (count > 1)
            raise InputError(
                f"{path}, row {sequence.line}: the sequence {sequence.name[:40]!r} has "
                f"{len(text) or 'no'} sites{other}. {remedy}"
            )
        limits.check_shape(str(path), count, len(text))
        yield sequence
    if first is None:
        raise InputError(f"{path}: the file is empty, or has no sequence. Give at least one.")


def _bad_letter(path: Path, sequence: Sequence, site: int, alphabet: str) -> InputError:
    return InputError(
        f"{path}, row {sequence.line}: found {sequence.text[site]!r} at site {site + 1} of the "
        f'sequence {sequence.name[:40]!r}, but it is not in {alphabet}. Write "-" for a gap and '
        '"?" for an unknown site, or give --alphabet: protein, rna, dna, or all the letters.'
    )


def _found(path: Path, row: int | str, text: str, wanted: str) -> InputError:
    return InputError(f"{path}, row {row}: found {text[:40]!r}, but {wanted}")


def _bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


# Records


def records(path: Path, options: Options, kind: str) -> Iterator[Sequence]:
    """Every record of a file of the format `kind`, with its inserts."""
    if kind == "stockholm":
        return _stockholm(path, options)
    # FASTA wraps its lines, so a file that is merely named as FASTA needs its headers.
    if kind == "aln" or options.format:
        top = [text for _, text in itertools.islice(_lines(path, options), 100)]
        if not any(text[0] == ">" for text in top):
            return (_clustal if any(map(_CLUSTAL.match, top)) else _nameless)(path, options)
    return _fasta(path, options)


def sequences(path: Path, options: Options, kind: str, report: bool = False) -> Iterator[Sequence]:
    """The records that are neither annotations nor a consensus.

    HH-suite's NAME_consensus comes first. Genomes that were assembled from reads have such names
    too, but then several do, and they are sequences.
    """
    top = list(itertools.islice(found := records(path, options, kind), 16))
    first = [x for x in top if not _ANNOTATION.fullmatch(x.name)][:2]
    leads = [bool(_CONSENSUS.fullmatch(x.name)) for x in first] == [True, False]
    several = all(x.name in _BARE for x in first)
    left_out = []
    for record in itertools.chain(top, found):
        consensus = (leads and record is first[0]) or (record.name in _BARE and not several)
        if consensus or _ANNOTATION.fullmatch(record.name):
            left_out.append(record.name)
        else:
            yield record
    if left_out and report:
        _log.info("%s: left out as annotations, and no sequences: %s.", path, some(left_out))


def _lines(path: Path, options: Options, comments: str = "#;") -> Iterator[tuple[int, str]]:
    """Those that are neither blank nor comments, with their numbers."""
    with open_lines(path, options.encoding) as lines:
        for number, line in enumerate(lines, 1):
            if (text := line.strip()) and text[0] not in comments:
                yield number, text


def _fasta(path: Path, options: Options) -> Iterator[Sequence]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    def numbered() -> Iterator[str]:
        """Biopython passes over all that precedes the first header, which may only be a title."""
        begun = False
        for line, text in _lines(path, options):
            begun = begun or text[0] == ">"
            if not begun and re.fullmatch(r"[A-Z\s.-]+|[A-Za-z.?-]+|.*>.*", text):
                remedy = 'Put "#" before a title. If each line is a sequence, give --format=aln.'
                raise _found(path, line, text, f'FASTA begins with a header, ">name". {remedy}')
            yield f">{line} {text[1:]}" if text[0] == ">" else text.replace("\t", "")

    for title, text in SimpleFastaParser(numbered()):
        line, *words = title.split(None, 2)
        yield Sequence(int(line), "".join(words[:1]), text)


def _nameless(path: Path, options: Options) -> Iterator[Sequence]:
    """As PSICOV and CCMpred take them. Each is named by its number from 1."""
    for count, (line, text) in enumerate(_lines(path, options), 1):
        if len(text.split()) > 1:
            wanted = "with no FASTA or Clustal header, a line is one sequence, with no name."
            raise _found(path, line, text, f'{wanted} Put "#" before a title.')
        yield Sequence(line, str(count), text)


def _clustal(path: Path, options: Options) -> Iterator[Sequence]:
    from Bio import AlignIO

    with open_lines(path, options.encoding) as file:
        below = itertools.dropwhile(lambda x: not _CLUSTAL.match(x[1].strip()), enumerate(file, 1))
        # Biopython refuses the marks of conservation once an editor has trimmed their spaces.
        lines = {n: x.rstrip() * bool(x.strip(" \t\n*:.")) for n, x in list(below)[1:]}
    with damage(str(path)):
        text = io.StringIO("\n".join(["CLUSTAL", *lines.values(), "\n"]))
        alignment = AlignIO.read(text, "clustal")
    for line, record in zip(filter(lines.get, lines), alignment, strict=False):
        yield Sequence(line, record.id, str(record.seq), np.ones(len(record), bool))


def _stockholm(path: Path, options: Options) -> Iterator[Sequence]:
    """The blocks are joined here. Biopython makes each "." a "-", which hides inserts, joins two
    sequences of one name, and does not say whose length differs."""
    found, block, declared = dict[str, Sequence](), set[str](), None
    for line, text in _chosen(path, options):
        name, *letters = re.sub(r"^#=GC\s+RF", _REFERENCE, text).split() or [""]
        if not name:
            block.clear()
        elif name == "#=GF":
            declared = letters[1]
        elif len(letters) != 1 or name in block:
            wanted = "a line must hold a name that is new in its block, and letters with no spaces."
            raise _found(path, line, text, f"{wanted} Put a blank line between blocks.")
        else:
            block.add(name)
            start, _, above, _ = found.get(name) or Sequence(line, name, "")
            found[name] = Sequence(start, name, above + letters[0].replace("_", "."))
    texts = {x.name: x.text for x in _aligned(path, found.values(), _ALIGN)}
    sites = _sites(texts.pop(_REFERENCE, ""), texts.values())
    if declared not in (None, str(len(texts))):  # no error: people delete sequences by hand
        _log.warning("%s: found %d sequences, but #=GF SQ says %s.", path, len(texts), declared)
    return (Sequence(found[x].line, x, re.sub("[.~]", "-", texts[x]), sites) for x in texts)


def _chosen(path: Path, options: Options) -> list[tuple[int, str]]:
    """The lines of the one Stockholm alignment that is wanted, with no annotation but RF and SQ."""
    names, kept, ended = list[list[str]](), list[tuple[int, str]](), True
    with open_lines(path, options.encoding) as lines:
        for line, text in enumerate(map(str.strip, lines), 1):
            if re.match(r"#\s+STOCKHOLM", text):
                if not ended:
                    break
                names, kept, ended = [*names, [str(len(names) + 1)]], [], False
            elif ended:
                if text and text[0] != "#":
                    wanted = 'an alignment begins with "# STOCKHOLM 1.0". Or name the --format.'
                    raise _found(path, line, text, wanted)
            elif ended := text == "//":
                if options.variable in names[-1]:
                    return kept
            elif named := re.match(r"#=GF\s+(ID|AC)\s+(\S+)", text):
                names[-1].append(named[2])
            elif re.match(r"(?!#)|#=GC\s+RF\s|#=GF\s+SQ\s", text):
                kept.append((line, text))
    if not ended:
        raise InputError(f'{path}, row {line}: found no "//", so it is truncated. Fetch it again.')
    if names[1:] or (names and options.variable is not None):
        lack = "" if options.variable is None else f", but none called {options.variable!r}"
        raise InputError(
            f"{path}: found {len(names)} alignments ({some([' '.join(x[:2]) for x in names])})"
            f"{lack}. Choose one with --variable, by its number or its ID."
        )
    return kept


# Inserts


def _sites(reference: str, texts: Iterable[str]) -> np.ndarray:
    """Of Stockholm: by #=GC RF; or else by case, if no column mixes it and some have each."""
    if reference.strip(GAPS):
        return np.array([mark not in GAPS for mark in reference])
    lower = upper = dash = np.zeros(1, bool)
    for letters in map(_bytes, texts):
        lower = lower | (letters >= ord("a")) & (letters <= ord("z"))
        upper = upper | (letters >= ord("A")) & (letters <= ord("Z"))
        dash = dash | (letters == ord("-"))
    if lower.any() and upper.any() and not (lower & upper).any():
        return upper | (dash & ~lower)
    return np.ones_like(upper)


def _has_inserts(path: Path, options: Options, kind: str) -> bool:
    """Whether a file that may be plain FASTA is an alignment only without lower case and dots."""
    letters = stated_alphabet(options) or ""
    if options.format == "fasta" or "." in letters or letters.lower() != letters != letters.upper():
        return False
    if not any("." in x or x != x.upper() for _, x in _lines(path, options) if x[0] != ">"):
        return False
    lengths, widths, patterns = set[int](), set[int](), set[int]()
    dots = lower = upper = False
    for _, _, text, sites in sequences(path, options, kind):
        if sites is not None:
            return False
        lengths.add(len(text))
        patterns.add(hash(pattern := text.translate(_ONLY_INSERTS)))
        widths.add(len(text) - pattern.count("."))
        dots, lower = dots or "." in text, lower or text != text.upper()
        upper = upper or text != text.lower()
    if not upper or not (dots or lower):
        return False
    if len(lengths) > 1 or len(widths) > 1:  # if both fail, the likelier one reports its fault
        inserts = len(widths) <= len(lengths)
    elif dots and (lower or len(patterns) > 1):
        inserts = len(patterns) == 1  # A2M's dots stand beside inserts, and never beside capitals
    elif (expected := source_width(options.like)) in lengths | widths:
        inserts = expected in widths
    else:
        raise InputError(
            f'{path}: found lower case or "." in every sequence. If they are inserts, give '
            f"--format=a2m ({min(widths)} sites). If they are residues and gaps, give "
            f"--format=fasta ({min(lengths)} sites)."
        )
    meaning, other = ("inserts", "fasta") if inserts else ("sites", "a2m")
    _log.info('%s: lower case and "." are read as %s. See --format=%s.', path, meaning, other)
    return inserts


# Alphabets


def stated_alphabet(options: Options) -> str | None:
    """The one that the user or the model asks for."""
    if options.alphabet is None:
        return options.like.alphabet if options.like else None
    text = str(options.alphabet)
    letters = {word.lower(): x for x, word in _WORDS.items()}.get(text.lower(), text)
    if not 2 <= len(set(letters)) == len(letters) or not all("!" <= x <= "~" for x in letters):
        raise InputError(
            f"--alphabet is {text!r}, but must be protein, rna, dna, or two or more different "
            "ASCII characters in the order of their codes, such as -ACGU."
        )
    return letters


def choose_alphabet(source: str, counts: np.ndarray, options: Options) -> str:
    """That of a file which has `counts` [128] of each character."""
    letters = _count(counts, "ABCDEFGHIJKLMNOPQRSTUVWYZ")  # X masks every kind of sequence
    share = _count(counts, "ACGTUN") / max(letters, 1)  # proteins have about 0.26
    # Heterozygous sites are written R, Y, ..., but no nucleotide has these letters.
    only_iupac = not _count(counts, "EFIJLOPQZ") and letters >= 5 * _FEW_LETTERS
    found = PROTEIN
    if share > 0.9 or (only_iupac and share > 0.5):
        found = RNA if _count(counts, "U") > _count(counts, "T") else DNA
    alphabet = stated_alphabet(options)
    if alphabet is None:
        level = logging.WARNING if found != PROTEIN and letters < _FEW_LETTERS else logging.INFO
        _log.log(level, "%s: read as %s, by its letters. See --alphabet.", source, _WORDS[found])
    elif alphabet == PROTEIN != found and letters >= _FEW_LETTERS and options.alphabet is None:
        _log.warning("%s looks like %s, but the model is of protein.", source, _WORDS[found])
    return alphabet or found


def codes_of(alphabet: str) -> np.ndarray:
    """[128]: the code of each character, NaN if it is unknown, or else `FOREIGN`."""
    others = _other_letters(alphabet).items()
    meanings = {x: alphabet.upper().index(y) if y else np.nan for x, y in others}
    meanings |= {x: code for code, x in enumerate(alphabet)}
    table = np.full(128, FOREIGN, np.float32)
    for letter, code in ({x.swapcase(): y for x, y in meanings.items()} | meanings).items():
        table[ord(letter)] = code
    return table


def describe(alphabet: str) -> str:
    return f'the {_WORDS[alphabet]} alphabet "{alphabet}"' if alphabet in _WORDS else repr(alphabet)


def named_alphabet(alphabet: str) -> str:
    """PROTEIN, RNA or DNA if it has their letters, in any order and with or without a gap."""
    letters = set(alphabet.upper()) - set("-.")
    return next((x for x in _WORDS if set(x[1:]) == letters), "")


def _other_letters(alphabet: str) -> dict[str, str]:
    """The letter that each stands for, or "" for unknown."""
    named = named_alphabet(alphabet)
    gap = next((x for x in "-." if x in alphabet), None)
    found = dict.fromkeys(_AMBIGUOUS.get(named, "") + "?", "") | {x: gap for x in GAPS if gap}
    found |= {RNA: {"T": "U"}, DNA: {"U": "T"}}.get(named, {})
    return {x: meaning for x, meaning in found.items() if x not in alphabet}


def _count(counts: np.ndarray, letters: str) -> int:
    return int(counts[list(set((letters + letters.lower()).encode()))].sum())
