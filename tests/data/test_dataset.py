"""Arrays in memory, their splits and their fingerprint."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from boltz.core.errors import InputError
from boltz.data.load import as_dataset

ROWS = np.array([[0, 1, 1], [1, 0, 1]])


def numbered(count):
    return np.arange(count).reshape(-1, 1)


@pytest.mark.parametrize(("count", "held"), [(1, 0), (49, 0), (50, 5), (120_000, 10_000)])
def test_a_single_table_is_split_for_training_and_scored_whole(count, held):
    data = as_dataset(numbered(count))
    assert (data.valid.shape, data.test.shape) == ((held, 1), (0, 1))
    assert np.array_equal(np.sort(np.concatenate([data.train, data.valid]), 0), numbered(count))
    assert data.scored_name == "all"
    assert np.array_equal(data.scored, numbered(count))


def test_the_split_never_changes():
    assert as_dataset(numbered(50)).valid.ravel().tolist() == [5, 22, 24, 32, 39]


@pytest.mark.parametrize(
    ("sizes", "expected", "scored"),
    [
        ({"train": 60, "valid": 2, "test": 3}, [60, 2, 3], "test"),
        ({"train": 60, "test": 3}, [54, 6, 3], "test"),
        ({"train": 60, "valid": 2}, [60, 2, 0], "valid"),
        ({"train": 60, "val": 2}, [60, 2, 0], "valid"),
        ({"train": 60, "validation": 2}, [60, 2, 0], "valid"),
        ({"train": 60, "valid": 0}, [60, 0, 0], "train"),
    ],
)
@pytest.mark.parametrize("holder", [dict, SimpleNamespace])
def test_given_splits_are_kept(sizes, expected, scored, holder):
    data = as_dataset(holder(**{key: numbered(size) for key, size in sizes.items()}))
    assert [split.shape for split in (data.train, data.valid, data.test)] == [
        (size, 1) for size in expected
    ]
    assert data.scored_name == scored
    assert data.scored is getattr(data, scored)
    assert sum(len(table.values) for table in data.tables) == sum(expected)
    assert as_dataset(data) is data


def test_an_unused_key_is_reported(caplog):
    as_dataset({"train": ROWS, "dev": ROWS})
    assert "not using 'dev'" in caplog.text


@pytest.mark.parametrize(
    ("given", "expected", "dtype"),
    [
        ([[True, False]], [[1, 0]], "uint8"),
        ([[-1, 1]], [[-1, 1]], "int8"),
        ([[-1, 255]], [[-1, 255]], "int16"),
        ([[2**40 + 1, 0]], [[2**40 + 1, 0]], "int64"),
        (np.array([[0.1, np.nan]], ">f8"), [[0.1, np.nan]], "float64"),
        (np.arange(4).reshape(1, 2, 2), [[0, 1, 2, 3]], "uint8"),
        (np.ma.masked_equal([[1, 9]], 9), [[1, np.nan]], "float64"),
    ],
)
def test_values_are_kept_exactly(given, expected, dtype):
    train = as_dataset(given).train
    np.testing.assert_array_equal(train, expected)
    assert train.dtype == dtype


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([0, 1], "shape (2,)"),
        (np.zeros((3, 0)), "shape (3, 0)"),
        (np.zeros((0, 3)), "no rows"),
        ([[0, 1], [0]], "all of one length"),
        ([["0", "1"]], "found text"),
        ([[0, None]], "found Python objects"),
        ([[1j]], "found complex"),
        ({"x": ROWS, "y": ROWS}, "['x', 'y'], but no \"train\""),
        ({"train": ROWS, "valid": ROWS, "val": ROWS}, "several valid splits (valid, val)"),
        (
            {"train": ROWS, "valid": ROWS.T},
            'data["valid"]: found 2 columns, but the training rows have',
        ),
    ],
)
def test_what_is_not_rows_is_refused(given, message):
    with pytest.raises(InputError, match=re.escape(message)):
        as_dataset(given)


def test_the_fingerprint_follows_the_content_of_train_and_valid():
    def fingerprint(train=ROWS, valid=ROWS, test=ROWS):
        return as_dataset({"train": train, "valid": valid, "test": test}).fingerprint()

    same = [ROWS.astype(bool), np.asfortranarray(ROWS, "f4"), np.where(ROWS, 1, -0.0)]
    assert {fingerprint(train) for train in same} == {fingerprint(test=1 - ROWS)}
    assert fingerprint(np.where(ROWS, 1, np.nan)) == fingerprint(np.where(ROWS, 1, -np.nan))
    different = [
        fingerprint(),
        fingerprint(train=ROWS[::-1]),
        fingerprint(valid=1 - ROWS),
        fingerprint(train=ROWS[[0, 1, 0]], valid=ROWS[1:]),
    ]
    assert len(set(different)) == 4


def test_the_callers_array_is_left_alone():
    rows = np.full((60, 2), -0.0, np.float32)
    rows.flags.writeable = False
    as_dataset({"train": rows, "valid": rows}).fingerprint()
    assert np.signbit(rows).all()
