import itertools

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from cases import only
from scipy import special

import boltz
from boltz.core.coding import Rows
from boltz.core.path import Path
from boltz.inference import annealing, exact
from boltz.inference.effort import Meter
from boltz.inference.marginal import log_marginal

pytestmark = pytest.mark.exactness

MODELS = {
    **zoo.MATRIX,
    "bm-beyond-one-table": lambda: zoo.machine(3, 12, "spin", "binary"),
    "rbm-wide-hidden": lambda: zoo.rbm(3, 11, "binary", "spin"),
    "rbm-wide-visible": lambda: zoo.rbm(12, 2),
}


@pytest.mark.parametrize("name", MODELS)
def test_exact_values_equal_brute_force(name, key):
    model = MODELS[name]()
    rounding = 1e-5 if name in zoo.NETWORKS else 1e-10  # a network computes in float32
    log_z = boltz.log_partition(model, key)
    assert (log_z.method, log_z.reliable) == ("exact", True)
    assert (
        log_z.lower == log_z.value == log_z.upper == pytest.approx(ref.log_z(model), abs=rounding)
    )
    rows = ref.with_gaps(ref.exact_rows(model, 30))
    estimate = boltz.log_likelihood(model, rows, key)
    assert (estimate.method, estimate.reliable, estimate.per_row.dtype) == ("exact", True, "f8")
    np.testing.assert_allclose(estimate.per_row, ref.log_likelihoods(model, rows), atol=rounding)
    assert (
        estimate.lower == estimate.value == estimate.upper == pytest.approx(estimate.per_row.mean())
    )


@pytest.mark.parametrize("name", only(["rbm", "bm-table"], zoo.MATRIX))
def test_both_sides_of_annealing_hold_the_truth(name, key):
    model = zoo.MATRIX[name]()
    estimate = boltz.log_partition(model, key, method="anneal", init=ref.exact_rows(model, 50))
    assert (estimate.method, estimate.reliable, estimate.collapsed) == ("anneal", True, False)
    assert estimate.lower < ref.log_z(model) < estimate.upper < estimate.lower + 0.12
    assert estimate.forward == estimate.value
    assert estimate.reverse == pytest.approx(ref.log_z(model), abs=0.2)


def test_intervals_are_neither_too_narrow_nor_too_wide():
    model = zoo.machine(14, 0, "spin", scale=0.5)
    truth, effort = ref.log_z(model), 256 * 14 * 32
    estimates = [
        boltz.log_partition(model, jax.random.key(seed), method="anneal", effort=effort)
        for seed in range(200)
    ]
    assert sum(not e.lower <= truth <= e.upper for e in estimates) <= 8  # 2 are expected
    # The upper end may have been raised in doubt, on so short a schedule.
    claimed = np.mean([e.value - e.lower for e in estimates]) / 2.576
    assert 0.8 < claimed / np.std([e.value for e in estimates]) < 1.3


CLAMPED = ["bm-groups", "bm-table", "dbm-table", "graph", "mlp-table", "blocks-categorical"]


@pytest.mark.parametrize(
    ("name", "share"),
    only([("dbm-table", 0), ("bm-groups", 0.6)], itertools.product(CLAMPED, [0, 0.6])),
)
def test_annealing_under_a_clamp_holds_each_rows_truth(name, share, key, monkeypatch):
    monkeypatch.setattr(exact, "LEAST_SWEEPS", 0)
    model = zoo.MATRIX[name]()
    rows = ref.with_gaps(ref.exact_rows(model, 8), share)
    estimate = log_marginal(model.structure(), key, Rows(model.coding(), rows), Meter(1))
    assert estimate.method == "anneal" or not share
    wanted = [ref.Exact(model, row).log_z for row in rows]
    np.testing.assert_allclose(estimate.per_row, wanted, atol=0.15)
    assert estimate.lower - 1e-4 < np.mean(wanted) < estimate.upper + 1e-4


@pytest.mark.parametrize("gaps", only([False], [False, True]))
def test_clamped_annealing_agrees_with_enumeration(gaps, key):
    model = zoo.machine(6, 19, "binary", "spin", scale=0.3)
    rows = np.random.default_rng(0).integers(0, 2, (20, 6)).astype(float)
    rows = ref.with_gaps(rows) if gaps else rows
    rows = Rows(model.coding(), rows)
    exact = log_marginal(model.structure(), key, rows, Meter(2**30))
    annealed = log_marginal(model.structure(), key, rows, Meter(10**7))
    assert (exact.method, annealed.method) == ("exact", "anneal")
    assert annealed.lower < exact.value < annealed.upper < annealed.lower + 0.15
    np.testing.assert_allclose(annealed.per_row, exact.per_row, atol=0.35)


