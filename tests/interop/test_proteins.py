"""Contacts, mutations and their numbering, against sums that are written out in full."""

import csv
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from flax import nnx
from PIL import Image
from scipy import special, stats

import boltz
from boltz.cli.main import run
from boltz.interop import adabmdca, proteins

RNA, SITES = "-ACGU", 6
A2M = """>first/3-8 a description
ACG..UAC
>sp|P1|KIN_HUMAN/11-17 kinase
A-GcaUAC
>sp|P2|KIN_MOUSE/1-5
AC-..UAC
>sp|P2|KIN_MOUSE/21-26
ACG..UAA
>minus/90-85
ACG..UAC
>plain
.-CG.UAC
"""


def planted(seed=0, alphabet=RNA, scale=1.0):
    random, later = np.random.default_rng(seed), np.tri(SITES, k=-1).T[:, None, :, None]
    upper = scale * random.normal(size=(SITES, 5, SITES, 5)) * later
    weights, bias = upper + upper.transpose(2, 3, 0, 1), random.normal(size=(SITES, 5))
    model = boltz.Potts.from_arrays(weights=weights, bias=bias)
    model.schema = boltz.Schema(SITES, alphabet=alphabet) if alphabet else None
    return model


def goodness(model, letters):
    """With each N summed out."""
    arrays = model.to_arrays()
    weights, bias = (arrays[name].astype(float) for name in ("weights", "bias"))
    choices = [range(5) if x == "N" else [RNA.index(x)] for x in letters]
    x = np.array([*itertools.product(*choices)])
    pairs = sum(weights[i, x[:, i], j, x[:, j]] for i in range(SITES) for j in range(i))
    return special.logsumexp(pairs + bias[range(SITES), x].sum(1))


def mutated(letters, mutant):
    for site, new in re.findall(r"([0-9]+)(\D)", mutant):
        letters = letters[: int(site) - 1] + new + letters[int(site) :]
    return letters


def effects(model, letters, mutants):
    return [goodness(model, mutated(letters, x)) - goodness(model, letters) for x in mutants]


def corrected(model, kept):
    weights = model.to_arrays(gauge="zero_sum")["weights"].astype(float)
    norms = np.linalg.norm(weights[:, kept][..., kept], axis=(1, 3))
    return (norms - np.outer(norms.mean(0), norms.mean(0)) / norms.mean()) * (1 - np.eye(SITES))


def table(path="out.csv", delimiter=","):
    return [*csv.reader(Path(path).read_text("utf-8-sig").splitlines(), delimiter=delimiter)]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("family.a2m").write_text(A2M)
    boltz.save(model := planted(), "model.safetensors")
    return model


def command(name, *flags):
    return run([name, "--model=model.safetensors", "--output=out.csv", *flags])


@pytest.mark.parametrize(
    ("alphabet", "kept"), [(RNA, [1, 2, 3, 4]), ("AC-GU", [0, 1, 3, 4]), (None, [0, 1, 2, 3, 4])]
)
def test_contact_scores_are_corrected_norms_without_the_gap(alphabet, kept):
    model = planted(alphabet=alphabet)
    np.testing.assert_allclose(proteins.contact_scores(model), corrected(model, kept), atol=1e-5)


def test_couplings_that_are_only_biases_make_no_contact():
    shift = np.arange(5.0)[:, None, None] * (1 - np.eye(SITES))[:, None, :, None] * np.ones(5)
    weights = shift + shift.transpose(2, 3, 0, 1)
    model = boltz.Potts.from_arrays(weights=weights, bias=np.zeros((SITES, 5)))
    assert not proteins.contact_scores(model).any()


