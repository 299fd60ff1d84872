"""`spillway report` and the dashboard's comparisons, on a real Prometheus with invented days in it."""

import contextlib
import itertools
import json
import random
import re
import time

import pytest

from controllers.prometheus import Prometheus
from testkit.backfill import Samples
from testkit.chart import CHART

HOUR, DAY, SCRAPE, GIB = 3600, 86_400, 240, 2**30
NOW = int(time.time())
LIVE_AT = NOW - DAY
PANELS = {each["title"]: each for each in json.loads((CHART / "files/dashboard.json").read_text())["panels"]}


def process(samples, cluster, instance, start, end, mode="live", bill=2.0, moves=()):
    """One run of Spillway. The fixed pool costs $1 an hour, and the lower bound is $1.50."""
    target = {"cluster": cluster, "job": cluster, "instance": instance}
    for at in range(start + 1, end, SCRAPE):
        hours, moved = (at - start) / HOUR, sum(start < each <= at for each in moves)
        for name, value, labels in (
            ("counted_seconds", at - start, {}),
            ("spent_dollars", hours, {"pool": "base", "kind": "fixed"}),
            ("spent_dollars", hours * bill, {"pool": "burst", "kind": "elastic"}),
            ("floor_dollars", hours * 1.5, {"pool": "burst"}),
            ("moves", moved, {"pool": "burst", "how": "eviction"}),
            ("moves", 2 * moved, {"pool": "burst", "how": "surge"}),
            ("gaps", 0, {"pool": "burst"}),
        ):
            samples.add(f"spillway_{name}_total", at, value, mode=mode, **labels, **target)
        samples.add("spillway_dry_run", at, int(mode != "live"), **target)
        samples.add("spillway_build_info", at, 1, **target)
        for pool, kind, cost in (("base", "fixed", 1), ("burst", "elastic", bill)):
            samples.add("spillway_cost_dollars_per_hour", at, cost, pool=pool, kind=kind, **target)
            samples.add("spillway_group_nodes", at, 1, pool=pool, group=f"us-central1-a/{pool}", **target)


def node(samples, name, cores, start, end, asked):
    """An e2-standard node of the cluster `plain`, with one pod."""
    pod, of = {"namespace": "shop", "pod": f"on-{name}", "uid": name}, {"node": name}
    for at in range(start + 1, end, SCRAPE):
        for series, value, labels in (
            ("node_info", 1, of | {"provider_id": f"gce://p/us-central1-a/{name}"}),
            ("node_created", start, of),
            ("node_labels", 1, of | {"label_node_kubernetes_io_instance_type": f"e2-standard-{cores}"}),
            *((f"node_status_{s}", cores, of | {"resource": "cpu"}) for s in ("allocatable", "capacity")),
            ("node_status_allocatable", 4 * cores * GIB, of | {"resource": "memory"}),
            ("pod_info", 1, pod | of),
            ("pod_created", start, pod),
            ("pod_status_phase", 1, pod | {"phase": "Running"}),
            ("pod_container_resource_requests", asked, pod | of | {"container": "c", "resource": "cpu"}),
        ):
            samples.add(f"kube_{series}", at, value, cluster="plain", **labels)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    samples, moves = Samples(), [LIVE_AT + hours * HOUR for hours in (3, 9, 15, 21)]
    # A dry run, and then two replicas: one is restarted in place, and both are replaced by an upgrade.
    for instance in "ab":
        process(samples, "tried", instance, LIVE_AT - DAY, LIVE_AT, "dry-run", bill=3.0)
    for instance, start, end in (("c", 0, 6), ("c", 6, 12), ("d", 0, 13), ("e", 12, 24), ("f", 13, 24)):
        process(samples, "tried", instance, LIVE_AT + start * HOUR, LIVE_AT + end * HOUR, moves=moves)
    # No dry run, but kube-state-metrics: four cores overflow, first onto 16 and then onto 8.
    process(samples, "plain", "a", LIVE_AT, NOW)
    node(samples, "base-aaaa", 4, LIVE_AT - DAY, NOW, 4)
    node(samples, "burst-aaaa", 16, LIVE_AT - DAY, LIVE_AT, 4)
    node(samples, "burst-bbbb", 8, LIVE_AT, NOW, 4)
    process(samples, "new", "a", NOW - 2 * HOUR, NOW)
    process(samples, "trial", "a", NOW - DAY, NOW, "dry-run")
    for seed in range(4):
        rng = random.Random(seed)
        for instance in "ab":
            cuts = [0, *sorted(rng.sample(range(1, 12), 3)), 12]
            for start, end in itertools.pairwise(cuts):
                name = instance + rng.choice(["", str(start)])
                process(samples, f"random-{seed}", name, NOW - (12 - start) * HOUR, NOW - (12 - end) * HOUR)
    with contextlib.ExitStack() as stack:
        yield samples.serve(stack, tmp_path_factory.mktemp("prometheus"))


