"""Each measure of the scaling study on a case with a known answer, and its verdict."""

import json

import jax
import numpy as np
import pytest
from cases import full
from scipy import special

import boltz
from boltz.studies import linear
from boltz.studies.conduct import conduct
from boltz.studies.scaling import landmarks, learners, measure, sources, trials
from boltz.studies.scaling.learners import Fit, Recipe
from boltz.studies.scaling.verdict import judge
from boltz.studies.states import shares_of

SIZES = np.array(measure.sizes_up_to(500_000))


def test_the_sizes_are_two_to_a_tenfold():
    assert measure.sizes_up_to(5000) == [16, 50, 158, 500, 1581, 5000]


def test_a_pen_that_does_not_move_leaves_one_pixel_and_speckle():
    counts = sources.bits(4).sum(1)
    expected = sum(
        0.1 ** (flips := counts + 1 - 2 * pixel) * 0.9 ** (4 - flips) / 4
        for pixel in sources.bits(4).T
    )
    np.testing.assert_allclose(sources.scribbles(2, 0, 0.1), expected, rtol=1e-6)
    assert sources.entropy(sources.scribbles(2, 0, 0)) == pytest.approx(np.log(4))


def test_scribbles_are_a_distribution_with_the_symmetries_of_the_square():
    table, images = sources.scribbles(3, 3, 0), sources.bits(9).reshape(-1, 3, 3)
    assert table.sum() == pytest.approx(1)
    assert images.sum((1, 2))[table > 0].max() == 4
    for moved in (images[:, ::-1], images.transpose(0, 2, 1)):
        numbers = (moved.reshape(-1, 9) @ 2 ** np.arange(9)).astype(int)
        np.testing.assert_allclose(table[numbers], table)


def test_drawn_rows_score_the_entropy_and_leave_out_the_validation_rows():
    table = sources.scribbles(3, 3)
    rows = sources.drawn(table, 100_000, seed=0)
    logs = np.log(table)[rows.train]
    assert len(logs) == 100_000
    assert abs(logs.mean() + sources.entropy(table)) < 4 * logs.std() / np.sqrt(len(logs))
    assert (rows.valid != shares_of(rows.train[: sources.NUM_VALID], len(table))).any()


def test_pooling_turns_on_the_blocks_with_enough_ink():
    image = np.zeros((28, 28))
    image[:4], image[4:6, 9:13], image[19:24, 19] = 1, 1, 1  # the margin, 8 of 25, and 5 of 25
    assert sources.pooled(image.reshape(1, -1)).tolist() == [0b10]


@pytest.mark.parametrize("recipe", [("BoltzmannMachine", 0), ("RBM", 3), ("FVSBN", 0)])
def test_a_table_is_the_library_s_exact_likelihood(recipe, key):
    random, rows = np.random.default_rng(0), sources.bits(4)
    model = learners.build(Recipe(*recipe, 0, 0), 4, 0)
    model = jax.tree.map(lambda x: random.normal(size=x.shape).astype(np.float32), model)
    exact = boltz.log_likelihood(model, rows, key)
    assert exact.method == "exact"
    table = learners.normalised(learners.log_table(model, rows))
    np.testing.assert_allclose(table, exact.per_row, atol=1e-5)


def test_the_independent_model_adds_the_count_that_validation_prefers():
    """One of three rows has each bit on, and one added count makes that 2/5."""
    valid, test = np.array([9, 6, 6, 4]) / 25, np.array([0, 1.0, 0, 0])
    rows = sources.Rows(np.array([0b00, 0b01, 0b10]), valid, test)
    assert trials.independent(rows) == pytest.approx(np.log(2 / 5 * 3 / 5))


@pytest.mark.parametrize("family", linear.FAMILIES)
def test_a_limit_recovers_a_member_and_cannot_see_parity(family):
    rows, weights = sources.bits(4), np.triu(np.random.default_rng(0).normal(size=(4, 4)), 1)
    member = {
        "BoltzmannMachine": special.log_softmax((rows @ weights * rows).sum(1) - rows[:, 0]),
        "FVSBN": special.log_expit((2 * rows - 1) * (rows @ weights - 1)).sum(1),
    }[family]
    np.testing.assert_allclose(linear.best_table(family, rows, np.exp(member)), member, atol=1e-4)
    parity = rows.sum(1) % 2 / 8
    assert trials.limit(family=family, shares=parity, test=parity) == pytest.approx(-np.log(16))


@pytest.mark.parametrize(("peak", "expected"), [(-3, -3), (0, 0), (2, 2), (99, trials.RUNGS[-1])])
def test_the_search_follows_validation_and_not_the_test(peak, expected):
    rung, _ = trials.climb(lambda rung: Fit(-abs(rung - peak), abs(rung - peak), 1, 0.0), 0)
    assert rung == expected


