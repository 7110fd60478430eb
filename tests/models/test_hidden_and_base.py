"""Networks with hidden units, with a base and with both, against enumeration.

Their samplers and gradients are in the matrix of `test_exactness`.
"""

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from cases import only
from flax import nnx
from scipy import special

import boltz

pytestmark = pytest.mark.exactness

NAMES = only(["mlp-hidden-base"], ["mlp-hidden", "mlp-base", "mlp-hidden-base"])


class Of(nnx.Module):
    def __init__(self, function):
        self.function = function
        self.w = nnx.Param(jnp.asarray(np.random.default_rng(0).normal(size=(3, 40)), jnp.float32))

    def __call__(self, visible, hidden):
        return self.function(visible @ self.w[...][:, : hidden.shape[1]], hidden)


@pytest.mark.parametrize("name", NAMES)
def test_samples_log_z_and_unknown_entries(name, key):
    model = zoo.MATRIX[name]()
    exact, rows = ref.Exact(model), ref.with_gaps(ref.exact_rows(model, 12))
    assert exact.p_value(boltz.sample(model, key, 8000, hidden=True)) > ref.THRESHOLD
    assert boltz.log_partition(model, key).value == pytest.approx(exact.log_z, abs=1e-5)
    annealed = boltz.log_partition(model, key, method="anneal")
    assert annealed.lower < exact.log_z < annealed.upper < annealed.lower + 0.15
    assert annealed.reliable
    assert ("from the base" in annealed.detail) == (model.base is not None)
    found = boltz.log_likelihood(model, rows, key).per_row
    np.testing.assert_allclose(found, ref.log_likelihoods(model, rows), atol=1e-4)

    given = [ref.Exact(model, row) for row in rows]
    means = np.array([x.p @ ref.expanded(model, x.states) for x in given])
    filled = boltz.complete(model, rows, key).means
    np.testing.assert_allclose(filled, means[:, : filled.shape[1]], atol=1e-4)
    if model.num_hidden:
        np.testing.assert_allclose(boltz.features(model, rows), means[:, -2:], atol=1e-4)


@pytest.mark.parametrize(
    ("function", "affine"),
    [
        (lambda f, h: (jnp.tanh(f) * h).sum(1), True),
        (lambda f, h: jnp.einsum("bj,bj->b", f, 2 * h[:, ::-1] - 1) / 3, True),
        (lambda f, h: jnp.where(f > 0, h, -h / 2)[:, np.array([0, 2, 1])].mean(1), True),
        (lambda f, h: jnp.tanh((f * h).sum(1)), False),
        (lambda f, h: f[:, 0] * h[:, 0] * h[:, 1], False),
        # No gradient shows these, and the first differs from an affine one at a single state.
        (lambda f, h: (f * h).sum(1) + 3 * (h == np.array([1, 0, 1])).all(1), False),
        (lambda f, h: f[:, 0] * jax.lax.stop_gradient(h[:, 0]) + h[:, 1], False),
        (lambda f, h: f[0 * h[:, 0].astype(int) + np.arange(len(f)), h[:, 1].astype(int)], False),
    ],
)
def test_hidden_units_are_summed_in_closed_form_only_where_that_is_right(function, affine):
    model = boltz.Undirected(Of(function), 3, num_hidden=3)
    assert model.affine == affine
    rows = ref.all_states(zoo.machine(3, 0))
    wanted = [ref.Exact(model, row).log_z for row in rows]
    np.testing.assert_allclose(boltz.score(model, rows), wanted, atol=1e-5)


def test_a_network_that_is_an_rbm_has_its_exact_answers_at_any_width(key):
    model = boltz.Undirected(net := Of(lambda f, h: (f * h).sum(1)), 3, num_hidden=40)
    rbm = boltz.RBM.from_arrays(
        weights=net.w[...], visible_bias=np.zeros(3), hidden_bias=np.zeros(40)
    )
    rows = ref.all_states(zoo.machine(3, 0))
    ours, theirs = (boltz.log_likelihood(x, rows, key) for x in (model, rbm))
    assert ours.method == "exact"
    np.testing.assert_allclose(ours.per_row, theirs.per_row, atol=1e-4)
    np.testing.assert_allclose(boltz.features(model, rows), boltz.features(rbm, rows), atol=1e-5)