def test_a_likelihood_that_is_annealed_twice(key):
    parts = [zoo.machine(2, 4, seed=seed) for seed in range(9)]
    weights, bias = np.zeros((54, 54)), np.zeros(54)
    for i, part in enumerate(parts):
        place = np.r_[2 * i : 2 * i + 2, 18 + 4 * i : 22 + 4 * i]
        weights[np.ix_(place, place)], bias[place] = ref.dense(part)
    joined = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=bias, num_visible=18)
    rows = [ref.exact_rows(part, 25) for part in parts]
    truth = sum(map(ref.log_likelihoods, parts, rows)).mean()
    estimate = boltz.log_likelihood(joined, np.hstack(rows), key)
    assert (estimate.method, estimate.reliable) == ("anneal", True)
    assert "clamped annealing" in estimate.detail
    assert estimate.lower < truth < estimate.upper < estimate.lower + 0.25


def test_two_spins(key):
    model = zoo.ferromagnet(2, 1.0)
    assert boltz.log_partition(model, key).value == pytest.approx(1.8201, abs=1e-4)
    assert boltz.sample(model, key, 100_000).prod(1).mean() == pytest.approx(0.7616, abs=0.01)


@pytest.mark.full
def test_a_positive_bias_favours_plus_one(key):
    samples = boltz.sample(zoo.ferromagnet(1, 0, bias=1), key, 100_000)
    assert samples.mean() == pytest.approx(0.7616, abs=0.01)


def test_an_all_zero_model_scores_ten_bits(key):
    model = boltz.BoltzmannMachine.from_arrays(weights=np.zeros((10, 10)), bias=np.zeros(10))
    assert boltz.log_likelihood(model, np.eye(10), key).value == pytest.approx(-6.9315, abs=1e-4)


def test_an_unknown_entry_is_summed_out(key):
    model = boltz.BoltzmannMachine.from_arrays(weights=[[0, 2], [2, 0]], bias=[0, 0])
    estimate = boltz.log_likelihood(model, [[1, np.nan], [1, 0], [np.nan, np.nan]], key)
    np.testing.assert_allclose(estimate.per_row, [-0.2138, -2.3408, 0], atol=1e-4)


@pytest.mark.parametrize("weight", [100, 10_000])
def test_a_large_input_does_not_overflow(weight, key):
    model = boltz.RBM.from_arrays(weights=[[weight]], visible_bias=[0], hidden_bias=[0])
    assert boltz.log_partition(model, key).value == pytest.approx(weight)
    per_row = boltz.log_likelihood(model, [[0], [1]], key).per_row
    np.testing.assert_allclose(per_row, [np.log(2) - weight, 0], atol=1e-9)
    gradient = jax.grad(boltz.contrast)(model, boltz.day(model, key, [[1]]), np.zeros((1, 2)))
    assert gradient.weights[0, 0] == -1


def test_annealing_loses_nothing_at_a_large_goodness(key):
    """Every chain has G = 10⁴ at every sweep, so any error is rounding."""
    model = boltz.BoltzmannMachine.from_arrays(weights=[[0, 1e4], [1e4, 0]], bias=[0, 0])
    ones = np.ones((4, 2))
    betas = annealing.even_schedule(100_000)
    run = annealing.forward(Path.along(model.structure(), ()), key, 4, betas, held=(ones, ones > 0))
    np.testing.assert_allclose(run.log_weights, 1e4, atol=1e-6, rtol=0)


@pytest.mark.full
def test_a_wide_rbm_is_enumerated_on_its_small_side(key):
    model = zoo.rbm(40, 20, scale=0.3)
    w, a, b = (
        model.to_arrays()[name].astype(float) for name in ("weights", "visible_bias", "hidden_bias")
    )
    hidden = np.arange(2**20)[:, None] >> np.arange(20) & 1
    terms = [h @ b + np.logaddexp(0, h @ w.T + a).sum(1) for h in np.split(hidden, 64)]
    estimate = boltz.log_partition(model, key)
    assert estimate.method == "exact"
    assert estimate.value == pytest.approx(special.logsumexp(terms), abs=1e-9)


