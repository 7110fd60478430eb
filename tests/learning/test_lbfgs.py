"""L-BFGS on the pseudolikelihood, against an optimum found in float64 from enumerated states."""

import json

import numpy as np
import pytest
import reference as ref
import zoo
from flax import nnx
from pytest import approx
from scipy import optimize, special

import boltz

PSEUDO = {"objective": "pseudolikelihood", "validations": 1}
ROWS = ref.exact_rows(zoo.potts(4, 3), 1500)


def potts(sites=4, states=3):
    return boltz.Potts(sites, states, rngs=nnx.Rngs(0))


def loss_of(model, rows, weights, decay, pseudocount):
    """As a function of W's upper triangle and b, and those of `model`."""
    kinds, (w, b) = ref.kinds(model), ref.dense(model)
    owner = np.repeat(np.arange(len(kinds)), [getattr(x, "num_states", 1) for x in kinds])
    used, sites = np.nonzero(owner[:, None] < owner), []
    for site, kind in enumerate(kinds):
        values = np.array(ref.values_of(kind))
        others = [np.where(np.arange(len(kinds)) == site, x, rows) for x in values]
        units = np.array([ref.expanded(model, x) for x in others])
        shares = (1 - pseudocount) * (rows[:, site] == values[:, None]) + pseudocount / len(values)
        sites.append((np.dstack([units[..., used[0]] * units[..., used[1]], units]), shares))

    def loss(theta):
        each = sum((x * special.log_softmax(f @ theta, 0)).sum(0) for f, x in sites)
        return decay / 2 * np.square(theta[: -len(b)]).sum() - np.average(each, weights=weights)

    return loss, np.append(w[used], b)


@pytest.mark.parametrize(
    ("truth", "blank"),
    [
        (lambda: zoo.potts(4, 3), potts),
        (
            lambda: zoo.machine(4, 0, ["spin", zoo.THREE, "binary", "spin"]),
            lambda: boltz.BoltzmannMachine(
                4, units=["spin", zoo.THREE, "binary", "spin"], rngs=nnx.Rngs(0)
            ),
        ),
    ],
)
def test_it_reaches_the_optimum_of_weighted_rows(truth, blank):
    rows = ref.exact_rows(truth(), 1200)
    data, weights = boltz.load_data(rows, split="none"), np.random.default_rng(0).random(1200)
    settings = {"weight_decay": 0.02, "pseudocount": 0.01}
    run = boltz.fit(blank(), data, weights=weights, **settings, **PSEUDO)
    loss, found = loss_of(run.model, rows, weights, *settings.values())
    least = optimize.minimize(loss, found, method="L-BFGS-B").fun
    assert run.history[-1]["converged"] and run.step < 10
    assert run.history[-1]["batch_loss"] == approx(loss(found), abs=1e-4)
    assert loss(found) - least < 5e-4 < loss(0.9 * found) - least


def test_a_run_that_stops_short_says_so_and_resumes_to_the_same_end(tmp_path, caplog):
    rng = np.random.default_rng(0)
    rows = np.cumsum(rng.random((3000, 12)) < 0.03, 1) % 2  # a stiff chain
    model, settings = boltz.BoltzmannMachine(12, rngs=nnx.Rngs(0)), PSEUDO | {"weight_decay": 1e-5}
    short = boltz.fit(model, rows, steps=1, workdir=tmp_path, **settings)
    assert not short.history[-1]["converged"] and "has not converged" in caplog.text
    assert json.loads((tmp_path / "summary.json").read_text())["converged"] is False
    resumed = boltz.fit(model, rows, steps=50, workdir=tmp_path, **settings)
    assert resumed.history[-1]["converged"] and resumed.step < 50
    assert ref.same_parameters(resumed.model, boltz.fit(model, rows, **settings).model)


