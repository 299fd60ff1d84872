"""Time `spillway simulate` on an invented history: a week of about 150 nodes and 50,000 pods.

    python -m benchmarks.week [--seed 2] [--days 1 --against 30] [--scale 0.2] [--keep FOLDER]

The Deployments follow the day, roll out, and have budgets and spreads; Jobs and DaemonSets run beside them.
With --against it runs again with that many seconds between passes, to show what the interval does.
"""

import itertools
import json
import math
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import msgspec
import yaml

from fleet.catalog.machines import named_machine
from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, PodTerm, Spread, Toleration, selector
from fleet.core.quantity import HOUR, MIB
from fleet.core.resources import Resources
from fleet.model.pods import REVISION, Owner
from simulator import history

START, DAY = 1_767_571_200.0, 24 * HOUR
ZONES = ("us-central1-a", "us-central1-b", "us-central1-c")
POOLS = {
    "base": "e2-standard-8",
    "general": "e2-standard-8",
    "small": "e2-standard-4",
    "lean": "e2-highcpu-8",
}
DAEMON = Resources(100, 200 * MIB, 0, 1)


class Invention:
    def __init__(self, seed, days, scale):
        self.random, self.end, self.scale = random.Random(seed), START + days * DAY, scale
        self.lines, self.numbers, self.free = (
            [history.Recording(history.VERSION, START)],
            itertools.count(1),
            {},
        )
        everywhere = (Toleration(operator="Exists"),)
        owners = (Owner("DaemonSet", name) for name in ("network", "logs", "metrics"))
        self.daemons = [self.template(DAEMON, owner=owner, tolerations=everywhere) for owner in owners]
        for number in range(round(165 * scale)):
            self.deployment(f"app{number}")
        for number in range(round(28 * scale)):
            self.cron_job(f"cron{number}")
        self.lines.append(history.Until(self.end))

    def template(self, requests, **fields):
        self.lines.append(history.Template(next(self.numbers), requests, **fields))
        return self.lines[-1]

    def size(self, cpus):
        cpu = self.random.choice(cpus)
        return Resources(cpu, cpu * self.random.choice((1, 2, 3, 4)) * MIB, 0, 1)

    def pod(self, template, start, end, startup=0.0, node="", stop=2.0):
        node = node or (self.home(template.requests) if start < START else "elsewhere")
        times = (start, start + startup, *((end, end + stop) if end < self.end else (None, None)))
        name = f"pod{next(self.numbers)}"
        self.lines.append(
            history.Pod(name, name, template.id, start, node, *times, template.owner.kind == "Job")
        )

    def home(self, requests):
        """Only the start has nodes, which are about three quarters full."""
        roomy = [name for name, free in self.free.items() if free.holds(requests.plus(Resources(1200)))]
        if not roomy:
            count = len(self.free)
            pool, zone = "base" if count < 12 * self.scale else "general", ZONES[count % 3]
            machine, name = named_machine(POOLS[pool], zone=zone), f"{pool}-{zone[-1]}-{count:04}"
            sizes = machine.allocatable, machine.capacity
            self.lines.append(history.Node(name, name, START - DAY, *sizes, labels=dict(machine.labels)))
            self.free[name], roomy = machine.allocatable.minus(DAEMON.times(3)), [name]
            for daemon in self.daemons:
                self.pod(daemon, START - DAY, self.end, node=name)
        name = self.random.choice(roomy)
        self.free[name] = self.free[name].minus(requests)
        return name

    def deployment(self, name):
        rng, own = self.random, selector({"app": name})
        requests, usual = self.size((100, 250, 500, 500, 1000)), rng.choice((1, 2, 3, 5, 10, 20, 50))
        startup, swing = rng.choice((5, 10, 20, 45)), rng.uniform(0.1, 0.4) * (usual > 3)
        rules = rng.choice(
            [{}] * 5
            + [{"spreads": (Spread(own, ZONE_LABEL, 1, required),)} for required in (False, True)]
            + [{"pod_terms": (PodTerm(own, ("default",), HOST_LABEL, True, usual <= 5),)}]
        )
        if usual > 1 and rng.random() < 0.4:
            self.lines.append(history.Budget(name, "default", name, own, START - DAY, max_unavailable="25%"))

        def revision():
            labels = {"app": name, REVISION: (hashed := f"r{next(self.numbers)}")}
            return self.template(
                requests, labels=labels, owner=Owner("ReplicaSet", f"{name}-{hashed}"), **rules
            )

        template, starts, now = revision(), [START - DAY] * usual, START
        while (now := now + rng.uniform(300, 1500)) < self.end - 300:
            wanted = round(
                usual * (1 + swing * (math.sin((now - START) / DAY * math.tau) + rng.gauss(0, 0.1)))
            )
            if rng.random() < 1 / 120:
                for index, start in enumerate(starts):
                    starts[index] = now + index * 4 // len(starts) * startup
                    self.pod(template, start, starts[index] + startup, startup)
                template = revision()
            elif abs(wanted - len(starts)) > 0.1 * len(starts):
                starts += [now] * (wanted - len(starts))
                while len(starts) > wanted:
                    self.pod(template, starts.pop(), now, startup)
        for start in starts:
            self.pod(template, start, self.end, startup)

    def cron_job(self, name):
        rng, requests = self.random, self.size((250, 500, 1000, 2000))
        every, takes = rng.choice((300, 300, 600, 900, 3600)), rng.choice((30, 120, 600, 2400))
        for start in range(int(START) + rng.randrange(every), int(self.end), every):
            template = self.template(requests, owner=Owner("Job", f"{name}-{start}"))
            self.pod(template, start, start + takes * rng.uniform(0.5, 1.5), stop=0.0)


