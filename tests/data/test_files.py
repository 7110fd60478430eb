"""Text files, NumPy files and folders."""

import bz2
import gzip
import pickle
import re
import types

import numpy as np
import pytest

from boltz.core.errors import InputError
from boltz.data.load import load_data
from boltz.data.options import OPTIONS
from boltz.data.proteins import read_mutants
from boltz.data.readers import FORMATS

ROWS = np.array([[1, 0, 1], [0, 0, 1]], np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def read(folder):
    def read(text):
        (folder / "x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_data("x.csv").tables[0]

    return read


def refused(message):
    return pytest.raises(InputError, match=re.escape(message))


@pytest.mark.parametrize(
    "text",
    [
        "1,0,1\n0,0,1",
        "1\t0\t1\n0\t0\t1\n",
        "1;0;1\r0;0;1\r",
        " 1  0 1 \n0 0   1\n",
        "\ufeff1,0,1\r\n\r\n0,0,1\r\n\r\n",
        '1.0, "0", +1\n0e0,0 ,1\n',
        "a,b,NA\n1,0,1\n0,0,1\n",
        'a;b,"c,\nd",é\n1,0,1\n0,0,1\n',
        '"a b" c d\n1 0 1\n0 0 1\n',
        "0,1,2\n1,0,1\n0,0,1\n",
        "1,2,3\n1,0,1\n0,0,1\n",
        "1,0;0,0;1,0\n0,0;0,0;1,0\n",
        "Votes\na,b,c\n1,0,1\n0,0,1\n",
        "Votes;;\n;;\na;b;c\n1;0;1\n0;0;1\n",
        "sep=;\na;b;c\n1;0;1\n0;0;1\n",
        "# a b c\n1 0 1\n0 0 1\n",
        ",0,1,2\n0,1,0,1\n1,0,0,1\n",
        ",a,b,c\n0,1,0,1\n1,0,0,1\n",
        '"a","b","c"\n"r1",1,0,1\n"r2",0,0,1\n',
        "id,a,b,c\n17,1,0,1\n4,0,0,1\n",
        "1,0,1,\n0,0,1,\n",
        "Votes,,\nAuthor:,Jo,\nN,2,\na,b,c\n1,0,1\n0,0,1\n",
        "Votes, wave 2, final\n\na,b,c\n1,0,1\n0,0,1\n",
        "Votes, 2024\n\n1,0,1\n0,0,1\n",
        "2024\na,b,c\n1,0,1\n0,0,1\n",
        "My new votes\nid a b c\np1 1 0 1\np2 0 0 1\n",
        "a,b,c\r\r\n1,0,1\r\r\n0,0,1\r\r\n",
        "# a b c\n1 0 1\n# chain 2\n0 0 1\n# end of run\n",
        pytest.param("## a long note\n" * 500 + "a,b,c\n1,0,1\n0,0,1\n", id="comments"),
        "#17,1,0,1\n#18,0,0,1\n",
        "a,b,1\n1,0,1\n0,0,1\n",
        '"a, x" "b" "c"\n"1" 1 0 1\n"2" 0 0 1\n',
        ",,a,b,c\nx,7,1,0,1\nx,8,0,0,1\n",
        "IID,a,b,c\n7,1,0,1\n3,0,0,1\n",
        "a;b;c\nja;nein;oui\nnein;nein;oui\n",
        "1.0D+00 0.0D+00 1.0D+00\n0 0 1\n",
        "Q1,Q2,Q3\nDo you?,Did you?,Will you?\n"
        + ",".join(['"{""ImportId"":""Q""}"'] * 3)
        + "\n1,0,1\n0,0,1\n",
        "yes,no,Yes\nNO,no,yes\n",
        "a,b,c\nTRUE,false,1\nFALSE,0,True\n",
        "1,0,1\n0,0,1\n".encode("utf-16"),
        "1,0,1\n0,0,1\n".encode("utf-16-le"),
        "é,ß,€\n1,0,1\n0,0,1\n".encode("cp1252"),
        gzip.compress(b"1,0,1\n0,0,1\n", mtime=0),
    ],
)
def test_forms_of_one_table(read, text):
    values = read(text).values
    assert values.tolist() == ROWS.tolist()
    assert values.dtype == np.uint8


def test_a_title_above_named_rows_is_not_a_header_without_its_corner(read):
    table = read("Votes, wave 2\n\np1,1,0\np2,0,1\n")
    assert (table.header, table.values.tolist()) == (None, [[1, 0], [0, 1]])


def test_a_variable_with_a_gap_is_not_a_title_above_one_of_words(folder):
    lines = ["a,1,0,1,1,0,,1", "kind,x,y,x,y,x,y,x", "b,0,1,1,0,0,1,1", "c,1,1,0,0,1,0,1"]
    (folder / "x.csv").write_text("\n".join(lines))
    assert load_data("x.csv", transpose=True).schema.names == ("a", "kind", "b", "c")


def test_a_first_row_of_bits_is_not_a_header(read):
    assert read("0,1\n0,0\n").values.tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("first", "row"),
    [
        ("country,2022,2021,2020", "c{0},{1},1,0"),
        ("user,318,50,2571", "{0},{1},1,0"),
        (",2020,2021,2022", "{0},{1}.5,2.25,3"),
        ("400.5,401,401.5", "{1}.5,2.25,3"),
        ("id,1,2,3", "p{0},5,{1},4"),
        ("0,1,2,label", "7.5,{1}.5,3.5,cat"),
        (",0", "{0},{1}"),
        ("0,1", "{1}.0,1.0"),
        ("0,1", "True,False"),
        ("0,1", "{0}.5,0.25"),
        ("1,2,3", "red,{0},{1}"),
        (",age", "{0},4{1}"),
        ("colour,colour", "red,blue"),
    ],
)
def test_names_that_could_pass_for_data(read, first, row):
    table = read("\n".join([first, *(row.format(i, i % 2) for i in range(20))]))
    assert (table.header, len(table.values)) == (tuple(first.split(",")), 20)


@pytest.mark.parametrize(
    ("first", "row"),
    [
        ("p20,2,3", "p{0},{1},1"),
        ("p20,,", "p{0},{1},1"),
        ("2024-02-01,p20,red", "2024-01-1{1},p{0},red"),
        (",0", "{0}.5,{1}"),
        ("0,1", "{0},0.25"),
        ("G,A", "T,A"),
        ("Ann,NA,NA", "p{0},NA,{1}"),
        ("#00ff00,1", "#ff000{1},{1}"),
    ],
)
def test_data_that_could_pass_for_names_or_a_title(read, first, row):
    table = read("\n".join([first, *(row.format(i, i % 2) for i in range(20))]))
    assert (table.header, len(table.values)) == (None, 21)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('a\n1\n""\n0\n', "skipped 1 row(s) of empty cells, from row 3"),
        ("a\nyes\nno\nyes\nno\nyse\n", "row 6, column \"a\": found 'yse', once among"),
        ("a,b\n" + "x,y\n" * 400 + "a,b\n", "row 402 repeats the header"),
        ("a\tb\n1.234\t1\n999\t0\n", "read its point as decimal"),
    ],
)
def test_what_may_be_misread_is_warned_of(read, caplog, text, warning):
    read(text)
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("height\n2\n1,75\n", [2, 1.75]),
        ("home town\nNew York\nSan Jose\n", [0, 1]),
        ('"x"\n"1" 1\n"2" 0\n"3" 1\n', [1, 0, 1]),
        ("Votes\n\na\n1\n0\n", [1, 0]),
    ],
)
def test_one_column(read, text, values):
    assert read(text).values.tolist() == [[value] for value in values]


