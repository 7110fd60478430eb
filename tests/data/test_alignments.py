"""FASTA, A2M, A3M, Stockholm and .aln."""

import gzip
import logging

import numpy as np
import pytest
from Bio import AlignIO

import boltz
from boltz.data import alignments, limits
from boltz.data.alignments import DNA, PROTEIN, RNA, read_a2m, read_aln, read_fasta, read_stockholm
from boltz.data.options import Options
from boltz.data.schema import Schema

TEXT = ">a first\nAC\nDE\n>b\n-YW\nK\n"
CODES = [[1, 2, 3, 4], [0, 20, 19, 9]]
HEADER = "# STOCKHOLM 1.0\n"


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level(logging.INFO, "boltz")

    def read(content, reader=read_fasta, **options):
        (tmp_path / "a").write_bytes(content.encode() if isinstance(content, str) else content)
        return reader(tmp_path / "a", Options(**options))

    return read


def letters(table):
    return ["".join(x or "?" for x in row) for row in table.schema.decode(table.values)]


def fasta(*sequences):
    return "".join(f">s{i}\n{text}\n" for i, text in enumerate(sequences))


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.lower(),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        "\n" + TEXT.replace("\n", " \t\n\n"),
        TEXT.replace("AC", "A C").replace(">", "> "),
        TEXT.replace("first", "café > 1.5").encode("cp1252"),
        TEXT.encode("utf-16"),
        gzip.compress(TEXT.encode()),
        "Kunitz domains, 2024\n; a comment\n" + TEXT,
    ],
    ids=range(11),
)
def test_wrapped_lines_are_one_sequence(content, read):
    table = read(content)
    assert table.values.tolist() == CODES and table.values.dtype == np.uint8
    assert table.schema == Schema(4, alphabet=PROTEIN)
    assert [(x.name, x.role, list(x.cells)) for x in table.metadata] == [("id", "id", ["a", "b"])]


@pytest.mark.parametrize("name", ["a.fa", "a.faa", "a.FAS", "a.afa", "a.1.fasta.gz", "a.fa.gz"])
def test_each_suffix(name, tmp_path):
    pack = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(pack(TEXT.encode()))
    assert boltz.load_data(tmp_path / name).train.tolist() == CODES


def test_the_alphabet_and_its_unknown_letters(read, caplog):
    values = read(">a\n-ACDEFGHIKLMNPQRSTVWYBJOUXZ?").values
    np.testing.assert_array_equal(values, [[*range(21), *[np.nan] * 7]])
    assert caplog.text.count("is read as unknown (1)") == 7


def test_a_row_is_placed_at_its_header(read):
    assert read(TEXT).lines.tolist() == [1, 4]


@pytest.mark.parametrize(
    ("text", "options", "alphabet", "expected"),
    [
        ("ACGT" * 5 + "-NR", {}, DNA, "ACGT" * 5 + "-??"),
        ("acgu" * 5 + "t", {}, RNA, "ACGU" * 5 + "U"),
        ("ACGTX" * 5, {}, DNA, "ACGT?" * 5),
        ("ACGTRY" * 20, {}, DNA, "ACGT??" * 20),
        ("ACGTN" * 5, {"alphabet": "Protein"}, PROTEIN, "ACGTN" * 5),
        ("ACGT", {"like": Schema(4, alphabet=RNA)}, RNA, "ACGU"),
        ("ACGU", {"like": Schema(4, alphabet=RNA), "alphabet": "dna"}, DNA, "ACGT"),
        ("AC-N", {"alphabet": "TGCA-"}, "TGCA-", "AC-?"),
        ("01?1", {"alphabet": "01"}, "01", "01?1"),
        ("aA.a", {"alphabet": "Aa."}, "Aa.", "aA.a"),
    ],
)
def test_alphabets_are_detected_or_given(text, options, alphabet, expected, read):
    table = read(fasta(text), **options)
    assert (table.schema.alphabet, letters(table)) == (alphabet, [expected])


def test_a_doubtful_alphabet_gets_a_warning(read, caplog):
    read(fasta("ACGT"))
    read(fasta("ACGT" * 5), like=Schema(20, alphabet=PROTEIN))
    first, second = (x.message for x in caplog.records if x.levelname == "WARNING")
    assert "read as DNA" in first and "looks like DNA" in second


@pytest.mark.parametrize(
    ("sequences", "options", "expected"),
    [
        (("AC.E", "ACdE"), {}, ["ACE", "ACE"]),  # dots stand beside inserts
        (("ACE", "ACdE"), {}, ["ACE", "ACE"]),  # aligned only without them
        (("AC.E", "ACDE"), {}, ["AC-E", "ACDE"]),  # aligned only with them
        (("A.DE", "AC.E"), {}, ["A-DE", "AC-E"]),  # dots stand beside capitals
        (("acde", "ACDE"), {}, ["ACDE", "ACDE"]),
        (("ac.e", "ac.e"), {}, ["AC-E", "AC-E"]),
        (("AC.E", "ACdE"), {"format": "fasta"}, ["AC-E", "ACDE"]),
        (("ACdE", "ACeE"), {"like": Schema(3)}, ["ACE", "ACE"]),
        (("ACdE", "ACeE"), {"like": Schema(4)}, ["ACDE", "ACEE"]),
    ],
)
def test_case_and_dots_are_judged_by_evidence(sequences, options, expected, read):
    assert letters(read(fasta(*sequences), **options)) == expected


