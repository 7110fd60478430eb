import numpy as np
import pytest
import reference as ref
import zoo
from cases import only

import boltz
from boltz.inference import effort as efforts
from boltz.inference import mixing

NAN = np.nan


@pytest.mark.exactness
@pytest.mark.parametrize("name", only(["rbm"], zoo.MATRIX))
def test_default_samples_are_exact_and_bring_no_warning(name, key):
    model = zoo.MATRIX[name]()
    samples = boltz.sample(model, key, 40_000, hidden=True)  # several chunks
    assert (samples.shape, samples.dtype) == ((40_000, model.columns.size), np.float32)
    assert ref.Exact(model).p_value(samples) > ref.THRESHOLD


@pytest.mark.exactness
@pytest.mark.parametrize("name", only(["rbm"], ["bm", "rbm"]))
def test_each_sample_follows_its_own_given_row_and_the_temperature(name, key):
    model = zoo.MATRIX[name]()
    rows = np.array([[1, NAN, NAN, 0], [NAN, 0, NAN, NAN], [NAN] * 4])
    samples = boltz.sample(model, key, 45_000, given=np.tile(rows, (15_000, 1)), temperature=0.7)
    for i, row in enumerate(rows):
        wanted = ref.Exact(model, row, temperature=0.7)
        assert wanted.p_value(samples[i::3]) > ref.THRESHOLD


@pytest.mark.exactness
@pytest.mark.parametrize("name", only(["rbm"], ["bm", "rbm"]))
def test_exact_rows_as_init_stay_exact(name, key):
    model = zoo.MATRIX[name]()
    rows = ref.exact_rows(model, 30_000)
    np.testing.assert_array_equal(
        boltz.sample(model, key, len(rows), init=rows, num_sweeps=0), rows
    )
    samples = boltz.sample(
        model, key, len(rows), init=rows, num_sweeps=1, hidden=True, backend="jax"
    )
    assert ref.Exact(model).p_value(samples) > ref.THRESHOLD


def test_num_sweeps_is_exactly_that_many(key):
    """Two spins from (+1, +1): each draw keeps tanh(1) of its neighbour's mean."""
    for count in (1, 2, 3):
        samples = boltz.sample(zoo.ferromagnet(2, 1), key, 100_000, init=[1, 1], num_sweeps=count)
        np.testing.assert_allclose(
            samples.mean(0), np.tanh(1) ** np.r_[2 * count - 1, 2 * count], atol=0.015
        )


def test_given_overrides_init_and_may_clamp_everything(key):
    model = zoo.MATRIX["bm"]()
    samples = boltz.sample(model, key, 3, given=[1, NAN, 0, NAN], init=[0, 1, 1, 0], num_sweeps=0)
    assert samples.tolist() == [[1, 1, 0, 0]] * 3
    assert boltz.sample(zoo.machine(2, 0), key, 2, given=[1, 0]).tolist() == [[1, 0]] * 2


@pytest.mark.parametrize("init", [None, np.repeat([[1] * 16, [-1] * 16], 50, 0)])
def test_stuck_chains_are_reported_if_the_effort_allows_no_remedy(init, key):
    with pytest.warns(boltz.MixingWarning, match="had not mixed.*Raise effort") as caught:
        samples = boltz.sample(zoo.ferromagnet(16, 0.5), key, 100, init=init, effort=1e6)
    assert caught[0].filename == __file__
    assert (np.abs(samples.sum(1)) >= 14).all()


@pytest.mark.full
def test_a_stuck_corner_of_a_large_machine_is_found_and_mended(key, caplog):
    weights = np.zeros((200, 200))
    weights[:3, :3] = 4 * (1 - np.eye(3))
    model = boltz.BoltzmannMachine.from_arrays(weights=weights, bias=[0.2] * 200, units="spin")
    caplog.set_level("INFO", "boltz")
    samples = boltz.sample(model, key, 2000)
    assert "had not mixed" in caplog.text
    assert samples[:, 0].mean() == pytest.approx(np.tanh(0.6), abs=0.07)


def test_a_few_stuck_pairs_among_many_are_noticed():
    earlier, later = np.random.default_rng(0).choice([-1.0, 0, 0, 1], (2, 256, 101))
    assert not mixing.stragglers(earlier, later)
    earlier[7, :60] = later[7, :60] = 1
    assert mixing.autocorrelation(earlier, later) < 0.05
    assert mixing.stragglers(earlier, later)


