import contextlib
import gzip

import numpy as np
import pytest

import boltz
from boltz.data.alignments import read_haplotypes
from boltz.data.options import Options

TEXT = "Real HG1_A 1 0 1\r\n\nReal 7 0\tNA 1\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_labels_are_metadata_and_gaps_are_unknown(encoding, pack, tmp_path):
    (tmp_path / "a").write_bytes(pack(TEXT.encode(encoding)))
    table = read_haplotypes(tmp_path / "a", Options())
    np.testing.assert_array_equal(table.values, [[1, 0, 1], [0, np.nan, 1]])
    assert table.lines.tolist() == [1, 3]
    assert [(x.role, list(x.cells)) for x in table.metadata] == [
        ("other", ["Real", "Real"]),
        ("id", ["HG1_A", "7"]),
    ]


def test_comments_quotes_and_bits_written_as_floats(tmp_path):
    (tmp_path / "a").write_text('# chr1\n"Real" "a" 1.00 0E+00 "1" 1.000000e+00 .\n')
    table = read_haplotypes(tmp_path / "a", Options())
    np.testing.assert_array_equal(table.values, [[1, 0, 1, 1, np.nan]])
    assert [list(x.cells) for x in table.metadata] == [["Real"], ["a"]]


def test_a_file_cut_anywhere_gives_its_first_rows_or_is_refused(tmp_path):
    bits = np.random.default_rng(0).integers(2, size=(4, 6))
    text = "".join(f"Real h{i} {' '.join(map(str, row))}\n" for i, row in enumerate(bits))
    heights = set()
    for end in range(text.index("\n"), len(text)):
        (tmp_path / "a").write_text(text[:end])
        with contextlib.suppress(boltz.InputError):
            values = read_haplotypes(tmp_path / "a", Options()).values
            assert np.array_equal(values, bits[: len(values)])
            heights.add(len(values))
    assert heights == {1, 2, 3, 4}


def test_a_folder_of_compressed_splits(tmp_path):
    for split in ("train", "valid", "test"):
        (tmp_path / f"chr1_{split}.hapt.gz").write_bytes(gzip.compress(TEXT.encode()))
    assert boltz.load_data(tmp_path).test.shape == (2, 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"1 0 1 1\n", "row 1.*a word, an ID"),
        (b"1.00 0 1 1\n", "a word, an ID"),
        (b"HG1 1 0 1\nHG2 0 0 1\n", "second column holds only alleles"),
        (b"Real,a,1,0\n", "with spaces between"),
        (b"Real a 1 0\nReal b 1\n", "row 2: .*has 1 sites, but the one at row 1 has 2"),
        (b"Real a 1 2\n", "row 1, column 4: found '2'"),
        (gzip.compress(TEXT.encode())[:-9], "truncated or damaged"),
    ],
    ids=range(8),
)
def test_bad_files_are_refused(content, message, tmp_path):
    (tmp_path / "a.hapt.gz").write_bytes(content)
    with pytest.raises(boltz.InputError, match=message):
        boltz.load_data(tmp_path / "a.hapt.gz")
