"""The measures of `dreams` on cases with known answers, and its verdict on made-up numbers."""

import copy
import json

import jax
import numpy as np
import pytest
from cases import full
from PIL import Image
from scipy.special import log_softmax, logsumexp, softmax

import boltz
from boltz.studies.conduct import conduct
from boltz.studies.dreams import effects, enumerated, exact, pictures, sampled
from boltz.studies.dreams.verdict import judge
from boltz.studies.states import numbered

VISIBLE, UNITS = 5, 8
ROWS = exact.spins_at(np.array([3, 3, 12, 21, 30]), VISIBLE)
THETA = np.triu(np.random.default_rng(0).normal(0, 0.5, (UNITS, UNITS)))


def machine(theta, num_visible=VISIBLE):
    upper = np.triu(theta, 1)
    return boltz.BoltzmannMachine.from_arrays(
        weights=upper + upper.T, bias=np.diag(theta), num_visible=num_visible, units="spin"
    )


def test_two_spins_on_one_edge():
    theta = np.array([[0.0, 1.0], [0.0, 0.0]])
    np.testing.assert_allclose(exact.dream_statistics(theta), np.tanh(1) * theta, atol=1e-12)
    assert logsumexp(exact.visible_goodness(theta, 1)) == pytest.approx(np.log(4 * np.cosh(1)))


def test_the_tables_give_the_librarys_likelihood(key):
    found = log_softmax(exact.visible_goodness(THETA, VISIBLE))[numbered(ROWS)]
    expected = boltz.log_likelihood(machine(THETA), ROWS, key)
    assert expected.method == "exact"
    np.testing.assert_allclose(found, expected.per_row, atol=1e-6)


def test_each_half_is_the_librarys_rule_on_every_state():
    model, states = machine(THETA), exact.spins(UNITS)
    joint = softmax(np.asarray(model.goodness(states), np.float64)).reshape(2**VISIBLE, -1)
    seen = np.bincount(numbered(ROWS), minlength=2**VISIBLE) / len(ROWS)
    by_day = seen[:, None] * joint / joint.sum(1, keepdims=True)
    halves = (exact.day_statistics(THETA, ROWS), by_day), (exact.dream_statistics(THETA), joint)
    for found, shares in halves:
        # Evenly weighted, all the states have no statistics, which leaves the weighted side alone.
        gradient = jax.grad(boltz.contrast)(
            model, states, states, weights=2**UNITS * shares.ravel()
        )
        np.testing.assert_allclose(found, -sampled.theta_of(gradient), atol=1e-5)


def test_large_weights_do_not_overflow():
    theta = np.triu(np.full((UNITS, UNITS), 30.0))  # the best state's goodness is 1,080
    np.testing.assert_allclose(exact.dream_statistics(theta), theta / 30)


def test_a_small_update_has_its_first_order_effects():
    rate = 1e-6
    day, dream = exact.day_statistics(THETA, ROWS), exact.dream_statistics(THETA)
    found = enumerated.examine(THETA, ROWS, rate * day, -rate * dream, np.array([0.5]))
    assert found["day_half"] == pytest.approx(rate * np.square(day).sum(), rel=1e-4)
    assert found["dream_half"] == pytest.approx(-rate * np.square(dream).sum(), rel=1e-4)
    dreamt = softmax(exact.visible_goodness(THETA, VISIBLE))
    apart = np.abs(dreamt - np.bincount(numbered(ROWS), minlength=32) / len(ROWS)).sum() / 2
    gain = apart * (found["shortfall"] - found["excess"])
    assert gain == pytest.approx(rate * np.square(day - dream).sum(), rel=1e-4)


def test_forgetting_weighs_states_by_their_excess():
    seen, dreamt = np.array([0.0, 0.1, 0.9]), np.array([0.3, 0.2, 0.5])
    found = effects.forgetting(seen, dreamt, np.array([-2.0, 2.0, 1.0]))
    expected = {"excess": -1, "excess_share": 0.75, "shortfall": 1, "shortfall_share": 1}
    assert found == pytest.approx(expected | {"all_dreams": 0.3})


def test_a_regions_change_comes_from_reweighting_its_dreams():
    found = effects.regional_change(np.array([0, 0, 2, 2]), np.log([1, 1, 2, 4]), 3)
    np.testing.assert_allclose(found, np.log([1 / 2, 1, 3 / 2]))


def test_regions_show_that_a_lopsided_machine_is_corrected():
    random = np.random.default_rng(0)
    days, dreams = (random.choice([-1.0, 1.0], (4000, 5), p=[1 - p, p]) for p in (0.5, 0.8))
    found = sampled.by_region(days, dreams, 5, 0.01)
    assert found["excess"] < found["all_dreams"] < 0 < found["shortfall"]


def test_the_gap_of_a_perfect_sampler_is_its_noise():
    random = np.random.default_rng(0)
    perfect, skewed = (random.choice([-1.0, 1.0], (4096, 14), p=[1 - p, p]) for p in (0.5, 0.6))
    noise = np.sqrt(14 * 15 / 2 / 4096)  # every statistic has a variance of one
    found = sampled.gap(exact.spins(14), perfect)
    assert found == pytest.approx({"gap": noise, "gap_noise": noise}, rel=0.25)
    truth = np.sqrt(14 * 0.2**2 + 91 * 0.04**2)
    assert sampled.gap(exact.spins(14), skewed)["gap"] == pytest.approx(truth, abs=noise)