def config():
    def pool(name, machine_type):
        kind = {"kind": "fixed"} if name == "base" else {"kind": "elastic", "max": 500}
        migs = [f"{zone}/{name}-{zone[-1]}" for zone in ZONES]
        return {"name": name, "migs": migs, "template": {"machine_type": machine_type}} | kind

    return {"project": "invented", "pools": [pool(*each) for each in POOLS.items()]}


@click.command(help=__doc__)
@click.option("--seed", default=1)
@click.option("--days", default=7.0)
@click.option("--scale", default=1.0, help="Multiplies the number of workloads.")
@click.option("--against", multiple=True, metavar="SECONDS")
@click.option(
    "--keep", type=click.Path(file_okay=False, exists=True, path_type=Path), help="Write the files here."
)
def main(seed, days, scale, against, keep):
    invention = Invention(seed, days, scale)
    pods = sum(isinstance(line, history.Pod) for line in invention.lines)
    click.echo(f"{pods:,} pods over {days:g} days, and {len(invention.free)} nodes at the start.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        (folder / "history.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(invention.lines))
        (folder / "spillway.yaml").write_text(yaml.safe_dump(config()))
        command = [sys.executable, "-m", "spillway", "simulate", "--json"]
        command += ["--trace", folder / "history.jsonl", "--config", folder / "spillway.yaml"]
        for more in [[], *(["--plan-every", seconds] for seconds in against)]:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            result = json.loads(subprocess.run([*command, *more], check=True, stdout=subprocess.PIPE).stdout)
            took = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            click.echo(f"\n{took:.0f} CPU seconds, with {result['planning_interval']:g} s between passes")
            for name, got in result["policies"].items():
                click.echo(
                    f"  {name:<17} ${got['cost']:,.2f}, waste ${got['waste']:,.2f}, {got['moves']:,} moves, "
                    f"mean wait {got['wait_mean']:.1f} s, {got['node_seconds'] / days / DAY:.0f} nodes"
                )


if __name__ == "__main__":
    main()
