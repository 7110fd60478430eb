"""What must not reach a model: its validation rows, its test split, and the order of columns."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flax import nnx

import boltz
from boltz.cli.main import run
from boltz.interop.sklearn import BernoulliRBM

EVERY = np.array(list(itertools.product((0, 1), repeat=6)))
DISTINCT = 17 * np.arange(200)[:, None] >> np.arange(12) & 1  # 200 of 4,096 patterns
REPEATS = np.arange(200) % 7
SHORT = ["--config.train.steps=4", "--config.train.validations=1", "--config.model.num_hidden=0"]
SHORT += ["--config.train.folds=0"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def machine(width, num_hidden=0, **options):
    return boltz.BoltzmannMachine(width, num_hidden, rngs=nnx.Rngs(0), **options)


def patterns(rows):
    return {*map(tuple, np.asarray(rows).tolist())}


def survey(random, count):
    """Twenty items that share one cause."""
    return (random.normal(size=(count, 1)) + 0.5 * random.normal(size=(count, 20)) > 0) * 1


@pytest.mark.full
def test_one_weight_of_one_changes_neither_the_split_nor_the_fit(key):
    random = np.random.default_rng(0)
    rows, fresh, weights = survey(random, 300), survey(random, 2000), random.integers(50, 501, 300)
    scores = []
    for least in (1, 2):
        weights[0] = least
        model = boltz.RBM(20, 16, rngs=nnx.Rngs(0))
        fitted = boltz.fit(model, rows, weights=weights, steps=190, learning_rate=0.04)
        scores.append(
            [boltz.log_likelihood(fitted.model, fresh, key).value, fitted.validation.value]
        )
    assert scores[0] == pytest.approx(scores[1], abs=0.15)
    assert scores[0][0] > -9.5  # independent items give -13.9


@pytest.mark.parametrize("scale", [1, 3, 1e-4])
def test_weights_hold_out_whole_rows_at_any_scale(scale):
    weights = 1 + 50 * REPEATS
    data = boltz.load_data(np.c_[DISTINCT, scale * weights], weights=-1)
    assert (len(data.train), len(data.valid)) == (180, 20)
    assert not patterns(data.train) & patterns(data.valid)
    shares = dict(zip(map(tuple, DISTINCT), weights / weights.mean(), strict=True))
    np.testing.assert_allclose(data.weights["train"], [shares[*row] for row in data.train])
    assert not data.counted


def test_counts_hold_out_a_tenth_of_the_repeats():
    data = boltz.load_data(np.c_[DISTINCT, 100 + REPEATS], counts=-1)
    assert data.counted
    assert (len(data.train), data.train.shape[1]) == (200, 12)
    assert data.weights["train"].sum() + data.weights["valid"].sum() == (100 + REPEATS).sum()
    assert data.weights["valid"].sum() == pytest.approx(2060, abs=150)


def test_a_weighted_histogram_is_learned_whole(key):
    couplings = 0.4 * (1 - np.eye(6))
    goodness = (EVERY @ couplings * EVERY).sum(1) / 2 - EVERY.sum(1)
    counts = np.round(1000 * np.exp(goodness))
    data = boltz.load_data(np.c_[EVERY, counts], weights=-1)
    assert (len(data.train), len(data.valid)) == (64, 0)
    model = boltz.fit(machine(6), data, steps=190, learning_rate=0.05).model
    shares = counts / counts.sum()
    score = boltz.log_likelihood(model, EVERY, key, counts=counts).value
    assert score == pytest.approx(shares @ np.log(shares), abs=0.01)
    with pytest.raises(boltz.InputError, match=r"whole distribution.*counts"):
        boltz.fit(machine(6), data, steps=1, bootstrap=2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"counts": [1, 2.5]}, r"counts\[1\]: found the count 2.5. Give whole counts"),
        ({"counts": [1, -1]}, "found the count -1"),
        ({"counts": [1, 2], "weights": [1, 2]}, "Both weights and counts"),
    ],
)
def test_bad_counts_are_refused_wherever_counts_are_taken(given, message, key):
    rows, model = EVERY[:2], machine(6)
    for call in (
        lambda: boltz.fit(model, rows, **given),
        lambda: boltz.log_likelihood(model, rows, key, **given),
        lambda: boltz.day_dream_gap(model, rows, key, **given),
        lambda: boltz.sample_quality(rows, rows, key, **given),
        lambda: boltz.MaxEnt.choose_triplets(rows, 1, **given),
    ):
        with pytest.raises(boltz.InputError, match=message):
            call()


def test_a_bad_count_in_a_file_is_pointed_at():
    Path("t.csv").write_text("a,n\n0,3\n1,0.5\n")
    with pytest.raises(boltz.InputError, match=r't.csv, row 3, column "n": found the count 0.5'):
        boltz.load_data("t.csv", counts="n")
    with pytest.raises(boltz.InputError, match="Both weights and counts"):
        boltz.load_data("t.csv", counts="n", weights="n")
    counted = boltz.load_data(np.c_[EVERY, 100 + EVERY[:, 0]], counts=-1)
    with pytest.raises(boltz.InputError, match="read with counts already"):
        boltz.fit(machine(6), counted, weights=np.ones(64))


def test_only_counts_repeat_the_rows_that_samples_are_compared_with(key):
    rows, amounts = DISTINCT[:20], 100 + REPEATS[:20]
    assert boltz.sample_quality(DISTINCT, rows, key, weights=amounts).kernel is None
    assert boltz.sample_quality(DISTINCT[:64], rows, key, counts=amounts).num_samples == 64


def table(amounts):
    return np.c_[DISTINCT, amounts]


# A work directory knows its data by these, so runs that are stored depend on them.
@pytest.mark.parametrize(
    ("source", "option", "fingerprint"),
    [
        (table(REPEATS), "counts", "f83052000fd2bf03"),
        (np.c_[EVERY, 2 + np.arange(64)], "counts", "e9cfdaa582163fee"),
        ({"train": table(REPEATS), "valid": table(REPEATS + 2)}, "counts", "2c0c19a7e37ad3bd"),
        (table(REPEATS + 2), "weights", "cfe52ebd859f94f3"),
        ({"train": table(REPEATS + 2), "valid": table(REPEATS)}, "weights", "78b2a3f38b707fe6"),
    ],
)
def test_weighted_data_keep_their_fingerprints(source, option, fingerprint):
    assert boltz.load_data(source, **{option: -1}).fingerprint().startswith(fingerprint)


def test_a_run_of_counts_that_is_given_weights_asks_for_counts(capsys):
    pd.DataFrame(table(REPEATS)).add_prefix("x").to_csv("t.csv", index=False)
    command = ["train", "--data=t.csv", "--workdir=w", *SHORT]
    assert run([*command, "--counts=x12"]) == 0
    capsys.readouterr()
    assert run([*command, "--weights=x12"]) == 2
    assert "give them as --counts" in capsys.readouterr().err.splitlines()[-1]
    flags = ["--model=w", "--data=t.csv", "--counts=x12", "--json", "--nogap", "--noquality"]
    assert run(["evaluate", *flags]) == 0
    assert np.isfinite(json.loads(capsys.readouterr().out)["log_likelihood"]["value"])


PEOPLE = pd.DataFrame(
    {
        "smokes": DISTINCT[:60, 0],
        "rank": np.arange(60) % 3,
        "region": np.array(["east", "north", "west"])[DISTINCT[:60, 1:3].sum(1)],
    }
)
MIXED = ["--config.model.units=mixed", *SHORT]


def folder(name, test):
    Path(name).mkdir()
    PEOPLE.to_csv(f"{name}/train.csv", index=False)
    if test is not None:
        test.to_csv(f"{name}/test.csv", index=False)
    return name


def with_cell(column, value):
    test = PEOPLE[:20].astype(object)
    test.loc[3, column] = value
    return test


@pytest.mark.parametrize(
    "test",
    [
        with_cell("smokes", 99),
        with_cell("smokes", 0.5),
        with_cell("smokes", "often"),
        with_cell("rank", 7),
        with_cell("region", "south"),
        PEOPLE.drop(columns="rank"),
        PEOPLE[:0],
    ],
)
def test_the_test_split_decides_nothing_about_the_columns(test):
    data, alone = (boltz.load_data(folder(*x)) for x in (("with", test), ("without", None)))
    assert data.units == ["binary", "categorical:3", "categorical:3"]
    assert (data.schema, data.fingerprint()) == (alone.schema, alone.fingerprint())
    assert "categorical:3" in str(data)


@pytest.mark.parametrize(
    ("column", "value"), [("smokes", 99), pytest.param("region", "south", marks=pytest.mark.full)]
)
@pytest.mark.full
def test_a_test_value_is_refused_when_it_is_scored_and_not_before(column, value, capsys, key):
    for name, test in (("with", with_cell(column, value)), ("without", None)):
        assert run(["train", f"--data={folder(name, test)}", f"--workdir={name}.run", *MIXED]) == 0
    model, alone = boltz.load("with.run"), boltz.load("without.run")
    assert (model.units, model.schema) == (alone.units, alone.schema)
    np.testing.assert_equal(model.to_arrays(), alone.to_arrays())
    capsys.readouterr()
    assert run(["evaluate", "--model=with.run", "--data=with"]) == 2
    last = capsys.readouterr().err.splitlines()[-1]
    assert f'test.csv, row 5, column "{column}": found {value!r}' in last
    with pytest.raises(boltz.InputError, match=f"found {value!r}"):
        boltz.log_likelihood(model, boltz.load_data("with").test, key)


def test_a_word_of_the_test_split_alone_is_not_scored_as_a_spare_state(key):
    data = boltz.load_data({"train": PEOPLE.assign(region="east"), "test": PEOPLE})
    with pytest.raises(boltz.InputError, match="'north', but the model knows only 'east'"):
        boltz.log_likelihood(machine(3, units=data.units), data.test, key)


def test_training_needs_neither_the_weights_nor_the_range_of_the_test_split():
    for test in (EVERY, np.c_[EVERY, -np.ones(64)]):
        data = boltz.load_data({"train": np.c_[EVERY, 1 + EVERY[:, 0]], "test": test}, counts=6)
        assert data.weights.keys() == {"train", "valid"}
    assert boltz.fit(machine(6), {"train": EVERY, "test": 255 * EVERY}, steps=0).step == 0


@pytest.mark.full
def test_a_run_whose_types_suit_its_test_split_keeps_them():
    test = with_cell("region", "south")
    test.loc[4, "rank"] = 5
    command = ["train", f"--data={folder('d', test)}", "--workdir=w", *SHORT]
    assert run([*command, "--config.model.units=binary,categorical:6,categorical:4"]) == 0
    model = boltz.load("w")  # as 0.1.0 left it
    levels = {**model.schema.levels, 2: ("east", "north", "west", "south")}
    model.schema = boltz.Schema(3, model.schema.names, levels)
    boltz.save(model, "w")
    assert run([*command, "--config.model.units=mixed", "--config.train.steps=8"]) == 0
    assert boltz.load("w").schema.levels[2] == ("east", "north", "west", "south")


ORDERS = [[0, 1, 2], [2, 0, 1], [1, 0, 2]]
NUMBERED = pd.DataFrame((np.random.default_rng(0).random((60, 3)) < [0.1, 0.5, 0.9]) * 1)


@pytest.fixture(scope="module", params=["array", *ORDERS[:2], "chosen"], ids=str)
def numbered(request):
    """A model whose columns differ, and the rows in its order."""
    order = {"array": ORDERS[0], "chosen": ORDERS[1]}.get(str(request.param), request.param)
    data = {
        "array": NUMBERED.to_numpy(),
        "chosen": boltz.load_data(NUMBERED, columns=order),
    }.get(str(request.param), NUMBERED[order])
    model = boltz.RBM(3, 2, rngs=nnx.Rngs(0))
    return boltz.fit(model, data, steps=0).model, NUMBERED[order].to_numpy()


@pytest.mark.parametrize("order", ORDERS, ids=str)
def test_numbered_columns_are_matched_by_name(numbered, order, key):
    (model, rows), frame = numbered, NUMBERED[order]
    boltz.save(model, "m.safetensors")
    frame.to_csv("bare.csv", index=False)
    frame.to_csv("indexed.csv")
    for source in (frame, "bare.csv", "indexed.csv", model.schema.frame(rows)):
        data = boltz.load_data(source, like=boltz.load("m.safetensors"), split="none")
        np.testing.assert_array_equal(data.train, rows)
    for ask in (
        lambda x: boltz.log_likelihood(model, x, key).per_row,
        lambda x: boltz.features(model, x),
        lambda x: boltz.complete(model, x, key).rows,
        lambda x: boltz.sample(model, key, len(x), given=x),
    ):
        np.testing.assert_array_equal(ask(frame), ask(rows))


def test_an_audit_and_further_training_match_numbered_columns(key):
    model = boltz.fit(boltz.RBM(3, 2, rngs=nnx.Rngs(0)), NUMBERED, steps=0).model
    assert boltz.audit(model, NUMBERED[[2, 0, 1]], key).passed
    scores = [boltz.fit(model, NUMBERED[x], steps=0).validation.value for x in ORDERS[:2]]
    assert scores[0] == scores[1]
    with pytest.raises(boltz.InputError, match="differs in its columns"):
        boltz.fit(model, boltz.load_data(NUMBERED[[2, 0, 1]]), steps=0)


def test_numbered_columns_are_matched_between_splits_and_in_part():
    data = boltz.load_data({"train": NUMBERED, "valid": NUMBERED[[2, 0, 1]]})
    np.testing.assert_array_equal(data.valid, data.train)
    wanted = NUMBERED.to_numpy() * [np.nan, np.nan, 1]
    np.testing.assert_array_equal(data.schema.encode(NUMBERED[[2]], partial=True), wanted)
    from_one = NUMBERED.set_axis([1, 2, 3], axis=1)
    np.testing.assert_array_equal(data.schema.encode(from_one), NUMBERED)
    with pytest.raises(boltz.InputError, match="has 4 columns"):
        data.schema.encode(NUMBERED.assign(x=0).set_axis([3, 0, 1, 2], axis=1))


def test_a_first_row_that_may_be_column_numbers_is_not_guessed_at():
    pd.DataFrame(np.arange(60).reshape(20, 3) // 7 % 3)[[2, 0, 1]].to_csv("t.csv", index=False)
    with pytest.raises(boltz.InputError, match="column numbers or data"):
        boltz.load_data("t.csv")
    assert boltz.load_data("t.csv", header=True).schema.names == ("2", "0", "1")
    Path("ranks.csv").write_text("2,0,1\n0,2,1\n" * 10)
    assert len(boltz.load_data("ranks.csv").train) == 20
    Path("margin.csv").write_text("2,0,1,\n" + "0,1,1,\n1,0,0,\n" * 10)
    assert boltz.load_data("margin.csv").schema.names == ("2", "0", "1")
    (NUMBERED[[1, 0]] + 0.25).to_csv("two.csv", index=False)
    assert boltz.load_data("two.csv").schema.names == ("1", "0")


def test_a_model_with_no_schema_knows_its_columns_by_number_or_label(key):
    arrays = {"weights": [1.0], "bias": [-2.0, 0, 2], "units": "binary"}
    plain = boltz.GraphMachine.from_edges(edges=[(0, 1)], **arrays)
    graph = boltz.GraphMachine.from_edges(edges=[(0, 1)], labels=[2, 0, 1], **arrays)
    fitted = boltz.fit(graph, NUMBERED[[2, 0, 1]].to_numpy(), steps=0).model
    for model, order in ((plain, [0, 1, 2]), (graph, [2, 0, 1]), (fitted, [2, 0, 1])):
        rows = NUMBERED[order].to_numpy()
        wanted = boltz.log_likelihood(model, rows, key).value
        for frame in (NUMBERED[x] for x in ORDERS[1:]):
            assert boltz.log_likelihood(model, frame, key).value == wanted
            np.testing.assert_array_equal(
                boltz.load_data(frame, like=model, split="none").train, rows
            )
    with pytest.raises(boltz.InputError, match="nodes or their places"):
        boltz.log_likelihood(graph, NUMBERED, key)
    with pytest.raises(boltz.InputError, match="another order"):
        boltz.fit(graph, NUMBERED, steps=0)


def test_sample_quality_and_the_estimator_match_numbered_columns(key):
    samples, frame = NUMBERED.to_numpy(), NUMBERED[[2, 0, 1]]
    wanted = boltz.sample_quality(samples, samples, key)
    assert boltz.sample_quality(samples, frame, key) == wanted
    assert boltz.sample_quality(frame, NUMBERED, key) == wanted
    estimator = BernoulliRBM(2, n_iter=1, random_state=0).fit(NUMBERED)
    np.testing.assert_array_equal(estimator.transform(frame), estimator.transform(samples))


def test_a_large_file_that_is_written_to_while_in_use_is_noticed():
    shape = (2**20 + 1, 128)  # just too large to be held in memory
    np.lib.format.open_memmap("rows.npy", "w+", np.uint8, shape)
    os.utime("rows.npy", (0, 0))
    data = boltz.load_data("rows.npy", split="none")
    assert not data.train[-5:].any()
    with Path("rows.npy").open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\1")
    with pytest.raises(boltz.InputError, match="changed while in use"):
        data.train[-5:]
