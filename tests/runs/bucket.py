"""A stand-in for Cloud Storage on loopback, which the real client talks to."""

import contextlib
import datetime
import http.server
import json
import re
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
import pytest

NAME = "b"
_PATH = re.compile(r"(/upload|/download)?/storage/v1/b/([^/]+)(/o/?)?(.*)")


class Server(http.server.ThreadingHTTPServer):
    """One bucket. `past` has its objects as they were after each change."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.lock = threading.Lock()
        self.reset()

    def reset(self, objects=()):
        self.objects, self.past, self.times = dict(objects), [], {}
        self.fault = lambda method, name: None  # or the status with which to fail a request

    def handle_error(self, request, address):
        """A client may hang up at any time."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            return  # an upload that is cut short leaves nothing
        kind, bucket, within, name = _PATH.fullmatch(url.path).groups()
        name, query = unquote(name), dict(parse_qsl(url.query))
        if kind == "/upload":
            boundary = self.headers.get_param("boundary").encode()
            head, body = (x.partition(b"\n\n")[2][:-1] for x in body.split(b"--" + boundary)[1:3])
            name = json.loads(head)["name"]
        status = self.server.fault(self.command, name) or (bucket != NAME and 404)
        with self.server.lock:
            content = None if status else self.act(kind, within, name, query, body)
        if content is None:
            status = status or 404
            content = {"error": {"code": status, "message": http.HTTPStatus(status).phrase}}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status or 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = answer

    def act(self, kind, within, name, query, body):
        objects = self.server.objects
        if kind == "/upload":
            objects[name], self.server.times[name] = body, datetime.datetime.now(datetime.UTC)
            self.server.past.append(dict(objects))
            return self.described(name)
        if not name:
            return self.listing(query) if within else {"name": NAME}
        if name not in objects:
            return None
        if self.command == "DELETE":
            del objects[name]
            self.server.past.append(dict(objects))
            return b""
        return objects[name] if kind == "/download" else self.described(name)

    def listing(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(x for x in self.server.objects if x.startswith(prefix)):
            first, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and query.get("delimiter"):
                folders.add(f"{prefix}{first}/")
            else:
                items.append(self.described(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def described(self, name):
        time = self.server.times.get(name, datetime.datetime(2020, 1, 1))
        size = len(self.server.objects[name])
        return {"name": name, "size": str(size), "updated": f"{time:%Y-%m-%dT%H:%M:%S.%f}Z"}

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    """Within the block, gs:// leads here, in this process and in those that it starts."""
    with Server() as server, pytest.MonkeyPatch.context() as patch:
        # With these the client seeks no credentials, and asks no cloud's metadata server.
        options = {"token": "anon", "endpoint_url": f"http://127.0.0.1:{server.server_port}"}
        for scheme in ("gs", "gcs"):
            patch.setitem(fsspec.config.conf, scheme, options)
            patch.setenv(f"FSSPEC_{scheme.upper()}", json.dumps(options))
        patch.setenv("STORAGE_EMULATOR_HOST", options["endpoint_url"])
        patch.setenv("GOOGLE_API_USE_CLIENT_CERTIFICATE", "false")
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("GCSFS_NO_TELEMETRY", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
