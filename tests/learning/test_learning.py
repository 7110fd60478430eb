"""The rule's parts, and one step of it."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz.core.estimate import Estimate
from boltz.learning import validation
from boltz.learning.batches import Batch, Batches
from boltz.samplers.gibbs import Chains


def zero_rbm(num_visible, num_hidden):
    return boltz.RBM.from_arrays(
        weights=np.zeros((num_visible, num_hidden)),
        visible_bias=np.zeros(num_visible),
        hidden_bias=np.zeros(num_hidden),
    )


class Fixed:
    def __init__(self, states):
        self.chains = Chains(jnp.asarray(states, jnp.float32))

    def init(self, key, model, num_chains):
        return self.chains

    def step(self, key, model, state):
        return state, None


def one_step(model, rows, weights=None, dream=None, means=None, **given):
    """The model after a step of plain gradient ascent at the rate 1."""
    rows, given = np.float32(rows), {"centring": False, "weight_decay": 0, "folds": 0, **given}
    data = {"train": rows, "valid": rows}
    state, _ = boltz.init(model, data, optimizer=optax.sgd(1.0), dream=dream, **given)
    state = state.restarted(nnx.to_pure_dict(nnx.state(model, nnx.Param)))
    if means is not None:
        state = state.replace(opt_state=state.opt_state | {"means": np.float32(means)})
    return boltz.step(state, rows if weights is None else Batch(rows, np.float32(weights)))[0].model


def test_no_gradient_flows_through_a_mean():
    model = boltz.RBM.from_arrays(weights=[[1]], visible_bias=[0], hidden_bias=[0])

    def loss(model):
        day = model.structure().with_hidden_means(jnp.ones((1, 2)))
        return boltz.contrast(model, day, jnp.zeros((1, 2)))

    assert -jax.grad(loss)(model).weights[0, 0] == pytest.approx(0.7311, abs=1e-4)


def test_a_coupling_learns_without_hidden_units():
    model = zoo.ferromagnet(2, 0.0)
    stepped = one_step(model, [[1, 1]], dream=Fixed(ref.all_states(model)))
    np.testing.assert_array_equal(stepped.to_arrays()["weights"], [[0, 1], [1, 0]])


@pytest.mark.parametrize("num_rows", [1, 3, 100])
def test_each_phase_is_averaged_over_its_own_count(num_rows):
    stepped = one_step(zero_rbm(4, 3), np.ones((num_rows, 4)), num_chains=10)
    np.testing.assert_allclose(stepped.hidden_bias[...], 0, atol=1e-6)


@pytest.mark.parametrize("persistent", [True, False])
def test_rows_of_weight_zero_have_no_effect(persistent):
    model, real = zoo.MATRIX["rbm"](), [[1, 0, 1, 0], [0, 0, 1, 1]]
    options = {"persistent": persistent, "centring": True, "means": np.full(7, 0.5)}
    first, second = (
        one_step(model, [[x] * 4] * 2 + real, [0, 0, 1, 1], dream_sweeps=1, **options)
        for x in (0, 1)
    )
    assert ref.same_parameters(first, second)
    assert not ref.same_parameters(first, model)


def test_a_short_batch_is_averaged_over_its_own_rows():
    model, rows = zoo.MATRIX["rbm"](), [[1, 0, 1, 0], [0, 0, 1, 1]]
    padded = one_step(model, [*rows, [1] * 4], [1, 1, 0])
    chex.assert_trees_all_close(padded, one_step(model, rows), atol=1e-6)


def test_every_row_is_used_once_an_epoch_in_a_new_order():
    batches = Batches(np.ones((13, 2)), zero_rbm(2, 1).columns, 10, seed=0)
    epochs = [np.concatenate([batches.indices(2 * e), batches.indices(2 * e + 1)]) for e in (0, 1)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(13))
    assert epochs[0].tolist() != epochs[1].tolist()
    assert batches.chunk(0, 2, 3).weights.sum(1).tolist() == [7, 6, 0]
    np.testing.assert_array_equal(
        Batches(np.ones((13, 2)), zero_rbm(2, 1).columns, 10, seed=0).indices(3), batches.indices(3)
    )


def test_day_and_dream_draw_different_numbers(key):
    model = boltz.BoltzmannMachine.from_arrays(
        weights=np.zeros((1025, 1025)), bias=np.zeros(1025), num_visible=1
    )
    stepped = one_step(model, [[1]], num_chains=1, day_sweeps=1, dream_sweeps=1)
    assert np.mean(stepped.bias[1:] == 0) == pytest.approx(0.5, abs=0.08)


def test_weight_decay_shrinks_each_coupling_and_no_bias():
    model = zoo.machine(3, 0)
    stepped = one_step(model, [[1, 0, 1]], dream=Fixed([[1, 0, 1]]), weight_decay=0.1)
    np.testing.assert_allclose(ref.dense(stepped)[0], 0.9 * ref.dense(model)[0], atol=1e-6)
    np.testing.assert_allclose(ref.dense(stepped)[1], ref.dense(model)[1], atol=1e-6)


def test_a_centred_step_is_the_published_one():
    model, rng = zoo.machine(5, 0), np.random.default_rng(0)
    day, dream = rng.integers(0, 2, (2, 20, 5))
    mu = day.mean(0)
    stepped = one_step(model, day, dream=Fixed(dream), means=mu, centring=True)
    step = ((day - mu).T @ (day - mu) - (dream - mu).T @ (dream - mu)) / 20 * (1 - np.eye(5))
    weights, bias = ref.dense(model)
    np.testing.assert_allclose(ref.dense(stepped)[0], weights + step, atol=1e-5)
    np.testing.assert_allclose(
        ref.dense(stepped)[1], bias + mu - dream.mean(0) - step @ mu, atol=1e-5
    )


def test_contrastive_divergence_starts_its_dreams_at_the_data():
    """The machine is so stiff that no chain moves, so such dreams cancel the day."""
    model, rows = zoo.ferromagnet(4, 5.0), np.ones((8, 4))
    assert ref.same_parameters(one_step(model, rows, persistent=False, dream_sweeps=1), model)
    assert not ref.same_parameters(one_step(model, rows, dream_sweeps=1), model)


def test_the_parts_work_under_jit_vmap_and_scan(key):
    model, sampler = zoo.MATRIX["bm"](), boltz.Gibbs(num_sweeps=2)
    rows = jnp.asarray(ref.exact_rows(model, 6), jnp.float32)

    def losses(key):
        def step(state, key):
            state, _ = sampler.step(key, model, state)
            return state, boltz.contrast(model, boltz.day(model, key, rows), state.states)

        return jax.lax.scan(step, sampler.init(key, model, 5), jax.random.split(key, 3))[1]

    keys = jax.random.split(key)
    together = jax.jit(jax.vmap(losses))(keys)
    np.testing.assert_allclose(together[1], losses(keys[1]), atol=1e-5)
    assert not np.allclose(together[0], together[1])


def test_a_collapsed_estimate_displaces_a_sound_one_only_from_far_above():
    def estimate(value, collapsed=False):
        return Estimate(value, value - 4, value + 5, "anneal", False, collapsed)

    assert validation.displaces(estimate(-9), estimate(-10))
    assert not validation.displaces(estimate(-11), estimate(-10))
    assert not validation.displaces(estimate(-1, True), estimate(-10))
    assert validation.displaces(estimate(-10), estimate(-1, True))
    assert validation.displaces(estimate(-400, True), estimate(-500))
    assert not validation.displaces(estimate(-500), estimate(-400, True))
    assert not validation.displaces(estimate(-500, True), estimate(-400, True))
