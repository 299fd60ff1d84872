"""`spillway record` against the real control plane."""

import signal
import sys

import pytest
from click.testing import CliRunner

from simulator import history_file
from spillway.cli import main
from testkit import Process
from testkit.machines import S


def recorder(world, *words):
    kubeconfig = world.plane.kubeconfig("default/recorder")
    command = [sys.executable, "-m", "spillway", "record", "--kubeconfig", kubeconfig, *words]
    process = world.adopt(Process(world.folder, f"record{len(words)}", command).start())
    world.until(lambda: "Recording" in process.tail(), what="the recorder")
    return process


def allow(world):
    """The role of the manual."""
    for words in (
        "serviceaccount recorder",
        "clusterrole recorder --verb=list,watch --resource=pods,nodes,deployments,poddisruptionbudgets",
        "clusterrolebinding recorder --clusterrole=recorder --serviceaccount=default:recorder",
        "role recorder -n kube-system --verb=get --resource=configmaps"
        " --resource-name=cluster-autoscaler-priority-expander",
        "rolebinding recorder -n kube-system --role=recorder --serviceaccount=default:recorder",
    ):
        world.plane.kubectl("create", *words.split())


def test_a_recording_holds_what_happened_and_nothing_is_written_to_the_cluster(cluster):
    allow(cluster)
    cluster.fixed("base", 1, S.but(taints=("team=a:PreferNoSchedule",)))
    secret = [{"name": "main", "image": "pause", "env": [{"name": "KEY", "value": "SECRET"}]}]
    words = ["--expander=priority", "--scale-down-unneeded-time", "3m", "--cloud-config=SECRET"]
    autoscaler = [{"name": "main", "image": "k8s.io/cluster-autoscaler:v1.36.1", "args": words}]
    priorities = {
        "metadata": {"name": "cluster-autoscaler-priority-expander"},
        "data": {"priorities": "9: [a]"},
    }
    cluster.kube.create("configmaps", priorities, "kube-system")
    cluster.deploy("scaler", 1, containers=autoscaler)
    cluster.deploy("keeper", 1, containers=secret, annotations={"note": "SECRET"})
    cluster.until(lambda: cluster.running() == 2)
    first = recorder(cluster)

    cluster.deploy("web", 2, nodeSelector={"test/pool": "base"})
    cluster.disruption_budget("web", maxUnavailable="25%")
    cluster.job("once", annotations={"test/ready-in": "0", "test/runs-for": "1"})
    cluster.bare_pod("gated", schedulingGates=[{"name": "example.com/queue"}])
    cluster.until(lambda: cluster.ready("web") == 2 and cluster.pods("once", "Succeeded"))
    assert first.stop(signal.SIGINT) == 0
    second = recorder(cluster, "--append")
    cluster.scale("web", 1)
    cluster.fixed("more", 1, S.but(startup_taints=("example.com/agent-not-ready:NoSchedule",)))
    cluster.until(lambda: not any(node["spec"].get("taints") for node in cluster.nodes("more").values()))
    cluster.until(lambda: len(cluster.kube.list("pods", labelSelector="app=web")) == 1)
    assert second.stop() == 0

    data = (cluster.folder / "history.jsonl").read_bytes()
    history = history_file.parse(data)
    pods = sorted(history.pods, key=lambda pod: (pod.name[:3], pod.ended is None))
    assert [pod.name[:3] for pod in pods] == ["kee", "onc", "sca", "web", "web"]
    _, job, _, gone, stays = pods
    assert job.succeeded
    assert gone.created <= gone.bound < gone.ready <= gone.deleted < gone.ended
    assert (stays.deleted, stays.ended) == (None, None)
    web = history.templates[stays.template]
    assert (web.requests.cpu, web.workload, len(web.node_terms)) == (600, "Deployment default/web", 1)
    base, more = history.nodes
    assert (base.allocatable.cpu, [taint.key for taint in base.taints], more.taints) == (3900, ["team"], ())
    assert more.ready >= more.created + 2
    assert [(budget.name, budget.max_unavailable) for budget in history.budgets] == [("web", "25%")]
    assert history.strategies["default/web"].max_surge == "25%"
    assert history.autoscaler.words == ("--expander=priority", "--scale-down-unneeded-time=3m")
    assert history.autoscaler.priorities == "9: [a]"
    assert b"SECRET" not in data
    assert not cluster.plane.writes("default/recorder")


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "pass --append"), (["--append"], "is not a recording"), (["--duration", "5"], "give a unit")],
)
def test_another_file_is_never_written_over(tmp_path, words, message):
    (path := tmp_path / "notes").write_text("mine")
    result = CliRunner().invoke(main, ["record", "-o", str(path), "--kubeconfig", "absent", *words])
    assert (result.exit_code, message in result.output, path.read_text()) == (2, True, "mine")
