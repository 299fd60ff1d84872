"""The CPU and memory of planning passes, and of the expander's choice, on invented clusters in one process.

    python -m benchmarks.planner [--nodes 5000] [--migs 300] [--pending 1000] [--seed 1]

Each node runs 30 pods. Every pod has a size of its own, and every workload its own node affinity, pod
anti-affinity, spread and disruption budget. No server runs; `benchmarks.cluster` times the whole service.
"""

import gc
import random
import resource
import time
from collections import Counter

import click

from fleet import planner
from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, PodTerm, Requirement, Spread, selector
from fleet.model.cluster import Budget, Cluster, Workload
from fleet.model.pods import REVISION
from fleet.model.snapshot import Snapshot
from fleet.scale_up.choice import Offer, choose
from fleet.state import State
from testkit.builders import World, machine, pod, requests, template

NOW, PODS, TEAMS = 1e6, 30, 12


def rules(rng, app):
    own = selector({"app": app})
    return {
        "app": app,
        "labels": {"app": app, REVISION: "1", "tier": rng.choice(["web", "api", "batch"])},
        "node_terms": ((Requirement("team", "NotIn", (f"t{rng.randrange(TEAMS)}", app)),),),
        "pod_terms": (PodTerm(own, ("default",), HOST_LABEL, True, rng.random() < 0.5),),
        "spreads": (Spread(own, ZONE_LABEL, rng.choice([1, 3, 20]), rng.random() < 0.5),),
    }


def invent(rng, nodes, migs, pending):
    world = World()
    for number in range(migs):
        cores, gib = rng.choice([4, 8, 16, 32, 64]), rng.choice([2, 4, 8])
        price = cores * (0.022 + 0.003 * gib) * rng.uniform(0.4, 1.2)
        of = machine(cores, cores * gib, price, labels={"team": f"t{rng.randrange(TEAMS)}"})
        bounds = {"kind": "fixed"} if number % 6 == 0 else {"max": 5000}
        world.pool(f"p{number}", of, zone=f"us-central1-{rng.choice('abc')}", **bounds)
    apps = [rules(rng, f"app-{number}") for number in range(max(PODS, nodes))]
    for _ in range(nodes):
        pool = f"p{rng.randrange(migs)}"
        cpu = world.groups[pool]["machine"].allocatable.cpu * rng.uniform(0.2, 0.95) / PODS
        sizes = (rng.uniform(0.5, 1.5) * cpu for _ in range(PODS))
        chosen = zip(sizes, rng.sample(apps, PODS), strict=True)
        world.node(
            pool, *(template(f"{int(n)}m", f"{int(n * rng.uniform(1, 2))}Mi", **app) for n, app in chosen)
        )
    waiting = (template(f"{rng.randint(100, 40_000)}m", **rng.choice(apps)) for _ in range(pending))
    sizes = Counter(each.template.labels["app"] for info in world.nodes.values() for each in info.pods)
    cluster = Cluster(
        world.nodes,
        tuple(pod(each, unschedulable=True, created=NOW - 10) for each in waiting),
        tuple(Budget("default", app["app"], selector({"app": app["app"]}), 3) for app in apps),
        tuple(Workload("default", f"d{n}", template("10m", "10Mi", f"d{n}", "DaemonSet")) for n in range(5)),
        tuple(Workload("default", app, template(1), size, max_surge=8) for app, size in sizes.items()),
    )
    return world.config, world.group_list(), cluster


def time_passes(config, groups, cluster):
    """Plan until every node has been examined. Returns the last plan, and the CPU of each pass."""
    state, seconds, clock = State(), [], 0.0
    while True:
        began = time.process_time()
        plan, state = planner.plan(Snapshot(config, groups, cluster, NOW + clock), state)
        seconds.append(took := time.process_time() - began)
        clock += max(1, took + min(2 * took, 3))  # The control loop's own pace.
        if len(seconds) >= 5 and not any(each.code == "unexamined" for each in plan.nodes.values()):
            return plan, seconds, clock


def time_choice(rng, config, groups, policy, share):
    """100 options of 2,000 pods, each pod suiting a share of them."""
    elastic = [group for group in groups if group.elastic][:100]
    pods = {
        f"u{n}": requests(f"{rng.randint(100, 3000)}m", f"{rng.randint(200, 5000)}Mi") for n in range(2000)
    }
    suits = {uid: set(rng.sample(range(len(elastic)), max(1, int(share * len(elastic))))) for uid in pods}
    offers = []
    for number, group in enumerate(elastic):
        taken = {uid: asked for uid, asked in pods.items() if number in suits[uid]}
        count = 1 + sum(each.cpu for each in taken.values()) // group.machine.allocatable.cpu
        offers += [Offer(group.id, count, taken)] if taken else []
    began = time.process_time()
    choose(offers, config, groups, policy)
    return time.process_time() - began


@click.command(help=__doc__)
@click.option("--nodes", default=5000)
@click.option("--migs", default=300)
@click.option("--pending", default=1000)
@click.option("--seed", default=1)
def main(nodes, migs, pending, seed):
    rng = random.Random(seed)
    config, groups, cluster = invent(rng, nodes, migs, pending)
    gc.freeze()
    gc.set_threshold(10_000, 10, 100)  # As the control loop does.
    plan, seconds, clock = time_passes(config, groups, cluster)
    first, median, longest = seconds[0], sorted(seconds)[len(seconds) // 2], max(seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    click.echo(f"a pass: first {first:.2f} s, median {median:.2f} s, longest {longest:.2f} s; peak {peak} MB")
    click.echo(f"every node examined within {len(seconds)} passes, or {clock:.0f} s")
    for share in (0.01, 0.05, 0.33, 1):
        took = time_choice(rng, config, groups, plan.policy, share)
        click.echo(f"a choice, each pod suiting {share:.0%} of the options: {took:.2f} s")


if __name__ == "__main__":
    main()
