"""Maximum-entropy models against enumeration. tests/zoo.py puts one through the common suite."""

import itertools
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from project import SAVED
from scipy import special

import boltz
from boltz import MaxEnt
from boltz.cli import config
from boltz.cli.main import run as cli
from boltz.core.structures import Dense
from boltz.kernels import network, sweeps
from boltz.runs import families, recipes
from boltz.runs.identity import section
from boltz.runs.report.pictures import Look, weights

KINDS = {
    "independent": {"pairs": False},
    "pairwise": {},
    "k_pairwise": {"synchrony": True},
    "triplets": {"triplets": zoo.TRIPLETS},
}


def raster(num_rows, n, seed=0):
    """Sparse neurons with a shared drive, which no pairwise model describes."""
    rng = np.random.default_rng(seed)
    odds = np.linspace(-5.5, -2, n) + 1.5 * rng.normal(size=(num_rows, 1))
    return (rng.random((num_rows, n)) < special.expit(odds)).astype(np.int8)


def features(states):
    on, n = states > 0, states.shape[1]
    return {
        "rates": on,
        "pairs": on[:, list(itertools.combinations(range(n), 2))].all(-1),
        "synchrony": on.sum(1, keepdims=True) == np.arange(n + 1),
        "triplets": on[:, zoo.TRIPLETS].all(-1),
    }


@pytest.mark.exactness
@pytest.mark.parametrize(
    ("kind", "units"),
    [
        ("pairwise", "binary"),
        pytest.param("independent", "binary", marks=pytest.mark.full),
        pytest.param("k_pairwise", "binary", marks=pytest.mark.full),
        pytest.param("triplets", "spin", marks=pytest.mark.full),
    ],
)
def test_a_default_fit_meets_its_constraints_and_no_others(kind, units):
    bits = raster(8000, 10)
    data = boltz.load_data(bits if units == "binary" else 2 * bits - 1, split="none")
    model = MaxEnt(10, **KINDS[kind], units=units, rngs=nnx.Rngs(0))
    exact, errors = ref.Exact(boltz.fit(model, data).model), {}
    for name, values in features(exact.states).items():
        wanted = features(bits)[name].mean(0)
        error = np.sqrt(np.maximum(wanted, 1 / len(bits)) * (1 - wanted) / len(bits))
        errors[name] = np.abs((exact.p @ values - wanted) / error).max()
    held = {"rates": True, "pairs": model.pairs, "synchrony": model.synchrony}
    for name, constrained in held.items():
        assert errors[name] < 1 if constrained else errors[name] > 2
    assert errors["triplets"] < 1 or kind != "triplets"


@pytest.mark.full
def test_numbers_of_active_units_that_were_never_seen_stay_unlikely():
    bits = raster(3000, 10)
    data = boltz.load_data(bits[bits.sum(1) <= 3], split="none")
    exact = ref.Exact(boltz.fit(MaxEnt(10, synchrony=True), data).model)
    chances = np.bincount(exact.states.sum(1).astype(int), exact.p)
    assert chances[4:].sum() < 1 / len(data.train)
    assert (np.diff(np.log(chances[3:])) < 0).all()


@pytest.mark.exactness
def test_the_sweep_draws_as_one_that_evaluates_the_goodness(key):
    """Over several tiles, with a unit in many triplets, a clamp, a base and a β for each chain."""
    n, rng = 35, np.random.default_rng(0)
    triplets = [(j, 20, j + 1) for j in range(19)] + [(34, 0, 17), (21, 33, 22)]
    structure = zoo.maxent(n, synchrony=True, triplets=triplets, scale=0.2).structure()
    states = sweeps.noise(key, 200, structure.space)
    betas = jnp.float32(rng.random((2, 200)))
    options = {"base": jnp.float32(rng.normal(size=n)), "clamp": rng.random((200, n)) < 0.2}
    plain = network.Network(**vars(structure))
    (ours, gaps), (theirs, wanted) = (
        sweeps.along(x, key, states, betas, **options) for x in (structure, plain)
    )
    assert (ours != states).mean() > 0.2
    np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_allclose(gaps, wanted, atol=1e-4)


@pytest.mark.parametrize("units", ["binary", "spin"])
def test_from_arrays_takes_the_formula_literally(units):
    rng, weights = np.random.default_rng(0), zoo.machine(6, 0).to_arrays()["weights"]
    arrays = {"bias": rng.normal(size=6), "weights": weights, "triplets": zoo.TRIPLETS}
    arrays |= {"triplet_weights": rng.normal(size=4), "potential": np.r_[0, rng.normal(size=6)]}
    model = MaxEnt.from_arrays(**arrays, units=units)
    states = ref.all_states(model)
    wanted = ref.maxent_goodness(arrays, states)
    np.testing.assert_allclose(model.goodness(states), wanted, atol=2e-5)
    for name, array in arrays.items():
        np.testing.assert_allclose(model.to_arrays()[name], array, atol=1e-5)
    assert ref.same_parameters(model, MaxEnt.from_arrays(**model.to_arrays()))


def test_the_lower_orders_have_the_pairwise_structures(key):
    assert isinstance(MaxEnt(4).structure(), Dense)
    bias = np.linspace(-4, 1, 3000)
    estimate = boltz.log_partition(MaxEnt.from_arrays(bias=bias), key)
    assert estimate.method == "exact"
    assert estimate.value == pytest.approx(np.logaddexp(0, bias).sum())


