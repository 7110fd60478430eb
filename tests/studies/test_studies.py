"""The studies: each measure on a case with a known answer, each rule, and the command."""

import gzip
import importlib
import itertools
import json
import re
import urllib.request
from pathlib import Path

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from project import ROOT, private_names
from scipy import special

import boltz
from boltz.cli.main import run as cli
from boltz.cli.trials import stacked
from boltz.studies import (
    CLAIMS,
    NUM_SEEDS,
    dreams,
    mixing,
    sampling,
    scaling,
    sources,
    validation,
)
from boltz.studies.ngrams import kneser_ney
from boltz.studies.verdicts import LEVEL, interval, outcome

NOISE = np.random.default_rng(0).normal(size=(NUM_SEEDS, 32))


def every_row(size, length):
    return np.array([*itertools.product(range(size), repeat=length)], np.uint8)


def test_the_studies_use_only_public_names():
    for path in (ROOT / "boltz/studies").glob("*.py"):
        found = private_names(path.read_text())
        assert {x for x in found if not x.startswith("boltz.studies")} <= {"_fields"}, path


def test_an_interval_is_students_and_holds_the_truth_as_often_as_it_says():
    assert f"{interval([1, 2, 3, 4, 5]):.2f}" == "3.00 (1.04 to 4.96)"
    found = interval(np.random.default_rng(0).normal(7, 3, (NUM_SEEDS, 40_000)))
    assert np.mean((found.lower < 7) & (found.upper > 7)) == pytest.approx(LEVEL, abs=0.005)
    assert [interval(x).side(0) for x in ([4, 5, 6], [-4, -5, -6], [1, 5, 9])] == [1, -1, 0]


def test_a_claim_needs_every_data_set():
    found = [outcome(x) for x in [(1, 1), (1, 0), (1, -1), (0, -1), (0, 0)]]
    assert found == ["supported", "undecided", "mixed", "contradicted", "undecided"]


# Sampling.


def test_the_faults_of_a_products_samples_are_those_of_enumeration(key):
    model = boltz.ProductOfExperts(zoo.made(6), zoo.made(6, seed=1, order=range(5, -1, -1)))
    rows, train = every_row(2, 6), np.array([[0, 0, 1, 1, 0, 0]])
    novel = [[[*x[i : i + 3]] in ([0, 0, 0], [0, 1, 0], [1, 0, 1], [1, 1, 1]) for i in range(4)]
             for x in rows]  # fmt: skip
    exact = special.softmax(model.goodness(rows)) @ np.array(novel)
    known = np.unique(sampling.patches(train, (6,), 3))
    found = sampling.faults(boltz.sample(model, key, 20_000), known, (6,), 3)
    np.testing.assert_allclose(found, exact, atol=0.015)


@pytest.mark.parametrize("family", [boltz.GRU, boltz.PixelCNN])
def test_cooling_divides_the_log_odds_of_each_conditional(family, key):
    model = family(4 if family is boltz.GRU else (2, 2), 3, rngs=nnx.Rngs(0))
    model = jax.tree.map(lambda x: x + jax.random.normal(key, x.shape) / 2, model)
    cold = sampling.cooled(model, 0.5)
    before, after = (np.exp(x.log_conditionals(every_row(2, 4))) for x in (model, cold))
    np.testing.assert_allclose(after, before**2 / (before**2 + (1 - before) ** 2), atol=1e-5)
    assert abs(after - before).max() > 0.05


def test_a_fault_of_an_image_is_counted_in_the_rows_of_its_patches():
    blank, dot = np.zeros((1, 16)), np.eye(16)[[13]]
    known = np.unique(sampling.patches(blank, (4, 4), 2))
    np.testing.assert_allclose(sampling.faults(dot, known, (4, 4), 2), [0, 0, 2 / 3])


def test_the_directed_model_is_trained_until_it_is_as_likely():
    rows = np.random.default_rng(0).integers(2, size=(1000, 3)).repeat(2, 1)
    data, case = {"train": rows[:800], "valid": rows[800:]}, sampling.QUICK["text"]
    start = boltz.init(boltz.GRU(6, 8, rngs=nnx.Rngs(0)), data)[0].model
    goal = boltz.score(start, data["valid"]).mean() + 0.2
    found = sampling.matched(start, goal, case._replace(steps=8), data, 0)
    assert boltz.score(found, data["valid"]).mean() == pytest.approx(goal, abs=0.02)


