"""Runs beside each autoscaler, and takes the lease from one that leads but does not work.

The autoscaler renews its lease from a goroutine of its own, whatever becomes of its main loop. A liveness
probe alone would not let the standby in: the restarted container has the same name, so it keeps the lease.
Once the lease names another holder, the autoscaler exits, and the standby has waited longest to claim it.
"""

import http.client
import logging
import re
import signal
import socket
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click
import msgspec

from fleet.config.servers import Kubernetes
from spillway import connect, logs

if TYPE_CHECKING:
    from controllers.kube import Kube

log = logging.getLogger("spillway.watchdog")

HOLDER = "spillway-watchdog"
INTERVAL, TIMEOUT = 2.0, 5.0
FAILING_FOR, FAILED_LOOPS = 30.0, 3
"""Long enough for Spillway to restart and be dialled again."""
FIRST_LOOP_WITHIN = 1200.0
"""The autoscaler's --max-startup-time, which it starts to count only once its caches are filled."""

_COUNT = re.compile(r'^cluster_autoscaler_function_duration_seconds_count\{function="(\w+)"\} (\S+)$', re.M)
_ONLY_A_LEADERS = "\ncluster_autoscaler_cluster_safe_to_autoscale "


class Progress(NamedTuple):
    """What a leading autoscaler has done since it started."""

    loops: float
    """Those that have ended, well or not."""
    reads: float
    """Those that got the groups and their sizes from Spillway, which answers from memory."""


def progress(metrics: str) -> Progress | None:
    """None for a standby."""
    if _ONLY_A_LEADERS not in metrics:
        return None
    counts = {function: float(count) for function, count in _COUNT.findall(metrics)}
    return Progress(counts.get("main", 0), counts.get("updateClusterState", 0))


class Loops:
    """Tells loops that keep failing from one long loop, which --max-failing-time does not."""

    def __init__(self) -> None:
        self._last_read: Progress | None = None
        self._well_at = 0.0

    def fault(self, seen: Progress | None, now: float) -> str:
        last = self._last_read
        if seen is None or last is None or seen.reads != last.reads or seen.loops < last.loops:
            self._last_read, self._well_at = seen, now
            return ""
        if seen == (0, 0):
            return "it has not begun its first loop" if now - self._well_at > FIRST_LOOP_WITHIN else ""
        # The loop that made the last read may have ended since.
        failed = seen.loops - last.loops - 1
        if failed <= 0:
            self._well_at = now
        lasting = failed >= FAILED_LOOPS and now - self._well_at >= FAILING_FOR
        return "its loops cannot reach Spillway" if lasting else ""


def _get(address: str, path: str) -> tuple[int, str]:
    connection = http.client.HTTPConnection(address, timeout=TIMEOUT)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode(errors="replace")
    finally:
        connection.close()


def _fault(address: str, loops: Loops) -> str:
    try:
        status, words = _get(address, "/health-check")
        if status == http.HTTPStatus.INTERNAL_SERVER_ERROR:
            return words[:200] or "its health check fails"
        return loops.fault(progress(_get(address, "/metrics")[1]), time.monotonic())
    except (OSError, http.client.HTTPException):
        # It is starting, or frozen, and then its lease runs out unaided.
        return ""


def _take_lease(kube: "Kube", path: str, fault: str) -> None:
    from controllers.kube import KubeError

    try:
        lease = msgspec.json.decode(kube.get(path))
        if lease["spec"].get("holderIdentity") == socket.gethostname():
            unchanged = {"resourceVersion": lease["metadata"]["resourceVersion"]}
            kube.patch(path, {"metadata": unchanged, "spec": {"holderIdentity": HOLDER}})
            log.warning("took the lease from the autoscaler", extra={"reason": fault})
    except KubeError as error:
        log.error("cannot take the lease from the autoscaler", extra={"reason": fault, "error": str(error)})


@click.command()
@click.option("--address", required=True, metavar="HOST:PORT", help="Where the autoscaler serves metrics.")
@click.option("--lease", required=True, metavar="NAMESPACE/NAME")
@click.option("--kubeconfig", type=click.Path(path_type=Path), help="By default, the pod's service account.")
def main(address: str, lease: str, kubeconfig: Path | None) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    logs.configure("info", "auto")
    namespace, _, name = lease.partition("/")
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"
    kube, loops = connect.cluster(Kubernetes(kubeconfig=kubeconfig)), Loops()
    log.info("watching the autoscaler", extra={"address": address, "lease": lease})
    while True:
        if fault := _fault(address, loops):
            _take_lease(kube, path, fault)
        time.sleep(INTERVAL)


if __name__ == "__main__":
    main()
