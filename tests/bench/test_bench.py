"""The benchmark's report and its check of samples. With the peers installed, they take part."""

import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

import boltz
from boltz.bench import (
    agreement,
    cases,
    fits,
    machine,
    mixing,
    peers,
    plmc,
    scaling,
    timing,
    workloads,
)
from boltz.bench.contender import Contender, gibbs
from boltz.cli.main import run


@pytest.fixture(autouse=True)
def small(monkeypatch):
    for name, size in {"VISIBLE": 40, "HIDDEN": 24, "SPINS": 64, "SIDE": 8, "SITES": 8}.items():
        monkeypatch.setattr(cases, f"_{name}", size)
    monkeypatch.setattr(agreement, "_SETTLING_SWEEPS", 40)


def test_the_report_has_every_workload_and_ratio(capsys):
    assert run(["bench", "--sweeps=4", "--rounds=1", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert {"kernels", "processor_family", "cores"} <= report["machine"].keys()
    found = {x["name"]: x for x in report["workloads"]}
    assert list(found) == ["rbm", "fully_connected", "lattice", "potts", "training_step"]
    assert [x["chains"] for x in found.values()] == [256, 256, 64, 1024, 256]
    assert "random 40 × 24 weights, since BOLTZ_DATA" in found["rbm"]["description"]
    assert "BOLTZ_DATA has no PF00014" in found["potts"]["description"]
    assert {"textbook_over_reference", "reference_over_products"} <= found["rbm"]["ratios"].keys()
    assert "boltz_over_parts" in found["training_step"]["ratios"]
    for name, workload in found.items():
        results = workload["contenders"]
        for peer in workloads.RECIPES[name].peers:
            assert sum(peer in workload[x] for x in ("contenders", "absent", "left_out")) == 1
        assert not any("disagree" in reason for reason in workload["left_out"].values())
        for key, ratio in workload["ratios"].items():
            above, below = key.removesuffix("_per_core").split("_over_")
            cores = report["machine"]["cores"] if key.endswith("_per_core") else 1
            expected = results[above]["ms_per_sweep"] / results[below]["ms_per_sweep"] / cores
            assert ratio == pytest.approx(expected)


def test_the_text_with_a_scaling_study(capsys, monkeypatch):
    monkeypatch.setattr(scaling, "FACTORS", (1, 10))
    monkeypatch.setitem(sys.modules, "thrml", None)
    assert run(["bench", "--workloads=lattice", "--scaling", "--sweeps=4", "--rounds=2"]) == 0
    text = capsys.readouterr().out
    assert "thrml is absent" in text and "as fast as reference" in text
    rows = [line.split()[:2] for line in text.splitlines()]
    assert ["640", "64"] in rows and ["64", "676"] in rows


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--workloads=rbm,ising"], "'ising'. Use one of: rbm"),
        (["--workloads="], "Use one of"),
        (["--workloads=training_step", "--scaling"], "is for sweeps"),
        ([f"--chains={10**12}"], "Use fewer chains"),
        ([f"--sweeps={2**31}"], "--sweeps="),
    ],
)
def test_bad_flags_are_refused(flags, message, capsys):
    assert run(["bench", *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("length", "message"), [(None, r"found the arrays {'W': (3, 2)}"), (50, "damaged")]
)
def test_a_wrong_file_of_weights_is_refused(length, message, capsys, monkeypatch, tmp_path):
    path = tmp_path / cases.PUBLISHED_RBM
    np.savez(path, W=np.zeros((3, 2)))
    path.write_bytes(path.read_bytes()[:length])
    monkeypatch.setenv("BOLTZ_DATA", str(tmp_path))
    assert run(["bench", "--workloads=rbm"]) == 2
    assert message in capsys.readouterr().err


def heated(model, beta):
    return jax.tree.map(lambda x: beta * x, model)


@pytest.mark.parametrize("name", workloads.SWEEPS)
def test_the_check_finds_wrong_samplers(name):
    _, model, states, _ = workloads.SWEEPS[name].case(256)
    right = gibbs(model, "jax")
    trial = agreement.Trial(model, right, states, 5)

    def altered(change):
        return Contender(lambda seed, x, count: (change(x, right.run(seed, x, count)[0]), 1.0))

    assert trial.fault(right) is None
    assert "goodness" in trial.fault(gibbs(heated(model, 0.7), "jax"))
    assert "changed 0.0%" in trial.fault(altered(lambda old, _: old))
    assert "did not move" in trial.fault(altered(lambda old, new: new.at[::4].set(old[::4])))


def test_another_site_order_passes_the_check():
    _, model, states, _ = cases.fully_connected(256)
    arrays = model.to_arrays()
    arrays["weights"] = arrays["weights"][::-1, ::-1]
    mirror = gibbs(boltz.BoltzmannMachine.from_arrays(**arrays))
    backwards = Contender(lambda seed, x, n: (mirror.run(seed, x[:, ::-1], n)[0][:, ::-1], 1.0))
    assert agreement.Trial(model, gibbs(model), states, 1).fault(backwards) is None


def test_wrong_samples_of_our_own_stop_the_benchmark():
    workload = workloads.build("lattice", 256, 5)
    workload.contenders["boltz"] = gibbs(heated(workload.model, 0.7))
    with pytest.raises(RuntimeError, match="boltz disagree"):
        timing.measure(workload, 1)


def test_peers_that_fail_or_are_wrong_are_left_out(monkeypatch, tmp_path):
    def crash(*_):
        raise ValueError("Traceback\nno such kernel")

    (tmp_path / "broken_peer.py").write_text("import what_it_needs")
    monkeypatch.syspath_prepend(tmp_path)
    builds = {
        "slow": lambda model: gibbs(model)._replace(num_chains=8, num_sweeps=9, one_core=True),
        "crashes": lambda _: Contender(crash),
        "idle": lambda _: Contender(lambda _, states, __: (states, 1.0)),
    }
    fakes = {name: peers.Peer("numpy", "numpy", build) for name, build in builds.items()}
    fakes |= {name: peers.Peer(name, f"{name}_peer", crash) for name in ("broken", "missing")}
    for name, peer in fakes.items():
        monkeypatch.setitem(peers.PEERS, name, peer)
    recipe = workloads.RECIPES["lattice"]._replace(peers=tuple(fakes))
    monkeypatch.setitem(workloads.RECIPES, "lattice", recipe)

    result = timing.measure(workloads.build("lattice", 256, 5), 1)
    assert list(result["contenders"]) == ["boltz", "reference", "slow"]
    assert result["contenders"]["slow"]["chains"] == 8
    assert "slow_over_boltz_per_core" in result["ratios"]
    assert result["absent"] == ["missing"]
    assert "what_it_needs" in result["left_out"]["broken"]
    assert "ValueError: no such kernel" in result["left_out"]["crashes"]
    assert "disagree" in result["left_out"]["idle"]


def test_time_is_counted_for_each_update():
    states = jnp.zeros((64, 10))
    whole = Contender(lambda _, x, count: (x, 1.0 * count * len(x)))
    entries = [
        timing.Entry(x, states, 20) for x in (whole, whole._replace(num_chains=8, num_sweeps=3))
    ]
    for entry in entries:
        entry.time()
    assert timing.ratio(*entries) == pytest.approx(1)


def test_an_accelerator_leaves_out_the_peers_that_need_a_cpu(monkeypatch):
    monkeypatch.setattr(machine, "on_cpu", lambda: False)
    workload = workloads.build("fully_connected", 32, 2)
    assert workload.left_out == {"dwave-samplers": "it runs only on a CPU"}
    assert list(workload.contenders)[:3] == ["boltz", "reference", "parallel"]
    assert timing.Entry(workload.contenders["boltz"], workload.states, 2).peak_megabytes() > 0


@pytest.mark.full
def test_the_potts_model_is_fitted_to_the_family_if_it_is_there(monkeypatch, tmp_path):
    (tmp_path / cases.PROTEIN_FAMILY).write_text(">a\nADK\n>b\nEFK\n" * 20)
    monkeypatch.setenv("BOLTZ_DATA", str(tmp_path))
    case = cases.potts(50)
    assert "3 sites of 21 states, fitted" in case.description and case.states.shape == (50, 3)
    seen, mixed = case.model.goodness(np.array([[1, 3, 9], [1, 5, 9]]))
    assert seen > mixed + 1


def test_peak_memory_is_that_of_the_call():
    peak = machine.peak_bytes(lambda: np.ones(10**8, np.uint8))
    if peak is None:
        pytest.skip("This system cannot reset the high-water mark.")
    assert peak > 0.9e8 > machine.peak_bytes(lambda: None)


def test_the_compilation_cache_is_off_only_meanwhile():
    with machine.compiling_afresh():
        assert not jax.config.jax_enable_compilation_cache
    assert jax.config.jax_enable_compilation_cache


def test_effective_samples_of_known_chains():
    rng, keeps = np.random.default_rng(0), 0.8
    traces = signal.lfilter([1], [1, -keeps], rng.normal(size=(64, 2000)))
    assert mixing.effective(traces) == pytest.approx(traces.size * 0.2 / 1.8, rel=0.1)
    stuck = np.repeat(rng.choice([-1.0, 1.0], (64, 1)), 100, 1)
    assert mixing.effective(stuck) == pytest.approx(64)


def test_mixing_is_reported_for_each_sampler(capsys, monkeypatch):
    for name, size in {"SETTLING": 50, "CALLS": 2, "THINNING": 5}.items():
        monkeypatch.setattr(mixing, f"_{name}", size)
    assert run(["bench", "--workloads=mixing", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["mixing"]["contenders"]
    assert {"boltz", "boltz, tempering"} <= found.keys()
    for result in found.values():
        assert result["mean_size"] == pytest.approx(0.777, abs=0.05)  # of the 8 × 8 lattice
        assert result["signed"] < result["size"]


def test_a_whole_fit_is_timed_and_judged_and_one_without_its_data_is_left_out(capsys, monkeypatch):
    monkeypatch.setattr(fits, "_SITES", 70)
    monkeypatch.setattr(fits, "_ROWS", 1500)
    monkeypatch.delenv("BOLTZ_DATA", raising=False)
    assert run(["bench", "--workloads=planted,mutations"]) == 0
    text = capsys.readouterr().out
    assert "left out: BOLTZ_DATA has no BLAT_ECOLX" in text
    *_, quality, reached = next(x for x in text.splitlines() if x.startswith("boltz ")).split()
    assert float(quality) > 0.9 and reached == "yes"


def test_a_whole_fit_starts_with_an_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("BOLTZ_CACHE", str(tmp_path / "warm"))
    code = f"import boltz.data.named as x; assert x.cache_folder().parent.name == {tmp_path.name!r}"
    code += "; assert x.cache_folder().name != 'warm'"
    assert fits._cost([sys.executable, "-c", code], tmp_path)["seconds"] > 0


def test_plmcs_parameters_are_read_by_letter(tmp_path):
    bias, frequencies, block = np.arange(4), np.full(4, 9), 10 + np.arange(4)
    header = np.int32([2, 2, *[0] * 8]).tobytes() + b"CA" + bytes(23)
    (tmp_path / "plmc.params").write_bytes(
        header + np.float32([bias, frequencies, block]).tobytes()
    )
    (tmp_path / "two.fasta").write_text(">a\nAC\n>b\nC-\n")
    schema = boltz.load_data(tmp_path / "two.fasta", alphabet="-AC", split="none").schema
    found = plmc.model(tmp_path, schema).goodness(np.array([[2, 1], [1, 0]]))
    assert found.tolist() == [0 + 3 + 11, 1]
