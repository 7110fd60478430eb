"""What is judged of a table's columns, and how later tables are read through it."""

import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boltz import InputError, Schema, load_data

RANDOM = np.random.default_rng(0)
COUNT = 400


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, **options):
    Path("x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_data("x.csv", **options)


def column(cells, name="x", **options):
    """Beside a bit, so that no row is blank."""
    rows = (f'{i % 2},"{cell}"\n' for i, cell in enumerate(cells))
    return read(f"bit,{name}\n" + "".join(rows), **options)


def refused(message):
    return pytest.raises(InputError, match=re.escape(message))


@pytest.mark.parametrize(
    ("words", "levels", "warned"),
    [
        ("EU NA APAC", "APAC EU NA", True),
        ("K Na Ca", "Ca K Na", False),
        ("eu na apac", "apac eu na", True),
        ("Null Smith Jones", "Jones Null Smith", False),
        ("red NA blue", "blue red", True),
        ("M NA F", "F M", True),
        ("red NULL blue N/A", "blue red", False),
        ("yes NA no", "no yes", False),
        ("yes no off", "no off yes", False),
        ("true false no", "false no true", False),
        ("y n f", "f n y", False),
        ("Yes No y", "No Yes", False),
    ],
)
def test_words_that_look_like_something_else(words, levels, warned, caplog):
    data = column(words.split() * 12)
    assert data.schema.levels[1] == tuple(levels.split())
    assert ('column "x"' in caplog.text) == warned


@pytest.mark.parametrize(
    ("cells", "warning"),
    [
        (["big", "small", "small."], "are two categories"),
        (["big", "small", "ＳＭＡＬＬ"], "are two categories"),
        ([45294, 45301, 45320], "a spreadsheet's date"),
    ],
)
def test_what_may_be_a_slip_is_named(cells, warning, caplog):
    column(cells * 9)
    assert warning in caplog.text


def test_numbers_with_a_minus_at_their_end_are_no_free_text():
    with refused("which is a number with a sign or a unit"):
        column([f"{i}.5{'-' * bool(i % 4)}" for i in range(40)])


def test_the_user_settles_what_na_is():
    assert column(["EU", "NA", "US"] * 9, missing="x:NA").schema.levels[1] == ("EU", "US")
    data = column(["red", "NA", "blue"] * 9, levels="x:red+NA+blue")
    assert data.scored[:3, 1].tolist() == [0, 1, 2]


def test_a_later_word_is_the_schemas_whatever_stands_beside_it():
    first = column(["EU", "NA", "US"] * 9)
    np.testing.assert_array_equal(column(["NA", ""], like=first).scored[:, 1], [1, np.nan])
    with refused("found 'off', but the model knows only 'no', 'yes'"):
        column(["yes", "off"], like=column(["yes", "no"] * 9))


def test_an_accent_has_one_spelling():
    apart = unicodedata.normalize("NFD", "café")
    data = column(["café", apart, "café", "thé"] * 9)
    assert data.schema.levels[1] == ("café", "thé")
    assert column([apart], like=data).scored.tolist() == [[0, 0]]


@pytest.mark.parametrize("line", [2, 17, 31])
def test_a_row_in_another_encoding_is_named(line):
    rows = ["ville,x\n", *(f"{town},1\n" for town in ["Zürich", "Genève", "Bern"] * 10)]
    rows[line - 1] = "Neuchâtel,0\n"
    content = b"".join(x.encode("cp1252" if i == line else "utf-8") for i, x in enumerate(rows, 1))
    with refused(f"x.csv, row {line}: found a byte that is not utf_8"):
        read(content)


@pytest.mark.parametrize(
    ("values", "unit"),
    [
        (RANDOM.integers(1, 6, COUNT), "levels:1..5"),
        (RANDOM.integers(-1, 2, COUNT), "levels:-1..1"),
        (RANDOM.choice([10, 20, 50], COUNT), "levels:10+20+50"),
        (RANDOM.integers(1, 3, COUNT), "levels:1+2"),
        (RANDOM.choice([0, 2, 3], COUNT), "levels:0+2+3"),
        (RANDOM.integers(1, 5, COUNT) / 2, "levels:0.5+1+1.5+2"),
        (RANDOM.integers(0, 11, COUNT), "categorical:11"),
        (RANDOM.integers(0, 24, COUNT), "categorical:24"),
        (np.full(COUNT, 7), "levels:7"),
        (np.r_[np.zeros(COUNT - 3, int), 120, 75, 3000], "bins:whole:0+"),
        (RANDOM.poisson(1.5, COUNT), "bins:whole:0+"),
        (RANDOM.integers(18, 80, COUNT), "bins:whole:0+"),
        (RANDOM.integers(-40, 40, COUNT), "bins:whole:-inf+"),
        (RANDOM.beta(1, 2, COUNT), "bins:real:0+"),
        (RANDOM.lognormal(3, 1, COUNT), "bins:real:0+"),
        (RANDOM.normal(170, 9, COUNT), "gaussian"),
        (RANDOM.normal(0, 1, COUNT), "gaussian"),
    ],
)
def test_the_unit_of_a_column_of_numbers(values, unit):
    found = column(values.tolist()).units[1]
    assert found.startswith(unit) if unit.startswith("bins") else found == unit


def test_items_with_one_scale_are_no_counts_however_skewed():
    answers = RANDOM.choice(4, (COUNT, 9), p=[0.7, 0.2, 0.085, 0.015])
    assert load_data(answers).units == "categorical:4"


def test_bounds_are_natural_or_declared():
    shares, ages = RANDOM.uniform(0.2, 0.9, COUNT), RANDOM.integers(20, 70, COUNT)
    frame = pd.DataFrame({"share": shares, "age": ages, "mark": ages % 3 + 2})
    assert load_data(frame).schema.bounds == {0: (0, 1), 1: (0, None)}
    for bounds in ("age:18..99,mark:1..6", {"age": (18, 99), "mark": "1..6"}):
        data = load_data(frame, bounds=bounds)
        assert (data.schema.bounds[1], data.units[2]) == ((18, 99), "levels:1..6")
    with refused(f'row {np.argmax(ages < 21)}, column "age" (counted from 0): found 20, which'):
        load_data(frame, bounds="age:21..")


def test_levels_may_be_declared():
    text = "trust,size\n2,S\n4,L\n2,L\n"
    for levels in ("trust:1..5,size:S+M+L", {"trust": range(1, 6), "size": ["S", "M", "L"]}):
        data = read(text, levels=levels)
        assert data.units == ["levels:1..5", "categorical:3"]
        assert data.scored.tolist() == [[2, 0], [4, 2], [2, 2]]
        assert read(text, like=data, levels=levels).units == data.units
    with refused("--levels is for training"):
        read(text, like=read(text), levels="trust:1..5")
    with refused('row 3, column "trust": found 4, which --levels does not allow'):
        read(text, levels="trust:1..3")
    with refused("row 3, column \"size\": found 'L'"):
        read(text, levels="size:S+M")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing": "turst:9"}, "--missing is 'turst', but x.csv has no one such column"),
        ({"missing": "a:"}, "Give a column and its values"),
        ({"levels": "1..5"}, "Name its column"),
        ({"levels": "a:5..1"}, "--levels holds 5..1"),
        ({"bounds": "a:5"}, "Give a range"),
        ({"bounds": "a:9..1"}, "Give a range"),
        ({"bounds": "b:0..1"}, 'column "b", which has levels'),
    ],
)
def test_wrong_declarations(options, message):
    with refused(message):
        read("a,b\n1,x\n2,y\n", **options)


