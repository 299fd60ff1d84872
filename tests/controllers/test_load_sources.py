"""The sources of load, and the meter that polls them. Real Prometheus is in the end-to-end tests."""

import asyncio
import json
import ssl
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from controllers import load_sources
from controllers.kube import KubeError, connect
from controllers.load import BRIDGE, RULES, Meter
from controllers.load_sources import SourceError
from expander import tls
from fleet.config import servers
from fleet.config.load import Load
from fleet.model.nodes import Node, Usage
from testkit import until
from testkit.builders import S
from tests.fleet.load.room import START, Room


def node(name, *addresses):
    return Node(name, S.allocatable, S.capacity, addresses=addresses)


def meter_on(kube=None):
    clock = SimpleNamespace(now=START)
    return Meter(kube, clock=lambda: clock.now), clock


def vector(*series):
    result = [{"metric": labels, "value": [START, str(value)]} for labels, value in series]
    return json.dumps({"status": "success", "data": {"resultType": "vector", "result": result}})


@pytest.fixture
async def prometheus():
    """Answers every query with `.body` and `.status`, once it is started."""
    stub = SimpleNamespace(body=vector(({"node": "a"}, 0.5)), status=200, requests=[])

    async def answer(request):
        stub.requests.append(request)
        return web.Response(text=stub.body, status=stub.status, headers={"Location": "/elsewhere"})

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    server = TestServer(app)

    async def start(ssl=None, **keys):
        await server.start_server(ssl=ssl)
        stub.url = str(server.make_url("/prefix"))
        return Load.model_validate({"prometheus": stub.url} | keys)

    stub.start = start
    yield stub
    await server.close()


async def test_series_are_matched_by_name_or_address_in_two_queries(prometheus):
    load = await prometheus.start(queries={"cpu": "busy[$window]"})
    prometheus.body = vector(
        ({"instance": "a"}, 0.1),
        ({"instance": "10.0.0.2:9100"}, 0.2),
        ({"instance": "[fd00::3]:9100"}, 0.3),
        ({"instance": "10.0.0.2:9100", "node": "d"}, 0.4),
        ({"instance": "d:9100"}, 0.9),
        ({"instance": "10.0.0.9:9100"}, 0.5),
        ({"instance": "stranger:9100"}, 0.6),
        ({"node": "e"}, "NaN"),
        ({}, 0.7),
    )
    nodes = [node("a"), node("b", "10.0.0.2"), node("c", "fd00::3"), node("d")]
    found = await meter_on()[0].read(load, [*nodes, node("e", "10.0.0.9"), node("f", "10.0.0.9")])
    assert {name: usage.cpu for name, usage in found.items()} == {"a": 0.1, "b": 0.2, "c": 0.3, "d": 0.4}
    cpu, memory = prometheus.requests
    assert (cpu.path, cpu.query["query"]) == ("/prefix/api/v1/query", "busy[600s]")
    assert "MemAvailable_bytes[600s]" in memory.query["query"]


async def test_tls_is_verified_and_the_token_is_read_afresh(prometheus, tmp_path):
    identity = tls.identity(settings := servers.Expander(cert_dir=tmp_path))
    (tmp_path / "server.pem").write_bytes(identity.key + identity.chain)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "server.pem")
    token = tmp_path / "token"
    load = await prometheus.start(context, token_file=token, ca_file=settings.certificate_path)
    meter, _ = meter_on()
    for saved, sent in [(b"one\n", "one"), (b"\xef\xbb\xbftwo\r\n", "two")]:
        token.write_bytes(saved)
        assert await meter.read(load, [node("a")]) == {"a": Usage(0.5, 0.5, START)}
        assert prometheus.requests[-1].headers["Authorization"] == f"Bearer {sent}"
    with pytest.raises(SourceError, match="certificate verify failed"):
        await meter.read(load.model_copy(update={"ca_file": None}), [])
    with pytest.raises(SourceError, match="cannot read a PEM certificate"):
        await meter.read(load.model_copy(update={"ca_file": token}), [])
    for saved in ("one\ntwo".encode("ascii"), "one".encode("utf-16"), b""):
        token.write_bytes(saved)
        with pytest.raises(SourceError, match="must hold the token alone"):
            await meter.read(load, [])


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (401, "Unauthorized", "HTTP 401.*token"),
        (302, "", "HTTP 302"),
        (200, "<html>", "check the URL"),
        (400, '{"status":"error","error":"parse error"}', "HTTP 400: parse error"),
        (200, '{"status":"success","data":{"result":[1,"2"]}}', "no series"),
        (200, " " * 2000, "the reply is over"),
    ],
    ids=["denied", "redirect", "web page", "bad query", "scalar", "huge"],
)
async def test_a_bad_reply_is_explained(prometheus, monkeypatch, status, body, message):
    monkeypatch.setattr(load_sources, "MAX_REPLY", 1000)
    prometheus.status, prometheus.body = status, body
    with pytest.raises(SourceError, match=message):
        await meter_on()[0].read(await prometheus.start(), [])
    assert len(prometheus.requests) == 1


