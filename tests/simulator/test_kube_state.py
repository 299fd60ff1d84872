"""Histories from a real Prometheus: of past series that the tests invent, and of real kube-state-metrics."""

import json
import os
import time
from contextlib import ExitStack
from functools import partial

import pytest
import yaml
from click.testing import CliRunner

from controllers.prometheus import Prometheus, PrometheusError
from fleet.core.quantity import HOUR
from simulator import actual, kube_series, kube_state
from spillway.cli import main
from testkit import Process, free_port
from testkit.backfill import Samples
from testkit.machines import S
from testkit.tools import tool
from tests.simulator.kube_metrics import INTERVAL, Metrics

LENGTH = 7200
CHEAP = {"label_node_kubernetes_io_instance_type": "n2-standard-4", "label_cloud_google_com_gke_spot": "true"}


def furnish(metrics):
    metrics.node("base-0001", -HOUR)
    metrics.node("burst-0001", 600, 3000, CHEAP), metrics.node("burst-0001", 3600, 6000, CHEAP)
    web = metrics.pod("web-1", "base-0001", -HOUR, cpus=(1, 0.5))
    init = web | {"resource": "cpu"}
    metrics.add("kube_pod_init_container_resource_requests", 0.25, 0, None, **init, container="proxy")
    metrics.add("kube_pod_init_container_info", 1, 0, None, **web, container="proxy", restart_policy="Always")
    metrics.pod("web-2", "burst-0001", 600, 2400, cpus=(1, 0.75))
    job = metrics.pod("job-1", "base-0001", 900, kind="Job", owner="job")
    metrics.add("kube_pod_status_phase", 1, 1500, None, **job, phase="Succeeded")
    metrics.add("kube_pod_status_phase", 0, 0, None, **web, phase="Succeeded")


