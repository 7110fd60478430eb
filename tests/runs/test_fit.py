import dataclasses
import signal
import time
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from flax import nnx
from scipy import optimize, special

import boltz
from boltz.data.load import as_dataset
from boltz.inference import validation
from boltz.learning import loop

SOURCE = zoo.rbm(4, 3, scale=2)
ROWS = ref.exact_rows(SOURCE, 300)


def fresh(family=boltz.RBM, num_visible=4, num_hidden=3, **options):
    return family(num_visible, num_hidden, rngs=nnx.Rngs(0), **options)


def validations(run):
    return [record for record in run.history if "valid_log_likelihood" in record]


@pytest.mark.exactness
@pytest.mark.parametrize("units", ["binary", "spin"])
@pytest.mark.full
def test_a_visible_machine_reaches_the_maximum_likelihood_fit(units, key):
    truth = zoo.machine(7, 0, units, scale=0.8 if units == "binary" else 0.3)
    rows, states, (i, j) = ref.exact_rows(truth, 5000), ref.all_states(truth), np.triu_indices(7, 1)
    features = np.hstack([states[:, i] * states[:, j], states])
    target = np.hstack([rows[:, i] * rows[:, j], rows]).mean(0)
    best = optimize.minimize(
        lambda theta: special.logsumexp(features @ theta) - target @ theta,
        np.zeros(28),
        jac=lambda theta: special.softmax(features @ theta) @ features - target,
    )
    model = fresh(boltz.BoltzmannMachine, 7, 0, units=units)
    run = boltz.fit(
        model, {"train": rows, "valid": rows}, weight_decay=0, batch_size=5000, num_chains=2000
    )
    assert boltz.log_likelihood(run.model, rows, key).value == pytest.approx(-best.fun, abs=2e-4)
    np.testing.assert_allclose(ref.dense(run.model)[0][i, j], best.x[:21], atol=0.04)


@pytest.mark.exactness
@pytest.mark.parametrize("family", [boltz.BoltzmannMachine, boltz.RBM])
@pytest.mark.full(beyond=1)
def test_hidden_units_reach_the_maximum_likelihood_fit_of_a_third_order_table(family, key):
    """No model beats the rows' own frequencies. Their parity is beyond pairs of visible units."""
    cube = ref.all_states(zoo.machine(3, 0))
    counts = np.where(cube.sum(1) % 2, 200, 50) * np.where(cube.std(1) == 0, 4, 1)
    rows = np.repeat(cube, counts, 0)
    run = boltz.fit(fresh(family, 3, 8), {"train": rows, "valid": rows}, weight_decay=0)
    best = counts @ np.log(counts / counts.sum()) / counts.sum()
    assert boltz.log_likelihood(run.model, rows, key).value == pytest.approx(best, abs=2e-3)


def test_every_kind_of_coupling_is_learned_and_the_callers_things_are_untouched():
    model, rows = fresh(boltz.BoltzmannMachine), ROWS.copy()
    run = boltz.fit(model, {"train": rows, "valid": rows}, steps=300)
    change = np.abs(ref.dense(run.model)[0] - ref.dense(model)[0])
    assert min(change[:4, :4].max(), change[:4, 4:].max(), change[4:, 4:].max()) > 0.1
    assert ref.same_parameters(model, fresh(boltz.BoltzmannMachine))
    np.testing.assert_array_equal(rows, ROWS)


@pytest.mark.parametrize("family", [boltz.BoltzmannMachine, boltz.RBM])
def test_constant_columns_stay_finite(family):
    run = boltz.fit(fresh(family, 2, 2), [[0, 0], [0, 1], [0, 0], [0, 1]], steps=500)
    assert all(np.isfinite(x).all() for x in ref.dense(run.model))
    assert all(np.isfinite(x) for r in run.history for x in r.values() if not isinstance(x, str))
    assert run.validation.value == pytest.approx(-np.log(2), abs=0.02)