def test_the_learner_s_decay_is_the_penalty_of_fit():
    """Two bits that agree with chance 0.9. With free biases, the penalised maximum has
    0.45 − p(1, 1) = λW, where p(1, 1) = σ(W/2) / 2."""
    train, decay = np.repeat([0, 1, 2, 3], [450, 50, 50, 450]), 0.05
    grid = np.linspace(0, 5, 5001)
    weight = grid[np.abs(0.45 - special.expit(grid / 2) / 2 - decay * grid).argmin()]
    agree = np.array([0.5, 0, 0, 0.5])  # its score is log p(1, 1), by symmetry
    learner = learners.Learner(Recipe("BoltzmannMachine", 0, 0.02, 0), 2, len(train))
    rows = sources.Rows(train, agree, agree)
    found = learner.fit(rows, learner.started(train, 0), 4000, decay, 0)
    assert np.exp(found.test) == pytest.approx(special.expit(weight / 2) / 2, abs=0.005)
    assert found.seconds > 0


def curves(limit, parameters, spread=0.0005, seed=0):
    """A fit of k parameters falls short of its limit by about k / 2 rows."""
    noise = np.random.default_rng([seed, parameters]).normal(0, spread, (5, len(SIZES)))
    return limit - parameters / (2 * SIZES) + noise


def test_a_plateau_and_a_crossing_are_found_where_the_formula_puts_them():
    # Interpolating 1/rows between half decades errs by up to 18%.
    plateau = landmarks.plateau(SIZES, curves(-9, 100))
    assert plateau.place == pytest.approx(0.9 * 100 / 2 / landmarks.STEAM, rel=0.18)
    crossing = landmarks.crossing(SIZES, curves(-9, 100), curves(-8, 2100))
    assert crossing.place == pytest.approx(1000, rel=0.18)
    for found in (plateau, crossing):
        assert found.earliest < found.place < found.latest


def test_what_is_not_there_is_not_found():
    assert landmarks.plateau(SIZES, curves(-9, 100) + 0.1 * np.log10(SIZES)) is None
    assert landmarks.crossing(SIZES, curves(-8, 100), curves(-9, 2100)) is None
    assert landmarks.crossing(SIZES, curves(-9, 100), curves(-9, 101, spread=0.1)) is None
    assert landmarks.crossing(SIZES, curves(-9, 100), curves(-8, 101)) == (None, None, None)


def test_runs_are_compared_at_equal_times_and_not_at_equal_steps():
    quick = {"seconds": [[1, 10]] * 2, "test": [[1.0, 2.0]] * 2}
    slow = {"seconds": [[4, 400]] * 2, "test": [[0.0, 4.0]] * 2}
    times, found = landmarks.at_equal_times(quick, slow)
    assert landmarks.crossing(times, *found).place == pytest.approx(40)


def numbers(linear, neural, unfinished=0.0):
    def model(test):
        seconds = np.tile(np.geomspace(0.01, 10, len(SIZES)), (5, 1))
        return {"test": test, "compute": {"seconds": seconds, "test": test + unfinished}}

    models = {"FVSBN": model(linear), "MADE": model(neural)}
    return {"sources": {"made up": {"sizes": SIZES.tolist(), "ceiling": -7, "models": models}}}


GROWING = curves(-10, 100) + 0.1 * np.log10(SIZES)


@pytest.mark.parametrize(
    ("made_up", "overall", "signs"),
    [
        (numbers(curves(-9, 100), curves(-8, 2100)), "supported", "+++++++"),
        (numbers(curves(-9, 100), curves(-8, 101)), "supported", "+++-+++"),
        (numbers(curves(-7, 100), curves(-8, 2100)), "mixed", "++-+-+-"),
        (numbers(GROWING, curves(-8, 2100)), "mixed", "+-+++++"),
        (numbers(curves(-9, 100), curves(-8, 2100), 0.1), "undecided", "+?+++-+"),
        (numbers(-curves(9, 100), curves(-10, 2100)), "mixed", "-+-+-++"),
    ],
)
def test_the_verdict_follows_the_numbers(made_up, overall, signs):
    verdict, names = judge(made_up), {"+": "supported", "-": "contradicted", "?": "undecided"}
    assert verdict.outcome == overall
    assert [x.outcome for x in verdict.findings] == [names[x] for x in signs]


@pytest.mark.parametrize("num_seeds", [2, *full(5)])
@pytest.mark.full
def test_the_quick_study_nears_the_limit_and_stays_under_the_ceiling(num_seeds, tmp_path):
    conduct("scaling", tmp_path, quick=True, num_seeds=num_seeds)
    report = json.loads((tmp_path / "scaling_quick.json").read_text())
    source = report["numbers"]["sources"]["scribbles"]
    models = source["models"]
    assert all(np.max(x["test"]) < source["ceiling"] for x in models.values())
    last = {name: np.mean(x["test"], 0)[-1] for name, x in models.items()}
    limit = np.mean(models["visible machine"]["limit"])
    assert last["independent"] + 0.5 < last["visible machine"] < limit < last["MADE"]
    assert last["visible machine"] > limit - landmarks.STEAM
    names = {path.stem for path in tmp_path.glob("*.png")}
    assert names == {"scaling_quick_rows", "scaling_quick_compute"}
