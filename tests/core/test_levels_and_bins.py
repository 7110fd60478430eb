"""Columns of levels and of bins: possible samples, and likelihoods of the user's own numbers."""

import itertools
import subprocess
import sys

import jax
import numpy as np
import pytest
from flax import nnx
from scipy import stats

import boltz
from boltz import Bins, Levels

NAN, INF = np.nan, np.inf
_RANDOM = np.random.default_rng(0)

ITEM, SEX, CONSTANT = Levels((0.1, 2, 20240103)), Levels((1, 2)), Levels((7,))
DISCRETE = [ITEM, SEX, CONSTANT]
BINS = {
    "bounded count": Bins.fitted(_RANDOM.binomial(40, 0.3, 99), low=0, high=40, whole=True, most=4),
    "count": Bins.fitted(_RANDOM.geometric(0.3, 99) - 1, low=0, whole=True, most=4),
    "integer": Bins.fitted(_RANDOM.integers(-9, 9, 99), whole=True, most=2),
    "amount": Bins.fitted(_RANDOM.lognormal(size=99), low=0, most=4),
    "share": Bins.fitted(_RANDOM.normal(0.05, 0.06, 99).clip(0, 0.1), low=0, high=0.1, most=3),
}
UNITS = [*DISCRETE, BINS["count"], BINS["share"]]


def shaken(model):
    random = np.random.default_rng(1)
    parameters = nnx.to_pure_dict(nnx.state(model, nnx.Param))
    nnx.update(
        model, jax.tree.map(lambda x: x + random.normal(0, 0.5, x.shape).astype("f4"), parameters)
    )
    return model


class Tilted(boltz.BoltzmannMachine):
    def goodness(self, states):
        return super().goodness(states) + (states[:, 1] == 2) * (states[:, 0] < 1)


class TiltedFVSBN(boltz.FVSBN):
    def log_prob(self, rows):
        return super().log_prob(rows)


def build(family, units=UNITS, **roles):
    n, options = len(units), {"units": units, "rngs": nnx.Rngs(0), **roles}
    if family == "mlp":
        size = len(boltz.RBM(n, 1, **options).to_arrays()["weights"])
        return boltz.Undirected(boltz.MLP(size, [4], rngs=nnx.Rngs(0)), n, units, **roles)
    return {
        "rbm": lambda: boltz.RBM(n, 3, **options),
        "bm": lambda: boltz.BoltzmannMachine(n, **options),
        "dbm": lambda: boltz.DBM(n, [3, 2], **options),
        "own": lambda: Tilted(n, **options),
        "fvsbn": lambda: boltz.FVSBN(n, **options),
        "nade": lambda: boltz.NADE(n, 4, **options),
        "made": lambda: boltz.MADE(n, [8], **options),
    }[family]()


def measure(kind):
    """Values and their weights, which sum or integrate over all that the column can take."""
    if isinstance(kind, Levels):
        return np.array(kind.values), np.ones(len(kind.values))
    if kind.whole:
        values = np.arange(max(kind.low, -400), min(kind.high, 400) + 1)
        return values, np.ones(len(values))
    nodes, weights = np.polynomial.legendre.leggauss(24)
    t, dt, parts = (nodes + 1) / 2, weights / 2, []
    for low, high in itertools.pairwise(kind.edges):
        if low == high:
            parts.append(([low], [1]))
        elif high == INF:
            parts.append((low + 9 * t / (1 - t), 9 * dt / (1 - t) ** 2))
        else:
            parts.append((low + (high - low) * t, (high - low) * dt))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def chances(model, key, kinds):
    """Every row of the measures of `kinds`, whose other columns are unknown, and its mass."""
    values, weights = zip(*map(measure, kinds), strict=True)
    rows = np.array(list(itertools.product(*values)))
    rows = np.pad(rows, ((0, 0), (0, model.num_visible - len(kinds))), constant_values=NAN)
    per_row = boltz.log_likelihood(model, rows, key).per_row
    return rows, np.exp(per_row) * np.prod(list(itertools.product(*weights)), 1)


def assert_possible(rows):
    rows = np.asarray(rows, np.float64)
    for column, kind in enumerate(DISCRETE):
        assert np.isin(kind.exact(rows[:, column]), kind.values).all()
    assert (rows[:, 3] >= 0).all()
    assert (rows[:, 3] % 1 == 0).all()
    assert ((rows[:, 4] >= 0) & (rows[:, 4] <= 0.1)).all()


@pytest.fixture(scope="module")
def table():
    return boltz.sample(shaken(build("fvsbn")), jax.random.key(0), 300)


