"""A TCP proxy between two loopback ports that a test can cut."""

import contextlib
import socket
import socketserver
import threading


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.target_port = self.server_address[1], target_port
        self._state, self._sockets = "open", set()
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    def cut(self, silently=False):
        """Drop every connection, old and new. Silently, keep them open and let nothing through."""
        self._state = "silent" if silently else "cut"
        if not silently:
            self._hang_up(*self._sockets)

    def mend(self):
        if self._state == "silent":
            self._hang_up(*self._sockets)
        self._state = "open"

    def close(self):
        self.cut()
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.target_port)) as server,
        ):
            self._sockets |= {client, server}
            if self._state != "cut":
                threading.Thread(target=self._pump, args=(server, client), daemon=True).start()
                self._pump(client, server)
            self._sockets -= {client, server}

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if self._state == "open":
                    sink.sendall(data)
        self._hang_up(source, sink)

    @staticmethod
    def _hang_up(*sockets):
        for one in sockets:
            with contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
