"""Noise-contrastive estimation and the replay buffer, against enumeration."""

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz

pytestmark = pytest.mark.exactness

MIXED = ["spin", boltz.Categorical(3), boltz.Gaussian()]


def shortfall(model, truth, rows, key):
    """The Kullback–Leibler divergence from the truth, on fresh rows."""
    return np.subtract(*(boltz.log_likelihood(x, rows, key).value for x in (truth, model)))


def two_clusters():
    weights = np.array([[1.0], [1], [0], [-1], [2]])
    arrays = {"weights": weights, "visible_bias": -weights[:, 0] / 2, "hidden_bias": [0.0]}
    return boltz.RBM.from_arrays(**arrays, units=MIXED, centre=[500.0], log_scale=[3.0])


def directed():
    return boltz.FVSBN.from_arrays(weights=np.triu(np.ones((5, 5)), 1) / 3, bias=-np.ones(5))


@pytest.mark.parametrize(
    ("objective", "gaps"),
    [(lambda: "nce", 0), (lambda: boltz.NCE(directed(), ratio=1), 0), (boltz.NCE, 0.2)],
)
@pytest.mark.full(beyond=1)
def test_nce_recovers_a_known_machine(objective, gaps):
    truth, model = zoo.machine(5, 0), boltz.BoltzmannMachine(5, rngs=nnx.Rngs(0))
    rows = ref.with_gaps(ref.exact_rows(truth, 100_000), gaps)
    data = {"train": rows, "valid": rows[:100]}
    run = boltz.fit(model, data, objective=objective(), steps=2000, validations=1)
    found, wanted = (np.vstack(ref.dense(x)) for x in (run.model, truth))
    assert np.abs(found - wanted).max() < 0.1 < 0.5 < np.abs(wanted).max()


@pytest.mark.parametrize(
    ("truth", "model"),
    [
        (lambda: zoo.machine(3, 0, MIXED), lambda **x: boltz.BoltzmannMachine(3, units=MIXED, **x)),
        (two_clusters, lambda **x: boltz.RBM(3, 2, units=MIXED, **x)),
    ],
)
@pytest.mark.full
def test_nce_learns_gaussian_columns_and_independent_hidden_units(truth, model, key):
    truth, model = truth(), model(rngs=nnx.Rngs(0))
    rows, test = (ref.exact_rows(truth, 20_000, seed) for seed in (0, 1))
    first, last = (
        shortfall(boltz.fit(model, rows, objective="nce", steps=n).model, truth, test, key)
        for n in (0, 3000)
    )
    assert last < 0.005 < 0.05 < first


@pytest.mark.full
def test_nce_takes_the_base_for_its_noise_and_sums_out_a_networks_hidden_units(key):
    base = directed()
    truth, model = (
        boltz.Undirected(zoo.Gated(5, 2, seed=seed), 5, num_hidden=2, base=base) for seed in (0, 1)
    )
    rows, test = (ref.exact_rows(truth, 20_000, seed) for seed in (0, 1))
    usual, named = (
        boltz.fit(model, rows, objective=boltz.NCE(x), steps=1000, validations=0).model
        for x in (None, base)
    )
    np.testing.assert_allclose(*(boltz.score(x, rows[:20]) for x in (usual, named)), atol=1e-3)
    assert shortfall(usual, truth, test, key) < 0.02 < 0.2 < shortfall(model, truth, test, key)


@pytest.mark.full
def test_nce_bends_a_network_of_real_columns():
    x, noise = np.random.default_rng(0).normal(size=(2, 10_000))
    rows = np.column_stack([100 + 5 * x, x**2 + noise / 2])
    model = boltz.Undirected(boltz.MLP(2, (16,), rngs=nnx.Rngs(0)), 2, boltz.Gaussian())
    fitted = boltz.fit(model, rows, objective="nce", steps=1000, validations=0).model
    # The truth's log-density, where it has most of its weight.
    near = np.abs(x) < 2
    assert np.std((boltz.score(fitted, rows) + (x**2 + noise**2) / 2)[near]) < 0.25


