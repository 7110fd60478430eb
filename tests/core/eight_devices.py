"""Checks on eight virtual devices. They need a process of their own, which test_devices starts:

JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=8 pytest tests/eight_devices.py
"""

import contextlib
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from directed_zoo import build, every_row
from flax import nnx
from jax import P, lax
from jax.extend.backend import get_backend
from jax.sharding import AxisType, NamedSharding

import boltz
from boltz.core.path import Path
from boltz.inference import annealing, overdispersed, tempered
from boltz.inference.effort import Meter
from boltz.kernels import backends, sweeps
from boltz.learning import defaults, loop, step
from boltz.learning.batches import Batches
from boltz.learning.start import prepare

COLLECTIVE = re.compile(
    r"= (\(.*?\)|\S+) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-[a-z]+)"
    r"(?:-start)?\((.*)"
)


def collectives(text):
    """(kind, shapes, the rest of its line) of each, in a compiled program."""
    found = COLLECTIVE.findall(text)
    return [(kind, re.findall(r"\[([\d,]*)\]", shapes), rest) for shapes, kind, rest in found]


def one_device():
    return jax.default_device(jax.devices()[0])


def mesh_of(kind, shape=(8,)):
    return jax.make_mesh(shape, ("c", "d")[: len(shape)], axis_types=(kind,) * len(shape))


def sharded(tree, mesh, count=16):
    def put(x):
        spec = P(*("c" if size == count else None for size in x.shape))
        return jax.device_put(x, NamedSharding(mesh, spec))

    return jax.tree.map(put, tree)


def shards(array):
    return len({str(shard.index) for shard in array.addressable_shards})


def same(first, second):
    chex.assert_trees_all_close(*jax.device_get((first, second)), rtol=1e-5, atol=1e-5)


def compare(function, state, mesh, count=16):
    """Holds the sharded result to one device's, and returns the program's collectives."""
    placed = sharded(state, mesh, count)
    program = jax.jit(function).lower(placed).compile()
    result = program(placed)
    same(result, jax.jit(function)(state))
    assert shards(jax.tree.leaves(result)[0]) >= mesh.shape["c"]
    return collectives(program.as_text())


@contextlib.contextmanager
def collected():
    """Afterwards, the list holds each program that was compiled within for all eight devices."""
    before, programs = get_backend().live_executables(), []
    yield programs
    new = [x for x in get_backend().live_executables() if not any(x is old for old in before)]
    programs += [(x, x.hlo_modules()[0]) for x in new if len(x.local_devices()) == 8]


@contextlib.contextmanager
def silent(*names):
    """Within it, these programs are compiled for all eight devices, and none at all may talk."""
    with collected() as programs:
        yield
    assert {f"jit_{name}" for name in names} <= {module.name for _, module in programs}
    for program, module in programs:
        assert not collectives(module.to_string()), module.name
        if module.name.removeprefix("jit_") in names:  # it was not merely replicated
            assert any(x.tile_assignment_dimensions for x in program.get_parameter_shardings())


def test_a_kernel_that_is_left_to_the_partitioner_is_caught_talking(key, monkeypatch):
    model = zoo.rbm(3, 2)
    if not backends.vectors_for(model.structure()):
        pytest.skip("the native kernels are not in use")
    monkeypatch.setattr(sweeps, "run", sweeps._on_device)
    states = sharded(jnp.zeros((16, 5)), mesh_of(AxisType.Auto))
    program = jax.jit(boltz.sweep).lower(model, key, states).compile()
    assert "all-gather" in [kind for kind, _, _ in collectives(program.as_text())]


