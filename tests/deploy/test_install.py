"""Real `helm install`, `upgrade` and `uninstall`, with the release's pods run as local processes."""

import sys
from pathlib import Path

import pytest
import yaml

from fleet.capacity.headroom import NAMESPACE
from fleet.core import marks
from testkit import Process, S, tool
from testkit.chart import (
    CHART,
    RELEASE,
    SPILLWAY,
    ChartError,
    LocalPod,
    Rendering,
    containers,
    helm,
    install,
)
from testkit.kubelet import STOPS_IN

OWN = "kube-system"
EXAMPLE = yaml.safe_load((CHART / "example-values.yaml").read_text())
IAM_ROLE = yaml.safe_load((Path(__file__).parents[2] / "deploy/iam-role.yaml").read_text())
EVERYTHING = {
    "config": EXAMPLE["config"]
    | {"load": {"source": "metrics-server", "extender": {"listen": "0.0.0.0:8888"}}},
    "credentialsSecret": "gce",
    "clusterIP": "10.96.0.77",
    "imagePullSecrets": [{"name": "registry"}],
    "monitoring": {"dashboard": True},
}


@pytest.mark.parametrize(
    "values",
    [{}, {"split": {"enabled": True}} | EVERYTHING, {"dryRun": True}],
    ids=["default", "split", "dry run"],
)
def test_the_api_server_accepts_the_release_and_its_pods_as_restricted(api_server, values):
    kube = api_server.kube
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    kube.patch(f"namespaces/{OWN}", {"metadata": {"labels": labels}})
    install(api_server, EXAMPLE | values)
    for workload in Rendering(EXAMPLE | values).of("Deployment", "Job"):
        pod = workload["spec"]["template"]
        pod["metadata"]["name"] = workload["metadata"]["name"]
        made = kube.create("pods?fieldValidation=Strict", pod, OWN)
        assert made["spec"]["priority"] > 10**9


def test_upgrades_keep_the_certificates_and_a_second_release_is_refused(api_server):
    def state():
        secrets = api_server.kube.list("secrets", OWN, fieldSelector="type=kubernetes.io/tls")
        pods = [each["spec"]["template"] for each in api_server.kube.list("deployments", OWN)]
        return [each["data"] for each in secrets], pods

    install(api_server, EXAMPLE | {"split": {"enabled": True}})
    secrets, pods = state()
    assert len(secrets) == len(pods) == 2
    install(api_server, EXAMPLE | {"split": {"enabled": True}}, "--set=config.limits.nodes=9")
    assert state() == (secrets, pods)

    install(api_server, EXAMPLE | {"split": {"enabled": True, "host": "10.96.0.77"}})
    for before, after in zip([*secrets, *pods], [each for kind in state() for each in kind], strict=True):
        assert before != after, "a new host needs new certificates, and new pods to read them"

    with pytest.raises(ChartError, match=NAMESPACE):
        helm("install", "other", CHART, f"--kubeconfig={api_server.kubeconfig()}", values=EXAMPLE)


class RunningPod:
    """The kubelet's part for one of the release's pods, under that pod's service account."""

    def __init__(self, world, component):
        selector = f"app.kubernetes.io/component={component}"
        running = {"labelSelector": selector, "fieldSelector": "status.phase=Running"}
        (pod,) = world.until(lambda: world.kube.list("pods", OWN, **running), what=f"a pod of {component}")
        self.world, self.name, self.processes = world, pod["metadata"]["name"], {}
        self.user = f"{OWN}/{pod['spec']['serviceAccountName']}"
        self.kubeconfig = world.plane.kubeconfig(self.user)
        (world.folder / self.name).mkdir()
        self.local = LocalPod(
            world.folder / self.name,
            pod["spec"],
            lambda kind, name: world.kube.get(f"{kind.lower()}s/{name}", OWN),
        )
        self.mount()

    def mount(self):
        self.local.mount(f"kubernetes:\n  kubeconfig: {self.kubeconfig}\n")

    def start(self):
        for name, container in containers(self.local.spec).items():
            binary = sys.executable if name == "watchdog" else self.world.autoscaler_binary
            program = [binary, f"--kubeconfig={self.kubeconfig}"]
            process = self.local.process(name, *([SPILLWAY] if name == "spillway" else program))
            self.processes[name] = self.world.adopt(process.start())
            for kind in ("startup", "readiness", "liveness"):
                if f"{kind}Probe" in container:
                    process.wait_for(self.local.probe(name, kind))
        return self

    def terminating(self):
        return "deletionTimestamp" in self.world.kube.get(f"pods/{self.name}", OWN)["metadata"]

    def stop(self):
        assert [process.stop() for process in reversed(self.processes.values())] == [0] * len(self.processes)
        self.world.kube.delete(f"pods/{self.name}", OWN, gracePeriodSeconds=0)


