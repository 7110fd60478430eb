"""The family auto: its strategy on made-up scores, and then the whole command."""

import json
import math
from pathlib import Path

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from project import SAVED

import boltz
from boltz.cli.main import run as cli
from boltz.learning.validation import Incumbent
from boltz.runs.fit import carry_out
from boltz.runs.identity import Identity
from boltz.runs.plan import Plan
from boltz.runs.search import auto, strategy, trials
from boltz.runs.search.candidates import Candidate, SearchSpace
from boltz.runs.search.journal import Journal
from boltz.runs.workdir import Workdir

SPACE = SearchSpace(num_rows=2000, num_units=50, variance=10, lateral=True)
PARITY = np.array([[a, b, a ^ b] for a, b in np.random.default_rng(0).integers(2, size=(400, 2))])


def search(score, space=SPACE, share=0.015):
    """`score(candidate, length)`, where independent columns score −30."""
    results = []
    while (trial := strategy.next_trial(space, results, -30)) is not None:
        results.append(strategy.Result(*trial, 100, score(*trial), share * trial.length, 1.0))
        assert len(results) < 200
    return results, strategy.ranking(results)[0].result.candidate


def hill(x, decay, hidden):
    size = abs(math.log(x.num_hidden / hidden)) if x.num_hidden else 0
    return -(abs(math.log(x.weight_decay / decay)) + size) / 10


def test_it_climbs_to_the_best_size_and_penalty_and_drops_a_family_far_behind():
    def score(x, _):
        return {"rbm": -20, "bm": -25}[x.family] + hill(x, 1.5e-4, 768) - bool(x.decay_knee)

    results, chosen = search(score)
    assert chosen == Candidate("rbm", 768, 1.5e-4, None)
    assert [x.candidate.family for x in results].count("bm") == 1
    assert len({x[:2] for x in results}) == len(results)


def test_a_pair_is_credited_with_half_its_gain_over_the_better_expert(key):
    def score(*biases):
        experts = (boltz.FVSBN.from_arrays(weights=np.zeros((2, 2)), bias=x) for x in biases)
        pair = boltz.ProductOfExperts(*experts)
        value = boltz.log_likelihood(pair, rows, key).value
        return value, trials.credited(pair, value, rows, None)

    rows = np.ones((8, 2))
    value, credit = score([4, 0], [0, 4])
    alone = np.log(0.5 / (1 + np.exp(-4)))
    assert value > alone and credit == pytest.approx(value + (value - alone) / 2, abs=1e-4)
    value, credit = score([4, 4], [0, 0])  # the second has learned nothing
    assert credit == value


def test_a_rate_at_which_a_trial_of_the_family_died_is_unstable():
    def tried(num_hidden, rate, value):
        return strategy.Result(Candidate("nade", num_hidden, 0.01, None, rate), 1, 9, value, 0, 0)

    results = [tried(32, 8, -10), tried(96, 8, -29), tried(96, 4, -11)]
    unstable = [strategy.is_unstable(x.candidate, results, -30) for x in results]
    assert unstable == [True, True, False]


def test_it_finds_a_narrow_peak_between_two_penalties():
    first = SPACE.first()[1]

    def score(x, _):
        strides = math.log(x.weight_decay / first.weight_decay, 3)
        return -20 - 6 * (strides - 0.4) ** 2 - 5 * (x.shape != first.shape)

    assert search(score)[1].weight_decay == pytest.approx(first.weight_decay * 3**0.4, rel=0.05)


def test_a_family_that_starts_a_little_behind_can_still_win():
    def score(x, _):
        if x.family == "rbm":
            return -20.0 + hill(x, SPACE.first()[1].weight_decay, 256)
        return -19.9 + 4 * hill(x, SPACE.first()[0].weight_decay / 3, 32) - (x.family != "bm")

    results, chosen = search(score)
    assert results[0].value < results[1].value
    assert chosen == SPACE.first()[0].decayed(1 / 3)


