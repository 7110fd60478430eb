"""The compiled training step of each family and sampler."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz.core import platforms
from boltz.kernels import sweeps

pytestmark = pytest.mark.exactness

ROWS = np.random.default_rng(0).integers(2, size=(200, 2)).repeat(2, 1)
CASES = [
    ("bm", {}),
    ("rbm", {"l1": 0.01, "weight_range": 0.5}),
    ("nade", {}),
    ("bm-table", {}),
    ("dbm-table", {"day": "mean_field"}),
    ("potts", {"sampler": "gradients"}),
    ("graph", {"persistent": False}),
    ("conv", {"sampler": "langevin"}),
    ("blocks-categorical", {}),
    ("rbm-gaussian", {"sampler": "tempering"}),
]


@pytest.mark.parametrize(("name", "given"), CASES)
@pytest.mark.full(beyond=3)
def test_init_and_step_give_what_fit_gives_bit_for_bit_and_lower(name, given, key):
    model = zoo.MATRIX[name]() if name in zoo.MATRIX else boltz.NADE(4, 3, rngs=nnx.Rngs(0))
    rows = ref.exact_rows(model, 13) if name in zoo.MATRIX else ROWS[:13]
    chains = {"num_chains": 8} if name in zoo.MATRIX else {}
    given = {"steps": 300, "batch_size": 10, "folds": 0, "seed": 3, **chains, **given}
    state, batches = boltz.init(model, rows, **given)
    for batch in batches:
        state, metrics = boltz.step(state, batch)
    run = boltz.fit(model, rows, validations=0, **given)
    assert state.step == run.step == run.best_step == 300
    if not platforms.is_parallel():  # whose call is compiled otherwise, and so rounds otherwise
        assert ref.same_parameters(state.average, run.model)
    assert not ref.same_parameters(state.average, state.model)

    states = model.coding().encode(metrics.day.states)
    for traced in (
        boltz.step.trace(state, batch),
        sweeps.along.trace(model.structure(), key, states, jnp.ones(4), base=states[0]),
    ):
        for platform in ("cuda", "tpu"):
            text = traced.lower(lowering_platforms=(platform,)).as_text()
            products = [line for line in text.splitlines() if "dot_general" in line]
            assert products or name == "graph"
            assert all(map(ref.is_unrounded, products))


def test_init_makes_the_choice_that_cross_validation_makes_for_fit():
    model = boltz.BoltzmannMachine(4, rngs=nnx.Rngs(0))
    state, batches = boltz.init(model, ROWS, steps=200)
    for batch in batches:
        state, _ = boltz.step(state, batch)
    run = boltz.fit(model, ROWS, steps=200, validations=0)
    assert "cross-validated" in run.validation.detail
    assert ref.same_parameters(state.average, run.model)


def test_step_takes_plain_rows_with_gaps_and_goes_into_a_scan():
    state, _ = boltz.init(boltz.RBM(4, 3, rngs=nnx.Rngs(0)), ROWS, steps=200, folds=0)
    rows = np.where(np.random.default_rng(1).random((200, 200, 4)) < 0.1, np.nan, ROWS)
    state, metrics = jax.lax.scan(boltz.step, state, rows)
    assert metrics.dream.states.shape == (200, 256, 7)
    assert boltz.log_likelihood(state.average, ROWS, jax.random.key(0)).value > -2.2  # from −2.77
    with pytest.raises(boltz.InputError, match="4 visible units"):
        boltz.step(state, ROWS[:, :3])


@pytest.mark.parametrize("name", ["minutes", "bootstrap", "log_errors"])
def test_init_refuses_what_only_a_hook_can_do(name):
    with pytest.raises(boltz.InputError, match=f"{name} is for fit"):
        boltz.init(boltz.RBM(4, 3, rngs=nnx.Rngs(0)), ROWS, **{name: 2})


@pytest.mark.parametrize("form", ["model", "state", "nnx"])
@pytest.mark.full(beyond=1)
def test_the_default_optimizer_makes_the_updates_of_step_in_a_loop_of_ones_own(form):
    state, _ = boltz.init(boltz.RBM(4, 3, rngs=nnx.Rngs(0)), ROWS, steps=50, folds=0)
    model = state.model
    optimizer = boltz.default_optimizer(model, ROWS, steps=50)
    graph, held = nnx.split(model)
    held = held if form == "state" else model
    opt_state, wrapped = optimizer.init(held), nnx.Optimizer(model, optimizer, wrt=nnx.Param)
    for _ in range(5):
        now = nnx.merge(graph, held) if form == "state" else held
        state, seen = boltz.step(state, ROWS)
        day, dream = (now.structure().with_hidden_means(x.states) for x in (seen.day, seen.dream))
        gradient = jax.grad(boltz.contrast)(now, day, dream)
        if form == "nnx":
            wrapped.update(held, nnx.state(gradient), day=day)
            continue
        gradient = nnx.state(gradient) if form == "state" else gradient
        updates, opt_state = optimizer.update(gradient, opt_state, held, day=day)
        held = optax.apply_updates(held, updates)
    for own, ours in zip(jax.tree.leaves(held), jax.tree.leaves(state.model), strict=True):
        np.testing.assert_allclose(own, ours, atol=1e-5)
