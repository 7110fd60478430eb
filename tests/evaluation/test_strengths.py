"""One strength for each pair of columns: against enumeration, and on a planted network."""

import csv
import itertools
from pathlib import Path

import jax
import numpy as np
import pandas
import pytest
import reference as ref
import zoo
from flax import nnx
from scipy import special, stats

import boltz
from boltz.cli.main import run as cli
from boltz.interop.couplings import strengths

pytestmark = pytest.mark.exactness

KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(model, *flags):
    if not isinstance(model, str):
        boltz.save(model, "m.safetensors")
        model = "m.safetensors"
    assert cli(["couplings", f"--model={model}", "--output=c.csv", *flags]) == 0
    with Path("c.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def enumerated(model):
    """The definition, over every whole state. A Gaussian column takes a fine grid."""
    exact, n = ref.Exact(model), model.num_visible
    grids = [
        ref.values_of(kind) or np.linspace(x.min() - 2 * x.std(), x.max() + 2 * x.std(), 40)
        for kind, x in zip(ref.kinds(model), exact.draw(10_000).T, strict=True)
    ]
    states = np.array([*itertools.product(*grids)], float) if exact.real.any() else exact.states
    p, rows = special.softmax(ref.goodness(model, states)), states[:, :n]
    grouped = {column for group in model.groups for column in group}
    nodes = sorted([*map(list, model.groups), *([i] for i in range(n) if i not in grouped)])

    def scores(node):
        x = ref.expanded(model, rows)[
            :, np.isin(model.columns.owner[: -model.num_hidden or None], node)
        ]
        return x[:, 1:] if x.shape[1] == 2 else x

    found = np.zeros((len(nodes),) * 2)
    for (i, a), (j, b) in itertools.combinations(enumerate(nodes), 2):
        rest = np.unique(np.delete(rows, a + b, 1), axis=0, return_inverse=True)[1]
        x, y = (
            s - np.array([np.bincount(rest, p * c) / np.bincount(rest, p) for c in s.T]).T[rest]
            for s in (scores(a), scores(b))
        )
        xy, xx, yy = x.T * p @ y, x.T * p @ x, y.T * p @ y
        shared = xy.item() if xy.size == 1 else np.linalg.norm(xy)
        found[i, j] = found[j, i] = shared / np.sqrt(np.linalg.norm(xx) * np.linalg.norm(yy))
    return found


@pytest.mark.parametrize(
    "name",
    [
        *("bm-visible", "bm-mixed", "bm-groups", "rbm-categorical", "dbm", "semi-rbm", "potts"),
        *("graph", "maxent", "mlp-table", "mlp-hidden", "mlp-hidden-base"),
    ],
)
def test_a_small_model_is_exact(name):
    found = strengths(model := zoo.MATRIX[name](), KEY).estimate
    assert found.method == "exact"
    np.testing.assert_allclose(found.value, enumerated(model), atol=1e-5)


def test_a_network_of_real_columns_is_refused():
    with pytest.raises(boltz.InputError, match="a network can give it any shape"):
        strengths(zoo.network(2, units=zoo.REAL), KEY)


def test_many_uncoupled_hidden_units_are_summed_exactly():
    found = strengths(model := zoo.rbm(3, 10, scale=1.5), KEY).estimate
    assert found.method == "exact"
    np.testing.assert_allclose(found.value, enumerated(model), atol=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(zoo.MATRIX["bm-table"], marks=pytest.mark.full),
        lambda: zoo.machine(4, 10, scale=0.8),
    ],
    ids=["measurements", "hidden units that are drawn"],
)
def test_an_estimate_is_within_its_error(build):
    found, wanted = strengths(model := build(), KEY).estimate, enumerated(model)
    assert (found.method, found.reliable) == ("sample", True)
    error = np.maximum(found.upper - found.value, found.value - found.lower)
    assert error.max() < np.abs(wanted).max() / 5
    assert (np.abs(found.value - wanted) <= 2 * error + 1e-6).all()