@pytest.mark.parametrize(
    ("name", "backend", "kind", "shape"),
    [
        ("rbm-categorical", "auto", AxisType.Explicit, (4, 2)),
        ("graph", "auto", AxisType.Auto, (8,)),
        ("bm", "jax", AxisType.Auto, (8,)),
        ("mlp", "jax", AxisType.Explicit, (8,)),
    ],
)
def test_scanned_gibbs_steps_equal_one_devices_in_silence(name, backend, kind, shape, key):
    model, sampler = zoo.MATRIX[name](), boltz.Gibbs(num_sweeps=2)

    def steps(state):
        keys = jax.random.split(key, 3)
        return lax.scan(lambda x, key: (sampler.step(key, model, x)[0], None), state, keys)[0]

    with backends.using(backend):
        assert not compare(steps, sampler.init(key, model, 16), mesh_of(kind, shape))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_sweep_works_eagerly_and_under_vmap(kind, key):
    model, mesh, keys = zoo.MATRIX["rbm"](), mesh_of(kind), jax.random.split(key, 8)
    states, clamp = boltz.Gibbs().init(key, model, 16).states, np.eye(16, 7, dtype=bool)
    with jax.set_mesh(mesh):
        swept = boltz.sweep(model, key, *sharded((states, clamp), mesh))
    assert shards(swept) == 8
    np.testing.assert_array_equal(swept, boltz.sweep(model, key, states, clamp))

    over_keys = jax.vmap(lambda key, x: boltz.sweep(model, key, x), (0, None))
    assert not compare(lambda x: over_keys(keys, x), states, mesh)
    over_batches = jax.vmap(lambda x: boltz.sweep(model, key, x))
    assert not compare(over_batches, states.reshape(8, 2, 7), mesh, count=8)


@pytest.mark.parametrize("backend", ["auto", "jax"])
def test_in_a_users_shard_map_each_device_runs_as_if_alone(backend, key):
    model, sampler, mesh = zoo.MATRIX["rbm"](), boltz.Tempering(num_rungs=3), mesh_of(AxisType.Auto)
    rows = jnp.float32(ref.exact_rows(model, 16))

    def own(index, rows):
        own_key = jax.random.fold_in(key, index)
        state = sampler.init(own_key, model, 2)._replace(states=boltz.day(model, key, rows))
        return boltz.sweep(model, key, sampler.step(own_key, model, state)[0].states)

    specs = {"mesh": mesh, "in_specs": P("c"), "out_specs": P("c")}
    with backends.using(backend):
        program = jax.jit(jax.shard_map(lambda x: own(lax.axis_index("c"), x), **specs))
        program = program.lower(sharded(rows, mesh)).compile()
        alone = jax.jit(lambda x: lax.map(lambda x: own(*x), x))(
            (np.arange(8), rows.reshape(8, 2, 4))
        )
    assert not collectives(program.as_text())
    np.testing.assert_array_equal(program(sharded(rows, mesh)), alone.reshape(16, 7))


def test_tempering_swaps_on_each_device_and_reduces_only_its_counts(key):
    model, clamp = zoo.MATRIX["rbm-groups"](), np.arange(8) == 0
    tuned, fixed = boltz.Tempering(num_sweeps=4, num_rungs=3), boltz.Tempering(ladder=[0.3, 1])

    def step(state):
        return tuned.step(key, model, state, clamp=clamp)[0]

    found = compare(step, tuned.init(key, model, 16), mesh_of(AxisType.Explicit))
    assert {kind for kind, _, _ in found} == {"all-reduce"}
    assert sorted(x for _, shapes, _ in found for x in shapes) == ["", "4,2"]  # [sweeps, pairs]

    def twice(state):
        return fixed.step(key, model, fixed.step(key, model, state)[0])[0].states

    assert not compare(twice, fixed.init(key, model, 16), mesh_of(AxisType.Auto))


def test_a_loop_of_ones_own_reduces_the_gradient_and_whether_an_entry_is_unknown(key):
    model = zoo.MATRIX["bm"]()
    rows = jnp.float32(ref.exact_rows(model, 16)).at[3, 1].set(jnp.nan)

    def step(rows):
        day = boltz.day(model, key, rows, num_sweeps=4)
        return day, jax.grad(boltz.contrast)(model, day, boltz.sweep(model, key, day))

    found = compare(step, rows, mesh_of(AxisType.Explicit))
    assert {kind for kind, _, _ in found} == {"all-reduce"}
    assert {x for _, shapes, _ in found for x in shapes} == {"", "3", "4", "7", "7,7"}