@pytest.mark.full
def test_two_unequal_modes(key):
    estimate = boltz.log_partition(zoo.ferromagnet(200, 0.0075, 0.003), key, effort=3 * 10**8)
    assert estimate.lower < 161.99432 < estimate.upper < estimate.lower + 0.2


@pytest.mark.parametrize("effort", only([2e7], [2e7, 1e8]))
def test_rows_from_one_of_two_modes_do_not_hide_the_other(effort, key):
    ups = np.arange(101)
    ways = special.gammaln(101) - special.gammaln(ups + 1) - special.gammaln(101 - ups)
    truth = special.logsumexp(ways + 0.03 * ((2 * ups - 100) ** 2 - 100) / 2)
    model = zoo.ferromagnet(100, 0.03)
    estimate = boltz.log_partition(model, key, init=np.ones((200, 100)), effort=effort)
    assert estimate.lower < truth < estimate.upper < estimate.lower + 2


def test_masked_entries_are_unknown(key):
    model, rows = zoo.rbm(4, 3), np.ma.array([[1, 9, 0, 1]], mask=[[0, 1, 0, 0]])
    wanted = ref.log_likelihoods(model, [[1, np.nan, 0, 1]])
    np.testing.assert_allclose(boltz.log_likelihood(model, rows, key).per_row, wanted)


def test_the_critical_lattice(key):
    ring = np.roll(np.eye(8), 1, 0) + np.roll(np.eye(8), -1, 0)
    edges = np.kron(ring, np.eye(8)) + np.kron(np.eye(8), ring)
    model = boltz.BoltzmannMachine.from_arrays(
        weights=edges * np.log(1 + np.sqrt(2)) / 2, bias=np.zeros(64), units="spin"
    )
    estimate = boltz.log_partition(model, key)
    assert estimate.lower < 60.14178 < estimate.upper < estimate.lower + 0.11
    s = boltz.sample(model, key, 4000, num_sweeps=300)
    assert (s @ edges * s).mean() / 4 == pytest.approx(0.74579, abs=0.015)


def test_a_narrow_mode_is_enumerated(key):
    assert boltz.log_partition(zoo.narrow_mode(), key).value == pytest.approx(74.3214, abs=1e-4)


def test_too_little_effort_gives_a_wide_interval_marked_collapsed(key):
    model = zoo.rbm(300, 12, "spin", scale=1.0)
    estimate = boltz.log_partition(model, key, method="anneal", effort=1)
    assert estimate.collapsed
    assert not estimate.reliable
    assert "low effective sample size" in str(estimate)
    assert estimate.lower < boltz.log_partition(model, key).value < estimate.upper


def test_effort_bounds_the_updates_and_a_seed_fixes_the_answer(key, monkeypatch):
    model, follow, updates = zoo.machine(40, 0, "spin", scale=1.0), annealing.follow, []

    def counted(path, key, states, betas, **options):
        updates.append(states.size * (len(betas) - 1))
        return follow(path, key, states, betas, **options)

    monkeypatch.setattr(annealing, "follow", counted)
    first = boltz.log_partition(model, key, effort=1e7)
    assert 5e6 < sum(updates) <= 1e7
    assert first == boltz.log_partition(model, key, effort=1e7)


def test_an_exact_sum_over_fifty_coupled_units_is_refused(key):
    with pytest.raises(boltz.InputError, match=r'2\^50 states.*method="anneal"'):
        boltz.log_partition(zoo.machine(50, 0), key, method="exact")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0, 1, 0, 0], [0, 0, 255, 0]], r"rows\[1, 2\]: found 255, but binary.*Binarise"),
        ([[0, -1, 0, 0]], r'rows\[0, 1\]: found -1.*units="spin"'),
        ([[0, 0.5, 0, 0]], "found 0.5"),
        ([[0, np.inf, 0, 0]], "found inf"),
        ([[0, 1, 0]], "3 columns, but the model has 4"),
        ([0, 1, 0, 0], "must be a table"),
        (np.zeros((0, 4)), "no rows"),
    ],
)
def test_bad_rows_are_refused(rows, message, key):
    with pytest.raises(boltz.InputError, match=message):
        boltz.log_likelihood(zoo.rbm(4, 3), rows, key)
