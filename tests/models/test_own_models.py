"""A model stays itself: in a copy, under a goodness of one's own, and when its code changes."""

import copy
import dataclasses
import gc
import itertools
import pickle
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx
from project import SAVED

import boltz
from boltz.cli import main
from boltz.interop import couplings, dimod, proteins

KEY = jax.random.key(0)
COPIES = {
    "clone": nnx.clone,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "device_put": jax.device_put,
    "device_get": jax.device_get,
    "tree_map": lambda model: jax.tree.map(lambda x: x + 0, model),
    "split": lambda model: nnx.merge(*nnx.split(model)),
}


@pytest.fixture(scope="module")
def frame():
    rows = np.random.default_rng(0).random((200, 3)) < [0.9, 0.5, 0.1]
    return pd.DataFrame(rows.astype(int), columns=["a", "b", "c"])


@pytest.fixture(scope="module")
def fitted(frame):
    start = boltz.BoltzmannMachine(3, rngs=nnx.Rngs(0))
    model = boltz.fit(start, frame, steps=40, bootstrap=3, keep="last", validations=2).model
    model.origin = {"rows": [1, 2]}
    return model


@pytest.fixture(scope="module")
def stored(fitted, tmp_path_factory):
    path = tmp_path_factory.mktemp("fitted")
    boltz.save(fitted, path)
    return path


def renamed(model):
    other = nnx.clone(model)
    other.schema = dataclasses.replace(model.schema, names=("x", "y", "z"))
    other.ladder, other.replicas, other.origin = boltz.Ladder([0, 1]), None, None
    return other


def biases(model):
    return model.to_arrays()["bias"]


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.full(beyond=2)
def test_a_copy_has_all_that_the_original_has(fitted, stored, frame, how, loaded):
    made = COPIES[how](boltz.load(stored) if loaded else fitted)
    gc.collect()
    found = boltz.log_likelihood(made, frame[["c", "a", "b"]], KEY).value
    assert found == pytest.approx(boltz.log_likelihood(fitted, frame, KEY).value)
    assert made.origin == {"rows": [1, 2]}
    np.testing.assert_array_equal(made.ladder.chains, fitted.ladder.chains)
    np.testing.assert_array_equal(*(boltz.interval(x, biases).upper for x in (made, fitted)))
    made.schema = made.ladder = made.replicas = made.origin = None
    assert None not in (fitted.schema, fitted.ladder, fitted.replicas, fitted.origin)


def test_a_directed_copy_keeps_its_schema(fitted):
    model = boltz.FVSBN(3, rngs=nnx.Rngs(0))
    model.schema = fitted.schema
    assert all(how(model).schema == fitted.schema for how in COPIES.values())


def test_settled_survives_slices_and_copies(fitted):
    model = nnx.clone(fitted)
    model.replicas = dataclasses.replace(fitted.replicas, settled=True)
    assert all(how(model).replicas[1:].settled for how in COPIES.values())


def test_what_is_attached_is_no_leaf_and_compiles_nothing(fitted):
    plain, traces = boltz.BoltzmannMachine(3, rngs=nnx.Rngs(0)), []
    same = jax.jit(lambda model: traces.append(1) or model)
    assert len(jax.tree.leaves(fitted)) == 2
    assert jax.tree.map(lambda x, y: x - y, fitted, plain).schema == fitted.schema
    for model in (fitted, renamed(fitted), plain, fitted):
        made = same(model)
        assert (made.schema, made.origin, made.ladder, made.replicas) == (None,) * 4
    assert len(traces) == 1


