"""Strings of any lengths: reading them, one state for each, and blanks."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
import zoo
from cases import full
from flax import nnx
from pytest import approx
from scipy import special, stats

import boltz
from boltz.cli.main import run as cli

SCHEMA = boltz.load_data(["ab", "abb"]).schema
STRINGS = ["".join(x) for n in range(4) for x in itertools.product("ab", repeat=n)]
# With the windows, which fill a row and have no end.
ROWS = np.vstack([SCHEMA.encode(STRINGS), list(itertools.product((1, 2), repeat=4))])


def gru(seed=0):
    return zoo.shaken(boltz.GRU(4, 3, units=SCHEMA.units, rngs=nnx.Rngs(0)), 0.5, seed)


MODELS = {
    "gru": gru,
    "nade": lambda: zoo.shaken(boltz.NADE(4, 3, units=SCHEMA.units, rngs=nnx.Rngs(0)), 0.5),
    "network": lambda: zoo.mlp(4, boltz.Characters(3)),
    "experts": lambda: boltz.ProductOfExperts(gru(), gru(1), gru(2)),
}


def build(name):
    (model := MODELS[name]()).schema = SCHEMA
    return model


@pytest.mark.parametrize("name", ["gru", "network", "experts", *full("nade")])
def test_strings_have_all_of_the_probability_and_are_drawn_by_it(name, key):
    model = build(name)
    chances = np.exp(boltz.log_likelihood(model, ROWS, key).per_row)
    assert chances.sum() == approx(1, abs=1e-5)
    drawn = boltz.sample(model, key, 4000, **({} if model.normalised else {"num_sweeps": 60}))
    counts = (drawn[:, None] == ROWS).all(-1).sum(0)
    assert counts.sum() == 4000
    assert stats.chisquare(counts, 4000 * chances / chances.sum()).pvalue > 1e-6


def test_a_likelihood_is_also_given_for_each_character_and_the_end(key):
    estimate = boltz.log_likelihood(build("gru"), ["ab", "", "bab"], key)
    assert estimate.per_character == approx(estimate.per_row.sum() / (3 + 1 + 4))
    assert f"{estimate.per_character:.4f} per character" in str(estimate)


@pytest.mark.parametrize("pattern", ["_b", "a?", "__a", "a*"])
def test_a_blank_is_one_character_anywhere(pattern, key):
    model = build("experts")
    wanted = re.sub("[_?]", ".", pattern).replace("*", ".*")
    fits = [bool(re.fullmatch(wanted, x)) for x in SCHEMA.strings(ROWS)]
    chances = special.softmax(boltz.score(model, ROWS[fits]))
    means = np.tensordot(chances, np.eye(3)[ROWS[fits]], 1).ravel()
    assert boltz.complete(model, [pattern], key).means[0] == approx(means, abs=1e-4)
    drawn = boltz.sample(model, key, 4000, given=pattern, num_sweeps=20).astype(int)
    assert np.eye(3)[drawn].mean(0).ravel() == approx(means, abs=0.04)


@pytest.mark.parametrize(
    "content",
    [
        "café\n=1+1\n 007, NA \n".encode(),
        b"\xef\xbb\xbfcafe\xcc\x81\r\n\r\n=1+1\r\n 007, NA \r\n  \r\n",
        "café\r=1+1\r 007, NA ".encode("utf-16"),
    ],
)
def test_lines_stay_as_they_were_written(content, tmp_path):
    (path := tmp_path / "lines.txt").write_bytes(content)
    data = boltz.load_data(path, format="lines")
    assert data.schema.strings(data.scored) == ["café", "=1+1", " 007, NA"]
    assert data.units == f"characters:{len(set('café=1+1 007,NA')) + 1}"


def test_prose_is_cut_into_windows_of_which_the_last_ends():
    data = boltz.load_data(["ab " * 100, "x" * 64])
    assert [len(x) for x in data.schema.strings(data.scored)] == [64] * 4 + [44, 64, 0]
    assert "".join(data.schema.strings(data.scored)) == "ab " * 100 + "x" * 64


def test_one_odd_line_does_not_widen_every_row():
    assert boltz.load_data(["x" * 200] + ["anna"] * 500).train.shape[1] == 5


def test_a_blank_at_the_edge_of_a_window_stays_a_character(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = boltz.ProductOfExperts(gru(), gru(1))
    model.schema = SCHEMA
    for expert in model.experts:
        expert.bias[...] = expert.bias[...].at[-3].set(30)  # an end is all but certain there
    boltz.save(model, "m.safetensors")
    Path("gaps.txt").write_text("a" * (SCHEMA.width - 1) + "_b\n", "utf-8")
    assert cli(["complete", "--model=m.safetensors", "--data=gaps.txt", "--output=o.txt"]) == 0
    assert re.fullmatch(f"a{{{SCHEMA.width - 1}}}[ab]b\n", Path("o.txt").read_text("utf-8"))


def test_the_alphabet_comes_from_training_and_validation_alone():
    data = boltz.load_data({"train": ["ba"], "valid": ["ca"], "test": ["a", "ad"]})
    assert data.schema.characters == "abc" and data.train.tolist() == [[2, 1, 0]]
    with pytest.raises(boltz.InputError, match="row 2, column 2: found 'd'"):
        data.test[0]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: boltz.load_data(["a", 3]), "row 2: found 3"),
        (lambda: boltz.load_data(["a\nb"]), "several lines"),
        (lambda: boltz.load_data([""]), "0 different characters"),
        (lambda: boltz.load_data(["a"], binarize=1), "--binarize does not apply"),
        (lambda: boltz.load_data(["a"], like=zoo.rbm(2, 1)), "of a table"),
        (lambda: boltz.score(build("gru"), ["abab"]), "holds 3 and an end"),
        (lambda: boltz.score(build("gru"), ["a?"]), "not in the alphabet"),
        (lambda: boltz.complete(build("gru"), ["a_*"], None), "a blank comes just before"),
        (lambda: boltz.NADE(2, 2, units="characters:3", order=(1, 0), rngs=nnx.Rngs(0)), "left"),
    ],
)
def test_mistakes_are_named(call, words):
    with pytest.raises(boltz.InputError, match=words):
        call()


def test_the_commands_train_score_dream_and_fill(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("words.txt").write_text("tea\n=é\n" * 600, "utf-8")
    Path("new.txt").write_text("tea\n=é\n", "utf-8")
    Path("gaps.txt").write_text("_ea\n\n?é\n", "utf-8")
    monkeypatch.setattr("boltz.runs.search.auto._SHORT_IN_STEPS", 1)
    train = ["train", "--config=text", "--data=words.txt", "--workdir=run"]
    assert cli([*train, "--config.train.steps=320", "--config.train.validations=1"]) == 0
    assert "per character" in capsys.readouterr().out
    assert [type(x) for x in boltz.load("run").experts] == [boltz.GRU] * 4
    assert Path("run/samples.png").exists()
    evaluate = ["evaluate", "--model=run", "--data=new.txt", "--json", "--nogap", "--noquality"]
    assert cli(evaluate) == 0
    assert json.loads(capsys.readouterr().out)["per_character"] == approx(-np.log(4) / 7, abs=0.02)
    assert cli(["complete", "--model=run", "--data=gaps.txt", "--output=filled.txt"]) == 0
    assert Path("filled.txt").read_text("utf-8") == "tea\n\n=é\n"
    for name, expected in (("s.txt", {"tea", "=é"}), ("s.csv", {"text", "tea", "'=é"})):
        assert cli(["sample", "--model=run", f"--output={name}"]) == 0
        lines = Path(name).read_text("utf-8").splitlines()
        assert expected <= set(lines) and sum(x not in expected for x in lines) < 10
    assert cli(["complete", "--model=run", "--data=new.txt", "--output=filled.txt"]) == 2
    assert "no blank" in capsys.readouterr().err
