"""Categorical and Gaussian columns, and one-hot groups."""

import itertools
import logging

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from scipy import special, stats

import boltz
from boltz import RBM, BoltzmannMachine, Potts

NAN = np.nan
GROUPS = [[0, 3, 5], [2, 4]]
PLAIN = {"folds": 0, "validations": 1}


def test_the_zero_sum_gauge_sums_to_zero_and_keeps_the_distribution():
    model = zoo.potts(4, 3)
    arrays = model.to_arrays(gauge="zero_sum")
    for sums in (arrays["weights"].sum(1), arrays["weights"].sum(3), arrays["bias"].sum(1)):
        np.testing.assert_allclose(sums, 0, atol=1e-5)
    np.testing.assert_allclose(
        ref.Exact(Potts.from_arrays(**arrays)).p, ref.Exact(model).p, rtol=1e-4
    )


def test_a_potts_pair_counts_once():
    weights = np.zeros((2, 3, 2, 3))
    weights[0, 2, 1, 1] = weights[1, 1, 0, 2] = 5
    model = Potts.from_arrays(weights=weights, bias=[[0, 0, 1], [0, 0, 0]])
    assert model.goodness([[2, 1], [1, 2], [2, 2]]).tolist() == [6, 0, 1]


@pytest.mark.full
def test_a_rare_category_stays_rare(key):
    bias = [[-23, 0, -23], [0, -14, -23]] * 5
    model = Potts.from_arrays(weights=np.zeros((10, 3, 10, 3)), bias=bias)

    def counts(key):
        x = boltz.sweep(model, key, np.zeros((20_000, 10)))
        return (x[:, ::2] != 1).sum() + (x[:, 1::2] == 2).sum(), (x[:, 1::2] == 1).sum()

    rarest, rare = (int(x.sum()) for x in jax.lax.map(counts, jax.random.split(key, 250)))
    assert rarest <= 1
    assert 5 <= rare <= 45  # 21 are expected


def test_a_gaussian_machine_is_a_multivariate_normal(key):
    w, centre, scale = np.array([[0, 0.6], [0.6, 0]]), np.array([1000, -3]), np.array([50, 0.01])
    model = BoltzmannMachine.from_arrays(
        weights=w, bias=[0, 0], units=boltz.Gaussian(), centre=centre, log_scale=np.log(scale)
    )
    normal = stats.multivariate_normal(
        centre, np.linalg.inv(np.eye(2) - w) * np.outer(scale, scale)
    )
    rows = normal.rvs(5, 0)
    np.testing.assert_allclose(
        boltz.log_likelihood(model, rows, key).per_row, normal.logpdf(rows), 1e-5
    )
    filled = boltz.complete(model, [[1100.125, NAN]], key)
    np.testing.assert_allclose(filled.rows, [[1100.125, -3 + 0.01 * 0.6 * 100.125 / 50]], 1e-6)
    assert (boltz.sample(model, key, 3, given=[0.1, NAN])[:, 0] == np.float32(0.1)).all()


@pytest.mark.full
def test_strongly_correlated_columns_far_from_zero_are_learned(key):
    scale = np.array([100, 0.01, 1, 5])
    normal = stats.multivariate_normal(
        [5000, 1, 0, -40], (0.9 + 0.1 * np.eye(4)) * np.outer(scale, scale)
    )
    rows = normal.rvs(6000, 0)
    run = boltz.fit(BoltzmannMachine(4, 0, units=boltz.Gaussian(), rngs=nnx.Rngs(0)), rows[:5000])
    assert (
        boltz.log_likelihood(run.model, rows[5000:], key).value
        > normal.logpdf(rows[5000:]).mean() - 0.02
    )


@pytest.mark.full
def test_an_rbm_learns_each_columns_variance_within_clusters(key):
    rng, spread = np.random.default_rng(0), np.array([0.5, 20])
    rows = (
        [10, 300] + rng.choice([-1, 1], (5000, 1)) * [1, 30] + spread * rng.normal(size=(5000, 2))
    )
    model = boltz.fit(
        RBM(2, 2, units=boltz.Gaussian(), rngs=nnx.Rngs(0)), rows, steps=1000, **PLAIN
    ).model
    np.testing.assert_allclose(np.exp(model.to_arrays()["log_scale"]), spread, rtol=0.07)
    np.testing.assert_allclose(boltz.sample(model, key, 10_000).std(0), rows.std(0), rtol=0.04)


