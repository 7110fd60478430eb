"""A module with `log_prob` and `sample`, as a directed model and as a base."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from scipy import stats
from zoo import Mixture

import boltz


class Banana(nnx.Module):
    """A flow of two real columns."""

    def __init__(self, bend=0.5):
        self.bend = nnx.Param(jnp.float32(bend))

    def log_prob(self, rows):
        x, y = (rows[:, 0] - 10) / 2, rows[:, 1]
        return jax.scipy.stats.norm.logpdf(jnp.stack([x, y - self.bend * x**2])).sum(0) - np.log(2)

    def sample(self, key, num_samples):
        x, noise = jax.random.normal(key, (2, num_samples))
        return jnp.stack([10 + 2 * x, noise + self.bend * x**2], 1)


def test_it_learns_samples_scores_and_is_saved(key, tmp_path):
    truth = boltz.Directed(Mixture(5), 5)
    rows, states = boltz.sample(truth, key, 6000), ref.all_states(zoo.machine(5, 0))
    chances = np.exp(truth.net.log_prob(states))
    assert ref.Exact(boltz.Undirected(truth, 5)).p_value(rows) > ref.THRESHOLD
    boltz.fit(boltz.Directed(Mixture(5, 1, 0.3), 5), rows, steps=600, workdir=tmp_path)
    model = boltz.load(tmp_path, net=Mixture(5, 2))
    found = boltz.log_likelihood(model, states, key, weights=chances)
    assert found.method == "exact"
    assert found.value == pytest.approx(chances @ np.log(chances), abs=0.02)
    assert boltz.log_partition(model, key).value == 0
    means = boltz.complete(truth, np.full((1, 5), np.nan), key).means[0]
    np.testing.assert_allclose(means, chances @ states, atol=0.07)
    with pytest.raises(boltz.InputError, match=r"only the probability of a whole row.*Undirected"):
        boltz.sample(model, key, 1, given=[1, *[np.nan] * 4])
    with pytest.raises(boltz.InputError, match=r"'Mixture'.*net="):
        boltz.load(tmp_path)


@pytest.mark.full
def test_a_flow_learns_in_the_datas_own_units(key):
    rows = boltz.sample(boltz.Directed(Banana(), 2, zoo.REAL), key, 4000)
    run = boltz.fit(boltz.Directed(Banana(0), 2, zoo.REAL), rows, steps=300)
    assert run.model.net.bend[...] == pytest.approx(0.5, abs=0.05)
    found = boltz.log_likelihood(run.model, rows, key).per_row
    np.testing.assert_allclose(found, run.model.net.log_prob(rows), atol=1e-5)


@pytest.mark.exactness
def test_it_is_a_base_as_it_stands(key, tmp_path):
    net = zoo.shaken(boltz.MLP(5, (6,), rngs=nnx.Rngs(0)), 0.4)
    model = boltz.Undirected(net, 5, base=Mixture(5))
    found = boltz.log_partition(model, key, method="anneal")
    assert found.lower < ref.log_z(model) < found.upper
    assert "from the base" in found.detail
    boltz.save(model, tmp_path)
    loaded = boltz.load(tmp_path, like=boltz.Undirected(net, 5, base=Mixture(5, seed=3)))
    assert ref.log_z(loaded) == ref.log_z(model)
    with pytest.raises(boltz.InputError, match=r"base of your own, 'Mixture'.*like="):
        boltz.load(tmp_path)

    class Mirrored(Mixture):
        def log_prob(self, rows):
            return super().log_prob(1 - rows)

        def sample(self, key, num_samples):
            return 1 - super().sample(key, num_samples)

    with pytest.raises(boltz.ChangedCode):
        boltz.load(tmp_path, like=boltz.Undirected(net, 5, base=Mirrored(5)))


@pytest.mark.exactness
@pytest.mark.full
def test_a_flow_is_the_base_of_real_columns(key):
    net = zoo.shaken(boltz.MLP(2, (6,), rngs=nnx.Rngs(0)), 0.2)
    model = boltz.Undirected(net, 2, zoo.REAL, base=Banana(), centre=[10, 1], log_scale=[0.7, 0.5])

    def density(rows):
        x = (rows[:, 0] - 10) / 2
        return stats.norm.logpdf(rows[:, 0], 10, 2) + stats.norm.logpdf(rows[:, 1], x**2 / 2)

    grid, found = ref.Grid(model, density=density), boltz.log_partition(model, key)
    assert found.lower < grid.log_z < found.upper
    assert grid.p_value(boltz.sample(model, key, 4000)) > ref.THRESHOLD


@pytest.mark.full
def test_a_base_in_large_units_with_dropout_sets_the_scales_and_is_reported(key, tmp_path):
    class Wide(nnx.Module):
        def __init__(self):
            self.drop = nnx.Dropout(0.5, rngs=nnx.Rngs(0))

        def log_prob(self, rows):
            return jax.scipy.stats.norm.logpdf(self.drop(rows), 5e4, 1e3).sum(1)

        def sample(self, key, num_samples):
            return 5e4 + 1e3 * jax.random.normal(key, (num_samples, 2))

    model = boltz.Undirected(boltz.MLP(2, (4,), rngs=nnx.Rngs(0)), 2, zoo.REAL, base=Wide())
    np.testing.assert_allclose(np.exp(model.log_scale[...]), 1e3, rtol=0.1)
    run = boltz.fit(model, Wide().sample(key, 2000), steps=0, workdir=tmp_path)
    assert run.validation.value == pytest.approx(-2 * stats.norm.entropy(0, 1e3), abs=0.25)
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_prob": lambda m, x: Mixture.log_prob(m, x) + 0.1}, "sum to 1.105"),
        (
            {"log_prob": lambda m, x: Mixture.log_prob(m, x)[:, None]},
            r"returned the shape \[61, 1\]",
        ),
        ({"sample": lambda m, k, n: 1 - Mixture.sample(m, k, n)}, "does not draw from log_prob"),
        ({"sample": lambda m, k, n: 2 * Mixture.sample(m, k, n)}, "found 2"),
        ({"sample": lambda m, k, n: Mixture.sample(m, k, n).T}, r"must return \[4096, 5\]"),
        ({"sample": lambda m, k: 0}, "failed: TypeError"),
    ],
)
def test_a_module_that_is_no_distribution_is_refused(changes, message):
    with pytest.raises(boltz.InputError, match=message):
        boltz.Directed(type("Wrong", (Mixture,), changes)(5), 5)