def test_contacts_writes_every_pair_best_first_and_a_map(model):
    assert command("contacts") == 0
    header, *rows = table()
    assert header == ["i", "j", "score"]
    scores = corrected(model, [1, 2, 3, 4])
    pairs = sorted(itertools.combinations(range(SITES), 2), key=lambda pair: -scores[pair])
    assert [(int(i) - 1, int(j) - 1) for i, j, _ in rows] == pairs
    np.testing.assert_allclose([float(x[2]) for x in rows], [scores[x] for x in pairs], atol=1e-5)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_a_map_replaces_another_picture_only_when_it_is_named(model, capsys):
    Image.new("L", (4, 4)).save(picture := Path("out.png"))
    photo = picture.read_bytes()
    assert command("contacts") == 2
    assert "would overwrite out.png" in capsys.readouterr().err
    assert not Path("out.csv").exists()
    assert command("contacts", "--map=none") == 0
    assert picture.read_bytes() == photo
    assert command("contacts", "--map=out.png") == 0
    assert (first := picture.read_bytes()) != photo
    assert command("contacts", "--min_separation=2") == 0  # over its own map
    assert picture.read_bytes() != first


@pytest.mark.filterwarnings("error")
def test_a_map_may_have_no_pair_to_mark():
    assert not proteins.contact_map(proteins.Contacts(*np.array([[1], [2], [3]]))).legends


def test_a_focus_renumbers_contacts_and_leaves_their_scores(model, capsys):
    Path("known.txt").write_text("i j distance\n16 11 3.5\n11 17 9.5\n11 12 1.5\n")
    flags = ["--focus=KIN_HUMAN", "--data=family.a2m", "--min_separation=3", "--map=map.svg"]
    assert command("contacts", *flags, "--distances=known.txt") == 0
    sites, scores = {11: 0, 12: 2, 15: 3, 16: 4, 17: 5}, proteins.contact_scores(model)
    pairs = [(i, j) for i in sites for j in sites if j - i >= 3]
    found = {(int(i), int(j)): float(x) for i, j, x in table()[1:]}
    assert found == {(i, j): scores[sites[i], sites[j]] for i, j in pairs}
    assert (
        "best 3 pairs with j - i > 4, 1 lie within 8 angstroms; 1 have no"
        in capsys.readouterr().out
    )
    assert all(x in Path("map.svg").read_text() for x in ("1 right", "1 wrong", "1 of unknown"))


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (",i,j,distance\n0,1,6,3.5\n1,2,6,9.5\n", (1, 1, 1)),
        ("id,I,J,dist,seen\n1,1,6,9.5,1\n2,2,6,3.5,1\n", (0, 1, 1)),
        ("0 5 9.5\n1 5 3.5\n", "counts its positions from 0"),
        ("1 6 0\n2 6 1\n", "only 0 and 1"),
    ],
    ids=["indexed", "named", "from-zero", "bits"],
)
def test_distances_are_found_by_name_and_never_misread(model, text, found):
    Path("known.txt").write_text(text)
    if isinstance(found, str):
        with pytest.raises(boltz.InputError, match=found):
            proteins.precision(proteins.contacts(model), "known.txt")
    else:
        assert proteins.precision(proteins.contacts(model), "known.txt") == found


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        *((x, (3, 4, 5, 6, 7, 8)) for x in ("first", "first/3-8", ">first/3-8 a description")),
        *((x, (11, None, 12, 15, 16, 17)) for x in ("sp|P1|KIN_HUMAN", "P1", "kin_human")),
        ("sp|P2|KIN_MOUSE/1-5", (1, 2, None, 3, 4, 5)),
        ("KIN_MOUSE/21-26", (21, 22, 23, 24, 25, 26)),
        ("minus", (90, 89, 88, 87, 86, 85)),
        ("plain", (None, 1, 2, 3, 4, 5)),
        (None, (1, 2, 3, 4, 5, 6)),
    ],
)
def test_a_focus_counts_its_own_residues(model, name, numbers):
    assert proteins.focus(model, "family.a2m", name).numbers == numbers


