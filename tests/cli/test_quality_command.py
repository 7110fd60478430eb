import json
import types

import jax
import numpy as np
import pytest
import reference as ref
import zoo
from scipy.special import expit

import boltz
from boltz.cli.main import run
from boltz.evaluation import gap
from boltz.evaluation.quality import MEASURES
from boltz.inference import sampling

MODEL = zoo.machine(4, 2)
ROWS = ref.exact_rows(MODEL, 1000)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boltz.save(MODEL, "m.safetensors")
    np.savez("splits.npz", train=ROWS[:100], valid=ROWS[100:200], test=ROWS[200:])
    np.save("bits.npy", ROWS)


def evaluated(capsys, *flags, model="m.safetensors"):
    capsys.readouterr()
    assert run(["evaluate", f"--model={model}", "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def worst(quality):
    return max(abs(quality[name]["excess"]) for name in MEASURES if quality[name])


def test_the_true_model_scores_as_its_rows_do_and_dreams_once(capsys, monkeypatch):
    calls, chunks = [], sampling.chunks
    monkeypatch.setattr(sampling, "chunks", lambda *a, **k: calls.append(1) or chunks(*a, **k))
    quality = evaluated(capsys, "--data=splits.npz")["quality"]
    assert (len(calls), quality["mixed"], quality["num_train"]) == (1, True, 100)
    assert all(quality[name] for name in MEASURES)
    assert worst(quality) < 4
    assert run(["evaluate", "--model=m.safetensors", "--data=splits.npz"]) == 0
    assert "Accuracy of a classifier" in capsys.readouterr().out
    assert "quality" not in evaluated(capsys, "--data=splits.npz", "--noquality")


@pytest.mark.full
def test_other_rows_are_told_apart(capsys):
    np.save("flipped.npy", 1 - ROWS)
    assert worst(evaluated(capsys, "--data=flipped.npy")["quality"]) > 6


@pytest.mark.parametrize(("effort", "dreams"), [("1e9", 12000), ("2e7", 1024)])
def test_every_row_is_used_and_as_many_dreams_as_the_effort_allows(capsys, effort, dreams):
    np.save("many.npy", ref.exact_rows(MODEL, 3000))
    quality = evaluated(capsys, "--data=many.npy", "--nogap", f"--effort={effort}")["quality"]
    assert (quality["population"], quality["mixed"]) == ([dreams, 3000], True)
    assert worst(quality) < 4


def test_a_single_table_needs_its_training_rows_named(capsys):
    quality = evaluated(capsys, "--data=bits.npy")["quality"]
    assert quality["copies"] is None
    assert "--train" in quality["detail"]
    assert evaluated(capsys, "--data=bits.npy", "--train=splits.npz")["quality"]["num_train"] == 100
    np.savetxt("bits.csv", ROWS, "%d", ",")
    for same in ("bits.npy", "./bits.npy", "bits.csv"):
        quality = evaluated(capsys, "--data=bits.npy", f"--train={same}")["quality"]
        assert (quality["num_train"], quality["num_samples"]) == (900, 50)


def test_a_perfect_sampler_of_a_listed_distribution_scores_as_its_draws_do(capsys, monkeypatch):
    rows = boltz.load_data("shifter").train
    perfect = np.random.default_rng(5).choice(np.float32(rows), 1024)
    dreams = types.SimpleNamespace(states=perfect, doubts="")
    monkeypatch.setattr(gap, "fresh_dreams", lambda *_: dreams)
    boltz.save(zoo.machine(19, 0), "s.safetensors")
    quality = evaluated(capsys, "--data=shifter", "--nogap", model="s.safetensors")["quality"]
    assert quality["num_samples"] == 1024
    assert worst(quality) < 4


def test_counts_stand_for_their_rows(capsys):
    rows, counts = np.unique(ROWS, axis=0, return_counts=True)
    np.save("counts.npy", np.c_[rows, counts])
    quality = evaluated(capsys, "--data=counts.npy", "--counts=4")["quality"]
    assert quality["num_samples"] == 496
    assert worst(quality) < 4


def test_too_few_rows_leave_a_reason(capsys):
    np.save("few.npy", ROWS[:20])
    for flags in ([], ["--train=few.npy"]):
        quality = evaluated(capsys, "--data=few.npy", *flags)["quality"]
        assert (quality["kernel"], quality["mixed"]) == (None, None)
        assert "needs 32 held-out rows" in quality["detail"]


def test_dreams_that_had_not_mixed_are_flagged(capsys):
    boltz.save(zoo.ferromagnet(16, 0.5), "f.safetensors")
    np.save("up.npy", np.ones((64, 16)))
    flags = ["--data=up.npy", "--nogap", "--effort=1e5"]
    assert evaluated(capsys, *flags, model="f.safetensors")["quality"]["mixed"] is False


def test_a_model_with_inputs_dreams_from_those_of_the_rows(capsys):
    arrays = MODEL.to_arrays() | {"inputs": [0]}
    boltz.save(boltz.BoltzmannMachine.from_arrays(**arrays), "i.safetensors")
    # The inputs have another distribution than the machine would give them.
    np.save("tilted.npy", np.r_[ROWS[ROWS[:, 0] == 1][:20], ROWS[ROWS[:, 0] == 0]])
    quality = evaluated(capsys, "--data=tilted.npy", "--nogap", model="i.safetensors")["quality"]
    assert quality["num_samples"] > 100
    assert worst(quality) < 4


def test_training_rows_that_do_not_suit_are_refused_before_any_work(capsys):
    np.save("wide.npy", np.ones((5, 7)))
    command = ["evaluate", "--model=m.safetensors", "--data=bits.npy", "--train=wide.npy"]
    assert run(command) == 2
    output = capsys.readouterr()
    assert ("wide.npy has 7 columns" in output.err, output.out) == (True, "")
    assert run([*command, "--noquality"]) == 2


def directed(**options):
    random = np.random.default_rng(0)
    weights, bias = np.triu(random.normal(0, 3, (5, 5)), 1), random.normal(size=5)
    return boltz.FVSBN.from_arrays(weights=weights, bias=bias, centre=np.full(5, 0.5), **options)


def statistics(rows):
    """∇θ log p of `directed`, in its biases and weights."""
    arrays, (earlier, later) = directed().to_arrays(), np.triu_indices(5, 1)
    surprises = rows - expit((rows - 0.5) @ arrays["weights"] + arrays["bias"])
    return np.c_[surprises, (rows[:, earlier] - 0.5) * surprises[:, later]]


def test_a_directed_model_is_evaluated_alike(capsys, key):
    boltz.save(directed(), "d.safetensors")
    rows = boltz.sample(directed(), key, 1024)
    shuffled = np.random.default_rng(0).permuted(rows, axis=0)
    rows[::4, 3:] = np.nan
    found = []
    for table in (rows, shuffled):
        np.save("rows.npy", table)
        found.append(evaluated(capsys, "--data=rows.npy", "--seed=1", model="d.safetensors"))
    assert 0.3 < found[0]["gap"]["value"] < 2
    day, dream = statistics(shuffled), statistics(boltz.sample(directed(), key, 1024))
    wanted = np.linalg.norm(day.mean(0)) / np.sqrt((day.var(0) + dream.var(0)).sum() / 1024)
    assert found[1]["gap"]["value"] == pytest.approx(wanted, rel=0.3)
    assert worst(found[0]["quality"]) < 4 < worst(found[1]["quality"])
    assert (found[0]["gap"]["mixed"], found[0]["quality"]["mixed"]) == (True, True)


def test_the_gap_of_a_directed_model_takes_inputs_but_no_holes(key):
    model, given = directed(inputs=[0]), [1] + [np.nan] * 4
    rows = boltz.sample(model, jax.random.key(1), 1024, given=given)
    assert 0.3 < boltz.day_dream_gap(model, rows, key).value < 2
    rows[7, 2] = np.nan
    with pytest.raises(boltz.InputError, match="prefix"):
        boltz.day_dream_gap(model, rows, key)
