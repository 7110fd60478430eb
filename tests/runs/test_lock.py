import errno
import json
import time

import pytest

import boltz
from boltz.runs import lock


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(lock, "PATIENCE_SECONDS", 1.0)


def test_a_live_holder_blocks_until_it_is_done(tmp_path):
    with lock.Lock(tmp_path):
        assert lock.is_running(tmp_path)
        with (
            pytest.raises(boltz.InputError, match=r"still running \(process \d+"),
            lock.Lock(tmp_path),
        ):
            pass
    assert not lock.is_running(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_live_holder_blocks_where_flock_does_not_work(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(lock.fcntl, "flock", unsupported)
    with (
        lock.Lock(tmp_path),
        pytest.raises(boltz.InputError, match="still running"),
        lock.Lock(tmp_path),
    ):
        pass


def test_a_live_holder_on_another_host_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(lock.fcntl, "flock", lambda *_: None)  # each host sees only its own locks
    with lock.Lock(tmp_path):
        monkeypatch.setattr(lock, "_kernel", lambda: "elsewhere")
        with pytest.raises(boltz.InputError, match="still running"), lock.Lock(tmp_path):
            pass


@pytest.mark.parametrize("lease", ['{"kernel": "elsewhere", "token": "x"}', '{"kern', "[]"])
def test_a_dead_holder_never_blocks(lease, tmp_path):
    (tmp_path / lock.LEASE).write_text(lease)
    with lock.Lock(tmp_path) as held:
        held.confirm()
        assert lock.is_running(tmp_path)


def test_a_lock_that_is_kept_for_a_dead_node_never_blocks(tmp_path):
    (tmp_path / lock.LEASE).write_text('{"kernel": "elsewhere"}')
    with lock._flock(tmp_path, lock.fcntl.LOCK_EX):
        for _ in range(2):
            with lock.Lock(tmp_path):
                assert lock.is_running(tmp_path)


def test_a_holder_that_was_taken_for_dead_stops_writing(tmp_path):
    theirs = json.dumps({"token": "theirs", "host": "node7"})
    with lock.Lock(tmp_path) as held:
        (tmp_path / "new").write_text(theirs)
        (tmp_path / "new").replace(tmp_path / lock.LEASE)
        time.sleep(5 * lock.BEAT_SECONDS)
        with pytest.raises(boltz.InputError, match="node7"):
            held.confirm()
    assert (tmp_path / lock.LEASE).read_text() == theirs
