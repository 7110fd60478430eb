"""The gap between day and dream statistics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz.evaluation.gap import gap


def test_the_gap_of_means_is_a_difference_over_its_standard_error():
    rng = np.random.default_rng(0)
    day, dream = rng.normal(5.1, 1, (403, 2000)), rng.normal(5, 2, (900, 2000))
    weights = rng.random(403)

    def measured(weights):
        phases = (jnp.float32(day), weights), (jnp.float32(dream), None)
        return gap(lambda theta, x: x @ theta, jnp.zeros(2000), *phases)

    for given, count in (
        (None, 403),
        (jnp.float32(weights), weights.sum() ** 2 / (weights @ weights)),
    ):
        variance = 1 / count + 4 / 900
        assert measured(given) == pytest.approx(np.sqrt(1 + 0.1**2 / variance), rel=0.04)


@pytest.mark.parametrize(
    "name",
    [
        "bm-table",
        pytest.param("rbm-categorical", marks=pytest.mark.full),
        pytest.param("graph", marks=pytest.mark.full),
        pytest.param("mlp", marks=pytest.mark.full),
    ],
)
def test_a_models_own_rows_leave_only_noise_and_hotter_rows_do_not(name, key):
    model = zoo.MATRIX[name]()
    own, hot = (ref.Exact(model, temperature=t).draw(4000)[:, : model.num_visible] for t in (1, 2))
    found = boltz.day_dream_gap(model, own, key, num_samples=4000)
    assert (found.mixed, found.num_rows, found.num_dreams) == (True, 4000, 4000)
    assert 0.3 < found.value < 2 < 4 < boltz.day_dream_gap(model, hot, key, num_samples=4000).value


def test_weights_and_inputs_are_respected(key):
    model = zoo.rbm(4, 3, scale=1.2, inputs=[0])
    rows = np.vstack([ref.exact_rows(zoo.MATRIX["rbm"](), 500), np.ones((500, 4))])
    assert boltz.day_dream_gap(model, rows, key, weights=np.repeat([1, 1e-6], 500)).value < 2
    assert boltz.day_dream_gap(model, rows, key).value > 4


def test_dreams_that_have_not_mixed_are_said_to_be(key):
    found = boltz.day_dream_gap(zoo.ferromagnet(16, 0.5), np.ones((9, 16)), key, effort=1)
    assert not found.mixed
    assert "had not mixed" in found.detail
    assert "may not have mixed" in str(found)


def test_a_run_logs_the_gap_and_stops_when_fresh_dreams_match(tmp_path, caplog):
    rows = ref.exact_rows(zoo.machine(8, 0, "spin", scale=0.3), 3000)
    options = {"steps": 4000, "learning_rate": 0.0007, "gap_tolerance": 1.5, "workdir": tmp_path}
    run = boltz.fit(boltz.BoltzmannMachine(8, 0, units="spin", rngs=nnx.Rngs(0)), rows, **options)
    *earlier, last = (record["fresh_gap"] for record in run.history if "fresh_gap" in record)
    assert min(earlier) > 1.5 >= last
    assert run.best_step == run.step < 4000
    assert run.history[0]["gap"] > 1.5 * np.mean([record["gap"] for record in run.history[-5:]])
    assert boltz.day_dream_gap(run.model, rows, jax.random.key(1)).value < 2.5
    again = boltz.fit(boltz.BoltzmannMachine(8, 0, units="spin", rngs=nnx.Rngs(0)), rows, **options)
    assert again.step == run.step
    assert "before fresh dreams met" not in caplog.text
    options |= {"steps": 3, "workdir": None, "validations": 1}
    boltz.fit(boltz.BoltzmannMachine(8, 0, units="spin", rngs=nnx.Rngs(0)), rows, **options)
    assert "before fresh dreams met gap_tolerance" in caplog.text


def test_one_row_has_no_gap(key):
    with pytest.raises(boltz.InputError, match="two rows or more"):
        boltz.day_dream_gap(zoo.rbm(4, 3), np.ones((1, 4)), key)


@pytest.mark.full
def test_a_batch_of_one_row_logs_no_gap():
    run = boltz.fit(zoo.rbm(4, 3), np.eye(4), steps=2, batch_size=1)
    assert not any("gap" in record for record in run.history)
