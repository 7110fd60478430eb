"""Training on clusters that plain chains cannot cross, and the ladder that a run leaves."""

import shutil
import signal

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from project import SAVED
from scipy import special

import boltz
from boltz.learning import training

_rng = np.random.default_rng(0)
CENTRES = _rng.integers(0, 2, (3, 48))
ROWS = CENTRES[np.repeat([0, 1, 2], [1300, 500, 200])] ^ (_rng.random((2000, 48)) < 0.08)
DATA = {"train": ROWS, "valid": ROWS[::4]}


def fit(**options):
    return boltz.fit(boltz.RBM(48, 8, rngs=nnx.Rngs(0)), DATA, steps=1000, **options)


def misplaced(model):
    """The largest error in a cluster's share, by enumerating the hidden units."""
    arrays, h = model.to_arrays(), np.arange(256)[:, None] >> np.arange(8) & 1
    fields = h @ arrays["weights"].T.astype(float) + arrays["visible_bias"]
    chances = special.softmax(h @ arrays["hidden_bias"] + np.logaddexp(0, fields).sum(1))
    nearest = np.abs(special.expit(fields)[:, None] - CENTRES).sum(-1).argmin(1)
    return np.abs(np.bincount(nearest, chances, 3) - [0.65, 0.25, 0.1]).max()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clusters")
    return fit(workdir=folder), folder


def test_by_default_the_clusters_get_their_shares(trained):
    run, _ = trained
    assert any(record.get("behind") for record in run.history)
    assert misplaced(run.model) < 0.03


@pytest.mark.full
def test_without_rebalancing_they_do_not_and_the_log_says_why(caplog):
    caplog.set_level("INFO", "boltz")
    # The shares wander, so one run may end near them by chance. A mean of six does not.
    runs = [fit(catch_up=False, validations=5, seed=seed) for seed in range(6)]
    assert np.mean([misplaced(run.model) for run in runs]) > 0.03
    assert not any(record.get("rebalanced") for run in runs for record in run.history)
    assert "fallen behind the model" in caplog.text


@pytest.mark.full
def test_tempered_dreams_give_the_clusters_their_shares():
    run = fit(catch_up=False, sampler="tempering")
    assert misplaced(run.model) < 0.03
    assert run.history[-1]["dream_round_trips"] > 256 * 10


@pytest.mark.full
def test_a_rebalanced_run_resumes_bit_for_bit_with_its_ladder(trained, tmp_path):
    def interrupt(model, record):
        if record["step"] == 450:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        fit(workdir=tmp_path, callback=interrupt)
    fit(workdir=tmp_path)
    for name in ("model.safetensors", "model.ladder.safetensors"):
        assert (tmp_path / name).read_bytes() == (trained[1] / name).read_bytes()


def test_the_ladder_lies_beside_the_model_which_loads_without_it(trained, tmp_path, caplog):
    run, folder = trained
    ladder, path = boltz.load(folder).ladder, tmp_path / "m.ladder.safetensors"
    assert ladder.num_earlier == sum(
        0 <= x["step"] < run.best_step
        for x in run.history
        if "valid_lower" in x and "setback" not in x
    )
    for saved, own in zip(ladder.earlier, run.model.ladder.earlier, strict=True):
        np.testing.assert_array_equal(saved, own)
    assert ladder.chains.shape == (256, 56)

    shutil.copy(folder / "model.safetensors", tmp_path)
    assert boltz.load(tmp_path).ladder is None
    boltz.save(run.model, tmp_path / "m.safetensors")
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    damaged = boltz.load(tmp_path / "m.safetensors")
    assert (damaged.ladder, ref.same_parameters(damaged, run.model)) == (None, True)
    assert "without its ladder" in caplog.text
    path.write_bytes(content)
    boltz.save(zoo.rbm(48, 8), tmp_path / "m.safetensors")
    assert boltz.load(tmp_path / "m.safetensors").ladder is None