def test_gaussians_give_the_partial_correlation_in_any_units():
    weights = np.array([[0, 0.9, 0], [0.9, 0, -0.3], [0, -0.3, 0]])
    model = boltz.BoltzmannMachine.from_arrays(
        weights=weights, bias=[1, 0, -2], units=zoo.REAL, centre=[5, 0, 1e3], log_scale=[0, -4, 6]
    )
    found = strengths(model, KEY).estimate.value
    np.testing.assert_allclose(found, weights, atol=1e-3)
    assert found[0, 2] == 0  # although they are correlated


def pair(table, units):
    """Two columns with these joint chances."""
    a, b = np.shape(table)
    weights = np.block([[np.zeros((a, a)), np.log(table)], [np.log(table).T, np.zeros((b, b))]])
    model = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=np.zeros(a + b), units=units)
    return strengths(model, KEY).estimate.value[0, 1]


def test_two_bits_give_phi_however_they_are_coded():
    table, phi = np.array([[0.1, 0.4], [0.3, 0.2]]), -0.1 / np.sqrt(0.5 * 0.5 * 0.4 * 0.6)
    assert pair(table, boltz.Categorical(2)) == pytest.approx(phi, abs=1e-6)
    for units, scale, bias in (
        ("binary", 1, np.log([3, 4])),
        ("spin", 4, np.log([1.5, 8 / 3]) / 4),
    ):
        weights = np.log(1 / 6) / scale * (1 - np.eye(2))
        model = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=bias, units=units)
        assert strengths(model, KEY).estimate.value[0, 1] == pytest.approx(phi, abs=1e-6)


def test_ordered_columns_give_the_correlation_of_their_ranks():
    table = np.random.default_rng(0).dirichlet(np.ones(12)).reshape(3, 4)
    wanted = np.cov(np.indices((3, 4)).reshape(2, -1), aweights=table.ravel())
    wanted = wanted[0, 1] / np.sqrt(wanted[0, 0] * wanted[1, 1])
    counts = boltz.Bins((0, 1, 2, 5, np.inf), (np.inf, np.inf, np.inf, 20), whole=True)
    units = [boltz.Levels((-10, 2, 3)), counts]
    assert pair(table, units) == pytest.approx(wanted, abs=1e-6)
    assert pair(table[::-1], units) == pytest.approx(-wanted, abs=1e-6)


def test_a_constant_column_has_no_strength():
    model = boltz.BoltzmannMachine(
        3, 1, units=["spin", boltz.Levels((7,)), zoo.THREE], rngs=nnx.Rngs(0)
    )
    found = strengths(zoo.shaken(model, 1), KEY).estimate.value
    assert not found[1].any()
    assert found[0, 2] > 0.05


def test_neither_many_levels_nor_rare_ones_raise_a_strength():
    def copied(size):
        """One column copies the other three times in ten."""
        return pair(0.3 * np.eye(size) / size + 0.7 / size**2, boltz.Categorical(size))

    assert [copied(size) for size in (2, 3, 12)] == pytest.approx([0.3] * 3, abs=1e-6)
    table = np.full((3, 3), 1e-9)
    table[:2, :2], table[2, 2] = 0.25, 1e-3  # two rare levels that always come together
    assert pair(table, zoo.THREE) < 0.005


def test_a_hidden_unit_that_a_column_fixes_is_not_passed_off_as_reliable(capsys):
    arrays = zoo.machine(4, 10, scale=0.8).to_arrays()
    arrays["weights"][0, 4] = arrays["weights"][4, 0] = 7
    arrays["bias"][[0, 4]] = -3.5
    exported(boltz.BoltzmannMachine.from_arrays(**arrays), "--strengths")
    output = capsys.readouterr()
    assert "all but fixes a hidden unit" in output.out
    assert "not reliable" in output.err


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        ("job_cook,age,pet=cat,job_clerk,pet=dog,job_none", ["job", "age", "pet"]),
        ("x_a,x,red,x_b,rose,x_c", ["x_a+x_b+x_c", "x", "red+rose"]),
    ],
)
def test_a_group_is_one_node(names, wanted):
    model = zoo.MATRIX["bm-groups"]()
    model.schema = boltz.Schema(6, tuple(names.split(",")))
    lines = exported(model)
    assert [(x["name_i"], x["name_j"]) for x in lines] == [*itertools.combinations(wanted, 2)]
    assert [x["signed"] for x in lines] == ["0", "0", "1"]
    found = [float(x["strength"]) for x in lines]
    np.testing.assert_allclose(found, enumerated(model)[np.triu_indices(3, 1)], atol=1e-6)


