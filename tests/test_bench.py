import json

import numpy as np
import pytest

import boltz
from boltz.bench import timing, workloads
from boltz.cli.main import run

SMALL = ["bench", "--chains=32", "--sweeps=2", "--rounds=1"]


def test_the_report_has_every_workload(capsys):
    assert run([*SMALL, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    rbm, dense, lattice = report["workloads"]
    assert [x["name"] for x in report["workloads"]] == ["rbm", "fully_connected", "lattice"]
    assert ("thrml" in lattice["absent"]) != ("thrml_over_boltz" in lattice["ratios"])
    for workload in (rbm, dense):
        ours, products = (workload["contenders"][name] for name in ("boltz", "products"))
        ratio = ours["ms_per_sweep"] / products["ms_per_sweep"]
        assert workload["ratios"]["boltz_over_products"] == pytest.approx(ratio)
    assert run(SMALL) == 0
    assert "random 784 × 500 weights" in capsys.readouterr().out


def test_a_sampler_at_the_wrong_temperature_is_not_timed(key):
    workload = workloads.fully_connected(128, 5, n=128)
    arrays = workload.model.to_arrays()
    hot = boltz.BoltzmannMachine.from_arrays(
        **{**arrays, "weights": np.float32(0.7) * arrays["weights"]}
    )
    workload.contenders["boltz"] = lambda key, states: boltz.sweep(hot, key, states, num_sweeps=5)
    with pytest.raises(RuntimeError, match="disagree"):
        timing.measure(workload, 5, 1)