def test_unknown_entries_are_learned_around(key):
    truth = zoo.machine(5, 0, scale=1.2)
    rows = ref.exact_rows(truth, 6000)
    gappy = np.where(np.random.default_rng(0).random(rows.shape) < 0.3, np.nan, rows)
    run = boltz.fit(fresh(boltz.BoltzmannMachine, 5, 0), gappy, steps=1000)
    wanted = boltz.log_likelihood(truth, rows, key).value
    assert boltz.log_likelihood(run.model, rows, key).value == pytest.approx(wanted, abs=0.01)


def test_biases_start_from_the_data_only_when_they_are_zero():
    started = boltz.fit(fresh(), {"train": ROWS, "valid": ROWS}, steps=0).model
    np.testing.assert_allclose(special.expit(started.visible_bias[...]), ROWS.mean(0), atol=0.005)
    given = zoo.MATRIX["rbm"]()
    assert ref.same_parameters(boltz.fit(given, ROWS, steps=0).model, given)


def test_the_model_kept_is_the_best_on_validation(key):
    rows = ref.exact_rows(zoo.machine(10, 0), 320)
    data = {"train": rows[:20], "valid": rows[20:]}
    run = boltz.fit(fresh(boltz.RBM, 10, 10), data, steps=1000)
    best = max(validations(run), key=lambda record: record["valid_log_likelihood"])
    assert best["step"] == run.best_step < 500
    assert best["valid_log_likelihood"] > run.history[-1]["valid_log_likelihood"] + 0.5
    assert boltz.log_likelihood(run.model, data["valid"], key).value == best["valid_log_likelihood"]


def test_a_flattering_collapsed_estimate_does_not_choose_the_model(monkeypatch, caplog):
    real, seen = validation.validate, []

    def collapsing(*arguments, **options):
        seen.append((found := real(*arguments, **options)).estimate)
        flattered = dataclasses.replace(found.estimate, value=0, lower=-4, upper=5, collapsed=True)
        return found if len(seen) <= 5 else found._replace(estimate=flattered)

    monkeypatch.setattr(validation, "validate", collapsing)
    run = boltz.fit(fresh(), {"train": ROWS, "valid": ROWS}, steps=200)
    assert run.validation.value == max(estimate.value for estimate in seen[:5]) < seen[-1].value
    assert "low effective sample size" in caplog.text


def test_the_average_is_validated_and_can_be_turned_off():
    for averaging in (0, 0.5):
        seen = {}
        run = boltz.fit(
            fresh(),
            ROWS,
            steps=100,
            averaging=averaging,
            callback=lambda model, record, seen=seen: seen.update({record["step"]: model}),
        )
        assert list(seen) == [record["step"] for record in run.history] == list(range(101))
        assert ref.same_parameters(run.model, seen[run.best_step]) == (averaging == 0)


@pytest.mark.full
def test_a_seed_fixes_the_run_however_its_steps_are_grouped(monkeypatch):
    first, other = (boltz.fit(fresh(), ROWS, steps=700, seed=seed).model for seed in (1, 1 + 2**32))
    monkeypatch.setattr(loop, "_CALL_SECONDS", 1e-9)
    assert ref.same_parameters(first, boltz.fit(fresh(), ROWS, steps=700, seed=1).model)
    assert not ref.same_parameters(first, other)


@pytest.fixture
def clock(monkeypatch):
    """It gains a hundredth of a second at each step, and else stands still."""
    clock, advance = SimpleNamespace(now=0.0), loop.advance

    def timed(state, batches, count):
        clock.now += count / 100
        return advance(state, batches, count)

    monkeypatch.setattr(loop, "advance", timed)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4, 7, 14, 21])
