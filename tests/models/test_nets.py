"""The networks that ship, and the defaults that every network gets."""

import json
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz.cli.main import run as cli

PARITY = [[a, b, c, a ^ b ^ c] for a in (0, 1) for b in (0, 1) for c in (0, 1)]


def full(*case):
    return pytest.param(*case, marks=pytest.mark.full)


def test_the_resnet_is_residual_convolutions():
    net = zoo.shaken(boltz.ResNet((5, 6, 3), (4, 4, 2), rngs=nnx.Rngs(0)), 0.3)
    x = np.random.default_rng(0).random((2, 5, 6, 3), np.float32)

    def convolved(layer, images, side, stride):
        kernel = layer.kernel[...].reshape(side, side, -1, layer.out_features)
        layout = ("NHWC", "HWIO", "NHWC")
        sums = jax.lax.conv_general_dilated(
            images, kernel, (stride,) * 2, "SAME", None, None, layout
        )
        return sums + layer.bias[...]

    @jax.jit
    def wanted(x):
        hidden = x
        for block, halves in zip(net.layers, (True, False, True), strict=True):
            hidden = convolved(block.merge, hidden, 2, 2) if halves else hidden
            inner = convolved(block.first, jax.nn.silu(hidden), 3, 1)
            hidden += 0.1 * convolved(block.second, jax.nn.silu(inner), 3, 1)
        top = jax.nn.silu(hidden).reshape(2, -1)
        return top @ net.readout[...] + x.reshape(2, -1) @ net.bias[...]

    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(jax.jit(lambda x: net(x))(x), wanted(x), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("kind", "arguments", "shape", "units"),
    [
        (boltz.ResNet, [(3, 2), (2, 2)], (3, 2), "spin"),
        (boltz.Transformer, [(4, 3), (3, 6), 3], 4, zoo.THREE),
        full(boltz.ResNet, [(1, 3, 3), (2, 3)], (1, 3), zoo.THREE),
        full(boltz.Transformer, [5], 5, "binary"),
    ],
)
def test_a_file_loads_without_code(kind, arguments, shape, units, tmp_path):
    model = boltz.Undirected(zoo.shaken(kind(*arguments, rngs=nnx.Rngs(1)), 0.3), shape, units)
    boltz.save(model, tmp_path)
    rows = ref.all_states(model)
    scores = boltz.score(model, rows)
    assert np.ptp(scores) > 0.1
    np.testing.assert_array_equal(boltz.score(boltz.load(tmp_path), rows), scores)


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "arguments", "shape"),
    [(boltz.ResNet, [(2, 2), (16,)], (2, 2)), (boltz.Transformer, [4, (16,)], 4)],
)
def test_it_learns_that_two_columns_mostly_copy_two_others(kind, arguments, shape):
    model = boltz.Undirected(kind(*arguments, rngs=nnx.Rngs(0)), shape)
    copies = [[a, b, a, b] for a in (0, 1) for b in (0, 1)]
    data = boltz.load_data(np.vstack([*[copies] * 5, ref.all_states(model)]), split="none")
    # The default penalty for so few rows would shut the Transformer's faint attention.
    options = {"steps": 500, "num_chains": 64, "validations": 1, "folds": 0, "weight_decay": 0}
    best = (24 * np.log(6 / 36) + 12 * np.log(1 / 36)) / 36  # 0.38 above independent bits
    assert boltz.fit(model, data, **options).validation.value > best - 0.1


def test_an_mlp_joins_hidden_units_to_the_visible_ones():
    net = zoo.shaken(boltz.MLP(8, (3,), rngs=nnx.Rngs(0)), 0.3)
    x = np.random.default_rng(0).random((5, 8), np.float32)
    np.testing.assert_array_equal(net(x[:, :6].reshape(5, 2, 3), x[:, 6:]), net(x))
    with pytest.raises(boltz.InputError, match=r"6 entries.*num_inputs=8"):
        boltz.Undirected(net, 6)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (boltz.ResNet, [(4,)], r"\(height, width\)"),
        (boltz.ResNet, [(4, 4), (0,)], "channels"),
        (boltz.Transformer, [(2, 2, 2)], r"\(length, states\)"),
        (boltz.Transformer, [4, (8, 6), 4], "multiple of the 4 heads"),
        (boltz.Transformer, [4, (8,), 0], "num_heads"),
    ],
)
def test_bad_sizes_are_refused(kind, arguments, message):
    with pytest.raises(boltz.InputError, match=message):
        kind(*arguments, rngs=nnx.Rngs(0))