@pytest.mark.full
def test_a_mixed_table_with_gaps_is_learned():
    source = zoo.rbm(5, 2, zoo.TABLE)
    rows = ref.exact_rows(source, 8000)
    model = RBM(5, 4, units=zoo.TABLE, rngs=nnx.Rngs(0))
    model = boltz.fit(model, ref.with_gaps(rows[:6000], 0.2), steps=2000).model
    fitted, true = (
        boltz.log_likelihood(x, rows[6000:], jax.random.key(0)) for x in (model, source)
    )
    assert fitted.value > true.value - 0.04


@pytest.mark.full
def test_a_scale_stops_shrinking_on_a_column_of_two_values():
    rows = np.random.default_rng(0).integers(0, 2, (200, 1))
    model = RBM(1, 2, units=boltz.Gaussian(), rngs=nnx.Rngs(0))
    model = boltz.fit(model, rows, steps=1500, learning_rate=0.3, weight_decay=0, **PLAIN).model
    assert np.exp(model.log_scale[0]) > 0.0049


@pytest.mark.parametrize("name", ["bm-groups", "rbm-groups", "mlp-table"])
def test_a_model_with_groups_is_a_distribution_over_every_row_of_bits(name, key, caplog):
    model = zoo.MATRIX[name]()
    rows = np.array(list(itertools.product(*map(ref.values_of, ref.kinds(model)[:6]))), float)
    with caplog.at_level(logging.WARNING, "boltz"):
        estimate = boltz.log_likelihood(model, rows, key)
    whole = np.all([rows[:, list(group)].sum(1) == 1 for group in model.groups], 0)
    assert special.logsumexp(estimate.per_row) == pytest.approx(0, abs=1e-7)
    assert np.exp(estimate.per_row[~whole]).sum() == pytest.approx(1e-6 * len(model.groups), 1e-4)
    assert -np.inf < estimate.per_row[~whole].min() < estimate.per_row[~whole].max() < -14
    assert f"{(~whole).sum()} of the {len(rows)} rows break" in estimate.detail
    assert "break a one-hot group" in caplog.text


def test_a_broken_group_with_a_gap_is_the_sum_of_its_completions(key):
    model = zoo.MATRIX["rbm-groups"]()
    scores = boltz.score(model, [[1, 0, 1, 1, 0, x] for x in (NAN, 0, 1)])
    assert scores[0] == pytest.approx(np.logaddexp(*scores[1:]))
    assert boltz.complete(model, [[1, 0, 1, 1, NAN, NAN]], key).rows.tolist() == [
        [1, 0, 1, 1, 0, 0]
    ]


def test_a_given_bit_overrides_the_rest_of_its_group_in_init(key):
    model, init = zoo.MATRIX["bm-groups"](), [1, 0, 1, 0, 0, 0]
    samples = boltz.sample(
        model, key, 50, given=[NAN, NAN, 0, 1, NAN, NAN], init=init, num_sweeps=0
    )
    assert (samples == [0, 0, 0, 1, 1, 0]).all()


def one_hot_table(sizes, count=300):
    rng = np.random.default_rng(0)
    return np.hstack([np.eye(size)[rng.integers(0, size, count)] for size in sizes])


@pytest.mark.parametrize("share", [0, 0.2])
def test_groups_are_detected_beside_other_columns_and_among_gaps(share):
    rng = np.random.default_rng(1)
    others = np.column_stack([rng.integers(0, 2, 300), np.ones(300), rng.integers(0, 3, 300)])
    rows = ref.with_gaps(
        np.hstack([one_hot_table([3, 2]), others, one_hot_table([6])[::-1]]), share
    )
    groups = [[0, 1, 2], [3, 4], [8, 9, 10, 11, 12, 13]]
    assert boltz.detect_groups(rows) == groups
    order = rng.permutation(14)
    assert sorted(sorted(order[x]) for x in boltz.detect_groups(rows[:, order])) == groups


