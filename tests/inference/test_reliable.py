"""When an annealed estimate is called reliable, and when it must not be."""

import contextlib

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from cases import only
from flax import nnx
from scipy import special

import boltz
from boltz.core.coding import Rows
from boltz.inference import adaptive, exact, overdispersed
from boltz.inference import effort as efforts
from boltz.inference.effort import Meter
from boltz.inference.marginal import log_marginal
from boltz.inference.validation import validate

pytestmark = pytest.mark.exactness

NARROW = 74.3214
SIGNS = np.random.default_rng(0).choice([-1, 1], (100, 1))


def as_machine(rbm, num_visible):
    weights, bias = ref.dense(rbm)
    units = ["spin"] * 100 + ["binary"] * (num_visible - 100)
    return boltz.BoltzmannMachine.from_arrays(
        weights=weights, bias=bias, units=units, hidden_units="binary"
    )


@pytest.mark.parametrize("form", only(["signs"], ["plain", "signs", "dense", "visible"]))
def test_a_narrow_mode_is_found(form, key):
    model = zoo.narrow_mode(1 if form == "plain" else SIGNS)
    if form in ("dense", "visible"):
        model = as_machine(model, 100 + (form == "visible"))
    estimate = boltz.log_partition(model, key, method="anneal", effort=2e8)
    assert estimate.reliable
    assert estimate.lower < NARROW < estimate.upper < estimate.lower + 0.2


@pytest.mark.parametrize("effort", [1, 1e6, 3e6, 1e7, 3e7])
def test_no_effort_gives_a_confident_wrong_number(effort, key):
    estimate = boltz.log_partition(zoo.narrow_mode(SIGNS), key, method="anneal", effort=effort)
    assert estimate.lower < NARROW < estimate.upper


@pytest.fixture
def blind(monkeypatch):
    """No overdispersed start finds the narrow mode, and no path is built to it."""
    planned, routes_to = overdispersed.plan, adaptive.routes_to

    def from_noise(space, key, count):
        plan = planned(space, key, count)
        return overdispersed.Plan(0 * plan.states, 0 * plan.release, 0 * plan.cold + 1)

    monkeypatch.setattr(overdispersed, "plan", from_noise)
    monkeypatch.setattr(adaptive, "routes_to", lambda *given: (routes_to(*given)[0], None))


@pytest.mark.parametrize("source", ["init", "scored", "training chains"])
def test_one_start_in_a_missed_mode_is_enough_to_object(source, blind, key):
    model, options = zoo.narrow_mode(SIGNS), {"method": "anneal", "effort": 3e7}
    fooled = boltz.log_partition(model, key, **options)
    assert (fooled.reliable, round(fooled.value, 1)) == (True, 69.3)
    rows = np.random.default_rng(1).choice([-1, 1], (3000, 100))
    rows[1234] = SIGNS[:, 0]
    if source == "scored":
        estimate = boltz.log_likelihood(model, rows, key, **options)
    elif source == "init":
        estimate = boltz.log_partition(model, key, init=rows, **options)
    else:
        model.ladder = boltz.Ladder(
            chains=np.column_stack([rows, np.arange(3000) == 1234])[1100:1300]
        )
        estimate = boltz.log_partition(model, key, **options)
    assert not estimate.reliable
    assert f"from {source if ' ' in source else 'rows'} end" in estimate.detail
    assert "not reliable" in str(estimate)
    assert estimate.upper - estimate.lower > 5


def test_a_narrow_mode_of_the_hidden_units_is_not_trusted(key, monkeypatch):
    monkeypatch.setattr(exact, "LEAST_SWEEPS", 0)
    weights, bias = ref.dense(zoo.narrow_mode(SIGNS))
    model = boltz.BoltzmannMachine.from_arrays(
        weights=weights, bias=bias, units=["spin"] * 100, hidden_units="binary"
    )
    rows = Rows(model.coding(), np.full((4, 100), np.nan))
    estimate = log_marginal(model.structure(), key, rows, Meter(10**7))
    assert not estimate.reliable
    assert estimate.lower < NARROW < estimate.upper