def test_codes_for_unknown_are_for_one_column_or_all_and_are_remembered():
    text = "trust,ladder,why\n9,9,fun\n8,-99,refused\n1,8,pay\n"
    expected = [[np.nan, 9, 0], [np.nan, np.nan, np.nan], [1, 8, 1]]
    for missing in ("-99,refused,trust:8+9", {"trust": [8, 9], "ladder": -99, 2: "refused"}):
        first = read(text, missing=missing)
        like = Schema.from_json(first.schema.to_json())
        frame = pd.read_csv("x.csv").iloc[:, ::-1]
        for found in (first.scored, load_data("x.csv", like=like).scored, like.encode(frame)):
            np.testing.assert_array_equal(found, expected)


def test_a_threshold_always_applies_and_a_file_of_bits_is_questioned(caplog):
    first = read("a,b,c\n0,3,5\n4,1,0\n", binarize=2)
    for rest in ("", "4,0,0\n"):
        assert read("a,b,c\n1,1,1\n" + rest, like=first).scored[0].tolist() == [0, 0, 0]
    assert "holds only 0 and 1" in caplog.text
    with refused("If these are bits already, give --binarize=0.5"):
        read("a,b,c\n" + "1,0,1\n" * 50, like=first)
    assert load_data("x.csv", like=first, binarize=0.5).scored[0].tolist() == [1, 0, 1]
    assert first.schema.encode(first.schema.frame([[1, 0, 1]])).tolist() == [[1, 0, 1]]


