"""`audit` passes exact samples, and says what is wrong with others."""

import json
import runpy

import jax
import numpy as np
import pandas as pd
import pytest
import zoo
from flax import nnx
from project import ROOT
from reference import Exact
from scipy import signal

import boltz
from boltz.evaluation import audit_moments as moments
from boltz.evaluation.audit_reference import Averages, autocorrelation_times, errors

POWER = runpy.run_path(str(ROOT / "benchmarks/audit_power.py"))


def glass(**options):
    return zoo.machine(10, 0, "spin", **{"scale": 0.4, **options})


def audits(model, draw, count):
    return [boltz.audit(model, draw(seed), jax.random.key(seed)) for seed in range(count)]


@pytest.mark.exactness
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("bm-groups", marks=pytest.mark.full),
        "rbm-mixed",
        "dbm",
        pytest.param("potts", marks=pytest.mark.full),
        pytest.param("graph", marks=pytest.mark.full),
        "mlp",
    ],
)
def test_exact_samples_pass_and_twice_the_temperature_is_read(name, key):
    model = zoo.MATRIX[name]()
    assert boltz.audit(model, Exact(model).draw(2000), key).passed
    found = boltz.audit(model, Exact(model, temperature=2).draw(2000)[:, : model.num_visible], key)
    assert found.verdict == "failed"
    assert 1.3 < found.effective_temperature.lower < 2 < found.effective_temperature.upper < 3.5
    assert found.moments.num_beyond > found.moments_at_temperature.num_beyond == 0


@pytest.mark.exactness
@pytest.mark.full
def test_gaussian_units_are_audited_by_chains(key):
    model = zoo.MATRIX["rbm-gaussian"]()
    found = boltz.audit(model, Exact(model, temperature=0.5).draw(2000)[:, :4], key)
    assert (found.reference.method, found.moments.num_pairs) == ("chains", 10)
    assert 0.45 < found.effective_temperature.lower < 0.5 < found.effective_temperature.upper < 0.55
    assert found.moments_at_temperature.num_beyond == 0
    with pytest.raises(boltz.InputError, match="Gaussian, but its column holds only bits"):
        boltz.audit(model, np.eye(40, 4), key)


@pytest.mark.exactness
@pytest.mark.parametrize(
    "truth",
    [
        0.2,
        pytest.param(0.5, marks=pytest.mark.full),
        pytest.param(0.9, marks=pytest.mark.full),
        1.1,
        5,
    ],
)
def test_the_temperature_is_the_likeliest_one(truth, key):
    samples = Exact(glass(), temperature=truth).draw(4000)
    found = boltz.audit(glass(), samples, key)
    heat = found.effective_temperature
    assert not found.passed
    assert heat.lower < truth < heat.upper
    assert not heat.lower < 1 < heat.upper
    assert ("too hot" if truth > 1 else "too cold") in " ".join(found.reasons)

    def likelihood(temperature):
        goodness = np.mean(glass().goodness(samples)) / temperature
        return goodness - Exact(glass(), temperature=temperature).log_z

    step = (heat.upper - heat.lower) / 2
    assert likelihood(heat.value) > max(likelihood(heat.value + x) for x in (-step, step))


@pytest.mark.exactness
def test_errors_are_in_standard_errors():
    exact = Exact(glass())
    found = audits(glass(), lambda seed: exact.draw(500, seed), 30)
    assert all(x.passed for x in found)
    assert 0.85 < np.mean([x.moments.rms for x in found]) < 1.1
    assert 0.65 < np.std([x.effective_temperature.error for x in found]) < 1.3


def test_rare_moments_raise_no_alarm():
    model = boltz.BoltzmannMachine.from_arrays(
        weights=np.zeros((10, 10)), bias=np.linspace(-9, -2, 10)
    )
    exact = Exact(model)
    assert all(x.passed for x in audits(model, lambda seed: exact.draw(300, seed), 15))
    twice = Averages.of(np.arange(100) < 2, 1)
    assert errors(twice, Averages.of(np.arange(10**5) < 1, 1)) < 2


def test_a_wrong_coupling_is_named_and_no_temperature_excuses_it(key):
    arrays = glass(scale=0.2).to_arrays()
    arrays["weights"][[2, 7], [7, 2]] += 0.4
    other = boltz.BoltzmannMachine.from_arrays(**arrays)
    found = boltz.audit(glass(scale=0.2), Exact(other, temperature=1.5).draw(4000), key)
    assert found.moments_at_temperature.worst[0].columns == (2, 7)
    assert found.moments_at_temperature.worst[0].name == "x[2] * x[7]"
    assert "does not account" in found.reasons[-1]


