"""The measures of `mixing` on cases with known answers, and its verdict on made-up numbers."""

import itertools
import json

import numpy as np
import pytest
from cases import full
from scipy import stats

import boltz
from boltz.studies.conduct import conduct
from boltz.studies.mixing import exact, training, trials
from boltz.studies.mixing.measure import climb
from boltz.studies.mixing.methods import FAMILIES, METHODS, YARDSTICK
from boltz.studies.mixing.verdict import judge

DIGITS, HIDDEN = boltz.load_data("digits"), 4  # as in the quick study, to share its programs
STATES = np.array(list(itertools.product((0, 1), repeat=4)), np.float32)


def arrays(visible, hidden, scale):
    random = np.random.default_rng(0)
    shapes = {"weights": (visible, hidden), "visible_bias": visible, "hidden_bias": hidden}
    return {name: random.normal(0, scale, shape) for name, shape in shapes.items()}


def two_modes(share):
    """64 bits that are all on, with about that chance, or all off. Plain chains never cross."""
    weights, hidden_bias = np.zeros((64, HIDDEN)), np.zeros(HIDDEN)
    weights[:, 0], hidden_bias[0] = 8, -256 + np.log(share / (1 - share))
    return boltz.RBM.from_arrays(
        weights=weights, visible_bias=np.full(64, -4.0), hidden_bias=hidden_bias
    )


def test_the_exact_gradient_is_the_slope_of_the_librarys_likelihood(key):
    given, rows = arrays(4, 3, 1), STATES[[1, 6, 6, 15]]
    gradient = exact.gradient(boltz.RBM.from_arrays(**given), rows)
    for name, array in given.items():
        direction = np.random.default_rng(1).normal(size=array.shape)
        up, down = (
            boltz.log_likelihood(
                boltz.RBM.from_arrays(**given | {name: array + step * direction}), rows, key
            ).value
            for step in (1e-2, -1e-2)
        )
        slope = -(getattr(gradient, name)[...] * direction).sum()
        assert slope == pytest.approx((up - down) / 2e-2, abs=1e-3)


def test_exact_dreams_have_the_models_frequencies(key):
    model = boltz.RBM.from_arrays(**arrays(4, 3, 1))
    counts = np.bincount(np.asarray(exact.dreams(model, key, 20_000), int) @ [8, 4, 2, 1])
    expected = np.exp(boltz.log_likelihood(model, STATES, key).per_row)
    assert stats.chisquare(counts, 20_000 * expected).pvalue > 1e-6


@pytest.mark.parametrize("bias", [0, 0.3])
def test_bias_is_told_from_far_larger_noise(bias):
    errors = bias + np.random.default_rng(0).normal(0, 1, (200, 2, 400))
    squared_bias, squared_noise = trials.bias_and_noise(errors)
    assert squared_bias == pytest.approx(400 * bias**2, abs=2)
    assert squared_noise == pytest.approx(400 / 2, rel=0.03)


def frozen(model, rows, method, steps):
    """The squared bias of a method at a model that does not learn."""
    plan, state = training.start(rows, HIDDEN, METHODS[method], 0.0, steps, 0)
    source, errors = METHODS[method].source, []
    state = training.advance(source, plan, state._replace(model=model), 0, steps - 48)
    for step in range(steps - 48, steps):
        state = training.advance(source, plan, state, step, step + 1)
        errors.append(trials.errors_of(source, model, state, plan.rows))
    return trials.bias_and_noise(np.array(errors))[0]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.full(beyond=2)
def test_only_one_sweep_from_the_rows_is_biased_where_chains_mix(method):
    model = boltz.RBM.from_arrays(**arrays(64, HIDDEN, 0.3))
    squared_bias = frozen(model, DIGITS.train, method, 200)
    assert squared_bias > 0.05 if method == "CD-1" else abs(squared_bias) < 0.02


def test_chains_from_the_rows_miss_the_shares_of_two_modes():
    rows = np.zeros_like(DIGITS.train)
    # No chain leaves the mode of the rows, and so they all miss the other one.
    model, on = two_modes(0.9), 1 / (1 + np.exp(-4))
    visible, free = 0.9 * (2 * on - 1), HIDDEN - 1
    expected = 64 * (visible**2 * (1 + free / 4) + (0.9 * on) ** 2) + 0.9**2
    assert frozen(model, rows, "CD-16", 48) == pytest.approx(expected, rel=0.01)
    assert abs(frozen(model, rows, YARDSTICK, 48)) < 1e-6


def test_autocorrelation_tells_stuck_chains_from_free_ones(key):
    free = boltz.RBM.from_arrays(**arrays(64, HIDDEN, 0))
    assert np.abs(trials.autocorrelations(free, key, [1, 16])).max() < 0.2
    assert min(trials.autocorrelations(two_modes(0.5), key, [1, 16])) > 0.99


