import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz import Undirected
from boltz.kernels import sweeps


class Function(nnx.Module):
    def __init__(self, function, w=1.0):
        self.function, self.w = function, nnx.Param(jnp.float32(w))

    def __call__(self, x):
        return self.function(x, self.w[...])


class Busy(nnx.Module):
    """With dropout, batch statistics, a tied parameter and arrays that are not parameters."""

    def __init__(self, rngs):
        self.first = self.again = nnx.Linear(4, 4, rngs=rngs)
        self.norm, self.drop = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.order = nnx.Variable(jax.random.permutation(rngs(), 4))
        self.signs = jax.random.normal(rngs(), 4)

    def __call__(self, x):
        hidden = self.drop(self.norm(jnp.tanh(self.first(x[:, self.order[...]]))))
        return self.again(hidden) @ self.signs


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, w: w * x[:, :1], r"returned the shape \[61, 1\].*\[:, 0\]"),
        (lambda x, w: w * x.sum(), r"returned the shape \[\]"),
        (lambda x, w: (x[:, 0], w), "returned a tuple"),
        (lambda x, w: jnp.log(x.sum(1) - 0.5), r"returned NaN for the state \[0 0 0 0\]"),
        (lambda x, w: 1 / (x.sum(1) - 4), r"returned inf for the state \[1 1 1 1\]"),
        (lambda x, w: x @ jnp.ones(5), r"failed on float32 states of the shape \[61, 4\]"),
        (lambda x, w: (x - x.mean(0)).sum(1), "other states in its batch"),
        (lambda x, w: (w - 1) * (x - x.mean(0)).sum(1), "other states in its batch"),
    ],
)
def test_a_bad_network_is_refused_when_it_is_wrapped(function, message):
    with pytest.raises(boltz.InputError, match=message):
        Undirected(Function(function), (4,))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blocks": [[0, 1], [2, 3, 4]]}, r"not affine in blocks\[1\]"),
        ({"blocks": [[0, 2]]}, r"not affine in blocks\[0\]"),
        ({"blocks": [[0, 1], [1]]}, "holds 1 more than once"),
        ({"blocks": [[5]]}, "from 0 to 4"),
        ({"blocks": [0, 1]}, r"blocks\[0\] is 0, but must list indices"),
        ({"units": boltz.Gaussian(), "blocks": [[0]]}, "holds the Gaussian column 0"),
        ({"num_hidden": 2}, r"with hidden units of \[61, 2\]: TypeError"),
        ({"base": zoo.rbm(5, 2)}, "RBM with no exact sampler"),
        ({"base": zoo.made(4)}, "num_visible is 5 here, but 4 in the base"),
        ({"base": zoo.made(5), "units": "spin"}, "units is spin here, but binary in the base"),
        ({"base": zoo.made(5, inputs=[0]), "inputs": [1]}, r"base has the inputs \[0\]"),
        ({"base": zoo.Cubic()}, "with log_prob and sample"),
        ({"shape": (0,)}, "1 or more"),
        ({"net": zoo.Cubic}, "an instance"),
    ],
)
def test_a_wrong_declaration_is_refused(options, message):
    with pytest.raises(boltz.InputError, match=message):
        Undirected(**{"net": zoo.Cubic(), "shape": (5,), **options})


@pytest.mark.parametrize(
    ("size", "units"),
    [
        (12, "binary"),
        pytest.param(40, "binary", marks=pytest.mark.full),
        (12, boltz.Categorical(2)),
    ],
)
def test_a_flaw_that_no_probe_meets_is_an_error_once_a_chain_does(size, units, key):
    def flawed(x, w):
        x = x.reshape(len(x), size, -1)[..., -1]
        lean = x[:, :6].sum(1) - x[:, 6:12].sum(1)
        return 3 * lean + 0.01 * jnp.sqrt(5.5 - lean)

    model = Undirected(Function(flawed), size, units)
    with pytest.raises(boltz.InputError, match="returned NaN"):
        boltz.sample(model, key, 20, num_sweeps=10)
    with pytest.raises(boltz.InputError, match="returned NaN"):
        boltz.log_partition(model, key, effort=2e6)