@pytest.mark.parametrize(
    ("model", "objective", "message"),
    [
        (lambda: zoo.machine(5, 2), boltz.NCE, "not independent given the visible"),
        (lambda: zoo.machine(5, 0, inputs=[0]), boltz.NCE, "one for each row"),
        (lambda: zoo.machine(5, 0), lambda: boltz.NCE(zoo.rbm(5, 2)), "must be a directed model"),
        (lambda: zoo.machine(5, 0, "spin"), lambda: boltz.NCE(directed()), "has units=binary"),
        (lambda: zoo.machine(5, 0), lambda: boltz.NCE(ratio=0), "ratio is 0"),
        (lambda: zoo.machine(5, 0), lambda: lambda *x: boltz.NCE()(*x, key=None), "has no noise"),
    ],
)
def test_what_nce_cannot_do_is_refused(model, objective, message):
    with pytest.raises(boltz.InputError, match=message):
        boltz.fit(model(), np.ones((20, 5)), objective=objective())


def replayed(sampler, model, key):
    def one(state, key):
        return sampler.step(key, model, state)

    state = sampler.init(key, model, 2000)
    return jax.lax.scan(one, state, jax.random.split(key, 300))


@pytest.mark.parametrize(
    ("model", "inner"),
    [
        (lambda: zoo.machine(5, 0), boltz.Langevin(num_moves=2)),
        (lambda: zoo.rbm(3, 2, MIXED), boltz.Gibbs(num_sweeps=2)),
    ],
)
@pytest.mark.full(beyond=1)
def test_without_restarts_the_whole_buffer_agrees_with_enumeration(model, inner, key):
    model = model()
    state, _ = replayed(boltz.Replay(inner, restart=0), model, key)
    every = np.vstack([state.states, *state.waiting])
    assert len(every) == 10_000
    assert ref.Exact(model).p_value(every) > ref.THRESHOLD


@pytest.mark.full
def test_restarts_bring_that_share_of_noise(key):
    """Such chains never leave the mode that they first fall into, and the buffer holds only one."""
    model, sampler = zoo.ferromagnet(11, 2.0), boltz.Replay(boltz.Gibbs(num_sweeps=5), restart=0.3)
    state = sampler.init(key, model, 4000)
    state = state._replace(states=1 + 0 * state.states, waiting=1 + 0 * state.waiting)
    down = (sampler.step(key, model, state)[0].states.mean(1) < 0).mean()
    assert down == pytest.approx(0.3 / 2, abs=0.02)


def test_a_buffer_does_not_serve_for_inference(key):
    with pytest.raises(boltz.InputError, match="serves only for learning"):
        boltz.sample(zoo.machine(4, 0), key, 10, sampler=boltz.Replay(boltz.Gibbs()))


@pytest.mark.full
def test_in_fit_a_buffer_learns_and_its_step_size_keeps_adapting(key):
    truth, dream = zoo.machine(6, 0, "spin", scale=0.4), boltz.Replay(boltz.Langevin(num_moves=16))
    model = boltz.BoltzmannMachine(6, units="spin", rngs=nnx.Rngs(0))
    run = boltz.fit(model, rows := ref.exact_rows(truth, 20_000), dream=dream, steps=1000)
    assert shortfall(run.model, truth, rows, key) < 0.005
    assert len({record["dream_step_size"] for record in run.history[-10:]}) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": boltz.Langevin}, "an object with init and step"),
        ({"restart": 5}, "from 0 to 1"),
        ({"sampler": boltz.Tempering()}, "Tempering would swap"),
        ({"size": 0}, "size is 0"),
        ({"size": 10**13}, "Lower the buffer's size"),
    ],
)
def test_a_buffer_that_cannot_work_is_refused(options, message):
    with pytest.raises(boltz.InputError, match=message):
        dream = boltz.Replay(**{"sampler": boltz.Gibbs(), **options})
        boltz.fit(zoo.machine(5, 0), np.ones((20, 5)), dream=dream)
