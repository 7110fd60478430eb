import re
import sys

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz import RBM, BoltzmannMachine, models
from boltz.cli.main import run as cli

KEY = jax.random.key(0)
DISCRETE = {"units": ["binary", zoo.THREE, "spin", "binary"], "rngs": nnx.Rngs(0)}
EVERY = zoo.MATRIX | {
    "semi-rbm-table": lambda: zoo.semi_rbm(5, 2, zoo.TABLE, scale=0.3),
    "maxent-independent": lambda: zoo.maxent(6, pairs=False),
    "maxent-pairwise": lambda: zoo.maxent(6),
    "fvsbn": lambda: zoo.shaken(boltz.FVSBN(4, **DISCRETE), 0.5),
    "neural-fvsbn": lambda: zoo.shaken(boltz.NeuralFVSBN(4, 3, **DISCRETE), 0.5),
    "nade": lambda: zoo.shaken(boltz.NADE(4, 3, **DISCRETE), 0.5),
    "made": lambda: zoo.shaken(boltz.MADE(4, 3, **DISCRETE), 0.5),
    "pixel-cnn": lambda: zoo.shaken(boltz.PixelCNN((2, 3), 2, 1, rngs=nnx.Rngs(0)), 0.3),
    "gru": lambda: zoo.shaken(boltz.GRU(3, 2, units=zoo.THREE, rngs=nnx.Rngs(0)), 0.5),
    "experts": lambda: boltz.ProductOfExperts(EVERY["gru"](), zoo.shaken(EVERY["gru"](), 0.5, 1)),
    "directed": lambda: boltz.Directed(zoo.Mixture(4), 4),
}


def some_states(model):
    """Each hidden unit is between off and on, as its mean is."""
    space, rng = model.columns.space, np.random.default_rng(0)
    noise = rng.random((9, space.size))
    units = np.where(space.real, 4 * noise - 2, np.where(noise < 0.5, 1, space.off))
    units = np.where(np.arange(space.size) < space.num_visible, units, noise)
    return np.float32(model.coding().on_host().decode(space.largest_in_groups(noise, units)))


REPEATS = ("visible", "spin", "mixed", "categorical", "restricted", "blocks")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.full] * x.endswith(REPEATS)) for x in EVERY]
)
def test_the_goodness_and_its_gradient_are_those_that_the_structure_promises(name):
    graph, parameters, rest = nnx.split(model := EVERY[name](), nnx.Param, ...)
    states, mix = some_states(model), np.linspace(-1, 2, 9)

    def found(goodness):
        values, pull_back = jax.vjp(lambda x: goodness(nnx.merge(graph, x, rest)), parameters)
        return jax.tree.leaves((values, pull_back(np.float32(mix))))

    def stated_and_promised(states):
        return (
            found(lambda x: x.goodness(states)),
            found(lambda x: x.structure().goodness(x.coding().encode(states))),
        )

    for stated, promised in zip(*jax.jit(stated_and_promised)(states), strict=True):
        np.testing.assert_allclose(stated, promised, rtol=1e-5, atol=2e-5)

    step = jax.jit(
        jax.grad(lambda x: boltz.contrast(nnx.merge(graph, x, rest), states, states[:4]))
    )
    products = re.findall("dot_general.*", step.lower(parameters).as_text())
    assert products or name in ("maxent-independent", "potts", "potts_sparse")
    assert all("HIGHEST" in x for x in products)


def test_that_holds_for_every_family():
    assert {build().FAMILY for build in EVERY.values()} == models.families().keys()


@pytest.mark.parametrize("name", ["bm", "semi-rbm", "potts", "maxent-pairwise"])
def test_a_square_of_couplings_is_never_transposed(name):
    model = EVERY[name]()
    assert "transpose" not in str(jax.make_jaxpr(type(model).goodness)(model, some_states(model)))


NEW_FAMILY = """
import jax.numpy as jnp
import numpy as np
from flax import nnx

from boltz.core.columns import Columns
from boltz.models.base import Machine, dot


class Runs(Machine, family="runs"):
    def __init__(self, num_visible, length, units="binary", **roles):
        self.columns = Columns.of(num_visible, 0, units, None, **roles)
        self.weights, self.length = nnx.Param(jnp.zeros(num_visible)), length

    def goodness(self, states):
        x = self.as_units(states)
        runs = jnp.stack([jnp.roll(x, -k, -1) for k in range(self.length)]).prod(0)
        return dot(self.weights[...], runs)

    def particulars(self):
        return {"length": self.length}

    def to_arrays(self):
        weights, roles = np.array(self.weights[...]), self.columns.roles()
        return {"weights": weights, "length": self.length, "units": self.units, **roles}

    @classmethod
    def from_arrays(cls, *, weights, **options):
        model = cls(len(weights), **options)
        model.weights[...] = jnp.asarray(weights)
        return model


@Runs.recipe("layers")
def _recipe(n, config, *, rngs, **options):
    return Runs(n, *config.sizes("layers", 2), **options)
"""


def test_a_new_family_is_one_file(tmp_path, monkeypatch, request, capsys):
    for name in ("FAMILIES", "RECIPES"):
        request.addfinalizer(lambda name=name: getattr(models, name).pop("runs", None))
    request.addfinalizer(lambda: sys.modules.pop("boltz.models.runs", None))
    (tmp_path / "runs.py").write_text(NEW_FAMILY)
    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path)])
    monkeypatch.chdir(tmp_path)
    weights = np.float32([2, 0, 0, -2])
    source = models.families()["runs"].from_arrays(weights=weights, length=3)
    np.savetxt("rows.csv", boltz.sample(source, KEY, 2000), "%d", ",")

    train = ["train", "--data=rows.csv", "--workdir=w", "--config.model.family=runs"]
    train += [
        "--config.train.steps=200",
        "--config.train.learning_rate=0.2",
        "--config.train.folds=0",
    ]
    assert cli([*train, "--config.model.layers=3", "--config.train.validations=1"]) == 0
    model = boltz.load("w")
    assert type(model) is type(source)
    np.testing.assert_allclose(model.weights[...], weights, atol=0.7)
    assert cli([*train, "--config.model.layers=2"]) == 2
    assert "model.length is 3 there and 2 here" in capsys.readouterr().err


@pytest.mark.parametrize("name", [name for name in zoo.MATRIX if name not in zoo.NETWORKS])
def test_arrays_round_trip(name):
    model = zoo.MATRIX[name]()
    build = model.from_edges if name.startswith("graph") else model.from_arrays
    assert ref.same_parameters(model, build(**model.to_arrays()))


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda rngs: boltz.DBM(4, (3, 2), rngs=rngs), "biases"),
        (lambda rngs: boltz.MADE(4, (3, 2), rngs=rngs), "hidden_weights"),
        (lambda rngs: boltz.PixelCNN((2, 2), 3, 2, rngs=rngs), "filters"),
    ],
)
def test_a_list_of_arrays_with_a_wrong_length_or_shape_is_refused(build, name):
    model = build(nnx.Rngs(0))
    arrays = model.to_arrays()
    *others, last = arrays[name]
    for wrong in (others, [*others, last, last], [*others, last[1:]]):
        with pytest.raises(boltz.InputError, match=name):
            model.from_arrays(**arrays | {name: wrong})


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
