"""Temperature schedules, against the exact product of a sweep's transition matrices."""

import jax.numpy as jnp
import numpy as np
import pytest
import reference
import zoo
from cases import only
from flax import nnx

import boltz
from boltz.cli.main import run as cli
from boltz.inference import chains as chain_runs

SCHEDULE, COUNT = [4.0, 0.3, 1.5], 8000


def after(model, start, temperatures):
    """The distribution of a chain that redraws its sites in order, once at each temperature."""
    exact = reference.Exact(model)
    states, goodness = exact.states, reference.goodness(model, exact.states)
    exact.p = 1.0 * reference.matching(states, start)
    for temperature in temperatures:
        for site in range(states.shape[1]):
            others = np.delete(states, site, 1)
            moves = (others[:, None] == others).all(-1) * np.exp(goodness / temperature)
            exact.p = exact.p @ (moves / moves.sum(1, keepdims=True))
    return exact


@pytest.mark.exactness
@pytest.mark.parametrize("name", only(["bm-visible"], ["bm-visible", "potts", "blocks"]))
def test_a_schedule_gives_the_product_of_its_sweeps(name, key):
    model = zoo.MATRIX[name]()
    start = np.ones(model.num_visible)
    samples = boltz.sample(model, key, COUNT, init=start, temperature=SCHEDULE)
    assert after(model, start, SCHEDULE).p_value(samples) > reference.THRESHOLD
    for wrong in (SCHEDULE[::-1], SCHEDULE[:2], [1.5] * 3):
        assert after(model, start, wrong).p_value(samples) < reference.THRESHOLD


@pytest.mark.exactness
@pytest.mark.parametrize("name", only(["bm-table"], ["bm-table", "graph"]))
def test_a_schedule_that_levels_off_ends_at_that_temperature(name, key):
    model = zoo.MATRIX[name]()
    given = [1] + [np.nan] * (model.num_visible - 1)
    options = {"num_sweeps": 60, "given": given, "hidden": True}
    samples = boltz.sample(model, key, COUNT, temperature=lambda t: max(1.5, 6 - 9 * t), **options)
    assert reference.Exact(model, given, 1.5).p_value(samples) > reference.THRESHOLD


def test_the_draws_do_not_depend_on_how_a_schedule_is_given_or_cut_into_calls(key, monkeypatch):
    model = zoo.MATRIX["bm-visible"]()

    def draw(temperature):
        return boltz.sample(model, key, COUNT, num_sweeps=3, temperature=temperature)

    whole = draw(jnp.array([3, 2, 1]))
    np.testing.assert_array_equal(draw(lambda progress: 3 - 2 * progress), whole)
    np.testing.assert_array_equal(draw([2, 2, 2]), draw(2))
    monkeypatch.setattr(chain_runs, "sweeps_at_a_time", lambda *_: 1)
    np.testing.assert_array_equal(draw(range(3, 0, -1)), whole)


@pytest.mark.parametrize("backend", only(["auto"], ["auto", "jax"]))
def test_cooling_from_infinity_to_zero_ends_where_no_flip_gains(backend, key):
    model = zoo.machine(12, 0, "spin")
    schedule = [np.inf, *np.linspace(3, 0, 50), *[0] * 10]
    samples = boltz.sample(model, key, 64, temperature=schedule, backend=backend)
    weights, bias = reference.dense(model)
    assert (samples * (samples @ weights + bias) > 0).all()
    best = reference.goodness(model, reference.all_states(model)).max()
    assert reference.goodness(model, samples).max() == pytest.approx(best)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": lambda t: 1}, "give num_sweeps"),
        ({"temperature": [2, 1], "num_sweeps": 3}, r"\[2\].*each sweep: \[3\]"),
        ({"temperature": [[2, 1]]}, r"shape \[1, 2\]"),
        ({"temperature": [2, -1]}, "-1.0 at sweep 1"),
        ({"temperature": [np.nan]}, "nan at sweep 0"),
        ({"temperature": lambda t: None, "num_sweeps": 2}, "array of numbers"),
        ({"temperature": [np.inf, 1]}, "Gaussian"),
    ],
)
def test_a_bad_schedule_is_named(options, message, key):
    with pytest.raises(boltz.InputError, match=message):
        boltz.sample(zoo.MATRIX["bm-table"](), key, 4, **options)