def scraped(cluster, scraper, name, labels):
    if name.endswith({"lean": "_created", "managed": "_requests"}.get(cluster, "-")):
        return None
    if cluster == "renamed":
        own = dict.fromkeys(("namespace", "pod", "container"), "exporter")
        labels = {f"exported_{key}" if key in own else key: value for key, value in labels.items()} | own
    return labels | {"cluster": cluster, "instance": scraper}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Each cluster is the same one, scraped in another way."""
    samples, start = Samples(), int(time.time()) - LENGTH
    for scraper, cluster in enumerate(("plain", "doubled", "doubled", "renamed", "lean", "managed")):
        furnish(Metrics(samples, start, LENGTH, partial(scraped, cluster, scraper)))
    with ExitStack() as stack:
        yield samples.serve(stack, tmp_path_factory.mktemp("prometheus")), start


def read(served, cluster, **options):
    url, start = served
    return kube_state.read(Prometheus(url, **options), start, start + LENGTH, match={"cluster": cluster})


@pytest.mark.parametrize("cluster", ["plain", "doubled", "renamed"])
def test_pods_and_nodes_are_rebuilt_however_they_were_scraped(served, cluster, monkeypatch):
    monkeypatch.setattr(kube_series, "WINDOW", 2500)
    past, start = read(served, cluster), served[1]

    def life(each):
        return each.created - start, each.ended and pytest.approx(each.ended - start, abs=INTERVAL)

    pods = {pod.name: (*life(pod), past.templates[pod.template].requests.cpu) for pod in past.pods}
    assert pods == {
        "web-1": (-HOUR, None, 1750),
        "web-2": (600, 2400, 1750),
        "job-1": (900, 1500, 1000),
    }
    assert [life(node) for node in past.nodes] == [(-HOUR, None), (600, 3000), (3600, 6000)]
    assert {each.workload for each in past.templates} == {"Deployment shop/web", "Job shop/job"}
    real = actual.of(past, None)
    assert {pool: (each.type, each.spot) for pool, each in real.estate.elastic.items()} == {
        "burst": ("n2-standard-4", True)
    }
    assert real.outcome.preemptions == 1


def test_a_query_that_is_too_large_is_asked_in_parts(served, monkeypatch):
    ask = Prometheus.instant

    def limited(client, query, at):
        if "[7230s" in query:
            raise kube_series.TooMuch("too many samples")
        return ask(client, query, at)

    whole = read(served, "plain")
    monkeypatch.setattr(Prometheus, "instant", limited)
    assert read(served, "plain").nodes == whole.nodes


def test_missing_series_are_named_with_the_remedy(served):
    with pytest.raises(PrometheusError, match=r"no kube_pod_container_resource_requests.*spillway record"):
        read(served, "managed")
    with pytest.raises(PrometheusError, match="no kube_node_info"):
        read(served, 'absent"} or up{a="')
    lean = read(served, "lean")
    assert any("There is no kube_pod_created" in note for note in lean.notes)
    assert {pod.name: pod.created - served[1] for pod in lean.pods}["web-2"] == pytest.approx(
        600, abs=INTERVAL
    )


def test_the_command_puts_the_real_bill_first_and_never_mixes_clusters(served):
    words = ["simulate", "--prometheus", served[0], "--days", "7"]
    mixed = CliRunner().invoke(main, words)
    assert (mixed.exit_code, "--match cluster=doubled" in mixed.stderr) == (1, True)
    lines = CliRunner().invoke(main, [*words, "--match", "cluster=plain"]).stdout.splitlines()
    assert [line.split()[0] for line in lines[3:6]] == ["actual", "spillway", "upstream-default"]
    assert any("Prometheus has series for only" in line for line in lines)


@pytest.mark.skipif(
    not os.environ.get("KUBE_STATE_METRICS_BIN"), reason="KUBE_STATE_METRICS_BIN names no kube-state-metrics"
)
def test_real_kube_state_metrics_gives_the_cluster_that_it_watched(cluster):
    port, address, began = free_port(), f"127.0.0.1:{free_port()}", time.time()
    exporter = [os.environ["KUBE_STATE_METRICS_BIN"], f"--kubeconfig={cluster.plane.kubeconfig()}"]
    exporter += ["--host=127.0.0.1", f"--port={port}", "--telemetry-host=127.0.0.1"]
    exporter += [f"--telemetry-port={free_port()}", "--metric-labels-allowlist=nodes=[*]"]
    exporter += ["--metric-opt-in-list=kube_pod_nodeselectors"]
    job = {
        "job_name": "state",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
    }
    (cluster.folder / "prometheus.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    server = [tool("prometheus"), "--config.file=prometheus.yaml", f"--web.listen-address={address}"]
    cluster.adopt(Process(cluster.folder, "exporter", exporter).start())
    cluster.adopt(Process(cluster.folder, "prometheus", server).start()).wait_for(f"http://{address}/-/ready")
    prometheus = Prometheus(f"http://{address}")

    def await_series(query):
        cluster.until(lambda: prometheus.instant(query, time.time()), what=query)

    cluster.fixed("base", 1, S.but(taints=("team=a:NoSchedule",)))
    own = {"nodeSelector": {"test/pool": "base"}, "tolerations": [{"key": "team", "operator": "Exists"}]}
    cluster.daemon_set("logs", cpu="100m", **own), cluster.deploy("web", 2, **own)
    cluster.disruption_budget("web", maxUnavailable=1)
    await_series("count(kube_pod_status_ready_time) == 3")
    cluster.scale("web", 1), cluster.job("once", annotations={"test/runs-for": "2"}, **own)
    await_series("count_over_time((kube_pod_status_phase{phase='Succeeded'} == 1)[1m:1s]) > 3")

    past = kube_state.read(prometheus, began, time.time())
    real = actual.of(past, None)
    ends = sorted(
        (past.templates[pod.template].workload, pod.ended is None, pod.succeeded) for pod in past.pods
    )
    assert ends == [
        ("DaemonSet default/logs", True, False),
        ("Deployment default/web", False, False),
        ("Deployment default/web", True, False),
        ("Job default/once", False, True),
    ]
    web = next(row.spec for row in real.trace.rows if row.owner)
    assert (web.template.requests[:2], len(web.template.node_terms)) == ((600, 1000 * 2**20), 1)
    assert 1 <= web.startup <= 10
    (group,) = real.estate.groups
    assert (group.machine.type, real.estate.room(group).cpu) == ("e2-standard-4", 3800)
    assert real.estate.groups_for(web.template) == {group.id}
    assert [(budget.name, budget.max_unavailable) for budget in past.budgets] == [("web", 1)]
    assert past.strategies["default/web"].max_surge == 1
    result = CliRunner().invoke(main, ["simulate", "--prometheus", address, "--days", "0.001", "--json"])
    assert json.loads(result.stdout)["actual"]["cost"] > 0
