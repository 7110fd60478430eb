"""What an accelerator gets, rehearsed on a CPU: its training call, its sizes and its waits."""

import contextlib
import json

import chex
import jax
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from cases import full
from directed_zoo import LAYOUTS, build, every_row
from flax import nnx
from jax.extend.backend import get_backend

import boltz
from boltz.bench import launches
from boltz.core import devices, platforms
from boltz.core.errors import DivergenceError
from boltz.inference import annealing, effort
from boltz.learning import loop
from boltz.models import nade

ROWS = np.random.default_rng(0).integers(2, size=(3000, 3)).repeat(2, 1)

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="they compare with a CPU")


@contextlib.contextmanager
def compiled_programs():
    before, programs = get_backend().live_executables(), []
    yield programs
    new = [x for x in get_backend().live_executables() if not any(x is old for old in before)]
    programs += [x.hlo_modules()[0].to_string() for x in new]


@pytest.fixture
def accelerators(monkeypatch):
    """`accelerators(n)` passes the CPU off as so many, to all that chooses a size."""

    def pretend(count):
        found = devices.visible()[:1]
        view = type("View", (), {"visible": lambda **_: found * count, "num_hosts": lambda: 1})
        monkeypatch.setattr(platforms, "devices", view)
        monkeypatch.setattr(platforms, "is_accelerator", lambda: count > 0)

    return pretend


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("bm-visible", {"pseudolikelihood_start": 0.31}),
        *full(("bm", {}), ("mlp-hidden-base", {}), ("rbm-gaussian", {}), ("maxent", {})),
    ],
)
def test_calls_of_fixed_length_make_the_steps_that_a_cpu_makes(name, given):
    """No call's length divides these steps, nor those before the dreams begin."""
    model = zoo.MATRIX[name]()
    rows = ref.exact_rows(model, 30)
    options = {"steps": 707, "batch_size": 10, "num_chains": 4, "validations": 0, "folds": 0}
    options |= {"optimizer": optax.sgd(1e-4), "dream_sweeps": 1, "day_sweeps": 2, **given}
    runs = []
    for backend in ("jax", "parallel"):
        with platforms.using(backend):
            runs.append(boltz.fit(model, rows, **options))
    chex.assert_trees_all_close(*(nnx.state(x.model, nnx.Param) for x in runs), atol=1e-5)
    for name in ("step", "dream_goodness"):
        np.testing.assert_allclose(*([x[name] for x in run.history] for run in runs), atol=1e-3)
    assert not ref.same_parameters(runs[1].model, model)


def test_a_call_of_fixed_length_stops_at_the_step_that_diverges():
    def update(gradient, count, _):
        return jax.tree.map(lambda x: x / (count - 2.0), gradient), count + 1

    optimizer = optax.GradientTransformation(lambda _: 0, update)
    with platforms.using("parallel"), pytest.raises(DivergenceError, match="at step 3:"):
        boltz.fit(zoo.rbm(6, 2), ROWS, steps=1000, validations=0, optimizer=optimizer)


@pytest.mark.parametrize("variant", ["label", *full(*(x for x in LAYOUTS if x != "label"))])
def test_nade_leaps_over_its_sites_to_the_same_values_and_gradients(variant, monkeypatch):
    monkeypatch.setattr(nade, "_BLOCK_ENTRIES", 2000)
    model = build("nade", variant)
    rows, found = np.float32(every_row(model)), []
    for backend in ("jax", "parallel"):
        with platforms.using(backend):
            found.append(jax.jit(jax.value_and_grad(lambda x: x.goodness(rows).mean()))(model))
    chex.assert_trees_all_close(*found, rtol=1e-5, atol=1e-6)


def sizes(model, num_rows=2**18):
    """An epoch is dealt evenly, so a batch is a little short of its size."""
    state, batches = boltz.init(model, np.resize(ROWS, (num_rows, 6)), folds=0)
    return len(state.dream.states), 2 ** round(np.log2(len(next(iter(batches)).weights)))


@on_cpu
def test_chains_and_batch_grow_with_the_platform_and_the_devices(accelerators):
    model = zoo.rbm(6, 2)
    assert sizes(model) == (256, 256)
    accelerators(1)
    assert sizes(model) == (1024, 1024)
    accelerators(8)
    assert sizes(model) == (8192, 8192)
    large = boltz.GraphMachine.lattice((256, 256)).structure()
    assert effort.scale(large).training == 2


@on_cpu
def test_a_networks_batch_grows_only_with_its_rows(accelerators):
    accelerators(2)
    assert sizes(zoo.mlp(6)) == (512, 512)
    assert sizes(zoo.mlp(6), num_rows=2000) == (512, 64)


@on_cpu
def test_a_large_network_gets_no_more_chains_than_fill_a_device(accelerators):
    net = boltz.ResNet((28, 28), (64, 64), rngs=nnx.Rngs(0))
    light, heavy = zoo.mlp(6).structure(), boltz.Undirected(net, (28, 28)).structure()
    usual = [effort.chains_at_a_time(x) for x in (light, heavy)]
    accelerators(2)
    assert [effort.chains_at_a_time(x) for x in (light, heavy)] == [16 * usual[0], 2 * usual[1]]