def test_flax_transforms_never_hand_over_what_is_another_models(fitted):
    same, through, sgd = nnx.jit(lambda model: model), jax.jit(lambda state: state), optax.sgd(1)
    twin = nnx.clone(fitted)
    twin.ladder = boltz.Ladder([0, 0.5, 1])
    for model in (nnx.clone(fitted), renamed(fitted), twin):
        before = (model.schema, model.origin, model.ladder, len(model.replicas or ()))
        assert same(model) is model
        assert (model.schema, model.origin, model.ladder, len(model.replicas or ())) == before
        graph, parameters = nnx.split(model)
        state = through(nnx.TrainState.create(graph, params=parameters, tx=sgd))
        made = nnx.merge(state.graphdef, state.params)
        assert made.schema == model.schema
        assert made.ladder in (None, model.ladder)


@pytest.mark.parametrize("jit", [jax.jit, nnx.jit])
@pytest.mark.full(beyond=1)
def test_compiled_code_keeps_no_ladder_alive(stored, jit):
    total, ladders = jit(lambda model: model.bias[...].sum()), []
    for _ in range(2):
        model = boltz.load(stored)
        total(model)
        ladders.append(weakref.ref(model.ladder))
    del model
    gc.collect()
    assert [ladder() for ladder in ladders] == [None, None]


def test_a_model_that_has_moved_on_has_no_replicas(fitted, frame):
    mapped, edited, seen = jax.tree.map(lambda x: x + 0.1, fitted), nnx.clone(fitted), []
    edited.replicas = fitted.replicas
    edited.bias[...] += 0.1
    again = boltz.fit(fitted, frame, steps=40, validations=2, callback=lambda x, _: seen.append(x))
    for model in (mapped, edited, again.model, *seen):
        assert model.replicas is None
    assert mapped.schema == edited.schema == fitted.schema


def test_the_origin_is_stored_only_if_there_is_one(tmp_path):
    model = boltz.BoltzmannMachine(3, rngs=nnx.Rngs(0))
    boltz.save(model, tmp_path / "plain")
    assert b"origin" not in (tmp_path / "plain").read_bytes()
    assert boltz.load(tmp_path / "plain").origin is None
    with pytest.raises(boltz.InputError, match="a dict that JSON can hold"):
        model.origin = {"rows": {1, 2}}


STATES = np.array(list(itertools.product([0, 1], repeat=3)), np.float32)
ALL_ON = np.exp(5) / (np.exp(5) + 7)  # 0.955
ROWS = STATES[np.random.default_rng(0).choice(8, 400, p=[(1 - ALL_ON) / 7] * 7 + [ALL_ON])]


def triple(states):
    return (jnp.asarray(states)[..., :3] == 1).all(-1)


def with_triple(family, method="goodness"):
    """A subclass that adds 5 to the row 111, by way of a mixin."""

    def added(self, states):
        return getattr(super(mixin, self), method)(states) + 5 * triple(states)

    mixin = type("Triple", (), {method: added})
    return type(f"Triple{family.__name__}", (mixin, family), {})


def zeroed(model):
    nnx.update(model, jax.tree.map(jnp.zeros_like, nnx.state(model, nnx.Param)))
    return model


OVERRIDDEN = {
    "bm": lambda rngs: with_triple(boltz.BoltzmannMachine)(3, 0, rngs=rngs),
    "rbm": lambda rngs: with_triple(boltz.RBM)(3, 2, rngs=rngs),
    "potts": lambda rngs: with_triple(boltz.Potts)(3, 2, rngs=rngs),
    "graph": lambda rngs: with_triple(boltz.GraphMachine)(
        3, edges=[(0, 1)], units="binary", rngs=rngs
    ),
    "maxent": lambda rngs: with_triple(boltz.MaxEnt)(3, synchrony=True),
    "undirected": lambda rngs: with_triple(boltz.Undirected)(boltz.MLP(3, [2], rngs=rngs), 3),
    "made": lambda rngs: with_triple(boltz.MADE, "log_prob")(3, 4, rngs=rngs),
}


def overridden(name):
    return zeroed(OVERRIDDEN[name](nnx.Rngs(0)))


