import gc
import os
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import jax
import pytest

# Many tests compile the same programs, some in processes of their own. Those inherit this cache.
_cache = tempfile.TemporaryDirectory(prefix="boltz-tests-")
for name, value in {
    "compilation_cache_dir": _cache.name,
    "persistent_cache_min_compile_time_secs": 0.05,
}.items():
    jax.config.update(f"jax_{name}", value)
    os.environ[f"JAX_{name.upper()}"] = str(value)
os.environ["XDG_CACHE_HOME"] = str(Path(_cache.name, "home"))  # never the real one
for name in ("BOLTZ_DATA", "BOLTZ_CACHE"):
    os.environ.pop(name, None)

# Workers that share every core spend much of their time handing small kernels between threads.
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    _cores = sorted(os.sched_getaffinity(0))
    _worker, _count = (
        int(os.environ[f"PYTEST_XDIST_WORKER{x}"].strip("gw")) for x in ("", "_COUNT")
    )
    os.sched_setaffinity(0, _cores[_worker % len(_cores) :: _count])


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(autouse=True)
def _room_to_compile():
    """Each compiled program keeps some memory maps. Linux allows 65,530, and then XLA crashes."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also the tests marked full")
    parser.addoption("--thin", action="store_true", help="a third of each large exactness matrix")


def pytest_collection_modifyitems(config, items):
    """The cases are taken in the order of their names' checksums, which favours no parameter."""
    if not config.getoption("full"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("full")])
        items[:] = [x for x in items if not x.get_closest_marker("full")]
    if not config.getoption("thin"):
        return
    matrices = defaultdict(list)
    for item in items:
        if item.get_closest_marker("exactness"):
            matrices[item.path, item.originalname].append(item)
    left_out = set()
    for cases in matrices.values():
        cases.sort(key=lambda x: zlib.crc32(x.name.encode()))
        left_out.update(cases[max(8, len(cases) // 3) :])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [x for x in items if x not in left_out]


def pytest_unconfigure():
    _cache.cleanup()
