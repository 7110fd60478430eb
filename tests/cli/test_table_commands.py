"""From a user's own file, through the commands, and back to a file like it."""

import csv
import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import openpyxl
import pandas as pd
import pytest
import survey
from flax import nnx
from project import SAVED

import boltz
from boltz.cli.main import run
from boltz.data import writers
from boltz.data.cells import Dialect

TRUTH = survey.answers(600)
ROWS = survey.with_gaps(TRUTH, 0.15)
EXCEL = {"delimiter": ";", "decimal": ",", "ending": "\r\n", "encoding": "utf-8-sig"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    (folder / "x.csv").write_bytes(survey.saved(ROWS, **EXCEL, ids="ID", title=True))
    flags = [f"--data={folder}/x.csv", f"--workdir={folder}/run", "--config.train.steps=600"]
    flags += ["--config.train.folds=0", "--config.train.validations=1"]
    assert run(["train", *flags, "--config.model.num_hidden=2"]) == 0
    return folder


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(trained):
    shutil.copy(trained / "x.csv", "x.csv")
    return lambda name, *flags: run([name, f"--model={trained}/run", *flags])


def cells(path, delimiter=","):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_inspect(capsys):
    Path("x.csv").write_bytes(survey.saved(ROWS, **EXCEL, ids="ID", title=True, blank=True))
    assert run(["inspect", "x.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    frame = pd.DataFrame(ROWS)
    assert (found["rows"], found["columns"], found["units"]) == (600, 5, "mixed")
    assert found["missing"] == frame.isna().sum().sum()
    np.testing.assert_allclose(found["column_means"][2:], frame.iloc[:, 2:].mean())
    assert found["set_aside"] == [{"name": "ID", "role": "id"}]
    assert any("as a title" in note for note in found["notes"])
    assert run(["inspect", "x.csv", "--drop=mood"]) == 0
    words = capsys.readouterr().out
    assert "east, north, upper, südwest" in words
    assert "ID (id), mood (other)" in words
    assert run(["inspect"]) == 2


def test_inspect_does_not_wait_for_jax():
    code = (
        "import sys, boltz.cli.main as m; m.run(['inspect', 'digits']); exit('jax' in sys.modules)"
    )
    root = Path(boltz.__file__).parents[1]
    assert subprocess.run([sys.executable, "-c", code], cwd=root, check=False).returncode == 0


@pytest.mark.full
def test_complete_gives_back_the_table_with_better_guesses_than_the_commonest(command):
    assert command("complete", "--data=x.csv", "--output=y.csv", "--probabilities=p.csv") == 0
    before, after = np.array(cells("x.csv", ";")[2:]), np.array(cells("y.csv", ";"))
    gaps = before == ""
    assert (after[~gaps] == before[~gaps]).all()
    Path("truth.csv").write_bytes(survey.saved(TRUTH, **EXCEL, ids="ID"))
    truth = np.array(cells("truth.csv", ";"))
    for column in (1, 2, 3, 5):
        wanted, guessed = (x[gaps[:, column], column] for x in (truth, after))
        assert {*guessed} <= {*wanted}
        assert (guessed == wanted).mean() > Counter(wanted).most_common(1)[0][1] / len(wanted)
    wanted, guessed = (
        np.char.replace(x[gaps[:, 4], 4], ",", ".").astype(float) for x in (truth, after)
    )
    assert (guessed.round(1) == guessed).all()
    assert np.sqrt(np.mean((guessed - wanted) ** 2)) < 0.7 * wanted.std()
    assert cells("p.csv")[0][:3] == ["ID", "smoker=yes", "région=east"]


def test_a_workbook_comes_back_with_its_types(command):
    pd.DataFrame(ROWS[:30], columns=survey.NAMES).assign(note="=1+1").to_csv("z.csv", index=False)
    assert command("complete", "--data=z.csv", "--output=y.xlsx") == 0
    assert command("complete", "--data=y.xlsx", "--output=again.xlsx") == 0
    for name in ("y.xlsx", "again.xlsx"):
        sheet = openpyxl.load_workbook(name).active
        assert {tuple(x.data_type for x in row) for row in sheet[2:31]} == {(*"ssnnns",)}
        found = np.array(list(sheet.values), object)[1:, :5]
        known = np.not_equal(ROWS[:30], None)
        assert (found[known] == np.array(ROWS[:30], object)[known]).all()


def test_scores_keep_their_ids_whatever_the_order_of_the_columns(command):
    pd.DataFrame(ROWS, columns=survey.NAMES).iloc[:, ::-1].to_parquet("x.parquet")
    assert command("score", "--data=x.csv", "--output=a.csv") == 0
    assert command("score", "--data=x.parquet", "--output=b.npy") == 0
    assert command("features", "--data=x.csv", "--output=f.tsv") == 0
    scores = pd.read_csv("a.csv")
    assert scores.ID.tolist() == [f"P{i:03}" for i in range(600)]
    np.testing.assert_allclose(scores.score, np.load("b.npy"), rtol=1e-6)
    assert cells("f.tsv", "\t")[0] == ["ID", "hidden_0", "hidden_1"]


def test_samples_are_written_as_the_data_was(command):
    Path("given.csv").write_text("région\nsüdwest\n", encoding="utf-8")
    assert command("sample", "--output=s.csv", "--given=given.csv", "--num_sweeps=9") == 0
    samples = pd.read_csv("s.csv")
    assert samples.columns.tolist() == survey.NAMES
    assert ({*samples.smoker} <= {"yes", "no"}, {*samples.région}) == (True, {"südwest"})
    assert (samples.height.round(1) == samples.height).all()
    assert command("sample", "--output=s.fasta") == 2
    assert command("sample", "--output=s.csv", "--transpose") == 2


def test_python_takes_frames_and_refuses_other_codes(trained):
    model = boltz.load(trained / "run")
    frame = pd.DataFrame(TRUTH[:20], columns=survey.NAMES)
    rows = boltz.load_data(frame, like=model).train
    np.testing.assert_array_equal(boltz.score(model, frame.iloc[:, ::-1]), boltz.score(model, rows))
    with pytest.raises(boltz.InputError, match="like=model"):
        boltz.fit(model, boltz.load_data(frame[frame.région != "east"]), steps=1)


def test_sequences_and_numbered_classes_come_back_as_they_came():
    model = boltz.Potts(3, 5, rngs=nnx.Rngs(0))
    Path("x.fa").write_text(">one\nAC?\n>two\n-GU\n")
    model.schema = boltz.load_data("x.fa").schema
    boltz.save(model, "m")
    assert run(["complete", "--model=m", "--data=x.fa", "--output=y.fasta"]) == 0
    lines = Path("y.fasta").read_text().split()
    assert (lines[0], lines[1][:2], lines[2:]) == (">one", "AC", [">two", "-GU"])
    assert run(["sample", "--model=m", "--output=s.fasta", "--num_sweeps=1"]) == 0
    assert {*Path("s.fasta").read_text().split()[1::2][0]} <= {*"-ACGU"}
    assert boltz.load_data("s.fasta", like=model).scored.shape == (100, 3)

    model.schema = boltz.Schema(3, levels={2: ("10", "20", "30", "40", "500")}, label=2)
    boltz.save(model, "m")
    assert run(["sample", "--model=m", "--output=s.npy", "--num_sweeps=1"]) == 0
    assert {*np.load("s.npy")[:, 2]} == {10, 20, 30, 40, 500}
    assert {*boltz.load_data("s.npy", like=model).scored[:, 2]} == {0, 1, 2, 3, 4}


def save_model_of(source, **options):
    data = boltz.load_data(source, **options)
    model = boltz.RBM(data.schema.width, 2, units=data.units, label=data.label, rngs=nnx.Rngs(0))
    model.schema = data.schema
    boltz.save(model, "m")
    return model


def test_binarised_tables_and_arrays_come_back_with_their_columns_in_place():
    rows = np.array([[90, 10, 7, 60, 500], [20, 80, 8, 30, 501]])
    np.save("x.npy", rows)
    np.savetxt("x.csv", rows, "%d", ",")
    save_model_of("x.csv", binarize=50, columns="3,0,1")
    for name in ("x.csv", "x.npy"):
        assert run(["complete", "--model=m", f"--data={name}", "--output=y.csv"]) == 0
        assert Path("y.csv").read_text() == Path("x.csv").read_text()

    Path("x.csv").write_text("a,kind,b\n90,u,10\n20,v,80\n")
    save_model_of("x.csv", binarize=50, label="kind")
    Path("x.csv").write_text("b,note,a,id\n70,x,10,p1\n")
    assert run(["complete", "--model=m", "--data=x.csv", "--output=y.csv"]) == 0
    header, row = cells("y.csv")
    assert (header, row[1:]) == (["kind", "b", "note", "a", "id"], ["70", "x", "10", "p1"])


def test_a_sheet_keeps_numbered_categories_truths_long_ids_and_zones():
    frame = pd.DataFrame({"k": [2, 5, 9], "ok": [True, False, True], "zip": ["007", "1", "1"]})
    save_model_of(frame, categorical="k")
    ids, times = 2**62 + np.arange(3), pd.date_range("2020", periods=3, tz="UTC")
    frame.astype(object).mask(np.eye(3, dtype=bool)).assign(id=ids, at=times).to_parquet(
        "x.parquet"
    )
    assert run(["complete", "--model=m", "--data=x.parquet", "--output=y.xlsx"]) == 0
    assert run(["sample", "--model=m", "--output=s.xlsx", "--num_sweeps=1"]) == 0
    for name, types in (("s.xlsx", "nbs"), ("y.xlsx", "nbsss")):
        sheet = openpyxl.load_workbook(name).active
        assert {"".join(x.data_type for x in row) for row in sheet[2:4]} == {types}
    assert [x.value for x in sheet["D"][1:]] == [*map(str, ids)]
    assert sheet["E2"].value == "2020-01-01 00:00:00+00:00"


def test_a_label_is_taken_as_the_file_spells_it():
    Path("x.svm").write_text("+1 1:1\n-1 2:1\n")
    save_model_of("x.svm", label="label")
    flags = ["sample", "--model=m", "--output=s.npy", "--num_sweeps=1"]
    assert run([*flags, "--label=+1"]) == 0
    assert {*np.load("s.npy")[:, -1]} == {1}
    assert [run([*flags, f"--label={label}"]) for label in ("2", "NA")] == [2, 2]


def test_images_on_their_side_are_refused():
    images = np.eye(6).reshape(6, 2, 3)
    model = save_model_of(images)
    with pytest.raises(boltz.InputError, match="3 high and 2 wide"):
        boltz.load_data(images.swapaxes(1, 2), like=model)


def test_text_stays_text():
    texts = ["=cmd()", "+1+1", "@x", "-a", " =1", 'a,"b"', "two\nlines", "c\rr", "-", "-1.5", "é"]
    writers.write_text(Path("x.csv"), ["=h"], [np.array(texts, object)[:, None]], Dialect())
    found = [row[0] for row in cells("x.csv")]
    assert found == ["'=h", "'=cmd()", "'+1+1", "'@x", "'-a", "'=1", *texts[5:]]
    schema = boltz.load_data("x.csv", header=True, delimiter=",", columns=0).schema
    assert (schema.names, {*texts[:4]} <= {*schema.levels[0]}) == (("=h",), True)


def test_a_saved_schema_still_opens():
    model = boltz.load(SAVED / "survey_v3.safetensors")
    assert model.schema.levels[1] == tuple(survey.REGIONS)
    assert (model.schema.names, model.schema.decimals) == (tuple(survey.NAMES), {3: 1})
    stored = json.loads((SAVED / "survey_v3.json").read_text("utf-8"))
    frame = pd.DataFrame(stored["rows"], columns=survey.NAMES)
    np.testing.assert_allclose(boltz.score(model, frame, jax.random.key(0)), stored["scores"], 1e-4)


def test_known_and_given_cells_stay_in_a_sheet_and_in_samples():
    Path("x.csv").write_text("ok,size\n" + "yes,-1.25\nno,0.75\nno,-0.31\nyes,2.02\n")
    save_model_of("x.csv")
    Path("x.csv").write_text("ok,size\nTRUE,0.125\nFALSE,\n,87654321\n")
    assert run(["complete", "--model=m", "--data=x.csv", "--output=y.xlsx"]) == 0
    rows = list(openpyxl.load_workbook("y.xlsx").active.values)
    assert (rows[1], rows[2][0], rows[3][1]) == (("TRUE", 0.125), "FALSE", 87654321)
    assert rows[3][0] in ("TRUE", "FALSE")
    assert run(["sample", "--model=m", "--given=x.csv", "--output=s.csv", "--num_sweeps=1"]) == 0
    assert [row[1] for row in cells("s.csv")[1::2]] == ["0.125", "87654321"]


def test_a_gap_is_never_filled_with_a_code_for_unknown():
    Path("x.csv").write_text("a,b\n" + "3,5\n1,3\n5,1\n" * 9)
    save_model_of("x.csv", missing=3, binarize=3)
    assert run(["complete", "--model=m", "--data=x.csv", "--output=y.csv"]) == 0
    assert {*pd.read_csv("y.csv").to_numpy().ravel()} <= {1, 2, 4, 5}


@pytest.mark.full
def test_one_rare_amount_is_no_slip():
    frame = pd.DataFrame({"sex": [0, 1] * 20, "loss": [0] * 39 + [1902]})
    frame.to_csv("x.csv", index=False)
    assert run(["train", "--data=x.csv", "--workdir=w", "--config.train.steps=0"]) == 0
    assert boltz.load("w").units[1].whole