def test_the_terms_of_bits_have_the_strengths_beside_them():
    wanted, terms = enumerated(model := zoo.MATRIX["bm"]()), exported(model)
    assert len(terms) == 7 + 21
    for lines in ([x for x in terms if x["strength"]], exported(model, "--strengths")):
        found = {(int(x["i"]), int(x["j"])): float(x["strength"]) for x in lines}
        assert len(lines) == 6
        assert found == pytest.approx({ends: wanted[ends] for ends in found}, abs=1e-6)


def test_replicas_add_bounds_that_a_strength_can_reach():
    model, *replicas = (zoo.machine(6, 1, seed=x, groups=[[0, 3, 5], [2, 4]]) for x in range(4))
    model.replicas = replicas
    lines, upper = exported(model, "--level=0.8"), np.triu_indices(3, 1)
    reach = stats.t.ppf(0.9, 2) * np.std([enumerated(x) for x in replicas], 0, ddof=1)
    for name, sign in (("strength_lower", -1), ("strength_upper", 1)):
        wanted = (enumerated(model) + sign * reach)[upper].clip([0, 0, -1], 1)
        np.testing.assert_allclose([float(x[name]) for x in lines], wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: zoo.machine(3, 0, zoo.THREE, inputs=[0]), "has inputs"),
        (lambda: zoo.machine(1, 1, zoo.THREE), "one column"),
        (lambda: zoo.rbm(1025, 1), "2,050 values"),
        (lambda: boltz.FVSBN(3, rngs=nnx.Rngs(0)), "directed"),
    ],
    ids=["inputs", "one", "wide", "directed"],
)
def test_what_has_no_strengths_is_refused(build, message, capsys):
    boltz.save(build(), "m.safetensors")
    assert cli(["couplings", "--model=m.safetensors", "--output=c.csv", "--strengths"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("c.csv").exists()


def survey(n, seed=0):
    """Each column depends on one other, or on none, so the true network is a tree."""
    rng = np.random.default_rng(seed)

    def likely(chances):
        return (np.log(chances) + rng.gumbel(size=chances.shape)).argmax(1)

    z = rng.normal(size=n)
    trust = likely(np.exp(np.outer(-0.6 * z, np.arange(-2, 3)))) + 1
    smokes = rng.random(n) < special.expit(1.2 * z)
    job = likely(np.where(smokes[:, None], [6, 3, 1], [1, 3, 6]))
    columns = {
        "height": (170 + 9 * z).round(2),
        "trust": trust,
        "smokes": np.where(smokes, "yes", "no"),
        "visits": rng.poisson(2 * trust),
        "vote": np.where(rng.random(n) < np.where(smokes, 0.25, 0.75), 1, -1),
        "town": np.array([*"abcdefghijkl"])[likely(np.ones((n, 1)) * 0.7 ** np.arange(12))],
        "pet": np.array(["cat", "dog", "fish"])[likely(1 + 4 * np.eye(3)[job])],
    }
    return pandas.DataFrame(columns | {f"job_{x}": (job == i) * 1 for i, x in enumerate("abc")})


EDGES = {
    ("height", "trust"): -1,
    ("height", "smokes"): 1,
    ("trust", "visits"): 1,
    ("smokes", "vote"): -1,
    ("smokes", "job"): 0,
    ("pet", "job"): 0,
}


@pytest.mark.full
def test_the_default_model_of_a_survey_gives_its_network(capsys):
    survey(2000).to_csv("survey.csv", index=False)
    assert cli(["train", "--data=survey.csv", "--workdir=run", "--config.train.steps=600"]) == 0
    lines = {(x["name_i"], x["name_j"]): x for x in exported("run")}
    assert "Monte Carlo error" in capsys.readouterr().out
    assert len(lines) == 8 * 7 // 2
    found = {ends: float(x["strength"]) for ends, x in lines.items()}
    absent = max(abs(x) for ends, x in found.items() if ends not in EDGES)
    for ends, sign in EDGES.items():
        assert lines[ends]["signed"] == str(abs(sign))
        assert (sign or 1) * found[ends] > 2 * absent
