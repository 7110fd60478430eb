"""Tables of words and numbers: as people save them, as options cut them, and in later files."""

import csv
import gzip
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse
import survey
from PIL import Image

from boltz import InputError, Schema, load_data
from boltz.data import limits

ROWS = survey.with_gaps(survey.answers(40), 0.1)
CODES = {"no": 0, "yes": 1, None: np.nan} | {word: i for i, word in enumerate(survey.REGIONS)}
VALUES = np.array([[CODES.get(cell, cell) for cell in row] for row in ROWS])
UNITS = ["binary", "categorical:3", "binary", "gaussian", "spin"]
HABITS = {
    "delimiter": [",", ";", "\t", "|"],
    "decimal": [".", ","],
    "ending": ["\n", "\r\n", "\r"],
    "encoding": ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"],
    "gap": ["", "NA", "?", "NaN", "#N/A"],
    "title": [False, True],
    "ids": [None, "", "ID", "Respondent"],
    "blank": [False, True],
    "packed": [False, True],
    "quoting": [csv.QUOTE_MINIMAL, csv.QUOTE_ALL],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, name="x.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_data(name, **options)


def refused(message):
    return pytest.raises(InputError, match=re.escape(message))


def frame():
    return pd.DataFrame(ROWS, columns=survey.NAMES)


def assert_is_the_survey(data):
    np.testing.assert_array_equal(data.scored, VALUES)
    assert data.schema.names == tuple(survey.NAMES)
    assert data.schema.levels == {0: ("no", "yes"), 1: tuple(survey.REGIONS)}
    assert data.units == UNITS


@pytest.mark.parametrize("seed", range(10))
def test_however_a_table_is_saved_it_reads_the_same(seed):
    random = np.random.default_rng(seed)
    for _ in range(15):
        habits = {name: x[random.integers(len(x))] for name, x in HABITS.items()}
        print(habits)
        assert_is_the_survey(read(survey.saved(ROWS, **habits)))


def test_workbooks_parquet_and_frames_hold_the_same_table():
    frame().to_excel("x.xlsx", startrow=2, startcol=1)
    frame().set_index(pd.Index([f"p{i}" for i in range(40)])).to_parquet("x.parquet")
    for source in ("x.xlsx", "x.parquet", frame(), frame().convert_dtypes()):
        assert_is_the_survey(load_data(source))


def test_a_table_on_its_side():
    frame().T.to_csv("x.csv", header=False)
    frame().T.to_excel("x.xlsx", header=False)
    for source in ("x.csv", "x.xlsx", frame().T):
        assert_is_the_survey(load_data(source, transpose=True))
    assert read("1,,\n0,1,1\n1,0,1\n", transpose=True).train[0].tolist() == [1, 0, 1]
    np.save("x.npy", pages := np.arange(24).reshape(2, 3, 4))
    assert load_data("x.npy", transpose=True).train[1].tolist() == pages[..., 1].ravel().tolist()


@pytest.mark.parametrize("name", ["x.csv", "x.csv.gz", "x.xlsx", "x.parquet"])
def test_damage_is_refused_or_read_but_never_a_crash(name):
    {"x.xlsx": frame().to_excel, "x.parquet": frame().to_parquet}.get(name, frame().to_csv)(name)
    whole, random, refusals = Path(name).read_bytes(), np.random.default_rng(0), 0
    for _ in range(40):
        place = random.integers(len(whole))
        for content in (whole[:place], whole[:place] + random.bytes(2) + whole[place + 2 :]):
            try:
                read(content, name)
            except InputError as error:
                assert name in str(error)
                refusals += 1
    assert refusals >= 20


def test_a_workbook_of_several_sheets_needs_one_named():
    with pd.ExcelWriter("x.xlsx") as book:
        frame()[:3].to_excel(book, sheet_name="pilot")
        frame().to_excel(book, sheet_name="main")
    with refused("--variable among 'pilot', 'main'"):
        load_data("x.xlsx")
    assert_is_the_survey(load_data("x.xlsx", variable="main"))


def test_a_formula_with_no_value_is_not_a_gap():
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 0], [0, "=A2"]):
        book.active.append(row)
    book.save("x.xlsx")
    with refused("row 3, column 2: found a formula"):
        load_data("x.xlsx")


