"""A day's machines and workloads, in the forms that the test harness takes."""

import math

from benchmarks.reference.day import HARD, SOFT, SPOT
from testkit.kubelet import GPU, READY_IN, RUNS_FOR, STOPS_IN
from testkit.machines import standard
from testkit.world import pod_template

CAPACITY = "example.com/capacity"
GKE_GPU_LABEL, GPU_TYPE = "cloud.google.com/gke-accelerator", "nvidia-tesla-t4"
STARTUP_TAINT = "startup-taint.cluster-autoscaler.kubernetes.io/network"
STORAGE_CLASS = "balanced"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def node_kind(machine, timers, gpu_label):
    """It states no price, so Spillway looks one up as it would for a user."""
    kind = standard(machine.cores).but(
        type=machine.type,
        spot=machine.capacity == SPOT,
        labels={CAPACITY: machine.capacity},
        startup_taints=(f"{STARTUP_TAINT}=starting:NoSchedule",),
        startup_time=timers.startup_taint,
    )
    if not machine.gpus:
        return kind
    return kind.but(
        gpus={GPU_TYPE: machine.gpus},
        driver_time=timers.gpu_driver,
        taints=(f"{GPU}=present:NoSchedule",),
        labels=kind.labels | ({GKE_GPU_LABEL: GPU_TYPE} if gpu_label else {}),
    )


def create(world, workload, replicas):
    name, namespace, pod = workload.name, workload.namespace, _pod(workload)
    if workload.budget:
        key, value = workload.budget.split("=")
        world.disruption_budget(name, namespace, **{key: int(value) if value.isdigit() else value})
    match workload.kind:
        case "Deployment":
            world.deploy(name, replicas, namespace, **pod)
        case "StatefulSet":
            world.stateful_set(name, replicas, STORAGE_CLASS, namespace=namespace, **pod)
        case "DaemonSet":
            world.daemon_set(name, namespace, tolerations=[{"operator": "Exists"}], **pod)
        case "CronJob":
            world.cron_job(name, f"*/{min(59, max(1, round(workload.every / 60)))} * * * *", **pod)
        case "Job":
            template = pod_template(name, restartPolicy="Never", **pod)
            spec = {"parallelism": replicas, "completions": replicas, "template": template}
            world.kube.create("jobs", {"metadata": {"name": name}, "spec": spec}, namespace)


def _pod(workload):
    times = {READY_IN: workload.ready_in, STOPS_IN: workload.stops_in, RUNS_FOR: workload.runs_for}
    pod = {
        "cpu": f"{workload.cpu}m",
        "memory": f"{workload.memory}Mi",
        "gpus": workload.gpus,
        "annotations": {key: str(seconds) for key, seconds in times.items() if seconds},
        "terminationGracePeriodSeconds": math.ceil(workload.grace),
    }
    own = {"labelSelector": {"matchLabels": {"app": workload.name}}}
    if workload.gpus:
        pod["tolerations"] = [{"key": GPU, "operator": "Exists"}]
    if workload.capacity:
        pod["nodeSelector"] = {CAPACITY: workload.capacity}
    if workload.impossible == "selector":
        pod["nodeSelector"] = {CAPACITY: "reserved"}
    if workload.impossible == "gate":
        pod["schedulingGates"] = [{"name": "example.com/queue"}]
    if workload.spread:
        keys, otherwise = {SOFT: ((ZONE, HOST), "ScheduleAnyway"), HARD: ((ZONE,), "DoNotSchedule")}[
            workload.spread
        ]
        pod["topologySpreadConstraints"] = [
            own | {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": otherwise} for key in keys
        ]
    if workload.anti_affinity:
        term = own | {"topologyKey": HOST}
        rule = {
            SOFT: {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]
            },
            HARD: {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
        }
        pod["affinity"] = {"podAntiAffinity": rule[workload.anti_affinity]}
    return pod
