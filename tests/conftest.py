"""What every test shares. JAX and NumPy read their surroundings once, so neither loads here."""

import collections
import gc
import os
import tempfile
import time
from pathlib import Path

import pytest

_MAPS, _MOST_MAPS = Path("/proc/self/maps"), 45_000
_maps_counted = 0.0


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked full")


def pytest_configure(config):
    gc.set_threshold(100_000)  # tracing makes many objects, and most of them last
    if not hasattr(config, "workerinput"):
        _isolate(config)
    elif hasattr(os, "sched_setaffinity"):
        # Workers that share every core spend much of their time handing work between threads.
        cores, count = sorted(os.sched_getaffinity(0)), config.workerinput["workercount"]
        worker = int(config.workerinput["workerid"].removeprefix("gw"))
        os.sched_setaffinity(0, cores[worker % len(cores) :: count])


def _isolate(config):
    """The workers, and the processes that tests start, inherit one empty compilation cache."""
    folder = tempfile.TemporaryDirectory(prefix="boltz-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ["XDG_CACHE_HOME"] = str(Path(folder.name, "home"))  # never the real one
    for name in ("BOLTZ_DATA", "BOLTZ_CACHE"):
        os.environ.pop(name, None)


def pytest_collection_modifyitems(config, items):
    """`full(beyond=2)` leaves the first two cases of a test in the default run."""
    seen, kept, left_out = collections.Counter(), [], []
    for item in items:
        test, marks = (item.path, item.originalname), list(item.iter_markers("full"))
        if config.getoption("full") or all(seen[test] < x.kwargs.get("beyond", 0) for x in marks):
            seen[test] += 1
            kept.append(item)
        else:
            left_out.append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.fixture
def key():
    import jax

    return jax.random.key(0)


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """Or each collection would go through all that JAX has cached for the earlier modules."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _room_to_compile():
    """Each compiled program keeps some memory maps. Linux allows 65,530, and then XLA crashes.

    Counting them takes longer than most tests do, so it is done only every two seconds.
    """
    global _maps_counted
    if time.monotonic() < _maps_counted + 2:
        return
    _maps_counted = time.monotonic()
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > _MOST_MAPS:
        import jax

        jax.clear_caches()
        gc.unfreeze()
        gc.collect()
