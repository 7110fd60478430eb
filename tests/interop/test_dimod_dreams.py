"""A dimod sampler as the source of dreams."""

import dimod
import jax
import numpy as np
import pytest
import reference as ref
import zoo
from dwave import samplers
from dwave.samplers import SimulatedAnnealingSampler, TreeDecompositionSampler
from scipy import optimize, special

import boltz
from boltz.interop.dimod import BoltzSampler, Dreams, from_bqm, to_bqm

EDGES, LABELS = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)], ("d", 9, (0, 1), 0)


def planted(units="spin"):
    return zoo.graph(EDGES, 4, scale=0.6, units=units, labels=LABELS)


def fresh(units="spin"):
    return boltz.GraphMachine.from_edges(
        edges=EDGES, weights=0, bias=np.zeros(4), units=units, labels=LABELS
    )


def dreamed(dreams, model, key, count=4000):
    return np.asarray(dreams.step(key, model, dreams.init(key, model, count))[0].states)


class Hardware(dimod.Sampler):
    """Draws at β = 3, and answers in bits, aggregated, sorted, and a tenth short."""

    parameters = properties = None

    def __init__(self, calls=np.inf):
        self.parameters = {"num_reads": [], "auto_scale": []}
        self.calls, self.rng = calls, np.random.default_rng(0)

    def sample(self, bqm, num_reads=1, auto_scale=True):
        assert not auto_scale
        if (calls := self.calls) <= 0:
            raise TimeoutError("out of credit")
        self.calls = calls - 1
        every = dimod.ExactSolver().sample(bqm).change_vartype("BINARY")
        counts = self.rng.multinomial(0.9 * num_reads, special.softmax(-3 * every.record.energy))
        seen = (every.record.sample[counts > 0, ::-1], list(every.variables)[::-1])
        options = {"num_occurrences": counts[counts > 0], "sort_labels": False}
        return dimod.SampleSet.from_samples(seen, "BINARY", energy=0, **options)


SOURCES = {
    "annealer": lambda: Dreams(SimulatedAnnealingSampler()),
    "annealer at 4": lambda: Dreams(SimulatedAnnealingSampler(), beta=4, num_sweeps=100),
    "own range": lambda: Dreams(SimulatedAnnealingSampler(), beta_range=(2, 2), num_sweeps=50),
    "own schedule": lambda: Dreams(SimulatedAnnealingSampler(), beta_schedule=[0.5] * 50),
    "dimod's annealer": lambda: Dreams(dimod.SimulatedAnnealingSampler(), num_reads=1000),
    "composite": lambda: Dreams(dimod.TrackingComposite(SimulatedAnnealingSampler())),
    "tree": lambda: Dreams(TreeDecompositionSampler(), beta=2),
    "exact solver": lambda: Dreams(dimod.ExactSolver(), beta=2),
    "hardware": lambda: Dreams(Hardware(), beta=3),
    "boltz": lambda: Dreams(BoltzSampler(), temperature=2, num_sweeps=50),
}


@pytest.mark.exactness
@pytest.mark.parametrize("name", SOURCES)
def test_the_dreams_are_the_models_own(name, key):
    mixed = zoo.rbm(2, 2, "binary", "spin", scale=0.5)
    for model in (planted(), mixed):
        assert ref.Exact(model).p_value(dreamed(SOURCES[name](), model, key)) > ref.THRESHOLD


@pytest.mark.exactness
def test_a_wrong_beta_gives_other_dreams(key):
    states = dreamed(Dreams(Hardware(), beta=2.4), planted(), key)
    assert ref.Exact(planted()).p_value(states) < ref.THRESHOLD


@pytest.mark.exactness
@pytest.mark.parametrize("units", ["spin", "binary"])
@pytest.mark.full(beyond=1)
def test_training_on_the_simulated_annealer_reaches_the_exact_fit(units):
    rows, states = ref.exact_rows(planted(units), 1000), ref.all_states(planted(units))
    table, seen = (np.hstack([x[:, np.array(EDGES)].prod(-1), x]) for x in (states, rows))

    def loss(theta):
        return special.logsumexp(table @ theta) - seen.mean(0) @ theta

    best, dreams = optimize.minimize(loss, np.zeros(9)), Dreams(SimulatedAnnealingSampler())
    data, options = {"train": rows, "valid": rows}, {"weight_decay": 0, "validations": 1}
    model = boltz.fit(fresh(units), data, dream=dreams, steps=500, **options).model
    # The planted model itself is expected to fall short by 9 / 2,000.
    assert loss(np.append(model.weights[...], model.bias[...])) - best.fun < 5e-4
    assert (dreams.num_calls, model.labels) == (501, LABELS)