@pytest.mark.parametrize("budget", [{"steps": 20}, {"minutes": 0.1}])
def test_there_are_as_many_validations_as_are_asked_for(count, budget, clock):
    run = boltz.fit(fresh(), ROWS, validations=count, folds=0, **budget)
    assert len(validations(run)) == count
    assert (run.validation is None) == (count == 0)
    assert (run.history[-1] in validations(run)) == (count > 0)
    assert (run.history[0] in validations(run)) == (count > 3)


def test_a_run_with_no_validation_keeps_its_last_model_and_resumes(tmp_path):
    run = boltz.fit(fresh(), ROWS, steps=20, validations=0, workdir=tmp_path)
    again = boltz.fit(fresh(), ROWS, steps=20, validations=0, workdir=tmp_path)
    assert (run.best_step, again.best_step, again.validation) == (20, 20, None)
    assert ref.same_parameters(run.model, boltz.load(tmp_path))
    assert (tmp_path / "report.html").exists()
    assert boltz.fit(fresh(), ROWS, steps=30, validations=1, workdir=tmp_path).validation


def test_extending_a_run_keeps_its_best_model(tmp_path):
    rows = np.random.default_rng(0).integers(0, 2, (60, 4))
    data = {"train": np.zeros((20, 4)) + (np.arange(20) % 2)[:, None], "valid": rows}
    options = {"validations": 2, "folds": 0, "catch_up": False, "workdir": tmp_path}
    short, long = (boltz.fit(fresh(), data, steps=steps, **options) for steps in (20, 400))
    assert long.best_step == short.best_step == 10
    assert ref.same_parameters(long.model, short.model)


def interrupt_at(step, clock, wait=0):
    def callback(model, record):
        clock.now += wait * (record["step"] == 0)
        if record["step"] == step:
            raise KeyboardInterrupt

    return callback


