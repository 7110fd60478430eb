"""Random tables of mixed types: what goes in comes back out."""

import csv
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from cases import full
from flax import nnx
from project import SAVED

import boltz
from boltz.cli.main import run


def among(*values):
    return lambda column: column.isin(values).all()


def whole(column):
    return ((column >= 0) & (column % 1 == 0)).all()


# Of each kind of column: its values, from noise z that the columns share; its types; and a test of
# whether samples are possible.
KINDS = {
    "bit": (lambda z: (z > 0) * 1, ["int64", "Int8", "uint8"], among(0, 1)),
    "spin": (lambda z: np.sign(z).astype(int), ["int64", "float64"], among(-1, 1)),
    "flag": (lambda z: z > 0.5, ["bool", "boolean", "object"], among(False, True)),
    "sex": (lambda z: 1 + (z > 0), ["int64", "Int64"], among(1, 2)),
    "vote": (lambda z: z.round().clip(-1, 1) + 0, ["int8", "Int64"], among(-1, 0, 1)),
    "item": (
        lambda z: (3 + 1.5 * z).round().clip(1, 5),
        ["int64", "Int64", "float64", "category"],
        among(1, 2, 3, 4, 5),
    ),
    "code": (lambda z: np.select([z < 0, z < 1], [10, 20], 50), ["int64"], among(10, 20, 50)),
    "dose": (
        lambda z: np.select([z < 0, z < 1], [0.1, 0.25], 1.7),
        ["float64", "Float64"],
        among(0.1, 0.25, 1.7),
    ),
    "wave": (lambda z: np.full(len(z), 3), ["int64"], among(3)),
    "visits": (lambda z: np.exp(1 + z).astype(int), ["int64", "Int32", "float64"], whole),
    "share": (
        lambda z: (0.4 + 0.3 * z).clip(0, 1).round(3),
        ["float64", "Float64"],
        lambda x: x.between(0, 1).all(),
    ),
    "debt": (
        lambda z: (np.exp(5 + z) * (z > -0.5)).round(2),
        ["float64"],
        lambda x: (x >= 0).all(),
    ),
    "noise": (lambda z: z, ["float64", "float32"], lambda x: np.isfinite(x).all()),
    "region": (
        lambda z: np.select([z < -0.5, z < 0.5], ["EU", "NA"], "APAC"),
        ["string", "object", "category"],
        among("EU", "NA", "APAC"),
    ),
    "state": (
        lambda z: np.select([z < -0.5, z < 0.5], ["yes", "no"], "off"),
        ["string", pd.CategoricalDtype(["off", "no", "yes"], ordered=True)],
        among("yes", "no", "off"),
    ),
    "town": (
        lambda z: np.select([z < -0.5, z < 0.5], ['Köln, "alt"', "007"], "two\nlines"),
        ["string"],
        among('Köln, "alt"', "007", "two\nlines"),
    ),
}


def table(seed, count=120, kinds=None):
    """With gaps wherever the type allows one, and a one-hot group."""
    random, columns = np.random.default_rng(seed), {}
    shared = random.normal(size=count)
    for name in kinds or random.choice([*KINDS], random.integers(1, 9), replace=False).tolist():
        values, types, _ = KINDS[name]
        column = pd.Series(values(0.6 * shared + 0.8 * random.normal(size=count)))
        column = column.astype(kind := types[random.integers(len(types))])
        if not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu"):
            column = column.mask(random.random(count) < 0.1, None if kind == "object" else np.nan)
        columns[name] = column
    job = np.digitize(shared + random.normal(size=count), [-0.6, 0.6])
    return pd.DataFrame(columns | {f"job_{x}": (job == x) * 1 for x in range(3)})


def as_written(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"town": str})


def cells(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return np.array(list(csv.reader(file)))


def assert_possible(samples):
    assert samples.notna().all().all()
    for name in samples.columns.intersection([*KINDS]):
        assert KINDS[name][2](samples[name]), name
    assert (samples.filter(like="job_").sum(axis=1) == 1).all()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(40))
def test_reading_and_writing_gives_back_the_same_frame(seed):
    frame = table(seed)
    frame.to_parquet("x.parquet")
    frame.to_csv("x.csv", index=False)
    sources = (
        (frame, frame),
        ("x.parquet", pd.read_parquet("x.parquet")),
        ("x.csv", as_written("x.csv")),
    )
    for source, expected in sources:
        data = boltz.load_data(source)
        schema = boltz.Schema.from_json(json.loads(json.dumps(data.schema.to_json())))
        assert (schema, schema.units) == (data.schema, data.schema.units)
        found = schema.frame(data.scored)
        if isinstance(source, str):  # which keeps less of the types
            found, expected = (x.astype(object).where(x.notna(), None) for x in (found, expected))
        pd.testing.assert_frame_equal(found, expected, check_exact=True)


@pytest.mark.parametrize("seed", range(20))
def test_a_row_is_read_alike_whatever_its_neighbours(seed):
    frame = table(seed)
    frame.to_csv("x.csv", index=False)
    data = boltz.load_data("x.csv")
    for row in range(3):
        frame[row : row + 1].to_csv("one.csv", index=False)
        for source in ("one.csv", frame[row : row + 1]):
            alone = boltz.load_data(source, like=data).scored
            np.testing.assert_allclose(alone[0], data.scored[row], rtol=1e-6)


