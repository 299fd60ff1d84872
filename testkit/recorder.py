"""Stands between the autoscaler and Spillway, and keeps the requests exactly as they were sent."""

import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from expander import tls
from fleet.config.servers import Expander


class Recorder(grpc.GenericRpcHandler):
    def __init__(self, replica):
        settings = Expander(listen=replica.address("expander"), cert_dir=replica.folder)
        trust = grpc.ssl_channel_credentials(settings.certificate_path.read_bytes())
        self.requests = []
        self.accepted = []
        """The time, method and request of each call that succeeded."""
        self._provider = grpc.insecure_channel(replica.address("provider"))
        self._expander = grpc.secure_channel(settings.listen, trust)
        self._server = grpc.server(ThreadPoolExecutor(4), handlers=[self])
        secure = self._server.add_secure_port(
            "127.0.0.1:0", grpc.ssl_server_credentials([tls.identity(settings)])
        )
        plain = self._server.add_insecure_port("127.0.0.1:0")
        (replica.folder / "recorder.yaml").write_text(f"address: 127.0.0.1:{plain}")
        self.flags = {"cloud-config": "recorder.yaml", "grpc-expander-url": f"127.0.0.1:{secure}"}
        self._server.start()

    def service(self, details):
        channel = self._expander if details.method.endswith("/BestOptions") else self._provider

        def forward(request, context):
            self.requests.append((details.method, request))
            try:
                reply = channel.unary_unary(details.method)(request)
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())
            self.accepted.append((time.time(), details.method, request))
            return reply

        return grpc.unary_unary_rpc_method_handler(forward)

    def close(self):
        self._server.stop(None)
        self._provider.close()
        self._expander.close()
