from contextlib import AsyncExitStack, asynccontextmanager

import grpc
import pytest

from expander import server
from fleet.config import servers
from protos.expander_pb2_grpc import ExpanderStub


@pytest.fixture
async def serve(tmp_path):
    """Start an expander on loopback, and give a TLS client of it."""

    @asynccontextmanager
    async def served(service, trust=None, dialled=None, **settings):
        settings = servers.Expander(**{"listen": "127.0.0.1:0", "cert_dir": tmp_path} | settings)
        listening = await server.start(service, settings)
        credentials = grpc.ssl_channel_credentials(trust or listening.cert.read_bytes())
        options = [("grpc.ssl_target_name_override", dialled)] if dialled else []
        try:
            async with grpc.aio.secure_channel(
                f"127.0.0.1:{listening.port}", credentials, options
            ) as channel:
                stub = ExpanderStub(channel)
                stub.channel, stub.listening = channel, listening
                yield stub
        finally:
            await listening.server.stop(None)

    async with AsyncExitStack() as stack:
        yield lambda service, **settings: stack.enter_async_context(served(service, **settings))