def chance_of_all_on(model):
    return np.exp(boltz.log_likelihood(model, STATES[-1:], KEY).value)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            x, marks=[pytest.mark.full] * (x not in ("rbm", "potts", "undirected", "made"))
        )
        for x in OVERRIDDEN
    ],
)
def test_an_overridden_goodness_is_sampled_scored_and_saved_as_written(name, tmp_path):
    model = overridden(name)
    assert chance_of_all_on(model) == pytest.approx(ALL_ON, abs=1e-5)
    drawn = boltz.sample(model, KEY, 2000, num_sweeps=30)
    assert triple(drawn).mean() == pytest.approx(ALL_ON, abs=0.02)
    boltz.save(model, tmp_path)
    with pytest.raises(boltz.InputError, match=f"'{type(model).__name__}', a subclass.*like="):
        boltz.load(tmp_path)
    with pytest.raises(boltz.InputError, match="The RBM that was given has none"):
        boltz.load(tmp_path, like=boltz.RBM(3, 2, rngs=nnx.Rngs(0)))
    loaded = boltz.load(tmp_path, like=jax.tree.map(lambda x: x + 1, model))
    assert type(loaded) is type(model)
    assert chance_of_all_on(loaded) == pytest.approx(ALL_ON, abs=1e-5)


def test_every_other_question_follows_an_overridden_goodness():
    model = overridden("bm")
    assert triple(boltz.sample(model, KEY, 2000)).mean() == pytest.approx(ALL_ON, abs=0.02)
    assert boltz.log_partition(model, KEY).value == pytest.approx(np.log(np.exp(5) + 7))
    assert np.ptp(boltz.score(model, STATES)) == pytest.approx(5)
    assert boltz.expectation(model, triple, KEY).value == pytest.approx(ALL_ON)
    filled = boltz.complete(model, [[1, 1, np.nan]], KEY)
    assert filled.probabilities(2)[0, 1] == pytest.approx(1 / (1 + np.exp(-5)))


class Gated(boltz.RBM):
    """Its first hidden unit detects the row 111."""

    def goodness(self, states):
        return super().goodness(states) + 4 * states[:, :4].prod(-1)


def test_hidden_units_follow_an_overridden_goodness():
    model, on = zeroed(Gated(3, 2, rngs=nnx.Rngs(0))), 1 / (1 + np.exp(-4))
    assert chance_of_all_on(model) == pytest.approx((1 + np.exp(4)) / (15 + np.exp(4)))
    np.testing.assert_allclose(boltz.features(model, STATES[-2:])[:, 0], [0.5, on], atol=1e-6)
    assert boltz.day(model, KEY, np.ones((2000, 3)))[:, 3].mean() == pytest.approx(on, abs=0.015)


class Learned(boltz.BoltzmannMachine):
    def __init__(self, *sizes, sign=1, **options):
        super().__init__(*sizes, **options)
        self.sign, self.strength = sign, nnx.Param(jnp.zeros(()))

    def goodness(self, states):
        return super().goodness(states) + self.sign * self.strength[...] * triple(states)


def test_a_subclass_learns_its_own_parameters():
    """On the rows of odd parity, pairs can do no better than a chance of an eighth."""
    odd = np.repeat(STATES[STATES.sum(1) % 2 == 1], 50, 0)
    start = Learned.from_arrays(weights=np.zeros((3, 3)), bias=np.zeros(3))
    run = boltz.fit(start, odd, steps=190, learning_rate=0.3, validations=2)
    assert run.model.strength[...] > 2
    assert boltz.log_likelihood(run.model, odd, KEY).value > -np.log(6)