@pytest.mark.full
@pytest.mark.parametrize(
    ("config", "flags", "shape"),
    [
        ("resnet", ["--config.model.shape=(4, 16)"], (4, 16)),
        ("transformer", [], (8, 8)),
        ("transformer", ["--data=codes.npy", "--config.model.units=categorical"], (4, 3)),
        ("transformer", ["--data=mixed.csv"], (4, 1)),
    ],
)
def test_a_config_trains_and_extends(config, flags, shape, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("codes.npy", ref.exact_rows(zoo.potts(4, 3), 60))
    Path("mixed.csv").write_text("size,colour\n" + "0,red\n1,green\n1,blue\n" * 20)
    command = ["train", f"--config={config}", "--workdir=w", "--config.model.layers=4,6", *flags]
    command += ["--config.train.validations=0", "--config.train.folds=0"]
    assert cli([*command, "--config.train.steps=2"]) == 0
    assert cli([*command, "--config.train.steps=4"]) == 0
    assert json.loads(Path("w/summary.json").read_text())["step"] == 4
    assert boltz.load("w").net.shape == shape


class Halves(nnx.Module):
    """The second row of its weights is frozen."""

    def __init__(self):
        self.weights, self.bias = nnx.Param(np.ones((2, 4), "f4")), nnx.Param(np.ones(4, "f4"))
        self.readout = nnx.Param(np.full(1, 2, "f4"))

    def __call__(self, x):
        free, frozen = self.weights[0], jax.lax.stop_gradient(self.weights[1])
        return jax.nn.silu(x @ free) * self.readout[0] + x @ frozen + x @ self.bias[...]


def test_decoupled_decay_takes_a_share_off_the_weights_that_learn():
    model = boltz.Undirected(Halves(), 4)
    gradient = jax.grad(boltz.contrast)(model, np.ones((1, 4), "f4"), np.zeros((1, 4), "f4"))

    def update(decay):
        options = {"learning_rate": 0.1, "schedule": "constant", "weight_decay": 0}
        optimizer = boltz.default_optimizer(model, PARITY, decoupled_decay=decay, **options)
        return optimizer.update(gradient, optimizer.init(model), model)[0].net

    plain, decayed = update(0), update(0.5)
    np.testing.assert_allclose(decayed.weights[0] - plain.weights[0], -0.05, 1e-4)
    np.testing.assert_allclose(decayed.readout[0] - plain.readout[0], -0.1, 1e-4)
    np.testing.assert_array_equal(decayed.weights[1], 0)
    np.testing.assert_array_equal(decayed.bias[...], plain.bias[...])
    with pytest.raises(boltz.InputError, match="Put the decay in the optimiser"):
        boltz.fit(model, PARITY, optimizer=optax.sgd(0.1), decoupled_decay=0.5)
    with pytest.raises(boltz.InputError, match=r"not for a RBM\. Use weight_decay"):
        boltz.fit(zoo.rbm(4, 2), PARITY, decoupled_decay=0.5)


@pytest.mark.parametrize(
    ("rows", "options", "decays"),
    [
        (2000, {}, True),
        (2000, {"weight_decay": 0}, False),
        (2000, {"optimizer": optax.sgd(0.1)}, False),
        (8, {}, False),
    ],
)
@pytest.mark.full
def test_the_default_decay_yields_to_the_user_and_spares_a_few_patterns(rows, options, decays):
    model, data = boltz.Undirected(Halves(), 4), np.resize(PARITY, (rows, 4))
    assert (boltz.init(model, data, **options)[0].hyper.decoupled_decay is not None) == decays


@pytest.mark.full
def test_a_network_of_ones_own_does_not_overfit_the_digits():
    class Mine(boltz.MLP):
        """Unknown code to `fit`, which does not start its bias."""

    data = boltz.load_data("digits")
    model = boltz.Undirected(Mine(64, (128, 128), rngs=nnx.Rngs(0)), 64)
    run = boltz.fit(model, data, validations=1)
    assert run.validation.value > -16.8  # a fully connected machine with 32 hidden units: −16.7
