"""The numbers in docs/worked-examples.md and docs/costs.md are what the planner gives."""

import re
from pathlib import Path

import pytest

from fleet.core import marks
from fleet.model.cluster import Workload
from fleet.scale_up.choice import Offer, choose
from testkit.builders import L, S, World, pod, template
from testkit.run import START, Run

DOCS = Path(__file__).parent.parent / "docs"
EXAMPLES, COSTS = ((DOCS / name).read_text() for name in ("worked-examples.md", "costs.md"))


def test_the_purchase_is_scored_as_shown():
    world = World().pool("base", S, "fixed").pool("small", S).pool("large", L)
    web, db = template("1500m", "4Gi"), template(7, "24Gi", app="db")
    for _ in range(2):
        world.node("base", web, web)
    pending = tuple(pod(each, unschedulable=True, created=START) for each in (web, web, db))
    world.cluster_fields["pending"] = pending
    run = Run(world)
    run.wait(5)
    offers = [
        Offer(world.group_id(pool), 1, {each.uid: each.template.requests for each in pods})
        for pool, pods in (("small", pending[:2]), ("large", pending))
    ]
    scores = choose(offers, world.config, world.group_list(), run.plan.policy).scores

    rows = re.findall(r"^\| 1 \S `(\w+)` \| (.+) \|$", EXAMPLES, re.MULTILINE)
    assert [pool for pool, _ in rows] == [score.pool for score in scores]
    for (_, cells), score in zip(rows, scores, strict=True):
        figures = [score.pods, score.cost, score.left_out, score.credit, score.total]
        assert [float(cell) for cell in cells.split(" | ")] == pytest.approx(figures, abs=0.02)


def decisions(max_surge, **settings):
    """The second of each new decision about the elastic node, until its pods are moved."""
    world = World().pool("base", S, "fixed").pool("small", S, **settings)
    api = template("250m", "512Mi", app="api", labels={"app": "api", "pod-template-hash": "1"})
    world.cluster_fields["deployments"] = (Workload("default", "api", api, 24, max_surge=max_surge),)
    for _ in range(2):
        world.node("base", *[api] * 9)
    name, run, seen = world.node("small", *[api] * 6), Run(world), {}
    for second in range(700):
        run.wait()
        seen.setdefault(decision := run.plan.nodes[name], second)
        if marks.CLOSED in decision.marks.taints:
            break
    return {second: decision for decision, second in seen.items()}


@pytest.mark.parametrize("max_surge", [6, 0])
def test_the_release_goes_as_shown(max_surge):
    rows = [f"| {at} | `{d.code}` | {d.reason} |" for at, d in decisions(max_surge).items()]
    assert "|---|\n" + "\n".join(rows) in EXAMPLES


@pytest.mark.parametrize("thrift", [0.25, 1, 3])
def test_thrift_sets_the_wait_as_shown(thrift):
    shown = re.search(rf"^\| {thrift}\b[^|]* \| \$[\d.]+ \| (\d+) s", COSTS, re.MULTILINE)
    assert int(shown[1]) == pytest.approx(max(decisions(6, thrift=thrift)), abs=1)
