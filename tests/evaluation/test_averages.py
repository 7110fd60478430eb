"""Averages of a user's function, exact and sampled, against enumeration and known answers."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import zoo
from flax import nnx
from scipy import special

import boltz
from boltz.evaluation.averages import BatchMeans

NAN = np.nan


def products(x):
    return x[:, :, None] * x[:, None]


def exact_products(model, given=(), temperature=1):
    states, weights = reference.Exact(model, given, temperature).quadrature()
    return np.tensordot(weights, products(states), 1)


def covers(estimate, truth):
    return (estimate.lower - 1e-9 <= truth) & (truth <= estimate.upper + 1e-9)


def test_two_spins_agree_as_the_tanh_of_their_weight(key):
    found = boltz.expectation(zoo.ferromagnet(2, 1.0), lambda s: s[:, 0] * s[:, 1], key)
    assert found.value == found.lower == found.upper == pytest.approx(np.tanh(1), abs=1e-14)
    assert (type(found.value), found.reliable, str(found)) == (float, True, "0.7616 (exact)")


@pytest.mark.exactness
@pytest.mark.parametrize("name", sorted(set(zoo.MATRIX) - {*zoo.GAUSSIAN, "conv", "mlp", "blocks"}))
def test_an_enumerated_average_is_exact(name, key):
    model = zoo.MATRIX[name]()
    n, tolerance = model.num_visible, 1e-6 if name in zoo.NETWORKS else 1e-12
    for given, temperature, hidden in ((None, 1, False), ([0] + [NAN] * (n - 1), 1.7, True)):
        if given and model.columns.off[0]:
            given[0] = -1
        options = {"given": given, "temperature": temperature}
        truth = exact_products(model, given or (), temperature)
        for found in (
            boltz.expectation(model, products, key, **options, hidden=h) for h in {False, hidden}
        ):
            size = len(found.value)
            assert found.method == "exact"
            np.testing.assert_allclose(found.value, truth[:size, :size], atol=tolerance)
        assert size == n + hidden * model.num_hidden


@pytest.mark.exactness
def test_many_chunks_of_very_unequal_weight_are_summed_exactly(key):
    n, k = 18, np.arange(19)
    model = zoo.ferromagnet(n, 8.0, 0.0625)
    total = 2 * k - n
    truth = special.softmax(np.log(special.comb(n, k)) + 4 * total**2 + total / 16) @ total
    assert boltz.expectation(model, lambda s: s.sum(1), key).value == pytest.approx(truth, 1e-11)


@pytest.mark.exactness
def test_gaussian_columns_are_sampled_unless_they_are_given(key):
    model = zoo.MATRIX["bm-table"]()
    found = boltz.expectation(model, products, key, temperature=1.7, hidden=True)
    assert (found.method, found.reliable) == ("sample", True)
    assert covers(found, exact_products(model, (), 1.7)).mean() > 0.9
    assert not covers(found, exact_products(model)).mean() > 0.5
    given = [NAN, NAN, 4.25, NAN, 6.5]
    found = boltz.expectation(model, products, key, given=given, temperature=1.7, hidden=True)
    assert found.method == "exact"
    np.testing.assert_allclose(found.value, exact_products(model, given, 1.7), atol=1e-5)
    with pytest.raises(boltz.InputError, match=r'Gaussian columns. Use method="sample"'):
        boltz.expectation(model, products, key, method="exact")


@pytest.mark.exactness
def test_sampled_intervals_cover_as_often_as_they_say_and_no_wider():
    model, given = zoo.machine(12, 0, "spin", scale=0.4), [1] + [NAN] * 11
    pairs = np.triu_indices(12, 1)
    truth, errors = exact_products(model, given)[pairs], []
    for seed in range(12):
        options = {"given": given, "method": "sample", "num_samples": 4096}
        found = boltz.expectation(model, products, jax.random.key(seed), **options)
        value, lower, upper = (x[pairs] for x in (found.value, found.lower, found.upper))
        assert found.reliable
        errors.append((truth - value) / np.where(truth > value, upper - value, value - lower))
    assert (np.abs(errors) <= 1).mean() > 0.97
    assert 0.75 < 2.576 * np.std(errors) < 1.1


def test_draws_that_share_a_chain_count_as_one():
    own, batches = np.random.default_rng(0).normal(size=512), BatchMeans()
    for _ in range(100):
        batches.add(own, np.arange(512))
    value, lower, upper = batches.interval(batches.count, batches.least, batches.most)
    assert value == pytest.approx(own.mean())
    assert (upper - lower) / 2 == pytest.approx(2.74 / np.sqrt(512), rel=0.3)


@pytest.mark.exactness
@pytest.mark.full
def test_two_unequal_modes_get_their_shares_or_are_not_reliable(key):
    model, k = zoo.ferromagnet(12, 0.5, 0.05), np.arange(13)
    total = 2 * k - 12
    chances = special.softmax(np.log(special.comb(12, k)) + total**2 / 4 + 0.05 * total)

    def counts(s):
        return (s > 0).sum(1)[:, None] == k

    found = boltz.expectation(model, counts, key, method="sample", num_samples=8192)
    assert found.reliable and "Tempering" in found.detail
    assert covers(found, chances).all() and found.upper[-1] - found.lower[-1] < 0.04
    # What was never seen is still given room.
    assert found.value[6] == found.lower[6] == 0 < found.upper[6] < 0.005
    hasty = boltz.expectation(model, counts, key, method="sample", effort=100_000)
    assert not hasty.reliable and "had not mixed" in hasty.detail
    assert str(hasty).endswith("sample, not reliable)")
    assert json.loads(json.dumps(found.to_dict()))["upper"] == found.upper.tolist()


@pytest.mark.exactness
def test_a_directed_model_is_enumerated_or_sampled_exactly(key):
    model = zoo.shaken(boltz.NADE(5, 4, rngs=nnx.Rngs(0)), 0.7)
    rows, given = reference.all_states(zoo.machine(5, 0)), [1, 0, NAN, NAN, NAN]
    rows = rows[reference.matching(rows, given)]
    chances = special.softmax(np.asarray(model.log_prob(rows), float))
    for method in ("exact", "sample"):
        means = boltz.expectation(model, lambda x: x, key, given=given, method=method)
        entropy = boltz.entropy(model, key, given=given, method=method)
        assert means.method == entropy.method == method
        for found, truth in ((means, chances @ rows), (entropy, special.entr(chances).sum())):
            assert np.all((found.lower - 1e-6 <= truth) & (truth <= found.upper + 1e-6))
            assert np.max(found.upper - found.lower) < 0.02
    with pytest.raises(boltz.InputError, match="directed model, which has no temperature"):
        boltz.expectation(model, lambda x: x, key, temperature=2)


def in_place(x):
    x[:, 0] *= x[:, 1]
    return x[:, 0]


WAYS = {
    "jax": lambda x: jnp.prod(x[:, :2], -1),
    "compiled": jax.jit(lambda x: x[..., 0] * x[..., 1]),
    "only jax": lambda x: x.at[:, 2:].set(1).prod(1),
    "in place": in_place,
    "boolean": lambda x: x[:, :2].all(1),
    "squeezed": lambda x: (x[:, :1] * x[:, 1:2]).squeeze(),
    "one row": lambda x: x[0] * x[1],
    "one row, reduced": lambda x: x[:2].prod(),
    "one row, jax": lambda x: jnp.prod(jnp.asarray(x)[:2]),
    "one row, branching": lambda x: 1 if x[0] and x[1] else 0,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("n", [4, 37])  # as many as the states, and as the rows that try it out
def test_a_function_may_take_a_batch_or_a_row_in_numpy_or_jax(way, n, key):
    model, given = zoo.machine(n, 0, scale=0.2), [NAN, NAN] + [1] * (n - 2)
    found = boltz.expectation(model, WAYS[way], key, given=given)
    assert found.value == pytest.approx(exact_products(model, given)[0, 1], 1e-12)


def test_a_matrix_for_one_row_is_not_taken_for_a_batch(key):
    model = zoo.machine(4, 0)
    for f in (lambda x: np.outer(x, x), lambda x: x[:, None] * x[None, :]):
        np.testing.assert_allclose(boltz.expectation(model, f, key).value, exact_products(model))


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (3, {}, "f is 3, but must be a function"),
        (lambda x: x.mean(0), {}, "averages over the batch itself"),
        (lambda x: x.T @ x / len(x), {}, "averages over the batch itself"),
        (lambda x: x - x.mean(0), {}, "depends on the other rows"),
        (lambda x: x * np.roll(x, 1), {}, "axis=-1"),
        (lambda x: x[:, 9], {}, r"\[37, 4\] f failed \(IndexError"),
        (lambda x: x[9], {}, "does not take a single row either"),
        (lambda x: [x[:, 0], x[:, 1]], {}, r"returned the shape \[2, 37\]"),
        (lambda x: {"a": x}, {}, "returned dict"),
        (lambda x: np.where(x.all(1), NAN, 0), {}, r"nan for the row \[1. 1. 1. 1.\]"),
        (products, {"given": np.ones((2, 4))}, "given has 2 rows"),
        (products, {"given": [2, 0, 0, 0]}, "found 2"),
        (products, {"temperature": 0}, "temperature is 0"),
        (products, {"method": "anneal"}, "auto, exact, sample"),
        (products, {"num_samples": 0}, "num_samples is 0"),
        (products, {"effort": -1}, "effort is -1"),
    ],
)
def test_a_mistake_is_named(f, options, message, key):
    with pytest.raises(boltz.InputError, match=message):
        boltz.expectation(zoo.machine(4, 0), f, key, **options)


def test_a_costly_enumeration_and_absent_inputs_are_refused(key):
    with pytest.raises(boltz.InputError, match='method="sample"'):
        boltz.expectation(zoo.ferromagnet(50, 0.01), lambda s: s, key, method="exact")
    with pytest.raises(boltz.InputError, match="Give their values with given"):
        boltz.expectation(zoo.machine(4, 0, inputs=[0]), lambda s: s, key)


class Tilted(boltz.RBM):
    def goodness(self, states):
        return super().goodness(states) + states[..., 0] * states[..., 1] * states[..., -1]


@pytest.mark.exactness
def test_the_hidden_units_of_a_models_own_goodness_are_summed_out(key):
    model = Tilted.from_arrays(**zoo.rbm(4, 3).to_arrays())
    states = reference.all_states(zoo.rbm(4, 3))
    chances = special.softmax(np.asarray(model.goodness(states), float) / 1.5)
    found = boltz.expectation(model, lambda x: x, key, temperature=1.5)
    assert found.method == "exact"
    np.testing.assert_allclose(found.value, chances @ states[:, :4], atol=1e-6)
