"""Time the reading of `benchmarks.week`'s invented history from a real Prometheus.

    python -m benchmarks.week_metrics [--days 7] [--interval 60]

The series are written as kube-state-metrics would have them, with a block for each day.
Exits with 1 if a pod that was scraped does not come back with its requests and its times.
"""

import math
import os
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks import tsdb
from benchmarks.week import DAY, START, Invention
from controllers.prometheus import Prometheus
from simulator import history, kube_state
from testkit.processes import Process, free_port
from testkit.tools import tool


def series_of(lines, end):
    """Each with its name, labels, value, start and end."""
    templates = {line.id: line for line in lines if isinstance(line, history.Template)}
    for node in (line for line in lines if isinstance(line, history.Node)):
        own, life = {"node": node.name}, (node.created, end)
        labels = {f"label_{kube_state._as_label(key)}": value for key, value in node.labels.items()}
        yield "kube_node_info", own, 1, *life
        yield "kube_node_labels", own | labels, 1, *life
        yield "kube_node_created", own, node.created, *life
        for name, size in (("allocatable", node.allocatable), ("capacity", node.capacity)):
            for resource, amount in (("cpu", size.cpu / 1000), ("memory", size.memory), ("pods", size.pods)):
                yield f"kube_node_status_{name}", own | {"resource": resource}, amount, *life
    for pod in (line for line in lines if isinstance(line, history.Pod)):
        template, until = templates[pod.template], pod.ended or end
        own, life = {"namespace": "default", "pod": pod.name, "uid": pod.id}, (pod.created, until)
        kind, owner = template.owner.kind, template.owner.name
        info = {"node": pod.node, "created_by_kind": kind, "created_by_name": owner}
        yield "kube_pod_info", own | info, 1, *life
        yield "kube_pod_owner", own | {"owner_kind": kind, "owner_name": owner}, 1, *life
        yield "kube_pod_created", own, pod.created, *life
        yield "kube_pod_status_scheduled_time", own, pod.bound, *life
        yield "kube_pod_status_ready_time", own, pod.ready, pod.ready, until
        for resource, amount in (("cpu", template.requests.cpu / 1000), ("memory", template.requests.memory)):
            labels = own | {"container": "main", "resource": resource}
            yield "kube_pod_container_resource_requests", labels, amount, *life
        for phase in ("Succeeded", "Failed"):
            yield "kube_pod_status_phase", own | {"phase": phase}, 0, *life


def write(folder, series, days, interval):
    """Returns the number of samples."""
    blocks, each = [[] for _ in range(math.ceil(days))], round(DAY / interval)
    zero = round(START / interval)
    for name, labels, value, since, until in series:
        first, last = max(zero, math.ceil(since / interval)), math.ceil(until / interval) - 1
        labels = {"__name__": name, "job": "kube-state-metrics", **labels}
        for day in range((first - zero) // each, (last - zero) // each + 1) if first <= last else ():
            if day < len(blocks):
                start = zero + day * each
                blocks[day].append((labels, value, max(first, start), min(last, start + each - 1)))
    for number, block in enumerate(blocks, 1):
        tsdb.write_block(folder, number, block, interval)
    return sum(last + 1 - first for block in blocks for *_, first, last in block)


def misread(lines, found, interval):
    requests = {line.id: line.requests for line in lines if isinstance(line, history.Template)}
    read, wrong = {pod.name: pod for pod in found.pods}, 0
    for pod in (line for line in lines if isinstance(line, history.Pod)):
        since, until = max(pod.created, found.start), min(pod.ended or found.end, found.end)
        if (back := read.get(pod.name)) is None:
            wrong += until - since > interval
        else:
            right = found.templates[back.template].requests == requests[pod.template]
            late = abs((back.ended or found.end) - until)
            wrong += not (right and back.created == pod.created and late <= 3 * interval)
    return wrong


def cpu_of(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@click.command(help=__doc__)
@click.option("--seed", default=1)
@click.option("--days", default=7.0)
@click.option("--scale", default=1.0, help="Multiplies the number of workloads.")
@click.option("--interval", default=60, help="Seconds between scrapes.")
def main(seed, days, scale, interval):
    invention = Invention(seed, days, scale)
    with tempfile.TemporaryDirectory() as scratch:
        folder, address = Path(scratch), f"127.0.0.1:{free_port()}"
        samples = write(folder / "data", series_of(invention.lines, invention.end), days, interval)
        (folder / "prometheus.yml").write_text("{}")
        # Compaction would otherwise run meanwhile, and be timed too.
        flags = [f"--web.listen-address={address}", "--storage.tsdb.max-block-duration=2h"]
        flags.append("--storage.tsdb.retention.time=10y")
        server = Process(folder, "prometheus", [tool("prometheus"), *flags]).start()
        try:
            server.wait_for(f"http://{address}/-/ready")
            began = time.process_time()
            found = kube_state.read(Prometheus(f"http://{address}"), START, invention.end)
            ours, theirs = time.process_time() - began, cpu_of(server.pid)
        finally:
            server.kill()
    wrong = misread(invention.lines, found, interval)
    click.echo(f"{len(found.pods):,} pods and {len(found.nodes)} nodes from {samples:,} samples")
    click.echo(f"{ours:.0f} CPU seconds in Spillway and {theirs:.0f} in Prometheus; {wrong} pods misread")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
