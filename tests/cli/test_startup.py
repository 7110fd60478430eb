"""What a command imports and compiles before it gets to work."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
import reference as ref
import zoo
from flax import nnx

import boltz
from boltz.cli import cache, main
from boltz.kernels import backends

ROWS = ref.exact_rows(zoo.rbm(6, 3, scale=2), 60)
SAMPLE = ["sample", "--model=m", "--output=s.npy", "--num_sweeps=2"]
COUNTING = """
import atexit, jax, boltz.cli.main
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.rpartition("/")[2]))
atexit.register(lambda: print(events.count("cache_hits")))
boltz.cli.main.main()
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def python(code, *arguments):
    # Without -P, the cache's folder `boltz` would hide an editable install.
    command = [sys.executable, "-P", "-c", code, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result


def entries():
    return sorted(Path("boltz/compiled").glob("*/*-cache"))


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("--xla_dump_to=d", ["--xla_gpu_enable_triton_gemm=false", "--xla_dump_to=d"]),
        ("--xla_gpu_enable_triton_gemm=true", ["--xla_gpu_enable_triton_gemm=true"]),
    ],
)
def test_with_a_plugin_products_go_to_cublas_unless_the_user_has_chosen(own, expected, monkeypatch):
    """XLA aborts at a flag that it does not know, so it is started too."""
    Path("site/jax_plugins").mkdir(parents=True)
    monkeypatch.setenv("XLA_FLAGS", own)
    code = "import os, sys; sys.path.append('site'); import boltz, jax; jax.devices()"
    assert python(code + "; print(os.environ['XLA_FLAGS'])").stdout.split() == expected


@pytest.mark.parametrize(
    "command", ["help", "train", "bench", *sorted(main.COMMANDS.keys() - {"train", "bench"})]
)
@pytest.mark.full(beyond=3)
def test_help_imports_nothing_slow(command):
    code = "import sys, boltz.cli.main as m; m.run(sys.argv[1:], cached=True); print(*sys.modules)"
    printed = python(code, command, "--help").stdout
    assert printed.startswith("Usage")
    imported = printed.splitlines()[-1].split()
    assert "boltz" in imported
    assert not {"jax", "jaxlib", "flax", "optax", "scipy", "PIL"} & set(imported)


@pytest.mark.full
def test_the_library_leaves_the_cache_off():
    code = """
import boltz, jax
for name in boltz.__all__:
    getattr(boltz, name)
print(jax.config.jax_compilation_cache_dir)
"""
    assert python(code).stdout == "None\n"


@pytest.mark.full
def test_a_second_command_uses_the_first_ones_programs_and_mends_them():
    boltz.save(model := zoo.rbm(6, 3), "m")

    def hits():
        result = python(COUNTING, *SAMPLE)
        (line,) = result.stderr.splitlines()
        assert line.endswith(f"with {backends.describe(model.structure())}.")
        return int(result.stdout.split()[-1]), Path("s.npy").read_bytes()

    count, samples = hits()
    assert count == 0
    assert {path.parent.name for path in entries()} == {cache.processor()}
    victim = max(entries(), key=lambda path: path.stat().st_size)
    victim.write_bytes(victim.read_bytes()[:100])
    count, again = hits()
    assert 0 < count < len(entries())
    assert again == samples
    assert hits() == (len(entries()), samples)


@pytest.fixture
def settings_of(monkeypatch):
    """What a command would set in JAX, whose real settings stay as they are."""

    def changes(command="sample", **before):
        values = {"jax_enable_compilation_cache": True, "jax_compilation_cache_dir": None, **before}
        changed = {}
        with monkeypatch.context() as patch:
            patch.setattr(type(jax.config), "values", property(lambda _: values))
            patch.setattr(jax.config, "update", changed.__setitem__)
            patch.setattr(main.find(command), "run", lambda *_: None)
            assert main.run(SAMPLE if command == "sample" else [command], cached=True) == 0
        return changed

    return changes


def test_the_cache_is_off_for_the_benchmark_and_yields_to_the_user(settings_of, tmp_path):
    assert settings_of("bench") == {}
    assert settings_of(jax_enable_compilation_cache=False) == {}
    assert settings_of(jax_compilation_cache_dir="mine") == {}
    assert not Path("boltz").exists()
    assert Path(settings_of()["jax_compilation_cache_dir"]).is_relative_to(tmp_path / "boltz")


def test_a_folder_that_cannot_be_made_or_trusted_is_not_used(settings_of, capsys):
    Path("boltz").write_text("in the way")
    assert settings_of() == {}
    assert "Compiled programs are not kept" in capsys.readouterr().err
    Path("boltz").unlink()
    Path("boltz/compiled").mkdir(parents=True)
    Path("boltz/compiled").chmod(0o777)
    assert settings_of() == {}
    assert "other users can write" in capsys.readouterr().err


def test_the_oldest_programs_make_room(settings_of, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 250)
    settings_of()
    for name, used, written in [("a/1", 50, 10), ("a/2", 20, 20), ("b/3", 30, 30), ("b/4", 5, 5)]:
        (path := Path(f"boltz/compiled/{name}-cache")).parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(100))
        os.utime(path, (used, written))
    settings_of()
    assert [path.name for path in entries()] == ["1-cache", "3-cache"]


