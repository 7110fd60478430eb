"""Training recovers the model that its rows came from."""

import numpy as np
import pytest
import reference as ref
import zoo
from cases import only
from flax import nnx

import boltz

ROWS = 20_000


@pytest.mark.parametrize(
    ("share", "slack", "least"), only([(0, 0.05, 0.98)], [(0, 0.05, 0.98), (0.3, 0.1, 0.95)])
)
@pytest.mark.parametrize("family", only(["spins"], ["spins", "potts"]))
def test_planted_couplings_come_back(family, share, slack, least):
    if family == "spins":
        truth, options = zoo.machine(16, 0, "spin", scale=0.25), {}
        model = boltz.BoltzmannMachine(16, 0, units="spin", rngs=nnx.Rngs(0))
    else:
        truth, options = zoo.potts(6, 4, scale=0.6), {"gauge": "zero_sum"}
        model = boltz.Potts(6, 4, rngs=nnx.Rngs(0))
    model = boltz.fit(model, ref.with_gaps(ref.exact_rows(truth, ROWS), share)).model
    true, fitted = (x.to_arrays(**options)["weights"] for x in (truth, model))
    true, fitted = true[true != 0], fitted[true != 0]
    slope, r = np.polyfit(true, fitted, 1)[0], np.corrcoef(true, fitted)[0, 1]
    print(f"slope {slope:.3f}, r {r:.3f}")
    assert abs(slope - 1) <= slack
    assert r >= least


@pytest.mark.parametrize(
    "given", only([{}], [{}, {"persistent": False}, {"sampler": "langevin"}]), ids=str
)
def test_inputs_are_conditioned_on_and_not_modelled(given, key):
    """The inputs have even parity, which a joint fit would distort the other couplings to catch."""
    truth, rng = zoo.machine(7, 0, "spin", scale=0.5), np.random.default_rng(0)
    inputs = rng.choice([-1, 1], (ROWS, 4))
    inputs[:, 3] = inputs[:, :3].prod(1)
    rows = np.vstack(
        [
            ref.Exact(truth, x).draw(n, n)
            for x, n in zip(*np.unique(inputs, axis=0, return_counts=True), strict=True)
        ]
    )
    model = boltz.BoltzmannMachine(7, 0, units="spin", inputs=range(4), rngs=nnx.Rngs(0))
    run = boltz.fit(model, rows, steps=1000, weight_decay=0, **given)
    true, fitted = (ref.dense(x)[0] for x in (truth, run.model))
    np.testing.assert_allclose(fitted[4:], true[4:], atol=0.07)
    np.testing.assert_allclose(fitted[:4, :4], ref.dense(model)[0][:4, :4], atol=1e-3)
    assert run.validation.value > -3 * np.log(2)


@pytest.mark.parametrize("day", only(["gibbs"], ["gibbs", "mean_field"]))
def test_a_deep_machine_learns_with_no_pretraining(day):
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 2, (3, 12))[rng.integers(0, 3, 3000)] ^ (rng.random((3000, 12)) < 0.1)
    run = boltz.fit(
        boltz.DBM(12, (6, 3, 2), rngs=nnx.Rngs(0)), rows, steps=1000, day=day, dream_sweeps=8
    )
    entropy = np.log(3) - 12 * (0.1 * np.log(0.1) + 0.9 * np.log(0.9))
    assert run.validation.method == "exact"
    assert run.validation.value > -entropy - 0.25
    if day == "gibbs":  # mean field hides the correlations that a second layer learns from
        assert np.abs(run.model.to_arrays()["weights"][1]).max() > 0.5
