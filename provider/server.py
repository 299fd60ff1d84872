"""The provider's gRPC listener, and the life of the work behind it."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from fleet.config import servers
from fleet.config.servers import ListenError
from fleet.core.quantity import MIB
from provider.core import Provider
from provider.runner import Runner
from provider.service import SERVICE, Observer, Service, comes_true

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 16 * MIB
"""The largest real request names a few thousand nodes. A larger one is refused unread."""
FIRST_READ_WAITS = 4.0
"""Calls queue this long at most for the first read, before which every group would look empty."""
_GRACE = 4.0


@asynccontextmanager
async def serving(
    provider: Provider, settings: servers.Provider, observe: Observer | None = None
) -> AsyncIterator[int]:
    """Poll, write and serve on the yielded port. On leaving, stop taking calls, then finish writes."""
    server = grpc.aio.server(
        handlers=[Service(provider).handler(observe)],
        # With gRPC's default, a second Spillway would quietly share the port.
        options=[("grpc.max_receive_message_length", MAX_REQUEST_BYTES), ("grpc.so_reuseport", 0)],
    )
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
    port = _bind(server, settings)
    runner = Runner(provider)
    runner.start()
    try:
        await comes_true(lambda: provider.ready, FIRST_READ_WAITS)
        await server.start()
        address = settings.address._replace(port=port)
        log.info("The provider is listening on %s", address, extra={"port": port})
        yield port
    finally:
        try:
            await checks.enter_graceful_shutdown()
            await server.stop(_GRACE)
        finally:
            await asyncio.to_thread(runner.stop)


def _bind(server: grpc.aio.Server, settings: servers.Provider) -> int:
    if settings.tls is None and not settings.address.loopback:
        raise ListenError(f"the provider will not serve plaintext on {settings.listen}; add provider.tls")
    try:
        if settings.tls is None:
            return server.add_insecure_port(settings.listen)
        return server.add_secure_port(settings.listen, _credentials(settings.tls))
    except RuntimeError as error:
        raise ListenError(
            f"the provider cannot listen on {settings.listen}; stop what uses it, or change provider.listen"
        ) from error


def _credentials(tls: servers.MutualTls) -> grpc.ServerCredentials:
    try:
        # gRPC would report a bad file only as a failure to bind.
        trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trial.load_cert_chain(tls.cert, tls.key, password="")
        trial.load_verify_locations(tls.client_ca)
        identity = tls.key.read_bytes(), tls.cert.read_bytes()
        return grpc.ssl_server_credentials([identity], tls.client_ca.read_bytes(), require_client_auth=True)
    except OSError as error:
        raise ListenError(
            f"provider.tls is unusable ({error}); {tls.cert}, {tls.key} and {tls.client_ca} must be PEM, "
            "and the key must be the certificate's, with no password"
        ) from error