def test_one_spin_stops_at_its_mean_and_without_dreams_never_does():
    rows = np.array([[1], [1], [1], [0]])
    first, last = enumerated.train(rows, 1, 0.5, [0, 200], True, 0)
    assert first["gap"] > 0.4 and last["gap"] < 1e-9
    assert last["log_likelihood"] == pytest.approx(0.75 * np.log(0.75) + 0.25 * np.log(0.25))
    (alone,) = enumerated.train(rows, 1, 0.5, [40], False, 0)
    assert alone["commonest"] > 0.999 and alone["log_likelihood"] < -4


@pytest.mark.parametrize("dreaming", [True, False])
def test_a_sampled_update_is_the_sum_of_the_halves_that_are_measured(key, dreaming):
    rows = 2 * boltz.load_data("digits").train.astype(np.float32) - 1
    state, means = sampled.start(key, rows, 2)
    before = sampled.advance(state, key, rows, means, 0.01, dreaming, 0, 20)
    after = sampled.advance(before, key, rows, means, 0.01, dreaming, 20, 21)
    day, dream = (np.asarray(x, np.float64) - means for x in (after.day, after.dream))
    update = sampled.theta_of(after.centred) - sampled.theta_of(before.centred)
    expected = 0.01 * (exact.statistics(day) - dreaming * exact.statistics(dream))
    np.testing.assert_allclose(update, expected, atol=1e-6)
    fall = 0.01 * np.square(exact.statistics(dream)).sum()
    assert sampled.halves(day, dream, 0.01)["dream_half"] == pytest.approx(-fall)
    plain = sampled.uncentred(after.centred, means).goodness(after.dream)
    assert np.ptp(plain - exact.goodness(sampled.theta_of(after.centred), dream)) < 1e-3


def test_pictures_keep_their_pixels():
    rows = boltz.load_data("bars_and_stripes").train[:8]
    stored = effects.packed(2.0 * rows - 1)
    np.testing.assert_array_equal(effects.unpacked(stored, 16), rows)
    assert (pictures.mosaic(stored, 16, 4) == 0).sum() == 36 * rows.sum()


def seeds(*values):
    return (np.linspace(0.99, 1.01, 5)[:, None] * values).tolist()


def made_up(**changes):
    whole = {"day_half": seeds(1, 1), "dream_half": seeds(-1, -1), "excess": seeds(-2, -2)}
    whole |= {key: seeds(0.95, 0.95) for key in ("day_half_share", "dream_half_share")}
    whole |= {key: seeds(1, 0.01) for key in ("gap", "update", "mean_update", "gap_noise")}
    whole |= {"excess_share": seeds(0.95, 0.95), "all_dreams": seeds(-1, -1)}
    whole |= {"steps": [0, 9], "log_likelihood": seeds(-9, -3), **changes}
    alone = {"steps": [0, 9], "log_likelihood": seeds(-9, -20), "commonest": seeds(0.1, 0.9)}
    case = {"whole": whole, "dreamless": alone, "ceiling": -2}
    return {"cases": {"small": case | {"exact": True}, "large": case | {"exact": False}}}


@pytest.mark.parametrize(
    ("changes", "against", "overall"),
    [
        ({}, [], "supported"),
        ({"day_half": seeds(-1, -1), "dream_half": seeds(1, 1)}, [0], "supported"),
        ({"excess": seeds(-0.5, -0.5)}, [1], "mixed"),  # it falls, but less than any dream does
        ({"excess_share": seeds(0.5, 0.5)}, [2], "supported"),
        ({"log_likelihood": seeds(-9, -30)}, [3], "supported"),
        ({"gap": seeds(1, 0.5)}, [4], "mixed"),
        ({"update": seeds(1, 0.5)}, [5], "supported"),
        (
            {"excess": seeds(1, 1), "gap": seeds(1, 1)},
            [1, 4],
            "contradicted",
        ),
    ],
)
def test_the_verdict_follows_the_numbers(changes, against, overall):
    verdict = judge(made_up(**changes))
    expected = ["contradicted" if i in against else "supported" for i in range(6)]
    assert [finding.outcome for finding in verdict.findings] == expected
    assert verdict.outcome == overall


def test_seeds_or_cases_that_disagree_support_nothing():
    scattered = [[x, x] for x in (-9, 5, -4, 3, -1)]
    assert judge(made_up(excess=scattered)).outcome == "undecided"
    numbers = made_up()
    numbers["cases"]["large"] = copy.deepcopy(numbers["cases"]["large"])
    numbers["cases"]["large"]["whole"]["excess"] = seeds(1, 1)
    assert judge(numbers).findings[1].outcome == "mixed"


@pytest.mark.parametrize("num_seeds", [2, *full(5)])
@pytest.mark.full
def test_the_quick_study(num_seeds, tmp_path):
    _, paths = conduct("dreams", tmp_path, quick=True, num_seeds=num_seeds)
    report = json.loads(paths[0].read_text())
    outcomes = [finding["outcome"] for finding in report["verdict"]["findings"]]
    assert outcomes[0] == outcomes[3] == "supported"
    for case in report["numbers"]["cases"].values():
        likelihood = np.array(case["whole"]["log_likelihood"])
        assert (likelihood[:, -1] > likelihood[:, 0] + 3).all()
        assert likelihood.max() < case.get("ceiling", 0)
    assert sorted(path.suffix for path in paths) == [".gif", ".json", ".md", *[".png"] * 4]
    with Image.open(tmp_path / "dreams_quick_animation.gif") as animation:
        assert animation.n_frames == len(case["whole"]["steps"])