@pytest.mark.parametrize("name", ["rbm", pytest.param("made", marks=pytest.mark.full)])
@pytest.mark.full
def test_an_overridden_goodness_is_fitted_in_a_work_directory(name, tmp_path, caplog):
    start, options = overridden(name), {"steps": 100, "validations": 2, "workdir": tmp_path}
    start = jax.tree.map(lambda x: x + 1e-3, start)  # so that its biases are not set from the data
    run = boltz.fit(start, ROWS, **options)
    states = np.array(list(itertools.product([0, 1], repeat=3 + start.num_hidden)))
    exact = jax.nn.softmax(run.model.goodness(states)).reshape(8, -1).sum(1)
    assert float(exact[-1]) == pytest.approx(ALL_ON, abs=0.02)
    assert chance_of_all_on(run.model) == pytest.approx(float(exact[-1]), abs=1e-4)
    assert "Could not write" not in caplog.text
    again = boltz.fit(start, ROWS, **options)
    assert chance_of_all_on(again.model) == chance_of_all_on(run.model)


def test_a_directed_subclass_that_changes_its_fields_is_sampled_by_them():
    class Leaning(boltz.FVSBN):
        def fields(self, centred):
            return super().fields(centred) + 3

    drawn = boltz.sample(zeroed(Leaning(3, rngs=nnx.Rngs(0))), KEY, 2000)
    assert drawn.mean() == pytest.approx(1 / (1 + np.exp(-3)), abs=0.02)
    wrapped = boltz.Undirected(overridden("made"), 3)
    assert chance_of_all_on(wrapped) == pytest.approx(ALL_ON, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "export"),
    [
        ("bm", lambda model: couplings.couplings(model, convention="spin")),
        ("maxent", lambda model: couplings.couplings(model, convention="spin")),
        ("potts", proteins.contact_scores),
        ("potts", lambda model: model.to_arrays(gauge="zero_sum")),
        ("graph", dimod.to_bqm),
        ("graph", lambda model: model.to_networkx()),
    ],
)
def test_the_parents_couplings_are_not_exported(name, export):
    with pytest.raises(boltz.InputError, match=r"no couplings|goodness of its own|only pairs"):
        export(overridden(name))


def test_a_table_of_couplings_follows_the_goodness_and_has_none_of_the_parents_terms():
    assert couplings.table(overridden("potts")).header[4] == "strength"


def test_an_overridden_goodness_of_gaussian_columns_is_followed():
    class Narrow(boltz.BoltzmannMachine):
        def goodness(self, states):
            return super().goodness(states) - 1.5 * (states[:, 0] - 1) ** 2

    drawn = boltz.sample(Narrow(1, 0, units=boltz.Gaussian(), rngs=nnx.Rngs(0)), KEY, 4000)
    assert (drawn.mean(), drawn.std()) == pytest.approx((0.75, 0.5), abs=0.04)


def test_what_cannot_be_followed_is_refused():
    gaussian = Gated(3, 2, units=boltz.Gaussian(), rngs=nnx.Rngs(0))
    with pytest.raises(boltz.InputError, match="escape to infinity"):
        boltz.sample(gaussian, KEY, 1)
    with pytest.raises(boltz.InputError, match="Define goodness in a subclass"):
        boltz.RBM(3, 2, rngs=nnx.Rngs(0)).goodness = triple


def test_a_subclass_that_leaves_the_goodness_alone_is_its_family(tmp_path):
    class Named(boltz.RBM):
        def name(self):
            return "mine"

    boltz.save(Named(3, 2, rngs=nnx.Rngs(0)), tmp_path / "mine")
    boltz.save(boltz.RBM(3, 2, rngs=nnx.Rngs(0)), tmp_path / "plain")
    assert (tmp_path / "mine").read_bytes() == (tmp_path / "plain").read_bytes()


class Net(nnx.Module):
    """Its last layer starts at zero, so that at first G is zero whatever the rest does."""

    def __init__(self, activation=jax.nn.silu, sign=1, shift=0.0, rounding=0.0):
        self.activation, self.sign, self.shift, self.rounding = activation, sign, shift, rounding
        self.layer, self.readout = nnx.Linear(3, 8, rngs=nnx.Rngs(0)), nnx.Param(jnp.zeros(8))

    def __call__(self, x):
        hidden = self.activation(self.layer(x)) * (1 + self.rounding * jnp.cos(99 * x[:, :1]))
        return self.sign * hidden @ self.readout[...] + self.shift