DAYS = pd.date_range("2023-11-20 09:30", periods=30, freq="9D").repeat(2)
SPELLINGS = (
    *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y%m%d", "%Y%m", "%Y-%m", "%m/%Y"),
    *("%d-%b-%y", "%b-%y", "%B %Y", "%b %d, %Y", "%B %d %Y", "%d %B %Y", "%d%b%Y", "%Y-W%W"),
    *("%A, %d %B %Y", "%a %b %d %H:%M:%S %Y", "%Y-%m-%dT%H:%M:%S+01:00", "%Y%m%d%H%M%S"),
    *("%m/%d/%Y %I:%M %p", "%H:%M", "%YQ1", "Q2 %Y", "%d. März %Y", "%d de enero de %Y"),
)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_are_not_modelled(spelling):
    data = column(DAYS.strftime(spelling), "visit")
    assert data.schema.names == ("bit",)


def test_dates_as_types_and_as_counts_of_seconds_are_not_modelled():
    seconds = (DAYS - pd.Timestamp(0)).total_seconds().astype(int)
    frame = pd.DataFrame({"a": DAYS, "b": DAYS.date, "c": DAYS.to_period("Q"), "d": DAYS - DAYS[0]})
    data = load_data(frame.assign(created_at=seconds, revenue=seconds))
    assert data.schema.names == ("revenue",)


@pytest.mark.parametrize(
    "word", ["Market {}", "Decile {}", "Set {}", "{}-20", "Junior {}", "{} days", "{}/8"]
)
def test_numbered_words_are_no_dates(word):
    assert len(column([word.format(i % 4 + 1) for i in range(40)]).schema.levels[1]) == 4


@pytest.mark.parametrize(
    ("usual", "late", "levels"),
    [("m", "a", ("a", "m")), ("12345", "02134", ("02134", "12345")), ("1", "no", ("no", "yes"))],
)
def test_the_last_row_of_a_long_file_has_its_say(usual, late, levels, monkeypatch):
    monkeypatch.setattr("boltz.data.delimited.BLOCK", 8)
    monkeypatch.setattr("boltz.data.delimited._HEAD", 80)
    assert read("x,b\n" + f"{usual},1\n" * 400 + f"{late},0\n").schema.levels == {0: levels}


def test_the_test_split_has_no_say():
    rows = RANDOM.integers(1, 4, (60, 2))
    schemas = [load_data({"train": rows, "test": x}).schema for x in (rows, rows * 2.5 - 9)]
    assert schemas[0].to_json() == schemas[1].to_json()


def test_one_hot_groups_are_found_among_other_columns():
    kinds = RANDOM.integers(0, 3, 3000)
    frame = pd.get_dummies(pd.DataFrame({"x": RANDOM.normal(size=3000), "k": kinds}), columns=["k"])
    assert load_data(frame.astype(float)).groups == [[1, 2, 3]]
    assert load_data(frame).groups == [[1, 2, 3]]
    frame.loc[2999, ["k_0", "k_1"]] = True
    assert load_data(frame).groups == []


