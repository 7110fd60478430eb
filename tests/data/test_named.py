"""Named sets. Every address that a test can reach belongs to its own loopback server."""

import hashlib
import http.server
import logging
import re
import threading

import numpy as np
import pytest

from boltz.core.errors import InputError
from boltz.data import named
from boltz.data.load import load_data
from boltz.data.splits import SPLITS

BODY = b"1,0,1\n0,0,1\n"
ROWS = [[1, 0, 1], [0, 0, 1]]
PUBLISHED = named.catalogue()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.body is None:
            self.server.finished.wait(10)
            return
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.requests = BODY, 200, []
        server.finished = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        checksum = hashlib.sha256(BODY).hexdigest()
        files = {
            split: named.Remote(f"{server.url}/toy.{split}.data", len(BODY), checksum)
            for split in SPLITS
        }
        monkeypatch.setattr(named, "catalogue", lambda: {"toy": files})
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("BOLTZ_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("BOLTZ_DATA", raising=False)
        monkeypatch.chdir(tmp_path)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.finished.set()
        server.shutdown()
        thread.join()


def test_digits():
    data = load_data("digits")
    splits = (data.train, data.valid, data.test)
    assert [split.shape for split in splits] == [(1297, 64), (200, 64), (300, 64)]
    assert [split.sum() for split in splits] == [26756, 4128, 6267]
    assert data.train.dtype == np.uint8
    assert data.scored is data.test
    # Stored runs are recognised by this, so it must survive upgrades.
    assert data.fingerprint() == "3c75c3da6c955e86f0a490bace4e0c10d187c24f7a7ef47c2b4e9d7b0e0b8c42"


def test_the_catalogue_is_complete():
    assert {"adult", "binarized_mnist", "nltcs", "ocr_letters"} <= set(PUBLISHED)
    for name, files in PUBLISHED.items():
        assert tuple(files) == SPLITS
        for split, remote in files.items():
            assert remote.url.endswith(f"/datasets/{name}/{name}.{split}.data")
            assert re.fullmatch("(rows:)?[0-9a-f]{64}", remote.sha256)


def test_a_set_is_fetched_once_and_again_if_damaged(server, tmp_path, caplog):
    caplog.set_level(logging.INFO, "boltz")
    for _ in range(2):
        assert load_data("toy").test.tolist() == ROWS
    assert len(server.requests) == caplog.text.count(f"Downloading {server.url}") == 3

    (tmp_path / "cache" / "toy.test.data").write_bytes(BODY.replace(b"0", b"1"))
    assert load_data("toy").test.tolist() == ROWS
    assert server.requests[3:] == ["/toy.test.data"]
    assert "does not match its checksum" in caplog.text


@pytest.mark.parametrize(
    ("status", "body", "limits", "cause"),
    [
        (404, b"", {}, "404"),
        (200, BODY[:5], {}, "SHA256"),
        (200, BODY * 2, {}, "SHA256"),
        (200, BODY[::-1], {}, "SHA256"),
        (200, None, {"SILENCE": 0.05}, "timed out"),
    ],
)
def test_a_failed_download_leaves_nothing(
    server, tmp_path, monkeypatch, status, body, limits, cause
):
    server.status, server.body = status, body
    for limit, seconds in limits.items():
        monkeypatch.setattr(named, limit, seconds)
    with pytest.raises(InputError, match=f"{server.url}/toy.train.data .*{cause}.*BOLTZ_DATA"):
        load_data("toy")
    assert not list((tmp_path / "cache").iterdir())


@pytest.fixture
def known_by_rows(server):
    """As a set whose published bytes are not known."""
    files, digest = named.catalogue()["toy"], hashlib.sha256(b"0,0,1\n1,0,1").hexdigest()
    files |= {split: x._replace(sha256=f"rows:{digest}") for split, x in files.items()}


@pytest.mark.parametrize("body", [BODY, b"0 0 1 \r\n1 0 1 \r\n\r\n"])
def test_a_checksum_of_rows_allows_any_order_and_spacing(server, known_by_rows, body):
    server.body = body
    assert sorted(load_data("toy").test.tolist()) == sorted(ROWS)


@pytest.mark.parametrize("body", [BODY[:6], BODY * 2, b"1,0,1\n0,1,0\n", b"10,1\n0,01\n"])
def test_a_checksum_of_rows_allows_no_other_rows(server, known_by_rows, body, tmp_path):
    server.body = body
    with pytest.raises(InputError, match="SHA256"):
        load_data("toy")
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("variable", ["BOLTZ_CACHE", "BOLTZ_DATA"])
def test_amat_files_serve_for_a_set(server, known_by_rows, variable, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv(variable, str(tmp_path))
    for split in SPLITS:
        (tmp_path / f"toy_{split}.amat").write_bytes(BODY.replace(b",", b" "))
    assert load_data("toy").train.tolist() == ROWS
    assert not server.requests
    assert not caplog.text


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match="set BOLTZ_CACHE"):
        load_data("toy")


def test_the_default_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("BOLTZ_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert named.cache_folder() == tmp_path / "boltz"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert named.cache_folder() == tmp_path.home() / ".cache" / "boltz"


@pytest.mark.parametrize("below", [".", "a", "a/b"])
@pytest.mark.parametrize("name", ["toy", "dna_made_split"])
def test_published_files_are_found_under_boltz_data(server, tmp_path, monkeypatch, below, name):
    monkeypatch.setenv("BOLTZ_DATA", str(tmp_path))
    (tmp_path / below).mkdir(parents=True, exist_ok=True)
    for split in SPLITS:
        (tmp_path / below / f"{name}.{split}.data").write_bytes(BODY)
    assert load_data(name).valid.tolist() == ROWS
    assert not server.requests


def test_an_archive_is_found_under_either_spelling(tmp_path, monkeypatch):
    monkeypatch.setenv("BOLTZ_DATA", str(tmp_path))
    np.savez("binarized_mnist.npz", train=ROWS, valid=ROWS, test=ROWS[:1])
    data = load_data("binarised_mnist")
    assert (data.name, data.test.tolist()) == ("binarized_mnist", ROWS[:1])


def test_mistakes_about_boltz_data(monkeypatch):
    with pytest.raises(InputError, match="only through BOLTZ_DATA, and that is not set"):
        load_data("dna_made_split")
    monkeypatch.setenv("BOLTZ_DATA", "absent")
    with pytest.raises(InputError, match="BOLTZ_DATA is absent, which is not a folder"):
        load_data("toy")