def test_a3m_stockholm_and_chosen_columns_are_numbered_alike(model):
    Path("x.a3m").write_text(A2M.replace(".", ""))
    Path("x.sto").write_text(
        "# STOCKHOLM 1.0\nP1/11-17 A.GCAUAC\nother ACG..UAC\n#=GC RF xxx..xxx\n//\n"
    )
    for path in ("x.a3m", "x.sto"):
        found = proteins.focus(model, path, "P1")
        assert (found.letters, found.numbers) == ("A-GUAC", (11, None, 12, 15, 16, 17))
        assert found.unmodelled == {13, 14}
    part = boltz.load_data("family.a2m", columns="1-3")
    assert proteins.focus(part, "family.a2m", "P1").numbers == (None, 12, 15)
    Path("x.fasta").write_text(">P1/11-17\nA-GUAC\n")
    with pytest.raises(boltz.InputError, match="has 5 residues here, but its range spans 7"):
        proteins.focus(model, "x.fasta", "P1")


@pytest.mark.exactness
@pytest.mark.parametrize(("wild", "singles"), [("ACGUAC", 18), ("A-GUAC", 15), ("ANGNNC", 9)])
def test_scores_are_differences_of_goodness(wild, singles):
    model = planted()
    scan = proteins.mutations(model, wild)
    assert len(set(scan.mutant)) == singles
    assert not any("-" in x or "N" in x or x[0] == x[-1] for x in scan.mutant)
    np.testing.assert_allclose(scan.score, effects(model, wild, scan.mutant), atol=1e-10)
    mutants = ["A1G:G3U", "G3-", "A1A", "C6U:A1C:G3A", "A1A:C6G", "WT"]
    found = proteins.mutations(model, wild, mutants)
    np.testing.assert_allclose(found.score, effects(model, wild, mutants), atol=1e-10)
    assert found.method.startswith("exact")


@pytest.mark.exactness
def test_many_unknown_sites_are_drawn_within_the_stated_error(monkeypatch):
    monkeypatch.setattr("boltz.interop.mutants._ENUMERATED", 10)
    found = proteins.mutations(model := planted(scale=0.5), "ANGNNC")
    error = float(found.method.rpartition(" ")[2])
    assert 0 < np.abs(found.score - effects(model, "ANGNNC", found.mutant)).max() < 4 * error < 0.2


@pytest.mark.exactness
def test_an_rbm_has_its_hidden_units_summed_out():
    random = np.random.default_rng(0)
    weights, bias = random.normal(size=(SITES, 5, 3)), random.normal(size=(SITES, 5))
    model = boltz.RBM.from_arrays(
        weights=weights, visible_bias=bias, hidden_bias=np.zeros(3), units=boltz.Categorical(5)
    )

    def summed(letters):
        on = range(SITES), [*map(RNA.index, letters)]
        return bias[on].sum() + np.logaddexp(0, weights[on].sum(0)).sum()

    mutants = ["A1G", "A1G:C2U", "A1A"]
    expected = [summed(mutated("ACGUAC", x)) - summed("ACGUAC") for x in mutants]
    found = proteins.mutations(model, "ACGUAC", mutants)
    np.testing.assert_allclose(found.score, expected, atol=1e-5)
    with pytest.raises(boltz.InputError, match="needs a Potts model"):
        proteins.contacts(model)


@pytest.mark.parametrize(
    "given",
    [
        "A11G,G12C:U15A",
        "a11g; G12C + T15A",
        b"A11G\nG12C,U15A\n",
        b"# by hand\nMutant\r\nA11G\r\n\r\nG12C/U15A  # a double\r\n",
        b'\xef\xbb\xbfScan of May\nid,mutant\n7,A11G\n8,"G12C;U15A"\n',
        b"fitness mutation\n0.5 A11G\n1.5 G12C,U15A\n",
        b"A11G\n# mutants, doubled\nG12C,U15A\n",
        b"# mutants, of May\nA11G\nG12C,U15A\n",
    ],
    ids=["inline", "typed", "lines", "notes", "titled", "spaced", "note-within", "note-above"],
)
def test_mutants_are_read_as_people_write_them(model, given):
    if isinstance(given, bytes):
        Path("list.txt").write_bytes(given)
    flag = f"--mutations={'list.txt' if isinstance(given, bytes) else given}"
    assert command("mutations", "--focus=P1", "--data=family.a2m", flag) == 0
    expected = effects(model, "A-GUAC", ["A1G", "G3C:U4A"])
    np.testing.assert_allclose([float(row[-1]) for row in table()[1:]], expected)