def traces(world):
    """The keys of Spillway's taints and annotations, wherever they are."""
    found = []
    for each in (*world.nodes().values(), *world.pods("web")):
        found += [
            *each["metadata"].get("annotations", {}),
            *(t["key"] for t in each["spec"].get("taints", [])),
        ]
    return {
        key for key in found if "spillway" in key or key in (marks.SCALE_DOWN_DISABLED, marks.DELETION_COST)
    }


def placeholders(world):
    return world.kube.list("deployments", NAMESPACE)


@pytest.mark.parametrize("split", [False, True], ids=["one pod", "split"])
def test_a_release_scales_reloads_and_uninstalls_in_order(world, split):
    world.cloud.granted = set(IAM_ROLE["includedPermissions"])
    world.fixed("base", 1, S)
    world.elastic("burst", S, max=1)
    # Its pods stop when this test says so.
    own = {"replicas": 1, "hostNetwork": False, "podAnnotations": {STOPS_IN: "inf"}}
    own["split"] = {"enabled": split, "host": "127.0.0.1"}
    install(world.plane, world.replica.values() | own)
    pods = [RunningPod(world, component).start() for component in ("spillway", "autoscaler")[: 1 + split]]

    world.deploy("web", 3, cpu="3")
    world.until(lambda: world.running("web") == 2, what="the pool to reach its max")
    assert world.replica.get("/decisions").json()["decisions"], "the autoscaler did not trust the expander"

    world.config["pools"][1]["max"] = 2
    world.config["headroom"] = [{"name": "web", "cpu": "100m", "memory": "100Mi", "pods": 1}]
    install(world.plane, world.replica.values() | own)
    pods[0].mount()
    world.until(lambda: world.running("web") == 3 and placeholders(world), what="the new settings to count")
    assert not any(pod.terminating() for pod in pods)

    world.scale("web", 2)
    world.until(
        lambda: world.size("burst") == 1 == len(world.nodes("burst")), what="a node to be handed back"
    )
    assert {marks.STATE, marks.DELETION_COST} <= traces(world)
    ordered = len(world.cloud.writes)

    uninstall(world, pods)
    assert not traces(world)
    assert len(world.cloud.writes) == ordered
    assert world.running("web") == 2
    assert not [call for call in world.cloud.calls if call.status == 403]
    assert not [
        request for pod in pods for request in world.plane.requests(pod.user) if request.status == 403
    ]


def uninstall(world, pods):
    command = [tool("helm"), "uninstall", *RELEASE, f"--kubeconfig={world.plane.kubeconfig()}"]
    helm_run = Process(world.folder, "helm", command).start()
    world.callback(helm_run.kill)
    job = RunningPod(world, "cleanup")
    stop, cleanup = (
        job.local.process(name, program, f"--kubeconfig={job.kubeconfig}")
        for name, program in zip(containers(job.local.spec), (sys.executable, SPILLWAY), strict=True)
    )
    world.adopt(stop.start())
    world.until(lambda: all(pod.terminating() for pod in pods), what="the pods to be told to stop")
    for pod in reversed(pods):
        world.stays(lambda: marks.STATE in traces(world), 3, "waiting, with the holds in place")
        pod.stop()
    assert stop.wait() == 0, stop.log
    world.callback(cleanup.kill)
    assert cleanup.start().wait() == 0, cleanup.log
    assert not placeholders(world)
    world.kube.patch(f"pods/{job.name}/status", {"status": {"phase": "Succeeded"}}, OWN)
    assert helm_run.wait() == 0, helm_run.log

    kinds = (
        "clusterroles",
        "clusterrolebindings",
        "roles",
        "rolebindings",
        "serviceaccounts",
        "priorityclasses",
    )
    for kind in (*kinds, "deployments", "jobs", "configmaps", "secrets", "services", "namespaces"):
        world.until(
            lambda kind=kind: not world.kube.list(kind, labelSelector="app.kubernetes.io/name=spillway"),
            what=f"the release's {kind} to go",
        )
