"""The CPU that answers take beside a planning pass, on the invented cluster of `benchmarks.planner`.

    python -m benchmarks.answers [--nodes 5000] [--migs 300] [--pending 1000] [--seed 1]

In this worst case every pool is at its max, no node has room for a pending pod, and every node is `needed`.
"""

import gc
import random
import time
from dataclasses import replace

import click
import msgspec

from benchmarks.planner import NOW, invent
from controllers.journal import Journal
from controllers.stranded import Stranded
from fleet import planner
from fleet.config import Config
from fleet.core import marks
from fleet.core.constraints import Taint
from fleet.model.nodes import NodeInfo
from fleet.model.reasons import Reason
from fleet.model.snapshot import Snapshot
from fleet.state import State
from spillway import inquiry
from spillway.survey import Survey


def timed(what, work):
    began = time.process_time()
    result = work()
    click.echo(f"{what}: {time.process_time() - began:.3f} s")
    return result


@click.command(help=__doc__)
@click.option("--nodes", default=5000)
@click.option("--migs", default=300)
@click.option("--pending", default=1000)
@click.option("--seed", default=1)
def main(nodes, migs, pending, seed):
    config, groups, cluster = invent(random.Random(seed), nodes, migs, pending)
    pools = [
        {"name": g.pool, "migs": [g.id]}
        | ({"kind": "elastic", "max": g.target} if g.elastic else {"kind": "fixed"})
        for g in groups
    ]
    config = Config.model_validate({"project": "p", "pools": pools})
    large = (replace(p.template, requests=p.template.requests._replace(cpu=63_000)) for p in cluster.pending)
    pods = (msgspec.structs.replace(p, template=of) for p, of in zip(cluster.pending, large, strict=True))
    cluster = replace(cluster, pending=tuple(pods))
    gc.freeze()
    gc.set_threshold(10_000, 10, 100)  # As the control loop does.
    snapshot = Snapshot(config, groups, cluster, NOW)
    plan, state = timed("a planning pass", lambda: planner.plan(snapshot, State()))

    journal, stranded, taint = Journal(), Stranded(), Taint(marks.DRAINING_TAINT, "1", "NoSchedule")
    journal.observe(snapshot, plan, state, True)
    drained = {
        i.name: NodeInfo(msgspec.structs.replace(i.node, taints=(taint,))) for i in snapshot.elastic[:10]
    }
    later = Snapshot(config, groups, replace(cluster, nodes=cluster.nodes | drained), NOW + 1)
    timed("the journal, as ten nodes are drained", lambda: journal.observe(later, plan, state, True))
    timed("the journal, with no change", lambda: journal.observe(later, plan, state, True))
    timed("a look for pods that no pool can take", lambda: stranded.look(snapshot, plan))
    click.echo(f"  it found {len(stranded.pods)}")
    timed("the same between looks", lambda: stranded.look(snapshot, plan))

    needed = {info.name: plan.nodes[info.name]._replace(code=Reason.NEEDED) for info in snapshot.elastic}
    plan = replace(plan, nodes=plan.nodes | needed)
    pod, seen = snapshot.unschedulable[0], Survey(snapshot, plan)
    timed("explain POD", lambda: inquiry.Inquiry(snapshot, plan, journal.entries()).pods("default", pod.name))
    timed("explain NODE", lambda: inquiry.nodes(seen, State(), snapshot.elastic[:1]))
    timed("explain", lambda: inquiry.nodes(seen, State(), snapshot.elastic))


if __name__ == "__main__":
    main()
