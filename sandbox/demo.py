"""The demo's story: growth, a stockout, a pool's limit and shrinking.

The story only sets the number of pods and the weather. Every choice and figure comes from the real servers.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

import grpc

from fleet.core.quantity import GIB
from fleet.model.groups import Group
from fleet.scale_up.choice import Score
from protos.expander_pb2_grpc import ExpanderStub
from protos.provider_pb2_grpc import CloudProviderStub
from sandbox import guard
from sandbox.demo_autoscaler import Autoscaler, Happening
from sandbox.demo_servers import Servers, servers
from sandbox.emulator import Cloud, instance_template

POD = {"cpu": 3000, "memory": 4 * GIB}
BASE, SPOT, SMALL, LARGE = (f"us-central1-a/{name}" for name in ("base", "spot", "small", "large"))
POOLS = (
    {"name": "base", "kind": "fixed", "migs": [BASE]},
    {"name": "spot", "kind": "elastic", "max": 3, "migs": [SPOT]},
    {"name": "small", "kind": "elastic", "max": 2, "migs": [SMALL]},
    {"name": "large", "kind": "elastic", "max": 1, "migs": [LARGE]},
)
SETTLES_WITHIN = 60.0


class Event(NamedTuple):
    kind: Literal["pools", "scene", "refused", "settled"] | Happening
    text: str = ""
    group: str = ""
    nodes: int = 0
    running: int = 0
    pending: int = 0
    scores: tuple[Score, ...] = ()
    groups: tuple[Group, ...] = ()
    """The provider's view just afterwards."""


class DemoError(Exception):
    pass


def run(show: Callable[[Event], None]) -> None:
    guard.install()
    cloud = Cloud(boot_time=0.3)
    cloud.add_mig(BASE, "e2-standard-4", size=2)
    cloud.add_mig(SPOT, instance_template("e2-standard-4", spot=True))
    cloud.add_mig(SMALL, "e2-standard-4")
    cloud.add_mig(LARGE, "e2-standard-8")

    async def serve() -> None:
        async with servers(cloud, POOLS) as running:
            await asyncio.to_thread(_Story(cloud, running, show).play)

    asyncio.run(serve())


class _Story:
    def __init__(self, cloud: Cloud, running: Servers, show: Callable[[Event], None]) -> None:
        self._cloud, self._servers, self._show = cloud, running, show
        stubs = CloudProviderStub(running.provider_channel), ExpanderStub(running.expander_channel)
        self._autoscaler = Autoscaler(*stubs, POD, self._happened)

    def play(self) -> None:
        self._tell(Event("pools"))
        self._scene("Fixed first: 2 pods, of 3 cores each", 2)
        self._scene("Growth: a third pod", 3)
        self._cloud.stock_out(spot=True)
        self._scene("A stockout: a fourth pod, and Spot has run out", 4)
        self._scene("The limit: 8 pods, more than the pools may hold", 8)
        self._insist(SMALL)
        self._insist(BASE)
        self._scene("Shrinking: back to 2 pods", 2)

    def _scene(self, title: str, replicas: int) -> None:
        self._tell(Event("scene", title))
        autoscaler, deadline = self._autoscaler, time.monotonic() + SETTLES_WITHIN
        autoscaler.replicas = replicas
        while not autoscaler.loop():
            if time.monotonic() > deadline:
                raise DemoError(f"the pools did not settle within {SETTLES_WITHIN:.0f} s")
            time.sleep(0.1)
        self._tell(Event("settled", running=replicas - autoscaler.pending, pending=autoscaler.pending))

    def _insist(self, group: str) -> None:
        """Ask for what a well-behaved autoscaler never would."""
        try:
            self._autoscaler.increase(group, 1)
        except grpc.RpcError as refusal:
            self._tell(Event("refused", refusal.details() or "", group, 1))
        else:
            self._tell(Event("bought", "", group, 1))

    def _happened(self, what: Happening, group: str, nodes: int, error: str) -> None:
        scores = self._servers.expander.decisions[-1].choice.scores if what == "bought" else ()
        self._tell(Event(what, error, group, nodes, scores=scores))

    def _tell(self, event: Event) -> None:
        self._show(event._replace(groups=tuple(self._servers.provider.groups())))
