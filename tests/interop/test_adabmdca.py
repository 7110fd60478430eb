"""adabmDCA's parameter file. That program wrote the files in saved/adabmdca, and their energies."""

import gzip
import itertools
import json

import numpy as np
import pytest
from flax import nnx
from project import SAVED

import boltz
from boltz.cli.main import run
from boltz.interop import adabmdca

THEIRS = SAVED / "adabmdca"
KNOWN = json.loads((THEIRS / "energies.json").read_text())
TEXT = (THEIRS / "letters.dat").read_text()


def energies(model, sequences):
    codes = [[*map(model.schema.alphabet.index, x)] for x in sequences]
    return -boltz.score(model, np.array(codes))


def assert_known(model):
    expected = KNOWN["energies"]
    np.testing.assert_allclose(energies(model, expected), [*expected.values()], atol=2e-6)


def read(tmp_path, text, **options):
    (path := tmp_path / "params.dat").write_text(text)
    return adabmdca.read(path, **options)


def planted(states):
    random = np.random.default_rng(0)
    upper = random.normal(size=(3, states, 3, states)) * np.tri(3, k=-1).T[:, None, :, None]
    bias = random.normal(size=(3, states))
    return boltz.Potts.from_arrays(weights=upper + upper.transpose(2, 3, 0, 1), bias=bias)


@pytest.mark.parametrize(
    ("name", "given", "alphabet"),
    [("letters", None, "-ACGU"), ("letters", "ACGU-", "ACGU-"), ("numbers", "UG-CA", "UG-CA")],
)
def test_its_files_give_its_energies(monkeypatch, name, given, alphabet):
    monkeypatch.setattr(adabmdca, "_LINES", 7)
    model = adabmdca.read(THEIRS / f"{name}.dat", alphabet=given)
    assert model.schema.alphabet == alphabet
    assert_known(model)


def test_a_written_file_has_the_records_of_its_own_whatever_the_order_of_the_alphabet(tmp_path):
    def records(text):
        parts = (line.rpartition(" ") for line in text.splitlines())
        return {key: np.float32(value) for key, _, value in parts}

    adabmdca.write(adabmdca.read(THEIRS / "letters.dat", alphabet="CA-UG"), tmp_path / "x.dat")
    assert records((tmp_path / "x.dat").read_text()) == records(TEXT)


@pytest.mark.parametrize(
    ("states", "given", "alphabet"),
    [(21, None, "-ACDEFGHIKLMNPQRSTVWY"), (5, "dna", "-ACGT"), (3, "zx#", "zx#"), (12, None, None)],
)
def test_every_digit_comes_back(tmp_path, states, given, alphabet):
    adabmdca.write(model := planted(states), tmp_path / "x.dat", alphabet=given)
    back = adabmdca.read(tmp_path / "x.dat")
    assert (back.schema and back.schema.alphabet) == alphabet
    np.testing.assert_equal(back.to_arrays(), model.to_arrays())


def test_both_triangles_are_added_and_a_diagonal_is_a_bias(tmp_path, caplog):
    text = "J 0 1 A C 1\nJ 1 0 C A 0.5\nJ 1 1 C C 0.25\nJ 1 1 A C 9\nh 0 A 0.125\nh 1 U 0\n"
    assert energies(read(tmp_path, text), ["AC", "AA"]).tolist() == [-1.875, -0.125]
    assert "both ways round" in caplog.text
    assert "lacks 8 of its 10 biases" in caplog.text


def test_gzip_comments_and_windows_text_are_read(tmp_path):
    text = "\ufeff# fitted today\n\n" + TEXT.replace(" ", "\t").replace("\n", " \r\n")
    (path := tmp_path / "params.dat.gz").write_bytes(gzip.compress(text.encode()))
    assert_known(adabmdca.read(path))


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        *(
            (f"h 0 A 1\n{x}\nJ 0 1 A A 1\n", None, "row 2: found")
            for x in ("J 0 1 A 1", "x", "Jx 0 1 A C 1", "h 0 C 1 1")
        ),
        *((f"h 0 A 1\nh 0 C {x}\n", None, "row 2: found") for x in ("nan", "1e40", "0,5")),
        *((f"h 0 A 1\nh {x} C 1\n", None, "row 2: found") for x in ("-1", "1.5", "9" * 30)),
        ("h 0 A 1\nh 999999 C 1\n", None, "would need"),
        ("h 0 A 1\nh 0 C 1\nh 0 A 2\n", None, 'lists "h 0 A" twice'),
        ("J 0 1 A C 1\n", None, "check that the file is whole"),
        ("h 0 A 1\nh 0 Ala 1\n", None, "row 2: found the state 'Ala'"),
        ("h 0 A 1\nh 0 W 1\n", "rna", "row 2: found the state 'W', which is not in the RNA"),
        ("h 0 0 1\nh 0 1 1\n", "protein", "has 2 states, but the alphabet"),
        ("h 0 A 1\n", "ab", "found the state 'A'"),
        ("h 0 x 1\n", None, "only one state"),
    ],
    ids=map(str, itertools.count()),
)
def test_a_bad_file_is_refused(tmp_path, text, given, message):
    with pytest.raises(boltz.InputError, match=message):
        read(tmp_path, text, alphabet=given)


def test_convert_goes_both_ways(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run(["convert", f"--model={THEIRS / 'letters.dat'}", "--output=m.safetensors"]) == 0
    assert_known(boltz.load("m.safetensors"))
    assert run(["convert", "m.safetensors", "back.dat"]) == 0
    assert_known(adabmdca.read("back.dat"))
    assert run(["mutations", "--model=back.dat", "--wild_type=ACGU", "--output=m.npy", "A1G"]) == 0
    wild, mutant = energies(boltz.load("m.safetensors"), ["ACGU", "GCGU"])
    assert np.load("m.npy").item() == pytest.approx(wild - mutant)
    boltz.save(boltz.RBM(4, 2, rngs=nnx.Rngs(0)), "rbm.safetensors")
    for arguments, message in (
        (["rbm.safetensors", "x.dat"], "needs a Potts model"),
        (["back.dat", "x.dat"], "ends in .safetensors"),
        (["absent.dat", "x.safetensors"], "no such file"),
        (["m.safetensors", "x.dat", "--alphabet=protein"], "but the model's is"),
        (["back.dat"], "one model and one output"),
    ):
        assert run(["convert", *arguments]) == 2
        assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("x.*"))
