import gzip

import numpy as np
import pytest

import boltz
from boltz.data.readers import read_table

TEXT = "Real HG1_A 1 0 1\r\n\nReal 7 0\tNA 1\n"


@pytest.mark.parametrize(("name", "pack"), [("a.hapt", bytes), ("a.b.HAPT.gz", gzip.compress)])
def test_labels_are_left_out_and_gaps_are_unknown(name, pack, tmp_path):
    (tmp_path / name).write_bytes(pack(TEXT.encode("utf-8-sig")))
    np.testing.assert_array_equal(read_table(tmp_path / name).values, [[1, 0, 1], [0, np.nan, 1]])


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
        (b"HG1 1 0 1\nHG2 0 0 1\n", "must be an ID"),
        (b"Real,a,1,0\n", "with spaces between"),
        (b"Real a 1 0\nReal b 1\n", "row 2: found 1 alleles, but row 1 has 2"),
        (b"Real a 1 2\n", "row 1, column 4: found '2'"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        (gzip.compress(TEXT.encode())[:-9], "archive is damaged"),
    ],
    ids=range(9),
)
def test_bad_files_are_refused(content, message, tmp_path):
    (tmp_path / "a.hapt.gz").write_bytes(content)
    with pytest.raises(boltz.InputError, match=message):
        boltz.load_data(tmp_path / "a.hapt.gz")
