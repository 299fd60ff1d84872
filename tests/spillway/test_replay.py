"""A dump gives the plan that was made from it, in any process."""

import io
import json
import math
import os
import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from fleet import planner
from fleet.config import Config
from fleet.core.constraints import HOST_LABEL, ZONE_LABEL, HostPort, PodTerm, Spread, selector
from fleet.model.cluster import Budget, Workload
from fleet.model.nodes import NodeInfo, Usage
from fleet.model.volumes import DISK_DRIVER, AttachLimits, Claim, Storage, Volume
from fleet.state import State
from simulator import estate, invented
from simulator.engine import Simulation
from simulator.production import Spillway
from spillway import dump_codec, dump_file, plan_record
from testkit.builders import L, M, S, World, machine, pod, template
from testkit.run import START, Run

SEEDS = 16
ZONES = ("us-central1-a", "us-central1-b")
EXTRAS = {
    "load": {"prometheus": "http://127.0.0.1:1", "cpu": "70%", "window": "1m", "crane": {}, "extender": {}},
    "headroom": [
        {"name": "spare", "cpu": 1, "memory": "1Gi", "pods": "50% of growth"},
        {"name": "more", "deployment": "default/app-0", "pods": 2},
    ],
    "limits": {"cores": 400},
}
ELSEWHERE = """
import json, pathlib, sys
from fleet import planner
from spillway import dump_codec, dump_file, plan_record

for path in sys.argv[1:]:
    with open(path, "rb") as file:
        dump = dump_file.read(file)
    plan, state = planner.plan(dump.snapshot, dump.state)
    after = json.loads(pathlib.Path(path + ".next").read_bytes())
    found = [*plan_record.differences(dump.plan, plan_record.record(plan))]
    found += plan_record.differences(after, json.loads(dump_codec.encode(state)), "state")
    print(json.dumps(found[:3]))
"""


@pytest.fixture
def passes(monkeypatch):
    """The snapshot, the state before, the plan and the state after, of each pass that is made."""
    made, plan = [], planner.plan

    def noted(snapshot, state):
        made.append((snapshot, state, *plan(snapshot, state)))
        return made[-1][2:]

    monkeypatch.setattr(planner, "plan", noted)
    return made


def differences_elsewhere(passes, folder):
    """Those of the plan and of the next state, for each pass, in a process that orders sets otherwise."""
    paths = [folder / f"{number}.json.gz" for number in range(len(passes))]
    for path, (snapshot, before, plan, after) in zip(paths, passes, strict=True):
        path.write_bytes(dump_file.write(snapshot, before, plan))
        path.with_name(f"{path.name}.next").write_bytes(dump_codec.encode(after))
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    command, env = [sys.executable, "-c", ELSEWHERE, *paths], os.environ | {"PYTHONHASHSEED": seed}
    lines = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return {path.name: found for path, line in zip(paths, lines, strict=True) if (found := json.loads(line))}


def codes(passes):
    return Counter(decision.code for _, _, plan, _ in passes for decision in plan.nodes.values())