def test_processors_are_told_apart_by_their_features_alone():
    def name(features, speed, cores):
        Path("cpuinfo").write_text(f"cpu MHz\t: {speed}\nflags\t\t: {features}\n\n" * cores)
        return cache.processor(Path("cpuinfo"))

    assert name("avx2", 2000, 2) == name("avx2", 3000, 8) != name("avx2 avx512f", 2000, 2)


@pytest.fixture
def compiled():
    """The names of the programs that are compiled, or fetched from the disk."""
    names = []

    def listen(event, _, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda: 0)()
    assert names
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def fit(seed=0, **options):
    model = boltz.RBM(6, 3, rngs=nnx.Rngs(seed))
    return boltz.fit(model, ROWS, seed=seed, **{"steps": 30, "validations": 1, **options})


def test_training_compiles_nothing_between_steps(compiled):
    counts = {}
    fit(
        steps=300,
        folds=0,
        callback=lambda _, record: counts.update({record["step"]: len(compiled)}),
    )
    # By the first, each kind of call has been made. The only validation comes after the second.
    assert counts[60] == counts[297]


@pytest.mark.parametrize("kind", ["rbm", "own net", "own optimizer"])
def test_a_second_fit_with_another_rate_penalty_or_length_compiles_nothing(kind, compiled):
    def run(**options):
        if kind == "own net":
            return boltz.fit(boltz.Undirected(Scaled(), 6), ROWS, folds=0, **options)
        if kind == "own optimizer":
            return fit(optimizer=optax.sgd(0.1), folds=0, **options)
        return fit(folds=0, **{"l1": 0.01, **options})

    first = run(steps=30)
    compiled.clear()
    changes = [{"weight_decay": 1.0, "decay_knee": 0.1}, {"averaging": 1.0}, {"steps": 45}]
    changes += [{"learning_rate": 0.01}] * (kind != "own optimizer") + [{"l1": 0.1}] * (
        kind == "rbm"
    )
    others = [run(**{"steps": 30, **change}) for change in changes]
    assert compiled == []
    for other in others[kind == "own net" :]:  # which has no matrix to decay
        assert (
            other.history[-1]["valid_log_likelihood"] != first.history[-1]["valid_log_likelihood"]
        )


@pytest.mark.parametrize("option", [{"weight_decay": 1.0}, {"optimizer": optax.sgd(1.0)}])
def test_a_fit_with_another_step_does_not_borrow(option):
    base = {"optimizer": optax.sgd(0.1)} if "optimizer" in option else {}
    first, second = (fit(**options).history[-1] for options in (base, option))
    assert first["day_goodness"] != second["day_goodness"]


class Scaled(nnx.Module):
    scale = 1.0

    def __init__(self):
        self.bias = nnx.Param(jax.numpy.zeros(6))

    def __call__(self, states):
        return self.scale * states @ self.bias[...]


def test_a_fit_sees_what_has_changed_in_the_users_code(monkeypatch):
    optimizer = optax.sgd(lambda _: Scaled.scale)
    fits = (
        lambda: fit(steps=3, optimizer=optimizer, validations=4),
        lambda: boltz.fit(boltz.Undirected(Scaled(), 6), ROWS, steps=3, validations=4),
    )
    for run in fits:
        monkeypatch.setattr(Scaled, "scale", 1.0)
        before = run().history[-1]
        monkeypatch.setattr(Scaled, "scale", 0.0)
        after = run().history
        assert before["valid_log_likelihood"] != after[0]["valid_log_likelihood"]
        assert after[-1]["valid_log_likelihood"] == after[0]["valid_log_likelihood"]


@pytest.mark.parametrize("name", ["potts", "dbm-table", "graph", "mlp", "conv"])
def test_each_of_our_own_families_borrows(name):
    def rule(model):
        return boltz.init(model, ref.exact_rows(model, 20), folds=0)[0].rule

    assert rule(zoo.MATRIX[name]()) == rule(zoo.MATRIX[name]())


HOLED = np.where(np.arange(6) < 2, np.nan, ROWS)
CALLS = {
    "sample": lambda model, key: boltz.sample(model, key, 50),
    "sweeps": lambda model, key: boltz.sample(model, key, 50, num_sweeps=5, given=HOLED[0]),
    "log_partition": lambda model, key: boltz.log_partition(model, key, method="anneal"),
    "log_likelihood": lambda model, key: boltz.log_likelihood(model, ROWS, key),
    "complete": lambda model, key: boltz.complete(model, HOLED, key),
    "score": lambda model, key: boltz.score(model, ROWS, key),
    "features": lambda model, key: boltz.features(model, ROWS, key),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_with_the_same_shapes_compiles_nothing(name, compiled):
    for seed in (0, 1):
        model, key = boltz.RBM(6, 3, rngs=nnx.Rngs(seed)), jax.random.key(seed)
        compiled.clear()
        CALLS[name](model, key)
    assert compiled == []


def test_reading_data_does_not_import_jax():
    code = "import sys, boltz; boltz.load_data('digits'); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