@pytest.mark.exactness
def test_a_goodness_need_not_exist_where_no_category_is_on(key):
    net = Function(lambda x, w: (x[:, 1] + 2 * x[:, 2]) / x[:, :3].sum(1) + x[:, 4])
    model = Undirected(net, 2, [zoo.THREE, boltz.Categorical(4)])
    assert ref.Exact(model).p_value(boltz.sample(model, key, 5000, num_sweeps=2)) > ref.THRESHOLD


def test_a_python_number_as_a_parameter_and_a_squeezed_result_are_accepted(key, tmp_path):
    net = Function(lambda x, w: (w * x[:, :1]).squeeze())
    net.w = nnx.Param(0.5)
    boltz.save(boltz.fit(Undirected(net, 1), [[1]], steps=100).model, tmp_path)
    model = boltz.load(tmp_path, net=net)
    assert model.net.w[...] > 1.5
    assert boltz.sample(model, key, 1, num_sweeps=1).shape == (1, 1)


def test_blocks_may_be_masks_slices_or_ranges():
    blocks = [np.arange(5) < 2, slice(2, 4)]
    assert Undirected(zoo.Cubic(), 5, blocks=blocks).blocks == ((0, 1), (2, 3))
    assert Undirected(zoo.Cubic(), 5, blocks=[range(2)]).blocks == ((0, 1),)


def test_a_block_that_holds_only_while_a_weight_is_zero_is_caught(key):
    model = Undirected(Function(lambda x, w: w * x[:, 0] * x[:, 1], 0), 2, blocks=[[0, 1]])
    with pytest.raises(boltz.InputError, match="once its parameters move"):
        boltz.fit(model, [[1, 1]])
    model.net.w[...] = jnp.float32(2)
    with pytest.raises(boltz.InputError, match="not affine"):
        boltz.sample(model, key, 1)


@pytest.mark.exactness
@pytest.mark.full
def test_a_wrong_block_that_no_probe_catches_is_still_sampled_exactly(key):
    model = zoo.MATRIX["mlp"]()
    network = dataclasses.replace(model.structure(), blocks=((0, 1, 2), (3, 4)))
    states = sweeps.gibbs(network, key, jnp.ones((20_000, 6)), 60)
    assert ref.Exact(model).p_value(states) > ref.THRESHOLD


@pytest.mark.exactness
@pytest.mark.parametrize(
    "kind",
    [pytest.param(x, marks=[pytest.mark.full] * (x not in ("gradients",))) for x in zoo.SAMPLERS],
)
def test_a_flat_goodness_with_a_start_of_zeros_gives_uniform_spins(kind, key):
    model, sampler = (
        Undirected(Function(lambda x, w: 0 * x[:, 0]), 3, "spin"),
        zoo.SAMPLERS[kind](30),
    )
    state = sampler.init(key, model, 8000)._replace(states=np.zeros((8000, 3)))
    assert ref.Exact(model).p_value(sampler.step(key, model, state)[0].states) > ref.THRESHOLD


def test_langevin_adapts_in_its_warm_up_and_then_stands_still(key):
    model = zoo.machine(60, 0, "spin", scale=0.2)
    sampler = boltz.Langevin(step_size=20, warm_up=100)

    def step(state, key):
        return sampler.step(key, model, state)

    _, seen = jax.lax.scan(step, sampler.init(key, model, 200), jax.random.split(key, 150))
    assert len(set(seen["step_size"][99:].tolist())) == 1
    assert seen["step_size"][98] != seen["step_size"][99] < 2
    assert seen["acceptance"][100:].mean() == pytest.approx(0.574, abs=0.05)