def test_a_category_that_is_never_seen_stays_in_its_group_and_near_misses_are_no_groups():
    rows = one_hot_table([3, 4])
    assert boltz.detect_groups(np.insert(rows, 1, 0, 1)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert boltz.detect_groups(rows[:4]) == []
    rows[7, :3], rows[9, 3:] = 0, 1
    assert boltz.detect_groups(rows) == []
    assert boltz.detect_groups(boltz.load_data("digits").train) == []


def test_chance_makes_no_groups_in_a_few_rows_or_among_gaps():
    rng = np.random.default_rng(0)
    assert boltz.detect_groups(rng.random((30, 600)) < rng.beta(0.4, 1.5, 600)) == []
    rare = np.zeros((300, 1))
    rows = ref.with_gaps(np.hstack([rare, one_hot_table([4])]), 0.1)
    rows[np.argmax(np.nansum(rows, 1) == 0), 0] = 1
    assert boltz.detect_groups(rows) == [[1, 2, 3, 4]]


def test_a_cold_start_with_unknown_gaussian_entries_is_finite(key):
    model, options = gaussians([[0, 0.5], [0.5, 0]]), {"temperature": 0.1, "num_sweeps": 0}
    samples = boltz.sample(model, key, 20_000, init=[NAN, NAN], **options)
    assert ref.Exact(model, temperature=0.1).p_value(samples) > ref.THRESHOLD


def test_a_held_out_row_may_break_a_group_but_a_training_row_may_not(caplog):
    rows, model = one_hot_table([3, 2]), RBM(5, 2, groups=[[0, 1, 2], [3, 4]], rngs=nnx.Rngs(0))
    broken = np.vstack([rows[:9], [[1, 1, 0, 0, 1]]])
    with caplog.at_level(logging.WARNING, "boltz"):
        run = boltz.fit(model, {"train": rows, "valid": broken}, steps=20)
    assert -4 < run.validation.value < -np.log(6) - 1
    assert "1 validation rows break" in caplog.text
    with pytest.raises(boltz.InputError, match=r"row 9, column 0.*one-hot group, but 2 of them"):
        boltz.fit(model, broken)


def gaussians(weights):
    return BoltzmannMachine.from_arrays(weights=weights, bias=[0] * len(weights), units=zoo.REAL)


def new(**options):
    return RBM(4, 2, rngs=nnx.Rngs(0), **options)


KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: boltz.score(zoo.potts(2, 3), [[0, 3]]), r"rows\[0, 1\]: found 3.*codes 0 to 2"),
        (lambda: boltz.fit(zoo.potts(2, 3), [[0, -1]]), "found -1.*codes 0 to 2"),
        (lambda: boltz.sample(zoo.potts(2, 3), KEY, 1, given=[1.5, NAN]), "found 1.5"),
        (lambda: boltz.sweep(zoo.potts(2, 3), KEY, [[7, 0]]), r"states\[0, 0\]: found 7"),
        (lambda: zoo.potts(2, 3).goodness([[1, 5]]), r"states\[0, 1\]: found 5"),
        (lambda: boltz.day(new(groups=[[0, 1]]), KEY, [[1, 1, 0, 0]]), "2 of them"),
        (lambda: boltz.score(gaussians([[0]]), [[np.inf]]), "found inf"),
        (lambda: gaussians([[0, 1], [1, 0]]), "cannot be normalised.*eigenvalue 1"),
        (lambda: gaussians(0.6 * (1 - np.eye(3))), "cannot be normalised.*eigenvalue 1.2"),
        (lambda: gaussians([[0.5]]), "log_scale"),
        (lambda: new(units=zoo.REAL, hidden_units=zoo.REAL), "cannot be normalised"),
        (lambda: boltz.fit(gaussians([[0]]), [[2.5], [2.5]]), "column 0.*does not vary"),
        (lambda: boltz.Categorical(1), "2 or more"),
        (lambda: new(units=["binary", "spin"]), "lists 2 types.*4 visible"),
        (lambda: new(groups=[[0, 1], [1, 2]]), "holds 1 more than once"),
        (lambda: new(groups=[[0, 4]]), "from 0 to 3"),
        (lambda: new(groups=[[0, 1]], units="spin"), "all of them binary"),
        (lambda: new(groups=[[0, 1]], inputs=[0]), "part of the group"),
        (lambda: new(inputs=range(4)), "nothing left"),
        (lambda: boltz.sample(new(groups=[[0, 1]]), KEY, 1, given=[0, 0, NAN, NAN]), "0 of them"),
        (lambda: Potts.from_arrays(weights=np.ones((2, 2, 2, 2)), bias=np.ones((2, 2))), "itself"),
        (
            lambda: Potts.from_arrays(weights=np.tri(4).reshape(2, 2, 2, 2), bias=np.ones((2, 2))),
            "symm",
        ),
        (
            lambda: Potts.from_arrays(weights=np.ones((2, 2, 3, 3)), bias=np.ones((2, 3))),
            r"2, 3, 2, 3",
        ),
        (lambda: boltz.DBM.from_arrays(weights=[np.ones((2, 2))], biases=[[0, 0]]), "one more"),
        (lambda: boltz.DBM(4, (), rngs=nnx.Rngs(0)), "is empty"),
        (lambda: boltz.fit(zoo.machine(2, 1), [[0, 1]], day="mean_field"), "for a DBM"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(boltz.InputError, match=message):
        call()
