import jax
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz import RBM, BoltzmannMachine


@pytest.mark.parametrize("name", [name for name in zoo.MATRIX if name not in zoo.NETWORKS])
def test_arrays_round_trip(name):
    model = zoo.MATRIX[name]()
    build = model.from_edges if name.startswith("graph") else model.from_arrays
    assert ref.same_parameters(model, build(**model.to_arrays()))


@pytest.mark.parametrize("family", [BoltzmannMachine, RBM])
def test_constructors_leave_biases_zero_and_match_hidden_units_to_spins(family):
    model = family(5, 3, units="spin", rngs=nnx.Rngs(0))
    weights, bias = ref.dense(model)
    assert (model.num_visible, model.num_hidden, model.hidden_units) == (5, 3, "spin")
    assert weights[:5, 5:].all()
    assert not bias.any()
    assert isinstance(model, nnx.Module)


def test_half_of_a_binary_diagonal_joins_the_bias():
    model = BoltzmannMachine.from_arrays(weights=[[3, 1], [1, 0]], bias=[0.5, 0])
    np.testing.assert_allclose(model.goodness([[1, 0], [1, 1]]), [2, 3])
    assert not np.diag(model.to_arrays()["weights"]).any()


def test_a_model_does_not_share_the_callers_arrays():
    weights = np.ones((16, 16), np.float32)
    model = RBM.from_arrays(weights=weights, visible_bias=weights[0], hidden_bias=weights[1])
    weights[:] = 0
    model.to_arrays()["weights"][:] = 0
    assert model.goodness(np.ones((1, 32))) == 16 * 16 + 32


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [[0, 1], [0, 0]]}, r"not symmetric.*J \+ J.T.*\(W \+ W.T\) / 2"),
        ({"weights": [[0, 1], [1, 2]], "units": "spin"}, r"weights\[1, 1\] is 2.*diagonal"),
        ({"weights": np.zeros((2, 3))}, r"shape \[2, 3\], but must be \[2, 2\]"),
        ({"weights": [[0, np.nan], [np.nan, 0]]}, r"weights\[0, 1\] is nan"),
        ({"bias": [0, 1e300]}, r"bias\[1\] is 1e\+300"),
        ({"bias": [0]}, r"bias has the shape \[1\]"),
        ({"bias": ["a", "b"]}, "array of numbers"),
        ({"num_visible": 3}, "only 2 units"),
        ({"num_visible": 0}, "1 or more"),
        ({"units": "bits"}, "'bits'.*binary"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(boltz.InputError, match=message):
        BoltzmannMachine.from_arrays(**{"weights": np.zeros((2, 2)), "bias": [0, 0], **arguments})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RBM(4, 0, rngs=nnx.Rngs(0)), "num_hidden is 0"),
        (lambda: BoltzmannMachine(4, -1, rngs=nnx.Rngs(0)), "num_hidden is -1"),
        (lambda: BoltzmannMachine(2.5, 1, rngs=nnx.Rngs(0)), "whole number"),
        (lambda: BoltzmannMachine(10**7, 0, rngs=nnx.Rngs(0)), "would need 1,200,000.0 GB"),
        (lambda: zoo.rbm(4, 3).goodness(np.ones((2, 4))), r"\[batch, 7\]. boltz.day"),
        (
            lambda: boltz.sweep(zoo.rbm(4, 3), jax.random.key(0), np.ones((2, 4))),
            "4 columns.*7 units",
        ),
        (lambda: boltz.sweep(zoo.rbm(4, 3), jax.random.key(0), np.ones((2, 7)), [1] * 4), "clamp"),
        (lambda: boltz.sweep(zoo.rbm(4, 3), jax.random.key(0), np.zeros((2, 7)) - 1), "found -1"),
        (lambda: boltz.sample("run/", jax.random.key(0), 1), "boltz.load"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(boltz.InputError, match=message):
        call()
