"""`dump` and `replay` as a user meets them."""

import asyncio
import gzip
import json
import re
import threading
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from prometheus_client import CollectorRegistry

import testkit
from fleet import planner
from fleet.core import marks
from fleet.core.address import Address
from fleet.load import crane
from fleet.model.autoscaler import Command, settings
from fleet.model.nodes import NodeInfo, Usage
from fleet.state import State
from spillway import dump_file, redaction, web
from testkit.builders import S, World, pod, template
from testkit.run import START

FLAGS = (
    *("--token=SECRET", "--kubeconfig", "/SECRET", "SECRET", "--skip-nodes-with-system-pods=false"),
    *("--startup-taint", "warming", "--status-taint", "'quoted'", "--new-pod-scale-up-delay=1m"),
    *("--scale-down-enabled=false", "--scale-down-enabled", "--max-graceful-termination-sec=90"),
    *("--startup-taint-prefix=acme/", "--expendable-pods-priority-cutoff=5"),
)


def saved(world):
    state = planner.plan(world.snapshot(START), State())[1]
    snapshot = world.snapshot(START + 1)
    Path("pass.json.gz").write_bytes(
        data := dump_file.write(snapshot, state, planner.plan(snapshot, state)[0])
    )
    return data


@pytest.fixture
def dump():
    world = World(headroom=[{"name": "spare", "cpu": 1, "pods": 1}]).pool("s", S)
    world.node("s", template(1, kind="Job"), name="busy")
    return saved(world)


def edited(data, old, new):
    text = gzip.decompress(data)
    assert old in text
    return text.replace(old, new)


def test_replay_prints_the_plan_and_finds_it_the_same(dump, spillway):
    result = spillway("replay", "pass.json.gz")
    assert re.search(r"busy +held +\$0.140 +\w", result.stdout)
    assert "keep 1 placeholder for spare" in result.stdout
    assert (result.exit_code, "This is the plan that the instance made" in result.stdout) == (0, True)
    found = json.loads(spillway("replay", "-", "--json", input=dump).stdout)
    assert (found["same"], found["nodes"][0]["code"], found["plan"]["nodes"]["busy"]["state"]) == (
        True,
        "job",
        "held",
    )


def test_replay_of_other_inputs_exits_with_1_and_names_the_difference(dump, spillway):
    result = spillway("replay", "-", input=edited(dump, b'["Job",', b'["ReplicaSet",'))
    assert (result.exit_code, 'nodes.busy.code was "job", and is now' in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda data: b"", "not a Spillway dump"),
        (lambda data: b'{"kind": "Pod"}', "not a Spillway dump"),
        (lambda data: gzip.compress(b"\x80\x04binary"), "not a Spillway dump"),
        (lambda data: data[:-4], "cut short"),
        (lambda data: data[:300] + bytes(8) + data[308:], "damaged"),
        (lambda data: gzip.decompress(data)[:-9], "cut short"),
        (lambda data: edited(data, b'"version":2,', b'"version":1,'), "has format 1"),
        (lambda data: edited(data, b'"$same":0', b'"$same":99'), "does not hold"),
        (lambda data: edited(data, b'"target":1', b'"target":"x"'), "groups[0].target"),
        (lambda data: edited(data, b'"project":', b'"projekt":'), "project is unknown or missing"),
        (lambda data: edited(data, b'"$float":"-inf"', b'"$float":[]'), "damaged"),
        (lambda data: edited(data, b'"now":10001.0', b'"now":1e300'), "planning from it fails"),
        (lambda data: edited(data, b'"plan":', b'"deep":' + b"[" * 10**5), "damaged"),
        (lambda data: gzip.compress(bytes(2**20 + 1)), "over the limit of 1 MiB"),
        (lambda data: bytes(2**20 + 1), "over the limit of 1 MiB"),
    ],
)
def test_an_unusable_file_gets_one_clear_line(dump, spillway, monkeypatch, spoil, says):
    monkeypatch.setattr(dump_file, "MAX_DUMP", 2**20)
    result = spillway("replay", "-", input=spoil(dump))
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert says in result.stderr


def test_planted_secrets_stay_out_and_the_plan_is_the_same(spillway):
    tls = {"cert": "/SECRET.crt", "key": "/SECRET.key"}
    files = {"token_file": "/SECRET", "ca_file": "/SECRET"}
    world = World(
        autoscaler={"flags": FLAGS},
        provider={"tls": tls | {"client_ca": "/SECRET"}},
        expander={"tls": tls, "cert_dir": "/SECRET"},
        gce={"endpoint": "http://me:SECRET@127.0.0.1:1"},
        kubernetes={"kubeconfig": "/SECRET"},
        load={"prometheus": "https://127.0.0.1:1/SECRET", "queries": {"cpu": "SECRET"}} | files,
        headroom=[{"name": "spare", "cpu": 1, "pods": 1, "image": "me:SECRET@mirror/pause"}],
    ).pool("s", S)
    world.groups["s"]["problem"] = "no answer from http://me:SECRET@127.0.0.1:1/compute?key=SECRET today"
    kept = {marks.SCALE_DOWN_DISABLED: "true", marks.STATE: "held", marks.FORMAT: "2", crane.KEYS[0]: "0.1"}
    world.node("s", name="a", annotations=kept | {"acme/join-token": "SECRET"})
    world.node("s", name="b")
    command = Command("v1.34.0", FLAGS)
    world.nodes["b"] = NodeInfo(world.nodes["b"].node, (pod(template(1), node="b", autoscaler=command),))
    world.cluster_fields = {
        "autoscalers": frozenset({command}),
        "pending": (pod(template(1), autoscaler=command),),
        "usage": {"b": Usage(0.1, 0.1, START)},
    }
    text = gzip.decompress(saved(world)).decode()
    assert "SECRET" not in text
    assert "no answer from http://127.0.0.1:1/compute today" in text
    with Path("pass.json.gz").open("rb") as file:
        assert dump_file.read(file).snapshot.nodes["a"].node.annotations == kept
    assert spillway("replay", "pass.json.gz").exit_code == 0


