"""`model.replicas` and `boltz.interval`."""

import jax
import numpy as np
import pytest
from flax import nnx

import boltz


def pair(coupling, units="spin"):
    weights = [[0, coupling], [coupling, 0]]
    return boltz.BoltzmannMachine.from_arrays(weights=weights, bias=[0, 0], units=units)


def weights(model):
    return model.to_arrays()["weights"]


@pytest.fixture
def model():
    model = pair(0.5)
    model.replicas = [pair(x) for x in (1, 2, 3)]
    return model


def test_an_interval_is_students_about_the_models_own_value(model):
    found = boltz.interval(model, lambda m: weights(m)[0, 1])
    # The replicas' deviation is 1, and with two degrees of freedom t is 2.920 at 90%, 4.303 at 95%.
    assert (found.value, found.error, found.level) == (0.5, 1, 0.9)
    assert (found.lower, found.upper) == pytest.approx((-2.420, 3.420), abs=1e-3)
    assert str(found) == "0.5 (90%: -2.42 to 3.42; bootstrap, 3 replicas)"
    wider = boltz.interval(model, weights, level=0.95)
    np.testing.assert_allclose(wider.upper, [[0, 4.803], [4.803, 0]], atol=1e-3)


def test_a_statistic_may_be_an_estimate_or_have_infinite_entries(model):
    found = boltz.interval(model, lambda m: boltz.log_partition(m, jax.random.key(0)))
    assert found.error == pytest.approx(np.std(np.log(4 * np.cosh([1, 2, 3])), ddof=1), rel=1e-5)
    found = boltz.interval(model, lambda m: [-np.inf, weights(m)[0, 1]])
    np.testing.assert_array_equal(found.error, [np.nan, 1])


def test_replicas_are_no_part_of_the_tree(model):
    assert len(model.replicas) == 3
    assert jax.tree.structure(model) == jax.tree.structure(pair(0.5))
    assert len(nnx.clone(model).replicas) == len(model.replicas)
    model.replicas = None
    with pytest.raises(boltz.InputError, match=r"no bootstrap replicas.*bootstrap=20"):
        boltz.interval(model, weights)


def test_bad_input_is_named(model):
    for replicas, message in (
        (pair(1), "list of models"),
        ([pair(1)], "2 or more"),
        ([pair(1), pair(1, "binary")], r"replicas\[1\]"),
        ([np.zeros(2), pair(1)], r"replicas\[0\]"),
    ):
        with pytest.raises(boltz.InputError, match=message):
            model.replicas = replicas
    for statistic, level, message in (
        (weights, 90, "level is 90"),
        ("weights", 0.9, "function of a model"),
        (lambda _: "text", 0.9, "result of statistic"),
        (lambda m: np.zeros(int(weights(m)[0, 1])), 0.9, r"\[1\] for replica 0"),
    ):
        with pytest.raises(boltz.InputError, match=message):
            boltz.interval(model, statistic, level=level)