def test_a_ladder_file_of_version_1_opens():
    ladder = boltz.load(SAVED / "laddered_v1.safetensors").ladder
    assert ladder.betas == (0, 0.5, 1)
    assert [x.tolist() for x in ladder.earlier] == [
        [[[1], [2]], [[3], [4]]],
        [[5, 6, 7], [8, 9, 10]],
    ]
    assert ladder.chains.tolist() == [[0, 1, 1]]


def test_a_ladder_is_no_part_of_the_tree_and_a_stale_one_costs_only_time(trained, key):
    model, other = trained[0].model, zoo.rbm(48, 8, scale=1.5)
    assert jax.tree.structure(model) == jax.tree.structure(other)
    other.ladder = model.ladder
    estimate = boltz.log_partition(other, key, method="anneal")
    assert estimate.lower < boltz.log_partition(other, key).value < estimate.upper
    with pytest.raises(boltz.InputError, match="of this shape"):
        zoo.rbm(4, 3).ladder = model.ladder


def test_training_on_keeps_the_ladder(trained):
    model = trained[0].model
    continued = boltz.fit(model, DATA, steps=0).model
    assert continued.ladder.num_earlier == model.ladder.num_earlier


@pytest.mark.parametrize("most_bytes", [2**26, 3000, 10])
def test_the_ladder_is_bounded_in_rungs_and_in_bytes(most_bytes, monkeypatch):
    monkeypatch.setattr(training, "MOST_BYTES", most_bytes)
    run, rung = training.Trajectory(), zoo.rbm(10, 8).structure().arrays
    for step in range(40):
        run = run.extended(step, [np.sqrt(np.float32(step)) * x for x in rung])
        run = run.with_chains(np.zeros((256, 18), np.float32))
    ladder = run.ladder(40)
    assert ladder.num_bytes <= most_bytes
    assert ladder.num_earlier == {2**26: 16, 3000: 5, 10: 0}[most_bytes]
    assert not ladder.earlier or (run.steps[0], run.steps[-1]) == (0, 39)


@pytest.mark.full
def test_an_annealed_validation_agrees_with_both_directions(key):
    rows = boltz.sample(zoo.rbm(40, 10, scale=0.5), key, 2000, num_sweeps=50)
    run = boltz.fit(
        boltz.BoltzmannMachine(40, 0, rngs=nnx.Rngs(0)), {"train": rows, "valid": rows}, steps=500
    )
    assert not run.validation.reliable
    both = boltz.log_likelihood(run.model, rows, key)
    assert both.reliable
    assert run.validation.lower < both.value < run.validation.upper < run.validation.lower + 0.6


@pytest.mark.full
def test_a_model_that_runs_away_from_its_chains_is_set_back(caplog):
    def run(**options):
        # At a falling rate, a run that is left alone often recovers by the end.
        options |= {"learning_rate": 2, "schedule": "constant", "dream_sweeps": 1}
        return boltz.fit(boltz.RBM(48, 14, rngs=nnx.Rngs(0)), DATA, steps=600, **options)

    def late(run):
        values = [x["valid_log_likelihood"] for x in run.history if "valid_log_likelihood" in x]
        return np.median(values[-5:])

    caught, left = run(), run(catch_up=False)
    assert any(record.get("setback") for record in caught.history)
    assert "of the learning rate" in caplog.text
    assert late(caught) > late(left) + 2


@pytest.mark.full
def test_overfitting_is_no_cause_for_a_rollback():
    """Rows with gaps score higher than the training rows by nature."""
    rows = np.random.default_rng(0).integers(0, 2, (80, 12)).astype(float)
    rows[20:, ::2] = np.nan
    data = {"train": rows[:20], "valid": rows[20:]}
    run = boltz.fit(boltz.RBM(12, 10, rngs=nnx.Rngs(0)), data, steps=600, weight_decay=0, folds=0)
    assert run.history[-1]["valid_log_likelihood"] < run.validation.value - 1
    assert not any("setback" in record for record in run.history)