def test_the_key_seeds_each_call_and_a_compiled_step_gives_the_same_reads(key):
    sampler = dimod.TrackingComposite(SimulatedAnnealingSampler())
    model, dreams = zoo.machine(100, 0, scale=0.1), Dreams(sampler, num_reads=8, seed=5)
    state = dreams.init(key, model, 256)
    assert not sampler.inputs
    first, diagnostics = dreams.step(key, model, state)
    assert first.states.shape == (8, 100) and diagnostics["reads"] == 8
    assert (dreams.step(jax.random.key(1), model, state)[0].states != first.states).any()
    np.testing.assert_array_equal(jax.jit(dreams.step)(key, model, state)[0].states, first.states)
    assert sampler.input["bqm"] == to_bqm(model)
    assert len(sampler.inputs) == dreams.num_calls == 3
    assert (dreamed(Dreams(sampler, num_reads=8, seed=6), model, key) != first.states).any()


def test_a_node_or_an_edge_that_the_sampler_lacks_is_named_before_any_call(key):
    inner, pairs = dimod.TrackingComposite(dimod.RandomSampler()), to_bqm(planted()).quadratic
    rows = np.ones((20, 4))
    for nodes, edges, message in (
        (LABELS, [x for x in pairs if set(x) != {"d", 9}], r"edge \('d', 9\), which Structure"),
        (LABELS[1:], [], "node 'd', which"),
    ):
        with pytest.raises(boltz.InputError, match=message):
            boltz.fit(fresh(), rows, dream=Dreams(dimod.StructureComposite(inner, nodes, edges)))
    line = Dreams(dimod.StructureComposite(inner, [0, 1, 2], [(0, 1), (1, 2)]))
    with pytest.raises(boltz.InputError, match="has the edge"):
        dreamed(line, zoo.machine(3, 0), key)
    assert not inner.inputs
    assert dreamed(line, from_bqm(dimod.BQM.from_ising({}, {(1, 2): 1})), key, 5).shape == (5, 2)


def test_a_failure_or_an_unsuitable_part_is_named(key):
    with pytest.raises(boltz.InputError, match="Hardware failed in call 1: Timeout") as failure:
        dreamed(Dreams(Hardware(calls=0)), planted(), key)
    assert isinstance(failure.value.__cause__, TimeoutError)
    with pytest.raises(boltz.InputError, match="NullSampler returned no samples"):
        dreamed(Dreams(dimod.NullSampler()), planted(), key)
    with pytest.raises(boltz.InputError, match="categories"):
        boltz.fit(zoo.potts(2, 3), np.ones((20, 2)), dream=Dreams(Hardware()))
    with pytest.raises(boltz.InputError, match="must be an object with sample"):
        Dreams(SimulatedAnnealingSampler)


@pytest.mark.full
def test_a_failed_call_loses_no_step_and_the_run_resumes_bit_for_bit(tmp_path):
    class Failing(SimulatedAnnealingSampler):
        left = 0

        def sample(self, bqm, **parameters):
            if not self.left:
                raise TimeoutError("out of credit")
            self.left -= 1
            return super().sample(bqm, **parameters)

    def fit(calls, **options):
        sampler.left = calls
        return boltz.fit(fresh(), rows, dream=sampler, steps=250, validations=1, **options)

    sampler, rows = Failing(), ref.exact_rows(planted(), 1000)
    for calls in (0, 6):  # the first fails in a record, and the second between two
        with pytest.raises(boltz.InputError, match="TimeoutError: out of credit") as failure:
            fit(calls, workdir=tmp_path)
        assert failure.value.run.step == calls
    resumed = fit(245, workdir=tmp_path)
    assert sampler.left == 0
    assert ref.same_parameters(resumed.model, fit(251).model)


def test_a_sampler_that_uses_jax_trains_replicas_after_a_start_that_needs_no_reads():
    dreams, rows = Dreams(BoltzSampler(), num_sweeps=20), ref.exact_rows(planted(), 1000)
    options = {"steps": 40, "validations": 1, "bootstrap": 2, "pseudolikelihood_start": 0.5}
    run = boltz.fit(fresh(), rows, dream=dreams, **options)
    assert dreams.num_calls == 3 * 20 + 1  # and one for the last record
    assert run.history[-1]["dream_reads"] == 256
    for model in (run.model, *run.model.replicas):
        errors = np.abs(model.weights[...] - planted().weights[...])
        assert errors.mean() < 0.75 * np.abs(planted().weights[...]).mean()


@pytest.mark.parametrize("name", ["TabuSampler", "SteepestDescentSampler", "PlanarGraphSolver"])
def test_an_optimiser_is_refused_as_a_source_of_dreams(name):
    optimiser = getattr(samplers, name)()
    for sampler in (optimiser, dimod.TrackingComposite(optimiser)):
        with pytest.raises(boltz.InputError, match="seeks ground states"):
            Dreams(sampler)