def test_the_commonest_triplets_are_chosen():
    rows, weights = raster(500, 7)[:, ::-1], np.random.default_rng(0).random(500)
    every = list(itertools.combinations(range(7), 3))
    counts = weights @ rows[:, every].all(-1)
    chosen = MaxEnt.choose_triplets(2 * rows - 1, 6, weights=weights)
    np.testing.assert_array_equal(chosen, np.array(every)[np.argsort(-counts, kind="stable")[:6]])


def test_a_saved_file_opens():
    stored = json.loads((SAVED / "maxent_v2.json").read_text())
    model = boltz.load(SAVED / "maxent_v2.safetensors")
    np.testing.assert_allclose(model.goodness(stored["states"]), stored["goodness"], atol=1e-4)
    assert families.describe(model) == stored["description"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MaxEnt(4, units=boltz.Categorical(3)), "all binary or all spin"),
        (lambda: MaxEnt(2, units=["binary", "spin"]), "all binary or all spin"),
        (lambda: MaxEnt(4, synchrony="yes"), "synchrony is 'yes'"),
        (lambda: MaxEnt(4, triplets=2), "choose_triplets"),
        (lambda: MaxEnt(4, triplets=[(0, 1)]), r"shape \[1, 2\]"),
        (lambda: MaxEnt(4, triplets=[(0, 1, 2), (0, 1, 4)]), r"triplets\[1\].*0 to 3"),
        (lambda: MaxEnt(4, triplets=[(0, 1, 0)]), "three different"),
        (lambda: MaxEnt(4, triplets=[(0, 1, 2), (0, 1, 3), (2, 0, 1)]), r"\[0\] and triplets\[2\]"),
        (lambda: MaxEnt(4, pairs=False, triplets=[(0, 1, 2)]), "need pairs"),
        (lambda: MaxEnt.choose_triplets(np.eye(4), 5), "only 4"),
        (lambda: MaxEnt.from_arrays(bias=[0, 0], potential=[0, 0]), r"potential.*\[3\]"),
        (lambda: MaxEnt.from_arrays(bias=[0, 0], weights=[[0, 1], [0, 0]]), "not symmetric"),
        (lambda: MaxEnt.from_arrays(bias=[0] * 3, triplets=[(0, 1, 2)]), "both or neither"),
        (lambda: MaxEnt(3).to_arrays(convention="ising"), "binary, spin"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(boltz.InputError, match=message):
        call()


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("r.csv", raster(200, 6), "%d", ",", header="a,b,c,d,e,f", comments="")
    Path("t.csv").write_text("0,1,2\n3,4,5\n")
    Path("far.csv").write_text("0,1,2\n3,4,6\n")
    return ["train", "--data=r.csv", "--workdir=w", "--config.train.steps=4"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_config_builds_its_model_and_holds_out_the_last_bins(kind):
    keys, rows = config.read(kind), raster(200, 10)
    data = boltz.load_data(rows, **section(keys, "read"))
    model = recipes.build(section(keys, "model"), data, nnx.Rngs(0))
    np.testing.assert_array_equal(data.valid, rows[180:])
    assert (model.pairs, model.synchrony) == (kind != "independent", kind == "k_pairwise")
    chosen = MaxEnt.choose_triplets(rows[:180], 100 * (kind == "triplets"))
    np.testing.assert_array_equal(model.triplets, chosen)


@pytest.mark.parametrize(
    ("kind", "titles"),
    [
        ("independent", ["Biases"]),
        ("k_pairwise", ["Couplings of pairs", "Biases", "The potential V(K)"]),
        ("triplets", ["Couplings of pairs", "Biases", "Couplings of triplets"]),
    ],
)
def test_the_report_draws_the_terms_that_a_model_has(kind, titles):
    model = zoo.maxent(6, **KINDS[kind])
    assert [x.title for x in weights(model, Look.of(model))] == titles


@pytest.mark.full
def test_a_run_resumes_with_its_own_model_and_refuses_other_triplets(tmp_path):
    rows, options = raster(200, 6), {"workdir": tmp_path, "num_chains": 16, "folds": 0}
    first = boltz.fit(MaxEnt(6, synchrony=True, triplets=[(0, 1, 2)]), rows, steps=20, **options)
    assert ref.same_parameters(first.model, boltz.load(tmp_path))
    assert boltz.fit(first.model, rows, steps=30, **options).step == 30
    with pytest.raises(boltz.InputError, match=r"model\.triplets is 1 with"):
        boltz.fit(MaxEnt(6, synchrony=True, triplets=[(0, 1, 3)]), rows, steps=30, **options)


@pytest.mark.parametrize("value", ["t.csv", "a+b+c,3+4+f", [(0, 1, 2), ("d", "e", "f")]], ids=str)
def test_triplets_are_a_file_or_a_list(value, train):
    keys = {"family": "maxent", "triplets": value}
    model = recipes.build(keys, boltz.load_data("r.csv"), nnx.Rngs(0))
    assert model.triplets.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("far.csv", "far.csv, row 2"),
        ("r.csv", "6 columns"),
        ("a+b", "three"),
        ("0,1,2", "as in 0+1+2"),
        ("21", "only 20"),
    ],
)
def test_bad_triplets_are_named(value, message, train, capsys):
    assert cli([*train, "--config=triplets", f"--config.model.triplets={value}"]) == 2
    assert message in capsys.readouterr().err