@pytest.mark.parametrize("sequences", [("ACdE", "ACeE"), ("AcDE", "ACdE"), ("AC.E", "AC.E")])
def test_without_evidence_both_flags_are_named(sequences, read):
    with pytest.raises(boltz.InputError, match=r"a2m \(3 sites.*fasta \(4 sites"):
        read(fasta(*sequences))


def test_a3m_from_hhblits(read, caplog):
    text = "#family\n>ss_pred PSIPRED\nCHH\n>ss_conf\n987\n>ss_dssp\nCHE\n" + fasta("ADE", "kA-wwE")
    table = read(text, read_a2m)
    assert letters(table) == ["ADE", "A-E"] and table.lines.tolist() == [8, 10]
    assert "3 inserted residues" in caplog.text and "ss_pred, ss_conf, ss_dssp" in caplog.text


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        ("ss_dssp sa_dssp ss_pred PF1_consensus a b", "a b"),
        ("_consensus a", "a"),
        ("Consensus ss_pred a", "a"),
        ("a b Consensus", "a b"),
        ("Consensus s1_consensus s2_consensus", "s1_consensus s2_consensus"),
        ("consensus Consensus", "consensus Consensus"),
        ("PF1_consensus", "PF1_consensus"),
        ("s1_consensus s2_consensus", "s1_consensus s2_consensus"),  # assembled genomes
        ("reference s1_consensus sa_0012", "reference s1_consensus sa_0012"),
    ],
)
@pytest.mark.parametrize("suffix", ["a3m", "fasta", "sto"])
def test_a_consensus_is_no_sequence(names, kept, suffix, tmp_path):
    text = "".join(f">{x}\nDEF\n" for x in names.split())
    if suffix == "sto":
        text = HEADER + "".join(f"{x} DEF\n" for x in names.split()) + "//\n"
    (path := tmp_path / f"a.{suffix}").write_text(text)
    assert list(boltz.load_data(path).tables[0].metadata[0].cells) == kept.split()


A3M = ">101\nACDE\n>UniRef100_A\t91\t0.5\n-YaaWK\n"
CLUSTAL = "CLUSTAL W (1.83)\n\n\na   AC 2\nb   -Y 1\n     :\n\na   DE 4\nb   WK 3\n    .\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.a3m", A3M + "\0"),
        ("a.a3m", "#4\t1\n" + A3M + "\0\n"),
        ("a.a3m", A3M.rstrip() + "\0"),
        ("a.a3m", A3M.replace(">U", "\0>U") + "\0"),  # two searches, joined
        ("a.txt", A3M + "\0"),
        ("a.aln", "ACDE\n-YWK\n"),
        ("a.aln", "ACDE\n-YaaWK\n"),  # an A3M without its headers
        ("a.aln", TEXT),
        ("a.aln", CLUSTAL),
        ("a.aln", "Kunitz domains\n" + CLUSTAL.replace("AC", "ac").replace("-Y", "-y")),
        ("a.clw", "MUSCLE (3.8) multiple sequence alignment\n\na ACDE\nb -YWK"),
    ],
    ids=range(11),
)
def test_what_searches_and_aligners_write(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    assert boltz.load_data(tmp_path / name).train.tolist() == CODES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ACDE\nACD\n", "row 2: the sequence '2' has 3 sites"),
        ("a ACDE\nd ACDE\n", "row 1: found 'a ACDE'.*no name"),
        (CLUSTAL[:-16], "truncated or damaged"),
        (CLUSTAL.replace("WK", "W*"), r"row 5: found '\*' at site 4"),
        (CLUSTAL * 2, "damaged"),
        (A3M + "\0" * 9, "row 5: found a zero byte"),
        (A3M.replace("CD", "C\0"), "row 2: found a zero byte"),
    ],
    ids=range(7),
)
def test_bad_aln_is_refused(content, message, read):
    with pytest.raises(boltz.InputError, match=message):
        read(content, read_aln)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (" \n", {}, "empty"),
        ("ACDE\nACDE\n", {}, "row 1: found 'ACDE'.*header"),
        (">a\n>b\nDE\n", {}, "row 1: .*no sites"),
        (TEXT + ">c\n", {}, "row 7: .*no sites"),
        (TEXT[:-2], {}, "row 4: the sequence 'b' has 3 sites, but the one at row 1 has 4"),
        (">a\nAC\nD*\n", {}, r"row 1: found '\*' at site 4"),
        (">a\nACDE>B\nACDE\n", {}, "found '>' at site 5"),
        (">a\nAC–E\n", {}, "found '–' at site 3"),
        (fasta("AC.E", "ACdE", "AC."), {}, "row 5.*has 2 sites.*--format=fasta"),
        (fasta("ACE", "ACdE"), {"format": "fasta"}, "row 3.*has 4 sites"),
        (fasta("acde"), {"reader": read_a2m}, "no sites.*--format=fasta"),
        (fasta("ACGT", "ACGE"), {"alphabet": "dna"}, "row 3: found 'E' at site 4.*DNA"),
        (TEXT, {"alphabet": "AA"}, "--alphabet is 'AA'"),
        (gzip.compress(TEXT.encode())[:-9], {}, "truncated or damaged"),
        (" 2 4\na ACDE\nb ACDE\n", {}, "has no sequence"),
    ],
    ids=range(15),
)
def test_bad_files_are_refused(content, options, message, read):
    with pytest.raises(boltz.InputError, match=message):
        read(content, **options)