def test_a_resumed_run_takes_up_another_number_of_validations_from_where_it_is(tmp_path, clock):
    options = {"steps": 200, "folds": 0, "workdir": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        boltz.fit(fresh(), ROWS, validations=2, callback=interrupt_at(120, clock), **options)
    run = boltz.fit(fresh(), ROWS, validations=14, **options)
    assert [x["step"] for x in validations(run)] == [100, 140, 160, 180, 200]


def test_a_budget_that_compiling_used_up_buys_its_quarter_after_a_restart_too(tmp_path, clock):
    options = {"minutes": 0.1, "validations": 6, "folds": 0, "workdir": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        boltz.fit(fresh(), ROWS, callback=interrupt_at(0, clock, wait=10), **options)
    run = boltz.fit(fresh(), ROWS, **options)
    assert run.step == pytest.approx(150, abs=3)
    assert len(validations(run)) == 6


def test_minutes_end_the_run_after_a_whole_schedule(clock):
    seen = []
    run = boltz.fit(
        fresh(),
        ROWS,
        minutes=0.2,
        folds=0,
        callback=lambda model, _: seen.append(ref.dense(model)[0]),
    )
    assert 1140 < run.step < 1200
    assert clock.now == pytest.approx(12, abs=0.05)
    assert len(validations(run)) == 14
    assert np.abs(seen[-1] - seen[-2]).max() < 0.01 * np.abs(seen[6] - seen[5]).max()


def test_slow_validation_does_not_crowd_out_learning(monkeypatch, clock):
    """Each validation takes two of the twelve seconds."""
    real = validation.validate

    def slow(*arguments, **options):
        clock.now += 2
        return real(*arguments, **options)

    monkeypatch.setattr(validation, "validate", slow)
    run = boltz.fit(fresh(), ROWS, minutes=0.2, folds=0)
    assert run.step >= 550
    assert run.history[-1]["seconds"] == pytest.approx(12, abs=0.1)
    assert run.history[-1] in validations(run)


class Keyed:
    """A user's sampler, with a key, a plain number and an empty array in its state."""

    class State(NamedTuple):
        states: jax.Array
        key: jax.Array
        count: int
        nothing: jax.Array

    def init(self, key, model, num_chains):
        return self.State(boltz.Gibbs().init(key, model, num_chains).states, key, 0, jnp.zeros(0))

    def step(self, key, model, state):
        own, rest = jax.random.split(state.key)
        states = boltz.sweep(model, own, state.states, num_sweeps=5)
        return state._replace(states=states, key=rest, count=state.count + 1), {
            "count": state.count
        }


def test_ones_own_sampler_and_optimiser_train_and_resume(tmp_path):
    def interrupt(model, record):
        if record["step"] == 150:
            signal.raise_signal(signal.SIGINT)

    data = {"train": ROWS, "valid": ROWS}
    options = {"data": data, "steps": 300, "dream": Keyed(), "optimizer": optax.adamw(0.05)}
    handler = signal.getsignal(signal.SIGINT)  # a background job starts with it ignored
    whole = boltz.fit(fresh(), **options)
    assert whole.validation.value > ref.log_likelihoods(SOURCE, ROWS).mean()
    assert whole.history[-1]["dream_count"] == 300
    with pytest.raises(KeyboardInterrupt) as stop:
        boltz.fit(fresh(), workdir=tmp_path, callback=interrupt, **options)
    assert stop.value.run.step == 150
    assert signal.getsignal(signal.SIGINT) is handler
    with pytest.raises(boltz.InputError, match="different optimiser"):
        boltz.fit(fresh(), workdir=tmp_path, **{**options, "optimizer": optax.sgd(0.1)})
    assert ref.same_parameters(boltz.fit(fresh(), workdir=tmp_path, **options).model, whole.model)


def test_divergence_names_its_step_and_leaves_the_last_checkpoint(tmp_path):
    optimizer = optax.sgd(lambda count: jnp.where(count == 436, jnp.nan, 0.1))
    with pytest.raises(boltz.DivergenceError, match="step 437") as stop:
        boltz.fit(
            fresh(), ROWS, steps=1000, optimizer=optimizer, workdir=tmp_path, checkpoint_every=200
        )
    assert ref.same_parameters(boltz.load(tmp_path), stop.value.run.model)
    assert '"diverged"' in (tmp_path / "summary.json").read_text()
    steps = []
    mended = optax.sgd(lambda count: 0.1)
    boltz.fit(
        fresh(),
        ROWS,
        steps=1000,
        optimizer=mended,
        workdir=tmp_path,
        callback=lambda _, r: steps.append(r["step"]),
    )
    assert steps[0] == 410


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 5}, "no training setting 'step'. Did you mean steps"),
        ({"steps": -1}, "steps is -1"),
        ({"minutes": float("nan")}, "minutes is nan"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"learning_rate": "fast"}, "learning_rate is 'fast'"),
        ({"schedule": "linear"}, "cosine, constant"),
        ({"centring": "no"}, "True or False"),
        ({"seed": -1}, "seed is -1"),
        ({"num_chains": 10**12}, "would need"),
        ({"optimizer": optax.adam}, "init and update"),
        ({"optimizer": optax.adam(1), "learning_rate": 1}, "Both"),
        ({"dream": boltz.Gibbs}, "init and step"),
        ({"dream": boltz.Gibbs(), "persistent": False}, "one or the other"),
        ({"sampler": "tempering", "persistent": False}, "needs persistent chains"),
        ({"sampler": "tempering", "num_rungs": 1}, "num_rungs is 1"),
        ({"num_rungs": 4}, "no effect unless"),
        ({"catch_up": True, "persistent": False}, "catch_up is for"),
        ({"gap_tolerance": 0}, "gap_tolerance is 0"),
        ({"callback": 3}, "function"),
        ({"data": 255 * ROWS}, "row 0, column . .*found 255"),
        ({"data": dataclasses.replace(as_dataset(ROWS), valid=9 * ROWS)}, "data.valid.*found 9"),
        ({"data": ROWS[:, :3]}, "3 columns, but the model has 4"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(boltz.InputError, match=message):
        boltz.fit(fresh(), **{"data": ROWS, **options}, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
