"""The stubs are current, and agree with bytes spelled out from the upstream field numbers."""

import pytest

from fleet.core.resources import Resources, amounts, pod_demand
from protos import kube_pb2, provider_pb2
from protos.__main__ import ROOT, generate
from protos.objects import pod_requests


def field(number, *parts):
    """A length-delimited protobuf field."""
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def cpu(number, text):
    return field(number, field(1, "cpu"), field(2, field(1, text)))


def container(number, text, *more):
    return field(number, field(1, "name"), field(8, cpu(1, "64"), cpu(2, text)), *more)


def without_versions(path):
    """A newer generator stamps its own version, which alone does not make a stub stale."""
    lines = path.read_text().splitlines()
    stamps = ("# Protobuf Python Version", "GRPC_GENERATED_VERSION =")
    return [line for line in lines if not line.startswith(stamps) and not line.strip(" ,").isdecimal()]


def test_the_stubs_are_current(tmp_path):
    generate(tmp_path)
    fresh = {path.name: without_versions(path) for path in (tmp_path / "protos").iterdir()}
    committed = {path.name: without_versions(path) for path in (ROOT / "protos").glob("*_pb2*")}
    assert committed == fresh, "run: uv run python -m protos"


SIDECAR = field(24, "Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ([container(2, "1"), container(2, "500m")], 1500),
        ([container(2, "1"), container(20, "3")], 3000),
        ([container(2, "1"), container(20, "200m", SIDECAR)], 1200),
        ([container(2, "1"), container(20, "200m", SIDECAR), container(20, "3")], 3200),
        ([container(2, "1"), container(20, "3"), container(20, "200m", SIDECAR)], 3000),
        ([container(2, "1"), cpu(32, "250m")], 1250),
        ([container(2, "1"), field(40, cpu(2, "2")), cpu(32, "250m")], 2250),
        ([], 0),
    ],
)
def test_a_pods_demand_is_the_schedulers(spec, millicores):
    pod = kube_pb2.Pod.FromString(field(1, field(5, "uid")) + field(2, *spec))
    assert pod.metadata.uid == "uid"
    assert pod_demand(*pod_requests(pod.spec, amounts))[0] == Resources(cpu=millicores, pods=1)


def test_options_decode_from_either_wire():
    ten_minutes_old = field(3, b"\x08" + varint(600 * 10**9))
    ten_minutes_new = field(8, b"\x08" + varint(600))
    options = provider_pb2.NodeGroupAutoscalingOptions.FromString(ten_minutes_old + ten_minutes_new)
    assert options.scaleDownUnneededTime.duration == 600 * 10**9
    assert options.scaleDownUnneededDuration.seconds == 600
