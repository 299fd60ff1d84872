"""The alert rules under promtool, and every query against a real Prometheus that scrapes `spillway serve`."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import grpc
import pytest
import requests
import yaml

from protos import provider_pb2 as wire
from protos.expander_pb2_grpc import ExpanderStub
from protos.provider_pb2_grpc import CloudProviderStub
from sandbox.demo_autoscaler import Autoscaler
from testkit import Process, S, free_port, tool
from testkit.chart import CHART
from testkit.launch import SPILLWAY
from testkit.monitoring import Monitoring

ALERTS, CASES = CHART / "files/alerts.yaml", Path(__file__).with_name("alert_cases.yaml")
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads((CHART / "files/dashboard.json").read_text())["panels"]


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")
@pytest.mark.parametrize(
    "words", [("check", "rules", ALERTS), ("test", "rules", CASES)], ids=["check", "test"]
)
def test_promtool_passes_the_rules(words):
    result = subprocess.run(["promtool", *words], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_in_which_it_fires():
    named = set(re.findall(r'alertname(?:="|: )(\w+)', CASES.read_text()))
    assert named == {rule["alert"] for rule in RULES}


class Prometheus:
    def __init__(self, world, *replicas):
        targets = [{"targets": [replica.address("http") for replica in replicas]}]
        job = {"job_name": "spillway", "scrape_interval": "1s", "static_configs": targets}
        folder, address = world.folder / "scraper", f"127.0.0.1:{free_port()}"
        folder.mkdir()
        (folder / "prometheus.yml").write_text(
            yaml.safe_dump({"scrape_configs": [job], "rule_files": [str(ALERTS)]})
        )
        self.url = f"http://{address}"
        process = Process(folder, "prometheus", [tool("prometheus"), f"--web.listen-address={address}"])
        world.adopt(process.start()).wait_for(f"{self.url}/-/ready")

    def values(self, query):
        query = query.replace("$job", "spillway").replace("$__rate_interval", "10m").replace("$window", "1d")
        reply = requests.get(f"{self.url}/api/v1/query", params={"query": query}, timeout=30).json()
        assert reply["status"] == "success", (query, reply)
        return [(each["metric"], float(each["value"][1])) for each in reply["data"]["result"]]


def test_every_query_finds_what_spillway_serves(cluster):
    cluster.fixed("base", 1, S)
    cluster.elastic("burst", S, max=2)
    headroom = [{"name": "web", "cpu": "100m", "memory": "100Mi", "pods": 1}]
    cluster.start(headroom=headroom, load={"prometheus": Monitoring(cluster).url, "window": "10s"})
    leader, standby = cluster.replica, cluster.add_replica("second")
    standby.start_spillway()
    prometheus = Prometheus(cluster, leader, standby)

    trust = grpc.ssl_channel_credentials((leader.folder / "expander.crt").read_bytes())
    provider = CloudProviderStub(cluster.enter_context(grpc.insecure_channel(leader.address("provider"))))
    expander = ExpanderStub(cluster.enter_context(grpc.secure_channel(leader.address("expander"), trust)))
    autoscaler = Autoscaler(provider, expander, {"cpu": 3000}, lambda *_: None)

    def until(condition, what):
        cluster.until(lambda: autoscaler.loop() and condition(), what=what)

    # The first call is a takeover, and a VM that appears in the same instant may be another replica's.
    autoscaler.replicas = 1
    settled = time.monotonic() + 3
    until(lambda: time.monotonic() > settled, "the takeover")
    # A rate needs a sample from before the event, so each thing happens twice.
    for nodes in (1, 2):
        autoscaler.replicas = 1 + nodes
        until(lambda nodes=nodes: len(cluster.nodes("burst", ready=True)) == nodes, "a new node")
        timed = " and ".join(f"spillway_{x}_seconds_count >= {nodes}" for x in ("node_ready", "vm_boot"))
        until(lambda timed=timed: prometheus.values(timed), "its start to be scraped")
    cluster.cloud.fail("unavailable", on="read", times=2)
    with pytest.raises(grpc.RpcError):
        provider.NodeGroupIncreaseSize(wire.NodeGroupIncreaseSizeRequest(id="us-central1-a/burst-a", delta=9))
    leader.path.write_text("pools: [")

    # The estimates need a past, which test_report.py gives them.
    targets = [target for panel in PANELS if "Estimated" not in panel["title"] for target in panel["targets"]]
    # Its selector is for a notice, which is there only while something is wrong.
    alerted = {
        re.sub(r"\{code=.*", "", each)
        for rule in RULES
        for each in re.findall(r"spillway_\w+(?:\{.*?\})?", rule["expr"])
    }
    unanswered = {target["expr"] for target in targets} | alerted

    def answered():
        unanswered.difference_update([q for q in unanswered if any(v == v for _, v in prometheus.values(q))])
        return not unanswered

    until(answered, unanswered)
    for target in targets:
        legend = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
        assert all(labels.keys() == legend for labels, _ in prometheus.values(target["expr"])), target

    def shown(title):
        (panel,) = (each for each in PANELS if each["title"] == title)
        return [round(value, 4) for _, value in prometheus.values(panel["targets"][0]["expr"])]

    # Two replicas report each pool, and it must be counted once.
    until(
        lambda: prometheus.values('count(spillway_pool_nodes{size="ready", pool="burst"} == 2) == 2'), "both"
    )
    assert shown("Bill per hour") == [round(3 * S.price, 4)]
    assert shown("Ready nodes") == [3]
    assert shown("Replicas acting") == [1]
    report = subprocess.run(
        [SPILLWAY, "report", "--prometheus", prometheus.url, "--json"], capture_output=True
    )
    assert json.loads(report.stdout)["since"]["fixed"] == pytest.approx(S.price)
    assert {
        rule["alert"]
        for rule in RULES
        if rule["labels"]["severity"] == "critical" and prometheus.values(rule["expr"])
    } == set()
    assert prometheus.values(next(rule["expr"] for rule in RULES if rule["alert"] == "SpillwayConfigRefused"))
