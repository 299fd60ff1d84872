"""The expander's gRPC listener."""

import logging
from pathlib import Path
from typing import NamedTuple

import grpc
from google.protobuf.message import DecodeError

from expander import tls
from expander.service import Expander
from fleet.config import servers
from fleet.config.servers import ListenError
from fleet.core.quantity import MIB
from protos.expander_pb2 import BestOptionsResponse

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 256 * MIB
"""Some 60,000 pods over all options. A larger request is refused, and the next expander chooses."""
_MAX_CALLS = 4


class Listening(NamedTuple):
    server: grpc.aio.Server
    port: int
    cert: Path
    """What the autoscaler needs as --grpc-expander-cert."""


async def start(service: Expander, settings: servers.Expander) -> Listening:
    """Serve until `server.stop` is awaited."""
    try:
        credentials = grpc.ssl_server_credentials([tls.identity(settings)])
    except ValueError as error:
        raise ListenError(f"the expander has no usable certificate: {error}") from error
    except OSError as error:
        remedy = "check expander.tls" if settings.tls else "set expander.cert_dir to a writable directory"
        raise ListenError(f"the expander has no usable certificate: {error}; {remedy}") from error

    server = grpc.aio.server(
        handlers=[_handler(service)],
        # With gRPC's default, a second Spillway would quietly share the port.
        options=[("grpc.max_receive_message_length", MAX_REQUEST_BYTES), ("grpc.so_reuseport", 0)],
        maximum_concurrent_rpcs=_MAX_CALLS,
    )
    try:
        port = server.add_secure_port(settings.listen, credentials)
    except RuntimeError as error:
        raise ListenError(
            f"the expander cannot listen on {settings.listen}; stop what uses it, or change expander.listen"
        ) from error
    await server.start()

    url, cert = settings.address.local._replace(port=port), settings.certificate_path
    log.info(
        "The expander is listening; give the autoscaler --grpc-expander-url=%s --grpc-expander-cert=%s",
        url,
        cert,
        extra={"port": port, "cert": str(cert)},
    )
    return Listening(server, port, cert)


def _handler(service: Expander) -> grpc.GenericRpcHandler:
    """Unlike the generated handler, this leaves the request as bytes, to be parsed off the event loop."""

    async def best_options(
        request: bytes, context: grpc.aio.ServicerContext[bytes, BestOptionsResponse]
    ) -> BestOptionsResponse:
        try:
            return await service.best_options(request)
        except DecodeError:
            log.warning("The expander was sent something that is not a BestOptionsRequest")
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "not a BestOptionsRequest")

    method: grpc.RpcMethodHandler[bytes, BestOptionsResponse] = grpc.unary_unary_rpc_method_handler(
        best_options, response_serializer=BestOptionsResponse.SerializeToString
    )
    return grpc.method_handlers_generic_handler("grpcplugin.Expander", {"BestOptions": method})