def test_unknown_entries(read):
    values = read("?,NA,,.\n1,NaN,n/a,\n").values
    np.testing.assert_array_equal(values, [[np.nan] * 4, [1] + [np.nan] * 3])


def test_spaces_between_thousands(read):
    assert read("a,b\n12 500,1\n7 000,0\n").values.tolist() == [[12500, 1], [7000, 0]]


def test_a_row_of_empty_cells_is_skipped_aloud(read, caplog):
    assert read("1,0,1\n,,\n0,0,1\n").values.tolist() == ROWS.tolist()
    assert "skipped 1 row(s) of empty cells, from row 2" in caplog.text


@pytest.mark.parametrize("late", [-1, 300, 2**24 + 1, 0.1, np.nan])
def test_a_late_value_widens_the_whole_table(read, monkeypatch, late):
    monkeypatch.setattr("boltz.data.delimited.BLOCK", 8)
    monkeypatch.setattr("boltz.data.delimited._HEAD", 8)
    rows = [*np.random.default_rng(0).integers(0, 256, (20, 3)).tolist(), [0, late, 1]]
    table = read("\n".join(",".join(map(str, row)) for row in rows))
    np.testing.assert_array_equal(table.values, rows)
    assert table.place(20, 1) == "x.csv, row 21, column 2"


