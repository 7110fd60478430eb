import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

import boltz
from boltz.cli.main import run
from boltz.studies.sampling import faults, matching, promise, training, verdict
from boltz.studies.sampling.distributions import ExactRBM, Mixture
from boltz.studies.sampling.matching import AVERAGES, ROWS
from boltz.studies.sampling.problems import Problem
from boltz.studies.states import all_states

STATES = all_states(6)
TRUTHS = {
    "machine": ExactRBM(*map(np.random.default_rng(0).standard_normal, [(6, 3), 6, 3])),
    "mixture": Problem("mixture", 6, (1, 1, 1)).truth(0),
}


@pytest.fixture(params=["machine", "mixture", "network"])
def truth(request):
    return Problem(request.param, 6, (1, 1, 1)).truth(0)


def test_the_chain_rule_gives_back_the_distribution_that_is_sampled(truth):
    chances, table = truth.chances(STATES), np.exp(truth.log_prob(STATES))
    assert table.sum() == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(np.where(STATES, chances, 1 - chances).prod(1), table, atol=1e-6)
    codes = truth.draw(np.random.default_rng(0), 20_000) @ 2 ** np.arange(6)[::-1]
    counts = np.bincount(codes.astype(int), minlength=64)
    assert (np.abs(counts - 20_000 * table) < 5 * np.sqrt(20_000 * table) + 2).all()


def test_a_machine_is_the_rbm_with_its_arrays(key):
    weights, visible, hidden = TRUTHS["machine"].arrays
    rbm = boltz.RBM.from_arrays(weights=weights, visible_bias=visible, hidden_bias=hidden)
    wanted = boltz.log_likelihood(rbm, STATES, key).per_row
    np.testing.assert_allclose(
        ExactRBM(weights, visible, hidden).log_prob(STATES), wanted, atol=1e-4
    )


def test_exact_faults_are_their_definitions_and_vanish_for_the_truth():
    model, truth = TRUTHS.values()
    q, p = (np.exp(x.log_prob(STATES)) for x in (model, truth))
    found, points = faults.exact(model, truth, 6), STATES - p @ STATES
    distances = cdist(STATES, STATES, "cityblock")
    kernel = np.mean([np.exp(-n * distances / (p @ distances @ p)) for n in (1, 4, 16)], 0)
    third = np.einsum("n,ni,nj,nk->ijk", q - p, points, points, points)
    assert found["third_moments"] == pytest.approx(np.sqrt(np.mean(third**2)))
    assert found["kernel"] == pytest.approx((q - p) @ kernel @ (q - p))
    assert found["classifier"] == pytest.approx(np.maximum(p, q).sum() / 2 - 0.5)
    assert found["odd_rows"] == pytest.approx(rel_entr(q, p).sum())
    assert [faults.exact(truth, truth, 6)[name] for name in AVERAGES + ROWS] == [0] * 6


def test_sampled_faults_agree_with_exact_ones():
    (model, truth), random = TRUTHS.values(), np.random.default_rng(0)
    found = faults.sampled(model.draw(random, 20_000), truth.draw(random, 20_000), 0)
    wanted = faults.exact(model, truth, 6)
    for name in (*AVERAGES, "classifier"):
        assert found[name] == pytest.approx(wanted[name], rel=0.15), name


def test_rows_that_are_too_odd_or_too_typical_are_both_faults():
    truth, random = Problem("mixture", 40, (1, 1, 1)).truth(0), np.random.default_rng(0)
    rows, models = (
        truth.draw(random, 2048),
        (Mixture(truth.shares, x * truth.logits) for x in (1, 0.7, 1.5)),
    )
    perfect, *wrong = (faults.sampled(x.draw(random, 1024), rows, 0)["odd_rows"] for x in models)
    assert perfect < 0.3 < 0.6 < min(wrong)


def test_the_gap_is_noise_for_a_perfect_sampler_and_large_for_a_wrong_one():
    machine, network = (Problem(x, 12, (1, 1, 1)).truth(0) for x in ("machine", "network"))
    for truth, right, wrong in (
        (machine, "undirected", "directed"),
        (network, "directed", "undirected"),
    ):
        random = np.random.default_rng(0)
        found = promise.gaps(machine, network, truth.draw(random, 2048), random)
        for statistics in promise.STATISTICS:
            assert 0.4 < found[right][statistics] < 1.8 < 3 < found[wrong][statistics]


@pytest.mark.parametrize("family", ["BoltzmannMachine", "FVSBN"])
def test_a_solved_family_balances_the_prior_and_draws_its_own_table(family):
    """Two bits agree in 18 of 20 rows. With W ~ N(0, 1), day − dream is W / 20 for the pair."""
    train = np.repeat(all_states(2), [9, 1, 1, 9], 0)
    model = training.solved(family, train)
    logs = model.log_prob(all_states(2))
    assert 0.45 - np.exp(logs[3]) == pytest.approx(logs @ [1, -1, -1, 1] / 20, abs=1e-4)
    drawn = model.draw(np.random.default_rng(0), 10_000)
    assert drawn.prod(1).mean() == pytest.approx(np.exp(logs[3]), abs=0.02)