def test_the_ladder_keeps_the_models_of_its_steps():
    plan, first = training.start(
        DIGITS.train, HIDDEN, METHODS["Tempered by trajectory"], 0.04, 64, 0
    )
    halfway = training.advance("trajectory", plan, first, 0, 32)
    kept = training.advance("trajectory", plan, halfway, 32, 64).earlier[0]
    np.testing.assert_array_equal(kept[0], first.model.weights[...])
    np.testing.assert_array_equal(kept[-1], halfway.model.weights[...])


def test_watching_a_run_does_not_change_it():
    options = (DIGITS, HIDDEN, "Persistent, 1 sweep", 0.04, 300)
    plain, watched = trials.train(*options, "test", 0), trials.examine(*options, [], 0)
    assert plain["log_likelihood"] == watched["log_likelihood"] > -23  # independent pixels: −24.9


def test_calibration_finds_the_cost_of_a_step(monkeypatch):
    now = [0.0]

    def advance(source, plan, state, first, last):
        now[0] += 1e-3 + 1e-4 * (last - first)
        return state

    monkeypatch.setattr(training, "advance", advance)
    monkeypatch.setattr(trials, "clock", lambda: now[0])
    assert trials.calibrate(DIGITS, HIDDEN, "CD-1", 1.0) == pytest.approx(1e-4, rel=2e-3)


@pytest.mark.parametrize(("peak", "found"), [(-3, 0), (2, 2), (5, 5), (7, 7), (20, 9)])
def test_the_rate_climbs_to_the_best_in_range(peak, found):
    assert climb(lambda index: -abs(index - peak), 5, 10, 1) == found


def test_a_longer_reach_climbs_past_a_dip():
    scores = [0, 1, 5, 2, 3, 0]
    assert [climb(scores.__getitem__, 4, 6, reach) for reach in (0, 1, 2)] == [4, 4, 2]


def results(levels):
    """Each family's methods score its level, and have the less error the higher that is."""

    def run(name):
        level = dict(zip(FAMILIES, levels, strict=True)).get(METHODS[name].family, 99)
        seeds = level + np.random.default_rng(len(name)).permutation(5) / 100
        squares = np.tile(100 - seeds[:, None], 2)
        return {
            "validation": level,
            "log_likelihood": seeds,
            "kernel": -seeds,
            "squared_bias": squares,
        }

    return {name: {"runs": [run(name), run(name)]} for name in METHODS}


@pytest.mark.parametrize(
    ("levels", "steps", "ends", "overall"),
    [
        ((1, 2, 3, 4), ["supported"] * 3, "supported", "supported"),
        ((4, 3, 2, 1), ["contradicted"] * 3, "contradicted", "contradicted"),
        ((1, 3, 3, 2), ["supported", "undecided", "contradicted"], "supported", "mixed"),
        ((1, 1, 1, 1), ["undecided"] * 3, "undecided", "undecided"),
    ],
)
def test_the_verdict_follows_the_numbers(levels, steps, ends, overall):
    verdict = judge({"budgets": [1, 2], "data": {"a": results(levels)}})
    assert [finding.outcome for finding in verdict.findings] == steps + [ends] * 5
    assert verdict.outcome == overall
    assert YARDSTICK not in verdict.summary


def test_a_family_is_represented_by_validation_and_not_by_test():
    methods = results((1, 2, 3, 4))
    methods["Tempered by β"]["runs"][-1] |= {"validation": 5, "log_likelihood": np.zeros(5)}
    verdict = judge({"budgets": [1, 2], "data": {"a": methods}})
    assert verdict.findings[2].outcome == "contradicted"
    assert "Tempered by β" in verdict.summary


@pytest.mark.parametrize("num_seeds", [2, *full(5)])
def test_the_quick_study_runs_and_resumes(num_seeds, tmp_path):
    _, paths = conduct("mixing", tmp_path, quick=True, num_seeds=num_seeds)
    numbers = json.loads(paths[0].read_text())["numbers"]
    assert [path.suffix for path in paths] == [".json", ".md", *[".png"] * 3]
    methods = numbers["data"]["digits"]
    assert list(methods) == list(METHODS)
    for method in methods.values():
        run = method["runs"][-1]
        assert np.shape(run["squared_bias"]) == (num_seeds, 5)
        assert min(run["seconds"]) > 0 and max(run["log_likelihood"]) < 0
    conduct("mixing", tmp_path, quick=True, num_seeds=num_seeds)
    assert json.loads(paths[0].read_text())["numbers"] == numbers