@pytest.mark.full
def test_many_hidden_units_that_interact_are_annealed(key):
    model = boltz.Undirected(Of(lambda f, h: (f * h).sum(1) + 0 * h[:, 0] ** 2), 3, num_hidden=40)
    rows = ref.all_states(zoo.machine(3, 0))
    fields = rows @ np.asarray(model.net.w[...], float)
    scores = np.logaddexp(0, fields).sum(1)
    found = boltz.log_likelihood(model, rows, key)
    assert found.lower < (scores - np.logaddexp.reduce(scores)).mean() < found.upper
    np.testing.assert_allclose(boltz.features(model, rows), 1 / (1 + np.exp(-fields)), atol=0.05)


@pytest.mark.full
def test_many_hidden_units_that_interact_learn_from_langevin_days():
    """One step of gradient ascent, which is an RBM's although the network does not show that."""
    model = boltz.Undirected(
        Of(lambda f, h: (f * h).sum(1) / 4 + 0 * h[:, 0] ** 2), 3, num_hidden=40
    )
    rows, w = np.tile([[1.0, 0, 1]], (4096, 1)), np.asarray(model.net.w[...], float) / 4
    rule = optax.sgd(lambda step: 1.0 * (step == 7))
    options = {"batch_size": 4096, "num_chains": 4096, "weight_decay": 0, "averaging": 0}
    after = boltz.fit(model, rows, steps=8, optimizer=rule, validations=0, **options).model
    states = ref.all_states(zoo.machine(3, 0))
    chances = special.softmax(np.logaddexp(0, states @ w).sum(1))
    day = np.outer(rows[0], special.expit(rows[0] @ w))
    wanted = (day - states.T * chances @ special.expit(states @ w)) / 4
    np.testing.assert_allclose(after.net.w[...] - model.net.w[...], wanted, atol=0.015)
    assert np.abs(wanted).max() > 0.05


@pytest.mark.full
def test_annealing_from_a_large_base_is_as_short_as_the_correction_is_small(key):
    base = zoo.made(60, scale=0.6)
    net = boltz.MLP(60, (4,), rngs=nnx.Rngs(0))
    net.bias[...] = net.bias[...].at[0].set(1.5)
    first = float(jax.nn.sigmoid(base.bias[0]))
    found = boltz.log_partition(boltz.Undirected(net, 60, base=base), key, effort=10**7)
    assert found.lower < np.log(1 - first + first * np.exp(1.5)) < found.upper < found.lower + 0.2
    assert "from the base" in found.detail


@pytest.mark.full
def test_fit_learns_what_the_base_gets_wrong_and_leaves_the_base_alone(tmp_path):
    rows = ref.exact_rows(truth := zoo.machine(5, 0, scale=1.5), 4000)
    base = zoo.made(5, scale=0.2)
    model = boltz.Undirected(zoo.Gated(5, 2, scale=0.1), 5, num_hidden=2, base=base)
    options = {"steps": 400, "validations": 1, "optimizer": optax.adamw(0.02, weight_decay=0.05)}
    run = boltz.fit(model, rows, workdir=tmp_path, **options)
    best = ref.Exact(truth)
    assert best.p @ ref.log_likelihoods(run.model, best.states) > best.p @ np.log(best.p) - 0.05
    assert best.p @ np.asarray(base.log_prob(best.states)) < best.p @ np.log(best.p) - 0.5
    assert ref.same_parameters(run.model.base, base)

    loaded = boltz.load(tmp_path, net=zoo.Gated(5, 2, seed=1))
    states = ref.all_states(model)
    for other in (loaded, copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))):
        np.testing.assert_array_equal(other.goodness(states), run.model.goodness(states))
    other = boltz.Undirected(model.net, 5, num_hidden=2, base=zoo.made(5, seed=1))
    with pytest.raises(boltz.InputError, match="base"):
        boltz.fit(other, rows, workdir=tmp_path, **options)


def test_rows_that_the_base_has_learned_from_never_count_as_held_out():
    rows = np.random.default_rng(0).integers(2, size=(1200, 5))
    base = boltz.fit(boltz.FVSBN(5, rngs=nnx.Rngs(0)), rows, steps=1, validations=1).model
    model = boltz.Undirected(boltz.MLP(5, (2,), rngs=nnx.Rngs(0)), 5, base=base)
    for table, scored_on in ((rows, "valid"), (rows[::-1], "train")):
        run = boltz.fit(model, table, steps=1, validations=1)
        assert run.model.origin["scored_on"] == scored_on


def test_the_columns_and_their_names_are_the_bases():
    base = zoo.made(3, units=["binary", "binary", zoo.THREE], groups=[[0, 1]])
    base.schema = boltz.Schema(3, names=("a", "b", "c"))
    model = boltz.Undirected(boltz.MLP(5, (2,), rngs=nnx.Rngs(0)), 3, base=base)
    assert (model.units, model.groups, model.schema) == (base.units, base.groups, base.schema)