def test_what_is_set_aside_is_said(caplog):
    lines = [f"{i + 7},2024-01-{i + 1:02},{i % 2},remark {i}" for i in range(9)]
    data = read("\n".join(["id,day,bit,note", *lines]))
    assert data.schema.names == ("bit",)
    for name, reason in (("id", "it is an ID"), ("day", "it holds dates"), ("note", "no two")):
        assert f'column "{name}" is not modelled, since {reason}' in caplog.text
    assert load_data("x.csv", columns="id,bit").train[0].tolist() == [7, 0]


@pytest.mark.parametrize(
    ("name", "cells", "metadata"),
    [
        ("participant_id", np.arange(30) // 10 + 100, True),
        ("Customer No", np.arange(30) * 13 % 31, True),
        ("n", np.arange(30), True),
        ("when", ["3 Jan 2024", "4 Jan 2024"] * 15, True),
        ("class_id", np.arange(30) % 3, False),
        ("income", np.arange(30) ** 2, False),
    ],
)
def test_ids_and_dates_are_told_from_measurements(name, cells, metadata):
    table = pd.DataFrame({name: cells, "bit": [0, 1] * 15})
    assert load_data(table).schema.names == (name, "bit")[metadata:]


def test_the_index_that_parquet_stores_is_metadata():
    frame().set_index(pd.Index(np.arange(40) / 2, name="t")).to_parquet("x.parquet")
    assert_is_the_survey(load_data("x.parquet"))


def test_a_workbook_with_notes_a_blank_row_and_a_hidden_sheet(caplog):
    book = openpyxl.Workbook()
    for row in (["Votes"], ["N", 2], ["a", "b", "c"], [1, 0, 1], [], [0, 0, 1]):
        book.active.append(row)
    book.create_sheet("lists").append(["yes"])
    book["lists"].sheet_state = "hidden"
    book.save("x.xlsx")
    assert load_data("x.xlsx").train.tolist() == [[1, 0, 1], [0, 0, 1]]
    assert "skipped 1 row(s) of empty cells, from row 5" in caplog.text


def test_a_frame_of_lists_is_refused():
    with refused('column "b": need one value in each cell'):
        load_data(pd.DataFrame({"a": [0, 1], "b": [[1], [2]]}))


def test_a_group_is_whole_however_it_is_written_and_may_be_the_id():
    text = "who,bit\n" + "".join(f"{i // 6}{'.0' * (i % 2)},1\n" for i in range(60))
    held = read(text, split="group:who", id="who").held.reshape(10, 6)
    assert held.any()
    assert (held == held[:, :1]).all()
    with refused('row 62, column "who": the row has no group'):
        read(text + "NA,1\n", split="group:who")


def test_a_sorted_column_may_begin_with_one_letter(monkeypatch):
    monkeypatch.setattr("boltz.data.delimited.BLOCK", 8)
    monkeypatch.setattr("boltz.data.delimited._HEAD", 8)
    assert read("sex,b\n" + "F,1\n" * 400 + "M,0\n").schema.levels == {0: ("F", "M")}


def test_a_title_above_a_table_on_its_side():
    text = 'Votes\n"p1" "p2" "p3" "p4"\n"a" 1 0 1 1\n"b" 0 0 1 0\n'
    assert read(text, transpose=True).train.T.tolist() == [[1, 0, 1, 1], [0, 0, 1, 0]]


def test_categories_that_are_numbers_are_matched_across_decimal_marks():
    first = read("a;b\n1,5;1\n2,5;0\n", categorical="a")
    assert read("a,b\n2.5,1\n", like=first).train.tolist() == [[1, 1]]


def test_options_choose_and_recode_columns():
    text = "a,b,c,d\n1,-99,0.2,10\n0,1,0.9,30\n1,0,0.6,10\n"
    assert read(text, columns="d,0").train.tolist() == [[10, 1], [30, 0], [10, 1]]
    assert read(text, drop="1-2").schema.names == ("a", "d")
    assert np.isnan(read(text, missing="-99").train[0, 1])
    assert read(text, categorical="d").schema.levels == {3: ("10", "30")}
    data = read(text, columns="c", label="d", binarize=0.5)
    assert (data.train.tolist(), data.label) == ([[0, 0], [1, 1], [1, 0]], 1)
    assert data.schema.levels == {1: ("10", "30")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colums": "a"}, "There is no option 'colums'. Use columns"),
        ({"columns": "z"}, "--columns is 'z', but x.csv has no one such column"),
        ({"drop": "0-1"}, "no column is left"),
        ({"variable": "a"}, "x.csv is text, so --variable does not apply"),
        ({"format": "sav"}, "--format is 'sav'"),
        ({"binarize": True}, "Give a threshold"),
        ({"transpose": "no"}, "must be True or False"),
        ({"split": "cluster:80"}, "--split is 'cluster:80'"),
        ({"encoding": "elvish"}, "not an encoding"),
        ({"label": "a", "drop": "a"}, "must be modelled"),
        ({"delimiter": '"'}, "Give one character"),
        ({"like": 3}, "Give a model"),
    ],
)
def test_wrong_options(options, message):
    with refused(message):
        read("a,b\n1,0\n0,1\n", **options)