@pytest.fixture
def report(spillway, url):
    def run(cluster, *more):
        return spillway("report", "--prometheus", url, "--match", f"cluster={cluster}", *more)

    return run


def test_replicas_and_restarts_count_each_dollar_and_move_once(report):
    found = json.loads(report("tried", "--json").stdout)
    before, since = found["before"], found["since"]
    assert (before["source"], since["source"]) == ("dry-run", "live")
    assert [before[key] for key in ("elastic", "fixed", "waste")] == pytest.approx([3, 1, 1.5])
    assert [since[key] for key in ("elastic", "fixed", "waste")] == pytest.approx([2, 1, 0.5])
    burst = since["pools"][1]
    assert (burst["evictions"], burst["surges"], burst["gaps"]) == (4, 8, 0)
    assert [since["hours"], burst["spent"]] == pytest.approx([24, 48], rel=0.02)
    assert (found["estimated_saving"]["per_month"], found["notes"]) == (pytest.approx(730), [])
    text = report("tried").stdout
    assert "Estimated saving  $1.000/h, or $730 a month" in text
    assert re.search(r"waste +\$1.500 +\$0.500 +-67%", text)


@pytest.mark.parametrize("seed", range(4))
def test_no_pattern_of_restarts_counts_time_twice_or_loses_much(report, seed):
    since = json.loads(report(f"random-{seed}", "--json").stdout)["since"]
    assert 11.3 < since["hours"] <= 12.05
    assert since["elastic"] == pytest.approx(2)


def test_with_no_dry_run_both_periods_are_priced_from_kube_state_metrics(report):
    found = json.loads(report("plain", "--json").stdout)
    before, since = found["before"], found["since"]
    assert (before["source"], since["source"], found["counted"]["source"]) == (
        *["kube-state-metrics"] * 2,
        "live",
    )
    # An e2-standard-4 lists at $0.134 an hour, and its disk adds a little.
    assert [before["fixed"], before["elastic"], since["elastic"]] == pytest.approx(
        [0.134, 0.536, 0.268], abs=0.02
    )
    assert [before["floor"], since["floor"]] == pytest.approx([0.134, 0.134], abs=0.005)
    assert found["estimated_saving"]["per_hour"] == pytest.approx(0.268, rel=0.02)


@pytest.mark.parametrize(
    ("cluster", "words"),
    [("new", "no figures from before Spillway went live"), ("trial", "no Spillway outside a dry run")],
)
def test_with_one_period_alone_no_saving_is_claimed(report, cluster, words):
    result = report(cluster)
    assert (result.exit_code, words in result.stdout, "Estimated" in result.stdout) == (0, True, False)


@pytest.mark.parametrize(
    ("more", "code", "words"),
    [
        ((), 1, "has several clusters"),
        (("--match", 'cluster=x"} or up{a="'), 1, "have it scrape Spillway's /metrics"),
        (("--match", "cluster=tried", "--before", "kube-state-metrics"), 1, "has no kube_node_info"),
        *((("--days", days), 2, "--days") for days in ("0", "nan", "1e9", "7d")),
        *((("--since", time), 2, "--since") for time in ("yesterday", "2999-01-01", "0001-01-01")),
    ],
)
def test_what_cannot_be_answered_is_refused_with_the_cause(spillway, url, more, code, words):
    result = spillway("report", "--prometheus", url, *more)
    assert (result.exit_code, words in result.stderr) == (code, True)


def shown(url, title, job, at=NOW, target=0):
    query = PANELS[title]["targets"][target]["expr"].replace("$job", job).replace("$window", "30d")
    found = Prometheus(url).range(query, at, NOW, NOW - at or 1)
    return {each.metric.get("mode"): each.values[0][1] for each in found}


def test_the_dashboard_gives_the_reports_figures(url):
    bill, waste = (
        shown(url, f"{each} per hour, before and since", "tried") for each in ("Elastic bill", "Waste")
    )
    assert bill == pytest.approx({"dry-run": 3, "live": 2}, rel=0.01)
    assert waste == pytest.approx({"dry-run": 1.5, "live": 0.5}, rel=0.01)
    assert shown(url, "Estimated saving per month", "tried") == pytest.approx({None: 730}, rel=0.01)
    assert shown(url, "Estimated saving per month", "plain") == {}
    # Twelve cores cost $3 an hour now. There were twenty, and twelve of those were idle.
    title = "Estimated bill per hour, from kube-state-metrics"
    assert [shown(url, title, "plain", LIVE_AT - HOUR, target)[None] for target in (0, 1)] == [5, 3]
