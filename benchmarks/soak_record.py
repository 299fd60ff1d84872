"""What happened in a soak run, as the API server, the emulator and the autoscaler's own requests show it."""

import json
import math
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import requests

from fleet.core import marks
from protos import provider_pb2 as pb

_WRITES = ("NodeGroupIncreaseSize", "NodeGroupDecreaseTargetSize", "NodeGroupDeleteNodes")


class Note(NamedTuple):
    """Something done to the cluster. It can explain a node's coming or going until `until`."""

    at: float
    until: float
    text: str
    eases: bool = False
    """It lowers demand or adds room, so it cannot be why a node is needed again."""


class Ask(NamedTuple):
    """A write that the autoscaler asked for."""

    at: float
    group: str
    delta: int
    names: tuple[str, ...]

    @classmethod
    def read(cls, at, method, request):
        name = method.rpartition("/")[2]
        if name not in _WRITES:
            return None
        asked = getattr(pb, f"{name}Request").FromString(request)
        names = tuple(node.providerID.rpartition("/")[2] for node in getattr(asked, "nodes", ()))
        return cls(at, asked.id, getattr(asked, "delta", 0), names)


@dataclass
class PodLife:
    name: str
    app: str
    created: float
    node: str = ""
    started: float = math.inf
    stopping: float = math.inf
    ended: float = math.inf


@dataclass
class Record:
    began: float = field(default_factory=time.time)
    ended: float = math.inf
    config: dict = field(default_factory=dict)
    notes: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    pods: dict = field(default_factory=dict)
    states: dict = field(default_factory=dict)
    """For each node, when each hold or release began."""
    taken: dict = field(default_factory=dict)
    """For each VM that a fault took, when."""
    resizes: list = field(default_factory=list)
    """Time, MIG and target of each change that Spillway did not make."""
    maxima: list = field(default_factory=list)
    """Time, and each pool's max from then on."""
    restarts: list = field(default_factory=list)
    terminations: list = field(default_factory=list)
    """For each SIGTERM: the writes accepted but not yet made, the time of the exit, and its code."""
    reloads: list = field(default_factory=list)
    """Whether each edit was taken or refused as it should be."""
    named: set = field(default_factory=set)
    accepted: list = field(default_factory=list)
    writes: list = field(default_factory=list)
    audit: list = field(default_factory=list)
    verdicts: set = field(default_factory=set)
    """Each node with each reason code that Spillway gave it."""
    targets: dict = field(default_factory=dict)
    status: dict = field(default_factory=dict)
    tracebacks: list = field(default_factory=list)


class Witness:
    """Keeps the record, and tells it as it goes in `timeline.log`."""

    def __init__(self, world):
        self.world, self.record, self.recorder = world, Record(), None
        self._timeline = world.enter_context((world.folder / "timeline.log").open("w", buffering=1))
        self._said, self._read, self._told, self._bans = {}, 0, 0, set()
        self._closed = False
        for resource, see in (("pods", self._see_pod), ("nodes", self._see_node)):
            threading.Thread(target=self._watch, args=(resource, see), daemon=True).start()
        self.resized(*world.cloud.migs)

    def tell(self, text, at=None):
        self._timeline.write(f"{datetime.fromtimestamp(at or time.time(), UTC):%T.%f}"[:10] + f" {text}\n")

    def note(self, text, explains=None, eases=False):
        """`explains` is for how many seconds more it does. Most faults explain nothing."""
        self.tell(f"== {text}")
        if explains is not None:
            self.record.notes.append(Note(time.time(), time.time() + explains, text, eases))

    def resized(self, *migs):
        with self.world.cloud as cloud:
            self.record.resizes += [
                (cloud.now, m, cloud.migs[m].target if m in cloud.migs else 0) for m in migs
            ]

    def look(self):
        """Catch up with the writes, and with what Spillway says, if it is there to say it."""
        calls = self.recorder.accepted[self._read :]
        self._read += len(calls)
        for ask in filter(None, (Ask.read(*call) for call in calls)):
            self.record.accepted.append(ask)
            self.tell(f"autoscaler: {ask.group} {ask.delta or ask.names}", ask.at)
        for write in self.world.cloud.writes[self._told :]:
            self._told += 1
            self.tell(f"gce: {write.method} {write.created or write.deleted} -> {write.target}", write.time)
        try:
            nodes, self.record.status = (self.world.replica.get(p).json() for p in ("/nodes", "/status"))
        except requests.RequestException:
            return
        for node in nodes.get("nodes", ()):
            self.record.verdicts.add((node["name"], node["code"]))
            if self._said.get(node["name"]) != node["code"]:
                self._said[node["name"]] = node["code"]
                self.tell(f"  {node['name']} ({node['pods']} pods) {node['code']}: {node['reason']}")
        pools = self.record.status.get("pools", ())
        bans = {group["id"] for pool in pools for group in pool["groups"] if group["ban"]}
        if bans != self._bans:
            self.note(f"banned groups: {sorted(bans)}", explains=5, eases=bans < self._bans)
            self._bans = bans

    def close(self):
        self.look()
        world, record, self._closed = self.world, self.record, True
        record.ended, record.config, record.writes = time.time(), world.config, list(world.cloud.writes)
        record.audit = [w for w in world.plane.writes() if w.user in ("spillway", "autoscaler")]
        record.targets = {name: mig.target for name, mig in world.cloud.migs.items()}
        # A request counts as naming its nodes even if the reply was lost in a restart.
        asks = filter(None, (Ask.read(0, *call) for call in list(self.recorder.requests)))
        record.named = {name for ask in asks for name in ask.names}
        record.tracebacks = [line for line in world.replica.spillway.log.splitlines() if "Traceback" in line]
        return record

    def _watch(self, resource, see):
        listing = self.world.kube.get(resource, "")
        version = listing["metadata"]["resourceVersion"]
        for each in listing["items"]:
            see(each, False, time.time())
        while not self._closed:
            query = {"watch": 1, "timeoutSeconds": 50, "allowWatchBookmarks": 1, "resourceVersion": version}
            try:
                with self.world.kube.request("GET", resource, "", params=query, stream=True) as stream:
                    for event in map(json.loads, stream.iter_lines(chunk_size=None)):
                        assert event["type"] != "ERROR", event
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK" and not self._closed:
                            see(event["object"], event["type"] == "DELETED", time.time())
            except Exception as error:  # A record with a gap proves nothing, so this ends the run.
                self.world.kubelet.error = error
                return

    def _see_pod(self, pod, gone, now):
        meta, phase = pod["metadata"], pod["status"]["phase"]
        app = meta["labels"].get("app", "placeholder")
        life = self.record.pods.setdefault(meta["uid"], PodLife(meta["name"], app, now))
        life.node = pod["spec"].get("nodeName", "")
        if phase == "Running" and life.started > now:
            life.started = now
            self.tell(f"    {life.name} runs on {life.node} after {now - life.created:.0f} s")
        if phase == "Succeeded" and life.ended > now:
            self.note(f"{life.name} is done", explains=10, eases=True)
        if gone or phase in ("Succeeded", "Failed"):
            life.ended = min(life.ended, now)
        if "deletionTimestamp" in meta or life.ended <= now:
            life.stopping = min(life.stopping, now)

    def _see_node(self, node, gone, now):
        meta = node["metadata"]
        states = self.record.states.setdefault(meta["name"], [])
        state = "gone" if gone else meta.get("annotations", {}).get(marks.STATE, "new")
        if not states or states[-1][1] != state:
            states.append((now, state))
            self.tell(f"  {meta['name']} is {state}")
