import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from cases import full
from scipy import special

import boltz
from boltz.kernels import random, sweeps

pytestmark = pytest.mark.exactness


@pytest.mark.parametrize(
    ("counter", "words", "wanted"),
    [  # the known-answer vectors of Random123, by D. E. Shaw Research
        ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0xFD36D048, 0x2D17272C)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
    ],
)
def test_threefry_gives_the_published_answers(counter, words, wanted):
    got = random.threefry(tuple(map(jnp.uint32, words)), tuple(map(jnp.uint32, counter)))
    assert tuple(map(int, got)) == wanted


def test_thresholds_keep_every_bit_in_both_tails():
    low = np.array([0, 1, 2, 1000, 2**24, 2**30, 2**31 - 1], np.uint32)
    wanted = special.logit((low + 0.5) / 2**32)
    np.testing.assert_allclose(random.logistic(jnp.asarray(low)), wanted, atol=1e-5)
    np.testing.assert_allclose(random.logistic(jnp.asarray(~low)), -wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "logit"),
    [
        ("bm", -23),
        ("rbm", 14),
        *full(("bm", 23), ("bm", -14), ("bm", 14), ("rbm", -23), ("rbm", 23), ("rbm", -14)),
    ],
)
def test_rare_events_in_a_hundred_million_draws(family, logit, key):
    if family == "bm":
        model = boltz.BoltzmannMachine.from_arrays(
            weights=np.zeros((10, 10)), bias=np.full(10, logit)
        )
    else:
        model = boltz.RBM.from_arrays(
            weights=np.zeros((5, 5)), visible_bias=np.full(5, logit), hidden_bias=np.full(5, logit)
        )

    def count(key):
        return (boltz.sweep(model, key, jnp.zeros((20_000, 10))) != (logit > 0)).sum()

    rare = int(jax.lax.map(count, jax.random.split(key, 500)).sum())
    assert rare <= 1 if abs(logit) == 23 else abs(rare - 83.15) < 5 * 83.15**0.5


def uncorrelated(first, second):
    first, second = np.ravel(first), np.ravel(second)
    return abs(np.corrcoef(first, second)[0, 1]) < 5 / np.sqrt(len(first))


def test_streams_do_not_collide(key):
    model = boltz.BoltzmannMachine.from_arrays(weights=np.zeros((1024, 1024)), bias=np.zeros(1024))
    zeros, structure = jnp.zeros((4, 1024)), model.structure()
    first = sweeps.gibbs(structure, key, zeros, 1)
    assert uncorrelated(first[0], first[1])
    assert uncorrelated(first[:, :-1], first[:, 1:])
    assert uncorrelated(first, sweeps.gibbs(structure, key, zeros, 1, first_chain=2**22))
    assert uncorrelated(first, sweeps.gibbs(structure, key, zeros, 2))
    replicas = jax.vmap(lambda key: boltz.sweep(model, key, zeros))(jax.random.split(key))
    assert uncorrelated(*replicas)
    assert uncorrelated(first, replicas[0])
    for num_sweeps in (0, 1):  # two chunks of 512 chains
        assert uncorrelated(*np.split(boltz.sample(model, key, 1024, num_sweeps=num_sweeps), 2))


@pytest.mark.parametrize("name", ["bm", "rbm"])
def test_draws_do_not_depend_on_how_a_job_is_cut(name, key):
    model = zoo.MATRIX[name]()
    structure, states = model.structure(), jnp.ones((64, 7))
    whole = sweeps.gibbs(structure, key, states, 3)
    part = sweeps.gibbs(structure, key, states[40:], 2, first_chain=40)
    part = sweeps.gibbs(structure, key, part, 1, first_chain=40, first_sweep=2)
    np.testing.assert_array_equal(whole[40:], part)


def test_every_bit_of_a_seed_counts():
    keys = {
        tuple(jax.random.key_data(random.key_of(seed)).tolist())
        for seed in (1, 1 + 2**32, 1 + 2**70)
    }
    assert len(keys) == 3


@pytest.mark.parametrize(
    "make", [jax.random.PRNGKey, lambda seed: jax.random.key(seed, impl="rbg")]
)
def test_other_kinds_of_key_work(make):
    model = zoo.MATRIX["rbm"]()
    first, second = (boltz.sample(model, make(seed), 5000, num_sweeps=30) for seed in (0, 1))
    assert ref.Exact(model).p_value(first) > ref.THRESHOLD
    assert uncorrelated(first[:, 0], second[:, 0])
