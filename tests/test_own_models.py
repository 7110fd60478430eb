"""A model stays itself: in a copy, under a goodness of one's own, and when its code changes."""

import copy
import dataclasses
import gc
import pickle
import weakref

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx

import boltz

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