CHANGES = [{"sign": -1}, {"activation": jax.nn.relu}, {"activation": jax.nn.gelu}]


@pytest.mark.parametrize("readout", [0, 1])
def test_a_file_refuses_changed_code_and_no_other(readout, tmp_path):
    model = boltz.Undirected(Net(), 3)
    model.net.readout[...] += readout
    boltz.save(model, tmp_path)
    for change in CHANGES:
        with pytest.raises(boltz.InputError, match="The code of Net has changed") as caught:
            boltz.load(tmp_path, net=Net(**change))
        assert caught.type is boltz.ChangedCode
    for same in (Net(shift=1000.0), Net(rounding=1e-5)):
        found = chance_of_all_on(boltz.load(tmp_path, net=same))
        assert found == pytest.approx(chance_of_all_on(model), rel=1e-3)


def test_a_file_of_version_4_opens_with_its_code_alone():
    path = SAVED / "subclass_v4.safetensors"
    model = boltz.load(path, like=Learned(3, rngs=nnx.Rngs(1)))
    assert chance_of_all_on(model) == pytest.approx(ALL_ON)
    assert model.origin == {"note": "saved"}
    with pytest.raises(boltz.InputError, match="The code of Learned has changed"):
        boltz.load(path, like=Learned(3, sign=-1, rngs=nnx.Rngs(1)))
    with pytest.raises(boltz.InputError, match="units is binary there and spin here"):
        boltz.load(path, like=Learned(3, units="spin", rngs=nnx.Rngs(1)))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.full
def test_a_run_refuses_changed_code_whether_stopped_or_finished(tmp_path):
    def fit(callback=None, **change):
        start = boltz.Undirected(Net(**change), 3)
        return boltz.fit(start, ROWS, steps=40, validations=6, workdir=tmp_path, callback=callback)

    def stop(_, record):
        if record["step"] >= 2:
            raise KeyboardInterrupt

    def refused():
        before = files(tmp_path)
        for change in CHANGES:
            with pytest.raises(boltz.InputError, match="The code of Net has changed"):
                fit(**change)
        assert files(tmp_path) == before

    with pytest.raises(KeyboardInterrupt):
        fit(stop)
    assert not boltz.load(tmp_path, net=Net()).net.readout[...].any()
    refused()
    assert fit().step == 40
    refused()


CONFIG = """
import boltz

class Mine(boltz.BoltzmannMachine):
    def goodness(self, states):
        return super().goodness(states) {} 5 * states.prod(-1)

def get_config():
    config = boltz.default_config()
    config.model.build = lambda num_columns, rngs: Mine(num_columns, rngs=rngs)
    config.train.steps, config.train.validations = 20, 1
    return config
"""


@pytest.mark.full
def test_commands_take_a_subclass_from_the_config_that_trained_it(tmp_path, monkeypatch, capsys):
    def run(command):
        return main.run(command.split()), capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    np.savetxt("rows.csv", ROWS, "%d", ",")
    Path("mine.py").write_text(CONFIG.format("+"))
    Path("changed.py").write_text(CONFIG.format("-"))
    train, score = "train --workdir=run", "score --model=run --output=scores.csv"
    assert run(f"{train} --data=rows.csv --config=mine.py")[0] == 0
    assert run(f"{score} --data=rows.csv --config=mine.py")[0] == 0
    before = files(tmp_path / "run")
    for command, words in {
        score: "'Mine', a subclass",
        f"{score} --config=changed.py": "The code of Mine has changed",
        "evaluate --model=run --config=changed.py": "The code of Mine has changed",
        f"{train} --config=changed.py": "The code of Mine has changed",
    }.items():
        status, said = run(f"{command} --data=rows.csv")
        assert status
        assert words in said
    assert files(tmp_path / "run") == before
