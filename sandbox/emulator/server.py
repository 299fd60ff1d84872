"""Two ways for a client to reach the API: HTTP on loopback, or a `requests` adapter with no socket at all."""

import contextlib
import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import requests
from requests.adapters import BaseAdapter

from sandbox.emulator.api import Api
from sandbox.emulator.cloud import Cloud

MAX_BODY = 8 << 20


class Emulator(ThreadingHTTPServer):
    """Serves a `Cloud` at `url` from threads of its own, inside a `with` block."""

    request_queue_size = 128

    def __init__(self, cloud: Cloud, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.cloud, self.api = cloud, Api(cloud)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), name="emulator", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Emulator
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > MAX_BODY:
            self.send_error(413)
            return
        body = self.rfile.read(int(length))
        reply = None if self.server.closed.is_set() else self.server.api.handle(self.command, self.path, body)
        if not reply or not reply.status or self.server.closed.wait(reply.delay):
            self.close_connection = True
            return
        self.send_response(reply.status)
        self.send_header("Content-Type", "application/json; charset=UTF-8")
        self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        self.wfile.write(reply.body)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """`Cloud.calls` is the log."""


class InProcess(BaseAdapter):
    """For virtual time: mount it on a client's session. A slow reply becomes a timeout, without the wait."""

    def __init__(self, cloud: Cloud) -> None:
        super().__init__()
        self.api = Api(cloud)

    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        body = request.body.encode() if isinstance(request.body, str) else request.body
        reply = self.api.handle(
            request.method or "", request.path_url, body if isinstance(body, bytes) else b""
        )
        if not reply.status:
            raise requests.ConnectionError("the emulator dropped the connection", request=request)
        if reply.delay:
            raise requests.ReadTimeout("the emulator was slow to reply", request=request)
        response = requests.Response()
        response.status_code, response.raw, response.request = reply.status, io.BytesIO(reply.body), request
        return response

    def close(self) -> None:
        """There is nothing to close."""
