"""The shapes are found on curves whose answers are known, and the verdict follows the numbers."""

import json

import jax
import numpy as np
import pytest
from cases import full

import boltz
from boltz.studies.conduct import conduct
from boltz.studies.validation import shapes, training
from boltz.studies.validation.verdict import TASKS, judge

STEPS = np.array(shapes.checkpoints(4, 2**18))
FALL = 0.5 * np.exp(-STEPS / 30)
# The sigmoid's rise is steepest at step 3,000, and nine tenths done at 3,000 + 500 log 9.
CURVES = {
    "levelling": 0.1 + FALL + 0.1 / (1 + np.exp((3000 - STEPS) / 500)),
    "convex": 0.1 + FALL + 0.2 * (STEPS / STEPS[-1]) ** 2,
    "straight": 0.1 + FALL + 0.2 * STEPS / STEPS[-1],
    "logarithmic": 0.1 + FALL + 0.02 * np.log1p((STEPS / 1000) ** 2),
    "falling": 0.1 + STEPS**-0.3,
    "flat": 0.1 + FALL,
}


def noisy(name, spread=0.001, seed=0):
    return CURVES[name] + np.random.default_rng(seed).normal(0, spread, (5, len(STEPS)))


def shape(name, **options):
    return shapes.shape_of(STEPS, noisy(name, **options))


def test_checkpoints_double_every_four():
    assert shapes.checkpoints(4, 16) == [4, 5, 6, 7, 8, 10, 12, 14, 16]
    assert (STEPS[4:] == 2 * STEPS[:-4]).all()


def test_smoothing_keeps_a_straight_line_straight():
    np.testing.assert_allclose(shapes.smoothed(3 * STEPS + 1), 3 * shapes.smoothed(STEPS) + 1)


@pytest.mark.parametrize("spread", [0, 0.001])
def test_each_point_of_a_levelling_curve_is_found_where_it_was_put(spread):
    found = shape("levelling", spread=spread)
    assert found.ending == "level"
    assert found.rise.mean == pytest.approx(0.1, abs=0.003)
    # Smoothing spans a doubling, so half a doubling is the resolution.
    assert abs(np.log2(found.inflection.mean / 3000)) < 0.5
    assert abs(np.log2(found.plateau.mean / (3000 + 500 * np.log(9)))) < 0.5
    assert np.interp(found.minimum.mean, STEPS, CURVES["levelling"]) < 0.102


@pytest.mark.parametrize("name", ["convex", "straight"])
def test_a_convex_curve_has_a_minimum_and_nothing_else(name):
    found = shape(name, spread=0)
    assert found.minimum is not None and found.ending == "rising"
    assert found.inflection is None and found.plateau is None and found.flatness == "rising"


def test_a_logarithm_inflects_in_linear_time_but_is_no_plateau():
    """Against log(step) this curve is convex, and against the step its slope vanishes."""
    found = shape("logarithmic", spread=0)
    assert abs(np.log2(found.inflection.mean / 1000)) < 0.5
    assert found.ending == "rising" and found.plateau is None and found.flatness == "level"


def test_a_curve_that_only_falls_has_no_points():
    found = shape("falling")
    assert (found.minimum, found.inflection, found.plateau) == (None, None, None)
    assert found.late.sign < 0


def test_noise_alone_seldom_makes_a_minimum_or_an_inflection():
    """The nominal rate is 2.5%. A seed that chose its own lowest point would nearly always dip."""
    dips = [shape("flat", spread=0.01, seed=i).minimum is not None for i in range(200)]
    bends = [shape("straight", spread=0.01, seed=i).inflection is not None for i in range(200)]
    assert np.mean(dips) < 0.05 and np.mean(bends) < 0.05


def test_noise_does_not_pass_for_a_plateau():
    endings = [shape("logarithmic", spread=0.1, seed=i).ending for i in range(100)]
    assert "level" not in endings and "unclear" in endings


def numbers(error, loss, norm=STEPS**0.5):
    curves = {"norm": np.tile(norm, (5, 1))}
    for task in TASKS:
        curves |= {f"{task}_valid_error": noisy(error), f"{task}_valid_log_loss": noisy(loss)}
    chance = dict.fromkeys(TASKS, 0.5)
    return {"steps": STEPS.tolist(), "chance": chance, "models": {"made up": {"curves": curves}}}


@pytest.mark.parametrize(
    ("error", "loss", "overall", "signs"),
    [
        ("levelling", "convex", "supported", "+++++++"),
        ("levelling", "levelling", "mixed", "+++--++"),
        ("logarithmic", "convex", "mixed", "++-?+++"),
        ("convex", "convex", "mixed", "+--?+-+"),
        ("falling", "falling", "contradicted", "-?????+"),
    ],
)
def test_the_verdict_follows_the_curves(error, loss, overall, signs):
    verdict = judge(numbers(error, loss))
    names = {"+": "supported", "-": "contradicted", "?": "undecided"}
    assert verdict.outcome == overall
    assert [x.outcome for x in verdict.findings] == [names[x] for x in signs]


def test_a_run_that_has_stopped_shows_no_plateau():
    verdict = judge(numbers("levelling", "levelling", norm=np.minimum(STEPS, 5000.0)))
    assert verdict.outcome == "undecided"
    assert (verdict.findings[2].outcome, verdict.findings[-1].outcome) == (
        "undecided",
        "contradicted",
    )


def test_the_two_tasks_hide_the_label_and_a_pixel():
    """Every pixel is on with chance 3/4, and the class 0 has half of the probability."""
    bias = np.log([3] * 4 + [9] + [1] * 9)
    units = ["binary"] * 4 + [boltz.Categorical(10)]
    model = boltz.BoltzmannMachine.from_arrays(
        weights=np.zeros((14, 14)), bias=bias, units=units, label=4
    )
    rows = np.array([[1, 1, 1, 1, 0], [1, 1, 1, 1, 7], [1, 1, 1, 1, 7], [0, 0, 0, 0, 7]])
    asked, key = training.tasks(model, {"valid": rows}), jax.random.key(0)
    labels, entries = (asked[task, "valid"].errors(model, key) for task in TASKS)
    assert labels == pytest.approx((3 / 4, (np.log(2) + 3 * np.log(18)) / 4))
    assert entries == pytest.approx((1 / 4, (np.log(4) + 3 * np.log(4 / 3)) / 4))


@pytest.mark.parametrize("num_seeds", [3, *full(5)])
@pytest.mark.full
def test_the_quick_study_overfits_and_writes_its_files(num_seeds, tmp_path):
    conduct("validation", tmp_path, quick=True, num_seeds=num_seeds)
    report = json.loads((tmp_path / "validation_quick.json").read_text())
    for model in report["numbers"]["models"].values():
        train, valid = (
            np.mean(model["curves"][f"labels_{x}_log_loss"], 0) for x in ("train", "valid")
        )
        assert train[-1] < train[0] / 4 and valid[-1] > 2 * train[-1]
        assert len({run[-1] for run in model["curves"]["norm"]}) == num_seeds
    names = {path.stem for path in tmp_path.glob("*.png")}
    assert names == {f"validation_quick_{x}" for x in ("error", "log_loss", "linear")}
