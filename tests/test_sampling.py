import warnings

import numpy as np
import pytest
import reference as ref
import zoo

import boltz

NAN = np.nan


@pytest.mark.exactness
@pytest.mark.parametrize("name", zoo.MATRIX)
def test_default_samples_are_exact_and_bring_no_warning(name, key):
    model = zoo.MATRIX[name]()
    samples = boltz.sample(model, key, 40_000, hidden=True)  # several chunks
    assert (samples.shape, samples.dtype) == ((40_000, model.columns.size), np.float32)
    assert ref.Exact(model).p_value(samples) > ref.THRESHOLD


@pytest.mark.exactness
@pytest.mark.parametrize("name", ["bm", "rbm"])
def test_each_sample_follows_its_own_given_row_and_the_temperature(name, key):
    model = zoo.MATRIX[name]()
    rows = np.array([[1, NAN, NAN, 0], [NAN, 0, NAN, NAN], [NAN] * 4])
    samples = boltz.sample(model, key, 45_000, given=np.tile(rows, (15_000, 1)), temperature=0.7)
    for i, row in enumerate(rows):
        wanted = ref.Exact(model, row, temperature=0.7)
        assert wanted.p_value(samples[i::3]) > ref.THRESHOLD


@pytest.mark.exactness
@pytest.mark.parametrize("name", ["bm", "rbm"])
def test_exact_rows_as_init_stay_exact(name, key):
    model = zoo.MATRIX[name]()
    rows = ref.exact_rows(model, 30_000)
    np.testing.assert_array_equal(
        boltz.sample(model, key, len(rows), init=rows, num_sweeps=0), rows
    )
    samples = boltz.sample(
        model, key, len(rows), init=rows, num_sweeps=1, hidden=True, backend="jax"
    )
    assert ref.Exact(model).p_value(samples) > ref.THRESHOLD


def test_num_sweeps_is_exactly_that_many(key):
    """Two spins from (+1, +1): each draw keeps tanh(1) of its neighbour's mean."""
    for count in (1, 2, 3):
        samples = boltz.sample(zoo.ferromagnet(2, 1), key, 100_000, init=[1, 1], num_sweeps=count)
        np.testing.assert_allclose(
            samples.mean(0), np.tanh(1) ** np.r_[2 * count - 1, 2 * count], atol=0.015
        )


def test_given_overrides_init_and_may_clamp_everything(key):
    model = zoo.MATRIX["bm"]()
    samples = boltz.sample(model, key, 3, given=[1, NAN, 0, NAN], init=[0, 1, 1, 0], num_sweeps=0)
    assert samples.tolist() == [[1, 1, 0, 0]] * 3
    assert boltz.sample(zoo.machine(2, 0), key, 2, given=[1, 0]).tolist() == [[1, 0]] * 2


@pytest.mark.parametrize("init", [None, np.repeat([[1] * 16, [-1] * 16], 50, 0)])
def test_stuck_chains_are_reported(init, key):
    with pytest.warns(boltz.MixingWarning, match="had not mixed") as caught:
        samples = boltz.sample(zoo.ferromagnet(16, 0.5), key, 100, init=init, effort=1e7)
    assert caught[0].filename == __file__
    assert (np.abs(samples.sum(1)) >= 14).all()


def test_a_stuck_corner_of_a_large_machine_is_reported(key):
    weights = np.zeros((200, 200))
    weights[:3, :3] = 4 * (1 - np.eye(3))
    model = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=np.zeros(200), units="spin")
    with pytest.warns(boltz.MixingWarning):
        boltz.sample(model, key, 10, effort=3e7)


@pytest.mark.exactness
@pytest.mark.parametrize("coupling", [0.1, 0.2, 0.25, 0.35])
def test_slow_chains_are_right_or_warned_of(coupling, key):
    model = zoo.ferromagnet(10, coupling, bias=0.05)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        samples = boltz.sample(model, key, 10_000, init=-np.ones(10), effort=3e8)
    assert bool(caught) == (coupling == 0.35)
    assert caught or ref.Exact(model).p_value(samples) > ref.THRESHOLD


def test_more_effort_buys_a_longer_trial(key):
    with pytest.warns(boltz.MixingWarning, match="After 32768 sweeps"):
        boltz.sample(zoo.ferromagnet(3, 10), key, 1, effort=2 * 512 * 3 * 2**15)


def test_too_little_effort_for_the_samples_is_reported(key):
    with pytest.warns(boltz.MixingWarning, match="the effort allows"):
        boltz.sample(zoo.ferromagnet(10, 0.2), key, 50_000, effort=1e7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_samples": -1}, "num_samples is -1"),
        ({"num_samples": 10**13}, "would need.*streams"),
        ({"num_sweeps": -1}, "num_sweeps is -1"),
        ({"temperature": 0}, "temperature is 0"),
        ({"backend": "cuda"}, "auto, jax"),
        ({"effort": 0}, "effort is 0"),
        ({"given": np.ones((2, 4))}, "2 rows, but 5 samples"),
        ({"given": [1, 2, 0, 0]}, r"given\[0, 1\]: found 2"),
        ({"init": np.ones(7)}, "7 columns"),
    ],
)
def test_bad_options_are_refused(options, message, key):
    with pytest.raises(boltz.InputError, match=message):
        boltz.sample(zoo.rbm(4, 3), key, **{"num_samples": 5, **options})
