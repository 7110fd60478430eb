"""The step that `fit` takes is the gradient of the exact likelihood, within its standard error."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from cases import full
from flax import nnx

import boltz

pytestmark = pytest.mark.exactness

CHAINS, REPEATS = 8_192, 2_048
RATE = 0.01
LIMIT = 5.5  # standard errors, which chance exceeds in one of 26 million parameters
EVEN, UNEVEN = np.full(4, 0.25), np.array([0.55, 0.05, 0.3, 0.1])


def four_rows(model):
    """Drawn hot, so that the model fits them badly and its gradient is large."""
    return ref.Exact(model, temperature=3).draw(4)[:, : model.num_visible]


def fitted(model, rows, repeats=REPEATS, steps=3, **settings):
    """The model after one step of gradient ascent. In the steps before it, only the chains move."""
    bare = {
        "optimizer": optax.sgd(lambda step: RATE * (step == steps - 1)),
        "centring": False,
        "weight_decay": 0,
    }
    return boltz.fit(
        model,
        {"train": np.repeat(rows, repeats, 0), "valid": rows},
        steps=steps,
        batch_size=len(rows) * REPEATS,
        num_chains=CHAINS,
        averaging=0,
        keep="last",
        validations=1,
        **bare | settings,
    ).model


def day_minus_dream(model, statistics, rows, shares=EVEN):
    """By enumeration, and the standard error that independent days and dreams would give it."""

    def moments(given):
        exact = ref.Exact(model, given)
        states, weights = exact.quadrature()
        return weights @ statistics(states), statistics(exact.draw(2000)).var(0)

    is_input = np.isin(np.arange(model.num_visible), model.inputs)
    day = np.array([moments(row) for row in rows])
    dream = np.array([moments(np.where(is_input, row, np.nan)) for row in rows])
    variance = shares @ (day[:, 1] / (len(rows) * REPEATS) + dream[:, 1] / CHAINS)
    return shares @ (day[:, 0] - dream[:, 0]), np.sqrt(variance) + 1e-4


def parameters(model):
    leaves = jax.tree.leaves(nnx.state(model, nnx.Param))
    return jnp.concatenate([leaf.ravel() for leaf in leaves])


@jax.jit
def goodness_gradients(model, states):
    def goodness(model, state):
        return model.goodness(state[None])[0]

    return jax.vmap(lambda state: parameters(jax.grad(goodness)(model, state)))(states)


def exact_gradient(model, rows, shares=EVEN):
    def statistics(states):
        """In one shape, so that it is compiled once."""
        padded = np.resize(states, (4096, states.shape[1]))
        return np.asarray(goodness_gradients(model, padded), float)[: len(states)]

    return day_minus_dream(model, statistics, rows, shares)


def step_of(model, rows, **settings):
    return np.asarray(parameters(fitted(model, rows, **settings)) - parameters(model)) / RATE


def miss(step, gradient, error):
    return np.max(np.abs(step - gradient) / error)


def assert_agree(step, gradient, error):
    assert miss(step, gradient, error) < LIMIT
    for wrong in (-1, 0, 0.7, 1.5, 2):  # the comparison has the power to tell
        assert miss(wrong * step, gradient, error) > LIMIT


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("rbm", {"dream_sweeps": 1, "steps": 20}),  # enough only for chains that persist
        ("rbm-spin", {"sampler": "tempering", "num_rungs": 3, "dream_sweeps": 8}),
        ("dbm", {}),
        ("mlp", {"sampler": "langevin", "dream_sweeps": 16}),
        # test_exactness checks the rule for each of these families.
        *full(
            ("bm", {}),
            ("rbm-gaussian", {}),
            ("semi-rbm", {}),
            ("potts", {"sampler": "gradients"}),
            ("graph", {}),
            ("maxent", {}),
            ("mlp-table", {}),
        ),
    ],
)
def test_the_step_is_the_exact_gradient(name, settings):
    model = zoo.MATRIX[name]()
    rows = four_rows(model)
    assert_agree(step_of(model, rows, **settings), *exact_gradient(model, rows))


@pytest.mark.parametrize("name", ["rbm", *full("bm-table")])
def test_so_it_is_with_weights_and_unknown_entries(name):
    model = zoo.MATRIX[name]()
    whole = four_rows(model)
    rows = ref.with_gaps(whole)
    step = step_of(model, rows, weights=np.repeat(UNEVEN, REPEATS))
    assert_agree(step, *exact_gradient(model, rows, UNEVEN))
    assert miss(step, *exact_gradient(model, rows, EVEN)) > LIMIT
    assert miss(step, *exact_gradient(model, whole, UNEVEN)) > LIMIT


def test_so_it_is_with_counts():
    model = zoo.MATRIX["rbm"]()
    rows = four_rows(model)
    step = step_of(model, rows, repeats=1, counts=np.rint(10_000 * UNEVEN))
    assert_agree(step, *exact_gradient(model, rows, UNEVEN))
    assert miss(step, *exact_gradient(model, rows, EVEN)) > LIMIT


def test_with_inputs_it_is_that_of_the_conditional_likelihood():
    model = zoo.rbm(4, 3, inputs=[0, 2])
    rows = four_rows(model)
    assert_agree(step_of(model, rows), *exact_gradient(model, rows))


@pytest.mark.parametrize("centring", [False, True])
def test_decay_and_centring_change_it_as_their_formulas_say(centring):
    """G = (x − μ)ᵀW(x − μ)/2 + cᵀx, so c = b + Wμ. The penalty is λ/2 Σ W², and spares c."""
    model, decay = zoo.MATRIX["bm-visible"](), 0.2
    rows, pairs = four_rows(model), np.triu_indices(6, 1)
    mu = centring * rows.mean(0)

    def centred(model):
        w, b = ref.dense(model)
        return np.append(w[pairs], b + w @ mu)

    def statistics(x):
        return np.hstack([(x - mu)[:, pairs[0]] * (x - mu)[:, pairs[1]], x])

    after = fitted(model, rows, centring=centring, weight_decay=decay)
    step = (centred(after) - centred(model)) / RATE
    gradient, error = day_minus_dream(model, statistics, rows)
    assert_agree(step, gradient - decay * np.append(ref.dense(model)[0][pairs], [0] * 6), error)
    assert miss(step, gradient, error) > LIMIT


def test_the_default_optimiser_moves_each_parameter_up_the_gradient():
    """RMSProp's first step has the size of the learning rate, wherever the gradient is large."""
    model = zoo.MATRIX["rbm"]()
    rows = four_rows(model)
    step = step_of(model, rows, steps=1, optimizer=None, learning_rate=RATE, schedule="constant")
    gradient, _ = exact_gradient(model, rows)
    large = np.abs(gradient) > 0.1
    assert large.sum() >= 5
    np.testing.assert_allclose(step[large], np.sign(gradient[large]), atol=0.05)


class TooHot:
    """Gibbs chains at a temperature of 1.3."""

    gibbs = boltz.Gibbs(num_sweeps=32)

    def init(self, key, model, num_chains):
        return self.gibbs.init(key, model, num_chains)

    def step(self, key, model, state):
        return self.gibbs.step(key, jax.tree.map(lambda x: x / 1.3, model), state)


@pytest.mark.parametrize(
    "settings",
    [{"dream": TooHot()}, {"persistent": False, "dream_sweeps": 1}],
    ids=["too hot", "CD-1"],
)
def test_a_step_with_the_wrong_dreams_is_told_apart(settings):
    model = zoo.MATRIX["rbm"]()
    rows = four_rows(model)
    assert miss(step_of(model, rows, **settings), *exact_gradient(model, rows)) > LIMIT