def test_errors_by_position_sum_to_the_divergence():
    model, truth = TRUTHS.values()
    found = faults.by_position(model, truth, truth.draw(np.random.default_rng(0), 20_000))
    p, q = (np.exp(x.log_prob(STATES)) for x in (truth, model))
    assert found.sum() == pytest.approx(rel_entr(p, q).sum(), rel=0.02)


def test_a_planted_chain_reaction_is_seen():
    """The first bit is on too often, and only after that does the second go wrong."""
    truth = Mixture(np.array([0.99, 0.01]), np.array([[-30.0, 0], [30, 3]]))
    model = Mixture(np.array([0.9, 0.1]), np.array([[-30.0, 0], [30, -3]]))
    on_data, on_own = (
        faults.by_position(model, truth, x.draw(np.random.default_rng(0), 200_000))
        for x in (truth, model)
    )
    np.testing.assert_allclose(on_own / on_data, [1, 10], rtol=0.1)


def test_models_are_compared_only_at_equal_likelihood():
    def ladder(*places):
        return [{"test": x, "fault": -x} for x in places]

    def pairs(first, second, curves=(True, True)):
        return matching.matched(first, second, lambda x: x["fault"], curves).round(9).tolist()

    assert pairs(ladder(-9, -5, -3), ladder(-1, -4, -6)) == [[5, 5], [3, 3], [4, 4], [6, 6]]
    assert pairs(ladder(-9, -5), ladder(-1, -6), (False, True)) == [[5, 5]]
    assert pairs(ladder(-9, -5), ladder(-1, -6), (True, False)) == [[6, 6]]
    assert pairs(ladder(-9, -8), ladder(-2, -1)) == []
    assert pairs(ladder(-9), ladder(-9.01, -8.9), (False, False)) == [[9, 9.01]]


def made_up(averages, rows, reaction=1.0, shift=0.0):
    """The directed models' faults are so many times the undirected ones'."""
    random = np.random.default_rng(0)

    def rung(test, directed):
        factors = dict.fromkeys(AVERAGES, averages) | dict.fromkeys(ROWS, rows)
        found = {name: x**directed * random.uniform(0.99, 1.01) for name, x in factors.items()}
        own = reaction**directed * random.uniform(0.99, 1.01)
        return found | {"test": test + shift * directed, "on_data": [1], "on_own": [own]}

    def problem():
        places = {"rbm": (-9, -7), "nade": (-8, -6), "unshared": (-7,)}
        ladders = {
            name: [[rung(x, name != "rbm") for x in tests] for _ in range(5)]
            for name, tests in places.items()
        }
        gaps = {
            "undirected": {"undirected": 0.5, "directed": 2, "neither": 3},
            "directed": {"undirected": 2, "directed": 0.5, "neither": 2},
        }
        chains = [{"seconds": n, **dict.fromkeys(AVERAGES + ROWS, n**-reaction)} for n in (1, 16)]
        work = {"chains": chains, "directed": {**chains[1], "seconds": 2}}
        each = {"pair": [0] * 5, "promise": [gaps] * 5, "work": [work] * 5}
        return {"real": False, "ladders": ladders, **each}

    problems = {name: problem() for name in "abc"}
    return {"sweeps": [1, 16], "problems": problems}


@pytest.mark.parametrize(
    ("numbers", "wanted"),
    [
        (made_up(2, 2), "supported"),
        (made_up(0.5, 0.5), "contradicted"),
        (made_up(2, 0.5), "mixed"),
        (made_up(1, 1), "undecided"),
        (made_up(2, 2, shift=50), "undecided"),
    ],
)
def test_the_verdict_follows_the_numbers(numbers, wanted):
    assert verdict.judge(numbers).outcome == wanted


@pytest.mark.parametrize(("reaction", "wanted"), [(2, "supported"), (-0.5, "contradicted")])
def test_each_reason_is_judged_apart_from_the_claim(reaction, wanted):
    findings = verdict.judge(made_up(1, 1, reaction)).findings

    def said(words):
        (found,) = (x.outcome for x in findings if words in x.statement)
        return found

    assert said("err more") == said("weaker in the undirected") == said("More work") == wanted
    assert said("own ∇θG") == said("own ∇θ log p") == "supported"
    assert said("parities") == "contradicted"
    assert said("one directed pass") != wanted


@pytest.mark.full
def test_the_quick_study(tmp_path):
    assert run(["study", "sampling", "--quick", f"--output={tmp_path}"]) == 0
    assert len(list(tmp_path.glob("sampling_quick_*.png"))) == 6
    numbers = json.loads((tmp_path / "sampling_quick.json").read_text())["numbers"]
    problem = numbers["problems"]["mixture"]
    assert all(small["test"] < large["test"] for small, large in problem["ladders"]["rbm"])
    # At a maximum of its likelihood, each model is nearer its training rows than new rows are.
    for kind in ("undirected", "directed"):
        assert np.mean([x[kind][kind] for x in problem["promise"]]) < 1
