"""The sampler `Tempering`, and the diagnostics that judge samplers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import zoo
from scipy import signal

import boltz
from boltz.inference import mixing

STUCK = zoo.ferromagnet(16, 0.5, bias=0.03)


def run(sampler, model, key, num_chains, num_steps):
    def step(state, key):
        return sampler.step(key, model, state)

    return jax.lax.scan(
        step, sampler.init(key, model, num_chains), jax.random.split(key, num_steps)
    )


def test_with_no_barrier_a_replica_goes_round_in_twice_as_many_sweeps_as_rungs(key):
    """Reversible swaps would take as many as the square."""
    _, seen = run(boltz.Tempering(num_rungs=10), zoo.ferromagnet(3, 0), key, 7, 400)
    assert seen["acceptance"][-1] == 1
    assert seen["round_trips"][-1] - seen["round_trips"][-201] == 7 * 10 * 200 / 20


def test_the_ladder_tunes_itself_and_then_stands_still(key):
    tuned, seen = run(boltz.Tempering(warm_up=100), STUCK, key, 1000, 300)
    fixed, plain = run(boltz.Tempering(ladder=np.linspace(0, 1, 8)), STUCK, key, 1000, 300)
    np.testing.assert_allclose(fixed.betas, np.linspace(0, 1, 8))
    assert seen["round_trips"][-1] > 3 * plain["round_trips"][-1]
    assert (tuned.betas[0], tuned.betas[-1]) == (0, 1)
    later, _ = boltz.Tempering().step(key, STUCK, tuned)
    np.testing.assert_array_equal(later.betas, tuned.betas)
    assert tuned.states.mean() == pytest.approx(np.tanh(16 * 0.03), abs=0.1)


@pytest.mark.full
def test_earlier_models_cross_a_transition_that_temperature_cannot(key):
    """In each of them the narrow mode has the same weight, so it splits off little by little."""

    def model(weight):
        arrays = {"weights": np.full((100, 1), weight), "visible_bias": np.zeros(100)}
        hidden_bias = [1 - 100 * np.log(np.cosh(weight))]
        return boltz.RBM.from_arrays(
            **arrays, hidden_bias=hidden_bias, units="spin", hidden_units="binary"
        )

    rungs = [model(weight).structure().arrays for weight in np.arange(0, 1.2, 0.1)]
    ladder = boltz.Ladder(earlier=tuple(map(np.stack, zip(*rungs, strict=True))))
    by_history, _ = run(boltz.Tempering(ladder=ladder, num_rungs=16), model(1.2), key, 128, 1500)
    by_heat, _ = run(boltz.Tempering(num_rungs=16), model(1.2), key, 128, 1500)
    assert by_history.states[:, -1].mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.14)
    assert by_heat.states[:, -1].mean() < 0.3


def test_tempering_works_under_vmap(key):
    sampler, keys = boltz.Tempering(num_rungs=3), jax.random.split(key, 2)

    def states(key):
        return sampler.step(key, STUCK, sampler.init(key, STUCK, 5))[0].states

    np.testing.assert_array_equal(jax.vmap(states)(keys), jnp.stack([*map(states, keys)]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_rungs": 1}, "num_rungs is 1"),
        ({"num_sweeps": 0}, "num_sweeps is 0"),
        ({"ladder": [1, 0.5]}, "rise from 0"),
        ({"ladder": [0, 0.5]}, "exactly 1"),
        ({"ladder": [0, np.nan, 1]}, "finite"),
        ({"ladder": [0, 1], "num_rungs": 3}, "one or the other"),
        ({"ladder": boltz.Ladder(earlier=(np.zeros((2, 3)),))}, "another shape"),
    ],
)
def test_bad_ladders_are_refused(options, message, key):
    with pytest.raises(boltz.InputError, match=message):
        run(boltz.Tempering(**options), STUCK, key, 2, 1)


def test_stuck_chains_are_diagnosed_and_tempered_ones_pass(key):
    for init in (None, [[1] * 16, [-1] * 16]):
        stuck = boltz.diagnose(STUCK, key, init=init)
        assert not stuck.mixed
        assert stuck.effective_size < 100
        assert "not mixed" in str(stuck)
    assert boltz.diagnose(STUCK, key, sampler=boltz.Tempering()).mixed


def test_a_slow_direction_is_found_where_the_goodness_shows_nothing(key):
    found = boltz.diagnose(zoo.ferromagnet(16, 0.5), key).quantities
    assert found["goodness"][0] < 1.01 < 1.5 < found["direction 1"][0]


def test_the_autocorrelation_time_of_two_spins(key):
    """Each sweep keeps tanh²(J) of a spin, and their sum is the slow direction."""
    kept = np.tanh(1.5) ** 2
    found = boltz.diagnose(zoo.ferromagnet(2, 1.5), key, num_chains=128, num_steps=2000)
    assert found.mixed
    assert found.autocorrelation_time == pytest.approx((1 + kept) / (1 - kept), rel=0.1)


def test_traces_with_known_answers():
    noise = np.random.default_rng(0).normal(size=(4000, 16, 1))
    found = mixing.diagnosis(signal.lfilter([1], [1, -0.8], noise, 0), spacing=3)
    assert found.autocorrelation_time == pytest.approx(3 * 1.8 / 0.2, rel=0.1)
    assert found.effective_size == pytest.approx(64_000 / 9, rel=0.1)
    assert mixing.diagnosis(np.ones((50, 4, 2))).mixed
    assert not mixing.diagnosis(np.ones((50, 4, 1)) * [[0], [0], [1], [1]]).mixed
    assert not mixing.diagnosis(noise * np.repeat([[1], [4]], 8, 0)).mixed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_chains": 1}, "num_chains is 1"),
        ({"num_steps": 3}, "num_steps is 3"),
        ({"num_steps": 10**12}, "would need"),
        ({"sampler": boltz.Gibbs}, "init and step"),
        ({"init": [1, 1]}, "2 columns"),
    ],
)
def test_bad_options_of_diagnose_are_refused(options, message, key):
    with pytest.raises(boltz.InputError, match=message):
        boltz.diagnose(STUCK, key, **options)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (boltz.Gibbs, "num_sweeps"),
        (boltz.Tempering, "num_sweeps"),
        (boltz.Langevin, "num_moves"),
        (boltz.GibbsWithGradients, "num_moves"),
    ],
)
def test_a_count_may_be_a_whole_float(kind, name, key):
    found, wanted = (run(kind(**{name: x}), STUCK, key, 2, 1)[0].states for x in (2.0, 2))
    np.testing.assert_array_equal(found, wanted)