def test_a_later_file_is_matched_by_name_and_coded_alike():
    first = read(survey.saved(ROWS))
    later = "MOOD;extra;height;member;région;smoker\n-1;5;170,5;1;südwest;TRUE\n"
    assert read(later, like=first).train.tolist() == [[1, 2, 1, 170.5, -1]]
    with refused("row 2, column \"région\": found 'west', but the model knows only 'east'"):
        read(later.replace("südwest", "west"), like=first)
    with refused('lacks the column "height"'):
        read(later.replace("height", "weight"), like=first)


def test_a_word_that_only_the_validation_split_has_gets_a_code_of_its_own():
    for split, words in (("train", "bb aa bb aa"), ("valid", "cc aa"), ("test", "bb cc")):
        Path(f"{split}.csv").write_text("x,kind\n" + "".join(f"1,{x}\n" for x in words.split()))
    data = load_data(".")
    assert data.schema.levels == {1: ("aa", "bb", "cc")}
    assert (data.valid[:, 1].tolist(), data.test[:, 1].tolist()) == ([2, 0], [1, 2])


def test_a_schema_turns_frames_into_codes_and_back():
    schema = load_data(frame()).schema
    np.testing.assert_array_equal(schema.encode(frame().iloc[:, ::-1]), VALUES)
    pd.testing.assert_frame_equal(schema.frame(VALUES), frame())
    assert np.isnan(schema.encode(frame()[["mood"]], partial=True)[:, :4]).all()
    assert Schema.from_json(schema.to_json()) == schema


def test_sparse_matrices_and_labels_beside_arrays():
    bits = np.eye(4, 3, dtype=int)
    for layout in ("coo", "csc", "dok", "lil", "dia"):
        matrix = scipy.sparse.coo_array(bits).asformat(layout)
        assert load_data(matrix).train.tolist() == bits.tolist()
    np.savez("x.npz", x_train=bits, y_train=[5, 7, 7, 5], x_test=bits[:1], y_test=[7])
    assert load_data("x.npz").train.tolist() == bits.tolist()
    data = load_data("x.npz", label="label")
    assert (data.test.tolist(), data.schema.levels) == ([[1, 0, 0, 1]], {3: ("5", "7")})


def test_folders_of_images_may_be_splits():
    for shade, name in enumerate(["train/cat/1", "train/dog/1", "test/dog/2"]):
        Path(name).parent.mkdir(parents=True)
        Image.new("L", (3, 2), 100 * shade).save(f"{name}.png")
    data = load_data(".", label="label", binarize=127)
    assert data.train.tolist() == [[0] * 7, [0] * 6 + [1]]
    assert data.test.tolist() == [[1] * 7]
    assert (data.schema.shape, data.schema.levels) == ((2, 3), {6: ("cat", "dog")})


@pytest.mark.parametrize(
    ("name", "text", "alphabet"),
    [("x.txt", ">a\nACGU\n>b\nAC-U\n", True), ("x", "+1 1:1 4:1\n-1 2:1\n", False)],
)
def test_the_content_tells_a_format_that_the_suffix_does_not(name, text, alphabet):
    for content in (text.encode(), gzip.compress(text.encode()), text.encode("utf-16")):
        data = read(content, name)
        assert (data.train.shape, bool(data.schema.alphabet)) == ((2, 4), alphabet)


def test_limits(monkeypatch):
    with refused("the limit is 1,048,576"):
        read("0," * (2**20 + 5))
    monkeypatch.setattr(limits, "MAX_CATEGORIES", 10)
    with refused("found 11 categories, but the limit is 10"):
        read("word\n" + "".join(f"w{i % 11}\n" for i in range(99)))
    monkeypatch.setattr(limits, "FREELY_UNPACKED", 1000)
    with refused("would decompress"):
        read(gzip.compress(b"0,0\n" * 10**6))
