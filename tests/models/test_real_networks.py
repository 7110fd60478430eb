"""Networks of real columns, against quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from cases import only
from flax import nnx
from scipy import stats

import boltz

pytestmark = pytest.mark.exactness

SCALES = {"centre": [5, -200], "log_scale": [0.5, 3]}


class Function(nnx.Module):
    def __init__(self, function, w=1.0):
        self.function, self.w = function, nnx.Param(jnp.float32(w))

    def __call__(self, z):
        return self.function(z, self.w[...])


def ring():
    def goodness(z, w):
        return w * z[:, 0] - (jnp.sqrt((z**2).sum(1) + 1e-6) - 1.5) ** 2 / (2 * 0.2**2)

    return boltz.Undirected(Function(goodness, 0.5), 2, zoo.REAL, **SCALES)


MODELS = {
    "ring": ring,
    "table": lambda: zoo.network(4, 1, ["spin", zoo.THREE, zoo.REAL, zoo.REAL], **SCALES),
}


@pytest.mark.parametrize("name", only(["table"], MODELS))
def test_samples_and_log_z(name, key):
    model = MODELS[name]()
    grid = ref.Grid(model, points=121 if name == "table" else 361)
    samples = boltz.sample(model, key, 8000, hidden=True)
    assert grid.p_value(samples) > ref.THRESHOLD
    hot = boltz.sample(model, key, 8000, hidden=True, temperature=1.4, num_sweeps=40)
    assert grid.p_value(hot) < ref.THRESHOLD
    found = boltz.log_partition(model, key)
    assert found.lower < grid.log_z < found.upper < found.lower + 0.15
    assert found.reliable


@pytest.mark.parametrize("kind", zoo.SAMPLERS)
@pytest.mark.full
def test_each_sampler_reaches_the_distribution_given_some_columns(kind, key):
    model, given = MODELS["table"](), [np.nan, 2, 5.5, np.nan]
    samples = boltz.sample(
        model, key, 8000, given=given, sampler=zoo.SAMPLERS[kind](1), num_sweeps=40, hidden=True
    )
    assert (samples[:, 1:3] == [2, 5.5]).all()
    assert ref.Grid(model, given).p_value(samples) > ref.THRESHOLD


@pytest.mark.full
def test_unknown_entries_are_integrated_out_and_filled_in(key):
    model, rows = ring(), np.array([[5.5, np.nan], [np.nan, -190], [6, -180]])
    grids = [ref.Grid(model, row, points=721) for row in rows]
    wanted = np.array([x.log_z for x in grids]) - ref.Grid(model, points=361).log_z
    found = boltz.log_likelihood(model, rows, key)
    assert found.lower < wanted.mean() < found.upper
    np.testing.assert_allclose(found.per_row, wanted, atol=0.15)
    miss = boltz.complete(model, rows, key).rows - [x.p @ x.states for x in grids]
    np.testing.assert_allclose(miss / np.exp(SCALES["log_scale"]), 0, atol=0.05)


@pytest.mark.full
def test_a_step_is_the_gradient_of_the_likelihood(key):
    model = MODELS["table"]()
    row, grid = np.array([1, 0, 7, -230.0]), ref.Grid(model, points=61)
    day = ref.Grid(model, row)
    dreams = boltz.sample(model, key, 8000, hidden=True)
    days = boltz.day(model, key, np.tile(row, (8000, 1)))

    def flat(gradient):
        return jnp.concatenate([x.ravel() for x in jax.tree.leaves(gradient.net)])

    def statistics(grid):
        return flat(jax.grad(lambda m: grid.p @ m.goodness(grid.states))(model))

    parts = jnp.stack([days, dreams], 1).reshape(40, -1, 2, 5)
    sampled = jax.jit(jax.vmap(lambda x: flat(jax.grad(boltz.contrast)(model, x[:, 0], x[:, 1]))))(
        parts
    )
    wanted, error = statistics(grid) - statistics(day), sampled.std(0, ddof=1) / 40**0.5 + 1e-4
    np.testing.assert_array_less(np.abs(sampled.mean(0) - wanted), 5.5 * error)
    assert np.max(np.abs(wanted) / error) > 20


def test_a_flat_network_is_the_normal_distribution_of_the_data(key, tmp_path):
    rows = np.random.default_rng(0).normal([1000, -3], [50, 0.01], (2000, 2))
    model = boltz.Undirected(boltz.MLP(2, (4,), rngs=nnx.Rngs(0)), 2, zoo.REAL)
    boltz.save(boltz.fit(model, {"train": rows, "valid": rows}, steps=0).model, tmp_path)
    model = boltz.load(tmp_path)
    wanted = stats.norm.logpdf(rows, rows.mean(0), rows.std(0)).sum(1)
    np.testing.assert_allclose(model.goodness(rows), wanted, atol=1e-3)
    assert boltz.log_likelihood(model, rows, key).value == pytest.approx(wanted.mean(), abs=0.02)


def test_real_inputs_give_a_conditional_density(key):
    net = Function(lambda z, w: w * jnp.sin(z[:, 0]) * z[:, 1], 2.0)
    model = boltz.Undirected(net, 2, zoo.REAL, inputs=[0])
    rows = np.array([[1.0, 2.0], [-0.5, 0.0], [30.0, -1.0]])
    found = boltz.log_likelihood(model, rows, key)
    wanted = stats.norm.logpdf(rows[:, 1], 2 * np.sin(rows[:, 0]))
    assert found.lower < wanted.mean() < found.upper
    np.testing.assert_allclose(found.per_row, wanted, atol=0.15)
    drawn = boltz.sample(model, key, 4000, given=[1.0, np.nan])[:, 1]
    assert stats.kstest(drawn, stats.norm(2 * np.sin(1)).cdf).pvalue > ref.THRESHOLD


@pytest.mark.full
def test_fit_learns_a_conditional_density_with_two_modes(key):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, 6000)
    rows = np.column_stack([x, rng.choice([-1, 1], 6000) * x + rng.normal(0, 0.3, 6000)])
    model = boltz.Undirected(boltz.MLP(2, (32, 32), rngs=nnx.Rngs(0)), 2, zoo.REAL, inputs=[0])
    run = boltz.fit(model, rows[:5000], steps=1000, validations=1)
    truth = stats.norm.logpdf(np.abs(rows[5000:, 1]), rows[5000:, 0], 0.3).mean() - np.log(2)
    assert boltz.log_likelihood(run.model, rows[5000:], key).value > truth - 0.1


@pytest.mark.full
def test_tempering_reaches_another_temperature(key):
    """The first column has two modes that no chain crosses between, and the second is normal."""
    net = Function(lambda z, w: 12 * jnp.abs(z[:, 0]))
    drawn = boltz.sample(boltz.Undirected(net, 2, zoo.REAL), key, 1000, temperature=3)
    assert drawn[:, 1].var() == pytest.approx(3, abs=0.5)
    assert np.abs(drawn[:, 0]).mean() == pytest.approx(12, abs=0.3)


DIRECTION = np.random.default_rng(0).normal(size=30) / 30**0.5


@pytest.mark.parametrize(
    ("size", "function"),
    [
        (1, lambda z, w: 0.6 * z[:, 0] ** 2),
        (2, lambda z, w: 1e-4 * z[:, 1] ** 3),
        (2, lambda z, w: z[:, 1] ** 2 / 2),
        (30, lambda z, w: (z @ DIRECTION) ** 2),
    ],
)
def test_chains_that_would_escape_to_infinity_are_an_error(size, function, key):
    model = boltz.Undirected(Function(function), size, zoo.REAL)
    message = "cannot be normalised.*escape to infinity"
    with pytest.raises(boltz.InputError, match=message):
        boltz.sample(model, key, 5, num_sweeps=5)
    with pytest.raises(boltz.InputError, match=message):
        boltz.log_partition(model, key)


@pytest.mark.parametrize(
    "function",
    [
        lambda z, w: 2000 * z[:, 0],
        lambda z, w: 3 * z[:, 0] ** 2 - z[:, 0] ** 4 - jnp.exp(z[:, 1]),
        lambda z, w: (z**2 / 2 - 3 * jnp.log1p(z**2)).sum(1),
    ],
)
@pytest.mark.full
def test_far_modes_steep_walls_and_heavy_tails_are_not(function, key):
    model = boltz.Undirected(Function(function), 2, zoo.REAL)
    assert np.isfinite(boltz.sample(model, key, 100, num_sweeps=20)).all()


def test_a_model_that_learns_to_escape_stops_the_run():
    rows = np.random.default_rng(0).normal(size=(2000, 2))
    model = boltz.Undirected(Function(lambda z, w: w * z[:, 0] ** 3, 0.0), 2, zoo.REAL)
    with pytest.raises(boltz.DivergenceError, match="escape to infinity") as caught:
        boltz.fit(model, np.exp(rows), steps=20, validations=4)
    assert caught.value.run.model.net.w[...] == 0
