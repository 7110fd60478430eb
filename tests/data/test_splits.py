"""Which rows are held out."""

import numpy as np
import pandas as pd
import pytest

from boltz import InputError, load_data

COUNT = 400
TABLE = pd.DataFrame({"row": np.arange(COUNT) + 0.5, "site": np.arange(COUNT) * 7 % 40, "w": 1.5})


def held(data, split="valid"):
    return getattr(data, split)[:, 0].astype(int)


@pytest.mark.parametrize("split", ["random", "contiguous", "group:site", "none"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_every_row_is_on_one_side(split, weights):
    data = load_data(TABLE, split=split, weights=weights)
    assert sorted([*held(data), *held(data, "train")]) == [*range(COUNT)]
    assert len(data.valid) == (0 if split == "none" else COUNT // 10)
    assert held(data).tolist() == held(load_data(TABLE, split=split)).tolist()


def test_a_time_series_holds_out_its_end():
    assert held(load_data(TABLE, split="contiguous")).tolist() == [*range(360, 400)]
    assert held(load_data(TABLE)).min() < 100


@pytest.mark.parametrize("source", [TABLE, TABLE.astype({"site": str}), TABLE.to_numpy()])
def test_no_group_is_on_both_sides_or_in_the_model(source):
    data = load_data(source, split="group:1")
    assert not {*TABLE.site[held(data)]} & {*TABLE.site[held(data, "train")]}
    assert (data.train.shape[1], len(data.valid)) == (2, 40)


def test_relatives_stay_together_by_default(tmp_path):
    random = np.random.default_rng(0)
    rows = np.repeat(random.integers(0, 4, (30, 60)), 5, 0)
    rows[np.arange(150), random.integers(0, 60, 150)] = 0
    path = tmp_path / "x.fasta"
    path.write_text("".join(f">s\n{''.join('ACGT'[x] for x in row)}\n" for row in rows))

    def nearest(data):
        return (data.valid[:, None] == data.train).mean(2).max()

    assert nearest(load_data(path)) < 0.8 < nearest(load_data(path, split="random"))
    assert len(load_data(path).valid) == 15


@pytest.mark.parametrize(
    ("source", "split", "message"),
    [
        (TABLE, "group:w", "every row is of one group"),
        (TABLE.assign(site=TABLE.site.where(TABLE.index != 3)), "group:site", "row 3.*no group"),
        (TABLE[:30], "group:absent", "--split is 'absent'"),
        ("digits", "contiguous", "validation rows of its own"),
    ],
)
def test_impossible_splits(source, split, message):
    with pytest.raises(InputError, match=message):
        load_data(source, split=split)
