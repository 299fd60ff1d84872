"""Kubernetes objects on the wire, to and from plain values."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from protos import kube_pb2

Amounts = dict[str, int]


class PodRequests(NamedTuple):
    """A pod's requests, in the order of `fleet.core.resources.pod_demand`'s arguments."""

    containers: list[Amounts]
    init_containers: list[tuple[Amounts, bool]]
    overhead: Amounts
    pod_level: Amounts


def pod_requests(spec: kube_pb2.PodSpec, parse: Callable[[Mapping[str, str]], Amounts]) -> PodRequests:
    """Use as `pod_demand(*pod_requests(pod.spec, amounts))`."""
    return PodRequests(
        [parse(texts(each.resources.requests)) for each in spec.containers],
        [
            (parse(texts(each.resources.requests)), each.restartPolicy == "Always")
            for each in spec.initContainers
        ],
        parse(texts(spec.overhead)),
        parse(texts(spec.resources.requests)),
    )


def texts(listed: Mapping[str, kube_pb2.Quantity]) -> dict[str, str]:
    return {name: listed[name].string for name in listed}


def quantities(amounts: Mapping[str, int]) -> dict[str, kube_pb2.Quantity]:
    """A resource list, from amounts whose CPU is in millicores."""
    return {
        name: kube_pb2.Quantity(string=f"{amount}m" if name == "cpu" else str(amount))
        for name, amount in amounts.items()
    }


def pod_bytes(uid: str, requests: Mapping[str, int]) -> bytes:
    """A pod of one container, as a stand-in for the autoscaler would send it."""
    container = kube_pb2.Container(resources=kube_pb2.ResourceRequirements(requests=quantities(requests)))
    return kube_pb2.Pod(
        metadata=kube_pb2.ObjectMeta(name=uid, uid=uid), spec=kube_pb2.PodSpec(containers=[container])
    ).SerializeToString()