def test_raising_the_steps_of_a_converged_run_adds_no_record(tmp_path):
    first = boltz.fit(potts(), ROWS, steps=20, workdir=tmp_path, **PSEUDO)
    again = boltz.fit(potts(), ROWS, steps=40, workdir=tmp_path, **PSEUDO)
    assert first.history[-1]["converged"] and again.history == first.history
    assert again.validation == first.validation
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["status"], summary["budget"]["steps"]) == ("finished", 40)


def test_a_resumed_run_is_told_only_of_the_objective_that_it_keeps(tmp_path, monkeypatch, caplog):
    def fit(folder, steps):
        caplog.clear()
        with caplog.at_level("INFO", "boltz"):
            boltz.fit(potts(), ROWS, steps=steps, validations=1, workdir=tmp_path / folder)
        return "learns by its pseudolikelihood" in caplog.text

    assert not fit("old", 2)
    monkeypatch.setattr("boltz.learning.defaults._MOST_DREAMED", 1)
    assert not fit("old", 4) and fit("new", 4)


def test_a_few_unknown_entries_change_little():
    gapped = boltz.fit(potts(), ref.with_gaps(ROWS, 0.005), **PSEUDO)
    assert gapped.history[-1]["converged"]
    whole = boltz.fit(potts(), ROWS, **PSEUDO)
    np.testing.assert_allclose(gapped.model.couplings[...], whole.model.couplings[...], atol=0.1)


def test_a_column_that_is_half_unknown_is_not_taken_for_independent():
    """The first step draws it from independent units, and finds a coupling of half the size."""
    rng = np.random.default_rng(0)
    rows = np.float32(rng.random((4000, 3)) < 0.5)
    rows[:, 1] = np.where(rng.random(4000) < 0.9, rows[:, 0], 1 - rows[:, 0])
    rows[::2, 1] = np.nan
    model = boltz.BoltzmannMachine(3, rngs=nnx.Rngs(0))
    assert not boltz.init(model, rows, **PSEUDO)[0].rule.lbfgs
    run = boltz.fit(model, rows, lbfgs=True, **PSEUDO)
    assert run.model.couplings[0, 1] == approx(np.log(81), abs=0.4)


def test_rows_with_no_optimum_leave_it_finite():
    rows = np.tile([[0, 0, 1, 2], [1, 1, 1, 2]], (600, 1))
    run = boltz.fit(potts(), rows, weight_decay=0, **PSEUDO)
    assert run.history[-1]["batch_loss"] == approx(0, abs=0.01)
    assert np.isfinite(run.model.couplings[...]).all()


def test_replicas_reach_their_own_optima(caplog):
    run = boltz.fit(potts(), ROWS, bootstrap=3, **PSEUDO)
    moves = [np.abs(x.couplings[...] - run.model.couplings[...]).max() for x in run.model.replicas]
    assert all(0.02 < x < 1 for x in moves) and "settled" not in caplog.text


@pytest.mark.parametrize(
    ("sites", "given", "objective", "lbfgs"),
    [
        (8, {}, "likelihood", False),
        (8, {"objective": "pseudolikelihood", "l1": 0.1}, "pseudolikelihood", False),
        (70, {}, "pseudolikelihood", True),
        (70, {"batch_size": 32}, "pseudolikelihood", False),
        (70, {"dream_sweeps": 2}, "likelihood", False),
        (70, {"objective": "likelihood"}, "likelihood", False),
    ],
)
def test_a_large_potts_model_takes_it_unless_a_setting_asks_otherwise(
    sites, given, objective, lbfgs
):
    rows = np.random.default_rng(0).integers(21, size=(1200, sites))
    rule = boltz.init(potts(sites, 21), rows, **given)[0].rule
    assert (rule.objective.__name__, rule.lbfgs) == (objective, lbfgs)


@pytest.mark.parametrize(
    ("given", "message"),
    [({"l1": 0.1}, "l1"), ({"objective": "likelihood"}, "objective likelihood")],
)
def test_what_it_cannot_do_is_refused(given, message):
    with pytest.raises(boltz.InputError, match=f"lbfgs does not go with .*{message}"):
        boltz.fit(potts(), ROWS, lbfgs=True, **given)
