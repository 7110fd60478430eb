"""Entropy and heat capacity, against enumeration."""

import jax
import numpy as np
import pytest
import reference
import zoo
from flax import nnx
from scipy import special, stats

import boltz

NAN, TEMPERATURES = np.nan, [0.6, 1.0, 2.5]


def exact_entropy(model, given=()):
    exact = reference.Exact(model, given)
    volume = np.log(np.sqrt(2 * np.pi * np.e) * np.diag(exact.root)).sum()
    return special.entr(exact.p).sum() + volume


def exact_heat(model, temperatures, given=()):
    def at(temperature):
        exact = reference.Exact(model, given, temperature)
        goodness = reference.goodness(model, exact.states)
        variance = exact.p @ (goodness - exact.p @ goodness) ** 2
        return variance / temperature**2 + exact.real.sum() / 2  # equipartition

    return np.array([at(x) for x in temperatures])


VISIBLE = {
    "bits": lambda: zoo.machine(12, 0),
    "potts": zoo.MATRIX["potts"],
    "groups": lambda: zoo.machine(6, 0, groups=[[0, 3, 5], [2, 4]]),
    "table": lambda: zoo.machine(5, 0, zoo.TABLE, scale=0.4),
    "uncoupled table": lambda: zoo.machine(5, 0, zoo.TABLE, scale=0),
    "graph": lambda: zoo.graph(zoo.WHEEL, 7),
    "network": zoo.MATRIX["mlp-table"],
}


@pytest.mark.exactness
@pytest.mark.parametrize("name", VISIBLE)
def test_an_enumerated_entropy_is_exact(name, key):
    model = VISIBLE[name]()
    for given in (None, [NAN, NAN, 1] + [NAN] * (model.num_visible - 3)):
        found = boltz.entropy(model, key, given=given)
        assert (found.method, found.reliable) == ("exact", True)
        assert found.value == pytest.approx(exact_entropy(model, given or ()), abs=1e-6)


@pytest.mark.exactness
@pytest.mark.parametrize("name", sorted(set(zoo.MATRIX) - {"conv", "mlp", "blocks"}))
def test_an_enumerated_heat_capacity_is_exact(name, key):
    model = zoo.MATRIX[name]()
    for given in (None, [1] + [NAN] * (model.num_visible - 1)):
        found = boltz.heat_capacity(model, key, TEMPERATURES, given=given)
        assert found.method == "exact"
        truth = exact_heat(model, TEMPERATURES, given or ())
        np.testing.assert_allclose(found.value, truth, rtol=1e-5 if name in zoo.NETWORKS else 1e-9)


def test_the_parts_of_a_long_enumeration_are_pooled(key):
    n, k = 18, np.arange(19)
    goodness = (2 * k - n) ** 2 / 32 + (2 * k - n) / 8
    chances = special.softmax(np.log(special.comb(n, k)) + goodness)
    model = zoo.ferromagnet(n, 1 / 16, 1 / 8)
    entropy = special.entr(chances).sum() + chances @ np.log(special.comb(n, k))
    assert boltz.entropy(model, key).value == pytest.approx(entropy, 1e-10)
    variance = chances @ (goodness - chances @ goodness) ** 2
    assert float(boltz.heat_capacity(model, key, 1)) == pytest.approx(variance, 1e-10)


def test_independent_units_are_exact_at_any_size(key):
    bias = np.linspace(-6, 2, 300, dtype=np.float32)
    model = boltz.BoltzmannMachine.from_arrays(weights=np.zeros((300, 300)), bias=bias)
    bits = stats.bernoulli(special.expit(bias.astype(float)))
    entropy, heat = boltz.entropy(model, key), boltz.heat_capacity(model, key, [1])
    assert entropy.method == heat.method == "exact"
    assert entropy.value == pytest.approx(bits.entropy().sum())
    assert heat.value == pytest.approx([bits.var() @ bias**2])


@pytest.mark.exactness
def test_a_sampled_entropy_has_the_exact_one_in_its_interval(key):
    model = zoo.machine(12, 0, "spin", scale=0.4)
    for given in (None, [1] + [NAN] * 11):
        found = boltz.entropy(model, key, given=given, method="sample", num_samples=30_000)
        assert (found.method, found.reliable) == ("sample", True)
        assert found.lower < exact_entropy(model, given or ()) < found.upper < found.lower + 0.1


def test_an_annealed_entropy_is_the_sum_of_its_independent_parts(key):
    part = zoo.machine(10, 0, scale=0.5)
    weights, bias = reference.dense(part)
    model = boltz.BoltzmannMachine.from_arrays(
        weights=np.kron(np.eye(4), weights), bias=np.tile(bias, 4)
    )
    found = boltz.entropy(model, key, num_samples=30_000)
    assert (found.method, found.reliable) == ("anneal", True)
    assert found.lower < 4 * exact_entropy(part) < found.upper < found.lower + 0.2


@pytest.mark.exactness
@pytest.mark.parametrize("name", ["machine", pytest.param("network", marks=pytest.mark.full)])
def test_a_sampled_heat_capacity_covers_and_compiles_for_no_new_temperature(name, key, caplog):
    model = zoo.machine(12, 0, "spin", scale=0.4) if name == "machine" else zoo.MATRIX["blocks"]()
    options = {"method": "sample", "num_samples": 10_000}
    boltz.heat_capacity(model, key, [3], **options)
    temperatures = [1.5, 4, 2]
    with jax.log_compiles():
        found = boltz.heat_capacity(model, key, temperatures, **options)
    assert "Compiling" not in caplog.text
    truth = exact_heat(model, temperatures)
    assert (found.method, found.reliable) == ("sample", True)
    assert ((found.lower < truth) & (truth < found.upper)).all()
    assert (found.upper - found.lower < 0.2 * truth + 0.1).all()


def test_a_temperature_out_of_equilibrium_is_named(key):
    found = boltz.heat_capacity(
        zoo.ferromagnet(12, 0.5), key, [1, 50], method="sample", effort=3e6, num_samples=512
    )
    assert not found.reliable and found.detail.endswith("not confirmed at T = 1")


def test_mistakes_are_named(key):
    with pytest.raises(boltz.InputError, match="has 3 hidden units"):
        boltz.entropy(zoo.rbm(4, 3), key)
    with pytest.raises(boltz.InputError, match="Give their values with given"):
        boltz.entropy(zoo.machine(4, 0, inputs=[0]), key)
    with pytest.raises(boltz.InputError, match='method="sample"'):
        boltz.entropy(zoo.ferromagnet(50, 0.01), key, method="exact")
    directed = boltz.FVSBN(3, rngs=nnx.Rngs(0))
    with pytest.raises(boltz.InputError, match="prefix"):
        boltz.entropy(directed, key, given=[NAN, 1, NAN])
    with pytest.raises(boltz.InputError, match=r"boltz.Undirected"):
        boltz.heat_capacity(directed, key, [1])
    for temperatures, message in (([1, 0], r"temperatures\[1\] is 0"), ([], "one or more")):
        with pytest.raises(boltz.InputError, match=message):
            boltz.heat_capacity(zoo.machine(4, 0), key, temperatures)