@pytest.mark.parametrize(
    ("model", "samples", "cause", "passed"),
    [
        (zoo.ferromagnet(10, 0), Exact(zoo.ferromagnet(10, 0)).draw(500), "flat", True),
        (zoo.ferromagnet(10, 0, 12), np.ones((500, 10)), "highest goodness", True),
        (zoo.ferromagnet(10, 0, 1), np.ones((500, 10)), "highest goodness", False),
        (glass(), Exact(zoo.ferromagnet(10, 0)).draw(500), "told from uniform noise", False),
        (glass(), Exact(glass(), temperature=-1).draw(500), "Check the sign", False),
    ],
    ids=["flat", "frozen", "ground states", "noise", "wrong sign"],
)
def test_an_undefined_temperature_says_why(model, samples, cause, passed, key):
    found = boltz.audit(model, samples, key)
    assert (found.effective_temperature.value, found.passed) == (None, passed)
    assert cause in found.effective_temperature.detail
    assert cause in str(found)
    json.dumps(found.to_dict(), allow_nan=False)


@pytest.mark.exactness
@pytest.mark.parametrize("bias", [pytest.param(0, marks=pytest.mark.full), 0.2])
def test_a_missing_mode_is_found_with_its_share(bias, key):
    model = zoo.ferromagnet(10, 0.5, bias)
    exact = Exact(model)
    samples, share = exact.draw(4000), exact.p[exact.states.sum(1) < 0].sum()
    assert boltz.audit(model, samples, key).passed
    found = boltz.audit(model, samples[samples.sum(1) > 0], key)
    (mode,) = found.missed_modes
    assert (mode.state, mode.samples_share) == ((-1,) * 10, 0)
    assert abs(mode.reference_share - share) < 4 * np.sqrt(share / found.reference.count)


def test_modes_in_the_wrong_share_fail_even_if_the_rows_are_grouped(key):
    model = zoo.ferromagnet(10, 0.25)
    up = Exact(model).draw(2000)
    up = up * np.where(up.sum(1) < 0, -1, 1)[:, None]
    assert boltz.audit(model, np.vstack([up[:1000], -up[1000:]]), key).passed
    found = boltz.audit(model, np.vstack([up[:1300], -up[1300:]]), key)
    assert [x.status for x in found.modes] == ["wrong share"] * 2
    assert abs(found.effective_temperature.error) < 3


@pytest.mark.full
def test_tempering_finds_the_lesser_mode_of_200_spins(key):
    case = POWER["unequal"]()
    samples = case.draw(np.random.default_rng(0), 600, 1)
    found = boltz.audit(case.model, samples[samples.sum(1) > 0], key, num_reference=1024)
    assert found.verdict == "failed"
    assert "Tempering" in found.reference.detail
    (mode,) = found.missed_modes
    assert mode.reference_share == pytest.approx(1 - 0.73584, abs=0.06)
    assert found.effective_temperature.lower < 1 < found.effective_temperature.upper

    unsure = boltz.audit(case.model, samples, key, effort=10**6)
    assert (unsure.verdict, unsure.passed, unsure.reference.reliable) == ("undecided", False, False)


def test_a_reference_out_of_equilibrium_decides_nothing(key):
    found = boltz.audit(zoo.ferromagnet(22, 0.5), np.ones((50, 22)), key, effort=1)
    assert (found.verdict, found.passed, found.reference.reliable) == ("undecided", False, False)


def test_a_slow_chain_passes_unless_it_is_called_independent(key):
    chain = POWER["sticky"](Exact(glass()).draw(6000), np.random.default_rng(0), 30)
    found = boltz.audit(glass(), chain, key)
    assert found.passed
    assert 6000 / 90 < found.samples.effective_size < 6000 / 25
    assert not boltz.audit(glass(), chain, key, independent=True).passed


@pytest.mark.parametrize("temperature", [1, 1.1])
def test_calls_that_are_each_sorted_by_energy_lose_no_power(temperature, key):
    calls = Exact(glass(), temperature=temperature).draw(4000).reshape(20, 200, 10)
    reads = np.vstack([x[np.argsort(-np.asarray(glass().goodness(x)))] for x in calls])
    found = boltz.audit(glass(), reads, key)
    assert (found.passed, found.samples.effective_size) == (temperature == 1, 4000)