@pytest.mark.parametrize(
    ("faults", "gap", "z", "expected"),
    [(1.2, 0, {}, "supported"), (1.8, 0, {}, "contradicted"), (0.2, 0, {}, "contradicted"),
     (1.5, 0, {}, "undecided"), (1.2, 1, {}, "undecided"),
     (1.2, 0, {"reliable": np.arange(5) > 0}, "undecided"),
     (1.2, 0, {"value": np.full(5, 0.001)}, "undecided")],
)  # fmt: skip
def test_samples_are_judged_by_their_distance_from_real_rows_at_equal_likelihood(
    faults, gap, z, expected
):
    def numbers(share, likelihood, column):
        others = dict.fromkeys(["second_moments", "classifier", "kernel", "ink"], NOISE[:, 0])
        own = {"likelihood": likelihood + NOISE[:, 1] / 100, "standard_error": np.full(5, 0.3)}
        return {"faults": share + NOISE[:, column : column + 4] / 100, **own, **others}

    kinds = {"directed": numbers(1.5, 0, 2), "undirected": numbers(faults, gap, 6)}
    kinds |= {"cooled": numbers(1, 0, 14)}
    kinds |= {"z": dict.fromkeys(["value", "reliable", "reach"], np.ones(5)) | z}
    assert sampling.judge({"text": kinds | {"real": numbers(1, 0, 10)}}).outcome == expected


# Dreams.


def test_forgetting_is_what_an_exact_step_gains_in_likelihood(key):
    model, rows = zoo.machine(4, 2), ref.exact_rows(zoo.machine(4, 0, seed=1), 100)

    def likelihood(model):
        each = model.goodness(every_row(2, 6)).reshape(16, 4)
        return jax.nn.log_softmax(jax.nn.logsumexp(each, 1))[rows.astype(int) @ [8, 4, 2, 1]].mean()

    slope = jax.grad(likelihood)(model)
    moved = jax.tree.map(lambda x, y: x + 0.01 * y, model, slope)
    days = boltz.day(model, key, np.tile(rows, (400, 1)))
    found = dreams.forgetting(model, days, ref.Exact(model).draw(len(days)))
    gain = float(likelihood(moved) - likelihood(model))
    assert found["forgetting"] == pytest.approx(gain / 0.01, 0.05)

    matched = dreams.forgetting(model, *(ref.Exact(model).draw(len(days), x) for x in (1, 2)))
    assert max(abs(matched["forgetting"]), matched["noise"]) < found["forgetting"] / 100


@pytest.mark.parametrize(
    ("forgetting", "likelihood", "expected"),
    [
        ([9, 4, 0, 0], [0, 8, 9.8, 10], "supported"),
        ([9, 4, 0, 0], [0, 6, 8, 10], "contradicted"),
        ([9, 4, 0, 0], [0, 9, 10, 7], "supported"),  # it overfits
        ([9, 4, 2, 0], [0, 8, 9.8, 10], "undecided"),
        ([9, 0, 2, 0], [0, 6, 8, 10], "undecided"),  # the first match does not last
        ([0, 0, 0, 0], [0, 8, 9.8, 10], "undecided"),
    ],
)
def test_learning_must_stop_after_a_match_that_was_followed(forgetting, likelihood, expected):
    trials = {"steps": np.tile([0, 1, 4, 16], (5, 1)), "noise": np.ones((5, 4))}
    trials |= {"forgetting": forgetting + NOISE[:, :4] / 10, "reliable": np.ones((5, 4))}
    trials |= dict.fromkeys(["train", "test"], likelihood + NOISE[:, 4:8] / 50)
    assert dreams.judge(trials).outcome == expected


# Scaling.


@pytest.mark.parametrize("order", [1, 3, 6])
def test_kneser_ney_is_normalised(order):
    train, valid = np.split(np.random.default_rng(0).choice(3, (40, 4), p=[0.7, 0.3, 0]), 2)
    log_probs = kneser_ney(train, valid, every_row(3, 4), 3, order)
    assert special.logsumexp(log_probs.sum(1)) == pytest.approx(0, abs=1e-5)


def test_kneser_ney_reaches_the_entropy_of_a_markov_source_of_its_order():
    rows = np.random.default_rng(0).choice(2, (6000, 8), p=[0.9, 0.1])
    for i in range(2, 8):
        rows[:, i] ^= rows[:, i - 1] ^ rows[:, i - 2]
    found = {n: -kneser_ney(*np.split(rows, 3), 2, n).mean() for n in (2, 3, 6)}
    entropy = special.entr([0.9, 0.1]).sum()
    assert [found[3], found[6]] == pytest.approx([entropy] * 2, abs=0.015)
    assert found[2] > entropy + 0.1