@pytest.mark.parametrize(
    "name", only(["rbm", "bm-groups"], ["rbm", "bm-table", "bm-groups", "mlp"])
)
def test_the_conservative_estimate_meets_the_truth_on_a_long_schedule(name, key):
    model = zoo.MATRIX[name]()
    rows = ref.with_gaps(ref.exact_rows(model, 100), 0.2 * (name == "bm-groups"))
    estimate = boltz.log_likelihood(model, rows, key, method="conservative")
    assert (estimate.method, estimate.reliable) == ("conservative", False)
    truth = ref.log_likelihoods(model, rows).mean()
    assert estimate.lower < truth < estimate.upper < estimate.lower + 0.1
    assert estimate.per_row.mean() == pytest.approx(estimate.value)


def test_on_a_short_schedule_the_conservative_estimate_errs_low():
    model = zoo.rbm(300, 12, "spin", scale=0.3)
    (weights, bias), rng = ref.dense(model), np.random.default_rng(0)
    h = ref.all_states(zoo.machine(12, 0, "spin"))
    fields = h @ weights[300:, :300] + bias[:300]
    chances = special.softmax(h @ bias[300:] + np.logaddexp(fields, -fields).sum(1))
    rows = np.sign(2 * fields[rng.choice(len(h), 200, p=chances)] - rng.logistic(size=(200, 300)))
    truth = boltz.log_likelihood(model, rows, jax.random.key(0)).value
    for key in jax.random.split(jax.random.key(1), 3):
        assert boltz.log_likelihood(model, rows, key, method="conservative", effort=1).upper < truth


def test_bad_methods_are_refused(key):
    with pytest.raises(boltz.InputError, match="auto, anneal, conservative"):
        boltz.log_likelihood(zoo.rbm(4, 3), np.ones((2, 4)), key, method="raise")
    with pytest.raises(boltz.InputError, match="without inputs"):
        boltz.log_likelihood(zoo.rbm(4, 3, inputs=[0]), np.ones((2, 4)), key, method="conservative")


class Needle(nnx.Module):
    """All the outputs on are e⁵ times as likely as the other states together."""

    def __call__(self, x):
        return (40 * np.log(2) + 5) * jax.nn.relu(x[:, 1:].sum(1) - 39)


@pytest.mark.full
def test_with_inputs_a_scored_row_can_object_too(key):
    model = boltz.Undirected(Needle(), (41,), "spin", inputs=[0])
    estimate = boltz.log_likelihood(model, np.ones((1, 41)), key, effort=1e7)
    assert not estimate.reliable
    assert estimate.lower < -np.log1p(np.exp(-5)) < estimate.upper


@contextlib.contextmanager
def counting(monkeypatch):
    """Yields the updates that meters were charged, and the programs that were compiled."""
    spent, compiled, spend = [], [], Meter.spend

    def counted(meter, updates):
        spent.extend([updates] * (meter._whole is None))
        spend(meter, updates)

    def listen(event, *_, **__):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    monkeypatch.setattr(Meter, "spend", counted)
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield spent, compiled
    jax.monitoring.unregister_event_duration_listener(listen)


def test_a_hard_pairwise_model_gets_twice_the_usual_effort_on_a_cpu(key, monkeypatch):
    monkeypatch.setattr(efforts, "DEFAULT_SECONDS", 0.01)
    model = zoo.machine(40, 0, "spin", scale=1.0)
    usual = efforts.resolve(None, model.structure())
    default, once, twice = (
        boltz.log_partition(model, key, effort=x).value for x in (None, usual, 2 * usual)
    )
    assert default == twice != once


def test_a_validation_spends_its_effort_and_another_effort_compiles_nothing(key, monkeypatch):
    model = zoo.machine(40, 0, "spin", scale=1.0)
    rows = np.random.default_rng(0).choice([-1.0, 1], (200, 40))
    with counting(monkeypatch) as (spent, compiled):
        for effort in (3 * 10**5, 10**6, 10**7):
            del spent[:], compiled[:]
            validate(model, key, (rows, None), rows, effort)
            assert effort / 2 < sum(spent) <= effort
            assert bool(compiled) == (effort < 10**6)


def test_validating_independent_units_takes_one_short_run(key, monkeypatch):
    bias = np.linspace(-3, 3, 40)
    model = boltz.BoltzmannMachine.from_arrays(weights=np.zeros((40, 40)), bias=bias, units="spin")
    rows = np.ones((10, 40))
    with counting(monkeypatch) as (spent, _):
        found = validate(model, key, (rows, None), rows, 10**9).estimate
    assert sum(spent) == 16 * 128 * 40
    assert found.lower < (bias - np.logaddexp(bias, -bias)).sum() < found.upper < found.lower + 0.1
