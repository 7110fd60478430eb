"""Models and samples to and from dimod, and boltz as its sampler."""

import unittest

import dimod
import dimod.testing
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from scipy import special

import boltz
from boltz.interop.dimod import BoltzSampler, from_bqm, to_bqm, to_rows

MODELS = {
    "bits": lambda: zoo.machine(3, 2),
    "spins": lambda: zoo.machine(3, 2, "spin"),
    "mixed": lambda: zoo.machine(3, 2, ["spin", "binary", "spin"]),
    "rbm": lambda: zoo.rbm(3, 2, "spin", "binary"),
    "dbm": lambda: zoo.dbm(2, (2, 1, 2)),
    "graph": lambda: zoo.graph([(3, 0), (0, 1), (1, 3)], 5, 3),
    "no edges": lambda: boltz.GraphMachine.from_edges(edges=[], weights=0, bias=[1, -2]),
}


def problem(vartype):
    linear = {5: 0.3, "a": -0.7, (0, 1): 0.2, 0: 0.5}
    quadratic = {(5, "a"): -0.8, ((0, 1), 5): 0.6, ("a", (0, 1)): 0.4}
    return dimod.BinaryQuadraticModel(linear, quadratic, 123.456, vartype)


def energies(bqm, states, labels):
    return bqm.energies((np.where(states > 0, 1, min(bqm.vartype.value)), labels))


@pytest.mark.exactness
@pytest.mark.parametrize("vartype", [None, "SPIN", dimod.BINARY])
@pytest.mark.parametrize("name", MODELS)
def test_a_models_energy_is_minus_its_goodness_over_beta(name, vartype):
    model = MODELS[name]()
    exact, bqm = ref.Exact(model), to_bqm(model, vartype=vartype, beta=2.5, offset=-7)
    bits = vartype is dimod.BINARY or (vartype is None and name in ("bits", "dbm"))
    assert bqm.vartype is (dimod.BINARY if bits else dimod.SPIN)
    found = energies(bqm, exact.states, range(model.columns.size))
    np.testing.assert_allclose(found, -ref.goodness(model, exact.states) / 2.5 - 7, atol=1e-12)
    np.testing.assert_allclose(special.softmax(-2.5 * found), exact.p, rtol=1e-10)


@pytest.mark.exactness
@pytest.mark.parametrize("units", [None, "spin", "binary"])
@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_every_state_has_dimods_probability_and_gets_its_energy_back(vartype, units, key, tmp_path):
    bqm = problem(vartype)
    model = from_bqm(bqm, visible=[0, "a"], beta=1.5, units=units)
    assert bqm == problem(vartype)
    assert (model.labels, model.num_visible) == ((0, "a", 5, (0, 1)), 2)
    assert model.units == model.hidden_units == (units or vartype.lower())
    states = dimod.ExactSolver().sample(bqm)
    goodness = np.asarray(model.goodness(to_rows(states, model, hidden=True)))
    ours = np.exp(goodness - boltz.log_partition(model, key).value)
    np.testing.assert_allclose(ours, special.softmax(-1.5 * states.record.energy), rtol=2e-6)
    boltz.save(model, tmp_path)
    back = to_bqm(boltz.load(tmp_path), vartype=vartype, beta=1.5)
    np.testing.assert_allclose(back.energies(states), states.record.energy, rtol=0, atol=1e-6)


def test_a_positive_bias_is_a_negative_one_in_dimod():
    model = boltz.GraphMachine.from_edges(edges=[(0, 1)], weights=0, bias=[1, 0], labels=["a", 0])
    bqm = to_bqm(model)
    assert (dict(bqm.linear), bqm.offset, bqm.num_interactions) == ({"a": -1, 0: 0}, 0, 1)


