"""From a BestOptions request, old wire or new, to the offers that `fleet.scale_up.choice` weighs."""

import logging
from collections.abc import Iterable
from functools import lru_cache

from google.protobuf.message import DecodeError

from fleet.core.resources import Resources, amounts, pod_demand, split
from fleet.scale_up.choice import Offer
from protos import expander_pb2, kube_pb2
from protos.objects import pod_requests, texts

log = logging.getLogger(__name__)

_UNKNOWN_DEMAND = Resources(pods=1)


def read_offers(request: expander_pb2.BestOptionsRequest) -> list[Offer]:
    nodes = request.nodeBytesMap or request.nodeMap
    reader = _PodReader()
    offers = [
        Offer(
            option.nodeGroupId,
            max(1, option.nodeCount),
            reader.demands(option.podBytes or option.pod),
            _allocatable(nodes.get(option.nodeGroupId, b"")),
        )
        for option in request.options
    ]
    if reader.unreadable:
        log.warning("Counting %d unreadable pod(s) as asking for nothing", reader.unreadable)
    return offers


class _PodReader:
    """Options repeat each other's pods, so each distinct one is decoded once."""

    def __init__(self) -> None:
        self.unreadable = 0
        # By hash, so as not to hold a second copy of the request.
        self._seen: dict[int, tuple[str, Resources]] = {}

    def demands(self, pods: Iterable[bytes]) -> dict[str, Resources]:
        found: dict[str, Resources] = {}
        for data in pods:
            key = hash(data)
            if key not in self._seen:
                self._seen[key] = self._decode(data)
            uid, demand = self._seen[key]
            found[f"{uid}#{len(found)}" if uid in found else uid] = demand
        return found

    def _decode(self, data: bytes) -> tuple[str, Resources]:
        try:
            pod = kube_pb2.Pod.FromString(data)
            spec, metadata = pod.spec, pod.metadata
            spec.DiscardUnknownFields()
            demand = _demand(spec.SerializeToString(deterministic=True))
        except (DecodeError, ValueError):
            self.unreadable += 1
            return str(hash(data)), _UNKNOWN_DEMAND
        return metadata.uid or f"{metadata.namespace}/{metadata.name}", demand


@lru_cache(maxsize=4096)
def _demand(spec: bytes) -> Resources:
    return pod_demand(*pod_requests(kube_pb2.PodSpec.FromString(spec), amounts))[0]


def _allocatable(node: bytes) -> Resources | None:
    try:
        listed = amounts(texts(kube_pb2.Node.FromString(node).status.allocatable))
    except (DecodeError, ValueError):
        return None
    return split(listed)[0] if listed else None