@pytest.fixture
def peptide():
    """Of MKVAC, with no couplings, so that a mutant's score is a sum of its biases."""
    bias = np.random.default_rng(0).normal(size=(5, 21))
    model = boltz.Potts.from_arrays(weights=np.zeros((5, 21, 5, 21)), bias=bias)
    model.schema = boltz.Schema(5, alphabet=(letters := "-ACDEFGHIKLMNPQRSTVWY"))

    def total(text):
        return bias[range(5), [*map(letters.index, text)]].sum()

    return model, lambda text: total(text) - total("MKVAC") if text else np.nan


NOTATIONS = {
    "MKVGC": "A4G p.Ala4Gly p.(Ala4Gly) Ala4Gly ALA4GLY p.A4G NP_01.2:p.Ala4Gly p.Ala4delinsGly",
    "MKVGD": "A4G:C5D p.[Ala4Gly;Cys5Asp] p.Ala4Gly:p.Cys5Asp p.Ala4_Cys5delinsGlyAsp "
    "p.[Ala4Gly;Ala4Gly;=;Lys2=;Cys5Asp] A4_C5delinsGD",
    "MKVAC": "WT _wt _sy p.= p.(=) p.Ala4= A4= p.Ala4Ala p.Trp99=",
    "MK-AC": "V3- V3del p.Val3del",
    "M---C": "p.Lys2_Ala4del",
    None: "V3* V3X V3Stop p.Val3Ter p.Val3* p.Val3Xaa A4G:V3* p.[Ala4Gly;Cys5Ter] p.Ter6Lys "
    "p.Ter6GlnextTer17 p.Met1ext-5 p.Met1? p.? p.0 V3fs p.Val3GlyfsTer9 p.Val3Glyfs*9 p.Val3dup "
    "p.Val3_Ala4insGlySer V3insG p.Val3_Ala4delinsTrp p.Cys5_Trp999999999del W99A NA",
}


def test_the_notations_that_assays_publish(peptide, caplog):
    model, score = peptide
    names = {name: text for text, names in NOTATIONS.items() for name in names.split()}
    found = proteins.mutations(model, "MKVAC", ", ".join(names))
    assert found.mutant == [*names]
    np.testing.assert_allclose(found.score, [*map(score, names.values())], atol=1e-5)
    assert sum(found.unscored.values()) == 24 and found.unscored["a frameshift"] == 3
    assert f"24 of {len(names)} mutants have no score: 6 with a stop" in caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("p.Gly4Ter", "letter G does not match"),
        ("p.Val3_Gly4del", "letter G does not match"),
        ("p.Gly4=", "letter G does not match"),
        ("p.Ter4Gly", r"letter \* does not match"),
        ("c.4A>G", "nucleotides, but the model is of amino acids"),
        ("p.[Val3_Ala4del;Ala4Gly]", "position 4 twice"),
        *((x, "not a mutant") for x in ("p.Ala4Foo", "A4", "p.[Val3Gly];[Ala4Gly]", "A4_V3del")),
    ],
)
def test_a_wrong_name_is_refused_even_if_it_would_have_no_score(peptide, name, message):
    with pytest.raises(boltz.InputError, match=message):
        proteins.mutations(peptide[0], "MKVAC", ["A4G", name])


