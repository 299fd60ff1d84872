"""The real provider and expander on an emulated project, with channels to both."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import grpc

import expander.server
import provider.server
from expander.service import Expander
from fleet.config import Config
from provider.core import Provider
from provider.gce import Gce
from sandbox.emulator import Cloud, Emulator
from sandbox.emulator.state import Json


class Servers(NamedTuple):
    provider: Provider
    expander: Expander
    provider_channel: grpc.Channel
    expander_channel: grpc.Channel


@contextlib.asynccontextmanager
async def servers(cloud: Cloud, pools: Sequence[Json]) -> AsyncIterator[Servers]:
    """The channels block, so use them from another thread."""
    async with contextlib.AsyncExitStack() as stack:
        config = Config.model_validate(
            {
                "project": cloud.project,
                "pools": pools,
                "provider": {"listen": "127.0.0.1:0"},
                "expander": {
                    "listen": "127.0.0.1:0",
                    "cert_dir": stack.enter_context(tempfile.TemporaryDirectory()),
                },
                "gce": {"endpoint": stack.enter_context(Emulator(cloud)).url},
            }
        )
        core = Provider(config, Gce(config.project, config.gce.endpoint), watching=False)
        port = await stack.enter_async_context(provider.server.serving(core, config.provider))
        chooser = Expander(lambda: (config, core.groups(), core.policy))
        listening = await expander.server.start(chooser, config.expander)
        stack.push_async_callback(listening.server.stop, None)
        trust = grpc.ssl_channel_credentials(listening.cert.read_bytes())
        while not core.ready:
            await asyncio.sleep(0.02)
        yield Servers(
            core,
            chooser,
            stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}")),
            stack.enter_context(grpc.secure_channel(f"127.0.0.1:{listening.port}", trust)),
        )