def test_of_two_finalists_that_are_level_the_one_still_gaining_wins():
    def score(x, length):
        if x not in SPACE.first():
            return -29
        return {"bm": (-20, -20), "rbm": (-20.6, -20.1)}[x.family][length > 1]

    results, chosen = search(score)
    assert chosen.family == "rbm"
    assert "against -20.00 for the next (pairwise" in strategy.reason(results)
    assert "gaining faster" in strategy.reason(results)


@pytest.mark.parametrize("peak", [1, 3, 9])
def test_it_finds_the_length_beyond_which_a_candidate_overfits(peak):
    def score(x, length):
        return -20 - abs(math.log(length / peak)) / 10 - 5 * (x != SPACE.first()[0])

    results, _ = search(score, share=0.002)
    best, peaked, _ = strategy.ranking(results)[0]
    assert (best.length, peaked) == (peak, True)
    assert max(x.length for x in results) == 3 * peak
    assert "A longer trial did worse" in strategy.reason(results)


def test_a_candidate_that_gains_to_the_end_leaves_the_run_more_than_its_longest_trial():
    results, _ = search(lambda x, length: -20 - 0.1 / length - (x != SPACE.first()[0]), share=0.002)
    assert not strategy.ranking(results)[0].peaked
    assert 1 - sum(x.share for x in results) > 3 * results[-1].share > 0.1


def test_trials_that_fail_lead_to_stronger_penalties_and_never_win():
    first = SPACE.first()[1]

    def sound(x, _):
        return -20 if x.family == "rbm" and x.weight_decay > 20 * first.weight_decay else None

    assert search(sound)[1].weight_decay > 20 * first.weight_decay
    results, chosen = search(lambda *_: None)
    assert len(results) == 6
    assert chosen.weight_decay > 50 * first.weight_decay


def test_tiny_gains_from_less_decay_do_not_keep_it_from_a_larger_model():
    _, chosen = search(
        lambda x, _: -20 - x.weight_decay / 10 + 3 * (x.num_hidden == 768), share=0.03
    )
    assert chosen.num_hidden == 768


def test_a_longer_trial_with_no_sound_estimate_is_not_taken_for_overfitting():
    results, _ = search(lambda x, length: -20 + hill(x, 1e-3, 256) if length == 1 else None)
    assert len({x[:2] for x in results}) == len(results)
    assert strategy.worth_a_run(strategy.ranking(results)[0], results, -30)
    assert "did worse" not in strategy.reason(results)


def test_no_trial_is_kept_that_lost_to_independent_columns():
    results, _ = search(lambda _, length: -30 - length)
    assert strategy.worth_a_run(strategy.ranking(results)[0], results, -30)


def test_a_slow_network_gets_a_longer_trial_and_wins_by_its_promise():
    def score(x, length):
        return {"rbm": (-21, -20.5), "pixel_cnn": (-28, -22)}.get(x.family, (-24, -24))[length > 1]

    space = SearchSpace(2000, 64, 10, True, {"conv_machine": 1e-3, "pixel_cnn": 0.1})
    results, chosen = search(score, space, share=0.05)
    assert chosen.keys(4) == {
        "family": "experts",
        "base": "pixel_cnn",
        "num_experts": 4,
        "layers": "32,32,32,32",
    }
    assert strategy.fallback(results) is None


@pytest.mark.parametrize(("peaked", "seconds", "run"), [(1, 200, (8, 1000)), (0, 120, (4, None))])
def test_a_product_gets_as_many_experts_as_the_time_allows(peaked, seconds, run):
    result = strategy.Result(Candidate("nade", 96, 1e-3, 0.1), 3, 1000, -20, 0.1, 10)
    assert strategy.product_run(strategy.Ranked(result, peaked, 0), -30, seconds, 0.01) == run


@pytest.mark.parametrize("share", [0.001, 0.05, 2])
def test_it_keeps_to_its_share_of_the_budget_once_it_has_two_to_compare(share):
    rng = np.random.default_rng(0)
    results, _ = search(lambda *_: rng.normal(-20, 0.1), share=share)
    assert len(results) >= 2
    assert len(results) == 2 or sum(x.share for x in results) < 0.65