@pytest.mark.parametrize(
    ("name", "backend", "given"),
    [
        ("bm", "auto", {"batch_size": 16, "num_chains": 24}),
        ("rbm", "jax", {"batch_size": 13, "num_chains": 3, "sampler": "tempering"}),
    ],
)
def test_training_equals_one_devices_and_reduces_only_statistics(name, backend, given, key):
    model = zoo.MATRIX[name]()
    rows = ref.exact_rows(model, 2 * given["batch_size"] - 1)
    start, batches = prepare(model, rows), Batches(rows, model.columns, given["batch_size"], 0)
    chosen, among = defaults.resolve(given, start), tuple(jax.devices())
    first = step.init(start, chosen, 0).tuned(learning_rate=0)
    first = first.tuned(renewal=0.2) if chosen.catch_up else first
    with backends.using(backend):
        state = loop.Stepper(batches, devices=among).advance_to(first, 6)
        same(state.learned(), loop.Stepper(batches).advance_to(first, 6).learned())
        program, arguments = loop.on_mesh(among, first, batches.chunk(0, 6, batches.capacity), 6)
        text = program.lower(*arguments).compile().as_text()
    assert all(len(x.devices()) == 1 for x in jax.tree.leaves(state.learned()))

    # Outside the loop the chains are gathered, once. The renewal after a setback is in a branch.
    branches = ", ".join(re.findall(r"branch_computations={(.*?)}", text)).split(", ")
    parts = [x for x in text.split("\n\n") if x.partition(" ")[0] not in ("ENTRY", *branches)]
    found = collectives("\n".join(parts))
    assert {kind for kind, _, _ in found} == {"all-reduce"}
    swaps = f"{chosen.dream_sweeps},{chosen.num_rungs - 1}"
    reduced = {x for _, shapes, _ in found for x in shapes}
    assert reduced & {"7,7", "3,4", "4,3"}
    assert reduced <= {"", "7", "7,7", "3,4", "4,3", swaps}


@pytest.mark.parametrize("backend", ["auto", "jax"])
def test_samples_equal_one_devices_though_the_count_does_not_divide(backend, key):
    model, given = zoo.MATRIX["rbm-spin"](), np.where(np.eye(13, 4), 1, np.nan)
    options = {"num_sweeps": 5, "given": given, "backend": backend}
    with silent("gibbs"):
        samples = boltz.sample(model, key, 13, **options)
    with one_device():
        np.testing.assert_array_equal(samples, boltz.sample(model, key, 13, **options))


def test_annealing_and_tempering_from_a_mixture_equal_one_devices(key):
    structure = zoo.MATRIX["rbm"]().structure()
    starts = np.float32(np.random.default_rng(0).random((11, 7)) < 0.5)
    path = Path(structure, overdispersed.mixture(structure.space, starts, np.arange(3)))

    def run():
        stacks = tempered.ReplicaSets(
            path, key, starts, np.linspace(0, 1, 3), None, meter := Meter(0)
        )
        annealed = annealing.forward(path, key, 11, annealing.even_schedule(32), tick=meter.spend)
        return list(stacks.blocks(32)), stacks.top(), annealed, meter.spent

    with silent("_block", "across"):
        results = run()
    with one_device():
        same(results, run())


def test_the_estimates_equal_one_devices(key):
    model = zoo.machine(3, 24, scale=0.2)
    rows = np.array([[0, 1, 1], [1, 0, 0], [1, 1, 0]], np.float32)
    gappy = np.where(np.eye(3), np.nan, rows)

    def run():
        estimate = boltz.log_likelihood(model, rows, key, effort=10**6)
        filled = boltz.complete(model, gappy, key, effort=10**6)
        assert (estimate.method, filled.method) == ("anneal", "chains")
        return estimate.per_row, estimate.lower, estimate.reverse, filled.means

    with silent("_run", "along", "_advance"):
        results = run()
    with one_device():
        same(results, run())