def test_places_count_lines_as_an_editor_does(read):
    assert read('\n"a\nb",age\n1,0\n\n0,37\n').place(1, 1) == 'x.csv, row 6, column "age"'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "the file is empty"),
        ("a,b\n", "a header in row 1, but no rows"),
        ("1,0,1\n\n0,1\n", "row 3, column 3: the row has 2 cell(s), but row 1 has 3"),
        ("a,b\n1,0\n1,maybe\n", "row 3, column \"b\": found 'maybe'"),
        ("#DIV/0!,0\n0,1\n1,1\n", "row 1, column 1: found '#DIV/0!'"),
        ("1,O,1\n0,0,1\n", "row 1, column 2: found 'O'"),
        ("1,0\n1_0,1\n", "row 2, column 1: found '1_0'"),
        ("1,5;0\n0.5;1\n", "row 1, column 1: found '1,5', but also '0.5'"),
        ('a,b\n"1,234",0\n7,1\n', "decimal or in thousands"),
        ("a,b\n5%,0\n7%,1\n", "row 2, column \"a\": found '5%', which is a number with"),
        ("id,a,b\nx1,1,0\nx2,1,1\nx3,0,1\nTotal,2,2\n", "row 5, column \"id\": found 'Total'"),
        ("a,,c\n1,0,1\n0,1,1\n", "column 1 (counted from 0) has entries, but no name"),
        ('1,0\n"1,0\n1,1\n', "row 2: cannot be split"),
        ("0,1,2\n2,0,1\n", "column numbers or data"),
        ("town,2020,2021,2022\n" + "Oslo,9,80,4000\nRome,7,5,3000\n" * 9, "years or data"),
        ("90,-40\n" + "1,2\n2,3\n" * 9, "far from the numbers below. Say which with --header"),
        (
            "Q1,Q2\nDo you?,Did you?\n" + "yes,no\nno,no\n" * 9,
            "row 2: found Do you?, Did you?, which",
        ),
        (("a,b\n" + "yes,no\nno,no\n" * 9) * 2, "a header that is repeated below"),
        ("a,b\n" + "1,0\n1,1\n" * 3 + "6,3\n", "row 8: found the sums"),
        ("id,a,b\nx1,1,0\nx2,1,1\nMean,1,0.5\nSD,0,0.5\n", "row 4, column \"id\": found 'Mean'"),
        ("kind,a\nred,1\nblue,0\nSource: ONS,\n", "looks like a note"),
        ("a,b\n-,1\n-,0\n1.5,0\n", "row 2, column \"a\": found '-'"),
        ("height\n1,75\n1,62\n", "one column with a decimal comma"),
        ("0|1,1|1\n0|0,1|0\n", "Name the --delimiter"),
        ('{"a": [1, 0]}', "found JSON"),
        ("<!DOCTYPE html><p>Not found", "a web page"),
        (b"\xd0\xcf\x11\xe0\xa1", "an old or encrypted Excel file"),
        (bz2.compress(b"1,0\n"), "an archive other than gzip"),
        (gzip.compress(b"1,0\n" * 99, mtime=0)[:-6], "truncated or damaged after byte"),
        (pickle.dumps([[1, 0]]), "found a pickle"),
        (pickle.dumps([[1, 0]], 0), "found a pickle"),
    ],
)
def test_doubtful_text_is_refused(read, text, message):
    with refused(message):
        read(text)


def test_numpy_files(folder):
    np.save("x.npy", ROWS)
    np.savez("one.npz", ROWS)
    np.savez("x.npz", train=ROWS, test=1 - ROWS)
    for path in ("x.npy", folder / "one.npz"):
        data = load_data(path)
        assert (data.scored_name, data.scored.tolist()) == ("all", ROWS.tolist())
    data = load_data("x.npz")
    assert data.scored.tolist() == (1 - ROWS).tolist()
    assert data.tables[1].place(1, 2) == 'x.npz["test"], row 1, column 2 (counted from 0)'