def test_a_remembered_node_brings_no_secret_or_address_into_a_dump():
    world = World().pool("s", S)
    world.node("s", annotations={"acme/join-token": "SECRET"}, addresses=("10.1.2.3",))
    _, state = planner.plan(snapshot := world.snapshot(START), State())
    text = gzip.decompress(dump_file.write(snapshot, state, planner.plan(snapshot, state)[0])).decode()
    assert "SECRET" not in text
    assert "10.1.2.3" not in text


@pytest.mark.parametrize("version", ["", "v1.30.0", "v1.34.0"])
@pytest.mark.parametrize("words", [None, (), FLAGS, ("--blocking-system-pod-distruption-timeout=5m",)])
def test_the_flags_that_are_kept_mean_the_same(version, words):
    assert settings(redaction.command(Command(version, words))) == settings(Command(version, words))


async def test_one_dump_is_built_at_a_time_while_other_pages_answer():
    begun, finish = threading.Event(), threading.Event()
    monitor = SimpleNamespace(dump=lambda: begun.set() or (finish.wait(10) and b"whole"))
    async with (
        web.serving(Address("127.0.0.1", 0), monitor, CollectorRegistry(), str) as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client,
    ):
        first = asyncio.ensure_future(client.get("/dump"))
        await asyncio.to_thread(begun.wait, 10)
        assert [(await client.get(page)).status for page in ("/dump", "/metrics")] == [429, 200]
        finish.set()
        assert await (await first).read() == b"whole"


async def test_a_client_on_another_machine_gets_no_dump():
    with pytest.raises(aiohttp.web.HTTPForbidden):
        await web._Pages(None, None, str).dump(SimpleNamespace(remote="192.0.2.1"))


def test_with_no_cluster_dump_says_so_and_writes_nothing(install, spillway):
    assert spillway("dump", "-o", "out").exit_code == 3
    install.serve()
    result = spillway("dump", "-o", "out")
    assert (result.exit_code, "watches no cluster" in result.stderr, Path("out").exists()) == (1, True, False)


def test_a_running_instance_is_dumped_and_replayed_once_it_has_stopped(cluster, spillway):
    cluster.fixed("base", 1)
    cluster.elastic("burst", testkit.S, size=1)
    cluster.deploy("web", 1, cpu="3")
    cluster.config["headroom"] = [{"name": "spare", "cpu": "100m", "pods": 1}]
    cluster.until(lambda: cluster.running("web"))
    replica, (name,), out = cluster.replica, cluster.nodes("burst"), Path("out.json.gz")
    cluster.kube.patch(f"nodes/{name}", {"metadata": {"annotations": {"acme/token": "SECRET"}}})
    container = {
        "name": "ca",
        "image": "example.com/cluster-autoscaler:v1.34.0",
        "args": ["--cloud-provider=externalgrpc", "--token=SECRET", "--startup-taint=warming"],
        "env": [{"name": "PASSWORD", "value": "SECRET"}],
    }
    cluster.kube.create(
        "pods", {"metadata": {"name": "ca"}, "spec": {"containers": [container]}}, "kube-system"
    )
    replica.start_spillway("--dry-run")
    cluster.until(lambda: "would write to the cluster" in replica.spillway.log)

    out.write_text("mine")
    result = spillway("dump", "-o", out, "-c", replica.path)
    assert (result.exit_code, "--force" in result.stderr, out.read_text()) == (1, True, "mine")
    assert "cannot write" in spillway("dump", "-o", "absent/out", "-c", replica.path).stderr
    assert spillway("dump", "-o", out, "--force", "-c", replica.path).exit_code == 0
    assert spillway("dump", "-c", replica.path).exit_code == 0
    piped = spillway("dump", "-o", "-", "-c", replica.path).stdout_bytes
    replica.spillway.stop()

    (named,) = Path().glob("spillway-*.json.gz")
    text = gzip.decompress(piped).decode()
    assert ("SECRET" in text, "--startup-taint=warming" in text) == (False, True)
    assert named.stat().st_mode & 0o777 == 0o600
    result = spillway("replay", out)
    assert (result.exit_code, bool(re.search(f"{name} +held", result.stdout))) == (0, True)