def test_a_checkpoint_resumes_on_another_count_of_devices(tmp_path):
    model = zoo.rbm(5, 2)
    rows = ref.exact_rows(model, 60)
    options = {"batch_size": 10, "num_chains": 12, "schedule": "constant", "validations": 1}

    def fit(name, steps):
        seen = []
        boltz.fit(
            model,
            rows,
            steps=steps,
            workdir=tmp_path / name,
            callback=lambda model, record: seen.append((record["step"], model.to_arrays())),
            **options,
        )
        return seen

    fit("moved", 10)
    with one_device():
        whole = fit("whole", 30)
        assert fit("moved", 20)[0][0] > 10
    resumed = fit("moved", 30)
    assert resumed[0][0] > 20
    same(*(x[-1][1]["weights"] for x in (resumed, whole)))


@pytest.mark.parametrize("family", ["nade", "made"])
def test_a_directed_model_learns_as_on_one_device(family, key):
    model = build(family, "label")
    rows = every_row(model).repeat(4, 0)
    start, batches = prepare(model, rows), Batches(rows, model.columns, 16, 0)
    first = step.init(start, defaults.resolve({"steps": 6}, start), 0, optimizer=optax.sgd(0.1))
    found = [
        loop.Stepper(batches, devices=x).advance_to(first, 6).learned() for x in (jax.devices(), ())
    ]
    same(*found)
    assert not np.allclose(found[0]["parameters"]["bias"], model.bias[...], atol=0.01)


@pytest.mark.parametrize("objective", ["own", "nce"])
def test_ones_own_parts_and_a_buffer_learn_as_on_one_device(objective):
    def own(model, day, dream):
        return boltz.contrast(model, day, dream) + 0.1 * (model.goodness(day) ** 2).mean()

    def flips(key, rows):
        return jax.numpy.where(jax.random.bernoulli(key, 0.1, rows.shape), 1 - rows, rows)

    model = zoo.rbm(5, 2)
    rows = ref.exact_rows(model, 35)
    dream = boltz.Replay(boltz.Langevin(), size=100)
    options = {"objective": own, "dream": dream, "num_chains": 16} if objective == "own" else {}
    options = {"objective": "nce", "transform": flips, "batch_size": 16, **options}
    options |= {"steps": 10, "validations": 0, "optimizer": optax.sgd(0.1)}
    found = boltz.fit(model, rows, **options).model
    with one_device():
        same(found, boltz.fit(model, rows, **options).model)
    assert not np.allclose(found.weights[...], model.weights[...], atol=0.01)


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_buffer_stays_on_its_devices(kind, key):
    model, sampler = zoo.rbm(5, 2), boltz.Replay(boltz.Gibbs(), size=64)
    state = sampler.init(key, model, 16)
    assert not compare(lambda state: sampler.step(key, model, state)[0], state, mesh_of(kind))


@pytest.mark.parametrize("name", ["bm", "small", "large"])
def test_an_accelerators_default_training_equals_one_devices(name):
    """The networks have hidden units and a base. Each device tests its own chains' convergence."""
    base = boltz.NADE(40, 4, rngs=nnx.Rngs(0))
    model = {
        "bm": lambda: zoo.machine(20, 10, scale=0.3),
        "small": lambda: zoo.network(7, 3, base=zoo.made(7)),
        "large": lambda: zoo.network(40, 5, base=base, scale=0.2),
    }[name]()
    rows = np.random.default_rng(0).integers(2, size=(64, model.num_visible))
    start, batches = prepare(model, rows), Batches(rows, model.columns, 16, 0)
    among, given = tuple(jax.devices()), {"num_chains": 24, "batch_size": 16, "steps": 5}
    with backends.using("parallel"):
        first = step.init(start, defaults.resolve(given, start), 0, optimizer=optax.sgd(0.01))
        with collected() as programs:
            state = loop.Stepper(batches, devices=among, interval=3).advance_to(first, 5)
        same(state.learned(), loop.Stepper(batches, interval=3).advance_to(first, 5).learned())
    (text,) = (module.to_string() for _, module in programs if module.name == "jit_advance")
    assert "all-reduce" in [kind for kind, _, _ in collectives(text)]
    assert not [x for x in collectives(text) if "fixed_point" in x[2]]