def test_a_frame_keeps_a_number_that_is_finer_than_the_training_rows():
    schema = load_data(pd.DataFrame({"x": RANDOM.normal(size=99).round(1)})).schema
    assert schema.frame([[0.123], [np.float32(0.456789)]]).x.tolist() == [0.123, 0.5]


@pytest.mark.parametrize("town", ["Iași", "Nữ", "זכר", "مصر", "ไทย", "Հայ", "Київ", "東京"])
def test_a_row_in_another_encoding_is_named_in_any_alphabet(town):
    with refused("row 22: found a byte"):
        read(("town,x\n" + f"{town},1\nCluj,0\n" * 10).encode() + "café,1\n".encode("cp1252"))


def test_a_word_that_looks_unknown_and_is_new_is_not_passed_over(caplog):
    assert np.isnan(column(["NA", "EU"], like=column(["EU", "US"] * 9)).scored[0, 1])
    assert "column \"x\": 'NA' is read as unknown" in caplog.text
    with refused("found 'Na', but the model knows only"):
        column(["Na", "K"], like=column(["K", "Mg"] * 9))
    splits = {"train": pd.DataFrame({"x": ["K", "Mg"] * 9}), "valid": pd.DataFrame({"x": ["Na"]})}
    assert load_data(splits).schema.levels == {0: ("K", "Mg", "Na")}


def test_codes_for_unknown_may_be_a_range_or_hold_a_colon():
    assert column([1, 2, 97, 99] * 9, missing="x:97..99").units[1] == "levels:1+2"
    assert column([1, 2, 9] * 9, missing="x:9", levels="x:1..3+9").units[1] == "levels:1..3"
    data = column(["1:Yes", "0:No", "-1:Refused"] * 9, missing="-1:Refused")
    assert data.schema.levels == {1: ("0:No", "1:Yes")}


def test_bits_are_not_taken_for_a_code_that_is_remembered():
    first = read("a,b\n0,5\n4,1\n3,0\n", missing=0, binarize=3)
    assert read("a,b\n0,1\n", like=first, binarize=0.5).scored.tolist() == [[0, 1]]
    assert np.isnan(read("a,b\n0,1\n4,4\n", like=first).scored[0, 0])


@pytest.mark.parametrize("role", ["weights", "counts"])
def test_the_column_of_weights_is_remembered(role):
    first = read("a,n,b\n" + "0,3,1\n1,1,1\n1,2,0\n" * 20, **{role: "n"})
    again = load_data("x.csv", like=first)
    assert (again.fingerprint(), again.counted) == (first.fingerprint(), role == "counts")
    assert not load_data("x.csv", like=first, drop="n").weights
    assert not read("a,b\n0,1\n", like=first).weights


def test_a_later_number_or_row_that_could_be_misread_is_not():
    first = read("a\tb\n980,50\t1\n1.250,25\t0\n")
    with refused("may be decimal or in thousands"):
        read("a\tb\n1.250\t1\n", like=first)
    first = load_data(RANDOM.integers(1, 6, (60, 3)))
    assert len(read("1,2,3\n1,1,2\n2,2,1\n", like=first).scored) == 3


def test_categories_are_those_of_every_group_of_rows_and_hold_no_gap():
    parts = [pa.table({"x": pa.array([*words] * 9).dictionary_encode()}) for words in ("ab", "ac")]
    with pq.ParquetWriter("x.parquet", parts[0].schema) as writer:
        for part in parts:
            writer.write_table(part)
    frames = {"train": parts[0].to_pandas(), "valid": parts[1].to_pandas()}
    for source in ("x.parquet", frames):
        assert load_data(source).schema.levels == {0: ("a", "b", "c")}
    data = load_data(pd.DataFrame({"x": pd.Categorical(["a", "a ", "", None, "b"])}))
    np.testing.assert_array_equal(data.scored[:, 0], [0, 0, np.nan, np.nan, 1])


def test_many_words_and_padded_levels_come_back():
    frame = pd.DataFrame({"x": [f"w{i % 256}" for i in range(2560)], "y": ["001", "002"] * 1280})
    data = load_data(frame, levels="y:001+002+003")
    pd.testing.assert_frame_equal(data.schema.frame(data.scored), frame)