@pytest.mark.parametrize(("seed", "kinds"), [(0, [*KINDS]), *full((1, None), (2, None))])
@pytest.mark.full
def test_a_model_that_is_trained_with_no_flag_gives_back_possible_rows(seed, kinds):
    frame = table(seed, kinds=kinds)
    frame.to_csv("x.csv", index=False)
    quick = ["--config=rbm", "--config.model.num_hidden=2", "--config.train.steps=20"]
    assert run(["train", "--data=x.csv", "--workdir=run", *quick]) == 0
    model = "--model=run"
    assert run(["sample", model, "--output=s.csv", "--num_samples=500", "--num_sweeps=5"]) == 0
    assert_possible(as_written("s.csv"))

    assert run(["complete", model, "--data=x.csv", "--output=y.csv"]) == 0
    before, after = cells("x.csv"), cells("y.csv")
    assert (after[before != ""] == before[before != ""]).all()
    assert_possible(as_written("y.csv"))

    frame[:1].to_csv("one.csv", index=False)
    for name in ("x", "one", "s"):
        assert run(["score", model, f"--data={name}.csv", f"--output={name}.npy"]) == 0
    assert np.isfinite([*np.load("x.npy"), *np.load("s.npy")]).all()
    np.testing.assert_allclose(np.load("one.npy")[0], np.load("x.npy")[0], atol=0.02)


@pytest.mark.full
def test_python_gives_back_the_frames_types_and_known_cells(key):
    frame = table(3, kinds=[*KINDS])
    data = boltz.load_data(frame)
    model = boltz.RBM(frame.shape[1], 2, units=data.units, groups=data.groups, rngs=nnx.Rngs(0))
    boltz.save(boltz.fit(model, frame, steps=20).model, "m")
    model = boltz.load("m")
    samples = model.schema.frame(boltz.sample(model, key, 200, num_sweeps=5))
    assert_possible(samples)
    filled = model.schema.frame(boltz.complete(model, frame, key).rows)
    for found in (samples, filled):
        pd.testing.assert_series_equal(found.dtypes, frame.dtypes)
    for name, known in frame.notna().items():
        assert filled[name][known].tolist() == frame[name][known].tolist()


def test_flags_are_remembered_and_a_binarised_cell_stays():
    rows = np.random.default_rng(0).integers(0, 6, (60, 3))
    rows[::7, 1], rows[::5, 2] = -99, 9
    pd.DataFrame(rows, columns=[*"abc"]).to_csv("x.csv", index=False)
    flags = ["--missing=-99,c:9", "--binarize=2"]
    assert run(["train", "--data=x.csv", "--workdir=run", "--config.train.steps=20", *flags]) == 0
    for name, given in (("told", flags), ("untold", [])):
        assert run(["score", "--model=run", "--data=x.csv", f"--output={name}.npy", *given]) == 0
    np.testing.assert_array_equal(np.load("told.npy"), np.load("untold.npy"))
    assert run(["complete", "--model=run", "--data=x.csv", "--output=y.csv"]) == 0
    filled, gaps = pd.read_csv("y.csv").to_numpy(), np.isin(rows, [-99, 9])
    assert (filled[~gaps] == rows[~gaps]).all()
    assert {*filled[gaps]} <= {2, 3}


def test_a_saved_schema_of_format_5_still_opens():
    model = boltz.load(SAVED / "survey_v5.safetensors")
    stored = json.loads((SAVED / "survey_v5.json").read_text("utf-8"))
    assert json.loads(json.dumps(model.schema.to_json())) == stored["schema"]
    frame = pd.DataFrame(stored["rows"], columns=model.schema.names)
    np.testing.assert_allclose(boltz.score(model, frame, jax.random.key(0)), stored["scores"], 1e-4)


@pytest.mark.parametrize("flags", [[], ["--config.model.units=mixed"]])
@pytest.mark.full
def test_a_run_of_the_release_keeps_the_columns_that_it_judged(flags):
    """Release 0.1.0 made it, with `--config.model.units=mixed` and these flags, but 20 steps. It
    read NA as unknown, off as no, a date as a number, and 1 to 3 as four categories."""
    shutil.copytree(SAVED / "released_survey", "run")
    stored = json.loads(Path("run/config.json").read_text())
    stored["given"] = [x for x in stored["given"] if flags or x != "model.units"]
    Path("run/config.json").write_text(json.dumps(stored))
    before = boltz.load("run")
    flags = [*flags, "--config.model.num_hidden=0", "--config.train.validations=1"]
    flags.append(f"--data={SAVED}/released_survey.csv")
    for steps in (30, 40):
        assert run(["train", "--workdir=run", f"--config.train.steps={steps}", *flags]) == 0
    after = boltz.load("run")
    assert (after.units, after.groups, after.schema) == (before.units, before.groups, before.schema)
    assert after.schema.levels == {0: ("APAC", "EU"), 1: ("no", "yes")}