def test_in_a_new_context_kneser_ney_expects_what_has_followed_many():
    """Symbol 1 is the commoner, but follows only 0. Symbol 2 follows four others."""
    train = np.array([[0, 1]] * 40 + [[x, 2] for x in range(3, 7)])
    valid, test = np.array([[0, 1], [3, 2], [4, 1], [1, 2]]), np.array([[7, 1], [7, 2]])
    common, versatile = kneser_ney(train, valid, test, 8, 2)[:, 1]
    assert versatile > common + 0.5


def test_an_order_beyond_the_start_of_a_row_changes_nothing():
    rows = np.split(np.random.default_rng(0).choice(3, (60, 3), p=[0.6, 0.3, 0.1]), 3)
    np.testing.assert_allclose(kneser_ney(*rows, 3, 9), kneser_ney(*rows, 3, 4), atol=1e-3)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [(3, 2.0, "supported"), (3, 2.4, "contradicted"), (3, 2.2, "undecided"),
     (2.4, 2.0, "contradicted")],
)  # fmt: skip
def test_steam_is_a_gain_that_shrinks_and_falls_behind_the_others(first, last, expected):
    def curve(bits, column):
        bits = bits + NOISE[:, column : column + len(bits)] / 100
        letters = np.tile([1, 10, 100, 500][: bits.shape[1]], (NUM_SEEDS, 1))
        return {"bits": bits, "seconds": bits, "letters": letters}

    trials = {"ngrams": curve([first, 2.3, 2.0, 1.0], 0), "gru": curve([4, 2.5, last], 4)}
    assert scaling.judge(trials).outcome == expected


def test_the_dictionary_loses_its_markup_and_no_block_is_in_two_splits(tmp_path, monkeypatch):
    words = ("".join(x) for x in itertools.product("abcdefghijklmnop", repeat=4))
    text = "".join(f"{x.title()} \\Qq*q\\, n. (Qq.) É word. --Qq\n  [1913 Qq]\n" for x in words)
    (tmp_path / "gcide.dict.dz").write_bytes(gzip.compress(text.encode("latin-1")))
    monkeypatch.setenv("BOLTZ_DATA", str(tmp_path))
    splits = sources.text(quick=False)
    spelled = ["".join(sources.ALPHABET[i] for i in x) for x in np.vstack([*splits.values()])]
    assert len(set(spelled)) == len(spelled) > 2 * len(splits["test"]) > 0
    assert all(re.fullmatch(r"[^q]{0,12}( [a-p]{4} n word)+[^q]{0,12}", x) for x in spelled)


# Validation.


def test_the_error_and_the_log_loss_are_those_of_the_exact_conditionals(key):
    model, row = zoo.machine(4, 0), np.array([1.0, 0, 0, 1])
    own, *flipped = ref.log_likelihoods(model, np.vstack([row, abs(row - np.eye(4))]))
    chances = special.expit(own - np.array(flipped))
    found = validation.examined(model, row[None], key, 2**16)
    assert 0 < np.mean(chances < 0.5) == pytest.approx(float(found["error"]), abs=0.01)
    assert float(found["log_loss"]) == pytest.approx(-np.log(chances).mean(), 0.02)


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([5, 3, 2, 4, 6, 7, 7.2, 7.3], "supported"),
        ([5, 3, 2, 3, 4, 5, 6, 7], "contradicted"),  # the logarithm of time
        ([5, 3, 2, 4, 6, 8, 6, 4], "contradicted"),  # a second descent
        ([2, 2, 2, 4, 6, 7, 7.2, 7.3], "undecided"),
    ],
)
def test_a_curve_must_fall_rise_and_level_off_in_the_logarithm_of_time(errors, expected):
    curves = dict.fromkeys(["error", "log_loss"], errors + NOISE[:, :8] / 20)
    numbers = {"train": curves, "valid": curves, "steps": np.tile(2 ** np.arange(8), (5, 1))}
    assert validation.judge({"digits": numbers}).outcome == expected


# The command, on the study of mixing with a trial that takes no time.


