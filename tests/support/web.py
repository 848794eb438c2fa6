"""An HTTP server on loopback that records what it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from support.command import wait_until


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class WebServer:
    """Answers with `status` and `reply`, or, while `silent`, not at all.

    `url` has no trailing slash. With a TLS `context` it speaks HTTPS.
    """

    def __init__(self, context=None):
        self.requests = []
        self.status, self.reply, self.silent = 200, b"ok", False
        self._closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._make_handler())
        self._server.handle_error = lambda *details: None
        if context:
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if context else 'http'}://{self.address}"

    def wait_for(self, count=1, seconds=30):
        wait_until(lambda: len(self.requests) >= count, seconds)
        return self.requests

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _make_handler(self):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                owner.requests.append(Request(self.command, self.path, dict(self.headers), body))
                if owner.silent:
                    owner._closing.wait()
                    return
                self.send_response(owner.status)
                self.send_header("Content-Length", str(len(owner.reply)))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(owner.reply)

            do_GET = do_HEAD = do_POST = do_PUT = answer

            def log_message(self, *details):
                pass

        return Handler


@pytest.fixture
def web_server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    with WebServer() as server:
        yield server