@on_cpu
def test_log_z_gets_more_chains_and_effort_unless_the_effort_is_small(accelerators, key):
    model = zoo.machine(12, 0, scale=0.3)
    structure = zoo.rbm(784, 500).structure()
    usual = effort.resolve(None, structure)
    accelerators(2)
    assert effort.resolve(None, structure) == pytest.approx(64 * usual)
    for given, chains in ((None, 4096), (10**6, 256)):
        estimate = boltz.log_partition(model, key, method="anneal", effort=given)
        assert int(estimate.detail.split(" chains")[0].split()[-1]) % chains == 0
        assert estimate.lower < ref.log_z(model) < estimate.upper
    assert "4096" not in estimate.detail


@on_cpu
def test_a_run_keeps_its_sizes_when_it_resumes_on_other_devices(accelerators, tmp_path):
    model, options = zoo.rbm(6, 2), {"workdir": tmp_path, "validations": 1, "folds": 0}
    accelerators(2)
    boltz.fit(model, ROWS, steps=3, **options)
    accelerators(0)
    run = boltz.fit(model, ROWS, steps=6, **options)
    stored = json.loads((tmp_path / "config.json").read_text())["train"]
    assert (stored["num_chains"], stored["batch_size"], run.step) == (2048, 2048, 6)


@on_cpu
@pytest.mark.parametrize("name", ["rbm", *full("network")])
def test_log_z_returns_to_the_host_a_few_times(name, accelerators, monkeypatch, key):
    """The meter is told after each return, and no compiled loop has a count that is unknown."""
    model = zoo.rbm(30, 30, scale=0.7) if name == "rbm" else zoo.network(40, scale=0.8)
    spend, returns = effort.Meter.spend, []
    monkeypatch.setattr(effort.Meter, "spend", lambda *x: (returns.append(x), spend(*x)))
    monkeypatch.setattr(effort, "NUM_CHAINS", 32)
    accelerators(1)
    with compiled_programs() as programs, platforms.using("parallel"):
        estimate = boltz.log_partition(model, key, method="anneal")
    assert estimate.reliable
    assert len(returns) <= 24
    assert len(programs) > 2
    assert not any(launches.count(x).waits for x in programs)


def test_annealing_waits_for_the_device_a_few_times_however_long_it_is(monkeypatch, key):
    """Each wait is followed by a tick. Queueing the blocks changes no weight."""
    structure = zoo.rbm(3, 2).structure()
    path, found, ticks = annealing.Path.heated(structure, 1), [], []
    for backend in ("jax", "parallel"):
        with platforms.using(backend):
            ticks.append([])
            betas = annealing.even_schedule(1100 * annealing.BLOCK)
            found.append(annealing.forward(path, key, 2, betas, tick=ticks[-1].append))
    chex.assert_trees_all_close(*found)
    assert sum(ticks[0]) == sum(ticks[1])
    assert len(ticks[1]) == 4


def test_a_budget_in_minutes_drops_no_steps_but_in_the_last_call(monkeypatch):
    calls, advance = [], loop.advance

    def counted(state, batches, count):
        calls.append((count, len(batches.weights)))
        return advance(state, batches, count)

    monkeypatch.setattr(loop, "advance", counted)
    with platforms.using("parallel"):
        run = boltz.fit(zoo.rbm(6, 2), ROWS, minutes=60, steps=707, validations=0, folds=0)
    assert run.step == 707 and calls[0][1] > 1
    assert all(count == length for count, length in calls[:-1])


def test_many_chains_of_a_small_network_take_no_more_memory_than_on_a_cpu(key):
    model, states = zoo.mlp(20), np.zeros((2048, 20), "f4")
    sizes = []
    for backend in ("jax", "parallel"):
        with platforms.using(backend):
            program = jax.jit(boltz.sweep).lower(model, key, states).compile()
        sizes.append(program.memory_analysis().temp_size_in_bytes)
    assert sizes[1] <= 1.5 * sizes[0]


def test_unknown_entries_by_day_do_not_lean_towards_noise():
    """The units are independent, so each is on with the chance that its bias gives."""
    net, rows = boltz.MLP(400, (2,), rngs=nnx.Rngs(0)), np.zeros((64, 400))
    net.bias[...] = np.full(400, -3, "f4")
    rows[np.random.default_rng(0).random(rows.shape) < 0.8] = np.nan
    with platforms.using("parallel"):
        options = {"learning_rate": 1e-9, "folds": 0, "day_sweeps": 2, "dream_sweeps": 16}
        state, _ = boltz.init(boltz.Undirected(net, 400), rows, **options)
        for _ in range(20):
            state, metrics = boltz.step(state, rows)
    share, chance = metrics.day.states[np.isnan(rows)].mean(), 1 / (1 + np.exp(3))
    assert abs(share - chance) < 5 * np.sqrt(chance / np.isnan(rows).sum())


@on_cpu
def test_more_devices_give_a_heavy_network_no_more_chains_than_one_can_hold(accelerators):
    heavy = boltz.Undirected(boltz.ResNet((64, 64), (128, 128), rngs=nnx.Rngs(0)), (64, 64))
    accelerators(32)
    assert effort.scale(heavy.structure()).training == 3