@pytest.mark.parametrize(
    "outage", [{"status": 503, "body": ""}, {"body": vector()}], ids=["down", "unscraped"]
)
async def test_a_value_outlasts_a_lost_poll_but_not_an_outage(prometheus, outage):
    load, (meter, clock) = await prometheus.start(), meter_on()
    await meter.poll(load, [node("a")])
    vars(prometheus).update(outage)
    clock.now += 10
    await meter.poll(load, [node("a")])
    assert meter.usage == {"a": Usage(0.5, 0.5, START)}
    clock.now += BRIDGE
    await meter.poll(load, [node("a")])
    assert meter.usage == {}
    assert meter.failures == (2 if "status" in outage else 0)


async def test_nonsense_is_dropped_at_once_and_reported(prometheus):
    load, (meter, _) = await prometheus.start(), meter_on()
    await meter.poll(load, [node("a")])
    prometheus.body = vector(({"node": "a"}, 38), ({"node": "b"}, 0.2))
    await meter.poll(load, [node("a"), node("b")])
    assert meter.usage.keys() == {"b"}
    assert "a has CPU 38" in meter.notices[0].message


async def test_the_meter_follows_the_configuration(prometheus):
    room, changes = Room(), asyncio.Queue()
    await prometheus.start()
    room.settings["load"] |= {"prometheus": prometheus.url, "window": "10s"}
    room.node("base", name="a")
    task = asyncio.create_task(Meter(None, lambda: room.snapshot(START), changes.put_nowait).run())
    async with asyncio.timeout(30):
        assert (await changes.get()).keys() == {"a"}
        del room.settings["load"]
        assert await changes.get() == {}
    task.cancel()


class Api(dict):
    """Stands in for the API server, with a reply for each path."""

    def get(self, path):
        if path not in self:
            raise KubeError(404, f"GET {path}: not found")
        return json.dumps(self[path]).encode()


def stamp(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat()


async def polled(meter, clock, api, cpus, frozen=False):
    """Poll metrics.k8s.io every 10 s, once for each reading of CPU."""
    for cpu in cpus:
        clock.now += 10
        at = stamp(START if frozen else clock.now)
        item = {"metadata": {"name": "a"}, "timestamp": at, "usage": {"cpu": cpu, "memory": "4194304Ki"}}
        api["/apis/metrics.k8s.io/v1beta1/nodes"] = {"items": [{"metadata": 7}, item]}
        await meter.poll(Load(source="metrics-server"), [node("a"), node("b")])
    return meter.usage.get("a")


async def test_metrics_server_is_averaged_over_a_whole_window():
    meter, clock = meter_on(api := Api())
    assert await polled(meter, clock, api, ["4", "4"]) is None
    assert await polled(meter, clock, api, ["400000000n"] * 70) == pytest.approx((0.1, 0.25, clock.now))
    assert (await polled(meter, clock, api, ["4100m"] * 2)).cpu == pytest.approx(0.13, abs=0.005)
    assert (await polled(meter, clock, api, ["4100m"] * 60)).cpu == 1


@pytest.mark.parametrize(("cpu", "frozen"), [("lots", False), ("400", False), ("2", True)])
async def test_metrics_server_values_that_are_odd_or_frozen_age_out(cpu, frozen):
    meter, clock = meter_on(api := Api())
    assert await polled(meter, clock, api, ["2"] * 62)
    assert await polled(meter, clock, api, [cpu] * 20, frozen) is None
    assert await polled(meter, clock, api, ["4"] * 2) is None


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
async def test_custom_metrics_are_fractions_in_the_version_that_is_served(version):
    root, load = "/apis/custom.metrics.k8s.io", Load(source="custom-metrics")
    meter, _ = meter_on(api := Api())
    with pytest.raises(SourceError, match="is that API installed"):
        await meter.read(load, [])
    api[root] = {"preferredVersion": {"version": version}}
    for metric, values in {"cpu": {"a": "380m", "b": "1"}, "memory": {"a": "0.5"}}.items():
        items = [
            {"describedObject": {"name": n}, "timestamp": stamp(START), "value": v} for n, v in values.items()
        ]
        api[f"{root}/{version}/nodes/*/node_{metric}_usage_avg"] = {"items": items}
    assert await meter.read(load, [node("a"), node("b")]) == {"a": Usage(0.38, 0.5, START)}


def test_the_stated_rights_cover_both_kubernetes_sources(api_server):
    """No metrics API is installed, so a request that is allowed gets 404 and one that is not gets 403."""
    api_server.kube.create("serviceaccounts", {"metadata": {"name": "meter"}})
    kube = connect(servers.Kubernetes(kubeconfig=api_server.kubeconfig("default/meter")))
    paths = ["/apis/metrics.k8s.io/v1beta1/nodes"]
    paths += [f"/apis/custom.metrics.k8s.io/v1beta1/nodes/*/node_{m}_usage_avg" for m in ("cpu", "memory")]

    def status(path):
        with pytest.raises(KubeError) as refused:
            kube.get(path)
        return refused.value.status

    assert set(map(status, paths)) == {403}
    api_server.kube.create("clusterroles", {"metadata": {"name": "meter"}, "rules": RULES})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "meter"}
    subjects = [{"kind": "ServiceAccount", "namespace": "default", "name": "meter"}]
    api_server.kube.create(
        "clusterrolebindings", {"metadata": {"name": "meter"}, "roleRef": role, "subjects": subjects}
    )
    until(lambda: set(map(status, paths)) == {404})
