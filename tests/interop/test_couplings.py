"""Exported terms give every state the probability that the model gives it."""

import csv
import itertools
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import reference as ref
import zoo
from flax import nnx
from scipy import special, stats

import boltz
from boltz.cli.main import run as cli
from boltz.interop.couplings import couplings

pytestmark = pytest.mark.exactness

MODELS = {
    **{name: zoo.MATRIX[name] for name in ("bm-spin", "bm-mixed", "rbm", "dbm", "graph", "maxent")},
    "independent": lambda: zoo.maxent(4, "spin", pairs=False),
    "pairwise": lambda: zoo.maxent(4),
    "synchrony": lambda: zoo.maxent(4, pairs=False, synchrony=True),
    "triplets": lambda: zoo.maxent(6, triplets=zoo.TRIPLETS),
    "one": lambda: zoo.maxent(1, synchrony=True),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(model, *flags):
    boltz.save(model, "m.safetensors")
    assert cli(["couplings", "--model=m.safetensors", "--output=c.csv", *flags]) == 0
    with Path("c.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", MODELS)
def test_both_columns_of_the_file_give_every_state_its_probability(name):
    exact, lines = ref.Exact(MODELS[name]()), exported(MODELS[name]())
    for convention, off in (("binary", 0), ("spin", -1)):
        x, total = np.where(exact.states > 0, 1, off), 0
        for line in lines:
            term = x[:, [int(line[i]) for i in "ijk" if line.get(i)]].prod(1)
            if line["term"] == "potential":
                term = (x > 0).sum(1) == int(line["active"])
            total = total + float(line[convention]) * term
        np.testing.assert_allclose(special.softmax(total), exact.p, rtol=1e-5)


def test_two_spins_by_hand():
    """s₁s₂ = (2x₁ − 1)(2x₂ − 1) = 4x₁x₂ − 2x₁ − 2x₂ + 1."""
    found = couplings(zoo.ferromagnet(2, 1.0), convention="binary")
    assert (found.bias.tolist(), found.matrix.tolist()) == ([-2, -2], [[0, 4], [4, 0]])


@pytest.mark.parametrize("convention", ["binary", "spin"])
def test_models_that_differ_by_the_gauge_export_the_same_arrays(convention):
    model, count = zoo.MATRIX["maxent"](), np.arange(7)
    arrays, total = model.to_arrays(), 2 * count - 6
    arrays["bias"] += 0.3
    arrays["weights"] += 0.2 * (1 - np.eye(6))
    arrays["potential"] -= 0.3 * total + 0.1 * total**2
    ours, theirs = (
        x.to_arrays(convention=convention) for x in (model, boltz.MaxEnt.from_arrays(**arrays))
    )
    for name in ("bias", "weights", "triplet_weights", "potential"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)
    np.testing.assert_allclose(ours["potential"][:3], 0, atol=1e-12)
    twin = boltz.MaxEnt.from_arrays(**ours)
    assert twin.units == convention
    np.testing.assert_allclose(ref.Exact(twin).p, ref.Exact(model).p, rtol=1e-5)


def test_names_stay_text_and_hidden_units_are_named():
    model = zoo.rbm(2, 1)
    model.schema = boltz.Schema(2, ("=cell", "b, c"))
    names = [(line["name_i"], line["name_j"]) for line in exported(model)]
    assert names[3:] == [("'=cell", "hidden_0"), ("b, c", "hidden_0")]
    assert cli(["couplings", "--model=m.safetensors", "--output=c.xlsx"]) == 0
    rows = list(openpyxl.load_workbook("c.xlsx").active.values)
    assert rows[1][:5] == ("bias", 0, None, "=cell", None)
    assert rows[1][5] == pytest.approx(model.to_arrays()["visible_bias"][0])


@pytest.mark.parametrize("labels", [[(0, 1), (1, 1), (0, 0)], [2, 0, 1], ["b", 7, (1, "a")]])
def test_a_graphs_nodes_keep_their_labels(labels):
    arrays = {"edges": [(2, 0)], "weights": 0.5, "bias": [0, 0, 0], "num_visible": 2}
    lines = exported(boltz.GraphMachine.from_edges(**arrays, labels=labels))
    a, b, c = map(str, labels)
    assert [(x["name_i"], x["name_j"]) for x in lines] == [(a, ""), (b, ""), (c, ""), (a, c)]


def test_a_potts_model_is_written_by_letter_in_the_zero_sum_gauge(monkeypatch):
    monkeypatch.setattr("boltz.interop.couplings._ENTRIES", 40)  # the pairs come in two parts
    model = zoo.potts(4, 3)
    model.schema = boltz.Schema(4, alphabet="-AC")
    wanted, lines = model.to_arrays(gauge="zero_sum"), exported(model)
    seen = set()
    for line in lines:
        sites = [(int(line[x]) - 1, "-AC".index(line[f"letter_{x}"])) for x in "ij" if line[x]]
        seen.add(place := tuple(itertools.chain(*sites)))
        value = wanted["bias" if line["term"] == "bias" else "weights"][place]
        assert float(line["zero_sum"]) == pytest.approx(value, abs=1e-6)
    assert len(seen) == len(lines) == 4 * 3 + 6 * 9


@pytest.mark.parametrize(
    ("build", "columns"),
    [
        (lambda seed: zoo.potts(3, 3, seed=seed), ["zero_sum"]),
        (lambda seed: zoo.maxent(4, synchrony=True, seed=seed), ["binary", "spin"]),
    ],
    ids=["potts", "maxent"],
)
def test_replicas_add_bounds(build, columns):
    model = build(0)
    model.replicas = [build(seed) for seed in (1, 2, 3)]
    others, lines = [exported(x) for x in model.replicas], exported(model, "--level=0.8")
    for column in columns:
        spread = np.std([[float(line[column]) for line in x] for x in others], 0, ddof=1)
        for suffix, sign in (("_lower", -1), ("_upper", 1)):
            reach = [sign * (float(line[column + suffix]) - float(line[column])) for line in lines]
            np.testing.assert_allclose(reach, stats.t.ppf(0.9, 2) * spread, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "flag", "message"),
    [
        (lambda: boltz.FVSBN(3, rngs=nnx.Rngs(0)), "--output=c.csv", "FVSBN is a directed model"),
        (zoo.MATRIX["rbm"], "--output=c.npy", ".csv"),
        (zoo.MATRIX["rbm"], "--level=0.5", "no bootstrap replicas"),
    ],
    ids=["directed", "suffix", "level"],
)
def test_what_cannot_be_exported_is_refused(build, flag, message, capsys, tmp_path):
    boltz.save(build(), "m.safetensors")
    assert cli(["couplings", "--model=m.safetensors", "--output=c.csv", flag]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("c.*"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("rbm-gaussian", "binary and spin units"), ("mlp", "Undirected has no couplings")],
)
def test_a_convention_is_only_for_pairs_of_bits_and_spins(name, message):
    with pytest.raises(boltz.InputError, match=message):
        couplings(zoo.MATRIX[name](), convention="spin")
