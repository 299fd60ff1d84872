"""Makes a side's Record: from watches, the emulator's VMs and writes, the audit log and Spillway's /nodes."""

import contextlib
import os
import threading
import time
from pathlib import Path

import requests

from benchmarks.reference.day import ON_DEMAND, SPOT
from benchmarks.reference.manifests import STARTUP_TAINT
from benchmarks.reference.record import NEVER, SPILLWAY, Node, Pod, Record, Verdict
from fleet.core import marks
from testkit.kubelet import GPU
from testkit.watch import Watch, is_ready, serving

TICK, SURVEY_EVERY = 0.5, 2.0
DRAINING = "ToBeDeletedByClusterAutoscaler"


class Recorder:
    def __init__(self, world, side, day):
        self.world, self.record = world, Record(side, day, time.time())
        machines = [each.machine for each in (*day.pools, *day.steps) if each.machine]
        self._machines = {(machine.type, machine.capacity): machine for machine in machines}
        self._pods, self._lives, self._said, self._detached = {}, {}, {}, {}
        self._lock, self._stopped = threading.RLock(), threading.Event()
        self._cpu_before, self._busy = self._cpu(), []
        self._see_vms()
        follow = {"pods": self._see_pod, "nodes": self._see_node, "poddisruptionbudgets": self._see_budget}
        self._watches = [Watch(world.kube, resource, see).start() for resource, see in follow.items()]
        self._threads = [threading.Thread(target=each, daemon=True) for each in (self._tick, self._survey)]
        for thread in self._threads:
            thread.start()

    def now(self):
        return round(time.time() - self.record.began, 3)

    def preempt(self, vm):
        with self._lock:
            self._see_vms()
            node = self._lives[vm.name, vm.id]
            node.stopped, node.preempted = self.now(), True
            self.world.cloud.preempt(vm)

    def check(self):
        for watch in self._watches:
            if watch.error:
                raise watch.error
        assert all(thread.is_alive() for thread in self._threads), "the recorder has failed"

    def close(self):
        self.check()
        self._stopped.set()
        for watch in self._watches:
            watch.stop()
        record = self.record
        record.pods, record.nodes = list(self._pods.values()), list(self._lives.values())
        for write in self.world.cloud.writes:
            for node in record.nodes:
                if node.name in write.deleted and not node.preempted:
                    node.stopped = min(node.stopped, write.time - record.began)
        for request in self.world.plane.writes():
            if request.resource == "pods/eviction" and request.status < 300:
                at = request.time - record.began
                # The pods of a StatefulSet share a name. The evicted one is that whose deletion is nearest.
                named = [pod for pod in record.pods if pod.name == request.name and pod.created < at]
                if pod := min(named, key=lambda pod: abs(min(pod.deleted, pod.ended) - at), default=None):
                    pod.evicted = min(pod.evicted, at)
        record.load.cpu = {name: used - self._cpu_before.get(name, 0) for name, used in self._cpu().items()}
        record.load.saturated = sum(share > 0.97 for share in self._busy) / max(1, len(self._busy))
        return record

    def _see_pod(self, body, gone):
        meta, phase, now = body["metadata"], body["status"]["phase"], self.now()
        pod = self._pods.setdefault(meta["uid"], Pod(meta["name"], meta["labels"]["app"], now))
        pod.node = body["spec"].get("nodeName", "")
        pod.succeeded |= phase == "Succeeded"
        # A finalizer can keep the object of a pod that has stopped.
        stopped = gone or phase in ("Succeeded", "Failed") or meta.get("deletionGracePeriodSeconds") == 0
        annotations = meta.get("annotations", {})
        if (surge := annotations.get(marks.SURGE)) and surge != self._detached.get(meta["uid"]):
            self._detached[meta["uid"]] = surge
            pod.detached.append(now)
        reached = {
            "surged": annotations.get(marks.DELETION_COST) == str(marks.FIRST_TO_GO),
            "bound": pod.node,
            "started": phase == "Running",
            "ready": serving(body),
            "unready": pod.ready < NEVER and (gone or not serving(body)),
            "deleted": gone or "deletionTimestamp" in meta,
            "ended": stopped,
        }
        for moment, so in reached.items():
            if so and getattr(pod, moment) == NEVER:
                setattr(pod, moment, now)

    def _see_node(self, body, gone):
        name, now = body["metadata"]["name"], self.now()
        self._see_vms()
        with self._lock:
            node = [node for node in self._lives.values() if node.name == name][-1]
        taints = {taint["key"] for taint in body["spec"].get("taints", [])}
        equipped = not node.machine.gpus or GPU in body["status"]["allocatable"]
        starting = taints & {STARTUP_TAINT, "node.kubernetes.io/not-ready"}
        if is_ready(body) and equipped and not starting and not gone:
            node.usable = min(node.usable, now)
        draining = DRAINING in taints and not gone
        if draining and not node.draining(now):
            node.drains.append([now, NEVER])
        elif not draining and node.draining(now):
            node.drains[-1][1] = now

    def _see_budget(self, body, _):
        history = self.record.budgets.setdefault(body["metadata"]["name"], [])
        allowed = body["status"].get("disruptionsAllowed", 0)
        if not history or history[-1][1] != allowed:
            history.append((self.now(), allowed))

    def _see_vms(self):
        with self._lock, self.world.cloud as cloud:
            now, present = self.now(), {(vm.name, vm.id): vm for vm in cloud.vms() if vm.id}
            for key in present.keys() - self._lives.keys():
                vm = present[key]
                machine = self._machines[vm.machine_type, SPOT if vm.spot else ON_DEMAND]
                pool = self.world.kubelet.kinds[vm.mig][0]
                first = not any(name == vm.name for name, _ in self._lives)
                bought = first and any(vm.name in write.created for write in cloud.writes)
                self._lives[key] = Node(vm.name, pool, vm.zone, machine, now, bought)
            for key in self._lives.keys() - present.keys():
                self._lives[key].gone = min(self._lives[key].gone, now)

    def _tick(self):
        last = time.monotonic()
        while not self._stopped.wait(TICK):
            self._see_vms()
            self._stalled(time.monotonic() - last - TICK)
            last = time.monotonic()

    def _survey(self):
        before = _machine_times()
        while not self._stopped.wait(SURVEY_EVERY):
            asked = time.monotonic()
            with contextlib.suppress(requests.RequestException):
                self.world.kube.request("GET", "/livez/ping")
            self._stalled(time.monotonic() - asked)
            total, idle = after = _machine_times()
            self._busy.append(1 - (idle - before[1]) / max(1, total - before[0]))
            before = after
            if self.record.side == SPILLWAY:
                # A missed answer leaves the last verdicts standing, and a dead Spillway ends the run.
                with contextlib.suppress(requests.RequestException):
                    self._see_verdicts(self.world.replica.get("/nodes").json()["nodes"])

    def _see_verdicts(self, nodes):
        for node in nodes:
            said = node["code"], node["reason"]
            if self._said.get(node["name"]) != said:
                self._said[node["name"]] = said
                self.record.verdicts.append(Verdict(self.now(), node["name"], *said))

    def _stalled(self, seconds):
        self.record.load.stall = max(self.record.load.stall, seconds)

    def _cpu(self):
        pids = {process.name: process.pid for process in self.world.processes} | {"stand-ins": os.getpid()}
        stats = {name: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for name, pid in pids.items()}
        hertz = os.sysconf("SC_CLK_TCK")
        return {name: sum(map(int, stat.split()[11:13])) / hertz for name, stat in stats.items()}


def _machine_times():
    """All CPU time so far, and the idle part of it."""
    ticks = [int(each) for each in Path("/proc/stat").read_text().split()[1:9]]
    return sum(ticks), ticks[3] + ticks[4]