def test_the_types_need_no_jax():
    code = "import boltz, sys; boltz.Levels((1, 2)), boltz.Bins; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (Levels(range(1, 6)), "levels:1..5"),
        (Levels((-1, 0, 1)), "levels:-1..1"),
        (Levels((0.5, 1, 1e20)), "levels:0.5+1+1e20"),
        (Bins((0, 0, 2, INF), (INF, -3, 0.5)), "bins:real:0+0+2+inf:inf+-3+0.5"),
        *((kind, str(kind)) for kind in BINS.values()),
    ],
)
def test_a_type_comes_back_from_its_text(kind, text):
    assert str(kind) == text
    assert boltz.RBM(1, 1, units=text, rngs=nnx.Rngs(0)).units == kind


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Levels((2, 1)), "rising order"),
        (lambda: Levels(()), "one or more"),
        (lambda: Levels((20240103, 20240104)), "one number in float32"),
        (lambda: build("rbm", ["levels:a+b"]), "must list numbers"),
        (lambda: Bins((0, INF), (INF,)), "finite mass"),
        (lambda: Bins((2, 1), (1,)), "rising edges"),
        (lambda: Bins.fitted([1, -1], low=0), "holds -1"),
        (lambda: Bins.fitted([1.5], whole=True), "holds 1.5"),
        (lambda: Bins.fitted([NAN]), "at least one is known"),
        (lambda: Bins.fitted([1], low=1, high=1), "leaves no values"),
        (lambda: build("rbm", label=3), "in bins"),
        (lambda: boltz.score(build("rbm"), [[1, 1, 7, 0, 0]]), r"\[0, 0\].*0.1, 2, 2024.*--levels"),
        (lambda: boltz.score(build("rbm", [SEX]), [[0]]), "levels are 1, 2"),
        (lambda: build("bm", [SEX]).goodness([[0]]), "levels are 1, 2"),
        (lambda: boltz.score(build("rbm"), [[2, 1, 7, 0.5, 0]]), "whole numbers from 0"),
        (lambda: boltz.score(build("rbm"), [[2, 1, 7, 0, 0.2]]), "from 0 up to 0.1"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(boltz.InputError, match=message):
        make()


@pytest.mark.parametrize("family", ["bm", "fvsbn"])
@pytest.mark.parametrize("name", BINS)
def test_probabilities_sum_or_integrate_to_one(family, name, key):
    units = [*DISCRETE, BINS[name]]
    assert chances(shaken(build(family, units)), key, units)[1].sum() == pytest.approx(1, abs=1e-5)


def test_a_pile_on_a_bound_and_a_common_count_have_bins_of_their_own():
    assert BINS["share"].edges[:2] == (0, 0)
    assert BINS["share"].edges[-2:] == (0.1, 0.1)
    assert BINS["count"].edges[:2] == (0, 1)
    assert BINS["amount"].edges[1] > 0


def test_a_bound_and_an_outlier_score_sensibly(key):
    kind = Bins.fitted(np.random.default_rng(0).normal(1000, 1, 300), low=0)
    scores = boltz.log_likelihood(build("fvsbn", [kind]), [[1000], [0], [1e6]], key).per_row
    assert -2 < scores[0] < 0
    assert ((scores[1:] > -150) & (scores[1:] < -20)).all()


def test_a_constant_costs_nothing(key):
    assert boltz.log_likelihood(shaken(build("rbm", [CONSTANT])), [[7]], key).value == (
        pytest.approx(0, abs=1e-6)
    )


@pytest.mark.parametrize(
    "family",
    [
        "rbm",
        "made",
        pytest.param("dbm", marks=pytest.mark.full),
        pytest.param("mlp", marks=pytest.mark.full),
        pytest.param("own", marks=pytest.mark.full),
        pytest.param("nade", marks=pytest.mark.full),
    ],
)
def test_samples_are_possible_and_follow_the_likelihood(family, key):
    model = shaken(build(family))
    sweeps = {} if family in ("nade", "made") else {"num_sweeps": 30}
    samples = boltz.sample(model, key, 8000, **sweeps)
    assert_possible(samples)
    assert np.isfinite(boltz.score(model, samples[:99])).all()

    rows, mass = chances(model, key, UNITS[:4])
    assert mass.sum() == pytest.approx(1, abs=1e-4)
    common = mass > 1e-3
    counts = (samples[:, None, :4] == rows[common, :4].astype("f4")).all(-1).sum(0)
    expected = 8000 * np.append(mass[common], 1 - mass[common].sum())
    assert stats.chisquare([*counts, 8000 - counts.sum()], expected).pvalue > 1e-6


@pytest.mark.parametrize("family", ["bm", pytest.param("fvsbn", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ["amount", pytest.param("share", marks=pytest.mark.full)])
def test_real_samples_averages_and_completions_follow_the_density(family, name, key):
    kind = BINS[name]
    model = shaken(build(family, [kind]))
    rows, mass = chances(model, key, [kind])
    values = rows[:, 0]
    mean, square = mass @ values, mass @ values**2
    samples = boltz.sample(model, key, 40_000, **({"num_sweeps": 1} if family == "bm" else {}))
    assert abs(samples.mean() - mean) < 5 * np.sqrt((square - mean**2) / 40_000)
    assert len(np.unique(samples)) > 1000
    np.testing.assert_array_equal(
        samples, boltz.sample(model, key, 40_000, **({"num_sweeps": 1} if family == "bm" else {}))
    )

    completion = boltz.complete(model, [[NAN]], key)
    assert completion.means[0, 0] == pytest.approx(mean, rel=1e-3)
    median = completion.rows[0, 0]
    assert (kind.exact(samples) < median).mean() < 0.515
    assert (kind.exact(samples) > median).mean() < 0.515

    entropy = boltz.entropy(model, key, num_samples=20_000)
    surprise = -mass @ boltz.log_likelihood(model, rows, key).per_row
    assert abs(entropy.value - surprise) < 2 * (entropy.upper - entropy.value) < 0.3


def test_a_directed_model_gives_one_density_by_every_route(table, key):
    model = shaken(build("fvsbn"))
    expected = boltz.log_likelihood(model, table, key).per_row
    np.testing.assert_allclose(jax.jit(model.log_prob)(table), expected, atol=1e-4)
    own = shaken(TiltedFVSBN(5, units=UNITS, rngs=nnx.Rngs(0)))
    for other in own, boltz.Undirected(model, 5, UNITS):
        found = boltz.log_likelihood(other, table, key).per_row
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("family", ["fvsbn", pytest.param("rbm", marks=pytest.mark.full)])
def test_known_values_come_back_as_they_were(family, key):
    model = shaken(build(family, UNITS[::-1]))
    row = np.array([0.0123456789, 37, 7, 2, 20240103])
    rows = np.where(np.tri(5, k=-1), row, NAN)
    completion = boltz.complete(model, rows, key)
    np.testing.assert_array_equal(np.where(np.isnan(rows), NAN, completion.rows), rows)
    assert_possible(completion.rows[:, ::-1])
    assert np.isin(completion.rows[:, 4], ITEM.values).all()
    np.testing.assert_allclose(completion.means[4, :4], row[:4], rtol=1e-6)
    np.testing.assert_allclose(
        completion.means[:, 4], completion.probabilities(4) @ ITEM.values, rtol=1e-5
    )

    options = {"num_sweeps": 3, "init": row} if family == "rbm" else {}
    samples = boltz.sample(model, key, 5, given=rows, **options)
    np.testing.assert_array_equal(np.where(np.isnan(rows), NAN, samples), rows.astype("f4"))
    if family == "rbm":
        np.testing.assert_array_equal(boltz.day(model, key, row[None])[0, :5], row.astype("f4"))


@pytest.mark.parametrize("family", ["rbm", "fvsbn"])
def test_an_input_in_bins_adds_no_density(family, key):
    model = shaken(build(family, [BINS["amount"], ITEM], inputs=[0], label=1))
    rows = [[1.234, level] for level in ITEM.values]
    expected = np.exp(boltz.log_likelihood(model, rows, key).per_row)
    found = boltz.complete(model, [[1.234, NAN]], key).probabilities()
    np.testing.assert_allclose(found[0], expected, atol=1e-5)
    average = boltz.expectation(model, lambda x: x[:, 1] == 0.1, key, given=[1.234, NAN])
    assert average.value == pytest.approx(expected[0], abs=1e-5)


@pytest.mark.parametrize("family", ["fvsbn", pytest.param("bm", marks=pytest.mark.full)])
def test_a_fitted_model_is_saved_with_its_types(family, table, key, tmp_path):
    first = build(family)
    model = boltz.fit(first, table, steps=100, log_errors=True, workdir=tmp_path / "run").model
    assert (
        boltz.log_likelihood(model, table, key).value
        > boltz.log_likelihood(first, table, key).value + 0.3
    )
    loaded = boltz.load(tmp_path / "run")
    assert loaded.units == tuple(UNITS)
    np.testing.assert_array_equal(boltz.score(loaded, table), boltz.score(model, table))


@pytest.mark.parametrize("family", [pytest.param("bm", marks=pytest.mark.full), "fvsbn"])
def test_weight_decay_spares_a_correlation_between_bins(family, key):
    rows = np.exp(np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 1200))
    model = build(family, [Bins.fitted(column, low=0) for column in rows.T])
    model = boltz.fit(model, rows, steps=150, weight_decay=0.1, keep="last").model
    samples = boltz.sample(model, key, 4000, **({"num_sweeps": 30} if family == "bm" else {}))
    assert stats.spearmanr(samples).statistic > 0.45  # of 0.58


def test_audit_and_quality_take_the_columns_own_numbers(key):
    model = shaken(build("rbm"))
    samples = boltz.sample(model, key, 8000, num_sweeps=30)
    assert boltz.audit(model, samples[:2000], key).verdict == "passed"
    found = boltz.sample_quality(samples[:200], samples[200:600], key, units=UNITS)
    assert abs(found.second_moments.excess) < 5
    with pytest.raises(boltz.InputError, match="levels are 1, 2"):
        boltz.audit(model, samples[:99] - [0, 1, 0, 0, 0], key)