def test_a_directed_model_takes_no_schedule(key):
    with pytest.raises(boltz.InputError, match="temperature is for Markov chains"):
        boltz.sample(boltz.FVSBN(3, rngs=nnx.Rngs(0)), key, 4, temperature=np.ones(3))


@pytest.mark.exactness
def test_the_command_anneals_geometrically(tmp_path, capsys):
    model = zoo.MATRIX["bm-visible"]()
    boltz.save(model, tmp_path / "m.safetensors")
    command = ["sample", f"--model={tmp_path}/m.safetensors", f"--output={tmp_path}/s.npy"]
    command += ["--start_temperature=8", "--temperature=0.5", f"--num_samples={COUNT}"]
    assert cli(command) == 2
    assert "--num_sweeps" in capsys.readouterr().err
    assert cli([*command, "--num_sweeps=3"]) == 0
    exact = after(model, [], [8, 2, 0.5])
    exact.p /= exact.p.sum()
    assert exact.p_value(np.load(tmp_path / "s.npy")) > reference.THRESHOLD


@pytest.mark.exactness
def test_each_record_of_a_trace_has_the_distribution_of_its_sweep(key):
    model, start = zoo.MATRIX["bm-visible"](), np.ones(6)
    found = boltz.trace(model, key, init=start, num_chains=COUNT, temperature=SCHEDULE)
    assert (found.sweeps.tolist(), found.temperatures.tolist()) == ([1, 2, 3], SCHEDULE)
    for count, states, goodness in zip(found.sweeps, found.values, found.goodness, strict=True):
        assert after(model, start, SCHEDULE[:count]).p_value(states) > reference.THRESHOLD
        np.testing.assert_allclose(goodness, reference.goodness(model, states), atol=1e-5)
    sampled = boltz.sample(model, key, COUNT, init=start, temperature=SCHEDULE)
    np.testing.assert_array_equal(found.states, sampled)


@pytest.mark.parametrize("sweeps_in_a_call", only([2], [2, 6, 100]))
def test_a_trace_records_the_same_chains_however_it_is_cut(sweeps_in_a_call, key, monkeypatch):
    model, given = zoo.MATRIX["bm-table"](), np.full((3, 5), np.nan)
    given[:, 2] = 3.5, 4.5, 5.5
    options = {"given": given, "temperature": 2, "hidden": True}
    whole = boltz.trace(model, key, 11, **options)
    assert whole.values.shape == (11, 3, 6) and (whole.values[..., 2] == given[:, 2]).all()
    monkeypatch.setattr(chain_runs, "sweeps_at_a_time", lambda *_: sweeps_in_a_call)
    some = boltz.trace(model, key, 11, every=3, record=lambda x: x[:, 4:], **options)
    assert some.sweeps.tolist() == [3, 6, 9]
    np.testing.assert_allclose(some.values, whole.values[2::3, :, 4:], rtol=1e-5)
    np.testing.assert_allclose(some.goodness, whole.goodness[2::3], atol=1e-4)
    np.testing.assert_allclose(some.states, whole.values[-1], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "num_sweeps is None"),
        ({"num_sweeps": 3, "every": 4}, "would record nothing"),
        ({"num_sweeps": 3, "init": np.ones((2, 6)), "num_chains": 3}, "init has 2 rows"),
        ({"num_sweeps": 3, "record": lambda x: x.mean(0)}, "record returned the shape"),
        ({"num_sweeps": 10**12}, "Raise every"),
    ],
)
def test_a_bad_trace_is_named(options, message, key):
    with pytest.raises(boltz.InputError, match=message):
        boltz.trace(zoo.MATRIX["bm-visible"](), key, **options)


def test_a_record_that_turns_from_whole_numbers_to_fractions_loses_nothing(key):
    model = zoo.MATRIX["bm-table"]()
    options = {"given": [np.nan, np.nan, 4.5, np.nan, np.nan], "num_chains": 3, "temperature": 2}
    found = boltz.trace(model, key, 11, record=lambda x: 0.5 if x[2] == 4.5 else 0, **options)
    assert (found.values == 0.5).all()