@pytest.mark.parametrize(("time", "num_chains"), [(1, 1), (10, 1), (10, 32), (1.5, 32)])
def test_autocorrelation_times_err_on_the_long_side(time, num_chains):
    noise = np.random.default_rng(0).normal(size=(2**14 // num_chains + 100, num_chains, 3))
    traces = signal.lfilter([1], [1, (1 - time) / (1 + time)], noise, axis=0)[100:]
    found = autocorrelation_times(traces.reshape(-1, 3))
    assert ((0.9 * time <= found) & (found <= (2 * time if time > 1 else 1))).all()


def test_counts_are_samples_however_many(key):
    exact, random = Exact(glass()), np.random.default_rng(0)
    found = boltz.audit(glass(), exact.states, key, counts=random.multinomial(10**10, exact.p))
    assert found.passed
    assert found.effective_temperature.upper - found.effective_temperature.lower < 0.02
    frame = pd.DataFrame(exact.states).iloc[:, ::-1]
    frame = frame.assign(energy=0.0, num_occurrences=random.multinomial(900, exact.p))
    found = boltz.audit(glass(), frame, key)
    assert (found.passed, found.samples.count) == (True, 900)


def test_a_sample_set_is_matched_by_its_labels(key):
    dimod = pytest.importorskip("dimod")
    arrays = zoo.graph(zoo.WHEEL, 7, 4).to_arrays()
    model = boltz.GraphMachine.from_edges(**arrays, labels=[*"gfedcba"])

    def sample_set(labels):
        return dimod.SampleSet.from_samples((Exact(model).draw(900), labels), "SPIN", 0).aggregate()

    found = boltz.audit(model, sample_set([*"gfedcba"]), key)
    assert (found.passed, found.samples.count) == (True, 900)
    assert found.moments.worst[0].name[0] in "abcdefg"
    with pytest.raises(boltz.InputError, match="no column 'e'"):
        boltz.audit(model, sample_set([*"gfxdcba"]), key)


def test_a_sample_set_is_not_misplaced_by_names_that_look_like_its_variables(key):
    dimod = pytest.importorskip("dimod")
    named = glass()
    named.schema = boltz.Schema(10, names=tuple("9876543210"))
    labels = [1, "1", 2, "2", "x", 0, (0, 1)]
    graph = boltz.GraphMachine.from_edges(**zoo.graph(zoo.WHEEL, 7, 4).to_arrays(), labels=labels)
    for model, variables in ((named, range(10)), (graph, labels)):
        reads = dimod.SampleSet.from_samples((Exact(model).draw(900), variables), "SPIN", 0)
        assert boltz.audit(model, reads, key).passed
    with pytest.raises(boltz.InputError, match='2 of the model\'s units are called "1"'):
        boltz.audit(graph, reads.to_pandas_dataframe().rename(columns=str), key)


def test_a_hot_sampler_that_is_stuck_in_the_best_mode_is_not_simply_called_cold(key):
    model = zoo.ferromagnet(10, 0.4, 0.05)
    samples = Exact(model, temperature=1.1).draw(4000)
    found = boltz.audit(model, samples[samples.sum(1) > 0], key)
    assert found.effective_temperature.upper < 1
    assert "shares of the modes can move it" in found.reasons[1]


def test_a_large_model_has_its_strongest_pairs_among_a_bounded_number():
    model = boltz.GraphMachine.lattice((100, 100), weights=np.arange(20000) / 1e4)
    pairs = moments.pairs_of(model.structure(), 10**4, np.random.default_rng(0))
    assert len(pairs) <= moments.NUM_PAIRS
    assert {*map(tuple, np.sort(model.edges[-8000:], 1))} <= {*map(tuple, pairs)}
    states = np.random.default_rng(0).choice([-1.0, 1.0], (200, 10**4))
    products = states[:, pairs[:, 0]] * states[:, pairs[:, 1]]
    found = moments.averages(states, pairs, 200)
    np.testing.assert_allclose(found.mean[10**4 :], products.mean(0), atol=1e-12)


def test_the_strongest_pairs_of_a_deep_model_come_from_every_layer():
    arrays = zoo.dbm(1200, (10, 5), scale=0.01).to_arrays()
    arrays["weights"][1] += 1
    structure = boltz.DBM.from_arrays(**arrays).structure()
    pairs = moments.pairs_of(structure, 1215, np.random.default_rng(0))
    assert ((pairs[:, 0] // 10 == 120) & (pairs[:, 1] >= 1210)).sum() == 10 * 5


def _with(value):
    return np.where(np.arange(500).reshape(50, 10) == 33, value, 1)


@pytest.mark.parametrize(
    ("model", "samples", "options", "message"),
    [
        (glass, np.ones((50, 9)), {}, "9 columns, but the model has 10 .* wrong width"),
        (glass, np.ones(10), {}, "must be a table"),
        (glass, _with(0), {}, r"samples\[3, 3\]: found 0, .* spin.* 2 \* x - 1"),
        (glass, _with(0).astype(bool), {}, "found 0, .* spin"),
        (glass, _with(np.nan), {}, r"samples\[3, 3\]: the entry is unknown"),
        (glass, np.ones((19, 10)), {}, "19 samples, which is too few"),
        (glass, np.ones((0, 10)), {}, "0 samples, which is too few"),
        (glass, _with(1), {"counts": np.full(50, 0.02)}, "whole counts"),
        (glass, _with(1), {"weights": np.full(50, 2)}, "takes no weights.*--counts"),
        (glass, _with(1), {"num_reference": 5}, "num_reference is 5"),
        (lambda: zoo.machine(10, 0), _with(-1), {}, r"found -1, .* binary.* \(x \+ 1\) / 2"),
        (lambda: zoo.machine(10, 0, ["binary", "spin"] * 5), _with(0), {}, "columns of this type"),
        (lambda: zoo.potts(10, 3), _with(-1), {}, "categorical, with the codes 0 to 2"),
        (lambda: zoo.potts(5, 2), _with(0), {}, "one-hot"),
        (lambda: zoo.machine(10, 0, inputs=[0]), _with(1), {}, "has inputs"),
        (lambda: boltz.FVSBN(10, rngs=nnx.Rngs(0)), _with(1), {}, "directed model"),
    ],
)
def test_bad_input_is_named(model, samples, options, message, key):
    with pytest.raises(boltz.InputError, match=message):
        boltz.audit(model(), samples, key, **options)