@pytest.mark.parametrize(
    "text",
    [
        "# Licence: CC0\naccession,hgvs_nt,hgvs_pro\nurn:1#1,c.7G>T,p.Val3Ter\nurn:1#2,NA,_wt\n"
        "urn:1#3,NA,p.[Ala4Gly;Cys5Asp]\n",
        "barcode,n_aa_substitutions,aa_substitutions\nAC,1,V3*\nAG,0,\nAT,2,A4G C5D\n",
        "V3*\nWT\np.Ala4Gly, p.Cys5Asp\n",
    ],
    ids=["mavedb", "dms_variants", "list"],
)
def test_a_raw_scan_keeps_its_rows(model, peptide, text, capsys):
    adabmdca.write(peptide[0], "params.dat")
    Path("scan.csv").write_text(text)
    assert command("mutations", "--model=params.dat", "--wild_type=MKVAC", "scan.csv") == 0
    stop, wild, double = (row[-1] for row in table()[1:])
    assert (stop, float(wild), float(double)) == ("", 0, pytest.approx(peptide[1]("MKVGD")))
    assert "1 of them cannot be scored" in capsys.readouterr().out


def test_changes_of_nucleotides(model):
    rows = ["n.1A>G", "r.[1a>g;4u>c]", "n.2_3del", "n.=", "n.2_3insA", "c.3+1G>A"]
    Path("scan.csv").write_text("hgvs_nt,hgvs_pro\n" + "".join(f"{x},NA\n" for x in rows))
    expected = [*effects(model, "ACGUAC", ["A1G", "A1G:U4C", "C2-:G3-", ""]), np.nan, np.nan]
    np.testing.assert_allclose(proteins.mutations(model, "ACGUAC", "scan.csv").score, expected)


def test_a_consensus_is_the_focus_only_by_name_and_a_bare_line_has_its_number(model):
    Path("x.a3m").write_text(">ss_pred\nCCCCCC\n>x_consensus\nAAAAAA\n>query\nACGUAC\n\0")
    Path("x.aln").write_text("ACGUAC\nA-GUAC\n")
    assert proteins.focus(model, "x.a3m").name == "query"
    assert proteins.focus(model, "x.a3m", "x_consensus").letters == "AAAAAA"
    assert proteins.focus(model, "x.aln", "2").numbers == (1, None, 2, 3, 4, 5)


def test_a_table_keeps_its_columns_and_its_dialect(model):
    Path("scan.csv").write_text("id;mutant;score;note\n007;A1G;0,50;=SUM(1)\n008;A9G;1,5\n")
    flags = ["--wild_type=ACGUAC", "--mutations=scan.csv", "--skip_unmodelled"]
    assert command("mutations", *flags) == 0
    header, first, second = table(delimiter=";")
    assert header == ["id", "mutant", "given_score", "note", "score"]
    assert (first[:4], second) == (
        ["007", "A1G", "0,50", "'=SUM(1)"],
        ["008", "A9G", "1,5", "", ""],
    )
    assert [float(first[4].replace(",", "."))] == pytest.approx(effects(model, "ACGUAC", ["A1G"]))


@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ","), ("\t", ",")])
def test_an_assay_is_ranked_where_it_and_the_model_both_speak(model, delimiter, mark, capsys):
    names, measured = ["A1G", "A1C", "C2U", "G3A:A1U", "U4A"], [0.5, -1.25, 10, 2.5, 0.5]
    rows = [*zip(names, measured, strict=True), ("A5C", "NA"), ("A9G", 7), ("WT", 9), ("A1A", 9)]
    text = "".join(f"{a}|0|{b}\n" for a, b in [("mutant", 1), *rows])
    Path("scan.csv").write_text(text.replace(".", mark).replace("|", delimiter))
    assert command("mutations", "--wild_type=ACGUAC", "scan.csv", "--assay=1") == 0
    rho = stats.spearmanr(effects(model, "ACGUAC", names), measured).statistic
    assert f"against 1: {rho:.3f}, over 5 mutants at 3 positions" in capsys.readouterr().out