def test_simulated_passes_replay_the_same_in_another_process(passes, tmp_path):
    for seed, extras in enumerate([{}, {"headroom": EXTRAS["headroom"][:1]}, {}]):
        config = Config.model_validate({"project": "p", "pools": estate.common_pools(fixed=1)} | extras)
        curve = [(START, 0.5), (START + 600, 1.5), (START + 1200, 0.3), (START + 2700, 0.3)]
        trace = invented.deployments(curve, seed, count=5, cores=50)
        Simulation(trace, estate.from_config(config, {"base": 1}), seed).run(Spillway(config))
    chosen = passes[:: len(passes) // 200]
    assert {"needed", "consolidated", "empty"} <= codes(chosen).keys()
    assert differences_elsewhere(chosen, tmp_path) == {}


def shapes(rng):
    for number in range(8):
        app = f"app-{number}"
        own = selector({"app": app})
        rules = [
            {"spreads": (Spread(own, ZONE_LABEL, rng.randint(1, 2), required=True),)},
            {"pod_terms": (PodTerm(own, ("default",), HOST_LABEL, anti=True, required=True),)},
            {"pod_terms": (PodTerm(selector({"app": "app-0"}), ("default",), ZONE_LABEL, False, True),)},
            {"host_ports": (HostPort("TCP", 80),)},
            *[{}] * 4,
        ]
        labels = {"app": app, "pod-template-hash": "1"}
        yield template(rng.choice(["250m", "500m", 1]), "1Gi", f"{app}-1", labels=labels, **rules[-number])


def busy_world(rng):
    """Half-empty nodes in two zones, with every kind of rule, volumes, budgets and a rollout."""
    world, kinds = World(**{k: v for k, v in EXTRAS.items() if rng.random() < 0.7}), list(shapes(rng))
    world.pool("base", S, "fixed").pool("gpu", machine(8, 32, 0.9, gpu=1), disruption_budget="1")
    for zone in ZONES:
        world.pool(f"s-{zone}", S, zone=zone, utilisation={"above": "90%"}).pool(f"m-{zone}", M, zone=zone)
        world.pool(f"l-{zone}", L, zone=zone, schedules=[{"cron": "0 3 * * *", "duration": "10m", "min": 1}])
    agent, claims, volumes = template("100m", app="agent", kind="DaemonSet"), {}, {}
    for pool in rng.choices([name for name in world.pools if name != "gpu"], k=rng.randint(3, 12)):
        name = world.node(pool, agent, *rng.sample(kinds, rng.randint(0, 6)))
        info = world.nodes[name]
        if rng.random() < 0.3:
            zone = selector({ZONE_LABEL: info.node.labels[ZONE_LABEL]})
            claims[f"default/{name}"] = Claim("default", name, name)
            volumes[name] = Volume(name, DISK_DRIVER, "pd-ssd", node_terms=(zone,))
            stateful = pod(kinds[1], node=name, claims=(f"default/{name}",))
            world.nodes[name] = NodeInfo(info.node, (*info.pods, stateful))
    limits = {name: AttachLimits(name, {DISK_DRIVER: 1}) for name in world.nodes}
    world.cluster_fields = {
        "storage": Storage(claims, volumes, {}, limits, readable=True),
        "budgets": (Budget("default", "one", selector({"app": "app-2"}), rng.randint(0, 2)),),
        "daemon_sets": (Workload("default", "agent", agent),),
        "deployments": tuple(Workload("default", each.labels["app"], each, 6) for each in kinds),
    }
    return world, kinds


def stir(world, kinds, rng, now):
    fields, name = world.cluster_fields, rng.choice(list(world.nodes))
    fields["usage"] = {n: Usage(rng.choice([0.1] * 9 + [0.9]), 0.2, now) for n in world.nodes}
    waiting = rng.choices([*kinds, template(6), template(1, gpu=1)], k=rng.choice([0, 0, 0, 0, 6]))
    fields["pending"] = tuple(pod(each, created=now, unschedulable=True) for each in waiting)
    first, *others = fields["deployments"]
    fields["deployments"] = (first._replace(rolling=rng.random() < 0.2), *others)
    if rng.random() < 0.3:
        info = world.nodes[name]
        world.nodes[name] = NodeInfo(info.node, (*info.pods[:-1], pod(kinds[2], node=name, scheduled=now)))


def rolling_world():
    """Two Deployments replace their pods on a full fixed node, beside an elastic one with room."""
    world = World().pool("base", S, "fixed").pool("s", M)
    old, new = (
        [template(1.9, app=f"{app}-{turn}", labels={"pod-template-hash": turn}) for app in "ab"]
        for turn in "12"
    )
    name = world.node("base")
    world.node("s", template(1))
    stopping = tuple(pod(each, node=name, terminating=True) for each in old)
    world.nodes[name] = NodeInfo(world.nodes[name].node, stopping)
    world.cluster_fields = {
        "pending": tuple(pod(each, created=START) for each in new),
        "deployments": tuple(Workload("default", app, t, 1, True) for app, t in zip("ab", new, strict=True)),
    }
    return world


def test_clusters_with_every_feature_replay_the_same_in_another_process(passes, tmp_path):
    for seed in range(SEEDS):
        world, kinds = busy_world(rng := random.Random(seed))
        run = Run(world)
        for seconds in (0, 1, 61, 1, 30, 200, 1, 700, 30, 30, 700, 1, 30, 3600, 30):
            if seed % 2:  # A swap is begun only where nothing has stirred for a while.
                stir(world, kinds, rng, run.now + seconds)
            run.wait(seconds)
    run = Run(rolling_world())
    for seconds in (0, 1, 1, 60):
        run.wait(seconds)
    for field in ("swaps", "usage", "bulletins", "growth", "rollouts", "timers", "mix"):
        assert any(getattr(before, field) for _, before, _, _ in passes), field
    assert {"hot", "consolidated", "replacing"} <= codes(passes).keys()
    assert differences_elsewhere(passes, tmp_path) == {}


def reloaded(snapshot, state):
    return dump_file.read(io.BytesIO(dump_file.write(snapshot, state, planner.plan(snapshot, state)[0])))


def test_a_template_is_stored_once_and_shared_again():
    world, web = World().pool("s", S), template(1, labels={"tier": "only-once"})
    world.node("s", web, web)
    world.node("s", web)
    world.cluster_fields = {"pending": (pod(web),), "deployments": (Workload("default", "web", web),)}
    snapshot = world.snapshot(START)
    state = planner.plan(snapshot, State())[1]
    dump = reloaded(snapshot, state)
    cluster = dump.snapshot.cluster
    holders = [p for info in cluster.nodes.values() for p in info.pods]
    holders += [*cluster.pending, *cluster.deployments, *dump.state.mix]
    assert (len(holders), len({each.template for each in holders})) == (6, 1)
    assert dump_codec.encode((snapshot.cluster, state)).count(b"only-once") == 1


def test_infinities_and_the_configuration_come_back_as_they_were():
    schedule = {"cron": "0 8 * * *", "duration": "1h", "min": 1, "timezone": "Europe/Berlin"}
    stated = {"class": "batch", "disruption_budget": 3, "template": {"taints": ["a=b:NoSchedule"]}}
    world = World(headroom=EXTRAS["headroom"], prices={"machines": {"e2-medium": {"spot": 0.01}}})
    snapshot = world.pool("s", S, schedules=[schedule], **stated).snapshot(START)
    state = State(ripe_at=-math.inf, open_until=math.inf, gave_way=(-math.inf, "inf"))
    dump = reloaded(snapshot, state)
    assert (dump.state, dump.snapshot.given_groups) == (state, snapshot.given_groups)
    assert dump.snapshot.config.digest == snapshot.config.digest
    assert dump.snapshot.config == snapshot.config


def test_a_changed_decision_is_a_difference_and_a_last_digit_is_not():
    world = World().pool("s", S)
    name = world.node("s", template(1))
    plan = planner.plan(world.snapshot(START), State())[0]
    record = plan_record.record(plan := replace(plan, wake_at=START))
    rounded = replace(plan, wake_at=math.nextafter(START, 0))
    assert list(plan_record.differences(record, plan_record.record(rounded))) == []
    changed = replace(plan, nodes={name: plan.nodes[name]._replace(reason="other")}, wake_at=START + 1)
    found = plan_record.differences(record, plan_record.record(changed))
    assert [line.split()[0] for line in found] == [f"nodes.{name}.reason", "wake_at"]