def test_a_table_too_wide_for_lateral_couplings_gets_none():
    results, _ = search(lambda x, _: -20 + hill(x, 1e-3, 80), SearchSpace(2000, 9000, 900, False))
    assert {x.candidate.family for x in results} == {"rbm"}


@pytest.mark.parametrize(
    ("name", "wanted"), [("search_v1.json", ("bm", 0)), ("search_v2.json", ("rbm", 5))]
)
def test_a_search_of_each_version_opens(name, wanted):
    stored = json.loads((SAVED / name).read_text())
    journal = Journal.at(SAVED / name, stored["terms"])
    assert (journal.chosen["model.family"], journal.folds) == wanted
    assert [x.value for x in journal.results] == [x["value"] for x in stored["trials"]]


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", train=PARITY[:300], valid=PARITY[300:], test=1 - PARITY[:50])
    pairwise = "--config.train.num_chains=256"  # a setting for dreams keeps the products out
    return ["train", "--config=auto", "--data=d.npz", "--workdir=w", pairwise]


def test_it_finds_that_parity_needs_hidden_units_and_resumes(train, monkeypatch, capsys):
    command, run, made = [*train, "--config.train.steps=6400"], trials.Search.run, []

    def interrupted(self, *trial):
        made.append(trial)
        if len(made) == 3:
            raise KeyboardInterrupt
        return run(self, *trial)

    monkeypatch.setattr(trials.Search, "run", interrupted)
    monkeypatch.setattr("boltz.runs.search.auto._SHORT_IN_STEPS", 3)
    assert cli(command) == 130
    assert cli([*train, "--config.train.steps=64000"]) == 2
    assert "unfinished search with steps=6400" in capsys.readouterr().err
    assert cli(command) == 0
    journal = json.loads(Path("w/search.json").read_text())
    assert len(made) == len(journal["trials"]) + 2  # independent columns, and the one cut short
    assert journal["independent"] == pytest.approx(-math.log(8), abs=0.03)
    assert journal["reason"] in capsys.readouterr().err
    model = boltz.load("w")
    assert (type(model), model.num_hidden) == (boltz.RBM, journal["chosen"]["model.num_hidden"])
    summary = json.loads(Path("w/summary.json").read_text())
    assert summary["valid_log_likelihood"]["value"] > -math.log(4) - 0.1

    # Another test split is the same run, since nothing has seen it.
    np.savez("d.npz", train=PARITY[:300], valid=PARITY[300:], test=PARITY[:9])
    assert cli(command) == 0
    assert "already finished" in capsys.readouterr().err
    assert cli([*command, "--config.seed=1"]) == 2
    assert "seed is not the same" in capsys.readouterr().err
    Path("w/search.json").write_text("[")
    assert cli(command) == 2
    assert "search.json is damaged" in capsys.readouterr().err


@pytest.mark.full
def test_a_mixed_table_with_gaps_gets_the_minutes_that_the_search_left(train, capsys):
    rows = ref.exact_rows(zoo.MATRIX["bm-table"](), 200)
    rows[::7, 1] = np.nan
    np.savez("d.npz", train=rows[:150], valid=rows[150:])
    assert cli([*train, "--config.train.minutes=0.01"]) == 0
    assert boltz.load("w").units == tuple(zoo.TABLE)
    assert json.loads(Path("w/config.json").read_text())["train"]["minutes"] == 0.001

    flags = capsys.readouterr().err.partition("As flags: ")[2].splitlines()[0].split()
    assert cli(["train", "--data=d.npz", "--workdir=again", train[-1], *flags]) == 0
    first, again = (json.loads(Path(x, "config.json").read_text()) for x in ("w", "again"))
    assert (again["model"], again["train"]) == (first["model"], first["train"])