def test_batch_norm_is_refused_by_fit_unless_it_was_frozen_on_purpose(tmp_path):
    model = Undirected(Busy(nnx.Rngs(0)), 4)
    with pytest.raises(boltz.InputError, match=r"layer norm is a BatchNorm.*LayerNorm.*eval"):
        boltz.fit(model, np.eye(4), workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    boltz.save(model, tmp_path)
    loaded = boltz.load(tmp_path, net=Busy(nnx.Rngs(1)))
    np.testing.assert_array_equal(loaded.goodness(np.eye(4)), model.goodness(np.eye(4)))


@pytest.mark.skipif(not hasattr(nnx, "SpectralNorm"), reason="Flax 0.11 has no such layer")
def test_spectral_norm_is_refused_unless_it_needs_no_memory():
    def model(**options):
        layer = nnx.SpectralNorm(nnx.Linear(4, 3, rngs=nnx.Rngs(0)), rngs=nnx.Rngs(0), **options)
        return Undirected(nnx.Sequential(layer, lambda x: x[:, 0]), 4)

    with pytest.raises(boltz.InputError, match=r"is a SpectralNorm.*n_steps=20"):
        boltz.init(model(), np.eye(4))
    assert boltz.init(model(n_steps=20), np.eye(4))[0].step == 0


@pytest.mark.full
@pytest.mark.parametrize("sampler", zoo.SAMPLERS)
def test_an_mlp_learns_what_pairs_cannot(sampler):
    cube = ref.all_states(zoo.machine(4, 0))
    model = Undirected(boltz.MLP(4, (16, 16), rngs=nnx.Rngs(0)), (4,))
    run = boltz.fit(
        model, cube[cube.sum(1) % 2 == 0], steps=1000, sampler=sampler, folds=0, validations=1
    )
    assert run.validation.value > -np.log(8) - 0.1
    assert not model.net.readout[...].any()


def test_any_module_trains_saves_and_loads(tmp_path, key):
    net, rows = Busy(nnx.Rngs(0)), ref.exact_rows(zoo.machine(4, 0), 500)
    net.norm.eval()
    model = Undirected(net, (4,))
    options = {
        "steps": 200,
        "folds": 0,
        "validations": 4,
        "workdir": tmp_path,
        "dream": boltz.Langevin(num_moves=4),
    }
    run = boltz.fit(model, rows, optimizer=optax.adam(0.02), **options)
    assert run.validation.value > run.history[0]["valid_log_likelihood"] + 0.1
    assert run.history[-1]["dream_step_size"] > 0
    assert not net.drop.deterministic
    assert run.model.net.first is run.model.net.again
    np.testing.assert_array_equal(run.model.net.signs, net.signs)
    assert boltz.fit(model, rows, optimizer=optax.adam(0.02), **options).step == 200

    other = Busy(nnx.Rngs(5))
    loaded = boltz.load(tmp_path, net=other)
    np.testing.assert_array_equal(boltz.score(loaded, rows), boltz.score(run.model, rows))
    np.testing.assert_array_equal(other.first.kernel[...], Busy(nnx.Rngs(5)).first.kernel[...])
    with pytest.raises(boltz.InputError, match=r"'Busy'.*net=.*--config"):
        boltz.load(tmp_path)
    with pytest.raises(boltz.InputError, match="a different network"):
        boltz.load(tmp_path, net=zoo.Cubic())


def test_the_convolutional_net_is_a_strided_convolution():
    net = zoo.shaken(boltz.ConvNet((7, 6, 3), (5,), rngs=nnx.Rngs(0)), 0.3)
    x, layer = np.random.default_rng(0).random((2, 7, 6, 3), np.float32), net.layers[0]
    kernel, layout = layer.kernel[...].reshape(4, 4, 3, 5), ("NHWC", "HWIO", "NHWC")
    with jax.default_matmul_precision("highest"):
        hidden = jax.lax.conv_general_dilated(
            x, kernel, (2, 2), ((1, 2), (1, 1)), None, None, layout
        )
        wanted = jax.nn.silu(hidden + layer.bias[...]).reshape(2, -1) @ net.readout[...]
        np.testing.assert_allclose(net(x), wanted + x.reshape(2, -1) @ net.bias[...], atol=1e-4)