def test_the_limit_on_sites(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COLUMNS", 3)
    with pytest.raises(boltz.InputError, match="the limit is 3"):
        read(TEXT)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "#=GS a DE x\na AC\nb -Y\n#=GR b SS ..\n\na D.\nb W~\n#=GC SS_cons ..\n",
            ["ACD-", "-YW-"],
        ),
        ("a AcDE\nb A.d.\n#=GC RF x.xx\n", ["ADE", "AD-"]),
        ("a AC\nb AC\n#=GC RF x~\n\na DE\nb DE\n#=GC RF xx\n", ["ADE", "ADE"]),
        ("a Ak.-E\nb A..-E\n", ["A-E", "A-E"]),  # Pfam's full alignments have no RF
        ("a Ak.E\nb AK.E\n", ["AK-E", "AK-E"]),
        ("a ak.e\nb ak.e\n", ["AK-E", "AK-E"]),
    ],
    ids=range(6),
)
def test_stockholm_blocks_gaps_and_inserts(body, expected, read):
    table = read(HEADER + body + "//\n", read_stockholm)
    assert letters(table) == expected and list(table.metadata[0].cells) == ["a", "b"]


def test_one_of_several_alignments_is_chosen(read):
    text = f"{HEADER}#=GF ID one\na DE\n//\n{HEADER}#=GF ID two\n#=GF AC PF2\na EFH\n//\n"
    for variable, expected in {"one": "DE", "2": "EFH", "PF2": "EFH"}.items():
        assert letters(read(text, read_stockholm, variable=variable)) == [expected]
    for variable in (None, "three"):
        with pytest.raises(boltz.InputError, match=r"\(1 one, 2 two\).*--variable"):
            read(text, read_stockholm, variable=variable)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER + "//\n", "empty"),
        (TEXT, "row 1: found '>a first'.*STOCKHOLM"),
        (HEADER + "a DE\nb DE\n", "row 3: .*truncated"),
        (HEADER + "a DE\n" + HEADER + "a DE\n//\n", "row 3: .*truncated"),
        (HEADER + "a DE\nb D\n//\n", "row 3: the sequence 'b' has 1 sites"),
        (HEADER + "a DE\nb\n//\n", "row 3: found 'b'"),
        (HEADER + "a DE\nb D*\n//\n", r"row 3: found '\*' at site 2"),
        (HEADER + "a DE\n#=GC RF x\n//\n", "row 3: .*RF' has 1 sites"),
        (HEADER + "a DE\na DF\n//\n", "row 3: found 'a DF'.*new in its block"),
    ],
    ids=range(10),
)
def test_bad_stockholm_is_refused(content, message, read):
    with pytest.raises(boltz.InputError, match=message):
        read(content, read_stockholm)


@pytest.mark.parametrize(("form", "reader"), [("fasta", read_fasta), ("stockholm", read_stockholm)])
@pytest.mark.parametrize("alphabet", [PROTEIN, RNA, DNA])
def test_what_biopython_writes_is_read_back_whole_or_refused(
    form, reader, alphabet, read, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(alignments, "BLOCK", 200)
    rng = np.random.default_rng(0)
    for _ in range(4):
        codes = rng.integers(len(alphabet), size=rng.integers((2, 30), (9, 150)))
        (tmp_path / "in").write_text(fasta(*map("".join, np.array(list(alphabet))[codes])))
        content = format(AlignIO.read(tmp_path / "in", "fasta"), form).encode()
        table = read(content, reader)
        assert table.schema.alphabet == alphabet and np.array_equal(table.values, codes)
        for place in rng.integers(len(content), size=15):
            try:  # FASTA has no end mark, so a cut between sequences cannot be seen
                values = read(content[:place], reader, alphabet=alphabet).values
                assert form == "fasta" or values.shape == codes.shape
                assert np.array_equal(values, codes[: len(values), : values.shape[1]])
                assert len(values) == 1 or values.shape[1] == codes.shape[1]
            except boltz.InputError:
                pass
            caplog.clear()
            try:
                values = read(content[:place] + rng.bytes(1) + content[place + 1 :], reader).values
                assert "SQ says" in caplog.text or (values != codes).sum() <= 1
            except boltz.InputError:
                pass