def test_the_error_of_an_assay_allows_for_positions_that_err_together():
    random, names = np.random.default_rng(0), [f"A{i}{x}" for i in range(1, 61) for x in "CDEFG"]

    def correlation():
        score, noise = random.normal(size=(2, 60, 1)) + 0.2 * random.normal(size=(2, 60, 5))
        scan = proteins.Mutations(names, score.ravel(), None, None, "exact")
        return scan, (score + noise).ravel()

    spread = np.std(
        [stats.spearmanr(x.score, y)[0] for x, y in (correlation() for _ in range(300))]
    )
    errors = [proteins.spearman(*correlation()).error for _ in range(8)]
    assert np.mean(errors) == pytest.approx(spread, 0.2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mutant,other\nA1G,1\n", "no one column headed 'fit'.*'other'"),
        ("mutant,fit\nA1G,1\nA1C,dead\n", "row 3, column \"fit\": found 'dead'"),
        ("mutant\tfit\nA1G\t1,250\nA1C\t2\n", "row 2.*decimal or in thousands. Write"),
        ("mutant,fit\nA1G,1\nA1C,1\n", "2 mutants have both"),
        ("mutant,fit\nA1G,\nA1C,\n", "0 mutants have both"),
        (None, "Give its table"),
    ],
)
def test_an_assay_that_cannot_be_ranked_says_why(model, text, cause, capsys):
    Path("scan.csv").write_text(text or "")
    assert (
        command("mutations", "--wild_type=ACGUAC", "--assay=fit", *["scan.csv"] * bool(text)) == 2
    )
    assert re.search(cause, capsys.readouterr().err)


def test_an_earlier_result_does_not_pass_for_the_new_one(model):
    Path("old.csv").write_text("mutant,given_score,score,lower,upper\nA1G,1,2,3,4\n")
    assert command("mutations", "--wild_type=ACGUAC", "old.csv") == 0
    given = ["given_score", "given_given_score", "given_lower", "given_upper"]
    assert table()[0] == ["mutant", *given, "score"]


def test_a_workbook_goes_in_and_out(model):
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    for row in (["Scan"], ["fitness", "mutant"], [0.5, "A1G"]):
        book.active.append(row)
    book.save("scan.xlsx")
    assert command("mutations", "--data=family.a2m", "scan.xlsx", "--output=out.xlsx") == 0
    header, row = openpyxl.load_workbook("out.xlsx").active.values
    assert header == ("fitness", "mutant", "score")
    assert row == (0.5, "A1G", pytest.approx(effects(model, "ACGUAC", ["A1G"])[0]))


def test_replicas_give_both_commands_intervals(model, monkeypatch):
    model.replicas = replicas = [planted(seed) for seed in (1, 2, 3)]
    monkeypatch.setattr("boltz.cli.common.model_of", lambda _: model)
    reach = stats.t.ppf(0.9, 2)
    assert command("contacts", "--level=0.8", "--map=none") == 0
    header, (i, j, score, *bounds), *_ = table()
    assert header == ["i", "j", "score", "lower", "upper"]
    spread = np.std([corrected(x, [1, 2, 3, 4])[int(i) - 1, int(j) - 1] for x in replicas], ddof=1)
    expected = float(score) + reach * spread * np.array([-1, 1])
    np.testing.assert_allclose(np.array(bounds, float), expected, atol=1e-4)
    assert command("mutations", "--level=0.8", "--wild_type=ACGUAC", "A1G:C2U") == 0
    header, (_, score, *bounds) = table()
    assert header == ["mutant", "score", "lower", "upper"]
    spread = np.std([effects(x, "ACGUAC", ["A1G:C2U"]) for x in replicas], ddof=1)
    expected = float(score) + reach * spread * np.array([-1, 1])
    np.testing.assert_allclose(np.array(bounds, float), expected)