@pytest.mark.exactness
@pytest.mark.parametrize("coupling", only([0.2, 1], [0.1, 0.2, 0.25, 0.35, 1]))
@pytest.mark.full(beyond=1)
def test_slow_chains_are_right(coupling, key):
    model = zoo.ferromagnet(10, coupling, bias=0.05)
    samples = boltz.sample(model, key, 10_000, init=-np.ones(10), effort=3e8)
    assert ref.Exact(model).p_value(samples) > ref.THRESHOLD


@pytest.mark.exactness
@pytest.mark.parametrize("each", [False, True], ids=["one-row", "a-row-each"])
@pytest.mark.full(beyond=1)
def test_tempering_follows_given_rows_and_the_temperature(each, key, caplog):
    model, rows = zoo.ferromagnet(10, 0.35, bias=0.05), np.full((2, 10), NAN)
    rows[0, :2], rows[1, :2] = (1, -1), (-1, -1)
    given = np.tile(rows, (1500, 1)) if each else rows[0]
    caplog.set_level("INFO", "boltz")
    samples = boltz.sample(model, key, 3000, given=given, temperature=0.8)
    assert "Tempering" in caplog.text
    for index, row in enumerate(rows[: 1 + each]):
        assert ref.Exact(model, row, 0.8).p_value(samples[index :: 1 + each]) > ref.THRESHOLD


@pytest.mark.full
def test_two_unequal_modes_come_in_their_shares(key):
    model = zoo.ferromagnet(200, 0.0075, 0.003)
    assert (boltz.sample(model, key, 10_000).sum(1) > 0).mean() == pytest.approx(0.73584, abs=0.02)
    assert not boltz.diagnose(model, key).mixed


@pytest.mark.full
def test_a_narrow_mode_is_sampled_in_its_share(key):
    signs = np.random.default_rng(0).choice([-1, 1], (100, 1))
    samples = boltz.sample(zoo.narrow_mode(signs), key, 4000, hidden=True)
    assert samples[:, -1].mean() == pytest.approx(1 / (1 + np.exp(-5)), abs=0.006)


@pytest.mark.full
def test_too_little_effort_for_the_samples_is_reported(key):
    with pytest.warns(boltz.MixingWarning, match="the effort allows"):
        boltz.sample(zoo.ferromagnet(10, 0.1), key, 50_000, effort=1e6)
    with pytest.warns(boltz.MixingWarning, match="worth about"):
        boltz.sample(zoo.ferromagnet(10, 1), key, 200_000, effort=3e7)


def test_a_long_call_shows_its_progress(key, monkeypatch, capsys):
    monkeypatch.setattr(efforts, "DELAY", 0)
    boltz.sample(zoo.ferromagnet(10, 0.1), key, 10, num_sweeps=5)
    boltz.log_partition(zoo.ferromagnet(10, 0.1), key, method="anneal")
    shown = capsys.readouterr()
    assert not shown.out
    assert "Sampling: 100% of the effort" in shown.err
    assert "log Z: " in shown.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_samples": -1}, "num_samples is -1"),
        ({"num_samples": 10**13}, "would need.*streams"),
        ({"num_sweeps": -1}, "num_sweeps is -1"),
        ({"temperature": 0}, "temperature is 0"),
        ({"backend": "cuda"}, "auto, jax"),
        ({"effort": 0}, "effort is 0"),
        ({"given": np.ones((2, 4))}, "2 rows, but 5 samples"),
        ({"given": [1, 2, 0, 0]}, r"given\[0, 1\]: found 2"),
        ({"init": np.ones(7)}, "7 columns"),
    ],
)
def test_bad_options_are_refused(options, message, key):
    with pytest.raises(boltz.InputError, match=message):
        boltz.sample(zoo.rbm(4, 3), key, **{"num_samples": 5, **options})


@pytest.mark.exactness
@pytest.mark.parametrize("name", only(["rbm-gaussian"], zoo.GAUSSIAN))
def test_a_temperature_widens_real_units(name, key):
    model = zoo.MATRIX[name]()
    row = [NAN, NAN, 4.5, *[NAN] * (model.num_visible - 3)]
    samples = boltz.sample(model, key, 20_000, given=row, temperature=1.6, hidden=True)
    assert ref.Exact(model, row, 1.6).p_value(samples) > ref.THRESHOLD


@pytest.mark.full
def test_modes_of_real_units_are_weighed_under_a_clamp_for_each_sample(key):
    model = boltz.RBM.from_arrays(
        weights=[[0], [10]],
        visible_bias=[0, 0],
        hidden_bias=[1],
        units=zoo.REAL,
        hidden_units="spin",
    )
    given = np.column_stack([np.linspace(0, 1, 400), np.full(400, NAN)])
    samples = boltz.sample(model, key, 400, given=given, hidden=True)
    assert samples[:, -1].mean() == pytest.approx(np.tanh(1), abs=0.13)