@pytest.mark.parametrize(("begun", "asked", "left"), [(None, 5, 2.85), (3, 5, 3), (3, 8, 5.85)])
def test_a_run_keeps_the_minutes_that_it_began_with(begun, asked, left, tmp_path):
    folder, x = Workdir(tmp_path), Candidate("rbm", 4, 1e-3, None)
    journal = Journal({}, results=[strategy.Result(x, 1, 100, -20, 0.4, 120)])
    if begun:
        folder.begin(Identity({"data.name": "", "model.x": 0, "train.minutes": begun}, frozenset()))
    assert auto._minutes_left(asked, journal, folder) == left


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("model.num_hidden=3", "model.num_hidden does not go with the family auto"),
        ("train.weight_decay=0", "train.weight_decay does not go"),
        ("train.lbfgs=true", "train.lbfgs does not go"),
        ("train.minutes=-1", "minutes"),
        ("train.resample=row", "without bootstrap"),
        ("model.units=spin", "spin units take"),
    ],
)
def test_bad_input_is_refused_before_any_trial(flag, message, train, capsys):
    assert cli([*train, f"--config.{flag}"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("w").exists()


def test_a_run_has_to_beat_the_best_sound_trial_of_its_own_size():
    small, large = (Candidate("rbm", size, 1e-3, None) for size in (32, 96))
    trials = [(small, 1, -20.0), (large, 1, -23), (large.decayed(3), 1, -20.4), (large, 3, -20.5)]
    results = [strategy.Result(x, length, 100, value, 0.1, 1) for x, length, value in trials]
    assert strategy.ranking(results)[0].result.candidate == large
    assert strategy.fallback(results) == results[2]
    assert strategy.fallback([x._replace(value=None) for x in results]) is None


@pytest.mark.parametrize(("claim", "kept"), [(0.0, True), (-1.9, True), (-2.5, False)])
def test_an_incumbent_is_kept_at_its_own_fresh_score_if_it_claims_to_be_better(claim, kept):
    """The run is too short to gain on −log 8, and the incumbent's true score is near −log 4."""
    data = boltz.load_data({"train": PARITY[:300], "valid": PARITY[300:]})
    weights = 12 * (2 * np.unique(PARITY, axis=0).T - 1.0)
    arrays = {"visible_bias": np.zeros(3), "hidden_bias": 6 - np.maximum(weights, 0).sum(0)}
    good = boltz.RBM.from_arrays(weights=weights, **arrays)
    poor = boltz.RBM.from_arrays(weights=-weights, **arrays)

    def fitted(incumbent):
        model, given = boltz.RBM(3, 4, rngs=nnx.Rngs(0)), {"steps": 5, "validations": 1}
        return carry_out(Plan(model, data, given, incumbent=Incumbent(incumbent, claim)), 0)

    run = fitted(good)
    truth = boltz.log_likelihood(run.model, data.valid, jax.random.key(0)).value
    assert run.validation.value == pytest.approx(truth, abs=1e-4)
    assert truth == pytest.approx(-math.log(4 if kept else 8), abs=0.05)
    assert ("trial_kept" in run.history[-1]) == kept
    assert fitted(poor).validation.value == pytest.approx(-math.log(8), abs=0.05)


def test_a_run_that_ends_below_its_trial_gives_the_trials_model(train, monkeypatch, capsys):
    monkeypatch.setattr("boltz.runs.search.auto._SHORT_IN_STEPS", 2)
    monkeypatch.setattr("boltz.runs.search.auto._GENTLER", 1e6)  # so that the run learns nothing
    monkeypatch.setattr(strategy, "worth_a_run", lambda *_: True)
    for _ in range(2):  # the second finds it finished
        assert cli([*train, "--config.train.steps=9600"]) == 0
        assert ", in a trial\n" in capsys.readouterr().out
    kept, trial = (boltz.load(x).to_arrays()["weights"] for x in ("w", "w/search.safetensors"))
    np.testing.assert_array_equal(kept, trial)
    assert "that of a trial of the search" in Path("w/report.html").read_text("utf-8")

    Path("w/search.safetensors").write_bytes(b"")
    assert cli([*train, "--config.train.steps=19200"]) == 0
    said = capsys.readouterr()
    assert "cannot fall back" in said.err and "run away" not in said.err
    assert ", in a trial\n" in said.out