FOCUS = "mutations --data=family.a2m --focus=P1"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("contacts --data=family.a2m --focus=frist", "ID 'frist'. Did you mean first/3-8?"),
        ("contacts --data=family.a2m --focus=KIN_HUMAM", "Did you mean sp|P1|KIN_HUMAN/11-17"),
        ("contacts --data=family.a2m --focus=zzzzzz", "Give one of its IDs: first/3-8"),
        ("contacts --data=family.a2m --focus=KIN_MOUSE", "fits 2 sequences"),
        ("contacts --focus=first", "Give the alignment with --data"),
        ("contacts --data=bad.csv --focus=first", "is not an alignment"),
        ("contacts --distances=bad.csv", "is not a table of distances"),
        ("contacts --min_separation=6", "Lower --min_separation"),
        ("contacts --level=0.5", "no bootstrap replicas"),
        ("contacts --map=x.gif", "ends in .png"),
        (f"{FOCUS} C11G", "C11G: the wild-type letter C does not match"),
        (f"{FOCUS} C11G", "sp|P1|KIN_HUMAN/11-17 has A at position 11"),
        (f"{FOCUS} C13G", "position 13 is not modelled, since that residue"),
        (f"{FOCUS} A1G", "from 11 to 17"),
        (f"{FOCUS} A11E", "A11E has the letter 'E', which is not in the RNA alphabet"),
        (f"{FOCUS} A11N --noskip_unmodelled", "A11N has an unknown letter"),
        (f"{FOCUS} A11G C11*", "C11*: the wild-type letter C does not match"),
        (f"{FOCUS} A11_C12insG", "the wild-type letter C does not match"),
        (f"{FOCUS} p.Ala11Gly", "amino acids, but the model is of nucleotides"),
        (f"{FOCUS} A11G:A11C", "changes position 11 twice"),
        (f"{FOCUS} 11G", "'11G' is not a mutant"),
        (f"{FOCUS} bad.csv", "bad.csv, row 3: G11A: the wild-type letter G"),
        (f"{FOCUS} blank.csv", 'the column "hgvs_pro" is empty'),
        (f"{FOCUS} absent.csv", "absent.csv: found no such file"),
        (f"{FOCUS} bad.csv --output=bad.csv", "would overwrite"),
        ("mutations --wild_type=ACGU", "has 4 sites, but the model's alignment has 6"),
        ("mutations --wild_type=ACGUAE", "at site 6, has the letter 'E'"),
        ("mutations --wild_type=NCGUAC A1G --noskip_unmodelled", "has an unknown letter"),
        ("mutations --wild_type=ACGUAC --focus=first", "Give one or the other"),
    ],
    ids=map(str, itertools.count()),
)
def test_bad_input_is_named(model, capsys, line, message):
    Path("bad.csv").write_text("mutant,x\nA11G,1\nG11A,2\n")
    Path("blank.csv").write_text("hgvs_pro,x\nNA,1\n")
    assert command(*line.split()) == 2
    assert message in capsys.readouterr().err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("sequences", "alphabet", "unknown"),
    [(["MKXL", "MBEZ"], "-ACDEFGHIKLMNPQRSTVWY", 3), (["AAUN" * 6, "AAUU" * 6], RNA, 6)],
)
def test_an_alphabet_is_whole_whichever_letters_a_file_has(tmp_path, sequences, alphabet, unknown):
    (path := tmp_path / "x.fasta").write_text("".join(f">{x}\n{x}\n" for x in sequences))
    data = boltz.load_data(path)
    model = boltz.RBM(data.train.shape[1], 1, units=data.units, rngs=nnx.Rngs(0))
    assert (data.schema.alphabet, model.units) == (alphabet, boltz.Categorical(len(alphabet)))
    assert np.isnan(data.train).sum() == unknown