@pytest.mark.parametrize(("name", "save"), [("x.npy", np.save), ("x.npz", np.savez_compressed)])
def test_a_file_cut_anywhere_is_refused(folder, name, save):
    save(name, ROWS)
    whole = (folder / name).read_bytes()
    for size in range(len(whole)):
        (folder / name).write_bytes(whole[:size])
        with refused(name):
            load_data(name)


def test_a_changed_byte_in_an_archive_is_noticed(folder):
    np.savez("x.npz", train=ROWS)
    path = folder / "x.npz"
    path.write_bytes(path.read_bytes().replace(ROWS.tobytes(), (1 - ROWS).tobytes()))
    with refused('x.npz["train"]: the file is truncated or damaged'):
        load_data(path)


def test_pickles_are_never_loaded(folder):
    (folder / "x.npy").write_bytes(pickle.dumps(ROWS))
    np.savez("x.npz", train=ROWS.astype(object))
    for name in ("x.npy", "x.npz"):
        with refused("found a pickle"):
            load_data(name)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x.sav", 'found the suffix ".sav"'),
        ("absent.csv", "absent.csv: found no such file"),
        ("nltc", "did you mean nltcs?"),
        ("mnist", "binarized_mnist"),
        (".", "no training file"),
        ("", "an empty name"),
    ],
)
def test_wrong_sources(folder, source, message):
    (folder / "x.sav").touch()
    with refused(message):
        load_data(source)


def test_a_folder_of_splits(folder):
    (folder / "votes.train.data").write_text("a,b\n0,1\n")
    (folder / "val.csv").write_text("1,0\n")
    (folder / "test.tsv").write_text("a\tb\n1\t1\n")
    data = load_data(folder)
    assert np.stack([data.train, data.valid, data.test]).tolist() == [[[0, 1]], [[1, 0]], [[1, 1]]]

    (folder / "test.tsv").write_text("b\ta\n0\t1\n")
    assert load_data(folder).test.tolist() == [[1, 0]]
    (folder / "test.tsv").write_text("a\tb2\n1\t1\n")
    with refused('lacks the column "b", and has "b2" instead'):
        load_data(folder).test[:]
    (folder / "train.csv").touch()
    with refused("several train splits (train.csv, votes.train.data)"):
        load_data(folder)


def test_a_log_or_a_flag_called_training_is_no_split(folder):
    for name, row in {"train": "0,1", "test": "1,1", "log_training": "5,7"}.items():
        (folder / f"{name}.csv").write_text(f"a,b\n{row}\n")
    data = load_data(folder)
    assert (data.train.tolist(), data.test.tolist()) == ([[0, 1]], [[1, 1]])
    holder = types.SimpleNamespace(train=data.train, training=True, testing=False)
    assert load_data(holder).train.tolist() == [[0, 1]]


def test_a_doubt_about_an_assays_numbers_names_no_flag_for_tables(folder, caplog):
    (folder / "x.tsv").write_text("mutant\tfit\nA1G\t1.234\nA1C\t999\n")
    assert read_mutants(folder / "x.tsv").numbers("fit").tolist() == [1.234, 999]
    assert "read its point as decimal" in caplog.text and "--decimal" not in caplog.text


def test_every_option_and_format_is_documented():
    assert re.findall(r"(?m)^ +(\w+) \(\w+\): ", load_data.__doc__) == [*OPTIONS]
    for name in FORMATS:
        assert f"`{name}`" in load_data.__doc__ and name in OPTIONS["format"]["help"]


def test_a_test_file_may_lack_the_label_and_the_dropped_columns(folder, caplog):
    (folder / "train.csv").write_text("kind,note,y\nred,1,cat\nblue,0,dog\nred,1,dog\n")
    (folder / "test.csv").write_text("kind\nRed\n")
    (folder / "dev.csv").write_text("kind\nblue\n")
    np.testing.assert_array_equal(load_data(folder, label="y", drop="note").test, [[1, np.nan]])
    assert "not using dev.csv" in caplog.text


def test_only_a_folder_with_data_hides_a_name(folder):
    (folder / "digits").mkdir()
    (folder / "digits" / "train.log").touch()
    assert load_data("digits").train.shape == (1297, 64)
    np.save("digits/train.npy", ROWS)
    assert load_data("digits").train.tolist() == ROWS.tolist()