def test_a_sample_set_becomes_rows_in_the_models_order_and_units():
    model = from_bqm(problem("SPIN"), visible=["a", 0])
    samples = dimod.SampleSet.from_samples(
        ([[1, 0, 0, 1], [0, 1, 1, 1], [1, 1, 1, 1]], [0, 5, "a", (0, 1)]),
        "BINARY",
        energy=0,
        num_occurrences=[1, 2, 0],
    )
    assert to_rows(samples, model).tolist() == [[-1, 1], [1, -1], [1, -1]]
    assert to_rows(samples, model, hidden=True)[0].tolist() == [-1, 1, -1, 1]
    with pytest.raises(boltz.InputError, match="no variable 'a'"):
        to_rows(samples.relabel_variables({"a": "b"}, inplace=False), model)
    samples.record.sample[1] = -1
    with pytest.raises(boltz.InputError, match=r"Sample 1 has -1 for the variable 'a'.*BINARY"):
        to_rows(samples, model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: to_bqm(zoo.potts(2, 3)), "categories"),
        (lambda: to_bqm(zoo.rbm(2, 1, zoo.REAL)), "Gaussian"),
        (lambda: to_bqm(zoo.mlp(3)), "a network"),
        (lambda: to_bqm(boltz.FVSBN(3, rngs=nnx.Rngs(0))), "directed"),
        (lambda: to_bqm(zoo.rbm(2, 1), vartype="INTEGER"), "vartype is 'INTEGER'"),
        (lambda: to_bqm(zoo.rbm(2, 1), beta=0), "beta is 0"),
        (lambda: from_bqm({(0, 1): 1}), "from_qubo"),
        (lambda: from_bqm(dimod.BQM("SPIN")), "is empty"),
        (lambda: from_bqm(problem("SPIN"), visible=["z"]), "'z', which is not in"),
        (lambda: from_bqm(dimod.BQM.from_ising({"a": np.nan}, {})), "bias of 'a' is nan"),
        (lambda: from_bqm(dimod.BQM.from_ising({}, {("a", "b"): 1e40})), "finite in float32"),
        (lambda: to_rows(np.ones((2, 2)), zoo.rbm(2, 1)), "must be a SampleSet"),
    ],
)
def test_what_cannot_be_converted_is_named(call, message):
    with pytest.raises(boltz.InputError, match=message):
        call()


class Brief(BoltzSampler):
    """Spares each of dimod's problems the trials for equilibrium."""

    def sample(self, bqm, **parameters):
        return super().sample(bqm, num_sweeps=2, **parameters)


@dimod.testing.load_sampler_bqm_tests(Brief)
class TestDimodsOwnProblems(unittest.TestCase):
    def test_the_interface(self):
        dimod.testing.assert_sampler_api(BoltzSampler())


@pytest.mark.exactness
@pytest.mark.parametrize(
    ("vartype", "options", "beta"),
    [
        ("SPIN", {}, 1),
        ("BINARY", {"beta": 2, "num_sweeps": 30}, 2),
        ("SPIN", {"temperature": 2, "num_sweeps": 30}, 0.5),
        ("SPIN", {"beta": 0, "num_sweeps": 1}, 0),
        ("BINARY", {"beta_schedule": [0, 1, *[3] * 28]}, 3),
    ],
)
def test_the_sampler_draws_from_the_boltzmann_distribution(vartype, options, beta):
    bqm = problem(vartype)
    samples = BoltzSampler().sample(bqm, num_reads=4000, seed=0, **options)
    dimod.testing.assert_sampleset_energies(samples, bqm)
    model = from_bqm(bqm)
    rows = to_rows(samples, model)
    assert len(rows) == 4000
    assert ref.Exact(model, temperature=1 / max(beta, 1e-9)).p_value(rows) > ref.THRESHOLD
    assert ref.Exact(model, temperature=1 / (1.25 * beta + 0.1)).p_value(rows) < ref.THRESHOLD


def test_annealing_a_sparse_problem_finds_its_ground_state():
    signs = np.random.default_rng(0).choice([-1, 1], 69)
    couplings = {(f"q{i}", f"q{i + 1}"): sign for i, sign in enumerate(signs)}
    options = {"num_reads": 16, "seed": 0, "beta_range": (0.1, 6), "num_sweeps": 4000}
    assert BoltzSampler().sample_ising({}, couplings, **options).first.energy == -69


def test_a_seed_fixes_the_reads_and_chains_start_where_they_are_told():
    def reads(**options):
        options = {"num_reads": 4000, "num_sweeps": 30} | options
        return BoltzSampler().sample(problem("SPIN"), **options).record.sample

    np.testing.assert_array_equal(reads(seed=2**40), reads(seed=2**40))
    assert (reads(seed=2**40) != reads(seed=0)).any() and (reads() != reads()).any()
    starts = [{0: 1, "a": 0, 5: 0, (0, 1): 1}, {0: 0, "a": 1, 5: 0, (0, 1): 0}]
    samples = BoltzSampler().sample(problem("SPIN"), initial_states=starts, num_sweeps=0)
    wanted = [{label: 2 * x - 1 for label, x in start.items()} for start in starts]
    assert [dict(x) for x in samples.samples(sorted_by=None)] == wanted
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning):
        reads(annealing_time=20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_reads": 0}, "num_reads is 0"),
        ({"beta": 1, "temperature": 1}, "Both beta and temperature"),
        ({"beta_range": (0, 1)}, "beta_range is 0"),
        ({"beta_schedule": [1, -1]}, "end above 0"),
        ({"beta_schedule": [1, 2], "num_sweeps": 3}, "Leave num_sweeps unset"),
        ({"initial_states": {"z": 1}}, "initial_states cannot be used"),
    ],
)
def test_a_bad_parameter_is_named(options, message):
    with pytest.raises(boltz.InputError, match=message):
        BoltzSampler().sample(problem("SPIN"), **options)