class Work:
    """Notes its calls, and can be stopped at one seed."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.seeds, self.stop_at = folder, [], None
        monkeypatch.setattr(mixing, "trial", self.trial)

    def trial(self, design, data, seed):
        if seed == self.stop_at:
            raise KeyboardInterrupt
        self.seeds.append(seed - mixing.FIRST_SEED)
        return {"CD": np.array([-2 / 3, np.nan]), "PCD": [0, seed / 100], "sweeps": design.sweeps}

    def run(self):
        self.seeds.clear()
        return cli(["study", "mixing", "--quick", f"--output={self.folder}"])

    def numbers(self):
        return json.loads((self.folder / "mixing_quick.json").read_text())["numbers"]


@pytest.fixture
def work(tmp_path, monkeypatch):
    return Work(tmp_path, monkeypatch)


def test_a_stopped_study_repeats_only_what_it_had_not_finished(work, capsys):
    work.stop_at = mixing.FIRST_SEED + 3
    assert work.run() != 0
    work.stop_at = None
    assert (work.run(), work.seeds) == (0, [3, 4])
    assert (work.run(), work.seeds) == (0, [])
    assert work.numbers()[1] == {"CD": [-0.66666667, None], "PCD": [0, 1.01], "sweeps": [1, 4]}
    assert "**Supported.** For the same work, PCD-4 gains +1.69 (" in capsys.readouterr().out
    assert (work.folder / "mixing_quick_figure.pdf").read_bytes().startswith(b"%PDF")


def test_another_design_other_data_or_an_edit_make_new_trials(work, monkeypatch):
    work.run()
    monkeypatch.setattr(mixing, "QUICK", mixing.QUICK._replace(num_hidden=3))
    assert (work.run(), len(work.seeds)) == (0, 5)
    monkeypatch.setattr(mixing, "load", lambda quick: {"train": np.ones(3)})
    assert (work.run(), len(work.seeds)) == (0, 5)
    (edited := work.folder / "edited.py").write_text(Path(sources.__file__).read_text() + "X = 1\n")
    monkeypatch.setattr(sources, "__file__", str(edited))
    assert (work.run(), len(work.seeds)) == (0, 5)


def test_a_damaged_trial_is_made_again(work):
    work.run()
    right, paths = work.numbers(), sorted(work.folder.glob("trials/*/*/*.json"))
    whole = paths[0].read_bytes()
    damaged = [whole[:20], whole.replace(b"0.6666", b"0.7666"), b"[1]", b"\xff\xfe\xfd"]
    for path, content in zip(paths, damaged, strict=False):
        path.write_bytes(content)
    assert (work.run(), work.seeds, work.numbers()) == (0, [0, 1, 2, 3], right)


@pytest.mark.parametrize("names", [[], ["dream"], ["dreams", "mixing"]])
def test_anything_but_one_known_study_lists_them(names, tmp_path, capsys):
    assert cli(["study", *names, f"--output={tmp_path / 'new'}"]) == 2
    error = capsys.readouterr().err
    assert all(f"\n  {name} " in error for name in CLAIMS)
    assert ("no study 'dream'" in error) == (names == ["dream"])
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [([], "--output"), (["--output=file"], "is a file"), (["--output=x", "--num_seeds=4"], "5")],
)
def test_bad_flags_are_named(flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("file").write_text("mine")
    assert cli(["study", "dreams", "--quick", *flags]) == 2
    assert cause in capsys.readouterr().err
    assert Path("file").read_text() == "mine"


@pytest.mark.parametrize("name", CLAIMS)
def test_missing_data_says_how_to_get_it_before_any_work(name, tmp_path, monkeypatch, capsys):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(urllib.request, "urlopen", offline)
    monkeypatch.setattr(sources, "_DEBIAN", str(tmp_path))
    assert cli(["study", name, f"--output={tmp_path}"]) == 2
    assert re.search(
        "(Could not download http|dict-gcide).*set BOLTZ_DATA", capsys.readouterr().err
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.full
@pytest.mark.parametrize("name", CLAIMS)
def test_a_quick_study_needs_no_data(name, tmp_path, capsys):
    assert cli(["study", name, "--quick", f"--output={tmp_path}"]) == 0
    assert "too small to judge" in capsys.readouterr().out
    assert (tmp_path / f"{name}_quick_figure.png").exists()


@pytest.mark.parametrize("name", CLAIMS)
def test_the_docs_give_the_verdict_of_a_full_run_of_the_present_design(name):
    report = json.loads((ROOT / f"benchmarks/studies/{name}.json").read_text())
    study = importlib.import_module(f"boltz.studies.{name}")
    assert report["design"] == repr(study.FULL)
    assert report["seeds"] == [study.FIRST_SEED + i for i in range(NUM_SEEDS)]
    verdict = study.judge(trials := stacked(report["numbers"]))
    assert verdict._asdict() == report["verdict"]
    assert study.draw(trials).axes
    page = (ROOT / "docs/studies.md").read_text()
    section = " ".join(page.split(f"\n## {name.capitalize()}\n")[1].split("\n## ")[0].split())
    assert f"*{CLAIMS[name]}*" in section
    assert f"**{verdict.outcome.capitalize()}.** {verdict.sentence}" in section
    assert f"(pictures/{name}_figure.png)" in section
