import gzip

import numpy as np
import pytest

import boltz
from boltz.data.readers import read_table

TEXT = ">a first\nAC\nDE\n>b\n-YW\nK\n"
CODES = [[1, 2, 3, 4], [0, 20, 19, 9]]


def read(content, folder, name="a.fasta"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(folder / name)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.lower(),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        "\n" + TEXT.replace("\n", " \t\n\n"),
        TEXT.replace("AC", "A C"),
        TEXT.replace("first", "café > 1.5").encode("cp1252"),
    ],
    ids=range(8),
)
def test_wrapped_lines_are_one_sequence(content, tmp_path):
    values = read(content, tmp_path).values
    assert values.tolist() == CODES and values.dtype == np.uint8


@pytest.mark.parametrize("name", ["a.fa", "a.faa", "a.FAS", "a.afa", "a.1.fasta.gz", "a.fa.gz"])
def test_each_suffix(name, tmp_path):
    pack = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(pack(TEXT.encode()))
    assert boltz.load_data(tmp_path / name).train.tolist() == CODES


def test_the_alphabet_and_its_unknown_letters(tmp_path):
    values = read(">a\n-ACDEFGHIKLMNPQRSTVWYBJOUXZ?", tmp_path).values
    np.testing.assert_array_equal(values, [[*range(21), *[np.nan] * 7]])


def test_a_row_is_placed_at_its_header(tmp_path):
    assert read(TEXT, tmp_path).place(1, 2).endswith("row 4, column 3")


def test_a_few_letters_that_could_be_dna_get_a_warning(tmp_path, caplog):
    assert read(">a\nACGT", tmp_path).values.tolist() == [[1, 2, 6, 17]]
    assert "could be DNA" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "empty"),
        ("ACDE\nACDE\n", "row 1: found 'ACDE'.*header"),
        (">a\n>b\nDE\n", "row 1: no sequence"),
        (TEXT + ">c\n", "row 7: no sequence"),
        (TEXT[:-2], "row 4: this sequence has 3 sites, but the one at row 1 has 4"),
        (">a\nAC\nD*\n", r"row 3: found '\*' at site 4"),
        (">a\nACDE>b\nACDE\n", "row 2: found '>'"),
        (">a\nAC–E\n", "found '–' at site 3"),
        (">a\nAC.E\n>b\nACdE\n", "row 2: found '.' at site 3.*A2M"),
        (">a\nACE\n>b\nACdE\n", "row 3: this sequence has 'd' at site 3.*A3M"),
        (">a\n" + "ACGT" * 5 + "-NR", "DNA or RNA"),
        (">a\n" + "acgu" * 5, "DNA or RNA"),
        (">a\n" + "ACGTX" * 5, "DNA or RNA"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        (gzip.compress(TEXT.encode())[:-9], "archive is damaged"),
    ],
    ids=range(15),
)
def test_bad_files_are_refused(content, message, tmp_path):
    with pytest.raises(boltz.InputError, match=message):
        read(content, tmp_path)
