"""`sampler=` in the public questions, for ours and for a user's."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from cases import only

import boltz

pytestmark = pytest.mark.exactness


class State(NamedTuple):
    states: jax.Array
    more: jax.Array | int = 0


@dataclasses.dataclass
class Metropolis:
    """Flips random bits. It takes no clamp, and cannot be hashed."""

    temperature: float = 1

    def init(self, key, model, num_chains):
        return State(jax.random.bernoulli(key, 0.5, (num_chains, model.columns.size)) * 1.0)

    def step(self, key, model, state):
        x, keys = state.states, jax.random.split(key)
        new = jnp.abs(x - jax.random.bernoulli(keys[0], 1.5 / x.shape[1], x.shape))
        gain = (model.goodness(new) - model.goodness(x)) / self.temperature
        accept = jnp.log(jax.random.uniform(keys[1], gain.shape)) < gain
        return State(jnp.where(accept[:, None], new, x), state.more + 1), {}


SAMPLERS = {
    "own": Metropolis(),
    "langevin": "langevin",
    "gradients": boltz.GibbsWithGradients(num_moves=3),
    "gibbs": boltz.Gibbs(num_sweeps=2),
}
CASES = only(
    [("rbm", "own")],
    [
        *((model, kind) for model in ("rbm", "mlp-hidden-base") for kind in SAMPLERS),
        *((model, "langevin") for model in ("bm-table", "mlp-table", "maxent")),
    ],
)


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_samples_and_log_z_agree_with_enumeration(name, kind, key):
    model, sampler = zoo.MATRIX[name](), SAMPLERS[kind]
    given = np.where(np.arange(model.num_visible) == 1, 1, np.nan)
    for options in ({}, {"given": given}, {"temperature": 2}):
        drawn = boltz.sample(model, key, 4000, sampler=sampler, hidden=True, **options)
        assert ref.Exact(model, **options).p_value(drawn) > ref.THRESHOLD
    found = boltz.log_partition(model, key, method="anneal", sampler=sampler)
    assert found.lower < ref.log_z(model) < found.upper < found.lower + 0.2


def test_a_wrong_sampler_gives_wrong_answers_so_it_is_the_one_that_runs(key):
    model, wrong = zoo.machine(6, 0, scale=1.5), Metropolis(temperature=3)
    drawn = boltz.sample(model, key, 4000, sampler=wrong, num_sweeps=100)
    assert ref.Exact(model, temperature=3).p_value(drawn) > ref.THRESHOLD
    found = boltz.log_partition(model, key, method="anneal", sampler=wrong, effort=10**7)
    assert found.value < ref.log_z(model) - 0.3


def twins(count):
    """Pairs of coupled bits, too many to enumerate, of which each is independent of the rest."""
    weights = np.kron(np.eye(count), [[0, 2], [2, 0]])
    return boltz.BoltzmannMachine.from_arrays(weights=weights, bias=np.full(2 * count, -0.5))


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.full
def test_unknown_entries_are_filled_and_summed_by_its_chains(kind, key):
    model, row = twins(20), np.where(np.arange(40) == 0, 1, np.nan)[None]
    pair, options = ref.Exact(twins(1)), {"sampler": SAMPLERS[kind], "effort": 4 * 10**7}
    wanted = np.r_[1, 1 / (1 + np.exp(-1.5)), np.tile(pair.p @ pair.states, 19)]
    np.testing.assert_allclose(
        boltz.complete(model, row, key, **options).means[0], wanted, atol=0.08
    )
    found = boltz.log_likelihood(model, row, key, **options)
    assert found.method == "anneal"
    assert found.lower < np.log(wanted[2]) < found.upper
    if kind == "own":
        hot = boltz.complete(model, row, key, **options | {"sampler": Metropolis(1e6)})
        np.testing.assert_allclose(hot.means[0, 1:], 0.5, atol=0.08)


@pytest.mark.full
def test_tempering_keeps_its_replicas_in_sample_and_cannot_anneal(key):
    model, sampler = zoo.ferromagnet(12, 0.5, 0.05), boltz.Tempering()
    drawn = boltz.sample(model, key, 2000, sampler=sampler)
    assert (drawn.sum(1) > 0).mean() == pytest.approx(1 / (1 + np.exp(-1.2)), abs=0.04)
    with pytest.warns(boltz.MixingWarning, match="Langevin chains that started apart"):
        boltz.sample(model, key, 20, sampler="langevin", effort=10**7)
    with pytest.raises(boltz.InputError, match="Tempering keeps more for each chain"):
        boltz.log_partition(model, key, method="anneal", sampler=sampler)


class Scan(Metropolis):
    """Draws one bit a step, in turn."""

    def step(self, key, model, state):
        site = state.more % state.states.shape[1]
        on, off = (model.goodness(state.states.at[:, site].set(x)) for x in (1, 0))
        drawn = jax.random.bernoulli(key, jax.nn.sigmoid(on - off))
        return State(state.states.at[:, site].set(drawn), state.more + 1), {}


def test_a_scan_of_the_sites_reaches_them_all_under_a_clamp(key):
    model, given = zoo.machine(6, 0, scale=1.5), [1, *[np.nan] * 5]
    drawn = boltz.sample(model, key, 4000, sampler=Scan(), given=given, num_sweeps=200)
    assert ref.Exact(model, given).p_value(drawn) > ref.THRESHOLD


def test_a_step_of_gibbs_has_all_its_sweeps_at_any_temperature(key):
    model, hot = zoo.MATRIX["rbm"](), {"temperature": 2}
    ours = boltz.sample(model, key, 50, sampler=boltz.Gibbs(num_sweeps=3), num_sweeps=2, **hot)
    np.testing.assert_array_equal(ours, boltz.sample(model, key, 50, num_sweeps=6, **hot))


class Caching(Metropolis):
    def init(self, key, model, num_chains):
        states = super().init(key, model, num_chains).states
        return State(states, model.goodness(states))

    def step(self, key, model, state):
        new = 1 - state.states
        accept = (
            jnp.log(jax.random.uniform(key, state.more.shape)) < model.goodness(new) - state.more
        )
        states = jnp.where(accept[:, None], new, state.states)
        return State(states, model.goodness(states)), {}


class Peeking(Metropolis):
    def step(self, key, model, state):
        return super().step(
            key, model, state._replace(states=state.states + 0 * model.hidden_bias[0])
        )


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        ("hmc", "gibbs.*langevin"),
        (boltz.Gibbs, "must be an object with init and step"),
        (Caching(), "Caching keeps more for each chain"),
        (Peeking(), "only its goodness, not hidden_bias"),
    ],
)
def test_a_sampler_that_cannot_anneal_is_refused(sampler, message, key):
    with pytest.raises(boltz.InputError, match=message):
        boltz.log_partition(zoo.MATRIX["rbm"](), key, method="anneal", sampler=sampler)


def test_a_directed_model_takes_none(key):
    with pytest.raises(boltz.InputError, match="sampler is for Markov chains"):
        boltz.sample(zoo.made(3), key, 1, sampler="gibbs")
